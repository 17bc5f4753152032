//! The run-level code of the 15 coefficients of a block (DECODE_BLOCK): the hottest loop of all.
//!
//! A coefficient takes two look-ups and no branch that is hard to predict, except the one that
//! ends the block. One look-up reads the run of zeros, if there is one. The other reads the index,
//! the sign and, where they fit, the magnitude's bits. The adaptation of the codes costs one
//! increment in a histogram, which is weighed only when the codes may change.

use std::sync::LazyLock;

use super::codes::{
    ABS_LEVEL_INDEX, Adaptive, Code, FIRST_INDEX, INDEX, LAST_INDEX, LEVEL_ESCAPE, RUN_INDEX, read_level,
    tabulate,
};
use crate::bits::Bits;

/// Enough for the longest index and its sign.
const STEP_BITS: u32 = 9;
const STEPS: usize = 1 << STEP_BITS;
/// Enough for the longest run.
const RUN_BITS: u32 = 7;
const LAST_PLACE: usize = 15;

/// What follows a coefficient. Or-ing `ADJACENT` or `UNBROKEN` into the index of a table of runs
/// selects an entry for no run; their lowest bit is the context of the codes.
const AFTER_ZEROS: u8 = 0;
const END: u8 = 1;
const ADJACENT: u8 = 0xfe;
/// Adjacent, and no zero has come in the block so far.
const UNBROKEN: u8 = 0xff;

/// The rows of the histogram: the symbols of FIRST_INDEX, those of INDEX in both contexts, the last
/// two places by the context of their magnitude, and runs that leave the block.
const INDEX_ROW: usize = 12;
const LAST_ROW: usize = 24;
const OVERFLOW_ROW: usize = 31;
/// The columns are the symbols of ABS_LEVEL_INDEX, and this one for none.
const NO_LEVEL: usize = 7;
const COLUMNS: usize = 8;
/// Which code of ABS_LEVEL_INDEX each row uses: the second if no zero has come and none follows.
const LEVEL_CONTEXTS: [usize; LAST_ROW + 2] =
    [0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1];

/// One coefficient.
#[derive(Clone, Copy, Default)]
#[repr(C, align(4))]
struct Step {
    len: u8,
    /// Zero if the magnitude is still to be read; then the sign is the last of the `len` bits.
    value: i8,
    next: u8,
    /// The cell of the histogram.
    cell: u8,
}

/// The zeros before a coefficient.
#[derive(Clone, Copy, Default)]
#[repr(C, align(4))]
struct Run {
    len: u8,
    /// The coefficient's place in the scan.
    place: u8,
    /// Which of the four tables of a [`Later`] goes with that place, times their length.
    table: u16,
}

/// Steps for places up to 13, for 14, for 15, and for places outside the block.
type Later = [Step; 4 * STEPS];

struct Tables {
    /// By the choice of FIRST_INDEX and the two choices of ABS_LEVEL_INDEX.
    first: Vec<[Step; STEPS]>,
    /// By the context, the choice of INDEX and the two choices of ABS_LEVEL_INDEX.
    later: Vec<Later>,
    /// By the place of the previous coefficient.
    runs: [[Run; 256]; 16],
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let levels = |variant: usize| [variant & 1, variant >> 1 & 1];
    let first = (0..4 * FIRST_INDEX.codes.len()).map(|variant| {
        steps(&FIRST_INDEX.codes[variant / 4], levels(variant), |symbol| {
            (symbol >> 1, symbol & 1 != 0, symbol)
        })
    });
    let later = (0..2 * 4 * INDEX.codes.len()).map(|variant| {
        let context = variant / 4 / INDEX.codes.len();
        let table = |code, row: &dyn Fn(usize) -> usize| {
            steps(code, levels(variant), |symbol| (symbol, context == 1, row(symbol)))
        };
        let last_row = |symbol| LAST_ROW + (context & symbol >> 1);
        let tables = [
            table(&INDEX.codes[variant / 4 % INDEX.codes.len()], &|symbol| INDEX_ROW + 6 * context + symbol),
            table(&LAST_INDEX[0], &last_row),
            table(&LAST_INDEX[1], &last_row),
            [Step { len: 0, value: 1, next: END, cell: (OVERFLOW_ROW * COLUMNS) as u8 }; STEPS],
        ];
        std::array::from_fn(|at| tables[at / STEPS][at % STEPS])
    });
    Tables { first: first.collect(), later: later.collect(), runs: std::array::from_fn(runs) }
});

