//! Output formatting: what must happen to reconstructed values to make them samples.

use bytemuck::{Pod, Zeroable};
use wavelith_core::coding::integer_type;
use wavelith_core::colour::Evidence;
use wavelith_core::output::{Declared, Ycc};
use wavelith_core::{Colour, ColourSpace, DecodeOptions, Result, SampleType, bail, ensure};

use crate::header::{Depth, Format, Header, OutputColour, Plane};

/// Fraction bits under scaled arithmetic.
const SCALE_BITS: u32 = 3;

/// The colour transform to undo in the first channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    /// Each channel stands alone.
    None,
    /// YUV to RGB.
    Rgb,
    /// YUVK to CMYK.
    Cmyk,
}

/// The last step, which works across the first finished channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// There is none.
    None,
    /// Three channels get a shared exponent, which replaces the fourth.
    Rgbe,
    /// YCbCr becomes RGB.
    Ycc(Ycc),
}

/// How one output channel follows from a reconstructed one.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Channel {
    /// The coded channel to start from, after the [`Mix`].
    pub source: u32,
    /// Added first: the level shift and the rounding.
    pub bias: i32,
    /// Then the value is shifted down by this.
    pub down: u32,
    /// Then up by this.
    pub up: u32,
    /// The least value after that.
    pub least: i32,
    /// The greatest.
    pub greatest: i32,
    /// The sample is `((value & keep) ^ flip) - sign`, which can invert it or change its sign's meaning.
    pub keep: i32,
    /// See `keep`.
    pub flip: i32,
    /// See `keep`.
    pub sign: i32,
    /// 16 or 32 if the value stands for a float of so many bits, or else 0.
    pub float_bits: u32,
    /// Bits of mantissa in a value that stands for a 32-bit float.
    pub mantissa_bits: u32,
    /// The bias of its exponent.
    pub exponent_bias: i32,
}

/// The output formatting of one codestream.
#[derive(Clone, Debug)]
pub struct Conversion {
    /// The first step.
    pub mix: Mix,
    /// The second step: one entry for each output channel.
    pub channels: Vec<Channel>,
    /// The third step.
    pub finish: Finish,
    pub(crate) sample_type: SampleType,
}

impl Conversion {
    /// The formatting that the codestream asks for, with channels in RGB(A) or CMYK(A) order.
    pub(crate) fn new(header: &Header) -> Result<Self> {
        let (primary, depth) = (&header.planes[0], header.depth);
        let packed = matches!(depth, Depth::Unsigned(5 | 10) | Depth::Rgb565);
        let rgb = if packed && header.red_blue_swapped { vec![2, 1, 0] } else { vec![0, 1, 2] };
        let (mix, sources) = match (header.colour, primary.format) {
            (_, Format::Channels) => (Mix::None, (0..primary.channels as u32).collect()),
            (OutputColour::Gray, _) | (OutputColour::Channels, Format::Gray) => (Mix::None, vec![0]),
            (OutputColour::Rgb, Format::Gray) => (Mix::None, vec![0; 3]),
            (OutputColour::Rgbe, Format::Gray) => (Mix::None, vec![0; 4]),
            (OutputColour::Rgb, format) if format.is_yuv() => (Mix::Rgb, rgb),
            (OutputColour::Rgbe, format) if format.is_yuv() => (Mix::Rgb, vec![0, 1, 2, 0]),
            (OutputColour::Ycc | OutputColour::Channels, format) if format.is_yuv() => {
                (Mix::None, vec![0, 1, 2])
            }
            (OutputColour::Cmyk, Format::Yuvk) => (Mix::Cmyk, vec![0, 1, 2, 3]),
            (OutputColour::CmykDirect, Format::Yuvk) => (Mix::None, vec![1, 2, 3, 0]),
            (colour, format) => bail!(Unsupported, "{colour:?} output cannot be made from {format:?} data"),
        };
        let rgbe = header.colour == OutputColour::Rgbe && primary.format != Format::Channels;
        ensure!(!rgbe || depth == Depth::Unsigned(8), Corrupt, "an RGBE picture's depth is not 8 bits");

        let channel = |(index, source)| {
            let channel = Channel::new(source, primary, depth, false);
            let level = channel.bias >> channel.down << channel.down;
            match (mix, index) {
                _ if rgbe => Channel { bias: channel.bias - level, greatest: i32::MAX, ..channel },
                (Mix::Cmyk, 0..3) => Channel { bias: channel.bias - level / 2, ..channel },
                (Mix::Cmyk, _) => Channel { bias: channel.bias - level - level / 2, ..channel },
                (_, 0 | 2) if depth == Depth::Rgb565 => {
                    Channel { down: channel.down + 1, greatest: 31, ..channel }
                }
                _ => channel,
            }
        };
        let alpha =
            header.planes.get(1).map(|plane| Channel::new(primary.channels as u32, plane, depth, true));
        let channels = sources.into_iter().enumerate().map(channel).chain(alpha).collect();
        let sample_type = match depth {
            Depth::Bit { .. } | Depth::Rgb565 | Depth::Unsigned(..=8) => SampleType::U8,
            Depth::Unsigned(_) => SampleType::U16,
            Depth::Fixed(16) => SampleType::I16,
            Depth::Fixed(_) => SampleType::I32,
            Depth::Half => SampleType::F16,
            Depth::Float => SampleType::F32,
        };
        Ok(Self { mix, channels, finish: if rgbe { Finish::Rgbe } else { Finish::None }, sample_type })
    }

