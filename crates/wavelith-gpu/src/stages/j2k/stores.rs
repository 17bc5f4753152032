//! Where a tile's bands and levels lie in scratch memory.
//!
//! Their sizes follow from the tile's shape. Their starts do not, since a band without coded blocks takes no room,
//! and is neither written nor read.

use wavelith_j2k::Rect;

use super::shared::wavelet::Input;

/// The start of a band without coded blocks.
pub const UNUSED: u32 = u32::MAX;

/// `words` rounded up to whole 32-byte sectors.
pub fn aligned_words(words: usize) -> usize {
    words.next_multiple_of(8)
}

/// The samples of a band or a level. Columns that are multiples of 4 from its origin are aligned to 16 bytes.
#[derive(Clone, Copy, Debug)]
pub struct Store {
    /// Its number in the tile.
    index: u32,
    pitch: u32,
    origin: [u32; 2],
    pub words: usize,
}

/// An [`Input`] within a store.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spot {
    store: u32,
    offset: u32,
    /// 0 stands for zeros.
    pub pitch: u32,
}

impl Store {
    /// Room for `rect`, with column `left` aligned.
    pub fn new(index: usize, rect: Rect, left: u32) -> Self {
        let pitch = if rect.is_empty() { 0 } else { (rect.x1 - left).next_multiple_of(4) };
        let words = aligned_words(pitch as usize * rect.height() as usize);
        Self { index: index as u32, pitch, origin: [left, rect.y0], words }
    }

    /// The samples from `(x, y)` on.
    #[inline]
    pub fn from(&self, x: u32, y: u32) -> Spot {
        // Offsets wrap only in plans that are too large to be submitted, and in empty bands.
        let [x, y] = [x.wrapping_sub(self.origin[0]), y.wrapping_sub(self.origin[1])];
        Spot { store: self.index, offset: y.wrapping_mul(self.pitch).wrapping_add(x), pitch: self.pitch }
    }
}

/// Where one submission has put a tile's stores.
#[derive(Clone, Copy)]
pub struct Starts<'s> {
    /// The image's first word.
    pub image: u32,
    /// Each store's, from there.
    pub stores: &'s [u32],
}

impl Starts<'_> {
    #[inline]
    pub fn input(self, spot: Spot) -> Input {
        let start = self.stores[spot.store as usize];
        let pitch = if start == UNUSED { 0 } else { spot.pitch };
        Input { start: self.image.wrapping_add(start).wrapping_add(spot.offset), pitch }
    }
}