/// Tabulates a coefficient. `meaning` gives, for a symbol of `code`, the matching symbol of INDEX,
/// whether the block has had no zero, and the row of the histogram.
fn steps(code: &Code, levels: [usize; 2], meaning: impl Fn(usize) -> (usize, bool, usize)) -> [Step; STEPS] {
    let read = |bits: &mut Bits| {
        let (index, unbroken, row) = meaning(code.read(bits));
        let next = [END, if unbroken { UNBROKEN } else { ADJACENT }, AFTER_ZEROS][index >> 1];
        let sign = if bits.flag() { -1 } else { 1 };
        if index & 1 == 0 {
            return (sign, next, row * COLUMNS + NO_LEVEL, bits.position());
        }
        let before = bits.position();
        let symbol = ABS_LEVEL_INDEX.codes[levels[usize::from(next == UNBROKEN)]].read(bits);
        let mut ahead = *bits;
        let level = read_level(&mut ahead, symbol);
        if symbol != LEVEL_ESCAPE && ahead.position() <= STEP_BITS.into() {
            *bits = ahead;
            return (sign * level, next, row * COLUMNS + symbol, bits.position());
        }
        (0, next, row * COLUMNS + NO_LEVEL, before)
    };
    tabulate(read, |(value, next, cell, len), _| Step {
        len: len as u8,
        value: value as i8,
        next,
        cell: cell as u8,
    })
}

