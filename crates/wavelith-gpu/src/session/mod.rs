//! The session: loaded kernels, streams and memory, and the calls that put them to work.

mod batch;
mod flight;
mod memory;
mod sink;
mod submission;

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use wavelith_core::{
    Backend, DecodedImage, DenseCudaBatchLayout, Error, Result, SurfaceLayout, ensure, error,
};
use wavelith_cuda::{CudaBufferPoolDiagnostics, CudaContext, CudaDeviceBuffer, CudaError, Stream};

use self::batch::Batch;
use self::flight::Flight;
pub use self::memory::{CudaBatchDestination, CudaDestination, CudaResidentBatch, ResidentCudaImage};
pub use self::sink::Paste;
use self::sink::Sink;
pub use self::submission::{
    CudaBatchDestinationSubmission, CudaBatchSubmission, CudaDestinationSubmission,
    CudaResidentBatchSubmission, CudaSubmission, DestinationError, SubmissionFuture,
};
use crate::cache::{CudaUploadCacheDiagnostics, UploadCache};
use crate::device::kernels::Programs;
use crate::engine::Engine;
use crate::j2k::Lookup;
use crate::lanes::{LANE_COUNT, Lanes};
use crate::plan::CudaDecodePlan;
use crate::profile::Profiler;

/// The oldest compute capability that the kernels' PTX runs on.
const MIN_COMPUTE_CAPABILITY: (u32, u32) = (7, 5);

/// The decoder's error for one of the runtime.
#[doc(hidden)]
pub fn device_error(error: CudaError) -> Error {
    error.into()
}

/// Decodes batches of images on one GPU.
///
/// It owns the loaded kernels, a few non-blocking streams, scratch memory and an upload cache. Clones
/// share them, and any number of threads may submit at once.
///
/// A `submit` call stages its plans' bytes on the current rayon thread pool, queues the work and returns;
/// the plans may then be dropped. Work on the results through `wavelith_cuda` is ordered after the
/// decoding on any stream, with no wait on the host.
#[derive(Clone)]
pub struct CudaDecoderSession(Arc<Engine>);

impl CudaDecoderSession {
    /// Whether there is a CUDA driver. This initialises nothing, and is safe on any machine.
    pub fn is_available() -> bool {
        wavelith_cuda::is_available()
    }

    /// A session in the primary context of device 0.
    pub fn system_default() -> Result<Self> {
        Self::new(0)
    }

    /// A session in the primary context of a device, which PyTorch and most other libraries use too.
    pub fn new(ordinal: u32) -> Result<Self> {
        Self::from_context(&CudaContext::retain_primary(ordinal).map_err(device_error)?)
    }

    /// A session in an existing context.
    pub fn from_context(context: &CudaContext) -> Result<Self> {
        let info = context.device().info().map_err(device_error)?;
        let ((major, minor), (least_major, least_minor)) = (info.compute_capability, MIN_COMPUTE_CAPABILITY);
        ensure!(
            info.compute_capability >= MIN_COMPUTE_CAPABILITY,
            Device,
            "{} has compute capability {major}.{minor}, and decoding needs {least_major}.{least_minor}",
            info.name
        );
        let load = || {
            Ok(Engine {
                programs: Programs::load(context)?,
                lookup: Lookup::upload(context)?,
                lanes: Lanes::new(context, (info.total_memory / 4).min(16 << 30))?,
                uploads: Stream::new(context)?,
                downloads: Stream::new(context)?,
                pool: context.best_fit_buffer_pool(),
                cache: UploadCache::new((info.total_memory / 16).min(1 << 30)),
                profiler: Profiler::default(),
                multiprocessors: info.multiprocessors,
            })
        };
        load().map(|engine| Self(Arc::new(engine))).map_err(device_error)
    }

    /// The context that the session works in.
    pub fn context(&self) -> &CudaContext {
        self.0.pool.context()
    }

    /// False after a device fault, when every call fails with the reason, and in a forked child.
    pub fn is_usable(&self) -> bool {
        !wavelith_cuda::is_forked_child() && !self.context().is_lost()
    }

    /// The device's ordinal.
    pub fn device_ordinal(&self) -> u32 {
        self.context().device().ordinal()
    }

    /// How many streams the session spreads its work over.
    pub fn stream_count(&self) -> usize {
        LANE_COUNT
    }

