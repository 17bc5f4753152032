//! A whole batch as queued work, and the result of each image once that has finished.

use std::borrow::Borrow;

use wavelith_codecs::batch::{BatchPlan, Image, Pasted, Tiles, turns};
use wavelith_core::outcome::{Outcome, merge};
use wavelith_core::pixels::Operations;
use wavelith_core::{Error, Result, ensure};
use wavelith_cuda::{CudaBuffer, CudaDeviceBuffer, Event, Transfer};

use crate::memory::allocate_images;
use crate::pipeline::engine::Engine;
use crate::pipeline::lanes::LANE_COUNT;
use crate::pipeline::round::{self, Manner, Queued, Whereabouts};
use crate::pipeline::sink::Sink;
use crate::pipeline::wave::{Launched, Wave};
use crate::stages::pixels::shared::{FATAL, KNOWN_TO_FAIL, Suspect};
use crate::stages::pixels::{Tasks, erase};
use crate::stages::{Faults, MAX_SCRATCH_WORDS, Needs};
use crate::{CudaBatchDestination, CudaDecodePlan, CudaDestination, plan};

/// A tile has at most one sample for so many bytes of the scratch budget. It then takes about a quarter.
const BUDGET_PER_TILE_SAMPLE: usize = 32;

/// A round's status words, on the device or on their way back, and the images that depend on them.
#[derive(Debug)]
struct Verdicts<S> {
    status: S,
    suspects: Vec<Suspect>,
    /// What the word of each suspect can say.
    faults: Vec<Faults>,
}

impl Verdicts<CudaBuffer<u32>> {
    fn new(status: CudaBuffer<u32>) -> Self {
        Self { status, suspects: Vec::new(), faults: Vec::new() }
    }

    fn add(&mut self, image: usize, plan: usize, faults: Faults) {
        if !faults.is_empty() {
            self.suspects.push(Suspect { image: image as u32, status: plan as u32 });
            self.faults.push(faults);
        }
    }
}

/// A batch while its rounds are queued. Without a `destination`, its images get new memory.
struct Enqueuer<'e> {
    engine: &'e Engine,
    destination: Option<&'e CudaBatchDestination>,
    manner: Manner,
    outcomes: Vec<Outcome>,
    whereabouts: Vec<Whereabouts>,
    rounds: Vec<Verdicts<CudaBuffer<u32>>>,
    waves: Vec<Launched>,
}

impl<'e> Enqueuer<'e> {
    /// Queues the first round.
    fn images<'a, P: Borrow<CudaDecodePlan<'a>>>(
        engine: &'e Engine,
        destination: Option<&'e CudaBatchDestination>,
        manner: Manner,
        sizes: &[usize],
        image: impl Fn(usize) -> Result<Image<P>> + Sync,
    ) -> Result<Self> {
        let count = sizes.len();
        let slots = destination.map_or(count, |destination| destination.layout().count());
        ensure!(count == slots, InvalidArgument, "the destination has {slots} slots for {count} images");
        let sink = destination.map_or(Sink::Own, Sink::Slots);
        let Queued { entries, status, waves } = round::enqueue(engine, sink, manner, sizes, image)?;
        let mut verdicts = Verdicts::new(status);
        entries.iter().enumerate().for_each(|(index, entry)| verdicts.add(index, index, entry.faults));
        let (outcomes, whereabouts) =
            entries.into_iter().map(|entry| (entry.outcome, entry.whereabouts)).unzip();
        Ok(Self { engine, destination, manner, outcomes, whereabouts, rounds: vec![verdicts], waves })
    }

    /// Gives the pasted images new memory, and returns all of it.
    fn allocate_pasted(&mut self) -> Result<CudaDeviceBuffer> {
        let layouts = self.whereabouts.iter().filter_map(|image| match image {
            Whereabouts::Pasted(pasted) => Some(pasted.layout()),
            _ => None,
        });
        let (buffer, images) = allocate_images(&self.engine.pool, layouts)?;
        let pasted = self.whereabouts.iter_mut().filter(|image| matches!(image, Whereabouts::Pasted(_)));
        pasted.zip(images).for_each(|(whereabouts, image)| *whereabouts = Whereabouts::Own(image));
        Ok(buffer)
    }

