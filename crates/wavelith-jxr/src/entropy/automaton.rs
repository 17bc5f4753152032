//! The run-level code of a block's 15 coefficients (DECODE_BLOCK), as a state machine.
//!
//! [`Codes::step`] is the plain procedure. One step reads as much as fits in a few bits of a coefficient's
//! index, sign and magnitude and of the zeros before the next one. The state holds the place in the
//! block, so a step is a function of the state and those bits, and can be looked up.

use std::sync::OnceLock;

use super::codes::{ABS_LEVEL_INDEX, FIRST_INDEX, INDEX, LAST_INDEX, RUN_INDEX, read_level, tabulate};
use crate::bits::Bits;

/// Enough for the longest index with its sign.
pub const STEP_BITS: u32 = 9;
/// The places of a block are 1 to this.
pub const LAST_PLACE: usize = 15;

/// Symbols are counted in a histogram. Its rows are the symbols of FIRST_INDEX, those of INDEX in
/// both contexts, and those of the last two places by the context of their magnitude.
pub const INDEX_ROW: usize = 12;
pub const LAST_ROW: usize = 24;
pub const ROWS: usize = LAST_ROW + 2;
/// The columns are the symbols of ABS_LEVEL_INDEX, and this one for none.
pub const NO_LEVEL: usize = 7;
pub const COLUMNS: usize = 8;
/// The cells for steps without a symbol, and for runs that leave the block.
pub const UNCOUNTED: usize = ROWS * COLUMNS;
pub const OVERFLOW: usize = UNCOUNTED + 1;
/// Which code of ABS_LEVEL_INDEX each row uses: the second if no zero has come and none follows.
pub const LEVEL_CONTEXTS: [usize; ROWS] =
    [0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1];

/// What comes after a coefficient: the upper bits of its index.
const END: usize = 0;
const ADJACENT: usize = 1;

/// What the index of a coefficient says.
#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// Whether zeros come before it. Only a block's first coefficient can say so.
    pub zeros_precede: bool,
    /// Whether its magnitude follows its sign.
    pub over_one: bool,
    follows: usize,
    /// In the histogram.
    row: usize,
}

impl Symbol {
    /// A symbol of FIRST_INDEX.
    pub fn first(symbol: usize) -> Self {
        Self { zeros_precede: symbol & 1 == 0, over_one: symbol & 2 != 0, follows: symbol >> 2, row: symbol }
    }

    /// A symbol of INDEX, or of the code of one of the last two places.
    pub fn later(symbol: usize, unbroken: bool, is_last: bool) -> Self {
        let context = usize::from(unbroken);
        let row = if is_last { LAST_ROW + (context & symbol >> 1) } else { INDEX_ROW + 6 * context + symbol };
        Self { zeros_precede: false, over_one: symbol & 1 != 0, follows: symbol >> 1, row }
    }

    /// Whether the block has another coefficient.
    pub fn goes_on(self) -> bool {
        self.follows != END
    }

    /// Whether zeros come before that.
    pub fn zeros_follow(self) -> bool {
        self.follows > ADJACENT
    }

    /// Which code of ABS_LEVEL_INDEX its magnitude has.
    pub fn level_context(self) -> usize {
        LEVEL_CONTEXTS[self.row]
    }
}

/// What to read next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The first coefficient of a block, or the zeros before it, which are coded after it. The
    /// block's places start after `previous`: 0, or 1 or 9 in subsampled chroma.
    First {
        previous: usize,
    },
    FirstZeros {
        previous: usize,
        follows: usize,
    },
    /// A later coefficient, and whether the block has had no zero so far.
    Later {
        place: usize,
        unbroken: bool,
    },
    /// The zeros after a place.
    Zeros {
        previous: usize,
    },
}

/// States numbered below this occur until the first zero, and as many again after it.
const GROUP: usize = 32;
pub const STATES: usize = 2 * GROUP;
const STARTS: [usize; 3] = [0, 1, 9];
const FIRST_ZEROS: usize = STARTS.len();
const UNBROKEN: usize = 16;
const ZEROS: usize = GROUP + 16;

