//! From a row of each channel to the output.

use fearless_simd::prelude::*;
use wavelith_core::output::{Writer, Ycc};

use super::pairs::{halves, high_halves, weigh};
use crate::{Conversion, Plan};

/// Pixels that are converted to words at once.
const RUN: usize = 256;

pub struct Store<'a> {
    writer: Writer<'a>,
    conversion: Conversion,
    precision: u8,
    words: [[i32; RUN]; 4],
}

impl<'a> Store<'a> {
    pub fn new(plan: &Plan, writer: Writer<'a>) -> Self {
        Self {
            writer,
            conversion: plan.conversion(),
            precision: plan.frame().precision,
            words: [[0; RUN]; 4],
        }
    }

    /// Stores `width` pixels of the channels from `channel` on. A vector's worth must follow them.
    #[inline(always)]
    pub fn row<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        channel: usize,
        y: u32,
        width: usize,
        lines: [&[u16]; N],
    ) {
        if let [first, second, third] = lines[..]
            && self.precision == 8
            && self.conversion.sign_shift == 0
            && width >= S::u16s::LEN
            && let Some(out) = self.writer.rgb8(0, y, width)
        {
            return interleave(simd, [first, second, third], self.conversion.ycc.is_some(), out);
        }
        for start in (0..width).step_by(RUN) {
            let len = RUN.min(width - start);
            self.make_words(simd, lines.map(|line| &line[start..]), len);
            self.writer.store::<N>(
                channel,
                start as u32,
                y,
                std::array::from_fn(|index| &self.words[index][..len]),
            );
        }
    }

    #[inline(always)]
    fn make_words<S: Simd, const N: usize>(&mut self, simd: S, lines: [&[u16]; N], len: usize) {
        let Conversion { ycc, inverts, sign_shift, is_signed } = self.conversion;
        let converted = if ycc.is_some() { 3 } else { 0 };
        for (words, line) in self.words.iter_mut().zip(lines).skip(converted) {
            words[..len].iter_mut().zip(line).for_each(|(word, &sample)| *word = sample.into());
        }
        if let Some(ycc) = ycc
            && let [y, cb, cr, ..] = lines[..]
        {
            if self.precision <= 12 {
                for at in (0..len).step_by(S::u16s::LEN) {
                    let rgb = to_rgb(simd, load(simd, [y, cb, cr], at), ycc.neutral as i16);
                    for (words, values) in self.words.iter_mut().zip(rgb) {
                        let (low, high) = values.widen();
                        low.store_slice(&mut words[at..][..S::i32s::LEN]);
                        high.store_slice(&mut words[at + S::i32s::LEN..][..S::i32s::LEN]);
                    }
                }
            } else {
                for at in 0..len {
                    let rgb = ycc.to_rgb([y[at], cb[at], cr[at]].map(i32::from));
                    self.words.iter_mut().zip(rgb).for_each(|(words, value)| words[at] = value);
                }
            }
            if inverts {
                self.words[..3].as_flattened_mut().iter_mut().for_each(|word| *word = ycc.range.1 - *word);
            }
        }
        if sign_shift > 0 {
            let mask = if is_signed { -1 } else { (u32::MAX >> sign_shift).cast_signed() };
            for words in &mut self.words[..N] {
                words[..len].iter_mut().for_each(|word| *word = (*word << sign_shift >> sign_shift) & mask);
            }
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, [first, second, third]: [&[u16]; 3], at: usize) -> [S::i16s; 3] {
    let lanes = at..at + S::u16s::LEN;
    [
        S::u16s::from_slice(simd, &first[lanes.clone()]).cast_signed(),
        S::u16s::from_slice(simd, &second[lanes.clone()]).cast_signed(),
        S::u16s::from_slice(simd, &third[lanes]).cast_signed(),
    ]
}

/// [`Ycc::to_rgb`] for up to 12 bits. Whole multiples are split off the factors, so that they fit 16 bits.
#[inline(always)]
fn to_rgb<S: Simd>(simd: S, [y, cb, cr]: [S::i16s; 3], neutral: i16) -> [S::i16s; 3] {
    const ONE: i32 = 1 << 16;
    let [cr_red, cb_green, cr_green, cb_blue] = Ycc::FACTORS;
    let [cb, cr] = [cb - neutral, cr - neutral];
    let [blues, reds]: [S::i32s; 2] = [cb.bitcast(), cr.bitcast()];
    let even = halves(simd, blues, reds << 16);
    let odd = high_halves(simd, blues, reds);
    let mut rgb = [y + cr, y - cr, y + cb + cb];
    let fractions = [[0, cr_red - ONE], [cb_green, cr_green + ONE], [cb_blue - 2 * ONE, 0]];
    for (value, weights) in rgb.iter_mut().zip(fractions) {
        let rest =
            high_halves(simd, weigh(simd, even, weights) + ONE / 2, weigh(simd, odd, weights) + ONE / 2);
        *value = (*value + rest).max(0).min(2 * neutral - 1);
    }
    rgb
}

/// Fills `out` with pixels of three bytes. They are at least a vector's worth.
#[inline(always)]
fn interleave<S: Simd>(simd: S, lines: [&[u16]; 3], is_ycc: bool, out: &mut [u8]) {
    let lanes = S::u16s::LEN;
    // Where each byte of the pixels is, in a vector of red and green followed by one of blue.
    let places: &[u8; 96] = &const {
        let mut places = [0; 96];
        let mut byte = 0;
        while byte < 96 {
            places[byte] = (byte / 3 * 2 + [0, 1, S::u8s::LEN][byte % 3]) as u8;
            byte += 1;
        }
        places
    };
    let front = S::u8s::from_slice(simd, &places[..2 * lanes]);
    let back = S::u8s::from_slice(simd, &places[lanes..3 * lanes]);
    let last = out.len() / 3 - lanes;
    for index in 0..=last.div_ceil(lanes) {
        let at = last.min(index * lanes);
        let values = load(simd, lines, at);
        let [red, green, blue] = if is_ycc { to_rgb(simd, values, 128) } else { values };
        let red_green = (red | (green << 8)).to_bytes();
        let pixels = &mut out[3 * at..][..3 * lanes];
        red_green.concat_swizzle_dyn(blue.to_bytes(), front).store_slice(&mut pixels[..2 * lanes]);
        red_green.concat_swizzle_dyn(blue.to_bytes(), back).store_slice(&mut pixels[lanes..]);
    }
}
