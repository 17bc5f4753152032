//! What one directory says: the size and samples of its page, where its tiles are, and its metadata.

use std::sync::Arc;

use wavelith_core::coding::Compression;
use wavelith_core::colour::DeclaredColour;
use wavelith_core::{Error, Result, ensure, error};

use super::directory::{Directory, Values};
use super::geo::GeoTags;
use super::tiles::{Lists, Tiles};
use super::tones::ToneTags;
use super::{coding, ndpi};
use crate::fields::spacing;
use crate::frames::FrameTable;
use crate::{Metadata, Source};

pub(super) const MAX_TILES: u64 = 1 << 31;

pub(super) mod tag {
    pub const NEW_SUBFILE_TYPE: u16 = 254;
    pub const WIDTH: u16 = 256;
    pub const HEIGHT: u16 = 257;
    pub const BITS_PER_SAMPLE: u16 = 258;
    pub const COMPRESSION: u16 = 259;
    pub const PHOTOMETRIC: u16 = 262;
    pub const FILL_ORDER: u16 = 266;
    pub const DESCRIPTION: u16 = 270;
    pub const STRIP_OFFSETS: u16 = 273;
    pub const ORIENTATION: u16 = 274;
    pub const SAMPLES_PER_PIXEL: u16 = 277;
    pub const ROWS_PER_STRIP: u16 = 278;
    pub const STRIP_BYTE_COUNTS: u16 = 279;
    pub const X_RESOLUTION: u16 = 282;
    pub const Y_RESOLUTION: u16 = 283;
    pub const PLANAR_CONFIGURATION: u16 = 284;
    pub const PAGE_NAME: u16 = 285;
    pub const RESOLUTION_UNIT: u16 = 296;
    pub const SOFTWARE: u16 = 305;
    pub const PREDICTOR: u16 = 317;
    pub const TILE_WIDTH: u16 = 322;
    pub const TILE_HEIGHT: u16 = 323;
    pub const TILE_OFFSETS: u16 = 324;
    pub const TILE_BYTE_COUNTS: u16 = 325;
    pub const SUB_IFDS: u16 = 330;
    pub const SAMPLE_FORMAT: u16 = 339;
    pub const JPEG_TABLES: u16 = 347;
    pub const YCBCR_SUBSAMPLING: u16 = 530;
    pub const IMAGE_DEPTH: u16 = 32997;
    pub const ICC_PROFILE: u16 = 34675;
    pub const NO_DATA: u16 = 42113;
}

const PLANAR_SEPARATE: u32 = 2;
const UNIT_INCH: u32 = 2;
const UNIT_CENTIMETRE: u32 = 3;
/// Inches are the default unit, and go with made-up resolutions such as 72 or 300.
const MAX_EVERYDAY_DPI: f64 = 1200.0;

/// A page's metadata. The long values stay in the file until they are asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct Notes {
    pub vendor: Option<&'static str>,
    pub microns_per_pixel: Option<[f64; 2]>,
    /// The distance of slices.
    pub slice_microns: Option<f64>,
    /// The width and height of a pixel in the unit of the resolution tags, whichever that is.
    pub pixel_size: Option<[f64; 2]>,
    pub description: Option<Values>,
    /// Splits a description into properties, if it has parts.
    pub split_description: Option<fn(&str) -> Properties>,
    /// Those from a vendor's own tags.
    pub properties: Properties,
    icc_profile: Option<Values>,
    geo: Option<GeoTags>,
}

pub(super) type Properties = Vec<(String, String)>;

impl Notes {
    fn read(source: &Source, directory: &Directory) -> Self {
        let per_unit = |tag| directory.find(tag)?.ratio(source);
        let resolution = per_unit(tag::X_RESOLUTION).zip(per_unit(tag::Y_RESOLUTION)).map(<[f64; 2]>::from);
        let is_fine = resolution.is_some_and(|both| both.iter().all(|&pixels| pixels > MAX_EVERYDAY_DPI));
        let unit_microns = match directory.number(source, tag::RESOLUTION_UNIT) {
            Ok(Some(UNIT_CENTIMETRE)) => Some(1e4),
            Ok(Some(UNIT_INCH) | None) if is_fine => Some(25_400.0),
            _ => None,
        };
        Self {
            microns_per_pixel: resolution
                .zip(unit_microns)
                .map(|(both, unit)| both.map(|pixels| unit / pixels)),
            pixel_size: resolution.map(|both| both.map(f64::recip)),
            description: directory.find(tag::DESCRIPTION),
            icc_profile: directory.find(tag::ICC_PROFILE),
            geo: GeoTags::find(directory),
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
        properties.extend(self.properties.iter().cloned());
        properties.extend(self.vendor.map(|name| ("vendor".to_owned(), name.to_owned())));
        Metadata {
            microns_per_pixel: self.microns_per_pixel,
            spacing: spacing(self.microns_per_pixel, self.slice_microns),
            icc_profile: self.icc_profile.and_then(|values| values.bytes(source)),
            properties,
            ..self.geo.as_ref().map(|tags| tags.place(source)).unwrap_or_default().metadata()
        }
    }
}

/// What the levels of a pyramid have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pixel {
    pub samples: u32,
    pub bits: Option<u32>,
    /// The number of samples if they are stored apart, and else 1.
    pub planes: u32,
}

