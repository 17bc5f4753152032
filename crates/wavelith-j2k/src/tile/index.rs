//! What a tile's packet headers say, kept so that each is read once and the bodies not at all.
//!
//! With PLT, only the precincts that a request touches are read. Without it, or where it leads to no sound
//! packet, one walk reads all of the wanted resolutions. A request then hands its blocks their gains in the
//! order of the packets, and so ends as if it had read those itself.

use std::ops::Range;
use std::sync::OnceLock;

use wavelith_core::stored::Stored;
use wavelith_core::{Result, memory};

use super::filler::Filler;
use super::geometry::Geometry;
use super::packet::{Gain, PacketReader, PrecinctId, Sink, Target, grow};
use super::progression::Packets;
use super::{Ending, Reading, is_damage};
use crate::index::Tally;
use crate::limits::Allowance;
use crate::syntax::{Cursor, append_listed_packets};

/// The bytes at the start of a packet that are announced for its header.
const USUAL_HEADER_LEN: usize = 1 << 10;

/// A gain, with its block's number in the precinct and its packet's in the tile.
#[derive(Clone, Copy)]
struct Record {
    block: u32,
    packet: u32,
    gain: Gain,
}

/// The records of one precinct, sorted by block.
type Records = Box<[Record]>;

fn sorted(mut records: Vec<Record>) -> Records {
    records.sort_by_key(|record| record.block);
    records.into()
}

/// The index of one tile at one reduction.
#[derive(Default)]
pub struct PacketIndex {
    /// `None` if the tile has no PLT that fits.
    listed: OnceLock<Option<Listed>>,
    walked: OnceLock<Walked>,
}

/// The packets as PLT lists them, and the precincts that have been read.
struct Listed {
    /// Sorted by precinct.
    packets: Vec<ListedPacket>,
    precincts: Vec<OnceLock<Records>>,
}

struct ListedPacket {
    precinct: u32,
    number: u32,
    bytes: Range<usize>,
}

/// All precincts of the wanted resolutions, as far as the packets are sound.
struct Walked {
    precincts: Vec<Records>,
    ending: Ending,
}

/// A tile's index, with the file that it is of.
#[derive(Clone, Copy)]
pub struct Indexed<'r> {
    pub index: &'r PacketIndex,
    pub frame: &'r dyn Stored,
    pub tally: &'r Tally,
}

impl Indexed<'_> {
    /// Gives the plan's blocks their gains.
    pub(super) fn fill(self, reading: &mut Reading, filler: &mut Filler) -> Result<Ending> {
        let geometry = reading.geometry;
        let listed = self.tally.keep(&self.index.listed, || Listed::new(reading))?;
        if let Some(listed) = listed
            && self.read_wanted(listed, reading)?
        {
            let records_of = |precinct: usize| &listed.precincts[precinct].get().expect("it was read")[..];
            return Ok(Ending { is_complete: replay(geometry, records_of, filler).map(|()| true), reach: 0 });
        }
        let Walked { precincts, ending } = self.tally.keep(&self.index.walked, || self.walk(reading))?;
        let is_complete = replay(geometry, |precinct| &precincts[precinct], filler);
        Ok(Ending { is_complete: is_complete.and_then(|()| ending.is_complete.clone()), ..*ending })
    }

    fn walk(self, reading: &mut Reading) -> Result<(Walked, usize)> {
        let mut recorder =
            TileRecorder { geometry: reading.geometry, precincts: Vec::new(), current: None, packets: 0 };
        grow(&mut recorder.precincts, reading.geometry.precincts)?;
        let mut cursor = Cursor::new(self.frame);
        let ending = reading.walk(&mut cursor, &mut recorder)?;
        cursor.finish()?;
        // A limit depends on the request, and a lack of memory may pass.
        if let Err(error) = &ending.is_complete
            && !is_damage(error)
        {
            return Err(error.clone());
        }
        let precincts: Vec<_> = recorder.precincts.into_iter().map(sorted).collect();
        let len = precincts.iter().map(|records| size_of::<Records>() + size_of_val(&**records)).sum();
        Ok((Walked { precincts, ending }, len))
    }

    /// Reads the wanted precincts that no request has read yet. Returns whether they are as listed.
    fn read_wanted(self, listed: &Listed, reading: &mut Reading) -> Result<bool> {
        let is_new = |id: &PrecinctId| listed.precincts[id.precinct as usize].get().is_none();
        let new: Vec<_> = reading.geometry.wanted_precincts().filter(is_new).collect();
        if new.is_empty() {
            return Ok(true);
        }
        let header =
            |ListedPacket { bytes, .. }: &_| bytes.start..bytes.end.min(bytes.start + USUAL_HEADER_LEN);
        self.frame
            .prefetch(&new.iter().flat_map(|&id| listed.packets_of(id)).map(header).collect::<Vec<_>>())?;

        let mut cursor = Cursor::new(self.frame);
        let mut recorder = PrecinctRecorder::default();
        let mut reader = PacketReader::new(
            &mut cursor,
            &mut recorder,
            reading.geometry,
            reading.packets,
            reading.allowances,
        )?;
        let read_precinct = |&id: &PrecinctId| {
            for packet in listed.packets_of(id) {
                reader.sink.packet = packet.number;
                reader.read_at(id, packet.bytes.clone())?;
            }
            Ok(sorted(std::mem::take(&mut reader.sink.records)))
        };
        let read = new.iter().map(read_precinct).collect::<Result<Vec<_>>>();
        cursor.finish()?;
        if read.as_ref().is_err_and(is_damage) {
            return Ok(false);
        }
        for (id, records) in new.iter().zip(read?) {
            let len = size_of_val(&*records);
            self.tally.keep(&listed.precincts[id.precinct as usize], || Ok((records, len)))?;
        }
        Ok(true)
    }
}

