//! Hamamatsu NDPI differs from plain TIFF in these ways:
//!
//! - Every page has the private tag 65420.
//! - Levels are stored as strips, and are not flagged as reduced. Their magnification is positive,
//!   while that of the overview is -1 and that of the map is -2.
//! - A tag gives each page's focal plane, and the planes' pages may come in any order.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use wavelith_core::Result;

use super::directory::Directory;
use super::generic::{self, Pyramid};
use super::page::Page;
use crate::Source;

const FORMAT_FLAG: u16 = 65420;
const MAGNIFICATION: u16 = 65421;
const Z_OFFSET: u16 = 65424;

/// What the private tags say about a page.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tags {
    /// `None` for the overview and the map.
    focal_plane: Option<u32>,
}

impl Tags {
    pub fn read(source: &Source, directory: &Directory) -> Option<Self> {
        directory.find(FORMAT_FLAG)?;
        let bits = |tag| directory.number(source, tag).ok().flatten().unwrap_or(0);
        let is_level = f32::from_bits(bits(MAGNIFICATION)).is_sign_positive();
        Some(Self { focal_plane: is_level.then(|| bits(Z_OFFSET)) })
    }
}

pub(super) fn detect(page: &Page, _: &str) -> bool {
    page.ndpi.is_some()
}

pub(super) fn open(pages: Vec<Page>, _: &str) -> Result<Vec<Pyramid>> {
    let mut by_plane = BTreeMap::<_, Vec<Page>>::new();
    for page in pages {
        by_plane.entry(page.ndpi.and_then(|tags| tags.focal_plane)).or_default().push(page);
    }
    let mut pyramids = Vec::new();
    for (plane, mut pages) in by_plane {
        pages.sort_by_key(|page| Reverse(page.size));
        pyramids.extend(generic::group(pages, |_, _| plane.is_some())?);
    }
    Ok(pyramids)
}
