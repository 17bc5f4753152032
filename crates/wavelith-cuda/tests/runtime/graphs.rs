//! Capture and replay.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use wavelith_cuda::*;

use crate::common::{Random, Rig, Target, mixed, refused};

#[test]
fn a_graph_keeps_its_buffers_and_kernels_and_is_ordered_like_a_launch() -> Result<()> {
    let rig = Rig::new()?;
    let ([a, b], pool) = (rig.streams(), rig.context.buffer_pool());
    let total = a.allocate::<u32>(64)?;
    let graph = a.capture(|stream| {
        let scratch = pool.take(256)?.cast()?;
        stream.upload(&scratch, &[5; 64])?;
        rig.delay(stream, 1000)?;
        rig.mix(stream, &total, &scratch, 1)
    })?;
    drop(rig);
    assert_eq!((total.to_vec()?, pool.diagnostics().leased_bytes > 0), (vec![0; 64], true));
    for stream in [&a, &b, &a, &b] {
        stream.upload(&pool.take(256)?, &[0xFF; 256])?;
        stream.launch_graph(&graph)?;
    }
    drop(graph);
    assert_eq!(pool.diagnostics().leased_bytes, 0);
    assert_eq!(total.to_vec()?, [(0..4).fold(0, |total, _| mixed(total, 5, 1)); 64]);
    Ok(())
}

#[test]
fn calls_that_would_break_a_capture_are_refused_or_postponed() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let (buffer, doomed) = (stream.allocate::<u32>(4)?, stream.allocate::<u32>(4)?);
    let (event, empty) = (stream.record()?, stream.capture(|_| Ok::<_, CudaError>(()))?);
    let exported: dlpack::Owned = dlpack::Tensor::new(&stream.allocate::<u8>(4)?, &[4])?.export(None)?;
    let graph = stream.capture(|capturing| {
        let why = "while a graph is being captured";
        refused(capturing.synchronize(), why);
        refused(capturing.query(), why);
        refused(capturing.record(), why);
        refused(capturing.wait_event(&event), why);
        refused(capturing.download_vec(&buffer), why);
        refused(capturing.upload_pinned(&buffer, rig.context.allocate_pinned(4)?), why);
        refused(capturing.launch_graph(&empty), why);
        refused(rig.context.synchronize(), why);
        drop((doomed, exported));
        assert_eq!(stream.allocate_from(&[1u8])?.to_vec()?, [1]);
        rig.fill(capturing, &buffer, 3)
    })?;
    stream.launch_graph(&graph)?;
    assert_eq!(buffer.to_vec()?, [3; 4]);
    refused(Rig::new()?.context.default_stream().launch_graph(&graph), "another context");
    Ok(())
}

#[test]
fn borrowed_memory_whose_export_is_deleted_under_capture_goes_back_afterwards() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let owner = Arc::new(stream.allocate::<u8>(4)?);
    // SAFETY: the owner keeps the memory, and nothing else uses it.
    let borrowed = unsafe { CudaBuffer::<u8>::from_raw(&stream, owner.device_ptr(), 4, owner.clone()) }?;
    let exported: dlpack::Owned = dlpack::Tensor::new(&borrowed, &[4])?.export(None)?;
    stream.capture(|_| {
        drop((borrowed, exported));
        assert_eq!(Arc::strong_count(&owner), 2);
        Ok::<_, CudaError>(())
    })?;
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

#[test]
fn a_branch_follows_only_the_last_writer() -> Result<()> {
    const BRANCHES: u32 = 50;
    let Some(simulator) = cuda_sim::simulator() else { return Ok(()) };
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let buffer = stream.allocate::<u32>(1)?;
    let work =
        |first: &Stream| (0..BRANCHES).try_for_each(|salt| rig.mix(&first.fork()?, &buffer, &buffer, salt));
    let calls = simulator.calls(|| stream.launch_graph(&stream.capture(work).unwrap()).unwrap());
    // Each branch is forked, follows one other, and is joined.
    let waits = calls.iter().filter(|&&call| call == "cuStreamWaitEvent").count() as u32;
    assert_eq!(waits, 3 * BRANCHES - 1);
    assert_eq!(buffer.to_vec()?, [(0..BRANCHES).fold(0, |value, salt| mixed(value, value, salt))]);
    Ok(())
}

