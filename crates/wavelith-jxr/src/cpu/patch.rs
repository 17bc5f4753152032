//! Reconstructing a rectangle that fits the cache, from staged macroblocks to the output.

use bytemuck::Pod;
use fearless_simd::prelude::*;
use wavelith_core::output::Writer;

use super::colour;
use super::lifting::{self, interleave};
use super::overlap::Grid;
use super::store::Store;
use super::window::Window;
use crate::Part;
use crate::geometry::{MACROBLOCK, Rect};
use crate::staged::Unit;

/// The staged macroblocks of a rectangle.
struct Source<'s> {
    rect: Rect,
    macroblocks: Vec<&'s [i32]>,
}

impl<'s> Source<'s> {
    #[inline(always)]
    fn words(&self, x: usize, y: usize) -> &'s [i32] {
        self.macroblocks[(y - self.rect[1].start) * self.rect[0].len() + x - self.rect[0].start]
    }

    #[inline(always)]
    fn unit(&self, x: usize, y: usize, channel: usize) -> &'s Unit {
        &bytemuck::cast_slice(&self.words(x, y)[channel * Unit::WORDS..][..Unit::WORDS])[0]
    }
}

/// The memory that one thread reuses from patch to patch.
#[derive(Default)]
pub struct Scratch {
    /// One for each coded channel.
    windows: Vec<Window>,
    spare: Window,
    grid: Grid,
    /// The words of each output channel: one row, or the whole patch if it is to be transposed.
    lines: Vec<Vec<i32>>,
    turned: Vec<Vec<i32>>,
}

impl Scratch {
    /// Decodes the pixels of `patch`, which lies in the part's crop.
    #[inline(always)]
    pub fn render<S: Simd>(
        &mut self,
        simd: S,
        part: &Part,
        store: &Store,
        patch: &Rect,
        writer: &mut Writer,
    ) {
        let transform = &part.transform;
        let inner = [0, 1].map(|axis| part.macroblocks_for(axis, &patch[axis]));
        let outer = [0, 1].map(|axis| part.with_neighbours(axis, inner[axis].clone()));
        let source = Source { macroblocks: store.gather(&outer), rect: outer };
        self.windows.resize_with(transform.channels.max(self.windows.len()), Window::default);
        for (channel, window) in self.windows[..transform.channels].iter_mut().enumerate() {
            let (spare, grid, subsampling) =
                (&mut self.spare, &mut self.grid, transform.subsampling_of(channel));
            spare.place(
                if transform.overlap == 2 { &source.rect } else { &inner },
                subsampling.map(|shift| 4 >> shift),
            );
            simd.vectorize(
                #[inline(always)]
                || lowpass_plane(simd, part, &source, channel, spare),
            );
            if transform.overlap == 2 && subsampling[0] > 0 {
                grid.lay(part, spare, 2);
                grid.filter_subsampled(simd, spare, transform.legacy);
            } else if transform.overlap == 2 {
                overlap(simd, part, grid, spare, None);
            }
            if transform.lowpass_only {
                std::mem::swap(window, spare);
            } else {
                window.place(&inner, subsampling.map(|shift| MACROBLOCK >> shift));
                simd.vectorize(
                    #[inline(always)]
                    || pixel_plane(simd, &source, channel, spare, window),
                );
                if transform.overlap > 0 {
                    overlap(simd, part, grid, window, transform.compensates().then_some((&source, channel)));
                }
            }
            if subsampling[1] > 0 {
                spare.double_rows(window, transform.centring[1].into());
                std::mem::swap(window, spare);
            }
            if subsampling[0] > 0 {
                spare.double_columns(window, transform.centring[0].into());
                std::mem::swap(window, spare);
            }
            if transform.reduce() > 0 {
                spare.shrink(window, transform.shrink, transform.gain);
                std::mem::swap(window, spare);
            }
        }
        simd.vectorize(
            #[inline(always)]
            || self.write(simd, part, patch, writer),
        );
    }

