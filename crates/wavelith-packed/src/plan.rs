//! Bare samples as one of the codecs.

use std::borrow::Cow;

use wavelith_core::coding::{ByteOrder, CodecPlan, Compression, Facts, Frame};
use wavelith_core::colour::Evidence;
use wavelith_core::outcome::Outcome;
use wavelith_core::output::{Output, Ycc};
use wavelith_core::pixels::{ChannelSource, Compose};
use wavelith_core::{
    ChannelOrder, Codec, ColourSpace, DecodeOptions, Error, ErrorKind, ImageInfo, Result, SampleType,
    SurfaceLayout, ensure, error, geometry, memory,
};

use crate::compression::{self, Reader};
use crate::rows::Request;
use crate::stored::Stored;

/// A row of this many bytes is given memory whatever the limits and the size of the data are.
const SMALL_ROW: u64 = 16 << 20;
/// The bytes by which writers round up the length of their samples.
const MAX_PADDING: u64 = 3;

/// The requested part of a frame of bare samples.
pub struct Plan<'a> {
    bytes: Cow<'a, [u8]>,
    request: Request,
    is_lenient: bool,
    output: Output,
    finish: Finish,
    warnings: Vec<String>,
}

/// How samples of the stored type reach the output.
enum Finish {
    /// They are the output.
    Direct,
    /// By the shared step.
    Composed(Compose),
    /// The shared step takes 32 bits, so 64 are first rounded to `f32`, on the host.
    Narrowed(Box<Narrowing>),
}

struct Narrowing {
    wide: SurfaceLayout,
    compose: Compose,
    /// The plan's output, as it is reached from `f32`.
    output: Output,
}

fn evidence(frame: &Frame, stored: &Stored) -> Evidence {
    let header = match stored.channels {
        1 => Some(ColourSpace::Gray),
        _ => stored.is_bgr.then_some(ColourSpace::Rgb),
    };
    Evidence {
        channels: stored.channels,
        container: frame.coding.declared.colour,
        header,
        subsampled: stored.is_subsampled(),
        ..Evidence::default()
    }
}

fn ycc(stored: &Stored) -> Result<Ycc> {
    let sample = stored.sample_type;
    ensure!(sample.size() < 4 && !sample.is_float(), Unsupported, "{sample} samples cannot be read as YCbCr");
    let half = 1 << (stored.value_bits() - 1);
    Ok(if sample.is_signed() {
        Ycc { neutral: 0, range: (-half, half - 1) }
    } else {
        Ycc { neutral: half, range: (0, 2 * half - 1) }
    })
}

fn with_zeros(fault: &Error) -> String {
    format!("{fault}; the rest are zeros")
}

/// Refuses a size that the bytes cannot fill, before any memory is taken for it. Returns the warnings.
fn check_size(stored: &Stored, coded_len: usize, options: &DecodeOptions) -> Outcome {
    let (width, height) = (stored.width, stored.height);
    let len = stored.byte_len();
    let len =
        len.ok_or_else(|| error!(Truncated, "{coded_len} bytes cannot hold {width}x{height} pixels"))?;
    let row_len = stored.row_bits() / 8;
    let is_compressed = stored.compression != Compression::None;
    let most = match stored.byte_order {
        ByteOrder::SwappedPairs => coded_len as u64 & !1,
        _ => (coded_len as u64).saturating_mul(compression::greatest_ratio(stored.compression)),
    };
    let mut warnings = Vec::new();
    if most < len {
        let short = if is_compressed {
            let codec = compression::codec(stored.compression);
            error!(Truncated, "{coded_len} bytes of {codec} data cannot hold the {len} bytes of its pixels")
        } else {
            error!(Truncated, "it holds {most} of the {len} bytes of its pixels")
        };
        if !options.lenient || row_len > most.max(SMALL_ROW) {
            return Err(short);
        }
        // Decompressing tells where the data ends.
        warnings.extend((!is_compressed).then(|| with_zeros(&short)));
    }
    ensure!(
        !is_compressed || row_len <= options.max_bytes.max(SMALL_ROW),
        LimitExceeded,
        "one stored row takes {row_len} bytes, over the limit of {}",
        options.max_bytes
    );
    Ok(warnings)
}

