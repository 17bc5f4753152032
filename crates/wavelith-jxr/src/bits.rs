//! Reading bits, most significant first.

/// The most bytes that one reader can address.
pub const MAX_BYTES: usize = u32::MAX as usize - 16;

/// A reader that yields zeros past the end of its data, so that hot loops need no checks. Callers
/// ask [`Bits::overran`] afterwards. It is `Copy` so that they can keep it in registers.
#[derive(Clone, Copy, Debug)]
pub struct Bits<'a> {
    data: &'a [u8],
    /// The first byte that `count` does not cover.
    next: u32,
    /// The coming bits, from the top down. Those past `count` are either right or zero.
    window: u64,
    count: u32,
}

impl<'a> Bits<'a> {
    /// The bits that can be taken after each [`Bits::refill`].
    pub const FILLED: u32 = 56;

    /// Starts at the first bit.
    pub fn new(data: &'a [u8]) -> Self {
        Self { data: &data[..data.len().min(MAX_BYTES)], next: 0, window: 0, count: 0 }
    }

    /// Brings [`Bits::FILLED`] bits into the window.
    #[inline(always)]
    pub fn refill(&mut self) {
        let next = self.next as usize;
        let word = match self.data.get(next..next + 8).and_then(|bytes| bytes.first_chunk()) {
            Some(&bytes) => u64::from_be_bytes(bytes),
            None => {
                // Holding `next` just past the end keeps it from wrapping.
                self.next = self.next.min(self.data.len() as u32 + 8);
                last_word(self.data, next)
            }
        };
        self.window |= word.wrapping_shr(self.count);
        self.next += (self.count ^ 63) >> 3;
        self.count |= Self::FILLED;
    }

    /// The coming bits, from the top down.
    #[inline(always)]
    pub fn window(&self) -> u64 {
        self.window
    }

    /// The next `count` bits, at least one, without a refill.
    #[inline(always)]
    pub fn peek(&self, count: u32) -> usize {
        (self.window >> (64 - count)) as usize
    }

    /// Drops bits that the last refill brought.
    #[inline(always)]
    pub fn skip(&mut self, count: u32) {
        self.window = self.window.wrapping_shl(count);
        self.count -= count;
    }

    /// Takes up to 32 bits that the last refill brought.
    #[inline(always)]
    pub fn take(&mut self, count: u32) -> u32 {
        let value = (self.window >> 1) >> (63 - count);
        self.skip(count);
        value as u32
    }

    /// Reads up to 32 bits.
    #[inline(always)]
    pub fn read(&mut self, count: u32) -> u32 {
        self.refill();
        self.take(count)
    }

    /// Reads one bit.
    #[inline(always)]
    pub fn flag(&mut self) -> bool {
        self.read(1) != 0
    }

    /// Moves on to the start of a byte.
    pub fn align(&mut self) {
        self.skip(self.count % 8);
    }

    /// The number of bits taken so far.
    #[inline(always)]
    pub fn position(&self) -> u64 {
        u64::from(self.next) * 8 - u64::from(self.count)
    }

    /// Whether bits were taken from past the end.
    #[inline(always)]
    pub fn overran(&self) -> bool {
        self.position() > self.data.len() as u64 * 8
    }
}

#[cold]
fn last_word(data: &[u8], at: usize) -> u64 {
    let rest = data.get(at..).unwrap_or_default();
    rest.iter().zip((0..8).rev()).fold(0, |word, (&byte, place)| word | u64::from(byte) << (8 * place))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overrun_is_seen_and_stays() {
        let mut bits = Bits::new(&[0xab, 0xcd, 0xef]);
        assert_eq!([bits.read(4), bits.read(0), bits.read(20)], [0xa, 0, 0xbcdef]);
        assert!(!bits.overran());
        for count in (1..=32).cycle().take(200) {
            assert_eq!(bits.read(count), 0);
            bits.refill();
            assert!(bits.overran());
        }
    }
}
