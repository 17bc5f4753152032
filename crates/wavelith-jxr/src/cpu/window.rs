//! A rectangle of one channel, and the changes of its resolution.

use std::ops::Range;

use crate::geometry::Rect;

/// Values that vectors may touch, to no effect, past the end of each row.
pub const PADDING: usize = 64;
/// Values in a cache line.
const LINE: usize = 16;

/// The values of one channel in some whole macroblocks.
#[derive(Default)]
pub struct Window {
    values: Vec<i32>,
    /// Where in `values` the first row starts, so that rows start on cache lines.
    start: usize,
    pub stride: usize,
    pub macroblocks: Rect,
    /// Values along each side of a macroblock.
    pub density: [usize; 2],
}

impl Window {
    /// Moves the window. Its values are then arbitrary.
    pub fn place(&mut self, macroblocks: &Rect, density: [usize; 2]) {
        (self.macroblocks, self.density) = (macroblocks.clone(), density);
        // An odd number of lines spreads a column over all the sets of the cache.
        self.stride = ((self.len(0) + PADDING).div_ceil(LINE) | 1) * LINE;
        let len = self.stride * self.len(1) + LINE;
        if self.values.len() < len {
            self.values = vec![0; len];
            self.start = self.values.as_ptr().addr().wrapping_neg() / size_of::<i32>() % LINE;
        }
    }

    /// Values along an axis.
    #[inline(always)]
    pub fn len(&self, axis: usize) -> usize {
        self.macroblocks[axis].len() * self.density[axis]
    }

    /// The place of the window's first value in the whole plane.
    #[inline(always)]
    pub fn origin(&self, axis: usize) -> usize {
        self.macroblocks[axis].start * self.density[axis]
    }

    /// A row with its padding.
    #[inline(always)]
    pub fn row(&self, y: usize) -> &[i32] {
        &self.values[self.start + y * self.stride..][..self.stride]
    }

    /// Some rows with their padding.
    #[inline(always)]
    pub fn rows_mut(&mut self, rows: Range<usize>) -> &mut [i32] {
        &mut self.values[self.start..][rows.start * self.stride..rows.end * self.stride]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, y: usize) -> &mut [i32] {
        self.rows_mut(y..y + 1)
    }

    /// Some values of a row from a place in the whole plane on. They may reach into the padding.
    #[inline(always)]
    pub fn run(&mut self, [x, y]: [usize; 2], len: usize) -> &mut [i32] {
        let (x, y) = (x - self.origin(0), y - self.origin(1));
        &mut self.row_mut(y)[x..][..len]
    }

    /// Becomes `source` at twice the height. The first source row lies `centring` quarters down.
    #[inline(always)]
    pub fn double_rows(&mut self, source: &Self, centring: i32) {
        self.place(&source.macroblocks, [source.density[0], 2 * source.density[1]]);
        let (width, last) = (source.len(0), source.len(1) - 1);
        for y in 0..self.len(1) {
            let (other, weight) = if y % 2 == 0 {
                ((y / 2).saturating_sub(1), centring)
            } else {
                ((y / 2 + 1).min(last), 4 - centring)
            };
            let pairs = source.row(y / 2).iter().zip(source.row(other));
            for (value, (&near, &far)) in self.row_mut(y)[..width].iter_mut().zip(pairs) {
                *value = blend(near, far, weight);
            }
        }
    }

    /// Becomes `source` at twice the width.
    #[inline(always)]
    pub fn double_columns(&mut self, source: &Self, centring: i32) {
        self.place(&source.macroblocks, [2 * source.density[0], source.density[1]]);
        let width = source.len(0);
        for y in 0..self.len(1) {
            let (from, row) = (&source.row(y)[..width], &mut self.row_mut(y)[..2 * width]);
            (row[0], row[2 * width - 1]) = (from[0], from[width - 1]);
            for (pair, (&left, &right)) in
                row[1..].as_chunks_mut().0.iter_mut().zip(from.iter().zip(&from[1..]))
            {
                *pair = [blend(left, right, 4 - centring), blend(right, left, centring)];
            }
        }
    }

    /// Becomes the means of squares of `1 << shift` values of `source`, times `gain` 65536ths.
    #[inline(always)]
    pub fn shrink(&mut self, source: &Self, shift: usize, gain: i32) {
        self.place(&source.macroblocks, source.density.map(|density| density >> shift));
        let (width, down) = (self.len(0), 16 + 2 * shift);
        for y in 0..self.len(1) {
            for (x, value) in self.row_mut(y)[..width].iter_mut().enumerate() {
                let square =
                    (y << shift..(y + 1) << shift).flat_map(|y| &source.row(y)[x << shift..(x + 1) << shift]);
                let sum: i64 = square.map(|&value| i64::from(value)).sum();
                *value = ((sum * i64::from(gain) + (1 << (down - 1))) >> down) as i32;
            }
        }
    }
}

/// Moves `weight` eighths of the way from `near` to `far`.
#[inline(always)]
fn blend(near: i32, far: i32, weight: i32) -> i32 {
    near.wrapping_add(far.wrapping_sub(near).wrapping_mul(weight).wrapping_add(4) >> 3)
}
