//! Packets (T.800 B.9, B.10): headers say what each block gains, and bodies hold those bytes.

use wavelith_core::{Result, bail, ensure, error, memory};

use super::bits::HeaderBits;
use super::geometry::{Geometry, Resolution};
use super::segments::{Contribution, Passes, Role};
use super::tables::{NONE, Piece, Tile};
use super::tag_tree::{Node, TagTree};
use crate::Rect;
use crate::limits::{Allowances, MAX_PLANES};
use crate::syntax::{EPH, SOP, TilePart};

/// Bytes in an SOP marker and its segment.
const SOP_LEN: usize = 6;
/// More missing planes than any band can have, with the largest ROI shift.
const MAX_ZERO_PLANES: u16 = 300;
/// A sound code-block can end in a few zeros.
const MAX_FINAL_ZEROS: usize = 8;

const SURPLUS_PASSES: &str =
    "some code-blocks have more coding passes than bit planes; the surplus is ignored";

#[derive(Clone, Copy)]
pub struct PrecinctId {
    /// Its number in the tile.
    pub precinct: u32,
    /// Its resolution's place in the geometry.
    pub resolution: u32,
    pub cell: [u32; 2],
}

#[derive(Clone, Copy, Default)]
struct Precinct {
    layers_read: u16,
    /// Where its blocks' states and its trees start, once it has had a packet that is not empty.
    tables: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Default)]
struct BlockState {
    passes: Passes,
    /// The planes from its first coded one down. Negative if it claims to skip more than there are.
    planes: i16,
    /// The passes up to the HT cleanup that the block holds.
    cleanup_end: u16,
    last_piece: u32,
}

/// A contribution whose bytes are still to come.
#[derive(Clone, Copy)]
struct Pending {
    state: u32,
    /// In the tile's table, or `NONE`.
    block: u32,
    contribution: Contribution,
}

/// The state of a tile's packet headers.
#[derive(Default)]
pub struct PacketTables {
    precincts: Vec<Precinct>,
    states: Vec<BlockState>,
    nodes: Vec<Node>,
    pending: Vec<Pending>,
}

impl PacketTables {
    pub fn len(&self) -> usize {
        self.states.len()
    }
}

/// Adds `count` default entries and returns where they start.
fn grow<T: Clone + Default>(table: &mut Vec<T>, count: usize) -> Result<u32> {
    let start = table.len();
    memory::reserve(table, count)?;
    table.resize(start + count, T::default());
    Ok(start as u32)
}

pub struct PacketReader<'r> {
    file: &'r [u8],
    /// The unread bytes of the current tile-part, and the parts after it.
    body: std::ops::Range<usize>,
    later: &'r [TilePart<'r>],
    /// The unread packet headers, if they are stored apart.
    packed: Option<&'r [u8]>,
    /// No block's bytes may pass this place in the file.
    sound_end: usize,
    geometry: &'r Geometry,
    tables: &'r mut PacketTables,
    tile: &'r mut Tile,
    pub allowances: Allowances,
    /// How far into the file the packets that were read reach.
    pub reach: usize,
}

