//! The bits of one interval, unstuffed a few kilobytes at a time.

use crate::scan::MAX_UNIT_BLOCKS;

/// The size of the buffer. It is a power of two, so a mask stands in for a bounds check.
const CAPACITY: usize = 1 << 13;
/// The bytes that one load takes.
const WORD: usize = 8;
/// The most symbols that may be read after one [`Unstuffer::top_up`]. Each has at most 31 bits.
pub const SYMBOLS_PER_TOP_UP: usize = 64 * MAX_UNIT_BLOCKS;
const RESERVE: usize = 4 * SYMBOLS_PER_TOP_UP + 2 * WORD;

type Buffer = [u8; CAPACITY + WORD];

/// Turns a scan's bytes into those of an interval.
pub struct Unstuffer<'a> {
    /// What has not gone into the buffer. At the end of an interval, it starts with the marker.
    pub rest: &'a [u8],
    buffer: Box<Buffer>,
    filled: usize,
    /// Whether the buffer holds the end of the interval.
    is_at_end: bool,
    /// How many bits of the buffer have been read.
    position: usize,
}

impl<'a> Unstuffer<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data, buffer: bytemuck::zeroed_box(), filled: 0, is_at_end: false, position: 0 }
    }

    /// Starts an interval at `rest`.
    pub fn restart(&mut self) {
        self.filled = 0;
        self.is_at_end = false;
        self.position = 0;
    }

    /// Lets `read` take up to [`SYMBOLS_PER_TOP_UP`] symbols. Past the interval's end they mean nothing.
    #[inline(always)]
    pub fn with_bits<T>(&mut self, read: impl FnOnce(&mut Bits) -> T) -> T {
        if !self.is_at_end && self.position / 8 + RESERVE > self.filled {
            self.top_up();
        }
        let mut bits = Bits { buffer: &self.buffer, next: self.position / 8, window: 0, count: 0 };
        bits.refill();
        bits.skip(self.position as u32 % 8);
        let result = read(&mut bits);
        self.position = 8 * bits.next - bits.count as usize;
        result
    }

    /// Whether the interval has fewer than `more` bits left.
    #[inline(always)]
    pub fn lacks(&self, more: usize) -> bool {
        self.position + more > 8 * self.filled
    }

    fn top_up(&mut self) {
        self.buffer.copy_within(self.position / 8..self.filled, 0);
        self.filled -= self.position / 8;
        self.position %= 8;
        while self.filled < CAPACITY - WORD && !self.is_at_end {
            let fitting = &self.rest[..self.rest.len().min(CAPACITY - WORD - self.filled)];
            let plain = &fitting[..memchr::memchr(0xFF, fitting).unwrap_or(fitting.len())];
            self.buffer[self.filled..][..plain.len()].copy_from_slice(plain);
            self.filled += plain.len();
            self.rest = &self.rest[plain.len()..];
            match self.rest {
                [0xFF, 0x00, rest @ ..] => {
                    self.buffer[self.filled] = 0xFF;
                    self.filled += 1;
                    self.rest = rest;
                }
                [0xFF, 0xFF, ..] => self.rest = &self.rest[1..],
                [] | [0xFF, ..] => self.is_at_end = true,
                _ => {}
            }
        }
    }
}

/// Reads bits without a branch. It always holds the next 16, so a table lookup never waits for a load.
pub struct Bits<'a> {
    buffer: &'a Buffer,
    /// The first byte that `count` leaves out.
    next: usize,
    /// The coming bits, from the top down.
    window: u64,
    count: u32,
}

impl Bits<'_> {
    /// The next 1 to 16 bits.
    #[inline(always)]
    pub fn peek(&self, count: u32) -> usize {
        (self.window >> (64 - count)) as usize
    }

    /// Passes over up to 40 bits, and returns a word that has them at its top.
    #[inline(always)]
    pub fn advance(&mut self, count: u32) -> u64 {
        self.refill();
        let word = self.window;
        self.skip(count);
        word
    }

    /// Takes up to 32 bits.
    #[inline(always)]
    pub fn take(&mut self, count: u32) -> u32 {
        (self.advance(count) >> 32 >> (32 - count)) as u32
    }

    #[inline(always)]
    fn refill(&mut self) {
        let bytes = self.buffer[self.next % CAPACITY..].first_chunk().expect("a word follows the capacity");
        self.window |= u64::from_be_bytes(*bytes).wrapping_shr(self.count);
        self.next += (self.count as usize ^ 63) / 8;
        self.count |= 56;
    }

    #[inline(always)]
    fn skip(&mut self, count: u32) {
        self.window = self.window.wrapping_shl(count);
        self.count -= count;
    }
}
