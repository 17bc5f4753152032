//! What to decode, and how that becomes work for a back end.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use wavelith_codecs::Plan;
use wavelith_container::{Rect, Source};
use wavelith_core::coding::Frame;
use wavelith_core::{DecodeOptions, Error, Result, SurfaceLayout, ensure};

use super::window::Window;
use crate::ImageFile;
use crate::file::Opened;

/// Patches may start this far from the picture, which keeps all arithmetic on them in range.
const MAX_COORDINATE: u64 = 1 << 40;

#[derive(Clone, Copy)]
enum Origin<'a> {
    Bytes(&'a [u8]),
    Path(&'a Path),
    Range(&'a Path, u64, u64),
    File(&'a ImageFile),
}

impl std::fmt::Debug for Origin<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::Path(path) => write!(f, "{}", path.display()),
            Self::Range(path, offset, len) => write!(f, "{len} bytes at {offset} in {}", path.display()),
            Self::File(file) => write!(f, "an open {} file", file.format()),
        }
    }
}

/// Which part of a file an item stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Choice {
    level: usize,
    plane: Option<usize>,
    frame: Option<usize>,
    patch: Option<((i64, i64), (u32, u32))>,
}

/// One image to decode: where its file is, and which part of the file it is.
///
/// Make one from a path, bytes or an [`ImageFile`] with `into()`. It only borrows, and nothing is
/// read or checked until it is decoded. By default it stands for the whole of level 0.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Item<'a> {
    origin: Origin<'a>,
    choice: Choice,
    fill: f64,
    options: Option<&'a DecodeOptions>,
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
            Self::Window(window) => window.layout(),
        }
    }

    /// The coded bytes that it holds now.
    pub fn coded_len(&self) -> usize {
        if let Self::Frame(plan) = self { plan.coded_len() } else { 0 }
    }

    /// The seconds that a GPU would save one thread.
    pub fn gpu_saving(&self) -> f64 {
        let rate = match self {
            Self::Frame(plan) => plan.cpu_rate(),
            Self::Window(window) => window.cpu_rate(),
        };
        self.layout().byte_len() as f64 / rate
    }
}

impl<'a> Item<'a> {
    fn new(origin: Origin<'a>) -> Self {
        Self { origin, choice: Choice::default(), fill: 0.0, options: None }
    }

    /// The file that takes up `len` bytes from `offset` in another, such as an archive.
    pub fn range(path: &'a (impl AsRef<Path> + ?Sized), offset: u64, len: u64) -> Self {
        Self::new(Origin::Range(path.as_ref(), offset, len))
    }

    /// Chooses a level of the pyramid. Regions and patches are in the pixels of that level.
    pub fn with_level(self, level: usize) -> Self {
        Self { choice: Choice { level, ..self.choice }, ..self }
    }

    /// Chooses a plane. A file with several needs this or [`with_frame`](Self::with_frame).
    pub fn with_plane(self, plane: usize) -> Self {
        Self { choice: Choice { plane: Some(plane), ..self.choice }, ..self }
    }

    /// Chooses one stored codestream, uncropped: a DICOM frame, a TIFF tile or a CZI subblock.
    pub fn with_frame(self, frame: usize) -> Self {
        Self { choice: Choice { frame: Some(frame), ..self.choice }, ..self }
    }

    /// Chooses `size` pixels from a top left `corner`. Unlike a region, they may leave the picture.
    ///
    /// Reducing divides the corner and the size separately, rounding up, so patches of one size stay so.
    pub fn with_patch(self, corner: (i64, i64), size: (u32, u32)) -> Self {
        Self { choice: Choice { patch: Some((corner, size)), ..self.choice }, ..self }
    }

    /// One patch for each corner. In a dense batch, a tile that several need is decoded once.
    pub fn patches(self, corners: &[(i64, i64)], size: (u32, u32)) -> Vec<Self> {
        corners.iter().map(|&corner| self.with_patch(corner, size)).collect()
    }

    /// Sets the sample value, before any scaling, of pixels that no tile covers. The default is 0.
    pub fn with_fill(self, fill: f64) -> Self {
        Self { fill, ..self }
    }

    /// Uses these options in place of the ones given for the whole batch.
    pub fn with_options(self, options: &'a DecodeOptions) -> Self {
        Self { options: Some(options), ..self }
    }

    /// The layout that decoding will give. This reads and parses the item, but decodes nothing.
    pub fn layout(&self, options: &DecodeOptions) -> Result<SurfaceLayout> {
        self.lower(options).map(|lowered| lowered.layout().clone())
    }

