//! What a tile's packet headers say of each block (T.800 B.10), and what they have said so far.

use std::ops::Range;

use wavelith_core::{Result, bail, error, memory};

use super::bits::HeaderBits;
use super::geometry::{Geometry, Resolution};
use super::packet::{PrecinctId, Target, grow};
use super::segments::{Contribution, Passes};
use super::tables::NONE;
use super::tag_tree::{Node, TagTree};
use crate::limits::Allowances;
use crate::syntax::Bytes;

/// More missing planes than any band can have, with the largest ROI shift.
const MAX_ZERO_PLANES: u16 = 300;

/// The upper levels of a band's two tag trees in one precinct. Their leaves are the parents of its blocks.
struct Trees {
    shape: TagTree,
    /// Where the first tree's nodes start, and how many each has.
    first_node: u32,
    node_count: u32,
}

#[derive(Clone, Copy)]
enum Tree {
    Inclusion,
    MissingPlanes,
}

/// What the geometry says of a block.
#[derive(Clone, Copy)]
struct Slot {
    in_plan: u32,
    /// `NONE` if it is its band's only block in the precinct.
    trees: u32,
    parent: [u16; 2],
    /// Its band's.
    planes: i16,
}

impl Slot {
    /// The value of its parent in one of its `trees`, if that is below `threshold`. With no parent it is 0.
    #[inline(always)]
    fn parent_below(
        &self,
        threshold: u16,
        trees: Option<&Trees>,
        tree: Tree,
        nodes: &mut [Node],
        bits: &mut HeaderBits<impl Bytes>,
    ) -> Option<u16> {
        let Some(&Trees { shape, first_node, node_count }) = trees else { return Some(0) };
        let own = &mut nodes[(first_node + tree as u32 * node_count) as usize..][..node_count as usize];
        shape.value_below(threshold, self.parent.map(u32::from), own, bits)
    }
}

#[derive(Clone, Copy, Default)]
struct BlockState {
    passes: Passes,
    /// As in `Gain`.
    planes: i16,
    /// The layers that are known not to include it.
    absent: u16,
}

/// A contribution whose bytes are still to come.
#[derive(Clone, Copy)]
pub struct Pending {
    pub target: Target,
    pub planes: i16,
    pub contribution: Contribution,
}

/// The state of a tile's packet headers.
#[derive(Default)]
pub struct PacketTables {
    /// The geometry's [edition](Geometry::edition). The next three tables serve for as long as that stays.
    edition: Option<u64>,
    /// Each precinct's slots and states, once it has had a packet that is not empty.
    blocks: Vec<Range<u32>>,
    slots: Vec<Slot>,
    trees: Vec<Trees>,
    pub layers_read: Vec<u16>,
    states: Vec<BlockState>,
    nodes: Vec<Node>,
    /// What the last header announced.
    pub pending: Vec<Pending>,
}

impl PacketTables {
    pub fn len(&self) -> usize {
        self.states.len()
    }

    /// Makes ready for a tile's first packet.
    pub fn begin(&mut self, geometry: &Geometry) -> Result<()> {
        if self.edition == Some(geometry.edition) {
            self.layers_read.fill(0);
            self.states.fill(BlockState::default());
            self.nodes.fill(Node::default());
            return Ok(());
        }
        self.edition = None;
        self.blocks.clear();
        self.slots.clear();
        self.trees.clear();
        self.layers_read.clear();
        self.states.clear();
        self.nodes.clear();
        grow(&mut self.blocks, geometry.precincts)?;
        grow(&mut self.layers_read, geometry.precincts)?;
        self.edition = Some(geometry.edition);
        Ok(())
    }

    /// Lists what the header at the start of `bytes` announces, and returns its length.
    pub fn read_header(
        &mut self,
        id: PrecinctId,
        resolution: &Resolution,
        bytes: impl Bytes,
        allowances: &mut Allowances,
    ) -> Result<usize> {
        let mut bits = HeaderBits::new(bytes);
        let read = self.read_blocks(id, resolution, &mut bits, allowances);
        let len = bits.finish().ok_or_else(|| error!(Truncated, "the data ends inside a packet header"))?;
        read.map(|()| len)
    }

