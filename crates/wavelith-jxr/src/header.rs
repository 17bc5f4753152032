//! IMAGE_HEADER and IMAGE_PLANE_HEADER.

use wavelith_core::{Result, bail, ensure};

use crate::bits::Bits;
use crate::geometry::{MACROBLOCK, Orientation};
use crate::quantiser::Quantiser;

pub const SIGNATURE: &[u8] = b"WMPHOTO";
/// The most channels in a plane: the standard's tables of model weights end there.
pub const MAX_CHANNELS: usize = 16;
const MAX_SIDE: u32 = 1 << 24;

/// The frequency bands, in the order of a tile's packets.
pub const DC: usize = 0;
/// The 15 other coefficients of the DC values of a macroblock's blocks.
pub const LOWPASS: usize = 1;
/// The 15 other coefficients of each block.
pub const HIGHPASS: usize = 2;
/// Their low bits.
pub const FLEXBITS: usize = 3;
pub const BAND_NAMES: [&str; 4] = ["DC", "lowpass", "highpass", "flexbits"];

/// OUTPUT_CLR_FMT, without the subsampling: output is always at full size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputColour {
    Gray,
    Ycc,
    Cmyk,
    CmykDirect,
    Channels,
    Rgb,
    Rgbe,
}

/// OUTPUT_BITDEPTH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// One bit. It is coded with 1 for white, and raw output has 1 for black if `inverted`.
    Bit {
        inverted: bool,
    },
    Unsigned(u8),
    Fixed(u8),
    Rgb565,
    Half,
    Float,
}

/// INTERNAL_CLR_FMT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Gray,
    Yuv420,
    Yuv422,
    Yuv444,
    Yuvk,
    Channels,
}

impl Format {
    /// Whether the three channels share their flags and patterns.
    pub fn is_yuv(self) -> bool {
        matches!(self, Self::Yuv420 | Self::Yuv422 | Self::Yuv444)
    }

    /// Whether the neighbours' chroma has a say in the direction of prediction.
    pub fn has_chroma(self) -> bool {
        !matches!(self, Self::Gray | Self::Channels)
    }

    /// How many times the columns and the rows of a channel are halved.
    pub fn subsampling(self, channel: usize) -> [usize; 2] {
        match (self, channel) {
            (Self::Yuv420, 1 | 2) => [1, 1],
            (Self::Yuv422, 1 | 2) => [1, 0],
            _ => [0, 0],
        }
    }
}

/// The header of the primary plane or of the interleaved alpha plane.
#[derive(Clone, Debug)]
pub struct Plane {
    pub format: Format,
    pub channels: usize,
    /// Whether samples carry three fraction bits.
    pub scaled: bool,
    /// How many of the four bands are present.
    pub bands: usize,
    /// Where chroma samples lie, in quarters of a pixel from the first luma sample.
    pub centring: [u8; 2],
    /// SHIFT_BITS, or LEN_MANTISSA for floats.
    pub shift: u32,
    pub exponent_bias: i8,
    /// The quantisers of the DC, lowpass and highpass bands, unless each tile has its own.
    pub quantisers: [Option<Quantiser>; 3],
    /// Whether the highpass band's entry in `quantisers` is the lowpass band's.
    pub highpass_inherits: bool,
}

/// What the headers of one codestream say.
#[derive(Clone, Debug)]
pub struct Header {
    /// Whether the overlap filters are those of HD Photo, from before the standard.
    pub legacy: bool,
    pub hard_tiles: bool,
    /// Whether each band of a tile has a packet of its own.
    pub frequency_order: bool,
    pub orientation: Orientation,
    pub has_index: bool,
    /// On how many levels the overlap filter runs.
    pub overlap: u32,
    pub trims_flexbits: bool,
    /// Whether packed formats have blue where the colour transform yields red.
    pub red_blue_swapped: bool,
    pub premultiplied: bool,
    pub colour: OutputColour,
    pub depth: Depth,
    /// The picture's width and height.
    pub size: [usize; 2],
    /// Coded pixels to the left of the picture and above it.
    pub margin: [usize; 2],
    /// On each axis, the first macroblock of every tile and then the number of macroblocks.
    pub tile_edges: [Vec<usize>; 2],
    /// The primary plane, and perhaps alpha.
    pub planes: Vec<Plane>,
}

