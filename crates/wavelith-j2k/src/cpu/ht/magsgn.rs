//! The second step of the cleanup pass: magnitudes and signs (T.814 clauses 7.3.7 and 7.3.8).
//!
//! A lane decodes the two samples of one column. The quads' words and the row above fix every
//! sample's length, a prefix sum turns lengths into positions, and a byte shuffle fetches the bits.

use fearless_simd::prelude::*;

use super::bits::View;
use super::vlc::{E_1, E_K, GAMMA, Quads, RESIDUAL, RHO};
use crate::cpu::simd::{LANES, load, preceding, prefetch, store, vectorized};

/// The largest exponent bound for which one vector of the stream holds the bits of all its lanes.
const NARROW_BOUND: u32 = 15;

/// A large image's blocks do not stay in the cache, and stores that miss it wait in line.
const PREFETCH_ROWS: usize = 8;

/// Room for a row of the widest block, and one more vector.
#[repr(align(64))]
pub(super) struct Edge([u32; 1024 + LANES]);

impl Default for Edge {
    fn default() -> Self {
        Self([0; _])
    }
}

/// Each lane plus all the lanes before it.
#[inline(always)]
fn prefix_sum<S: Simd>(mut sums: S::u32s) -> S::u32s {
    sums += sums.shift_elements_right::<1>(0);
    sums += sums.shift_elements_right::<2>(0);
    if S::u32s::LEN > 4 {
        sums += sums.shift_elements_right::<4>(0);
    }
    if S::u32s::LEN > 8 {
        sums += sums.shift_elements_right::<8>(0);
    }
    sums
}

/// At least 25 bits from each lane's position in `window`.
#[inline(always)]
fn shuffle_bits<S: Simd>(simd: S, window: S::u8s, positions: S::u32s) -> S::u32s {
    let first_bytes = S::u8s::from_fn(simd, |at| (at as u8 % 16) & !3);
    let spread = (positions >> 3).to_bytes().swizzle_dyn_within_blocks(first_bytes);
    let indices = spread + S::u8s::from_fn(simd, |at| at as u8 % 4);
    window.swizzle_dyn(indices).bitcast::<S::u32s>() >> (positions & 7)
}

/// Replaces each position, which counts from `origin`, by the 32 bits there.
#[cold]
#[inline(never)]
fn gather_bits<A: AsMut<[u32]>>(stream: View, origin: usize, mut rows: [A; 2]) -> [A; 2] {
    for row in &mut rows {
        row.as_mut().iter_mut().for_each(|lane| *lane = stream.peek(origin + *lane as usize) as u32);
    }
    rows
}

struct Decoder<'a, S: Simd> {
    simd: S,
    stream: View<'a>,
    position: usize,
    /// The largest exponent bound so far.
    largest: S::u32s,
}

