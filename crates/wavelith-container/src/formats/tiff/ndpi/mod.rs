//! Hamamatsu NDPI differs from plain TIFF in these ways:
//!
//! - Every page has the private tag 65420.
//! - Levels are stored as strips, and are not flagged as reduced. Their magnification is positive,
//!   while that of the overview is -1 and that of the map is -2.
//! - A level is one JPEG image, whose header gives 0 for a side over 65,535. Its restart intervals serve as
//!   tiles, and private tags list their offsets. A small level may have none, and its tags may then miss the
//!   size of the JPEG image by a pixel.
//! - A tag gives each page's focal plane, and the planes' pages may come in any order.
//! - It is classic TIFF even past 4 GiB. Links to directories have 8 bytes, and the high 4 bytes of each
//!   entry's value follow the directory.

mod intervals;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use wavelith_core::Result;
use wavelith_core::coding::Compression;

use self::intervals::{Intervals, Starts};
use super::directory::{Directory, Encoding};
use super::generic;
use super::jpeg::Header;
use super::page::Page;
use super::scene::{self, Scene};
use crate::frames::FrameTable;
use crate::{Series, Source};

const FORMAT_FLAG: u16 = 65420;
const MAGNIFICATION: u16 = 65421;
const X_OFFSET: u16 = 65422;
const Y_OFFSET: u16 = 65423;
const Z_OFFSET: u16 = 65424;
const MCU_STARTS: u16 = 65426;
const MCU_STARTS_HIGH: u16 = 65432;

/// What the private tags say about a page.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tags {
    magnification: f32,
    /// From the centre of the slide, and from the central focal plane, in nanometres.
    offset: [i32; 3],
    starts: Option<Starts>,
}

impl Tags {
    pub fn read(source: &Source, directory: &Directory) -> Option<Self> {
        directory.find(FORMAT_FLAG)?;
        let bits =
            |tag| directory.find(tag).and_then(|values| values.get(source, 0).ok()).unwrap_or(0) as u32;
        Some(Self {
            magnification: f32::from_bits(bits(MAGNIFICATION)),
            offset: [X_OFFSET, Y_OFFSET, Z_OFFSET].map(|tag| bits(tag) as i32),
            starts: directory
                .find(MCU_STARTS)
                .map(|low| Starts { low, high: directory.find(MCU_STARTS_HIGH) }),
        })
    }

    /// `None` for the overview and the map.
    fn focal_plane(self) -> Option<i32> {
        self.magnification.is_sign_positive().then_some(self.offset[2])
    }
}

/// The encoding with high words, if the file is NDPI and needs them.
pub(super) fn wide_encoding(source: &Source, classic: Encoding) -> Option<Encoding> {
    let wide = classic.with_high_words().filter(|_| source.byte_len() > u32::MAX.into())?;
    let first = Directory::read(source, wide, wide.first_directory(source).ok()?).ok()?;
    first.find(FORMAT_FLAG).map(|_| wide)
}

pub(super) fn detect(_: &Source, page: &Page, _: &str) -> bool {
    page.ndpi.is_some()
}

/// Cuts a level that is one JPEG image into its restart intervals, or else gives the page the size of that image.
/// A header that cannot be read is left for the decoder to report.
fn follow_jpeg(source: &Source, page: &mut Page, tags: Tags) -> Option<()> {
    let is_one_image = page.tiles.coding.compression == Compression::Jpeg && page.tiles.count() == 1;
    let (offset, len) = is_one_image.then(|| page.tiles.extent(source, 0).ok())??;
    let header = Header::read(source, offset).ok().filter(|header| !header.tables.is_empty())?;
    let strip = offset..offset.saturating_add(len?);
    let (width, height) = header.size();
    // The overview stays whole, as its subsampled chroma is smoothed across the intervals.
    let cut = |_| Intervals::new(&header, page.size, strip, &page.tiles.coding, tags.starts);
    if let Some(intervals) = tags.focal_plane().and_then(cut) {
        page.parts = Some((intervals.size, Arc::new(intervals)));
    } else if width.abs_diff(page.size.0).max(height.abs_diff(page.size.1)) == 1 && width.min(height) > 0 {
        page.size = (width, height);
        page.tiles.size = page.size;
    }
    Some(())
}

pub(super) fn open(source: &Source, pages: Vec<Page>, _: &str) -> Result<Vec<Series>> {
    let mut by_plane = BTreeMap::<_, Vec<Page>>::new();
    for mut page in pages {
        if let Some(tags) = page.ndpi {
            follow_jpeg(source, &mut page, tags);
            match tags.focal_plane() {
                Some(0) => {}
                Some(_) => page.set_aside(),
                None => page.set_role(if tags.magnification == -1.0 { "macro" } else { "map" }),
            }
            let [x, y, z] = tags.offset.map(|offset| offset.to_string());
            let properties = [
                ("SourceLens", tags.magnification.to_string()),
                ("XOffsetFromSlideCentre", x),
                ("YOffsetFromSlideCentre", y),
                ("ZOffsetFromSlideCentre", z),
            ];
            page.notes.properties =
                properties.map(|(name, value)| (format!("hamamatsu.{name}"), value)).into();
        }
        by_plane.entry(page.ndpi.and_then(Tags::focal_plane)).or_default().push(page);
    }
    let mut pyramids = Vec::new();
    // The offset and the first page of each focal plane, from the lowest.
    let mut depths = Vec::new();
    for (plane, mut pages) in by_plane {
        pages.sort_by_key(|page| Reverse(page.size));
        depths.extend(plane.map(|offset| (offset, pages[0].number)));
        pyramids.extend(generic::group(pages, |_, _| plane.is_some())?);
    }
    let (mut series, pictures) = scene::series_and_pictures(pyramids, None)?;
    if let [(lowest, first_page), .., (highest, _)] = depths[..] {
        let like = scene::picture_of(&pictures, first_page)?;
        let mut notes = like.notes.clone();
        notes.slice_microns =
            Some((f64::from(highest) - f64::from(lowest)) / 1e3 / (depths.len() - 1) as f64);
        let axes = vec![('Z', depths.len())];
        let stack =
            Scene { name: String::new(), axes, channel_names: Vec::new(), like, first_present: 0, notes };
        scene::append(
            &mut series,
            vec![stack.into_series(move |_, place| scene::picture_of(&pictures, depths[place].1))],
        );
    }
    Ok(series)
}
