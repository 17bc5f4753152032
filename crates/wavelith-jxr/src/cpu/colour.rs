//! Carries out a [`Conversion`] on one row. The kernels do the same arithmetic.

use fearless_simd::prelude::*;

use super::window::Window;
use crate::conversion::{Channel, Conversion, Finish, Mix};

/// Fills a line for each output channel from `[x, y]` on. The lines' length is a whole number of
/// vectors. The windows' row is used up.
#[inline(always)]
pub fn convert<S: Simd>(
    simd: S,
    conversion: &Conversion,
    windows: &mut [Window],
    at: [usize; 2],
    lines: &mut [Vec<i32>],
) {
    let len = lines[0].len();
    match (conversion.mix, &mut *windows) {
        (Mix::Rgb, [y, u, v, ..]) => {
            across_vectors(simd, [y.run(at, len), u.run(at, len), v.run(at, len)], rgb::<S>);
        }
        (Mix::Cmyk, [y, u, v, k, ..]) => {
            across_vectors(simd, [y.run(at, len), u.run(at, len), v.run(at, len), k.run(at, len)], cmyk::<S>);
        }
        _ => {}
    }
    for (channel, words) in conversion.channels.iter().zip(&mut *lines) {
        scale(simd, *channel, windows[channel.source as usize].run(at, len), words);
    }
    match (conversion.finish, lines) {
        (Finish::Rgbe, [a, b, c, d, ..]) => across([a, b, c, d], rgbe),
        (Finish::Ycc(ycc), [a, b, c, ..]) => across([a, b, c], |pixel| ycc.to_rgb(pixel)),
        _ => {}
    }
}

/// Changes each pixel of some lines.
#[inline(always)]
fn across<const N: usize>(mut lines: [&mut [i32]; N], change: impl Fn([i32; N]) -> [i32; N]) {
    for x in 0..lines[0].len() {
        let pixel = change(std::array::from_fn(|channel| lines[channel][x]));
        lines.iter_mut().zip(pixel).for_each(|(line, value)| line[x] = value);
    }
}

/// Changes each vector of pixels of some lines.
#[inline(always)]
fn across_vectors<S: Simd, const N: usize>(
    simd: S,
    mut lines: [&mut [i32]; N],
    change: impl Fn([S::i32s; N]) -> [S::i32s; N],
) {
    let lanes = S::i32s::LEN;
    for x in (0..lines[0].len() / lanes).map(|vector| vector * lanes) {
        let mut pixels = [S::i32s::splat(simd, 0); N];
        for (vector, line) in pixels.iter_mut().zip(&lines) {
            *vector = S::i32s::from_slice(simd, &line[x..x + lanes]);
        }
        for (vector, line) in change(pixels).iter().zip(&mut lines) {
            vector.store_slice(&mut line[x..x + lanes]);
        }
    }
}

#[inline(always)]
fn rgb<S: Simd>([y, u, v]: [S::i32s; 3]) -> [S::i32s; 3] {
    let green = y - (-u >> 1);
    let red = green - u - ((v + 1) >> 1);
    [red, green, red + v]
}

#[inline(always)]
fn cmyk<S: Simd>([y, u, v, k]: [S::i32s; 4]) -> [S::i32s; 4] {
    let black = k + (y >> 1);
    let magenta = black - y - (u >> 1);
    let cyan = magenta + u + (v >> 1);
    [cyan, magenta, cyan - v, black]
}

#[inline(always)]
fn scale<S: Simd>(simd: S, channel: Channel, values: &[i32], words: &mut [i32]) {
    for (values, words) in values.chunks_exact(S::i32s::LEN).zip(words.chunks_exact_mut(S::i32s::LEN)) {
        let value = ((S::i32s::from_slice(simd, values) + channel.bias) >> channel.down << channel.up)
            .max(channel.least)
            .min(channel.greatest);
        match channel.float_bits {
            16 => (value.abs() | (value >> 16 & 0x8000)).store_slice(words),
            _ => (((value & channel.keep) ^ channel.flip) - channel.sign).store_slice(words),
        }
    }
    if channel.float_bits == 32 {
        for word in words {
            *word = float(channel, *word);
        }
    }
}

/// Widens a float with a short mantissa, stored as a signed magnitude, to IEEE single precision.
#[inline(always)]
fn float(channel: Channel, value: i32) -> i32 {
    let (magnitude, one) = (value.unsigned_abs(), 1 << channel.mantissa_bits);
    let stored = magnitude >> channel.mantissa_bits;
    let mantissa = magnitude & (one - 1) | if stored == 0 { 0 } else { one };
    let exponent = (stored.max(1) as i32).wrapping_add(127 - channel.exponent_bias);
    // A subnormal number is normalised as far as the wider exponent allows.
    let missing = mantissa.leading_zeros() - one.leading_zeros();
    let shift = (missing as i32).min(exponent.max(1) - 1);
    let mantissa = mantissa << shift;
    let exponent = if mantissa < one { 0 } else { exponent - shift };
    value & i32::MIN | exponent << 23 | ((mantissa & (one - 1)) << (23 - channel.mantissa_bits)) as i32
}

/// Gives three floats, each with 7 bits of mantissa below its exponent, their largest exponent.
#[inline(always)]
fn rgbe([red, green, blue, _]: [i32; 4]) -> [i32; 4] {
    let split = |value: i32| {
        if value >> 7 > 1 { (value & 0x7f | 0x80, value >> 7 & 0xff) } else { (value, value.min(1)) }
    };
    let parts = [split(red), split(green), split(blue)];
    let shared = parts[0].1.max(parts[1].1).max(parts[2].1);
    let scale = |(mantissa, exponent): (i32, i32)| (2 * mantissa + 1) >> (shared - exponent + 1).min(31);
    [scale(parts[0]), scale(parts[1]), scale(parts[2]), shared]
}
