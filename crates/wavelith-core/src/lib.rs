//! The vocabulary that Wavelith's codecs and back ends share. Internal: use the `wavelith` crate.
//!
//! The items at the root are the ones that `wavelith` re-exports. [`colour`], [`output`] and [`memory`] are
//! for codecs: every codec ends in the same [`output::Output`], so layouts and conversions are
//! written once for the CPU.
#![forbid(unsafe_code)]

pub mod coding;
pub mod colour;
mod error;
pub mod geometry;
pub mod image;
pub mod info;
mod layout;
pub mod memory;
mod operation_options;
mod options;
pub mod outcome;
pub mod output;
pub mod pixels;
mod sample;
pub mod stored;

pub use error::{Error, ErrorKind, Result};
pub use image::{Backend, DecodedImage};
pub use info::{Codec, ColourEvidence, ColourSpace, ComponentInfo, ImageInfo};
pub use layout::{ChannelLayout, ChannelOrder, DenseCudaBatchLayout, SurfaceLayout};
pub use operation_options::{Channels, Filter, Fit, Icc, Voi};
pub use options::{Colour, DecodeOptions, Region};
pub use sample::{Sample, SampleType};
