//! Tests that need a process of their own: other drivers, a real fault, `fork`.

use wavelith_cuda::*;

use crate::common::{Mix, Rig, Target, in_child, mixed, refused};

fn nothing_starts(words: &str) -> Result<()> {
    assert!(!is_available());
    refused(driver_version(), words);
    refused(Device::count(), words);
    refused(CudaContext::system_default(), words);
    refused(CudaContext::current(), words);
    refused(CudaDevice::try_new(0), words);
    refused(GpuDeviceCtx::for_current_device(), words);
    Ok(())
}

#[test]
fn no_driver() -> Result<()> {
    in_child("processes::no_driver", &[("WAVELITH_CUDA_DRIVER", "/missing/libcuda.so")], || {
        nothing_starts("no CUDA driver: /missing/libcuda.so")
    })
}

#[test]
#[cfg(target_os = "linux")]
fn a_missing_symbol() -> Result<()> {
    in_child("processes::a_missing_symbol", &[("WAVELITH_CUDA_DRIVER", "libm.so.6")], || {
        nothing_starts("has no function cuDriverGetVersion")
    })
}

#[test]
fn an_old_driver() -> Result<()> {
    let simulator = cuda_sim::library_path();
    let variables =
        [("WAVELITH_CUDA_DRIVER", simulator.to_str().unwrap()), ("CUDA_SIM_DRIVER_VERSION", "11080")];
    in_child("processes::an_old_driver", &variables, || {
        nothing_starts("needs a driver for CUDA 12.0, and this one is for 11.8")
    })
}

#[test]
fn the_oldest_driver_lacks_only_the_newer_calls() -> Result<()> {
    let Some(sim) = cuda_sim::simulator() else { return Ok(()) };
    in_child(
        "processes::the_oldest_driver_lacks_only_the_newer_calls",
        &[("CUDA_SIM_DRIVER_VERSION", "12000")],
        || {
            assert!(!sim.calls(|| assert!(is_available())).contains(&"cuInit"));
            let rig = Rig::new()?;
            refused(
                rig.context.record_event(&Event::new(&rig.context)?),
                "cuCtxRecordEvent needs a driver for CUDA 12.5",
            );
            let buffer = rig.context.default_stream().allocate::<u32>(4)?;
            rig.mix(&rig.context.default_stream(), &buffer, &buffer, 1)?;
            let exported: dlpack::Owned = dlpack::Tensor::new(&buffer, &[4])?.export(None)?;
            assert_eq!(sim.calls(|| drop(exported)), [""; 0]);
            assert!(sim.calls(|| drop(buffer.to_vec())).contains(&"cuCtxSynchronize"));
            assert_eq!(buffer.to_vec()?, [1; 4]);
            Ok(())
        },
    )
}

#[test]
fn no_compiler() -> Result<()> {
    in_child("processes::no_compiler", &[("WAVELITH_NVRTC", "/missing/libnvrtc.so")], || {
        refused(nvrtc::compile("", &[], (9, 0)), "needs NVRTC");
        Ok(())
    })
}

#[test]
fn a_device_fault_loses_the_context_and_wakes_every_waiter() -> Result<()> {
    cuda_sim::select();
    in_child("processes::a_device_fault_loses_the_context_and_wakes_every_waiter", &[], || {
        let rig = Rig::new()?;
        let ([faulty, other], pool) = (rig.streams(), rig.context.buffer_pool());
        let buffer = pool.take(16)?.cast::<u32>()?;
        buffer.to_vec()?;
        rig.delay(&faulty, 100_000)?;
        let stray = Target { address: 64, count: 4, value: 1 };
        faulty.launch(&rig.fill, &CudaLaunchConfig::new(1, 4), (stray, &[buffer.write_access()]))?;
        let (transfer, event, future) =
            (other.download_async(&buffer)?, faulty.record()?, (&other).into_future());
        let errors = std::thread::scope(|scope| {
            let waiters = [
                scope.spawn(|| pollster::block_on(future)),
                scope.spawn(|| pollster::block_on(transfer.into_future()).map(drop)),
                scope.spawn(|| event.synchronize()),
            ];
            waiters.map(|waiter| waiter.join().unwrap().unwrap_err())
        });
        let fault = rig.context.fault().unwrap();
        assert!(fault.is_lost() && fault.to_string().contains("CUDA_ERROR_ILLEGAL_ADDRESS"), "{fault}");
        let later = [
            pool.take(1).map(drop),
            rig.fill(&other, &buffer, 1),
            CudaProgram::<Mix>::load(&rig.context).map(drop),
        ];
        assert!(errors.into_iter().chain(later.map(Result::unwrap_err)).all(|error| error == fault));
        Ok(())
    })
}

