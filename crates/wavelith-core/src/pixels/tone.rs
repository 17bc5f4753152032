//! Curves from one value to another: DICOM's rescale and windows (PS3.3 C.11), and palettes.

use super::{Pixel, Table, limit};

/// The factors of 2^x between -0.5 and 0.5, the highest power first. The error is below 2e-7.
pub const EXP2: [f32; 7] =
    [1.540_353e-4, 1.333_355_8e-3, 9.618_129e-3, 5.550_411e-2, 0.240_226_5, std::f32::consts::LN_2, 1.0];
/// Beyond this power of two, a sigmoid is 0 or 1.
pub const MAX_EXPONENT: f32 = 60.0;

/// A function of one sample.
#[derive(Clone, Debug, PartialEq)]
pub enum Curve {
    /// `value * slope + intercept`.
    #[expect(missing_docs)]
    Line { slope: f32, intercept: f32 },
    /// `(value - start) * gain`, kept between 0 and 1.
    #[expect(missing_docs)]
    Ramp { start: f32, gain: f32 },
    /// `1 / (1 + 2^((value - centre) * gain))`.
    #[expect(missing_docs)]
    Sigmoid { centre: f32, gain: f32 },
    /// The entry at `value - first`, or the nearest end.
    Lookup {
        /// The value of the first entry.
        first: f32,
        /// One list of entries for all channels, or three lists one after another.
        entries: Table,
        /// 1 or 3.
        lists: usize,
    },
}

impl Curve {
    /// From 0 at `low` to 1 at `high`. If they are equal, it is a step just above them.
    pub fn ramp(low: f64, high: f64) -> Self {
        Self::Ramp { start: low as f32, gain: (1.0 / (high - low)).min(f32::MAX.into()) as f32 }
    }

    /// DICOM's sigmoid window.
    pub fn sigmoid(centre: f64, width: f64) -> Self {
        Self::Sigmoid { centre: centre as f32, gain: (-4.0 * std::f64::consts::LOG2_E / width) as f32 }
    }

    /// Applies it to the first `channels` of each pixel.
    #[inline(always)]
    pub(super) fn apply(&self, pixels: &mut [Pixel], channels: usize) {
        let values = pixels.as_flattened_mut();
        match *self {
            Self::Line { slope, intercept } => {
                values.iter_mut().for_each(|value| *value = *value * slope + intercept)
            }
            Self::Ramp { start, gain } => {
                values.iter_mut().for_each(|value| *value = limit((*value - start) * gain, 0.0, 1.0));
            }
            Self::Sigmoid { centre, gain } => {
                values.iter_mut().for_each(|value| *value = 1.0 / (1.0 + exp2((*value - centre) * gain)));
            }
            Self::Lookup { first, ref entries, lists } => {
                let len = entries.len() / lists;
                for channel in 0..channels {
                    let entries = &entries[channel % lists * len..][..len];
                    for pixel in &mut *pixels {
                        pixel[channel] =
                            entries[limit(pixel[channel] - first, 0.0, (len - 1) as f32) as usize];
                    }
                }
            }
        }
    }
}

/// The libraries of the host and the device round differently, so both use this.
#[inline(always)]
fn exp2(exponent: f32) -> f32 {
    let exponent = limit(exponent, -MAX_EXPONENT, MAX_EXPONENT);
    let whole = (exponent + 0.5).floor();
    let power = EXP2.into_iter().fold(0.0, |sum, factor| sum * (exponent - whole) + factor);
    power * f32::from_bits(((whole as i32 + 127) as u32) << 23)
}
