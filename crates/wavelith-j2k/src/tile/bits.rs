//! The bits of a packet header, in which a byte after 0xFF has only seven (T.800 B.10.1).

use crate::syntax::Bytes;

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

impl<I: Bytes> HeaderBits<I> {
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

    /// Loads as many bytes as fit, unless one may be 0xFF. The branches of the next reads are then predictable.
    #[inline(always)]
    pub fn top_up(&mut self) {
        const ONES: u64 = u64::MAX / 0xff;
        let has_ff = |word: u64| (!word).wrapping_sub(ONES) & word & ONES << 7 != 0;
        if let Some(word) = self.bytes.peek().filter(|&word| !has_ff(word) && !self.after_ff) {
            let width = (63 - self.count) & !7;
            self.buffer = self.buffer << width | word >> 1 >> (63 - width);
            self.count += width;
            self.len += width as usize / 8;
            self.bytes.advance(width as usize / 8);
        }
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

    /// Counts bits that equal `bit`, up to `most`. If there are fewer, the one that ends them is read too.
    #[inline(always)]
    pub fn run(&mut self, bit: bool, most: u32) -> u32 {
        let mut left = most;
        while left > 0 {
            if self.count == 0 {
                self.load();
            }
            let others = if bit { !self.buffer } else { self.buffer };
            let (run, room) = ((others << (64 - self.count)).leading_zeros(), self.count.min(left));
            if run < room {
                self.count -= run + 1;
                return most - left + run;
            }
            self.count -= room;
            left -= room;
        }
        most
    }

    /// The value of a tag tree's node that is at least `least`, or a bound that is not below `threshold`.
    #[inline(always)]
    pub fn value_from(&mut self, least: u16, threshold: u16) -> u16 {
        least + self.run(false, threshold.saturating_sub(least).into()) as u16
    }

    /// The header's length, unless it ran past the end. A header never ends on 0xFF.
    pub fn finish(mut self) -> Option<usize> {
        let unread = self.count as usize / 8;
        if self.after_ff {
            self.load();
        }
        (!self.overran).then_some(self.len - unread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_the_stuffed_bit() {
        let mut bits = HeaderBits::new(&[0xff, 0x40, 0xff, 0x00][..]);
        assert_eq!((bits.read(10), bits.read(5), bits.read(3)), (0b11_1111_1110, 0, 7));
        assert_eq!(bits.finish(), Some(4));
        let mut bits = HeaderBits::new(&[0x80][..]);
        assert_eq!(bits.read(9), 256);
        assert_eq!(bits.finish(), None);
    }

    #[test]
    fn topping_up_changes_nothing() {
        for (ff, width, reads) in
            (0..24).flat_map(|ff| (1..14).flat_map(move |w| (0..20).map(move |n| (ff, w, n))))
        {
            let bytes: Vec<u8> = (0..24).map(|at| if at == ff { 0xff } else { at * 9 + 31 }).collect();
            let (mut eager, mut lazy) = (HeaderBits::new(&bytes[..]), HeaderBits::new(&bytes[..]));
            for _ in 0..reads {
                eager.top_up();
                assert_eq!((eager.read(width), eager.run(true, 3)), (lazy.read(width), lazy.run(true, 3)));
            }
            assert_eq!(eager.finish(), lazy.finish(), "{reads} reads of {width} bits, with 0xFF at {ff}");
        }
    }
}
