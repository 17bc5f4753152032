//! The order of work, and its division among threads.
//!
//! Rows of tiles are independent. A tile is made in *slabs* of rows, which bound the memory: first
//! the blocks that the slab needs are decoded in parallel, and then its *strips* are synthesised in
//! parallel, each through all levels and into the output.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::Simd;
use rayon::prelude::*;
use wavelith_core::output::Writer;
use wavelith_core::{Error, Result, error};

use super::bands::Coefficients;
use super::block::{BlockDecoder, Job};
use super::samples::{Channels, Depth, MAX_CHANNELS, Runs};
use super::simd::{Buffer, vectorized};
use super::synthesis::{self, Rows};
use crate::tile::in_tile;
use crate::{Block, Plan, Rect, Tile, TileComponent};

/// The samples in a slab for each thread that works on it, and for all of them.
const SLAB_SAMPLES_PER_THREAD: u64 = 1 << 19;
const MAX_SLAB_SAMPLES: u64 = 1 << 23;
/// Each strip synthesises a few rows of its neighbours again, so strips should not be thin.
const MIN_SLAB_ROWS: u64 = 128;
const MIN_STRIP_ROWS: u32 = 32;
/// Less work than this is not worth waking another thread for.
const MIN_STRIP_SAMPLES: u64 = 1 << 15;
const MIN_PARALLEL_JOBS: usize = 4;
/// A strip is synthesised in parts no wider than this, whose rows stay in the cache.
const MAX_COLUMNS: u32 = 2048;
/// The parts start at multiples of this, which are usually the edges of blocks.
const COLUMN_STEP: u32 = 128;

thread_local! {
    /// Taken for as long as a tile lasts. A thread that waits in rayon may start another meanwhile.
    static COEFFICIENTS: Cell<Coefficients> = Cell::default();
    static BLOCK_DECODER: RefCell<BlockDecoder> = RefCell::default();
    static ROW_BUFFERS: RefCell<([Buffer; MAX_CHANNELS], Runs)> = RefCell::default();
}

/// Counts a tile in progress. When there are as many as threads, as in a batch, each keeps to its
/// own thread and to small slabs that stay in that thread's cache. The pixels do not depend on it.
struct InProgress;

static IN_PROGRESS: AtomicUsize = AtomicUsize::new(0);

impl InProgress {
    fn enter() -> Self {
        IN_PROGRESS.fetch_add(1, Ordering::Relaxed);
        Self
    }

    /// The threads that this tile can expect for itself.
    fn threads(&self) -> u64 {
        rayon::current_num_threads().div_ceil(IN_PROGRESS.load(Ordering::Relaxed)) as u64
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        IN_PROGRESS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The blocks that lenient decoding made zeros: the first, and how many there are.
#[derive(Default)]
pub(super) struct Damage {
    first: Option<Error>,
    count: usize,
}

impl Damage {
    pub fn warning(self) -> Option<String> {
        self.first.map(|first| format!("{} damaged code-block(s) became zeros; {first}", self.count))
    }

    fn add(&mut self, later: Self) {
        self.first = self.first.take().or(later.first);
        self.count += later.count;
    }
}

/// Decodes all tiles into `out`, which has the layout of the plan's tile output.
pub(super) fn decode_tiles<S: Simd>(simd: S, plan: &Plan, out: &mut [u8]) -> Result<Damage> {
    let end = |component: &TileComponent| component.place[1] + component.rect.height();
    let mut writer = plan.tile_output().writer(out)?;
    let tile_rows: Vec<_> = (plan.tiles())
        .chunk_by(|a, b| a.components().iter().map(end).eq(b.components().iter().map(end)))
        .map(|tiles| (tiles, writer.split_off_above(|channel| end(&tiles[0].components()[channel]))))
        .collect();
    let decode_row = |(tiles, mut writer): (&[Tile], Writer)| {
        let (progress, mut coefficients, mut damage) =
            (InProgress::enter(), COEFFICIENTS.take(), Damage::default());
        for tile in tiles {
            coefficients.start(tile)?;
            for group in groups(simd, plan, tile) {
                group.decode(&progress, &mut coefficients, &mut writer, &mut damage)?;
            }
            coefficients.finish();
        }
        COEFFICIENTS.set(coefficients);
        Ok(damage)
    };
    // All results are collected, so that the error is the first row's however the threads run.
    let results: Vec<Result<Damage>> = tile_rows.into_par_iter().map(decode_row).collect();
    results.into_iter().try_fold(Damage::default(), |mut all, damage| {
        all.add(damage?);
        Ok(all)
    })
}

/// Components of a tile that cover the same pixels and are made together.
struct Group<'a, S> {
    simd: S,
    plan: &'a Plan<'a>,
    tile: &'a Tile,
    components: &'a [TileComponent],
    channels: Channels,
}

/// A tile's components, in groups. Those of a colour transform always fall in one.
fn groups<'a, S: Simd>(simd: S, plan: &'a Plan, tile: &'a Tile) -> impl Iterator<Item = Group<'a, S>> {
    let alike = tile.components().chunk_by(|a, b| (a.rect, a.place) == (b.rect, b.place));
    let mut next = 0;
    alike.flat_map(|alike| alike.chunks(MAX_CHANNELS)).filter_map(move |components| {
        let (first, lead) = (next, &components[0]);
        next += components.len();
        let mut depths = [Depth::default(); _];
        for ((depth, component), format) in depths.iter_mut().zip(components).zip(&plan.components()[first..])
        {
            *depth = Depth::new(format, component.reversible);
        }
        let transforms_colour = first == 0 && tile.transforms_colour();
        let channels = Channels { first, depths, transforms_colour };
        (!lead.rect.is_empty()).then_some(Group { simd, plan, tile, components, channels })
    })
}

impl<S: Simd> Group<'_, S> {
    /// The part of the components that some rows of the output hold.
    fn part(&self, rows: &Range<u32>) -> Rect {
        let TileComponent { rect, place, .. } = self.components[0];
        Rect { y0: rect.y0 + (rows.start - place[1]), y1: rect.y0 + (rows.end - place[1]), ..rect }
    }

