//! Code-blocks as jobs, with their bytes gathered from the packets.

use std::ops::Range;

use wavelith_j2k::{Block, BlockStyle, Orientation, Plan, Tile};

use super::shared::blocks::{Job, LENIENT, REVERSIBLE, SEGMENT_HEADER};
use super::stores::{Spot, Starts, Store, UNUSED, aligned_words};
use super::tables::Table;
use super::{Key, Place, Share};
use crate::pipeline::copy::copy_past_cache;

/// Fewer bytes than this do not repay the fence of [`copy_past_cache`].
const LONG_RUN: usize = 1024;
/// Blocks go up as they lie in the file if no more than one byte for so many of theirs lies between them.
const BYTES_PER_GAP_BYTE: usize = 8;

/// What some blocks take.
pub struct Measure {
    /// Words of scratch memory.
    pub state: usize,
    /// Bytes of the payload.
    pub len: usize,
    /// Where those start in the file, if they need no gathering.
    pub start_in_file: Option<usize>,
}

/// What a tile's shape settles of a block.
pub struct Blank {
    band: u32,
    style: BlockStyle,
    /// Its first coefficient.
    out: Spot,
    /// If it turns out to be a Part 1 block, and if an HT one.
    keys: [Key; 2],
    /// As an HT block: a word for each pair of quads, stored four at a time, and with refinement one more for each 4x4
    /// samples.
    state_words: [u16; 2],
}

impl Blank {
    /// One for each of a tile's blocks.
    pub fn all(tile: &Tile, stores: &[Store]) -> Vec<Self> {
        let mut all = Vec::with_capacity(tile.blocks().len());
        for ((index, band), store) in (0..).zip(tile.bands()).zip(stores) {
            all.extend(tile.blocks()[band.blocks.clone()].iter().map(|block| {
                let (across, height) = (usize::from(block.width.div_ceil(4)), usize::from(block.height));
                let pairs = (across * height.div_ceil(2)).next_multiple_of(4);
                Self {
                    band: index,
                    style: band.style,
                    out: store.from(block.x, block.y),
                    keys: [Key::blank_mq(block, band.style), Key::blank_ht(block)],
                    state_words: [pairs, pairs + across * height.div_ceil(4)]
                        .map(|words| aligned_words(words) as u16),
                }
            }));
        }
        all
    }

    /// An empty block goes to the kernel that its neighbours use, which only writes its zeros.
    fn is_ht(&self, block: &Block) -> bool {
        block.is_ht | ((block.passes == 0) & self.style.has(BlockStyle::HT))
    }

    /// Whether each of its segments has its length before it.
    fn has_lengths(&self, block: &Block) -> bool {
        if self.is_ht(block) {
            block.passes > 1
        } else {
            self.style.has(BlockStyle::BYPASS | BlockStyle::TERMINATE_ALL)
        }
    }

    fn state_words(&self, block: &Block) -> usize {
        usize::from(block.is_ht) * usize::from(self.state_words[usize::from(block.passes > 1)])
    }
}

/// Those of some blocks that are jobs: all whose bands have a store among `starts`.
fn jobs_among<'t>(
    blocks: &'t [Block],
    blanks: &'t [Blank],
    starts: &[u32],
) -> impl Iterator<Item = (&'t Block, &'t Blank)> {
    blocks.iter().zip(blanks).filter(|(_, blank)| starts[blank.band as usize] != UNUSED)
}

/// Measures some blocks of a tile whose stores have these `starts`, and appends a key for each job.
pub fn measure(
    tile: &Tile,
    blanks: &[Blank],
    own: Range<usize>,
    starts: &[u32],
    keys: &mut Vec<Key>,
) -> Measure {
    let (mut state, mut len) = (0, 0);
    let (mut first, mut end, mut is_gathered) = (usize::MAX, 0, false);
    for (block, blank) in jobs_among(&tile.blocks()[own.clone()], &blanks[own], starts) {
        keys.push(blank.keys[usize::from(blank.is_ht(block))].filled(block));
        state += blank.state_words(block);
        len += block.len as usize;
        if blank.has_lengths(block) {
            len += tile.pieces(block).filter(|piece| piece.starts_segment).count() * SEGMENT_HEADER as usize;
            is_gathered = true;
        } else if let Some(piece) = tile.pieces(block).next() {
            (first, end) = (first.min(piece.start), end.max(piece.start + piece.len as usize));
            is_gathered |= piece.len != block.len;
        }
    }
    match end.checked_sub(first).filter(|&span| !is_gathered && span <= len + len / BYTES_PER_GAP_BYTE) {
        Some(span) => Measure { state, len: span, start_in_file: Some(first) },
        None => Measure { state, len, start_in_file: None },
    }
}

