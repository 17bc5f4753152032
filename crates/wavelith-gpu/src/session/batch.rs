//! One submission. Threads plan and stage bundles in any order, and whichever completes a wave launches it.
//!
//! Waking a thread can cost as much as staging dozens of tiles, so there is no barrier between the stages,
//! and a plan is made, used and freed by the same thread.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use wavelith_core::{Error, Result};
use wavelith_cuda::{CudaBuffer, CudaDeviceBuffer};

use super::flight::{Flight, Mosaic, Outcome};
use super::sink::{Paste, Sink, pastes_of};
use super::{CudaDestination, device_error};
use crate::bundle::{Bundle, Cutting, Image, Output, held_bytes};
use crate::engine::Engine;
use crate::lanes::LANE_COUNT;
use crate::plan::CudaDecodePlan;
use crate::rows::{MAX_SCRATCH_WORDS, Rows};
use crate::wave::{Launched, Wave};
use crate::{jxr, lock};

/// Planning an image takes about as long as staging this many bytes.
const BYTES_PER_IMAGE: usize = 2048;
const BUNDLES_PER_THREAD: usize = 6;
const MIN_BUNDLE_BYTES: usize = 128 << 10;
const MAX_BUNDLE_BYTES: usize = 1 << 20;
/// Less work than this does not repay a sort and launches of its own.
const MIN_WAVE_BYTES: usize = 1 << 20;
/// Larger Part 1 images keep the device busy for longer than the host, so an early start gains little.
/// They get fewer waves, whose many blocks sort into more even warps.
const HEAVY_IMAGE_BYTES: usize = 64 << 10;
const HEAVY_WAVES: usize = 4;
/// Each bundle is a row of a launch's grid.
const MAX_WAVE_BUNDLES: usize = 4096;
/// Images of a batch that the session allocates start at multiples of this.
const IMAGE_ALIGNMENT: usize = 256;

/// Divides a batch into bundles, each with its bytes: a few for each thread, but none so small that its
/// driver call dominates or so large that the device waits long for the first.
fn bundles(sizes: &[usize], threads: usize) -> Vec<(Range<usize>, usize)> {
    let efforts = sizes.iter().map(|size| size + BYTES_PER_IMAGE);
    let size = (efforts.clone().sum::<usize>() / (BUNDLES_PER_THREAD * threads))
        .clamp(MIN_BUNDLE_BYTES, MAX_BUNDLE_BYTES);
    let mut bundles: Vec<(Range<usize>, usize)> = Vec::new();
    for (index, effort) in efforts.enumerate() {
        match bundles.last_mut() {
            Some((images, bytes)) if *bytes + effort / 2 < size => {
                (images.end, *bytes) = (index + 1, *bytes + effort)
            }
            _ => bundles.push((index..index + 1, effort)),
        }
    }
    bundles
}

/// A plan that can go where it should.
struct Admitted<'p> {
    index: usize,
    plan: &'p CudaDecodePlan<'p>,
    rows: &'p Rows,
    /// The words that count against the scratch budget.
    needs: usize,
}

/// The wave that bundles are joining. Its last holder launches it.
#[derive(Default)]
struct Filling {
    wave: Arc<Wave>,
    bundles: usize,
    /// Its words of scratch memory that are placed already, and all that count against the budget.
    scratch: usize,
    needs: usize,
}

#[derive(Default)]
struct Progress {
    filling: Filling,
    /// Of all the bundles that have joined a wave.
    bytes: usize,
    /// The batch's bytes are shared evenly by this many waves, unless their scratch memory forces more.
    waves: usize,
    launched: Vec<Launched>,
    failure: Option<Error>,
}

pub struct Batch<'b> {
    engine: &'b Engine,
    sink: Sink<'b>,
    caches: bool,
    status: CudaBuffer<u32>,
    bytes: usize,
    most_needs: usize,
    progress: Mutex<Progress>,
}

