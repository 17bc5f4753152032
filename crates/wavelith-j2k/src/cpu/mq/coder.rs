//! The two sources of a Part 1 block's decisions: the MQ decoder (T.800 Annex C) and raw bits (D.6).

use std::hint::{cold_path, select_unpredictable};

use crate::tables::mq::{CONTEXTS, STATES, initial_state};

/// A and C keep the standard's 16 bits at the top of a word, so renormalising counts leading zeros.
const TOP: u32 = 48;

/// A context's state: Qe in the low half, and `2 * state + MPS` in the top byte.
#[derive(Clone, Copy)]
pub(super) struct Context(u32);

impl Context {
    const fn new(state: usize, mps: usize) -> Self {
        Self(((2 * state + mps) as u32) << 24 | STATES[state].qe as u32)
    }

    #[inline(always)]
    fn index(self) -> u32 {
        self.0 >> 24
    }
}

/// All contexts, in an array that no byte can index out of.
pub(super) struct Contexts(pub [Context; 256]);

impl Contexts {
    pub fn new() -> Self {
        let mut contexts = Self([Context(0); _]);
        contexts.reset();
        contexts
    }

    pub fn reset(&mut self) {
        for (index, context) in self.0[..CONTEXTS].iter_mut().enumerate() {
            *context = Context::new(initial_state(index), 0);
        }
    }
}

/// For each [`Context::index`], the context after a renormalising 0 in the low half and after a 1 in
/// the high half. One load fetches both while the decision is still being made.
static SUCCESSORS: [u64; 256] = {
    let mut successors = [0; _];
    let mut at = 0;
    while at < 2 * STATES.len() {
        let (state, mps) = (STATES[at / 2], at % 2);
        let after_mps = Context::new(state.after_mps as usize, mps).0 as u64;
        let after_lps = Context::new(state.after_lps as usize, mps ^ state.swaps as usize).0 as u64;
        successors[at] = (after_lps << 32 | after_mps).rotate_left(32 * mps as u32);
        at += 1;
    }
    successors
};

/// A source of binary decisions. It is `Copy` so that a pass can keep it in registers.
pub(super) trait Coder: Copy {
    /// Whether decisions are the segment's bits as they stand, whatever the context.
    const RAW: bool;

    /// The next decision, 0 or 1.
    fn decide(&mut self, stream: &mut Stream, context: &mut Context) -> u32;
}

/// A codeword segment without its stuffing, as big-endian words. It goes on with ones from its end
/// or its first marker (C.3.4).
#[derive(Default)]
pub(super) struct Stream {
    words: Vec<u32>,
    next: usize,
}

impl Stream {
    /// A byte that follows FF overlaps it by one bit. That bit carries, unless the segment is `raw`.
    pub fn read(&mut self, mut segment: &[u8], raw: bool) {
        self.words.clear();
        self.next = 0;
        // The low `count` bits of `bits` are not yet in a word.
        let (mut bits, mut count, mut after_ff) = (0_u64, 0, false);
        loop {
            match (segment.split_first_chunk(), segment) {
                (Some((&word, rest)), _) if !after_ff && !has_ff(word) => {
                    bits = bits << 32 | u64::from(u32::from_be_bytes(word));
                    (count, segment) = (count + 32, rest);
                }
                (_, &[byte, ref rest @ ..]) if !after_ff || byte <= 0x8F => {
                    if after_ff && byte >= 0x80 && !raw {
                        bits = self.carry(bits, count);
                    }
                    let len = 8 - u32::from(after_ff);
                    bits = bits << len | u64::from(byte) & ((1 << len) - 1);
                    (count, segment, after_ff) = (count + len, rest, byte == 0xFF);
                }
                _ => return self.words.push(!(!bits << (32 - count)) as u32),
            }
            if count >= 32 {
                count -= 32;
                self.words.push((bits >> count) as u32);
            }
        }
    }

    /// Adds 1 to the number that the words and the low `count` of `bits` make.
    #[cold]
    fn carry(&mut self, bits: u64, count: u32) -> u64 {
        if bits.trailing_ones() >= count {
            for word in self.words.iter_mut().rev() {
                *word = word.wrapping_add(1);
                if *word != 0 {
                    break;
                }
            }
        }
        bits.wrapping_add(1)
    }

    /// The next 32 bits, and a sentinel 1 below them.
    #[inline(always)]
    fn take(&mut self) -> u64 {
        let word = self.words.get(self.next).copied().unwrap_or(u32::MAX);
        self.next += 1;
        u64::from(word) << 1 | 1
    }
}

