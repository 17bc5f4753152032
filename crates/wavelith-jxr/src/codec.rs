//! JPEG XR as one of the codecs.

use wavelith_core::coding::{CodecPlan, Compression, Facts, Frame};
use wavelith_core::outcome::Outcome;
use wavelith_core::output::Output;
use wavelith_core::{Codec, DecodeOptions, ImageInfo, Result};

use crate::Plan;

impl<'a> CodecPlan<'a> for Plan<'a> {
    const FACTS: Facts = Facts {
        name: "JPEG XR",
        signatures: &[b"II\xBC", b"WMPHOTO"],
        compressions: &[Compression::JpegXr],
        extensions: &["jxr", "wdp", "hdp"],
    };

    fn info(frame: &Frame) -> Result<ImageInfo> {
        crate::info(&frame.bytes, frame.coding.declared)
    }

    fn new(frame: Frame<'a>, options: &DecodeOptions) -> Result<Self> {
        Plan::new(frame.bytes, options, frame.coding.declared)
    }

    fn codec(&self) -> Codec {
        Codec::JpegXr
    }

    fn coded_len(&self) -> usize {
        self.bytes.len()
    }

    /// Without the entropy decoding, which stays on the CPU unless a batch has many tiles.
    fn cpu_rate(&self) -> f64 {
        500e6
    }

    fn output(&self) -> &Output {
        self.output()
    }

    fn warnings(&self) -> &[String] {
        self.warnings()
    }

    fn decode_components(&self, out: &mut [u8]) -> Outcome {
        self.decode(out)
    }
}
