//! What containers and codecs agree on. A container describes a [`Frame`], and a [`CodecPlan`] accepts
//! or refuses it.

use std::borrow::Cow;
use std::sync::Arc;

use crate::outcome::Outcome;
use crate::output::{Declared, Output};
use crate::pixels::Compose;
use crate::{Backend, Codec, DecodeOptions, Error, ImageInfo, Result, SampleType, image};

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
    /// JPEG-LS, lossless or near-lossless.
    JpegLs,
    /// DICOM's RLE: a header, and a segment for each byte of each channel. It has its own byte order and is
    /// always planar, whatever the [`SampleLayout`] says.
    Rle,
    /// TIFF's PackBits.
    PackBits,
    /// TIFF's LZW. The old bit order is told from the data.
    Lzw,
    /// Deflate with zlib's header and checksum, as in TIFF.
    Deflate,
    /// Deflate with nothing around it, as in DICOM's deflated frames.
    BareDeflate,
    /// Zstandard, as in TIFF and in CZI's zstd0.
    Zstd,
    /// CZI's zstd1: Zstandard after a header, which may say that low bytes come before all high bytes.
    CziZstd1,
}

/// The order of the stored bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    /// A sample's least significant byte comes first.
    #[default]
    Little,
    /// A sample's most significant byte comes first.
    Big,
    /// Samples of one byte or less have changed places in pairs of bytes, as in big-endian DICOM of VR OW.
    /// The frame's bytes must start at a whole pair: see [`SampleLayout::skipped_bits`].
    SwappedPairs,
}

/// What TIFF stores in place of the samples, so that they compress better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Predictor {
    /// The samples themselves.
    #[default]
    None,
    /// Each sample less that of the pixel before it (predictor 2).
    Horizontal,
    /// A row's bytes sorted by significance, each less that of the pixel before it (predictor 3).
    FloatingPoint,
}

/// How samples are stored that do not fill the bytes of their type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// Each sample takes the bytes of its type.
    #[default]
    None,
    /// Integers of this many bits follow each other, highest bit first, and each row starts at a whole
    /// byte, as in TIFF. Those of 24 bits follow the byte order.
    Rows(u8),
    /// A bit for each sample, lowest bit first, with no padding after rows, as in DICOM.
    Bitmap,
}

/// How samples without a header of their own are stored, row after row.
///
/// Start from [`SampleLayout::new`] and set the fields that differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampleLayout {
    /// Columns, with any padding of a tile.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Samples in a pixel.
    pub channels: usize,
    /// The type of every sample, once it is unpacked.
    pub sample_type: SampleType,
    /// Whether the first three channels are blue, green and red.
    pub is_bgr: bool,
    /// Whether each channel is stored whole before the next.
    pub is_planar: bool,
    /// The order of the bytes.
    pub byte_order: ByteOrder,
    /// Whether samples take fewer bits than their type.
    pub packing: Packing,
    /// Bits before the first sample, where an uncompressed frame starts within a byte or a swapped pair.
    pub skipped_bits: u8,
    /// Rows above the first that reducing keeps, where a strip starts between the rows that its picture keeps.
    pub skipped_rows: u32,
    /// Whether the bits of every coded byte are in reverse order, as TIFF's FillOrder 2 says.
    pub has_reversed_bits: bool,
    /// The bits of an integer that hold its value, if not all do. Those above become zeros or the sign.
    pub bits_stored: Option<u8>,
    /// Unused bits below those that are stored: DICOM's High Bit + 1 - Bits Stored.
    pub low_bit: u8,
    /// Luma samples for each pair of chroma samples, across and down. Unless it is `[1, 1]`, each such block
    /// is stored as its luma, then Cb and Cr. DICOM's `YBR_FULL_422` is `[2, 1]`.
    pub subsampling: [u8; 2],
    /// What to undo after decompressing.
    pub predictor: Predictor,
}

impl SampleLayout {
    /// Whole samples as they are, interleaved and little-endian.
    pub const fn new(width: u32, height: u32, channels: usize, sample_type: SampleType) -> Self {
        Self {
            width,
            height,
            channels,
            sample_type,
            is_bgr: false,
            is_planar: false,
            byte_order: ByteOrder::Little,
            packing: Packing::None,
            skipped_bits: 0,
            skipped_rows: 0,
            has_reversed_bits: false,
            bits_stored: None,
            low_bit: 0,
            subsampling: [1, 1],
            predictor: Predictor::None,
        }
    }
}

/// The narrowest integer type that holds `bits` bits, of which a sign is one. `None` past 32.
pub fn integer_type(bits: u8, signed: bool) -> Option<SampleType> {
    let (if_unsigned, if_signed) = match bits {
        0..=8 => (SampleType::U8, SampleType::I8),
        9..=16 => (SampleType::U16, SampleType::I16),
        17..=32 => (SampleType::U32, SampleType::I32),
        _ => return None,
    };
    Some(if signed { if_signed } else { if_unsigned })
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
        let components = image::filled(layout, Backend::Cpu, |out| self.decode_components(out))?;
        compose.run(components.as_bytes(), self.output(), out)?;
        Ok(components.warnings().to_vec())
    }
}