    /// The state of the pool from which results, coded bytes and tables come.
    pub fn buffer_pool_diagnostics(&self) -> CudaBufferPoolDiagnostics {
        self.0.pool.diagnostics()
    }

    /// The state of the upload cache.
    pub fn upload_cache_diagnostics(&self) -> CudaUploadCacheDiagnostics {
        self.0.cache.diagnostics()
    }

    /// Caps the coded bytes that stay on the device for plans that may be submitted again. The default
    /// is a sixteenth of the device's memory, and at most 1 GiB.
    pub fn set_upload_cache_budget(&self, bytes: usize) {
        self.0.cache.set_budget(bytes);
    }

    /// The scratch memory that the session holds now.
    pub fn scratch_bytes(&self) -> usize {
        self.0.lanes.bytes()
    }

    /// Caps scratch memory. The default is a quarter of the device's memory, and at most 16 GiB.
    ///
    /// A batch that needs more is split. An image that alone needs more gets it, until the next submission.
    pub fn set_scratch_budget(&self, bytes: usize) {
        self.0.lanes.set_budget(bytes);
    }

    fn take(&self, len: usize) -> Result<CudaDeviceBuffer> {
        self.0.pool.take(len).map_err(device_error)
    }

    /// Device memory for one image. Its bytes are whatever was there before.
    pub fn allocate_destination(&self, layout: SurfaceLayout) -> Result<CudaDestination> {
        CudaDestination::new(self.take(layout.byte_len())?, layout)
    }

    /// Device memory for a dense batch. Its bytes are whatever was there before.
    pub fn allocate_batch_destination(&self, layout: DenseCudaBatchLayout) -> Result<CudaBatchDestination> {
        CudaBatchDestination::new(self.take(layout.byte_len())?, layout)
    }

    /// Starts decoding one image into new memory.
    pub fn submit(&self, plan: &CudaDecodePlan) -> Result<CudaSubmission> {
        let destination = self.allocate_destination(plan.layout().clone())?;
        Ok(CudaSubmission::new(self.submit_into(plan, destination)?))
    }

    /// Starts decoding one image into `destination`, which must have the plan's size, channels and
    /// sample type, in any order and with any strides. Bytes between its samples are left alone.
    pub fn submit_into(
        &self,
        plan: &CudaDecodePlan,
        destination: CudaDestination,
    ) -> Result<CudaDestinationSubmission, DestinationError<CudaDestination>> {
        let run = || {
            let batch = destination.as_batch()?;
            let sink = Sink::Dense(&batch);
            sink.admit(0, plan)?;
            self.fly(&[plan], sink)
        };
        match run() {
            Ok(flight) => Ok(CudaDestinationSubmission::new(flight, destination)),
            Err(error) => Err(DestinationError::new(error, destination)),
        }
    }

    /// Starts decoding images of any sizes and types into new memory. `plans` holds plans or references.
    pub fn submit_batch<'a>(
        &self,
        plans: &[impl Borrow<CudaDecodePlan<'a>> + Sync],
    ) -> Result<CudaBatchSubmission> {
        self.fly(plans, Sink::Own).map(CudaBatchSubmission::new)
    }

    /// Starts decoding images into one new buffer, each laid out as the first. An image of another size
    /// or type fails.
    pub fn submit_dense_batch<'a>(
        &self,
        plans: &[impl Borrow<CudaDecodePlan<'a>> + Sync],
    ) -> Result<CudaResidentBatchSubmission> {
        let first =
            plans.first().ok_or_else(|| error!(InvalidArgument, "a dense batch needs at least one image"))?;
        let layout = DenseCudaBatchLayout::new(first.borrow().layout().clone(), plans.len())?;
        Ok(CudaResidentBatchSubmission::new(
            self.submit_batch_into(plans, self.allocate_batch_destination(layout)?)?,
        ))
    }

    /// Starts decoding an image into each slot of `destination`, as [`Self::submit_into`] does. An image
    /// that is damaged or does not fit leaves zeros in its slot, and an error among the batch's results.
    pub fn submit_batch_into<'a>(
        &self,
        plans: &[impl Borrow<CudaDecodePlan<'a>> + Sync],
        destination: CudaBatchDestination,
    ) -> Result<CudaBatchDestinationSubmission, DestinationError<CudaBatchDestination>> {
        CudaBatchDestinationSubmission::of(self.fly(plans, Sink::Dense(&destination)), destination)
    }

