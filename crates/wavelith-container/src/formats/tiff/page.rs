//! What one directory says: the size and samples of its page, where its tiles are, and its metadata.

use wavelith_core::coding::{Coding, Compression};
use wavelith_core::colour::DeclaredColour;
use wavelith_core::output::Declared;
use wavelith_core::{Error, Result, SampleType, bail, ensure, error};

use super::directory::{Directory, Values};
use super::ndpi;
use super::tones::ToneTags;
use crate::frames::{FrameTable, Located};
use crate::{Metadata, Source, Tones};

const MAX_TILES: u64 = 1 << 31;

pub(super) mod tag {
    pub const NEW_SUBFILE_TYPE: u16 = 254;
    pub const WIDTH: u16 = 256;
    pub const HEIGHT: u16 = 257;
    pub const BITS_PER_SAMPLE: u16 = 258;
    pub const COMPRESSION: u16 = 259;
    pub const PHOTOMETRIC: u16 = 262;
    pub const DESCRIPTION: u16 = 270;
    pub const STRIP_OFFSETS: u16 = 273;
    pub const SAMPLES_PER_PIXEL: u16 = 277;
    pub const ROWS_PER_STRIP: u16 = 278;
    pub const STRIP_BYTE_COUNTS: u16 = 279;
    pub const X_RESOLUTION: u16 = 282;
    pub const Y_RESOLUTION: u16 = 283;
    pub const PLANAR_CONFIGURATION: u16 = 284;
    pub const RESOLUTION_UNIT: u16 = 296;
    pub const PREDICTOR: u16 = 317;
    pub const TILE_WIDTH: u16 = 322;
    pub const TILE_HEIGHT: u16 = 323;
    pub const TILE_OFFSETS: u16 = 324;
    pub const TILE_BYTE_COUNTS: u16 = 325;
    pub const SUB_IFDS: u16 = 330;
    pub const SAMPLE_FORMAT: u16 = 339;
    pub const IMAGE_DEPTH: u16 = 32997;
    pub const ICC_PROFILE: u16 = 34675;
}

const PHOTOMETRIC_RGB: u32 = 2;
const PHOTOMETRIC_YCBCR: u32 = 6;
const PLANAR_SEPARATE: u32 = 2;
const UNIT_CENTIMETRE: u32 = 3;
const FORMAT_UNSIGNED: u32 = 1;
const FORMAT_SIGNED: u32 = 2;
const FORMAT_FLOAT: u32 = 3;
const FORMAT_COMPLEX_INTEGER: u32 = 5;
const FORMAT_COMPLEX_FLOAT: u32 = 6;

fn compression(code: u32) -> Result<Compression> {
    let name = match code {
        33003..=33005 | 34712 => return Ok(Compression::Jpeg2000),
        22610 | 34934 => return Ok(Compression::JpegXr),
        1 => "none",
        2..=4 => "CCITT fax",
        5 => "LZW",
        6 | 7 | 33007 | 34892 => "JPEG",
        8 | 32946 => "Deflate",
        32773 => "PackBits",
        34887 => "LERC",
        34925 => "LZMA",
        34933 => "PNG",
        34926 | 50000 => "Zstandard",
        34927 | 50001 => "WebP",
        50002 | 52546 => "JPEG XL",
        _ => "unknown",
    };
    bail!(Unsupported, "TIFF compression {code} ({name}) is not JPEG 2000 or JPEG XR")
}

/// The tiles or strips of one page.
#[derive(Debug)]
pub(super) struct Tiles {
    pub size: (u32, u32),
    pub tiled: bool,
    pub coding: Coding,
    /// The offsets and the byte counts, or why the page cannot be decoded. The other pages still can.
    pub lists: Result<[Values; 2]>,
    count: usize,
    tones: ToneTags,
}

impl FrameTable for Tiles {
    fn count(&self) -> usize {
        self.count
    }

    fn tones(&self, source: &Source, _: usize) -> Result<Tones> {
        self.tones.tones(source)
    }

    fn noun(&self) -> &'static str {
        if self.tiled { "tile" } else { "strip" }
    }

    fn locate(&self, source: &Source, index: usize) -> Result<Option<Located>> {
        let [offsets, lengths] = self.lists.as_ref().map_err(Error::clone)?;
        match (offsets.get(source, index as u64)?, lengths.get(source, index as u64)?) {
            (0, _) | (_, 0) => Ok(None),
            (offset, len) => Located::at(source, offset, len, self.coding.clone()).map(Some),
        }
    }
}