impl Listed {
    /// Also gives the memory that it takes.
    fn new(reading: &mut Reading) -> Result<(Option<Self>, usize)> {
        let Reading { table, parts, geometry, .. } = *reading;
        let mut ranges = Vec::new();
        let is_usable = table.packed_headers(parts).is_none()
            && parts.iter().all(|part| {
                table.zeroed_from.is_none_or(|start| start >= part.body.end)
                    && append_listed_packets(table.header(part), part.body.clone(), &mut ranges)
            });
        if !is_usable {
            return Ok((None, 0));
        }
        let layers_read = memory::zeroed(geometry.precincts)?;
        let mut lister =
            Lister { ranges, layers_read, packets: Vec::new(), visits: reading.allowances.visits };
        if !reading.sequence.read_all(geometry, reading.coding, &mut lister)? {
            return Ok((None, 0));
        }
        let mut listed = Self { packets: lister.packets, precincts: Vec::new() };
        listed.packets.sort_by_key(|packet| packet.precinct);
        listed.packets.shrink_to_fit();
        grow(&mut listed.precincts, geometry.precincts)?;
        let len = size_of_val(&listed.packets[..]) + size_of_val(&listed.precincts[..]);
        Ok((Some(listed), len))
    }

    fn packets_of(&self, id: PrecinctId) -> &[ListedPacket] {
        let from = &self.packets[self.packets.partition_point(|packet| packet.precinct < id.precinct)..];
        &from[..from.partition_point(|packet| packet.precinct == id.precinct)]
    }
}

/// Gives each of PLT's packets its precinct.
struct Lister {
    ranges: Vec<Range<usize>>,
    layers_read: Vec<u16>,
    packets: Vec<ListedPacket>,
    visits: Allowance,
}

impl Packets for Lister {
    fn visits(&mut self) -> &mut Allowance {
        &mut self.visits
    }

    fn has_read(&self, id: PrecinctId, layer: u16) -> bool {
        layer < self.layers_read[id.precinct as usize]
    }

    fn has_more(&mut self) -> bool {
        self.packets.len() < self.ranges.len()
    }

    fn read(&mut self, PrecinctId { precinct, .. }: PrecinctId) -> Result<()> {
        let number = self.packets.len();
        self.layers_read[precinct as usize] += 1;
        memory::reserve(&mut self.packets, 1)?;
        self.packets.push(ListedPacket {
            precinct,
            number: number as u32,
            bytes: self.ranges[number].clone(),
        });
        Ok(())
    }
}

fn record(records: &mut Vec<Record>, packet: u32, target: Target, gain: Gain) -> Result<()> {
    memory::reserve(records, 1)?;
    records.push(Record { block: target.in_precinct, packet, gain });
    Ok(())
}

/// Records one precinct, and is told the number of each packet.
#[derive(Default)]
struct PrecinctRecorder {
    records: Vec<Record>,
    packet: u32,
}

impl Sink for PrecinctRecorder {
    fn take(&mut self, target: Target, gain: Gain) -> Result<()> {
        record(&mut self.records, self.packet, target, gain)
    }
}

/// Records the wanted resolutions of a walk.
struct TileRecorder<'r> {
    geometry: &'r Geometry,
    precincts: Vec<Vec<Record>>,
    /// The precinct of the current packet, if it is wanted.
    current: Option<usize>,
    packets: u32,
}

impl Sink for TileRecorder<'_> {
    fn start_packet(&mut self, id: PrecinctId) {
        self.current =
            self.geometry.resolutions[id.resolution as usize].is_wanted.then_some(id.precinct as usize);
        self.packets += 1;
    }

    fn take(&mut self, target: Target, gain: Gain) -> Result<()> {
        self.current
            .map_or(Ok(()), |precinct| record(&mut self.precincts[precinct], self.packets, target, gain))
    }
}

/// Finds the records of the plan's blocks, and adds them in the order of their packets.
fn replay<'i>(
    geometry: &Geometry,
    records_of: impl Fn(usize) -> &'i [Record],
    filler: &mut Filler,
) -> Result<()> {
    let mut found: Vec<(&Record, u32)> = Vec::new();
    for id in geometry.wanted_precincts() {
        let resolution = &geometry.resolutions[id.resolution as usize];
        let mut records = records_of(id.precinct as usize);
        // Only a precinct with data has passed the limit on blocks, which keeps their numbers in range.
        if records.is_empty() {
            continue;
        }
        let mut band_start = 0;
        for band in &resolution.bands {
            let cells = band.cells.intersection(resolution.blocks_of(id.cell));
            let wanted = cells.intersection(band.wanted);
            for y in (wanted.y0..wanted.y1).filter(|_| !wanted.is_empty()) {
                let first = band_start + cells.index_of(wanted.x0, y).expect("it is in the precinct");
                let in_plan = band.first_block + band.wanted.index_of(wanted.x0, y).expect("it is wanted");
                records = &records[records.partition_point(|record| record.block < first)..];
                let row = &records[..records.partition_point(|record| record.block < first + wanted.width())];
                memory::reserve(&mut found, row.len())?;
                found.extend(row.iter().map(|record| (record, in_plan + record.block - first)));
            }
            band_start += cells.area() as u32;
        }
    }
    found.sort_by_key(|(record, _)| record.packet);
    found.into_iter().try_for_each(|(record, block)| filler.add(block, record.gain))
}