impl Header {
    /// Reads up to the index table.
    pub fn read(bits: &mut Bits) -> Result<Self> {
        let header = Self::read_fields(bits);
        ensure!(!bits.overran(), Truncated, "the codestream ends inside its header");
        header
    }

    fn read_fields(bits: &mut Bits) -> Result<Self> {
        let signature = [(); 8].map(|()| bits.read(8) as u8);
        ensure!(signature.starts_with(SIGNATURE), Corrupt, "the codestream lacks the JPEG XR signature");
        let version = bits.read(4);
        ensure!(version == 1, Unsupported, "the codestream has the unknown version {version}");
        let (hard_tiles, sub_version) = (bits.flag(), bits.read(3));
        let (tiled, frequency_order) = (bits.flag(), bits.flag());
        let (orientation, has_index) = (Orientation::from_code(bits.read(3)), bits.flag());
        let overlap = bits.read(2);
        ensure!(overlap < 3, Corrupt, "the overlap mode has the reserved value 3");
        let [short, _long_words, windowed, trims_flexbits, _, not_swapped, premultiplied, has_alpha] =
            [(); 8].map(|()| bits.flag());
        let (colour, depth) = (output_colour(bits.read(4))?, depth(bits.read(4))?);

        let size_bits = if short { 16 } else { 32 };
        let last = [(); 2].map(|()| bits.read(size_bits));
        ensure!(last[0].max(last[1]) < MAX_SIDE, LimitExceeded, "a side is over {MAX_SIDE} pixels long");
        let mut size = last.map(|last| last as usize + 1);
        let inner_edges = [(); 2].map(|()| if tiled { bits.read(12) } else { 0 });
        let mut tile_edges = inner_edges.map(|count| {
            let ends = (0..count).scan(0, |end, _| {
                *end += bits.read(size_bits / 2) as usize;
                Some(*end)
            });
            std::iter::once(0).chain(ends).collect::<Vec<_>>()
        });
        let [top, left, bottom, right] = [(); 4].map(|()| if windowed { bits.read(6) as usize } else { 0 });
        for (axis, (before, after)) in [(left, right), (top, bottom)].into_iter().enumerate() {
            let mut coded = before + size[axis] + after;
            if windowed && !coded.is_multiple_of(MACROBLOCK) {
                // Early encoders counted the far margin into the size.
                let inscribed = before == 0 && size[axis].is_multiple_of(MACROBLOCK) && after < size[axis];
                ensure!(inscribed, Corrupt, "the margins do not fill whole macroblocks");
                coded = size[axis];
                size[axis] -= after;
            }
            tile_edges[axis].push(coded.div_ceil(MACROBLOCK));
            let ordered = tile_edges[axis].is_sorted_by(|a, b| a < b);
            ensure!(ordered, Corrupt, "a tile is empty or lies outside the picture");
        }
        let indexed = has_index || (inner_edges == [0, 0] && !frequency_order);
        ensure!(indexed, Corrupt, "the codestream has several packets but no index table");

        let planes = (0..=usize::from(has_alpha)).map(|_| Plane::read(bits, depth));
        let planes = planes.collect::<Result<Vec<_>>>()?;
        if let [primary, alpha] = &planes[..] {
            ensure!(alpha.channels == 1, Corrupt, "the alpha plane has {} channels", alpha.channels);
            ensure!(alpha.bands <= primary.bands, Corrupt, "the alpha plane has more bands than the picture");
        }
        Ok(Self {
            legacy: sub_version == 0 && !hard_tiles,
            hard_tiles,
            frequency_order,
            orientation,
            has_index,
            overlap,
            trims_flexbits,
            red_blue_swapped: !not_swapped,
            premultiplied,
            colour,
            depth,
            size,
            margin: [left, top],
            tile_edges,
            planes,
        })
    }

