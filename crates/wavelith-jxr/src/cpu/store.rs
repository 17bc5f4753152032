//! The staged macroblocks that reconstruction still needs.

use std::collections::VecDeque;
use std::ops::Range;

use rayon::prelude::*;
use wavelith_core::{Result, memory};

use crate::geometry::{Rect, intersect};
use crate::{Part, Plan, TileReader};

/// One row of one tile.
pub struct Run {
    row: usize,
    columns: Range<usize>,
    /// Where each macroblock starts in `words`.
    starts: Vec<usize>,
    words: Vec<i32>,
}

/// Whole rows of the area.
#[derive(Default)]
pub struct Store {
    first_row: usize,
    rows: VecDeque<Vec<Run>>,
}

impl Store {
    /// Adds the runs of the next rows, which come from left to right within each row.
    pub fn extend(&mut self, runs: Vec<Run>) {
        for run in runs {
            if self.rows.is_empty() {
                self.first_row = run.row;
            }
            if run.row == self.first_row + self.rows.len() {
                self.rows.push_back(Vec::new());
            }
            self.rows[run.row - self.first_row].push(run);
        }
    }

    pub fn drop_above(&mut self, row: usize) {
        while self.first_row < row && self.rows.pop_front().is_some() {
            self.first_row += 1;
        }
    }

    /// The words from the start of each macroblock of a rectangle on, row by row.
    pub fn gather(&self, [columns, rows]: &Rect) -> Vec<&[i32]> {
        let mut macroblocks = Vec::with_capacity(columns.len() * rows.len());
        for runs in rows.clone().map(|row| &self.rows[row - self.first_row]) {
            let first = runs.partition_point(|run| run.columns.end <= columns.start);
            for run in runs[first..].iter().take_while(|run| run.columns.start < columns.end) {
                let shared = intersect(&run.columns, columns);
                macroblocks.extend(shared.map(|x| &run.words[run.starts[x - run.columns.start]..]));
            }
        }
        macroblocks
    }
}

/// Reads the area from top to bottom, with all tiles of a slab of rows in parallel.
pub struct SlabReader<'a> {
    plan: &'a Plan<'a>,
    part: &'a Part,
    /// The readers of the row of tiles that the last slab ended in.
    unfinished: Vec<TileReader<'a>>,
    pub warnings: Vec<String>,
}

/// What one tile gave to a slab.
struct Share<'a> {
    runs: Vec<Run>,
    unfinished: Option<Box<TileReader<'a>>>,
    warning: Option<String>,
}

impl<'a> SlabReader<'a> {
    pub fn new(plan: &'a Plan<'a>, part: &'a Part) -> Self {
        Self { plan, part, unfinished: Vec::new(), warnings: Vec::new() }
    }

    /// Reads the rows that follow those of the last call.
    pub fn read(&mut self, rows: &Range<usize>) -> Result<Vec<Run>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let ([columns, _], mut unfinished) =
            (self.part.tiles(), std::mem::take(&mut self.unfinished).into_iter());
        let tiles = self.part.tiles_of(1, rows).flat_map(|y| columns.clone().map(move |x| [x, y]));
        let jobs: Vec<_> = tiles.map(|tile| (tile, unfinished.next().map(Box::new))).collect();
        // Collecting all results makes the error that of the first bad tile, whichever fails first.
        let shares: Vec<_> =
            jobs.into_par_iter().map(|(tile, reader)| self.read_tile(tile, reader, rows)).collect();
        let mut runs = Vec::new();
        for share in shares {
            let mut share = share?;
            runs.append(&mut share.runs);
            self.unfinished.extend(share.unfinished.map(|reader| *reader));
            self.warnings.extend(share.warning);
        }
        Ok(runs)
    }

    fn read_tile(
        &self,
        tile: [usize; 2],
        reader: Option<Box<TileReader<'a>>>,
        slab: &Range<usize>,
    ) -> Result<Share<'a>> {
        let mut reader =
            reader.map_or_else(|| TileReader::new(self.plan, self.part, tile).map(Box::new), Ok)?;
        let ([columns, rows], mut runs) = (self.part.tile_area(tile), Vec::<Run>::new());
        for row in intersect(&rows, slab) {
            let (mut starts, mut words) = (Vec::new(), Vec::new());
            memory::reserve(&mut starts, columns.len())?;
            memory::reserve(&mut words, runs.last().map_or(0, |run| run.words.len() / 8 * 9))?;
            reader.read_row(&mut |macroblock| {
                memory::reserve(&mut words, macroblock.len())?;
                starts.push(words.len());
                words.extend_from_slice(macroblock);
                Ok(())
            })?;
            runs.push(Run { row, columns: columns.clone(), starts, words });
        }
        Ok(if rows.end > slab.end {
            Share { runs, unfinished: Some(reader), warning: None }
        } else {
            Share { runs, unfinished: None, warning: reader.into_warning() }
        })
    }
}
