//! Windows onto tiled pictures, and the tiles that a batch of them needs.

use std::ops::Range;
use std::sync::Arc;

use rayon::slice::ParallelSliceMut;
use wavelith_container::{Frame, Level, Piece, Rect};
use wavelith_core::output::Output;
use wavelith_core::{
    Codec, DecodeOptions, DecodedImage, Error, ErrorKind, ImageInfo, Region, Result, SampleType,
    SurfaceLayout, ensure, error, memory,
};
use wavelith_gpu::CudaDecodePlan;

use crate::file::Opened;
use crate::frame;

/// A rectangle of one plane of one level, cut into parts of frames and gaps.
#[derive(Debug)]
pub(crate) struct Window<'a> {
    file: Arc<Opened<'a>>,
    /// The series and the level.
    place: (usize, usize),
    options: &'a DecodeOptions,
    output: Output,
    fill_word: i32,
    pieces: Vec<Piece>,
    pub codec: Codec,
    pub warnings: Vec<String>,
}

/// The type and number of the raw components, which must be of one size to be pasted together.
fn raw_pixel(info: &ImageInfo) -> Result<(SampleType, usize)> {
    let components = &info.components;
    ensure!(
        components.windows(2).all(|pair| (pair[0].width, pair[0].height) == (pair[1].width, pair[1].height)),
        InvalidArgument,
        "the tiles' raw components are subsampled, so they can only be decoded a frame at a time"
    );
    let signed = components.iter().any(|component| component.signed);
    let bits =
        components.iter().map(|component| component.bits + u8::from(signed && !component.signed)).max();
    let integer = SampleType::for_depth(bits.unwrap_or(0), signed).filter(|_| !info.sample_type.is_float());
    Ok((integer.unwrap_or(info.sample_type), components.len()))
}

impl<'a> Window<'a> {
    /// `area` is given before any reduction. With no plane, all of it is a gap.
    pub fn new(
        file: Arc<Opened<'a>>,
        place: (usize, usize),
        plane: Option<usize>,
        area: Rect,
        fill: f64,
        options: &'a DecodeOptions,
    ) -> Result<Self> {
        let warnings = match &file.container.damage {
            Some(damage) if !options.lenient => return Err(damage.clone()),
            damage => damage.iter().map(ToString::to_string).collect(),
        };
        let info = file.info(place.0)?;
        let (native, channels) =
            if options.raw { raw_pixel(info)? } else { (info.sample_type, info.channels) };
        ensure!(options.reduce < 32, InvalidArgument, "a picture cannot be halved {} times", options.reduce);
        let reduced = area.reduced(options.reduce);
        ensure!(!reduced.is_empty(), InvalidArgument, "nothing is left of the region after reducing");
        // This checks the size, so it comes before the pieces are listed.
        let output = Output::new(native, &vec![(reduced.width(), reduced.height()); channels], options)?;
        let pieces = match plane {
            Some(plane) => file.level(place.0, place.1)?.cover(plane, area, options.reduce)?,
            None => vec![Piece { area: reduced.relative_to(reduced), frame: None }],
        };
        let (fill_word, codec) = (frame::word_of(fill, native)?, info.codec);
        Ok(Self { file, place, options, output, fill_word, pieces, codec, warnings })
    }

    pub fn layout(&self) -> &SurfaceLayout {
        self.output.layout()
    }

    fn level(&self) -> &Level {
        &self.file.container.series[self.place.0].levels[self.place.1]
    }

    /// The parts that no frame covers.
    pub fn gaps(&self) -> impl Iterator<Item = Region> {
        self.pieces.iter().filter(|piece| piece.frame.is_none()).map(|piece| region(piece.area))
    }

    /// An image with the fill value in every sample, converted as the options say.
    pub fn blank(&self, width: u32, height: u32, warnings: Vec<String>) -> Result<DecodedImage> {
        let sizes = vec![(width, height); self.layout().channels().len()];
        let output = Output::new(self.output.native(), &sizes, self.options)?;
        frame::from_rows(&output, warnings, |_, _, words| words.fill(self.fill_word))
    }

    /// Whether a frame that is decoded for one serves the other too.
    fn decodes_like(&self, other: &Self) -> bool {
        let but_region = |options: &DecodeOptions| options.clone().with_region(Region::new(0, 0, 0, 0));
        self.fill_word == other.fill_word
            && (std::ptr::eq(self.options, other.options)
                || but_region(self.options) == but_region(other.options))
    }
}

fn region(area: Rect) -> Region {
    Region::new(area.x0 as u32, area.y0 as u32, area.width(), area.height())
}

/// A part of a frame that goes into one image of the batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use<'w, 'a> {
    pub window: &'w Window<'a>,
    pub image: usize,
    pub to: Region,
    frame: usize,
    from: Rect,
}