impl<S: Simd> Decoder<'_, S> {
    /// Decodes a vector of columns. `quads` has each column's quad, and `above` the `v` of the row
    /// above, between the vectors on either side. Returns the words of both rows, and the lower's `v`.
    #[inline(always)]
    fn columns<const WIDE: bool>(&mut self, quads: S::u32s, above: [S::u32s; 3]) -> [S::u32s; 3] {
        let simd = self.simd;
        let one = S::u32s::splat(simd, 1);

        // Kappa is the highest bit of any `v` above the quad or beside those, and at least 1.
        let sides = preceding::<S, _>(above[0], above[1]) | above[1].slide::<1>(above[2]);
        let other_column = S::u8s::from_fn(simd, |at| (at as u8 % 16) ^ 4);
        let context =
            sides | sides.to_bytes().swizzle_dyn_within_blocks(other_column).bitcast::<S::u32s>() | 2;
        // A float's exponent finds it. Clearing the next bit down stops the float from rounding up.
        let float = S::f32s::float_from((context & !(context >> 1)).bitcast::<S::i32s>());
        let highest = (float.bitcast::<S::u32s>() >> 23) - 127;
        let bound = quads.simd_ge(GAMMA).select(highest, one) + (quads >> RESIDUAL & 0x3F);
        self.largest = self.largest.max(bound);
        let bound = bound & 31;

        let patterns = quads >> S::u32s::from_fn(simd, |lane| lane as u32 % 2 * 2);
        let mut significant = [S::mask32s::splat(simd, false); 2];
        let mut lens = [one; 2];
        for row in 0..2 {
            significant[row] = (patterns & (1 << (RHO + row as u32))).simd_ne(0);
            let known = patterns >> (E_K + row as u32) & 1;
            lens[row] = significant[row].select(bound - known, S::u32s::splat(simd, 0));
        }
        let ends = prefix_sum::<S>(lens[0] + lens[1]);
        let lower = ends - lens[1] + (self.position % 8) as u32;
        let starts = [lower - lens[0], lower];
        let mut values = if WIDE && bound.simd_gt(NARROW_BOUND).any_true() {
            let [upper, lower] =
                gather_bits(self.stream, self.position / 8 * 8, [starts[0].to_array(), starts[1].to_array()]);
            [S::u32s::load_array(simd, upper), S::u32s::load_array(simd, lower)]
        } else {
            let window = load(simd, self.stream.bytes(self.position), 0);
            [shuffle_bits(simd, window, starts[0]), shuffle_bits(simd, window, starts[1])]
        };
        self.position = self.position.wrapping_add(ends[S::u32s::LEN - 1] as usize);

        let mut words = values;
        for row in 0..2 {
            let implied = patterns >> (E_1 + row as u32) & 1;
            values[row] = values[row] & !(S::u32s::splat(simd, !0) << lens[row]) | implied << lens[row];
            // `v` is twice the magnitude less one, plus the sign.
            words[row] = values[row] + significant[row].select(one + one, S::u32s::splat(simd, 0));
        }
        [words[0], words[1], values[1]]
    }
}

/// A block on its way from quads to words.
pub(super) struct MagSgn<'a> {
    pub quads: &'a Quads,
    pub stream: View<'a>,
    pub edge: &'a mut Edge,
    pub words: &'a mut [u32],
    pub stride: usize,
}

/// Writes two rows of words for each row of quads, and returns the largest exponent bound.
pub(super) fn decode<S: Simd>(simd: S, mut block: MagSgn) -> u32 {
    // The mere chance of a call to `gather_bits` costs the loop its registers.
    match vectorized!(simd, rows::<S, false>(simd, &mut block)) {
        bound @ ..=NARROW_BOUND => bound,
        _ => vectorized!(simd, rows::<S, true>(simd, &mut block)),
    }
}

/// Unless `WIDE`, this gives up after a row with a bound above [`NARROW_BOUND`].
#[inline(always)]
fn rows<S: Simd, const WIDE: bool>(simd: S, block: &mut MagSgn) -> u32 {
    let &mut MagSgn { quads, stream, ref mut edge, ref mut words, stride } = block;
    let lanes = S::u32s::LEN;
    let mut decoder = Decoder { simd, stream, position: 0, largest: S::u32s::splat(simd, 0) };
    // The `v` of the last row, and a vector of zeros.
    let edge = &mut edge.0[..stride + lanes];
    edge.fill(0);
    let quad_rows = quads.words.chunks_exact(quads.pitch).skip(1).zip(&quads.busy);
    for ((quad_row, &busy), rows) in quad_rows.zip(words.chunks_exact_mut(2 * stride)) {
        prefetch(simd, rows, PREFETCH_ROWS * stride, 2 * stride);
        // Nothing significant lies just above an idle row, so `edge` is zeros and can stay.
        if !busy {
            rows.fill(0);
            continue;
        }
        let (upper, lower) = rows.split_at_mut(stride);
        let (mut left, mut own) = (S::u32s::splat(simd, 0), load(simd, edge, 0));
        for (at, (upper, lower)) in
            upper.chunks_exact_mut(lanes).zip(lower.chunks_exact_mut(lanes)).enumerate()
        {
            let quads: S::u32s = load(simd, quad_row, at * lanes / 2);
            let edge = &mut edge[at * lanes..][..2 * lanes];
            let right = load(simd, edge, lanes);
            let [top, bottom, values] = decoder.columns::<WIDE>(quads.zip_low(quads), [left, own, right]);
            top.store_slice(upper);
            bottom.store_slice(lower);
            store(values, edge, 0);
            (left, own) = (own, right);
        }
        if !WIDE && decoder.largest.simd_gt(NARROW_BOUND).any_true() {
            break;
        }
    }
    decoder.largest.reduce_max()
}
