//! TIFF and BigTIFF: pages of tiles or strips, grouped into pyramids.

mod directory;

use std::collections::HashSet;
use std::sync::Arc;

use wavelith_core::colour::DeclaredColour;
use wavelith_core::output::Declared;
use wavelith_core::{Result, bail, ensure, error};

use self::directory::{Directory, Encoding, Values};
use crate::fields::decimal;
use crate::model::{FrameTable, MAX_LEVELS};
use crate::placement::Placement;
use crate::{Container, Format, Frame, Level, Metadata, Series, Source};

const MAX_PAGES: usize = 1 << 17;
const MAX_TILES: u64 = 1 << 31;
/// How many series back a reduced page looks for its pyramid, past thumbnails and labels.
const PYRAMID_SEARCH: usize = 4;

mod tag {
    pub const NEW_SUBFILE_TYPE: u16 = 254;
    pub const WIDTH: u16 = 256;
    pub const HEIGHT: u16 = 257;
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
    pub const IMAGE_DEPTH: u16 = 32997;
    pub const ICC_PROFILE: u16 = 34675;
}

const APERIO_YCBCR: u32 = 33003;
const PHOTOMETRIC_YCBCR: u32 = 6;
const PLANAR_SEPARATE: u32 = 2;
const UNIT_CENTIMETRE: u32 = 3;

fn check_compression(compression: u32) -> Result<()> {
    let name = match compression {
        APERIO_YCBCR | 33004 | 33005 | 34712 | 22610 | 34934 => return Ok(()),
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
    bail!(Unsupported, "TIFF compression {compression} ({name}) is not JPEG 2000 or JPEG XR")
}

/// The tiles or strips of one page.
#[derive(Debug)]
struct TileTable {
    offsets: Values,
    lengths: Values,
    count: usize,
    tiled: bool,
    /// Why the page cannot be decoded, if it cannot. The other pages still can.
    usable: Result<()>,
}

impl FrameTable for TileTable {
    fn count(&self) -> usize {
        self.count
    }

    fn noun(&self) -> &'static str {
        if self.tiled { "tile" } else { "strip" }
    }

    fn read<'a>(&self, source: &Source<'a>, index: usize, limit: u64) -> Result<Frame<'a>> {
        self.usable.clone()?;
        match (self.offsets.get(source, index as u64)?, self.lengths.get(source, index as u64)?) {
            (0, _) | (_, 0) => Ok(Frame::Absent),
            (offset, len) => Frame::coded(source, offset, len, limit),
        }
    }
}

struct Page {
    level: Level,
    table: Arc<TileTable>,
    planes: usize,
    samples: u32,
    /// Whether it says that it is a smaller version of another page.
    reduced: bool,
}