/// A page's metadata. The long values stay in the file until they are asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct Notes {
    pub vendor: Option<&'static str>,
    pub microns_per_pixel: Option<[f64; 2]>,
    pub description: Option<Values>,
    /// Splits a description into properties, if it has parts.
    pub split_description: Option<fn(&str) -> Properties>,
    icc_profile: Option<Values>,
}

pub(super) type Properties = Vec<(String, String)>;

impl Notes {
    fn read(source: &Source, directory: &Directory) -> Self {
        // Inches are the default unit, and go with made-up resolutions such as 72.
        let is_metric = directory.number(source, tag::RESOLUTION_UNIT) == Ok(Some(UNIT_CENTIMETRE));
        let microns = |tag| Some(1e4 / directory.find(tag).filter(|_| is_metric)?.ratio(source)?);
        Self {
            microns_per_pixel: microns(tag::X_RESOLUTION).zip(microns(tag::Y_RESOLUTION)).map(Into::into),
            description: directory.find(tag::DESCRIPTION),
            icc_profile: directory.find(tag::ICC_PROFILE),
            ..Self::default()
        }
    }

    /// Writers describe a file on its first page, and a whole stack of pages of one size.
    pub fn inherit(&mut self, first: &Self, is_same_size: bool) {
        self.description = self.description.or(first.description);
        if is_same_size {
            self.microns_per_pixel = self.microns_per_pixel.or(first.microns_per_pixel);
            self.icc_profile = self.icc_profile.or(first.icc_profile);
        }
    }

    pub fn metadata(&self, source: &Source) -> Metadata {
        let description = self.description.and_then(|values| values.text(source));
        let mut properties = match (description, self.split_description) {
            (Some(description), Some(split)) => split(&description),
            (Some(description), None) => vec![("description".to_owned(), description)],
            (None, _) => Vec::new(),
        };
        properties.extend(self.vendor.map(|name| ("vendor".to_owned(), name.to_owned())));
        Metadata {
            microns_per_pixel: self.microns_per_pixel,
            icc_profile: self.icc_profile.and_then(|values| values.bytes(source)),
            properties,
            ..Metadata::default()
        }
    }
}

/// What the levels of a pyramid have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pixel {
    samples: u32,
    bits: Option<u32>,
    /// The number of samples if they are stored apart, and else 1.
    pub planes: u32,
}

#[derive(Debug)]
pub(super) struct Page {
    /// Its place in the chain. A SubIFD has that of its parent.
    pub number: usize,
    pub size: (u32, u32),
    /// `None` if the directory is too faulty to tell even the size, which is then given as 1 x 1.
    pub pixel: Option<Pixel>,
    pub tiles: Tiles,
    pub compression_code: u32,
    /// Whether its compression is one that is not read.
    pub is_foreign: bool,
    /// Whether it says that it is a smaller version of another page.
    pub is_reduced: bool,
    pub notes: Notes,
    pub ndpi: Option<ndpi::Tags>,
    /// Its SubIFDs.
    pub children: Vec<Page>,
}

impl Page {
    /// A fault in the directory is kept for the requests that touch this page.
    pub fn read(source: &Source, directory: &Directory, number: usize) -> Self {
        let code = directory.number(source, tag::COMPRESSION).map(|code| code.unwrap_or(1));
        let flags = directory.number(source, tag::NEW_SUBFILE_TYPE).ok().flatten().unwrap_or(0);
        let coding = Coding::default();
        let lists = Err(error!(Corrupt, "it has no tiles"));
        let tones = ToneTags::read(source, directory);
        let mut page = Self {
            number,
            size: (1, 1),
            pixel: None,
            tiles: Tiles { size: (1, 1), tiled: false, coding, lists, count: 1, tones },
            compression_code: code.clone().unwrap_or(0),
            is_foreign: code.as_ref().is_ok_and(|&code| compression(code).is_err()),
            is_reduced: flags & 1 == 1,
            notes: Notes::read(source, directory),
            ndpi: ndpi::Tags::read(source, directory),
            children: Vec::new(),
        };
        let named = |error: Error| error.context(format!("TIFF page {number}"));
        let geometry = page.read_geometry(source, directory).map_err(named);
        let coding = code.and_then(|code| page.read_coding(source, directory, code));
        page.tiles.lists = coding.and(geometry).and_then(|()| page.find_lists(directory).map_err(named));
        page
    }

