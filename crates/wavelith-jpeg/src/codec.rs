//! JPEG as one of the codecs.

use wavelith_core::coding::{CodecPlan, Compression, Facts, Frame};
use wavelith_core::outcome::Outcome;
use wavelith_core::output::Output;
use wavelith_core::{Codec, DecodeOptions, ImageInfo, Result};

use crate::{Plan, Process};

impl<'a> CodecPlan<'a> for Plan<'a> {
    const FACTS: Facts = Facts {
        name: "JPEG",
        signatures: &[b"\xFF\xD8\xFF"],
        compressions: &[Compression::Jpeg],
        extensions: &["jpg", "jpeg", "jpe", "jfif"],
    };

    fn info(frame: &Frame) -> Result<ImageInfo> {
        crate::info::info(&frame.bytes, &frame.coding)
    }

    fn new(frame: Frame<'a>, options: &DecodeOptions) -> Result<Self> {
        Plan::new(frame.bytes, frame.coding.tables, options, frame.coding.declared)
    }

    fn codec(&self) -> Codec {
        Codec::Jpeg
    }

    fn coded_len(&self) -> usize {
        self.scans().iter().map(|scan| scan.data.len()).sum()
    }

    fn cpu_rate(&self) -> f64 {
        if self.frame().process == Process::Lossless { 1.2e9 } else { 2e9 }
    }

    fn output(&self) -> &Output {
        self.output()
    }

    fn warnings(&self) -> &[String] {
        self.warnings()
    }

    fn decode_components(&self, out: &mut [u8]) -> Outcome {
        crate::cpu::decode(self, out)
    }
}
