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

use super::block::stride;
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

/// The first two masks lie apart so that the compiler does not pair them in a vector register, from
/// which the passes would have to fetch them for every sample.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Cell {
    /// The significant samples, with those above and below.
    pub significant: u64,
    /// The samples that lie in the block.
    pub inside: u64,
    /// The negative ones among the significant.
    pub negative: u64,
    /// The index of the first sample among the block's words.
    pub origin: usize,
    /// The samples that this plane's significance pass has coded.
    pub visited: u64,
    /// The samples that have been refined.
    pub refined: u64,
}

/// A block's cells in scan order. An empty cell ends each stripe, and empty stripes lie above and below.
pub(super) struct Cells<'a> {
    pub all: &'a mut [Cell],
    /// The cells from one stripe to the next.
    pitch: usize,
    /// The samples that the stripe above sees: none if the block is vertically causal (D.7).
    seen_from_above: u64,
}

impl<'a> Cells<'a> {
    pub fn new(memory: &'a mut Vec<Cell>, block: &Block, causal: bool) -> Self {
        let (width, height, stride) = (usize::from(block.width), usize::from(block.height), stride(block));
        let pitch = width.div_ceil(CELL_WIDTH) + 1;
        memory.clear();
        memory.resize(pitch * (height.div_ceil(STRIPE_HEIGHT) + 2), Cell::default());
        for (stripe, y) in memory.chunks_exact_mut(pitch).skip(1).zip((0..height).step_by(STRIPE_HEIGHT)) {
            let rows = TOP_ROW * ((1 << (height - y).min(STRIPE_HEIGHT)) - 1);
            for (cell, x) in stripe.iter_mut().zip((0..width).step_by(CELL_WIDTH)) {
                cell.inside = rows & ((1 << bit_of((width - x).min(CELL_WIDTH), 0)) - 1);
                cell.origin = y * stride + x;
            }
        }
        Self { all: memory, pitch, seen_from_above: if causal { 0 } else { TOP_ROW } }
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

/// The neighbours of `samples` that the scan reaches after them.
#[inline(always)]
pub(super) const fn later_neighbours(samples: u64) -> u64 {
    samples << 1 | (samples | samples << 1 | samples << 2) << (COLUMN_BITS - 1)
}
