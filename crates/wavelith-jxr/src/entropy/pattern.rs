//! Which blocks of a macroblock have run-level coded highpass coefficients (MB_CBPHP).
//!
//! A pattern has a bit for each block: quadrant by quadrant, or row by row in subsampled chroma.

use std::sync::LazyLock;

use super::codes::{Adaptive, NUM_BLKCBPHP_YUV, NUM_CBPHP, NUM_CH_BLK, ONE_OF_THREE, REF_CBPHP1, tabulate};
use crate::bits::Bits;
use crate::header::{Format, MAX_CHANNELS, Plane};

/// Flags, and the length of their code, for each pattern of `LOOKUP_BITS` bits.
pub type Lookup = [[u8; 2]; 1 << LOOKUP_BITS];
const LOOKUP_BITS: u32 = 6;
/// Each balance starts this far from zero.
pub const PATTERN_BALANCE: i32 = 4;

/// The flags that follow the adaptive symbols of MB_CBPHP.
#[derive(Debug)]
pub struct Tables {
    /// Four flags, by the number that are set.
    pub flags: [Lookup; 5],
    /// A quadrant's four flags and one each for U and V, by NUM_BLKCBPHP.
    pub quadrant: [Lookup; 9],
    /// The flags of U or V in a quadrant, by that channel's flag.
    pub chroma_444: [Lookup; 2],
    /// The same for 4:2:2.
    pub chroma_422: [Lookup; 2],
}

/// The look-ups of MB_CBPHP.
pub static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    fn lookups<const N: usize>(read: fn(&mut Bits, usize) -> u8) -> [Lookup; N] {
        std::array::from_fn(|given| tabulate(|bits| read(bits, given), |flags, len| [flags, len]))
    }
    Tables {
        flags: lookups(read_flags),
        quadrant: lookups(read_quadrant),
        chroma_444: lookups(|bits, flag| {
            let count = if flag == 0 { 0 } else { NUM_CH_BLK.read(bits) + 1 };
            read_flags(bits, count)
        }),
        chroma_422: lookups(|bits, flag| if flag == 0 { 0 } else { [1, 4, 5][ONE_OF_THREE.read(bits)] }),
    }
});

/// Reads four flags of which `count` are set (REFINE_CBPHP).
fn read_flags(bits: &mut Bits, count: usize) -> u8 {
    match count {
        0 => 0,
        1 => 1 << bits.read(2),
        2 => [3, 5, 6, 9, 10, 12][REF_CBPHP1.read(bits)],
        3 => 15 ^ 1 << bits.read(2),
        _ => 15,
    }
}

fn read_quadrant(bits: &mut Bits, symbol: usize) -> u8 {
    const CLASSES: [&[u8]; 6] = [&[0], &[1, 2, 4, 8], &[3, 12], &[5, 6, 9, 10], &[7, 11, 13, 14], &[15]];
    let chroma = if symbol >= 5 { ONE_OF_THREE.read(bits) as u8 + 1 } else { 0 };
    let class = CLASSES[match symbol {
        0..5 => symbol + 1,
        5..8 => symbol - 5,
        _ => 3 + ONE_OF_THREE.read(bits),
    }];
    chroma << 4 | class[bits.read(class.len().ilog2()) as usize]
}

#[inline(always)]
fn look_up(table: &Lookup, bits: &mut Bits) -> u32 {
    let [flags, len] = table[bits.peek(LOOKUP_BITS)];
    bits.skip(len.into());
    flags.into()
}

pub struct Patterns {
    format: Format,
    channels: usize,
    tables: &'static Tables,
    quadrants: Adaptive<5>,
    blocks: Adaptive<5>,
    blocks_yuv: Adaptive<9>,
    /// For luma and for chroma: balances that sink while few blocks are coded, and while most are.
    balances: [[i32; 2]; 2],
    started: [bool; 2],
    /// Each channel of the macroblock at hand.
    pub current: [u16; MAX_CHANNELS],
    /// The same for the first macroblock of the latest row.
    row_start: [u16; MAX_CHANNELS],
}