/// Which pictures of a file come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// JPEG 2000 and JPEG XR, whose numbers are promised. A page whose compression cannot be told keeps its
    /// place among them, or another picture would be taken for it.
    Wavelet,
    Other,
    /// It is not what a user means by the file, as a label or a focal plane off the centre.
    Aside,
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
    /// Pictures are numbered by this, and then in the order of their pages.
    pub rank: Rank,
    /// `label`, `macro` or `thumbnail`, or a vendor's word for another picture that is not the slide.
    pub role: Option<&'static str>,
    /// A level's downsampling, where its size only gives that roughly.
    pub downsample: Option<f64>,
    /// The size and the table of the frames that a vendor cuts the only strip into.
    pub parts: Option<((u32, u32), Arc<dyn FrameTable>)>,
    pub subfile_type: u32,
    /// Whether it says that it is a smaller version of another page.
    pub is_reduced: bool,
    /// Whether it has a description or a name of its own.
    pub is_titled: bool,
    pub notes: Notes,
    pub software: Option<Values>,
    pub ndpi: Option<ndpi::Tags>,
    /// Its SubIFDs.
    pub children: Vec<Page>,
}

impl Page {
    /// A fault in the directory is kept for the requests that touch this page.
    pub fn read(source: &Source, directory: &Directory, number: usize) -> Self {
        let code = directory.number(source, tag::COMPRESSION).map(|code| code.unwrap_or(1));
        let flags = directory.number(source, tag::NEW_SUBFILE_TYPE).ok().flatten().unwrap_or(0);
        let compression = code.clone().and_then(coding::compression);
        let is_wavelet = matches!(compression, Ok(Compression::Jpeg2000 | Compression::JpegXr));
        let mut page = Self {
            number,
            size: (1, 1),
            pixel: None,
            tiles: Tiles::new((1, 1), (1, 1), false, 1, ToneTags::read(source, directory)),
            rank: if is_wavelet || code.is_err() { Rank::Wavelet } else { Rank::Other },
            compression_code: code.unwrap_or(0),
            role: None,
            downsample: None,
            parts: None,
            subfile_type: flags,
            is_reduced: flags & 1 == 1,
            is_titled: directory.find(tag::DESCRIPTION).or(directory.find(tag::PAGE_NAME)).is_some(),
            notes: Notes::read(source, directory),
            software: directory.find(tag::SOFTWARE),
            ndpi: ndpi::Tags::read(source, directory),
            children: Vec::new(),
        };
        let named = |error: Error| error.context(format!("TIFF page {number}"));
        let pixel = page.read_geometry(source, directory).map_err(named);
        page.tiles.lists = compression.and_then(|compression| {
            page.tiles.coding = coding::read(source, directory, compression, pixel?, page.tiles.size)?;
            Lists::find(source, directory, &page.tiles).map_err(named)
        });
        if let Some(values) = directory.find(tag::NO_DATA) {
            page.tiles.set_no_data(source, &values.start_of_text(source, 64));
        }
        page
    }

    fn read_geometry(&mut self, source: &Source, directory: &Directory) -> Result<Pixel> {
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
        let tiles = Tiles::new((width, height), size, tiled, planes, self.tiles.tones.clone());
        let count = tiles.count() as u64;
        ensure!(count <= MAX_TILES, LimitExceeded, "it has {count} tiles, over the limit of {MAX_TILES}");
        let pixel = Pixel { samples, bits: number(tag::BITS_PER_SAMPLE)?, planes };
        self.pixel = Some(pixel);
        self.size = (width, height);
        self.tiles = tiles;
        self.tiles.stated = coding::stated(source, directory, pixel, size).ok();
        Ok(pixel)
    }

    /// Samples that are stored apart are planes, which have no colours.
    pub fn declare_colour(&mut self, colour: DeclaredColour) {
        if self.pixel.is_some_and(|pixel| pixel.planes == 1) {
            self.tiles.coding.declared.colour = colour;
        }
    }

    /// Lists it after the pictures that the file is about, unless its number is promised.
    pub fn set_aside(&mut self) {
        if self.rank == Rank::Other {
            self.rank = Rank::Aside;
        }
    }

    pub fn set_role(&mut self, role: &'static str) {
        self.role = Some(role);
        self.set_aside();
    }

    /// The start of its description, in lower case.
    pub fn title(&self, source: &Source) -> String {
        self.notes
            .description
            .map(|values| values.start_of_text(source, 256).to_lowercase())
            .unwrap_or_default()
    }
}