    /// Queues the second round, in as many turns as the sources of the pixel operations need.
    fn pasted<'a>(&mut self, batch: &impl BatchPlan<'a>) -> Result<()> {
        let pasted =
            self.whereabouts.iter().enumerate().filter_map(|(image, whereabouts)| match whereabouts {
                Whereabouts::Pasted(pasted) => Some((image, pasted.clone())),
                _ => None,
            });
        let pasted: Vec<_> = pasted.collect();
        if pasted.is_empty() {
            return Ok(());
        }
        let results = match self.destination {
            Some(destination) => destination.buffer().clone(),
            None => self.allocate_pasted()?,
        };
        let most_samples = self.engine.lanes.budget().min(MAX_SCRATCH_WORDS) / BUDGET_PER_TILE_SAMPLE;
        let mut later = &pasted[..];
        for turn in
            turns(pasted.iter().map(|(image, pasted)| (*image, pasted)), self.engine.lanes.budget() / 2)
        {
            let own = later.split_off(..turn.len()).expect("the turns share the images");
            let operated = own.iter().filter_map(|(image, pasted)| match pasted {
                Pasted::Source(operations) => Some((*image, &**operations)),
                Pasted::Result(_) => None,
            });
            let first_wave = self.waves.len();
            self.tiles(&batch.tiles(&turn, most_samples)?, &operated.collect::<Vec<_>>(), results.clone())?;
            if !later.is_empty() {
                // The next turn then takes this one's memory from the pool.
                self.waves[first_wave..].iter_mut().for_each(|wave| wave.reads.clear());
            }
        }
        Ok(())
    }

    /// Queues the tiles of a turn, and the operations that wait for them. All results lie in one buffer.
    fn tiles<'a>(
        &mut self,
        tiles: &impl Tiles<'a>,
        operated: &[(usize, &Operations)],
        results: CudaDeviceBuffer,
    ) -> Result<()> {
        let engine = self.engine;
        let mut buffers = vec![results];
        let results = self.whereabouts.iter().enumerate().map(|(index, image)| match image {
            Whereabouts::Own(image) => Some(image.surface()),
            _ => self.destination.map(|destination| destination.surface(index)),
        });
        let results: Vec<_> = results.collect();
        let mut canvases = results.clone();
        let mut sources = Vec::new();
        if !operated.is_empty() {
            let buffer;
            (buffer, sources) =
                allocate_images(&engine.pool, operated.iter().map(|(_, operations)| &operations.source))?;
            buffers.push(buffer);
        }
        operated
            .iter()
            .zip(&sources)
            .for_each(|((image, _), source)| canvases[*image] = Some(source.surface()));

        let pastes = tiles.pastes();
        let sink = Sink::Pastes { pastes, images: &canvases, buffers: &buffers };
        let tile = |index| tiles.plan(index).map(|tile| Image::Whole(plan::wrap(tile)));
        let Queued { entries, status, waves } =
            round::enqueue(self.engine, sink, self.manner, &tiles.sizes(), tile)?;

        let mut verdicts = Verdicts::new(status);
        for paste in pastes {
            let entry = &entries[paste.tile];
            merge(&mut self.outcomes[paste.image], &tiles.named(paste.tile, &entry.outcome));
            verdicts.add(paste.image, paste.tile, entry.faults);
        }
        self.waves.extend(waves);

        let mut tasks = Tasks::default();
        for ((image, operations), source) in operated.iter().zip(&sources) {
            tasks.operate(
                engine,
                operations,
                source.surface(),
                results[*image].expect("a pasted image has memory"),
            )?;
        }
        let mut wave =
            Wave { reads: buffers.split_off(1), outputs: vec![buffers[0].write_access()], ..Wave::default() };
        if let Some(staged) = tasks.upload(engine, &mut wave.reads)? {
            wave.pixels.push(staged);
            self.waves.push(wave.launch(engine, &verdicts.status, 1.0, LANE_COUNT)?);
        }
        self.rounds.push(verdicts);
        Ok(())
    }

    /// Queues what follows all waves: zeros for the slots that failed, and the status words' way back.
    fn end(self) -> Result<Pending> {
        let stream = self.waves.last().map_or(&self.engine.uploads, |wave| &wave.stream);
        let failed = (0..).zip(&self.outcomes).filter(|(_, outcome)| outcome.is_err());
        let mut failed = failed.map(|(image, _)| Suspect { image, status: KNOWN_TO_FAIL });
        let mut tables = Vec::new();
        let rounds = self.rounds.into_iter().map(|Verdicts { status, suspects, faults }| {
            stream.order(&[status.write_access()])?;
            if let Some(destination) = self.destination.filter(|_| !self.manner.leaves_failures) {
                let all: Vec<_> = suspects.iter().copied().chain(&mut failed).collect();
                if !all.is_empty() {
                    tables.push(erase(self.engine, stream, destination, &all, &status)?);
                }
            }
            Ok(Verdicts { status: stream.download_async(&status)?, suspects, faults })
        });
        let rounds = rounds.collect::<wavelith_cuda::Result<_>>()?;
        let own = |image| if let Whereabouts::Own(image) = image { Some(image) } else { None };
        let images = self.whereabouts.into_iter().map(own).collect();
        Ok(Pending { outcomes: self.outcomes, images, rounds, waves: self.waves, _tables: tables })
    }
}

