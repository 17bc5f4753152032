//! Streams order themselves, and events and futures wait for them.

use std::ops::Range;

use wavelith_cuda::*;

use crate::common::{Random, Rig, Target, mixed, refused};

#[test]
fn a_write_waits_for_readers_on_two_other_streams() -> Result<()> {
    let rig = Rig::new()?;
    let [first, second, writer] = rig.streams();
    let (shared, a, b) = (writer.allocate_from(&[5u32; 256])?, first.allocate(256)?, second.allocate(256)?);
    for (stream, copy, microseconds) in [(&first, &a, 6000), (&second, &b, 3000)] {
        rig.delay(stream, microseconds)?;
        rig.mix(stream, copy, &shared, 0)?;
    }
    rig.fill(&writer, &shared, 7)?;
    writer.synchronize()?;
    assert!(first.query()? && second.query()? || cuda_sim::select() == cuda_sim::Backend::Gpu);
    assert_eq!([shared.to_vec()?, a.to_vec()?, b.to_vec()?], [[7; 256], [5; 256], [5; 256]]);
    Ok(())
}

/// The control for the other tests: with the access hidden from the runtime, the race does happen.
#[test]
fn an_undeclared_write_is_overtaken() -> Result<()> {
    let rig = Rig::new()?;
    let [writer, reader] = rig.streams();
    let buffer = reader.allocate::<u32>(4)?;
    rig.fill(&reader, &buffer, 0)?;
    buffer.to_vec()?;
    rig.delay(&writer, 200_000)?;
    writer.launch(
        &rig.fill,
        &CudaLaunchConfig::new(1, 4),
        (Target { address: buffer.device_ptr(), count: 4, value: 1 }, &[]),
    )?;
    let early = buffer.to_vec()?;
    reader.wait_stream(&writer)?;
    assert_eq!(buffer.to_vec()?, [1; 4]);
    // On a GPU, another test's driver call may have waited for the whole device.
    assert!(early == [0; 4] || cuda_sim::select() == cuda_sim::Backend::Gpu);
    Ok(())
}

#[test]
fn a_launch_on_one_stream_is_one_driver_call() -> Result<()> {
    let Some(sim) = cuda_sim::simulator() else { return Ok(()) };
    let rig = Rig::new()?;
    let [stream, other] = rig.streams();
    let (to, from) = (stream.allocate(4)?, other.allocate_from(&[1; 4])?);
    let launch = || sim.calls(|| rig.mix(&stream, &to, &from, 1).unwrap());
    assert!(launch().contains(&"cuStreamWaitEvent"));
    let switching = ["cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuLaunchKernelEx", "cuCtxPopCurrent_v2"];
    let expected = if driver_version()? >= 13000 { &["cuLaunchKernelEx"][..] } else { &switching };
    assert_eq!([launch(), launch()], [expected; 2]);
    Ok(())
}

#[test]
fn reads_and_disjoint_writes_do_not_wait_for_each_other() -> Result<()> {
    let rig = Rig::new()?;
    let streams: [_; 2] = rig.streams();
    let (whole, from) = (streams[0].allocate::<u32>(1024)?, streams[0].allocate_from(&[3; 128])?);
    streams[0].synchronize()?;
    for (index, start) in (0..1024).step_by(128).enumerate() {
        rig.mix(&streams[index % 2], &whole.slice(start..start + 128)?, &from, 1)?;
    }
    assert_eq!(rig.context.statistics().stream_waits, 0);
    assert_eq!(whole.to_vec()?, [4; 1024]);
    assert_eq!(rig.context.statistics().stream_waits, 1);
    Ok(())
}

