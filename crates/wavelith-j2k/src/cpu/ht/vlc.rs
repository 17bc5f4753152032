//! The first step of the cleanup pass: the MEL and VLC streams become one word for each quad
//! (T.814 clauses 7.3.4 to 7.3.6).
//!
//! Each look-up needs the one before it, so this step waits on latency. It has no branch that
//! depends on the data, and blocks of one size go through it side by side.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::bits::peek;
use super::mel::{EVENTS, Events, Mel};
use crate::cpu::simd::{LANES, load, padded, store};
use crate::tables::ht::{CODEWORD_BITS, PairResiduals, pair_residuals, quad_codes};

/// A quad's word has its codeword's length here.
const LEN: u32 = 0x3F;
const U_OFF: u32 = 1 << 6;
/// A context, in its place in a table's index. A word has here what it adds to the next quad's.
const CONTEXT: u32 = 7 << CODEWORD_BITS;
/// The first of the six bits of the word's residual `u`.
pub(super) const RESIDUAL: u32 = 10;
/// The first bits of the word's three patterns.
pub(super) const RHO: u32 = 16;
pub(super) const E_K: u32 = 20;
pub(super) const E_1: u32 = 24;
/// Set if the quad has more than one significant sample.
pub(super) const GAMMA: u32 = 1 << 31;
/// The context of the quad that pads a row to whole pairs. It reads nothing and is empty.
const PHANTOM: u32 = 8 << CODEWORD_BITS;

/// The most bits in a pair of quads.
pub(super) const PAIR_BITS: usize = 30;
/// Holds the VLC bits of any block, of which no shape has 1024 pairs, and then one word.
pub(super) const STREAM_BYTES: usize = 4096 + 8;

type QuadTable = [u32; 2 * PHANTOM as usize];

const fn quad_table(first_row: bool) -> QuadTable {
    let (codes, mut table) = (quad_codes(first_row), [0; _]);
    let mut at = 0;
    while at < codes.len() {
        let (code, rho) = (codes[at], codes[at].rho as u32);
        // Equations 1 and 2 of the standard, as far as they concern the quad on the left.
        let context = if first_row { rho & 1 | rho >> 1 } else { (rho >> 1 | rho >> 2) & 2 };
        table[at] = code.len as u32
            | if code.u_off { U_OFF } else { 0 }
            | context << CODEWORD_BITS
            | rho << RHO
            | (code.e_k as u32) << E_K
            | (code.e_1 as u32) << E_1
            | if rho.count_ones() > 1 { GAMMA } else { 0 };
        at += 1;
    }
    table
}

/// Reads a pair's residuals from `bits`, as they go into its two words. The first also gets their length.
const fn residuals(u_off: [bool; 2], first_row_event: Option<bool>, bits: u32) -> [u16; 2] {
    let PairResiduals { prefix_len, suffix_len: [first, second], base } =
        pair_residuals(u_off, first_row_event, bits);
    let suffixes = (bits >> prefix_len) as u16;
    [
        (base[0] as u16 + suffixes % (1 << first)) << RESIDUAL | (prefix_len + first + second) as u16,
        (base[1] as u16 + (suffixes >> first) % (1 << second)) << RESIDUAL,
    ]
}

/// Below a block's first row, a pair's residuals nearly always fit in these bits.
const SHORT_BITS: u32 = 8;

/// The tables lie together, so that one register reaches them all.
struct Tables {
    /// For later rows and for the first.
    quads: [QuadTable; 2],
    /// The [`residuals`] of later rows, by both `u_off` and the next [`SHORT_BITS`].
    residuals: [[u16; 2]; 4 << SHORT_BITS],
}

static TABLES: Tables = {
    let mut tables = Tables { quads: [quad_table(false), quad_table(true)], residuals: [[0; 2]; _] };
    let mut at = 0;
    while at < tables.residuals.len() {
        tables.residuals[at] = residuals([at & 2 != 0, at & 1 != 0], None, at as u32 >> 2);
        at += 1;
    }
    tables
};

