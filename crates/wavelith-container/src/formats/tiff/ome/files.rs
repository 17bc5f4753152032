//! The files of a set, each opened when one of its planes is first needed.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use wavelith_core::{Result, ensure, error};

use super::super::directory::Encoding;
use super::super::scene::{self, Picture, Pictures};
use super::super::{generic, read_pages};
use super::images::{FileName, Image};
use crate::{Source, strictly};

/// The root element's attributes lie in this many bytes at the start of the XML.
const ROOT_LEN: u64 = 4096;

pub(super) struct Files {
    pub own: Pictures,
    others: BTreeMap<FileName, OnceLock<Pictures>>,
}

/// The UUID of the root element, from the start of the XML.
fn stated_uuid(start: &str) -> Option<&str> {
    let (attributes, _) = start.split_once("<OME")?.1.split_once('>')?;
    attributes.split_once("UUID=\"")?.1.split('"').next()
}

fn open(source: &Source, name: &str, uuid: &str) -> Result<Pictures> {
    let sibling = Arc::new(source.sibling(name)?);
    let encoding =
        Encoding::of(&sibling.read_up_to(0, 4)?).ok_or_else(|| error!(Corrupt, "it is no TIFF file"))?;
    let (pages, damage) = read_pages(&sibling, encoding);
    let first = pages.first().ok_or_else(|| damage.unwrap_or_else(|| error!(Corrupt, "it has no pages")))?;
    let start =
        first.notes.description.map(|values| values.start_of_text(&sibling, ROOT_LEN)).unwrap_or_default();
    let is_meant = uuid.is_empty() || stated_uuid(&start).is_none_or(|stated| stated == uuid);
    ensure!(is_meant, Corrupt, "it belongs to another set: its UUID is not {uuid:?}");
    let pyramids = generic::group(pages, |page, _| page.is_reduced)?;
    Ok(scene::series_and_pictures(pyramids, Some(&sibling))?.1)
}

impl Files {
    pub fn new(own: Pictures, images: &[Image]) -> Self {
        let named = images.iter().flat_map(|image| &image.runs).filter_map(|run| run.file.clone());
        Self { own, others: named.map(|file| (file, OnceLock::new())).collect() }
    }

    /// A page of a file that the images name, or with `None` of the open one.
    pub fn picture(&self, source: &Source, file: Option<&FileName>, page: usize) -> Result<Arc<Picture>> {
        let Some(file) = file else { return scene::picture_of(&self.own, page) };
        let FileName { name, uuid } = file;
        let name = name
            .as_ref()
            .ok_or_else(|| error!(Truncated, "its plane is in a file without a name, {uuid:?}"))?;
        let named = |error: wavelith_core::Error| error.context(format!("{name:?}"));
        let pictures = match self.others[file].get() {
            Some(pictures) => pictures,
            None => {
                let pictures = strictly(|| open(source, name, uuid)).map_err(named)?;
                self.others[file].get_or_init(|| pictures)
            }
        };
        scene::picture_of(pictures, page).map_err(named)
    }
}