#[test]
fn an_error_or_a_panic_ends_the_capture() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let buffer = stream.allocate::<u32>(4)?;
    refused(
        stream.capture(|stream| rig.fill(stream, &buffer, 1).and(buffer.slice(9..).map(drop))),
        "not within",
    );
    let panics = |_: &Stream| -> Result<()> { std::panic::resume_unwind(Box::new(())) };
    assert!(catch_unwind(AssertUnwindSafe(|| stream.capture(panics))).is_err());
    rig.context.synchronize()?;
    assert_eq!(buffer.to_vec()?, [0; 4]);
    Ok(())
}

#[test]
fn a_buffer_allocated_under_capture_is_filled_once() -> Result<()> {
    let rig = Rig::new()?;
    let ([stream], mut made) = (rig.streams(), Vec::new());
    let graph = stream.capture(|capturing| {
        made.extend([capturing.allocate::<u32>(4)?, capturing.allocate_from(&[5; 4])?]);
        assert_eq!(stream.download_vec(&made[0])?, [0; 4]);
        rig.mix(capturing, &made[0], &made[1], 1)?;
        rig.mix(capturing, &made[1], &made[1], 0)
    })?;
    assert_eq!(made[1].to_vec()?, [5; 4]);
    stream.launch_graph(&graph)?;
    stream.launch_graph(&graph)?;
    assert_eq!(made[0].to_vec()?, [mixed(mixed(0, 5, 1), mixed(5, 5, 0), 1); 4]);
    Ok(())
}

#[test]
fn a_graph_over_several_streams_gives_the_result_of_its_order_of_capture() -> Result<()> {
    const LEN: usize = 8;
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    for seed in 0..20 {
        let (mut random, whole) = (Random(seed), stream.allocate::<u32>(5 * LEN)?);
        let part = |index: usize| whole.slice(index * LEN..(index + 1) * LEN);
        let steps: Vec<_> =
            (0..30).map(|salt| (random.below(3), random.below(5), random.below(5), salt)).collect();
        let work = |first: &Stream| {
            let second = first.fork()?;
            let streams = [first, &second, &second.fork()?];
            steps.iter().try_for_each(|&(on, to, from, salt)| {
                rig.delay(streams[on], 20 * (salt % 3))?;
                rig.mix(streams[on], &part(to)?, &part(from)?, salt)
            })
        };
        let graph = stream.capture(work)?;
        stream.launch_graph(&graph)?;
        work(&stream)?;
        stream.launch_graph(&graph)?;
        let mut expected = [0; 5];
        for &(_, to, from, salt) in steps.iter().cycle().take(3 * steps.len()) {
            expected[to] = mixed(expected[to], expected[from], salt);
        }
        assert_eq!(whole.to_vec()?, expected.map(|value| [value; LEN]).concat(), "seed {seed}");
    }
    Ok(())
}

#[test]
fn branches_are_concurrent_until_they_are_told_to_wait() -> Result<()> {
    let Some(_) = cuda_sim::simulator() else { return Ok(()) };
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let buffer = stream.allocate::<u32>(1)?;
    // The writes are not declared, and the simulator runs the later of two concurrent nodes first.
    let write = |stream: &Stream, value| {
        let target = Target { address: buffer.device_ptr(), count: 1, value };
        stream.launch(&rig.fill, &CudaLaunchConfig::new(1, 1), (target, &[]))
    };
    for (waits, last) in [(false, 1), (true, 2)] {
        let graph = stream.capture(|first| {
            let second = first.fork()?;
            write(first, 1)?;
            refused(second.wait_stream(&stream), "while a graph is being captured");
            if waits {
                second.wait_stream(first)?;
            }
            write(&second, 2)
        })?;
        stream.launch_graph(&graph)?;
        assert_eq!(buffer.to_vec()?, [last]);
    }
    Ok(())
}
