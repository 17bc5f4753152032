//! A component's samples in one row of MCUs, and their upsampling.

use std::ops::Range;

use fearless_simd::prelude::*;
use wavelith_core::{Result, memory};

use crate::entropy::coefficients::LANES;
use crate::{Component, Plan};

/// Samples beside each row: room for a neighbour, and for the surplus of the last vector.
pub const MARGIN: usize = 64;

pub struct Plane<'a> {
    pub component: &'a Component,
    /// The component's column that the rows start at.
    first_column: usize,
    /// The component's rows that the current row of MCUs has. The one before them is kept too.
    rows: Range<usize>,
    pub stride: usize,
    samples: Vec<u16>,
    /// A lossless channel has one value in `1 << skip`.
    skip: u8,
    /// One row of the channel.
    line: Vec<u16>,
}

impl<'a> Plane<'a> {
    /// A plane that starts at a column of blocks, and has room for whole groups of them.
    pub fn new(plan: &'a Plan, index: usize, first_block: usize) -> Result<Self> {
        let component = &plan.components()[index];
        let [across, down] = plan.frame().sampling[index];
        let blocks = (plan.mcus()[0].end * across - first_block).next_multiple_of(LANES);
        let stride = MARGIN + blocks * component.block_size;
        let height = down * component.block_size;
        Ok(Self {
            component,
            first_column: first_block * component.block_size,
            rows: 0..height,
            stride,
            samples: memory::zeroed((1 + height) * stride + 2 * MARGIN)?,
            skip: plan.skip(),
            line: memory::zeroed(component.crop[0].len() + 3 * MARGIN)?,
        })
    }

    pub fn fill(&mut self, value: u16) {
        self.samples.fill(value);
    }

    /// Moves on to a row of MCUs.
    pub fn begin(&mut self, mcu_row: usize) {
        let height = self.rows.len();
        self.rows = mcu_row * height..(mcu_row + 1) * height;
        self.samples.copy_within(
            height * self.stride + MARGIN - 1..(height + 1) * self.stride + MARGIN - 1,
            MARGIN - 1,
        );
    }

    /// The samples from the start of one of the current rows on.
    pub fn rows_mut(&mut self, row: usize) -> &mut [u16] {
        &mut self.samples[(1 + row) * self.stride + MARGIN..]
    }

    /// Gives the samples at the left and right edge of the picture a neighbour like themselves.
    pub fn extend_edges(&mut self) {
        let width = self.component.size[0] - self.first_column;
        for start in (1..=self.rows.len()).map(|row| row * self.stride + MARGIN) {
            self.samples[start - 1] = self.samples[start];
            if width <= self.stride - MARGIN {
                self.samples[start + width] = self.samples[start + width - 1];
            }
        }
    }

    /// How many rows of the output can be made by now.
    pub fn ready(&self) -> usize {
        let Component { upsampling, smooth, crop, needed, .. } = self.component;
        if self.rows.end >= needed[1].end {
            return crop[1].len();
        }
        let upsampled = self.rows.end * upsampling[1] - usize::from(*smooth && upsampling[1] == 2);
        upsampled.div_ceil(1 << self.skip).saturating_sub(crop[1].start).min(crop[1].len())
    }

    /// Where a sample of the component is.
    #[inline(always)]
    fn place(&self, x: usize, y: usize) -> usize {
        (y + 1 - self.rows.start) * self.stride + MARGIN + x - self.first_column
    }

    /// The channel's values in a row of the output. At least [`MARGIN`] meaningless ones follow.
    #[inline(always)]
    pub fn line<S: Simd>(&mut self, simd: S, row: usize) -> &[u16] {
        let Component { upsampling: [across, down], smooth, size, ref crop, .. } = *self.component;
        let columns = &crop[0];
        let y = (crop[1].start + row) << self.skip;
        let first = (columns.start << self.skip) / across;
        let near = self.place(first, y / down);
        if smooth {
            let other =
                if y.is_multiple_of(2) { (y / 2).saturating_sub(1) } else { (y / 2 + 1).min(size[1] - 1) };
            let far = if down == 2 { self.place(first, other) } else { near };
            if across == 1 {
                let bias = 1 + y as u16 % 2;
                let sources = self.samples[near..].iter().zip(&self.samples[far..]);
                for (value, (near, far)) in self.line[..columns.len()].iter_mut().zip(sources) {
                    *value = (3 * near + far + bias) >> 2;
                }
                return &self.line;
            }
            let line = &mut self.line[..(columns.len() + 1).next_multiple_of(2 * S::u16s::LEN)];
            let biases = if down == 2 { [8, 7] } else { [4, 8] };
            double(simd, &self.samples[near - 1..], &self.samples[far - 1..], biases, line);
            return &self.line[columns.start % 2..];
        }
        if across == 1 && self.skip == 0 {
            return &self.samples[near..];
        }
        for (value, x) in self.line.iter_mut().zip(columns.clone()) {
            *value = self.samples[near + (x << self.skip) / across - first];
        }
        &self.line
    }
}

/// The triangle filter to twice the width. Both rows start one sample early.
#[inline(always)]
fn double<S: Simd>(simd: S, near: &[u16], far: &[u16], biases: [u16; 2], line: &mut [u16]) {
    let lanes = S::u16s::LEN;
    for (index, out) in line.chunks_exact_mut(2 * lanes).enumerate() {
        let near = &near[index * lanes..][..lanes + 2];
        let far = &far[index * lanes..][..lanes + 2];
        let mut columns = [S::u16s::splat(simd, 0); 3];
        for (at, column) in columns.iter_mut().enumerate() {
            *column = S::u16s::from_slice(simd, &near[at..][..lanes]) * 3
                + S::u16s::from_slice(simd, &far[at..][..lanes]);
        }
        let [left, middle, right] = columns;
        let (low, high) =
            ((middle * 3 + left + biases[0]) >> 4).interleave((middle * 3 + right + biases[1]) >> 4);
        low.store_slice(&mut out[..lanes]);
        high.store_slice(&mut out[lanes..]);
    }
}
