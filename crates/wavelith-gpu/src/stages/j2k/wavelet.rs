//! A tile's wavelet levels as tasks.

use std::ops::Range;

use bytemuck::Zeroable;
use wavelith_j2k::{Level, Orientation, Plan, Rect, Tile, TileComponent};

use super::shared::wavelet::{Axis, Depth, FinishTask, LevelTask, Synthesis, USEFUL_LANES};
use super::stores::{Spot, Starts, Store};
use super::tables::{Counts, Launch, Tables};
use crate::stages::pixels::shared::RUN;
use crate::stages::pixels::{Surface, groups};

const BANDS: [Orientation; 4] = [Orientation::LL, Orientation::HL, Orientation::LH, Orientation::HH];

/// Rows in a strip. Each strip rereads a few rows of its neighbours, so tall ones do less work; but a
/// lane takes its strip's rows one after another, so small levels want short ones.
fn strip_rows(rows: u32) -> u32 {
    let strips = rows.div_ceil((rows / 4).clamp(8, 64));
    rows.div_ceil(strips).next_multiple_of(2)
}

/// The making of `window` from the bands of `signal`, and the warps that it takes.
fn synthesis(signal: Rect, window: Rect, reversible: bool) -> (Synthesis, u32) {
    let axis = |[first, end]: [u32; 2], [start, stop]: [u32; 2]| {
        let at = |coordinate: u32| (coordinate - (first & !1)) as i32;
        // On one sample the 5/3's lifting does just what the standard asks, but the 9/7's does not.
        Axis {
            first: at(first),
            last: at(end - 1),
            start: at(start),
            end: at(stop),
            lifts: (reversible || end - first > 1).into(),
        }
    };
    let axes = [
        axis([signal.x0, signal.x1], [window.x0, window.x1]),
        axis([signal.y0, signal.y1], [window.y0, window.y1]),
    ];
    let (columns, rows) = (window.x1 - (window.x0 & !1), window.y1 - (window.y0 & !1));
    let (slots_across, strip_rows) = (columns.div_ceil(RUN as u32) + 2, strip_rows(rows));
    let slots = u64::from(slots_across) * u64::from(rows.div_ceil(strip_rows));
    let synthesis = Synthesis {
        axes,
        first_warp: 0,
        slots_across,
        strip_rows,
        column_step: 1,
        gain: 1.0,
        reversible: reversible.into(),
    };
    (synthesis, (slots - 2).div_ceil(USEFUL_LANES.into()) as u32)
}

/// The samples of a level's four bands.
fn inputs(level: Rect, low: &Store, details: &[Store]) -> [Spot; 4] {
    std::array::from_fn(|index| {
        let (rect, store) = (level.band(BANDS[index]), if index == 0 { low } else { &details[index - 1] });
        if rect.is_empty() { Spot::default() } else { store.from(rect.x0, rect.y0) }
    })
}

/// Finished samples, seen as four interleaved bands that need no lifting.
fn interleaved(rect: Rect, store: &Store) -> [Spot; 4] {
    BANDS.map(|band| {
        let [x, y] = band.is_high().map(u32::from);
        let mut spot = store.from(rect.x0 + x, rect.y0 + y);
        spot.pitch = if x < rect.width() && y < rect.height() { spot.pitch.wrapping_mul(2) } else { 0 };
        spot
    })
}

/// A task of `N` components, before it has a place. Its result goes to `out`.
struct Step<const N: usize, O> {
    launch: Launch,
    warps: u32,
    synthesis: Synthesis,
    inputs: [[Spot; 4]; N],
    out: O,
}

impl<const N: usize, O> Step<N, O> {
    /// Takes its warps for the task of this number.
    fn assigned(&self, task: usize, tables: &mut Tables) -> Synthesis {
        Synthesis { first_warp: tables.assign(self.launch, task, self.warps), ..self.synthesis }
    }
}

/// The way from bands to channels of all tiles with one shape.
pub struct Wavelet {
    /// Those of the bands, in their order, and then those of the levels.
    pub stores: Vec<Store>,
    levels: Vec<Step<1, Spot>>,
    finishes: Vec<Step<3, Range<usize>>>,
    /// What it adds to the tables.
    pub rows: Counts,
}

