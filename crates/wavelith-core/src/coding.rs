//! What containers and codecs agree on. A container describes a [`Frame`], and a [`CodecPlan`] accepts
//! or refuses it.

use std::borrow::Cow;
use std::sync::Arc;

use crate::outcome::Outcome;
use crate::output::{Declared, Output};
use crate::pixels::Compose;
use crate::{Backend, Codec, DecodeOptions, DecodedImage, Error, ImageInfo, Result, SampleType};

/// What a container says that a frame is compressed with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// Nothing is said: the bytes are a file of their own.
    #[default]
    Unstated,
    /// The samples are stored as they are.
    None,
    /// JPEG 2000 or HTJ2K.
    Jpeg2000,
    /// JPEG XR.
    JpegXr,
    /// JPEG, lossy or lossless.
    Jpeg,
}

/// How samples without a header of their own are stored: row after row, interleaved, little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleLayout {
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Samples in a pixel.
    pub channels: usize,
    /// The type of every sample.
    pub sample_type: SampleType,
    /// Whether the first three channels are blue, green and red.
    pub is_bgr: bool,
}

/// What a container knows of a frame beyond its bytes.
#[derive(Clone, Debug, Default)]
pub struct Coding {
    /// A codestream's own signature overrules it, since writers mislabel.
    pub compression: Compression,
    /// Given for compressions that have no header.
    pub samples: Option<SampleLayout>,
    /// Tables that several frames share, such as TIFF's JPEGTables.
    pub tables: Option<Arc<[u8]>>,
    /// The colour and sign of the samples.
    pub declared: Declared,
}

/// One stored picture, tile or strip.
#[derive(Clone, Debug)]
pub struct Frame<'a> {
    /// Its coded bytes.
    pub bytes: Cow<'a, [u8]>,
    /// How they are coded.
    pub coding: Coding,
    /// Why the rest of the bytes are missing, if they are.
    pub cut: Option<Error>,
}

impl<'a> Frame<'a> {
    /// A frame that nothing is said about.
    pub fn plain(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { bytes: bytes.into(), coding: Coding::default(), cut: None }
    }
}

/// What is known of a codec without a frame.
#[derive(Debug)]
pub struct Facts {
    /// For messages.
    pub name: &'static str,
    /// What its files and codestreams start with.
    pub signatures: &'static [&'static [u8]],
    /// The compressions that it reads, where there is no signature to tell.
    pub compressions: &'static [Compression],
    /// Of its files, the usual one first.
    pub extensions: &'static [&'static str],
}

/// A frame whose headers are parsed and checked, with the options settled. Each codec has one.
pub trait CodecPlan<'a>: Sized + Send + Sync {
    /// How its frames are recognised.
    const FACTS: Facts;

    /// Reads the headers alone. The frame may hold only the start of its bytes.
    fn info(frame: &Frame) -> Result<ImageInfo>;

    /// Plans the decoding. A frame that is cut comes here only with lenient options.
    fn new(frame: Frame<'a>, options: &DecodeOptions) -> Result<Self>;

    /// How the image is coded.
    fn codec(&self) -> Codec;

    /// About the bytes that were planned, by which a batch is shared among threads.
    fn coded_len(&self) -> usize;

    /// The bytes of output for which a GPU saves one thread a second.
    fn cpu_rate(&self) -> f64;

    /// The layout and conversion of the result.
    fn output(&self) -> &Output;

    /// The step from the codec's components to the output, unless it stores straight into that.
    fn compose(&self) -> Option<&Compose> {
        None
    }

    /// What planning has passed over.
    fn warnings(&self) -> &[String];

    /// Decodes on the current rayon pool, and returns the warnings. `out` has the layout of the
    /// components if the plan is composed, and else that of the output.
    fn decode_components(&self, out: &mut [u8]) -> Outcome;

    /// Decodes and composes into `out`, which has the layout of the output.
    fn decode(&self, out: &mut [u8]) -> Outcome {
        let Some(compose) = self.compose() else { return self.decode_components(out) };
        let layout = compose.components.layout().clone();
        let components = DecodedImage::fill(layout, Backend::Cpu, |out| self.decode_components(out))?;
        compose.run(components.as_bytes(), self.output(), out)?;
        Ok(components.warnings().to_vec())
    }
}