    fn decode(
        &self,
        progress: &InProgress,
        coefficients: &mut Coefficients,
        writer: &mut Writer,
        damage: &mut Damage,
    ) -> Result<()> {
        let TileComponent { rect, place: [_, top], .. } = self.components[0];
        let row_samples = u64::from(rect.width()) * self.components.len() as u64;
        let mut left = top..top + rect.height();
        while !left.is_empty() {
            let threads = progress.threads();
            let most =
                (MAX_SLAB_SAMPLES.min(threads * SLAB_SAMPLES_PER_THREAD) / row_samples).max(MIN_SLAB_ROWS);
            let height = (left.len() as u64).div_ceil((left.len() as u64).div_ceil(most)) as u32;
            let slab = left.start..left.start + height;
            left.start = slab.end;

            for component in self.components {
                synthesis::request(coefficients, self.tile, component, self.part(&slab));
            }
            self.decode_blocks(coefficients.jobs(self.tile), threads, damage)?;
            coefficients.accept_jobs();

            let least = MIN_STRIP_ROWS.max(MIN_STRIP_SAMPLES.div_ceil(row_samples) as u32);
            let strip_height = height.div_ceil(threads as u32).max(least);
            if strip_height >= height {
                self.synthesise(coefficients, slab, writer)?;
            } else {
                let strips = writer.reborrow().strips(slab, strip_height).into_par_iter();
                strips.try_for_each(|(rows, mut writer)| self.synthesise(coefficients, rows, &mut writer))?;
            }
        }
        self.components.iter().for_each(|component| coefficients.release(component.bands.clone()));
        Ok(())
    }

    fn decode_blocks(&self, jobs: &mut [Job], threads: u64, damage: &mut Damage) -> Result<()> {
        let decode = |jobs: &mut [Job]| {
            BLOCK_DECODER.with_borrow_mut(|decoder| decoder.decode(self.simd, self.plan, self.tile, jobs))
        };
        if threads > 1 && jobs.len() >= MIN_PARALLEL_JOBS {
            // Blocks differ a lot in cost, so every pair can be stolen.
            jobs.par_chunks_mut(2).with_max_len(1).try_for_each(decode)?;
        } else {
            jobs.chunks_mut(2).try_for_each(decode)?;
        }
        let mut faults = jobs.iter().filter_map(|job| Some((job, job.fault?)));
        if let Some((job, fault)) = faults.next() {
            let (band, block) = (&self.tile.bands()[job.band], &self.tile.blocks()[job.block]);
            let Block { x, y, .. } = block;
            let error =
                error!(Corrupt, "the {:?} code-block at {x},{y} is damaged: {fault}", band.orientation);
            let error = in_tile(error, self.tile.index(), self.plan.tiles_in_image);
            if !self.plan.is_lenient() {
                return Err(error);
            }
            damage.add(Damage { first: Some(error), count: 1 + faults.count() });
        }
        Ok(())
    }

    fn synthesise(&self, coefficients: &Coefficients, rows: Range<u32>, writer: &mut Writer) -> Result<()> {
        let whole = self.part(&rows);
        let width = whole.width().div_ceil(whole.width().div_ceil(MAX_COLUMNS)).next_multiple_of(COLUMN_STEP);
        (whole.x0..whole.x1).step_by(width as usize).try_for_each(|x0| {
            let part = Rect { x0, x1: whole.x1.min(x0.saturating_add(width)), ..whole };
            self.synthesise_part(
                coefficients,
                part,
                [self.components[0].place[0] + (x0 - whole.x0), rows.start],
                writer,
            )
        })
    }

    /// Makes `part` of the components, which goes to `[x, y]` of the output.
    fn synthesise_part(
        &self,
        coefficients: &Coefficients,
        part: Rect,
        [x, y]: [u32; 2],
        writer: &mut Writer,
    ) -> Result<()> {
        let (simd, channels, width) = (self.simd, &self.channels, part.width() as usize);
        ROW_BUFFERS.with_borrow_mut(|(buffers, runs)| {
            let source = |(component, buffer)| Rows::new(coefficients, self.tile, component, part, buffer);
            let mut sources =
                self.components.iter().zip(&mut *buffers).map(source).collect::<Result<Vec<_>>>()?;
            for y in y..y + part.height() {
                let mut lines: [&[i32]; MAX_CHANNELS] = Default::default();
                for (line, source) in lines.iter_mut().zip(&mut sources) {
                    *line = source.next(simd);
                }
                match self.components.len() {
                    1 => vectorized!(simd, channels.store::<S, 1>(simd, &lines, [x, y], width, runs, writer)),
                    2 => vectorized!(simd, channels.store::<S, 2>(simd, &lines, [x, y], width, runs, writer)),
                    3 => vectorized!(simd, channels.store::<S, 3>(simd, &lines, [x, y], width, runs, writer)),
                    _ => vectorized!(simd, channels.store::<S, 4>(simd, &lines, [x, y], width, runs, writer)),
                }
            }
            Ok(())
        })
    }
}
