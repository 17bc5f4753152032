//! The two refinement passes of an HT block (T.814 clauses 7.4 and 7.5), which add one bit-plane.

use super::bits::View;
use crate::cpu::cells::{CELL_WIDTH, COLUMN_BITS, Cell, Cells, FIRST, bit_of, later_neighbours, near};

/// The new plane's bit in a word.
const PLANE: u32 = 2;

/// Each of some samples of a cell, in scan order: its mask, and the index of its word.
#[inline(always)]
fn samples(cell: Cell, mut mask: u64, stride: usize) -> impl Iterator<Item = (u64, usize)> {
    std::iter::from_fn(move || {
        let sample = Some(mask & mask.wrapping_neg()).filter(|&sample| sample != 0)?;
        mask ^= sample;
        let shift = sample.trailing_zeros() - FIRST;
        Some((sample, cell.origin + (shift % COLUMN_BITS) as usize * stride + (shift / COLUMN_BITS) as usize))
    })
}

/// Marks the samples that the cleanup pass made significant, and opens the new plane in their words.
#[inline(always)]
pub(super) fn prepare(cells: &mut Cells, words: &mut [u32], stride: usize) {
    for at in cells.scan() {
        let cell = cells.all[at];
        let mut significant = cell.significant;
        for (sample, index) in samples(cell, cell.inside, stride) {
            let word = &mut words[index];
            significant |= u64::from(*word != 0) * sample;
            *word = (*word & !1) << 1 | *word & 1;
        }
        cells.update(at, significant, 0);
    }
}

/// The MagRef pass. It concerns only what the cleanup pass found, so it runs before SigProp.
#[inline(always)]
pub(super) fn magnitudes(cells: &Cells, stream: View, words: &mut [u32], stride: usize) {
    let mut position = 0;
    for cell in &cells.all[cells.scan()] {
        let todo = cell.significant & cell.inside;
        let bits = stream.peek(position);
        for (used, (_, index)) in samples(*cell, todo, stride).enumerate() {
            words[index] |= (bits >> used & 1) as u32 * PLANE;
        }
        position += todo.count_ones() as usize;
    }
}

/// The SigProp pass. The signs of four columns follow their significance bits.
#[inline(always)]
pub(super) fn significance(cells: &mut Cells, stream: View, words: &mut [u32], stride: usize) {
    const LEFT_HALF: u64 = (1 << bit_of(CELL_WIDTH / 2, 0)) - 1;
    let mut position = 0;
    for at in cells.scan() {
        let (cell, mut significant) = (cells.all[at], cells.window(at, |cell| cell.significant));
        for half in [LEFT_HALF, !LEFT_HALF] {
            let open = cell.inside & !significant & half;
            let (mut todo, mut fresh) = (near(significant) & open, 0);
            let (bits, mut used) = (stream.peek(position), 0);
            while todo != 0 {
                let found = todo & todo.wrapping_neg() & (bits >> used & 1).wrapping_neg();
                todo = todo & (todo - 1) | later_neighbours(found) & open;
                fresh |= found;
                used += 1;
            }
            for (_, index) in samples(cell, fresh, stride) {
                words[index] = PLANE | (bits >> used & 1) as u32;
                used += 1;
            }
            significant |= fresh;
            position += used;
        }
        cells.update(at, significant, 0);
    }
}