impl<'r> PacketReader<'r> {
    pub fn new(
        file: &'r [u8],
        parts: &'r [TilePart<'r>],
        packed: Option<&'r [u8]>,
        geometry: &'r Geometry,
        tables: &'r mut PacketTables,
        tile: &'r mut Tile,
        allowances: Allowances,
    ) -> Result<Self> {
        tables.precincts.clear();
        tables.states.clear();
        tables.nodes.clear();
        grow(&mut tables.precincts, geometry.precincts)?;
        memory::reserve(&mut tile.pieces, tile.blocks.len())?;
        Ok(Self {
            file,
            body: 0..0,
            later: parts,
            packed,
            sound_end: usize::MAX,
            reach: 0,
            geometry,
            tables,
            tile,
            allowances,
        })
    }

    /// Takes the data to end at `start`, from where the file is zeros, if a block reaches far past it.
    pub fn distrust_zeros_from(&mut self, start: usize) {
        self.sound_end = start + MAX_FINAL_ZEROS;
    }

    pub fn has_read(&self, id: PrecinctId, layer: u16) -> bool {
        layer < self.tables.precincts[id.precinct as usize].layers_read
    }

    /// Moves to the next packet, if there is one. A packet never spans two tile-parts.
    pub fn has_more(&mut self) -> bool {
        while self.body.is_empty()
            && let Some(part) = self.later.split_off_first()
        {
            self.body = part.body.clone();
        }
        self.packed.map_or(!self.body.is_empty(), |packed| !packed.is_empty())
    }

    /// Reads the precinct's next packet. Neither SOP nor EPH can be mistaken for data, so each is
    /// skipped wherever it stands, whatever the coding style promised.
    pub fn read(&mut self, id: PrecinctId) -> Result<()> {
        let mut body = &self.file[self.body.clone()];
        if body.starts_with(&SOP.to_be_bytes()) {
            body = body.get(SOP_LEN..).unwrap_or_default();
        }
        let source = self.packed.unwrap_or(body);
        let mut bits = HeaderBits::new(source);
        let header = self.read_header(id, &mut bits);
        let len = bits.finish().ok_or_else(|| error!(Truncated, "the data ends inside a packet header"))?;
        header?;
        let rest = source[len..].strip_prefix(&EPH.to_be_bytes()).unwrap_or(&source[len..]);
        *self.packed.as_mut().unwrap_or(&mut body) = rest;
        self.body.start = self.body.end - body.len();

        memory::reserve(&mut self.tile.pieces, self.tables.pending.len())?;
        for &Pending { state, block, contribution } in &self.tables.pending {
            let (len, left) = (contribution.len as usize, self.body.len());
            ensure!(
                len <= left,
                Truncated,
                "the data ends inside a packet: a code-block has {left} of its {len} bytes"
            );
            if block != NONE {
                ensure!(
                    self.body.start + len <= self.sound_end,
                    Truncated,
                    "the codestream is unfinished: it turns to zeros inside a packet, and has no end marker"
                );
                add(
                    self.tile,
                    block as usize,
                    &mut self.tables.states[state as usize],
                    contribution,
                    self.body.start,
                )?;
            }
            self.body.start += len;
        }
        self.reach = self.reach.max(self.body.start);
        Ok(())
    }

    fn read_header(&mut self, id: PrecinctId, bits: &mut HeaderBits) -> Result<()> {
        self.tables.pending.clear();
        let precinct = &mut self.tables.precincts[id.precinct as usize];
        precinct.layers_read += 1;
        let layers = precinct.layers_read;
        if !bits.flag() {
            return Ok(());
        }
        let resolution: &Resolution = &self.geometry.resolutions[id.resolution as usize];
        let reach = Rect::at(id.cell[0], id.cell[1]).samples(resolution.log_blocks);
        let PacketTables { states, nodes, pending, .. } = self.tables;
        let is_new = precinct.tables.is_none();
        let (mut state_index, mut first_node) =
            *precinct.tables.get_or_insert((states.len() as u32, nodes.len() as u32));

        for band in &resolution.bands {
            let cells = band.cells.intersection(reach);
            if cells.is_empty() {
                continue;
            }
            self.allowances.visits.spend(cells.area())?;
            let tree = TagTree::new(cells.width(), cells.height());
            let node_count = tree.node_count();
            if is_new {
                self.allowances.block_states.spend(cells.area())?;
                grow(states, cells.area() as usize)?;
                grow(nodes, 2 * node_count)?;
            }
            let (inclusion, zero_planes) =
                nodes[first_node as usize..][..2 * node_count].split_at_mut(node_count);
            first_node += 2 * node_count as u32;
            for y in cells.y0..cells.y1 {
                for x in cells.x0..cells.x1 {
                    let (index, leaf) = (state_index, [x - cells.x0, y - cells.y0]);
                    state_index += 1;
                    let state = &mut states[index as usize];
                    if state.passes.any() {
                        if !bits.flag() {
                            continue;
                        }
                    } else if tree.value_below(layers, leaf, inclusion, bits).is_none() {
                        continue;
                    } else if let Some(zeros) = tree.value_below(MAX_ZERO_PLANES, leaf, zero_planes, bits) {
                        state.planes = band.planes as i16 - zeros as i16;
                    } else {
                        bail!(Corrupt, "a code-block skips more bit planes than its band has");
                    }
                    let block = band.wanted.index_of(x, y).map_or(NONE, |offset| band.first_block + offset);
                    state.passes.read(resolution.style, bits, |contribution| {
                        pending.push(Pending { state: index, block, contribution })
                    })?;
                }
            }
        }
        Ok(())
    }
}

/// Gives a block the contribution whose bytes are at `start`.
#[inline]
fn add(
    tile: &mut Tile,
    block: usize,
    state: &mut BlockState,
    contribution: Contribution,
    start: usize,
) -> Result<()> {
    let (block, Contribution { role, len, passes }) = (&mut tile.blocks[block], contribution);
    let (mut planes, mut passes) = (i32::from(state.planes), passes as i32);
    let starts_segment = match role {
        Role::MqStart | Role::MqMore => role == Role::MqStart,
        Role::HtCleanup if len == 0 => return Ok(()),
        Role::HtCleanup => {
            (state.cleanup_end, planes, passes) = (passes as u16, planes - passes / 3, 1);
            true
        }
        Role::HtRefinement => {
            (planes, passes) = (block.planes.into(), passes - i32::from(state.cleanup_end) + 1);
            // These belong to an empty HT set, or leave the refinement segment empty.
            if passes > 3 || len == 0 && block.passes == 1 {
                return Ok(());
            }
            block.passes == 1
        }
    };
    // Passes below the last plane have no bits to set. They are dropped here, for both back ends.
    if passes > 3 * planes - 2 {
        ensure!(role != Role::HtCleanup, Corrupt, "an HT code-block skips all the bit planes of its band");
        tile.doubt = Some(SURPLUS_PASSES);
        if planes <= 0 || role == Role::HtRefinement {
            return Ok(());
        }
        passes = 3 * planes - 2;
    }
    ensure!(
        planes <= MAX_PLANES as i32,
        Unsupported,
        "a code-block has {planes} bit planes, and the limit is {MAX_PLANES}"
    );
    let is_first = block.passes == 0 || role == Role::HtCleanup;
    let total = if is_first { Some(len) } else { block.len.checked_add(len) };
    block.len = total
        .filter(|&total| total < 1 << 20)
        .ok_or_else(|| error!(Corrupt, "a code-block has over 1 MiB of data"))?;
    (block.planes, block.passes) = (planes as u8, passes as u8);
    block.is_ht = matches!(role, Role::HtCleanup | Role::HtRefinement);
    if len > 0 || starts_segment {
        let piece = tile.pieces.len() as u32;
        *if is_first { &mut block.first_piece } else { &mut tile.pieces[state.last_piece as usize].next } =
            piece;
        state.last_piece = piece;
        tile.pieces.push(Piece { start, len, starts_segment, next: NONE });
    }
    Ok(())
}