    /// What the codestream and the enclosing file say of the colours.
    pub(crate) fn colour_evidence(&self, header: &Header, declared: Declared) -> Evidence {
        let space = match header.colour {
            OutputColour::Gray => ColourSpace::Gray,
            OutputColour::Rgb | OutputColour::Rgbe => ColourSpace::Rgb,
            OutputColour::Ycc => ColourSpace::Ycc,
            OutputColour::Cmyk | OutputColour::CmykDirect => ColourSpace::Cmyk,
            OutputColour::Channels => ColourSpace::Unknown,
        };
        Evidence {
            channels: self.channels.len() + 1 - header.planes.len(),
            container: declared.colour,
            header: Some(space),
            // Gray that is repeated for red, green and blue is as surely RGB as what was mixed.
            transformed: self.mix != Mix::None || header.planes[0].format == Format::Gray,
            ..Evidence::default()
        }
    }

    /// Turns YCbCr into RGB if the evidence says so. Returns why the colours may be wrong.
    pub(crate) fn choose_colour(
        &mut self,
        header: &Header,
        options: &DecodeOptions,
        declared: Declared,
    ) -> Result<Option<&'static str>> {
        let decision = self.colour_evidence(header, declared).decide(options.colour)?;
        // One bit is always shown with 1 for white.
        self.channels.iter_mut().for_each(|channel| channel.flip = 0);
        if decision.to_rgb {
            if self.finish != Finish::None || self.sample_type.is_float() {
                ensure!(
                    options.colour != Colour::Ycc,
                    InvalidArgument,
                    "only integer channels can be read as YCbCr"
                );
                return Ok(Some("the samples are YCbCr but not integers, so they are not converted to RGB"));
            }
            let Channel { least, greatest, .. } = self.channels[0];
            self.finish = Finish::Ycc(Ycc { neutral: (least + greatest + 1) / 2, range: (least, greatest) });
        }
        Ok(decision.warning)
    }

    /// Delivers integers with the sign of `wanted`, and at least its size.
    pub(crate) fn deliver_as(&mut self, wanted: SampleType) {
        let own = self.sample_type;
        if own.is_float() || wanted.is_float() {
            return;
        }
        let size = wanted.size().max(own.size()) as u8;
        self.sample_type = integer_type(8 * size, wanted.is_signed()).unwrap_or(own);
        if wanted.is_signed() != own.is_signed() && self.finish == Finish::None {
            for channel in &mut self.channels {
                let bits = u32::from(channel.bits(own));
                let sign = i32::from(wanted.is_signed()) << (bits - 1);
                let keep = (u32::MAX >> (32 - bits)) as i32;
                *channel = Channel { keep, flip: sign, sign, ..*channel };
            }
        }
    }
}

impl Channel {
    fn new(source: u32, plane: &Plane, depth: Depth, interleaved_alpha: bool) -> Self {
        let down = if plane.scaled { SCALE_BITS } else { 0 };
        // jxrlib, and so nearly every program, rounds halves up in interleaved alpha at all depths.
        let halves_up = interleaved_alpha || matches!(depth, Depth::Bit { .. } | Depth::Unsigned(16));
        let bias = if plane.scaled { 3 + i32::from(halves_up) } else { 0 };
        let plain =
            Self { source, bias, down, least: i32::MIN, greatest: i32::MAX, keep: -1, ..Self::zeroed() };
        let unsigned = |bits: u8| Self {
            bias: bias + (1 << (bits - 1) >> plane.shift << down),
            up: plane.shift,
            least: 0,
            greatest: (1 << bits) - 1,
            ..plain
        };
        match depth {
            Depth::Bit { inverted } => Self { least: 0, greatest: 1, flip: inverted.into(), ..plain },
            Depth::Unsigned(bits) => unsigned(bits),
            Depth::Rgb565 => unsigned(6),
            Depth::Fixed(bits) => Self {
                up: plane.shift,
                least: i32::MIN >> (32 - bits),
                greatest: i32::MAX >> (32 - bits),
                ..plain
            },
            Depth::Half => Self { least: -0x7fff, greatest: 0x7fff, float_bits: 16, ..plain },
            Depth::Float => Self {
                float_bits: 32,
                mantissa_bits: plane.shift,
                exponent_bias: plane.exponent_bias.into(),
                ..plain
            },
        }
    }

    /// The bits that a sample uses.
    pub(crate) fn bits(&self, sample_type: SampleType) -> u8 {
        let full = 8 * sample_type.size() as u32;
        (if self.least == 0 { self.greatest.count_ones().min(full) } else { full }) as u8
    }
}
