//! The lifting steps of the inverse core transform and of the overlap filters.
//!
//! Each lane of a vector is a separate block, in raster order. All arithmetic wraps.

use fearless_simd::prelude::*;

/// Vectors of 32-bit integers of any width.
pub trait Lanes<S: Simd>: SimdInt<S, Element = i32> {}
impl<S: Simd, V: SimdInt<S, Element = i32>> Lanes<S> for V {}

/// Applies an operator to the values of a block at the given indices.
macro_rules! on {
    ($block:ident[$($index:expr),*] = $operator:ident($($argument:expr),*)) => {
        [$($block[$index]),*] = $operator([$($block[$index]),*] $(, $argument)*)
    };
}

#[inline(always)]
fn negate<S: Simd, V: Lanes<S>>(value: V) -> V {
    !value + 1
}

/// `(3 * value + round) >> shift`
#[inline(always)]
fn thrice<S: Simd, V: Lanes<S>>(value: V, round: i32, shift: u32) -> V {
    (value * 3 + round) >> shift
}

#[inline(always)]
fn half_up<S: Simd, V: Lanes<S>>(value: V) -> V {
    (value + 1) >> 1
}

/// The 2x2 Hadamard transform, T2x2h.
#[inline(always)]
fn hadamard<S: Simd, V: Lanes<S>>([a, b, c, d]: [V; 4], round: i32) -> [V; 4] {
    let (a, b) = (a + d, b - c);
    let mean = (a - b + round) >> 1;
    let (c, d) = (mean - d, mean - c);
    [a - d, b + c, c, d]
}

/// InvTodd.
#[inline(always)]
fn odd<S: Simd, V: Lanes<S>>([mut a, mut b, mut c, mut d]: [V; 4]) -> [V; 4] {
    b += d;
    a -= c;
    d -= b >> 1;
    c += half_up(a);
    a -= thrice(b, 4, 3);
    b += thrice(a, 4, 3);
    c -= thrice(d, 4, 3);
    d += thrice(c, 4, 3);
    c -= half_up(b);
    d = half_up(a) - d;
    [a - d, b + c, c, d]
}

/// InvToddodd without its changes of sign, or InvToddoddPOST: they differ in their rounding.
#[inline(always)]
fn odd_odd<S: Simd, V: Lanes<S>>([mut a, mut b, mut c, mut d]: [V; 4], rounds: [i32; 2]) -> [V; 4] {
    d += a;
    c -= b;
    let (half_d, half_c) = (d >> 1, c >> 1);
    a -= half_d;
    b += half_c;
    a -= thrice(b, rounds[0], 3);
    b += thrice(a, rounds[1], 2);
    a -= thrice(b, 4, 3);
    b -= half_c;
    a += half_d;
    [a, b, c + b, d - a]
}

/// The inverse core transform of a 4x4 block.
#[inline(always)]
pub fn core_transform<S: Simd, V: Lanes<S>>(c: [V; 16]) -> [V; 16] {
    let mut block = [
        c[0], c[8], c[4], c[6], c[2], c[10], c[14], c[12], c[1], c[11], c[15], c[13], c[9], c[3], c[7], c[5],
    ];
    on!(block[0, 1, 4, 5] = hadamard(1));
    on!(block[2, 3, 6, 7] = odd());
    on!(block[8, 12, 9, 13] = odd());
    on!(block[10, 11, 14, 15] = odd_odd([3, 3]));
    (block[11], block[14]) = (negate(block[11]), negate(block[14]));
    butterflies(block)
}

#[inline(always)]
fn butterflies<S: Simd, V: Lanes<S>>(mut block: [V; 16]) -> [V; 16] {
    on!(block[0, 3, 12, 15] = hadamard(0));
    on!(block[1, 2, 13, 14] = hadamard(0));
    on!(block[4, 7, 8, 11] = hadamard(0));
    on!(block[5, 6, 9, 10] = hadamard(0));
    block
}

/// The inverse lowpass transform of subsampled chroma, into the left half of a 4x4 block.
#[inline(always)]
pub fn subsampled_transform<S: Simd, V: Lanes<S>>(mut c: [V; 16], tall: bool) -> [V; 16] {
    if tall {
        c[0] -= half_up(c[4]);
        c[4] += c[0];
    }
    let mut block = c;
    [block[0], block[4], block[1], block[5]] = hadamard([c[0], c[1], c[2], c[3]], 0);
    [block[8], block[12], block[9], block[13]] = hadamard([c[4], c[5], c[6], c[7]], 0);
    block
}

/// InvRotate.
#[inline(always)]
fn rotate<S: Simd, V: Lanes<S>>([a, b]: [V; 2]) -> [V; 2] {
    let a = a - half_up(b);
    [a, b + half_up(a)]
}

/// InvScale. HD Photo lacks the two smallest terms.
#[inline(always)]
fn scale<S: Simd, V: Lanes<S>>([mut a, mut b]: [V; 2], legacy: bool) -> [V; 2] {
    a += b;
    b = (a >> 1) - b;
    a += thrice(b, 0, 3);
    b += thrice(a, 0, 4);
    [a, if legacy { b } else { b + (a >> 7) - (a >> 10) }]
}

/// T2x2hPOST.
#[inline(always)]
fn hadamard_post<S: Simd, V: Lanes<S>>([mut a, mut b, c, mut d]: [V; 4]) -> [V; 4] {
    b -= c;
    a += thrice(d, 4, 3);
    d -= b >> 1;
    let c = ((a - b) >> 1) - c;
    [a - c, b + d, d, c]
}

