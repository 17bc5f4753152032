//! The inverse lifting steps of the 5/3 and 9/7 wavelets (T.800 F.3.8), along and down rows.
//!
//! Both directions are one pipeline. An even and an odd sample go in. Each step lifts the first of
//! its two inputs, between the second and the second of the pair before, and hands on that older
//! sample and the lifted one. So a pair comes out as many samples late as there are steps.

use fearless_simd::prelude::*;

use super::simd::{load, preceding, store};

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

/// The horizontal pipeline of one row: the second input of each step, from the vector before.
struct Across<S: Simd>([S::i32s; MAX_STEPS]);

impl<S: Simd> Across<S> {
    /// Lifts a vector of even and one of odd samples, and interleaves them into `out`.
    #[inline(always)]
    fn run<W: Wavelet>(&mut self, simd: S, ((even, odd), out): ((&[i32], &[i32]), &mut [i32])) {
        let (mut first, mut second) = (S::i32s::from_slice(simd, even), S::i32s::from_slice(simd, odd));
        for (step, earlier) in self.0[..W::STEPS].iter_mut().enumerate() {
            let before = preceding::<S, _>(*earlier, second);
            *earlier = second;
            (first, second) = (before, W::lift::<S>(step, first, before, second));
        }
        let (left, right) = first.interleave(second);
        store(left, out, 0);
        store(right, out, S::i32s::LEN);
    }
}

/// The steps that lift a level's first and last row, whose missing neighbour mirrors the other.
#[derive(Clone, Copy)]
pub(super) struct Edges {
    pub top: usize,
    pub bottom: usize,
}

/// Lifts and interleaves a line of each band, in the order LL, HL, LH, HH, into an even and an odd
/// row. Two rows go together because each step waits for the one before.
#[inline(always)]
pub(super) fn across<S: Simd, W: Wavelet>(simd: S, lines: [&[i32]; 4], rows: [&mut [i32]; 2]) {
    let (lanes, [even, odd]) = (S::i32s::LEN, rows);
    let zeros = [S::i32s::splat(simd, 0); MAX_STEPS];
    let mut pipelines = [Across::<S>(zeros), Across::<S>(zeros)];
    let inputs = |row: usize| lines[2 * row].chunks_exact(lanes).zip(lines[2 * row + 1].chunks_exact(lanes));
    let (even, odd) =
        (inputs(0).zip(even.chunks_exact_mut(2 * lanes)), inputs(1).zip(odd.chunks_exact_mut(2 * lanes)));
    for (even, odd) in even.zip(odd) {
        pipelines[0].run::<W>(simd, even);
        pipelines[1].run::<W>(simd, odd);
    }
}

/// Lifts a pair of rows, and replaces it by the pair `W::STEPS` rows above. For each vector of a
/// row, `earlier` holds the second input of each step, from the rows before.
#[inline(always)]
pub(super) fn down<S: Simd, W: Wavelet>(
    simd: S,
    rows: [&mut [i32]; 2],
    earlier: &mut [i32],
    edges: Option<Edges>,
) {
    let (lanes, [even, odd]) = (S::i32s::LEN, rows);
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

/// What an axis of one sample does at an odd coordinate (F.3.7). The plan has scaled the 9/7's bands.
#[inline(always)]
pub(super) fn halve<W: Wavelet>(samples: &mut [i32]) {
    if W::REVERSIBLE {
        samples.iter_mut().for_each(|sample| *sample >>= 1);
    }
}
