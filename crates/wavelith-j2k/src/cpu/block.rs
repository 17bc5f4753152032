//! From a code-block's bytes to its words, whichever coder made it.

use fearless_simd::Simd;
use wavelith_core::{Result, memory};

use super::cells::{Cell, STRIPE_HEIGHT};
use super::simd::{Buffer, LANES, padded};
use super::{ht, mq};
use crate::{Band, Block, Plan, Tile};

/// Each plane after the first has a significance, a refinement and a cleanup pass.
pub(super) const PASSES_PER_PLANE: u32 = 3;

/// Why a block's bytes are invalid.
pub(super) type Fault = &'static str;

/// A block to decode.
///
/// Both coders give a word for each sample: the sign in bit 0, and above it the magnitude from the
/// lowest plane that any pass reaches. Rows lie [`stride`] apart.
pub(super) struct Job {
    /// Its places in the tile's tables.
    pub band: usize,
    pub block: usize,
    pub words: Buffer,
    pub fault: Option<Fault>,
}

pub(super) fn stride(block: &Block) -> usize {
    padded(block.width.into())
}

/// The planes that a block's passes reach below the first. In an HT block that is none or one.
pub(super) fn later_planes(block: &Block) -> u32 {
    (u32::from(block.passes) - 1).div_ceil(PASSES_PER_PLANE)
}

/// A block's codeword segments, each in one run.
#[derive(Default)]
pub(super) struct Segments {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Segments {
    fn gather(&mut self, plan: &Plan, tile: &Tile, block: &Block) -> Result<()> {
        self.bytes.clear();
        self.starts.clear();
        memory::reserve(&mut self.bytes, block.len as usize)?;
        for piece in tile.pieces(block) {
            self.starts.extend(piece.starts_segment.then_some(self.bytes.len()));
            self.bytes.extend_from_slice(&plan.bytes()[piece.start..][..piece.len as usize]);
        }
        Ok(())
    }

    /// One segment. Those after the last are empty.
    pub fn get(&self, index: usize) -> &[u8] {
        let start = |index| self.starts.get(index).copied().unwrap_or(self.bytes.len());
        &self.bytes[start(index)..start(index + 1)]
    }
}

/// What a coder is given, and where it puts its result.
pub(super) struct Coded<'a> {
    pub band: &'a Band,
    pub block: &'a Block,
    pub segments: &'a Segments,
    /// Whole stripes of whole rows.
    pub words: &'a mut [u32],
    pub fault: &'a mut Option<Fault>,
}

impl<'a> Coded<'a> {
    fn new(plan: &Plan, tile: &'a Tile, job: &'a mut Job, segments: &'a mut Segments) -> Result<Self> {
        let (band, block) = (&tile.bands()[job.band], &tile.blocks()[job.block]);
        segments.gather(plan, tile, block)?;
        // A vector can be read from any sample.
        let len = stride(block) * usize::from(block.height).next_multiple_of(STRIPE_HEIGHT);
        let words = &mut job.words.resized(len + LANES)?[..len];
        Ok(Self { band, block, segments, words, fault: &mut job.fault })
    }
}

/// The memory that a thread reuses from block to block.
#[derive(Default)]
pub(super) struct BlockDecoder {
    segments: [Segments; 2],
    cells: Vec<Cell>,
    mq: mq::Scratch,
    ht: ht::Scratch,
}

impl BlockDecoder {
    /// Decodes one or two blocks that have passes. Two HT blocks of one size go faster together.
    pub fn decode<S: Simd>(&mut self, simd: S, plan: &Plan, tile: &Tile, jobs: &mut [Job]) -> Result<()> {
        let Self { segments, cells, mq, ht } = self;
        let mut coded =
            jobs.iter_mut().zip(segments).map(|(job, segments)| Coded::new(plan, tile, job, segments));
        let shape = |coded: &Coded| coded.block.is_ht.then_some((coded.block.width, coded.block.height));
        match [coded.next().transpose()?, coded.next().transpose()?] {
            [Some(first), Some(second)] if first.block.is_ht && shape(&first) == shape(&second) => {
                ht::decode(simd, &mut [first, second], ht, cells);
            }
            both => {
                for coded in both.into_iter().flatten() {
                    if coded.block.is_ht {
                        ht::decode(simd, &mut [coded], ht, cells);
                    } else {
                        mq::decode(simd, coded, mq, cells);
                    }
                }
            }
        }
        Ok(())
    }
}
