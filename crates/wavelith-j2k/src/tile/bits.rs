//! The bits of a packet header, in which a byte after 0xFF has only seven (T.800 B.10.1).

/// Past the end it gives zeros, so that callers check once, with [`Self::finish`].
pub struct HeaderBits<I> {
    bytes: I,
    /// How many bytes were read, and whether that was more than there are.
    len: usize,
    overran: bool,
    /// The last bytes read, of which the low `count` bits are unused.
    buffer: u64,
    count: u32,
    after_ff: bool,
}

impl<I: Iterator<Item = u8>> HeaderBits<I> {
    pub fn new(bytes: I) -> Self {
        Self { bytes, len: 0, overran: false, buffer: 0, count: 0, after_ff: false }
    }

    #[inline(always)]
    fn load(&mut self) {
        let byte = self.bytes.next().unwrap_or_else(|| {
            self.overran = true;
            0
        });
        let width = 8 - u32::from(self.after_ff);
        self.buffer = self.buffer << width | u64::from(byte) & ((1 << width) - 1);
        (self.len, self.count, self.after_ff) = (self.len + 1, self.count + width, byte == 0xff);
    }

    /// A number of up to 32 bits.
    #[inline(always)]
    pub fn read(&mut self, bits: u32) -> u32 {
        while self.count < bits {
            self.load();
        }
        self.count -= bits;
        (self.buffer >> self.count & ((1 << bits) - 1)) as u32
    }

    #[inline(always)]
    pub fn flag(&mut self) -> bool {
        if self.count == 0 {
            self.load();
        }
        self.count -= 1;
        self.buffer >> self.count & 1 != 0
    }

    /// Counts zeros, up to `most`. If there are fewer, the one that ends them is read too.
    #[inline(always)]
    pub fn zeros(&mut self, most: u32) -> u32 {
        let mut left = most;
        while left > 0 {
            if self.count == 0 {
                self.load();
            }
            let (run, room) = ((self.buffer << (64 - self.count)).leading_zeros(), self.count.min(left));
            if run < room {
                self.count -= run + 1;
                return most - left + run;
            }
            self.count -= room;
            left -= room;
        }
        most
    }

    /// The header's length, unless it ran past the end. A header never ends on 0xFF.
    pub fn finish(mut self) -> Option<usize> {
        if self.after_ff {
            self.load();
        }
        (!self.overran).then_some(self.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_the_stuffed_bit() {
        let mut bits = HeaderBits::new([0xff, 0x40, 0xff, 0x00].into_iter());
        assert_eq!((bits.read(10), bits.read(5), bits.read(3)), (0b11_1111_1110, 0, 7));
        assert_eq!(bits.finish(), Some(4));
        let mut bits = HeaderBits::new([0x80].into_iter());
        assert_eq!(bits.read(9), 256);
        assert_eq!(bits.finish(), None);
    }
}