/// A block's quads. Zeros follow each row, and a row of zeros comes first.
#[derive(Default)]
pub(super) struct Quads {
    pub words: Vec<u32>,
    pub pitch: usize,
    /// Whether each row may have a significant sample.
    pub busy: Vec<bool>,
    /// What the row above adds to each context of the current row.
    contexts: Vec<u32>,
}

impl Quads {
    #[inline(always)]
    fn reset(&mut self, across: usize, down: usize) {
        self.pitch = padded(across) + LANES;
        self.words.clear();
        self.words.resize(self.pitch * (down + 1), 0);
        self.contexts.clear();
        self.contexts.resize(self.pitch, 0);
        self.busy.resize(down, false);
    }

    /// Equation 2 for the row above `row`. Says whether any context is not 0, and whether all are not.
    #[inline(always)]
    fn look_above<S: Simd>(&mut self, simd: S, row: usize, across: usize) -> (bool, bool) {
        let above = &self.words[row * self.pitch - 1..][..self.pitch];
        let (contexts, mut count) = (&mut self.contexts[..], 0);
        for x in (0..across).step_by(S::u32s::LEN) {
            let left: S::u32s = load(simd, above, x);
            let own: S::u32s = load(simd, above, x + 1);
            let right: S::u32s = load(simd, above, x + 2);
            // Bit 1 of a pattern is the bottom left sample, and bit 3 the bottom right.
            let to_context = RHO + 1 - CODEWORD_BITS as u32;
            let context = ((left >> 2 | own) & (2 << RHO) | (own | right << 2) & (8 << RHO)) >> to_context;
            store(context, contexts, x);
            let inside = u64::MAX.unbounded_shr(64_u32.saturating_sub((across - x) as u32));
            count += (context.simd_ne(0).to_bitmask() & inside).count_ones() as usize;
        }
        (count > 0, count == across)
    }
}

/// What changes from pair to pair.
#[derive(Clone, Copy)]
struct Cursor {
    position: usize,
    /// At least the next codeword, left over from the last pair: it need not wait for a load.
    ahead: u32,
    /// The word of the quad on the left.
    left: u32,
    events: Events,
}

/// The kinds of row. In a dense one, the row above leaves no context 0, so no quad takes an event.
const FIRST: u8 = 0;
const SPARSE: u8 = 1;
const DENSE: u8 = 2;

impl Cursor {
    #[inline(always)]
    fn quad<const ROW: u8>(&mut self, above: u32, bits: u32) -> u32 {
        let context = self.left & CONTEXT | above;
        let table = &TABLES.quads[usize::from(ROW == FIRST)];
        self.left = table[(context | bits & ((1 << CODEWORD_BITS) - 1)) as usize % table.len()];
        if ROW != DENSE {
            self.left &= self.events.take(context == 0);
        }
        self.left
    }

    #[inline(always)]
    fn pair<const ROW: u8>(&mut self, stream: &[u8; STREAM_BYTES], above: &[u32; 2], words: &mut [u32; 2]) {
        let bits = peek(stream, self.position % (8 * (STREAM_BYTES - 8)));
        let first = self.quad::<ROW>(above[0], self.ahead);
        let bits = bits >> (first & LEN);
        let second = self.quad::<ROW>(above[1], bits as u32);
        let bits = bits >> (second & LEN);
        let u_off = [first & U_OFF != 0, second & U_OFF != 0];
        let [mut left, mut right] = if ROW == FIRST {
            residuals(u_off, Some(self.events.take(u_off[0] & u_off[1]) != 0), bits as u32)
        } else {
            TABLES.residuals
                [4 * usize::from(bits as u8) + (((first & U_OFF) * 2 + (second & U_OFF)) / U_OFF) as usize]
        };
        if ROW != FIRST && u32::from(left) & LEN > SHORT_BITS {
            std::hint::cold_path();
            [left, right] = residuals(u_off, None, bits as u32);
        }
        self.ahead = (bits >> (u32::from(left) & LEN)) as u32;
        self.position += (first.wrapping_add(second).wrapping_add(left.into()) & LEN) as usize;
        *words = [first | u32::from(left), second | u32::from(right)];
    }
}

/// One block's streams, and where its quads go.
pub(super) struct Reader<'a> {
    mel: Mel<'a>,
    stream: &'a [u8; STREAM_BYTES],
    quads: &'a mut Quads,
    cursor: Cursor,
}