#[test]
fn a_history_too_long_to_keep_exactly_still_orders_everything() -> Result<()> {
    let rig = Rig::new()?;
    let [a, b, c, reader] = rig.streams();
    let buffer = reader.allocate::<u32>(500)?;
    for (index, stream) in (0..500).zip([a, b, c].iter().cycle()) {
        rig.fill(stream, &buffer.slice(index..=index)?, index as u32)?;
    }
    assert_eq!(buffer.to_vec()?, (0..500).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn buffers_streams_and_kernels_may_be_dropped_while_their_work_is_queued() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let to = rig.context.allocate(1024)?.cast::<u32>()?;
    rig.delay(&stream, 3000)?;
    rig.mix(&stream, &to, &rig.context.upload_pinned(&[1; 1024])?.cast()?, 0)?;
    rig.mix(&stream, &to, &to, 0)?;
    drop((stream, rig));
    assert_eq!(to.to_vec()?, [0x0101_0101 * 32; 256]);
    Ok(())
}

const BUFFERS: usize = 4;
const LEN: usize = 64;

/// Runs random work on random streams, and the same in order on the host.
fn random_program(rig: &Rig, pool: &CudaBufferPool, seed: u64) -> Result<()> {
    let mut random = Random(seed);
    let mut streams: [_; 4] = rig.streams();
    let fresh = |stream: &Stream| {
        pool.take(LEN * 4)?.cast::<u32>().and_then(|buffer| stream.memset(&buffer, 0).map(|()| buffer))
    };
    let mut buffers = (0..BUFFERS).map(|_| fresh(&streams[0])).collect::<Result<Vec<_>>>()?;
    let mut model = [[0u32; LEN]; BUFFERS];
    let mut downloads = Vec::new();
    for step in 0..120 {
        let (which, target) = (random.below(streams.len()), random.below(BUFFERS));
        let (stream, source) = (&streams[which], (target + 1 + random.below(BUFFERS - 1)) % BUFFERS);
        let len = [LEN, 1 + random.below(LEN)][random.below(2)];
        let [written, read]: [Range<usize>; 2] =
            std::array::from_fn(|_| random.below(LEN - len + 1)).map(|start| start..start + len);
        let (to, from) = (buffers[target].slice(written.clone())?, buffers[source].slice(read.clone())?);
        let input = model[source][read].to_vec();
        let output = &mut model[target][written];
        match random.below(12) {
            kind @ 0..=3 => {
                if kind == 0 {
                    stream.launch_graph(&stream.capture(|stream| rig.mix(stream, &to, &from, step))?)?;
                } else {
                    rig.mix(stream, &to, &from, step)?;
                }
                output.iter_mut().zip(input).for_each(|(to, from)| *to = mixed(*to, from, step));
            }
            4 => rig.fill(stream, &to, step).map(|()| output.fill(step))?,
            5 => stream.copy(&to, &from).map(|()| output.copy_from_slice(&input))?,
            6 => stream.upload(&to, &input).map(|()| output.copy_from_slice(&input))?,
            7 => downloads.push((stream.download_async(&from)?, input, step)),
            8 => {
                // The old buffer goes back to the pool with its work still queued.
                buffers[target] = fresh(stream)?;
                model[target].fill(0);
            }
            9 => rig.delay(stream, random.below(200) as u32)?,
            10 if step % 4 == 0 => stream.synchronize()?,
            10 => drop(stream.query()?),
            _ => streams[which] = Stream::new(&rig.context)?,
        }
    }
    while !downloads.is_empty() {
        let (transfer, expected, step) = downloads.swap_remove(random.below(downloads.len()));
        assert_eq!(*transfer.wait()?, *expected, "seed {seed}, step {step}");
    }
    for (buffer, expected) in buffers.iter().zip(model) {
        assert_eq!(buffer.to_vec()?, expected, "seed {seed}");
    }
    Ok(())
}

#[test]
fn random_programs_on_several_streams_give_the_result_of_running_in_order() -> Result<()> {
    let rig = Rig::new()?;
    let pool = rig.context.buffer_pool();
    (0..150).try_for_each(|seed| random_program(&rig, &pool, seed))
}

#[test]
fn many_threads_share_a_context_a_pool_and_a_buffer() -> Result<()> {
    const THREADS: u64 = 8;
    const ROUNDS: u64 = 6;
    let rig = Rig::new()?;
    let pool = rig.context.best_fit_buffer_pool();
    let shared = rig.context.allocate(4 * LEN)?.cast::<u32>()?;
    let work = |thread| -> Result<()> {
        let [stream] = rig.streams();
        for round in 0..ROUNDS {
            random_program(&rig, &pool, 1000 + thread * ROUNDS + round)?;
            rig.mix(&stream, &shared, &shared, 1)?;
            rig.mix(&stream, &pool.take(4 * LEN)?.cast()?, &shared, 1)?;
        }
        pollster::block_on(stream.into_future())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!(shared.to_vec()?, [(0..THREADS * ROUNDS).fold(0, |x, _| mixed(x, x, 1)); LEN]);
    assert_eq!(pool.diagnostics().leased_bytes, 0);
    Ok(())
}

#[test]
fn events_are_recorded_queried_awaited_and_timed() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let (start, end) = (Event::new(&rig.context)?, Event::new(&rig.context)?);
    assert!(end.query()?);
    refused(end.elapsed_since(&start), "must be recorded");
    start.record(&stream)?;
    rig.delay(&stream, 20_000)?;
    end.clone().record(&stream)?;
    assert!(!end.query()? || cuda_sim::select() == cuda_sim::Backend::Gpu);
    pollster::block_on(async { (&end).await })?;
    assert!(end.query()? && stream.query()?);
    let elapsed = end.elapsed_since(&start)?;
    assert!(elapsed.as_nanos() > 0 && elapsed.as_secs() < 10, "{elapsed:?}");
    refused(stream.record()?.elapsed_since(&start), "keep time");
    Ok(())
}

#[test]
fn a_future_wakes_its_latest_waker_and_may_be_abandoned() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let buffer = stream.allocate::<u32>(4)?;
    let mut nobody = std::task::Context::from_waker(std::task::Waker::noop());
    for value in 0..50 {
        rig.delay(&stream, 200)?;
        rig.fill(&stream, &buffer, value)?;
        let _ = std::pin::pin!((&stream).into_future()).poll(&mut nobody);
        let mut future = stream.download_async(&buffer)?.into_future();
        let result = match std::pin::Pin::new(&mut future).poll(&mut nobody) {
            std::task::Poll::Ready(result) => result,
            std::task::Poll::Pending => pollster::block_on(future),
        };
        assert_eq!(*result?, [value; 4]);
    }
    Ok(())
}

#[test]
fn a_whole_context_can_be_recorded_and_made_to_wait() -> Result<()> {
    let (rig, other) = (Rig::new()?, Rig::new()?);
    let streams: [_; 2] = rig.streams();
    let ends = streams.each_ref().map(|stream| rig.delay(stream, 5000).and_then(|()| stream.record()));
    let all = Event::new(&rig.context)?;
    if driver_version()? < 12050 {
        crate::common::refused(rig.context.record_event(&all), "needs a driver for CUDA 12.5");
        return Ok(());
    }
    rig.context.record_event(&all)?;
    other.context.wait_event(&all)?;
    other.delay(&other.context.default_stream(), 1)?;
    other.context.default_stream().synchronize()?;
    for end in ends {
        assert!(end?.query()?);
    }
    Ok(())
}