impl Patterns {
    pub fn new(plane: &Plane) -> Self {
        Self {
            format: plane.format,
            channels: plane.channels,
            tables: &TABLES,
            quadrants: Adaptive::new(&NUM_CBPHP),
            blocks: Adaptive::new(&NUM_CBPHP),
            blocks_yuv: Adaptive::new(&NUM_BLKCBPHP_YUV),
            balances: [[-PATTERN_BALANCE, PATTERN_BALANCE]; 2],
            started: [false; 2],
            current: [0; MAX_CHANNELS],
            // The first macroblock of a tile is predicted from a coded block.
            row_start: [u16::MAX; MAX_CHANNELS],
        }
    }

    #[inline(always)]
    pub fn adapt(&mut self) {
        self.quadrants.adapt();
        self.blocks.adapt();
        self.blocks_yuv.adapt();
    }

    #[inline(always)]
    pub fn read(&mut self, bits: &mut Bits, starts_row: bool) {
        let mut joint = [0; 3];
        for channel in 0..self.channels {
            if channel == 0 || !self.format.is_yuv() {
                joint = self.read_differences(bits);
            }
            self.predict(channel, joint[if self.format.is_yuv() { channel } else { 0 }], starts_row);
        }
        if starts_row {
            self.row_start = self.current;
        }
    }

    /// Reads the patterns, less their prediction, of one channel or of all three of YUV.
    #[inline(always)]
    fn read_differences(&mut self, bits: &mut Bits) -> [u32; 3] {
        let (tables, mut differences) = (self.tables, [0; 3]);
        let mut quadrants = look_up(&tables.flags[self.quadrants.read(bits)], bits);
        while quadrants != 0 {
            let quadrant = quadrants.trailing_zeros();
            quadrants &= quadrants - 1;
            let symbol =
                if self.format.is_yuv() { self.blocks_yuv.read(bits) } else { self.blocks.read(bits) };
            let flags = look_up(&tables.quadrant[symbol], bits);
            differences[0] |= (flags & 15) << (4 * quadrant);
            for (channel, difference) in differences[1..].iter_mut().enumerate() {
                let flag = flags >> (4 + channel) & 1;
                *difference |= match self.format {
                    Format::Yuv444 => look_up(&tables.chroma_444[flag as usize], bits) << (4 * quadrant),
                    Format::Yuv422 => {
                        look_up(&tables.chroma_422[flag as usize], bits) << (quadrant + (quadrant & 2))
                    }
                    _ => flag << quadrant,
                };
            }
        }
        differences
    }

    #[inline(always)]
    fn predict(&mut self, channel: usize, difference: u32, starts_row: bool) {
        let subsampling = self.format.subsampling(channel);
        let halvings = subsampling[0] + subsampling[1];
        let all = (1 << (16 >> halvings)) - 1;
        let [sparse, dense] = &mut self.balances[usize::from(channel > 0)];
        // The balances have no say before their first change.
        let balanced = !std::mem::replace(&mut self.started[usize::from(channel > 0)], true);
        let pattern = if !balanced && *sparse < 0 && *sparse < *dense {
            difference
        } else if !balanced && (*sparse < 0 || *dense < 0) {
            difference ^ all
        } else {
            // Each block is predicted from the one to its left or above it.
            let (top_right, bottom_left) = [(5, 10), (1, 6), (1, 2)][halvings];
            let neighbour = if starts_row {
                self.row_start[channel] >> bottom_left
            } else {
                self.current[channel] >> top_right
            };
            let chain: &[(u32, u32)] = if halvings == 0 {
                &[(0x1, 1), (0x2, 3), (0x10, 1), (0x33, 2), (0xcc, 6), (0x3300, 2)]
            } else {
                &[(0x1, 1), (0x3, 2), (0xc, 2), (0x30, 2)]
            };
            let first = difference ^ u32::from(neighbour & 1);
            all & chain.iter().fold(first, |pattern, (from, shift)| pattern ^ (pattern & from) << shift)
        };
        let coded = (pattern.count_ones() << halvings) as i32;
        *sparse = (*sparse + coded - 3).clamp(-16, 15);
        *dense = (*dense + 16 - coded - 3).clamp(-16, 15);
        self.current[channel] = pattern as u16;
    }
}
