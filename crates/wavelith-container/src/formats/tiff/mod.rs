//! TIFF and BigTIFF: pages of tiles or strips, which a vendor's rules group into pyramids.

mod aperio;
mod coding;
mod directory;
mod generic;
mod geo;
mod imagej;
mod jpeg;
mod ndpi;
mod no_data;
mod ome;
mod page;
mod philips;
mod scene;
mod stacks;
mod tiles;
mod tones;

use std::collections::HashSet;

use wavelith_core::{Error, Result, ensure, error};

use self::directory::{Directory, Encoding, MAX_BLOB_LEN, Values};
pub(crate) use self::geo::place_of_tiff;
use self::page::{Page, tag};
use crate::{Container, Format, Series, Source};

const MAX_PAGES: usize = 1 << 17;
/// No OME-XML is shorter.
const MIN_OME_LEN: u64 = 256;

/// How one program's files differ.
struct Vendor {
    name: &'static str,
    /// Whether the file is the vendor's, by a page and its description.
    detect: fn(&Source, &Page, &str) -> bool,
    /// Corrects and groups all pages, given the description that was detected.
    open: fn(&Source, Vec<Page>, &str) -> Result<Vec<Series>>,
    extensions: &'static [&'static str],
}

/// A file that is none of these is read by the rules in [`generic`].
const VENDORS: [Vendor; 6] = [
    Vendor { name: "aperio", detect: aperio::detect, open: aperio::open, extensions: &["svs"] },
    Vendor { name: "imagej", detect: imagej::detect, open: imagej::open, extensions: &[] },
    Vendor { name: "ndpi", detect: ndpi::detect, open: ndpi::open, extensions: &["ndpi"] },
    Vendor { name: "ome", detect: ome::detect, open: ome::open, extensions: &[] },
    Vendor { name: "philips", detect: philips::detect, open: philips::open, extensions: &[] },
    Vendor { name: "tifffile", detect: stacks::is_truncated, open: stacks::open_truncated, extensions: &[] },
];

pub(super) fn detect(head: &[u8]) -> bool {
    Encoding::of(head).is_some()
}

/// VSI is TIFF only as far as its previews go. Its own header of 24 bytes follows TIFF's.
fn is_vsi(head: &[u8]) -> bool {
    head.starts_with(b"II*\0") && head.get(8..12) == Some(b"\x18\0IS") && head[4..8] != [8, 0, 0, 0]
}

pub(super) fn extensions() -> Vec<&'static str> {
    VENDORS
        .iter()
        .flat_map(|vendor| vendor.extensions)
        .chain(&["tif", "tiff", "btf", "tf8"])
        .copied()
        .collect()
}

/// Follows the chain of directories.
struct Walk<'s, 'a> {
    source: &'s Source<'a>,
    encoding: Encoding,
    seen: HashSet<u64>,
    pages: Vec<Page>,
}

impl Walk<'_, '_> {
    fn directory(&mut self, offset: u64) -> Result<Directory> {
        ensure!(self.seen.insert(offset), Corrupt, "the directories form a loop");
        ensure!(self.seen.len() <= MAX_PAGES, LimitExceeded, "the file has over {MAX_PAGES} pages");
        Directory::read(self.source, self.encoding, offset)
    }

    /// Adds the next page with its SubIFDs. Returns the offset of the one after.
    fn add_page(&mut self, offset: u64) -> Result<u64> {
        let number = self.pages.len();
        let directory = self.directory(offset)?;
        self.pages.push(Page::read(self.source, &directory, number));
        let Some(children) = directory.find(tag::SUB_IFDS) else { return Ok(directory.next) };
        for index in 0..children.count {
            let child = self.directory(children.get(self.source, index)?)?;
            self.pages[number].children.push(Page::read(self.source, &child, number));
        }
        Ok(directory.next)
    }
}

