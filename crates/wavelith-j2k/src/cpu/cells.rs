//! The state of a code-block's samples as bit masks, for the passes that scan in stripes.
//!
//! A cell is eight columns of a stripe in one word. A column takes six bits: the sample above the
//! stripe, the stripe's four, and the one below. A *window* adds the column on either side:
//!
//! ```text
//!  0 |  6 12 ... 48 | 54    the stripe above
//!  1 |  7 13 ... 49 | 55
//!  .    .  .      .    .
//!  4 | 10 16 ... 52 | 58
//!  5 | 11 17 ... 53 | 59    the stripe below
//! ```
//!
//! Rising bit numbers are the scan order (T.800 D.1), and one shift lines up a sample's neighbours.

use crate::Block;

pub(super) const CELL_WIDTH: usize = 8;
pub(super) const STRIPE_HEIGHT: usize = 4;
pub(super) const COLUMN_BITS: u32 = 6;
/// The bit of a cell's first sample. It is also the centre of the nine at the foot of a window.
pub(super) const FIRST: u32 = COLUMN_BITS + 1;
pub(super) const TOP_ROW: u64 = 0x0410_4104_1041 << FIRST;
const BOTTOM_ROW: u64 = TOP_ROW << 3;
const OWN_COLUMNS: u64 = (TOP_ROW >> 1) * 0b11_1111;
const CELL_BITS: u32 = COLUMN_BITS * CELL_WIDTH as u32;

#[derive(Clone, Copy, Default)]
pub(super) struct Cell {
    /// The significant samples, with those above and below.
    pub significant: u64,
    /// The negative ones among them.
    pub negative: u64,
    /// The samples that this plane's significance pass has coded.
    pub visited: u64,
    /// The samples that have been refined.
    pub refined: u64,
    /// The samples that lie in the block.
    pub inside: u64,
    /// The index of the first sample among the block's words.
    pub origin: usize,
}

/// A block's cells in scan order. An empty cell ends each stripe, and empty stripes lie above and below.
pub(super) struct Cells {
    pub all: Vec<Cell>,
    /// The cells from one stripe to the next.
    pub pitch: usize,
    /// For each bit, the index of its word from the cell's origin.
    pub offsets: [u16; 64],
    /// The samples that the stripe above sees: none if the block is vertically causal (D.7).
    seen_from_above: u64,
}

impl Default for Cells {
    fn default() -> Self {
        Self { all: Vec::new(), pitch: 0, offsets: [0; 64], seen_from_above: 0 }
    }
}

impl Cells {
    /// Starts a block whose rows of words lie `stride` apart.
    pub fn reset(&mut self, block: &Block, stride: usize, causal: bool) {
        let (width, height) = (usize::from(block.width), usize::from(block.height));
        self.pitch = width.div_ceil(CELL_WIDTH) + 1;
        self.seen_from_above = if causal { 0 } else { TOP_ROW };
        self.all.clear();
        self.all.resize(self.pitch * (height.div_ceil(STRIPE_HEIGHT) + 2), Cell::default());
        let stripes = self.all.chunks_exact_mut(self.pitch).skip(1);
        for (stripe, y) in stripes.zip((0..height).step_by(STRIPE_HEIGHT)) {
            let rows = TOP_ROW * ((1 << (height - y).min(STRIPE_HEIGHT)) - 1);
            for (cell, x) in stripe.iter_mut().zip((0..width).step_by(CELL_WIDTH)) {
                cell.inside = rows & ((1 << bit_of((width - x).min(CELL_WIDTH), 0)) - 1);
                cell.origin = y * stride + x;
            }
        }
        for column in 0..CELL_WIDTH {
            for row in 0..STRIPE_HEIGHT {
                self.offsets[bit_of(column, row) as usize] = (row * stride + column) as u16;
            }
        }
    }

    /// The indices of the block's cells, with the empty ones between its stripes.
    #[inline(always)]
    pub fn scan(&self) -> std::ops::Range<usize> {
        self.pitch..self.all.len() - self.pitch - 1
    }

    /// The window of one of a cell's masks.
    #[inline(always)]
    pub fn window(&self, at: usize, mask: impl Fn(&Cell) -> u64) -> u64 {
        let [left, own, right] = &self.all[at - 1..at + 2] else { unreachable!() };
        mask(left) >> CELL_BITS | mask(own) | mask(right) << CELL_BITS
    }

    /// Stores a cell's windows, and shows its outer rows to the stripes above and below.
    #[inline(always)]
    pub fn update(&mut self, at: usize, significant: u64, negative: u64) {
        let own = &mut self.all[at];
        (own.significant, own.negative) = (significant & OWN_COLUMNS, negative & OWN_COLUMNS);
        let above = &mut self.all[at - self.pitch];
        above.significant |= (significant & self.seen_from_above) << STRIPE_HEIGHT;
        above.negative |= (negative & self.seen_from_above) << STRIPE_HEIGHT;
        let below = &mut self.all[at + self.pitch];
        below.significant |= (significant & BOTTOM_ROW) >> STRIPE_HEIGHT;
        below.negative |= (negative & BOTTOM_ROW) >> STRIPE_HEIGHT;
    }
}

pub(super) const fn bit_of(column: usize, row: usize) -> u32 {
    FIRST + COLUMN_BITS * column as u32 + row as u32
}

/// The samples that have a neighbour in `window`. Only the bits of the cell's own samples are right.
#[inline(always)]
pub(super) const fn near(window: u64) -> u64 {
    let vertical = window << 1 | window >> 1;
    let column = vertical | window;
    vertical | column << COLUMN_BITS | column >> COLUMN_BITS
}

/// The neighbours of a one-bit mask that the scan has yet to reach.
#[inline(always)]
pub(super) const fn later_neighbours(sample: u64) -> u64 {
    sample.wrapping_mul(0b10 | 0b111 << (COLUMN_BITS - 1))
}

/// The bit numbers of a mask, in scan order.
#[inline(always)]
pub(super) fn bits_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        bit
    })
}
