//! The form in which macroblocks pass from the entropy decoder to either back end.
//!
//! A macroblock is a run of 32-bit words: one [`Unit`] for each coded channel, then their highpass
//! *rows*. Row `k` holds coefficient `k` of all 16 blocks, with the block in column `x` and row `y`
//! at `4 * y + x`, so it is one vector for the CPU and one coalesced read for the GPU. Subsampled
//! chroma uses the top left part. Rows of zeros are left out, and the rest take the narrowest of
//! 8, 16 and 32 bits that holds them all.

use bytemuck::{Pod, Zeroable};

/// One channel of one macroblock, with all prediction undone.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Unit {
    /// The DC and lowpass coefficients, times their step sizes.
    pub lowpass: [i32; 16],
    /// The step size of the highpass coefficients.
    pub step: i32,
    /// HD Photo's overlap filter takes back DC leakage that is smaller than this.
    pub leak_limit: i32,
    /// Words from the start of the macroblock to the first row.
    pub start: u16,
    /// Bit `k` is set if row `k` is there.
    pub rows: u16,
    /// Bytes in each value of a row.
    pub width: u16,
    /// Bit 0 is set if overlap stops at the left side of the macroblock, and bit 1 for the top.
    pub edges: u16,
}

impl Unit {
    pub(crate) const WORDS: usize = size_of::<Self>() / size_of::<i32>();
}

/// The words that a macroblock of so many coded channels takes if it has all rows, of this `width`.
pub const fn words(channels: usize, width: usize) -> usize {
    channels * (Unit::WORDS + 15 * 16 * width / size_of::<i32>())
}