    /// About the coded bytes that lowering it reads, if that is known without reading.
    pub(crate) fn known_size(&self) -> Option<usize> {
        match self.origin {
            _ if self.choice.patch.is_some() => Some(0),
            Origin::Bytes(bytes) if self.choice == Choice::default() => Some(bytes.len()),
            _ => None,
        }
    }

    pub(crate) fn lower(&self, batch_options: &'a DecodeOptions) -> Result<Lowered<'a>> {
        let options = self.options.unwrap_or(batch_options);
        let source = match self.origin {
            Origin::File(file) => return self.lower_in(file.opened.clone(), file.series, options),
            Origin::Bytes(bytes) => Source::borrowed(bytes),
            Origin::Path(path) => Source::open(path)?,
            Origin::Range(path, offset, len) => Source::open_range(path, offset, len)?,
        };
        // The commonest item is a whole codestream, whose headers need not be parsed twice.
        if self.choice == Choice::default() && wavelith_codecs::recognises(&source.read_up_to(0, 16)?) {
            let plan = Plan::new(Frame::plain(source.read(0, source.byte_len())?), options)?;
            return Ok(Lowered::Frame(plan));
        }
        self.lower_in(Arc::new(Opened::new(source)?), 0, options)
    }

    fn lower_in(
        &self,
        file: Arc<Opened<'a>>,
        series: usize,
        options: &'a DecodeOptions,
    ) -> Result<Lowered<'a>> {
        let Choice { level: level_index, plane, frame, patch } = self.choice;
        let (level, planes) = (file.level(series, level_index)?, file.container.series[series].planes);
        let window = |plane, area| {
            let window = Window::new(file.clone(), (series, level_index), plane, area, self.fill, options)?;
            Ok(Lowered::Window(Box::new(window)))
        };
        let inside = |(width, height)| {
            let region = options.region_within(width, height)?;
            Result::<_>::Ok(Rect::sized(region.x.into(), region.y.into(), region.width, region.height))
        };
        let whole_frame = |index| {
            let named = |error: Error| match level.frames() {
                1 => error,
                _ => error.context(level.name_frame(index)),
            };
            match file.container.read_frame(level, index, u64::MAX).map_err(named)? {
                Some(frame) => Plan::new(frame, options).map(Lowered::Frame).map_err(named),
                None => window(None, inside(level.tile_size())?),
            }
        };
        if let Some(frame) = frame {
            let count = level.frames();
            ensure!(frame < count, InvalidArgument, "there is no frame {frame}: the file has {count}");
            ensure!(plane.is_none() && patch.is_none(), InvalidArgument, "a frame has no planes or patches");
            return whole_frame(frame);
        }
        ensure!(plane.is_some() || planes == 1, InvalidArgument, "the file has {planes} planes: choose one");
        let plane = plane.unwrap_or(0);
        ensure!(plane < planes, InvalidArgument, "there is no plane {plane}: the file has {planes}");
        let area = match patch {
            None if level.is_untiled() => return whole_frame(plane),
            None => inside((level.width(), level.height()))?,
            Some(((x, y), (width, height))) => {
                ensure!(options.region.is_none(), InvalidArgument, "give a patch or a region, not both");
                ensure!(width > 0 && height > 0, InvalidArgument, "a patch of {width}x{height} is empty");
                let near = x.unsigned_abs().max(y.unsigned_abs()) <= MAX_COORDINATE;
                ensure!(near, InvalidArgument, "the corner ({x}, {y}) is out of range");
                // From a pixel that reducing keeps, the reduced size depends only on the size.
                let shift = options.reduce.min(32);
                let kept = |at: i64| -(-at >> shift) << shift;
                Rect::sized(kept(x), kept(y), width, height)
            }
        };
        window(Some(plane), area)
    }
}

macro_rules! items_from {
    ($($source:ty => $origin:ident,)*) => {$(
        impl<'a> From<&'a $source> for Item<'a> {
            fn from(source: &'a $source) -> Self {
                Self::new(Origin::$origin(source.as_ref()))
            }
        }
    )*};
}
items_from!([u8] => Bytes, Vec<u8> => Bytes, Path => Path, PathBuf => Path, str => Path, String => Path,);

impl<'a, const N: usize> From<&'a [u8; N]> for Item<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::new(Origin::Bytes(bytes))
    }
}

impl<'a> From<&'a ImageFile> for Item<'a> {
    fn from(file: &'a ImageFile) -> Self {
        Self::new(Origin::File(file))
    }
}