    #[inline(always)]
    fn write<S: Simd>(&mut self, simd: S, part: &Part, patch: &Rect, writer: &mut Writer) {
        let (orientation, channels) = (part.orientation, part.conversion.channels.len());
        let (width, height) = (patch[0].len(), patch[1].len());
        let [left, top] = [0, 1].map(|axis| super::in_output(part, axis, &patch[axis]).start);
        self.lines.resize_with(channels, Vec::new);
        self.lines.iter_mut().for_each(|line| line.resize(width.next_multiple_of(S::i32s::LEN), 0));
        self.turned.resize_with(if orientation.transpose { channels } else { 0 }, Vec::new);
        self.turned.iter_mut().for_each(|words| words.resize(width * height, 0));
        for (row, y) in patch[1].clone().enumerate() {
            colour::convert(simd, &part.conversion, &mut self.windows, [patch[0].start, y], &mut self.lines);
            if orientation.flip[0] {
                self.lines.iter_mut().for_each(|line| line[..width].reverse());
            }
            let row = if orientation.flip[1] { height - 1 - row } else { row };
            if !orientation.transpose {
                store(writer, part.first_channel, [left, top + row], &self.lines, 0..width);
            }
            for (turned, line) in self.turned.iter_mut().zip(&self.lines) {
                turned[row..].iter_mut().step_by(height).zip(line).for_each(|(word, &value)| *word = value);
            }
        }
        if orientation.transpose {
            store_turned(writer, part.first_channel, [top, left], &self.turned, height);
        }
    }
}

#[inline(always)]
fn store(
    writer: &mut Writer,
    first: usize,
    [x, y]: [usize; 2],
    lines: &[Vec<i32>],
    part: std::ops::Range<usize>,
) {
    let (x, y, run) = (x as u32, y as u32, |channel: usize| &lines[channel][part.clone()]);
    match lines.len() {
        3 => writer.store(first, x, y, [run(0), run(1), run(2)]),
        4 => writer.store(first, x, y, [run(0), run(1), run(2), run(3)]),
        count => {
            for channel in 0..count {
                writer.store(first + channel, x, y, [run(channel)]);
            }
        }
    }
}

/// Stores rows of `width` words. It stands apart so that the rare case is compiled only once.
#[inline(never)]
fn store_turned(writer: &mut Writer, first: usize, [x, y]: [usize; 2], words: &[Vec<i32>], width: usize) {
    for row in 0..words[0].len() / width {
        store(writer, first, [x, y + row], words, row * width..(row + 1) * width);
    }
}

/// Runs the overlap filter over a window. HD Photo's compensation needs the channel's macroblocks.
#[inline(always)]
fn overlap<S: Simd>(
    simd: S,
    part: &Part,
    grid: &mut Grid,
    window: &mut Window,
    steps: Option<(&Source, usize)>,
) {
    grid.lay(part, window, 4);
    for line in grid.lines(1) {
        if let Some((source, channel)) = steps {
            // A cell belongs to the macroblock during which jxrlib filters it.
            let lead = if window.density[0] == MACROBLOCK { 2 } else { 1 };
            let owner = |axis: usize, line: usize| {
                let macroblock = (line + lead) >> (window.density[axis] / 4).ilog2();
                (window.macroblocks[axis].start + macroblock).min(source.rect[axis].end - 1)
            };
            if line == 0 || owner(1, line) != owner(1, line - 1) {
                for column in grid.lines(0) {
                    grid.limits[column] = source.unit(owner(0, column), owner(1, line), channel).leak_limit;
                }
            }
        }
        filter_row(simd, grid, window, line, part.transform.legacy, steps.is_some());
    }
}

fn filter_row<S: Simd>(
    simd: S,
    grid: &Grid,
    window: &mut Window,
    line: usize,
    legacy: bool,
    compensate: bool,
) {
    simd.vectorize(
        #[inline(always)]
        || grid.filter_row(simd, window, line, legacy, compensate),
    );
}

