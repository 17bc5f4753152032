//! Events, and the future that waits for one.

use std::ffi::c_void;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use crate::context::CudaContext;
use crate::driver::sys::out;
use crate::error::{Result, invalid};
use crate::lock;
use crate::order::queue::Mark;
use crate::order::reactor::Waiter;
use crate::stream::Stream;

/// A point in a stream's work, which the host, a task or another stream can wait for.
///
/// Recording it again moves it, for all its clones; waits that have begun keep the old point. An event
/// that was never recorded counts as finished.
#[derive(Clone)]
pub struct Event {
    mark: Arc<Mutex<Option<Mark>>>,
    timed: bool,
    context: CudaContext,
}

impl Event {
    /// An event that keeps the time at which it fires.
    pub fn new(context: &CudaContext) -> Result<Self> {
        context.native().usable()?;
        Ok(Self { timed: true, ..Self::without_timing(context) })
    }

    pub(crate) fn without_timing(context: &CudaContext) -> Self {
        Self { mark: Arc::default(), timed: false, context: context.clone() }
    }

    /// An independent event at the same point.
    pub(crate) fn snapshot(&self) -> Self {
        Self { mark: Arc::new(Mutex::new(self.mark().ok().flatten())), ..self.clone() }
    }

    pub(crate) fn mark(&self) -> Result<Option<Mark>> {
        self.context.native().usable()?;
        Ok(lock(&self.mark).clone())
    }

    pub(crate) fn set(&self, context: &CudaContext, record: impl FnOnce(bool) -> Result<Mark>) -> Result<()> {
        if *context != self.context {
            return invalid("an event can only be recorded in the context that it was made for");
        }
        let mark = record(self.timed)?;
        *lock(&self.mark) = Some(mark);
        Ok(())
    }

    /// The `CUevent` of the latest recording, or null if there is none. Another library may wait for it
    /// or query it until this event is recorded again or dropped, and must not record it.
    pub fn as_raw(&self) -> *mut c_void {
        self.mark().ok().flatten().map_or(std::ptr::null_mut(), |mark| mark.event.raw.as_ptr())
    }

    /// Makes the event stand for all work queued so far on `stream`.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        stream.record_event(self)
    }

    /// Whether the work has finished. This does not block.
    pub fn query(&self) -> Result<bool> {
        self.mark()?.map_or(Ok(true), |mark| mark.query())
    }

    /// Blocks until the work has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.mark()?.map_or(Ok(()), |mark| mark.wait())
    }

    /// Waits for both events, and gives the device's time from `start` to this one, or zero if this
    /// one fired first. Both come from [`Event::new`] and have been recorded.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        let (Some(start), Some(end)) = (start.mark()?, self.mark()?) else {
            return invalid("an event must be recorded before it can be timed");
        };
        if !(start.event.timed && end.event.timed) {
            return invalid("only events from Event::new keep time");
        }
        start.wait()?;
        end.wait()?;
        let (start, end) = (start.event.raw, end.event.raw);
        // SAFETY: the marks keep both events alive, and `out` gives a valid place for the answer.
        let millis =
            self.context.native().run(|api| out(|ms| unsafe { api.cuEventElapsedTime(ms, start, end) }))?;
        Ok(Duration::try_from_secs_f64(f64::from(millis) / 1e3).unwrap_or_default())
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("timed", &self.timed).finish_non_exhaustive()
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture::new(self.mark())
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        (&self).into_future()
    }
}

/// The future of an [`Event`] or a [`Stream`]. It works on any executor, wakes with the error if the
/// context is lost, and may be dropped at any time.
#[must_use = "futures do nothing unless awaited"]
pub struct EventFuture {
    mark: Result<Option<Mark>>,
    waiter: Option<Arc<Waiter>>,
}

impl EventFuture {
    pub(crate) fn new(mark: Result<Option<Mark>>) -> Self {
        Self { mark, waiter: None }
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { mark, waiter } = self.get_mut();
        let Some(mark) = mark.as_ref().map_err(Clone::clone)? else {
            return Poll::Ready(Ok(()));
        };
        if mark.query()? {
            return Poll::Ready(Ok(()));
        }
        if !waiter.as_ref().is_some_and(|waiter| waiter.renew(context.waker())) {
            *waiter = Some(mark.event.native.reactor.watch(mark, context.waker())?);
        }
        Poll::Pending
    }
}

impl fmt::Debug for EventFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventFuture").finish_non_exhaustive()
    }
}
