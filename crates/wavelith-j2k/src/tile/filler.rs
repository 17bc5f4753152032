//! From what packets say of code-blocks to the blocks and pieces of a tile's tables.

use wavelith_core::{Result, ensure, error, memory};

use super::packet::{Gain, Sink, Target, grow};
use super::segments::{Contribution, Role};
use super::tables::{NONE, Piece, Tile};
use crate::limits::MAX_PLANES;

/// A sound code-block can end in a few zeros.
const MAX_FINAL_ZEROS: usize = 8;

const SURPLUS_PASSES: &str =
    "some code-blocks have more coding passes than bit planes; the surplus is ignored";

/// What a block of the plan has been given so far.
#[derive(Clone, Copy, Default)]
pub struct Filled {
    /// The passes up to the HT cleanup that the block holds.
    cleanup_end: u16,
    last_piece: u32,
}

pub struct Filler<'f> {
    tile: &'f mut Tile,
    states: &'f mut [Filled],
    /// No block's bytes may pass this place in the file.
    sound_end: usize,
}

impl Sink for Filler<'_> {
    #[inline(always)]
    fn take(&mut self, target: Target, gain: Gain) -> Result<()> {
        if target.in_plan == NONE { Ok(()) } else { self.add(target.in_plan, gain) }
    }
}

impl<'f> Filler<'f> {
    /// If the file is zeros from some place on, the data is taken to end where a block reaches far past it.
    pub fn new(tile: &'f mut Tile, states: &'f mut Vec<Filled>, zeroed_from: Option<usize>) -> Result<Self> {
        states.clear();
        grow(states, tile.blocks.len())?;
        memory::reserve(&mut tile.pieces, tile.blocks.len())?;
        Ok(Self { tile, states, sound_end: zeroed_from.map_or(usize::MAX, |start| start + MAX_FINAL_ZEROS) })
    }

    /// Gives one of the tile's blocks what a packet has for it.
    #[inline(always)]
    pub fn add(&mut self, block: u32, gain: Gain) -> Result<()> {
        let Gain { start, planes, contribution: Contribution { role, len, passes } } = gain;
        ensure!(
            start + len as usize <= self.sound_end,
            Truncated,
            "the codestream is unfinished: it turns to zeros inside a packet, and has no end marker"
        );
        let (tile, state) = (&mut *self.tile, &mut self.states[block as usize]);
        let block = &mut tile.blocks[block as usize];
        let (mut planes, mut passes) = (i32::from(planes), passes as i32);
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
            ensure!(
                role != Role::HtCleanup,
                Corrupt,
                "an HT code-block skips all the bit planes of its band"
            );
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
            memory::reserve(&mut tile.pieces, 1)?;
            let piece = tile.pieces.len() as u32;
            *if is_first {
                &mut block.first_piece
            } else {
                &mut tile.pieces[state.last_piece as usize].next
            } = piece;
            state.last_piece = piece;
            tile.pieces.push(Piece { start, len, starts_segment, next: NONE });
        }
        Ok(())
    }
}
