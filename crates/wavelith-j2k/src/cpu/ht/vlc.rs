//! The first step of the cleanup pass: the MEL and VLC streams become one word for each quad
//! (T.814 clauses 7.3.4 to 7.3.6).
//!
//! Each look-up needs the one before it, so this step waits on latency. It has no branch that
//! depends on the data, and blocks of one size go through it side by side.

use fearless_simd::prelude::*;

use super::bits::peek;
use super::mel::{EVENTS, Events, Mel};
use crate::cpu::simd::{LANES, load, padded, store};
use crate::tables::ht::{CODEWORD_BITS, pair_residuals, quad_codes};

/// A quad's word has its residual `u` here. In the tables, this is the codeword's length.
pub(super) const RESIDUAL: u32 = 0x3F;
const U_OFF: u32 = 1 << 6;
/// A context, in its place in a table's index. A word has here what it adds to the next quad's.
const CONTEXT: u32 = 7 << CODEWORD_BITS;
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

/// How to take a pair's residuals from the stream.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Residuals {
    len: u8,
    suffix_at: [u8; 2],
    suffix_mask: [u8; 2],
    base: [u8; 2],
}

/// By the first quad's `u_off` in bit 7, the second's in bit 6, and the next six bits.
const fn residual_table(first_row_event: Option<bool>) -> [Residuals; 256] {
    let mut table = [Residuals { len: 0, suffix_at: [0; 2], suffix_mask: [0; 2], base: [0; 2] }; _];
    let mut at = 0;
    while at < table.len() as u32 {
        let pair = pair_residuals([at & (2 * U_OFF) != 0, at & U_OFF != 0], first_row_event, at & 0x3F);
        let [first, second] = pair.suffix_len;
        table[at as usize] = Residuals {
            len: pair.prefix_len + first + second,
            suffix_at: [pair.prefix_len, pair.prefix_len + first],
            suffix_mask: [(1 << first) - 1, (1 << second) - 1],
            base: pair.base,
        };
        at += 1;
    }
    table
}

/// The tables lie together, so that one register reaches them all.
struct Tables {
    /// For later rows and for the first.
    quads: [QuadTable; 2],
    /// For later rows, and for the first after an event of 1 and of 0.
    residuals: [[Residuals; 256]; 3],
}