#[derive(Debug)]
pub struct Pending {
    /// What the host knows of each image.
    pub outcomes: Vec<Outcome>,
    /// Each image's memory, if the session allocated it.
    pub images: Vec<Option<CudaDestination>>,
    /// The arrival of the last one's status words is the end of all the work.
    rounds: Vec<Verdicts<Transfer<u32>>>,
    waves: Vec<Launched>,
    _tables: Vec<CudaDeviceBuffer>,
}

impl Pending {
    /// Queues plans that may be submitted again.
    pub fn of_plans<'a>(
        engine: &Engine,
        plans: &[impl Borrow<CudaDecodePlan<'a>> + Sync],
        destination: Option<&CudaBatchDestination>,
    ) -> Result<Self> {
        let sizes: Vec<_> = plans.iter().map(|plan| plan.borrow().plan.coded_len()).collect();
        let image = |index: usize| Ok(Image::Whole(plans[index].borrow()));
        engine.within_memory(|caches| {
            Enqueuer::images(engine, destination, Manner { caches, ..Manner::default() }, &sizes, image)?
                .end()
        })
    }

    /// Queues a batch, which is planned as the device works.
    pub fn of_batch<'a>(
        engine: &Engine,
        batch: &impl BatchPlan<'a>,
        destination: Option<&CudaBatchDestination>,
        manner: Manner,
    ) -> Result<Self> {
        let manner = Manner { is_background: batch.is_background(), ..manner };
        engine.within_memory(|_| {
            let most_words = (engine.lanes.budget() / size_of::<u32>()).min(MAX_SCRATCH_WORDS);
            let image = |index| {
                let image = batch.image(index)?.map(plan::wrap);
                let is_too_large = |needs: Needs| needs.scratch + needs.workspace > most_words;
                let in_parts = match &image {
                    Image::Whole(whole) if whole.assigned().map_or(true, |one| is_too_large(one.needs)) => {
                        batch.in_parts(index, &whole.plan)
                    }
                    _ => None,
                };
                Ok(in_parts.map_or(image, |(pasted, warnings)| Image::Pasted(pasted, warnings)))
            };
            let mut enqueuer = Enqueuer::images(engine, destination, manner, &batch.sizes(), image)?;
            enqueuer.pasted(batch)?;
            enqueuer.end()
        })
    }

    fn last_transfer(&self) -> &Transfer<u32> {
        &self.rounds.last().expect("a batch has a round").status
    }

    /// Fires at the end of all the work.
    pub fn event(&self) -> Event {
        self.last_transfer().event()
    }

    pub fn is_complete(&self) -> bool {
        self.last_transfer().is_complete().unwrap_or(true)
    }

    /// Waits, and returns the outcome of each image.
    pub fn finish(mut self) -> Result<Vec<Outcome>> {
        for Verdicts { status, suspects, faults } in self.rounds {
            let status = status.wait()?;
            for (suspect, faults) in suspects.iter().zip(faults) {
                let word = status[suspect.status as usize];
                let Some(&(_, kind, cause, instead)) = faults.iter().find(|(bit, ..)| word & bit != 0) else {
                    continue;
                };
                let found = match word & FATAL {
                    0 => Ok(vec![format!("{cause}, and {instead}")]),
                    _ => Err(Error::new(kind, cause)),
                };
                merge(&mut self.outcomes[suspect.image as usize], &found);
            }
        }
        // Once the runtime has seen a wave end, reusing its buffers needs no ordering.
        self.waves.iter().try_for_each(|wave| wave.end.synchronize())?;
        Ok(self.outcomes)
    }
}
