//! From the rows of a few components to the output: colour transform, rounding and level shift
//! (T.800 Annex G).

use std::ops::Range;

use fearless_simd::prelude::*;
use wavelith_core::output::Writer;

use super::simd::{load, prefetch, store, vectorized};
use crate::Component;
use crate::tables::transform::ICT;

/// The most channels that are stored together.
pub(super) const MAX_CHANNELS: usize = 4;
/// The pixels that are finished at a time, so that they stay in the first-level cache.
pub(super) const RUN: usize = 512;

/// Added to a float within the range, this rounds it to even and leaves it in the low bits of the sum.
const ROUNDER: f32 = (3 * ROUNDER_RANGE) as f32;
const ROUNDER_RANGE: i32 = 1 << 22;

/// How one component's values become samples.
#[derive(Clone, Copy, Default)]
pub(super) struct Depth {
    reversible: bool,
    /// The least value. The greatest is its complement.
    least: i32,
    shift: i32,
}

impl Depth {
    pub fn new(component: &Component, reversible: bool) -> Self {
        let least = component.centred_range().0;
        Self { reversible, least, shift: if component.signed { 0 } else { least.wrapping_neg() } }
    }

    #[inline(always)]
    fn sample<S: Simd>(self, word: S::i32s) -> S::i32s {
        let float = word.bitcast::<S::f32s>();
        if !self.reversible && self.least >= -ROUNDER_RANGE {
            let rounded = float.max(self.least as f32).min(!self.least as f32) + ROUNDER;
            return rounded.bitcast::<S::i32s>() + (self.shift - ROUNDER.to_bits() as i32);
        }
        let value =
            if self.reversible { word } else { S::i32s::truncate_from_precise(float.round_ties_even()) };
        value.max(self.least).min(!self.least) + self.shift
    }
}

/// The inverse RCT or ICT.
#[inline(always)]
fn to_rgb<S: Simd>(reversible: bool, y: S::i32s, cb: S::i32s, cr: S::i32s) -> [S::i32s; 3] {
    if reversible {
        let green = y - ((cb + cr) >> 2);
        return [cr + green, green, cb + green];
    }
    let (y, cb, cr): (S::f32s, S::f32s, S::f32s) = (y.bitcast(), cb.bitcast(), cr.bitcast());
    let [cr_red, cb_green, cr_green, cb_blue] = ICT;
    [(y + cr * cr_red).bitcast(), (y - cb * cb_green - cr * cr_green).bitcast(), (y + cb * cb_blue).bitcast()]
}

/// Up to [`MAX_CHANNELS`] channels that follow each other and cover the same pixels.
pub(super) struct Channels {
    pub first: usize,
    pub depths: [Depth; MAX_CHANNELS],
    /// Whether the first three take the colour transform.
    pub transforms_colour: bool,
}

/// A run of finished samples for each channel.
#[repr(align(64))]
pub(super) struct Runs(pub [[i32; RUN]; MAX_CHANNELS]);

impl Default for Runs {
    fn default() -> Self {
        Self([[0; _]; _])
    }
}

impl Channels {
    /// Stores `width` pixels from `[x, y]` on. The `rows` are padded to whole vectors.
    #[inline(always)]
    pub fn store<S: Simd, const N: usize>(
        &self,
        simd: S,
        rows: &[&[i32]],
        [x, y]: [u32; 2],
        width: usize,
        runs: &mut Runs,
        writer: &mut Writer,
    ) {
        let (depths, transforms_colour) = (self.depths, self.transforms_colour);
        for start in (0..width).step_by(RUN) {
            let len = RUN.min(width - start);
            let rows: [_; N] = std::array::from_fn(|channel| &rows[channel][start..]);
            for at in (0..len).step_by(S::i32s::LEN) {
                let mut words = [S::i32s::splat(simd, 0); MAX_CHANNELS];
                for channel in 0..N {
                    words[channel] = load(simd, rows[channel], at);
                }
                if N >= 3 && transforms_colour {
                    [words[0], words[1], words[2]] =
                        to_rgb::<S>(depths[0].reversible, words[0], words[1], words[2]);
                }
                for channel in 0..N {
                    store(depths[channel].sample::<S>(words[channel]), &mut runs.0[channel], at);
                }
            }
            // The hardware does not foresee the jump to the next row.
            let below = writer.peek(self.first, x + start as u32, y + 1, len);
            prefetch(simd, below, 0, below.len());
            runs.store(simd, writer, self.first..self.first + N, [x + start as u32, y], len);
        }
    }
}

impl Runs {
    /// Stores `len` samples of some channels from a pixel on.
    pub fn store<S: Simd>(
        &mut self,
        simd: S,
        writer: &mut Writer,
        channels: Range<usize>,
        [x, y]: [u32; 2],
        len: usize,
    ) {
        if channels == (0..3)
            && let Some(out) = writer.rgb8(x, y, len)
        {
            return vectorized!(simd, pack_rgb8(simd, &mut self.0, out));
        }
        let [a, b, c, d] = &self.0;
        let (first, a, b, c, d) = (channels.start, &a[..len], &b[..len], &c[..len], &d[..len]);
        match channels.len() {
            1 => vectorized!(simd, writer.store(first, x, y, [a])),
            2 => vectorized!(simd, writer.store(first, x, y, [a, b])),
            3 => vectorized!(simd, writer.store(first, x, y, [a, b, c])),
            _ => vectorized!(simd, writer.store(first, x, y, [a, b, c, d])),
        }
    }
}

/// Interleaves the low bytes of three runs, which compilers do poorly. The fourth is scratch.
#[inline(always)]
fn pack_rgb8<S: Simd>(simd: S, [red, green, blue, packed]: &mut [[i32; RUN]; MAX_CHANNELS], out: &mut [u8]) {
    let packed: &mut [u8] = bytemuck::cast_slice_mut(packed);
    let without_fourth = S::u8s::from_fn(simd, |at| ((at + at / 3) % S::u8s::LEN) as u8);
    for at in (0..out.len() / 3).step_by(S::i32s::LEN) {
        let (red, green, blue): (S::i32s, S::i32s, S::i32s) =
            (load(simd, red, at), load(simd, green, at), load(simd, blue, at));
        let pixels = red & 0xFF | (green & 0xFF) << 8 | blue << 16;
        store(pixels.to_bytes().swizzle_dyn(without_fourth), packed, 3 * at);
    }
    out.copy_from_slice(&packed[..out.len()]);
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    fn sample<S: Simd>(simd: S, depth: Depth, value: f32) -> i32 {
        depth.sample::<S>(S::f32s::splat(simd, value).bitcast())[0]
    }

    #[test]
    fn floats_round_to_even_and_clamp_at_every_depth() {
        for (bits, signed) in (1..=32).flat_map(|bits| [(bits, false), (bits, true)]) {
            let (depth, half) =
                (Depth::new(&Component { bits, signed, step: [1, 1] }, false), 1_i64 << (bits - 1));
            for size in [0.0, 0.5, 1.5, 2.5, 2.51, half as f32 - 1.5, half as f32 - 0.5, half as f32, 1e20] {
                for value in [size, -size] {
                    let want = (value.round_ties_even() as i64).clamp(-half, half - 1)
                        + if signed { 0 } else { half };
                    let got = dispatch!(Level::new(), simd => sample(simd, depth, value));
                    assert_eq!(got, want as i32, "{value} in {bits} bits");
                }
            }
        }
    }
}
