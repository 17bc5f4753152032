//! The decoder, and its calls that end in host memory.

use std::sync::Arc;

use rayon::prelude::*;
use wavelith_core::{
    Backend, DecodeOptions, DecodedImage, DenseCudaBatchLayout, Error, Result, ensure, error,
};

use crate::item::Job;
use crate::threads::Threads;
use crate::{DecodedBatch, Item, cpu};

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
}

/// Reads and parses the items in parallel.
pub(crate) fn jobs<'a>(items: &[Item<'a>], options: &'a DecodeOptions) -> Vec<Result<Job<'a>>> {
    items.par_iter().map(|item| item.job(options)).collect()
}

/// The layout of a dense batch of these jobs: that of the first one that is sound.
pub(crate) fn dense_layout(jobs: &[Result<Job>]) -> Result<DenseCudaBatchLayout> {
    match (jobs.iter().flatten().next(), jobs.first()) {
        (Some(job), _) => DenseCudaBatchLayout::new(job.layout().clone(), jobs.len()),
        (_, Some(Err(error))) => Err(error.clone().context("item 0")),
        _ => Err(error!(InvalidArgument, "a dense batch needs at least one item")),
    }
}

impl Decoder {
    /// A decoder for `device`. A CUDA device is started now, and it is an error if that fails.
    pub fn new(device: Device) -> Result<Self> {
        ensure!(!matches!(device, Device::Cuda(_)), Device, "this build cannot decode on a GPU");
        Ok(Self { device, threads: Arc::new(Threads::new(0)) })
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

    /// Decodes one item into host memory.
    pub fn decode<'a>(&self, item: impl Into<Item<'a>>, options: &DecodeOptions) -> Result<DecodedImage> {
        self.decode_batch(&[item.into()], options).remove(0)
    }

    /// Decodes items of any mix of sizes and formats into host memory, with a result for each.
    pub fn decode_batch(&self, items: &[Item], options: &DecodeOptions) -> Vec<Result<DecodedImage>> {
        let images = self
            .threads
            .run(|| Ok(jobs(items, options).into_par_iter().with_max_len(1).map(cpu::decode).collect()));
        images.unwrap_or_else(|error| vec![Err(error); items.len()])
    }

    /// Decodes items of one size and type into one new block of host memory.
    ///
    /// The first sound item sets the layout, and it is an error if there is none. Any other item
    /// that fails or differs costs only itself.
    pub fn decode_dense(&self, items: &[Item], options: &DecodeOptions) -> Result<DecodedBatch> {
        let jobs = self.threads.run(|| Ok(jobs(items, options)))?;
        let layout = dense_layout(&jobs)?;
        DecodedBatch::fill(&layout, |out| self.run_dense(jobs, &layout, out))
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
        let jobs = self.threads.run(|| Ok(jobs(items, options)))?;
        self.run_dense(jobs, layout, &mut out[..len])
    }

    fn run_dense(
        &self,
        jobs: Vec<Result<Job>>,
        layout: &DenseCudaBatchLayout,
        out: &mut [u8],
    ) -> Result<(Backend, Vec<Result<Vec<String>>>)> {
        let image_len = layout.image().byte_len();
        ensure!(image_len > 0, InvalidArgument, "the images of the batch have no pixels");
        let slots = out.chunks_mut(layout.image_stride().max(image_len));
        let mut slots: Vec<_> = slots.map(|slot| &mut slot[..image_len]).collect();
        Ok((Backend::Cpu, self.threads.run(move || cpu::decode_into(&jobs, layout.image(), &mut slots))?))
    }
}
