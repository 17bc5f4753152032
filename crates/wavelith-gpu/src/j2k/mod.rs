//! JPEG 2000 plans as rows of a bundle's tables, and the launches that work through them.

mod jobs;
mod launch;
mod lookup;
mod schedule;
mod wavelet;

use std::ops::Range;

use wavelith_j2k::{Plan, Tile};

use self::jobs::BandStore;
pub use self::launch::{decode_blocks, synthesise};
pub use self::lookup::Lookup;
pub use self::schedule::{Key, Schedule};
use crate::compose;
use crate::rows::{self, Part, Place};
use crate::tables::{Tables, aligned_words};
use crate::target::Surface;

/// A tile is cut into parts of about this many coded bytes, so that many threads can stage a large one.
const PART_BYTES: usize = 128 << 10;

/// The share of a plan that one [`Part`] writes.
#[derive(Debug)]
pub enum Work {
    /// Palettes, and the tasks that make the picture from its components.
    Compose,
    /// Some blocks of a tile; and with its first, its wavelet.
    Blocks {
        tile: usize,
        blocks: Range<usize>,
        /// Where the tile's bands start in the plan's scratch memory.
        bands: usize,
    },
}

/// Divides a plan into parts, counts their rows in `tables`, and gives each job's key.
pub fn divide(plan: &Plan, place: &Place, tables: &mut Tables, keys: &mut Vec<Key>) -> Vec<Part> {
    let mut parts = Vec::with_capacity(plan.tiles().len());
    let mut add = |tables: &mut Tables, work| {
        let start = tables.counts();
        write(plan, &work, place, tables, Some(keys));
        parts.push(Part { start, work: rows::Work::J2k(work) });
    };
    if plan.compose().is_some() {
        add(tables, Work::Compose);
    }
    for (index, tile) in plan.tiles().iter().enumerate() {
        let (bands, mut first) = (tables.scratch, 0);
        loop {
            let mut bytes = 0;
            let fitting = tile.blocks()[first..].iter().take_while(|block| {
                bytes += block.len as usize;
                bytes - (block.len as usize) < PART_BYTES
            });
            let end = first + fitting.count();
            add(tables, Work::Blocks { tile: index, blocks: first..end, bands });
            first = end;
            if end == tile.blocks().len() {
                break;
            }
        }
    }
    parts
}

/// Writes one part's rows.
pub fn write(plan: &Plan, work: &Work, place: &Place, tables: &mut Tables, keys: Option<&mut Vec<Key>>) {
    let components = match plan.compose() {
        Some(compose) => Surface { address: place.components, layout: compose.components.layout() },
        None => place.surface,
    };
    match *work {
        Work::Compose => {
            let compose = plan.compose().expect("only a composed plan has this part");
            compose::picture(tables, compose, place.payload, components, place.surface, plan.output());
        }
        Work::Blocks { tile, ref blocks, bands } => {
            let tile = &plan.tiles()[tile];
            let stores = band_stores(tile, place.scratch + bands);
            if blocks.start == 0 {
                tables.allocate(stores.last().map_or(0, |last| last.end - (place.scratch + bands)));
                wavelet::write(plan, tile, &stores, components, tables);
            }
            jobs::write(plan, tile, blocks.clone(), &stores, place, tables, keys);
        }
    }
}

/// Places a tile's bands one after another from `start`.
fn band_stores(tile: &Tile, mut start: usize) -> Vec<BandStore> {
    let store = |band| {
        let store = BandStore::new(tile, band, start);
        start += aligned_words(store.end - start);
        store
    };
    tile.bands().iter().map(store).collect()
}
