//! The block decoder of Part 1 (T.800 Annex D).

mod coder;
mod passes;

use fearless_simd::Simd;

use self::coder::{Bytes, INITIAL_CONTEXTS, Mq, Raw};
use self::passes::Passes;
use super::block::{Coded, PASSES_PER_PLANE, later_planes, stride};
use super::cells::Cells;
use super::simd::vectorized;
use crate::BlockStyle;
use crate::tables::mq::{PASSES_BEFORE_RAW, SEGMENTATION_SYMBOL};

const CLEANUP: u32 = 0;
const SIGNIFICANCE: u32 = 1;

/// Decodes a block. Any bytes are valid unless a segmentation symbol is wrong.
///
/// Nothing here is vectorised: `simd` brings the bit-counting and shifting instructions of its level.
pub(super) fn decode<S: Simd>(simd: S, coded: Coded, cells: &mut Cells) {
    let Coded { band, block, segments, words, fault } = coded;
    let style = band.style;
    cells.reset(block, stride(block), style.has(BlockStyle::CAUSAL));
    words.fill(0);
    let mut passes = Passes {
        cells,
        words,
        bytes: Bytes::new(segments.get(0)),
        contexts: INITIAL_CONTEXTS,
        orientation: band.orientation as usize,
        plane: 2 << later_planes(block),
    };
    let (mut mq, mut raw) = (Mq::new(&mut passes.bytes), Raw::EMPTY);
    let (mut segment, mut was_raw) = (0, false);
    for index in 0..u32::from(block.passes) {
        let kind = index % PASSES_PER_PLANE;
        let is_raw = style.has(BlockStyle::BYPASS) && index >= PASSES_BEFORE_RAW && kind != CLEANUP;
        if is_raw != was_raw || index > 0 && style.has(BlockStyle::TERMINATE_ALL) {
            (segment, was_raw) = (segment + 1, is_raw);
            passes.bytes = Bytes::new(segments.get(segment));
            if is_raw { raw = Raw::EMPTY } else { mq = Mq::new(&mut passes.bytes) }
        }
        let passes = &mut passes;
        match (kind, is_raw) {
            (CLEANUP, _) => mq = vectorized!(simd, passes.cleanup(mq)),
            (SIGNIFICANCE, false) => mq = vectorized!(simd, passes.significance(mq)),
            (SIGNIFICANCE, true) => raw = vectorized!(simd, passes.significance(raw)),
            (_, false) => mq = vectorized!(simd, passes.refinement(mq)),
            (_, true) => raw = vectorized!(simd, passes.refinement(raw)),
        }
        if kind == CLEANUP {
            passes.plane >>= 1;
            if style.has(BlockStyle::SEGMENTATION) && passes.uniform(&mut mq, 4) != SEGMENTATION_SYMBOL {
                *fault = Some("its segmentation symbol is wrong");
                return;
            }
        }
        if style.has(BlockStyle::RESET) {
            passes.contexts = INITIAL_CONTEXTS;
        }
    }
}