impl Page {
    fn read(source: &Source, directory: &Directory) -> Result<Self> {
        let number = |tag| directory.number(source, tag);
        let size = |tag, name: &str| {
            number(tag)?.filter(|&size| size > 0).ok_or_else(|| error!(Corrupt, "its {name} is missing or 0"))
        };
        let (width, height) = (size(tag::WIDTH, "width")?, size(tag::HEIGHT, "height")?);
        let tiled = directory.find(tag::TILE_WIDTH).is_some();
        let (tile_width, tile_height) = if tiled {
            (size(tag::TILE_WIDTH, "tile width")?, size(tag::TILE_HEIGHT, "tile height")?)
        } else {
            (width, number(tag::ROWS_PER_STRIP)?.filter(|rows| (1..height).contains(rows)).unwrap_or(height))
        };
        let samples = number(tag::SAMPLES_PER_PIXEL)?.unwrap_or(1).max(1);
        ensure!(samples <= u16::MAX.into(), Corrupt, "a pixel has {samples} samples, and TIFF allows 65535");
        let planes = if number(tag::PLANAR_CONFIGURATION)? == Some(PLANAR_SEPARATE) { samples } else { 1 };
        let count = u64::from(width.div_ceil(tile_width)) * u64::from(height.div_ceil(tile_height));
        let count = count.saturating_mul(planes.into());
        ensure!(count <= MAX_TILES, LimitExceeded, "it has {count} tiles, over the limit of {MAX_TILES}");
        let list = |for_tiles, for_strips, name: &str| {
            let values = directory.find(for_tiles).or(directory.find(for_strips));
            let values = values.filter(|values| values.count >= count);
            values.ok_or_else(|| error!(Corrupt, "it lists fewer {name} than its {count} tiles or strips"))
        };
        let compression = number(tag::COMPRESSION)?.unwrap_or(1);
        let lacks = |tag, feature: &str| {
            ensure!(
                number(tag)?.unwrap_or(1) <= 1,
                Unsupported,
                "TIFF pages with {feature} are not supported"
            );
            Ok(())
        };
        let table = Arc::new(TileTable {
            offsets: list(tag::TILE_OFFSETS, tag::STRIP_OFFSETS, "offsets")?,
            lengths: list(tag::TILE_BYTE_COUNTS, tag::STRIP_BYTE_COUNTS, "byte counts")?,
            count: count as usize,
            tiled,
            usable: check_compression(compression)
                .and(lacks(tag::PREDICTOR, "a predictor"))
                .and(lacks(tag::IMAGE_DEPTH, "a depth")),
        });
        let ycc = compression == APERIO_YCBCR || number(tag::PHOTOMETRIC)? == Some(PHOTOMETRIC_YCBCR);
        let level = Level {
            width,
            height,
            downsample: 1.0,
            placement: Placement::Grid(tile_width, tile_height),
            frames: table.clone(),
            declared: Declared {
                colour: if ycc && planes == 1 { DeclaredColour::Ycc } else { DeclaredColour::NotStated },
                sample_type: None,
            },
        };
        let reduced = number(tag::NEW_SUBFILE_TYPE)?.unwrap_or(0) & 1 == 1;
        Ok(Self { level, table, planes: planes as usize, samples, reduced })
    }

    /// Whether this page is a further level below `above`.
    fn continues(&self, above: &Self, aperio: bool) -> bool {
        let [width, height, above_width, above_height] =
            [self.level.width, self.level.height, above.level.width, above.level.height].map(f64::from);
        // Each side may have been rounded by a pixel, or padded by a few percent.
        let skew = (width * above_height - height * above_width).abs();
        let same_shape = skew <= above_width + above_height + 0.03 * width * above_height;
        // Aperio marks its labels as reduced pages, and its levels not.
        let marked = (self.table.tiled && above.table.tiled) || (self.reduced && !aperio);
        marked && same_shape && self.fits_below(above)
    }

    fn fits_below(&self, above: &Self) -> bool {
        let (this, other) = (&self.level, &above.level);
        let smaller = this.width <= other.width && this.height <= other.height;
        let same_size = (this.width, this.height) == (other.width, other.height);
        smaller && !same_size && (self.samples, self.planes) == (above.samples, above.planes)
    }
}

/// Walks the directories and groups their pages.
struct Walk<'s, 'a> {
    source: &'s Source<'a>,
    encoding: Encoding,
    seen: HashSet<u64>,
    /// Each pyramid with the number of its first page.
    pyramids: Vec<(usize, Vec<Page>)>,
    metadata: Metadata,
    aperio: bool,
}

impl Walk<'_, '_> {
    fn directory(&mut self, offset: u64) -> Result<Directory> {
        ensure!(self.seen.insert(offset), Corrupt, "the directories form a loop");
        ensure!(self.seen.len() <= MAX_PAGES, LimitExceeded, "the file has over {MAX_PAGES} pages");
        Directory::read(self.source, self.encoding, offset)
    }

    /// Adds page `number` and the levels in its SubIFDs. Returns the offset of the next page.
    fn add_page(&mut self, number: usize, offset: u64) -> Result<u64> {
        let directory = self.directory(offset)?;
        let page = Page::read(self.source, &directory)?;
        if number == 0 {
            self.read_metadata(&directory);
        }
        let mut recent = self.pyramids.iter().enumerate().rev().take(PYRAMID_SEARCH);
        let above = recent.find(|(_, (_, pages))| page.continues(&pages[pages.len() - 1], self.aperio));
        let index = above.map_or(self.pyramids.len(), |(index, _)| index);
        match self.pyramids.get_mut(index) {
            Some((_, pages)) => add_level(pages, page)?,
            None => self.pyramids.push((number, vec![page])),
        }
        let Some(children) = directory.find(tag::SUB_IFDS) else { return Ok(directory.next) };
        for child in 0..children.count {
            let page = Page::read(self.source, &self.directory(children.get(self.source, child)?)?)?;
            let pages = &mut self.pyramids[index].1;
            if page.fits_below(&pages[pages.len() - 1]) {
                add_level(pages, page)?;
            }
        }
        Ok(directory.next)
    }

