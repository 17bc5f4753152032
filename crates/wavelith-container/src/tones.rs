//! What a file says about turning stored samples into values to measure or to show.

use std::sync::Arc;

/// A table that maps stored integers to values. Inputs beyond either end take the entry at that end.
#[derive(Clone, Debug, PartialEq)]
pub struct Lut {
    /// The input that the first entry belongs to.
    pub first: i32,
    /// The entries run from 0 to `2^bits - 1`.
    pub bits: u8,
    /// Never empty.
    pub entries: Arc<[f32]>,
}

/// How a window's centre and width map values to brightness (DICOM PS3.3 C.11.2.1.2 and C.11.2.1.3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WindowFunction {
    /// A ramp about the centre less 0.5, of the width less 1.
    #[default]
    Linear,
    /// A ramp of exactly that centre and width.
    LinearExact,
    /// A logistic curve.
    Sigmoid,
}

/// What the samples of one frame mean. Decoding applies none of it unless asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tones {
    /// The slope and intercept.
    pub rescale: Option<[f64; 2]>,
    /// Takes the place of `rescale`.
    pub modality_lut: Option<Lut>,
    /// The first VOI LUT, which maps rescaled values.
    pub voi_lut: Option<Lut>,
    /// The first centre and width, in rescaled values.
    pub window: Option<[f64; 2]>,
    /// The shape of a window.
    pub window_function: WindowFunction,
    /// The bits of an integer sample that hold its value.
    pub bits_stored: Option<u8>,
    /// Whether the lowest value is white, as with `MONOCHROME1` and WhiteIsZero.
    pub is_inverted: bool,
    /// The colours that the samples index: all red entries, then all green ones, then all blue ones.
    pub palette: Option<Lut>,
    /// Whether the first four channels are inks.
    pub is_cmyk: bool,
    /// Whether the first three channels are CIELab.
    pub is_lab: bool,
}
