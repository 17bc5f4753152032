//! JPEG-LS as one of the codecs.

use std::borrow::Cow;

use wavelith_core::coding::{CodecPlan, Compression, Facts, Frame};
use wavelith_core::outcome::Outcome;
use wavelith_core::output::{Output, Ycc};
use wavelith_core::pixels::{ChannelSource, Compose};
use wavelith_core::{
    ChannelOrder, Codec, DecodeOptions, ErrorKind, ImageInfo, Region, Result, ensure, geometry,
};

use crate::headers::{Headers, Picture, Scan};
use crate::transform::Transform;

/// The most pixels that one bit can stand for.
const LONGEST_RUN: u64 = 1 << 15;
/// The most samples in a line of all components, which is held whole whatever the region.
const MAX_LINE: u64 = 1 << 24;
/// Lenient decoding makes up no more pixels than this.
const MAX_MISSING_PIXELS: u64 = 1 << 28;

/// The requested part of a JPEG-LS image.
pub struct Plan<'a> {
    pub(crate) bytes: Cow<'a, [u8]>,
    pub(crate) picture: Picture,
    pub(crate) scans: Vec<Scan>,
    pub(crate) transform: Option<Transform>,
    /// Counted after the reduction, which keeps every other pixel and row.
    pub(crate) area: Region,
    pub(crate) reduce: u8,
    pub(crate) is_lenient: bool,
    pub(crate) warnings: Vec<String>,
    output: Output,
    compose: Option<Compose>,
}

/// Refuses a picture that its bytes cannot hold down to `rows`, before memory and time are spent on it.
fn check_size(picture: &Picture, rows: u32, coded_len: usize, is_lenient: bool) -> Result<()> {
    let Picture { width, height, components, .. } = *picture;
    let least_bits = u64::from(width).div_ceil(LONGEST_RUN) * u64::from(rows);
    let is_excused = is_lenient && u64::from(width) * u64::from(rows) <= MAX_MISSING_PIXELS;
    ensure!(
        least_bits <= 8 * coded_len as u64 || is_excused,
        Truncated,
        "{coded_len} bytes are too few for a picture of {width}x{height}"
    );
    ensure!(
        u64::from(width) * components as u64 <= MAX_LINE,
        LimitExceeded,
        "a line of {width} pixels in {components} component(s) is over the limit of {MAX_LINE} samples"
    );
    Ok(())
}

fn ycc(precision: u8, is_signed: bool) -> Ycc {
    let half = 1 << (precision - 1);
    if is_signed {
        Ycc { neutral: 0, range: (-half, half - 1) }
    } else {
        Ycc { neutral: half, range: (0, 2 * half - 1) }
    }
}

impl<'a> CodecPlan<'a> for Plan<'a> {
    /// Other segments can come first, as they do in JPEG. [`recognises`](crate::recognises) looks past them.
    const FACTS: Facts = Facts {
        name: "JPEG-LS",
        signatures: &[b"\xFF\xD8\xFF\xF7"],
        compressions: &[Compression::JpegLs],
        extensions: &["jls"],
    };

    fn info(frame: &Frame) -> Result<ImageInfo> {
        let headers = Headers::read(&frame.bytes)?;
        let Picture { width, height, components, precision } = headers.picture;
        let mut info = wavelith_core::info::image(
            Codec::JpegLs,
            width,
            height,
            components,
            headers.picture.sample_type(),
        );
        info.components = vec![wavelith_core::info::component(width, height, precision, false); components];
        if let Ok(scan) = headers.first_scan() {
            info.details.push(match scan.parameters.near {
                0 => ("process", "lossless".to_owned()),
                near => ("process", format!("near-lossless, within {near}")),
            });
            if scan.components.len() > 1 {
                info.details
                    .push(("interleaved", if scan.is_by_sample { "by sample" } else { "by line" }.into()));
            }
            if scan.interval < height {
                info.details.push(("restart interval", format!("{} lines", scan.interval)));
            }
        }
        if let Ok(Some(transform)) = headers.transform() {
            info.details.push(("colour transform", format!("{transform:?}").to_uppercase()));
        }
        headers.colour_evidence(frame.coding.declared.colour).describe(&mut info);
        Ok(info)
    }

    fn new(frame: Frame<'a>, options: &DecodeOptions) -> Result<Self> {
        let mut headers = Headers::read(&frame.bytes)?;
        let (picture, transform) = (headers.picture, headers.transform()?);
        let mut warnings = Vec::new();
        let mut scans = vec![headers.first_scan()?];
        match headers.later_scans(&mut scans) {
            Err(fault) if options.lenient && fault.kind() != ErrorKind::Unsupported => {
                warnings.push(format!("{fault}; the components without a scan are zeros"));
            }
            outcome => outcome?,
        }

        let area = geometry::requested(options, picture.width, picture.height)?;
        let rows = ((area.y + area.height - 1) << options.reduce) + 1;
        check_size(&picture, rows, frame.bytes.len(), options.lenient)?;

        let (mut native, mut to_rgb) = (picture.sample_type(), false);
        if !options.raw {
            let decision = headers.colour_evidence(frame.coding.declared.colour).decide(options.colour)?;
            warnings.extend(decision.warning.map(str::to_owned));
            native = frame.coding.declared.delivered_type(native);
            to_rgb = decision.to_rgb;
        }
        let sizes = vec![(area.width, area.height); picture.components];
        let output = Output::new(native, &sizes, options)?;
        let mut compose = None;
        if to_rgb || output.affine(0).is_some() {
            let planes = DecodeOptions::new().with_max_bytes(u64::MAX).with_order(ChannelOrder::First);
            compose = Some(Compose {
                components: Output::new(native, &sizes, &planes)?,
                sources: (0..picture.components).map(ChannelSource::plain).collect(),
                ycc: to_rgb.then(|| ycc(picture.precision, native.is_signed())),
            });
        }
        Ok(Self {
            bytes: frame.bytes,
            picture,
            scans,
            transform,
            area,
            reduce: options.reduce,
            is_lenient: options.lenient,
            warnings,
            output,
            compose,
        })
    }

    fn codec(&self) -> Codec {
        Codec::JpegLs
    }

    fn coded_len(&self) -> usize {
        self.bytes.len()
    }

    /// The host decodes it in any case.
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
        let output = self.compose.as_ref().map_or(&self.output, |compose| &compose.components);
        crate::picture::decode(self, output, out)
    }
}

impl std::fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan(JPEG-LS, {} bytes to {})", self.bytes.len(), self.output.layout())
    }
}
