//! The MEL decoder (T.814 clause 7.3.3): an adaptive run-length code of binary events.

use crate::tables::ht::MEL_EXPONENTS;

/// The events that [`Mel::top_up`] leaves at least. It is also the longest run.
pub(super) const EVENTS: usize = 32;

/// Decoded events in a word, the next in bit 0 and a sentinel 1 after the last. A 0 event, which is
/// an empty quad, is kept as a 1.
#[derive(Clone, Copy)]
pub(super) struct Events(u64);

impl Events {
    pub const NONE: Self = Self(1);

    /// If `wanted`, takes an event. Returns zeros if it took a 0, and ones otherwise.
    #[inline(always)]
    pub fn take(&mut self, wanted: bool) -> u32 {
        let zero = self.0 as u32 & u32::from(wanted);
        self.0 >>= u32::from(wanted);
        zero.wrapping_sub(1)
    }

    /// Takes `count` events, at most [`EVENTS`], if all are 0.
    #[inline(always)]
    pub fn skip_zeros(&mut self, count: usize) -> bool {
        let all = self.0.trailing_ones() as usize >= count;
        if all {
            self.0 >>= count;
        }
        all
    }
}

/// The most bits in one run's codeword, and so the bits that index [`STEPS`].
const STEP_BITS: u32 = 6;

/// As many whole runs as some bits hold, and as [`EVENTS`] allows.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Step {
    /// The events, as in [`Events`].
    events: u32,
    count: u8,
    bits: u8,
    state: u8,
}

/// By the state, and the next bits.
static STEPS: [[Step; 1 << STEP_BITS]; MEL_EXPONENTS.len()] = {
    const fn step(mut state: usize, bits: u32) -> Step {
        let (mut events, mut count, mut left) = (0_u64, 0, STEP_BITS);
        while left > 0 {
            // A 1 stands for a full run. A 0 is followed by the length of a run that a 1 event ends.
            let (exponent, full) = (MEL_EXPONENTS[state] as u32, bits >> (left - 1) & 1 != 0);
            let Some(rest) = left.checked_sub(if full { 1 } else { 1 + exponent }) else { break };
            let zeros = if full { 1 << exponent } else { (bits >> rest) % (1 << exponent) };
            let total = count + zeros + !full as u32;
            if total > EVENTS as u32 {
                break;
            }
            (events, count, left) = (events | ((1 << zeros) - 1) << count, total, rest);
            state = if full {
                state + (state + 1 < MEL_EXPONENTS.len()) as usize
            } else {
                state.saturating_sub(1)
            };
        }
        Step { events: events as u32, count: count as u8, bits: (STEP_BITS - left) as u8, state: state as u8 }
    }
    let mut steps = [[step(0, 0); _]; _];
    let mut at = 0;
    while at < steps.len() << STEP_BITS {
        let (state, bits) = (at >> STEP_BITS, at % (1 << STEP_BITS));
        steps[state][bits] = step(state, bits as u32);
        at += 1;
    }
    steps
};

pub(super) struct Mel<'a> {
    /// The bytes left, without the segment's last, which counts as FF.
    rest: &'a [u8],
    after_ff: bool,
    /// Coded bits, the next on top.
    bits: u64,
    count: u32,
    state: usize,
}

impl<'a> Mel<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, after_ff: false, bits: 0, count: 0, state: 0 }
    }

    #[inline(never)]
    fn refill(&mut self) {
        while self.count <= 56 {
            // The last byte's low half belongs to the length of the suffix, and counts as ones.
            let byte = match self.rest.split_off_first() {
                Some(&byte) if self.rest.is_empty() => byte | 0xF,
                Some(&byte) => byte,
                None => 0xFF,
            };
            let stuffed = u32::from(std::mem::replace(&mut self.after_ff, byte == 0xFF));
            self.bits |= u64::from(byte) << 56 << stuffed >> self.count;
            self.count += 8 - stuffed;
        }
    }

    /// Appends runs to `events` until it holds [`EVENTS`].
    #[inline(always)]
    pub fn top_up(&mut self, Events(mut events): Events) -> Events {
        while events >> EVENTS == 0 {
            if self.count < STEP_BITS {
                self.refill();
            }
            let step = STEPS[self.state][(self.bits >> (64 - STEP_BITS)) as usize];
            self.state = step.state.into();
            self.bits <<= step.bits;
            self.count -= u32::from(step.bits);
            // The events and the new sentinel, less the old sentinel.
            events += (u64::from(step.events) + (1 << step.count) - 1) << events.ilog2();
        }
        Events(events)
    }
}
