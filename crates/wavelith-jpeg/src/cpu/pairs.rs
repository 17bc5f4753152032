//! Vectors of 16-bit values, seen as pairs in 32-bit lanes. Nothing here moves a value out of its lane.

use fearless_simd::prelude::*;

/// The sum of each pair's products with two weights of 16 bits.
#[inline(always)]
pub fn weigh<S: Simd>(simd: S, pairs: S::i16s, [first, second]: [i32; 2]) -> S::i32s {
    pairs.pairwise_dot_product(S::i32s::splat(simd, first & 0xFFFF | second << 16).bitcast::<S::i16s>())
}

/// Pairs of the low half of `first` and the high half of `second`.
#[inline(always)]
pub fn halves<S: Simd>(_: S, first: S::i32s, second: S::i32s) -> S::i16s {
    ((first & 0xFFFF) | (second & !0xFFFF)).bitcast()
}

/// Pairs of the high halves of both.
#[inline(always)]
pub fn high_halves<S: Simd>(simd: S, first: S::i32s, second: S::i32s) -> S::i16s {
    halves(simd, first >> 16, second)
}
