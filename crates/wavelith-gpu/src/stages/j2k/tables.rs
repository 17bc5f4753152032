//! The tables of a bundle, and the writing of their rows.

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
            $(pub $name: u32,)*
            owners: [u32; LAUNCHES],
        }

        impl Counts {
            pub const ZERO: Self = Self { $($name: 0,)* owners: [0; LAUNCHES] };

            /// Counts so many more warps of a launch.
            pub fn add_warps(&mut self, launch: Launch, count: u32) {
                self.owners[launch.index()] += count;
            }
        }

        impl Add<&Counts> for Counts {
            type Output = Self;

            fn add(self, other: &Self) -> Self {
                let owners = std::array::from_fn(|index| self.owners[index] + other.owners[index]);
                Self { $($name: self.$name + other.$name,)* owners }
            }
        }

        /// All the tables, from some row of each.
        #[derive(Debug)]
        pub struct Tables<'t> {
            $(pub $name: Table<'t, $row>,)*
            owners: [Table<'t, u32>; LAUNCHES],
        }

        impl Tables<'_> {
            /// Takes off the rows before `end`, for another thread.
            pub fn split_off_before(&mut self, end: &Counts) -> Self {
                let owners = std::array::from_fn(|index| self.owners[index].split_off_before(end.owners[index]));
                Self { $($name: self.$name.split_off_before(end.$name),)* owners }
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
                Tables { $($name,)* owners }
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
    /// Gives `task` the next `count` warps of a launch, and returns the first.
    pub fn assign(&mut self, launch: Launch, task: usize, count: u32) -> u32 {
        let owners = &mut self.owners[launch.index()];
        owners.take(count as usize).fill(task as u32);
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

/// The unwritten rows of a table, or of one thread's part of it.
#[derive(Debug)]
pub struct Table<'t, T> {
    rest: &'t mut [T],
    next: usize,
}

impl<'t, T: Pod> Table<'t, T> {
    /// A whole table of so many rows, from the start of `bytes`.
    fn split_off(bytes: &mut &'t mut [u8], rows: u32) -> Self {
        let own = bytes.split_off_mut(..rows as usize * size_of::<T>()).expect("the rows were counted");
        Self { rest: if rows == 0 { &mut [] } else { bytemuck::cast_slice_mut(own) }, next: 0 }
    }

    /// The index of the next row.
    pub fn next(&self) -> usize {
        self.next
    }

    /// The next `count` rows.
    #[inline]
    pub fn take(&mut self, count: usize) -> &'t mut [T] {
        self.next += count;
        self.rest.split_off_mut(..count).expect("the rows were counted")
    }

    #[inline]
    pub fn push(&mut self, row: T) {
        self.take(1)[0] = row;
    }

    fn split_off_before(&mut self, end: u32) -> Self {
        Self { next: self.next, rest: self.take(end as usize - self.next) }
    }
}
