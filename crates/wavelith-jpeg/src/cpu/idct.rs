//! The inverse DCT of a group of blocks, one to a lane.
//!
//! libjpeg's transforms round only at the end of each pass, so each pass equals a product with a
//! matrix of integers. The second half of its rows mirrors the first, with the odd columns negated.

use fearless_simd::{i32x16, prelude::*};

use super::pairs::{self, halves, high_halves};
use crate::entropy::coefficients::{Group, LANES, PAIRS};
use crate::{Plan, ZIGZAG};

/// The fraction of the matrix for 8 samples. It has a bit more for each halving.
const MATRIX_BITS: u32 = 13;
const MATRIX_8: [[i32; 8]; 4] = [
    [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
    [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
    [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
    [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
];
const MATRIX_4: [[i32; 8]; 2] = [
    [16384, 20995, 15137, 7373, 0, -4926, -6270, -4176],
    [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730],
];
const MATRIX_2: [[i32; 8]; 1] = [[32768, 29692, 0, -10426, 0, 6967, 0, -5906]];

/// If the magnitudes in each column add up to no more than this, the first pass fits 16 bits.
/// Columns of 8-bit pictures stay near half of it.
const NARROW_COLUMN_SUM: i32 = 5900;

/// The transform of one component.
pub struct Idct {
    /// The quantiser's steps: by column, pair of rows, and row of the pair.
    steps: [[[u16; 2]; 4]; 8],
    size: usize,
    precision: u8,
    may_be_narrow: bool,
}

impl Idct {
    pub fn new(plan: &Plan, component: usize) -> Self {
        let mut natural = [0; 64];
        for (place, step) in ZIGZAG.into_iter().zip(plan.quantiser(component).steps()) {
            natural[usize::from(place)] = step;
        }
        let size = plan.components()[component].block_size;
        let precision = plan.frame().precision;
        Self {
            steps: std::array::from_fn(|column| PAIRS.map(|rows| rows.map(|row| natural[8 * row + column]))),
            size,
            precision,
            may_be_narrow: size == 8 && precision == 8 && natural.iter().all(|&step| step < 1 << 15),
        }
    }

    /// Writes the group's samples to the start of `out`, whose rows are `stride` apart.
    #[inline(always)]
    pub fn run<S: Simd>(&self, simd: S, group: &Group, out: &mut [u16], stride: usize) {
        let mut is_done = self.may_be_narrow;
        for first in (0..LANES).step_by(S::i32s::LEN) {
            is_done = is_done && self.narrow(simd, group, first, &mut out[8 * first..], stride);
        }
        match self.size {
            _ if is_done => {}
            8 => self.wide(simd, &MATRIX_8, group, out, stride),
            4 => self.wide(simd, &MATRIX_4, group, out, stride),
            2 => self.wide(simd, &MATRIX_2, group, out, stride),
            _ => {
                let samples = self.finish(simd, (self.dequantise(simd, group, 0)[0] + 4) >> 3);
                out.iter_mut().zip(*samples).for_each(|(out, sample)| *out = sample as u16);
            }
        }
    }

    /// Transforms the blocks of one vector with 16-bit factors, unless those would overflow.
    #[inline(always)]
    fn narrow<S: Simd>(&self, simd: S, group: &Group, first: usize, out: &mut [u16], stride: usize) -> bool {
        let zero = S::i32s::splat(simd, 0);
        let mut greatest_sum = zero;
        // For each row, its pairs of columns.
        let mut rows = [[S::i16s::splat(simd, 0); 4]; 8];
        for (pair, columns) in PAIRS.into_iter().enumerate() {
            let mut results = [[zero; 8]; 2];
            for (result, column) in results.iter_mut().zip(columns) {
                let mut values = [S::i16s::splat(simd, 0); 4];
                let mut sum = zero;
                for (at, value) in values.iter_mut().enumerate() {
                    let quantised =
                        S::i16s::from_slice(simd, &group.0[column][at][2 * first..][..S::i16s::LEN]);
                    let steps: S::i16s =
                        S::i32s::splat(simd, bytemuck::cast(self.steps[column][at])).bitcast();
                    // The cap keeps the sum from wrapping.
                    sum += quantised.unsigned_abs().min(8191).cast_signed().pairwise_dot_product(steps);
                    *value = quantised * steps;
                }
                greatest_sum = greatest_sum.max(sum);
                *result = narrow_pass(simd, values, 1 << 10);
            }
            for (y, row) in rows.iter_mut().enumerate() {
                row[pair] = halves(simd, results[0][y] >> 11, results[1][y] << 5);
            }
        }
        if greatest_sum.simd_gt(NARROW_COLUMN_SUM).any_true() {
            return false;
        }
        for (y, row) in rows.into_iter().enumerate() {
            let sums = narrow_pass(simd, row, 1 << 17);
            let mut neighbours = [zero; 4];
            for (at, two) in neighbours.iter_mut().enumerate() {
                let samples = high_halves(simd, sums[2 * at], sums[2 * at + 1]) >> 2;
                *two = (samples + 128).max(0).min(255).bitcast();
            }
            let (low_even, high_even) = neighbours[0].interleave(neighbours[2]);
            let (low_odd, high_odd) = neighbours[1].interleave(neighbours[3]);
            let (a, b) = low_even.interleave(low_odd);
            let (c, d) = high_even.interleave(high_odd);
            let line = &mut out[y * stride..][..4 * S::u16s::LEN];
            for (place, samples) in line.chunks_exact_mut(S::u16s::LEN).zip([a, b, c, d]) {
                samples.bitcast::<S::u16s>().store_slice(place);
            }
        }
        true
    }

    /// Transforms with 32-bit factors to `2 * HALF` samples on a side.
    #[inline(always)]
    fn wide<S: Simd, const HALF: usize>(
        &self,
        simd: S,
        matrix: &[[i32; 8]; HALF],
        group: &Group,
        out: &mut [u16],
        stride: usize,
    ) {
        let matrix_bits = MATRIX_BITS + (4 / HALF).ilog2();
        let kept_bits = if self.precision == 8 { 2 } else { 1 };
        let mut rows = [[i32x16::splat(simd, 0); 8]; 8];
        for column in (0..8).filter(|&column| matrix[0][column] != 0) {
            let result =
                wide_pass(simd, matrix, self.dequantise(simd, group, column), matrix_bits - kept_bits);
            (0..2 * HALF).for_each(|y| rows[y][column] = result[y]);
        }
        for (y, row) in rows.into_iter().enumerate().take(2 * HALF) {
            let result = wide_pass(simd, matrix, row, matrix_bits + kept_bits + 3);
            let line = &mut out[y * stride..][..2 * HALF * LANES];
            for x in 0..2 * HALF {
                for (lane, sample) in self.finish(simd, result[x]).into_iter().enumerate() {
                    line[2 * HALF * lane + x] = sample as u16;
                }
            }
        }
    }

    /// The rows of one column.
    #[inline(always)]
    fn dequantise<S: Simd>(&self, simd: S, group: &Group, column: usize) -> [i32x16<S>; 8] {
        let mut values = [i32x16::splat(simd, 0); 8];
        for (at, [low, high]) in PAIRS.into_iter().enumerate() {
            let both = i32x16::load_array(simd, bytemuck::cast(group.0[column][at]));
            values[low] = (both << 16 >> 16) * i32::from(self.steps[column][at][0]);
            values[high] = (both >> 16) * i32::from(self.steps[column][at][1]);
        }
        values
    }

    #[inline(always)]
    fn finish<S: Simd>(&self, _: S, values: i32x16<S>) -> i32x16<S> {
        (values + (1 << (self.precision - 1))).max(0).min((1 << self.precision) - 1)
    }
}

/// The eight sums of a pass over values in the order of [`PAIRS`], each plus `rounding`.
#[inline(always)]
fn narrow_pass<S: Simd>(simd: S, values: [S::i16s; 4], rounding: i32) -> [S::i32s; 8] {
    let mut terms = [[S::i32s::splat(simd, 0); 4]; 4];
    for (terms, weights) in terms.iter_mut().zip(MATRIX_8) {
        for (at, [low, high]) in PAIRS.into_iter().enumerate() {
            terms[at] = pairs::weigh(simd, values[at], [weights[low], weights[high]]);
        }
    }
    let [outer, inner] = [terms[0][0] + rounding, terms[1][0] + rounding];
    let even = [outer + terms[0][1], inner + terms[1][1], inner - terms[1][1], outer - terms[0][1]];
    let mut sums = [even[0]; 8];
    for x in 0..4 {
        let odd = terms[x][2] + terms[x][3];
        sums[x] = even[x] + odd;
        sums[7 - x] = even[x] - odd;
    }
    sums
}

/// The first `2 * HALF` results are those of a pass, rounded and shifted.
#[inline(always)]
fn wide_pass<S: Simd, const HALF: usize>(
    simd: S,
    matrix: &[[i32; 8]; HALF],
    values: [i32x16<S>; 8],
    shift: u32,
) -> [i32x16<S>; 8] {
    let mut results = [i32x16::splat(simd, 0); 8];
    for (x, weights) in matrix.iter().enumerate() {
        let mut even = i32x16::splat(simd, 1 << (shift - 1));
        let mut odd = i32x16::splat(simd, 0);
        for at in [0, 2, 4, 6] {
            even += values[at] * weights[at];
            odd += values[at + 1] * weights[at + 1];
        }
        results[x] = (even + odd) >> shift;
        results[2 * HALF - 1 - x] = (even - odd) >> shift;
    }
    results
}
