//! The three coding passes of T.800 D.3. Each finds a cell's candidates with a few mask operations
//! and then visits only those. Masks of candidates are shifted down by [`FIRST`], so that a bit's
//! number is the *shift* that brings its neighbours to the foot of a window.

use std::hint::select_unpredictable;

use super::coder::{Coder, Contexts, Mq, Stream};
use crate::cpu::cells::{CELL_WIDTH, COLUMN_BITS, Cells, FIRST, TOP_ROW, later_neighbours, near};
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
pub(super) struct Passes<'c, 'a> {
    pub cells: Cells<'c>,
    pub stream: Stream,
    pub contexts: Contexts,
    /// The row of [`SIGNIFICANCE`].
    pub orientation: usize,
    /// For each cell, the samples whose bit in the current plane is 1.
    pub plane: &'a mut [u64],
}

/// The cell that a pass is working in.
struct Cursor {
    significant: u64,
    negative: u64,
}

impl Passes<'_, '_> {
    #[inline(always)]
    fn decide(&mut self, coder: &mut impl Coder, context: usize) -> u32 {
        coder.decide(&mut self.stream, &mut self.contexts.0[context])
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
        Cursor { significant, negative }
    }

    /// `before` is the window that the cell was entered with.
    #[inline(always)]
    fn leave(&mut self, at: usize, cursor: Cursor, before: u64) {
        self.plane[at] |= cursor.significant ^ before;
        self.cells.update(at, cursor.significant, cursor.negative);
    }

    /// Decodes the sign of a sample that has become significant (D.3.2).
    #[inline(always)]
    fn sign<C: Coder>(&mut self, coder: &mut C, cursor: &mut Cursor, shift: u32) {
        let (context, flip) = SIGNS[sign_index(cursor.significant >> shift, cursor.negative >> shift)];
        let sign = self.decide(coder, context.into()) ^ u32::from(flip && !C::RAW);
        cursor.significant |= 1 << FIRST << shift;
        cursor.negative |= u64::from(sign) << FIRST << shift;
    }

    /// The significance propagation pass (D.3.1).
    #[inline(always)]
    pub fn significance<C: Coder>(&mut self, mut coder: C) -> C {
        let table = &SIGNIFICANCE[self.orientation];
        for at in self.cells.scan() {
            let significant = self.cells.window(at, |cell| cell.significant);
            let open = (self.cells.all[at].inside & !significant) >> FIRST;
            let mut todo = near(significant) >> FIRST & open;
            if todo == 0 {
                continue;
            }
            let (mut cursor, candidates) = (self.enter(at, significant), todo);
            while todo != 0 {
                let shift = todo.trailing_zeros();
                todo &= todo - 1;
                let context = table[significance_index(cursor.significant >> shift)];
                if self.decide(&mut coder, context.into()) != 0 {
                    todo |= later_neighbours(1) << shift & open;
                    self.sign(&mut coder, &mut cursor, shift);
                }
            }
            let woken = later_neighbours((cursor.significant ^ significant) >> FIRST);
            self.cells.all[at].visited = (candidates | woken & open) << FIRST;
            self.leave(at, cursor, significant);
        }
        coder
    }

    /// The magnitude refinement pass (D.3.3). Its two common contexts stay in registers.
    #[inline(always)]
    pub fn refinement<C: Coder>(&mut self, mut coder: C) -> C {
        let (mut beside, mut again) = (self.contexts.0[REFINE_BESIDE], self.contexts.0[REFINE_AGAIN]);
        for at in self.cells.scan() {
            let cell = &mut self.cells.all[at];
            let mut todo = cell.significant & cell.inside & !cell.visited;
            if todo == 0 {
                continue;
            }
            let refined = std::mem::replace(&mut cell.refined, todo);
            let alone = todo & !refined & !near(self.cells.window(at, |cell| cell.significant));
            let mut ones = 0;
            while todo != 0 {
                let sample = todo & todo.wrapping_neg();
                todo ^= sample;
                let decision = if alone & sample == 0 {
                    let is_again = refined & sample != 0;
                    let mut context = select_unpredictable(is_again, again, beside);
                    let decision = coder.decide(&mut self.stream, &mut context);
                    again = select_unpredictable(is_again, context, again);
                    beside = select_unpredictable(is_again, beside, context);
                    decision
                } else {
                    std::hint::cold_path();
                    self.decide(&mut coder, REFINE_ALONE)
                };
                ones |= select_unpredictable(decision != 0, sample, 0);
            }
            self.plane[at] |= ones;
        }
        (self.contexts.0[REFINE_BESIDE], self.contexts.0[REFINE_AGAIN]) = (beside, again);
        coder
    }

    /// The cleanup pass (D.3.4).
    #[inline(always)]
    pub fn cleanup(&mut self, mut mq: Mq) -> Mq {
        let table = &SIGNIFICANCE[self.orientation];
        for at in self.cells.scan() {
            let cell = &mut self.cells.all[at];
            let open = (cell.inside & !(cell.significant | std::mem::take(&mut cell.visited))) >> FIRST;
            if open == 0 {
                continue;
            }
            let significant = self.cells.window(at, |cell| cell.significant);
            let quiet = open & !(near(significant) >> FIRST);
            let pairs = quiet & quiet >> 1;
            // A column in run-length mode is one candidate, its top sample.
            let mut runs = pairs & pairs >> 2 & TOP_ROW >> FIRST;
            let mut todo = open - runs * 0b1110;
            if todo == runs && mq.skip_zeros(self.contexts.0[RUN], runs.count_ones()) {
                continue;
            }
            let mut cursor = self.enter(at, significant);
            while todo != 0 {
                let mut shift = todo.trailing_zeros();
                todo &= todo - 1;
                let run = runs >> shift & 1 != 0;
                let context = table[significance_index(cursor.significant >> shift)];
                if self.decide(&mut mq, select_unpredictable(run, RUN, context.into())) != 0 {
                    if run {
                        shift = (shift + self.uniform(&mut mq, 2)) % 64;
                    }
                    // The rest of this column, and all of the next, are coded sample by sample.
                    let woken = WOKEN[shift as usize];
                    todo |= woken & open;
                    runs &= !woken;
                    self.sign(&mut mq, &mut cursor, shift);
                }
            }
            self.leave(at, cursor, significant);
        }
        mq
    }
}

/// For each sample's shift, the later samples up to the end of the next column.
static WOKEN: [u64; 64] = {
    let mut table = [0; _];
    let mut shift = 0;
    while shift < COLUMN_BITS * CELL_WIDTH as u32 {
        table[shift as usize] = (1 << ((shift / COLUMN_BITS + 2) * COLUMN_BITS)) - (2 << shift);
        shift += 1;
    }
    table
};
