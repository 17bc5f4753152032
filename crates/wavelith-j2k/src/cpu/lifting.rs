//! The inverse lifting steps of the 5/3 and 9/7 wavelets (T.800 F.3.8), along and down rows.
//!
//! Both directions are one pipeline. An even and an odd sample go in. Each step lifts the first of
//! its two inputs, between the second and the second of the pair before, and hands on that older
//! sample and the lifted one. So a pair comes out as many samples late as there are steps.

use fearless_simd::prelude::*;

use super::simd::{load, store};

/// The most steps in a wavelet.
pub(super) const MAX_STEPS: usize = 4;

/// Samples are 32-bit words: integers, or the bits of floats.
pub(super) trait Wavelet {
    const REVERSIBLE: bool;
    /// The lifting steps. It is also how far a sample's inputs reach to either side.
    const STEPS: usize;

    fn lift<S: Simd>(step: usize, sample: S::i32s, before: S::i32s, after: S::i32s) -> S::i32s;
}

pub(super) struct FiveThree;

impl Wavelet for FiveThree {
    const REVERSIBLE: bool = true;
    const STEPS: usize = 2;

    #[inline(always)]
    fn lift<S: Simd>(step: usize, sample: S::i32s, before: S::i32s, after: S::i32s) -> S::i32s {
        if step == 0 { sample - ((before + after + 2) >> 2) } else { sample + ((before + after) >> 1) }
    }
}

pub(super) struct NineSeven;

impl Wavelet for NineSeven {
    const REVERSIBLE: bool = false;
    const STEPS: usize = MAX_STEPS;

    #[inline(always)]
    fn lift<S: Simd>(step: usize, sample: S::i32s, before: S::i32s, after: S::i32s) -> S::i32s {
        let sum = before.bitcast::<S::f32s>() + after.bitcast::<S::f32s>();
        (sample.bitcast::<S::f32s>() - sum * crate::tables::transform::LIFTING[step]).bitcast()
    }
}

/// Lifts and interleaves `low` and `high` into `row`, which lags them by `W::STEPS` samples.
#[inline(always)]
pub(super) fn across<S: Simd, W: Wavelet>(simd: S, low: &[i32], high: &[i32], row: &mut [i32]) {
    let lanes = S::i32s::LEN;
    let mut earlier = [S::i32s::splat(simd, 0); MAX_STEPS];
    let inputs = low.chunks_exact(lanes).zip(high.chunks_exact(lanes));
    for ((low, high), row) in inputs.zip(row.chunks_exact_mut(2 * lanes)) {
        let (mut first, mut second) = (S::i32s::from_slice(simd, low), S::i32s::from_slice(simd, high));
        for (step, earlier) in earlier[..W::STEPS].iter_mut().enumerate() {
            let before = match lanes {
                4 => earlier.slide::<3>(second),
                8 => earlier.slide::<7>(second),
                _ => earlier.slide::<15>(second),
            };
            *earlier = second;
            (first, second) = (before, W::lift::<S>(step, first, before, second));
        }
        let (left, right) = first.interleave(second);
        store(left, row, 0);
        store(right, row, lanes);
    }
}

/// The steps that lift a level's first and last row, whose missing neighbour mirrors the other.
#[derive(Clone, Copy)]
pub(super) struct Edges {
    pub top: usize,
    pub bottom: usize,
}

/// Lifts a pair of rows, and replaces it by the pair `W::STEPS` rows above. `earlier` holds
/// `W::STEPS` vectors for each of a row's.
#[inline(always)]
pub(super) fn down<S: Simd, W: Wavelet>(
    simd: S,
    pair: [&mut [i32]; 2],
    earlier: &mut [i32],
    edges: Option<Edges>,
) {
    let (lanes, [even, odd]) = (S::i32s::LEN, pair);
    let rows = even.chunks_exact_mut(lanes).zip(odd.chunks_exact_mut(lanes));
    for ((even, odd), earlier) in rows.zip(earlier.chunks_exact_mut(W::STEPS * lanes)) {
        let (mut first, mut second) = (S::i32s::from_slice(simd, even), S::i32s::from_slice(simd, odd));
        for step in 0..W::STEPS {
            let before: S::i32s = load(simd, earlier, step * lanes);
            store(second, earlier, step * lanes);
            let (above, below) = match edges {
                Some(edges) if edges.top == step => (second, second),
                Some(edges) if edges.bottom == step => (before, before),
                _ => (before, second),
            };
            (first, second) = (before, W::lift::<S>(step, first, above, below));
        }
        first.store_slice(even);
        second.store_slice(odd);
    }
}
