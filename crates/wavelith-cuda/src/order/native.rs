//! The driver's context, and the rules for every call made in it.
//!
//! Streams, events and memory hold a [`Native`]. The public context, which caches some of those,
//! sits a layer above, so that ownership has no cycle.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use crate::driver::device::Device;
use crate::driver::settings::ContextFlags;
use crate::driver::sys::{self, Api, Call, Failure, Handle, out};
use crate::driver::{self, is_forked_child};
use crate::error::{CudaError, Result};
use crate::lock;
use crate::order::queue::Mark;
use crate::order::reactor::Reactor;

/// Whatever keeps a borrowed context, stream or allocation valid.
pub(crate) type Owner = Box<dyn Any + Send + Sync>;

pub(crate) enum Origin {
    Created,
    Primary,
    Borrowed { _owner: Owner },
}

#[derive(Default)]
pub(crate) struct Counters {
    pub device_allocations: AtomicU64,
    pub pinned_allocations: AtomicU64,
    pub launches: AtomicU64,
    pub stream_waits: AtomicU64,
}

pub(crate) fn count(counter: &AtomicU64) {
    counter.fetch_add(1, Ordering::Relaxed);
}

type Release = Box<dyn FnOnce(&Native) + Send>;

pub(crate) struct Native {
    pub api: &'static Api,
    pub raw: Handle,
    pub device: Device,
    pub id: u64,
    pub flags: ContextFlags,
    pub counters: Counters,
    pub reactor: Arc<Reactor>,
    /// The ids of the contexts whose memory this one's kernels may touch.
    pub peers: Mutex<Vec<u64>>,
    /// Events to record again: those without timing, then those with.
    pub spare_events: [Mutex<Vec<Handle>>; 2],
    /// Whether the driver can record an event for all of a context's work.
    pub has_context_events: bool,
    /// The work of other contexts that this one's streams have waited for, and that may yet fault.
    upstream: Mutex<Vec<Mark>>,
    launches_anywhere: bool,
    origin: Origin,
    fault: OnceLock<CudaError>,
    /// How many graphs are being captured. Calls that would break a capture hold this for reading.
    captures: RwLock<usize>,
    postponed: Mutex<Vec<Release>>,
}

impl Native {
    /// Takes over `raw`, and gives it up as `origin` says, even if this call fails.
    pub fn new(raw: Handle, device: Device, origin: Origin) -> Result<Arc<Self>> {
        let mut native = Self {
            api: driver::api()?,
            raw,
            device,
            id: 0,
            flags: ContextFlags::default(),
            counters: Counters::default(),
            reactor: Arc::default(),
            peers: Mutex::default(),
            spare_events: Default::default(),
            has_context_events: driver::driver_version()? >= 12050,
            upstream: Mutex::default(),
            launches_anywhere: driver::driver_version()? >= 13000,
            origin,
            fault: OnceLock::new(),
            captures: RwLock::new(0),
            postponed: Mutex::default(),
        };
        // SAFETY: the context is alive, and `out` gives valid places for the answers.
        (native.id, native.flags) = native.run(|api| unsafe {
            Ok((out(|id| api.cuCtxGetId(raw, id))?, out(|flags| api.cuCtxGetFlags(flags))?.into()))
        })?;
        Ok(Arc::new(native))
    }

