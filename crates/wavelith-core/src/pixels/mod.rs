//! What happens to samples after a codec, on the CPU. Each step has a twin among the kernels, which
//! does the same arithmetic in the same order.
//!
//! [`Compose`] makes channels from components, a [`Canvas`] takes tiles, and [`Operations`] then runs
//! the steps that the options ask for: [`tone`], [`channels`], [`icc`] and [`resize`].

pub mod channels;
mod compose;
pub mod icc;
mod operations;
mod paste;
pub mod resize;
pub mod tone;

use std::sync::Arc;

use crate::SampleType;

pub use compose::{ChannelSource, Compose};
pub use operations::{Group, MAX_CURVES, Operations, Steps, has_operations, without_operations};
pub use paste::Canvas;

/// Up to four channels, while the operations work on them.
pub type Pixel = [f32; 4];

/// Numbers that many images share. A GPU keeps its copy for as long as this lives.
pub type Table = Arc<[f32]>;

/// The least and greatest value of an integer type, to which each step rounds. `None` for floats.
pub type Rounding = Option<[f32; 2]>;

/// The least and the greatest value of an integer type.
pub fn range_of(sample: SampleType) -> [f64; 2] {
    let count = 2f64.powi(8 * sample.size() as i32);
    if sample.is_signed() { [-count / 2.0, count / 2.0 - 1.0] } else { [0.0, count - 1.0] }
}

/// Unlike `f32::clamp`, this gives `low` for NaN.
#[inline(always)]
fn limit(value: f32, low: f32, high: f32) -> f32 {
    let raised = if value > low { value } else { low };
    if raised < high { raised } else { high }
}

/// Rounds half up.
#[inline(always)]
fn round(pixels: &mut [Pixel], rounding: Rounding) {
    if let Some([least, greatest]) = rounding {
        pixels
            .as_flattened_mut()
            .iter_mut()
            .for_each(|value| *value = limit((*value + 0.5).floor(), least, greatest));
    }
}
