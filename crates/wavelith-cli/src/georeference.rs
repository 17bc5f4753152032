//! Where an output lies on the earth.

use wavelith::{DecodeOptions, Fit, GeoKeys, ImageFile};
use wavelith_core::geometry::region_within;

use crate::arguments::Decode;

/// As in [`wavelith::Metadata`], for the pixels of an output.
#[derive(Clone, Copy, Debug, Default)]
pub struct Georeference<'a> {
    pub transform: Option<[f64; 6]>,
    pub keys: Option<&'a GeoKeys>,
}

impl<'a> Georeference<'a> {
    /// That of what the arguments choose of a file. `size` is the output's, which matters if it is resized.
    pub fn new(
        file: &'a ImageFile,
        arguments: &Decode,
        options: &DecodeOptions,
        size: Option<(u32, u32)>,
    ) -> Self {
        let metadata = file.metadata();
        let Some([(x, across), (y, down)]) = in_level_0(file, arguments, options, size) else {
            return Self::default();
        };
        let moved = |[a, b, c, d, e, f]: [f64; 6]| {
            [a * across, b * down, a * x + b * y + c, d * across, e * down, d * x + e * y + f]
        };
        Self { transform: metadata.transform.map(moved), keys: metadata.geo_keys.as_ref() }
    }
}

/// For each axis, where the output starts and how long its pixels are, in pixels of level 0. `None` for a
/// single tile, a patch at a resolution, and a resize that pads or crops.
fn in_level_0(
    file: &ImageFile,
    arguments: &Decode,
    options: &DecodeOptions,
    size: Option<(u32, u32)>,
) -> Option<[(f64, f64); 2]> {
    let (first, level) = (&file.levels()[0], file.level(arguments.level).ok()?);
    let is_tile = arguments.frame.is_some() && level.tile_size() != (level.width(), level.height());
    if is_tile
        || arguments.operations.mpp.is_some()
        || options.resize.is_some() && options.fit != Fit::Stretch
    {
        return None;
    }
    let region = region_within(options, level.width(), level.height()).ok()?;
    let step = 2f64.powi(options.reduce.into());
    let axis = |start: u32, len: u32, resized: Option<u32>, scale: f64| {
        let [start, end] = [start, start + len].map(|at| (f64::from(at) / step).ceil());
        let stretch = resized.map_or(1.0, |resized| (end - start) / f64::from(resized));
        (start * step * scale, stretch * step * scale)
    };
    let (width, height) = size.filter(|_| arguments.operations.resizes()).unzip();
    Some([
        axis(region.x, region.width, width, f64::from(first.width()) / f64::from(level.width())),
        axis(region.y, region.height, height, f64::from(first.height()) / f64::from(level.height())),
    ])
}
