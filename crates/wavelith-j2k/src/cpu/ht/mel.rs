//! The MEL decoder (T.814 clause 7.3.3): an adaptive run-length code of binary events.

use std::hint::select_unpredictable;

use crate::tables::ht::MEL_EXPONENTS;

/// The events that [`Mel::top_up`] leaves at least. It is also the longest run.
pub(super) const EVENTS: usize = 32;

/// Decoded events in a word, the next in bit 0 and a sentinel 1 after the last. A 0 event, which is
/// an empty quad, is kept as a 1.
#[derive(Clone, Copy)]
pub(super) struct Events(u64);

impl Events {
    pub const NONE: Self = Self(1);

    /// If `wanted`, takes an event. Says whether it took a 0.
    #[inline(always)]
    pub fn take_zero(&mut self, wanted: bool) -> bool {
        let zero = self.0 & u64::from(wanted) != 0;
        self.0 >>= u32::from(wanted);
        zero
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

    #[inline(always)]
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
        const LONGEST_CODE: u32 = 6;
        while events >> EVENTS == 0 {
            if self.count < LONGEST_CODE {
                self.refill();
            }
            let exponent = u32::from(MEL_EXPONENTS[self.state]);
            // A 1 stands for a full run. A 0 is followed by the length of a run that a 1 event ends.
            let full = (self.bits as i64) < 0;
            let zeros = select_unpredictable(full, 1 << exponent, (self.bits >> (63 - exponent)) as u32);
            let used = select_unpredictable(full, 1, 1 + exponent);
            let (up, down) = ((self.state + 1).min(MEL_EXPONENTS.len() - 1), self.state.saturating_sub(1));
            self.state = select_unpredictable(full, up, down);
            self.bits <<= used;
            self.count -= used;
            // The run and the new sentinel, less the old sentinel.
            let run = (select_unpredictable(full, 2, 3) << zeros) - 2_u64;
            events += run << events.ilog2();
        }
        Events(events)
    }
}
