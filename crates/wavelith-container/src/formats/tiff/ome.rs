//! OME-TIFF differs from plain TIFF in these ways:
//!
//! - The first description is XML that lists the images and the pages of each. Such a page is at full
//!   resolution, so it is never a level of a larger one. Levels are in SubIFDs.
//! - The XML gives each image's pixel size, which holds over the resolution tags.
//! - In a set of files, the XML lists the pages of all of them, or only points to a companion file.

use std::collections::BTreeMap;

use roxmltree::Node;
use wavelith_core::Result;

use super::generic;
use super::page::Page;
use crate::fields::length;
use crate::{Series, Source, xml};

pub(super) fn detect(_: &Page, description: &str) -> bool {
    description.contains("<OME") || description.trim_end().ends_with("OME>")
}

/// Pages in a row that belong to one image.
struct Span {
    len: usize,
    microns_per_pixel: Option<[f64; 2]>,
}

fn microns(pixels: Node, size: &str, unit: &str) -> Option<f64> {
    let per_unit = match pixels.attribute(unit).unwrap_or("µm") {
        "m" => 1e6,
        "cm" => 1e4,
        "mm" => 1e3,
        "µm" | "μm" | "um" => 1.0,
        "nm" => 1e-3,
        "Å" => 1e-4,
        "pm" => 1e-6,
        _ => return None,
    };
    Some(length(pixels.attribute(size)?)? * per_unit)
}

/// The spans in this file, by the number of their first page.
fn spans(description: &str) -> BTreeMap<usize, Span> {
    let mut spans = BTreeMap::new();
    let Some(document) = xml::parse(description) else { return spans };
    let root = document.root_element();
    let own_uuid = root.attribute("UUID");
    for pixels in xml::children(root, "Image").flat_map(|image| xml::children(image, "Pixels")) {
        let across = microns(pixels, "PhysicalSizeX", "PhysicalSizeXUnit");
        let down = microns(pixels, "PhysicalSizeY", "PhysicalSizeYUnit");
        let microns_per_pixel = across.zip(down).map(Into::into);
        for data in xml::children(pixels, "TiffData") {
            let uuid = xml::descend(data, &["UUID"]).and_then(|uuid| uuid.text());
            if uuid.zip(own_uuid).is_some_and(|(uuid, own)| uuid.trim() != own) {
                continue;
            }
            let number = |name| data.attribute(name).and_then(|text| text.parse().ok());
            // Without either attribute, it stands for all pages.
            let first = number("IFD");
            let len = number("PlaneCount").unwrap_or(if first.is_some() { 1 } else { usize::MAX });
            spans.entry(first.unwrap_or(0)).or_insert(Span { len, microns_per_pixel });
        }
    }
    spans
}

pub(super) fn open(_: &Source, mut pages: Vec<Page>, description: &str) -> Result<Vec<Series>> {
    let spans = spans(description);
    let span_of = |page: &Page| {
        let (first, span) = spans.range(..=page.number).next_back()?;
        // A span of all pages does not mean those that are flagged as reduced.
        let is_inside =
            if span.len == usize::MAX { !page.is_reduced } else { page.number - first < span.len };
        is_inside.then_some(span)
    };
    for page in &mut pages {
        let stated = span_of(page).and_then(|span| span.microns_per_pixel);
        page.notes.microns_per_pixel = stated.or(page.notes.microns_per_pixel);
    }
    let pyramids = generic::group(pages, |page, above| {
        // Where the images are not known, tiles alone do not make a level.
        let is_marked =
            if spans.is_empty() { page.is_reduced } else { generic::is_marked_as_level(page, above) };
        is_marked && span_of(page).is_none()
    });
    generic::series(pyramids?)
}
