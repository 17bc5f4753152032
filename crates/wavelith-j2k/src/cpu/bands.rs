//! A tile's coefficients: the decoded blocks that the current rows need, and rows read from them.
//!
//! A block keeps the words that its coder wrote. They are dequantised as a row is read, so a
//! coefficient is written once and read once, and an empty block is neither.

use std::cmp::Reverse;
use std::ops::Range;

use fearless_simd::prelude::*;
use wavelith_core::{Result, memory};

use super::block::{Job, PASSES_PER_PLANE, later_planes, stride};
use super::simd::{Buffer, LANES, padded, prefetch};
use super::spare::Spare;
use crate::{Band, Block, Rect, Tile};

/// A thread frees its tables after a tile with more blocks or bands than this.
const MAX_KEPT_ENTRIES: usize = 1 << 14;

/// A row crosses more blocks than the hardware can follow, so each is fetched this far ahead.
const PREFETCH_ROWS: usize = 2;

/// The decoded blocks of a tile. They are asked for from the top down.
#[derive(Default)]
pub(super) struct Coefficients {
    /// For each block of the tile, its words, unless it is empty, damaged or not needed now.
    blocks: Vec<Option<Buffer>>,
    /// For each band, the blocks that have been asked for and are not yet released.
    held: Vec<Range<usize>>,
    /// The blocks that have been asked for and are not yet decoded.
    jobs: Vec<Job>,
    spare: Spare,
}

/// The whole rows of a band's blocks that hold the rows of `rect`.
fn blocks_holding(tile: &Tile, band: &Band, rect: Rect) -> Range<usize> {
    let blocks = &tile.blocks()[band.blocks.clone()];
    let start = blocks.partition_point(|block| block.y + u32::from(block.height) <= rect.y0);
    band.blocks.start + start..band.blocks.start + blocks.partition_point(|block| block.y < rect.y1)
}

impl Coefficients {
    pub fn start(&mut self, tile: &Tile) -> Result<()> {
        memory::reserve(&mut self.blocks, tile.blocks().len())?;
        self.blocks.resize_with(tile.blocks().len(), || None);
        self.held.extend(tile.bands().iter().map(|band| band.blocks.start..band.blocks.start));
        Ok(())
    }

    /// Asks for the blocks of a band that hold `rect`, and releases those above them.
    pub fn request(&mut self, tile: &Tile, band: usize, rect: Rect) {
        if rect.is_empty() {
            return;
        }
        let wanted = blocks_holding(tile, &tile.bands()[band], rect);
        let held = std::mem::replace(&mut self.held[band], wanted.clone());
        self.spare.0.extend(self.blocks[held.start..wanted.start].iter_mut().filter_map(Option::take));
        let fresh = (held.end.max(wanted.start)..wanted.end).filter(|&block| tile.blocks()[block].passes > 0);
        self.jobs.extend(fresh.map(|block| Job { band, block, words: Buffer::default(), fault: None }));
    }

    /// The blocks to decode, the largest first. Equal sizes meet, for the HT decoder to pair them.
    pub fn jobs(&mut self, tile: &Tile) -> &mut [Job] {
        self.jobs.sort_by_key(|job| {
            let block = &tile.blocks()[job.block];
            Reverse((block.width, block.height))
        });
        for (words, job) in self.spare.take(self.jobs.len()).zip(&mut self.jobs) {
            job.words = words;
        }
        &mut self.jobs
    }

    /// Takes in the finished jobs. A damaged block becomes zeros.
    pub fn accept_jobs(&mut self) {
        for job in self.jobs.drain(..).filter(|job| job.fault.is_none()) {
            self.blocks[job.block] = Some(job.words);
        }
    }

    /// Releases all blocks of some bands.
    pub fn release(&mut self, bands: Range<usize>) {
        for held in &mut self.held[bands] {
            self.spare.0.extend(self.blocks[held.clone()].iter_mut().rev().filter_map(Option::take));
            held.start = held.end;
        }
    }

