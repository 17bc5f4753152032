//! One component of a tile as a stream of rows.
//!
//! Each wavelet level pulls rows from the level below and from its three bands, and keeps only the
//! few that lifting needs, so no plane of coefficients or samples is ever whole in memory.

use fearless_simd::prelude::*;
use wavelith_core::Result;

use super::bands::{BandRows, Coefficients};
use super::lifting::{self, Edges, FiveThree, MAX_STEPS, NineSeven, Wavelet};
use super::simd::{Buffer, LANES, load, padded, vectorized};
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

struct Level<'a> {
    rect: Rect,
    gain: f32,
    bands: [BandRows<'a>; 3],
    /// The column and the row of the next sample to hand out.
    x: u32,
    y: i64,
    /// The even row that goes into the vertical lifting next.
    next_pair: i64,
    /// The even and odd samples of a row. Index [`MARGIN`] is for the pair that holds `rect.x0`.
    lines: [&'a mut [i32]; 2],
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
            len += 2 * line_len(rect) + (2 + steps) * row_len(rect) + 2 * LANES;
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
                x: wanted.x0,
                y: wanted.y0.into(),
                next_pair: (rect.y0 & !1).into(),
                lines: [take(line_len(rect)), take(line_len(rect))],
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
        read_band(simd, &mut lowest.band, lowest.line);
        return lowest.line;
    };
    let (rows, steps) = (i64::from(level.rect.y0)..i64::from(level.rect.y1), W::STEPS as i64);
    while level.y >= level.next_pair - steps {
        let top = level.next_pair;
        for parity in [0, 1] {
            if rows.contains(&(top + parity as i64)) {
                let has_low = parity == 0 && !level.rect.band(Orientation::LL).is_empty();
                let low = has_low.then(|| next_row::<S, W>(simd, below, lowest));
                vectorized!(simd, level.synthesise_across::<S, W>(simd, parity, low));
            }
        }
        level.next_pair += 2;
        if level.rect.height() == 1 {
            if W::REVERSIBLE {
                level.pair[1].iter_mut().for_each(|sample| *sample >>= 1);
            }
            break;
        }
        // Step `s` lifts row `top - s`.
        let edges = Edges { top: (top - rows.start) as usize, bottom: (top + 1 - rows.end) as usize };
        let ([even, odd], earlier) = (&mut level.pair, &mut *level.earlier);
        if edges.top.min(edges.bottom) < W::STEPS {
            vectorized!(simd, lifting::down::<S, W>(simd, [even, odd], earlier, Some(edges)));
        } else {
            vectorized!(simd, lifting::down::<S, W>(simd, [even, odd], earlier, None));
        }
    }
    let row = &level.pair[level.y as usize % 2];
    level.y += 1;
    &row[2 * W::STEPS + (level.x - (level.rect.x0 & !1)) as usize..]
}

fn read_band<S: Simd>(simd: S, band: &mut BandRows, line: &mut [i32]) {
    vectorized!(simd, band.read(simd, line));
}

impl Level<'_> {
    /// Makes one row of `pair` from the next row of two bands. `low` is the LL band's, if it has one.
    #[inline(always)]
    fn synthesise_across<S: Simd, W: Wavelet>(&mut self, simd: S, parity: usize, low: Option<&[i32]>) {
        // Columns count from the even one at or before the first.
        let (first, width) = (self.rect.x0 as usize % 2, self.rect.width() as usize);
        let [even, odd] = &mut self.lines;
        let [high_low, low_high, high_high] = &mut self.bands;
        if let Some(low) = low {
            let len = padded((width + 1 - first) / 2);
            for (at, out) in even[MARGIN + first..][..len].chunks_exact_mut(S::i32s::LEN).enumerate() {
                let words: S::i32s = load(simd, low, at * S::i32s::LEN);
                let words =
                    if W::REVERSIBLE { words } else { (words.bitcast::<S::f32s>() * self.gain).bitcast() };
                words.store_slice(out);
            }
        } else if parity == 1 {
            read_band(simd, low_high, &mut even[MARGIN + first..]);
        }
        read_band(simd, if parity == 0 { high_low } else { high_high }, &mut odd[MARGIN..]);

        let row = &mut self.pair[parity][..row_len(self.rect)];
        if width == 1 {
            row[2 * W::STEPS + first] = self.lines[first][MARGIN] >> (first * usize::from(W::REVERSIBLE));
            return;
        }
        // Each sample of the mirror copies one that is in place by then, even in the shortest row.
        let (start, last) = (2 * MARGIN + first, 2 * MARGIN + first + width - 1);
        for distance in 1..=W::STEPS {
            for (to, from) in [(start - distance, start + distance), (last + distance, last - distance)] {
                let line = &mut self.lines[to % 2];
                line[to / 2] = line[from / 2];
            }
        }
        let [low, high] = self.lines.each_ref().map(|line| &line[MARGIN - W::STEPS / 2..]);
        lifting::across::<S, W>(simd, low, high, row);
    }
}