impl<'b> Batch<'b> {
    /// `sizes` has about the coded bytes of each plan. If it `caches`, the plans may be submitted again.
    pub fn submit<'a, P: Borrow<CudaDecodePlan<'a>>>(
        engine: &'b Engine,
        sink: Sink<'b>,
        caches: bool,
        sizes: &[usize],
        plan: impl Fn(usize) -> Result<P> + Sync,
    ) -> Result<Flight> {
        sink.check(sizes.len())?;
        let begin = || {
            engine.lanes.begin()?;
            let status = engine.pool.take_for(&engine.uploads, sizes.len() * size_of::<u32>())?.cast()?;
            engine.uploads.memset(&status, 0).map(|()| status)
        };
        let threads = rayon::current_num_threads();
        let bundles = bundles(sizes, threads);
        let bytes: usize = bundles.iter().map(|bundle| bundle.1).sum();
        // A profile times each kernel alone, so waves must not overlap.
        let lanes = if engine.profiler.is_on() { 1 } else { LANE_COUNT };
        let waves = (bytes / MIN_WAVE_BYTES).min(bundles.len()).clamp(1, lanes);
        let batch = Self {
            engine,
            sink,
            caches,
            status: begin().map_err(device_error)?,
            bytes,
            most_needs: (engine.lanes.budget() / lanes / size_of::<u32>()).min(MAX_SCRATCH_WORDS),
            progress: Mutex::new(Progress { waves, ..Progress::default() }),
        };

        let (mut outcomes, mut images) = (vec![Ok(Vec::new()); sizes.len()], vec![None; sizes.len()]);
        let (mut outcomes_left, mut images_left) = (&mut outcomes[..], &mut images[..]);
        let with_results = |(indices, bytes): (Range<usize>, usize)| {
            let results =
                outcomes_left.split_off_mut(..indices.len()).zip(images_left.split_off_mut(..indices.len()));
            (indices, bytes, Mutex::new(results.expect("the bundles share the batch")))
        };
        let (bundles, next): (Vec<_>, _) =
            (bundles.into_iter().map(with_results).collect(), AtomicUsize::new(0));
        // Threads take the bundles in order, so that the first wave is complete as early as it can be.
        let work = |_| {
            while let Some((indices, bytes, results)) = bundles.get(next.fetch_add(1, Ordering::Relaxed)) {
                let (outcomes, images) = &mut *lock(results);
                if let Err(error) = batch.run(indices.clone(), *bytes, &plan, outcomes, images) {
                    lock(&batch.progress).failure.get_or_insert(error);
                }
            }
        };
        let workers = (0..threads.min(bundles.len())).into_par_iter().with_max_len(1);
        engine.profiler.host("all host work", || workers.for_each(work));
        drop(bundles);
        batch.finish(outcomes, images)
    }

    /// Plans and stages some images: as one bundle, or as several if they need too much scratch memory.
    fn run<'a, P: Borrow<CudaDecodePlan<'a>>>(
        &self,
        indices: Range<usize>,
        bytes: usize,
        plan: impl Fn(usize) -> Result<P>,
        outcomes: &mut [Outcome],
        images: &mut [Option<CudaDestination>],
    ) -> Result<()> {
        if lock(&self.progress).failure.is_some() {
            return Ok(());
        }
        let admit = |index| plan(index).and_then(|plan| self.sink.admit(index, plan.borrow()).map(|()| plan));
        let plans: Vec<_> = self.engine.profiler.host("parse", || indices.clone().map(admit).collect());
        let mut admitted = Vec::with_capacity(plans.len());
        for ((index, plan), outcome) in indices.clone().zip(&plans).zip(&mut *outcomes) {
            let plan = plan.as_ref().map(Borrow::borrow);
            *outcome = plan.map(|plan| plan.warnings().to_vec()).map_err(Clone::clone);
            let Ok(plan) = plan else { continue };
            let (rows, is_cut) = (plan.rows()?, matches!(self.sink, Sink::Mosaic(..)));
            let apart =
                held_bytes(plan, rows, is_cut) / size_of::<u32>() + plan.jxr().map_or(0, jxr::staged_words);
            admitted.push(Admitted { index, plan, rows, needs: rows.total.scratch + rows.state + apart });
        }

        let mut rest = &admitted[..];
        while let Some(first) = rest.first() {
            let mut needs = first.needs;
            let fitting = rest[1..].iter().take_while(|one| {
                needs += one.needs;
                needs <= self.most_needs
            });
            let bundle;
            (bundle, rest) = rest.split_at(1 + fitting.count());
            let (wave, scratch) = self.join(bundle, if rest.is_empty() { bytes } else { 0 })?;
            let own = first.index - indices.start..;
            // Other threads help only with a bundle that is more than one thread's share of the batch.
            let is_shared = bytes * rayon::current_num_threads() > self.bytes + self.bytes / 4;
            self.stage(bundle, scratch, is_shared, &wave, &mut outcomes[own.clone()], &mut images[own])?;
            self.leave(wave)?;
        }
        Ok(())
    }