/// Fills a window with the DC values of its blocks. Each lane transforms one macroblock.
#[inline(always)]
fn lowpass_plane<S: Simd>(simd: S, part: &Part, source: &Source, channel: usize, window: &mut Window) {
    let (lanes, [columns, rows]) = (S::i32s::LEN, window.macroblocks.clone());
    let ([width, height], doubling) = (window.density, part.transform.doubled >> channel & 1);
    for (row, y) in rows.enumerate() {
        for first in (0..columns.len()).step_by(lanes) {
            let mut values = [S::i32s::splat(simd, 0); 16];
            for (lane, x) in (columns.start + first..columns.end).take(lanes).enumerate() {
                let unit = source.unit(x, y, channel);
                values.iter_mut().zip(&unit.lowpass).for_each(|(vector, &value)| vector[lane] = value);
            }
            let block = if width == 4 {
                lifting::core_transform(values)
            } else {
                lifting::subsampled_transform(values, height == 4)
            };
            for (at, &[a, b, c, d]) in block.as_chunks::<4>().0[..height].iter().enumerate() {
                let (low, high) = a.interleave(b);
                let vectors = if width == 4 { interleave([a, b, c, d]) } else { [low, high, c, d] };
                let to = &mut window.row_mut(row * height + at)[first * width..][..4 * lanes];
                for (vector, to) in vectors.into_iter().zip(to.chunks_exact_mut(lanes)) {
                    (vector << doubling).store_slice(to);
                }
            }
        }
    }
}

/// Fills a window by the inverse core transform of its blocks.
#[inline(always)]
fn pixel_plane<S: Simd>(simd: S, source: &Source, channel: usize, lowpass: &Window, window: &mut Window) {
    let ([columns, rows], [width, height], stride) =
        (window.macroblocks.clone(), window.density, window.stride);
    for (row, y) in rows.enumerate() {
        let first_row = y * height / 4 - lowpass.origin(1);
        let dc_rows = [0, 1, 2, 3].map(|at| lowpass.row(first_row + at.min(height / 4 - 1)));
        let values = window.rows_mut(row * height..(row + 1) * height);
        for (column, x) in columns.clone().enumerate() {
            let mut dc = [0; 16];
            for (to, from) in dc.as_chunks_mut::<4>().0.iter_mut().zip(dc_rows) {
                to.copy_from_slice(&from[x * width / 4 - lowpass.origin(0)..][..4]);
            }
            let (unit, to) = (source.unit(x, y, channel), &mut values[column * width..]);
            let rows = &source.words(x, y)[usize::from(unit.start)..];
            match unit.width {
                4 => transform_unit::<S, i32>(simd, unit, &dc, rows, to, stride, height),
                2 => transform_unit::<S, i16>(simd, unit, &dc, rows, to, stride, height),
                _ => transform_unit::<S, i8>(simd, unit, &dc, rows, to, stride, height),
            }
        }
    }
}

/// Writes `height` rows of 16 values. Each lane transforms one block. Subsampled chroma is half as
/// wide; the next macroblock overwrites the rest.
#[inline(always)]
fn transform_unit<S: Simd, T: Pod + Into<i32>>(
    simd: S,
    unit: &Unit,
    dc: &[i32; 16],
    words: &[i32],
    to: &mut [i32],
    stride: usize,
    height: usize,
) {
    let lanes = S::i32s::LEN;
    let mut rows = [[0; 16]; 16];
    let mut present = unit.rows;
    for row in
        bytemuck::cast_slice::<_, T>(words).as_chunks::<16>().0.iter().take(present.count_ones() as usize)
    {
        for (value, &narrow) in rows[present.trailing_zeros() as usize % 16].iter_mut().zip(row) {
            *value = narrow.into().wrapping_mul(unit.step);
        }
        present &= present - 1;
    }
    rows[0] = *dc;
    for first in (0..16).step_by(lanes).take_while(|&first| first < height) {
        let mut values = [S::i32s::splat(simd, 0); 16];
        for (vector, row) in values.iter_mut().zip(&rows) {
            *vector = S::i32s::from_slice(simd, &row[first..][..lanes]);
        }
        for (y, &row) in lifting::core_transform(values).as_chunks::<4>().0.iter().enumerate() {
            for (at, vector) in interleave(row).iter().enumerate() {
                let place = 4 * first + at * lanes;
                if place / 16 * 4 < height {
                    vector.store_slice(&mut to[(place / 16 * 4 + y) * stride + place % 16..][..lanes]);
                }
            }
        }
    }
}
