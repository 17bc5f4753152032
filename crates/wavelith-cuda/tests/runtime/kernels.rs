//! Loading and launching. On a GPU, these also show that the simulator's built-ins are the real ones.

use wavelith_cuda::*;

use crate::common::{Rig, kernel, mixed};

kernel!(Reverse, "test_reverse", (Out<u32>, u32, u32));
kernel!(Intrinsics, "test_intrinsics", (Out<u32>, u32));

#[test]
fn values_structures_and_buffers_reach_the_kernel() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let data: Vec<u32> = (0..1000).collect();
    let (from, to) = (stream.allocate_from(&data)?, stream.allocate(data.len())?);
    rig.delay(&stream, 100)?;
    rig.fill(&stream, &to, 2)?;
    rig.mix(&stream, &to, &from, 9)?;
    assert_eq!(to.to_vec()?, data.iter().map(|&from| mixed(2, from, 9)).collect::<Vec<_>>());
    assert_eq!(rig.context.statistics().launches, 3);
    Ok(())
}

fn reverses(rig: &Rig, words: u32, with_barrier: bool) -> Result<bool> {
    let (stream, program) = (rig.context.default_stream(), CudaProgram::<Reverse>::load(&rig.context)?);
    let data = stream.allocate_from(&(0..300).collect::<Vec<u32>>())?;
    let config = CudaLaunchConfig::new(3, 100).with_shared_bytes(words * 4);
    stream.launch(&program, &config, (&data, words, with_barrier.into()))?;
    Ok(data.to_vec()?.into_iter().eq((0..300).map(|i| i / 100 * 100 + 99 - i % 100)))
}

#[test]
fn dynamic_shared_memory_is_opted_in_to_and_bounded() -> Result<()> {
    let rig = Rig::new()?;
    assert!(reverses(&rig, 100, true)?);
    assert!(reverses(&rig, 15_000, true)?);
    let error = reverses(&rig, 1 << 20, true).unwrap_err();
    assert!(
        error.to_string().starts_with("kernel test_reverse: 4194304 bytes of dynamic shared memory"),
        "{error}"
    );
    Ok(())
}

#[test]
fn the_simulator_shows_a_missing_barrier() -> Result<()> {
    let Some(_) = cuda_sim::simulator() else { return Ok(()) };
    let rig = Rig::new()?;
    cuda_sim::in_both_orders(|| assert!(!reverses(&rig, 100, false).unwrap()));
    Ok(())
}

fn expected_intrinsics(thread: u32, lanes: u32) -> [u32; 20] {
    let (lane, alive) = (thread % 32, u32::MAX >> (32 - lanes));
    let of = |lane: u32| (thread / 32 * 32 + lane).wrapping_mul(0x9E37_79B9);
    let (x, y) = (of(lane), (!of(lane)).wrapping_mul(77));
    let both = u64::from(y) << 32 | u64::from(x);
    [
        of(lane / 8 * 8 + 2),
        of(if lane % 8 >= 3 { lane - 3 } else { lane }),
        of(if lane % 8 < 5 { lane + 3 } else { lane }),
        of(lane ^ 5),
        0x4924_9249 & alive,
        if lanes > 20 { 2 } else { 1 },
        0xF << (lane / 4 * 4),
        if lane % 2 == 1 { 0xAAAA_AAAA & alive } else { of(2) },
        (both << (thread % 32) >> 32) as u32,
        (both >> (thread % 32)) as u32,
        (both << thread.min(32) >> 32) as u32,
        (both >> thread.min(32)) as u32,
        u32::from_le_bytes([0, 7, 4, 1].map(|index| both.to_le_bytes()[index])),
        x.count_ones() + 64 * x.leading_zeros() + 4096 * ((x.trailing_zeros() + 1) % 33),
        x.reverse_bits(),
        ((u64::from(x) * u64::from(y)) >> 32) as u32,
        lane.next_multiple_of(2),
        f32::from_bits(x).round_ties_even() as i32 as u32,
        8,
        lanes * 8,
    ]
}

#[test]
fn built_ins_give_the_documented_results_even_with_exited_lanes() -> Result<()> {
    let rig = Rig::new()?;
    let (stream, program) = (rig.context.default_stream(), CudaProgram::<Intrinsics>::load(&rig.context)?);
    let check = |lanes| -> Result<()> {
        let out = stream.allocate(3 * 64 * 32)?;
        stream.launch(&program, &CudaLaunchConfig::new(3, 64), (&out, lanes))?;
        for (index, results) in (0..).zip(out.to_vec()?.chunks(32)).filter(|(index, _)| index % 32 < lanes) {
            assert_eq!(
                results[..20],
                expected_intrinsics(index % 64, lanes),
                "thread {index} of {lanes} lanes"
            );
        }
        Ok(())
    };
    cuda_sim::in_both_orders(|| [32, 16].into_iter().try_for_each(check).unwrap());
    Ok(())
}
