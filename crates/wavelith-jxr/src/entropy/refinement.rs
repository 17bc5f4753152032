//! The low bits of coefficients, which are stored plainly: how many there are, and reading them.

use std::hint::select_unpredictable;

use fearless_simd::{i32x16, prelude::*};

use crate::bits::Bits;
use crate::header::{DC, Format, HIGHPASS, Plane};

/// The weighted number of run-level coded coefficients that a macroblock should have.
pub const MODEL_TARGET: i32 = 70;
/// No coefficient has more plain bits.
pub const MOST_PLAIN_BITS: u32 = 15;
/// The coefficients of a block in the order of their plain bits: column by column.
pub const PLAIN_ORDER: [usize; 15] = [4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];

/// The number of plain bits for luma and for chroma in one band. It moves so as to keep the number
/// of run-level coded coefficients steady.
pub struct Model {
    pub bits: [u32; 2],
    state: [i32; 2],
    /// In sixteenths.
    pub weights: [u32; 2],
}

impl Model {
    pub fn new(band: usize, plane: &Plane) -> Self {
        const LUMA: [u32; 3] = [240, 12, 1];
        const CHROMA: [[u32; 16]; 3] = [
            [0, 240, 120, 80, 60, 48, 40, 34, 30, 27, 24, 22, 20, 18, 17, 16],
            [0, 12, 6, 4, 3, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1],
            [0, 16, 8, 5, 4, 3, 3, 2, 2, 2, 2, 1, 1, 1, 1, 1],
        ];
        let chroma = match plane.format {
            Format::Yuv420 => 16 * [120, 37, 2][band],
            Format::Yuv422 => 16 * [120, 18, 1][band],
            _ => CHROMA[band][plane.channels - 1] * if band == HIGHPASS { 1 } else { 16 },
        };
        Self {
            bits: [4 * (HIGHPASS - DC - band) as u32; 2],
            state: [0; 2],
            weights: [16 * LUMA[band], chroma],
        }
    }

    /// Takes in the numbers of coded luma and chroma coefficients of a macroblock.
    #[inline(always)]
    pub fn update(&mut self, counts: [u32; 2]) {
        for (class, count) in counts.into_iter().enumerate() {
            let excess = ((count * self.weights[class] / 16) as i32 - MODEL_TARGET) >> 2;
            let push = (excess - 4 * excess.signum()).clamp(-16, 15);
            let state = self.state[class] + select_unpredictable(excess.abs() >= 8, push, 0);
            let bits = self.bits[class];
            let moved =
                (bits + u32::from(state > 8)).saturating_sub(u32::from(state < -8)).min(MOST_PLAIN_BITS);
            self.state[class] = select_unpredictable(moved == bits, state.clamp(-8, 8), 0);
            self.bits[class] = moved;
        }
    }
}

/// Finds the low bits of each of a block's 15 coefficients. A sign follows them only if they are not
/// zero while the run-level coded part is, so the places depend on each other. This does no more
/// than follow that chain, and leaves the rest to [`refine`].
pub struct Locator {
    len: u32,
    /// For each coefficient, the greatest window of bits in which no sign follows.
    limits: [u64; 16],
}

impl Locator {
    /// Starts a block with `len` low bits for each coefficient.
    #[inline(always)]
    pub fn new(len: u32) -> Self {
        Self { len, limits: [u64::MAX >> len; 16] }
    }

    /// Notes that the run-level code gave the sign of a coefficient.
    #[inline(always)]
    pub fn mark(&mut self, index: usize) {
        self.limits[index] = u64::MAX;
    }

    /// Hands `put` each coefficient's index and the 16 bits from its place on.
    #[inline(always)]
    pub fn locate(&self, bits: &mut Bits, put: impl FnMut(usize, u16)) {
        const fn longest(per_refill: u32) -> u32 {
            Bits::FILLED / per_refill - 1
        }
        if self.len <= longest(15) {
            self.locate_in_groups::<15>(bits, put);
        } else if self.len <= longest(8) {
            self.locate_in_groups::<8>(bits, put);
        } else {
            self.locate_in_groups::<3>(bits, put);
        }
    }

    #[inline(always)]
    fn locate_in_groups<const GROUP: usize>(&self, bits: &mut Bits, mut put: impl FnMut(usize, u16)) {
        let mut window = 1;
        // Spelled out, so that every index is a constant.
        macro_rules! each {
            ($($turn:literal),*) => {$(
                if $turn % GROUP == 0 {
                    // The lowest bit is a marker that counts how far the window has moved.
                    bits.skip(u64::trailing_zeros(window));
                    bits.refill();
                    window = bits.window() | 1;
                }
                put(PLAIN_ORDER[$turn], window.rotate_left(16) as u16);
                window = window.wrapping_shl(self.len + u32::from(window > self.limits[PLAIN_ORDER[$turn]]));
            )*};
        }
        each!(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14);
        bits.skip(window.trailing_zeros());
    }
}

/// Joins `coarse` values, which stand above `shift` bits, with the top `len` of those bits.
#[inline(always)]
pub fn refine<S: Simd>(simd: S, coarse: i32x16<S>, found: &[u16; 16], shift: u32, len: u32) -> i32x16<S> {
    let found = i32x16::from_fn(
        simd,
        #[inline(always)]
        |lane| found[lane].into(),
    );
    let low = found >> (16 - len) << (shift - len);
    let negative = coarse.simd_eq(0).select(found << (16 + len), coarse) >> 31;
    (coarse << shift) + ((low ^ negative) - negative)
}

/// Reads the `len` low bits of one coefficient, and its sign if that is still unknown.
#[inline(always)]
pub fn refine_one(bits: &mut Bits, coarse: i32, len: u32) -> i32 {
    let low = bits.read(len) as i32;
    let negative = (bits.take(u32::from(coarse == 0 && low != 0)) != 0) | (coarse < 0);
    (coarse << len).wrapping_add(select_unpredictable(negative, -low, low))
}
