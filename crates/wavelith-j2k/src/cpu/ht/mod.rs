//! The block decoder of HTJ2K (T.814 clause 7).
//!
//! A block is invalid in two cases, which the kernels mirror:
//!
//! 1. Its cleanup segment has under 2 bytes, or a suffix length `Scup` outside `2..=min(Lcup, 4079)`.
//! 2. A quad's exponent bound `U` is above `min(band.planes - block.planes + 2, 31)`.
//!
//! Any other bytes decode. A stuffed bit is dropped whatever its value. Past their ends, the MagSgn
//! and MEL streams go on with ones, and the VLC, SigProp and MagRef streams with zeros. The cleanup
//! pass treats a block as padded to whole quads, and samples in the padding are then dropped.

mod bits;
mod magsgn;
mod mel;
mod refine;
mod vlc;

use fearless_simd::Simd;

use self::bits::Bits;
use self::magsgn::{Edge, MagSgn};
use self::mel::Mel;
use self::vlc::{PAIR_BITS, Quads, Reader};
use super::block::{Coded, stride};
use super::cells::{Cell, Cells};
use super::simd::vectorized;
use crate::BlockStyle;

const MAX_SUFFIX: usize = 4079;
const MAX_BOUND: u32 = 31;

/// The memory that a thread reuses from block to block.
#[derive(Default)]
pub(super) struct Scratch {
    streams: [Bits; 2],
    quads: [Quads; 2],
    edge: Edge,
}

/// Splits a cleanup segment into the MagSgn bytes and those that MEL and VLC share, less the last.
fn split(cleanup: &[u8]) -> Option<(&[u8], &[u8])> {
    let &[.., low, high] = cleanup else { return None };
    let suffix = usize::from(high) << 4 | usize::from(low & 0xF);
    let valid = (2..=cleanup.len().min(MAX_SUFFIX)).contains(&suffix);
    valid.then(|| cleanup[..cleanup.len() - 1].split_at(cleanup.len() - suffix))
}

/// Decodes one block, or two of the same size.
pub(super) fn decode<S: Simd>(simd: S, blocks: &mut [Coded], scratch: &mut Scratch, cells: &mut Vec<Cell>) {
    let [across, down] =
        [blocks[0].block.width, blocks[0].block.height].map(|len| usize::from(len).div_ceil(2));
    let Scratch { streams, quads, edge } = scratch;
    let mut readers = [None, None];
    for (((coded, stream), quads), reader) in
        blocks.iter().zip(&mut *streams).zip(&mut *quads).zip(&mut readers)
    {
        if let Some((_, shared)) = split(coded.segments.get(0)) {
            vectorized!(simd, stream.read_backwards(simd, shared, 0xF));
            let stream = stream.prefix(across.div_ceil(2) * down * PAIR_BITS / 8 + 2);
            *reader = Some(Reader::new(Mel::new(shared), stream, quads));
        }
    }
    vectorized!(simd, vlc::read(simd, &mut readers, across, down));

    let stream = &mut streams[0];
    for (Coded { band, block, segments, words, fault }, quads) in blocks.iter_mut().zip(&*quads) {
        let Some((magnitudes, _)) = split(segments.get(0)) else {
            **fault = Some("its cleanup segment has an invalid suffix length");
            continue;
        };
        vectorized!(simd, stream.read_forwards(simd, magnitudes, 0xFF));
        let bound =
            magsgn::decode(simd, MagSgn { quads, stream: stream.view(), edge, words, stride: stride(block) });
        if bound > MAX_BOUND.min(u32::from(band.planes - block.planes) + 2) {
            **fault = Some("a magnitude has more bits than its band");
        } else if block.passes > 1 {
            let cells = &mut Cells::new(cells, block, band.style.has(BlockStyle::CAUSAL));
            vectorized!(simd, {
                refine::prepare(cells, words, stride(block));
                if block.passes > 2 {
                    stream.read_backwards(simd, segments.get(1), 0);
                    refine::magnitudes(cells, stream.view(), words, stride(block));
                }
                stream.read_forwards(simd, segments.get(1), 0);
                refine::significance(cells, stream.view(), words, stride(block));
            });
        }
    }
}
