//! Which part of a file an item stands for, and the frame or window that gives it.

use std::borrow::Cow;
use std::sync::Arc;

use wavelith_codecs::Plan;
use wavelith_codecs::batch::Pasted;
use wavelith_container::{Level, Rect, Series, Tiling, Wanted};
use wavelith_core::geometry::region_within;
use wavelith_core::pixels::{Operations, has_operations};
use wavelith_core::{DecodeOptions, Error, Result, SurfaceLayout, bail, ensure};

use super::resolution;
use super::steps::{self, Later};
use super::window::Window;
use crate::file::Opened;

/// Patches may start this far from the picture, which keeps all arithmetic on them in range.
const MAX_COORDINATE: u64 = 1 << 40;

/// A top left corner and a size.
pub type Patch = ((i64, i64), (u32, u32));

/// The methods of [`Item`](super::Item) describe the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Choice<'a> {
    pub level: usize,
    pub plane: Option<usize>,
    pub planes: Option<&'a [usize]>,
    pub frame: Option<usize>,
    pub patch: Option<Patch>,
    pub mpp: Option<f64>,
    pub source_mpp: Option<f64>,
    pub thumbnail: Option<(u32, u32)>,
    pub is_in_parts: bool,
}

/// The value of gaps and padding.
#[derive(Clone, Copy, Debug)]
pub enum Fill<'a> {
    All(f64),
    Each(&'a [f64]),
}

impl Fill<'_> {
    /// One value for all channels, or one for each.
    pub fn values(&self) -> &[f64] {
        match self {
            Self::All(value) => std::slice::from_ref(value),
            Self::Each(values @ [first, ..]) if values.iter().all(|value| value == first) => &values[..1],
            Self::Each(values) => values,
        }
    }
}

/// An item that has been read and parsed.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a box would cost each of thousands of tiles an allocation")]
pub(crate) enum Lowered<'a> {
    /// One frame, which decodes straight into the output.
    Frame(Plan<'a>),
    /// Parts of frames, to be pasted together.
    Window(Box<Window<'a>>),
}

impl Lowered<'_> {
    pub fn layout(&self) -> &SurfaceLayout {
        match self {
            Self::Frame(plan) => plan.layout(),
            Self::Window(window) => window.pasted.layout(),
        }
    }

    /// The coded bytes that it holds now.
    pub fn coded_len(&self) -> usize {
        if let Self::Frame(plan) = self { plan.coded_len() } else { 0 }
    }

    /// The seconds that a GPU would save one thread.
    pub fn gpu_saving(&self) -> f64 {
        match self {
            Self::Frame(plan) => plan.output().layout().byte_len() as f64 / plan.cpu_rate(),
            Self::Window(window) => window.layout().byte_len() as f64 / window.cpu_rate(),
        }
    }
}

