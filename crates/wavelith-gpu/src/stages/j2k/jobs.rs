//! Code-blocks as jobs, with their bytes gathered from the packets.

use std::ops::Range;

use wavelith_j2k::{Band, Block, BlockStyle, Orientation, Plan, Rect, Tile};

use super::Key;
use super::shared::blocks::{Job, LENIENT, REVERSIBLE, SEGMENT_HEADER};
use super::shared::wavelet::Input;
use super::tables::{Table, Tables};
use super::{Place, Share};
use crate::pipeline::copy::copy_past_cache;

/// Fewer bytes than this do not repay the fence of [`copy_past_cache`].
const LONG_RUN: usize = 1024;

/// A band's coefficients in scratch memory. Columns that are multiples of 4 are aligned to 16 bytes.
#[derive(Clone, Copy, Debug)]
pub struct BandStore {
    /// Where `origin` is, and the pitch. That is 0 for a band without coded blocks, which is neither
    /// written nor read.
    first: Input,
    origin: [u32; 2],
    /// The word after its last.
    pub end: usize,
}

impl BandStore {
    pub fn new(tile: &Tile, band: &Band, start: usize) -> Self {
        let is_coded = tile.blocks()[band.blocks.clone()].iter().any(|block| block.passes > 0);
        Self::over(if is_coded { band.rect } else { Rect::default() }, band.rect.x0 & !3, start)
    }

    /// Room for `rect`, with column `left` aligned.
    pub fn over(rect: Rect, left: u32, start: usize) -> Self {
        let pitch = if rect.is_empty() { 0 } else { (rect.x1 - left).next_multiple_of(4) };
        let end = start + pitch as usize * rect.height() as usize;
        Self { first: Input { start: start as u32, pitch }, origin: [left, rect.y0], end }
    }

    /// The samples from `(x, y)` on.
    pub fn from(&self, x: u32, y: u32) -> Input {
        let Input { start, pitch } = self.first;
        // Offsets wrap only in plans that are too large to be submitted, and in empty bands.
        let offset =
            y.wrapping_sub(self.origin[1]).wrapping_mul(pitch).wrapping_add(x.wrapping_sub(self.origin[0]));
        Input { start: start.wrapping_add(offset), pitch }
    }
}

/// Writes the jobs and the bytes of a share's blocks.
pub(super) fn write(
    plan: &Plan,
    Share { tile, blocks, .. }: &Share,
    stores: &[BandStore],
    place: &Place,
    tables: &mut Tables,
    payload: &mut Table<u8>,
    mut keys: Option<&mut Vec<Key>>,
) {
    let tile = &plan.tiles()[*tile];
    let mut gatherer = Gatherer { file: plan.bytes(), pending: 0..0 };
    for (band, store) in tile.bands().iter().zip(stores).filter(|(_, store)| store.first.pitch > 0) {
        let flags =
            if band.reversible { REVERSIBLE } else { 0 } | if plan.is_lenient() { LENIENT } else { 0 };
        let style = band.style.0 & !(REVERSIBLE | LENIENT) | flags;
        let own = band.blocks.start.max(blocks.start)..band.blocks.end.min(blocks.end);
        for block in tile.blocks().get(own).unwrap_or_default() {
            // An empty block goes to the kernel that its neighbours use, which only writes its zeros.
            let is_ht = block.is_ht || block.passes == 0 && band.style.has(BlockStyle::HT);
            let has_lengths = if is_ht {
                block.passes > 1
            } else {
                band.style.has(BlockStyle::BYPASS | BlockStyle::TERMINATE_ALL)
            };
            let bytes = gatherer.add(tile, block, has_lengths, payload);
            let state = if block.is_ht { tables.allocate(ht_state_words(block)) } else { 0 };
            if let Some(keys) = &mut keys {
                keys.push(if is_ht { Key::ht(block) } else { Key::mq(block, band.style) });
            }
            tables.jobs.push(|| {
                let out = store.from(block.x, block.y);
                Job {
                    data: place.payload + bytes.start as u64,
                    len: bytes.len() as u32,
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
                    style,
                    padding: [0; 3],
                }
            });
        }
    }
    gatherer.flush(payload);
}

/// A band's table in `MqTables::significance`.
pub fn context_table(orientation: Orientation) -> u8 {
    match orientation {
        Orientation::LL | Orientation::LH => 0,
        Orientation::HL => 1,
        Orientation::HH => 2,
    }
}

/// A word for each pair of quads, stored four at a time, and with refinement one for each 4x4 samples.
fn ht_state_words(block: &Block) -> usize {
    let (across, height) = (usize::from(block.width.div_ceil(4)), usize::from(block.height));
    (across * height.div_ceil(2)).next_multiple_of(4)
        + if block.passes > 1 { across * height.div_ceil(4) } else { 0 }
}

/// Copies blocks' bytes to the payload. Neighbours in the file go in one copy, which is much faster.
struct Gatherer<'f> {
    file: &'f [u8],
    /// The bytes of the file that are next in the payload.
    pending: Range<usize>,
}

impl Gatherer<'_> {
    fn flush(&mut self, payload: &mut Table<u8>) {
        let run = &self.file[std::mem::take(&mut self.pending)];
        match payload.take(run.len()) {
            Some(to) if run.len() >= LONG_RUN => copy_past_cache(to, run),
            Some(to) => to.copy_from_slice(run),
            None => {}
        }
    }

    /// Joins a block's pieces; if `has_lengths`, with each segment's length before it. Returns their place.
    #[inline]
    fn add(
        &mut self,
        tile: &Tile,
        block: &Block,
        has_lengths: bool,
        payload: &mut Table<u8>,
    ) -> Range<usize> {
        let start = payload.next() + self.pending.len();
        if payload.is_counting() && !has_lengths {
            payload.take(block.len as usize);
            return start..payload.next() + self.pending.len();
        }
        let mut pieces = tile.pieces(block);
        while let Some(piece) = pieces.next() {
            if has_lengths && piece.starts_segment {
                let more = pieces.clone().take_while(|later| !later.starts_segment).map(|later| later.len);
                self.flush(payload);
                payload.extend(&(piece.len + more.sum::<u32>()).to_le_bytes()[..SEGMENT_HEADER as usize]);
            }
            if piece.start != self.pending.end {
                self.flush(payload);
                self.pending = piece.start..piece.start;
            }
            self.pending.end += piece.len as usize;
        }
        start..payload.next() + self.pending.len()
    }
}
