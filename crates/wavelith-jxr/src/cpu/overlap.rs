//! The overlap filter over a window.
//!
//! The filter works on *cells* that straddle the corners of blocks. Where a cell straddles an edge
//! of the picture or of a hard tile, it falls apart into lines along that edge. Cells that reach
//! out of the window are left alone, so the window must be wider than what is wanted of it.

use std::ops::Range;

use fearless_simd::{i32x4, prelude::*};

use super::lifting::{self, deinterleave, interleave};
use super::window::Window;
use crate::Part;

/// Which lines of the grid of blocks in a window are edges.
#[derive(Default)]
pub struct Grid {
    /// For each axis, -1 at an edge and 0 elsewhere. Vectors may read past the last line, and find -1.
    edges: [Vec<i32>; 2],
    /// The number of the last line, which is the window's border.
    last: [usize; 2],
    /// For each cell of a row, the limit of HD Photo's compensation.
    pub limits: Vec<i32>,
}

impl Grid {
    /// Lays blocks of `size` values over the window.
    pub fn lay(&mut self, part: &Part, window: &Window, size: usize) {
        for axis in 0..2 {
            let (edges, macroblocks) = (&mut self.edges[axis], &window.macroblocks[axis]);
            self.last[axis] = window.len(axis) / size;
            edges.clear();
            edges.resize(self.last[axis] + 1, 0);
            edges.resize(self.last[axis] + 17, -1);
            for (line, macroblock) in
                (0..).step_by(window.density[axis] / size).zip(macroblocks.start..=macroblocks.end)
            {
                edges[line] = -i32::from(part.is_edge(axis, macroblock));
            }
        }
        self.limits.resize(self.edges[0].len(), 0);
    }

    #[inline(always)]
    fn is_edge(&self, axis: usize, line: usize) -> bool {
        self.edges[axis][line] != 0
    }

    /// Whether a line's cells are whole along this axis and lie in the window.
    #[inline(always)]
    fn is_inner(&self, axis: usize, line: usize) -> bool {
        line > 0 && line < self.last[axis] && !self.is_edge(axis, line)
    }

    /// The values within `reach` of a line that lie in the window.
    #[inline(always)]
    fn around(&self, axis: usize, line: usize, reach: usize) -> Range<usize> {
        (2 * reach * line).saturating_sub(reach)..(2 * reach * line + reach).min(2 * reach * self.last[axis])
    }

    /// The lines along an axis.
    pub fn lines(&self, axis: usize) -> Range<usize> {
        0..self.last[axis] + 1
    }

    /// Filters the 4x4 cells on one horizontal line.
    #[inline(always)]
    pub fn filter_row<S: Simd>(
        &self,
        simd: S,
        window: &mut Window,
        line: usize,
        legacy: bool,
        compensate: bool,
    ) {
        let (rows, on_edge) = (self.around(1, line, 2), self.is_edge(1, line));
        if self.is_inner(1, line) {
            match (legacy, compensate) {
                (false, _) => self.filter_whole_cells::<S, false, false>(simd, window, rows.clone()),
                (true, false) => self.filter_whole_cells::<S, true, false>(simd, window, rows.clone()),
                (true, true) => self.filter_whole_cells::<S, true, true>(simd, window, rows.clone()),
            }
        } else if !on_edge {
            return;
        }
        let (stride, height) = (window.stride, rows.len());
        let values = window.rows_mut(rows);
        for column in self.lines(0).filter(|&column| on_edge || self.is_edge(0, column)) {
            let columns = self.around(0, column, 2);
            // Each line takes a lane. These are the lines' starts, and the steps to their second and third values.
            let (starts, count, second, third) = if !on_edge {
                ([0, 1, 2, 3], columns.len(), stride, 2 * stride)
            } else if self.is_inner(0, column) {
                ([0, stride, 2 * stride, 3 * stride], height, 1, 2)
            } else if self.is_edge(0, column) && !legacy {
                let next = if columns.len() == 4 { 2 } else { 2 * stride };
                ([0, next, 2 * stride, 2 * stride + 2], columns.len() * height / 4, 1, stride)
            } else {
                continue;
            };
            let (values, steps) = (&mut values[columns.start..], [0, second, third, second + third]);
            let mut line = [i32x4::splat(simd, 0); 4];
            for (vector, step) in line.iter_mut().zip(steps) {
                for (lane, start) in starts[..count].iter().enumerate() {
                    vector[lane] = values[start + step];
                }
            }
            for (vector, step) in lifting::overlap_4(line, legacy).iter().zip(steps) {
                for (lane, start) in starts[..count].iter().enumerate() {
                    values[start + step] = vector[lane];
                }
            }
        }
    }

