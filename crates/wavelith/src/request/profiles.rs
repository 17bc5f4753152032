//! ICC profiles, baked into what both back ends apply.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use moxcms::{
    CmsError, ColorProfile, DataColorSpace, Layout, ParsingOptions, RenderingIntent, TransformOptions,
};
use wavelith_core::pixels::Table;
use wavelith_core::pixels::icc::ColourGrid;
use wavelith_core::{Result, bail, error};

/// The slides of an archive share a few profiles, and baking one takes milliseconds. So many are kept.
const KEPT: usize = 16;
/// The entries of a gray profile's curve, which has one for each 8-bit value among them.
pub const GRAY_ENTRIES: usize = 16 * 255 + 1;

/// The way from a profile to sRGB, for values from 0 to 1.
#[derive(Clone, Debug)]
pub enum ToSrgb {
    Colours(ColourGrid),
    Grays(Table),
}

type Baked = Arc<OnceLock<Result<ToSrgb>>>;

impl ToSrgb {
    pub fn of(profile: &[u8]) -> Result<Self> {
        static RECENT: Mutex<Vec<(Vec<u8>, Baked)>> = Mutex::new(Vec::new());
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        let known = recent.iter().position(|(known, _)| known == profile);
        let entry = known.map_or_else(|| (profile.to_vec(), Baked::default()), |at| recent.remove(at));
        let baked = entry.1.clone();
        recent.insert(0, entry);
        recent.truncate(KEPT);
        drop(recent);
        baked.get_or_init(|| bake(profile)).clone()
    }
}

fn bake(bytes: &[u8]) -> Result<ToSrgb> {
    let unusable = |cause: CmsError| error!(Unsupported, "its ICC profile cannot be applied: {cause}");
    // Scanners write tables of many megabytes, and the profile is in memory already.
    let (len, usual) = (bytes.len() + 1, ParsingOptions::default());
    let limits = ParsingOptions {
        max_profile_size: len.max(usual.max_profile_size),
        max_allowed_clut_size: len.max(usual.max_allowed_clut_size),
        max_allowed_trc_size: len.max(usual.max_allowed_trc_size),
    };
    let profile = ColorProfile::new_from_slice_with_options(bytes, limits).map_err(unusable)?;
    let convert = |layout, from: &[f32], to: &mut [f32]| {
        let with = |rendering_intent| {
            let options = TransformOptions {
                rendering_intent,
                prefer_fixed_point: false,
                ..TransformOptions::default()
            };
            profile.create_transform_f32(layout, &ColorProfile::new_srgb(), Layout::Rgb, options)
        };
        // A profile that lacks the table of its own intent has the perceptual one (ICC.1 8.10.2).
        with(profile.rendering_intent).or_else(|_| with(RenderingIntent::Perceptual))?.transform(from, to)
    };
    match profile.color_space {
        DataColorSpace::Rgb => {
            ColourGrid::bake(|from, to| convert(Layout::Rgb, from, to)).map(ToSrgb::Colours).map_err(unusable)
        }
        DataColorSpace::Gray => {
            let grays: Vec<_> = (0..GRAY_ENTRIES).map(|at| at as f32 / (GRAY_ENTRIES - 1) as f32).collect();
            let mut colours = vec![0.0; 3 * GRAY_ENTRIES];
            convert(Layout::Gray, &grays, &mut colours).map_err(unusable)?;
            Ok(ToSrgb::Grays(colours.into_iter().skip(1).step_by(3).collect()))
        }
        space => bail!(
            Unsupported,
            "its ICC profile is for {space:?} colours, and only RGB and gray ones are applied"
        ),
    }
}