impl<'a> Reader<'a> {
    /// The first four bits of `stream` are no part of it.
    #[inline(always)]
    pub fn new(mel: Mel<'a>, stream: &'a [u8; STREAM_BYTES], quads: &'a mut Quads) -> Self {
        let cursor = Cursor { position: 4, ahead: peek(stream, 4) as u32, left: 0, events: Events::NONE };
        Self { mel, stream, quads, cursor }
    }

    /// Gets ready for a row, and gives its kind. An empty row has none, and has then been read.
    #[inline(always)]
    fn start_row<S: Simd>(&mut self, simd: S, row: usize, across: usize) -> Option<u8> {
        self.cursor.left = 0;
        self.cursor.events = self.mel.top_up(self.cursor.events);
        let (any, all) = if row > 0 { self.quads.look_above(simd, row, across) } else { (false, false) };
        let busy = any || across > EVENTS || !self.cursor.events.skip_zeros(across);
        self.quads.contexts[across] = PHANTOM;
        self.quads.busy[row] = busy;
        busy.then_some(if all { DENSE } else { SPARSE })
    }

    /// What is needed to read the `pairs` of a row, of which there are few enough for one top-up.
    #[inline(always)]
    fn span(&mut self, row: usize, pairs: Range<usize>) -> Span<'_> {
        if pairs.start > 0 {
            self.cursor.events = self.mel.top_up(self.cursor.events);
        }
        let Quads { words, pitch, contexts, .. } = self.quads;
        let words = &mut words[(row + 1) * *pitch..].as_chunks_mut().0[pairs.clone()];
        Span { cursor: self.cursor, stream: self.stream, above: &contexts.as_chunks().0[pairs], words }
    }
}

struct Span<'a> {
    cursor: Cursor,
    stream: &'a [u8; STREAM_BYTES],
    above: &'a [[u32; 2]],
    words: &'a mut [[u32; 2]],
}

impl Span<'_> {
    #[inline(always)]
    fn read<const ROW: u8>(&mut self, at: usize) {
        self.cursor.pair::<ROW>(self.stream, &self.above[at], &mut self.words[at]);
    }
}

/// Reads a row of one block, or of two.
#[inline(always)]
fn read_row<const ROW: u8>(first: &mut Reader, mut second: Option<&mut Reader>, row: usize, across: usize) {
    // A pair takes up to two events, or three in the first row.
    let (pairs, step, mut start) = (across.div_ceil(2), EVENTS / (2 + usize::from(ROW == FIRST)), 0);
    while start < pairs {
        let len = step.min(pairs - start);
        let mut one = first.span(row, start..start + len);
        if let Some(second) = &mut second {
            let mut other = second.span(row, start..start + len);
            for at in 0..len {
                one.read::<ROW>(at);
                other.read::<ROW>(at);
            }
            second.cursor = other.cursor;
        } else {
            for at in 0..len {
                one.read::<ROW>(at);
            }
        }
        first.cursor = one.cursor;
        start += len;
    }
}

/// Reads all quads of one block, or of two that have the same size.
#[inline(always)]
pub(super) fn read<S: Simd>(simd: S, readers: &mut [Option<Reader>; 2], across: usize, down: usize) {
    for reader in readers.iter_mut().flatten() {
        reader.quads.reset(across, down);
    }
    for row in 0..down {
        let mut kinds = [None; 2];
        for (kind, reader) in kinds.iter_mut().zip(&mut *readers) {
            if let Some(reader) = reader {
                *kind = reader.start_row(simd, row, across);
            }
        }
        let [first, second] = readers;
        let (first, second) = match (kinds[0].and(first.as_mut()), kinds[1].and(second.as_mut())) {
            (Some(first), second) => (first, second),
            (None, Some(only)) => (only, None),
            (None, None) => continue,
        };
        if row == 0 {
            read_row::<FIRST>(first, second, row, across);
        } else if kinds[0] == Some(SPARSE) || kinds[1] == Some(SPARSE) {
            read_row::<SPARSE>(first, second, row, across);
        } else {
            read_row::<DENSE>(first, second, row, across);
        }
    }
}
