//! Loading and launching. On a GPU, these also show that the simulator's built-ins are the real ones.

use wavelith_cuda::*;

use crate::common::{Mix, Rig, Target, kernel, knows_parameters, mixed, refused};

kernel!(Reverse, "test_reverse", (Out<u32>, u32, u32));
kernel!(Intrinsics, "test_intrinsics", (Out<u32>, u32));

const EMPTY_MIX: &str = ".version 7.0\n.target sm_75\n.address_size 64\n\
    .visible .entry test_mix(.param .u64 a, .param .u64 b, .param .u32 c, .param .u32 d) { ret; }";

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

#[test]
fn a_declaration_that_does_not_match_the_kernel_is_refused_at_load() -> Result<()> {
    kernel!(TooWide, "test_mix", (Out<u32>, In<u32>, u64, u32));
    kernel!(TooFew, "test_mix", (Out<u32>, In<u32>, u32));
    kernel!(TooMany, "test_delay", (u32, f32));
    kernel!(Absent, "test_absent", ());
    let context = &Rig::new()?.context;
    refused(CudaProgram::<Absent>::load(context), "kernel test_absent: the source has no such entry point");
    if !knows_parameters() {
        return Ok(());
    }
    refused(
        CudaProgram::<TooWide>::load(context),
        "kernel test_mix, argument 2: the kernel takes 4 bytes, and u64 has 8",
    );
    refused(
        CudaProgram::<TooFew>::load(context),
        "kernel test_mix, argument 3: the kernel takes 4 bytes, and nothing",
    );
    refused(CudaProgram::<TooMany>::load(context), "kernel test_delay, argument 1: f32 is declared");
    Ok(())
}

#[test]
fn a_packer_is_checked_at_launch_and_can_be_reused() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let (to, from) = (stream.allocate::<u32>(4)?, stream.allocate_from(&[5u32; 4])?);
    let (mut packer, config) = (CudaArgPacker::new(), CudaLaunchConfig::new(1, 4));
    let launch = |packer: &mut CudaArgPacker| stream.launch_with_packer(&rig.mix, &config, packer);

    refused(
        launch(packer.push(to.device_ptr())),
        "kernel test_mix, argument 0: expected a buffer of u32, and got u64",
    );
    refused(
        launch(packer.push_buffer(&to).push_buffer(&from.cast::<f32>()?)),
        "argument 1: expected a buffer of u32, and got a buffer of f32",
    );
    refused(
        launch(packer.push_buffer(&to).push_buffer(&from).push(1f32)),
        "argument 2: expected u32, and got f32",
    );
    refused(
        launch(packer.push_buffer(&to).push_buffer(&from).push(1u32)),
        "argument 3: expected u32, and got nothing",
    );
    refused(
        launch(packer.push_buffer(&to).push_buffer(&from).push(1u32).push(4u32).push(0u8)),
        "argument 4: expected nothing",
    );
    refused(launch(packer.push_buffer(&to).push_buffer(&from).push(1u32).push(5u32)), "does not accept");

    let target = Target { address: to.device_ptr(), count: 4, value: 2 };
    stream.launch_with_packer(&rig.fill, &config, packer.push(target).push_indirect(&[to.write_access()]))?;
    launch(packer.push_buffer(&to).push_buffer(&from).push(1u32).push(4u32))?;
    assert!(packer.is_empty());
    assert_eq!(to.to_vec()?, [mixed(2, 5, 1); 4]);
    Ok(())
}