    /// Forgets the tile, and keeps a bounded amount of memory for the next.
    pub fn finish(&mut self) {
        self.blocks.clear();
        self.held.clear();
        self.spare.trim();
        if self.blocks.capacity().max(self.held.capacity()) > MAX_KEPT_ENTRIES {
            *self = Self { spare: std::mem::take(&mut self.spare), ..Self::default() };
        }
    }

    /// A reader of `rect` of a band, whose blocks have been decoded.
    pub fn rows<'a>(&'a self, tile: &'a Tile, band: usize, rect: Rect) -> BandRows<'a> {
        let band = &tile.bands()[band];
        let range = if rect.is_empty() { 0..0 } else { blocks_holding(tile, band, rect) };
        let row = &tile.blocks()[range.clone()][..range.len().min(band.blocks_across as usize)];
        let first = row.partition_point(|block| block.x + u32::from(block.width) <= rect.x0);
        let (count, range) =
            (row.partition_point(|block| block.x < rect.x1) - first, range.start + first..range.end);
        BandRows { band, rect, blocks: &tile.blocks()[range.clone()], words: &self.blocks[range], count }
    }
}

/// The rows of a rectangle of a band, from the top.
pub(super) struct BandRows<'a> {
    band: &'a Band,
    /// The rows that are left.
    rect: Rect,
    /// The blocks from the first that the current row crosses.
    blocks: &'a [Block],
    words: &'a [Option<Buffer>],
    /// The blocks that a row crosses.
    count: usize,
}

impl BandRows<'_> {
    /// Writes the next row's coefficients, as integers or as the bits of floats. Up to [`LANES`]
    /// further words of `line` are overwritten too.
    #[inline(always)]
    pub fn read<S: Simd>(&mut self, simd: S, line: &mut [i32]) {
        let (rect, across) = (self.rect, self.band.blocks_across as usize);
        if rect.is_empty() {
            return;
        }
        if rect.y0 - self.blocks[0].y == u32::from(self.blocks[0].height) {
            (self.blocks, self.words) = (&self.blocks[across..], &self.words[across..]);
        }
        self.rect.y0 += 1;
        for (block, words) in self.blocks[..self.count].iter().zip(self.words) {
            let (x0, x1) = (block.x.max(rect.x0), rect.x1.min(block.x + u32::from(block.width)));
            let len = padded((x1 - x0) as usize);
            let out = &mut line[(x0 - rect.x0) as usize..][..len];
            match words {
                None => out.as_chunks_mut().0.iter_mut().for_each(|vector| *vector = [0; LANES]),
                Some(words) => {
                    let start = (rect.y0 - block.y) as usize * stride(block) + (x0 - block.x) as usize;
                    prefetch(simd, words.words(), start + PREFETCH_ROWS * stride(block), len);
                    dequantise(simd, self.band, block, &words.words()[start..][..len], out);
                }
            }
        }
    }
}

/// The arithmetic that the plan's tables define.
#[inline(always)]
fn dequantise<S: Simd>(simd: S, band: &Band, block: &Block, words: &[u32], out: &mut [i32]) {
    let low = u32::from(block.planes) - 1 - later_planes(block);
    // If the last pass is a significance pass, the samples that it did not find lack its plane.
    let largest_half: u32 = if u32::from(block.passes) % PASSES_PER_PLANE == 2 { 2 } else { 1 };
    let (roi_shift, lanes) = (u32::from(band.roi_shift), S::u32s::LEN);
    for (words, out) in words.chunks_exact(lanes).zip(out.chunks_exact_mut(lanes)) {
        let word = S::u32s::from_slice(simd, words);
        let mut m = ((word & !1) + (word >> 1).min(largest_half)) << low;
        if roi_shift > 0 {
            m = (m >> 1).simd_ge(1 << roi_shift).select(m >> roi_shift, m);
        }
        let sign = (word << 31).bitcast::<S::i32s>();
        let value = if band.reversible {
            ((m >> 1).bitcast::<S::i32s>() ^ sign >> 31) - (sign >> 31)
        } else {
            (S::f32s::float_from(m) * band.step).bitcast::<S::i32s>() ^ sign
        };
        value.store_slice(out);
    }
}