/// A frame to decode once, and the places where it goes.
#[derive(Debug)]
pub(crate) struct Tile<'m, 'w, 'a> {
    pub uses: &'m [Use<'w, 'a>],
    /// The part of the frame that they need between them.
    needed: Rect,
}

impl<'a> Tile<'_, '_, 'a> {
    /// Where the part for a use starts in the output of [`Self::plan`].
    pub fn corner(&self, used: &Use) -> [u32; 2] {
        let from = region(used.from.relative_to(self.needed));
        [from.x, from.y]
    }

    /// The number of pixels that are needed.
    pub fn pixels(&self) -> usize {
        self.needed.width() as usize * self.needed.height() as usize
    }

    /// The frame's name for messages.
    pub fn name(&self) -> String {
        self.uses[0].window.level().name_frame(self.uses[0].frame)
    }

    /// Reads and plans the needed part of the frame. It is blank if the frame is absent, or is
    /// beyond repair and the options are lenient.
    pub fn plan(&self) -> Result<CudaDecodePlan<'a>> {
        use ErrorKind::{Corrupt, LimitExceeded, Truncated, UnknownFormat, Unsupported};
        let window = self.uses[0].window;
        let is_damage = |error: &Error| {
            matches!(error.kind(), Corrupt | Truncated | UnknownFormat | Unsupported | LimitExceeded)
        };
        let warnings = match self.plan_stored() {
            Ok(Some(plan)) => return Ok(plan),
            Ok(None) => Vec::new(),
            Err(error) if window.options.lenient && is_damage(&error) => {
                vec![format!("{} is left blank: {error}", self.name())]
            }
            Err(error) => return Err(error.context(self.name())),
        };
        window.blank(self.needed.width(), self.needed.height(), warnings).map(CudaDecodePlan::from_pixels)
    }

    fn plan_stored(&self) -> Result<Option<CudaDecodePlan<'a>>> {
        let Use { window, frame, .. } = self.uses[0];
        let (level, needed, reduce) = (window.level(), region(self.needed), window.options.reduce);
        let stored = match window.file.container.read_frame(level, frame, u64::MAX)? {
            Frame::Absent => return Ok(None),
            stored => stored,
        };
        // The smallest region that reduces to the needed part.
        let len = |reduced: u32| ((reduced - 1) << reduce) + 1;
        let before =
            Region::new(needed.x << reduce, needed.y << reduce, len(needed.width), len(needed.height));
        let plan = frame::plan(stored, &window.options.clone().with_region(before), level.declared());
        let plan = plan.map_err(|error| match error.kind() {
            // The window has passed the same options, so only the frame's own size can be at fault.
            ErrorKind::InvalidArgument if reduce == 0 => {
                error!(Corrupt, "it does not fit its place: {error}")
            }
            _ => error,
        })?;
        let (got, wanted) = (plan.layout(), window.layout());
        let channels = wanted.channels().len();
        let wanted =
            SurfaceLayout::new(needed.width, needed.height, channels, wanted.sample_type(), wanted.order())?;
        ensure!(got.holds_same_samples(&wanted), Corrupt, "it gives {got} where {wanted} is needed");
        Ok(Some(plan))
    }
}

/// The frames that the windows of a batch need.
#[derive(Debug)]
pub(crate) struct Mosaic<'w, 'a> {
    /// Sorted so that the uses of a frame lie together.
    uses: Vec<Use<'w, 'a>>,
    tiles: Vec<Range<usize>>,
}

impl<'w, 'a> Mosaic<'w, 'a> {
    /// Takes each window with the number of its image.
    pub fn new(windows: impl Iterator<Item = (usize, &'w Window<'a>)>) -> Result<Self> {
        let mut uses = Vec::new();
        for (image, window) in windows {
            memory::reserve(&mut uses, window.pieces.len())?;
            uses.extend(window.pieces.iter().filter_map(|piece| {
                piece.frame.map(|(frame, from)| Use { window, image, to: region(piece.area), frame, from })
            }));
        }
        let frame_of = |used: &Use| (Arc::as_ptr(&used.window.file).addr(), used.window.place, used.frame);
        uses.par_sort_unstable_by_key(|used| (frame_of(used), used.image));
        let mut end = 0;
        let runs = uses.chunk_by(|a, b| frame_of(a) == frame_of(b) && a.window.decodes_like(b.window));
        let tiles = runs.map(|run| {
            end += run.len();
            end - run.len()..end
        });
        Ok(Self { tiles: tiles.collect(), uses })
    }

    pub fn tile_count(&self) -> usize {
        self.tiles.len()
    }

    pub fn tile(&self, index: usize) -> Tile<'_, 'w, 'a> {
        let uses = &self.uses[self.tiles[index].clone()];
        Tile { uses, needed: uses.iter().map(|used| used.from).fold(uses[0].from, Rect::union) }
    }
}