#[test]
fn a_bad_launch_is_an_error_that_names_the_kernel_and_harms_nothing() -> Result<()> {
    let (rig, other) = (Rig::new()?, Rig::new()?);
    let [stream] = rig.streams();
    let (buffer, foreign) = (stream.allocate::<u32>(4)?, other.context.default_stream().allocate::<u32>(4)?);
    let launch = |config| stream.launch(&rig.mix, &config, (&buffer, &buffer, 1, 4));
    refused(
        launch(CudaLaunchConfig::new(1, 2048)),
        "kernel test_mix: a block must have 1 to 1024 threads, not 2048",
    );
    refused(launch(CudaLaunchConfig::new((1, 70_000), 1)), "for kernel test_mix");
    refused(launch(CudaLaunchConfig::new(3, 4).with_cluster(2)), "for kernel test_mix");
    refused(other.mix(&stream, &buffer, &buffer, 1), "loaded in another context");
    refused(rig.mix(&stream, &buffer, &foreign, 1), "belongs to another context");
    launch(CudaLaunchConfig::for_elements(0))?;
    let cluster = if rig.context.device().attribute(DeviceAttribute::CLUSTER_LAUNCH)? == 1 {
        Some(2.into())
    } else {
        None
    };
    let mut config = CudaLaunchConfig::new(2, 2);
    config.cluster = cluster;
    launch(config)?;
    assert_eq!(buffer.to_vec()?, [1; 4]);
    Ok(())
}

#[test]
fn launch_bounds_and_occupancy_are_reported() -> Result<()> {
    let rig = Rig::new()?;
    assert_eq!(rig.fill.resources().max_threads_per_block, 64);
    let info = rig.context.device().info()?;
    assert_eq!(rig.mix.max_active_blocks(512, 0)?, info.max_threads_per_multiprocessor / 512);
    assert_eq!(rig.mix.max_active_blocks(32, info.max_shared_memory_per_block)?, 1);
    Ok(())
}

#[test]
fn precompiled_code_loads_and_damaged_code_is_refused() -> Result<()> {
    let rig = Rig::new()?;
    // SAFETY: whatever loads is the declared kernel.
    let load = |source| unsafe { CudaProgram::<Mix>::from_source(&rig.context, source, &[]) };

    let ptx = EMPTY_MIX;
    load(Source::Ptx(ptx))?;
    load(Source::Precompiled { cubins: &[(10, b"for another device")], ptx })?;

    let mut header = [0; 64];
    header[..4].copy_from_slice(b"\x7fELF");
    header[41] = 1; // The section table starts at byte 256.
    refused(load(Source::Cubin(&header)), "truncated");
    refused(load(Source::Cubin(&header[..10])), "truncated");
    refused(load(Source::Cubin(b"")), "not an ELF file");
    refused(load(Source::Cuda("#error on purpose")), "on purpose");
    assert!(load(Source::Ptx("not PTX")).is_err_and(|error| !error.is_lost()));
    Ok(())
}

#[test]
fn the_cubin_that_suits_the_device_is_chosen_and_one_module_serves_its_kernels() -> Result<()> {
    let Some(sim) = cuda_sim::simulator() else { return Ok(()) };
    let calls = sim.calls(|| drop(Rig::new().unwrap()));
    assert_eq!(calls.iter().filter(|&&call| call == "cuModuleLoadDataEx").count(), 1);

    let source = Source::Precompiled { cubins: &[(75, b"bad"), (91, b"bad")], ptx: ".version 7.0" };
    // SAFETY: the simulator runs the declared kernel.
    let load = |ordinal| unsafe {
        CudaProgram::<Mix>::from_source(&CudaContext::new(&Device::new(ordinal)?)?, source, &[])
    };
    load(0)?;
    refused(load(1), "not an ELF file");
    Ok(())
}

#[test]
fn a_right_declaration_is_checked_without_a_failing_driver_call() -> Result<()> {
    kernel!(TooFew, "test_mix", (Out<u32>, In<u32>, u32));
    let Some(sim) = cuda_sim::simulator().filter(|_| knows_parameters()) else { return Ok(()) };
    let (context, source) = (&Rig::new()?.context, Source::Ptx(EMPTY_MIX));
    // SAFETY: neither is launched.
    unsafe {
        let calls = sim.calls(|| drop(CudaProgram::<Mix>::from_source(context, source, &[]).unwrap()));
        assert_eq!(calls.iter().filter(|&&call| call == "cuFuncGetParamInfo").count(), 4);
        refused(CudaProgram::<TooFew>::from_source(context, source, &[]), "argument 3");
    }
    Ok(())
}
