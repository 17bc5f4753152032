//! Devices, contexts, their settings, and the thread's current context.

use wavelith_cuda::compute::Device as _;
use wavelith_cuda::*;

use crate::common::{Mix, Rig, in_child, mixed, refused};

fn current_id() -> Option<u64> {
    CudaContext::current().unwrap().map(|view| view.id())
}

#[test]
fn owning_handles_can_be_cloned_printed_and_shared() {
    fn handle<T: Clone + std::fmt::Debug + Send + Sync + 'static>() {}
    fn future<T: IntoFuture<IntoFuture: Send + Unpin + 'static>>() {}
    handle::<(Context, Device, Stream, Event, CudaBuffer<f32>, CudaBufferPool, CudaProgram<Mix>, Graph)>();
    handle::<(CudaDevice, GpuDeviceCtx, StreamGuard, Access, dlpack::Tensor, CudaError)>();
    future::<Event>();
    future::<Stream>();
    future::<Transfer>();
    assert_eq!(format!("{:?} {:?}", Limit::from(0), Limit::from(99)), "STACK_SIZE Limit(0x63)");
}

#[test]
fn devices_describe_themselves() -> Result<()> {
    let backend = cuda_sim::select();
    assert!(is_available() && driver_version()? >= 12000);
    let (device, count) = (Device::new(0)?, Device::count()?);
    let info = device.info()?;
    assert_eq!(info.name.starts_with("Simulated"), backend == cuda_sim::Backend::Simulator);
    assert_eq!((info.id, info.warp_size, info.max_block), (0, 32, [1024, 1024, 64]));
    assert!(info.compute_capability >= (7, 5) && info.total_memory > 1 << 30 && info.l2_cache_size > 0);
    assert_ne!(device.uuid()?, [0; 16]);
    assert_eq!(Device::all()?.len(), count as usize);
    let error = CudaDevice::try_new(count).unwrap_err();
    assert!(matches!(error, CudaError::NoDevice { ordinal, count: n, .. } if (ordinal, n) == (count, count)));
    Ok(())
}

#[test]
fn settings_belong_to_their_own_context() -> Result<()> {
    cuda_sim::select();
    let (device, flags) = (Device::new(0)?, ContextFlags::SCHED_BLOCKING_SYNC | ContextFlags::MAP_HOST);
    let (context, other) = (CudaContext::with_flags(&device, flags)?, CudaContext::new(&device)?);
    other.set_current()?;
    assert!(context.flags().contains(flags) && context != other && context.api_version()? >= 3020);

    context.set_limit(Limit::STACK_SIZE, 2048)?;
    context.set_cache_config(CacheConfig::PREFER_L1)?;
    assert_eq!(
        (context.get_limit(Limit::STACK_SIZE)?, context.cache_config()?),
        (2048, CacheConfig::PREFER_L1)
    );
    assert_eq!(
        (other.get_limit(Limit::STACK_SIZE)?, other.cache_config()?),
        (1024, CacheConfig::PREFER_NONE)
    );
    refused(context.get_limit(Limit::from(1000)), "cuCtxGetLimit");
    refused(CudaContext::with_flags(&device, ContextFlags::from(3)), "cuCtxCreate");

    let (least, greatest) = context.stream_priority_range()?;
    assert!(greatest < least);
    assert_eq!(Stream::with_priority(&context, greatest)?.priority()?, greatest);
    let (free, total) = context.memory_info()?;
    assert!(0 < free && free <= total);
    Ok(())
}

#[test]
fn calls_leave_the_current_context_as_they_found_it() -> Result<()> {
    let work = |expected| -> Result<()> {
        let rig = Rig::new()?;
        assert_eq!(current_id(), expected);
        let [a, b] = rig.streams();
        let buffer = a.allocate_from(&[1u32; 100])?;
        rig.mix(&b, &buffer, &buffer, 2)?;
        a.launch_graph(&a.capture(|stream| rig.mix(stream, &buffer, &buffer, 3))?)?;
        assert_eq!(buffer.to_vec()?, [mixed(34, 34, 3); 100]);
        assert_eq!(current_id(), expected);
        drop((rig, a, b, buffer));
        assert_eq!(current_id(), expected);
        Ok(())
    };
    let on_a_new_thread = move || {
        work(None)?;
        assert!(CudaContext::current_device().is_err() && CudaContext::current_flags().is_err());
        let mine = CudaContext::with_flags(&Device::new(0)?, ContextFlags::SCHED_YIELD)?;
        mine.set_current()?;
        work(Some(mine.id()))?;
        assert_eq!(
            (CudaContext::current_device()?, CudaContext::current_flags()?),
            (mine.device(), mine.flags())
        );
        assert_eq!(CudaContext::current()?.map(|view| view.as_raw()), Some(mine.as_raw()));
        Ok(())
    };
    std::thread::spawn(on_a_new_thread).join().unwrap()
}

#[test]
fn the_last_user_destroys_a_created_context_and_only_releases_a_primary() -> Result<()> {
    let Some(sim) = cuda_sim::simulator() else { return Ok(()) };
    let context = CudaContext::new(&Device::new(0)?)?;
    let buffer = context.upload(&[1, 2, 3])?;
    assert!(!sim.calls(|| drop(context)).contains(&"cuCtxDestroy_v2"));
    assert_eq!(buffer.to_vec()?, [1, 2, 3]);
    assert_eq!(sim.calls(|| drop(buffer)).last(), Some(&"cuCtxDestroy_v2"));

    // No other test uses the second device's primary context.
    let gpu = GpuDeviceCtx::for_device(1)?;
    assert_eq!(GpuDeviceCtx::for_current_device()?.device_id, 1);
    drop(gpu);
    // The thread alone keeps its current context now.
    assert_eq!(GpuDeviceCtx::for_current_device()?.stream.allocate_from(&[7u8])?.to_vec()?, [7]);
    let calls = sim.calls(|| CudaContext::clear_current().unwrap());
    assert_eq!(current_id(), None);
    assert!(calls.contains(&"cuDevicePrimaryCtxRelease_v2") && !calls.contains(&"cuCtxDestroy_v2"));
    Ok(())
}

