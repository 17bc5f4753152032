//! The parameters of a scan's coding: presets, their defaults, and what follows from them.

use wavelith_core::{Result, ensure};

/// What an LSE segment sets (C.2.4.1.1). Zero stands for the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presets {
    pub max_value: u16,
    pub thresholds: [u16; 3],
    pub reset: u16,
}

#[derive(Clone, Copy, Debug)]
pub struct Parameters {
    /// MAXVAL.
    pub max_value: i32,
    /// NEAR: the greatest error of a sample.
    pub near: i32,
    /// T1, T2 and T3, which divide gradients into classes.
    pub thresholds: [i32; 3],
    /// RESET: the count at which statistics are halved.
    pub reset: i32,
    /// RANGE: how many errors there are.
    pub range: i32,
    /// qbpp: the bits of an error that is written out in full.
    pub error_bits: u32,
    /// LIMIT: the bits of the longest code word.
    pub limit: u32,
}

impl Parameters {
    pub fn new(precision: u8, near: u8, presets: Presets) -> Result<Self> {
        let or = |preset: u16, default: i32| if preset == 0 { default } else { preset.into() };
        let max_value = or(presets.max_value, (1 << precision) - 1);
        let near = i32::from(near);
        ensure!(max_value < 1 << precision, Corrupt, "MAXVAL is {max_value} for samples of {precision} bits");
        ensure!(near <= max_value / 2, Corrupt, "NEAR is {near}, over half of MAXVAL, {max_value}");

        let defaults = default_thresholds(max_value, near);
        let thresholds = [0, 1, 2].map(|index| or(presets.thresholds[index], defaults[index]));
        let [first, second, third] = thresholds;
        ensure!(
            [near + 1, first, second, third, max_value].is_sorted(),
            Corrupt,
            "the thresholds {first}, {second} and {third} do not rise from NEAR to MAXVAL"
        );
        let reset = or(presets.reset, 64);
        ensure!((3..=max_value.max(255)).contains(&reset), Corrupt, "RESET is {reset}");
        let parameters = Self { max_value, near, thresholds, reset, range: 0, error_bits: 0, limit: 0 };
        Ok(parameters.with_range_of(max_value))
    }

    /// The same with the sizes of errors and codes that samples up to `greatest` need (A.2.1).
    pub fn with_range_of(self, greatest: i32) -> Self {
        let bits_of = |value: i32| i32::BITS - value.leading_zeros();
        let range = (greatest + 2 * self.near) / self.step() + 1;
        let sample_bits = bits_of(greatest).max(2);
        Self { range, error_bits: bits_of(range - 1), limit: 2 * (sample_bits + sample_bits.max(8)), ..self }
    }

    /// The difference between samples whose errors differ by 1.
    #[inline(always)]
    pub fn step(&self) -> i32 {
        2 * self.near + 1
    }

    /// Whether the coding is lossless and samples wrap at a power of two.
    pub fn is_plain(&self) -> bool {
        self.near == 0 && self.range == self.max_value + 1 && self.range.count_ones() == 1
    }
}

/// C.2.4.1.1.1.
fn default_thresholds(max_value: i32, near: i32) -> [i32; 3] {
    let mut least = near + 1;
    [(3, 2, 3), (7, 3, 5), (21, 4, 7)].map(|(basic, floor, slope)| {
        let scaled = if max_value >= 128 {
            (max_value.min(4095) + 128) / 256 * (basic - floor) + floor
        } else {
            basic / (256 / (max_value + 1))
        };
        let threshold = (scaled + slope * near).max(floor);
        if (least..=max_value).contains(&threshold) {
            least = threshold;
        }
        least
    })
}
