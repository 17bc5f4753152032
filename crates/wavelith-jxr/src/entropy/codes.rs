//! The standard's variable-length codes, and the rule that switches between them.

use crate::bits::Bits;

/// A prefix code of up to 8 bits: for each byte, the symbol that it starts with and its length.
#[derive(Debug)]
pub struct Code(pub [[u8; 2]; 256]);

impl Code {
    /// Takes the code words of the symbols 0, 1, ..., separated by spaces.
    const fn new(words: &str) -> Self {
        let (text, mut table) = (words.as_bytes(), [[0; 2]; 256]);
        let (mut at, mut symbol, mut word, mut len) = (0, 0, 0, 0);
        while at <= text.len() {
            if at < text.len() && text[at] != b' ' {
                (word, len) = (word << 1 | (text[at] - b'0') as usize, len + 1);
            } else {
                let mut byte = word << (8 - len);
                while byte < (word + 1) << (8 - len) {
                    table[byte] = [symbol, len];
                    byte += 1;
                }
                (symbol, word, len) = (symbol + 1, 0, 0);
            }
            at += 1;
        }
        Self(table)
    }

    /// Reads a symbol.
    #[inline(always)]
    pub fn read(&self, bits: &mut Bits) -> usize {
        bits.refill();
        let [symbol, len] = self.0[bits.peek(8)];
        bits.skip(len.into());
        symbol.into()
    }
}

/// Alternative codes for `N` symbols.
#[derive(Debug)]
pub struct Family<const N: usize> {
    /// A decoder moves from one to the next.
    pub codes: &'static [Code],
    /// For each code but the last, how much each symbol speaks for the next code.
    pub gains: &'static [[i32; N]],
}

impl<const N: usize> Family<N> {
    /// The code with which a tile starts.
    pub fn first_choice(&self) -> usize {
        usize::from(self.codes.len() > 2)
    }
}

/// A block's first coefficient: 1 if no zeros precede it, 2 if it is over one, and 4 if another
/// follows at once or 8 if one follows after zeros.
pub static FIRST_INDEX: Family<12> = Family {
    codes: &[
        Code::new("00001 000001 0000000 0000001 00100 010 00101 1 00110 0001 00111 011"),
        Code::new("0010 00010 000000 000001 0011 010 00011 11 011 100 00001 101"),
        Code::new("11 001 0000000 0000001 00001 010 0000010 011 100 101 0000011 0001"),
        Code::new("001 11 0000000 00001 00010 010 0000001 011 00011 100 000001 101"),
        Code::new("010 1 0000001 0001 0000010 011 00000000 0010 0000011 0011 00000001 00001"),
    ],
    gains: &[
        [1, 1, 1, 1, 1, 0, 0, -1, 2, 1, 0, 0],
        [2, 2, -1, -1, -1, 0, -2, -1, 0, 0, -2, -1],
        [-1, 1, 0, 2, 0, 0, 0, 0, -2, 0, 1, 1],
        [0, 1, 0, 1, -2, 0, -1, -1, -2, -1, -2, -2],
    ],
};

/// A later coefficient: like [`FIRST_INDEX`] without the lowest bit.
pub static INDEX: Family<6> = Family {
    codes: &[
        Code::new("1 00000 001 00001 01 0001"),
        Code::new("01 0000 10 0001 11 001"),
        Code::new("0000 0001 01 10 11 001"),
        Code::new("00000 00001 01 1 0001 001"),
    ],
    gains: &[[-1, 1, 1, 1, 0, 1], [-2, 0, 0, 2, 0, 0], [-1, -1, 0, 1, -2, 0]],
};

/// What replaces [`INDEX`] at the last two places of a block.
pub static LAST_INDEX: [Code; 2] = [Code::new("0 110 10 111"), Code::new("0 1")];

/// The range of a magnitude that is over one.
pub static ABS_LEVEL_INDEX: Family<7> = Family {
    codes: &[Code::new("01 10 11 001 0001 00000 00001"), Code::new("1 01 001 0001 00001 000000 000001")],
    gains: &[[1, 0, -1, -1, -1, -1, -1]],
};

/// How many of four flags are set: NUM_CBPHP, and NUM_BLKCBPHP for a channel on its own.
pub static NUM_CBPHP: Family<5> = Family {
    codes: &[Code::new("1 01 001 0000 0001"), Code::new("1 000 001 010 011")],
    gains: &[[0, -1, 0, 1, 1]],
};

/// NUM_BLKCBPHP for luma together with chroma.
pub static NUM_BLKCBPHP_YUV: Family<9> = Family {
    codes: &[
        Code::new("010 00000 0010 00001 00010 1 011 00011 0011"),
        Code::new("1 001 010 0001 000001 011 00001 0000000 0000001"),
    ],
    gains: &[[2, 2, 1, 1, -1, -2, -2, -2, -3]],
};

