//! The three coding passes of T.800 D.3. Each finds a cell's candidates with a few mask operations
//! and then visits only those.

use std::hint::select_unpredictable;

use super::coder::{Bytes, Coder, Context, Contexts, Mq};
use crate::cpu::cells::{COLUMN_BITS, Cells, FIRST, TOP_ROW, bits_of, later_neighbours, near};
use crate::tables::mq::{
    REFINE_AGAIN, REFINE_ALONE, REFINE_BESIDE, RUN, UNIFORM, sign_context, significance_context,
};

/// A sample's neighbours, once its window is shifted to put it at [`FIRST`].
const NEIGHBOURS: u64 = near(1 << FIRST);
const WEST: u64 = 1 << (FIRST - COLUMN_BITS);
const EAST: u64 = 1 << (FIRST + COLUMN_BITS);
const NORTH_SOUTH: u64 = 0b101 << (FIRST - 1);
const CROSS: u64 = WEST | EAST | NORTH_SOUTH;

/// Folds the right column of `around` into the gap between the other two.
#[inline(always)]
const fn significance_index(around: u64) -> usize {
    let around = around & NEIGHBOURS;
    ((around | around >> 9) & 0x1FF) as usize
}

/// Puts each sign one bit above its significance, and folds the right neighbour in likewise.
#[inline(always)]
const fn sign_index(significant: u64, negative: u64) -> usize {
    let cross = (significant & CROSS) + 2 * (negative & CROSS);
    ((cross | cross >> 10) & 0x3FF) as usize
}

/// The subset of `mask` that follows `subset`, or 0 after the last.
const fn next_subset(subset: u64, mask: u64) -> u64 {
    subset.wrapping_sub(mask) & mask
}

/// The context for each orientation and [`significance_index`].
static SIGNIFICANCE: [[u8; 512]; 4] = {
    let mut table = [[0; _]; _];
    let mut around = next_subset(0, NEIGHBOURS);
    while around != 0 {
        let (horizontal, vertical) =
            ((around & (WEST | EAST)).count_ones(), (around & NORTH_SOUTH).count_ones());
        let mut band = 0;
        while band < table.len() {
            table[band][significance_index(around)] =
                significance_context(band, horizontal, vertical, (around & !CROSS).count_ones());
            band += 1;
        }
        around = next_subset(around, NEIGHBOURS);
    }
    table
};

/// The context and the flip for each [`sign_index`].
static SIGNS: [(u8, bool); 1024] = {
    const fn sum(significant: u64, negative: u64, pair: u64) -> i32 {
        (significant & pair).count_ones() as i32 - 2 * (negative & pair).count_ones() as i32
    }
    let mut table = [sign_context(0, 0); _];
    let mut both = next_subset(0, 3 * CROSS);
    while both != 0 {
        let (significant, negative) = (both & CROSS, both >> 1 & both & CROSS);
        table[sign_index(significant, negative)] =
            sign_context(sum(significant, negative, WEST | EAST), sum(significant, negative, NORTH_SOUTH));
        both = next_subset(both, 3 * CROSS);
    }
    table
};

/// A block's state from pass to pass.
pub(super) struct Passes<'a> {
    pub cells: &'a mut Cells,
    pub words: &'a mut [u32],
    pub bytes: Bytes<'a>,
    pub contexts: Contexts,
    /// The row of [`SIGNIFICANCE`].
    pub orientation: usize,
    /// The current plane's bit in a word.
    pub plane: u32,
}

/// The cell that a pass is working in.
struct Cursor {
    significant: u64,
    negative: u64,
    origin: usize,
}

impl<'a> Passes<'a> {
    #[inline(always)]
    fn decide(&mut self, coder: &mut impl Coder<'a>, context: usize) -> u32 {
        let context = context % self.contexts.len();
        coder.decide(&mut self.bytes, &mut self.contexts[context])
    }

    /// `count` uniform decisions, the first as the highest bit.
    #[inline(always)]
    pub fn uniform(&mut self, mq: &mut Mq, count: u32) -> u32 {
        let mut value = 0;
        for _ in 0..count {
            value = value << 1 | self.decide(mq, UNIFORM);
        }
        value
    }

    #[inline(always)]
    fn enter(&self, at: usize, significant: u64) -> Cursor {
        let negative = self.cells.window(at, |cell| cell.negative);
        Cursor { significant, negative, origin: self.cells.all[at].origin }
    }