impl State {
    pub const START: Self = Self::First { previous: 0 };

    /// The state's number, which is 0 for [`Self::START`].
    #[inline(always)]
    pub fn number(self) -> u8 {
        let start = |previous: usize| previous.min(STARTS.len() - 1);
        (match self {
            Self::First { previous } => start(previous),
            Self::FirstZeros { previous, follows } => FIRST_ZEROS + STARTS.len() * follows + start(previous),
            Self::Later { place, unbroken } => place + if unbroken { UNBROKEN } else { GROUP },
            Self::Zeros { previous } => ZEROS + previous,
        }) as u8
    }

    fn from_number(number: usize) -> Self {
        let previous = STARTS[number % STARTS.len()];
        match number {
            ..FIRST_ZEROS => Self::First { previous },
            FIRST_ZEROS..UNBROKEN => {
                Self::FirstZeros { previous, follows: (number - FIRST_ZEROS) / STARTS.len() }
            }
            UNBROKEN..ZEROS => Self::Later { place: number % 16, unbroken: number < GROUP },
            _ => Self::Zeros { previous: number % 16 },
        }
    }
}

/// What some bits mean in some state.
#[derive(Clone, Copy, Default)]
#[repr(C, align(4))]
pub struct Step {
    pub len: u8,
    /// The number of the next state.
    pub next: u8,
    /// The cell of the histogram.
    pub cell: u8,
    /// The coefficient's place in the low four bits, which is 0 if that is not known or there is no
    /// coefficient. Above them its value, which is 0 if the step cannot tell it. Then either the step
    /// places the previous step's value and is `UNCOUNTED`, or it ends with the sign and the
    /// magnitude follows.
    pub coefficient: i8,
}

/// The greatest magnitude that a step can hold.
const MAX_LEVEL: i32 = 7;

/// The steps of one state.
pub type Table = [Step; 1 << STEP_BITS];

/// A choice of one code from each family.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Codes {
    pub first: usize,
    /// By context.
    pub index: [usize; 2],
    pub levels: [usize; 2],
}

