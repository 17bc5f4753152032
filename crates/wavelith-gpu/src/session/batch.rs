//! One submission: plans are checked, cut into waves and queued.

use std::borrow::Borrow;
use std::ops::Range;

use rayon::prelude::*;
use wavelith_core::{Result, ensure};
use wavelith_cuda::{CudaBuffer, CudaDeviceBuffer, Stream};

use super::flight::{Flight, Mosaic, Outcome};
use super::sink::{Paste, Sink, pastes_of};
use super::{CudaDestination, device_error};
use crate::jxr;
use crate::lanes::LANE_COUNT;
use crate::plan::CudaDecodePlan;
use crate::rows::{MAX_SCRATCH_WORDS, Rows};
use crate::wave::{Cutting, Device, Image, Output, Wave, held_words};

/// A job names its status word with 16 bits.
const MAX_WAVE_IMAGES: usize = 1 << 16;
/// Images of a batch that the session allocates start at multiples of this.
const IMAGE_ALIGNMENT: usize = 256;
/// More plans than this are freed on several threads.
const FEW_PLANS: usize = 64;

/// Divides a batch into at most `most` runs of about equal bytes. Each has a fixed cost, so none is small.
fn split_by_bytes(sizes: &[usize], most: usize) -> Vec<Range<usize>> {
    let total: usize = sizes.iter().sum();
    let count = (total / (crate::knob(6, 6144) << 10)).clamp(1, most);
    let (mut runs, mut first, mut sum) = (Vec::new(), 0, 0);
    for (index, size) in sizes.iter().enumerate() {
        sum += size;
        let is_full = runs.len() + 1 < count && sum >= total / count * (runs.len() + 1);
        if is_full || index + 1 == sizes.len() || index + 1 - first == MAX_WAVE_IMAGES {
            runs.push(first..index + 1);
            first = index + 1;
        }
    }
    runs
}

/// A plan that can go where it should.
struct Admitted<'p> {
    index: usize,
    plan: &'p CudaDecodePlan<'p>,
    rows: &'p Rows,
}

pub struct Batch<'b> {
    device: &'b Device,
    sink: Sink<'b>,
    caches: bool,
    /// Of each plan so far.
    outcomes: Vec<Outcome>,
    /// With [`Sink::Own`], the memory of each plan that was admitted, and the allocations that it lies in.
    images: Vec<CudaDestination>,
    outputs: Vec<CudaDeviceBuffer>,
    in_use: Vec<CudaDeviceBuffer>,
}

impl<'b> Batch<'b> {
    pub fn new(device: &'b Device, sink: Sink<'b>, caches: bool) -> Self {
        Self {
            device,
            sink,
            caches,
            outcomes: Vec::new(),
            images: Vec::new(),
            outputs: Vec::new(),
            in_use: Vec::new(),
        }
    }

    pub fn submit<'a, P: Borrow<CudaDecodePlan<'a>> + Send + Sync>(
        mut self,
        sizes: &[usize],
        plan: impl Fn(usize) -> Result<P> + Sync,
    ) -> Result<Flight> {
        let device = self.device;
        self.sink.check(sizes.len())?;
        let mut stream = device.lanes.begin().map_err(device_error)?;
        let status = device
            .pool
            .take_for(stream, sizes.len() * size_of::<u32>())
            .and_then(|bytes| bytes.cast::<u32>())
            .map_err(device_error)?;
        // A profile times each stage alone, so nothing may overlap.
        let lanes = if device.profiler.is_on() { 1 } else { LANE_COUNT };
        let runs = split_by_bytes(sizes, lanes.min(crate::knob(7, 8)));
        let most_words = (device.lanes.budget() / lanes / size_of::<u32>()).clamp(1, MAX_SCRATCH_WORDS);
        // Freeing thousands of plans takes a while, so it waits until the device has all its work.
        let mut spent = Vec::new();
        let mut coming = runs.iter().cloned().peekable();
        while let Some(mut run) = coming.next() {
            let sink = &self.sink;
            let parse = |run: Range<usize>| -> Vec<_> {
                let admit =
                    |index| plan(index).and_then(|plan| sink.admit(index, plan.borrow()).map(|()| plan));
                device.profiler.host("parse", || match run.len() {
                    1 => vec![admit(run.start)],
                    _ => run.into_par_iter().map(admit).collect(),
                })
            };
            let mut plans = parse(run.clone());
            // JPEG XR keeps the host far busier than the device, and threads idle at the end of each wave.
            if plans.iter().flatten().any(|plan| plan.borrow().jxr().is_some()) {
                while let Some(next) = coming.next_if(|next| next.end - run.start <= MAX_WAVE_IMAGES) {
                    run.end = next.end;
                    plans.append(&mut parse(next));
                }
            }
            let mut admitted = Vec::with_capacity(plans.len());
            for (index, plan) in run.clone().zip(&plans) {
                let plan = plan.as_ref().map(Borrow::borrow);
                self.outcomes.push(plan.map(|plan| plan.warnings().to_vec()).map_err(Clone::clone));
                if let Ok(plan) = plan {
                    admitted.push(Admitted { index, plan, rows: plan.rows()? });
                }
            }
            let waves = self.split_by_scratch(&admitted, most_words)?;
            let share = 1.0 / (runs.len() * waves.len()).clamp(1, lanes) as f32;
            for wave in waves {
                stream = self.queue(wave, &status, share)?;
            }
            spent.push(plans);
        }
        let flight = self.finish(stream, &status).map_err(device_error);
        if std::mem::needs_drop::<P>() && sizes.len() > FEW_PLANS {
            spent.into_par_iter().flatten().for_each(drop);
        }
        flight
    }

