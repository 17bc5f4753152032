//! JPEG XR. Its entropy coding is serial within a tile, so the host's threads undo it and upload
//! compact macroblocks as they go. One launch then makes the pixels of all the wave's images.
//!
//! How much a tile stages is only known afterwards, so this stands apart from the counted tables.

mod stage;
mod tasks;

use wavelith_cuda::{CudaDeviceBuffer, CudaLaunchConfig, Result};
use wavelith_jxr::{Plan, staged};

use crate::cache::{Buffers, Contents, Residence};
use crate::device::jxr::{JXR_THREADS, JxrArgs, JxrTask};
use crate::engine::Engine;
use crate::target::Surface;
use crate::wave::Launcher;

/// About the words of device memory that a plan's macroblocks take, if their coefficients are as
/// wide as the samples.
pub fn staged_words(plan: &Plan) -> usize {
    let of_part = |part: &wavelith_jxr::Part| {
        let width = if part.transform.lowpass_only { 0 } else { plan.output().native().size() };
        part.area[0].len() * part.area[1].len() * staged::words(part.transform.channels, width)
    };
    plan.parts().iter().map(of_part).sum()
}

/// One image of a bundle.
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

/// The JPEG XR images of a bundle or a wave, ready for the launch.
#[derive(Default)]
pub struct Staged {
    /// The macroblocks.
    buffers: Vec<Buffers>,
    tasks: Vec<JxrTask>,
    thread_blocks: u32,
}

impl Staged {
    /// Uploads what the cache lacks. Each image's outcome becomes its warnings, or why it failed; nothing
    /// will be written of an image that failed.
    pub fn new(
        engine: &Engine,
        images: &[Image],
        is_shared: bool,
        outcomes: &mut [wavelith_core::Result<Vec<String>>],
    ) -> Result<Self> {
        if images.is_empty() {
            return Ok(Self::default());
        }
        let (mut staged, mut ready, mut missed) = (Self::default(), Vec::new(), Vec::new());
        for image in images {
            match image.residence.and_then(|residence| engine.cache.find(residence)) {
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
        engine.cache.count(hits, 0, 0);
        if !missed.is_empty() {
            let plans: Vec<_> = missed.iter().map(|image| image.plan).collect();
            let uploaded = engine.profiler.host("entropy", || stage::upload(engine, &plans, is_shared))?;
            engine.cache.count(0, missed.len(), uploaded.bytes);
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
                engine.cache.insert(buffers.clone(), entries);
            }
            staged.buffers.push(buffers);
        }

        for (&Image { plan, surface, outcome, .. }, Macroblocks { indices, warnings }) in ready {
            for (part, index) in plan.parts().iter().zip(indices) {
                tasks::push(
                    &mut staged.tasks,
                    &mut staged.thread_blocks,
                    part,
                    index,
                    surface,
                    plan.output(),
                );
            }
            outcomes[outcome] = Ok(plan.all_warnings(warnings));
        }
        Ok(staged)
    }

    /// The work of several bundles, for one launch.
    pub fn join(bundles: impl Iterator<Item = Self>) -> Self {
        bundles.fold(Self::default(), |mut all, bundle| {
            let moved = |task: JxrTask| JxrTask { first_group: task.first_group + all.thread_blocks, ..task };
            all.tasks.extend(bundle.tasks.into_iter().map(moved));
            all.buffers.extend(bundle.buffers);
            all.thread_blocks += bundle.thread_blocks;
            all
        })
    }

    pub fn tasks(&self) -> &[u8] {
        bytemuck::cast_slice(&self.tasks)
    }

    /// The memory that the launch reads.
    pub fn buffers(&self) -> impl Iterator<Item = &CudaDeviceBuffer> {
        self.buffers.iter().flat_map(|buffers| buffers.iter())
    }

    /// `tasks` is where [`Self::tasks`] were uploaded.
    pub fn launch(&self, launcher: &Launcher, tasks: u64) -> Result<()> {
        let (config, task_count) =
            (CudaLaunchConfig::new(self.thread_blocks, JXR_THREADS), self.tasks.len() as u64);
        launcher.launch_to_output(&launcher.engine.programs.jxr_pixels, config, JxrArgs { tasks, task_count })
    }
}
