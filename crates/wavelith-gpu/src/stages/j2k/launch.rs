//! The launches of a wave's JPEG 2000 work.

use bytemuck::cast_slice;
use wavelith_cuda::{CudaLaunchConfig, Result};

use super::schedule::Schedule;
use super::shared::blocks::{ASSEMBLE_THREADS, BLOCK_THREADS, BlockArgs, MqFactors, Warp};
use super::shared::wavelet::WAVELET_THREADS;
use super::tables::{Launch, MAX_LEVELS};
use super::{J2k, Staged};
use crate::pipeline::wave::{Launcher, Slices, TaskRows};
use crate::stages::pixels::shared::WARP_SIZE;

/// The warps of `htQuads` that a multiprocessor runs before they slow each other down.
const HT_WARP_SLOTS: f32 = 8.0;
const FACTORS: MqFactors =
    MqFactors { one: 1, two: 2, minus_one: !0, to_window: 1 << 5, edge_by_row: 0x4400_0011, padding: 0 };

/// Sorts the blocks of all bundles into warps, and queues their way to samples.
pub fn all(stage: &J2k, wave: &mut Launcher, bundles: &[Staged]) -> Result<()> {
    let jobs = bundles.iter().map(|bundle| (bundle.tables + bundle.layout.jobs as u64, &bundle.keys[..]));
    let jobs: Vec<_> = jobs.collect();
    let schedule =
        wave.engine.profiler.host("sort", || Schedule::new(&jobs, wave.workspace, wave.multiprocessors));
    let mut slices = Slices::default();
    let mut rows =
        |launch| slices.add(bundles.iter().map(|bundle| bundle.layout.slice(launch, bundle.tables)));
    let levels: [_; MAX_LEVELS] = std::array::from_fn(|above| rows(Launch::Level(above)));
    let [ones, threes] = [Launch::FinishOne, Launch::FinishThree].map(rows);
    let tables = [cast_slice(&schedule.order), slices.bytes(), cast_slice(&schedule.warps)];
    let [order, slices, warps] = wave.upload(tables, &[&stage.lookup.mq, &stage.lookup.ht])?;

    decode_blocks(stage, wave, &schedule, order, warps)?;
    let shape =
        |rows: TaskRows| rows.launch(slices, wave.scratch, WAVELET_THREADS, WAVELET_THREADS / WARP_SIZE);
    for (config, args) in levels.into_iter().rev().map(shape) {
        wave.launch(&stage.programs.wavelet_level, config, args)?;
    }
    let (config, args) = shape(ones);
    wave.launch_to_output(&stage.programs.finish_one, config, args)?;
    let (config, args) = shape(threes);
    wave.launch_to_output(&stage.programs.finish_three, config, args)
}

/// Coded bytes to coefficients. `order` and `warps` are the addresses of the schedule's tables.
fn decode_blocks(stage: &J2k, wave: &Launcher, schedule: &Schedule, order: u64, warps: u64) -> Result<()> {
    let J2k { programs, lookup } = stage;
    let groups = |warps: u32| CudaLaunchConfig::new(warps.div_ceil(BLOCK_THREADS / WARP_SIZE), BLOCK_THREADS);
    let mq = BlockArgs {
        order,
        warps,
        scratch: wave.scratch,
        status: wave.status,
        lookup: lookup.mq.device_ptr(),
        count: schedule.coded_mq_warps,
        lanes: 0,
        factors: FACTORS,
    };
    if schedule.is_solo {
        wave.launch(&programs.mq_solo, CudaLaunchConfig::new(mq.count, 1_u32), mq)?;
    } else {
        wave.launch(&programs.mq_rounds, groups(mq.count), mq)?;
    }
    wave.launch(&programs.mq_assemble, CudaLaunchConfig::new(schedule.mq_warps, ASSEMBLE_THREADS), mq)?;

    let ht = BlockArgs {
        warps: warps + u64::from(schedule.mq_warps) * size_of::<Warp>() as u64,
        lookup: lookup.ht.device_ptr(),
        count: schedule.warps.len() as u32 - schedule.mq_warps,
        ..mq
    };
    // A thread takes a block. Warps are only as wide as they must be for the device to run all at once.
    let by_thread = |count: u32| {
        let lanes =
            ((count as f32 / (wave.multiprocessors * HT_WARP_SLOTS)).ceil() as u32).clamp(1, WARP_SIZE);
        let order = order + u64::from(schedule.coded_ht.start) * size_of::<u64>() as u64;
        (groups(count.div_ceil(lanes)), BlockArgs { order, count, lanes, ..ht })
    };
    let (shape, args) = by_thread(schedule.coded_ht.len() as u32);
    wave.launch(&programs.ht_quads, shape, args)?;
    let (shape, args) = by_thread(schedule.refined_ht);
    wave.launch(&programs.ht_refine, shape, args)?;
    wave.launch(&programs.ht_samples, groups(ht.count), ht)
}
