//! Failures that only the simulator can stage.

use wavelith_cuda::dlpack::{Owned, Tensor};
use wavelith_cuda::*;

use crate::common::{Rig, Target, kernel, mixed};

/// Uses every kind of resource, and checks its own result.
fn typical_program(context: &CudaContext) -> Result<()> {
    let rig = Rig::in_context(context.clone())?;
    let (a, b, pool) = (Stream::new(context)?, Stream::new(context)?, context.buffer_pool());
    let (start, end) = (Event::new(context)?, Event::new(context)?);
    start.record(&a)?;
    let (from, to) = (a.allocate_from(&[3u32; 16])?, pool.take(64)?.cast::<u32>()?);
    // SAFETY: the owner keeps the stream valid.
    rig.fill(&unsafe { Stream::from_raw(context, a.as_raw(), a.clone()) }?, &to, 1)?;
    rig.mix(&b, &to, &from, 2)?;
    a.launch_graph(&a.capture(|stream| rig.mix(&stream.fork()?, &to, &from, 4))?)?;
    let exported: Owned = Tensor::new(&to, &[16])?.export(Some(&b))?;
    drop((exported, from));
    end.record(&a)?;
    end.elapsed_since(&start)?;
    assert_eq!(*b.download_async(&to)?.wait()?, [mixed(mixed(1, 3, 2), 3, 4); 16]);
    context.synchronize()
}

#[test]
fn a_failure_at_any_driver_call_leaks_nothing_and_leaves_a_usable_or_lost_context() -> Result<()> {
    let Some(sim) = cuda_sim::simulator() else { return Ok(()) };
    let device = Device::new(0)?;
    let before = sim.live_resources();
    let calls = sim.calls(|| typical_program(&CudaContext::new(&device).unwrap()).unwrap());
    assert!(calls.len() > 100);
    for status in [cuda_sim::UNKNOWN, cuda_sim::OUT_OF_MEMORY, cuda_sim::ILLEGAL_ADDRESS] {
        let mut errors = 0;
        for (number, call) in (1..).zip(&calls) {
            let case = format!("status {status} from call {number}, {call}");
            sim.fail_call(number, status);
            let result = CudaContext::new(&device).and_then(|context| {
                typical_program(&context).inspect_err(|error| {
                    assert_eq!(error.status(), Some(status), "{case}");
                    match context.upload(&[7]).and_then(|buffer| buffer.to_vec()) {
                        Ok(bytes) => assert_eq!(bytes, [7], "{case}"),
                        Err(error) => assert!(
                            status == cuda_sim::ILLEGAL_ADDRESS && context.fault() == Some(error),
                            "{case}"
                        ),
                    }
                })
            });
            sim.fail_call(0, 0);
            errors += usize::from(result.is_err());
            assert_eq!((sim.live_resources(), CudaContext::current()?), (before, None), "{case}");
        }
        // The thread's capture mode is a courtesy to other libraries, and no reason to fail.
        let needed = calls.iter().filter(|&&call| call != "cuThreadExchangeStreamCaptureMode").count();
        assert!(errors > needed / 3, "only {errors} of {needed} failures were reported");
    }
    Ok(())
}

#[test]
fn the_simulator_catches_stray_and_misaligned_accesses() -> Result<()> {
    kernel!(StoreVector, "test_store_vector", (u64,));
    let Some(_) = cuda_sim::simulator() else { return Ok(()) };
    let status_of = |launch: &dyn Fn(&Rig, &Stream, u64) -> Result<()>| -> Result<_> {
        let rig = Rig::new()?;
        let (stream, buffer) = (rig.context.default_stream(), rig.context.allocate(400)?);
        let result = launch(&rig, &stream, buffer.device_ptr()).and_then(|()| stream.synchronize());
        Ok(result.err().and(rig.context.fault()).and_then(|fault| fault.status()))
    };
    let config = CudaLaunchConfig::new(1, 1);
    for (count, expected) in [(100, None), (101, Some(700)), (200, Some(700))] {
        assert_eq!(
            status_of(&|rig, stream, address| stream.launch(
                &rig.fill,
                &config,
                (Target { address, count, value: 0 }, &[])
            ))?,
            expected
        );
    }
    for (offset, expected) in [(16, None), (8, Some(716))] {
        let store = |rig: &Rig, stream: &Stream, address| {
            stream.launch(&CudaProgram::<StoreVector>::load(&rig.context)?, &config, (address + offset,))
        };
        assert_eq!(status_of(&store)?, expected);
    }
    Ok(())
}

#[test]
fn a_copy_out_of_a_lost_context_fails() -> Result<()> {
    let Some(_) = cuda_sim::simulator() else { return Ok(()) };
    for is_known in [true, false] {
        let (here, there) = (Rig::new()?, Rig::new()?);
        let ([near], [far]) = (here.streams(), there.streams());
        let (local, remote) = (near.allocate::<u32>(4)?, far.allocate::<u32>(4)?);
        far.synchronize()?;
        let (stray, written) = (Target { address: 64, count: 4, value: 1 }, [remote.write_access()]);
        far.launch(&there.fill, &CudaLaunchConfig::new(1, 4), (stray, &written))?;
        far.record()?;
        if is_known {
            assert!(far.synchronize().is_err());
        }
        let error = near.copy(&local, &remote).and_then(|()| local.to_vec()).unwrap_err();
        assert_eq!(Some(error), there.context.fault());
        assert_eq!(here.context.is_lost(), !is_known, "it is lost only if it took the stale bytes");
    }
    Ok(())
}

#[test]
fn a_stream_for_each_request_leaves_nothing_behind() -> Result<()> {
    let Some(sim) = cuda_sim::simulator() else { return Ok(()) };
    let rig = Rig::new()?;
    let (weights, pool) =
        (rig.context.default_stream().allocate_from(&[3u32; 4])?, rig.context.buffer_pool());
    let mut live = Vec::new();
    for request in 0..500 {
        let (stream, result) = (Stream::new(&rig.context)?, pool.take(16)?.cast::<u32>()?);
        stream.memset(&result, 0)?;
        rig.mix(&stream, &result, &weights, request)?;
        // A pool's buffer is read on another stream, so the host never waits for the request's own.
        assert_eq!(result.to_vec()?, [mixed(0, 3, request); 4]);
        live.push(sim.live_resources());
    }
    assert!(live[499] <= live[20], "{} resources grew to {}", live[20], live[499]);
    Ok(())
}
