//! A level that is too large to hold, decoded a strip of rows at a time while the strip before is written.

use std::sync::mpsc;

use wavelith::{
    DecodeOptions, DecodedImage, Decoder, Error, ErrorKind, ImageFile, Item, Level, Region, Result,
};
use wavelith_core::geometry::region_within;

use crate::arguments::Decode;

/// A smaller output is held whole.
const MIN_TOTAL_BYTES: u64 = 256 << 20;
/// Smaller planes are decoded many at a time, which is faster.
const MIN_PLANE_BYTES: u64 = 32 << 20;
/// No slide has smaller tiles. A file that claims to keeps the limits of a picture in memory.
const MIN_TILE_PIXELS: u64 = 64 * 64;
/// What `--max-bytes` is by default.
const MAX_TOTAL_BYTES: u64 = 1 << 40;
/// A strip has as many rows of tiles as fit in this, and at least one.
const USUAL_STRIP_BYTES: u64 = 64 << 20;
/// The output's tiles are made lower where one row of them would take more.
const MAX_STRIP_BYTES: u64 = 192 << 20;
/// TIFF wants the sides of its tiles to be multiples of this.
const TILE_UNIT: u32 = 16;

/// The size of all strips together.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub planes: usize,
    /// The rows of each plane.
    pub height: u32,
    /// The width and height of tiles that no strip cuts.
    pub tile: (u32, u32),
}

/// How the chosen part of a file is cut.
#[derive(Debug)]
pub struct Strips {
    pub extent: Extent,
    /// Those of each plane, from the top.
    regions: Vec<Region>,
}

/// Strips that end where stored tiles do decode none of those twice.
fn tile_size(level: &Level, reduce: u8, row_len: u64) -> (u32, u32) {
    let stored = level.tile_size().1 >> reduce;
    let side = if (128..=1024).contains(&stored) && stored.is_multiple_of(TILE_UNIT) { stored } else { 256 };
    let fitting = (MAX_STRIP_BYTES / row_len) as u32;
    (side, side.min(fitting / TILE_UNIT * TILE_UNIT).max(TILE_UNIT))
}

impl Strips {
    /// `None` unless the arguments ask for much of a level that is stored in tiles or strips. `first` is the
    /// first of the chosen `planes`.
    pub fn new(
        file: &ImageFile,
        first: Item,
        planes: usize,
        arguments: &Decode,
        options: &DecodeOptions,
    ) -> Result<Option<Self>> {
        let level = file.level(arguments.level)?;
        let (tile_width, tile_height) = level.tile_size();
        let is_divisible = tile_height < level.height()
            && u64::from(tile_width) * u64::from(tile_height) >= MIN_TILE_PIXELS
            && arguments.frame.is_none()
            && !arguments.operations.resizes()
            && options.reduce < 16;
        if !is_divisible {
            return Ok(None);
        }
        let whole = region_within(options, level.width(), level.height())?;
        let reduced = |start: u32, len: u32| {
            let step = 1 << options.reduce;
            (start + len).div_ceil(step) - start.div_ceil(step)
        };
        let (width, height) = (reduced(whole.x, whole.width), reduced(whole.y, whole.height));
        let one_pixel = first.with_patch((0, 0), (1, 1));
        let mut unbounded = options.clone().with_max_bytes(u64::MAX);
        unbounded.region = None;
        // Decoding itself reports whatever hides the size of a pixel.
        let Ok(pixel) = one_pixel.layout(&unbounded) else { return Ok(None) };
        let row_len = u64::from(width) * pixel.byte_len() as u64;
        let plane_len = row_len.saturating_mul(height.into());
        let total = plane_len.saturating_mul(planes as u64);
        if total <= MIN_TOTAL_BYTES || plane_len <= MIN_PLANE_BYTES {
            return Ok(None);
        }
        let limit = arguments.max_bytes.unwrap_or(MAX_TOTAL_BYTES);
        if total > limit {
            let message =
                format!("the output takes {total} bytes, over the limit of {limit}; raise --max-bytes");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }

        let tile = tile_size(level, options.reduce, row_len);
        let rows = u64::from(tile.1) * (USUAL_STRIP_BYTES / (row_len * u64::from(tile.1))).max(1);
        let end = whole.y + whole.height;
        let top = |row: u64| (u64::from(whole.y) + (row << options.reduce)).min(end.into()) as u32;
        let starts = (0..u64::from(height)).step_by(rows as usize);
        let regions =
            starts.map(|row| Region::new(whole.x, top(row), whole.width, top(row + rows) - top(row)));
        let extent = Extent { planes, height, tile };
        Ok(Some(Self { extent, regions: regions.collect() }))
    }

    /// How many there are in all planes.
    pub fn count(&self) -> usize {
        self.extent.planes * self.regions.len()
    }

    /// Hands `write` the strips, plane by plane. Another thread decodes each while the one before is in use.
    pub fn decode<T>(
        &self,
        planes: &[Item],
        decoder: &Decoder,
        options: &DecodeOptions,
        write: impl FnOnce(&mut dyn Iterator<Item = Result<DecodedImage>>) -> T,
    ) -> T {
        let decode = |index: usize| {
            let item = planes[index / self.regions.len()];
            decoder.decode(item, &options.clone().with_region(self.regions[index % self.regions.len()]))
        };
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(0);
            // A writer that stops early drops the receiver, which ends the thread.
            scope.spawn(move || {
                (0..self.count()).try_for_each(|index| sender.send(decode(index)).map_err(drop))
            });
            write(&mut receiver.into_iter())
        })
    }
}