/// The overlap filter of the 4x4 values around a corner of four blocks.
#[inline(always)]
pub fn overlap_4x4<S: Simd, V: Lanes<S>>(block: [V; 16], legacy: bool) -> [V; 16] {
    let mut block = butterflies(block);
    on!(block[13, 12] = rotate());
    on!(block[9, 8] = rotate());
    on!(block[7, 3] = rotate());
    on!(block[6, 2] = rotate());
    on!(block[10, 11, 14, 15] = odd_odd([6, 2]));
    on!(block[0, 15] = scale(legacy));
    on!(block[1, 14] = scale(legacy));
    on!(block[4, 11] = scale(legacy));
    on!(block[5, 10] = scale(legacy));
    on!(block[0, 3, 12, 15] = hadamard_post());
    on!(block[1, 2, 13, 14] = hadamard_post());
    on!(block[4, 7, 8, 11] = hadamard_post());
    on!(block[5, 6, 9, 10] = hadamard_post());
    block
}

/// HD Photo's filter leaks a little of the mean into a checkerboard. This takes the leak back where
/// it is below `limit`, as far as there is a checkerboard of the same sign.
#[inline(always)]
pub fn compensate<S: Simd, V: Lanes<S>>(mut block: [V; 16], limit: V) -> [V; 16] {
    #[inline(always)]
    fn corners<S: Simd, V: Lanes<S>>([a, b, c, d]: [V; 4], limit: V) -> [V; 4] {
        let zero = V::splat(limit.token(), 0);
        let leak = (((a + b + c + d) >> 1) * 595 + (1 << 16)) >> 17;
        let seen = (a - b - c + d) >> 1;
        let shared = leak.max(seen.min(zero)).min(seen.max(zero));
        let change = leak.abs().simd_lt(limit).select(shared >> 1, zero);
        [a - change, b + change, c + change, d - change]
    }
    on!(block[0, 3, 12, 15] = corners(limit));
    on!(block[1, 2, 13, 14] = corners(limit));
    on!(block[4, 7, 8, 11] = corners(limit));
    on!(block[5, 6, 9, 10] = corners(limit));
    block
}

/// The overlap filter of four values along an edge, or in a corner, of the picture.
#[inline(always)]
pub fn overlap_4<S: Simd, V: Lanes<S>>([a, b, c, d]: [V; 4], legacy: bool) -> [V; 4] {
    #[inline(always)]
    fn split<S: Simd, V: Lanes<S>>([mut a, mut d]: [V; 2], legacy: bool) -> [V; 2] {
        a += d;
        d -= half_up(a);
        if legacy {
            return [a, d];
        }
        [a, d] = scale([a, d], false);
        a += thrice(d, 4, 3);
        d -= a >> 1;
        [a + d, negate(d)]
    }
    #[inline(always)]
    fn join<S: Simd, V: Lanes<S>>([mut a, mut d]: [V; 2], legacy: bool) -> [V; 2] {
        d += half_up(a);
        a -= d;
        if legacy {
            a += thrice(d, 16, 5);
            d += thrice(a, 8, 4);
            a += thrice(d, 16, 5);
        }
        [a, d]
    }
    let mut line = [a, b, c, d];
    on!(line[0, 3] = split(legacy));
    on!(line[1, 2] = split(legacy));
    on!(line[2, 3] = rotate());
    on!(line[0, 3] = join(legacy));
    on!(line[1, 2] = join(legacy));
    line
}

/// The scaling inside the overlap filters of subsampled chroma's lowpass plane.
#[inline(always)]
fn scale_2<S: Simd, V: Lanes<S>>([mut a, mut b]: [V; 2], legacy: bool) -> [V; 2] {
    b += (a + 2) >> 2;
    a += half_up(b);
    if !legacy {
        a += (b >> 5) + (b >> 9) + (b >> 13);
    }
    [a, b + ((a + 2) >> 2)]
}

/// The overlap filter of 2x2 lowpass values of subsampled chroma.
#[inline(always)]
pub fn overlap_2x2<S: Simd, V: Lanes<S>>([a, b, c, d]: [V; 4], legacy: bool) -> [V; 4] {
    let (a, b) = (a + d, b + c);
    let (d, c) = (d - half_up(a), c - half_up(b));
    let [a, b] = scale_2([a, b], legacy);
    let (d, c) = (d + half_up(a), c + half_up(b));
    [a - d, b - c, c, d]
}

/// The same along an edge.
#[inline(always)]
pub fn overlap_2<S: Simd, V: Lanes<S>>([mut a, mut b]: [V; 2], legacy: bool) -> [V; 2] {
    if !legacy {
        return scale_2([a, b], false);
    }
    b += (a + 4) >> 3;
    a += (b + 2) >> 2;
    [a, b + ((a + 4) >> 3)]
}

/// Turns four vectors, one for each column of some blocks, into the blocks' rows end to end.
#[inline(always)]
pub fn interleave<S: Simd, V: Lanes<S>>([a, b, c, d]: [V; 4]) -> [V; 4] {
    let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
    let (low, high) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
    [low.0, low.1, high.0, high.1]
}

/// Undoes [`interleave`].
#[inline(always)]
pub fn deinterleave<S: Simd, V: Lanes<S>>([p, q, r, s]: [V; 4]) -> [V; 4] {
    let ((ac_low, bd_low), (ac_high, bd_high)) = (p.deinterleave(q), r.deinterleave(s));
    let ((a, c), (b, d)) = (ac_low.deinterleave(ac_high), bd_low.deinterleave(bd_high));
    [a, b, c, d]
}