    /// Fails if the context can do no more work. Call it before taking any lock: in a forked
    /// child, a lock may be held by a thread that no longer exists.
    #[inline]
    pub fn usable(&self) -> Result<()> {
        if is_forked_child() {
            return Err(CudaError::Forked);
        }
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Turns a failure into an error, and remembers it if it ended the context.
    #[cold]
    pub fn error(&self, failure: Failure) -> CudaError {
        match failure.into_error() {
            lost @ CudaError::Lost { .. } => self.fault.get_or_init(|| lost).clone(),
            other => other,
        }
    }

    /// Notes that this context's work follows `mark`, which is of another context.
    pub fn depend_on(&self, mark: &Mark) {
        let mut upstream = lock(&self.upstream);
        let spent: Vec<_> =
            upstream.extract_if(.., |old| old.is_known_done() || old.is_before(mark)).collect();
        upstream.push(mark.clone());
        drop((upstream, spent));
    }

    /// Lets go of other contexts, which may in turn hold this one.
    pub fn forget_upstream(&self) {
        let _marks = std::mem::take(&mut *lock(&self.upstream));
    }

    /// Call it whenever the host has seen work finish. A stream goes on after an event whose context
    /// has had a fault, and then reads what was never written; so that fault ends this context too.
    pub fn check_upstream(&self) -> Result<()> {
        let mut marks = lock(&self.upstream).clone();
        if marks.is_empty() {
            return Ok(());
        }
        marks.retain(|mark| !mark.is_known_done());
        for mark in &marks {
            match mark.has_fired() {
                Ok(true) => mark.note_done(),
                Ok(false) => {}
                Err(lost @ CudaError::Lost { .. }) => return Err(self.fault.get_or_init(|| lost).clone()),
                Err(error) => return Err(error),
            }
        }
        let _done: Vec<_> = lock(&self.upstream).extract_if(.., |mark| mark.is_known_done()).collect();
        Ok(())
    }

    /// Makes calls with this context current and the thread [relaxed](Relaxed), and leaves the thread as it was.
    #[inline]
    pub fn run<T>(&self, calls: impl FnOnce(&Api) -> Call<T>) -> Result<T> {
        self.run_entered(|api| {
            let _relaxed = Relaxed::new(api);
            calls(api)
        })
    }

    #[inline]
    fn run_entered<T>(&self, calls: impl FnOnce(&Api) -> Call<T>) -> Result<T> {
        self.usable()?;
        Entered::new(self.api, self.raw)
            .and_then(|_entered| calls(self.api))
            .map_err(|failure| self.error(failure))
    }

    /// Makes a launch. The driver takes its context from the stream, so it needs no current one; that
    /// has only been seen to hold from CUDA 13 on, and never for the default streams' shared handles.
    #[inline]
    pub fn launch_on(&self, stream: Handle, launch: impl FnOnce(&Api) -> Call) -> Result<()> {
        if self.launches_anywhere && stream.as_ptr().addr() > sys::LAST_DEFAULT_STREAM {
            launch(self.api).map_err(|failure| self.error(failure))
        } else {
            self.run_entered(launch)
        }
    }

    /// Gives something back to the driver. This is tried even in a lost context, and cannot fail.
    pub fn release(&self, call: impl FnOnce(&Api) -> Call) {
        let _entered = Entered::new(self.api, self.raw);
        let _relaxed = Relaxed::new(self.api);
        if let Err(failure) = call(self.api) {
            self.error(failure);
        }
    }

    /// Runs a release that involves the whole device: now, or when the captures in progress end.
    pub fn outside_capture(&self, release: impl FnOnce(&Self) + Send + 'static) {
        if is_forked_child() {
            return;
        }
        let captures = self.captures.read().unwrap_or_else(PoisonError::into_inner);
        if *captures == 0 {
            release(self);
        } else {
            lock(&self.postponed).push(Box::new(move |native| native.outside_capture(release)));
        }
    }

    /// Drops `value` now, or when the captures in progress end. No lock is held while it drops.
    pub fn drop_outside_capture(&self, value: impl Send + 'static) {
        let captures = self.captures.read().unwrap_or_else(PoisonError::into_inner);
        if *captures == 0 {
            drop((captures, value));
        } else {
            lock(&self.postponed).push(Box::new(move |_| drop(value)));
        }
    }

    /// Runs something that involves every stream, and so would break a capture.
    pub fn context_wide<T>(&self, what: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.usable()?;
        let captures = self.captures.read().unwrap_or_else(PoisonError::into_inner);
        if *captures > 0 { Err(CudaError::Capturing { what }) } else { work() }
    }

    /// Like [`run`](Self::run), for [context-wide](Self::context_wide) calls.
    pub fn run_context_wide<T>(&self, what: &'static str, calls: impl FnOnce(&Api) -> Call<T>) -> Result<T> {
        self.context_wide(what, || self.run(calls))
    }

    /// Waits for all the context's work, for a release that runs [outside capture](Self::outside_capture).
    pub fn settle(&self) -> bool {
        // SAFETY: takes no pointers.
        settled(|| self.run(|api| unsafe { api.cuCtxSynchronize() }))
    }

    pub fn begin_capture(&self) {
        *self.captures.write().unwrap_or_else(PoisonError::into_inner) += 1;
    }

    pub fn end_capture(&self) {
        *self.captures.write().unwrap_or_else(PoisonError::into_inner) -= 1;
        let postponed = std::mem::take(&mut *lock(&self.postponed));
        postponed.into_iter().for_each(|release| release(self));
    }
}

/// Whether a wait showed that the device has let go of a resource. A fault stops all of a context's
/// work, so it counts. Any other failure gets a second try, after which the resource must leak.
pub(crate) fn settled(wait: impl Fn() -> Result<()>) -> bool {
    (0..2).any(|_| matches!(wait(), Ok(()) | Err(CudaError::Lost { .. })))
}

impl Drop for Native {
    fn drop(&mut self) {
        if is_forked_child() {
            // The owner's own drop would call the driver.
            std::mem::forget(std::mem::replace(&mut self.origin, Origin::Created));
            return;
        }
        for event in self.spare_events.iter().flat_map(|events| std::mem::take(&mut *lock(events))) {
            // SAFETY: nothing else holds a spare event.
            self.release(|api| unsafe { api.cuEventDestroy_v2(event) });
        }
        // SAFETY: everything made in the context held `self`, so it is all gone.
        let _ = unsafe {
            match self.origin {
                Origin::Created => self.api.cuCtxDestroy_v2(self.raw),
                Origin::Primary => self.api.cuDevicePrimaryCtxRelease_v2(self.device.raw),
                Origin::Borrowed { .. } => Ok(()),
            }
        };
    }
}

/// Keeps a context current until it is dropped.
pub(crate) struct Entered {
    api: &'static Api,
    pushed: bool,
}

impl Entered {
    #[inline]
    pub fn new(api: &'static Api, context: Handle) -> Call<Self> {
        // SAFETY: callers pass a live context, and `out` gives a valid place for the answer.
        unsafe {
            let pushed = out(|current| api.cuCtxGetCurrent(current))? != context;
            if pushed {
                api.cuCtxPushCurrent_v2(context)?;
            }
            Ok(Self { api, pushed })
        }
    }

