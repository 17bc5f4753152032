//! One component of a tile as a stream of rows.
//!
//! Each wavelet level pulls rows from the level below and from its three bands, and keeps only the
//! few that lifting needs, so no plane of coefficients or samples is ever whole in memory.

use fearless_simd::prelude::*;
use wavelith_core::Result;

use super::bands::{BandRows, Coefficients};
use super::lifting::{self, Edges, FiveThree, MAX_STEPS, NineSeven, Wavelet};
use super::simd::{Buffer, LANES, padded, vectorized};
use crate::{Orientation, Rect, Tile, TileComponent};

/// The words before a line's first sample. They hold its mirror image, and keep it aligned.
const MARGIN: usize = LANES;

fn steps(component: &TileComponent) -> usize {
    if component.reversible { FiveThree::STEPS } else { NineSeven::STEPS }
}

/// Calls `visit` with each level's index, from the largest, and with the part of it that is
/// synthesised to make `wanted`. Returns the part of the LL band that is read.
///
/// Each part is treated as a whole signal: the error of a false edge stays within its margin.
fn footprint(
    tile: &Tile,
    component: &TileComponent,
    mut wanted: Rect,
    mut visit: impl FnMut(usize, Rect),
) -> Rect {
    for (index, level) in tile.levels()[component.levels.clone()].iter().enumerate().rev() {
        let rect = wanted.grown(steps(component) as u32).intersection(level.rect);
        visit(index, rect);
        wanted = rect.band(Orientation::LL);
    }
    wanted
}

/// The index of each of a level's bands, and its part of `rect`.
fn details(component: &TileComponent, level: usize, rect: Rect) -> [(usize, Rect); 3] {
    Orientation::DETAILS.map(|band| (component.bands.start + 3 * level + band as usize, rect.band(band)))
}

/// Asks for the blocks that `wanted` of a component needs.
pub(super) fn request(coefficients: &mut Coefficients, tile: &Tile, component: &TileComponent, wanted: Rect) {
    let lowest = footprint(tile, component, wanted, |level, rect| {
        for (band, part) in details(component, level, rect) {
            coefficients.request(tile, band, part);
        }
    });
    coefficients.request(tile, component.bands.start, lowest);
}

/// The words in one of a level's rows. Samples lag by the steps twice: for the mirror, and in lifting.
fn row_len(rect: Rect) -> usize {
    (rect.width() as usize + 1 + 2 * MAX_STEPS).next_multiple_of(2 * LANES)
}

/// The words in the line of a level's low-pass or high-pass samples.
fn line_len(rect: Rect) -> usize {
    MARGIN + row_len(rect) / 2 + LANES
}

/// The copies that extend a row symmetrically, as indices into its low line and the high line after it.
fn mirror(rect: Rect, steps: usize) -> [(u32, u32); 2 * MAX_STEPS] {
    let (first, last) = (i64::from(rect.x0 % 2), i64::from(rect.width()) - 1);
    let index = |x: i64| ((first + x) >> 1) + MARGIN as i64 + ((first + x) & 1) * line_len(rect) as i64;
    let mut copies = [(0, 0); _];
    if last > 0 {
        for (copy, x) in
            copies.iter_mut().zip((1..=steps as i64).flat_map(|distance| [-distance, last + distance]))
        {
            let folded = x.abs() % (2 * last);
            *copy = (index(x) as u32, index(folded.min(2 * last - folded)) as u32);
        }
    }
    copies
}

struct Level<'a> {
    rect: Rect,
    gain: f32,
    /// Whether the level below has any samples.
    has_low: bool,
    bands: [BandRows<'a>; 3],
    mirror: [(u32, u32); 2 * MAX_STEPS],
    /// Where the samples to hand out start in a row, and the next row to hand out.
    start: usize,
    y: i64,
    /// The even row that goes into the vertical lifting next, and the end of the rows that came out.
    next_pair: i64,
    made: i64,
    /// A line for each band. Index [`MARGIN`] of each is for the pair of columns that holds `rect.x0`.
    lines: &'a mut [i32],
    /// An even and an odd row. A vector can be read from any sample.
    pair: [&'a mut [i32]; 2],
    earlier: &'a mut [i32],
}

/// The LL band, and a line for its rows.
struct Lowest<'a> {
    band: BandRows<'a>,
    line: &'a mut [i32],
}

/// The rows of a rectangle of a component, from the top.
pub(super) struct Rows<'a> {
    reversible: bool,
    /// From the largest.
    levels: Vec<Level<'a>>,
    lowest: Lowest<'a>,
}

