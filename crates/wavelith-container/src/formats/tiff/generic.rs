//! TIFF as any program writes it. The vendors build on this grouping of pages into pyramids.
//!
//! Nothing in TIFF links a level to its picture, so sizes and order must tell. A stack of pictures is
//! stored picture by picture, or level by level: all of level 0, then all of level 1 in the same order.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use wavelith_core::{ErrorKind, Result, ensure};

use super::page::{Page, Rank};
use super::stacks;
use crate::model::{Listed, MAX_LEVELS};
use crate::placement::Placement;
use crate::{Level, Series};

/// How many stacks back a level looks for its pyramid, past thumbnails and labels.
const PYRAMID_SEARCH: usize = 4;
/// The flag of a page that says which pixels of another are valid.
const SUBFILE_MASK: u32 = 4;

/// The levels of one picture, largest first; never empty.
pub(super) type Pyramid = Vec<Page>;

pub(super) fn open(mut pages: Vec<Page>) -> Result<Vec<Series>> {
    for page in pages.iter_mut().filter(|page| page.subfile_type & SUBFILE_MASK != 0) {
        page.role = Some("mask");
    }
    // GDAL stores overviews in the order in which they were asked for.
    let is_overview = |page: &Page| page.is_reduced && page.rank == Rank::Other && page.pixel.is_some();
    for overviews in pages.chunk_by_mut(|a, b| is_overview(a) && is_overview(b)).skip(1) {
        overviews.sort_by_key(|page| Reverse(page.size));
    }
    stacks::of_pages(group(pages, is_marked_as_level)?)
}

/// Writers flag a level as reduced, or only tile it as they do the page above.
pub(super) fn is_marked_as_level(page: &Page, above: &Page) -> bool {
    page.is_reduced || (page.tiles.tiled && above.tiles.tiled && page.children.is_empty())
}

fn fits_below(page: &Page, above: &Page) -> bool {
    let is_smaller = page.size.0 <= above.size.0 && page.size.1 <= above.size.1 && page.size != above.size;
    is_smaller && page.pixel.is_some() && page.pixel == above.pixel
}

fn has_shape_of(page: &Page, above: &Page) -> bool {
    let [width, height] = <[u32; 2]>::from(page.size).map(f64::from);
    let [above_width, above_height] = <[u32; 2]>::from(above.size).map(f64::from);
    // Each side may have been rounded by a pixel, or padded by a few percent.
    let skew = (width * above_height - height * above_width).abs();
    skew <= above_width + above_height + 0.03 * width * above_height
}

/// Appends a page and the levels in its SubIFDs.
fn extend(pyramid: &mut Pyramid, mut page: Page) -> Result<()> {
    let children = std::mem::take(&mut page.children);
    pyramid.push(page);
    for child in children {
        // A SubIFD without a size keeps its place, so that the levels after it keep their numbers.
        let above = pyramid.iter().rfind(|level| level.pixel.is_some());
        if child.pixel.is_none() || above.is_some_and(|above| fits_below(&child, above)) {
            pyramid.push(child);
        }
        check_levels(pyramid)?;
    }
    check_levels(pyramid)
}

fn check_levels(pyramid: &Pyramid) -> Result<()> {
    ensure!(pyramid.len() <= MAX_LEVELS, LimitExceeded, "a TIFF pyramid has over {MAX_LEVELS} levels");
    Ok(())
}

/// Groups pages into pyramids. A page is a level only if `may_be_level(page, above)` says so too.
pub(super) fn group(pages: Vec<Page>, may_be_level: impl Fn(&Page, &Page) -> bool) -> Result<Vec<Pyramid>> {
    let mut pyramids: Vec<Pyramid> = Vec::new();
    // Each stack is a range of pyramids whose last levels were stored one after another.
    let mut stacks: Vec<Range<usize>> = Vec::new();
    let mut pages = pages.into_iter().peekable();
    while let Some(first) = pages.next() {
        let kind = |page: &Page| (page.size, page.pixel, page.is_reduced);
        let mut run = vec![first];
        while let Some(page) = pages.next_if(|page| kind(page) == kind(&run[0])) {
            run.push(page);
        }
        let continues = |(page, pyramid): (&Page, &Pyramid)| {
            let above = &pyramid[pyramid.len() - 1];
            may_be_level(page, above) && has_shape_of(page, above) && fits_below(page, above)
        };
        let continued = stacks.iter_mut().rev().take(PYRAMID_SEARCH).find_map(|stack| {
            let owners = match run.len() {
                // A single level belongs to the picture just before it.
                1 => stack.end - 1..stack.end,
                // Of too few levels, nothing tells whose they are.
                len if len < stack.len() => return None,
                _ => stack.clone(),
            };
            run.iter().zip(&pyramids[owners.clone()]).all(continues).then(|| {
                *stack = owners.clone();
                owners
            })
        });
        let mut run = run.into_iter();
        for (owner, page) in continued.into_iter().flatten().zip(&mut run) {
            extend(&mut pyramids[owner], page)?;
        }
        if run.len() > 0 {
            stacks.push(pyramids.len()..pyramids.len() + run.len());
        }
        for page in run {
            let mut pyramid = Vec::new();
            extend(&mut pyramid, page)?;
            pyramids.push(pyramid);
        }
    }
    Ok(pyramids)
}

/// Puts pictures in the order in which they are numbered.
pub(super) fn sort(pyramids: &mut [Pyramid]) {
    pyramids.sort_by_key(|levels| (levels[0].rank, levels[0].number));
}

/// A series for each picture, in the order of [`sort`]. Fails if all are damaged.
pub(super) fn series(mut pyramids: Vec<Pyramid>) -> Result<Vec<Series>> {
    sort(&mut pyramids);
    let is_damaged =
        |page: &Page| page.tiles.lists.as_ref().is_err_and(|error| error.kind() != ErrorKind::Unsupported);
    if pyramids.iter().all(|levels| is_damaged(&levels[0])) {
        pyramids[0][0].tiles.lists.clone()?;
    }
    Ok(pyramids.into_iter().map(one_series).collect())
}

fn one_series(pyramid: Pyramid) -> Series {
    let Page { number, size: full, pixel, role, .. } = pyramid[0];
    let notes = pyramid[0].notes.clone();
    let ratio = |full: u32, reduced: u32| f64::from(full) / f64::from(reduced);
    let level = |Page { size: (width, height), tiles, parts, downsample, .. }| {
        let (tile_size, frames) = parts.unwrap_or_else(|| (tiles.size, Arc::new(tiles)));
        let downsample = downsample.unwrap_or(ratio(full.0, width).midpoint(ratio(full.1, height)));
        Level { width, height, downsample, placement: Placement::Grid(tile_size.0, tile_size.1), frames }
    };
    let levels = pyramid.into_iter().map(level).collect();
    let planes = pixel.map_or(1, |pixel| pixel.planes as usize);
    let name = role.map_or_else(|| format!("page {number}"), str::to_owned);
    let mut series = Series::new(name, levels, planes, Vec::new(), move |source| notes.metadata(source));
    series.channel_names = Some(Vec::new());
    if role.is_some() {
        series.listed = Listed::AsSeries;
    }
    series.with_axes([('C', planes)])
}
