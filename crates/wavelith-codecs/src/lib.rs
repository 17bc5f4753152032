//! The one list of codecs, and the plan of a batch. Internal: use the `wavelith` crate.
//!
//! A [`Plan`] is the plan of whichever codec accepts a frame. A [`batch::BatchPlan`] is what both back
//! ends run.
#![forbid(unsafe_code)]

pub mod batch;
mod index;

use wavelith_core::coding::{CodecPlan, Compression, Facts, Frame};
use wavelith_core::outcome::{Outcome, merge};
use wavelith_core::output::Output;
use wavelith_core::pixels::{Compose, Operations, has_operations};
use wavelith_core::{Codec, DecodeOptions, Error, ImageInfo, Result, SurfaceLayout, ensure, error};

pub use self::index::Index;

/// Declares [`ByCodec`] and [`CODECS`], and `each!`, which evaluates an expression for any plan.
macro_rules! codecs {
    ($($name:ident => $library:ident,)*) => {
        /// The codec's own plan. It is an enum so that each of thousands of tiles needs no box.
        #[derive(Debug)]
        #[allow(missing_docs, clippy::large_enum_variant)]
        pub enum ByCodec<'a> {
            $($name($library::Plan<'a>),)*
        }

        /// What is known of each codec.
        pub const CODECS: &[Facts] = &[$(<$library::Plan as CodecPlan>::FACTS,)*];

        type Planner = for<'a> fn(Frame<'a>, &DecodeOptions) -> Result<ByCodec<'a>>;
        const PLANNERS: &[Planner] = &[$(|frame, options| CodecPlan::new(frame, options).map(ByCodec::$name),)*];
        const INFOS: &[fn(&Frame) -> Result<ImageInfo>] = &[$(|frame| <$library::Plan as CodecPlan>::info(frame),)*];

        macro_rules! each {
            ($plan:expr, $own:ident => $body:expr) => {
                match &$plan.by_codec {
                    $(ByCodec::$name($own) => $body,)*
                }
            };
        }
    };
}

codecs! {
    J2k => wavelith_j2k,
    Jxr => wavelith_jxr,
    Jpeg => wavelith_jpeg,
    JpegLs => wavelith_jpegls,
    Packed => wavelith_packed,
}

fn by_compression(compression: Compression) -> Option<usize> {
    CODECS.iter().position(|codec| codec.compressions.contains(&compression))
}

fn by_signature(bytes: &[u8]) -> Option<usize> {
    // JPEG-LS has JPEG's signature, and differs only in a later segment.
    if wavelith_jpegls::recognises(bytes) {
        return by_compression(Compression::JpegLs);
    }
    CODECS.iter().position(|codec| codec.signatures.iter().any(|signature| bytes.starts_with(signature)))
}

/// Whether the bytes start like a file of one of the codecs. The first 16 are enough.
pub fn recognises(bytes: &[u8]) -> bool {
    by_signature(bytes).is_some()
}

/// Whether a frame is stated to have no signature. Its samples can then look like any.
fn is_bare(frame: &Frame) -> bool {
    by_compression(frame.coding.compression).is_some_and(|index| CODECS[index].signatures.is_empty())
}

/// The codec for a frame.
fn choose(frame: &Frame) -> Result<usize> {
    let stated = by_compression(frame.coding.compression);
    let chosen = if is_bare(frame) { stated } else { by_signature(&frame.bytes) };
    chosen.ok_or_else(|| match stated {
        _ if frame.bytes.is_empty() => error!(Truncated, "the data is empty"),
        Some(index) => error!(UnknownFormat, "the data is not {}", CODECS[index].name),
        None => error!(UnknownFormat, "the data is none of {}", file_codecs().collect::<Vec<_>>().join(", ")),
    })
}

/// The names of the codecs that have files of their own.
pub fn file_codecs() -> impl Iterator<Item = &'static str> {
    CODECS.iter().filter(|codec| !codec.signatures.is_empty()).map(|codec| codec.name)
}

/// Reads the headers of a frame.
pub fn info(frame: &Frame) -> Result<ImageInfo> {
    INFOS[choose(frame)?](frame)
}

/// A frame of any codec, ready to decode any number of times. See [`CodecPlan`] for its methods.
#[derive(Debug)]
pub struct Plan<'a> {
    by_codec: ByCodec<'a>,
    /// The codec's, and those about the frame.
    warnings: Vec<String>,
    operations: Option<Box<Operations>>,
}

#[expect(missing_docs, reason = "`CodecPlan` describes them")]
impl<'a> Plan<'a> {
    pub fn new(mut frame: Frame<'a>, options: &DecodeOptions) -> Result<Self> {
        Self::of(frame.cut.take(), options, || {
            choose(&frame).and_then(|index| PLANNERS[index](frame, options))
        })
    }

    /// Wraps a codec's plan of a frame, which may be `cut`.
    fn of(
        cut: Option<Error>,
        options: &DecodeOptions,
        plan: impl FnOnce() -> Result<ByCodec<'a>>,
    ) -> Result<Self> {
        ensure!(
            !has_operations(options),
            InvalidArgument,
            "pixel operations need a call of `Decoder`, not a plan"
        );
        if let Some(cut) = cut.as_ref().filter(|_| !options.lenient) {
            return Err(cut.clone());
        }
        let by_codec = plan().map_err(|error| cut.clone().unwrap_or(error))?;
        let mut plan =
            Self { by_codec, warnings: cut.iter().map(Error::to_string).collect(), operations: None };
        plan.warnings.extend_from_slice(each!(plan, own => CodecPlan::warnings(own)));
        Ok(plan)
    }

    /// The same plan with one more warning.
    #[must_use]
    pub fn with_warning(mut self, warning: String) -> Self {
        self.warnings.push(warning);
        self
    }

    /// The same plan, with operations whose source is the codec's output.
    #[must_use]
    pub fn with_operations(self, operations: Operations) -> Self {
        Self { operations: Some(Box::new(operations)), ..self }
    }

    /// What follows the codec's output.
    pub fn operations(&self) -> Option<&Operations> {
        self.operations.as_deref()
    }

    /// The codec's own plan, for its kernels.
    pub fn by_codec(&self) -> &ByCodec<'a> {
        &self.by_codec
    }

    pub fn codec(&self) -> Codec {
        each!(self, own => CodecPlan::codec(own))
    }

    pub fn coded_len(&self) -> usize {
        each!(self, own => CodecPlan::coded_len(own))
    }

    pub fn cpu_rate(&self) -> f64 {
        each!(self, own => CodecPlan::cpu_rate(own))
    }

    pub fn output(&self) -> &Output {
        each!(self, own => CodecPlan::output(own))
    }

    /// That of the result: after the operations, if there are any.
    pub fn layout(&self) -> &SurfaceLayout {
        self.operations().map_or(self.output(), |operations| &operations.output).layout()
    }

    pub fn compose(&self) -> Option<&Compose> {
        each!(self, own => CodecPlan::compose(own))
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn decode_components(&self, out: &mut [u8]) -> Outcome {
        each!(self, own => CodecPlan::decode_components(own, out))
    }

    pub fn decode(&self, out: &mut [u8]) -> Outcome {
        let mut outcome = Ok(self.warnings.clone());
        let decode = |out: &mut [u8]| each!(self, own => CodecPlan::decode(own, out));
        let decoded = match self.operations() {
            Some(operations) => operations.run_after(out, decode),
            None => decode(out),
        };
        merge(&mut outcome, &decoded);
        outcome
    }
}
