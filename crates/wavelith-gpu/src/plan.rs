//! One plan type over every codec.

use std::borrow::Cow;

use wavelith_core::output::{Declared, Output};
use wavelith_core::{DecodeOptions, ImageInfo, Result, SurfaceLayout, bail, ensure};

/// Whether the bytes start like an image in one of the codecs.
pub fn recognises(bytes: &[u8]) -> bool {
    wavelith_j2k::recognises(bytes) || wavelith_jxr::recognises(bytes)
}

fn unknown<T>(bytes: &[u8]) -> Result<T> {
    ensure!(!bytes.is_empty(), Truncated, "the data is empty");
    bail!(UnknownFormat, "the data is not JPEG 2000, HTJ2K or JPEG XR")
}

/// Reads the headers of one coded image.
pub fn info(bytes: &[u8]) -> Result<ImageInfo> {
    if wavelith_j2k::recognises(bytes) {
        wavelith_j2k::info(bytes)
    } else if wavelith_jxr::recognises(bytes) {
        wavelith_jxr::info(bytes)
    } else {
        unknown(bytes)
    }
}

#[derive(Debug)]
pub(crate) enum CodecPlan<'a> {
    J2k(wavelith_j2k::Plan<'a>),
    Jxr(wavelith_jxr::Plan<'a>),
}

/// One coded image with its headers parsed and checked, ready to decode any number of times.
///
/// A plan borrows or owns its bytes. Making one needs no GPU, and threads can make many at once.
#[derive(Debug)]
pub struct CudaDecodePlan<'a> {
    pub(crate) codec: CodecPlan<'a>,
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
        Ok(Self { codec })
    }

    /// The size and type of the result, laid out without padding.
    pub fn layout(&self) -> &SurfaceLayout {
        self.output().layout()
    }

    /// The damage that lenient planning passed over.
    pub fn warnings(&self) -> &[String] {
        match &self.codec {
            CodecPlan::J2k(plan) => plan.warnings(),
            CodecPlan::Jxr(plan) => plan.warnings(),
        }
    }

    /// Decodes into `out`, which has [`Self::layout`], on the current thread pool. Returns all warnings.
    #[doc(hidden)]
    pub fn decode_on_cpu(&self, out: &mut [u8]) -> Result<Vec<String>> {
        match &self.codec {
            CodecPlan::J2k(plan) => plan.decode(out),
            CodecPlan::Jxr(plan) => plan.decode(out),
        }
    }

    pub(crate) fn output(&self) -> &Output {
        match &self.codec {
            CodecPlan::J2k(plan) => plan.output(),
            CodecPlan::Jxr(plan) => plan.output(),
        }
    }
}
