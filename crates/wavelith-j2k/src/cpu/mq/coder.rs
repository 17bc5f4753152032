//! The two sources of a Part 1 block's decisions: the MQ decoder (T.800 Annex C) and raw bits (D.6).

use std::hint::{cold_path, select_unpredictable};

use crate::tables::mq::{CONTEXTS, STATES, initial_state};

/// A and C keep the standard's 16 bits at the top of a word, so renormalising counts leading zeros.
const TOP: u32 = 48;

/// A context's state: Qe on top, and `4 * state + 2 * MPS` in the low byte. That byte xor the LPS
/// flag indexes [`SUCCESSORS`]. It holds the MPS in bit 0 too, so the same xor gives the decision.
#[derive(Clone, Copy)]
pub(super) struct Context(u64);

impl Context {
    const fn new(state: usize, mps: usize) -> Self {
        Self((STATES[state].qe as u64) << TOP | (4 * state + 3 * mps) as u64)
    }

    #[inline(always)]
    fn qe(self) -> u64 {
        self.0 & u64::MAX << TOP
    }
}

/// All contexts, in an array that a masked index cannot leave.
pub(super) type Contexts = [Context; CONTEXTS.next_power_of_two()];

pub(super) const INITIAL_CONTEXTS: Contexts = {
    let mut contexts = [Context(0); _];
    let mut at = 0;
    while at < CONTEXTS {
        contexts[at] = Context::new(initial_state(at), 0);
        at += 1;
    }
    contexts
};

/// The context after a renormalising decision, by `4 * state + 2 * MPS + decision`.
static SUCCESSORS: [Context; 256] = {
    let mut successors = [Context(0); _];
    let mut at = 0;
    while at < 4 * STATES.len() {
        let (state, mps) = (STATES[at / 4], at >> 1 & 1);
        successors[at] = if at & 1 == mps {
            Context::new(state.after_mps as usize, mps)
        } else {
            Context::new(state.after_lps as usize, mps ^ state.swaps as usize)
        };
        at += 1;
    }
    successors
};

/// A source of binary decisions. It is `Copy` so that a pass can keep it in registers.
pub(super) trait Coder<'a>: Copy {
    /// Whether decisions are the segment's bits as they stand, whatever the context.
    const RAW: bool;

    /// The next decision, 0 or 1.
    fn decide(&mut self, bytes: &mut Bytes<'a>, context: &mut Context) -> u32;
}

/// What is left of a codeword segment. It goes on with ones from its end or its first marker (C.3.4).
pub(super) struct Bytes<'a> {
    rest: &'a [u8],
    after_ff: bool,
}

impl<'a> Bytes<'a> {
    pub fn new(segment: &'a [u8]) -> Self {
        Self { rest: segment, after_ff: false }
    }

    /// The next byte, and the bits by which it advances: 7 if it is stuffed.
    #[inline(always)]
    fn next(&mut self) -> (u8, u32) {
        match self.rest {
            [byte, rest @ ..] if !self.after_ff || *byte <= 0x8F => {
                let bits = 8 - u32::from(self.after_ff);
                (self.rest, self.after_ff) = (rest, *byte == 0xFF);
                (*byte, bits)
            }
            _ => (0xFF, 8),
        }
    }

    /// Adds bytes to the code register `c`, in place of its sentinel, while they fit.
    #[inline(always)]
    fn refill(&mut self, c: u64) -> u64 {
        let mut end = c.trailing_zeros();
        let mut c = c & (c - 1);
        if let Some((&word, rest)) = self.rest.split_first_chunk() {
            let word = u32::from_be_bytes(word);
            let has_ff = (!word).wrapping_sub(0x0101_0101) & word & 0x8080_8080 != 0;
            if !(has_ff | self.after_ff) {
                self.rest = rest;
                return c | (u64::from(word) << 1 | 1) << (end - 32);
            }
        }
        cold_path();
        while end >= 8 {
            // A stuffed byte overlaps the FF before it by one bit, which may carry.
            let (byte, bits) = self.next();
            end -= bits;
            c = c.wrapping_add(u64::from(byte) << (end + 1));
        }
        c | 1 << end
    }
}

/// The MQ decoder. C holds coded bits well past the 16 that line up with A, and ends in a sentinel
/// bit. It is refilled when the sentinel leaves the low half: one shift, of at most 15, cannot take
/// it into the top 16.
#[derive(Clone, Copy)]
pub(super) struct Mq {
    a: u64,
    c: u64,
}

impl Mq {
    /// INITDEC: the first byte starts one bit below the top of A.
    pub fn new(bytes: &mut Bytes) -> Self {
        let c = bytes.refill(1 << 62);
        Self { a: 1 << 63, c: if c as u32 == 0 { bytes.refill(c) } else { c } }
    }

    /// Takes `count` decisions of 0 in one subtraction, if all are the MPS and none renormalises.
    #[inline(always)]
    pub fn skip_zeros(&mut self, context: Context, count: u32) -> bool {
        let total = (context.0 >> TOP) * u64::from(count);
        let room = (self.a - (1 << 63)).min(self.c) >> TOP;
        let fits = (total <= room) & (context.0 & 1 == 0);
        if fits {
            self.a -= total << TOP;
            self.c -= total << TOP;
        }
        fits
    }
}

impl<'a> Coder<'a> for Mq {
    const RAW: bool = false;

    /// Figure C.15 without its branches, which no predictor can learn.
    #[inline(always)]
    fn decide(&mut self, bytes: &mut Bytes<'a>, context: &mut Context) -> u32 {
        let (state, qe) = (*context, context.qe());
        let upper_width = self.a.wrapping_sub(qe);
        let (above, lower) = self.c.overflowing_sub(qe);
        let width = select_unpredictable(lower, qe, upper_width);
        let c = select_unpredictable(lower, self.c, above);
        let outcome = state.0 as u8 ^ u8::from(lower) ^ u8::from(upper_width < qe);
        *context = select_unpredictable((width as i64) < 0, state, SUCCESSORS[usize::from(outcome)]);
        let shift = width.leading_zeros();
        (self.a, self.c) = (width.wrapping_shl(shift), c.wrapping_shl(shift));
        if self.c as u32 == 0 {
            cold_path();
            self.c = bytes.refill(self.c);
        }
        u32::from(outcome & 1)
    }
}

/// The bits of a bypassed pass: what is left of the current byte, then a sentinel 1.
#[derive(Clone, Copy)]
pub(super) struct Raw(u32);

impl Raw {
    pub const EMPTY: Self = Self(1 << 31);
}

impl<'a> Coder<'a> for Raw {
    const RAW: bool = true;

    #[inline(always)]
    fn decide(&mut self, bytes: &mut Bytes<'a>, _: &mut Context) -> u32 {
        if self.0 == Self::EMPTY.0 {
            let (byte, bits) = bytes.next();
            self.0 = (u32::from(byte) << 1 | 1) << (31 - bits);
        }
        let bit = self.0 >> 31;
        self.0 <<= 1;
        bit
    }
}
