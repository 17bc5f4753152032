//! The bits of coded data. Stuffing is removed ahead of each line, so that a reader is only a position.

use wavelith_core::{Result, memory};

/// Zeros after the end, so that the last bits can be read like any others.
const PADDING: usize = 8;
/// The bytes that are unstuffed at a time, at least.
const BATCH: usize = 1 << 14;
/// A sample's longest code word, with the bits of a run before it, fits in this many bytes.
const LONGEST_SAMPLE: usize = 11;

/// The coded data of a restart interval, without the 0 bit that follows each `FF` (A.1).
#[derive(Default)]
pub struct Unstuffed<'a> {
    /// What has not been unstuffed. It starts with a marker once the interval has ended.
    pub rest: &'a [u8],
    bytes: Vec<u8>,
    /// Fewer than 8 bits that follow `bytes`, at the top of a word.
    carry: u64,
    carried: u32,
    /// The bit at which the data ends, once that is known.
    end: Option<usize>,
    /// The next bit to read.
    pub position: usize,
}

impl<'a> Unstuffed<'a> {
    /// Starts on the interval at the front of `rest`.
    pub fn restart(&mut self, rest: &'a [u8]) {
        self.bytes.clear();
        *self = Self { rest, bytes: std::mem::take(&mut self.bytes), ..Self::default() };
    }

    /// A reader that has the bits of so many samples, or all that are left.
    pub fn reader(&mut self, samples: usize) -> Result<Bits<'_>> {
        let wanted = samples * LONGEST_SAMPLE + PADDING;
        if self.end.is_none() && self.bytes.len() < self.position / 8 + wanted {
            self.bytes.drain(..self.position / 8);
            self.position %= 8;
            self.unstuff((2 * wanted).max(BATCH))?;
        }
        Ok(Bits { bytes: &self.bytes, position: self.position })
    }

    fn unstuff(&mut self, more: usize) -> Result<()> {
        const ONES: u64 = u64::MAX / 255;
        let len = self.bytes.len() + more;
        memory::reserve(&mut self.bytes, more.min(self.rest.len()) + 2 * PADDING)?;
        while self.bytes.len() < len {
            if let Some((&eight, rest)) = self.rest.split_first_chunk()
                && let word = u64::from_be_bytes(eight)
                && (!word).wrapping_sub(ONES) & word & (ONES << 7) == 0
            {
                // None of the eight is `FF`.
                self.bytes.extend_from_slice(&(self.carry | word >> self.carried).to_be_bytes());
                self.carry = word.unbounded_shl(64 - self.carried);
                self.rest = rest;
                continue;
            }
            let (value, count, rest) = match *self.rest {
                [0xFF, next @ ..0x80, ref rest @ ..] => (0xFF << 7 | u64::from(next), 15, rest),
                [byte @ ..=0xFE, ref rest @ ..] => (byte.into(), 8, rest),
                _ => {
                    self.end = Some(8 * self.bytes.len() + self.carried as usize);
                    self.bytes.push(self.carry.to_be_bytes()[0]);
                    self.bytes.extend([0; PADDING]);
                    break;
                }
            };
            self.rest = rest;
            self.carried += count;
            self.carry |= value << (64 - self.carried);
            while self.carried >= 8 {
                self.bytes.push(self.carry.to_be_bytes()[0]);
                self.carry <<= 8;
                self.carried -= 8;
            }
        }
        Ok(())
    }

    /// Whether the data has fewer than `count` bits from the position on.
    pub fn lacks(&self, count: usize) -> bool {
        self.end.is_some_and(|end| self.position + count > end)
    }

    /// Whether more than padding follows the position. Encoders fill a byte or two with any bits, and
    /// containers add zeros.
    pub fn has_surplus(&mut self) -> Result<bool> {
        let bytes = self.reader(BATCH / LONGEST_SAMPLE)?.bytes;
        let len = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Ok(len > self.position / 8 + 3)
    }
}

/// Reads bits, highest first. Past the end they are zeros.
#[derive(Clone, Copy)]
pub struct Bits<'a> {
    bytes: &'a [u8],
    pub position: usize,
}

impl Bits<'_> {
    /// The next 57 bits or more, at the top of a word.
    #[inline(always)]
    pub fn peek(&self) -> u64 {
        let at = self.position / 8;
        let word = self.bytes.get(at..at + 8).and_then(|bytes| bytes.try_into().ok()).unwrap_or_default();
        u64::from_be_bytes(word) << (self.position % 8)
    }

    /// Up to 32 bits as a number.
    #[inline(always)]
    pub fn take(&mut self, count: u32) -> u32 {
        let value = self.peek() >> 32 >> (32 - count);
        self.position += count as usize;
        value as u32
    }

    /// A Golomb code word with the parameter `k` (A.5.3). After `escape` zeros, `error_bits` give the value.
    #[inline(always)]
    pub fn golomb(&mut self, k: u32, escape: u32, error_bits: u32) -> Option<u32> {
        let word = self.peek();
        let zeros = word.leading_zeros();
        let value = if zeros < escape.min(32) {
            // The bit that ends the zeros is read with the low bits, and counts as one more zero.
            self.position += (zeros + 1 + k) as usize;
            (((word << zeros) >> (63 - k)) as u32).wrapping_add(zeros.wrapping_sub(1) << k)
        } else {
            std::hint::cold_path();
            if zeros > escape {
                return None;
            }
            self.position += zeros as usize + 1;
            if zeros == escape { self.take(error_bits) + 1 } else { zeros << k | self.take(k) }
        };
        // No error is greater, and this bound keeps the statistics from overflowing.
        (value <= 1 << 16).then_some(value)
    }
}