/// Tabulates the runs that can follow a coefficient at `previous`.
fn runs(previous: usize) -> [Run; 256] {
    let entry = |zeros: usize, len| {
        let place = previous + 1 + zeros;
        let table = place.saturating_sub(LAST_PLACE - 2).min(3) * STEPS;
        Run { len, place: place.min(LAST_PLACE) as u8, table: table as u16 }
    };
    let most = (LAST_PLACE - 1).saturating_sub(previous);
    let coded: [Run; 1 << RUN_BITS] = tabulate(|bits| read_run(bits, most), entry);
    std::array::from_fn(|index| coded.get(index).copied().unwrap_or(entry(0, 0)))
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

/// The tables for the present choices of codes.
struct Chosen {
    first: &'static [Step; STEPS],
    later: [&'static Later; 2],
    runs: &'static [[Run; 256]; 16],
    levels: [&'static Code; 2],
}

impl Chosen {
    fn new(first: &Adaptive<12>, index: &[Adaptive<6>; 2], levels: &[Adaptive<7>; 2]) -> Self {
        let (tables, variant) = (&*TABLES, levels[0].choice + 2 * levels[1].choice);
        let later = |context: usize| {
            &tables.later[4 * (context * INDEX.codes.len() + index[context].choice) + variant]
        };
        Self {
            first: &tables.first[4 * first.choice + variant],
            later: [later(0), later(1)],
            runs: &tables.runs,
            levels: levels.each_ref().map(|level| &ABS_LEVEL_INDEX.codes[level.choice]),
        }
    }
}

/// Reads the blocks of luma or of chroma.
pub struct BlockReader {
    tables: Chosen,
    histogram: [i32; 256],
}

impl BlockReader {
    /// Reads a block whose places start after `previous`, hands each coefficient that is not zero
    /// to `put` with its place, and returns their number.
    #[inline(always)]
    pub fn read(&mut self, bits: &mut Bits, previous: usize, mut put: impl FnMut(usize, i32)) -> u32 {
        let runs = self.tables.runs;
        bits.refill();
        let mut step = &self.tables.first[bits.peek(STEP_BITS)];
        let value = self.value(bits, step);
        // The first coefficient's run comes after it, and the lowest bit of its symbol tells of it.
        let no_run = usize::from(step.cell) / COLUMNS % 2 * usize::from(UNBROKEN);
        let mut run = &runs[previous % 16][bits.peek(RUN_BITS) | no_run];
        bits.skip(run.len.into());
        if usize::from(run.table) == 3 * STEPS {
            self.histogram[OVERFLOW_ROW * COLUMNS] += 1;
        }
        put(usize::from(run.place) % 16, value);
        let mut count = 1;
        while step.next != END {
            bits.ensure(RUN_BITS + STEP_BITS);
            run = &runs[usize::from(run.place) % 16][bits.peek(RUN_BITS) | usize::from(step.next)];
            bits.skip(run.len.into());
            let table = self.tables.later[usize::from(step.next & 1)];
            step = &table[(usize::from(run.table) & (3 * STEPS)) + bits.peek(STEP_BITS)];
            let value = self.value(bits, step);
            put(usize::from(run.place) % 16, value);
            count += 1;
        }
        count
    }

    #[inline(always)]
    fn value(&mut self, bits: &mut Bits, step: &Step) -> i32 {
        if step.value != 0 {
            bits.skip(step.len.into());
            self.histogram[usize::from(step.cell)] += 1;
            return step.value.into();
        }
        std::hint::cold_path();
        let negative = bits.take(step.len.into()) & 1 != 0;
        let symbol = self.tables.levels[usize::from(step.next == UNBROKEN)].read(bits);
        self.histogram[(usize::from(step.cell) - NO_LEVEL + symbol) % 256] += 1;
        let level = read_level(bits, symbol);
        if negative { -level } else { level }
    }
}

/// The adaptive run-level codes of one band.
pub struct BlockCodes {
    /// For luma and for chroma.
    pub readers: [BlockReader; 2],
    first: [Adaptive<12>; 2],
    /// For luma and for chroma, by context.
    index: [[Adaptive<6>; 2]; 2],
    /// By context.
    levels: [Adaptive<7>; 2],
}

impl BlockCodes {
    pub fn new() -> Self {
        let first = [(); 2].map(|()| Adaptive::new(&FIRST_INDEX));
        let index = [(); 2].map(|()| [(); 2].map(|()| Adaptive::new(&INDEX)));
        let levels = [(); 2].map(|()| Adaptive::new(&ABS_LEVEL_INDEX));
        let readers = [0, 1].map(|class| BlockReader {
            tables: Chosen::new(&first[class], &index[class], &levels),
            histogram: [0; 256],
        });
        Self { readers, first, index, levels }
    }

    /// Whether a run has left its block, which only damaged data does.
    #[inline(always)]
    pub fn overflowed(&self) -> bool {
        self.readers.iter().any(|reader| reader.histogram[OVERFLOW_ROW * COLUMNS] != 0)
    }

    #[inline(always)]
    pub fn adapt(&mut self) {
        let mut levels = [[0; COLUMNS]; 2];
        for (class, reader) in self.readers.iter_mut().enumerate() {
            let rows = &mut reader.histogram.as_chunks_mut::<COLUMNS>().0[..LAST_ROW + 2];
            let mut totals = [0; LAST_ROW + 2];
            for ((cells, total), context) in rows.iter().zip(&mut totals).zip(LEVEL_CONTEXTS) {
                *total = cells.iter().sum();
                levels[context] = std::array::from_fn(|symbol| levels[context][symbol] + cells[symbol]);
            }
            rows.fill([0; COLUMNS]);
            self.first[class].counts.copy_from_slice(&totals[..INDEX_ROW]);
            self.first[class].adapt();
            for (index, totals) in self.index[class].iter_mut().zip(totals[INDEX_ROW..].as_chunks().0) {
                index.counts = *totals;
                index.adapt();
            }
        }
        for (level, counts) in self.levels.iter_mut().zip(levels) {
            level.counts.copy_from_slice(&counts[..NO_LEVEL]);
            level.adapt();
        }
        for (class, reader) in self.readers.iter_mut().enumerate() {
            reader.tables = Chosen::new(&self.first[class], &self.index[class], &self.levels);
        }
    }
}

/// One place of a [`Scan`].
#[derive(Clone, Copy)]
#[repr(C, align(4))]
struct Slot {
    /// How often the place was used of late.
    total: u16,
    /// The index of its coefficient, times 16.
    offset: u8,
}

/// The adaptive order in which a block's coefficients are coded.
pub struct Scan {
    /// Place `n` is at `n + 1`. Place 0 is the DC coefficient's, which never moves.
    slots: [Slot; 17],
}

impl Scan {
    pub const HORIZONTAL: Self = Self::new([4, 1, 5, 8, 2, 9, 6, 12, 3, 10, 13, 7, 14, 11, 15]);
    pub const VERTICAL: Self = Self::new([1, 2, 5, 4, 3, 6, 9, 8, 7, 12, 15, 13, 10, 11, 14]);

    const fn new(order: [u8; 15]) -> Self {
        let (mut scan, mut at) = (Self { slots: [Slot { total: u16::MAX, offset: 0 }; 17] }, 0);
        while at < order.len() {
            scan.slots[at + 2].offset = 16 * order[at];
            at += 1;
        }
        scan.forget();
        scan
    }

    pub const fn forget(&mut self) {
        let mut place = 1;
        while place <= LAST_PLACE {
            self.slots[place + 1].total = 34 - 2 * place as u16;
            place += 1;
        }
    }

    /// Sixteen times the index of the coefficient at a place from 1 to 15. The coefficient moves
    /// forward if it has become more common than the one before.
    #[inline(always)]
    pub fn visit(&mut self, place: usize) -> usize {
        let Slot { total, offset } = self.slots[place + 1];
        self.slots[place + 1].total = total + 1;
        if total >= self.slots[place].total {
            std::hint::cold_path();
            self.slots.swap(place, place + 1);
        }
        offset.into()
    }
}
