//! The calling thread's current context, which only other libraries rely on.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use super::CudaContext;
use crate::driver::call;
use crate::driver::device::Device;
use crate::driver::settings::ContextFlags;
use crate::driver::sys::{Handle, out};
use crate::error::Result;
use crate::order::native::Native;

thread_local! {
    /// The context that this crate last made current here. The driver does not keep it alive.
    static CURRENT: Cell<Option<Arc<Native>>> = const { Cell::new(None) };
}

impl CudaContext {
    /// Makes this the calling thread's current context, for other libraries that rely on one. The thread
    /// keeps it alive until it sets another, [clears](Self::clear_current) it, or ends.
    pub fn set_current(&self) -> Result<()> {
        let native = self.native();
        native.usable()?;
        // SAFETY: the context is alive.
        unsafe { native.api.cuCtxSetCurrent(native.raw) }.map_err(|failure| native.error(failure))?;
        let _ = CURRENT.try_with(|current| current.set(Some(native.clone())));
        Ok(())
    }

    /// Undoes [`set_current`](Self::set_current) on the calling thread.
    pub fn clear_current() -> Result<()> {
        // SAFETY: null takes the current context off the thread.
        call(|api| unsafe { api.cuCtxSetCurrent(Handle::NULL) })?;
        let _ = CURRENT.try_with(Cell::take);
        Ok(())
    }

    /// A view of the calling thread's current context, whoever made it, or `None` if it has none.
    pub fn current() -> Result<Option<ContextView>> {
        // SAFETY: `out` gives a valid place for the answer.
        let raw = call(|api| out(|raw| unsafe { api.cuCtxGetCurrent(raw) }))?;
        if raw == Handle::NULL {
            return Ok(None);
        }
        // SAFETY: null names the current context, and `out` gives a valid place for the answer.
        let id = call(|api| out(|id| unsafe { api.cuCtxGetId(Handle::NULL, id) }))?;
        Ok(Some(ContextView { raw, id, device: Self::current_device()?, flags: Self::current_flags()? }))
    }

    /// The device of the calling thread's current context. It is an error if there is none.
    pub fn current_device() -> Result<Device> {
        Device::of_current_context()
    }

    /// The flags of the calling thread's current context. It is an error if there is none.
    pub fn current_flags() -> Result<ContextFlags> {
        // SAFETY: `out` gives a valid place for the answer.
        call(|api| out(|flags| unsafe { api.cuCtxGetFlags(flags) })).map(ContextFlags::from)
    }
}

/// The facts about a thread's [current](CudaContext::current) context. It owns nothing, so it can
/// start no work: the context may be destroyed at any time by whoever does own it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextView {
    raw: Handle,
    id: u64,
    device: Device,
    flags: ContextFlags,
}

impl ContextView {
    /// The same number as [`CudaContext::id`].
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The device that the context is on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The context's flags.
    pub fn flags(&self) -> ContextFlags {
        self.flags
    }

    /// The `CUcontext`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.as_ptr()
    }
}
