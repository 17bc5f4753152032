//! A block's decoded bits, kept as one mask for each cell and bit-plane until all passes are done.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use crate::cpu::cells::{CELL_WIDTH, Cells, FIRST, STRIPE_HEIGHT, bit_of};
use crate::cpu::simd::LANES;

/// The columns whose samples fill one vector.
const COLUMNS: usize = LANES / STRIPE_HEIGHT;

/// Turns `planes`, which has a mask for each cell from the highest plane down, into words.
#[inline(always)]
pub(super) fn assemble<S: Simd>(simd: S, cells: &Cells, planes: &[u64], words: &mut [u32], stride: usize) {
    let lane_bits = u32x16::from_fn(simd, |lane| 1 << (bit_of(lane % COLUMNS, lane / COLUMNS) - FIRST));
    words.fill(0);
    for at in cells.scan() {
        let cell = &cells.all[at];
        if cell.significant & cell.inside == 0 {
            continue;
        }
        let mut halves = [u32x16::splat(simd, 0); CELL_WIDTH / COLUMNS];
        for mask in planes[at..].iter().step_by(cells.all.len()).chain([&cell.negative]) {
            for (index, half) in halves.iter_mut().enumerate() {
                let set = (lane_bits & (mask >> bit_of(index * COLUMNS, 0)) as u32).simd_ne(0);
                let doubled = *half + *half;
                *half = set.select(doubled + 1, doubled);
            }
        }
        for row in 0..STRIPE_HEIGHT {
            let out = &mut words[cell.origin + row * stride..][..CELL_WIDTH];
            for (out, half) in out.chunks_exact_mut(COLUMNS).zip(&halves) {
                out.copy_from_slice(&half.as_slice()[row * COLUMNS..][..COLUMNS]);
            }
        }
    }
}