impl<'a> CodecPlan<'a> for Plan<'a> {
    const FACTS: Facts =
        Facts { name: "uncompressed", signatures: &[], compressions: compression::ALL, extensions: &[] };

    fn info(frame: &Frame) -> Result<ImageInfo> {
        let stored = Stored::new(&frame.coding)?;
        let (width, height, sample) = (stored.width, stored.height, stored.sample_type);
        let codec = compression::codec(stored.compression);
        let mut info = wavelith_core::info::image(codec, width, height, stored.channels, sample);
        let component =
            wavelith_core::info::component(width, height, stored.value_bits(), sample.is_signed());
        info.components = vec![component; stored.channels];
        evidence(frame, &stored).describe(&mut info);
        Ok(info)
    }

    fn new(frame: Frame<'a>, options: &DecodeOptions) -> Result<Self> {
        let stored = Stored::new(&frame.coding)?;
        stored.check()?;
        let area = geometry::requested(options, stored.width, stored.height)?;
        let sizes = vec![(area.width, area.height); stored.channels];
        let output = Output::new(stored.sample_type, &sizes, options)?;
        let warnings = check_size(&stored, frame.bytes.len(), options)?;

        let to_rgb = !options.raw && evidence(&frame, &stored).decide(options.colour)?.to_rgb;
        let ycc = to_rgb.then(|| ycc(&stored)).transpose()?;
        let order = if stored.is_planar { ChannelOrder::First } else { ChannelOrder::Last };
        let as_stored = DecodeOptions::new().with_max_bytes(u64::MAX).with_order(order);
        let components = Output::new(stored.sample_type, &sizes, &as_stored)?;
        let compose = |components| {
            let sources = (0..stored.channels).map(ChannelSource::plain).collect();
            Compose { components, sources, ycc }
        };
        let is_converted = to_rgb || output.affine(0).is_some();
        let is_reordered =
            stored.channels > 1 && output.layout().channels() != components.layout().channels();
        let finish = match stored.sample_type.size() {
            8 if is_converted => Finish::Narrowed(Box::new(Narrowing {
                wide: components.layout().clone(),
                compose: compose(Output::new(SampleType::F32, &sizes, &as_stored)?),
                output: Output::new(SampleType::F32, &sizes, options)?,
            })),
            ..8 if is_converted || is_reordered => Finish::Composed(compose(components)),
            _ => Finish::Direct,
        };
        let request = Request { stored, area, reduce: options.reduce };
        Ok(Self { bytes: frame.bytes, request, is_lenient: options.lenient, output, finish, warnings })
    }

    fn codec(&self) -> Codec {
        compression::codec(self.request.stored.compression)
    }

    fn coded_len(&self) -> usize {
        self.bytes.len()
    }

    /// The host unpacks the samples in any case.
    fn cpu_rate(&self) -> f64 {
        f64::INFINITY
    }

    fn output(&self) -> &Output {
        &self.output
    }

    fn compose(&self) -> Option<&Compose> {
        match &self.finish {
            Finish::Composed(compose) => Some(compose),
            Finish::Direct | Finish::Narrowed(_) => None,
        }
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn decode_components(&self, out: &mut [u8]) -> Outcome {
        match &self.finish {
            Finish::Direct => self.unpack(self.output.layout(), out),
            Finish::Composed(compose) => self.unpack(compose.components.layout(), out),
            Finish::Narrowed(narrowing) => {
                let mut wide: Vec<u64> = memory::zeroed(narrowing.wide.byte_len() / 8)?;
                let warnings = self.unpack(&narrowing.wide, bytemuck::cast_slice_mut(&mut wide))?;
                let mut narrow = Vec::new();
                memory::reserve(&mut narrow, wide.len())?;
                narrow.extend(wide.into_iter().map(|bits| match self.output.native() {
                    SampleType::F64 => f64::from_bits(bits) as f32,
                    SampleType::I64 => bits as i64 as f32,
                    _ => bits as f32,
                }));
                narrowing.compose.run(bytemuck::cast_slice(&narrow), &narrowing.output, out)?;
                Ok(warnings)
            }
        }
    }
}

impl Plan<'_> {
    /// The warning for data that holds so many bytes more than its pixels, unless writers leave such.
    fn overrun(&self, surplus: u64) -> Option<String> {
        let stored = &self.request.stored;
        // A last strip may have the rows of a whole one. DICOM has no strips.
        let odd = match stored.compression {
            Compression::Rle | Compression::BareDeflate => surplus,
            _ => surplus % stored.row_bits().div_ceil(8).max(1),
        };
        (odd > MAX_PADDING).then(|| {
            format!(
                "the {} data holds {surplus} bytes more than its pixels, which may be wrong",
                self.codec()
            )
        })
    }

    /// Fills `out` with samples of the stored type.
    fn unpack(&self, layout: &SurfaceLayout, out: &mut [u8]) -> Outcome {
        let len = layout.byte_len();
        ensure!(out.len() == len, InvalidArgument, "the output takes {len} bytes, not {}", out.len());
        let bytes = compression::in_order(&self.request.stored, &self.bytes)?;
        let mut reader = Reader::new(&self.request.stored, &bytes, self.request.bytes(0))?;
        self.request.copy(&mut reader, layout, out)?;
        match reader.finish() {
            Ok(surplus) => Ok(self.warnings.iter().cloned().chain(self.overrun(surplus)).collect()),
            Err(fault) if self.is_lenient && fault.kind() == ErrorKind::Truncated => {
                Ok(vec![with_zeros(&fault)])
            }
            Err(fault) if self.is_lenient => Ok(vec![format!("{fault}; pixels may be wrong or zeros")]),
            Err(fault) => Err(fault),
        }
    }
}

impl std::fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan({} bytes, {}, to {})", self.bytes.len(), self.codec(), self.output.layout())
    }
}
