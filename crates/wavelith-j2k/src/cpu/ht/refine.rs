//! The two refinement passes of an HT block (T.814 clauses 7.4 and 7.5), which add one bit-plane.

use super::bits::View;
use crate::cpu::cells::{CELL_WIDTH, Cells, bit_of, bits_of, later_neighbours, near};

/// The new plane's bit in a word.
const PLANE: u32 = 2;

/// Marks the samples that the cleanup pass made significant, and opens the new plane in their words.
#[inline(always)]
pub(super) fn prepare(cells: &mut Cells, words: &mut [u32]) {
    for at in cells.scan() {
        let cell = cells.all[at];
        let mut significant = cell.significant;
        for bit in bits_of(cell.inside) {
            let word = &mut words[cell.origin + usize::from(cells.offsets[bit])];
            significant |= u64::from(*word != 0) << bit;
            *word = (*word & !1) << 1 | *word & 1;
        }
        cells.update(at, significant, 0);
    }
}

/// The MagRef pass. It concerns only what the cleanup pass found, so it runs before SigProp.
#[inline(always)]
pub(super) fn magnitudes(cells: &Cells, stream: View, words: &mut [u32]) {
    let mut position = 0;
    for cell in &cells.all[cells.scan()] {
        let todo = cell.significant & cell.inside;
        let bits = stream.peek(position);
        for (index, bit) in bits_of(todo).enumerate() {
            words[cell.origin + usize::from(cells.offsets[bit])] |= (bits >> index & 1) as u32 * PLANE;
        }
        position += todo.count_ones() as usize;
    }
}

/// The SigProp pass. The signs of four columns follow their significance bits.
#[inline(always)]
pub(super) fn significance(cells: &mut Cells, stream: View, words: &mut [u32]) {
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
            for bit in bits_of(fresh) {
                words[cell.origin + usize::from(cells.offsets[bit])] = PLANE | (bits >> used & 1) as u32;
                used += 1;
            }
            significant |= fresh;
            position += used;
        }
        cells.update(at, significant, 0);
    }
}
