//! One list of plans. Threads plan and stage bundles in any order, and whichever completes a wave
//! launches it.
//!
//! Waking a thread can cost as much as staging dozens of tiles, so there is no barrier between the steps,
//! and a plan is made, used and freed by the same thread.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use wavelith_codecs::batch::{self, Pasted, check_fits};
use wavelith_core::Result;
use wavelith_core::outcome::Outcome;
use wavelith_cuda::{CudaBuffer, CudaDeviceBuffer};

use super::bundle::{Bundle, Image};
use super::census::{Census, Entered};
use super::engine::Engine;
use super::lanes::LANE_COUNT;
use super::sink::Sink;
use super::wave::{Launched, Wave};
use super::{in_order, runs};
use crate::stages::pixels::{Surface, Tasks};
use crate::stages::{Assigned, Faults, MAX_SCRATCH_WORDS};
use crate::{CudaDecodePlan, CudaDestination, lock};

/// Planning an image takes about as long as staging this many bytes.
const BYTES_PER_IMAGE: usize = 2048;
/// Each thread gets a few bundles, but none so small that its driver call dominates, or so large that the
/// device waits long for the first.
const BUNDLES_PER_THREAD: usize = 6;
const MIN_BUNDLE_BYTES: usize = 128 << 10;
const MAX_BUNDLE_BYTES: usize = 1 << 20;
/// The most waves for heavy images, which gain little from an early start and more from an even wave.
const HEAVY_WAVES: usize = 4;
/// Each bundle is a row of a launch's grid.
const MAX_WAVE_BUNDLES: usize = 4096;

/// The sizes that depend on whether a round's plans are [light](crate::stages::Needs::is_light).
struct Cuts {
    /// A thread's share of the round is not cut into smaller bundles.
    bundle_bytes: usize,
    /// A bundle ends early once its plans turn out to hold this much.
    planned_bytes: usize,
    /// Less work than this does not repay launches of its own.
    wave_bytes: usize,
}

/// The planned bytes bound a thread's memory.
const USUAL: Cuts = Cuts { bundle_bytes: MIN_BUNDLE_BYTES, planned_bytes: 16 << 20, wave_bytes: 1 << 20 };
/// The planned bytes are staged while reading has left them in the core's cache.
const LIGHT: Cuts = Cuts { bundle_bytes: 512 << 10, planned_bytes: MAX_BUNDLE_BYTES, wave_bytes: 2 << 20 };

/// How a batch is run.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// Its plans may be submitted again.
    pub caches: bool,
    /// Nobody waits for it yet, and other work wants the device. A few thread blocks that linger slow a model's
    /// kernels almost as much as a full device does, so it gets as few waves as can be.
    pub is_background: bool,
    /// The caller zeros the slots that fail, so each slot is ready as soon as its own wave is.
    pub leaves_failures: bool,
}

/// Where one plan of a round went.
#[derive(Clone, Default)]
pub enum Whereabouts {
    /// To the sink's own memory, or nowhere if it failed.
    #[default]
    Sink,
    /// To new memory.
    Own(CudaDestination),
    /// Nowhere yet: it is an image that tiles will make.
    Pasted(Pasted),
}

/// What the host knows of one plan of a round.
#[derive(Clone)]
pub struct Entry {
    pub outcome: Outcome,
    /// What its status word can say.
    pub faults: Faults,
    pub whereabouts: Whereabouts,
}

/// A round whose waves are all launched.
pub struct Queued {
    pub entries: Vec<Entry>,
    /// A word for each entry.
    pub status: CudaBuffer<u32>,
    pub waves: Vec<Launched>,
}

/// A plan that can go where it should.
struct Admitted<'p> {
    index: usize,
    plan: &'p CudaDecodePlan<'p>,
    assigned: &'p Assigned,
}

/// The wave that bundles are joining. Its last holder launches it.
#[derive(Default)]
struct Filling {
    wave: Arc<Mutex<Wave>>,
    bundles: usize,
    /// Its words of scratch memory that are placed already.
    scratch: usize,
    /// Its words that count against the budget.
    words: usize,
}

