//! The launches of a wave's JPEG 2000 work.

use wavelith_cuda::Result;

use super::Schedule;
use crate::device::blocks::{ASSEMBLE_THREADS, BLOCK_THREADS, BlockArgs, MqFactors, Warp};
use crate::device::pixels::WARP_SIZE;
use crate::device::wavelet::WAVELET_THREADS;
use crate::tables::{Launch, MAX_LEVELS};
use crate::wave::Launcher;

/// The warps of `htQuads` that a multiprocessor runs before they slow each other down.
const HT_WARP_SLOTS: f32 = 8.0;
const FACTORS: MqFactors =
    MqFactors { one: 1, two: 2, minus_one: !0, to_window: 1 << 5, edge_by_row: 0x4400_0011, padding: 0 };

/// Coded bytes to coefficients. `order` and `warps` are the addresses of the schedule's tables.
pub fn decode_blocks(wave: &Launcher, schedule: &Schedule, order: u64, warps: u64) -> Result<()> {
    let (programs, lookup) = (&wave.engine.programs, &wave.engine.lookup);
    let groups = |warps: u32| (warps.div_ceil(BLOCK_THREADS / WARP_SIZE), BLOCK_THREADS);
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
        wave.launch(&programs.mq_solo, (mq.count, 1), mq)?;
    } else {
        wave.launch(&programs.mq_rounds, groups(mq.count), mq)?;
    }
    wave.launch(&programs.mq_assemble, (schedule.mq_warps, ASSEMBLE_THREADS), mq)?;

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

/// Coefficients to samples.
pub fn synthesise(wave: &Launcher) -> Result<()> {
    let (programs, warps) = (&wave.engine.programs, WAVELET_THREADS / WARP_SIZE);
    for above in (0..MAX_LEVELS).rev() {
        wave.launch_tasks(&programs.wavelet_level, Launch::Level(above), WAVELET_THREADS, warps)?;
    }
    wave.launch_tasks(&programs.finish_one, Launch::FinishOne, WAVELET_THREADS, warps)?;
    wave.launch_tasks(&programs.finish_three, Launch::FinishThree, WAVELET_THREADS, warps)
}