impl Codes {
    /// The table of each state. A group is made when it is first needed, and depends on only some choices.
    pub fn tables(self) -> impl Iterator<Item = &'static Table> {
        static OPENING: [OnceLock<Vec<Table>>; 5 * 4 * 4] = [const { OnceLock::new() }; _];
        static REST: [OnceLock<Vec<Table>>; 4 * 2] = [const { OnceLock::new() }; _];
        let group = |first: usize| {
            (first..first + GROUP).map(|state| self.table(State::from_number(state))).collect()
        };
        let opening = &OPENING[(self.first * 4 + self.index[1]) * 4 + self.levels[0] * 2 + self.levels[1]];
        let rest = &REST[self.index[0] * 2 + self.levels[0]];
        opening.get_or_init(|| group(0)).iter().chain(rest.get_or_init(|| group(GROUP)))
    }

    fn table(self, state: State) -> Table {
        let read = |bits: &mut Bits| {
            let mut reader = Attempt { bits: *bits, gave_up: false };
            let step = self.step(state, &mut reader);
            // A step that leaves something for later has looked at all the bits.
            let len = reader.bits.position() as u8;
            bits.read(if reader.gave_up { STEP_BITS } else { len.into() });
            Step { len, ..step }
        };
        tabulate(read, |step, _| step)
    }

    /// A step without its length.
    fn step(self, state: State, reader: &mut Attempt) -> Step {
        let step = |place: usize, value: i32, next: State, cell: usize| Step {
            len: 0,
            next: next.number(),
            cell: cell as u8,
            coefficient: (value << 4) as i8 | place as i8,
        };
        let (place, (value, cell), follows, unbroken) = match state {
            State::First { previous } => {
                let symbol = Symbol::first(FIRST_INDEX.codes[self.first].read(&mut reader.bits));
                let (value, cell) = self.read_value(reader, symbol);
                let (unbroken, follows) = (!symbol.zeros_precede, symbol.follows);
                match if unbroken { Some(previous + 1) } else { reader.after_zeros(previous) } {
                    Some(place) => (place, (value, cell), follows, unbroken),
                    None => return step(0, value, State::FirstZeros { previous, follows }, cell),
                }
            }
            State::FirstZeros { previous, follows } => {
                (reader.after_zeros(previous).unwrap_or_default(), (0, UNCOUNTED), follows, false)
            }
            State::Later { place, unbroken } => {
                let (context, last) = (usize::from(unbroken), place.checked_sub(LAST_PLACE - 1));
                let code = last.map_or(&INDEX.codes[self.index[context]], |last| &LAST_INDEX[last]);
                let symbol = Symbol::later(code.read(&mut reader.bits), unbroken, last.is_some());
                (place, self.read_value(reader, symbol), symbol.follows, unbroken)
            }
            State::Zeros { previous } => {
                return match reader.after_zeros(previous) {
                    Some(place @ ..=LAST_PLACE) => {
                        step(0, 1, State::Later { place, unbroken: false }, UNCOUNTED)
                    }
                    _ => step(0, 1, State::START, OVERFLOW),
                };
            }
        };
        if place > LAST_PLACE {
            return step(0, 1, State::START, OVERFLOW);
        }
        // What leaves the block is a step of its own, so that damage reads alike with steps of any length.
        let next = match follows {
            END => State::START,
            ADJACENT if place < LAST_PLACE => State::Later { place: place + 1, unbroken },
            _ => reader
                .attempt(|bits| Some(place_after_zeros(bits, place)).filter(|&next| next <= LAST_PLACE))
                .map_or(State::Zeros { previous: place }, |place| State::Later { place, unbroken: false }),
        };
        step(place, value, next, cell)
    }

    /// Reads a sign and, if it fits, a magnitude. Returns the value, or 0, and the cell of the histogram.
    fn read_value(self, reader: &mut Attempt, symbol: Symbol) -> (i32, usize) {
        let sign = if reader.bits.flag() { -1 } else { 1 };
        let read = |bits: &mut Bits| {
            let column = ABS_LEVEL_INDEX.codes[self.levels[symbol.level_context()]].read(bits);
            Some((read_level(bits, column), column)).filter(|&(level, _)| level <= MAX_LEVEL)
        };
        let (level, column) =
            if symbol.over_one { reader.attempt(read).unwrap_or((0, NO_LEVEL)) } else { (1, NO_LEVEL) };
        (sign * level, symbol.row * COLUMNS + column)
    }
}

/// Reads a step's parts in turn for as long as they fit.
struct Attempt<'a> {
    bits: Bits<'a>,
    gave_up: bool,
}

impl Attempt<'_> {
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Bits) -> Option<T>) -> Option<T> {
        let mut ahead = self.bits;
        let result = read(&mut ahead).filter(|_| !self.gave_up && ahead.position() <= STEP_BITS.into());
        self.gave_up = result.is_none();
        self.bits = if self.gave_up { self.bits } else { ahead };
        result
    }

    fn after_zeros(&mut self, previous: usize) -> Option<usize> {
        self.attempt(|bits| Some(place_after_zeros(bits, previous)))
    }
}

/// Reads a run of zeros, and returns the place after it.
pub fn place_after_zeros(bits: &mut Bits, previous: usize) -> usize {
    previous + 1 + read_run(bits, (LAST_PLACE - 1).saturating_sub(previous))
}

/// Reads a run of 1 to `most` zeros (DECODE_RUN). Damaged data can give more.
fn read_run(bits: &mut Bits, most: usize) -> usize {
    let ranges = match most {
        0..5 => return (1..most).find(|_| bits.flag()).unwrap_or(most.max(1)),
        5..7 => [(1, 0), (2, 0), (3, 0), (4, 0), (5, 1)],
        7..11 => [(1, 0), (2, 0), (3, 1), (5, 1), (7, 2)],
        _ => [(1, 0), (2, 0), (3, 1), (5, 1), (7, 3)],
    };
    let (base, len) = ranges[RUN_INDEX.read(bits)];
    base + bits.read(len) as usize
}
