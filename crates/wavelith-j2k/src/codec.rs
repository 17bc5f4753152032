//! JPEG 2000 as one of the codecs.

use wavelith_core::coding::{CodecPlan, Compression, Facts, Frame};
use wavelith_core::outcome::Outcome;
use wavelith_core::output::Output;
use wavelith_core::pixels::Compose;
use wavelith_core::{Codec, DecodeOptions, ImageInfo, Result};

use crate::{BlockStyle, Plan};

impl<'a> CodecPlan<'a> for Plan<'a> {
    const FACTS: Facts = Facts {
        name: "JPEG 2000",
        signatures: &[b"\0\0\0\x0CjP  \r\n\x87\n", b"\xFF\x4F\xFF\x51"],
        compressions: &[Compression::Jpeg2000],
        extensions: &["jp2", "j2k", "j2c", "jpc", "jpf", "jpx", "jph", "jhc"],
    };

    fn info(frame: &Frame) -> Result<ImageInfo> {
        crate::info(&frame.bytes, frame.coding.declared)
    }

    fn new(frame: Frame<'a>, options: &DecodeOptions) -> Result<Self> {
        Plan::new(frame.bytes, options, frame.coding.declared)
    }

    /// The first band decides.
    fn codec(&self) -> Codec {
        match self.tiles().iter().find_map(|tile| tile.bands().first()) {
            Some(band) if band.style.has(BlockStyle::HT) => Codec::Htj2k,
            _ => Codec::Jpeg2000,
        }
    }

    fn coded_len(&self) -> usize {
        self.bytes().len()
    }

    fn cpu_rate(&self) -> f64 {
        if self.codec() == Codec::Htj2k { 500e6 } else { 70e6 }
    }

    fn output(&self) -> &Output {
        self.output()
    }

    fn compose(&self) -> Option<&Compose> {
        self.compose()
    }

    fn warnings(&self) -> &[String] {
        self.warnings()
    }

    fn decode_components(&self, out: &mut [u8]) -> Outcome {
        self.decode_tiles(out)
    }
}
