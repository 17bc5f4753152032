//! The public stream. Its copies are in `transfer`, its launches in `program`, its capture in `graph`.

pub(crate) mod event;
pub(crate) mod graph;
pub(crate) mod transfer;

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use crate::context::CudaContext;
use crate::driver::is_forked_child;
use crate::driver::sys::{self, Handle, out};
use crate::error::{CudaError, Result, invalid};
use crate::lock;
use crate::memory::buffer::CudaBuffer;
use crate::memory::{Access, Home, Place, Span, bytes_of_count};
use crate::order::capture::Capture;
use crate::order::history::submit;
use crate::order::native::{Native, Owner};
use crate::order::queue::{Kind, Queue};
use crate::stream::event::{Event, EventFuture};

/// A queue of device work that runs in order, concurrently with other streams.
///
/// Work that conflicts with earlier work on another stream waits for it by itself; no event is needed
/// for correctness. Streams are non-blocking: they never wait for the legacy default stream. Dropping
/// a stream does not wait, and its work still runs. `(&stream).await` waits for the work queued so far.
#[derive(Clone)]
pub struct Stream {
    pub(crate) queue: Arc<Queue>,
    _tenure: Option<Arc<Tenure>>,
    context: CudaContext,
}

/// The time for which a stream has handles. Histories can hold its queue for longer.
struct Tenure {
    queue: Arc<Queue>,
    owner: Option<Owner>,
}

impl Drop for Tenure {
    fn drop(&mut self) {
        if is_forked_child() { std::mem::forget(self.owner.take()) } else { self.queue.close() }
    }
}

impl Stream {
    /// A new stream of the default priority.
    pub fn new(context: &CudaContext) -> Result<Self> {
        Self::with_priority(context, 0)
    }

    /// A new stream. Lower numbers run first, and the driver clamps them to the
    /// [context's range](CudaContext::stream_priority_range).
    pub fn with_priority(context: &CudaContext, priority: i32) -> Result<Self> {
        Ok(Self::with_tenure(context, Queue::new(context.native(), priority)?, None))
    }

    fn with_tenure(context: &CudaContext, queue: Arc<Queue>, owner: Option<Owner>) -> Self {
        let tenure = Tenure { queue: queue.clone(), owner };
        Self { queue, _tenure: Some(Arc::new(tenure)), context: context.clone() }
    }

    /// A handle to a stream that the context keeps.
    pub(crate) fn of(context: &CudaContext, queue: Arc<Queue>) -> Self {
        Self { queue, _tenure: None, context: context.clone() }
    }

    /// Borrows another library's `CUstream`. Null and 1 mean the legacy default stream, and 2 the
    /// calling thread's own. `owner` is dropped with the last clone. A stream that is under capture is
    /// refused with [`CudaError::Capturing`], and its capture is unharmed.
    ///
    /// # Safety
    /// The stream is valid until `owner` is dropped, and is not under capture while it is used here.
    /// A handle to the per-thread stream stays on this thread, and is dropped before another thread
    /// touches the buffers that it used.
    pub unsafe fn from_raw(
        context: &CudaContext,
        raw: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let (native, handle) = (context.native(), Handle::from_ptr(raw));
        // SAFETY: the caller vouches for the stream, and `out` gives a valid place for the answer.
        let is_capturing =
            native.run(|api| match out(|status| unsafe { api.cuStreamIsCapturing(handle, status) }) {
                // The legacy stream would wait for a stream that is under capture.
                Err(failure) if failure.is(sys::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) => Ok(true),
                status => Ok(status? != sys::CU_STREAM_CAPTURE_STATUS_NONE),
            })?;
        if is_capturing {
            return Err(CudaError::Capturing { what: "use another library's stream" });
        }
        // SAFETY: the caller vouches for the stream, and `out` gives a valid place for the answer.
        if native.run(|api| out(|home| unsafe { api.cuStreamGetCtx(handle, home) }))? != native.raw {
            return invalid("the stream belongs to another context");
        }
        Ok(Self::with_tenure(context, Queue::wrap(native, handle, Kind::Borrowed), Some(Box::new(owner))))
    }

