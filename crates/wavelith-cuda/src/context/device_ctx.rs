//! A device and a stream, for code that shares the primary context with other libraries.

use std::ops::Deref;

use crate::context::CudaContext;
use crate::error::{Result, invalid};
use crate::stream::Stream;

/// A shared non-blocking stream. It is used as a [`Stream`], and the buffers that it
/// [allocates](Stream::allocate) keep it alive.
#[derive(Clone, Debug)]
pub struct StreamGuard(Stream);

impl Deref for StreamGuard {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.0
    }
}

impl From<Stream> for StreamGuard {
    fn from(stream: Stream) -> Self {
        Self(stream)
    }
}

/// A device's primary context with a stream of its own. Clones share the stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuDeviceCtx {
    /// The device's ordinal.
    pub device_id: u32,
    /// The stream.
    pub stream: StreamGuard,
}

impl GpuDeviceCtx {
    /// Puts one together from its fields. The stream must be on that device.
    pub fn new(device_id: u32, stream: impl Into<StreamGuard>) -> Result<Self> {
        let stream = stream.into();
        match stream.context().device().ordinal() {
            own if own == device_id => Ok(Self { device_id, stream }),
            own => invalid(format!("the stream is on device {own}, not {device_id}")),
        }
    }

    /// Makes a new stream on device `id`, and makes that device current on this thread.
    pub fn for_device(id: u32) -> Result<Self> {
        let made = Self::on(id)?;
        made.context().set_current()?;
        Ok(made)
    }

    /// Makes a new stream on this thread's current device, or on device 0 if it has none. The thread's
    /// current context stays as it is.
    pub fn for_current_device() -> Result<Self> {
        Self::on(CudaContext::current()?.map_or(0, |current| current.device().ordinal()))
    }

    fn on(device_id: u32) -> Result<Self> {
        Ok(Self { device_id, stream: StreamGuard(Stream::new(&CudaContext::retain_primary(device_id)?)?) })
    }

    /// The stream's context.
    pub fn context(&self) -> &CudaContext {
        self.stream.context()
    }
}