#[test]
fn a_device_context_shares_the_primary_and_its_buffers_keep_its_stream() -> Result<()> {
    cuda_sim::select();
    let on_a_new_thread = || {
        let first = GpuDeviceCtx::for_current_device()?;
        assert_eq!((first.device_id, current_id()), (0, None));
        let second = GpuDeviceCtx::for_device(0)?;
        assert_eq!(current_id(), Some(CudaContext::system_default()?.id()));
        assert!(first.context() == second.context() && first.stream.as_raw() != second.stream.as_raw());
        assert_eq!(first.clone().stream.as_raw(), first.stream.as_raw());
        let buffer = second.stream.allocate_from(&[1.5f32, 2.5])?;
        drop((first, second));
        assert_eq!(buffer.to_vec()?, [1.5, 2.5]);
        Ok(())
    };
    std::thread::spawn(on_a_new_thread).join().unwrap()
}

#[test]
fn a_thread_keeps_its_current_context_alive() -> Result<()> {
    cuda_sim::select();
    in_child("contexts::a_thread_keeps_its_current_context_alive", &[], || {
        drop(GpuDeviceCtx::for_device(0)?);
        let GpuDeviceCtx { device_id, stream, .. } = GpuDeviceCtx::for_current_device()?;
        refused(GpuDeviceCtx::new(1, stream.clone()), "on device 0, not 1");
        assert_eq!(GpuDeviceCtx::new(device_id, stream)?.context().upload(&[1])?.to_vec()?, [1]);
        CudaContext::with_flags(&Device::new(0)?, ContextFlags::SCHED_YIELD)?.set_current()?;
        assert!(CudaContext::current_flags()?.contains(ContextFlags::SCHED_YIELD));
        CudaContext::clear_current()
    })
}

#[test]
fn a_cuda_device_has_its_own_context_and_serves_generic_code() -> Result<()> {
    fn mix_zeros<D: compute::Device>(
        gpu: &D,
        config: &D::LaunchConfig,
        run: impl Fn(&D::Program<Mix>, &D::Buffer<u32>, &D::LaunchConfig) -> Result<()>,
    ) -> Result<Vec<u32>> {
        let buffer = gpu.buffer(3)?;
        run(&gpu.program()?, &buffer, config)?;
        gpu.synchronize()?;
        gpu.download(&buffer)
    }
    cuda_sim::select();
    let gpu = CudaDevice::try_new(0)?;
    assert_eq!(gpu.info(), &Device::new(0)?.info()?);
    assert_ne!(gpu.context(), &CudaContext::system_default()?);
    let run = |mix: &_, buffer: &CudaBuffer<u32>, config: &_| {
        gpu.launch::<Mix>(mix, config, (buffer, buffer, 7, 3))
    };
    assert_eq!(mix_zeros(&gpu, &CudaLaunchConfig::for_elements(3), run)?, [7; 3]);
    Ok(())
}

#[test]
fn buffers_cross_contexts_by_copy() -> Result<()> {
    let (here, there) = (Rig::new()?, Rig::new()?);
    let ([near], [far]) = (here.streams(), there.streams());
    let (local, remote) = (near.allocate::<u32>(64)?, far.allocate::<u32>(64)?);
    there.delay(&far, 2000)?;
    there.fill(&far, &remote, 9)?;
    near.copy(&local, &remote)?;
    there.fill(&far, &remote, 1)?;
    assert_eq!((remote.to_vec()?, local.to_vec()?), (vec![1; 64], vec![9; 64]));
    refused(near.record_event(&Event::new(&there.context)?), "the context that it was made for");
    Ok(())
}

#[test]
fn peer_access_lets_kernels_use_another_devices_buffers() -> Result<()> {
    let Some(_) = cuda_sim::simulator() else { return Ok(()) };
    let (here, there) = (Rig::new()?, Rig::in_context(CudaContext::new(&Device::new(1)?)?)?);
    assert!(here.context.device().can_access_peer(&there.context.device())?);
    let ([near], [far]) = (here.streams(), there.streams());
    let remote = far.allocate::<u32>(8)?;
    refused(here.fill(&near, &remote, 1), "enable peer access");
    here.context.enable_peer_access(&there.context)?;
    here.context.enable_peer_access(&there.context)?;
    there.fill(&far, &remote, 1)?;
    here.mix(&near, &remote, &remote, 3)?;
    assert_eq!(remote.to_vec()?, [mixed(1, 1, 3); 8]);
    let graph = near.capture(|stream| here.fill(stream, &remote, 5))?;
    near.launch_graph(&graph)?;
    assert_eq!(remote.to_vec()?, [5; 8]);
    here.context.disable_peer_access(&there.context)?;
    refused(near.launch_graph(&graph), "enable peer access");
    refused(here.fill(&near, &remote, 1), "enable peer access");
    refused(here.context.disable_peer_access(&there.context), "PEER_ACCESS_NOT_ENABLED");
    refused(here.context.enable_peer_access(&Rig::new()?.context), "PEER_ACCESS_UNSUPPORTED");
    Ok(())
}
