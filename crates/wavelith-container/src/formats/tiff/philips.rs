//! Philips TIFF differs from plain TIFF in these ways:
//!
//! - The first description is XML of nested `DataObject`s, whose attributes are named after DICOM's.
//! - The levels are the tiled pages. Each is padded to whole tiles, so only the pixel spacings in the XML
//!   tell its downsampling and its true size.
//! - The label and the overview are pages whose descriptions start with `Label` and `Macro`, or else JPEG
//!   files in the XML, in Base64.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use roxmltree::Node;
use wavelith_core::coding::{Coding, Compression};
use wavelith_core::{Result, ensure, error};

use super::generic::{self, Pyramid};
use super::jpeg::Header;
use super::page::{Page, Properties};
use crate::fields::length;
use crate::frames::{FrameTable, Located};
use crate::model::MAX_LEVELS;
use crate::placement::Placement;
use crate::{Level, Metadata, Series, Source, xml};

/// The name of each picture beside the slide, and its type in the XML.
const ASSOCIATED: [(&str, &str); 2] = [("label", "LABELIMAGE"), ("macro", "MACROIMAGE")];

/// Other programs keep the description when they make a new pyramid.
pub(super) fn detect(source: &Source, page: &Page, description: &str) -> bool {
    page.tiles.tiled
        && page.software.is_some_and(|software| software.start_of_text(source, 16).starts_with("Philips"))
        && description.contains("DPUfsImport")
}

fn attribute<'d, 't>(object: Node<'d, 't>, name: &str) -> Option<Node<'d, 't>> {
    xml::children(object, "Attribute").find(|attribute| attribute.attribute("Name") == Some(name))
}

/// The objects in an attribute that is an array.
fn objects<'d, 't>(object: Node<'d, 't>, name: &str) -> impl Iterator<Item = Node<'d, 't>> + use<'d, 't> {
    let array = attribute(object, name).and_then(|attribute| xml::descend(attribute, &["Array"]));
    array.into_iter().flat_map(|array| xml::children(array, "DataObject"))
}

fn scanned_image<'d, 't>(root: Node<'d, 't>, kind: &str) -> Option<Node<'d, 't>> {
    let has_kind =
        |image: &Node| attribute(*image, "PIM_DP_IMAGE_TYPE").and_then(|node| node.text()) == Some(kind);
    objects(root, "PIM_DP_SCANNED_IMAGES").find(has_kind)
}

/// The width and height of a pixel. The XML has millimetres between rows and between columns, in quotes.
fn microns(object: Node) -> Option<[f64; 2]> {
    let text = attribute(object, "DICOM_PIXEL_SPACING")?.text()?;
    let mut lengths = text.split_whitespace().map(|number| length(number.trim_matches('"')));
    let (down, across) = (lengths.next()??, lengths.next()??);
    Some([across * 1e3, down * 1e3])
}

/// The plain attributes of the file and of the slide.
fn properties(description: &str) -> Properties {
    let Some(document) = xml::parse(description) else { return Vec::new() };
    let root = document.root_element();
    let objects = [root].into_iter().chain(scanned_image(root, "WSI"));
    let attributes = objects.flat_map(|object| xml::children(object, "Attribute"));
    let property =
        |node: Node| Some((format!("philips.{}", node.attribute("Name")?), node.text()?.to_owned()));
    attributes.filter(|node| node.first_element_child().is_none()).filter_map(property).collect()
}

/// Gives each level the size of level 0 over its downsampling, which is a whole number.
fn cut_padding(levels: &mut Pyramid, slide: Node) -> Result<()> {
    let spacings: Vec<_> =
        objects(slide, "PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE").filter_map(microns).collect();
    let (stated, count) = (spacings.len(), levels.len());
    ensure!(
        stated >= count || count == 1,
        Corrupt,
        "Philips' XML has the pixel spacing of {stated} of {count} levels"
    );
    levels[0].notes.microns_per_pixel = microns(slide).or(spacings.first().copied());
    let full = levels[0].size;
    for (page, spacing) in levels.iter_mut().zip(&spacings).skip(1) {
        let downsample = (spacing[0] / spacings[0][0]).midpoint(spacing[1] / spacings[0][1]).round();
        ensure!(downsample >= 1.0, Corrupt, "Philips' XML makes page {} finer than level 0", page.number);
        let reduced = |side: u32| ((f64::from(side) / downsample) as u32).max(1);
        let (stored, shown) = (page.size, (reduced(full.0), reduced(full.1)));
        let fits = |shown: u32, stored: u32, tile: u32| shown <= stored.saturating_add(tile);
        if page.pixel.is_some()
            && !(fits(shown.0, stored.0, page.tiles.size.0) && fits(shown.1, stored.1, page.tiles.size.1))
        {
            page.tiles.lists =
                Err(error!(Corrupt, "TIFF page {} is smaller than Philips' XML says", page.number));
        }
        page.size = shown;
        page.tiles.show(page.size);
        page.downsample = Some(downsample);
    }
    Ok(())
}

/// The only frame of a picture in the XML.
#[derive(Debug)]
struct Embedded(Arc<[u8]>);

impl FrameTable for Embedded {
    fn count(&self) -> usize {
        1
    }

    fn noun(&self) -> &'static str {
        "frame"
    }

    fn locate(&self, _: &Source, _: usize) -> Result<Option<Located>> {
        let coding = Coding { compression: Compression::Jpeg, ..Coding::default() };
        Ok(Some(Located::new(coding).between(self.0.clone(), &[])))
    }
}

fn embedded(image: Node, name: &str) -> Option<Series> {
    let text: String = attribute(image, "PIM_DP_IMAGE_DATA")?.text()?.split_whitespace().collect();
    let jpeg = BASE64_STANDARD.decode(text).ok()?;
    let (width, height) = Header::read(&Source::borrowed(&jpeg), 0).ok()?.size();
    let frames = Arc::new(Embedded(jpeg.into()));
    let level = Level { width, height, downsample: 1.0, placement: Placement::Untiled, frames };
    Some(Series::new(name.to_owned(), vec![level], 1, Vec::new(), |_| Metadata::default()))
}

pub(super) fn open(source: &Source, pages: Vec<Page>, description: &str) -> Result<Vec<Series>> {
    let faulty = || error!(Corrupt, "Philips' XML is faulty or describes no slide");
    let document = xml::parse(description).ok_or_else(faulty)?;
    let root = document.root_element();
    // A faulty page among the levels keeps its place, or the later ones would get the wrong spacings.
    let last_level = pages.iter().rfind(|page| page.tiles.tiled).map_or(0, |page| page.number);
    let is_level = |page: &Page| page.tiles.tiled || (page.pixel.is_none() && page.number < last_level);
    let (mut levels, mut others): (Pyramid, Vec<Page>) = pages.into_iter().partition(is_level);
    ensure!(levels.len() <= MAX_LEVELS, LimitExceeded, "a TIFF pyramid has over {MAX_LEVELS} levels");
    cut_padding(&mut levels, scanned_image(root, "WSI").ok_or_else(faulty)?)?;
    levels[0].notes.split_description = Some(properties);
    for page in &mut others {
        let title = page.title(source);
        ASSOCIATED.iter().find(|(name, _)| title.starts_with(name)).inspect(|(name, _)| page.set_role(name));
    }
    let mut series =
        generic::series([levels].into_iter().chain(others.into_iter().map(|page| vec![page])).collect())?;
    for (name, kind) in ASSOCIATED {
        if series.iter().all(|series| series.name != name) {
            series.extend(scanned_image(root, kind).and_then(|image| embedded(image, name)));
        }
    }
    Ok(series)
}