#[derive(Default)]
struct Progress {
    filling: Filling,
    /// Of all the bundles that have joined a wave.
    bytes: usize,
    /// The round's bytes are shared evenly by this many waves, unless their scratch memory forces more.
    waves: usize,
    /// Whether all plans so far are light, once there are any.
    is_light: Option<bool>,
    launched: Vec<Launched>,
}

struct Round<'r> {
    engine: &'r Engine,
    sink: Sink<'r>,
    caches: bool,
    /// How many lanes its waves take turns on.
    lanes: usize,
    status: CudaBuffer<u32>,
    bytes: usize,
    census: Census<'r>,
    cuts: Cuts,
    /// A wave's share of the scratch budget.
    most_words: usize,
    /// Launched waves keep their uploads from the pool until they have this many bytes in all.
    most_kept_bytes: usize,
    kept_bytes: AtomicUsize,
    progress: Mutex<Progress>,
}

/// Queues the work of `sizes.len()` plans, each of about so many coded bytes, which `plan(index)` makes.
pub fn enqueue<'a, P: Borrow<CudaDecodePlan<'a>>>(
    engine: &Engine,
    sink: Sink,
    manner: Manner,
    sizes: &[usize],
    plan: impl Fn(usize) -> Result<batch::Image<P>> + Sync,
) -> Result<Queued> {
    let begin = || {
        engine.lanes.begin()?;
        let status = engine.pool.take_for(&engine.uploads, sizes.len() * size_of::<u32>())?.cast()?;
        engine.uploads.memset(&status, 0).map(|()| status)
    };
    let threads = rayon::current_num_threads();
    let efforts = sizes.iter().map(|size| size + BYTES_PER_IMAGE);
    let bytes: usize = efforts.clone().sum();
    let cuts = if engine.expects_light.load(Ordering::Relaxed) { LIGHT } else { USUAL };
    let least = (bytes / threads).clamp(MIN_BUNDLE_BYTES, cuts.bundle_bytes);
    let bundle_bytes = (bytes / (BUNDLES_PER_THREAD * threads)).clamp(least, MAX_BUNDLE_BYTES);

    let blank = Entry { outcome: Ok(Vec::new()), faults: &[], whereabouts: Whereabouts::Sink };
    let mut entries = vec![blank; sizes.len()];
    let mut later = &mut entries[..];
    let bundles = runs(efforts, bundle_bytes).map(|(indices, bytes)| {
        let own = later.split_off_mut(..indices.len()).expect("the bundles share the entries");
        (indices, bytes, own)
    });
    let bundles: Vec<_> = bundles.collect();

    // A profile times each kernel alone, so waves must not overlap.
    let lanes = if engine.profiler.is_on() || manner.is_background { 1 } else { LANE_COUNT };
    let waves = (bytes / cuts.wave_bytes).min(bundles.len()).clamp(1, lanes);
    let round = Round {
        engine,
        sink,
        caches: manner.caches,
        lanes,
        status: begin()?,
        bytes,
        census: Census::new(engine, sizes, manner.caches),
        cuts,
        most_words: (engine.lanes.budget() / lanes / size_of::<u32>()).min(MAX_SCRATCH_WORDS),
        most_kept_bytes: engine.lanes.budget() / 4,
        kept_bytes: AtomicUsize::new(0),
        progress: Mutex::new(Progress { waves, ..Progress::default() }),
    };

    let run = |(indices, bytes, entries)| round.run(indices, bytes, &plan, entries);
    engine.profiler.host("all host work", || in_order(bundles.into_iter(), run))?;

    let last = std::mem::take(&mut lock(&round.progress).filling);
    if last.bundles > 0 {
        round.leave(last.wave)?;
    }
    let Progress { is_light, launched, .. } = std::mem::take(&mut *lock(&round.progress));
    if let Some(is_light) = is_light {
        engine.expects_light.store(is_light, Ordering::Relaxed);
    }
    Ok(Queued { entries, status: round.status, waves: launched })
}

