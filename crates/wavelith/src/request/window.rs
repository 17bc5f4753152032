//! A rectangle of a picture, cut into parts of frames and gaps.

use std::borrow::Cow;
use std::sync::Arc;

use half::f16;
use wavelith_codecs::Plan;
use wavelith_codecs::batch::Pasted;
use wavelith_container::{Level, Piece, Rect, Tiling, Wanted};
use wavelith_core::coding::{Coding, Compression, Frame, SampleLayout, integer_type};
use wavelith_core::output::Output;
use wavelith_core::{
    Colour, DecodeOptions, ErrorKind, ImageInfo, Region, Result, SampleType, SurfaceLayout, ensure, error,
    geometry, memory,
};

use super::choice::Fill;
use super::sharing::Overhead;
use crate::file::Opened;

/// What a batch needs of a frame of up to this size is always decoded as one rectangle.
const SMALL_FRAME_PIXELS: f64 = (1 << 20) as f64;

/// A rectangle of one level, in one plane or in several that become its channels.
#[derive(Debug)]
pub(crate) struct Window<'a> {
    file: Arc<Opened<'a>>,
    series: usize,
    level: usize,
    options: Cow<'a, DecodeOptions>,
    /// For all planes.
    output: Output,
    /// Those of one plane.
    channels: usize,
    fill: Fill<'a>,
    pub pasted: Pasted,
    /// Each with the first channel of its plane.
    pub pieces: Vec<(usize, Piece)>,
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
    let integer = integer_type(bits.unwrap_or(0), signed).filter(|_| !info.sample_type.is_float());
    Ok((integer.unwrap_or(info.sample_type), components.len()))
}

/// The little-endian bytes of `value` as a sample of type `native`.
fn sample_bytes(value: f64, native: SampleType) -> Result<[u8; 8]> {
    let word = match native {
        SampleType::F64 => value.to_bits(),
        SampleType::F32 => (value as f32).to_bits().into(),
        SampleType::F16 => f16::from_f64(value).to_bits().into(),
        _ => {
            let count = (1u128 << (8 * native.size())) as f64;
            let range = if native.is_signed() { -count / 2.0..count / 2.0 } else { 0.0..count };
            let fits = range.contains(&value) && value.fract() == 0.0;
            ensure!(fits, InvalidArgument, "the fill value {value} is not a {native} sample");
            value as i128 as u64
        }
    };
    Ok(word.to_le_bytes())
}

impl<'a> Window<'a> {
    /// `area` is given before any reduction. With no planes, all of it is a gap.
    pub fn new(
        file: Arc<Opened<'a>>,
        (series, level): (usize, usize),
        planes: &[usize],
        area: Rect,
        fill: Fill<'a>,
        options: Cow<'a, DecodeOptions>,
    ) -> Result<Self> {
        let warnings = file.container.warnings(options.lenient)?;
        let info = file.info(series)?;
        let (native, channels) =
            if options.raw { raw_pixel(info)? } else { (info.sample_type, info.channels) };
        ensure!(options.reduce < 32, InvalidArgument, "a picture cannot be halved {} times", options.reduce);
        let reduced = area.reduced(options.reduce);
        ensure!(!reduced.is_empty(), InvalidArgument, "nothing is left of the region after reducing");
        // This checks the size, so it comes before the pieces are listed.
        let sizes = vec![(reduced.width(), reduced.height()); channels * planes.len().max(1)];
        let output = Output::new(native, &sizes, &options)?;
        let mut pieces = Vec::new();
        for (index, &plane) in planes.iter().enumerate() {
            let cover = file.cover(file.level(series, level)?, plane, area, options.reduce)?;
            memory::reserve(&mut pieces, cover.len())?;
            pieces.extend(cover.into_iter().map(|piece| (index * channels, piece)));
        }
        if planes.is_empty() {
            pieces.push((0, Piece { area: reduced.relative_to(reduced), frame: None }));
        }
        let pasted = Pasted::Result(output.layout().clone());
        Ok(Self { file, series, level, options, output, channels, fill, pasted, pieces, warnings })
    }

    /// The bytes of a gap's pixel, in the plane that starts at `channel`.
    fn fill_pixel(&self, channel: usize) -> Result<Vec<u8>> {
        let (values, native) = (self.fill.values(), self.output.native());
        let (given, all) = (values.len(), self.layout().channels().len());
        // A colour also serves a picture whose alpha is to be dropped.
        let fits =
            given == 1 || given == all || (given, all) == (3, 4) && matches!(self.pasted, Pasted::Source(_));
        ensure!(fits, InvalidArgument, "{given} fill values for {all} channel(s)");
        let mut pixel = Vec::with_capacity(self.channels * native.size());
        for channel in channel..channel + self.channels {
            let value = *values.get(channel).unwrap_or(&values[0]);
            pixel.extend_from_slice(&sample_bytes(value, native)?[..native.size()]);
        }
        Ok(pixel)
    }

    /// Fails if a gap could not be filled, even where there is none.
    pub fn check_fill(&self) -> Result<()> {
        self.fill_pixel(0).map(drop)
    }

    /// That of the pasted tiles.
    pub fn layout(&self) -> &SurfaceLayout {
        self.output.layout()
    }

    pub fn level(&self) -> &Level {
        &self.file.container.series[self.series].levels[self.level]
    }