impl<'a> Rows<'a> {
    /// The blocks that [`request`] names for `wanted` must have been decoded.
    pub fn new(
        coefficients: &'a Coefficients,
        tile: &'a Tile,
        component: &TileComponent,
        mut wanted: Rect,
        buffer: &'a mut Buffer,
    ) -> Result<Self> {
        let (steps, mut len) = (steps(component), 0);
        let lowest = footprint(tile, component, wanted, |_, rect| {
            len += 4 * line_len(rect) + (2 + steps) * row_len(rect) + 2 * LANES;
        });
        let mut memory = buffer.resized::<i32>(len + padded(lowest.width() as usize) + LANES)?;
        // Lanes outside the signal are lifted too. Stale words could be subnormal floats, which are slow.
        memory.fill(0);
        let mut take = |len| memory.split_off_mut(..len).expect("the lengths were added up");
        let mut levels = Vec::with_capacity(component.levels.len());
        footprint(tile, component, wanted, |index, rect| {
            levels.push(Level {
                rect,
                gain: tile.levels()[component.levels.start + index].gain,
                bands: details(component, index, rect)
                    .map(|(band, part)| coefficients.rows(tile, band, part)),
                has_low: !rect.band(Orientation::LL).is_empty(),
                mirror: mirror(rect, steps),
                start: 2 * steps + wanted.x0.saturating_sub(rect.x0 & !1) as usize,
                made: i64::MIN,
                y: wanted.y0.into(),
                next_pair: (rect.y0 & !1).into(),
                lines: take(4 * line_len(rect)),
                pair: [take(row_len(rect) + LANES), take(row_len(rect) + LANES)],
                earlier: take(steps * row_len(rect)),
            });
            wanted = rect.band(Orientation::LL);
        });
        let lowest = Lowest { band: coefficients.rows(tile, component.bands.start, lowest), line: memory };
        Ok(Self { reversible: component.reversible, levels, lowest })
    }

    /// The next row, padded to whole vectors: integers if the component is reversible, else floats.
    #[inline(always)]
    pub fn next<S: Simd>(&mut self, simd: S) -> &[i32] {
        if self.reversible {
            next_row::<S, FiveThree>(simd, &mut self.levels, &mut self.lowest)
        } else {
            next_row::<S, NineSeven>(simd, &mut self.levels, &mut self.lowest)
        }
    }
}

fn next_row<'r, 'a, S: Simd, W: Wavelet>(
    simd: S,
    levels: &'r mut [Level<'a>],
    lowest: &'r mut Lowest<'a>,
) -> &'r [i32] {
    let Some((level, below)) = levels.split_first_mut() else {
        vectorized!(simd, lowest.band.read(simd, lowest.line));
        return lowest.line;
    };
    while level.y >= level.made {
        let low =
            (level.has_low && level.has_row(level.next_pair)).then(|| next_row::<S, W>(simd, below, lowest));
        vectorized!(simd, {
            level.read_lines::<S, W>(simd, low);
            level.lift::<S, W>(simd);
        });
    }
    let row = &level.pair[level.y as usize % 2];
    level.y += 1;
    &row[level.start..]
}

impl Level<'_> {
    fn has_row(&self, y: i64) -> bool {
        (i64::from(self.rect.y0)..i64::from(self.rect.y1)).contains(&y)
    }

    /// Fills the lines for the next pair of rows. `low` is the LL band's row, if it has one.
    #[inline(always)]
    fn read_lines<S: Simd, W: Wavelet>(&mut self, simd: S, low: Option<&[i32]>) {
        // If the first column is odd, the low-pass samples start with the second pair.
        let (first, width) = (self.rect.x0 as usize % 2, self.rect.width() as usize);
        let (len, lanes) = (line_len(self.rect), S::i32s::LEN);
        if let Some(low) = low {
            let count = padded((width + 1 - first) / 2);
            let line = self.lines[MARGIN + first..][..count].chunks_exact_mut(lanes);
            for (out, words) in line.zip(low[..count].chunks_exact(lanes)) {
                let words = S::i32s::from_slice(simd, words);
                let words =
                    if W::REVERSIBLE { words } else { (words.bitcast::<S::f32s>() * self.gain).bitcast() };
                words.store_slice(out);
            }
        }
        for band in 1..4 {
            if self.has_row(self.next_pair + band as i64 / 2) {
                let start = band * len + MARGIN + if band % 2 == 0 { first } else { 0 };
                self.bands[band - 1].read(simd, &mut self.lines[start..]);
            }
        }
        let (even, odd) = self.lines.split_at_mut(2 * len);
        let odd = &mut odd[..even.len()];
        for &(to, from) in &self.mirror[..2 * W::STEPS] {
            (even[to as usize], odd[to as usize]) = (even[from as usize], odd[from as usize]);
        }
    }

    /// Turns the lines into the next pair of rows.
    #[inline(always)]
    fn lift<S: Simd, W: Wavelet>(&mut self, simd: S) {
        let (rect, top, len) = (self.rect, self.next_pair, line_len(self.rect));
        let ([even, odd], earlier) = (&mut self.pair, &mut *self.earlier);
        if rect.width() == 1 {
            let first = rect.x0 as usize % 2;
            for (row, band) in [(&mut *even, first), (&mut *odd, 2 + first)] {
                let sample = &mut row[2 * W::STEPS + first..][..1];
                sample[0] = self.lines[band * len + MARGIN];
                lifting::halve::<W>(&mut sample[..first]);
            }
        } else {
            let line = |band: usize| &self.lines[band * len + MARGIN - W::STEPS / 2..][..row_len(rect) / 2];
            lifting::across::<S, W>(simd, [line(0), line(1), line(2), line(3)], [even, odd]);
        }

        // Step `s` lifts row `top - s`.
        let edges = Edges {
            top: (top - i64::from(rect.y0)) as usize,
            bottom: (top + 1 - i64::from(rect.y1)) as usize,
        };
        (self.next_pair, self.made) = (top + 2, top + 2 - W::STEPS as i64);
        if rect.height() == 1 {
            lifting::halve::<W>(odd);
            self.made = self.next_pair;
        } else if edges.top.min(edges.bottom) < W::STEPS {
            lifting::down::<S, W>(simd, [even, odd], earlier, Some(edges));
        } else {
            lifting::down::<S, W>(simd, [even, odd], earlier, None);
        }
    }
}
