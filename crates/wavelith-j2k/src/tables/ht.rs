//! The codes of the HT cleanup pass (T.814 clause 7.3 and Annex C).
//!
//! A quad's samples are bits 0 to 3 of its patterns: top left, bottom left, top right, bottom right.
//! All codewords are read from their least significant bit.

use super::ht_codewords::{FIRST_ROW, LATER_ROWS};

/// The MEL coder's exponent in each state: a full run has `1 << exponent` events.
pub const MEL_EXPONENTS: [u8; 13] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5];

/// The most bits in a quad's codeword.
pub const CODEWORD_BITS: usize = 7;

/// What a quad's CxtVLC codeword says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuadCode {
    /// The significant samples.
    pub rho: u8,
    /// Whether the quad has a U-VLC codeword. If not, its residual `u` is 0.
    pub u_off: bool,
    /// The samples whose top magnitude bit is known.
    pub e_k: u8,
    /// The samples whose top magnitude bit is known to be 1.
    pub e_1: u8,
    /// The bits in the codeword.
    pub len: u8,
}

/// The code for each `context << 7 | next seven bits`, in a block's first row of quads or in the others.
pub const fn quad_codes(first_row: bool) -> [QuadCode; 8 << CODEWORD_BITS] {
    const fn digit(entry: u32, index: u32) -> u8 {
        (entry >> (4 * index) & 0xF) as u8
    }
    let entries: &[u32] = if first_row { &FIRST_ROW } else { &LATER_ROWS };
    let mut codes = [QuadCode { rho: 0, u_off: false, e_k: 0, e_1: 0, len: 0 }; 8 << CODEWORD_BITS];
    let mut at = 0;
    while at < entries.len() {
        let entry = entries[at];
        let (rho, u_off, e_k, e_1) =
            (digit(entry, 6), digit(entry, 5) != 0, digit(entry, 4), digit(entry, 3));
        let code = QuadCode { rho, u_off, e_k, e_1, len: digit(entry, 0) };
        let mut bits = (entry >> 4 & 0xFF) as usize;
        while bits < 1 << CODEWORD_BITS {
            codes[(digit(entry, 7) as usize) << CODEWORD_BITS | bits] = code;
            bits += 1 << code.len;
        }
        at += 1;
    }
    codes
}

/// The U-VLC codewords of a pair of quads: both prefixes, then the first suffix, then the second.
///
/// A residual is its base plus its suffix. Extensions are left out: they follow only residuals above 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PairResiduals {
    /// The bits in both prefixes, at most 6.
    pub prefix_len: u8,
    /// The bits in each quad's suffix, at most 5.
    pub suffix_len: [u8; 2],
    /// Each quad's residual without its suffix.
    pub base: [u8; 2],
}

/// Reads a pair's prefixes from the next six `bits` (clause 7.3.6).
///
/// Where both quads have `u_off` in a block's first row, a MEL event comes first: pass it as
/// `first_row_event`. Pass `None` in later rows.
pub const fn pair_residuals(u_off: [bool; 2], first_row_event: Option<bool>, bits: u32) -> PairResiduals {
    /// Table 3: the prefix's length, its value, and the length of its suffix.
    const fn prefix(present: bool, bits: u32) -> (u8, u8, u8) {
        match (present, bits.trailing_zeros()) {
            (false, _) => (0, 0, 0),
            (true, 0) => (1, 1, 0),
            (true, 1) => (2, 2, 0),
            (true, 2) => (3, 3, 1),
            (true, _) => (3, 5, 5),
        }
    }
    let first = prefix(u_off[0], bits);
    let bits = bits >> first.0;
    let (second, bias) = match (u_off, first_row_event) {
        ([true, true], Some(true)) => (prefix(true, bits), 2),
        ([true, true], Some(false)) if first.1 > 2 => ((1, 1 + (bits & 1) as u8, 0), 0),
        _ => (prefix(u_off[1], bits), 0),
    };
    PairResiduals {
        prefix_len: first.0 + second.0,
        suffix_len: [first.2, second.2],
        base: [first.1 + bias, second.1 + bias],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_context_has_a_complete_prefix_code() {
        for (first_row, entries) in [(true, &FIRST_ROW[..]), (false, &LATER_ROWS[..])] {
            let covered: usize =
                entries.iter().map(|entry| 1 << (CODEWORD_BITS as u32 - (entry & 0xF))).sum();
            assert_eq!(covered, 8 << CODEWORD_BITS);
            for code in quad_codes(first_row) {
                assert!(code.len > 0 && code.e_k & !code.rho == 0 && code.e_1 & !code.e_k == 0, "{code:?}");
                assert!(code.u_off || code.e_k == 0, "{code:?}");
            }
        }
    }
}
