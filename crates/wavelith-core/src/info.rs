//! What a codestream's headers say.

use crate::SampleType;

/// The coding of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codec {
    /// JPEG 2000 Part 1 (ITU-T T.800).
    Jpeg2000,
    /// High-throughput JPEG 2000 (ITU-T T.814), perhaps mixed with Part 1 blocks.
    Htj2k,
    /// JPEG XR (ITU-T T.832).
    JpegXr,
    /// No coding: a container holds the samples as they are.
    Uncompressed,
    /// JPEG (ITU-T T.81): sequential, progressive or lossless.
    Jpeg,
    /// JPEG-LS (ITU-T T.87), lossless or near-lossless.
    JpegLs,
    /// DICOM's run-length encoding.
    Rle,
    /// TIFF's run-length encoding.
    PackBits,
    /// TIFF's LZW.
    Lzw,
    /// Deflate (RFC 1951).
    Deflate,
    /// Zstandard (RFC 8878).
    Zstd,
    /// No frame could be read, so only the container describes the image.
    Unknown,
}

impl Codec {
    /// The name for programs, as in Python: `jpeg2000`, `htj2k`, `jpegxr`, `jpeg`, `jpegls`, `rle`,
    /// `packbits`, `lzw`, `deflate`, `zstd`, `uncompressed` or `unknown`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Jpeg2000 => "jpeg2000",
            Self::Htj2k => "htj2k",
            Self::JpegXr => "jpegxr",
            Self::Jpeg => "jpeg",
            Self::JpegLs => "jpegls",
            Self::Rle => "rle",
            Self::PackBits => "packbits",
            Self::Lzw => "lzw",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Uncompressed => "uncompressed",
            Self::Unknown => "unknown",
        }
    }
}

impl std::fmt::Display for Codec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Jpeg2000 => "JPEG 2000",
            Self::Htj2k => "HTJ2K",
            Self::JpegXr => "JPEG XR",
            Self::Jpeg => "JPEG",
            Self::JpegLs => "JPEG-LS",
            Self::Rle => "RLE",
            Self::PackBits => "PackBits",
            Self::Lzw => "LZW",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Uncompressed => "uncompressed",
            Self::Unknown => "unknown",
        })
    }
}

/// The colour space that a file declares for its stored samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColourSpace {
    /// The file does not say, or names a space that is not listed here.
    Unknown,
    /// One channel of brightness.
    Gray,
    /// Red, green and blue.
    Rgb,
    /// Luma and two chroma channels, which decode to RGB by default.
    Ycc,
    /// Cyan, magenta, yellow and black.
    Cmyk,
    /// CIELab.
    Lab,
    /// An ICC profile says.
    Icc,
}

impl ColourSpace {
    /// The name for programs, as in Python: `gray`, `rgb`, `ycc`, `cmyk`, `lab`, `icc` or `unknown`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Gray => "gray",
            Self::Rgb => "rgb",
            Self::Ycc => "ycc",
            Self::Cmyk => "cmyk",
            Self::Lab => "lab",
            Self::Icc => "icc",
        }
    }
}

/// What decided an image's [`ColourSpace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColourEvidence {
    /// Nothing says.
    None,
    /// The caller's [`Colour`](crate::Colour).
    Option,
    /// A tag of the DICOM, TIFF or CZI file around the image.
    Container,
    /// The image's own box, header or marker.
    Header,
    /// The codestream has a colour transform, which gives RGB.
    Transform,
    /// The second and third channels are subsampled, as only chroma is.
    Subsampling,
}

impl ColourEvidence {
    /// The name for programs, as in Python: `none`, `option`, `container`, `header`, `transform` or `subsampling`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Option => "option",
            Self::Container => "container",
            Self::Header => "header",
            Self::Transform => "transform",
            Self::Subsampling => "subsampling",
        }
    }
}

/// One stored component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ComponentInfo {
    /// Samples in a row.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Bits in a sample, the sign included.
    pub bits: u8,
    /// Whether samples can be negative.
    pub signed: bool,
}

/// The facts of a component.
pub fn component(width: u32, height: u32, bits: u8, signed: bool) -> ComponentInfo {
    ComponentInfo { width, height, bits, signed }
}

/// Facts about one coded image, read from its headers alone.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ImageInfo {
    /// How it is coded.
    pub codec: Codec,
    /// Columns of the default output.
    pub width: u32,
    /// Rows of the default output.
    pub height: u32,
    /// Channels of the default output.
    pub channels: usize,
    /// Sample type of the default output.
    pub sample_type: SampleType,
    /// The components of the raw output.
    pub components: Vec<ComponentInfo>,
    /// The space of the stored samples.
    pub colour_space: ColourSpace,
    /// What decided that.
    pub colour_evidence: ColourEvidence,
    /// The embedded ICC profile. Decoding applies it only with [`with_icc`](crate::DecodeOptions::with_icc).
    pub icc_profile: Option<Vec<u8>>,
    /// The largest reduction that the main header allows.
    pub max_reduce: u8,
    /// About how many more columns and rows than a window has are decoded for it. `None` if the coded data is
    /// read from its start, wherever the window lies.
    #[doc(hidden)]
    pub window_margin: Option<[u32; 2]>,
    /// Further facts for people, as names and values. They may change between releases, and values
    /// may hold any text from the file.
    pub details: Vec<(&'static str, String)>,
    /// Why it cannot be decoded, if the headers already tell.
    pub obstacle: Option<crate::Error>,
}

/// The facts of an image, for its codec to add to.
pub fn image(codec: Codec, width: u32, height: u32, channels: usize, sample_type: SampleType) -> ImageInfo {
    ImageInfo {
        codec,
        width,
        height,
        channels,
        sample_type,
        components: Vec::new(),
        colour_space: ColourSpace::Unknown,
        colour_evidence: ColourEvidence::None,
        icc_profile: None,
        max_reduce: 0,
        window_margin: None,
        details: Vec::new(),
        obstacle: None,
    }
}
