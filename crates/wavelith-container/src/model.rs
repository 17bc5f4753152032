//! The model that every format is read into.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use wavelith_core::coding::Frame;
use wavelith_core::{Error, ErrorKind, Result, SampleType, ensure};

use crate::frames::{FrameTable, Located, WholeFile};
use crate::geo::{self, GeoKeys};
use crate::placement::{self, Placement};
use crate::source::read_once;
use crate::{Piece, Rect, Source, StoredFrame, Tones, Wanted, strictly};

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

/// What a container says about a series. Decoding applies none of it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// The width and height of a pixel of level 0, in micrometres.
    pub microns_per_pixel: Option<[f64; 2]>,
    /// The width and height of a pixel of level 0, and the distance of slices if that is known, in millimetres.
    pub spacing: Option<Vec<f64>>,
    /// The rows of the matrix that takes (column, row, slice, 1) to the centre of that voxel in DICOM's
    /// patient coordinates: millimetres to the left, the back and the head.
    pub affine: Option<[[f64; 4]; 4]>,
    /// The centre and width of each window of the first plane, in rescaled values.
    pub windows: Vec<[f64; 2]>,
    /// The coordinate reference system on the earth, such as `EPSG:32631`, if it has an EPSG code.
    pub crs: Option<String>,
    /// `[a, b, c, d, e, f]`, as in rasterio: the top left corner of a pixel of level 0 lies at
    /// `x = a * column + b * row + c` and `y = d * column + e * row + f`, east and north in that system.
    pub transform: Option<[f64; 6]>,
    /// The system as GeoTIFF defines it, with a code or without.
    #[doc(hidden)]
    pub geo_keys: Option<GeoKeys>,
    /// DICOM's Photometric Interpretation, such as `MONOCHROME2`.
    pub photometric_interpretation: Option<String>,
    /// The container's ICC profile.
    pub icc_profile: Option<Vec<u8>>,
    /// Further facts, as names and values. Both may hold any text from the file.
    pub properties: Vec<(String, String)>,
    /// What each index of the axis `C` is called. Empty if the file does not say.
    pub(crate) channel_names: Vec<String>,
    /// No slope and intercept, one pair for all frames, or one for each.
    pub(crate) rescales: Vec<[f64; 2]>,
}

impl Metadata {
    /// DICOM's Rescale Slope and Rescale Intercept for a frame.
    pub fn rescale(&self, frame: usize) -> Option<[f64; 2]> {
        self.rescales.get(if self.rescales.len() == 1 { 0 } else { frame }).copied()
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
}

/// How a level's frames lie on its planes. Unlike [`Level`], users do not see it.
#[derive(Clone, Copy, Debug)]
pub struct Tiling<'l>(pub &'l Level);

impl<'l> Tiling<'l> {
    /// Whether plane `n` is frame `n` and nothing else.
    pub fn is_untiled(self) -> bool {
        matches!(self.0.placement, Placement::Untiled)
    }

    /// The channels and type of the samples according to the container, even if no frame can be read.
    pub fn stated_pixel(self) -> Option<(usize, SampleType)> {
        self.0.frames.stated().map(|stated| (stated.channels, stated.sample_type))
    }

    /// Names a frame for a message, as in `tile 3`.
    pub fn name_frame(self, index: usize) -> String {
        format!("{} {index}", self.0.frames.noun())
    }

    /// The frames that are placed on this level, from the one that is likeliest to be there.
    pub fn placed_frames(self) -> Box<dyn Iterator<Item = usize> + 'l> {
        self.0.placement.frames(self.0.frames.first_present(), self.0.frames())
    }

    /// How many rows of a frame lie above the first that the level keeps when it is halved `reduce` times.
    pub fn rows_above_kept(self, frame: usize, reduce: u8) -> u32 {
        let Placement::Grid(width, height) = self.0.placement else { return 0 };
        let row = frame / self.0.width.div_ceil(width) as usize % self.0.height.div_ceil(height) as usize;
        (row as u32 * height).wrapping_neg() & !u32::MAX.unbounded_shl(reduce.into())
    }

    /// Cuts `window` of a plane, at a resolution halved `reduce` times, into disjoint pieces.
    ///
    /// `measure` reads a frame's size from its codestream. It is asked only where the format lets a
    /// frame be smaller than its place, and what such a frame lacks is a gap.
    pub fn cover(
        self,
        plane: usize,
        window: Rect,
        reduce: u8,
        measure: impl Fn(usize) -> Option<(u32, u32)>,
    ) -> Result<Vec<Piece>> {
        let mut pieces =
            self.0.placement.cover(Rect::sized(0, 0, self.0.width, self.0.height), plane, window, reduce)?;
        placement::trim(&mut pieces, |frame| {
            let (width, height) = self.0.frames.short_size(frame, &|| measure(frame))?;
            Some(Rect::sized(0, 0, width, height).reduced(reduce))
        })?;
        Ok(pieces)
    }
}

