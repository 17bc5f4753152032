//! Huffman and quantisation tables, left where they are defined (T.81 B.2.4).

use std::ops::Range;

use wavelith_core::{Result, ensure, error};

/// For each coefficient in the order of coding, its place in a block of rows.
pub const ZIGZAG: [u8; 64] = [
    0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5, 12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6, 7,
    14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39,
    46, 53, 60, 61, 54, 47, 55, 62, 63,
];

/// A Huffman table's definition. Its code words fit their lengths, it has at most 256 symbols, and
/// those of a DC table are at most 15, or 16 if lossless. Equal definitions are equal tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HuffmanTable<'a>(pub(crate) &'a [u8]);

impl<'a> HuffmanTable<'a> {
    /// The counts, followed by the symbols.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// How many code words have 1 bit, 2 bits, and so on to 16.
    pub fn counts(self) -> &'a [u8] {
        &self.0[..16]
    }

    /// The symbols, in the order of their code words.
    pub fn symbols(self) -> &'a [u8] {
        &self.0[16..]
    }

    pub(crate) fn check(self, greatest_symbol: u8) -> Result<()> {
        let used = self.counts().iter().fold(0u32, |used, &count| 2 * used + u32::from(count));
        ensure!(used <= 1 << 16, Corrupt, "a Huffman table has more code words than their lengths allow");
        ensure!(
            greatest_symbol == u8::MAX || self.symbols().iter().all(|&symbol| symbol <= greatest_symbol),
            Corrupt,
            "a Huffman table has differences of more than {greatest_symbol} bits"
        );
        Ok(())
    }
}

/// A quantisation table's definition. Equal definitions are equal tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantiser<'a>(pub(crate) &'a [u8]);

impl Quantiser<'_> {
    /// The steps in the order of coding, which is [`ZIGZAG`].
    pub fn steps(self) -> [u16; 64] {
        match self.0.first_chunk::<128>() {
            Some(wide) => std::array::from_fn(|at| u16::from_be_bytes([wide[2 * at], wide[2 * at + 1]])),
            None => std::array::from_fn(|at| self.0[at].into()),
        }
    }
}

/// Which bytes define a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    /// None do: the table is empty.
    #[default]
    Nowhere,
    Image,
    /// The tables that a container holds for all its images.
    Shared,
    Standard,
}

/// Names a table within its plan. Tables with different names may be equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableId {
    origin: Origin,
    len: u16,
    start: usize,
}

impl TableId {
    pub(crate) fn bytes<'a>(self, image: &'a [u8], shared: &'a [u8]) -> &'a [u8] {
        match self.origin {
            Origin::Nowhere => &[0; 16],
            Origin::Image => &image[self.start..][..self.len.into()],
            Origin::Shared => &shared[self.start..][..self.len.into()],
            Origin::Standard => STANDARD[self.start],
        }
    }
}

/// The tables in force at some point of a file.
#[derive(Default)]
pub(crate) struct Slots {
    /// DC, then AC.
    huffman: [[Option<TableId>; 4]; 2],
    quantisers: [Option<TableId>; 4],
}

impl Slots {
    /// Reads a DHT segment.
    pub fn define_huffman(&mut self, origin: Origin, bytes: &[u8], mut body: Range<usize>) -> Result<()> {
        while let Some((&name, rest)) = bytes[body.clone()].split_first() {
            let symbols: usize = rest.iter().take(16).map(|&count| usize::from(count)).sum();
            let len = 16 + symbols;
            ensure!(
                symbols <= 256 && len <= rest.len(),
                Corrupt,
                "a Huffman table is longer than its segment"
            );
            ensure!(name & !0x13 == 0, Corrupt, "a Huffman table has the class and number {name:02X}");
            self.huffman[usize::from(name >> 4)][usize::from(name & 3)] =
                Some(TableId { origin, len: len as u16, start: body.start + 1 });
            body.start += 1 + len;
        }
        Ok(())
    }

    /// Reads a DQT segment.
    pub fn define_quantisers(&mut self, origin: Origin, bytes: &[u8], mut body: Range<usize>) -> Result<()> {
        while let Some((&name, rest)) = bytes[body.clone()].split_first() {
            let len = if name >> 4 == 0 { 64 } else { 128 };
            ensure!(len <= rest.len(), Corrupt, "a quantisation table is longer than its segment");
            ensure!(name & 15 < 4, Corrupt, "a quantisation table has the number {}", name & 15);
            self.quantisers[usize::from(name & 3)] =
                Some(TableId { origin, len: len as u16, start: body.start + 1 });
            body.start += 1 + len;
        }
        Ok(())
    }

    /// The DC table (class 0) or AC table (class 1) in a slot, or else the standard one.
    pub fn huffman(&self, class: usize, slot: u8) -> Result<TableId> {
        let slot = usize::from(slot);
        let standard =
            (slot < 2).then_some(TableId { origin: Origin::Standard, len: 0, start: 2 * class + slot });
        let table = self.huffman[class].get(slot).copied().flatten().or(standard);
        table.ok_or_else(|| error!(Corrupt, "the {} Huffman table {slot} is missing", ["DC", "AC"][class]))
    }