    fn read_geometry(&mut self, source: &Source, directory: &Directory) -> Result<()> {
        let number = |tag| directory.number(source, tag);
        let side = |tag, name: &str| {
            number(tag)?.filter(|&size| size > 0).ok_or_else(|| error!(Corrupt, "its {name} is missing or 0"))
        };
        let (width, height) = (side(tag::WIDTH, "width")?, side(tag::HEIGHT, "height")?);
        let samples = number(tag::SAMPLES_PER_PIXEL)?.unwrap_or(1).max(1);
        ensure!(samples <= u16::MAX.into(), Corrupt, "a pixel has {samples} samples, and TIFF allows 65535");
        let planes = if number(tag::PLANAR_CONFIGURATION)? == Some(PLANAR_SEPARATE) { samples } else { 1 };
        let tiled = directory.find(tag::TILE_WIDTH).is_some();
        let size = if tiled {
            (side(tag::TILE_WIDTH, "tile width")?, side(tag::TILE_HEIGHT, "tile height")?)
        } else {
            (width, number(tag::ROWS_PER_STRIP)?.filter(|rows| (1..height).contains(rows)).unwrap_or(height))
        };
        let count = u64::from(width.div_ceil(size.0)) * u64::from(height.div_ceil(size.1));
        let count = count.saturating_mul(planes.into());
        ensure!(count <= MAX_TILES, LimitExceeded, "it has {count} tiles, over the limit of {MAX_TILES}");
        self.pixel = Some(Pixel { samples, bits: number(tag::BITS_PER_SAMPLE)?, planes });
        self.size = (width, height);
        self.tiles.size = size;
        self.tiles.tiled = tiled;
        self.tiles.count = count as usize;
        Ok(())
    }

    fn read_coding(&mut self, source: &Source, directory: &Directory, code: u32) -> Result<()> {
        let number = |tag| directory.number(source, tag);
        let compression = compression(code)?;
        for (tag, feature) in [(tag::PREDICTOR, "a predictor"), (tag::IMAGE_DEPTH, "a depth")] {
            ensure!(
                number(tag)?.unwrap_or(1) <= 1,
                Unsupported,
                "TIFF pages with {feature} are not supported"
            );
        }
        let bits = self.pixel.and_then(|pixel| u8::try_from(pixel.bits?).ok());
        // Without the tag, the codestream's own type holds.
        let sample_type = match number(tag::SAMPLE_FORMAT)? {
            Some(format @ (FORMAT_UNSIGNED | FORMAT_SIGNED)) => {
                SampleType::for_depth(bits.unwrap_or(1), format == FORMAT_SIGNED)
            }
            Some(FORMAT_FLOAT) if compression == Compression::Jpeg2000 => {
                bail!(Unsupported, "the TIFF page has floating-point samples, and JPEG 2000 codes integers")
            }
            Some(FORMAT_COMPLEX_INTEGER | FORMAT_COMPLEX_FLOAT) => {
                bail!(Unsupported, "TIFF pages with complex samples are not supported")
            }
            _ => None,
        };
        self.tiles.coding = Coding {
            compression,
            declared: Declared { sample_type, ..Declared::default() },
            ..Coding::default()
        };
        match number(tag::PHOTOMETRIC)? {
            Some(PHOTOMETRIC_RGB) => self.declare_colour(DeclaredColour::Rgb),
            Some(PHOTOMETRIC_YCBCR) => self.declare_colour(DeclaredColour::Ycc),
            _ => {}
        }
        Ok(())
    }

    /// Samples that are stored apart are planes, which have no colours.
    pub fn declare_colour(&mut self, colour: DeclaredColour) {
        if self.pixel.is_some_and(|pixel| pixel.planes == 1) {
            self.tiles.coding.declared.colour = colour;
        }
    }

    fn find_lists(&self, directory: &Directory) -> Result<[Values; 2]> {
        let count = self.tiles.count;
        let list = |for_tiles, for_strips, name: &str| {
            let values = directory.find(for_tiles).or(directory.find(for_strips));
            let values = values.filter(|values| values.count >= count as u64);
            values.ok_or_else(|| error!(Corrupt, "it lists fewer {name} than its {count} tiles or strips"))
        };
        Ok([
            list(tag::TILE_OFFSETS, tag::STRIP_OFFSETS, "offsets")?,
            list(tag::TILE_BYTE_COUNTS, tag::STRIP_BYTE_COUNTS, "byte counts")?,
        ])
    }
}