    #[inline(always)]
    fn filter_whole_cells<S: Simd, const LEGACY: bool, const COMPENSATE: bool>(
        &self,
        simd: S,
        window: &mut Window,
        rows: Range<usize>,
    ) {
        let (lanes, stride) = (S::i32s::LEN, window.stride);
        let (values, zeros) = (window.rows_mut(rows), S::i32s::splat(simd, 0));
        for first in (1..self.last[0]).step_by(lanes) {
            let mut cell = [zeros; 16];
            for (y, row) in cell.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let from = &values[y * stride + 4 * first - 2..][..4 * lanes];
                for (at, vector) in row.iter_mut().enumerate() {
                    *vector = S::i32s::from_slice(simd, &from[at * lanes..][..lanes]);
                }
                *row = deinterleave(*row);
            }
            let mut filtered = lifting::overlap_4x4(cell, LEGACY);
            if COMPENSATE {
                filtered =
                    lifting::compensate(filtered, S::i32s::from_slice(simd, &self.limits[first..][..lanes]));
            }
            let split = S::i32s::from_slice(simd, &self.edges[0][first..][..lanes]).simd_lt(zeros);
            for (y, row) in filtered.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                for (x, vector) in row.iter_mut().enumerate() {
                    *vector = split.select(cell[4 * y + x], *vector);
                }
                let to = &mut values[y * stride + 4 * first - 2..][..4 * lanes];
                for (at, vector) in interleave(*row).iter().enumerate() {
                    vector.store_slice(&mut to[at * lanes..][..lanes]);
                }
            }
        }
    }

    /// Filters the lowpass plane of subsampled chroma, whose cells are 2x2.
    #[inline(always)]
    pub fn filter_subsampled<S: Simd>(&self, simd: S, window: &mut Window, legacy: bool) {
        let load = |window: &Window, x: usize, y: usize| i32x4::splat(simd, window.row(y)[x]);
        for (line, column) in self.lines(1).flat_map(|line| self.lines(0).map(move |column| (line, column))) {
            let (columns, rows) = (self.around(0, column, 1), self.around(1, line, 1));
            let (x, y) = (columns.start, rows.start);
            if self.is_inner(0, column) && self.is_inner(1, line) {
                let places = [[x, y], [x + 1, y], [x, y + 1], [x + 1, y + 1]];
                let cell = [
                    load(window, x, y),
                    load(window, x + 1, y),
                    load(window, x, y + 1),
                    load(window, x + 1, y + 1),
                ];
                let values = lifting::overlap_2x2(cell, legacy);
                places.iter().zip(values).for_each(|(&[x, y], value)| window.row_mut(y)[x] = value[0]);
            } else if self.is_edge(0, column) && self.is_inner(1, line) {
                for x in columns {
                    let [a, b] = lifting::overlap_2([load(window, x, y), load(window, x, y + 1)], legacy);
                    (window.row_mut(y)[x], window.row_mut(y + 1)[x]) = (a[0], b[0]);
                }
            } else if self.is_inner(0, column) && self.is_edge(1, line) {
                for y in rows {
                    let [a, b] = lifting::overlap_2([load(window, x, y), load(window, x + 1, y)], legacy);
                    // A value in a corner of the picture moves with its neighbour.
                    let row = window.row_mut(y);
                    for (own, corner, beside, value) in
                        [(x, x - 1, column - 1, a[0]), (x + 1, x + 2, column + 1, b[0])]
                    {
                        if self.is_edge(0, beside) && !legacy {
                            row[corner] = row[corner].wrapping_add(value.wrapping_sub(row[own]));
                        }
                        row[own] = value;
                    }
                }
            }
        }
    }
}