static TABLES: Tables = Tables {
    quads: [quad_table(false), quad_table(true)],
    residuals: [residual_table(None), residual_table(Some(true)), residual_table(Some(false))],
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
        self.busy.clear();
    }

    /// Equation 2 for the row above `row`. Says whether any context is not 0.
    #[inline(always)]
    fn look_above<S: Simd>(&mut self, simd: S, row: usize, across: usize) -> bool {
        let above = &self.words[row * self.pitch - 1..][..self.pitch];
        let mut any = S::u32s::splat(simd, 0);
        for x in (0..across).step_by(S::u32s::LEN) {
            let left: S::u32s = load(simd, above, x);
            let own: S::u32s = load(simd, above, x + 1);
            let right: S::u32s = load(simd, above, x + 2);
            // Bit 1 of a pattern is the bottom left sample, and bit 3 the bottom right.
            let to_context = RHO + 1 - CODEWORD_BITS as u32;
            let context = ((left >> 2 | own) & (2 << RHO) | (own | right << 2) & (8 << RHO)) >> to_context;
            store(context, &mut self.contexts, x);
            any |= context;
        }
        any.simd_ne(0).any_true()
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

impl Cursor {
    #[inline(always)]
    fn quad<const FIRST_ROW: bool>(&mut self, above: u32, bits: u32) -> u32 {
        let context = self.left & CONTEXT | above;
        let table = &TABLES.quads[usize::from(FIRST_ROW)];
        let word = table[(context | bits & ((1 << CODEWORD_BITS) - 1)) as usize % table.len()];
        self.left = std::hint::select_unpredictable(self.events.take_zero(context == 0), 0, word);
        self.left
    }

    #[inline(always)]
    fn pair<const FIRST_ROW: bool>(&mut self, stream: &[u8; STREAM_BYTES], above: [u32; 2]) -> [u32; 2] {
        let bits = peek(stream, self.position % (8 * (STREAM_BYTES - 8)));
        let first = self.quad::<FIRST_ROW>(above[0], self.ahead);
        let bits = bits >> (first & RESIDUAL);
        let second = self.quad::<FIRST_ROW>(above[1], bits as u32);
        let bits = (bits >> (second & RESIDUAL)) as u32;
        let table =
            if FIRST_ROW { 1 + usize::from(self.events.take_zero(first & second & U_OFF != 0)) } else { 0 };
        let code = &TABLES.residuals[table][((2 * (first & U_OFF)) | second & U_OFF | bits & 0x3F) as usize];
        self.ahead = bits.wrapping_shr(code.len.into());
        self.position += (first.wrapping_add(second) & RESIDUAL) as usize + usize::from(code.len);
        let residual = |quad: usize| {
            u32::from(
                (bits.wrapping_shr(code.suffix_at[quad].into()) as u8 & code.suffix_mask[quad])
                    + code.base[quad],
            )
        };
        [first & !RESIDUAL | residual(0), second & !RESIDUAL | residual(1)]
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

    /// Gets ready for a row. Returns false if the row is empty, and has then been read.
    #[inline(always)]
    fn start_row<S: Simd>(&mut self, simd: S, row: usize, across: usize) -> bool {
        self.cursor.left = 0;
        self.cursor.events = self.mel.top_up(self.cursor.events);
        let below_something = row > 0 && self.quads.look_above(simd, row, across);
        let busy = below_something || across > EVENTS || !self.cursor.events.skip_zeros(across);
        self.quads.contexts[across] = PHANTOM;
        self.quads.busy.push(busy);
        busy
    }
}

/// Reads one row of each block.
#[inline(always)]
fn read_row<const FIRST_ROW: bool, const N: usize>(mut readers: [&mut Reader; N], row: usize, across: usize) {
    // A pair takes up to two events, or three in the first row.
    let (pairs, step) = (across.div_ceil(2), EVENTS / (2 + usize::from(FIRST_ROW)));
    for start in (0..pairs).step_by(step) {
        let len = step.min(pairs - start);
        let mut cursors = [readers[0].cursor; N];
        for (cursor, reader) in cursors.iter_mut().zip(&mut readers) {
            *cursor = Cursor { events: reader.mel.top_up(reader.cursor.events), ..reader.cursor };
        }
        let mut rows = readers.each_mut().map(|Reader { stream, quads, .. }| {
            let words = quads.words[(row + 1) * quads.pitch..].as_chunks_mut().0;
            (*stream, &quads.contexts.as_chunks().0[start..][..len], &mut words[start..][..len])
        });
        for at in 0..len {
            for (cursor, (stream, above, words)) in cursors.iter_mut().zip(&mut rows) {
                words[at] = cursor.pair::<FIRST_ROW>(stream, above[at]);
            }
        }
        for (cursor, reader) in cursors.into_iter().zip(&mut readers) {
            reader.cursor = cursor;
        }
    }
}

/// Reads all quads of one block, or of two that have the same size.
#[inline(always)]
pub(super) fn read<S: Simd>(simd: S, readers: &mut [Option<Reader>; 2], across: usize, down: usize) {
    for reader in readers.iter_mut().flatten() {
        reader.quads.reset(across, down);
        if reader.start_row(simd, 0, across) {
            read_row::<true, 1>([reader], 0, across);
        }
    }
    for row in 1..down {
        let mut busy = [None, None];
        for (slot, reader) in busy.iter_mut().zip(readers.iter_mut().flatten()) {
            *slot = reader.start_row(simd, row, across).then_some(reader);
        }
        match busy {
            [Some(first), Some(second)] => read_row::<false, 2>([first, second], row, across),
            [Some(only), None] | [None, Some(only)] => read_row::<false, 1>([only], row, across),
            [None, None] => {}
        }
    }
}
