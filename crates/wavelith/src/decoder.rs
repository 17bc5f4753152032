//! The decoder, and its calls that end in host memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use wavelith_core::{
    Backend, Codec, DecodeOptions, DecodedImage, DenseCudaBatchLayout, Error, ErrorKind, Result,
    SurfaceLayout, bail, ensure, error,
};
use wavelith_gpu::CudaDecoderSession;

use crate::cpu::Interrupt;
use crate::item::{Job, dense_layout, jobs};
use crate::threads::Threads;
use crate::{DecodedBatch, Item, cpu, gpu};

/// The bytes of output for which a GPU saves one thread a second. The CPU is quick at HTJ2K, and does
/// much of JPEG XR's work in any case.
const PART_1_RATE: f64 = 70e6;
const OTHER_RATE: f64 = 500e6;
/// `Auto` starts the GPU for a call on which it saves more time than starting takes.
const GPU_START: Duration = Duration::from_millis(700);
/// It also does so once smaller calls have taken this long in all.
const CPU_PATIENCE: Duration = Duration::from_secs(3);
/// A call on which it saves less than this stays on the CPU even then.
const GPU_LATENCY: Duration = Duration::from_millis(2);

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
}

#[derive(Debug, Default)]
struct Gpu {
    session: OnceLock<Result<CudaDecoderSession>>,
    /// The time that has gone into decoding without it.
    cpu_micros: AtomicU64,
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
            }),
        }
    }

    /// Sets the number of host threads, which also parse for the GPU. 0, the default, is one for
    /// each processor.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: Arc::new(Threads::new(threads)), ..self }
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
        self.gpu.session.get_or_init(CudaDecoderSession::system_default).as_ref().map_err(Clone::clone)
    }

    /// The session that should decode these jobs, or `None` for the CPU. Call it on the pool.
    fn session_for(&self, jobs: &[Result<Job>]) -> Option<&CudaDecoderSession> {
        if self.device != Device::Auto {
            return self.gpu.session.get()?.as_ref().ok();
        }
        let rate = |job: &Job| if job.codec() == Codec::Jpeg2000 { PART_1_RATE } else { OTHER_RATE };
        let seconds: f64 = jobs.iter().flatten().map(|job| job.layout().byte_len() as f64 / rate(job)).sum();
        let saved = Duration::from_secs_f64(seconds / rayon::current_num_threads() as f64);
        let spent = Duration::from_micros(self.gpu.cpu_micros.load(Ordering::Relaxed));
        let may_start = self.gpu.session.get().is_some() || saved > GPU_START || spent > CPU_PATIENCE;
        let worth_it = may_start && saved > GPU_LATENCY && !wavelith_cuda::is_forked_child();
        worth_it.then(|| self.session().ok())?.filter(|session| session.is_usable())
    }

    /// Whether the CPU should try what failed on the GPU: only `Auto` may, and only if the GPU is at fault.
    fn falls_back(&self, error: &Error) -> bool {
        self.device == Device::Auto && matches!(error.kind(), ErrorKind::Device | ErrorKind::OutOfMemory)
    }

    fn on_cpu<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.gpu.cpu_micros.fetch_add(start.elapsed().as_micros() as u64, Ordering::Relaxed);
        result
    }

    /// Runs `work` with a clone of this decoder, while this thread asks `is_interrupted` at short
    /// intervals. After a yes, the frames and tiles that the CPU has not started fail at once.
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
            let jobs = jobs(items, options);
            let Some(session) = self.session_for(&jobs) else {
                return Ok(self.on_cpu(|| {
                    jobs.into_par_iter()
                        .with_max_len(1)
                        .map(|job| cpu::decode(job, &self.interrupt))
                        .collect()
                }));
            };
            let images =
                gpu::decode_each(session, jobs).unwrap_or_else(|error| vec![Err(error); items.len()]);
            let retry = |(image, item): (Result<_>, &Item)| match image {
                Err(error) if self.falls_back(&error) => cpu::decode(item.job(options), &self.interrupt),
                image => image,
            };
            Ok(images.into_par_iter().zip(items).map(retry).collect())
        });
        images.unwrap_or_else(|error| vec![Err(error); items.len()])
    }

    /// Decodes items of one size and type into one new block of host memory.
    ///
    /// The first sound item sets the layout, and it is an error if there is none. Any other item
    /// that fails or differs costs only itself.
    pub fn decode_dense(&self, items: &[Item], options: &DecodeOptions) -> Result<DecodedBatch> {
        let jobs = self.threads.run(|| Ok(jobs(items, options)))?;
        let layout = dense_layout(&jobs)?;
        DecodedBatch::fill(&layout, |out| self.run_dense(items, options, jobs, &layout, out))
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
        let jobs = self.threads.run(|| Ok(jobs(items, options)))?;
        self.run_dense(items, options, jobs, layout, &mut out[..len])
    }

    fn run_dense<'a>(
        &self,
        items: &[Item<'a>],
        options: &'a DecodeOptions,
        mut planned: Vec<Result<Job<'a>>>,
        layout: &DenseCudaBatchLayout,
        out: &mut [u8],
    ) -> Result<(Backend, Vec<Result<Vec<String>>>)> {
        let image_len = layout.image().byte_len();
        ensure!(image_len > 0, InvalidArgument, "the images of the batch have no pixels");
        self.threads.run(|| {
            if let Some(session) = self.session_for(&planned) {
                match gpu::decode_into(session, planned, layout, out) {
                    Err(error) if self.falls_back(&error) => planned = jobs(items, options),
                    results => return Ok((Backend::Cuda(session.device_ordinal()), results?)),
                }
            }
            let slots = out.chunks_mut(layout.image_stride().max(image_len));
            let mut slots: Vec<_> = slots.map(|slot| &mut slot[..image_len]).collect();
            Ok((
                Backend::Cpu,
                self.on_cpu(|| cpu::decode_into(&planned, layout.image(), &mut slots, &self.interrupt))?,
            ))
        })
    }
}
