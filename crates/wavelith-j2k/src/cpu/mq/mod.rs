//! The block decoder of Part 1 (T.800 Annex D).

mod coder;
mod passes;
mod planes;

use fearless_simd::Simd;

use self::coder::{Contexts, Mq, Raw, Stream};
use self::passes::Passes;
use super::block::{Coded, PASSES_PER_PLANE, later_planes, stride};
use super::cells::{Cell, Cells};
use super::simd::vectorized;
use crate::BlockStyle;
use crate::tables::mq::{PASSES_BEFORE_RAW, SEGMENTATION_SYMBOL};

const CLEANUP: u32 = 0;
const SIGNIFICANCE: u32 = 1;

/// The memory that a thread reuses from block to block.
#[derive(Default)]
pub(super) struct Scratch {
    stream: Stream,
    planes: Vec<u64>,
}

/// Decodes a block. Any bytes are valid unless a segmentation symbol is wrong.
///
/// If a block stops short of its lowest plane's cleanup, the last symbol that it has is not checked:
/// OpenJPEG's rate control can cut off bits that the symbol needs.
pub(super) fn decode<S: Simd>(simd: S, coded: Coded, scratch: &mut Scratch, memory: &mut Vec<Cell>) {
    let Coded { band, block, segments, words, fault } = coded;
    let style = band.style;
    let cells = Cells::new(memory, block, style.has(BlockStyle::CAUSAL));
    let Scratch { stream, planes } = scratch;
    planes.clear();
    planes.resize(cells.all.len() * (1 + later_planes(block) as usize), 0);
    let mut later = planes.chunks_exact_mut(cells.all.len());
    stream.read(segments.get(0), false);
    let mut passes = Passes {
        cells,
        stream: std::mem::take(stream),
        contexts: Contexts::new(),
        orientation: band.orientation as usize,
        plane: later.next().unwrap_or_default(),
    };
    let (mut mq, mut raw) = (Mq::new(&mut passes.stream), Raw::EMPTY);
    let (mut segment, mut was_raw) = (0, false);
    let is_whole = u32::from(block.passes) > PASSES_PER_PLANE * (u32::from(block.planes) - 1);
    let checked = u32::from(block.passes).saturating_sub(if is_whole { 0 } else { PASSES_PER_PLANE });
    for index in 0..u32::from(block.passes) {
        let kind = index % PASSES_PER_PLANE;
        let is_raw = style.has(BlockStyle::BYPASS) && index >= PASSES_BEFORE_RAW && kind != CLEANUP;
        if is_raw != was_raw || index > 0 && style.has(BlockStyle::TERMINATE_ALL) {
            (segment, was_raw) = (segment + 1, is_raw);
            passes.stream.read(segments.get(segment), is_raw);
            if is_raw { raw = Raw::EMPTY } else { mq = Mq::new(&mut passes.stream) }
        }
        // The passes use no vectors, but gain from each level's bit-counting and shifting instructions.
        let passes = &mut passes;
        match (kind, is_raw) {
            (CLEANUP, _) => mq = vectorized!(simd, passes.cleanup(mq)),
            (SIGNIFICANCE, false) => mq = vectorized!(simd, passes.significance(mq)),
            (SIGNIFICANCE, true) => raw = vectorized!(simd, passes.significance(raw)),
            (_, false) => mq = vectorized!(simd, passes.refinement(mq)),
            (_, true) => raw = vectorized!(simd, passes.refinement(raw)),
        }
        if kind == CLEANUP {
            passes.plane = later.next().unwrap_or_default();
            let symbol = style.has(BlockStyle::SEGMENTATION).then(|| passes.uniform(&mut mq, 4));
            if index < checked && symbol.is_some_and(|symbol| symbol != SEGMENTATION_SYMBOL) {
                *fault = Some("its segmentation symbol is wrong");
                break;
            }
        }
        if style.has(BlockStyle::RESET) {
            passes.contexts.reset();
        }
    }
    *stream = passes.stream;
    let cells = passes.cells;
    vectorized!(simd, planes::assemble(simd, &cells, planes, words, stride(block)));
}