    fn fly<'a>(&self, plans: &[impl Borrow<CudaDecodePlan<'a>> + Sync], sink: Sink) -> Result<Flight> {
        let sizes: Vec<_> = plans.iter().map(|plan| plan.borrow().coded_len()).collect();
        Batch::submit(&self.0, sink, true, &sizes, |index| Ok(plans[index].borrow()))
    }

    /// Like [`Self::submit_batch`], for plans that are used once. `plan(index)` makes them, on many threads
    /// and while the device decodes the earlier ones. `sizes` has about the coded bytes of each.
    #[doc(hidden)]
    pub fn submit_planning<'a>(
        &self,
        sizes: &[usize],
        plan: impl Fn(usize) -> Result<CudaDecodePlan<'a>> + Sync,
    ) -> Result<CudaBatchSubmission> {
        Batch::submit(&self.0, Sink::Own, false, sizes, plan).map(CudaBatchSubmission::new)
    }

    /// [`Self::submit_planning`] into a dense batch.
    #[doc(hidden)]
    pub fn submit_planning_into<'a>(
        &self,
        sizes: &[usize],
        plan: impl Fn(usize) -> Result<CudaDecodePlan<'a>> + Sync,
        destination: CudaBatchDestination,
    ) -> Result<CudaBatchDestinationSubmission, DestinationError<CudaBatchDestination>> {
        let flight = Batch::submit(&self.0, Sink::Dense(&destination), false, sizes, plan);
        CudaBatchDestinationSubmission::of(flight, destination)
    }

    /// [`Self::submit_planning`], with rectangles of the results pasted into a dense batch. `outcomes` has
    /// the warnings or the error of each of its images so far. An image also fails with any plan pasted into it.
    #[doc(hidden)]
    pub fn submit_mosaic<'a>(
        &self,
        sizes: &[usize],
        plan: impl Fn(usize) -> Result<CudaDecodePlan<'a>> + Sync,
        mut pastes: Vec<Paste>,
        outcomes: Vec<Result<Vec<String>>>,
        destination: CudaBatchDestination,
    ) -> Result<CudaBatchDestinationSubmission, DestinationError<CudaBatchDestination>> {
        pastes.sort_by_key(|paste| paste.plan);
        let flight =
            Batch::submit(&self.0, Sink::Mosaic(&destination, &pastes, outcomes), false, sizes, plan);
        CudaBatchDestinationSubmission::of(flight, destination)
    }

    /// Decodes one image and copies it to the host.
    pub fn decode_to_host(&self, plan: &CudaDecodePlan) -> Result<DecodedImage> {
        self.readback(&self.submit(plan)?.wait()?)
    }

    /// Decodes a batch and copies it to the host. The results are in the order of the plans.
    pub fn decode_batch_to_host<'a>(
        &self,
        plans: &[impl Borrow<CudaDecodePlan<'a>> + Sync],
    ) -> Result<Vec<Result<DecodedImage>>> {
        Ok(self.readback_all(self.submit_batch(plans)?.wait()?))
    }

    /// Copies the images of a batch to the host, on many threads.
    #[doc(hidden)]
    pub fn readback_all(&self, images: Vec<Result<ResidentCudaImage>>) -> Vec<Result<DecodedImage>> {
        images.into_par_iter().map(|image| self.readback(&image?)).collect()
    }

    /// Copies an image to the host, without the padding between its samples.
    pub fn readback(&self, image: &ResidentCudaImage) -> Result<DecodedImage> {
        image.to_host(&self.0.downloads, Backend::Cuda(self.device_ordinal()))
    }

    /// Copies one image of a dense batch to the host, or gives its error.
    pub fn readback_batch_image(&self, batch: &CudaResidentBatch, index: usize) -> Result<DecodedImage> {
        self.readback(&batch.image(index)?)
    }

    /// Runs `work`, and returns the time that its submissions spent in each stage and kernel. A
    /// host stage's time is summed over the threads, and the kernels start only when all is uploaded.
    #[doc(hidden)]
    pub fn profile(&self, work: impl FnOnce()) -> Result<Vec<(&'static str, Duration)>> {
        self.0.profiler.record(work).map_err(device_error)
    }
}

impl std::fmt::Debug for CudaDecoderSession {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CudaDecoderSession(cuda:{})", self.device_ordinal())
    }
}
