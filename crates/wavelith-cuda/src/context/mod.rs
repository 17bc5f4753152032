//! The public context: its life, its settings and its waits.

mod allocation;
pub(crate) mod current;
pub(crate) mod device_ctx;

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use crate::driver::device::Device;
use crate::driver::settings::{CacheConfig, ContextFlags, Limit};
use crate::driver::sys::{self, Failure, Handle, out};
use crate::driver::{self, call, is_forked_child};
use crate::error::{CudaError, Result};
use crate::kernel::module::Modules;
use crate::lock;
use crate::memory::pinned::Staging;
use crate::memory::pool::Pool;
use crate::order::consumers::Consumers;
use crate::order::native::{Entered, Native, Origin};
use crate::order::queue::Queue;
use crate::stream::Stream;
use crate::stream::event::Event;

/// The primary contexts in use, so that all their users share staging, modules and fault state.
static PRIMARIES: Mutex<Vec<(Device, Weak<Shared>)>> = Mutex::new(Vec::new());

/// A device's address space, and the owner of its streams, memory and kernels.
///
/// Clones share it, and everything made from it keeps it alive. The last of them destroys a context
/// that was created, and only releases one that was retained. No method needs the context to be
/// current, and only [`set_current`](Self::set_current) changes which one is.
#[derive(Clone)]
pub struct CudaContext(Arc<Shared>);

struct Shared {
    native: Arc<Native>,
    queue: Arc<Queue>,
    total_memory: usize,
    staging: Staging,
    modules: Modules,
    pools: Mutex<Vec<Weak<Pool>>>,
    consumers: Consumers,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !is_forked_child() {
            self.native.forget_upstream();
        }
    }
}

impl CudaContext {
    /// The primary context of device 0.
    pub fn system_default() -> Result<Self> {
        Self::retain_primary(0)
    }

    /// A device's primary context: the one that the CUDA runtime API, PyTorch and cudarc use.
    pub fn retain_primary(ordinal: u32) -> Result<Self> {
        let device = Device::new(ordinal)?;
        let find = |primaries: &[(Device, Weak<Shared>)]| {
            primaries
                .iter()
                .filter(|(other, _)| *other == device)
                .find_map(|(_, shared)| shared.upgrade())
                .map(Self)
        };
        if let Some(context) = find(&lock(&PRIMARIES)) {
            return Ok(context);
        }
        // This is slow, so the lock is not held: threads may be starting other devices.
        // SAFETY: `out` gives a valid place for the answer.
        let raw = call(|api| out(|raw| unsafe { api.cuDevicePrimaryCtxRetain(raw, device.raw) }))?;
        let context = Self::wrap(raw, device, Origin::Primary)?;
        let mut primaries = lock(&PRIMARIES);
        Ok(find(&primaries).unwrap_or_else(|| {
            primaries.retain(|(other, _)| *other != device);
            primaries.push((device, Arc::downgrade(&context.0)));
            context
        }))
    }

    /// A new context of its own on `device`.
    pub fn new(device: &Device) -> Result<Self> {
        Self::with_flags(device, ContextFlags::default())
    }

    /// A new context of its own on `device`, with these flags.
    pub fn with_flags(device: &Device, flags: ContextFlags) -> Result<Self> {
        // SAFETY: `out` gives a valid place for the answer.
        let raw = call(|api| out(|raw| unsafe { api.cuCtxCreate_v2(raw, flags.into(), device.raw) }))?;
        drop(Entered::pushed(driver::api()?));
        Self::wrap(raw, *device, Origin::Created)
    }

    /// Borrows a `CUcontext` that another library created. For a primary context, use
    /// [`retain_primary`](Self::retain_primary) instead.
    ///
    /// # Safety
    /// The context is valid until `owner` is dropped, which happens when nothing here uses it.
    pub unsafe fn from_raw(raw: *mut c_void, owner: impl Any + Send + Sync) -> Result<Self> {
        let raw = Handle::from_ptr(raw);
        let entered = Entered::new(driver::api()?, raw).map_err(Failure::into_error)?;
        let device = Device::of_current_context()?;
        drop(entered);
        Self::wrap(raw, device, Origin::Borrowed { _owner: Box::new(owner) })
    }

    fn wrap(raw: Handle, device: Device, origin: Origin) -> Result<Self> {
        let native = Native::new(raw, device, origin)?;
        Ok(Self(Arc::new(Shared {
            queue: Queue::new(&native, 0)?,
            consumers: Consumers::new(&native),
            native,
            total_memory: device.total_memory()?,
            staging: Staging::new(),
            modules: Modules::default(),
            pools: Mutex::default(),
        })))
    }

    pub(crate) fn native(&self) -> &Arc<Native> {
        &self.0.native
    }

    pub(crate) fn staging(&self) -> &Staging {
        &self.0.staging
    }

    pub(crate) fn modules(&self) -> &Modules {
        &self.0.modules
    }

    pub(crate) fn consumers(&self) -> &Consumers {
        &self.0.consumers
    }

