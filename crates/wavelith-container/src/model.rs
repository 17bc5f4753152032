//! The model that every format is read into.

use std::borrow::Cow;
use std::sync::Arc;

use wavelith_core::output::Declared;
use wavelith_core::{Error, Result, SampleType, ensure};

use crate::placement::Placement;
use crate::{Piece, Rect, Source};

/// Each level of a real pyramid at least halves a side of 32 bits.
pub(crate) const MAX_LEVELS: usize = 64;

/// The kind of file around the codestreams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// One JPEG 2000 or JPEG XR image, bare or in its own file format.
    Plain,
    /// DICOM.
    Dicom,
    /// TIFF or BigTIFF, Aperio SVS included.
    Tiff,
    /// Zeiss CZI.
    Czi,
}

impl Format {
    /// The name for programs, as in Python: `plain`, `dicom`, `tiff` or `czi`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Dicom => "dicom",
            Self::Tiff => "tiff",
            Self::Czi => "czi",
        }
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Plain => "plain",
            Self::Dicom => "DICOM",
            Self::Tiff => "TIFF",
            Self::Czi => "CZI",
        })
    }
}

/// What a container says about its pictures. Decoding applies none of it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// The width and height of a pixel of level 0, in micrometres.
    pub microns_per_pixel: Option<[f64; 2]>,
    /// DICOM's Photometric Interpretation, such as `MONOCHROME2`.
    pub photometric_interpretation: Option<String>,
    /// The container's ICC profile.
    pub icc_profile: Option<Vec<u8>>,
    /// Further facts, as names and values. Both may hold any text from the file.
    pub properties: Vec<(String, String)>,
    /// No slope and intercept, one pair for all frames, or one for each.
    pub(crate) rescales: Vec<[f64; 2]>,
}

impl Metadata {
    /// DICOM's Rescale Slope and Rescale Intercept for a frame.
    pub fn rescale(&self, frame: usize) -> Option<[f64; 2]> {
        self.rescales.get(if self.rescales.len() == 1 { 0 } else { frame }).copied()
    }
}

/// Uncompressed pixels: interleaved, little-endian, row after row.
#[derive(Debug)]
pub struct StoredSamples<'a> {
    /// Exactly the samples.
    pub bytes: Cow<'a, [u8]>,
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// For each channel in RGB(A) order, its place in a stored pixel.
    pub channels: &'static [usize],
    /// The type of every sample.
    pub sample_type: SampleType,
}

/// What is stored for one frame.
#[derive(Debug)]
pub enum Frame<'a> {
    /// Nothing, on purpose: the picture has a gap here.
    Absent,
    /// A codestream.
    Coded(Cow<'a, [u8]>),
    /// The start of a codestream, and why the rest is missing.
    Cut(Cow<'a, [u8]>, Error),
    /// Uncompressed pixels.
    Samples(StoredSamples<'a>),
}

impl<'a> Frame<'a> {
    /// The codestream in a range that a truncated file may hold only a part of, up to `limit` bytes.
    pub(crate) fn coded(source: &Source<'a>, offset: u64, len: u64, limit: u64) -> Result<Self> {
        let bytes = source.read_up_to(offset, len.min(limit))?;
        Ok(match source.check(offset, len) {
            Ok(()) => Self::Coded(bytes),
            Err(error) => Self::Cut(bytes, error),
        })
    }
}

/// A format's way of finding its frames.
pub(crate) trait FrameTable: std::fmt::Debug + Send + Sync {
    fn count(&self) -> usize;

    /// The format's word for a frame.
    fn noun(&self) -> &'static str;

    /// Reads a frame below `count()`. It may stop after `limit` bytes of a codestream.
    fn read<'a>(&self, source: &Source<'a>, index: usize, limit: u64) -> Result<Frame<'a>>;
}

#[derive(Debug)]
struct WholeFile;

impl FrameTable for WholeFile {
    fn count(&self) -> usize {
        1
    }

    fn noun(&self) -> &'static str {
        "frame"
    }

    fn read<'a>(&self, source: &Source<'a>, _: usize, limit: u64) -> Result<Frame<'a>> {
        source.read_up_to(0, limit).map(Frame::Coded)
    }
}

