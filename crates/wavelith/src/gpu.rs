//! Runs jobs on a GPU, and the decoder's calls that end in device memory.

use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use wavelith_core::{DecodeOptions, DecodedImage, DenseCudaBatchLayout, Region, Result, bail, error};
use wavelith_cuda::Stream;
use wavelith_gpu::{
    CudaBatchDestination, CudaBatchDestinationSubmission, CudaBatchSubmission, CudaDecodePlan,
    CudaDecoderSession, Paste, device_error,
};

use crate::item::{Job, check_fits, dense_layout, jobs};
use crate::mosaic::{Mosaic, Window};
use crate::{Decoder, Item};

/// A guess at the compression ratio. The session only uses sizes to cut a batch into even waves.
const USUAL_RATIO: usize = 8;
/// Threads copy a batch to the host in pieces of this size.
const READBACK_LEN: usize = 8 << 20;

/// Plans that were made beforehand, for a session that asks for each one once.
struct Handover<'a> {
    sizes: Vec<usize>,
    plans: Vec<Mutex<Option<Result<CudaDecodePlan<'a>>>>>,
}

impl<'a> Handover<'a> {
    fn new(plans: impl IntoIterator<Item = Result<CudaDecodePlan<'a>>>) -> Self {
        let sized = |plan: Result<CudaDecodePlan<'a>>| {
            (plan.as_ref().map_or(0, |plan| plan.layout().byte_len() / USUAL_RATIO), Mutex::new(Some(plan)))
        };
        let (sizes, plans) = plans.into_iter().map(sized).unzip();
        Self { sizes, plans }
    }

    fn take(&self, index: usize) -> Result<CudaDecodePlan<'a>> {
        let plan = self.plans[index].lock().unwrap_or_else(PoisonError::into_inner).take();
        plan.expect("the session asks for each plan once")
    }
}

fn plan_of(job: Result<Job<'_>>) -> Result<CudaDecodePlan<'_>> {
    match job? {
        Job::Frame(plan) => Ok(plan),
        Job::Window(_) => bail!(InvalidArgument, "the item is not a single frame"),
    }
}

/// The coded sizes of the items, if each is known to be one frame without reading it. Then the session
/// can plan them as it goes, while the device works on the earlier ones.
fn sizes_if_frames(items: &[Item]) -> Option<Vec<usize>> {
    // Each look costs a cache miss at most, so only long batches repay waking a thread.
    items.par_iter().with_min_len(1024).map(|item| item.frame_len(USUAL_RATIO)).collect()
}

/// Submits jobs of which some are windows: their tiles are planned as the device works.
fn submit_mosaic<'a>(
    session: &CudaDecoderSession,
    jobs: Vec<Result<Job<'a>>>,
    destination: CudaBatchDestination,
) -> Result<CudaBatchDestinationSubmission> {
    let slot = destination.layout().image();
    let paste = |plan, image, to| Paste { plan, image, from: [0, 0], to };
    // The frames that are images of their own, and the pixels that fill gaps, come before the tiles.
    let (mut ready, mut pastes, mut windows) = (Vec::new(), Vec::new(), Vec::<(usize, Window)>::new());
    let mut add = |image, job: Result<Job<'a>>| -> Result<Vec<String>> {
        let job = job?;
        check_fits(job.layout(), slot)?;
        match job {
            Job::Frame(plan) => {
                pastes.push(paste(ready.len(), image, Region::new(0, 0, slot.width(), slot.height())));
                ready.push(Ok(plan));
                Ok(Vec::new())
            }
            Job::Window(mut window) => {
                if window.gaps().next().is_some() {
                    pastes.extend(window.gaps().map(|gap| paste(ready.len(), image, gap)));
                    ready.push(window.blank(1, 1, Vec::new()).map(CudaDecodePlan::from_pixels));
                }
                let warnings = std::mem::take(&mut window.warnings);
                windows.push((image, window));
                Ok(warnings)
            }
        }
    };
    let outcomes = jobs.into_iter().enumerate().map(|(image, job)| add(image, job)).collect();

    let ready = Handover::new(ready);
    let (first_tile, mut sizes) = (ready.sizes.len(), ready.sizes.clone());
    let mosaic = Mosaic::new(windows.iter().map(|(image, window)| (*image, window)))?;
    let pixel_len = slot.channels().len() * slot.sample_type().size();
    for tile in (0..mosaic.tile_count()).map(|index| mosaic.tile(index)) {
        let plan = sizes.len();
        pastes.extend(
            tile.uses
                .iter()
                .map(|used| Paste { from: tile.corner(used), ..paste(plan, used.image, used.to) }),
        );
        sizes.push(tile.pixels().saturating_mul(pixel_len) / USUAL_RATIO);
    }
    let plan = |index: usize| match index.checked_sub(first_tile) {
        Some(tile) => mosaic.tile(tile).plan(),
        None => ready.take(index),
    };
    Ok(session.submit_mosaic(&sizes, plan, pastes, outcomes, destination)?)
}

fn submit_jobs(
    session: &CudaDecoderSession,
    jobs: Vec<Result<Job>>,
    destination: CudaBatchDestination,
) -> Result<CudaBatchDestinationSubmission> {
    if jobs.iter().any(|job| matches!(job, Ok(Job::Window(_)))) {
        return submit_mosaic(session, jobs, destination);
    }
    let ready = Handover::new(jobs.into_iter().map(plan_of));
    Ok(session.submit_planning_into(&ready.sizes, |index| ready.take(index), destination)?)
}