    /// The `CUcontext`, valid while a clone of this handle lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.native().raw.as_ptr()
    }

    /// The device that the context is on.
    pub fn device(&self) -> Device {
        self.native().device
    }

    /// The driver's number for the context, which is never reused in a process.
    pub fn id(&self) -> u64 {
        self.native().id
    }

    /// The flags that the context was made with.
    pub fn flags(&self) -> ContextFlags {
        self.native().flags
    }

    /// The version of the context's ABI, such as 3020. It is not the [driver's](crate::driver_version).
    pub fn api_version(&self) -> Result<u32> {
        // SAFETY: the context is alive, and `out` gives a valid place for the answer.
        self.native().run(|api| out(|version| unsafe { api.cuCtxGetApiVersion(self.native().raw, version) }))
    }

    /// The (least, greatest) stream priority. The greatest is the lower number.
    pub fn stream_priority_range(&self) -> Result<(i32, i32)> {
        let (mut least, mut most) = (0, 0);
        // SAFETY: both places are valid.
        self.native().run(|api| unsafe { api.cuCtxGetStreamPriorityRange(&raw mut least, &raw mut most) })?;
        Ok((least, most))
    }

    /// The device's (free, total) bytes. What pools retain does not count as free.
    pub fn memory_info(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both places are valid.
        self.native().run(|api| unsafe { api.cuMemGetInfo_v2(&raw mut free, &raw mut total) })?;
        Ok((free, total))
    }

    /// Why the context can do no more work, if a call has found that it cannot.
    pub fn fault(&self) -> Option<CudaError> {
        self.native().usable().err()
    }

    /// Whether there is a [`fault`](Self::fault).
    pub fn is_lost(&self) -> bool {
        self.fault().is_some()
    }

    /// Counts of the costly things done in this context so far.
    pub fn statistics(&self) -> ContextStatistics {
        let counters = &self.native().counters;
        ContextStatistics {
            device_allocations: counters.device_allocations.load(Relaxed),
            pinned_allocations: counters.pinned_allocations.load(Relaxed),
            launches: counters.launches.load(Relaxed),
            stream_waits: counters.stream_waits.load(Relaxed),
        }
    }

    /// The value of a resource limit.
    pub fn get_limit(&self, limit: Limit) -> Result<usize> {
        // SAFETY: `out` gives a valid place for the answer.
        self.native().run(|api| out(|value| unsafe { api.cuCtxGetLimit(value, limit.into()) }))
    }

    /// Sets a resource limit. The driver may round the value.
    pub fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        // SAFETY: takes no pointers.
        self.native().run_context_wide("set a limit", |api| unsafe { api.cuCtxSetLimit(limit.into(), value) })
    }

    /// The preferred split between L1 and shared memory.
    pub fn cache_config(&self) -> Result<CacheConfig> {
        // SAFETY: `out` gives a valid place for the answer.
        self.native()
            .run(|api| out(|config| unsafe { api.cuCtxGetCacheConfig(config) }))
            .map(CacheConfig::from)
    }

    /// Sets the preferred split between L1 and shared memory.
    pub fn set_cache_config(&self, config: CacheConfig) -> Result<()> {
        // SAFETY: takes no pointers.
        self.native().run(|api| unsafe { api.cuCtxSetCacheConfig(config.into()) })
    }

    /// Lets this context's streams use the buffers of `peer`, which is on another device. It is not an
    /// error if they already can.
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        // SAFETY: the peer is alive.
        self.native().run(|api| match unsafe { api.cuCtxEnablePeerAccess(peer.native().raw, 0) } {
            Err(failure) if failure.is(sys::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => Ok(()),
            other => other,
        })?;
        lock(&self.native().peers).push(peer.id());
        Ok(())
    }

    /// Waits for this context's work, then ends its access to the buffers of `peer`.
    pub fn disable_peer_access(&self, peer: &Self) -> Result<()> {
        self.native().run_context_wide("disable peer access", |api| {
            lock(&self.native().peers).retain(|&id| id != peer.id());
            // SAFETY: the peer is alive, and no work that uses its memory is left.
            unsafe { api.cuCtxSynchronize().and_then(|()| api.cuCtxDisablePeerAccess(peer.native().raw)) }
        })
    }

    /// Blocks until all work on all of the context's streams has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.0.consumers.queue.synchronize()
    }

    /// Makes `event` stand for all work queued so far on all of the context's streams. This needs a
    /// driver for CUDA 12.5.
    pub fn record_event(&self, event: &Event) -> Result<()> {
        event.set(self, |timed| self.0.consumers.queue.mark(timed))
    }

    /// Makes all later work in the context wait for `event`. This needs a driver for CUDA 12.5.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        let (native, mark) = (self.native(), event.mark()?);
        native.usable()?;
        mark.iter().filter(|mark| mark.event.native.id != native.id).for_each(|mark| native.depend_on(mark));
        native.run_context_wide("make the whole context wait", |api| {
            // SAFETY: both are alive.
            mark.map_or(Ok(()), |mark| unsafe { api.cuCtxWaitEvent(native.raw, mark.event.raw) })
        })
    }

    /// The stream on which the context's own uploads run. It is an ordinary non-blocking stream, not
    /// the driver's legacy one.
    pub fn default_stream(&self) -> Stream {
        Stream::of(self, self.0.queue.clone())
    }
}

impl PartialEq for CudaContext {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for CudaContext {}

impl fmt::Debug for CudaContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaContext({} on device {})", self.id(), self.device().ordinal())
    }
}

/// Counts that show whether a steady loop is as cheap as it should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContextStatistics {
    /// Allocations of device memory from the driver.
    pub device_allocations: u64,
    /// Allocations of page-locked memory from the driver.
    pub pinned_allocations: u64,
    /// Launches of kernels and graphs.
    pub launches: u64,
    /// Times that one stream was made to wait for another.
    pub stream_waits: u64,
}