impl Round<'_> {
    /// Checks that a plan can go where it should. Returns the words that count against the scratch budget.
    fn admit(&self, index: usize, plan: &CudaDecodePlan, assigned: &Assigned) -> Result<usize> {
        self.sink.check(index, plan.layout())?;
        let bytes = self.sink.held_bytes(plan, assigned).iter().sum::<usize>() + assigned.needs.uploaded;
        Ok(assigned.needs.scratch + assigned.needs.workspace + bytes / size_of::<u32>())
    }

    /// Fills in an entry. Returns its plan and that plan's words, if it is to be staged.
    fn enter<'a, P: Borrow<CudaDecodePlan<'a>>>(
        &self,
        index: usize,
        image: batch::Image<P>,
        entry: &mut Entry,
    ) -> Result<Option<(Entered<P>, usize)>> {
        match image {
            batch::Image::Whole(plan) => {
                let whole = plan.borrow();
                let usual = whole.assigned()?;
                let crowded =
                    self.census.count(index, whole, self.sink.held_bytes(whole, usual).iter().sum())?;
                let words = self.admit(index, whole, crowded.as_deref().unwrap_or(usual))?;
                entry.outcome = Ok(whole.warnings().to_vec());
                entry.faults = usual.faults;
                Ok(Some((Entered { plan, crowded }, words)))
            }
            batch::Image::Pasted(pasted, warnings) => {
                if let Sink::Slots(destination) = self.sink {
                    check_fits(pasted.layout(), destination.layout().image())?;
                }
                entry.outcome = Ok(warnings);
                entry.whereabouts = Whereabouts::Pasted(pasted);
                Ok(None)
            }
        }
    }

    /// Plans and stages some images: as one bundle, or as several if they need too much memory.
    fn run<'a, P: Borrow<CudaDecodePlan<'a>>>(
        &self,
        indices: Range<usize>,
        bytes: usize,
        plan: impl Fn(usize) -> Result<batch::Image<P>>,
        entries: &mut [Entry],
    ) -> Result<()> {
        let first = indices.start;
        // Other threads help only with a bundle that is more than one thread's share of the round.
        let is_shared = bytes * rayon::current_num_threads() > self.bytes + self.bytes / 4;
        let stage = |plans: &[(usize, Entered<P>)], words: usize, bytes: usize, entries: &mut [Entry]| {
            let admitted = plans.iter().map(|&(index, Entered { ref plan, ref crowded })| {
                let plan = plan.borrow();
                Ok(Admitted { index, plan, assigned: crowded.as_deref().unwrap_or(plan.assigned()?) })
            });
            let admitted = admitted.collect::<Result<Vec<_>>>()?;
            let (wave, scratch) = self.join(&admitted, words, bytes)?;
            let engine = self.engine;
            let bundle =
                Bundle { engine, is_shared, pixels: Tasks::default(), reads: Vec::new(), entries, first };
            self.stage(bundle, &admitted, scratch, &wave)?;
            self.leave(wave)
        };

        let mut plans = Vec::with_capacity(indices.len());
        let mut words = 0;
        let mut planned_bytes = 0;
        for index in indices {
            let entry = &mut entries[index - first];
            let entered = self.engine.profiler.host("parse", || self.enter(index, plan(index)?, entry));
            let Ok(Some((plan, more))) = entered.map_err(|error| entry.outcome = Err(error)) else {
                continue;
            };
            if !plans.is_empty()
                && (words + more > self.most_words || planned_bytes > self.cuts.planned_bytes)
            {
                stage(&plans, std::mem::take(&mut words), 0, entries)?;
                plans.clear();
                planned_bytes = 0;
            }
            words += more;
            planned_bytes += plan.plan.borrow().plan.coded_len();
            plans.push((index, plan));
        }
        if plans.is_empty() { Ok(()) } else { stage(&plans, words, bytes, entries) }
    }

    /// Finds a wave for a bundle, and the bundle's place in that wave's scratch memory.
    ///
    /// A wave closes before a bundle that would pass its share of the budget, and after the bundle that
    /// completes its share of the round's bytes.
    fn join(&self, bundle: &[Admitted], words: usize, bytes: usize) -> Result<(Arc<Mutex<Wave>>, usize)> {
        let mut progress = lock(&self.progress);
        let filling = &mut progress.filling;
        let is_full = filling.bundles == MAX_WAVE_BUNDLES
            || filling.bundles > 0 && filling.words + words > self.most_words;
        let full = is_full.then(|| std::mem::take(filling).wave);
        let place = (filling.wave.clone(), filling.scratch);
        filling.bundles += 1;
        filling.words += words;
        filling.scratch += bundle.iter().map(|one| one.assigned.needs.scratch).sum::<usize>();

        if bundle.iter().any(|one| one.assigned.needs.is_heavy) {
            progress.waves = progress.waves.min(HEAVY_WAVES);
        }
        if bundle.iter().any(|one| one.assigned.needs.is_lasting) {
            progress.waves = 1;
        }
        let is_light = bundle.iter().all(|one| one.assigned.needs.is_light);
        *progress.is_light.get_or_insert(true) &= is_light;
        let complete_waves = |progress: &Progress| progress.bytes * progress.waves / self.bytes;
        let before = complete_waves(&progress);
        progress.bytes += bytes;
        if complete_waves(&progress) > before {
            progress.filling = Filling::default();
        }
        drop(progress);
        full.map_or(Ok(()), |wave| self.leave(wave)).map(|()| place)
    }

    /// Launches the wave if nobody else holds it.
    fn leave(&self, wave: Arc<Mutex<Wave>>) -> Result<()> {
        if let Some(wave) = Arc::into_inner(wave) {
            let share = 1.0 / lock(&self.progress).waves as f32;
            let wave = std::mem::take(&mut *lock(&wave));
            let mut launched = wave.launch(self.engine, &self.status, share, self.lanes)?;
            let bytes: usize = launched.reads.iter().map(CudaDeviceBuffer::len).sum();
            if self.kept_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > self.most_kept_bytes {
                launched.reads.clear();
            }
            lock(&self.progress).launched.push(launched);
        }
        Ok(())
    }

    /// Gives each plan its places, lets the stages write them, and adds the result to the wave.
    fn stage(
        &self,
        mut bundle: Bundle,
        plans: &[Admitted],
        mut scratch: usize,
        wave: &Mutex<Wave>,
    ) -> Result<()> {
        let engine = self.engine;
        let indices = plans[0].index..plans[plans.len() - 1].index + 1;
        let (outputs, own) = self.sink.memory(engine, indices, plans.iter().map(|one| one.plan.layout()))?;
        let held_len = plans.iter().flat_map(|one| self.sink.held_bytes(one.plan, one.assigned)).sum();
        let held = (held_len > 0).then(|| engine.pool.take(held_len)).transpose()?;

        let mut next_held = held.as_ref().map_or(0, CudaDeviceBuffer::device_ptr);
        let mut images = Vec::with_capacity(plans.len());
        for (at, &Admitted { index, plan, assigned }) in plans.iter().enumerate() {
            let [for_stage, for_output] = self.sink.held_bytes(plan, assigned).map(|len| len as u64);
            let held_output = Surface { address: next_held + for_stage, layout: plan.plan.output().layout() };
            let mut surface = self.sink.surface(index, own.get(at), held_output, &mut bundle.pixels);
            if let Some(operations) = plan.plan.operations() {
                bundle.pixels.operate(engine, operations, held_output, surface)?;
                surface = held_output;
            }
            images.push(Image {
                plan: &plan.plan,
                work: &assigned.work,
                residence: self.caches.then_some(&plan.residence),
                surface,
                held: next_held,
                scratch,
                status: index as u32,
            });
            next_held += for_stage + for_output;
            scratch += assigned.needs.scratch;
        }

        let staged = engine.stages.write(&mut bundle, &images)?;
        let pixels = bundle.pixels.upload(engine, &mut bundle.reads)?;
        for (one, image) in plans.iter().zip(own) {
            bundle.entries[one.index - bundle.first].whereabouts = Whereabouts::Own(image);
        }
        let mut wave = lock(wave);
        wave.stages.append(staged);
        wave.pixels.extend(pixels);
        wave.reads.append(&mut bundle.reads);
        wave.outputs.extend(held.iter().chain(&outputs).map(CudaDeviceBuffer::write_access));
        wave.scratch = wave.scratch.max(scratch);
        wave.workspace += plans.iter().map(|one| one.assigned.needs.workspace).sum::<usize>();
        Ok(())
    }
}
