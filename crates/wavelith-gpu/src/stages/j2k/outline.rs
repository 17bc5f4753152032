//! All that a tile's shape settles of its tables. It is worked out once for the tiles that share a shape.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use wavelith_j2k::{Shape, Tile};

use super::jobs::Blank;
use super::wavelet::Wavelet;

/// A thread keeps its last outline unless that has more bands and blocks than this.
const MAX_KEPT_ENTRIES: usize = 1 << 16;

thread_local! {
    static LAST: RefCell<Option<(Weak<Shape>, Arc<Outline>)>> = const { RefCell::new(None) };
}

pub struct Outline {
    pub wavelet: Wavelet,
    pub blanks: Vec<Blank>,
}

impl Outline {
    pub fn of(tile: &Tile) -> Arc<Self> {
        LAST.with_borrow_mut(|last| match last {
            Some((shape, outline)) if shape.as_ptr() == Arc::as_ptr(tile.shape()) => outline.clone(),
            _ => {
                let wavelet = Wavelet::new(tile);
                let outline = Arc::new(Self { blanks: Blank::all(tile, &wavelet.stores), wavelet });
                let is_kept = tile.bands().len() + tile.blocks().len() <= MAX_KEPT_ENTRIES;
                *last = is_kept.then(|| (Arc::downgrade(tile.shape()), outline.clone()));
                outline
            }
        })
    }
}
