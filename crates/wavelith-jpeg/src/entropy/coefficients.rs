//! The coefficients of one row of MCUs, laid out so that a vector's lanes are blocks.
//!
//! The entropy decoder scatters its values in any case, and the inverse DCT then needs no transposition.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use wavelith_core::{Result, memory};

use crate::ZIGZAG;

/// Blocks in a [`Group`].
pub const LANES: usize = 16;
/// The rows of a block that share 32 bits. The inverse DCT multiplies and adds them in one instruction.
pub const PAIRS: [[usize; 2]; 4] = [[0, 4], [2, 6], [1, 3], [5, 7]];

/// Neighbouring blocks. The index is: column, pair of rows, block, row of the pair.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Group(pub [[[i16; 2 * LANES]; 4]; 8]);

/// Where the coefficients of a group's first block are, in the order of coding.
const PLACES: [u16; 64] = {
    let mut places = [0; 64];
    let mut index = 0;
    while index < 64 {
        let mut at = 0;
        while PAIRS[at / 2][at % 2] != ZIGZAG[index] as usize / 8 {
            at += 1;
        }
        places[index] = (((ZIGZAG[index] as usize % 8 * 4 + at / 2) * LANES) * 2 + at % 2) as u16;
        index += 1;
    }
    places
};
/// The last place, which has every bit that any has.
const LAST_PLACE: usize = 31 * 2 * LANES + 1;

/// One block of a group, indexed in the order of coding, modulo 64.
pub struct Block<'a>(&'a mut [i16; LAST_PLACE + 1]);

impl Block<'_> {
    #[inline(always)]
    pub fn at(&mut self, index: usize) -> &mut i16 {
        &mut self.0[usize::from(PLACES[index % 64]) & LAST_PLACE]
    }

    pub fn clear(&mut self) {
        (0..64).for_each(|index| *self.at(index) = 0);
    }
}

/// A component's blocks in one row of MCUs.
pub struct Coefficients {
    /// The columns of blocks that are kept.
    pub columns: Range<usize>,
    groups_across: usize,
    /// Row after row, and then one for all blocks that are read but not kept.
    groups: Vec<Group>,
    /// For each progressive block, a bit for each coefficient that is not zero.
    nonzero: Vec<u64>,
}

impl Coefficients {
    pub fn new(columns: Range<usize>, rows: usize, is_progressive: bool) -> Result<Self> {
        let groups_across = columns.len().div_ceil(LANES);
        Ok(Self {
            groups: memory::zeroed(groups_across * rows + 1)?,
            nonzero: memory::zeroed(if is_progressive { columns.len() * rows } else { 0 })?,
            columns,
            groups_across,
        })
    }

    pub fn clear(&mut self) {
        bytemuck::fill_zeroes(&mut self.groups);
        self.nonzero.fill(0);
    }

    pub fn row(&self, row: usize) -> &[Group] {
        &self.groups[row * self.groups_across..][..self.groups_across]
    }

    #[inline(always)]
    pub fn block(&mut self, column: usize, row: usize) -> Block<'_> {
        let kept = column.wrapping_sub(self.columns.start);
        let is_kept = kept < self.columns.end - self.columns.start;
        let group = if is_kept { row * self.groups_across + kept / LANES } else { self.groups.len() - 1 };
        Self::lane(&mut self.groups[group], kept)
    }

    /// A block of a progressive image, which keeps all columns, and its bits of `nonzero`.
    #[inline(always)]
    pub fn progressive_block(&mut self, column: usize, row: usize) -> (Block<'_>, &mut u64) {
        let block = Self::lane(&mut self.groups[row * self.groups_across + column / LANES], column);
        (block, &mut self.nonzero[row * self.columns.end + column])
    }

    #[inline(always)]
    fn lane(group: &mut Group, column: usize) -> Block<'_> {
        let values = group.0.as_flattened_mut().as_flattened_mut();
        Block(values[column % LANES * 2..].first_chunk_mut().expect("every lane lies in the group"))
    }
}