fn has_ff(bytes: [u8; 4]) -> bool {
    let word = u32::from_ne_bytes(bytes);
    (!word).wrapping_sub(0x0101_0101) & word & 0x8080_8080 != 0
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
    pub fn new(stream: &mut Stream) -> Self {
        Self { a: 1 << 63, c: stream.take() << 30 }
    }

    /// Takes `count` decisions of 0 in one subtraction, if all are the MPS and none renormalises.
    #[inline(always)]
    pub fn skip_zeros(&mut self, context: Context, count: u32) -> bool {
        let total = u64::from(context.0 as u16) * u64::from(count);
        let room = (self.a - (1 << 63)).min(self.c) >> TOP;
        let fits = (total <= room) & (context.index() & 1 == 0);
        if fits {
            self.a -= total << TOP;
            self.c -= total << TOP;
        }
        fits
    }
}

impl Coder for Mq {
    const RAW: bool = false;

    /// Figure C.15 without its branches, which no predictor can learn.
    #[inline(always)]
    fn decide(&mut self, stream: &mut Stream, context: &mut Context) -> u32 {
        let (state, qe) = (*context, u64::from(context.0) << TOP);
        let upper_width = self.a.wrapping_sub(qe);
        let (above, lower) = self.c.overflowing_sub(qe);
        let width = select_unpredictable(lower, qe, upper_width);
        let c = select_unpredictable(lower, self.c, above);
        // The decision is the low bit: the MPS, unless just one of the conditions holds.
        let outcome = state.index() + u32::from(lower) + u32::from(upper_width < qe);
        let successor = Context(SUCCESSORS[state.index() as usize].rotate_right(outcome << 5) as u32);
        *context = select_unpredictable((width as i64) < 0, state, successor);
        let shift = width.leading_zeros();
        (self.a, self.c) = (width.wrapping_shl(shift), c.wrapping_shl(shift));
        if self.c as u32 == 0 {
            cold_path();
            self.c = self.c & (self.c - 1) | stream.take().wrapping_shl(self.c.trailing_zeros() - 32);
        }
        outcome & 1
    }
}

/// The bits of a bypassed pass: what is left of the current word, then a sentinel 1.
#[derive(Clone, Copy)]
pub(super) struct Raw(u64);

impl Raw {
    pub const EMPTY: Self = Self(1 << 63);
}

impl Coder for Raw {
    const RAW: bool = true;

    #[inline(always)]
    fn decide(&mut self, stream: &mut Stream, _: &mut Context) -> u32 {
        if self.0 == Self::EMPTY.0 {
            self.0 = stream.take() << 31;
        }
        let bit = self.0 >> 63;
        self.0 <<= 1;
        bit as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test sequence of the JBIG2 standard, which has the same coder. Its `FF 88` carries.
    #[test]
    fn decodes_the_standard_sequence() {
        let coded = [
            0x84, 0xC7, 0x3B, 0xFC, 0xE1, 0xA1, 0x43, 0x04, 0x02, 0x20, 0x00, 0x00, 0x41, 0x0D, 0xBB, 0x86,
            0xF4, 0x31, 0x7F, 0xFF, 0x88, 0xFF, 0x37, 0x47, 0x1A, 0xDB, 0x6A, 0xDF, 0xFF, 0xAC,
        ];
        let (mut stream, mut context) = (Stream::default(), Context::new(0, 0));
        stream.read(&coded, false);
        let mut mq = Mq::new(&mut stream);
        let words =
            [(); 8].map(|()| (0..32).fold(0, |word, _| word << 1 | mq.decide(&mut stream, &mut context)));
        assert_eq!(
            words,
            [0x00020051, 0x000000C0, 0x0352872A, 0xAAAAAAAA, 0x82C02000, 0xFCD79EF6, 0xBF7FED90, 0x4F46A3BF]
        );
    }

    #[test]
    fn a_carry_crosses_words() {
        let mut stream = Stream::default();
        stream.read(&[0x01, 0x02, 0x03, 0x04, 0xFF, 0x82], false);
        assert_eq!(stream.words, [0x01020305, 0x0005FFFF]);
        stream.read(&[0x01, 0x02, 0x03, 0x04, 0xFF, 0x82], true);
        assert_eq!(stream.words, [0x01020304, 0xFF05FFFF]);
    }
}