    pub fn quantiser(&self, slot: u8) -> Result<TableId> {
        let table = self.quantisers.get(usize::from(slot)).copied().flatten();
        table.ok_or_else(|| error!(Corrupt, "the quantisation table {slot} is missing"))
    }
}

/// The tables of T.81 annex K.3: DC for luma and chroma, then AC. Motion JPEG leaves them out.
#[rustfmt::skip]
const STANDARD: [&[u8]; 4] = [
    &[
        0, 1, 5, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0,
        0x00, 0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x07, 0x08, 0x09, 0x0A, 0x0B,
    ],
    &[
        0, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0,
        0x00, 0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x07, 0x08, 0x09, 0x0A, 0x0B,
    ],
    &[
        0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 0, 0, 1, 125,
        0x01, 0x02, 0x03, 0x00, 0x04, 0x11, 0x05, 0x12, 0x21, 0x31, 0x41, 0x06, 0x13, 0x51, 0x61, 0x07,
        0x22, 0x71, 0x14, 0x32, 0x81, 0x91, 0xA1, 0x08, 0x23, 0x42, 0xB1, 0xC1, 0x15, 0x52, 0xD1, 0xF0,
        0x24, 0x33, 0x62, 0x72, 0x82, 0x09, 0x0A, 0x16, 0x17, 0x18, 0x19, 0x1A, 0x25, 0x26, 0x27, 0x28,
        0x29, 0x2A, 0x34, 0x35, 0x36, 0x37, 0x38, 0x39, 0x3A, 0x43, 0x44, 0x45, 0x46, 0x47, 0x48, 0x49,
        0x4A, 0x53, 0x54, 0x55, 0x56, 0x57, 0x58, 0x59, 0x5A, 0x63, 0x64, 0x65, 0x66, 0x67, 0x68, 0x69,
        0x6A, 0x73, 0x74, 0x75, 0x76, 0x77, 0x78, 0x79, 0x7A, 0x83, 0x84, 0x85, 0x86, 0x87, 0x88, 0x89,
        0x8A, 0x92, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99, 0x9A, 0xA2, 0xA3, 0xA4, 0xA5, 0xA6, 0xA7,
        0xA8, 0xA9, 0xAA, 0xB2, 0xB3, 0xB4, 0xB5, 0xB6, 0xB7, 0xB8, 0xB9, 0xBA, 0xC2, 0xC3, 0xC4, 0xC5,
        0xC6, 0xC7, 0xC8, 0xC9, 0xCA, 0xD2, 0xD3, 0xD4, 0xD5, 0xD6, 0xD7, 0xD8, 0xD9, 0xDA, 0xE1, 0xE2,
        0xE3, 0xE4, 0xE5, 0xE6, 0xE7, 0xE8, 0xE9, 0xEA, 0xF1, 0xF2, 0xF3, 0xF4, 0xF5, 0xF6, 0xF7, 0xF8,
        0xF9, 0xFA,
    ],
    &[
        0, 2, 1, 2, 4, 4, 3, 4, 7, 5, 4, 4, 0, 1, 2, 119,
        0x00, 0x01, 0x02, 0x03, 0x11, 0x04, 0x05, 0x21, 0x31, 0x06, 0x12, 0x41, 0x51, 0x07, 0x61, 0x71,
        0x13, 0x22, 0x32, 0x81, 0x08, 0x14, 0x42, 0x91, 0xA1, 0xB1, 0xC1, 0x09, 0x23, 0x33, 0x52, 0xF0,
        0x15, 0x62, 0x72, 0xD1, 0x0A, 0x16, 0x24, 0x34, 0xE1, 0x25, 0xF1, 0x17, 0x18, 0x19, 0x1A, 0x26,
        0x27, 0x28, 0x29, 0x2A, 0x35, 0x36, 0x37, 0x38, 0x39, 0x3A, 0x43, 0x44, 0x45, 0x46, 0x47, 0x48,
        0x49, 0x4A, 0x53, 0x54, 0x55, 0x56, 0x57, 0x58, 0x59, 0x5A, 0x63, 0x64, 0x65, 0x66, 0x67, 0x68,
        0x69, 0x6A, 0x73, 0x74, 0x75, 0x76, 0x77, 0x78, 0x79, 0x7A, 0x82, 0x83, 0x84, 0x85, 0x86, 0x87,
        0x88, 0x89, 0x8A, 0x92, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99, 0x9A, 0xA2, 0xA3, 0xA4, 0xA5,
        0xA6, 0xA7, 0xA8, 0xA9, 0xAA, 0xB2, 0xB3, 0xB4, 0xB5, 0xB6, 0xB7, 0xB8, 0xB9, 0xBA, 0xC2, 0xC3,
        0xC4, 0xC5, 0xC6, 0xC7, 0xC8, 0xC9, 0xCA, 0xD2, 0xD3, 0xD4, 0xD5, 0xD6, 0xD7, 0xD8, 0xD9, 0xDA,
        0xE2, 0xE3, 0xE4, 0xE5, 0xE6, 0xE7, 0xE8, 0xE9, 0xEA, 0xF2, 0xF3, 0xF4, 0xF5, 0xF6, 0xF7, 0xF8,
        0xF9, 0xFA,
    ],
];
