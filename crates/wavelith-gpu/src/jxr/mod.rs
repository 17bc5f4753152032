//! JPEG XR. Its entropy coding is serial within a tile, so the host's threads undo it and upload
//! compact macroblocks as they go. One launch then makes the pixels of all the wave's images.
//!
//! How much a tile stages is only known afterwards, so this stands apart from the counted tables.

mod stage;
mod tasks;

use wavelith_cuda::{CudaDeviceBuffer, Result, Stream};
use wavelith_jxr::{Plan, staged};

use crate::cache::{Buffers, Contents, Residence};
use crate::device::jxr::{JXR_THREADS, JxrArgs};
use crate::target::Surface;
use crate::wave::{Device, Launcher};

/// About the words of device memory that a plan's macroblocks take, if their coefficients are as
/// wide as the samples.
pub fn staged_words(plan: &Plan) -> usize {
    let of_part = |part: &wavelith_jxr::Part| {
        let width = if part.transform.lowpass_only { 0 } else { plan.output().native().size() };
        part.area[0].len() * part.area[1].len() * staged::words(part.transform.channels, width)
    };
    plan.parts().iter().map(of_part).sum()
}

/// One image of a wave.
pub struct Image<'i> {
    pub plan: &'i Plan<'i>,
    /// Its entry in the upload cache, if it may be submitted again.
    pub residence: Option<&'i Residence>,
    pub surface: Surface<'i>,
    /// The place of its outcome.
    pub outcome: usize,
}

/// A plan's macroblocks on the device.
#[derive(Clone, Debug, Default)]
pub struct Macroblocks {
    /// For each part, the address of its index of macroblocks.
    indices: Vec<u64>,
    /// Of its tiles.
    warnings: Vec<String>,
}

/// The JPEG XR images of a wave, ready for the launch.
#[derive(Default)]
pub struct Staged {
    /// The macroblocks and the tasks. They may go back to the pool as soon as the launch is queued.
    buffers: Vec<Buffers>,
    tasks: u64,
    task_count: usize,
    thread_blocks: u32,
}

impl Staged {
    /// Uploads what the cache lacks. Each image's outcome becomes its warnings, or why it failed; nothing
    /// will be written of an image that failed.
    pub fn new(
        device: &Device,
        stream: &Stream,
        images: &[Image],
        outcomes: &mut [wavelith_core::Result<Vec<String>>],
    ) -> Result<Self> {
        let (mut staged, mut ready, mut missed) = (Self::default(), Vec::new(), Vec::new());
        for image in images {
            match image.residence.and_then(|residence| device.cache.find(residence)) {
                Some((buffers, Contents::Macroblocks(macroblocks))) => {
                    staged.buffers.push(buffers);
                    ready.push((image, macroblocks));
                }
                _ => missed.push(image),
            }
        }
        staged.buffers.sort_unstable_by_key(|buffers| buffers.as_ptr());
        staged.buffers.dedup_by_key(|buffers| buffers.as_ptr());
        let hits = ready.len();
        device.cache.count(hits, 0, 0);
        if !missed.is_empty() {
            let plans: Vec<_> = missed.iter().map(|image| image.plan).collect();
            let uploaded = device.profiler.host("entropy", || stage::upload(device, stream, &plans))?;
            device.cache.count(0, missed.len(), uploaded.bytes);
            for (image, result) in missed.into_iter().zip(uploaded.images) {
                match result {
                    Ok(macroblocks) => ready.push((image, macroblocks)),
                    Err(error) => outcomes[image.outcome] = Err(error),
                }
            }
            let buffers = Buffers::from(uploaded.buffers);
            let mut entries = ready[hits..]
                .iter()
                .filter_map(|(image, macroblocks)| {
                    Some((image.residence?, Contents::Macroblocks(macroblocks.clone())))
                })
                .peekable();
            if entries.peek().is_some() {
                device.cache.insert(buffers.clone(), entries);
            }
            staged.buffers.push(buffers);
        }

        let mut tasks = Vec::new();
        for (&Image { plan, surface, outcome, .. }, Macroblocks { indices, warnings }) in ready {
            for (part, index) in plan.parts().iter().zip(indices) {
                tasks::push(&mut tasks, &mut staged.thread_blocks, part, index, surface, plan.output());
            }
            outcomes[outcome] = Ok(plan.all_warnings(warnings));
        }
        if !tasks.is_empty() {
            let table = device.upload_pair::<_, u8>(stream, &tasks, &[])?;
            (staged.tasks, staged.task_count) = (table.device_ptr(), tasks.len());
            staged.buffers.push([table].into());
        }
        Ok(staged)
    }

    pub fn launch(&self, launcher: &Launcher) -> Result<()> {
        let reads = self.buffers.iter().flat_map(|buffers| buffers.iter()).map(CudaDeviceBuffer::read_access);
        let accesses: Vec<_> = launcher.outputs.iter().cloned().chain(reads).collect();
        let args = JxrArgs { tasks: self.tasks, task_count: self.task_count as u64 };
        launcher.launch(
            &launcher.device.programs.jxr_pixels,
            (self.thread_blocks, JXR_THREADS),
            args,
            &accesses,
        )
    }
}
