//! One plan type over every codec.

use std::borrow::Cow;
use std::sync::OnceLock;

use wavelith_core::output::Declared;
use wavelith_core::{Codec, DecodeOptions, DecodedImage, ImageInfo, Result, SurfaceLayout, bail, ensure};
use wavelith_j2k::BlockStyle;

use crate::cache::Residence;
use crate::rows::Rows;

/// Whether the bytes start like an image in one of the codecs.
pub fn recognises(bytes: &[u8]) -> bool {
    wavelith_j2k::recognises(bytes) || wavelith_jxr::recognises(bytes)
}

fn unknown<T>(bytes: &[u8]) -> Result<T> {
    ensure!(!bytes.is_empty(), Truncated, "the data is empty");
    bail!(UnknownFormat, "the data is not JPEG 2000, HTJ2K or JPEG XR")
}

/// Reads the headers of one coded image.
pub fn info(bytes: &[u8], declared: Declared) -> Result<ImageInfo> {
    if wavelith_j2k::recognises(bytes) {
        wavelith_j2k::info(bytes, declared)
    } else if wavelith_jxr::recognises(bytes) {
        wavelith_jxr::info(bytes, declared)
    } else {
        unknown(bytes)
    }
}

pub(crate) enum CodecPlan<'a> {
    J2k(wavelith_j2k::Plan<'a>),
    Jxr(wavelith_jxr::Plan<'a>),
    /// Finished samples, which only have to be copied.
    Pixels(DecodedImage),
}

/// One coded image with its headers parsed and checked, ready to decode any number of times.
///
/// A plan borrows or owns its bytes. Making one needs no GPU, and threads can make many at once.
pub struct CudaDecodePlan<'a> {
    pub(crate) codec: CodecPlan<'a>,
    rows: OnceLock<Result<Rows>>,
    pub(crate) residence: Residence,
}

impl<'a> CudaDecodePlan<'a> {
    /// Plans the decoding of a JPEG 2000, HTJ2K or JPEG XR file or codestream.
    pub fn new(bytes: impl Into<Cow<'a, [u8]>>, options: &DecodeOptions) -> Result<Self> {
        Self::with_declared(bytes, options, Declared::default())
    }

    /// Like [`Self::new`], for a codestream whose container says something of its samples.
    #[doc(hidden)]
    pub fn with_declared(
        bytes: impl Into<Cow<'a, [u8]>>,
        options: &DecodeOptions,
        declared: Declared,
    ) -> Result<Self> {
        let bytes = bytes.into();
        let codec = if wavelith_j2k::recognises(&bytes) {
            CodecPlan::J2k(wavelith_j2k::Plan::new(bytes, options, declared)?)
        } else if wavelith_jxr::recognises(&bytes) {
            CodecPlan::Jxr(wavelith_jxr::Plan::new(bytes, options, declared)?)
        } else {
            return unknown(&bytes);
        };
        Ok(Self::of(codec))
    }

    /// A plan whose result is `image`, for what a container stores uncompressed.
    #[doc(hidden)]
    pub fn from_pixels(image: DecodedImage) -> Self {
        Self::of(CodecPlan::Pixels(image))
    }

    fn of(codec: CodecPlan<'a>) -> Self {
        Self { codec, rows: OnceLock::new(), residence: Residence::default() }
    }

    /// The size and type of the result, laid out without padding.
    pub fn layout(&self) -> &SurfaceLayout {
        match &self.codec {
            CodecPlan::J2k(plan) => plan.output().layout(),
            CodecPlan::Jxr(plan) => plan.output().layout(),
            CodecPlan::Pixels(image) => image.layout(),
        }
    }

    /// How the image is coded. For JPEG 2000, its first band decides.
    pub fn codec(&self) -> Codec {
        match &self.codec {
            CodecPlan::J2k(plan) => match plan.tiles().iter().find_map(|tile| tile.bands().first()) {
                Some(band) if band.style.has(BlockStyle::HT) => Codec::Htj2k,
                _ => Codec::Jpeg2000,
            },
            CodecPlan::Jxr(_) => Codec::JpegXr,
            CodecPlan::Pixels(_) => Codec::Uncompressed,
        }
    }

    /// The damage that lenient planning passed over.
    pub fn warnings(&self) -> &[String] {
        match &self.codec {
            CodecPlan::J2k(plan) => plan.warnings(),
            CodecPlan::Jxr(plan) => plan.warnings(),
            CodecPlan::Pixels(image) => image.warnings(),
        }
    }

    /// Decodes into `out`, which has [`Self::layout`], on the current thread pool. Returns all warnings.
    #[doc(hidden)]
    pub fn decode_on_cpu(&self, out: &mut [u8]) -> Result<Vec<String>> {
        match &self.codec {
            CodecPlan::J2k(plan) => wavelith_core::coding::CodecPlan::decode(plan, out),
            CodecPlan::Jxr(plan) => plan.decode(out),
            CodecPlan::Pixels(image) => {
                let len = image.as_bytes().len();
                ensure!(out.len() == len, InvalidArgument, "the output takes {len} bytes, not {}", out.len());
                out.copy_from_slice(image.as_bytes());
                Ok(image.warnings().to_vec())
            }
        }
    }

    pub(crate) fn jxr(&self) -> Option<&wavelith_jxr::Plan<'a>> {
        if let CodecPlan::Jxr(plan) = &self.codec { Some(plan) } else { None }
    }

    /// About the bytes that it uploads.
    pub(crate) fn coded_len(&self) -> usize {
        match &self.codec {
            CodecPlan::J2k(plan) => plan.bytes().len(),
            CodecPlan::Jxr(plan) => plan.output().layout().byte_len(),
            CodecPlan::Pixels(image) => image.as_bytes().len(),
        }
    }

    /// What the plan adds to a wave, counted when it is first asked for.
    pub(crate) fn rows(&self) -> Result<&Rows> {
        self.rows.get_or_init(|| Rows::count(self)).as_ref().map_err(Clone::clone)
    }
}

impl std::fmt::Debug for CudaDecodePlan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CudaDecodePlan({})", self.layout())
    }
}