    /// As few waves as can each make do with `most` words of scratch memory, or with what one image needs.
    fn split_by_scratch<'w, 'p>(
        &self,
        mut plans: &'w [Admitted<'p>],
        most: usize,
    ) -> Result<Vec<&'w [Admitted<'p>]>> {
        let is_held = matches!(self.sink, Sink::Mosaic(..));
        let needs = |one: &Admitted| {
            // Waves of JPEG XR follow each other, so one may fill the budget of all the lanes.
            let staged = one.plan.jxr().map_or(0, jxr::staged_words) / LANE_COUNT;
            staged + one.rows.total.scratch + one.rows.state + if is_held { held_words(one.plan) } else { 0 }
        };
        let mut waves = Vec::new();
        while let Some(first) = plans.first() {
            let mut words = needs(first);
            ensure!(
                words <= MAX_SCRATCH_WORDS,
                LimitExceeded,
                "a tile of {} is too large for the GPU path",
                first.plan.layout()
            );
            let fitting = plans[1..].iter().take_while(|one| {
                words += needs(one);
                words <= most
            });
            waves.extend(plans.split_off(..1 + fitting.count()));
        }
        Ok(waves)
    }

    /// Takes memory for a wave's images.
    fn allocate(&mut self, plans: &[Admitted]) -> Result<CudaDeviceBuffer> {
        let room = |one: &Admitted| one.plan.layout().byte_len().next_multiple_of(IMAGE_ALIGNMENT);
        let all = self.device.pool.take(plans.iter().map(room).sum()).map_err(device_error)?;
        let mut at = 0;
        for one in plans {
            self.images.push(CudaDestination::new(
                all.slice(at..).map_err(device_error)?,
                one.plan.layout().clone(),
            )?);
            at += room(one);
        }
        self.outputs.push(all.clone());
        Ok(all)
    }

    /// Queues one wave, and returns its stream.
    fn queue(&mut self, plans: &[Admitted], status: &CudaBuffer<u32>, share: f32) -> Result<&'b Stream> {
        let (indices, first_image) = (plans[0].index..plans[plans.len() - 1].index + 1, self.images.len());
        let output = match self.sink {
            Sink::Own => self.allocate(plans)?,
            Sink::Dense(destination) => destination.slots(indices.clone())?,
            Sink::Mosaic(destination, ..) => destination.buffer().clone(),
        };
        let image = |(nth, &Admitted { index, plan, rows })| {
            let output = match self.sink {
                Sink::Own => Output::Whole(CudaDestination::surface(&self.images[first_image + nth])),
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
            Image { plan, rows, status: (index - indices.start) as u16, output }
        };
        let images: Vec<_> = plans.iter().enumerate().map(image).collect();
        let status = status.slice(indices.clone()).map_err(device_error)?;
        let wave = Wave {
            device: self.device,
            images: &images,
            status,
            output: output.write_access(),
            share,
            caches: self.caches,
        };
        let stream = wave.submit(&mut self.in_use, &mut self.outcomes[indices]).map_err(device_error)?;
        // The host has only now seen the damage in JPEG XR images.
        let placed = self.images.split_off(first_image).into_iter().zip(plans);
        self.images
            .extend(placed.filter(|(_, one)| self.outcomes[one.index].is_ok()).map(|(image, _)| image));
        Ok(stream)
    }

    /// Queues what follows all waves: zeros for the images that failed, and the status words' way back.
    fn finish(mut self, stream: &Stream, status: &CudaBuffer<u32>) -> wavelith_cuda::Result<Flight> {
        self.in_use.extend(self.sink.erase_failed(self.device, stream, &self.outcomes, status)?);
        stream.order(&self.outputs.iter().map(CudaDeviceBuffer::read_access).collect::<Vec<_>>())?;
        let mosaic = match self.sink {
            Sink::Mosaic(_, pastes, images) => Some(Mosaic { pastes: pastes.to_vec(), images }),
            _ => None,
        };
        Ok(Flight {
            status: stream.download_async(status)?,
            outcomes: self.outcomes,
            mosaic,
            images: self.images,
            _in_use: self.in_use,
        })
    }
}
