//! Where the tiles or strips of a page lie.

use std::sync::{Arc, OnceLock};

use wavelith_core::coding::{Coding, Compression, SampleLayout};
use wavelith_core::{Error, Result, ensure, error};

use super::directory::{Directory, Values};
use super::no_data::NoData;
use super::page::tag;
use super::tones::ToneTags;
use crate::frames::{FrameTable, Located, row_len};
use crate::{Source, Tones};

/// All the tables that JPEG has room for take under 4 KiB.
const MAX_TABLES_LEN: u64 = 1 << 20;
/// How many absent tiles are passed over in search of one that tells how a page is coded.
const MAX_ABSENT_SEARCH: usize = 4096;

/// The tags that lead to a page's bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lists {
    offsets: Values,
    /// Only uncompressed pages can do without.
    lengths: Option<Values>,
    jpeg_tables: Option<Values>,
}

impl Lists {
    pub fn find(source: &Source, directory: &Directory, tiles: &Tiles) -> Result<Self> {
        let count = tiles.count();
        let find = |for_tiles, for_strips| directory.find(for_tiles).or(directory.find(for_strips));
        let complete = |values: Option<Values>, name: &str| {
            let values = values.filter(|values| values.count >= count as u64);
            values.ok_or_else(|| error!(Corrupt, "it lists fewer {name} than its {count} tiles or strips"))
        };
        let offsets = complete(find(tag::TILE_OFFSETS, tag::STRIP_OFFSETS), "offsets")?;
        let lengths = find(tag::TILE_BYTE_COUNTS, tag::STRIP_BYTE_COUNTS);
        // Simple writers leave the lengths of bare samples out, or give 0 for their only strip.
        let is_unstated = |values: Values| count == 1 && values.get(source, 0) == Ok(0);
        let is_implied = tiles.coding.compression == Compression::None && lengths.is_none_or(is_unstated);
        Ok(Self {
            offsets,
            lengths: if is_implied { None } else { Some(complete(lengths, "byte counts")?) },
            jpeg_tables: directory
                .find(tag::JPEG_TABLES)
                .filter(|_| tiles.coding.compression == Compression::Jpeg),
        })
    }
}

/// The tiles or strips of one page.
#[derive(Debug)]
pub(super) struct Tiles {
    pub size: (u32, u32),
    pub tiled: bool,
    pub coding: Coding,
    /// Or why the page cannot be decoded. The other pages still can.
    pub lists: Result<Lists>,
    pub tones: ToneTags,
    /// The samples according to the tags, whatever the compression is.
    pub stated: Option<SampleLayout>,
    /// The columns and rows of tiles that are stored for a plane.
    stored: (usize, usize),
    /// Those of the level, which are numbered as its frames.
    shown: (usize, usize),
    planes: usize,
    /// The last strip of a plane has only the rows that are left.
    last_height: u32,
    jpeg_tables: OnceLock<Arc<[u8]>>,
    no_data: Option<NoData>,
    first_present: usize,
}

impl Tiles {
    /// Tiles of `size` for each plane of a picture. Their coding and lists are still to be set.
    pub fn new(picture: (u32, u32), size: (u32, u32), tiled: bool, planes: u32, tones: ToneTags) -> Self {
        let stored = grid(picture, size);
        Self {
            size,
            tiled,
            coding: Coding::default(),
            lists: Err(error!(Corrupt, "it has no tiles")),
            tones,
            stated: None,
            stored,
            shown: stored,
            planes: planes as usize,
            last_height: if tiled { size.1 } else { (picture.1 - 1) % size.1 + 1 },
            jpeg_tables: OnceLock::new(),
            no_data: None,
            first_present: 0,
        }
    }

    /// Makes absent tiles of bare samples hold the value that this text gives.
    pub fn set_no_data(&mut self, source: &Source, text: &str) {
        self.no_data = self.coding.samples.and(self.stated).and_then(|layout| NoData::new(text, layout));
        if self.no_data.is_some() {
            let is_stored = |&index: &usize| !self.extent(source, index).is_ok_and(is_absent);
            self.first_present = (0..self.count().min(MAX_ABSENT_SEARCH)).find(is_stored).unwrap_or(0);
        }
    }

    /// Makes these the tiles of a picture of another size, with the same top left corner.
    pub fn show(&mut self, picture: (u32, u32)) {
        self.shown = grid(picture, self.size);
    }

    /// The offset and length of a stored tile. The length is `None` where the samples imply it.
    pub fn extent(&self, source: &Source, index: usize) -> Result<(u64, Option<u64>)> {
        let Lists { offsets, lengths, .. } = self.lists.as_ref().map_err(Error::clone)?;
        let len = lengths.map(|lengths| lengths.get(source, index as u64)).transpose()?;
        Ok((offsets.get(source, index as u64)?, len))
    }

    fn tables(&self, source: &Source) -> Result<Option<Arc<[u8]>>> {
        let Ok(Lists { jpeg_tables: Some(values), .. }) = self.lists else { return Ok(None) };
        if self.jpeg_tables.get().is_none() {
            ensure!(
                values.byte_len() <= MAX_TABLES_LEN,
                Corrupt,
                "its JPEG tables take {} bytes",
                values.byte_len()
            );
            _ = self.jpeg_tables.set(values.read(source)?.into());
        }
        Ok(self.jpeg_tables.get().cloned())
    }
}

fn is_absent((offset, len): (u64, Option<u64>)) -> bool {
    offset == 0 || len == Some(0)
}

fn grid(picture: (u32, u32), tile: (u32, u32)) -> (usize, usize) {
    (picture.0.div_ceil(tile.0) as usize, picture.1.div_ceil(tile.1) as usize)
}

impl FrameTable for Tiles {
    fn count(&self) -> usize {
        self.shown.0.saturating_mul(self.shown.1).saturating_mul(self.planes)
    }

    fn first_present(&self) -> usize {
        self.first_present.min(self.count())
    }

    fn noun(&self) -> &'static str {
        if self.tiled { "tile" } else { "strip" }
    }

    fn stated(&self) -> Option<SampleLayout> {
        self.stated
    }

    fn tones(&self, source: &Source, _: usize) -> Result<Tones> {
        self.tones.tones(source)
    }

    fn locate(&self, source: &Source, index: usize) -> Result<Option<Located>> {
        self.lists.as_ref().map_err(Error::clone)?;
        let (column, row) = (index % self.shown.0, index / self.shown.0 % self.shown.1);
        let plane = index / self.shown.0 / self.shown.1;
        if column >= self.stored.0 || row >= self.stored.1 {
            return Ok(None);
        }
        let (offset, len) = self.extent(source, (plane * self.stored.1 + row) * self.stored.0 + column)?;
        let height = if row + 1 == self.stored.1 { self.last_height } else { self.size.1 };
        if is_absent((offset, len)) {
            return self.no_data.as_ref().map(|no_data| no_data.locate(height)).transpose();
        }
        let mut coding = Coding { tables: self.tables(source)?, ..self.coding.clone() };
        let mut len = len.unwrap_or(u64::MAX);
        if let Some(samples) = &mut coding.samples {
            samples.height = height;
            // Some writers give the last strip the length of a whole one, though the file ends before.
            if coding.compression == Compression::None {
                let rows = samples.height.div_ceil(samples.subsampling[1].into());
                len = len.min(row_len(samples).saturating_mul(rows.into()));
            }
        }
        Located::at(source, offset, len, coding).map(Some)
    }
}
