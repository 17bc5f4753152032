//! A tile's wavelet levels as tasks.

use std::ops::Range;

use bytemuck::Zeroable;
use wavelith_j2k::{Level, Orientation, Plan, Rect, Tile, TileComponent};

use super::jobs::BandStore;
use super::shared::wavelet::{Axis, Depth, FinishTask, Input, LevelTask, Synthesis, USEFUL_LANES};
use super::tables::{Launch, Tables};
use crate::stages::pixels::shared::RUN;
use crate::stages::pixels::{Surface, groups};

const BANDS: [Orientation; 4] = [Orientation::LL, Orientation::HL, Orientation::LH, Orientation::HH];
const ZEROS: Input = Input { start: 0, pitch: 0 };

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
fn inputs(level: Rect, low: &BandStore, details: &[BandStore]) -> [Input; 4] {
    std::array::from_fn(|index| {
        let (rect, store) = (level.band(BANDS[index]), if index == 0 { low } else { &details[index - 1] });
        if rect.is_empty() { ZEROS } else { store.from(rect.x0, rect.y0) }
    })
}

/// Finished samples, seen as four interleaved bands that need no lifting.
fn interleaved(rect: Rect, store: &BandStore) -> [Input; 4] {
    BANDS.map(|band| {
        let [x, y] = band.is_high().map(u32::from);
        let Input { start, pitch } = store.from(rect.x0 + x, rect.y0 + y);
        if x < rect.width() && y < rect.height() {
            Input { start, pitch: pitch.wrapping_mul(2) }
        } else {
            ZEROS
        }
    })
}

struct TileWriter<'w, 't> {
    tile: &'w Tile,
    stores: &'w [BandStore],
    tables: &'w mut Tables<'t>,
}

impl TileWriter<'_, '_> {
    fn last_level(&self, component: &TileComponent) -> Option<&Level> {
        self.tile.levels()[component.levels.clone()].last()
    }

    /// Synthesises a component's first `count` levels into scratch memory, and returns the result.
    fn levels(&mut self, component: &TileComponent, count: usize) -> BandStore {
        let stores = &self.stores[component.bands.clone()];
        let mut low = stores[0];
        for (index, level) in self.tile.levels()[component.levels.clone()][..count].iter().enumerate() {
            let (rect, start) = (level.rect, self.tables.scratch);
            let made = BandStore::over(rect, rect.x0 & !1, start);
            self.tables.allocate(made.end - start);
            if !rect.is_empty() {
                let (synthesis, warps) = synthesis(rect, rect, component.reversible);
                let first_warp =
                    self.tables.assign(Launch::Level(count - 1 - index), self.tables.levels.next(), warps);
                self.tables.levels.push(|| LevelTask {
                    synthesis: Synthesis { first_warp, gain: level.gain, ..synthesis },
                    inputs: inputs(rect, &low, &stores[1 + 3 * index..]),
                    out: made.from(rect.x0, rect.y0),
                });
            }
            low = made;
        }
        low
    }

    /// Makes and stores one component, or three that agree in size and wavelet.
    fn finish(&mut self, plan: &Plan, channels: Range<usize>, to: Surface) {
        let components = &self.tile.components()[channels.clone()];
        let &TileComponent { rect, reversible, place, .. } = &components[0];
        // The last level is fused with the store if the components have one in common.
        let last = self.last_level(&components[0]).copied();
        let fused = last.filter(|last| {
            components.iter().all(|other| self.last_level(other).is_some_and(|level| level.rect == last.rect))
        });
        let mut task = FinishTask::zeroed();
        for (component, bands) in components.iter().zip(&mut task.inputs) {
            let low = self.levels(component, component.levels.len() - usize::from(fused.is_some()));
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
        synthesis.first_warp = self.tables.assign(launch, self.tables.finishes.next(), warps);
        let transforms_colour = (self.tile.transforms_colour() && channels.start == 0).into();
        self.tables.finishes.push(|| {
            for (depth, component) in task.depths.iter_mut().zip(&plan.components()[channels.clone()]) {
                *depth = Depth { greatest: component.centred_range().1, shift: component.level_shift() };
            }
            FinishTask {
                synthesis,
                transforms_colour,
                target: to.target(channels, place, Some(plan.tile_output())),
                ..task
            }
        });
    }
}

/// Writes the tasks that take a tile from its bands to the channels of `to`.
pub fn write(plan: &Plan, tile: &Tile, stores: &[BandStore], to: Surface, tables: &mut Tables) {
    let components = tile.components();
    let kind = |index: usize| (components[index].rect, components[index].place, components[index].reversible);
    let mut writer = TileWriter { tile, stores, tables };
    for channels in
        groups(components.len(), |first| kind(first) == kind(first + 1) && kind(first) == kind(first + 2))
    {
        if !components[channels.start].rect.is_empty() {
            writer.finish(plan, channels, to);
        }
    }
}