/// Writes the jobs of a share's blocks, and their bytes unless `payload` is empty.
pub(super) fn write(
    plan: &Plan,
    share: &Share,
    starts: Starts,
    place: &Place,
    jobs: &mut Table<Job>,
    payload: &mut [u8],
) {
    let tile = &plan.tiles()[share.tile];
    let (address, mut state) = (place.payload + share.payload.start as u64, place.scratch + share.state);
    let pending = share.start_in_file.map_or(0..0, |start| start..start + share.payload.len());
    let mut gatherer = Gatherer { file: plan.bytes(), payload, pending, len: 0 };
    let lenient = if plan.is_lenient() { LENIENT } else { 0 };
    let (blocks, blanks) =
        (&tile.blocks()[share.blocks.clone()], &share.outline.blanks[share.blocks.clone()]);
    for ((block, blank), job) in jobs_among(blocks, blanks, starts.stores).zip(jobs.take(share.jobs)) {
        let (start, len) = match share.start_in_file {
            Some(first) => (tile.pieces(block).next().map_or(0, |piece| piece.start - first), block.len),
            None => gatherer.add(tile, block, blank.has_lengths(block)),
        };
        let (band, out) = (&tile.bands()[blank.band as usize], starts.input(blank.out));
        *job = Job {
            data: address + start as u64,
            len,
            out: out.start,
            pitch: out.pitch,
            state: state as u32,
            step: band.step,
            image: place.status,
            width: block.width,
            height: block.height,
            planes: block.planes,
            passes: block.passes,
            context_table: context_table(band.orientation),
            max_planes: band.planes,
            roi_shift: band.roi_shift,
            style: band.style.0 & !(REVERSIBLE | LENIENT)
                | lenient
                | if band.reversible { REVERSIBLE } else { 0 },
            padding: [0; 3],
        };
        state += blank.state_words(block);
    }
    gatherer.flush();
}

/// A band's table in `MqTables::significance`.
pub fn context_table(orientation: Orientation) -> u8 {
    match orientation {
        Orientation::LL | Orientation::LH => 0,
        Orientation::HL => 1,
        Orientation::HH => 2,
    }
}

/// Copies blocks' bytes to the payload. Neighbours in the file go in one copy, which is much faster.
struct Gatherer<'g> {
    file: &'g [u8],
    /// Empty if the upload cache has the bytes.
    payload: &'g mut [u8],
    /// The bytes of the payload before `pending`.
    len: usize,
    /// The bytes of the file that are next in the payload.
    pending: Range<usize>,
}

impl Gatherer<'_> {
    fn append(&mut self, run: &[u8]) {
        match self.payload.get_mut(self.len..self.len + run.len()) {
            Some(to) if run.len() >= LONG_RUN => copy_past_cache(to, run),
            Some(to) => to.copy_from_slice(run),
            None => assert!(self.payload.is_empty(), "the bytes were counted"),
        }
        self.len += run.len();
    }

    fn flush(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        self.append(&self.file[pending]);
    }

    /// Joins a block's pieces; if `has_lengths`, with each segment's length before it. Returns their start and length.
    #[inline(never)]
    fn add(&mut self, tile: &Tile, block: &Block, has_lengths: bool) -> (usize, u32) {
        let start = self.len + self.pending.len();
        let mut pieces = tile.pieces(block);
        while let Some(piece) = pieces.next() {
            if has_lengths && piece.starts_segment {
                let more = pieces.clone().take_while(|later| !later.starts_segment).map(|later| later.len);
                self.flush();
                self.append(&(piece.len + more.sum::<u32>()).to_le_bytes()[..SEGMENT_HEADER as usize]);
            }
            if piece.start != self.pending.end {
                self.flush();
                self.pending = piece.start..piece.start;
            }
            self.pending.end += piece.len as usize;
        }
        (start, (self.len + self.pending.len() - start) as u32)
    }
}
