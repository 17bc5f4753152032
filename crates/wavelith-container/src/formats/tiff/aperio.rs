//! Aperio SVS differs from plain TIFF in these ways:
//!
//! - The description starts with `Aperio`. After a title come `|name = value` pairs, whose numbers are
//!   written in the scanner's locale. `MPP` is the size of a pixel of level 0, on whichever page it stands.
//! - The levels are the tiled pages. Only the label and the overview are flagged as reduced.
//! - A page of strips is the label or the overview if its flags or its description say so, and else, if it
//!   is one of the first two, the thumbnail.
//! - JPEG 2000's compression gives the colours, whatever the Photometric tag says. Other programs use the same
//!   two codes without that meaning.

use wavelith_core::Result;
use wavelith_core::colour::DeclaredColour;

use super::generic;
use super::page::{Page, Properties};
use crate::fields::length;
use crate::{Series, Source};

const JPEG_2000_YCBCR: u32 = 33003;
const JPEG_2000_RGB: u32 = 33005;
const SUBFILE_LABEL: u32 = 1;
const SUBFILE_MACRO: u32 = 9;
const MAX_FIELDS: usize = 1024;

pub(super) fn detect(_: &Source, _: &Page, description: &str) -> bool {
    description.starts_with("Aperio")
}

fn fields(description: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = description.splitn(MAX_FIELDS, '|').skip(1).filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.trim(), value.trim()))
}

fn properties(description: &str) -> Properties {
    let title = description.split('|').take(1).map(|title| ("description".to_owned(), title.to_owned()));
    title
        .chain(fields(description).map(|(name, value)| (format!("aperio.{name}"), value.to_owned())))
        .collect()
}

fn role(source: &Source, page: &Page) -> Option<&'static str> {
    let title = page.title(source);
    let is_named = |role: &&str| title.lines().skip(1).any(|line| line.starts_with(role));
    ["label", "macro"].into_iter().find(is_named).or(match (page.number, page.subfile_type) {
        (_, SUBFILE_MACRO) => Some("macro"),
        (0 | 1, _) => Some("thumbnail"),
        (_, SUBFILE_LABEL) => Some("label"),
        _ => None,
    })
}

pub(super) fn open(source: &Source, mut pages: Vec<Page>, description: &str) -> Result<Vec<Series>> {
    if pages.iter().any(|page| page.tiles.tiled) {
        for page in pages.iter_mut().filter(|page| !page.tiles.tiled && page.pixel.is_some()) {
            role(source, page).inspect(|role| page.set_role(role));
        }
    }
    let mpp = fields(description).filter(|&(name, _)| name == "MPP");
    let microns = mpp.filter_map(|(_, value)| length(&value.replace(',', "."))).last();
    let slide = pages.iter().find(|page| page.tiles.tiled).unwrap_or(&pages[0]);
    let (slide_size, slide_description) = (slide.size, slide.notes.description);
    let mut pyramids = generic::group(pages, |page, above| page.tiles.tiled && above.tiles.tiled)?;
    for page in pyramids.iter_mut().flatten() {
        match page.compression_code {
            JPEG_2000_YCBCR => page.declare_colour(DeclaredColour::Ycc),
            JPEG_2000_RGB => page.declare_colour(DeclaredColour::Rgb),
            _ => {}
        }
        page.notes.description = slide_description;
        page.notes.split_description = Some(properties);
        if let Some(microns) = microns.filter(|_| page.size == slide_size) {
            page.notes.microns_per_pixel = Some([microns; 2]);
        }
    }
    generic::series(pyramids)
}
