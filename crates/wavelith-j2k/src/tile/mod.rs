//! The tables of one tile, and how its packets fill them.

mod bits;
mod geometry;
mod packet;
mod progression;
mod segments;
mod tables;
mod tag_tree;

use std::cell::RefCell;

use wavelith_core::{DecodeOptions, Error, ErrorKind, Result, ensure, error};

use self::geometry::Geometry;
use self::packet::{PacketReader, PacketTables};
use self::progression::Sequence;
pub use self::tables::{Band, Block, Level, Piece, Tile, TileComponent};
use crate::Rect;
use crate::limits::Allowances;
use crate::syntax::{Coding, MainHeader, TilePart, TileParts, claimed_count};

const ENDS_IN_ZEROS: &str =
    "the codestream ends in zeros and has no end marker, so it may be unfinished and lack detail";

/// What planning needs only while it runs.
#[derive(Default)]
struct Scratch {
    geometry: Geometry,
    /// What `geometry` was made from, if it may serve again.
    template: Option<Template>,
    sequence: Sequence,
    packets: PacketTables,
}

/// A tile before any packet. The images of a batch mostly have equal headers, and so equal geometry.
struct Template {
    main_header: Vec<u8>,
    windows: Vec<Rect>,
    reduce: u8,
    tile: Tile,
}

/// A thread frees its scratch after a tile with more precincts and blocks than this.
const MAX_KEPT_ENTRIES: usize = 1 << 16;

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// What the tiles of one plan have in common.
pub struct Request<'r> {
    pub file: &'r [u8],
    pub main: &'r MainHeader<'r>,
    pub parts: &'r TileParts<'r>,
    /// The samples needed of each component, on its reduced grid.
    pub windows: &'r [Rect],
    pub options: &'r DecodeOptions,
    /// How many tiles the plan has.
    pub tile_count: usize,
}

impl Request<'_> {
    pub fn plan(&self, index: u16) -> Result<Tile> {
        SCRATCH.with_borrow_mut(|scratch| {
            let tile = self.plan_with(index, scratch);
            if scratch.geometry.precincts + scratch.packets.len() > MAX_KEPT_ENTRIES {
                *scratch = Scratch::default();
            }
            tile.map_err(|error| in_tile(error, index, self.main.size.tile_count()))
        })
    }

    fn plan_with(&self, index: u16, scratch: &mut Scratch) -> Result<Tile> {
        let is_passed_over = |error: &Error| {
            self.options.lenient && matches!(error.kind(), ErrorKind::Truncated | ErrorKind::Corrupt)
        };
        let coding = self.main.coding.for_tile(self.parts.of(index).iter().map(|part| part.header));
        let laid_out = coding.and_then(|coding| Ok((self.lay_out(index, &coding, scratch)?, coding)));
        let (mut tile, read) = match laid_out {
            Ok(((mut tile, allowances), coding)) => {
                let read = self.read_packets(&mut tile, &coding, scratch, allowances);
                (tile, read)
            }
            // A tile whose own header is bad stays empty, in the shape that the main header gives it.
            Err(error) if is_passed_over(&error) => {
                (self.lay_out(index, &self.main.coding, scratch)?.0, Err(error))
            }
            Err(error) => return Err(error),
        };
        match read {
            Err(error) if is_passed_over(&error) => {
                tile.damage = Some(in_tile(error, index, self.main.size.tile_count()))
            }
            read => read?,
        }
        Ok(tile)
    }

    fn lay_out(&self, index: u16, coding: &Coding, scratch: &mut Scratch) -> Result<(Tile, Allowances)> {
        let is_reusable = self.tile_count == 1 && std::ptr::eq(coding, &self.main.coding);
        let len = self.parts.of(index).iter().map(|part| part.body.len()).sum();
        let mut allowances = Allowances::for_one_of(self.tile_count, len);
        let (main_header, windows, reduce) = (self.main.bytes(), self.windows, self.options.reduce);
        if let Some(last) = &scratch.template
            && is_reusable
            && (&last.main_header[..], &last.windows[..], last.reduce) == (main_header, windows, reduce)
        {
            return Ok((last.tile.clone(), allowances));
        }
        scratch.template = None;
        let tile = scratch.geometry.lay_out(self, index, coding, &mut allowances)?;
        if is_reusable && tile.blocks.len() + tile.bands.len() + main_header.len() <= MAX_KEPT_ENTRIES {
            let (main_header, windows) = (main_header.to_vec(), windows.to_vec());
            scratch.template = Some(Template { main_header, windows, reduce, tile: tile.clone() });
        }
        Ok((tile, allowances))
    }

    fn read_packets(
        &self,
        tile: &mut Tile,
        coding: &Coding,
        scratch: &mut Scratch,
        allowances: Allowances,
    ) -> Result<()> {
        let all = self.parts.of(tile.index());
        if all.is_empty() {
            return Err(self.blame("the data is missing"));
        }
        // Packets after a gap would be taken for those that were lost.
        let gap = all.iter().enumerate().position(|(place, part)| part.index != place as u8);
        let parts = &all[..gap.unwrap_or(all.len())];
        let packed = self.parts.packed_headers(parts);
        let Scratch { geometry, sequence, packets, .. } = scratch;
        let mut reader =
            PacketReader::new(self.file, parts, packed.as_deref(), geometry, packets, tile, allowances)?;
        if let Some(start) = self.parts.zeroed_from {
            reader.distrust_zeros_from(start);
        }
        let complete = sequence.read_all(geometry, coding, &mut reader);
        if self.parts.zeroed_from.is_some_and(|start| reader.reach > start) && complete.is_ok() {
            tile.doubt = Some(ENDS_IN_ZEROS);
        }

        let missing: usize = all.iter().map(|part| part.missing).sum();
        ensure!(missing == 0, Truncated, "the data ends {missing} bytes before the end of a tile-part");
        match gap {
            _ if complete? => Ok(()),
            Some(place) => Err(error!(Corrupt, "tile-part {place} is missing, or wrongly numbered")),
            None if self.ends_on_purpose(parts) => Ok(()),
            None => Err(self.blame("some packets are missing")),
        }
    }

    /// An encoder may leave out a tile's last packets. A file cut between two packets looks the
    /// same, so something else must show that all the parts are here.
    fn ends_on_purpose(&self, parts: &[TilePart]) -> bool {
        let claimed = claimed_count(parts);
        let counted = claimed > 0 && parts.iter().all(|part| !part.open_ended);
        parts.len() >= claimed && (counted || self.parts.interruption.is_none())
    }

    /// An error for missing data, with the reason why the tile-parts stopped, if they did.
    fn blame(&self, what: &str) -> Error {
        match &self.parts.interruption {
            Some(cause) => cause.clone().context(what),
            None => error!(Truncated, "{what}"),
        }
    }
}

/// Names the tile that an error is in, unless it is the only one. A container has tiles of its own.
pub fn in_tile(error: Error, index: u16, tiles_in_image: u32) -> Error {
    if tiles_in_image > 1 { error.context(format_args!("codestream tile {index}")) } else { error }
}
