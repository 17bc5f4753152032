//! The bit streams of an HT block (T.814 clause 7.1), unstuffed ahead of the passes that read them.

use fearless_simd::prelude::*;

use crate::cpu::simd::{load, store};

/// Bytes after a stream's end, so that the widest vector can be loaded from there.
const PADDING: usize = 72;

/// A stream without its stuffed bits, least significant bit first, that goes on for ever with a filler.
#[derive(Default)]
pub(super) struct Bits {
    /// The byte that counts as coming before the stream, its bytes in reading order, and filler.
    stuffed: Vec<u8>,
    bytes: Vec<u8>,
    /// From here on, `bytes` holds [`PADDING`] bytes of filler.
    end: usize,
}

impl Bits {
    /// Reads a MagSgn or SigProp stream: a byte that follows FF has seven bits.
    #[inline(always)]
    pub fn read_forwards<S: Simd>(&mut self, simd: S, segment: &[u8], filler: u8) {
        self.stuffed.clear();
        self.stuffed.push(0);
        self.stuffed.extend_from_slice(segment);
        self.unstuff::<S, false>(simd, filler);
    }

    /// Reads a VLC or MagRef stream from its last byte, or-ed with `last`: a byte that ends in seven
    /// ones has only those, if it follows one above 8F. The filler is zeros.
    #[inline(always)]
    pub fn read_backwards<S: Simd>(&mut self, simd: S, segment: &[u8], last: u8) {
        self.stuffed.resize(1 + segment.len(), 0);
        self.stuffed[0] = 0xFF;
        for (to, from) in self.stuffed[1..].iter_mut().zip(segment.iter().rev()) {
            *to = *from;
        }
        if let Some(first) = self.stuffed.get_mut(1) {
            *first |= last;
        }
        self.unstuff::<S, true>(simd, 0);
    }

    /// Each step shifts a vector of bytes into place, and moves on to just after the first stuffed one.
    #[inline(always)]
    fn unstuff<S: Simd, const BACKWARDS: bool>(&mut self, simd: S, filler: u8) {
        let len = self.stuffed.len();
        self.stuffed.extend_from_slice(&[filler; PADDING]);
        if self.bytes.len() < len + 2 * PADDING {
            self.bytes.resize(len + 2 * PADDING, 0);
        }
        let (input, out) = (&self.stuffed[..], &mut self.bytes[..]);
        // `pending` has the bits just before `position` on top.
        let (mut at, mut position, mut pending) = (0, 0, 0);
        while at < len {
            let (before, bytes): (S::u8s, S::u8s) = (load(simd, input, at), load(simd, input, at + 1));
            let shift = position as u32 % 8;
            let shifted = bytes.bitcast::<S::u64s>() << shift | before.bitcast::<S::u64s>() >> (8 - shift);
            store(shifted.to_bytes(), out, position / 8);
            out[position / 8] = (u16::from_le_bytes([pending, input[at + 1]]) >> (8 - shift)) as u8;
            let stuffed = if BACKWARDS {
                before.simd_gt(0x8F) & (bytes | 0x80).simd_eq(0xFF)
            } else {
                before.simd_eq(0xFF)
            };
            let stuffed = stuffed.to_bitmask();
            let (count, dropped) =
                (S::u8s::LEN.min(stuffed.trailing_zeros() as usize + 1), usize::from(stuffed != 0));
            (at, position) = (at + count, position + 8 * count - dropped);
            pending = input[at] << dropped;
        }
        self.end = position / 8;
        out[self.end..][..PADDING].fill(filler);
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        View(&self.bytes[..self.end + PADDING])
    }

    /// The first `N` bytes, of which `used` are made right, for a reader that needs no clamping.
    #[inline(always)]
    pub fn prefix<const N: usize>(&mut self, used: usize) -> &[u8; N] {
        if self.bytes.len() < N {
            self.bytes.resize(N, 0);
        }
        let filler = self.bytes[self.end];
        self.bytes[self.end..used.max(self.end)].fill(filler);
        self.bytes.first_chunk().expect("the buffer has been grown")
    }
}

/// A stream that can be read at any position.
#[derive(Clone, Copy)]
pub(super) struct View<'a>(&'a [u8]);

impl<'a> View<'a> {
    /// The bytes from the one that holds the bit at `position`.
    #[inline(always)]
    pub fn bytes(self, position: usize) -> &'a [u8] {
        &self.0[(position / 8).min(self.0.len() - PADDING)..][..PADDING]
    }

    /// At least 57 bits from `position`.
    #[inline(always)]
    pub fn peek(self, position: usize) -> u64 {
        peek(self.bytes(position), position % 8)
    }
}

/// At least 57 bits from `position`.
#[inline(always)]
pub(super) fn peek(bytes: &[u8], position: usize) -> u64 {
    u64::from_le_bytes(*bytes[position / 8..].first_chunk().expect("streams are padded")) >> (position % 8)
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};
    use proptest::prelude::*;

    use super::*;

    /// Checks a stream against the standard's rule, applied a byte at a time.
    fn check(bits: &Bits, bytes: impl Iterator<Item = u8>, mut before: u8, stuffed: fn(u8, u8) -> bool) {
        let mut position = 0;
        for byte in bytes {
            let len = 8 - usize::from(stuffed(byte, std::mem::replace(&mut before, byte)));
            assert_eq!((bits.view().peek(position) as u8 ^ byte) << (8 - len), 0, "at bit {position}");
            position += len;
        }
    }

    proptest! {
        #[test]
        fn drops_the_stuffed_bits(
            segment in prop::collection::vec(prop_oneof![any::<u8>(), Just(0xFF), Just(0x7F), Just(0x8F)], 0..200)
        ) {
            let mut bits = Bits::default();
            for filler in [0, 0xFF] {
                dispatch!(Level::new(), simd => bits.read_forwards(simd, &segment, filler));
                check(&bits, segment.iter().copied().chain([filler; 200]), 0, |_, before| before == 0xFF);
            }
            dispatch!(Level::new(), simd => bits.read_backwards(simd, &segment, 0));
            let bytes = segment.iter().rev().copied().chain([0; 200]);
            check(&bits, bytes, 0xFF, |byte, before| before > 0x8F && byte & 0x7F == 0x7F);
        }
    }
}
