//! Life beside a library that captures graphs and takes our tensors, as PyTorch does. The bare driver plays it.

use cudarc::driver::sys as driver;
use wavelith_cuda::dlpack::{self, Owned, Tensor};
use wavelith_cuda::*;

use crate::common::{Rig, in_child, refused};

const SUCCESS: driver::CUresult = driver::CUresult::CUDA_SUCCESS;

/// Runs `work` while `stream` captures a fill in the default mode. Returns whether the capture survived.
fn survives(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<bool> {
    let (target, raw) = (stream.allocate::<u8>(4)?, stream.as_raw().cast());
    stream.synchronize()?;
    stream.context().set_current()?;
    let mut graph = std::ptr::null_mut();
    // SAFETY: the stream and the buffer are alive, and the graph is never launched.
    unsafe {
        let mode = driver::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        assert_eq!(driver::cuStreamBeginCapture_v2(raw, mode), SUCCESS);
        assert_eq!(driver::cuMemsetD8Async(target.device_ptr(), 1, 4, raw), SUCCESS);
        let worked = work();
        let survived = driver::cuStreamEndCapture(raw, &raw mut graph) == SUCCESS;
        worked.map(|()| survived && driver::cuGraphDestroy(graph) == SUCCESS)
    }
}

#[test]
fn another_librarys_capture_survives_our_work() -> Result<()> {
    cuda_sim::select();
    in_child("beside::another_librarys_capture_survives_our_work", &[], || {
        let rig = Rig::in_context(CudaContext::system_default()?)?;
        let ([theirs, ours], pool) = (rig.streams(), rig.context.buffer_pool());
        let tensor = || -> Result<Tensor> {
            let buffer = pool.take(4096)?.cast()?;
            rig.fill(&ours, &buffer, 7)?;
            Tensor::new(&buffer, &[1024])
        };
        let a_batch = || {
            assert_eq!(tensor()?.buffer().cast::<u32>()?.to_vec()?, [7; 1024]);
            rig.context.allocate_pinned::<u8>(32 << 20)?;
            pollster::block_on(ours.record()?.into_future()).and(ours.synchronize())
        };
        let exported: Owned = tensor()?.export(Some(&theirs))?;
        type Work<'a> = Box<dyn FnOnce() -> Result<()> + 'a>;
        let cases: [(&str, Work); 6] = [
            (
                "a deleted tensor",
                Box::new(|| {
                    drop(exported);
                    Ok(())
                }),
            ),
            ("a batch on this thread", Box::new(a_batch)),
            (
                "a batch on another",
                Box::new(|| std::thread::scope(|scope| scope.spawn(a_batch).join().unwrap())),
            ),
            (
                "an export",
                Box::new(|| {
                    // SAFETY: the stream outlives the call.
                    let borrowed =
                        unsafe { dlpack::protocol_stream(&rig.context, Some(theirs.as_raw() as i64)) };
                    refused(borrowed, "while a graph is being captured");
                    tensor()?.export_finished().map(drop::<Owned>)
                }),
            ),
            (
                "a load",
                Box::new(|| {
                    Module::compile(&rig.context, "__device__ int x;", &[], &[]).map(std::mem::forget)
                }),
            ),
            (
                "a trim",
                Box::new(|| {
                    pool.trim();
                    rig.context.trim_pinned();
                    Ok(())
                }),
            ),
        ];
        let mut ruined = Vec::new();
        for (case, work) in cases {
            if !survives(&theirs, work)? {
                ruined.push(case);
            }
        }
        assert_eq!(ruined, [""; 0]);
        assert_eq!((pool.diagnostics().leased_bytes, pool.diagnostics().retained_bytes), (0, 0));

        // The same wait without the runtime's care shows that the capture could have been ruined.
        let careless = || {
            // SAFETY: the stream is alive.
            assert_ne!(unsafe { driver::cuStreamSynchronize(ours.as_raw().cast()) }, SUCCESS);
            Ok(())
        };
        assert!(!survives(&theirs, careless)?);
        Ok(())
    })
}

#[test]
fn memory_that_is_freed_outlasts_its_consumers_work() -> Result<()> {
    let rig = Rig::new()?;
    let ([consumer], pool) = (rig.streams(), rig.context.buffer_pool());
    let (buffer, seen) = (pool.take(8 << 20)?, consumer.allocate::<u8>(8 << 20)?);
    consumer.memset(&buffer, 1)?;
    let exported: Owned = Tensor::new(&buffer, &[buffer.len()])?.export(Some(&consumer))?;
    // SAFETY: the export keeps the memory for as long as the consumer's work needs it.
    let view = unsafe { CudaBuffer::<u8>::from_raw(&consumer, buffer.device_ptr(), buffer.len(), ()) }?;
    rig.delay(&consumer, 50_000)?;
    consumer.copy(&seen, &view)?;
    drop((buffer, exported));
    pool.trim();
    rig.context.allocate(8 << 20)?.to_vec()?;
    assert!(seen.to_vec()?.iter().all(|&byte| byte == 1));
    Ok(())
}

/// Counts the waits for the whole context in a loop of 64 batches of 1 MiB, and the buffers that it needs.
fn a_training_loop(sim: cuda_sim::Simulator) -> Result<(usize, u64)> {
    let rig = Rig::new()?;
    let ([ours, theirs], pool) = (rig.streams(), rig.context.buffer_pool());
    pool.set_max_retained_bytes(32 << 20);
    let mut stalls = 0;
    for _ in 0..64 {
        let mut exported: Option<Owned> = None;
        let calls = sim.calls(|| {
            let buffer = pool.take(1 << 20).unwrap();
            ours.memset(&buffer, 1).unwrap();
            exported = Some(Tensor::new(&buffer, &[1 << 20]).unwrap().export(Some(&theirs)).unwrap());
        });
        stalls += calls.iter().filter(|&&call| call == "cuCtxSynchronize" || call == "cuMemFree_v2").count();
        assert_eq!(sim.calls(|| drop(exported)), [""; 0]);
    }
    Ok((stalls, pool.diagnostics().misses))
}

#[test]
fn a_loop_over_exported_tensors_never_stalls() -> Result<()> {
    let Some(sim) = cuda_sim::simulator() else { return Ok(()) };
    in_child(
        "beside::a_loop_over_exported_tensors_never_stalls",
        &[("CUDA_SIM_DRIVER_VERSION", "12050")],
        || {
            assert_eq!(a_training_loop(sim)?, (0, 2));
            Ok(())
        },
    )
}

#[test]
fn on_an_old_driver_it_seldom_does() -> Result<()> {
    let Some(sim) = cuda_sim::simulator() else { return Ok(()) };
    in_child("beside::on_an_old_driver_it_seldom_does", &[("CUDA_SIM_DRIVER_VERSION", "12020")], || {
        assert_eq!(a_training_loop(sim)?, (3, 17));
        Ok(())
    })
}
