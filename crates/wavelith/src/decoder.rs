//! The decoder and its calls.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use wavelith_core::{
    Backend, DecodeOptions, DecodedImage, DenseCudaBatchLayout, Error, Result, SurfaceLayout, bail, ensure,
    error,
};
use wavelith_gpu::{
    CudaBatchDestination, CudaBatchDestinationSubmission, CudaBatchSubmission, CudaDecoderSession,
};

use crate::backend::auto::{self, Auto};
use crate::backend::cpu;
use crate::request::{Interrupt, Lowering};
use crate::threads::Threads;
use crate::{DecodedBatch, Item};

/// Where to decode. It parses from `auto`, `cpu`, `cuda` and `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// On the CPU, until there is enough work to repay starting a GPU, if there is one.
    #[default]
    Auto,
    /// On the CPU.
    Cpu,
    /// On the CUDA device with this ordinal, and never anywhere else.
    Cuda(u32),
}

impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let device = match text {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            _ => text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()).map(Self::Cuda),
        };
        device.ok_or_else(|| error!(InvalidArgument, "the device is auto, cpu, cuda or cuda:N, not {text:?}"))
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => Backend::Cpu.fmt(f),
            Self::Cuda(ordinal) => Backend::Cuda(ordinal).fmt(f),
        }
    }
}

/// Decodes [`Item`]s on the CPU or a GPU.
///
/// Make one and keep it: it owns the threads, which start on first use, and the GPU's session.
/// Clones share both, and any number of threads may call it at once. In a forked child it starts new
/// threads, so the CPU goes on working there.
#[derive(Clone, Debug)]
pub struct Decoder {
    device: Device,
    pub(crate) threads: Arc<Threads>,
    gpu: Arc<Gpu>,
    interrupt: Interrupt,
    is_background: bool,
}

#[derive(Debug, Default)]
struct Gpu {
    session: OnceLock<Result<CudaDecoderSession>>,
    auto: Auto,
    /// What was set, for a session that starts later.
    settings: Mutex<MemorySettings>,
}

#[derive(Debug, Default)]
struct MemorySettings {
    budget: Option<usize>,
    idle_timeout: Option<Duration>,
}

impl Gpu {
    fn started(&self) -> Option<&CudaDecoderSession> {
        self.session.get()?.as_ref().ok()
    }

    /// Changes the settings, and hands them to the session if there is one.
    fn configure(&self, change: impl FnOnce(&mut MemorySettings)) {
        let mut settings = self.settings.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut settings);
        if let Some(session) = self.started() {
            settings.budget.take().into_iter().for_each(|bytes| session.set_memory_budget(bytes));
            settings.idle_timeout.take().into_iter().for_each(|timeout| session.set_idle_timeout(timeout));
        }
    }
}

impl From<CudaDecoderSession> for Decoder {
    /// A decoder that works through this session, and so in its context.
    fn from(session: CudaDecoderSession) -> Self {
        let device = Device::Cuda(session.device_ordinal());
        let gpu = Gpu { session: Ok(session).into(), ..Gpu::default() };
        Self {
            device,
            threads: Arc::new(Threads::new(0)),
            gpu: Arc::new(gpu),
            interrupt: Interrupt::default(),
            is_background: false,
        }
    }
}

impl Decoder {
    /// A decoder for `device`. A CUDA device is started now, and it is an error if that fails.
    pub fn new(device: Device) -> Result<Self> {
        match device {
            Device::Cuda(ordinal) => CudaDecoderSession::new(ordinal).map(Self::from),
            _ => Ok(Self {
                device,
                threads: Arc::new(Threads::new(0)),
                gpu: Arc::default(),
                interrupt: Interrupt::default(),
                is_background: false,
            }),
        }
    }

