//! The tables of a bundle, and the writing of their rows.
//!
//! The same code runs twice for a plan: once with no memory behind the tables, to count its rows,
//! and then in each submission, to write them. So the two cannot disagree.

use std::ops::Add;

use bytemuck::Pod;

use crate::device::blocks::Job;
use crate::device::pixels::{ComposeTask, Slice};
use crate::device::wavelet::{FinishTask, LevelTask};

/// The launches that work through tasks. Each has a list of which task each warp or thread block takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    Compose,
    /// Rectangles of finished images, through the same kernel.
    Paste,
    FinishOne,
    FinishThree,
    /// The wavelet levels that have this many more between them and a finishing launch.
    Level(usize),
}

/// The most levels in a component.
pub const MAX_LEVELS: usize = 32;
const LAUNCHES: usize = 4 + MAX_LEVELS;

impl Launch {
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Compose, Self::Paste, Self::FinishOne, Self::FinishThree]
            .into_iter()
            .chain((0..MAX_LEVELS).map(Self::Level))
    }

    fn index(self) -> usize {
        match self {
            Self::Compose => 0,
            Self::FinishOne => 1,
            Self::FinishThree => 2,
            Self::Paste => 3,
            Self::Level(above) => 4 + above,
        }
    }
}

/// How much some work puts in each table; or, of all the work before it, where it starts in each.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// Bytes that do not depend on the submission: coded data and palettes.
    pub payload: usize,
    /// Words of scratch memory.
    pub scratch: usize,
    pub jobs: u32,
    pub levels: u32,
    pub finishes: u32,
    pub composes: u32,
    owners: [u32; LAUNCHES],
}

impl Counts {
    pub const ZERO: Self =
        Self { payload: 0, scratch: 0, jobs: 0, levels: 0, finishes: 0, composes: 0, owners: [0; LAUNCHES] };

    /// The warps or thread blocks of a launch.
    pub fn owners(&self, launch: Launch) -> u32 {
        self.owners[launch.index()]
    }
}

impl Add<&Counts> for Counts {
    type Output = Self;

    fn add(self, other: &Self) -> Self {
        Self {
            payload: self.payload + other.payload,
            scratch: self.scratch + other.scratch,
            jobs: self.jobs + other.jobs,
            levels: self.levels + other.levels,
            finishes: self.finishes + other.finishes,
            composes: self.composes + other.composes,
            owners: std::array::from_fn(|index| self.owners[index] + other.owners[index]),
        }
    }
}

/// The unwritten rows of a table, or of one thread's part of it.
#[derive(Debug)]
pub struct Table<'t, T> {
    /// None while counting.
    rest: &'t mut [T],
    next: usize,
}

impl<T> Default for Table<'_, T> {
    fn default() -> Self {
        Self { rest: &mut [], next: 0 }
    }
}

impl<'t, T: Copy> Table<'t, T> {
    /// The rows from `first` on.
    pub fn new(first: usize, rows: &'t mut [T]) -> Self {
        Self { rest: rows, next: first }
    }

    /// The index of the next row.
    pub fn next(&self) -> usize {
        self.next
    }

    /// Whether it has no memory left to write to.
    pub fn is_counting(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next `count` rows, or none while counting.
    #[inline]
    pub fn take(&mut self, count: usize) -> Option<&'t mut [T]> {
        self.next += count;
        if self.is_counting() {
            return None;
        }
        Some(self.rest.split_off_mut(..count).expect("the rows were counted"))
    }

    /// Adds a row. `row` is not called while counting.
    #[inline]
    pub fn push(&mut self, row: impl FnOnce() -> T) {
        if let Some([slot]) = self.take(1) {
            *slot = row();
        }
    }

    pub fn extend(&mut self, rows: &[T]) {
        if let Some(slots) = self.take(rows.len()) {
            slots.copy_from_slice(rows);
        }
    }

    fn split_off_before(&mut self, end: u32) -> Self {
        let first = self.next;
        Self::new(first, self.take(end as usize - first).unwrap_or_default())
    }
}

/// All the tables, from some row of each.
#[derive(Debug)]
pub struct Tables<'t> {
    pub payload: Table<'t, u8>,
    /// The next free word of scratch memory.
    pub scratch: usize,
    pub jobs: Table<'t, Job>,
    pub levels: Table<'t, LevelTask>,
    pub finishes: Table<'t, FinishTask>,
    pub composes: Table<'t, ComposeTask>,
    owners: [Table<'t, u32>; LAUNCHES],
}