    /// The `CUstream`, valid while a clone of this handle lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.queue.raw.as_ptr()
    }

    /// Lets another library queue work on this stream, in order with this crate's.
    ///
    /// `work` gets the `CUstream`. What it queues runs after every earlier conflicting use of
    /// `accesses`, and later uses wait for it. It also works under [capture](Self::capture).
    pub fn with_raw<R>(&self, accesses: &[Access], work: impl FnOnce(*mut c_void) -> R) -> Result<R> {
        self.order(accesses)?;
        let result = work(self.as_raw());
        self.order(accesses)?;
        Ok(result)
    }

    /// Queues an operation that does nothing, but is ordered as if it made these accesses. Use it to
    /// hand buffers to the owner of a [borrowed](Self::from_raw) stream.
    pub fn order(&self, accesses: &[Access]) -> Result<()> {
        let mut touches: Vec<_> = accesses.iter().map(Access::touch).collect();
        submit(&self.queue, &mut touches, || None, || Ok(()))
    }

    /// Fails if work on this stream cannot touch `span`.
    #[inline]
    pub(crate) fn check_reach(&self, span: &Span) -> Result<()> {
        let there = &span.block().native;
        if self.queue.native.id == there.id { Ok(()) } else { self.check_peer(there) }
    }

    /// Fails unless work on this stream may touch the memory of another context. A graph under capture
    /// notes the need, since the access can be disabled before it is replayed.
    pub(crate) fn check_peer(&self, peer: &Arc<Native>) -> Result<()> {
        peer.usable()?;
        if !lock(&self.queue.native.peers).contains(&peer.id) {
            return invalid("the buffer belongs to another context: copy it, or enable peer access");
        }
        if let Some(capture) = &lock(&self.queue.state).capture {
            let peers = &mut lock(capture).captured.peers;
            if peers.iter().all(|known| known.id != peer.id) {
                peers.push(peer.clone());
            }
        }
        Ok(())
    }

    /// The context that the stream belongs to.
    pub fn context(&self) -> &CudaContext {
        &self.context
    }

    /// The stream's priority. Lower numbers run first.
    pub fn priority(&self) -> Result<i32> {
        drop(self.queue.live("read the stream's priority")?);
        // SAFETY: the stream is alive, and `out` gives a valid place for the answer.
        self.queue
            .native
            .run(|api| out(|priority| unsafe { api.cuStreamGetPriority(self.queue.raw, priority) }))
    }

    /// A new buffer of `len` zeros, which keeps this stream alive and runs its own copies on it. For
    /// buffers that come and go, a [pool](CudaContext::buffer_pool) is far faster.
    ///
    /// Under [capture](Self::capture) it is filled now and once, and not by the graph.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<CudaBuffer<T>> {
        let buffer = self.allocate_unfilled(len)?;
        self.running_now().memset(&buffer, 0)?;
        Ok(buffer)
    }

    /// A new buffer with a copy of `data`, which is otherwise like one from [`allocate`](Self::allocate).
    pub fn allocate_from<T: Pod>(&self, data: &[T]) -> Result<CudaBuffer<T>> {
        let buffer = self.allocate_unfilled(data.len())?;
        self.running_now().upload(&buffer, data)?;
        Ok(buffer)
    }

    /// This stream, or the context's if this one is under capture.
    fn running_now(&self) -> Self {
        if lock(&self.queue.state).capture.is_some() { self.context.default_stream() } else { self.clone() }
    }

    fn allocate_unfilled<T: Pod>(&self, len: usize) -> Result<CudaBuffer<T>> {
        let bytes = bytes_of_count::<T>(len);
        let block = self.context.allocate_block(Place::Device, bytes)?;
        Ok(CudaBuffer::from_span(Span::new(block, bytes, Home::Stream(self.clone()))))
    }

    /// Blocks until all work queued so far has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.queue.synchronize()
    }

    /// Whether all work queued so far has finished. This does not block.
    pub fn query(&self) -> Result<bool> {
        self.queue.query()
    }

    /// A new event that fires when all work queued so far has finished. It keeps no time, which makes
    /// it cheaper than one from [`Event::new`].
    pub fn record(&self) -> Result<Event> {
        let event = Event::without_timing(&self.context);
        self.record_event(&event)?;
        Ok(event)
    }

    /// Makes `event` stand for all work queued so far.
    pub fn record_event(&self, event: &Event) -> Result<()> {
        event.set(&self.context, |timed| self.queue.mark(timed))
    }

    /// Makes later work on this stream wait for `event`, which may be of any context. The host does not wait.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        let mark = event.mark()?;
        let _state = self.queue.live("wait for an event")?;
        mark.map_or(Ok(()), |mark| self.queue.follow(&mark))
    }

    /// Makes later work on this stream wait for all work queued so far on `other`. Under
    /// [capture](Self::capture), both must belong to the same graph.
    pub fn wait_stream(&self, other: &Self) -> Result<()> {
        match (self.capture_in_progress()?, other.capture_in_progress()?) {
            (Some(ours), Some(theirs)) if Arc::ptr_eq(&ours, &theirs) => {
                lock(&ours).follow(&self.queue, &other.queue)
            }
            _ => self.wait_event(&other.record()?),
        }
    }

    /// A new stream of the same priority, whose work follows all work queued so far on this one. Under
    /// [capture](Self::capture) it is a branch of the same graph.
    pub fn fork(&self) -> Result<Self> {
        let Some(capture) = self.capture_in_progress()? else {
            let fork = Self::with_priority(&self.context, self.priority()?)?;
            return fork.wait_stream(self).map(|()| fork);
        };
        let fork = Self::with_priority(&self.context, lock(&capture).priority)?;
        let (mut state, mut locked) = (lock(&fork.queue.state), lock(&capture));
        locked.follow(&fork.queue, &self.queue)?;
        locked.queues.push(fork.queue.clone());
        state.capture = Some(capture.clone());
        drop((state, locked));
        Ok(fork)
    }

    fn capture_in_progress(&self) -> Result<Option<Arc<Mutex<Capture>>>> {
        self.queue.native.usable()?;
        Ok(lock(&self.queue.state).capture.clone())
    }
}

impl IntoFuture for &Stream {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture::new(self.queue.mark(false).map(Some))
    }
}

impl IntoFuture for Stream {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        (&self).into_future()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:p} on device {})", self.as_raw(), self.context.device().ordinal())
    }
}
