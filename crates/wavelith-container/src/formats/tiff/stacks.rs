//! The stacks of a file that lists none: equal pages in a row, or the planes that follow its only page.

use std::sync::Arc;

use wavelith_core::Result;
use wavelith_core::coding::{Coding, Compression};

use super::generic::{self, Pyramid};
use super::page::{Page, Rank};
use super::scene::{self, Picture, Scene};
use crate::frames::{FrameTable, Located, row_len};
use crate::{Series, Source};

/// A plane that follows the strip of the first page, and has no directory.
#[derive(Clone, Debug)]
pub(super) struct Following {
    offset: u64,
    len: u64,
    coding: Coding,
}

impl Following {
    /// The first plane, if the page is one strip of bare samples and the file has room for more.
    pub fn first(source: &Source, page: &Page) -> Option<Self> {
        let coding = &page.tiles.coding;
        let samples =
            coding.samples.filter(|_| coding.compression == Compression::None && page.tiles.count() == 1)?;
        let (offset, _) = page.tiles.extent(source, 0).ok()?;
        let len = row_len(&samples).checked_mul(samples.height.into())?;
        source.check(offset.checked_add(len)?, len).ok()?;
        Some(Self { offset, len, coding: coding.clone() })
    }

    pub fn nth(&self, plane: usize) -> Self {
        Self { offset: self.offset.saturating_add(self.len.saturating_mul(plane as u64)), ..self.clone() }
    }
}

impl FrameTable for Following {
    fn count(&self) -> usize {
        1
    }

    fn noun(&self) -> &'static str {
        "strip"
    }

    fn locate(&self, source: &Source, _: usize) -> Result<Option<Located>> {
        Located::at(source, self.offset, self.len, self.coding.clone()).map(Some)
    }
}

/// A scene of so many pictures like this one. Nothing says what they run through, so they count as slices.
fn stack(like: &Arc<Picture>, name: String, len: usize) -> Scene {
    let (like, notes) = (like.clone(), like.notes.clone());
    Scene { name, axes: vec![('Z', len)], channel_names: Vec::new(), like, first_present: 0, notes }
}

/// Whether a page is a further plane of the stack that starts with `first`.
fn continues(page: &Page, first: &Page) -> bool {
    let kind = |page: &Page| (page.size, page.pixel, page.tiles.size, page.tiles.stated);
    let is_equal = kind(page) == kind(first) && page.tiles.tones.are_shared_with(&first.tiles.tones);
    // A faulty page keeps its place, so that the stack does not end there in silence.
    first.pixel.is_some()
        && !(first.is_reduced || page.is_reduced || page.is_titled)
        && (is_equal || page.pixel.is_none())
}

/// A series for each picture. If any form a stack, a scene for each stack and each other picture follows.
pub(super) fn of_pages(pyramids: Vec<Pyramid>) -> Result<Vec<Series>> {
    let mut runs: Vec<(&Page, Vec<usize>)> = Vec::new();
    for page in pyramids.iter().map(|levels| &levels[0]).filter(|page| page.role.is_none()) {
        match runs.last_mut() {
            Some((first, numbers)) if continues(page, first) => numbers.push(page.number),
            _ => runs.push((page, vec![page.number])),
        }
    }
    runs.sort_by_key(|(first, _)| (first.rank, first.number));
    let runs: Vec<_> = runs.into_iter().map(|(first, numbers)| (first.rank, numbers)).collect();
    if runs.iter().all(|(_, numbers)| numbers.len() == 1) {
        return generic::series(pyramids);
    }
    let (mut series, pictures) = scene::series_and_pictures(pyramids, None)?;
    let mut scenes = Vec::new();
    for (rank, numbers) in runs {
        let run: Vec<_> = numbers.iter().map(|number| pictures[number].clone()).collect();
        let first = &mut series[run[0].series];
        let mut name = first.name.clone();
        if let [from, .., to] = numbers[..] {
            name = format!("pages {from} to {to}");
            // That the first page of JPEG 2000 or JPEG XR is read without a warning is promised.
            first.partial = (rank != Rank::Wavelet).then(|| scene::partial(run.len(), scenes.len()));
        }
        scenes.push(stack(&run[0], name, run.len()).into_series(move |_, place| Ok(run[place].clone())));
    }
    scene::append(&mut series, scenes);
    Ok(series)
}

/// Whether tifffile wrote the file with `truncate=True`, so that only the first plane has a page.
pub(super) fn is_truncated(_: &Source, page: &Page, description: &str) -> bool {
    page.number == 0 && description.starts_with("{\"shape\"") && description.contains("\"truncated\": true")
}

/// How many pictures like the page fill the shape that tifffile's description starts with.
fn count_in_shape(description: &str, page: &Page) -> Option<usize> {
    let mut lengths = description.split(['[', ']']).nth(1)?.split(',');
    let samples = lengths.try_fold(1, |product: u64, len| product.checked_mul(len.trim().parse().ok()?))?;
    let pixels = u64::from(page.size.0) * u64::from(page.size.1);
    (samples / pixels / u64::from(page.pixel?.samples)).try_into().ok()
}

pub(super) fn open_truncated(source: &Source, pages: Vec<Page>, description: &str) -> Result<Vec<Series>> {
    let stated = Following::first(source, &pages[0]).zip(count_in_shape(description, &pages[0]));
    let (Some((first, len @ 2..)), 1) = (stated, pages.len()) else { return generic::open(pages) };
    let (mut series, pictures) = scene::series_and_pictures(vec![pages], None)?;
    let like = scene::picture_of(&pictures, 0)?;
    series[0].partial = Some(scene::partial(len, 0));
    let scene = stack(&like, String::new(), len);
    let scene = scene.into_series(move |_, place| Ok(like.with_frames(Arc::new(first.nth(place)))));
    scene::append(&mut series, vec![scene]);
    Ok(series)
}