/// One resolution of a picture.
#[derive(Debug)]
pub struct Level {
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) downsample: f64,
    pub(crate) placement: Placement,
    pub(crate) frames: Arc<dyn FrameTable>,
    pub(crate) declared: Declared,
}

impl Level {
    /// Columns.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// Rows.
    pub fn height(&self) -> u32 {
        self.height
    }

    /// How many pixels of level 0 lie along one of this level.
    pub fn downsample(&self) -> f64 {
        self.downsample
    }

    /// The width and height of the largest tile or strip. Without tiles, those of the level.
    pub fn tile_size(&self) -> (u32, u32) {
        self.placement.tile_size().unwrap_or((self.width, self.height))
    }

    /// How many frames can be chosen: the tiles of this TIFF page, or all frames of another file.
    pub fn frames(&self) -> usize {
        self.frames.count()
    }

    /// Whether plane `n` is frame `n` and nothing else.
    #[doc(hidden)]
    pub fn is_untiled(&self) -> bool {
        matches!(self.placement, Placement::Untiled)
    }

    #[doc(hidden)]
    pub fn declared(&self) -> Declared {
        self.declared
    }

    /// Names a frame for a message, as in `tile 3`.
    #[doc(hidden)]
    pub fn name_frame(&self, index: usize) -> String {
        format!("{} {index}", self.frames.noun())
    }

    /// The frames that are placed on this level.
    #[doc(hidden)]
    pub fn placed_frames(&self) -> Box<dyn Iterator<Item = usize> + '_> {
        self.placement.frames(self.frames())
    }

    /// Cuts `window` of a plane, at a resolution halved `reduce` times, into disjoint pieces.
    #[doc(hidden)]
    pub fn cover(&self, plane: usize, window: Rect, reduce: u8) -> Result<Vec<Piece>> {
        self.placement.cover(Rect::sized(0, 0, self.width, self.height), plane, window, reduce)
    }
}

/// A stack of planes of one size and pixel type.
#[derive(Debug)]
pub struct Series {
    /// What the file calls it, such as `scene 1`; may be empty.
    pub name: String,
    /// From the largest to the smallest; never empty.
    pub levels: Vec<Level>,
    /// The number of planes.
    pub planes: usize,
    /// Each plane's coordinates, such as `C=1 Z=4`; empty where planes only have numbers.
    pub plane_names: Vec<String>,
}

/// An open file.
#[derive(Debug)]
pub struct Container<'a> {
    /// Its kind.
    pub format: Format,
    /// Its pictures; never empty.
    pub series: Vec<Series>,
    /// What it says about them.
    pub metadata: Metadata,
    /// Why the file's list of pictures or tiles is incomplete, if it is.
    pub damage: Option<Error>,
    pub(crate) source: Source<'a>,
}

impl<'a> Container<'a> {
    /// A file that is one codestream of this size.
    pub fn plain(source: Source<'a>, width: u32, height: u32) -> Self {
        let level = Level {
            width,
            height,
            downsample: 1.0,
            placement: Placement::Untiled,
            frames: Arc::new(WholeFile),
            declared: Declared::default(),
        };
        let series = Series { name: String::new(), levels: vec![level], planes: 1, plane_names: Vec::new() };
        Self {
            format: Format::Plain,
            series: vec![series],
            metadata: Metadata::default(),
            damage: None,
            source,
        }
    }

    /// Reads a frame of one of this file's levels. It may stop after `limit` bytes of a codestream.
    pub fn read_frame(&self, level: &Level, index: usize, limit: u64) -> Result<Frame<'a>> {
        let (count, noun) = (level.frames(), level.frames.noun());
        ensure!(index < count, Truncated, "it is missing: the file holds only {count} {noun}(s)");
        level.frames.read(&self.source, index, limit)
    }
}