type Describe = Box<dyn Fn(&Source) -> Metadata + Send + Sync>;

/// The names of the series that accompany a slide.
pub(crate) const ASSOCIATED: [&str; 3] = ["label", "macro", "thumbnail"];

/// Under which of the two numberings a [`Series`] can be chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listed {
    /// As a series and as a scene.
    Both,
    /// It accompanies a scene or is a part of one, as a label or a page of OME-TIFF.
    AsSeries,
    /// It is put together from other series. Such ones come after all others.
    AsScene,
}

/// A stack of planes of one size and pixel type.
pub struct Series {
    /// What the file calls it, such as `scene 1`; may be empty.
    pub name: String,
    /// From the largest to the smallest; never empty.
    pub levels: Vec<Level>,
    /// The number of planes.
    pub planes: usize,
    /// Each plane's coordinates, such as `C=1 Z=4`; empty where planes only have numbers.
    pub plane_names: Vec<String>,
    /// The letters and lengths of the axes that the planes run through, slowest first.
    axes: Vec<(char, usize)>,
    pub(crate) listed: Listed,
    /// The warning for those who read it without having chosen it, if it is only a part of a scene.
    pub partial: Option<String>,
    /// What is irregular about its planes as a stack, such as uneven slices.
    pub warnings: Vec<String>,
    /// The series that it is a label or overview of, where a container may hold several slides.
    pub(crate) owner: Option<usize>,
    /// For one that is only a scene: the series that holds the first of its planes that the file has.
    pub first_part: Option<usize>,
    /// [`Metadata::channel_names`], where they are known without reading the rest.
    pub(crate) channel_names: Option<Vec<String>>,
    /// Reads the metadata, when it is first asked for: each of many series may have a long profile.
    describe: Describe,
    metadata: OnceLock<Metadata>,
}

impl Series {
    /// It is a scene too, unless it is named `label`, `macro` or `thumbnail`.
    pub(crate) fn new(
        name: String,
        levels: Vec<Level>,
        planes: usize,
        plane_names: Vec<String>,
        describe: impl Fn(&Source) -> Metadata + Send + Sync + 'static,
    ) -> Self {
        Self {
            listed: if ASSOCIATED.contains(&name.as_str()) { Listed::AsSeries } else { Listed::Both },
            name,
            levels,
            planes,
            plane_names,
            axes: Vec::new(),
            partial: None,
            warnings: Vec::new(),
            owner: None,
            first_part: None,
            channel_names: None,
            describe: Box::new(describe),
            metadata: OnceLock::new(),
        }
    }

    /// States the axes, slowest first. They are kept only if the planes fill their whole grid.
    pub(crate) fn with_axes(mut self, axes: impl IntoIterator<Item = (char, usize)>) -> Self {
        let axes: Vec<_> = axes.into_iter().filter(|&(_, len)| len != 1).collect();
        if axes.iter().try_fold(1, |product: usize, &(_, len)| product.checked_mul(len)) == Some(self.planes)
        {
            self.axes = axes;
        }
        self
    }

    /// The axes that are longer than 1, slowest first. Empty where planes only have numbers.
    pub fn axes(&self) -> &[(char, usize)] {
        &self.axes
    }

    /// The number of the plane at these indices. An axis that is not given is at 0.
    pub fn plane_at(&self, indices: &[(char, usize)]) -> Result<usize> {
        let planes = self.planes;
        let has_axes = planes == 1 || !self.axes.is_empty();
        ensure!(has_axes, InvalidArgument, "its {planes} planes form no grid of axes: choose one by number");
        for &(letter, index) in indices {
            let len = self.axes.iter().find(|axis| axis.0 == letter).map_or(1, |axis| axis.1);
            ensure!(index < len, InvalidArgument, "there is no {letter}={index}: that axis has length {len}");
        }
        let index = |letter| indices.iter().find(|given| given.0 == letter).map_or(0, |given| given.1);
        Ok(self.axes.iter().fold(0, |plane, &(letter, len)| plane * len + index(letter)))
    }
}