    /// Sets the number of host threads, which also parse for the GPU. 0, the default, is one for
    /// each processor.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: Arc::new(Threads::new(threads)), ..self }
    }

    /// A clone for batches that are decoded ahead while a model runs on the same GPU. Each takes longer
    /// to finish, but holds the GPU for a shorter time. Thousands of tiles in a batch cost the model least.
    #[must_use]
    pub fn in_background(&self) -> Self {
        Self { is_background: true, ..self.clone() }
    }

    /// The device that was asked for.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The number of host threads.
    pub fn threads(&self) -> usize {
        self.threads.count()
    }

    /// The GPU's session. With [`Device::Auto`] this starts device 0; with [`Device::Cpu`] it fails.
    pub fn session(&self) -> Result<&CudaDecoderSession> {
        if self.device == Device::Cpu {
            bail!(InvalidArgument, "the decoder is for the CPU, so it has no GPU session");
        }
        if self.gpu.session.get().is_none() {
            self.gpu.session.get_or_init(CudaDecoderSession::system_default);
            self.gpu.configure(|_| ());
        }
        self.gpu.session.wait().as_ref().map_err(Clone::clone)
    }

    /// Caps the GPU memory that it uses beside the results that you hold, as
    /// [the session's](CudaDecoderSession::set_memory_budget) does. Like the next three, it starts no GPU.
    pub fn set_memory_budget(&self, bytes: usize) {
        self.gpu.configure(|settings| settings.budget = Some(bytes));
    }

    /// Sets how long it may [lie idle](CudaDecoderSession::set_idle_timeout) before it frees its GPU memory.
    pub fn set_idle_timeout(&self, timeout: Duration) {
        self.gpu.configure(|settings| settings.idle_timeout = Some(timeout));
    }

    /// The GPU memory that it keeps for later batches.
    pub fn held_bytes(&self) -> usize {
        self.gpu.started().map_or(0, CudaDecoderSession::held_bytes)
    }

    /// Frees the GPU memory that it keeps for later batches.
    pub fn trim(&self) {
        self.gpu.started().into_iter().for_each(CudaDecoderSession::trim);
    }

    fn lower<'b, 'a>(&'b self, items: &'b [Item<'a>], options: &'a DecodeOptions) -> Lowering<'b, 'a> {
        Lowering::new(items, options, &self.interrupt, self.is_background)
    }

    /// The session that should decode a batch, or `None` for the CPU. Call it on the pool.
    fn session_for(&self, batch: &mut Lowering) -> Option<&CudaDecoderSession> {
        let started = self.gpu.session.get();
        if self.device != Device::Auto || started.is_some_and(Result::is_err) {
            return started?.as_ref().ok();
        }
        let is_wanted = self.gpu.auto.wants_gpu(batch, started.is_some());
        is_wanted.then(|| self.session().ok())?.filter(|session| session.is_usable())
    }

    /// Whether the CPU should try what failed on the GPU.
    fn falls_back(&self, error: &Error) -> bool {
        self.device == Device::Auto && auto::blames_gpu(error)
    }

    /// Runs `work` with a clone of this decoder, while this thread asks `is_interrupted` at short
    /// intervals. After a yes, the frames and tiles that have not been planned fail at once.
    #[doc(hidden)]
    pub fn interruptibly<T: Send>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send,
        mut is_interrupted: impl FnMut() -> bool,
    ) -> Result<T> {
        let decoder = Self { interrupt: Interrupt::default(), ..self.clone() };
        let watch = || {
            if !decoder.interrupt.is_set() && is_interrupted() {
                decoder.interrupt.set();
            }
        };
        self.threads.run_watched(|| work(&decoder), watch)
    }

    /// Decodes one item into host memory.
    pub fn decode<'a>(&self, item: impl Into<Item<'a>>, options: &DecodeOptions) -> Result<DecodedImage> {
        self.decode_batch(&[item.into()], options).remove(0)
    }

    /// Decodes items of any mix of sizes and formats into host memory, with a result for each.
    pub fn decode_batch(&self, items: &[Item], options: &DecodeOptions) -> Vec<Result<DecodedImage>> {
        let images = self.threads.run(|| {
            let mut batch = self.lower(items, options);
            let Some(session) = self.session_for(&mut batch) else {
                return self.gpu.auto.on_cpu(|| cpu::decode_each(&batch));
            };
            let mut images = wavelith_gpu::decode_each_to_host(session, &batch)
                .unwrap_or_else(|error| vec![Err(error); items.len()]);
            let failed = images
                .iter_mut()
                .zip(items)
                .filter(|(image, _)| image.as_ref().is_err_and(|error| self.falls_back(error)));
            let (failed, again): (Vec<_>, Vec<Item>) = failed.unzip();
            let retried = cpu::decode_each(&self.lower(&again, options))?;
            failed.into_iter().zip(retried).for_each(|(image, retried)| *image = retried);
            Ok(images)
        });
        images.unwrap_or_else(|error| vec![Err(error); items.len()])
    }

    /// Decodes items of one size and type into one new block of host memory.
    ///
    /// The first sound item sets the layout, and it is an error if there is none. Any other item
    /// that fails or differs costs only itself.
    pub fn decode_dense(&self, items: &[Item], options: &DecodeOptions) -> Result<DecodedBatch> {
        self.threads.run(|| {
            let mut batch = self.lower(items, options);
            let layout = batch.dense_layout()?;
            DecodedBatch::fill(&layout, |out| self.run_dense(batch, &layout, out))
        })
    }

    /// Like [`decode_dense`](Self::decode_dense), into the caller's host memory. Returns where it ran
    /// and, for each item, its warnings or why it failed.
    ///
    /// `out` is aligned for its samples. There may be padding between images, but not within one.
    pub fn decode_dense_into(
        &self,
        items: &[Item],
        options: &DecodeOptions,
        layout: &DenseCudaBatchLayout,
        out: &mut [u8],
    ) -> Result<(Backend, Vec<Result<Vec<String>>>)> {
        let (count, len) = (layout.count(), layout.byte_len());
        ensure!(items.len() == count, InvalidArgument, "{} items for a batch of {count}", items.len());
        ensure!(out.len() >= len, InvalidArgument, "the batch takes {len} bytes, not {}", out.len());
        let (image, sample) = (layout.image(), layout.image().sample_type());
        let aligned = out.as_ptr().addr().is_multiple_of(sample.size());
        ensure!(aligned, InvalidArgument, "the memory is not aligned for {sample}");
        let sizes = image.channels().iter().map(|channel| (channel.width, channel.height));
        let compact_len = SurfaceLayout::planar(sizes, sample)?.byte_len();
        ensure!(
            image.byte_len() == compact_len,
            InvalidArgument,
            "host memory cannot have padding within an image"
        );
        self.threads.run(|| self.run_dense(self.lower(items, options), layout, &mut out[..len]))
    }

    fn run_dense(
        &self,
        mut batch: Lowering,
        layout: &DenseCudaBatchLayout,
        out: &mut [u8],
    ) -> Result<(Backend, Vec<Result<Vec<String>>>)> {
        ensure!(layout.image().byte_len() > 0, InvalidArgument, "the images of the batch have no pixels");
        if let Some(session) = self.session_for(&mut batch) {
            match wavelith_gpu::decode_into_host(session, &batch, layout, out) {
                Err(error) if self.falls_back(&error) => {}
                results => return Ok((Backend::Cuda(session.device_ordinal()), results?)),
            }
        }
        Ok((Backend::Cpu, self.gpu.auto.on_cpu(|| cpu::decode_into(&batch, layout, out))?))
    }
}

/// These calls queue the work and return without waiting for the GPU. The items may then be dropped.
/// They need a GPU: with [`Device::Auto`](crate::Device::Auto) they start device 0.
impl Decoder {
    /// Starts decoding items of any mix of sizes and formats into new device memory.
    pub fn submit_batch(&self, items: &[Item], options: &DecodeOptions) -> Result<CudaBatchSubmission> {
        let session = self.session()?;
        self.threads.run(|| wavelith_gpu::submit_each(session, &self.lower(items, options)))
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
            let mut batch = self.lower(items, options);
            let destination = session.allocate_batch_destination(batch.dense_layout()?)?;
            wavelith_gpu::submit_into(session, &batch, destination)
        })
    }

    /// Like [`submit_dense`](Self::submit_dense), into the caller's device memory, with any strides.
    pub fn submit_dense_into(
        &self,
        items: &[Item],
        options: &DecodeOptions,
        destination: &CudaBatchDestination,
    ) -> Result<CudaBatchDestinationSubmission> {
        let session = self.session()?;
        self.threads
            .run(|| wavelith_gpu::submit_into(session, &self.lower(items, options), destination.clone()))
    }
}
