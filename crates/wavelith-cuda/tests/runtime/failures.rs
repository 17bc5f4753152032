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
    a.launch_graph(&a.capture(|stream| rig.mix(stream, &to, &from, 4))?)?;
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
        assert!(errors > calls.len() / 3, "only {errors} of {} failures were reported", calls.len());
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
