//! The tables of one tile, and how its packets fill them.

mod bits;
mod filler;
mod geometry;
mod index;
mod packet;
mod precincts;
mod progression;
mod segments;
mod tables;
mod tag_tree;

use std::cell::RefCell;

use wavelith_core::{DecodeOptions, Error, ErrorKind, Result, ensure, error};

use self::filler::{Filled, Filler};
use self::geometry::Geometry;
pub use self::index::{Indexed, PacketIndex};
use self::packet::{PacketReader, Sink};
use self::precincts::PacketTables;
use self::progression::Sequence;
pub use self::tables::{Band, Block, Level, Piece, Shape, Tile, TileComponent};
use crate::Rect;
use crate::limits::Allowances;
use crate::syntax::{Coding, File, MainHeader, TilePart, TileParts, claimed_count};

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
    filled: Vec<Filled>,
}

/// Where a tile's packets are read from.
#[derive(Clone, Copy)]
pub enum Origin<'r> {
    /// The whole file.
    Memory(&'r [u8]),
    /// The tile's index, which reads what it does not know yet.
    Index(Indexed<'r>),
}

/// A tile whose packets are about to be read.
struct Reading<'r> {
    coding: &'r Coding<'r>,
    geometry: &'r Geometry,
    /// Its parts, up to the first that is missing, and the table that they are in.
    parts: &'r [TilePart],
    table: &'r TileParts,
    sequence: &'r mut Sequence,
    packets: &'r mut PacketTables,
    allowances: Allowances,
}

/// How the reading of a tile's packets ended.
#[derive(Clone)]
struct Ending {
    /// Whether all packets of the wanted resolutions were there.
    is_complete: Result<bool>,
    /// How far into the file they reach.
    reach: usize,
}

impl Reading<'_> {
    /// Reads the packet headers in order, until none is wanted.
    fn walk(&mut self, file: &mut impl File, sink: &mut impl Sink) -> Result<Ending> {
        let packed = self.table.packed_headers(self.parts);
        let mut reader = PacketReader::new(file, sink, self.geometry, self.packets, self.allowances)?
            .over(self.parts, packed.as_deref());
        let is_complete = self.sequence.read_all(self.geometry, self.coding, &mut reader);
        Ok(Ending { is_complete, reach: reader.reach })
    }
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
    pub main: &'r MainHeader<'r>,
    /// The samples needed of each component, on its reduced grid.
    pub windows: &'r [Rect],
    pub options: &'r DecodeOptions,
    /// How many tiles the plan has.
    pub tile_count: usize,
}

impl Request<'_> {
    /// Plans one tile, whose parts are among `parts`.
    pub fn plan(&self, index: u16, parts: &TileParts, origin: Origin) -> Result<Tile> {
        SCRATCH.with_borrow_mut(|scratch| {
            let tile = self.plan_with(index, parts, origin, scratch);
            if scratch.geometry.precincts + scratch.packets.len() + scratch.filled.len() > MAX_KEPT_ENTRIES {
                *scratch = Scratch::default();
            }
            tile.map_err(|error| in_tile(error, index, self.main.size.tile_count()))
        })
    }

    fn plan_with(
        &self,
        index: u16,
        parts: &TileParts,
        origin: Origin,
        scratch: &mut Scratch,
    ) -> Result<Tile> {
        let is_passed_over = |error: &Error| self.options.lenient && is_damage(error);
        let own = parts.of(index);
        let coding = self.main.coding.for_tile(own.iter().map(|part| parts.header(part)));
        let laid_out = coding.and_then(|coding| Ok((self.lay_out(index, own, &coding, scratch)?, coding)));
        let (mut tile, read) = match laid_out {
            Ok(((mut tile, allowances), coding)) => {
                let read = read_packets(&mut tile, parts, origin, &coding, scratch, allowances);
                (tile, read)
            }
            // A tile whose own header is bad stays empty, in the shape that the main header gives it.
            Err(error) if is_passed_over(&error) => {
                (self.lay_out(index, own, &self.main.coding, scratch)?.0, Err(error))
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

    fn lay_out(
        &self,
        index: u16,
        parts: &[TilePart],
        coding: &Coding,
        scratch: &mut Scratch,
    ) -> Result<(Tile, Allowances)> {
        let is_reusable = self.tile_count == 1 && std::ptr::eq(coding, &self.main.coding);
        let len = parts.iter().map(|part| part.body.len()).sum();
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
        if is_reusable && tile.blocks.len() + tile.bands().len() + main_header.len() <= MAX_KEPT_ENTRIES {
            let (main_header, windows) = (main_header.to_vec(), windows.to_vec());
            scratch.template = Some(Template { main_header, windows, reduce, tile: tile.clone() });
        }
        Ok((tile, allowances))
    }
}

fn read_packets(
    tile: &mut Tile,
    table: &TileParts,
    origin: Origin,
    coding: &Coding,
    scratch: &mut Scratch,
    allowances: Allowances,
) -> Result<()> {
    let all = table.of(tile.index());
    if all.is_empty() {
        return Err(blame(table, "the data is missing"));
    }
    // Packets after a gap would be taken for those that were lost.
    let gap = all.iter().enumerate().position(|(place, part)| part.index != place as u8);
    let parts = &all[..gap.unwrap_or(all.len())];
    let Scratch { geometry, sequence, packets, filled, .. } = scratch;
    let mut reading = Reading { coding, geometry, parts, table, sequence, packets, allowances };
    let mut filler = Filler::new(tile, filled, table.zeroed_from)?;
    let Ending { is_complete, reach } = match origin {
        Origin::Memory(mut file) => reading.walk(&mut file, &mut filler)?,
        Origin::Index(indexed) => indexed.fill(&mut reading, &mut filler)?,
    };
    if table.zeroed_from.is_some_and(|start| reach > start) && is_complete.is_ok() {
        tile.doubt = Some(ENDS_IN_ZEROS);
    }

    let missing: usize = all.iter().map(|part| part.missing).sum();
    ensure!(missing == 0, Truncated, "the data ends {missing} bytes before the end of a tile-part");
    match gap {
        _ if is_complete? => Ok(()),
        Some(place) => Err(error!(Corrupt, "tile-part {place} is missing, or wrongly numbered")),
        None if ends_on_purpose(table, parts) => Ok(()),
        None => Err(blame(table, "some packets are missing")),
    }
}

/// An encoder may leave out a tile's last packets. A file cut between two packets looks the
/// same, so something else must show that all the parts are here.
fn ends_on_purpose(table: &TileParts, parts: &[TilePart]) -> bool {
    let claimed = claimed_count(parts);
    let counted = claimed > 0 && parts.iter().all(|part| !part.open_ended);
    parts.len() >= claimed && (counted || table.interruption.is_none())
}

/// An error for missing data, with the reason why the tile-parts stopped, if they did.
fn blame(table: &TileParts, what: &str) -> Error {
    match &table.interruption {
        Some(cause) => cause.clone().context(what),
        None => error!(Truncated, "{what}"),
    }
}

/// Whether the file's own bytes are at fault, so that every request meets the same error.
pub fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Truncated | ErrorKind::Corrupt)
}

/// Names the tile that an error is in, unless it is the only one. A container has tiles of its own.
pub fn in_tile(error: Error, index: u16, tiles_in_image: u32) -> Error {
    if tiles_in_image > 1 { error.context(format_args!("codestream tile {index}")) } else { error }
}
