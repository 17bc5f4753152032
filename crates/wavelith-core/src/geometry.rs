//! Regions and reductions.

use crate::{DecodeOptions, Region, Result, ensure};

/// The region to decode of a picture of this size, checked to lie inside it.
pub fn region_within(options: &DecodeOptions, width: u32, height: u32) -> Result<Region> {
    let Some(region) = options.region else { return Ok(Region::new(0, 0, width, height)) };
    ensure!(region.width > 0 && region.height > 0, InvalidArgument, "the region {region} is empty");
    let fits = |start: u32, len, size| start.checked_add(len).is_some_and(|end| end <= size);
    ensure!(
        fits(region.x, region.width, width) && fits(region.y, region.height, height),
        InvalidArgument,
        "the region {region} is not inside the {width}x{height} picture"
    );
    Ok(region)
}

/// The pixels that the options ask of a picture of this size, counted after the reduction.
///
/// Every edge is rounded up, as in T.800 B.5, so regions that touch still do when they are reduced.
pub fn requested(options: &DecodeOptions, width: u32, height: u32) -> Result<Region> {
    let region = region_within(options, width, height)?;
    let reduce = options.reduce;
    ensure!(reduce < 32, InvalidArgument, "a picture cannot be halved {reduce} times");
    let [x, y, right, bottom] = [region.x, region.y, region.x + region.width, region.y + region.height]
        .map(|edge| edge.div_ceil(1 << reduce));
    ensure!(
        x < right && y < bottom,
        InvalidArgument,
        "nothing is left of the region {region} after reducing"
    );
    Ok(Region::new(x, y, right - x, bottom - y))
}

/// The smallest region that becomes `reduced` after `reduce` halvings.
pub fn before_reducing(reduced: Region, reduce: u8) -> Region {
    let len = |reduced: u32| ((reduced - 1) << reduce) + 1;
    Region::new(reduced.x << reduce, reduced.y << reduce, len(reduced.width), len(reduced.height))
}