impl<'a> Choice<'a> {
    pub fn lower(
        mut self,
        file: Arc<Opened<'a>>,
        series: usize,
        fill: Fill<'a>,
        options: &'a DecodeOptions,
    ) -> Result<Lowered<'a>> {
        let mut options = Cow::Borrowed(options);
        if self.leaves_resolution_open(&options) {
            resolution::settle(&mut self, options.to_mut(), &file, series)?;
        }
        let level = file.level(series, self.level)?;
        let planes = self.checked_planes(level, &file.container.series[series])?;
        let mut later = None;
        if has_operations(&options) || planes.len() > 1 {
            let frame_of = |&plane| self.frame.unwrap_or(if Tiling(level).is_untiled() { plane } else { 0 });
            let frames: Vec<_> = planes.iter().map(frame_of).collect();
            let size = self.patch.map(|(_, size)| size);
            later = steps::split(options.to_mut(), &file, series, &frames, size)?;
        }
        let Some(Later { steps, options: later }) = later else {
            let lowered = self.lower_stored(&file, series, planes, fill, options)?;
            if let Lowered::Window(window) = &lowered {
                window.check_fill()?;
            }
            return Ok(lowered);
        };
        let operations =
            |source: &SurfaceLayout| Operations::new(source.clone(), steps, fill.values(), &later);
        Ok(match self.lower_stored(&file, series, planes, fill, options)? {
            Lowered::Frame(plan) => {
                let operations = operations(plan.layout())?;
                Lowered::Frame(plan.with_operations(operations))
            }
            Lowered::Window(mut window) => {
                window.pasted = Pasted::Source(Arc::new(operations(window.pasted.layout())?));
                Lowered::Window(window)
            }
        })
    }

    /// What [`lower`](Self::lower) will fetch. Headers that it needs are read now, and it reports any failure.
    pub fn wanted(&self, file: &Opened, series: usize, options: &DecodeOptions) -> Wanted {
        let level = file.level(series, self.level).ok().filter(|_| !self.leaves_resolution_open(options));
        let whole = level.and_then(|level| {
            let planes = self.checked_planes(level, &file.container.series[series]).ok()?;
            Some(file.container.wanted(level, self.whole_frame(level, planes)?, None))
        });
        if whole.is_none() || has_operations(options) {
            let _ = file.info(series);
        }
        whole.unwrap_or_default()
    }

    fn leaves_resolution_open(&self, options: &DecodeOptions) -> bool {
        self.mpp.is_some() || self.thumbnail.is_some() || options.auto_reduce
    }

    /// The frame that is the whole item, if one is.
    fn whole_frame(&self, level: &Level, planes: &[usize]) -> Option<usize> {
        let is_whole_plane = self.patch.is_none() && Tiling(level).is_untiled() && planes.len() == 1;
        self.frame.or((is_whole_plane && !self.is_in_parts).then(|| planes[0]))
    }

    /// The planes to read, of those that the series has. For a frame, that is plane 0.
    fn checked_planes(&self, level: &Level, series: &Series) -> Result<&[usize]> {
        let count = series.planes;
        if let Some(frame) = self.frame {
            let frames = level.frames();
            ensure!(frame < frames, InvalidArgument, "there is no frame {frame}: the file has {frames}");
            let is_alone = self.plane.is_none() && self.planes.is_none() && self.patch.is_none();
            ensure!(is_alone, InvalidArgument, "a frame has no planes or patches");
            return Ok(&[0]);
        }
        let planes = match (&self.plane, self.planes) {
            (Some(_), Some(_)) => bail!(InvalidArgument, "give a plane or a list of planes, not both"),
            (_, Some([])) => bail!(InvalidArgument, "the list of planes is empty"),
            (_, Some(planes)) => planes,
            (Some(plane), _) => std::slice::from_ref(plane),
            _ if count == 1 => &[0],
            _ => bail!(InvalidArgument, "the file has {count} planes: choose one"),
        };
        match planes.iter().find(|&&plane| plane >= count) {
            Some(plane) if series.partial.is_some() => {
                bail!(
                    InvalidArgument,
                    "there is no plane {plane}: this series has {count}, and scene= chooses all"
                )
            }
            Some(plane) => bail!(InvalidArgument, "there is no plane {plane}: the file has {count}"),
            None => Ok(planes),
        }
    }

    /// Lowers the choice with options that have no pixel operations.
    fn lower_stored(
        &self,
        file: &Arc<Opened<'a>>,
        series: usize,
        planes: &[usize],
        fill: Fill<'a>,
        options: Cow<'a, DecodeOptions>,
    ) -> Result<Lowered<'a>> {
        let level = file.level(series, self.level)?;
        let (planes, area) = match self.whole_frame(level, planes) {
            None => (planes, self.area(level, &options)?),
            Some(index) => {
                let named = |error: Error| match level.frames() {
                    1 => error,
                    _ => error.context(Tiling(level).name_frame(index)),
                };
                if let Some(frame) = file.container.find_frame(level, index).map_err(named)? {
                    return file
                        .indexes
                        .plan(level, index, frame, &options)
                        .map(Lowered::Frame)
                        .map_err(named);
                }
                (&[][..], region_in(level.tile_size(), &options)?)
            }
        };
        let window = Window::new(file.clone(), (series, self.level), planes, area, fill, options)?;
        Ok(Lowered::Window(Box::new(window)))
    }

    /// The patch, or the options' region of the level, before any reduction.
    pub fn area(&self, level: &Level, options: &DecodeOptions) -> Result<Rect> {
        let Some(((x, y), (width, height))) = self.patch else {
            let size = if self.frame.is_some() { level.tile_size() } else { (level.width(), level.height()) };
            return region_in(size, options);
        };
        ensure!(options.region.is_none(), InvalidArgument, "give a patch or a region, not both");
        ensure!(width > 0 && height > 0, InvalidArgument, "a patch of {width}x{height} is empty");
        let near = x.unsigned_abs().max(y.unsigned_abs()) <= MAX_COORDINATE;
        ensure!(near, InvalidArgument, "the corner ({x}, {y}) is out of range");
        // From a pixel that reducing keeps, the reduced size depends only on the size.
        let shift = options.reduce.min(32);
        let kept = |at: i64| -(-at >> shift) << shift;
        Ok(Rect::sized(kept(x), kept(y), width, height))
    }
}

fn region_in((width, height): (u32, u32), options: &DecodeOptions) -> Result<Rect> {
    let region = region_within(options, width, height)?;
    Ok(Rect::sized(region.x.into(), region.y.into(), region.width, region.height))
}
