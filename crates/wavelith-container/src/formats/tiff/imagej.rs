//! ImageJ's files differ from plain TIFF in these ways:
//!
//! - The first description starts with `ImageJ=`, and has a `name=value` on each line.
//! - The pages are one stack, of `frames`, `slices` and `channels`, which run fastest.
//! - A stack over 4 GiB has only its first directory. The other planes follow that one's only strip.
//! - The resolution tags count pixels in a `unit` that the description names, and `spacing` is the distance of
//!   slices in that unit.

use std::sync::Arc;

use wavelith_core::Result;

use super::generic;
use super::page::Page;
use super::scene::{self, Scene};
use super::stacks::Following;
use crate::fields::{length, microns_in};
use crate::{Series, Source};

pub(super) fn detect(_: &Source, page: &Page, description: &str) -> bool {
    page.number == 0 && description.starts_with("ImageJ=")
}

pub(super) fn open(source: &Source, mut pages: Vec<Page>, description: &str) -> Result<Vec<Series>> {
    let field = |name: &str| description.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let count = |name| field(name).and_then(|text| text.trim().parse().ok()).unwrap_or(1).max(1);
    let unit = |name| microns_in(field(name).or(field("unit"))?.trim());
    let (size, pixel_size) = (pages[0].size, pages[0].notes.pixel_size);
    let microns =
        || pixel_size.and_then(|[across, down]| Some([across * unit("unit")?, down * unit("yunit")?]));
    for page in pages.iter_mut().filter(|page| page.size == size) {
        page.notes.microns_per_pixel = page.notes.microns_per_pixel.or_else(microns);
    }
    let following = Following::first(source, &pages[0]).filter(|_| pages.len() == 1);
    let (mut series, pictures) =
        scene::series_and_pictures(generic::group(pages, generic::is_marked_as_level)?, None)?;
    let like = scene::picture_of(&pictures, 0)?;
    let mut notes = like.notes.clone();
    notes.slice_microns =
        field("spacing").and_then(length).zip(unit("zunit")).map(|(spacing, unit)| spacing * unit);
    let axes = vec![('T', count("frames")), ('Z', count("slices")), ('C', count("channels"))];
    let mut stack =
        Scene { name: String::new(), axes, channel_names: Vec::new(), like, first_present: 0, notes };
    if stack.len() == 1 {
        stack.axes = vec![('Z', count("images"))];
    }
    // Programs keep the description when they take one page out.
    if stack.len() > 1 && stack.len() == count("images") && (pictures.len() > 1 || following.is_some()) {
        series[stack.like.series].partial = Some(scene::partial(stack.len(), 0));
        let like = stack.like.clone();
        let find = move |_: &Source, place| match &following {
            Some(first) => Ok(like.with_frames(Arc::new(first.nth(place)))),
            None => scene::picture_of(&pictures, place),
        };
        scene::append(&mut series, vec![stack.into_series(find)]);
    }
    Ok(series)
}
