//! Packets (T.800 B.9, B.10): headers say what each block gains, and bodies hold those bytes.

use std::ops::Range;

use wavelith_core::{Result, ensure, memory};

use super::geometry::Geometry;
use super::precincts::{PacketTables, Pending};
use super::progression::Packets;
use super::segments::Contribution;
use crate::limits::{Allowance, Allowances};
use crate::syntax::{EPH, File, SOP, TilePart};

/// Bytes in an SOP marker and its segment.
const SOP_LEN: usize = 6;

#[derive(Clone, Copy)]
pub struct PrecinctId {
    /// Its number in the tile.
    pub precinct: u32,
    /// Its resolution's place in the geometry.
    pub resolution: u32,
    pub cell: [u32; 2],
}

/// What a packet has for one block.
#[derive(Clone, Copy)]
pub struct Gain {
    /// Where its bytes start in the file.
    pub start: usize,
    /// The planes from the block's first coded one down. Negative if it claims to skip more than there are.
    pub planes: i16,
    pub contribution: Contribution,
}

/// The block that a [`Gain`] is for.
#[derive(Clone, Copy)]
pub struct Target {
    /// Its number in its precinct: band by band, and row by row.
    pub in_precinct: u32,
    /// Its number in the tile's table, or `NONE`.
    pub in_plan: u32,
}

/// Takes what packets have for their blocks.
pub trait Sink {
    /// Comes before the gains of each packet.
    fn start_packet(&mut self, _id: PrecinctId) {}

    fn take(&mut self, target: Target, gain: Gain) -> Result<()>;
}

/// Adds `count` default entries.
#[inline]
pub fn grow<T: Clone + Default>(table: &mut Vec<T>, count: usize) -> Result<()> {
    memory::reserve(table, count)?;
    table.resize(table.len() + count, T::default());
    Ok(())
}

pub struct PacketReader<'r, F, S> {
    file: &'r mut F,
    pub sink: &'r mut S,
    /// The unread bytes of the current tile-part, and the parts after it.
    body: Range<usize>,
    later: &'r [TilePart],
    /// The unread packet headers, if they are stored apart.
    packed: Option<&'r [u8]>,
    geometry: &'r Geometry,
    tables: &'r mut PacketTables,
    allowances: Allowances,
    /// How far into the file the packets that were read reach.
    pub reach: usize,
}

impl<'r, F: File, S: Sink> PacketReader<'r, F, S> {
    pub fn new(
        file: &'r mut F,
        sink: &'r mut S,
        geometry: &'r Geometry,
        tables: &'r mut PacketTables,
        allowances: Allowances,
    ) -> Result<Self> {
        tables.begin(geometry)?;
        Ok(Self { file, sink, body: 0..0, later: &[], packed: None, geometry, tables, allowances, reach: 0 })
    }

    /// Goes through these parts, as [`Packets`].
    pub fn over(self, parts: &'r [TilePart], packed: Option<&'r [u8]>) -> Self {
        Self { later: parts, packed, ..self }
    }

    /// Reads the precinct's next packet from a known place, and fails unless it fills that.
    pub fn read_at(&mut self, id: PrecinctId, packet: Range<usize>) -> Result<()> {
        self.body = packet;
        self.read(id)?;
        ensure!(self.body.is_empty(), Corrupt, "a packet is shorter than the PLT marker segment says");
        Ok(())
    }

    /// Steps over `len` bytes of the body, if they start with this marker.
    fn skip(&mut self, marker: u16, len: usize) {
        if self.file.marker(self.body.start, self.body.end) == Some(marker) {
            self.body.start = self.body.end.min(self.body.start + len);
        }
    }
}

impl<F: File, S: Sink> Packets for PacketReader<'_, F, S> {
    fn visits(&mut self) -> &mut Allowance {
        &mut self.allowances.visits
    }

    fn has_read(&self, id: PrecinctId, layer: u16) -> bool {
        layer < self.tables.layers_read[id.precinct as usize]
    }

    /// A packet never spans two tile-parts.
    fn has_more(&mut self) -> bool {
        while self.body.is_empty()
            && let Some(part) = self.later.split_off_first()
        {
            self.body = part.body.clone();
        }
        self.packed.map_or(!self.body.is_empty(), |packed| !packed.is_empty())
    }

    /// Neither SOP nor EPH can be mistaken for data, so each is skipped wherever it stands, whatever the
    /// coding style promised.
    fn read(&mut self, id: PrecinctId) -> Result<()> {
        self.skip(SOP, SOP_LEN);
        let resolution = &self.geometry.resolutions[id.resolution as usize];
        if let Some(packed) = &mut self.packed {
            let len = self.tables.read_header(id, resolution, *packed, &mut self.allowances)?;
            *packed = packed[len..].strip_prefix(&EPH.to_be_bytes()).unwrap_or(&packed[len..]);
        } else {
            let bytes = self.file.each(self.body.clone());
            self.body.start += self.tables.read_header(id, resolution, bytes, &mut self.allowances)?;
            self.skip(EPH, 2);
        }

        self.sink.start_packet(id);
        for &Pending { target, planes, contribution } in &self.tables.pending {
            let (len, left) = (contribution.len as usize, self.body.len());
            ensure!(
                len <= left,
                Truncated,
                "the data ends inside a packet: a code-block has {left} of its {len} bytes"
            );
            self.sink.take(target, Gain { start: self.body.start, planes, contribution })?;
            self.body.start += len;
        }
        self.reach = self.reach.max(self.body.start);
        Ok(())
    }
}