    fn read_metadata(&mut self, directory: &Directory) {
        let (source, metadata) = (self.source, &mut self.metadata);
        metadata.icc_profile = directory.find(tag::ICC_PROFILE).and_then(|values| values.bytes(source));
        // Inches are the default unit, and go with made-up resolutions such as 72.
        if directory.number(source, tag::RESOLUTION_UNIT) == Ok(Some(UNIT_CENTIMETRE)) {
            let microns = |tag| Some(1e4 / directory.find(tag)?.ratio(source)?);
            metadata.microns_per_pixel =
                microns(tag::X_RESOLUTION).zip(microns(tag::Y_RESOLUTION)).map(Into::into);
        }
        let Some(description) = directory.find(tag::DESCRIPTION).and_then(|values| values.text(source))
        else {
            return;
        };
        self.aperio = description.starts_with("Aperio");
        // Aperio's description is a title and then `|name = value` pairs.
        let mut parts = description.splitn(if self.aperio { 1024 } else { 1 }, '|');
        metadata.properties.extend(parts.next().map(|title| ("description".to_owned(), title.to_owned())));
        for (name, value) in parts.filter_map(|pair| pair.split_once('=')) {
            if let ("MPP", Some(microns)) = (name.trim(), decimal(value)) {
                metadata.microns_per_pixel = Some([microns; 2]);
            }
            metadata.properties.push((format!("aperio.{}", name.trim()), value.trim().to_owned()));
        }
    }
}

fn add_level(pyramid: &mut Vec<Page>, page: Page) -> Result<()> {
    ensure!(pyramid.len() < MAX_LEVELS, LimitExceeded, "its pyramid has over {MAX_LEVELS} levels");
    pyramid.push(page);
    Ok(())
}

fn series((number, pages): (usize, Vec<Page>)) -> Series {
    let (planes, width, height) = (pages[0].planes, pages[0].level.width, pages[0].level.height);
    let ratio = |full: u32, reduced: u32| f64::from(full) / f64::from(reduced);
    let level = |Page { level, .. }| Level {
        downsample: ratio(width, level.width).midpoint(ratio(height, level.height)),
        ..level
    };
    let levels = pages.into_iter().map(level).collect();
    Series { name: format!("page {number}"), levels, planes, plane_names: Vec::new() }
}

pub(crate) fn recognises(head: &[u8]) -> bool {
    Encoding::of(head).is_some()
}

pub(crate) fn open(source: Source<'_>) -> Result<Container<'_>> {
    let encoding =
        Encoding::of(&source.read(0, 4)?).ok_or_else(|| error!(UnknownFormat, "not a TIFF file"))?;
    let (seen, pyramids, metadata) = Default::default();
    let mut walk = Walk { source: &source, encoding, seen, pyramids, metadata, aperio: false };
    let (mut number, mut next) = (0, encoding.first_directory(&source));
    while let Ok(offset @ 1..) = next {
        next = walk.add_page(number, offset).map_err(|error| error.context(format!("TIFF page {number}")));
        number += 1;
    }
    let Walk { mut pyramids, metadata, .. } = walk;
    // Pages that can be decoded come first, so a thumbnail in front does not hide the slide.
    pyramids.sort_by_key(|(_, pages)| pages[0].table.usable.is_err());
    match pyramids.first() {
        Some((_, pages)) => pages[0].table.usable.clone()?,
        None => return Err(next.err().unwrap_or_else(|| error!(Corrupt, "the TIFF file has no pages"))),
    }
    let series = pyramids.into_iter().map(series).collect();
    Ok(Container { format: Format::Tiff, series, metadata, damage: next.err(), source })
}
