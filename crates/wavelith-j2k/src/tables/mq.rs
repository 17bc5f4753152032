//! The MQ coder's states (T.800 Annex C) and the contexts of the coding passes (Annex D).

/// One row of Table C.2. MPS and LPS are the more and the less probable symbol.
#[derive(Clone, Copy, Debug)]
pub struct State {
    /// The probability of the LPS.
    pub qe: u16,
    /// The state after an MPS that renormalises.
    pub after_mps: u8,
    /// The state after an LPS.
    pub after_lps: u8,
    /// Whether an LPS makes the symbols change places.
    pub swaps: bool,
}

/// Table C.2.
pub const STATES: [State; 47] = {
    const QE: [u16; 47] = [
        0x5601, 0x3401, 0x1801, 0x0AC1, 0x0521, 0x0221, 0x5601, 0x5401, 0x4801, 0x3801, 0x3001, 0x2401,
        0x1C01, 0x1601, 0x5601, 0x5401, 0x5101, 0x4801, 0x3801, 0x3401, 0x3001, 0x2801, 0x2401, 0x2201,
        0x1C01, 0x1801, 0x1601, 0x1401, 0x1201, 0x1101, 0x0AC1, 0x09C1, 0x08A1, 0x0521, 0x0441, 0x02A1,
        0x0221, 0x0141, 0x0111, 0x0085, 0x0049, 0x0025, 0x0015, 0x0009, 0x0005, 0x0001, 0x5601,
    ];
    const AFTER_MPS: [u8; 47] = [
        1, 2, 3, 4, 5, 38, 7, 8, 9, 10, 11, 12, 13, 29, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27,
        28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 45, 46,
    ];
    const AFTER_LPS: [u8; 47] = [
        1, 6, 9, 12, 29, 33, 6, 14, 14, 14, 17, 18, 20, 21, 14, 14, 15, 16, 17, 18, 19, 19, 20, 21, 22, 23,
        24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 46,
    ];
    let mut states = [State { qe: 0, after_mps: 0, after_lps: 0, swaps: false }; 47];
    let mut at = 0;
    while at < states.len() {
        let swaps = matches!(at, 0 | 6 | 14);
        states[at] = State { qe: QE[at], after_mps: AFTER_MPS[at], after_lps: AFTER_LPS[at], swaps };
        at += 1;
    }
    states
};

/// The context of a first refinement with no significant neighbour. Contexts 0 to 8 code
/// significance and 9 to 13 signs.
pub const REFINE_ALONE: usize = 14;
/// The context of a first refinement with a significant neighbour.
pub const REFINE_BESIDE: usize = 15;
/// The context of later refinements.
pub const REFINE_AGAIN: usize = 16;
/// The context of a column in run-length mode.
pub const RUN: usize = 17;
/// The context whose symbols are equally likely.
pub const UNIFORM: usize = 18;
/// The number of contexts.
pub const CONTEXTS: usize = 19;

/// The four uniform decisions that end a cleanup pass under the segmentation style (D.5).
pub const SEGMENTATION_SYMBOL: u32 = 0b1010;

/// The state in which a context starts, with an MPS of 0 (Table D.7).
pub const fn initial_state(context: usize) -> usize {
    match context {
        0 => 4,
        RUN => 3,
        UNIFORM => 46,
        _ => 0,
    }
}

/// Table D.1, from the counts of significant neighbours. `band` is 0 for LL, 1 for HL, 2 for LH, 3 for HH.
pub const fn significance_context(band: usize, horizontal: u32, vertical: u32, diagonal: u32) -> u8 {
    if band == 3 {
        return match (diagonal, horizontal + vertical) {
            (3.., _) => 8,
            (2, 1..) => 7,
            (_, straight) => (3 * diagonal + if straight < 2 { straight } else { 2 }) as u8,
        };
    }
    let (along, across) = if band == 1 { (vertical, horizontal) } else { (horizontal, vertical) };
    match (along, across, diagonal) {
        (2.., _, _) => 8,
        (1, 1.., _) => 7,
        (1, 0, 1..) => 6,
        (1, 0, 0) => 5,
        (0, 2.., _) => 4,
        (0, 1, _) => 3,
        (0, 0, 2..) => 2,
        (0, 0, _) => diagonal as u8,
    }
}

/// Tables D.2 and D.3, from the sums of the neighbours' signs (1, -1, or 0 if insignificant): the
/// context, and whether the sign is the opposite of the decision.
pub const fn sign_context(horizontal: i32, vertical: i32) -> (u8, bool) {
    let flip = horizontal < 0 || (horizontal == 0 && vertical < 0);
    let vertical = if flip { -vertical.signum() } else { vertical.signum() };
    ((if horizontal == 0 { 9 } else { 12 } + vertical) as u8, flip)
}

/// With bypass, the passes before the first raw one (Table D.9).
pub const PASSES_BEFORE_RAW: u32 = 10;