    /// Finds a wave for a bundle, and the bundle's place in its scratch memory.
    fn join(&self, bundle: &[Admitted], bytes: usize) -> Result<(Arc<Wave>, usize)> {
        let needs: usize = bundle.iter().map(|one| one.needs).sum();
        let mut progress = lock(&self.progress);
        let Progress { filling, bytes: joined, waves, .. } = &mut *progress;
        let is_full = filling.bundles == MAX_WAVE_BUNDLES
            || filling.bundles > 0 && filling.needs + needs > self.most_needs;
        let full = is_full.then(|| std::mem::take(filling).wave);
        let place = (filling.wave.clone(), filling.scratch);
        filling.bundles += 1;
        filling.needs += needs;
        filling.scratch += bundle.iter().map(|one| one.rows.total.scratch).sum::<usize>();
        let is_heavy = |one: &Admitted| one.rows.state > 0 && one.rows.total.payload > HEAVY_IMAGE_BYTES;
        *waves = if bundle.iter().any(is_heavy) { HEAVY_WAVES.min(*waves) } else { *waves };
        let waves_within = |bytes: usize| bytes * *waves / self.bytes;
        if waves_within(*joined + bytes) > waves_within(*joined) {
            *filling = Filling::default();
        }
        *joined += bytes;
        drop(progress);
        full.map_or(Ok(()), |wave| self.leave(wave)).map(|()| place)
    }

    fn leave(&self, wave: Arc<Wave>) -> Result<()> {
        if let Some(wave) = Arc::into_inner(wave) {
            let share = 1.0 / lock(&self.progress).waves as f32;
            let launched = wave.launch(self.engine, &self.status, share).map_err(device_error)?;
            lock(&self.progress).launched.push(launched);
        }
        Ok(())
    }

    /// Takes memory for a bundle's images. `images` start at the first one's.
    fn allocate(
        &self,
        bundle: &[Admitted],
        images: &mut [Option<CudaDestination>],
    ) -> Result<CudaDeviceBuffer> {
        let room = |one: &Admitted| one.plan.layout().byte_len().next_multiple_of(IMAGE_ALIGNMENT);
        let all = self.engine.pool.take(bundle.iter().map(room).sum()).map_err(device_error)?;
        let mut at = 0;
        for one in bundle {
            let image =
                CudaDestination::new(all.slice(at..).map_err(device_error)?, one.plan.layout().clone())?;
            images[one.index - bundle[0].index] = Some(image);
            at += room(one);
        }
        Ok(all)
    }

    /// `outcomes` and `images` start at the bundle's first.
    fn stage(
        &self,
        bundle: &[Admitted],
        scratch: usize,
        is_shared: bool,
        wave: &Wave,
        outcomes: &mut [Outcome],
        images: &mut [Option<CudaDestination>],
    ) -> Result<()> {
        let indices = bundle[0].index..bundle[bundle.len() - 1].index + 1;
        let output = match self.sink {
            Sink::Own => self.allocate(bundle, images)?,
            Sink::Dense(destination) => destination.slots(indices.clone())?,
            Sink::Mosaic(destination, ..) => destination.buffer().clone(),
        };
        let image = |&Admitted { index, plan, rows, .. }| {
            let output = match self.sink {
                Sink::Own => Output::Whole(
                    images[index - indices.start].as_ref().expect("it was just allocated").surface(),
                ),
                Sink::Dense(destination) => Output::Whole(destination.surface(index)),
                Sink::Mosaic(destination, pastes, _) => {
                    let cutting = |paste: &Paste| Cutting {
                        from: paste.from,
                        to: destination.surface(paste.image),
                        place: paste.to,
                    };
                    Output::Cuttings(pastes_of(pastes, index).iter().map(cutting).collect())
                }
            };
            Image { plan, rows, index, output }
        };
        let images: Vec<_> = bundle.iter().map(image).collect();
        let bundle = Bundle {
            engine: self.engine,
            images: &images,
            output: &output,
            scratch,
            caches: self.caches,
            is_shared,
        };
        wave.add(bundle.stage(outcomes).map_err(device_error)?);
        Ok(())
    }

    /// Queues what follows all waves: zeros for the images that failed, and the status words' way back.
    fn finish(self, outcomes: Vec<Outcome>, images: Vec<Option<CudaDestination>>) -> Result<Flight> {
        let filling = std::mem::take(&mut lock(&self.progress).filling);
        if filling.bundles > 0 {
            self.leave(filling.wave)?;
        }
        let Progress { launched, failure, .. } = std::mem::take(&mut *lock(&self.progress));
        failure.map_or(Ok(()), Err)?;
        let stream = launched.last().map_or(&self.engine.uploads, |wave| &wave.stream);
        let queue = || {
            stream.order(&[self.status.write_access()])?;
            let tables = self.sink.erase_failed(self.engine, stream, &outcomes, &self.status)?;
            stream.download_async(&self.status).map(|status| (status, tables))
        };
        let (status, _tables) = queue().map_err(device_error)?;
        let mosaic = match self.sink {
            Sink::Mosaic(_, pastes, images) => Some(Mosaic { pastes: pastes.to_vec(), images }),
            _ => None,
        };
        Ok(Flight { status, outcomes, mosaic, images, launched, _tables })
    }
}
