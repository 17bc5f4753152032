//! JPEG XR. Its entropy coding is serial within a tile. With many tiles in a round, each gets a warp of
//! `jxrTiles`. With few, the host's threads undo it and upload compact macroblocks as they go. Either way,
//! `jxrPixels` makes the pixels.

mod choice;
mod lookup;
mod on_device;
mod on_host;
mod shared;
mod tasks;

use std::cmp::Reverse;

use wavelith_codecs::{ByCodec, Plan};
use wavelith_core::ErrorKind::{Corrupt, Truncated};
use wavelith_cuda::{CudaContext, CudaDeviceBuffer, CudaLaunchConfig, Result};
use wavelith_jxr::staged;

use self::on_device::Footprint;
use self::shared::{JXR_CUT, JXR_DAMAGED, JXR_THREADS, JxrArgs, JxrTask, JxrTile, JxrTileArgs, Programs};
use super::{Crowd, Faults, Needs, Stage};
use crate::pipeline::bundle::{Bundle, Image};
use crate::pipeline::wave::Launcher;

const LOST: &str = "the rest of its tile is blurred or gray";

#[derive(Debug)]
pub struct Jxr {
    programs: Programs,
    tables: CudaDeviceBuffer,
}

/// The work of a bundle.
#[derive(Default)]
pub struct Staged {
    tiles: Vec<JxrTile>,
    tasks: Vec<JxrTask>,
    /// Those whose index is counted from the start of the wave's scratch memory.
    tasks_in_scratch: Vec<JxrTask>,
}

fn own<'p>(plan: &'p Plan) -> Option<&'p wavelith_jxr::Plan<'p>> {
    if let ByCodec::Jxr(plan) = plan.by_codec() { Some(plan) } else { None }
}

impl Stage for Jxr {
    const FAULTS: Faults = &[
        (JXR_CUT, Truncated, "the JPEG XR data ends early", LOST),
        (JXR_DAMAGED, Corrupt, "a JPEG XR packet is damaged", LOST),
    ];
    /// `None` if the host undoes the entropy coding.
    type Work = Option<Footprint>;
    type Staged = Staged;

    fn declare(header: &mut String) {
        shared::declare(header);
    }

    fn load(context: &CudaContext) -> Result<Self> {
        let tables = context.upload(bytemuck::bytes_of(&*lookup::tables()))?;
        Ok(Self { programs: Programs::load(context)?, tables })
    }

    /// How much a tile uploads is only known afterwards. The guess is coefficients as wide as the samples.
    fn needs(plan: &Plan) -> Option<(Needs, Self::Work)> {
        let plan = own(plan)?;
        let words = plan.parts().iter().map(|part| {
            let width = if part.transform.lowpass_only { 0 } else { plan.output().native().size() };
            part.area[0].len() * part.area[1].len() * staged::words(part.transform.channels, width)
        });
        let uploaded = words.sum::<usize>() * size_of::<u32>();
        Some((Needs { uploaded, gains_from_crowds: true, ..Needs::default() }, None))
    }

    fn needs_among(plan: &Plan, crowd: &Crowd) -> Option<(Needs, Self::Work)> {
        let footprint = choice::choose(own(plan)?, plan.coded_len(), crowd)?;
        Some((Needs { scratch: footprint.scratch, is_lasting: true, ..Needs::default() }, Some(footprint)))
    }

    fn write(&self, bundle: &mut Bundle, images: &[Image<Self::Work>]) -> Result<Staged> {
        let (mut for_device, mut for_host) = (Vec::new(), Vec::new());
        for image in images {
            let plan = own(image.plan).expect("the stage took the plan");
            match image.work {
                Some(footprint) => for_device.push((plan, image.with_work(footprint))),
                None => for_host.push((plan, image.with_work(&()))),
            }
        }
        let mut staged = Staged::default();
        if !for_device.is_empty() {
            on_device::write(bundle, &for_device, &mut staged)?;
        }
        if !for_host.is_empty() {
            on_host::write(bundle, &for_host, &mut staged)?;
        }
        Ok(staged)
    }

    fn launch(&self, wave: &mut Launcher, bundles: Vec<Staged>) -> Result<()> {
        let (mut tiles, mut tasks) = (Vec::new(), Vec::new());
        for bundle in bundles {
            let placed = |task: JxrTask| JxrTask { index: wave.scratch + task.index, ..task };
            tiles.extend(bundle.tiles);
            tasks.extend(bundle.tasks.into_iter().chain(bundle.tasks_in_scratch.into_iter().map(placed)));
        }
        // Each turn takes the start of both lists.
        tiles.sort_by_key(|tile| Reverse(on_device::turns(tile)));
        tasks.sort_by_key(|task| Reverse(tasks::turns(task)));
        let mut thread_blocks = 0;
        for task in &mut tasks {
            task.first_group = thread_blocks;
            thread_blocks += tasks::thread_blocks(task);
        }
        let [tiles_at, tasks_at] =
            wave.upload([bytemuck::cast_slice(&tiles), bytemuck::cast_slice(&tasks)], &[&self.tables])?;

        for turn in 0..tasks.first().map_or(0, tasks::turns) {
            let tile_count = tiles.partition_point(|tile| on_device::turns(tile) > turn) as u32;
            let tables = self.tables.device_ptr();
            let args = JxrTileArgs {
                tiles: tiles_at,
                tables,
                scratch: wave.scratch,
                status: wave.status,
                turn: turn.into(),
            };
            wave.launch(&self.programs.tiles, CudaLaunchConfig::new(tile_count, 32), args)?;

            let task_count = tasks.partition_point(|task| tasks::turns(task) > turn);
            let grid = tasks.get(task_count).map_or(thread_blocks, |next| next.first_group);
            let args = JxrArgs { tasks: tasks_at, task_count: task_count as u32, turn };
            wave.launch_to_output(&self.programs.pixels, CudaLaunchConfig::new(grid, JXR_THREADS), args)?;
        }
        Ok(())
    }
}