fn decode_window(session: &CudaDecoderSession, window: Job) -> Result<DecodedImage> {
    let destination =
        session.allocate_batch_destination(DenseCudaBatchLayout::new(window.layout().clone(), 1)?)?;
    session.readback_batch_image(&submit_mosaic(session, vec![Ok(window)], destination)?.wait()?, 0)
}

/// Decodes each job into host memory of its own.
pub(crate) fn decode_each(
    session: &CudaDecoderSession,
    jobs: Vec<Result<Job>>,
) -> Result<Vec<Result<DecodedImage>>> {
    let split = |job| match job {
        Ok(window @ Job::Window(_)) => (Err(error!(InvalidArgument, "it is decoded apart")), Some(window)),
        job => (plan_of(job), None),
    };
    let (plans, windows): (Vec<_>, Vec<_>) = jobs.into_iter().map(split).unzip();
    let ready = Handover::new(plans);
    let frames =
        session.readback_all(session.submit_planning(&ready.sizes, |index| ready.take(index))?.wait()?);
    let either =
        |(frame, window): (_, Option<Job>)| window.map_or(frame, |window| decode_window(session, window));
    Ok(frames.into_par_iter().zip(windows).map(either).collect())
}

/// Decodes the jobs into `out`, which has `layout`.
pub(crate) fn decode_into(
    session: &CudaDecoderSession,
    jobs: Vec<Result<Job>>,
    layout: &DenseCudaBatchLayout,
    out: &mut [u8],
) -> Result<Vec<Result<Vec<String>>>> {
    let batch = submit_jobs(session, jobs, session.allocate_batch_destination(layout.clone())?)?.wait()?;
    let stream = Stream::new(session.context()).map_err(device_error)?;
    // Padding between the images is left alone.
    let (image_len, stride) = (layout.image().byte_len(), layout.image_stride());
    let (len, step) = if stride > image_len { (image_len, stride) } else { (READBACK_LEN, READBACK_LEN) };
    let copy = |(index, piece): (usize, &mut [u8])| {
        let (start, len) = (index * step, len.min(piece.len()));
        stream.download(&batch.buffer().slice(start..start + len)?, &mut piece[..len])
    };
    out.par_chunks_mut(step).enumerate().try_for_each(copy).map_err(device_error)?;
    Ok(batch.results().to_vec())
}

/// These calls queue the work and return without waiting for the GPU. The items may then be dropped.
/// They need a GPU: with [`Device::Auto`](crate::Device::Auto) they start device 0.
impl Decoder {
    /// Starts decoding items of any mix of sizes and formats into new device memory.
    ///
    /// An item that is pasted together from tiles takes a slower path here than in a dense batch.
    pub fn submit_batch(&self, items: &[Item], options: &DecodeOptions) -> Result<CudaBatchSubmission> {
        let session = self.session()?;
        self.threads.run(|| {
            if let Some(sizes) = sizes_if_frames(items) {
                return session.submit_planning(&sizes, |index| plan_of(items[index].job(options)));
            }
            let ready = Handover::new(jobs(items, options).into_iter().map(|job| match job {
                Ok(window @ Job::Window(_)) => {
                    decode_window(session, window).map(CudaDecodePlan::from_pixels)
                }
                job => plan_of(job),
            }));
            session.submit_planning(&ready.sizes, |index| ready.take(index))
        })
    }

    /// Starts decoding items of one size and type into one new buffer on the device.
    ///
    /// The first sound item sets the layout, and it is an error if there is none. Any other item that
    /// fails or differs leaves zeros in its slot, and an error among the batch's results.
    pub fn submit_dense(
        &self,
        items: &[Item],
        options: &DecodeOptions,
    ) -> Result<CudaBatchDestinationSubmission> {
        let session = self.session()?;
        self.threads.run(|| {
            // Learning the layout parses one item twice, which only a long batch repays.
            let is_long = items.len() > 4 * rayon::current_num_threads();
            if let Some(Ok(image)) = items.first().filter(|_| is_long).map(|first| first.layout(options)) {
                let layout = DenseCudaBatchLayout::new(image, items.len())?;
                return self.submit_dense_into(items, options, &session.allocate_batch_destination(layout)?);
            }
            let jobs = jobs(items, options);
            let destination = session.allocate_batch_destination(dense_layout(&jobs)?)?;
            submit_jobs(session, jobs, destination)
        })
    }

    /// Like [`submit_dense`](Self::submit_dense), into the caller's device memory, with any strides.
    pub fn submit_dense_into(
        &self,
        items: &[Item],
        options: &DecodeOptions,
        destination: &CudaBatchDestination,
    ) -> Result<CudaBatchDestinationSubmission> {
        let (session, destination) = (self.session()?, destination.clone());
        self.threads.run(|| match sizes_if_frames(items) {
            Some(sizes) => Ok(session.submit_planning_into(
                &sizes,
                |index| plan_of(items[index].job(options)),
                destination,
            )?),
            None => submit_jobs(session, jobs(items, options), destination),
        })
    }
}