impl std::fmt::Debug for Series {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Series({:?}, {} plane(s), {:?})", self.name, self.planes, self.levels)
    }
}

/// An open file.
#[derive(Debug)]
pub struct Container<'a> {
    /// Its kind.
    pub format: Format,
    /// Its pictures; never empty.
    pub series: Vec<Series>,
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
        };
        let series =
            Series::new(String::new(), vec![level], 1, Vec::new(), |source| geo::of_jp2(source).metadata());
        Self { format: Format::Plain, series: vec![series], damage: None, source }
    }

    /// How many of [`series`](Self::series), from the first on, can be chosen as series.
    pub fn series_count(&self) -> usize {
        self.series.partition_point(|series| series.listed != Listed::AsScene)
    }

    /// The index in [`series`](Self::series) of each scene. A file of only a label has that as its scene.
    pub fn scenes(&self) -> Vec<usize> {
        let is_scene = |&index: &usize| self.series[index].listed != Listed::AsSeries;
        let scenes: Vec<_> = (0..self.series.len()).filter(is_scene).collect();
        if scenes.is_empty() { vec![0] } else { scenes }
    }

    /// The indices of the label, macro and thumbnail that accompany a series.
    pub fn associated(&self, series: usize) -> impl Iterator<Item = usize> {
        let slide = self.series[series].owner.unwrap_or(series);
        (0..self.series_count()).filter(move |&index| {
            let Series { name, owner, .. } = &self.series[index];
            ASSOCIATED.contains(&name.as_str()) && owner.is_none_or(|owner| owner == slide)
        })
    }

    /// What the file says about one of its series.
    pub fn metadata(&self, series: usize) -> Result<&Metadata> {
        let series = &self.series[series];
        read_once(&series.metadata, || {
            let metadata = (series.describe)(&self.source);
            Metadata {
                channel_names: series.channel_names.clone().unwrap_or(metadata.channel_names),
                ..metadata
            }
        })
    }

    /// Those of a series' metadata, for which as little as possible is read.
    pub fn channel_names(&self, series: usize) -> Result<&[String]> {
        let stated = self.series[series].channel_names.as_deref();
        stated.map_or_else(|| Ok(&self.metadata(series)?.channel_names[..]), Ok)
    }

    /// What the samples of a frame of a series' level 0 mean. A damaged table fails here and nowhere else.
    pub fn tones(&self, series: usize, frame: usize) -> Result<Tones> {
        strictly(|| self.series[series].levels[0].frames.tones(&self.source, frame))
    }

    /// The warnings that come with every picture. A file that is cut off fails instead, unless `lenient`.
    pub fn warnings(&self, lenient: bool) -> Result<Vec<String>> {
        match &self.damage {
            Some(damage) if damage.kind() == ErrorKind::Truncated && !lenient => Err(damage.clone()),
            damage => Ok(damage.iter().map(ToString::to_string).collect()),
        }
    }

    /// Reads at most `limit` bytes of a frame of one of this file's levels. `None` if the frame is absent
    /// on purpose, so that the picture has a gap there.
    pub fn read_frame(&self, level: &Level, index: usize, limit: u64) -> Result<Option<Frame<'a>>> {
        self.locate(level, index)?.map(|located| located.read(&self.source, limit)).transpose()
    }

    /// Finds a frame without reading it. `None` as for [`read_frame`](Self::read_frame).
    pub fn find_frame(&self, level: &Level, index: usize) -> Result<Option<StoredFrame<'_, 'a>>> {
        Ok(self.locate(level, index)?.map(|located| StoredFrame::new(&self.source, located)))
    }

    fn locate(&self, level: &Level, index: usize) -> Result<Option<Located>> {
        let (count, noun) = (level.frames(), level.frames.noun());
        ensure!(index < count, Truncated, "it is missing: the file holds only {count} {noun}(s)");
        strictly(|| level.frames.locate(&self.source, index))
    }

    /// What tells a remote file from others that have had its URL. `None` unless it is remote.
    pub fn version(&self) -> Option<&str> {
        self.source.version()
    }

    /// What [`read_frame`](Self::read_frame) will fetch, or a read of only these rows.
    pub fn wanted(&self, level: &Level, index: usize, rows: Option<Range<u32>>) -> Wanted {
        // A failure is met again when the frame is read.
        let wanted = || strictly(|| Ok(level.frames.wanted(&self.source, index, rows))).ok();
        (index < level.frames()).then(wanted).flatten().unwrap_or_default()
    }
}
