//! The session: loaded kernels, streams and memory, and the calls that put them to work.

mod budget;
mod pending;
mod readback;
mod submission;

use std::borrow::Borrow;
use std::sync::{Arc, Weak};
use std::time::Duration;

use wavelith_codecs::batch::{BatchPlan, check_fits};
use wavelith_core::{DecodedImage, DenseCudaBatchLayout, Result, SurfaceLayout, ensure, error};
use wavelith_cuda::{CudaBufferPoolDiagnostics, CudaContext, Stream};

use self::pending::Pending;
pub use self::readback::{decode_each_to_host, decode_into_host};
pub use self::submission::{
    CudaBatchDestinationSubmission, CudaBatchSubmission, CudaDestinationSubmission,
    CudaResidentBatchSubmission, CudaSubmission, DestinationError, SubmissionFuture,
};
use crate::pipeline::cache::{CudaUploadCacheDiagnostics, UploadCache};
use crate::pipeline::engine::Engine;
use crate::pipeline::idle::IdleTimer;
use crate::pipeline::lanes::{LANE_COUNT, Lanes};
use crate::pipeline::profile::Profiler;
use crate::pipeline::round::Manner;
use crate::stages::{Stages, pixels};
use crate::{CudaBatchDestination, CudaDecodePlan, CudaDestination, CudaResidentBatch, ResidentCudaImage};

/// The oldest compute capability that the kernels' PTX runs on.
const MIN_COMPUTE_CAPABILITY: (u32, u32) = (7, 5);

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
        Self::from_context(&CudaContext::retain_primary(ordinal)?)
    }

    /// A session in an existing context.
    pub fn from_context(context: &CudaContext) -> Result<Self> {
        let info = context.device().info()?;
        let ((major, minor), (least_major, least_minor)) = (info.compute_capability, MIN_COMPUTE_CAPABILITY);
        ensure!(
            info.compute_capability >= MIN_COMPUTE_CAPABILITY,
            Device,
            "{} has compute capability {major}.{minor}, and decoding needs {least_major}.{least_minor}",
            info.name
        );
        let pixels = pixels::Programs::load(context)?;
        let lanes = Lanes::new(context, (info.total_memory / 4).min(16 << 30))?;
        let (uploads, downloads) = (Stream::new(context)?, Stream::new(context)?);
        Ok(Self(Arc::new_cyclic(|engine: &Weak<Engine>| Engine {
            idle: {
                let engine = engine.clone();
                IdleTimer::start(move || engine.upgrade().iter().for_each(|engine| engine.on_idle()))
            },
            stages: Stages::of(context),
            pixels,
            operator: Default::default(),
            lanes,
            uploads,
            downloads,
            pool: context.best_fit_buffer_pool(),
            cache: UploadCache::new((info.total_memory / 16).min(1 << 30)),
            profiler: Profiler::default(),
            multiprocessors: info.multiprocessors,
            expects_light: false.into(),
        })))
    }

    /// The context that the session works in.
    pub fn context(&self) -> &CudaContext {
        self.0.context()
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

    /// Device memory for one image. Its bytes are whatever was there before.
    pub fn allocate_destination(&self, layout: SurfaceLayout) -> Result<CudaDestination> {
        CudaDestination::new(self.0.pool.take(layout.byte_len())?, layout)
    }

    /// Device memory for a dense batch. Its bytes are whatever was there before.
    pub fn allocate_batch_destination(&self, layout: DenseCudaBatchLayout) -> Result<CudaBatchDestination> {
        CudaBatchDestination::new(self.0.pool.take(layout.byte_len())?, layout)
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
            check_fits(plan.layout(), destination.layout())?;
            plan.assigned()?;
            Pending::of_plans(&self.0, &[plan], Some(&destination.as_batch()?))
        };
        match run() {
            Ok(pending) => Ok(CudaDestinationSubmission::new(pending, destination)),
            Err(error) => Err(DestinationError::new(error, destination)),
        }
    }

    /// Starts decoding images of any sizes and types into new memory. `plans` holds plans or references.
    pub fn submit_batch<'a>(
        &self,
        plans: &[impl Borrow<CudaDecodePlan<'a>> + Sync],
    ) -> Result<CudaBatchSubmission> {
        Pending::of_plans(&self.0, plans, None).map(CudaBatchSubmission::new)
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
        CudaBatchDestinationSubmission::of(Pending::of_plans(&self.0, plans, Some(&destination)), destination)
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
        readback::each(self, self.submit_batch(plans)?)
    }

    /// Copies an image to the host, without the padding between its samples.
    pub fn readback(&self, image: &ResidentCudaImage) -> Result<DecodedImage> {
        readback::image(self, image.buffer(), image.layout(), image.warnings().to_vec())
    }

    /// Copies one image of a dense batch to the host, or gives its error.
    pub fn readback_batch_image(&self, batch: &CudaResidentBatch, index: usize) -> Result<DecodedImage> {
        self.readback(&batch.image(index)?)
    }

    /// Runs `work`, and returns the time that its submissions spent in each stage and kernel. A
    /// host stage's time is summed over the threads, and the kernels start only when all is uploaded.
    #[doc(hidden)]
    pub fn profile(&self, work: impl FnOnce()) -> Result<Vec<(&'static str, Duration)>> {
        self.0.profiler.record(work).map_err(Into::into)
    }
}

/// Starts decoding a batch into new memory. It is planned on many threads while the device works.
pub fn submit_each<'a>(
    session: &CudaDecoderSession,
    batch: &impl BatchPlan<'a>,
) -> Result<CudaBatchSubmission> {
    Pending::of_batch(&session.0, batch, None, Manner::default()).map(CudaBatchSubmission::new)
}

/// Like [`submit_each`], into a dense batch.
pub fn submit_into<'a>(
    session: &CudaDecoderSession,
    batch: &impl BatchPlan<'a>,
    destination: CudaBatchDestination,
) -> Result<CudaBatchDestinationSubmission> {
    Ok(CudaBatchDestinationSubmission::of(
        Pending::of_batch(&session.0, batch, Some(&destination), Manner::default()),
        destination,
    )?)
}

impl std::fmt::Debug for CudaDecoderSession {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CudaDecoderSession(cuda:{})", self.device_ordinal())
    }
}