    /// Takes charge of a context that the driver has just pushed.
    pub fn pushed(api: &'static Api) -> Self {
        Self { api, pushed: true }
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the top of this thread's stack is the context pushed for `self`.
        let pop = || out(|popped| unsafe { self.api.cuCtxPopCurrent_v2(popped) });
        if self.pushed && pop().is_err() {
            // There is nobody to tell, and the thread must not keep our context.
            let _ = pop();
        }
    }
}

/// Keeps the thread in the relaxed capture mode until it is dropped. In the default mode, an allocation
/// or a wait on any thread ruins the graph that another library is capturing, whichever stream it is for.
struct Relaxed<'a> {
    api: &'a Api,
    before: u32,
}

impl<'a> Relaxed<'a> {
    /// If the driver refuses, the mode stays as it is, and the calls that follow tell what is wrong.
    #[inline]
    fn new(api: &'a Api) -> Option<Self> {
        let mut mode = sys::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the place is valid.
        unsafe { api.cuThreadExchangeStreamCaptureMode(&raw mut mode) }.ok()?;
        Some(Self { api, before: mode })
    }
}

impl Drop for Relaxed<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the place is valid.
        let mut restore = || unsafe { self.api.cuThreadExchangeStreamCaptureMode(&raw mut self.before) };
        let _ = restore().or_else(|_| restore());
    }
}
