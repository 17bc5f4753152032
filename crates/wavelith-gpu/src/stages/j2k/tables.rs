//! The tables of a bundle, and the writing of their rows.
//!
//! The same code runs twice for a plan: once with no memory behind the tables, to count its rows,
//! and then in each submission, to write them. So the two cannot disagree.

use std::ops::Add;

use bytemuck::Pod;

use super::shared::blocks::Job;
use super::shared::wavelet::{FinishTask, LevelTask};
use crate::stages::pixels::shared::Slice;

/// The launches that work through tasks. Each has a list of which task each warp takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    FinishOne,
    FinishThree,
    /// The wavelet levels that have this many more between them and a finishing launch.
    Level(usize),
}

/// The most levels in a component.
pub const MAX_LEVELS: usize = 32;
const LAUNCHES: usize = 2 + MAX_LEVELS;

impl Launch {
    fn index(self) -> usize {
        match self {
            Self::FinishOne => 0,
            Self::FinishThree => 1,
            Self::Level(above) => 2 + above,
        }
    }
}

/// Declares [`Counts`], [`Tables`] and [`TableLayout`] over a list of tables, and the launches' lists of
/// owners after them. Tables with wider fields come first, so that all are aligned.
macro_rules! tables {
    ($($name:ident: $row:ty,)*) => {
        /// How many rows some work puts in each table; or, of all the work before it, where it starts in each.
        #[derive(Clone, Copy, Debug)]
        pub struct Counts {
            $($name: u32,)*
            owners: [u32; LAUNCHES],
        }

        impl Counts {
            pub const ZERO: Self = Self { $($name: 0,)* owners: [0; LAUNCHES] };
        }

        impl Add<&Counts> for Counts {
            type Output = Self;

            fn add(self, other: &Self) -> Self {
                let owners = std::array::from_fn(|index| self.owners[index] + other.owners[index]);
                Self { $($name: self.$name + other.$name,)* owners }
            }
        }

        /// All the tables, from some row of each. The default only counts.
        #[derive(Debug)]
        pub struct Tables<'t> {
            /// The next free word of scratch memory.
            pub scratch: usize,
            $(pub $name: Table<'t, $row>,)*
            owners: [Table<'t, u32>; LAUNCHES],
        }

        impl Default for Tables<'_> {
            fn default() -> Self {
                Self { scratch: 0, $($name: Table::default(),)* owners: std::array::from_fn(|_| Table::default()) }
            }
        }

        impl Tables<'_> {
            /// Where the next rows go.
            pub fn counts(&self) -> Counts {
                let owners = std::array::from_fn(|index| self.owners[index].next as u32);
                Counts { $($name: self.$name.next as u32,)* owners }
            }

            /// Takes off the rows before `end`, for another thread.
            pub fn split_off_before(&mut self, end: &Counts) -> Self {
                let owners = std::array::from_fn(|index| self.owners[index].split_off_before(end.owners[index]));
                Self { scratch: 0, $($name: self.$name.split_off_before(end.$name),)* owners }
            }
        }

        /// Where each table lies in the one buffer that holds them all, in bytes.
        #[derive(Debug)]
        pub struct TableLayout {
            counts: Counts,
            $(pub $name: usize,)*
            owners: [usize; LAUNCHES],
            pub len: usize,
        }

        impl TableLayout {
            pub fn new(counts: Counts) -> Self {
                let mut len = 0;
                let mut place = |rows: u32, size: usize| {
                    len += rows as usize * size;
                    len - rows as usize * size
                };
                $(let $name = place(counts.$name, size_of::<$row>());)*
                let owners = counts.owners.map(|count| place(count, size_of::<u32>()));
                Self { counts, $($name,)* owners, len }
            }

            /// The tables over `bytes`, which has this layout's length.
            pub fn over<'t>(&self, mut bytes: &'t mut [u8]) -> Tables<'t> {
                $(let $name = Table::split_off(&mut bytes, self.counts.$name);)*
                let owners = self.counts.owners.map(|count| Table::split_off(&mut bytes, count));
                Tables { scratch: 0, $($name,)* owners }
            }
        }
    };
}

tables! {
    jobs: Job,
    finishes: FinishTask,
    levels: LevelTask,
}

impl Tables<'_> {
    /// Takes words of scratch memory, aligned to a sector, and returns where they start.
    #[inline]
    pub fn allocate(&mut self, words: usize) -> usize {
        self.scratch += aligned_words(words);
        self.scratch - aligned_words(words)
    }

    /// Gives `task` the next `count` warps of a launch, and returns the first.
    pub fn assign(&mut self, launch: Launch, task: usize, count: u32) -> u32 {
        let owners = &mut self.owners[launch.index()];
        owners.take(count as usize).unwrap_or_default().fill(task as u32);
        (owners.next - count as usize) as u32
    }
}

impl TableLayout {
    /// The work of a launch, in a buffer at `address`.
    pub fn slice(&self, launch: Launch, address: u64) -> Slice {
        let tasks = if let Launch::Level(_) = launch { self.levels } else { self.finishes };
        let [tasks, owners] = [tasks, self.owners[launch.index()]].map(|offset| address + offset as u64);
        Slice { tasks, owners, count: self.counts.owners[launch.index()].into() }
    }
}

/// `words` rounded up to whole 32-byte sectors.
pub fn aligned_words(words: usize) -> usize {
    words.next_multiple_of(8)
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

impl<'t, T: Pod> Table<'t, T> {
    /// The rows from `first` on.
    pub fn new(first: usize, rows: &'t mut [T]) -> Self {
        Self { rest: rows, next: first }
    }

    /// A whole table of so many rows, from the start of `bytes`.
    fn split_off(bytes: &mut &'t mut [u8], rows: u32) -> Self {
        let own = bytes.split_off_mut(..rows as usize * size_of::<T>()).expect("the rows were counted");
        Self::new(0, if rows == 0 { &mut [] } else { bytemuck::cast_slice_mut(own) })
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
