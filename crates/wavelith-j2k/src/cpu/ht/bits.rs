//! The bit streams of an HT block (T.814 clause 7.1), unstuffed ahead of the passes that read them.

/// Bytes after a stream's end, so that the widest vector can be loaded from there.
const PADDING: usize = 72;
/// The bytes that are unstuffed in one step, which leave room for seven bits of the step before.
const STEP: usize = 7;
const LOW_BITS: u64 = 0x0001_0101_0101_0101;
const TOP_BITS: u64 = LOW_BITS << 7;

/// The top bit of each byte whose bits under `mask`, which lies in the low seven, are all ones.
#[inline(always)]
fn all_ones(bytes: u64, mask: u64) -> u64 {
    ((bytes & (LOW_BITS * mask)) + LOW_BITS * (0x80 - mask)) & TOP_BITS
}

/// A stream without its stuffed bits, least significant bit first, that goes on for ever with a filler.
#[derive(Default)]
pub(super) struct Bits {
    bytes: Vec<u8>,
    /// From here on, `bytes` holds [`PADDING`] bytes of filler.
    end: usize,
}

impl Bits {
    /// Reads a MagSgn or SigProp stream: a byte that follows FF has seven bits.
    #[inline(always)]
    pub fn read_forwards(&mut self, segment: &[u8], filler: u8) {
        let word = |at: usize| match segment[at..].first_chunk() {
            Some(&word) => u64::from_le_bytes(word),
            None => segment[at..].iter().rfold(splat(filler), |word, &byte| word << 8 | u64::from(byte)),
        };
        self.unstuff(segment.len(), 0, filler, word, |_, before| all_ones(before, 0x7F) & before);
    }

    /// Reads a VLC or MagRef stream from its last byte, or-ed with `last`: a byte that ends in seven
    /// ones has only those, if it follows one above 8F. The filler is zeros.
    #[inline(always)]
    pub fn read_backwards(&mut self, segment: &[u8], last: u8) {
        let word = |at: usize| {
            let rest = &segment[..segment.len() - at];
            let word = match rest.last_chunk() {
                Some(&word) => u64::from_be_bytes(word),
                None => rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
            };
            if at == 0 { word | u64::from(last) } else { word }
        };
        let stuffed = |bytes, before: u64| {
            all_ones(bytes, 0x7F) & before & ((before & (LOW_BITS * 0x70)) + LOW_BITS * 0x70)
        };
        self.unstuff(segment.len(), 0xFF, 0, word, stuffed);
    }

    /// `word` gives the bytes from a position. `stuffed` marks the bits to drop, from some bytes and
    /// the bytes before them; `before` stands before the first.
    #[inline(always)]
    fn unstuff(
        &mut self,
        len: usize,
        mut before: u64,
        filler: u8,
        word: impl Fn(usize) -> u64,
        stuffed: impl Fn(u64, u64) -> u64,
    ) {
        if self.bytes.len() < len + STEP + 8 + PADDING {
            self.bytes.resize(len + STEP + 8 + PADDING, 0);
        }
        let out = &mut self.bytes[..];
        let (mut end, mut pending, mut count) = (0, 0, 0);
        for at in (0..len).step_by(STEP) {
            let mut bytes = word(at) & u64::MAX >> 8;
            let mut drop = stuffed(bytes, bytes << 8 | before);
            before = bytes >> (8 * (STEP - 1));
            let mut total = count + 8 * STEP;
            while drop != 0 {
                let below = (drop - 1) & !drop;
                bytes = bytes & below | bytes >> 1 & !below;
                drop = (drop & (drop - 1)) >> 1;
                total -= 1;
            }
            pending |= bytes << count;
            out[end..end + 8].copy_from_slice(&pending.to_le_bytes());
            end += total / 8;
            pending >>= total & !7;
            count = total % 8;
        }
        out[end] = pending as u8 | filler << count;
        self.end = end + 1;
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

const fn splat(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

#[cfg(test)]
mod tests {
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
            segment in prop::collection::vec(prop_oneof![any::<u8>(), Just(0xFF), Just(0x7F), Just(0x8F)], 0..40)
        ) {
            let mut bits = Bits::default();
            for filler in [0, 0xFF] {
                bits.read_forwards(&segment, filler);
                check(&bits, segment.iter().copied().chain([filler; 200]), 0, |_, before| before == 0xFF);
            }
            bits.read_backwards(&segment, 0);
            let bytes = segment.iter().rev().copied().chain([0; 200]);
            check(&bits, bytes, 0xFF, |byte, before| before > 0x8F && byte & 0x7F == 0x7F);
        }
    }
}