/// Which of Y, U and V have more than plain bits in their DC value.
pub static VAL_DC_YUV: Code = Code::new("10 001 00001 0001 11 010 00000 011");
/// Which of them have run-level coded lowpass coefficients.
pub static CBPLP_YUV444: Code = Code::new("0 100 1010 1011 1100 1101 1110 1111");
/// The same with one flag for U and V.
pub static CBPLP_SUBSAMPLED: Code = Code::new("0 10 110 111");
/// CHR_CBPHP, VAL_INC and CBPHP_CH_BLK.
pub static ONE_OF_THREE: Code = Code::new("1 01 00");
pub static NUM_CH_BLK: Code = Code::new("1 01 000 001");
/// Which two of four flags are set.
pub static REF_CBPHP1: Code = Code::new("00 01 100 101 110 111");
pub static RUN_INDEX: Code = Code::new("1 01 001 0000 0001");

/// The symbol of ABS_LEVEL_INDEX after which the level's length is spelled out.
pub const LEVEL_ESCAPE: usize = 6;
/// For the other symbols, the least magnitude and the number of bits that add to it.
pub const LEVEL_RANGES: [(u32, u32); LEVEL_ESCAPE] = [(2, 0), (3, 0), (4, 1), (6, 2), (10, 2), (14, 2)];

/// Reads the rest of a magnitude, which is at least 2, after its ABS_LEVEL_INDEX.
#[inline(always)]
pub fn read_level(bits: &mut Bits, symbol: usize) -> i32 {
    let (base, len) = LEVEL_RANGES.get(symbol).copied().unwrap_or_else(
        #[inline(always)]
        || {
            let mut len = 4 + bits.read(4);
            if len == 19 {
                len += bits.read(2);
                if len == 22 {
                    len += bits.read(3);
                }
            }
            (2 + (1 << len), len)
        },
    );
    (base + bits.read(len)) as i32
}

/// More evidence than this changes a code.
pub const THRESHOLD: i32 = 8;
/// No more than this is remembered.
pub const MOST_EVIDENCE: i32 = 64;

/// The choice of one code of a family, which follows the symbols that were read.
pub struct Adaptive<const N: usize> {
    family: &'static Family<N>,
    pub choice: usize,
    /// The evidence for the present code over the one before, and for the next over the present.
    evidence: [i32; 2],
    /// How often each symbol came since the last adaptation.
    pub counts: [i32; N],
}

impl<const N: usize> Adaptive<N> {
    pub fn new(family: &'static Family<N>) -> Self {
        Self { family, choice: family.first_choice(), evidence: [0; 2], counts: [0; N] }
    }

    #[inline(always)]
    pub fn read(&mut self, bits: &mut Bits) -> usize {
        let symbol = self.family.codes[self.choice].read(bits);
        self.counts[symbol] += 1;
        symbol
    }

    #[inline(always)]
    pub fn adapt(&mut self) {
        let (gains, counts) = (self.family.gains, std::mem::replace(&mut self.counts, [0; N]));
        let weigh =
            |gains: &[i32; N]| gains.iter().zip(counts).map(|(gain, count)| gain * count).sum::<i32>();
        let lower = self.evidence[0] + weigh(&gains[self.choice.saturating_sub(1)]);
        let upper = self.evidence[1] + weigh(&gains[self.choice.min(gains.len() - 1)]);
        (self.choice, self.evidence) = if lower < -THRESHOLD && self.choice > 0 {
            (self.choice - 1, [0; 2])
        } else if upper > THRESHOLD && self.choice < gains.len() {
            (self.choice + 1, [0; 2])
        } else {
            (self.choice, [lower, upper].map(|evidence| evidence.clamp(-MOST_EVIDENCE, MOST_EVIDENCE)))
        };
    }
}

/// Runs `read` on every pattern of `log2(N)` bits, so that one look-up can replace it. `entry`
/// gets the result and the number of bits that it took. Zeros follow each pattern.
pub fn tabulate<const N: usize, R, T: Copy + Default>(
    read: impl Fn(&mut Bits) -> R,
    entry: impl Fn(R, u8) -> T,
) -> [T; N] {
    let (mut table, mut pattern) = ([T::default(); N], 0);
    while pattern < N {
        let bytes = ((pattern as u128) << (128 - N.ilog2())).to_be_bytes();
        let mut bits = Bits::new(&bytes);
        let result = read(&mut bits);
        let span = (N >> bits.position()).max(1);
        table[pattern..][..span].fill(entry(result, bits.position() as u8));
        pattern += span;
    }
    table
}