#[test]
#[cfg(unix)]
fn a_forked_child_gets_errors_and_leaves_the_driver_alone() -> Result<()> {
    unsafe extern "C" {
        fn fork() -> i32;
        fn waitpid(pid: i32, status: &mut i32, options: i32) -> i32;
        fn _exit(status: i32) -> !;
    }
    let backend = cuda_sim::select();
    in_child("processes::a_forked_child_gets_errors_and_leaves_the_driver_alone", &[], || {
        let sim = (backend == cuda_sim::Backend::Simulator).then(cuda_sim::simulator).flatten();
        let rig = Rig::new()?;
        let ([stream], pool) = (rig.streams(), rig.context.buffer_pool());
        let (buffer, pooled) = (stream.allocate_from(&[1u32; 4])?, pool.take(16)?);
        let graph = stream.capture(|stream| rig.mix(stream, &buffer, &buffer, 1))?;
        let exported: dlpack::Owned = dlpack::Tensor::new(&pooled, &[16])?.export(None)?;
        let transfer = stream.download_async(&buffer)?;
        // SAFETY: the child takes no lock that another thread could hold, and leaves by `_exit`.
        let pid = unsafe { fork() };
        if pid == 0 {
            let mut results = Vec::new();
            let in_child = || {
                results.extend([
                    CudaContext::system_default().map(drop),
                    pool.take(1).map(drop),
                    buffer.to_vec().map(drop),
                ]);
                results.extend([
                    rig.fill(&stream, &buffer, 0),
                    stream.launch_graph(&graph),
                    transfer.wait().map(drop),
                ]);
                results.push(pollster::block_on((&stream).into_future()));
                drop((rig, stream, pool, buffer, pooled, graph, exported));
            };
            let calls = match sim {
                Some(sim) => sim.calls(in_child).len(),
                None => (in_child(), 0).1,
            };
            let passed = calls == 0
                && is_forked_child()
                && results.iter().all(|result| *result == Err(CudaError::Forked));
            // SAFETY: it only ends the process.
            unsafe { _exit(i32::from(!passed)) }
        }
        let mut status = -1;
        // SAFETY: the place for the status is valid.
        assert_eq!((unsafe { waitpid(pid, &mut status, 0) }, status), (pid, 0));
        stream.launch_graph(&graph)?;
        assert_eq!(buffer.to_vec()?, [mixed(1, 1, 1); 4]);
        Ok(())
    })
}

#[test]
#[ignore = "needs NVRTC, and a process in which the simulator's stand-in has not been selected"]
fn the_real_compiler_makes_cubins_ptx_and_logs() -> Result<()> {
    let Source::Cuda(source) = Mix::SOURCE else { unreachable!() };
    assert!(nvrtc::version()? >= (12, 0));
    assert!(nvrtc::compile(source, &[], (7, 5))?.starts_with(b"\x7fELF"));
    let for_a_newer_device = nvrtc::compile(source, &[], (99, 0))?;
    assert!(String::from_utf8_lossy(&for_a_newer_device).contains(".entry test_mix("));
    refused(nvrtc::compile("int x = VALUE;", &["-DVALUE=unknown"], (9, 0)), "\"unknown\" is undefined");
    refused(nvrtc::compile(source, &["--no-such-option"], (9, 0)), "no-such-option");
    let with_header = "#include <cuda_fp16.h>\n__global__ void twice(__half* x) { *x = __hadd(*x, *x); }";
    assert!(nvrtc::compile(with_header, &[], (9, 0))?.starts_with(b"\x7fELF"));
    refused(nvrtc::compile(source, &[], (1, 0)), "no longer compiles for compute capability 1.0");
    Ok(())
}