    /// The same for all windows onto one level of one open file.
    pub fn picture(&self) -> (usize, usize, usize) {
        (Arc::as_ptr(&self.file).addr(), self.series, self.level)
    }

    /// Whether a frame that is decoded for one serves the other too.
    pub fn decodes_like(&self, other: &Self) -> bool {
        let but_region = |options: &DecodeOptions| options.clone().with_region(Region::new(0, 0, 0, 0));
        self.fill.values() == other.fill.values()
            && (self.options == other.options || but_region(&self.options) == but_region(&other.options))
    }

    /// What decoding a part of one of its frames costs beyond the part's own pixels. `None` if the frames are
    /// too small to be worth dividing.
    pub fn overhead(&self) -> Option<Overhead> {
        let (width, height) = self.level().tile_size();
        let frame = Rect::sized(0, 0, width, height).reduced(self.options.reduce);
        let pixels = f64::from(frame.width()) * f64::from(frame.height());
        (pixels > SMALL_FRAME_PIXELS).then(|| {
            let margin = self.file.info(self.series).ok().and_then(|info| info.window_margin);
            margin.map_or(Overhead::Pixels(pixels / 2.0), Overhead::Margin)
        })
    }

    /// The fewest rows of a strip of one of its frames that costs little more than its share. `None` if no strip does.
    pub fn min_strip_rows(&self) -> Option<usize> {
        let Overhead::Margin([_, rows]) = self.overhead()? else { return None };
        (rows < self.level().tile_size().1 >> self.options.reduce.min(31)).then_some(rows.max(1) as usize)
    }

    /// One pixel of the fill value for the plane that starts at `channel`, converted as the options say.
    pub fn blank(&self, channel: usize) -> Result<Plan<'a>> {
        let samples = SampleLayout::new(1, 1, self.channels, self.output.native());
        let coding = Coding { compression: Compression::None, samples: Some(samples), ..Coding::default() };
        let frame = Frame { coding, ..Frame::plain(self.fill_pixel(channel)?) };
        let options = self.options.as_ref().clone().with_region(Region::new(0, 0, 1, 1));
        Plan::new(frame, &options.with_reduce(0).with_colour(Colour::Unchanged))
    }

    /// Reads and plans a part of a frame, which is counted after the reduction. It is blank if the frame is
    /// absent, or is beyond repair and the options are lenient.
    pub fn plan_part(&self, frame: usize, part: Region, channel: usize) -> Result<Plan<'a>> {
        use ErrorKind::{Corrupt, LimitExceeded, Truncated, UnknownFormat, Unsupported};
        let is_damage =
            |kind| matches!(kind, Corrupt | Truncated | UnknownFormat | Unsupported | LimitExceeded);
        match self.plan_stored(frame, part) {
            Ok(stored) => stored.map_or_else(|| self.blank(channel), Ok),
            Err(error) if self.options.lenient && is_damage(error.kind()) => Ok(self
                .blank(channel)?
                .with_warning(format!("{} is left blank: {error}", Tiling(self.level()).name_frame(frame)))),
            Err(error) => Err(error),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.file.is_remote()
    }

    /// What [`plan_part`](Self::plan_part) will fetch.
    pub fn wanted(&self, frame: usize, part: Region) -> Wanted {
        let needed = geometry::before_reducing(part, self.options.reduce);
        self.file.container.wanted(
            self.level(),
            frame,
            Some(needed.y..needed.y.saturating_add(needed.height)),
        )
    }

    fn plan_stored(&self, frame: usize, part: Region) -> Result<Option<Plan<'a>>> {
        let reduce = self.options.reduce;
        let mut needed = geometry::before_reducing(part, reduce);
        let Some(mut stored) = self.file.container.find_frame(self.level(), frame)? else { return Ok(None) };
        stored.skip_rows(Tiling(self.level()).rows_above_kept(frame, reduce));
        needed.y -= stored.keep_rows(needed.y..needed.y.saturating_add(needed.height));
        let options = self.options.as_ref().clone().with_region(needed);
        let plan = self.file.indexes.plan(self.level(), frame, stored, &options).map_err(|error| {
            match error.kind() {
                // The window has passed the same options, so only the frame's own size can be at fault.
                ErrorKind::InvalidArgument if reduce == 0 => {
                    error!(Corrupt, "it does not fit its place: {error}")
                }
                _ => error,
            }
        })?;
        let (got, whole) = (plan.layout(), self.layout());
        let wanted =
            SurfaceLayout::new(part.width, part.height, self.channels, whole.sample_type(), whole.order())?;
        ensure!(got.holds_same_samples(&wanted), Corrupt, "it gives {got} where {wanted} is needed");
        Ok(Some(plan))
    }

    /// The bytes of output for which a GPU saves one thread a second, going by one frame of the file.
    pub fn cpu_rate(&self) -> f64 {
        let of_first = || {
            let (frame, part) = self.pieces.iter().find_map(|(_, piece)| piece.frame)?;
            let rate = self.plan_stored(frame, region(part)).ok()??.cpu_rate();
            Some(self.file.cpu_rate.get_or_init(|| rate))
        };
        self.file.cpu_rate.get().or_else(of_first).copied().unwrap_or(f64::INFINITY)
    }
}

/// A rectangle that lies inside a picture.
pub fn region(area: Rect) -> Region {
    Region::new(area.x0 as u32, area.y0 as u32, area.width(), area.height())
}