impl Tables<'_> {
    /// Tables that only count.
    pub fn counting() -> Self {
        let (payload, jobs, levels, finishes, composes) = Default::default();
        Self {
            payload,
            scratch: 0,
            jobs,
            levels,
            finishes,
            composes,
            owners: std::array::from_fn(|_| Table::default()),
        }
    }

    /// Where the next rows go.
    pub fn counts(&self) -> Counts {
        Counts {
            payload: self.payload.next,
            scratch: self.scratch,
            jobs: self.jobs.next as u32,
            levels: self.levels.next as u32,
            finishes: self.finishes.next as u32,
            composes: self.composes.next as u32,
            owners: std::array::from_fn(|index| self.owners[index].next as u32),
        }
    }

    /// Takes words of scratch memory, aligned to a sector, and returns where they start.
    #[inline]
    pub fn allocate(&mut self, words: usize) -> usize {
        self.scratch += aligned_words(words);
        self.scratch - aligned_words(words)
    }

    /// Gives `task` the next `count` warps or thread blocks of a launch, and returns the first.
    pub fn assign(&mut self, launch: Launch, task: usize, count: u32) -> u32 {
        let owners = &mut self.owners[launch.index()];
        owners.take(count as usize).unwrap_or_default().fill(task as u32);
        (owners.next - count as usize) as u32
    }

    /// Takes off the rows before `end`, for another thread. The payload is staged apart.
    pub fn split_off_before(&mut self, end: &Counts) -> Self {
        Self {
            payload: Table::default(),
            scratch: 0,
            jobs: self.jobs.split_off_before(end.jobs),
            levels: self.levels.split_off_before(end.levels),
            finishes: self.finishes.split_off_before(end.finishes),
            composes: self.composes.split_off_before(end.composes),
            owners: std::array::from_fn(|index| self.owners[index].split_off_before(end.owners[index])),
        }
    }
}

/// `words` rounded up to whole 32-byte sectors.
pub fn aligned_words(words: usize) -> usize {
    words.next_multiple_of(8)
}

/// Where each table lies in the one buffer that holds them all, in bytes.
#[derive(Debug)]
pub struct TableLayout {
    pub counts: Counts,
    pub jobs: usize,
    levels: usize,
    finishes: usize,
    composes: usize,
    owners: [usize; LAUNCHES],
    pub len: usize,
}

impl TableLayout {
    /// Tables with wider fields come first, so all are aligned.
    pub fn new(counts: Counts) -> Self {
        let mut len = 0;
        let mut place = |rows: u32, size: usize| {
            len += rows as usize * size;
            len - rows as usize * size
        };
        let (jobs, finishes) =
            (place(counts.jobs, size_of::<Job>()), place(counts.finishes, size_of::<FinishTask>()));
        let (composes, levels) =
            (place(counts.composes, size_of::<ComposeTask>()), place(counts.levels, size_of::<LevelTask>()));
        let owners = counts.owners.map(|count| place(count, size_of::<u32>()));
        Self { counts, jobs, levels, finishes, composes, owners, len }
    }

    /// The work of a launch, in a buffer at `address`.
    pub fn slice(&self, launch: Launch, address: u64) -> Slice {
        let tasks = match launch {
            Launch::Compose | Launch::Paste => self.composes,
            Launch::FinishOne | Launch::FinishThree => self.finishes,
            Launch::Level(_) => self.levels,
        };
        let [tasks, owners] = [tasks, self.owners[launch.index()]].map(|offset| address + offset as u64);
        Slice { tasks, owners, count: self.counts.owners(launch).into() }
    }

    /// The tables over `bytes`, which has this layout's length.
    pub fn over<'t>(&self, mut bytes: &'t mut [u8]) -> Tables<'t> {
        fn table<'t, T: Pod>(bytes: &mut &'t mut [u8], rows: u32) -> Table<'t, T> {
            let own = bytes
                .split_off_mut(..rows as usize * size_of::<T>())
                .expect("the buffer has the layout's length");
            Table::new(0, if rows == 0 { &mut [] } else { bytemuck::cast_slice_mut(own) })
        }
        let counts = &self.counts;
        let (jobs, finishes) = (table(&mut bytes, counts.jobs), table(&mut bytes, counts.finishes));
        let (composes, levels) = (table(&mut bytes, counts.composes), table(&mut bytes, counts.levels));
        let owners = counts.owners.map(|count| table(&mut bytes, count));
        Tables { payload: Table::default(), scratch: 0, jobs, levels, finishes, composes, owners }
    }
}
