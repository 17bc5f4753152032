//! Entropy decoding by `jxrTiles`: where a plan's packets and macroblocks lie, and their upload.
//!
//! Staged macroblocks take four bytes for each sample. So a codestream with one row of tiles is decoded in *turns*:
//! `jxrTiles` reads a few rows into a ring, and `jxrPixels` makes their pixels before the next turn overwrites them.

use std::ops::Range;

use bytemuck::Zeroable;
use wavelith_cuda::Result;
use wavelith_jxr::twin::{self, TileStart};
use wavelith_jxr::{Part, Plan, staged};

use super::shared::{JXR_MEMORY_WORDS, JXR_PATCH, JXR_RANK, JxrPacket, JxrTile};
use super::{Staged, tasks};
use crate::pipeline::bundle::{Bundle, Image};
use crate::pipeline::copy::copy_past_cache;
use crate::pipeline::upload::{Portion, Upload};
use crate::stages::MAX_SCRATCH_WORDS;
use crate::stages::pixels::shared::FATAL;

/// Rows of macroblocks. A turn lasts as long as its slowest tile, which evens out over more rows.
const TURN_ROWS: usize = 4 * JXR_PATCH as usize;
/// This bounds the time of a launch.
const MAX_TURN_MACROBLOCKS: usize = 1 << 14;
/// The kernel counts a packet's bits in signed integers.
const MAX_PACKET_BYTES: usize = 1 << 27;

/// A plan's work, with places counted from the start of its payload and of its scratch memory.
#[derive(Default)]
pub struct Footprint {
    pub scratch: usize,
    tiles: Vec<JxrTile>,
    /// Where each packet lies in the file, and where it starts in the payload.
    packets: Vec<(Range<usize>, usize)>,
    payload: usize,
    /// For each part: the first word of its index, and the rows of each turn.
    parts: Vec<(usize, usize)>,
}

pub fn turns(tile: &JxrTile) -> u32 {
    tile.rows.saturating_sub(tile.lead_rows).div_ceil(tile.turn_rows).max(1)
}

impl Footprint {
    /// `None` if the kernel cannot read the plan. `coded_len` is what that holds of its file.
    pub fn new(plan: &Plan, coded_len: usize) -> Option<Self> {
        let mut footprint = Self::default();
        plan.parts().iter().try_for_each(|part| footprint.add_part(plan, part))?;
        // A damaged index can give the same bytes to any number of packets.
        (footprint.payload <= coded_len + size_of::<u32>() * footprint.packets.len()).then_some(footprint)
    }

    fn take_scratch(&mut self, words: usize) -> Option<u32> {
        let start = self.scratch;
        self.scratch += words.next_multiple_of(8);
        (self.scratch <= MAX_SCRATCH_WORDS).then_some(start as u32)
    }

    fn add_part(&mut self, plan: &Plan, part: &Part) -> Option<()> {
        let transform = &part.transform;
        let [columns, rows] = part.area.each_ref().map(Range::len);
        let turn_rows = if part.tiles()[1].len() == 1 { rows.min(TURN_ROWS) } else { rows };
        let ring_rows = rows.min(turn_rows + 2 * tasks::reach(part));
        let width = if transform.lowpass_only { 0 } else { size_of::<u32>() };
        let macroblock_words = staged::words(transform.channels, width);
        let common = JxrTile {
            index: self.take_scratch(columns * rows * size_of::<u64>() / size_of::<u32>())?,
            ring: self.take_scratch(columns * ring_rows * macroblock_words)?,
            area_columns: columns as u32,
            ring_rows: ring_rows as u32,
            turn_rows: turn_rows as u32,
            macroblock_words: macroblock_words as u32,
            channels: transform.channels as u32,
            halvings: transform.subsampling.iter().sum::<usize>() as u32,
            ..JxrTile::zeroed()
        };
        self.parts.push((common.index as usize, turn_rows));
        part.each_tile().try_for_each(|tile| self.add_tile(plan, part, tile, common))
    }

    fn add_tile(&mut self, plan: &Plan, part: &Part, tile: [usize; 2], common: JxrTile) -> Option<()> {
        let (whole, wanted) = (part.tile(tile), part.tile_area(tile));
        let (columns, rows) = (whole[0].len(), wanted[1].end - whole[1].start);
        let lead_rows = wanted[1].start - whole[1].start + tasks::reach(part);
        if columns * rows.min(lead_rows + common.turn_rows as usize) > MAX_TURN_MACROBLOCKS {
            return None;
        }
        let start = TileStart::new(plan, part, tile)?;
        let mut packets = [JxrPacket::zeroed(); _];
        for ((packet, range), start) in packets.iter_mut().zip(part.packets_of(tile)).zip(start.header_bits) {
            let Some(range) = range else { continue };
            let len = Some(range.len()).filter(|&len| len <= MAX_PACKET_BYTES)?;
            *packet = JxrPacket { words: self.payload as u64, start, end: 8 * len as u32 };
            self.packets.push((range, self.payload));
            self.payload += len.next_multiple_of(size_of::<u32>());
        }
        let rank = !(self.tiles.len() as u32) << JXR_RANK;
        let tile = JxrTile {
            packets,
            steps: start.steps,
            leak_limits: start.leak_limits,
            weights: start.weights,
            plain_bits: start.plain_bits,
            columns: columns as u32,
            rows: rows as u32,
            corner: [0, 1].map(|axis| whole[axis].start as i32 - part.area[axis].start as i32),
            lead_rows: lead_rows as u32,
            latest: self.take_scratch(columns * twin::CHANNELS * 16)?,
            memory: self.take_scratch(JXR_MEMORY_WORDS as usize)?,
            verdict: rank | if plan.is_lenient() { 0 } else { FATAL },
            bands: start.bands as u32,
            trim: start.trim,
            separate: start.separate.into(),
            edges: start.edges.into(),
            last_packets: start.last.iter().rev().fold(0, |bits, &is_last| bits << 1 | u16::from(is_last)),
            ..common
        };
        self.tiles.push(tile);
        Some(())
    }
}

/// Uploads the packets of some images, and adds their tiles and tasks. The cache keeps none of this: its entry for
/// a plan means staged macroblocks.
pub fn write(bundle: &mut Bundle, images: &[(&Plan, Image<Footprint>)], staged: &mut Staged) -> Result<()> {
    let upload = Upload::new(bundle, 0, images.iter().map(|(_, image)| (None, image.work.payload)))?;
    let (mut portions, mut packets) = (Vec::new(), Vec::new());
    for (at, (plan, image)) in images.iter().enumerate() {
        for (range, start) in &image.work.packets {
            portions.push(Portion { image: at, bytes: *start..start + range.len() });
            packets.push(plan.packet(range.clone()));
        }
        let scratch = image.scratch as u32;
        staged.tiles.extend(image.work.tiles.iter().map(|tile| JxrTile {
            packets:
                tile.packets.map(|packet| JxrPacket { words: upload.payload(at) + packet.words, ..packet }),
            index: scratch + tile.index,
            ring: scratch + tile.ring,
            latest: scratch + tile.latest,
            memory: scratch + tile.memory,
            image: image.status,
            ..*tile
        }));
        for (part, &(index, turn_rows)) in plan.parts().iter().zip(&image.work.parts) {
            let index = ((image.scratch + index) * size_of::<u32>()) as u64;
            tasks::push(&mut staged.tasks_in_scratch, part, index, turn_rows, image.surface, plan.output());
        }
    }
    upload.send(bundle, &portions, |_, pieces| {
        pieces.write(drop, |(), portion, out| copy_past_cache(out, packets[portion]))
    })
}