    /// Gives a precinct's blocks their slots and states.
    #[inline(never)]
    fn lay_out(
        &mut self,
        id: PrecinctId,
        resolution: &Resolution,
        allowances: &mut Allowances,
    ) -> Result<()> {
        let (first, reach) = (self.slots.len() as u32, resolution.blocks_of(id.cell));
        for band in &resolution.bands {
            let cells = band.cells.intersection(reach);
            allowances.block_states.spend(cells.area())?;
            let mut trees = NONE;
            if cells.area() > 1 {
                let shape = TagTree::new(cells.width().div_ceil(2), cells.height().div_ceil(2));
                let (first_node, node_count) = (self.nodes.len() as u32, shape.node_count() as u32);
                grow(&mut self.nodes, 2 * node_count as usize)?;
                memory::reserve(&mut self.trees, 1)?;
                trees = self.trees.len() as u32;
                self.trees.push(Trees { shape, first_node, node_count });
            }
            memory::reserve(&mut self.slots, cells.area() as usize)?;
            grow(&mut self.states, cells.area() as usize)?;
            for y in if cells.is_empty() { 0..0 } else { cells.y0..cells.y1 } {
                self.slots.extend((cells.x0..cells.x1).map(|x| Slot {
                    in_plan: band.wanted.index_of(x, y).map_or(NONE, |offset| band.first_block + offset),
                    trees,
                    parent: [((x - cells.x0) / 2) as u16, ((y - cells.y0) / 2) as u16],
                    planes: band.planes as i16,
                }));
            }
        }
        self.blocks[id.precinct as usize] = first..self.slots.len() as u32;
        Ok(())
    }

    #[inline(always)]
    fn read_blocks(
        &mut self,
        id: PrecinctId,
        resolution: &Resolution,
        bits: &mut HeaderBits<impl Bytes>,
        allowances: &mut Allowances,
    ) -> Result<()> {
        let precinct = id.precinct as usize;
        self.pending.clear();
        self.layers_read[precinct] += 1;
        let layers = self.layers_read[precinct];
        bits.top_up();
        if !bits.flag() {
            return Ok(());
        }
        if self.blocks[precinct].is_empty() {
            self.lay_out(id, resolution, allowances)?;
        }
        let own = self.blocks[precinct].start as usize..self.blocks[precinct].end as usize;
        allowances.visits.spend(own.len() as u64)?;

        let Self { slots, trees, states, nodes, pending, .. } = self;
        for (in_precinct, (slot, state)) in slots[own.clone()].iter().zip(&mut states[own]).enumerate() {
            bits.top_up();
            if state.passes.any() {
                if !bits.flag() {
                    continue;
                }
            } else {
                let upper = trees.get(slot.trees as usize);
                let Some(least) = slot.parent_below(layers, upper, Tree::Inclusion, nodes, bits) else {
                    continue;
                };
                state.absent = bits.value_from(state.absent.max(least), layers);
                if state.absent >= layers {
                    continue;
                }
                let least = slot.parent_below(MAX_ZERO_PLANES, upper, Tree::MissingPlanes, nodes, bits);
                let zeros = bits.value_from(least.unwrap_or(MAX_ZERO_PLANES), MAX_ZERO_PLANES);
                if zeros >= MAX_ZERO_PLANES {
                    bail!(Corrupt, "a code-block skips more bit planes than its band has");
                }
                state.planes = slot.planes - zeros as i16;
            }
            let (target, planes) =
                (Target { in_precinct: in_precinct as u32, in_plan: slot.in_plan }, state.planes);
            state.passes.read(resolution.style, bits, |contribution| {
                pending.push(Pending { target, planes, contribution })
            })?;
        }
        Ok(())
    }
}