/// All pages that can be reached, and why the chain broke off if it did.
fn read_pages(source: &Source, encoding: Encoding) -> (Vec<Page>, Option<Error>) {
    let encoding = ndpi::wide_encoding(source, encoding).unwrap_or(encoding);
    let mut walk = Walk { source, encoding, seen: HashSet::new(), pages: Vec::new() };
    let mut next = encoding.first_directory(source);
    while let Ok(offset @ 1..) = next {
        let number = walk.pages.len();
        next = walk.add_page(offset).map_err(|error| error.context(format!("TIFF page {number}")));
    }
    (walk.pages, next.err())
}

/// Asks the first page, and then the first tiled one, in case a thumbnail stands in front.
fn find_vendor(source: &Source, pages: &[Page]) -> Option<(&'static Vendor, String)> {
    let first_tiled = pages.iter().find(|page| page.tiles.tiled).filter(|page| page.number > 0);
    pages.first().into_iter().chain(first_tiled).find_map(|page| {
        let description = page.notes.description.and_then(|values| values.text(source)).unwrap_or_default();
        VENDORS
            .iter()
            .find(|vendor| (vendor.detect)(source, page, &description))
            .map(|vendor| (vendor, description))
    })
}

/// Why a description that may be OME-XML cannot be read. Its pages must then not pass for whole scenes.
fn unread_xml(source: &Source, description: Values) -> Option<Error> {
    if let Err(cut) = description.get(source, description.count - 1) {
        return Some(cut.context("the description, which may list the scenes"));
    }
    let is_too_long =
        description.byte_len() > MAX_BLOB_LEN && description.start_of_text(source, 4096).contains("<OME");
    is_too_long.then(|| error!(LimitExceeded, "the OME-XML has over {MAX_BLOB_LEN} bytes"))
}

/// Whether zeros stand in place of a description as long as OME-XML, or of all but the start of some XML.
/// Writers put that XML last, so an unfinished download lacks it.
fn is_zeroed(source: &Source, description: Values) -> bool {
    let is_zero = |back| description.get(source, description.count - back) == Ok(0);
    let is_cut = |text: &str| text.is_empty() || (text.starts_with("<?xml") && !text.ends_with('>'));
    description.count >= MIN_OME_LEN
        && (1..=8).all(is_zero)
        && description.text(source).is_some_and(|text| is_cut(text.trim_end()))
}

pub(super) fn open<'a>(source: Source<'a>, head: &[u8]) -> Result<Container<'a>> {
    let encoding = Encoding::of(head).ok_or_else(|| error!(UnknownFormat, "not a TIFF file"))?;
    ensure!(!is_vsi(head), Unsupported, "Olympus VSI files are not supported");
    let (mut pages, damage) = read_pages(&source, encoding);
    let Some(first) = pages.first() else {
        return Err(damage.unwrap_or_else(|| error!(Corrupt, "the TIFF file has no pages")));
    };
    let (first_size, first_notes) = (first.size, first.notes.clone());
    let vendor = find_vendor(&source, &pages);
    for page in &mut pages {
        page.notes.inherit(&first_notes, page.size == first_size);
        page.notes.vendor = vendor.as_ref().map(|(vendor, _)| vendor.name);
    }
    let unread =
        first_notes.description.filter(|_| vendor.is_none()).and_then(|values| unread_xml(&source, values));
    let is_lost = vendor.is_none()
        && pages.len() > 1
        && first_notes.description.is_some_and(|values| is_zeroed(&source, values));
    let lost = || error!(Corrupt, "the description, which may list the scenes, is overwritten with zeros");
    let damage = damage.or_else(|| is_lost.then(lost));
    let mut series = match vendor {
        Some((vendor, description)) => (vendor.open)(&source, pages, &description)?,
        None if unread.is_some() => generic::series(generic::group(pages, generic::is_marked_as_level)?)?,
        None => generic::open(pages)?,
    };
    scene::append(&mut series, unread.map(|cause| scene::faulty(String::new(), cause)).into_iter().collect());
    Ok(Container { format: Format::Tiff, series, damage, source })
}
