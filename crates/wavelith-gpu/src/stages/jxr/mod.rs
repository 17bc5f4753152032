//! JPEG XR. Its entropy coding is serial within a tile, so the host's threads undo it and upload
//! compact macroblocks as they go. One launch then makes the pixels of all the wave's images.

mod entropy;
mod shared;
mod tasks;

use wavelith_codecs::{ByCodec, Plan};
use wavelith_cuda::{CudaContext, CudaLaunchConfig, Result};
use wavelith_jxr::staged;

use self::shared::{JXR_THREADS, JxrArgs, JxrTask};
use super::{Needs, Stage};
use crate::pipeline::bundle::{Bundle, Image};
use crate::pipeline::cache::{Buffers, Contents};
use crate::pipeline::wave::Launcher;

kernels! {
    JXR = "jxr" {
        pixels: JxrPixels = "jxrPixels"(JxrArgs),
    }
}

#[derive(Debug)]
pub struct Jxr(Programs);

/// The tasks of a bundle or a wave.
#[derive(Default)]
pub struct Staged {
    tasks: Vec<JxrTask>,
    thread_blocks: u32,
}

fn own<'p>(plan: &'p Plan) -> Option<&'p wavelith_jxr::Plan<'p>> {
    if let ByCodec::Jxr(plan) = plan.by_codec() { Some(plan) } else { None }
}

impl Stage for Jxr {
    type Work = ();
    type Staged = Staged;

    fn declare(header: &mut String) {
        shared::declare(header);
    }

    fn load(context: &CudaContext) -> Result<Self> {
        Programs::load(context).map(Self)
    }

    /// How much a tile uploads is only known afterwards. The guess is coefficients as wide as the samples.
    fn needs(plan: &Plan) -> Option<(Needs, ())> {
        let plan = own(plan)?;
        let words = plan.parts().iter().map(|part| {
            let width = if part.transform.lowpass_only { 0 } else { plan.output().native().size() };
            part.area[0].len() * part.area[1].len() * staged::words(part.transform.channels, width)
        });
        Some((Needs { uploaded: words.sum::<usize>() * size_of::<u32>(), ..Needs::default() }, ()))
    }

    /// An image's contents are the address of each part's index of macroblocks, and its tiles' warnings.
    fn write(&self, bundle: &mut Bundle, images: &[Image<()>]) -> Result<Staged> {
        let engine = bundle.engine;
        let plans: Vec<_> = images.iter().filter_map(|image| own(image.plan)).collect();
        let mut buffers: Vec<Buffers> = Vec::new();
        let mut ready: Vec<(usize, Contents)> = Vec::new();
        let mut missed = Vec::new();
        for (at, image) in images.iter().enumerate() {
            match image.residence.and_then(|residence| engine.cache.find(residence)) {
                Some((found, contents)) => {
                    buffers.push(found);
                    ready.push((at, contents));
                }
                None => missed.push(at),
            }
        }
        buffers.sort_unstable_by_key(|buffers| buffers.as_ptr());
        buffers.dedup_by_key(|buffers| buffers.as_ptr());

        let hits = ready.len();
        let missed_plans: Vec<_> = missed.iter().map(|&at| plans[at]).collect();
        let uploaded =
            engine.profiler.host("entropy", || entropy::upload(engine, &missed_plans, bundle.is_shared))?;
        engine.cache.count(hits, missed.len(), uploaded.bytes);
        for (at, result) in missed.into_iter().zip(uploaded.images) {
            match result {
                Ok(contents) => ready.push((at, contents)),
                Err(error) => bundle.report(&images[at], &Err(error)),
            }
        }
        let entries = ready[hits..]
            .iter()
            .filter_map(|(at, contents)| Some((images[*at].residence?, contents.clone())));
        engine.cache.insert(|| uploaded.buffers[..].into(), entries);
        bundle
            .reads
            .extend(buffers.iter().flat_map(|buffers| buffers.iter().cloned()).chain(uploaded.buffers));

        let mut staged = Staged::default();
        for (at, Contents { addresses, warnings }) in ready {
            for (part, index) in plans[at].parts().iter().zip(addresses) {
                tasks::push(&mut staged, part, index, images[at].surface, plans[at].output());
            }
            bundle.report(&images[at], &Ok(plans[at].all_warnings(warnings)));
        }
        Ok(staged)
    }

    fn launch(&self, wave: &mut Launcher, bundles: Vec<Staged>) -> Result<()> {
        let mut all = Staged::default();
        for bundle in bundles {
            let moved = |task: JxrTask| JxrTask { first_group: task.first_group + all.thread_blocks, ..task };
            all.tasks.extend(bundle.tasks.into_iter().map(moved));
            all.thread_blocks += bundle.thread_blocks;
        }
        let [tasks] = wave.upload([bytemuck::cast_slice(&all.tasks)], &[])?;
        let args = JxrArgs { tasks, task_count: all.tasks.len() as u64 };
        wave.launch_to_output(&self.0.pixels, CudaLaunchConfig::new(all.thread_blocks, JXR_THREADS), args)
    }
}
