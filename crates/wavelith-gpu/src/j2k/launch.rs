//! The launches of a wave's JPEG 2000 work.

use wavelith_cuda::{CudaDeviceBuffer, Result};

use super::Schedule;
use crate::device::blocks::{ASSEMBLE_THREADS, BLOCK_THREADS, BlockArgs, MqFactors, Warp};
use crate::device::pixels::WARP_SIZE;
use crate::device::wavelet::{WAVELET_THREADS, WaveletArgs};
use crate::tables::{Launch, MAX_LEVELS};
use crate::wave::Launcher;

const FACTORS: MqFactors =
    MqFactors { one: 1, two: 2, minus_one: !0, to_window: 1 << 5, edge_by_row: 0x4400_0011, padding: 0 };

/// Coded bytes to coefficients. `sorted` holds the schedule's order, and then its warps.
pub fn decode_blocks(wave: &Launcher, schedule: &Schedule, sorted: &CudaDeviceBuffer) -> Result<()> {
    let (programs, lookup) = (&wave.device.programs, &wave.device.lookup);
    let warps = sorted.device_ptr() + size_of_val(&schedule.order[..]) as u64;
    let groups = |warps: u32| (warps.div_ceil(BLOCK_THREADS / WARP_SIZE), BLOCK_THREADS);
    let mut accesses = wave.inputs.to_vec();
    accesses.extend([sorted, &lookup.mq, &lookup.ht].map(CudaDeviceBuffer::read_access));

    let mq = BlockArgs {
        jobs: wave.table(wave.layout.jobs),
        order: sorted.device_ptr(),
        warps,
        scratch: wave.scratch,
        status: wave.status,
        lookup: lookup.mq.device_ptr(),
        count: schedule.coded_mq_warps,
        lanes: 0,
        factors: FACTORS,
    };
    if schedule.is_solo {
        wave.launch(&programs.mq_solo, (mq.count, 1), mq, &accesses)?;
    } else {
        wave.launch(&programs.mq_rounds, groups(mq.count), mq, &accesses)?;
    }
    wave.launch(&programs.mq_assemble, (schedule.mq_warps, ASSEMBLE_THREADS), mq, &accesses)?;

    let ht = BlockArgs {
        warps: warps + u64::from(schedule.mq_warps) * size_of::<Warp>() as u64,
        lookup: lookup.ht.device_ptr(),
        count: schedule.warps.len() as u32 - schedule.mq_warps,
        ..mq
    };
    // A thread takes a block. Warps are only as wide as they must be for the device to run all at once.
    let by_thread = |count: u32| {
        let lanes = ((count as f32 / (wave.multiprocessors * crate::knob(3, 8) as f32)).ceil() as u32)
            .clamp(1, WARP_SIZE);
        let order = ht.order + u64::from(schedule.coded_ht.start) * size_of::<u32>() as u64;
        (groups(count.div_ceil(lanes)), BlockArgs { order, count, lanes, ..ht })
    };
    let (shape, args) = by_thread(schedule.coded_ht.len() as u32);
    wave.launch(&programs.ht_quads, shape, args, &accesses)?;
    let (shape, args) = by_thread(schedule.refined_ht);
    wave.launch(&programs.ht_refine, shape, args, &accesses)?;
    wave.launch(&programs.ht_samples, groups(ht.count), ht, &accesses)
}

/// Coefficients to samples.
pub fn synthesise(wave: &Launcher) -> Result<()> {
    let (programs, layout) = (&wave.device.programs, wave.layout);
    let work = |launch, tasks| {
        let warps = layout.counts.owners(launch);
        let args = WaveletArgs {
            tasks: wave.table(tasks),
            owners: wave.table(layout.owners(launch)),
            scratch: wave.scratch,
            warp_count: warps.into(),
        };
        ((warps.div_ceil(WAVELET_THREADS / WARP_SIZE), WAVELET_THREADS), args)
    };
    for above in (0..MAX_LEVELS).rev() {
        let (shape, args) = work(Launch::Level(above), layout.levels);
        wave.launch(&programs.wavelet_level, shape, args, wave.inputs)?;
    }
    let (shape, args) = work(Launch::FinishOne, layout.finishes);
    wave.launch(&programs.finish_one, shape, args, wave.outputs)?;
    let (shape, args) = work(Launch::FinishThree, layout.finishes);
    wave.launch(&programs.finish_three, shape, args, wave.outputs)
}
