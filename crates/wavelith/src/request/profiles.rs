//! ICC profiles, baked into what both back ends apply.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use moxcms::{
    CmsError, ColorProfile, DataColorSpace, Layout, LutType, LutWarehouse, Matrix3d, ParsingOptions,
    ProfileClass, ProfileVersion, RenderingIntent, TransferCharacteristics, TransformOptions,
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

/// The table that a profile's own intent uses.
fn table_of(profile: &ColorProfile) -> Option<&LutWarehouse> {
    let own = match profile.rendering_intent {
        RenderingIntent::Perceptual => &None,
        RenderingIntent::Saturation => &profile.lut_a_to_b_saturation,
        _ => &profile.lut_a_to_b_colorimetric,
    };
    own.as_ref().or(profile.lut_a_to_b_perceptual.as_ref())
}

/// What an intent does to white and black besides its table, as in Little CMS.
#[derive(Clone, Copy)]
enum Light {
    Unchanged,
    /// X, Y and Z are multiplied by these, so that white is that of the medium.
    White([f64; 3]),
    /// This luminance becomes black. Without one, that of the darkest colour does.
    Black(Option<f64>),
}

impl Light {
    /// The white of the connection space.
    const D50: [f64; 3] = [0.9642, 1.0, 0.8249];
    /// The black of the perceptual tables of version 4 (ICC.1 6.3.4.3).
    const REFERENCE_BLACK: f64 = 0.003_473_1;

    fn of(profile: &ColorProfile) -> Self {
        let is_old = profile.version() < ProfileVersion::V4_0;
        match (profile.rendering_intent, profile.media_white_point) {
            (RenderingIntent::Perceptual | RenderingIntent::Saturation, _) => {
                let has_table = table_of(profile).is_some() && !profile.is_matrix_shaper();
                Self::Black((!is_old && has_table).then_some(Self::REFERENCE_BLACK))
            }
            (RenderingIntent::AbsoluteColorimetric, Some(white))
                if !(is_old && profile.profile_class == ProfileClass::DisplayDevice) =>
            {
                Self::White([white.x / Self::D50[0], white.y / Self::D50[1], white.z / Self::D50[2]])
            }
            _ => Self::Unchanged,
        }
    }

    /// Changes sRGB colours, of which the first is the darkest.
    fn adapt(self, colours: &mut [f32]) {
        let colours: &mut [[f32; 3]] = colours.as_chunks_mut().0;
        let linear =
            |colour: [f32; 3]| colour.map(|value| TransferCharacteristics::Srgb.linearize(value.into()));
        let times = |matrix: Matrix3d, by: [f64; 3]| {
            matrix.v.map(|row| row[0] * by[0] + row[1] * by[1] + row[2] * by[2])
        };
        let to_xyz = ColorProfile::new_srgb().colorant_matrix();
        let from_xyz = to_xyz.inverse();
        let darkest = times(to_xyz, linear(colours[0]))[1];
        for colour in colours {
            let adapted = match self {
                Self::Unchanged => return,
                Self::White(factors) => {
                    let xyz = times(to_xyz, linear(*colour));
                    times(from_xyz, std::array::from_fn(|axis| xyz[axis] * factors[axis]))
                }
                Self::Black(black) => {
                    // No black is lighter than an L* of 50.
                    let black = black.unwrap_or(darkest).min(0.184);
                    linear(*colour).map(|value| (value - black) / (1.0 - black))
                }
            };
            *colour = adapted.map(|value| TransferCharacteristics::Srgb.gamma(value.clamp(0.0, 1.0)) as f32);
        }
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
    let parse = |bytes| ColorProfile::new_from_slice_with_options(bytes, limits).map_err(unusable);
    let mut profile = parse(bytes)?;
    let light = Light::of(&profile);
    let mut relabelled;
    if let Some(LutWarehouse::Lut(table)) = table_of(&profile) {
        // The type of a table settles how it encodes CIELab (ICC.1 10.10), but moxcms goes by the version.
        relabelled = bytes.to_vec();
        relabelled[8..10].copy_from_slice(&[if table.lut_type == LutType::Lut16 { 2 } else { 4 }, 0x20]);
        profile = parse(&relabelled)?;
    }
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
        with(profile.rendering_intent).or_else(|_| with(RenderingIntent::Perceptual))?.transform(from, to)?;
        light.adapt(to);
        Ok(())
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