impl Wavelet {
    pub fn new(tile: &Tile) -> Self {
        let (components, levels) = (tile.components(), tile.levels().len());
        let mut stores = Vec::with_capacity(tile.bands().len() + levels);
        let bands = tile.bands().iter().enumerate();
        stores.extend(bands.map(|(index, band)| Store::new(index, band.rect, band.rect.x0 & !3)));
        let finishes = Vec::with_capacity(1);
        let mut wavelet = Self { stores, levels: Vec::with_capacity(levels), finishes, rows: Counts::ZERO };
        let kind =
            |index: usize| (components[index].rect, components[index].place, components[index].reversible);
        let are_alike = |first| kind(first) == kind(first + 1) && kind(first) == kind(first + 2);
        for channels in groups(components.len(), are_alike) {
            if !components[channels.start].rect.is_empty() {
                wavelet.add_finish(tile, channels);
            }
        }
        (wavelet.rows.levels, wavelet.rows.finishes) =
            (wavelet.levels.len() as u32, wavelet.finishes.len() as u32);
        wavelet
    }

    /// Synthesises a component's first `count` levels into scratch memory, and returns the result.
    fn add_levels(&mut self, tile: &Tile, component: &TileComponent, count: usize) -> Store {
        let mut low = self.stores[component.bands.start];
        for (index, level) in tile.levels()[component.levels.clone()][..count].iter().enumerate() {
            let rect = level.rect;
            let made = Store::new(self.stores.len(), rect, rect.x0 & !1);
            self.stores.push(made);
            if !rect.is_empty() {
                let (synthesis, warps) = synthesis(rect, rect, component.reversible);
                let launch = Launch::Level(count - 1 - index);
                self.rows.add_warps(launch, warps);
                self.levels.push(Step {
                    launch,
                    warps,
                    synthesis: Synthesis { gain: level.gain, ..synthesis },
                    inputs: [inputs(rect, &low, &self.stores[component.bands.start + 1 + 3 * index..])],
                    out: made.from(rect.x0, rect.y0),
                });
            }
            low = made;
        }
        low
    }

    /// Makes and stores one component, or three that agree in size and wavelet.
    fn add_finish(&mut self, tile: &Tile, channels: Range<usize>) {
        let components = &tile.components()[channels.clone()];
        let &TileComponent { rect, reversible, .. } = &components[0];
        // The last level is fused with the store if the components have one in common.
        let last_of = |component: &TileComponent| tile.levels()[component.levels.clone()].last();
        let fused: Option<&Level> = last_of(&components[0]).filter(|last| {
            components.iter().all(|other| last_of(other).is_some_and(|level| level.rect == last.rect))
        });
        let mut all_inputs = [[Spot::default(); 4]; 3];
        for (component, bands) in components.iter().zip(&mut all_inputs) {
            let low = self.add_levels(tile, component, component.levels.len() - usize::from(fused.is_some()));
            *bands = match fused {
                Some(level) => inputs(level.rect, &low, &self.stores[component.bands.end - 3..]),
                None => interleaved(rect, &low),
            };
        }

        let at_origin = Rect { x0: 0, y0: 0, x1: rect.width(), y1: rect.height() };
        let (signal, window) = fused.map_or((at_origin, at_origin), |level| (level.rect, rect));
        let (mut synthesis, warps) = synthesis(signal, window, reversible);
        match fused {
            Some(level) => synthesis.gain = level.gain,
            None => (synthesis.column_step, synthesis.axes[0].lifts, synthesis.axes[1].lifts) = (2, 0, 0),
        }
        let launch = if channels.len() == 3 { Launch::FinishThree } else { Launch::FinishOne };
        self.rows.add_warps(launch, warps);
        self.finishes.push(Step { launch, warps, synthesis, inputs: all_inputs, out: channels });
    }

    /// Writes the tasks that take a tile from its bands to the channels of `to`.
    pub fn write(&self, plan: &Plan, tile: &Tile, starts: Starts, to: Surface, tables: &mut Tables) {
        let placed = |spots: &[Spot; 4]| std::array::from_fn(|band| starts.input(spots[band]));
        for level in &self.levels {
            let synthesis = level.assigned(tables.levels.next(), tables);
            tables.levels.push(LevelTask {
                synthesis,
                inputs: placed(&level.inputs[0]),
                out: starts.input(level.out),
            });
        }
        for finish in &self.finishes {
            let channels = finish.out.clone();
            let mut depths = [Depth::zeroed(); 3];
            for (depth, component) in depths.iter_mut().zip(&plan.components()[channels.clone()]) {
                *depth = Depth { greatest: component.centred_range().1, shift: component.level_shift() };
            }
            let (synthesis, place) =
                (finish.assigned(tables.finishes.next(), tables), tile.components()[channels.start].place);
            tables.finishes.push(FinishTask {
                synthesis,
                inputs: finish.inputs.each_ref().map(placed),
                depths,
                transforms_colour: (tile.transforms_colour() && channels.start == 0).into(),
                target: to.target(channels, place, Some(plan.tile_output())),
            });
        }
    }
}