    /// Tiles in a row and in a column.
    pub fn tiles(&self) -> [usize; 2] {
        self.tile_edges.each_ref().map(|edges| edges.len() - 1)
    }

    /// Macroblocks in a row and in a column.
    pub fn macroblocks(&self) -> [usize; 2] {
        self.tile_edges.each_ref().map(|edges| edges[edges.len() - 1])
    }

    pub fn packets_per_tile(&self) -> usize {
        if self.frequency_order { self.planes[0].bands } else { 1 }
    }
}

fn output_colour(code: u32) -> Result<OutputColour> {
    Ok(match code {
        0 => OutputColour::Gray,
        1..=3 => OutputColour::Ycc,
        4 => OutputColour::Cmyk,
        5 => OutputColour::CmykDirect,
        6 => OutputColour::Channels,
        7 => OutputColour::Rgb,
        8 => OutputColour::Rgbe,
        _ => bail!(Corrupt, "the output colour format has the reserved value {code}"),
    })
}

fn depth(code: u32) -> Result<Depth> {
    Ok(match code {
        0 | 15 => Depth::Bit { inverted: code == 15 },
        1 => Depth::Unsigned(8),
        2 => Depth::Unsigned(16),
        3 => Depth::Fixed(16),
        4 => Depth::Half,
        6 => Depth::Fixed(32),
        7 => Depth::Float,
        8 => Depth::Unsigned(5),
        9 => Depth::Unsigned(10),
        10 => Depth::Rgb565,
        _ => bail!(Corrupt, "the output bit depth has the reserved value {code}"),
    })
}

impl Plane {
    fn read(bits: &mut Bits, depth: Depth) -> Result<Self> {
        let format = match bits.read(3) {
            0 => Format::Gray,
            1 => Format::Yuv420,
            2 => Format::Yuv422,
            3 => Format::Yuv444,
            4 => Format::Yuvk,
            6 => Format::Channels,
            code => bail!(Corrupt, "the internal colour format has the reserved value {code}"),
        };
        let (scaled, dropped) = (bits.flag(), bits.read(4) as usize);
        ensure!(dropped < 4, Corrupt, "the field of present bands has the reserved value {dropped}");
        let bands = 4 - dropped;

        let mut centring = [0; 2];
        if format.is_yuv() {
            // Values past 4 are reserved or mean "unknown".
            centring = [(); 2].map(|()| Some(bits.read(4) as u8 & 7).filter(|&code| code <= 4).unwrap_or(0));
        }
        let channels = match format {
            Format::Gray => 1,
            Format::Yuvk => 4,
            Format::Channels => match bits.read(4) as usize {
                15 => 16 + bits.read(12) as usize,
                last => (last + 1, bits.read(4)).0,
            },
            _ => 3,
        };
        ensure!(channels <= MAX_CHANNELS, Unsupported, "{channels} channels are more than {MAX_CHANNELS}");

        let (shift, most, exponent_bias) = match depth {
            Depth::Unsigned(width @ 16) | Depth::Fixed(width) => (bits.read(8), u32::from(width) - 1, 0),
            Depth::Float => (bits.read(8), f32::MANTISSA_DIGITS - 1, bits.read(8) as i8),
            _ => (0, 0, 0),
        };
        ensure!(shift <= most, Corrupt, "a shift or mantissa of {shift} bits does not fit the samples");

        let (mut quantisers, mut highpass_inherits) = ([None; 3], false);
        for band in 0..bands.min(FLEXBITS) {
            // The standard reserves this bit. In HD Photo it reuses the quantiser of the band below.
            if band > DC && bits.flag() {
                quantisers[band] = quantisers[band - 1];
                highpass_inherits = band == HIGHPASS;
            } else if bits.flag() {
                quantisers[band] = Some(Quantiser::read(bits, channels)?);
            }
        }
        bits.align();
        Ok(Self {
            format,
            channels,
            scaled,
            bands,
            centring,
            shift,
            exponent_bias,
            quantisers,
            highpass_inherits,
        })
    }
}
