//! Running the state machine of the run-level code: the hottest loop of all.
//!
//! A coefficient takes one look-up, and the loop has no branch on what it finds, not even at the end
//! of a block. The adaptation of the codes costs one increment in a histogram, which is weighed only
//! when the codes may change.

use std::hint::select_unpredictable;

use super::automaton::{
    COLUMNS, Codes, INDEX_ROW, LEVEL_CONTEXTS, NO_LEVEL, OVERFLOW, ROWS, STATES, STEP_BITS, State, Table,
    UNCOUNTED,
};
use super::codes::{ABS_LEVEL_INDEX, Adaptive, FIRST_INDEX, INDEX, read_level};
use crate::bits::Bits;

/// Reads the blocks of luma or of chroma.
pub struct BlockReader {
    codes: Codes,
    tables: [&'static Table; STATES],
    histogram: [i32; 256],
}

impl BlockReader {
    fn new(codes: Codes) -> Self {
        let mut tables = codes.tables();
        Self {
            codes,
            tables: std::array::from_fn(|_| tables.next().expect("each state has a table")),
            histogram: [0; 256],
        }
    }

    /// Reads blocks, and hands `put` each coefficient's place and value and whether it ends its
    /// block, until `put` returns false. Place 0 stands for no coefficient. Returns the number of real ones.
    #[inline(always)]
    pub fn read(
        &mut self,
        bits: &mut Bits,
        start: State,
        mut put: impl FnMut(usize, i32, bool) -> bool,
    ) -> u32 {
        let (mut state, mut value, mut count) = (start.number(), 0, 0);
        loop {
            bits.refill();
            for _ in 0..Bits::FILLED / STEP_BITS {
                let step = &self.tables[usize::from(state) % STATES][bits.peek(STEP_BITS)];
                let (coefficient, mut cell) = (i32::from(step.coefficient), usize::from(step.cell));
                if coefficient >> 4 != 0 {
                    value = coefficient >> 4;
                    bits.skip(step.len.into());
                } else {
                    std::hint::cold_path();
                    let negative = bits.take(step.len.into()) & 1 != 0;
                    if cell < UNCOUNTED {
                        let column = ABS_LEVEL_INDEX.codes[self.codes.levels[LEVEL_CONTEXTS[cell / COLUMNS]]]
                            .read(bits);
                        let level = read_level(bits, column);
                        (value, cell) =
                            (select_unpredictable(negative, -level, level), (cell - NO_LEVEL + column) % 256);
                        bits.refill();
                    }
                }
                let place = (coefficient & 15) as usize;
                state = step.next;
                self.histogram[cell] += 1;
                count += u32::from(place != 0);
                if !put(place, value, state == 0) {
                    return count;
                }
            }
        }
    }
}

/// The adaptive run-level codes of one band.
pub struct BlockCodes {
    /// For luma and for chroma.
    pub readers: [BlockReader; 2],
    families: Families,
}

struct Families {
    first: [Adaptive<12>; 2],
    /// For luma and for chroma, by context.
    index: [[Adaptive<6>; 2]; 2],
    /// By context.
    levels: [Adaptive<7>; 2],
}

impl Families {
    #[inline(always)]
    fn chosen(&self, class: usize) -> Codes {
        let Self { first, index, levels } = self;
        Codes {
            first: first[class].choice,
            index: [index[class][0].choice, index[class][1].choice],
            levels: [levels[0].choice, levels[1].choice],
        }
    }
}

impl BlockCodes {
    pub fn new() -> Self {
        let families = Families {
            first: [(); 2].map(|()| Adaptive::new(&FIRST_INDEX)),
            index: [(); 2].map(|()| [(); 2].map(|()| Adaptive::new(&INDEX))),
            levels: [(); 2].map(|()| Adaptive::new(&ABS_LEVEL_INDEX)),
        };
        Self { readers: [0, 1].map(|class| BlockReader::new(families.chosen(class))), families }
    }

    /// Whether a run has left its block, which only damaged data does.
    #[inline(always)]
    pub fn overflowed(&self) -> bool {
        self.readers.iter().any(|reader| reader.histogram[OVERFLOW] != 0)
    }

    #[inline(always)]
    pub fn adapt(&mut self) {
        let (families, mut levels) = (&mut self.families, [[0; COLUMNS]; 2]);
        for (class, reader) in self.readers.iter_mut().enumerate() {
            let mut totals = [0; ROWS];
            for ((cells, total), context) in
                reader.histogram.as_chunks::<COLUMNS>().0.iter().zip(&mut totals).zip(LEVEL_CONTEXTS)
            {
                *total = cells.iter().sum();
                levels[context] = std::array::from_fn(|symbol| levels[context][symbol] + cells[symbol]);
            }
            reader.histogram[..OVERFLOW].fill(0);
            families.first[class].counts.copy_from_slice(&totals[..INDEX_ROW]);
            families.first[class].adapt();
            for (index, totals) in families.index[class].iter_mut().zip(totals[INDEX_ROW..].as_chunks().0) {
                index.counts = *totals;
                index.adapt();
            }
        }
        for (level, counts) in families.levels.iter_mut().zip(levels) {
            level.counts.copy_from_slice(&counts[..NO_LEVEL]);
            level.adapt();
        }
        for (class, reader) in self.readers.iter_mut().enumerate() {
            let codes = families.chosen(class);
            if codes != reader.codes {
                reader.codes = codes;
                reader.tables.iter_mut().zip(codes.tables()).for_each(|(old, new)| *old = new);
            }
        }
    }
}