    /// Decodes the sign of a sample that has become significant (D.3.2).
    #[inline(always)]
    fn sign<C: Coder<'a>>(&mut self, coder: &mut C, cursor: &mut Cursor, bit: u32) {
        let (context, flip) =
            SIGNS[sign_index(cursor.significant >> (bit - FIRST), cursor.negative >> (bit - FIRST))];
        let sign = self.decide(coder, context.into()) ^ u32::from(flip && !C::RAW);
        cursor.significant |= 1 << bit;
        cursor.negative |= u64::from(sign) << bit;
        self.words[cursor.origin + usize::from(self.cells.offsets[bit as usize % 64])] = self.plane | sign;
    }

    /// The significance propagation pass (D.3.1).
    #[inline(always)]
    pub fn significance<C: Coder<'a>>(&mut self, mut coder: C) -> C {
        let table = &SIGNIFICANCE[self.orientation];
        for at in self.cells.scan() {
            let significant = self.cells.window(at, |cell| cell.significant);
            let open = self.cells.all[at].inside & !significant;
            let mut todo = near(significant) & open;
            if todo == 0 {
                continue;
            }
            let (mut cursor, mut visited) = (self.enter(at, significant), todo);
            while todo != 0 {
                let bit = todo.trailing_zeros();
                todo &= todo - 1;
                let context = table[significance_index(cursor.significant >> (bit - FIRST))];
                if self.decide(&mut coder, context.into()) != 0 {
                    todo |= later_neighbours(1 << bit) & open;
                    visited |= todo;
                    self.sign(&mut coder, &mut cursor, bit);
                }
            }
            self.cells.all[at].visited = visited;
            self.cells.update(at, cursor.significant, cursor.negative);
        }
        coder
    }

    /// The magnitude refinement pass (D.3.3).
    #[inline(always)]
    pub fn refinement<C: Coder<'a>>(&mut self, mut coder: C) -> C {
        const _: () = assert!(REFINE_BESIDE == REFINE_ALONE + 1 && REFINE_AGAIN == REFINE_ALONE + 2);
        for at in self.cells.scan() {
            let cell = &mut self.cells.all[at];
            let todo = cell.significant & cell.inside & !cell.visited;
            if todo == 0 {
                continue;
            }
            let (again, origin) = (std::mem::replace(&mut cell.refined, todo), cell.origin);
            let not_alone = near(self.cells.window(at, |cell| cell.significant)) | again;
            for bit in bits_of(todo) {
                let context = REFINE_ALONE + ((not_alone >> bit & 1) + (again >> bit & 1)) as usize;
                let decision = self.decide(&mut coder, context);
                self.words[origin + usize::from(self.cells.offsets[bit])] |= decision * self.plane;
            }
        }
        coder
    }

    /// The cleanup pass (D.3.4).
    #[inline(always)]
    pub fn cleanup(&mut self, mut mq: Mq) -> Mq {
        let table = &SIGNIFICANCE[self.orientation];
        for at in self.cells.scan() {
            let cell = &mut self.cells.all[at];
            let open = cell.inside & !(cell.significant | std::mem::take(&mut cell.visited));
            if open == 0 {
                continue;
            }
            let significant = self.cells.window(at, |cell| cell.significant);
            let quiet = open & !near(significant);
            let pairs = quiet & quiet >> 1;
            // A column in run-length mode is one candidate, its top sample.
            let mut runs = pairs & pairs >> 2 & TOP_ROW;
            let mut todo = open - runs * 0b1110;
            let run_context: Context = self.contexts[RUN];
            if todo == runs && mq.skip_zeros(run_context, runs.count_ones()) {
                continue;
            }
            let mut cursor = self.enter(at, significant);
            while todo != 0 {
                let mut bit = todo.trailing_zeros();
                todo &= todo - 1;
                let run = runs >> bit & 1 != 0;
                let context = table[significance_index(cursor.significant >> (bit - FIRST))];
                if self.decide(&mut mq, select_unpredictable(run, RUN, context.into())) != 0 {
                    if run {
                        bit += self.uniform(&mut mq, 2);
                    }
                    // The rest of this column, and all of the next, are coded sample by sample.
                    let woken = WOKEN[bit as usize % 64];
                    todo |= woken & open;
                    runs &= !woken;
                    self.sign(&mut mq, &mut cursor, bit);
                }
            }
            self.cells.update(at, cursor.significant, cursor.negative);
        }
        mq
    }
}

/// For each bit, the later ones up to the end of the next column.
static WOKEN: [u64; 64] = {
    let mut table = [0; _];
    let mut bit = FIRST;
    while TOP_ROW << 3 >> bit != 0 {
        table[bit as usize] = (1 << ((bit / COLUMN_BITS + 2) * COLUMN_BITS)) - (2 << bit);
        bit += 1;
    }
    table
};
