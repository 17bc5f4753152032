//! Frames that are only samples, whose container gives their layout. Internal: use the `wavelith` crate.
//!
//! The codec copies the requested samples in their own type. Channel order, colour and conversion are
//! left to [`Compose`], so on a GPU they happen after the upload.
#![forbid(unsafe_code)]

use std::borrow::Cow;

use wavelith_core::coding::{CodecPlan, Compression, Facts, Frame, SampleLayout};
use wavelith_core::colour::Evidence;
use wavelith_core::outcome::Outcome;
use wavelith_core::output::{Output, Ycc};
use wavelith_core::pixels::{ChannelSource, Compose};
use wavelith_core::{
    Codec, ColourSpace, ComponentInfo, DecodeOptions, ImageInfo, Region, Result, SampleType, ensure, error,
    geometry,
};

/// The requested part of a frame of bare samples.
pub struct Plan<'a> {
    bytes: Cow<'a, [u8]>,
    stored: SampleLayout,
    /// Counted after the reduction, which keeps every other pixel and row.
    area: Region,
    reduce: u8,
    output: Output,
    compose: Option<Compose>,
    warnings: Vec<String>,
}

fn layout_of(frame: &Frame) -> Result<SampleLayout> {
    frame
        .coding
        .samples
        .ok_or_else(|| error!(Corrupt, "the container does not say how the samples are laid out"))
}

fn evidence(frame: &Frame, stored: &SampleLayout) -> Evidence {
    let header = match stored.channels {
        1 => Some(ColourSpace::Gray),
        _ => stored.is_bgr.then_some(ColourSpace::Rgb),
    };
    Evidence {
        channels: stored.channels,
        container: frame.coding.declared.colour,
        header,
        ..Evidence::default()
    }
}

fn ycc(sample: SampleType) -> Result<Ycc> {
    ensure!(sample.size() < 4 && !sample.is_float(), Unsupported, "{sample} samples cannot be read as YCbCr");
    let half = 1 << (8 * sample.size() - 1);
    Ok(if sample.is_signed() {
        Ycc { neutral: 0, range: (-half, half - 1) }
    } else {
        Ycc { neutral: half, range: (0, 2 * half - 1) }
    })
}

impl<'a> CodecPlan<'a> for Plan<'a> {
    const FACTS: Facts =
        Facts { name: "uncompressed", signatures: &[], compressions: &[Compression::None], extensions: &[] };

    fn info(frame: &Frame) -> Result<ImageInfo> {
        let stored = layout_of(frame)?;
        let SampleLayout { width, height, channels, sample_type, .. } = stored;
        let mut info = ImageInfo::new(Codec::Uncompressed, width, height, channels, sample_type);
        let bits = 8 * sample_type.size() as u8;
        info.components = vec![ComponentInfo::new(width, height, bits, sample_type.is_signed()); channels];
        evidence(frame, &stored).describe(&mut info);
        Ok(info)
    }

    fn new(frame: Frame<'a>, options: &DecodeOptions) -> Result<Self> {
        let stored = layout_of(&frame)?;
        let area = geometry::requested(options, stored.width, stored.height)?;
        let sizes = vec![(area.width, area.height); stored.channels];
        let output = Output::new(stored.sample_type, &sizes, options)?;

        let mut warnings = Vec::new();
        let pixel_len = (stored.channels * stored.sample_type.size()) as u64;
        let len = (u64::from(stored.width) * u64::from(stored.height)).saturating_mul(pixel_len);
        if (frame.bytes.len() as u64) < len {
            let short = error!(Truncated, "it holds {} of the {len} bytes of its pixels", frame.bytes.len());
            if !options.lenient {
                return Err(short);
            }
            warnings.push(format!("{short}; the rest are zeros"));
        }

        let to_rgb = !options.raw && evidence(&frame, &stored).decide(options.colour)?.to_rgb;
        let components =
            Output::new(stored.sample_type, &sizes, &DecodeOptions::new().with_max_bytes(u64::MAX))?;
        let is_direct = !to_rgb
            && !stored.is_bgr
            && output.affine(0).is_none()
            && output.layout().channels() == components.layout().channels();
        let source =
            |channel| ChannelSource::plain(if stored.is_bgr && channel < 3 { 2 - channel } else { channel });
        let ycc = to_rgb.then(|| ycc(stored.sample_type)).transpose()?;
        let compose = (!is_direct).then(|| Compose {
            components,
            sources: (0..stored.channels).map(source).collect(),
            ycc,
        });
        Ok(Self { bytes: frame.bytes, stored, area, reduce: options.reduce, output, compose, warnings })
    }

    fn codec(&self) -> Codec {
        Codec::Uncompressed
    }

    fn coded_len(&self) -> usize {
        self.bytes.len()
    }

    /// The host copies the samples in any case.
    fn cpu_rate(&self) -> f64 {
        f64::INFINITY
    }

    fn output(&self) -> &Output {
        &self.output
    }

    fn compose(&self) -> Option<&Compose> {
        self.compose.as_ref()
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn decode_components(&self, out: &mut [u8]) -> Outcome {
        let Region { x, y, width, height, .. } = self.area;
        let pixel_len = self.stored.channels * self.stored.sample_type.size();
        let row_len = width as usize * pixel_len;
        let len = row_len * height as usize;
        ensure!(out.len() == len, InvalidArgument, "the output takes {len} bytes, not {}", out.len());
        for (row, y) in out.chunks_exact_mut(row_len).zip(y as usize..) {
            let first = (y * self.stored.width as usize + x as usize) << self.reduce;
            let stored = self.bytes.get(first.saturating_mul(pixel_len)..).unwrap_or_default();
            if self.reduce == 0 {
                copy_or_zero(stored, row);
                continue;
            }
            let mut pixels = stored.chunks(pixel_len << self.reduce);
            row.chunks_exact_mut(pixel_len)
                .for_each(|pixel| copy_or_zero(pixels.next().unwrap_or_default(), pixel));
        }
        Ok(self.warnings.clone())
    }
}

/// Fills `to` from the start of `from`, and with zeros where that is too short.
fn copy_or_zero(from: &[u8], to: &mut [u8]) {
    let (copied, rest) = to.split_at_mut(from.len().min(to.len()));
    copied.copy_from_slice(&from[..copied.len()]);
    rest.fill(0);
}

impl std::fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan({} bytes of samples to {})", self.bytes.len(), self.output.layout())
    }
}
