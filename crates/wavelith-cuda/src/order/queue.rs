//! A driver stream with a clock.
//!
//! Each operation gets the next *tick* of its queue, so "the work up to here" is a number and costs
//! no driver call. An event is recorded only when somebody has to wait for a tick.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::driver::is_forked_child;
use crate::driver::settings::ContextFlags;
use crate::driver::sys::{self, Handle, is_ready, out};
use crate::error::{CudaError, Result};
use crate::lock;
use crate::order::capture::Capture;
use crate::order::native::{Native, count};

/// Past this many, a queue forgets its oldest mark. A later one covers it, only less tightly.
const MAX_MARKS: usize = 256;

/// A driver event, which is recorded once and goes back to its context's spares on drop.
pub(crate) struct RawEvent {
    pub native: Arc<Native>,
    pub raw: Handle,
    pub timed: bool,
}

impl RawEvent {
    pub fn new(native: &Arc<Native>, timed: bool) -> Result<Self> {
        native.usable()?;
        let spare = lock(&native.spare_events[usize::from(timed)]).pop();
        let mut flags = if timed { sys::CU_EVENT_DEFAULT } else { sys::CU_EVENT_DISABLE_TIMING };
        if native.flags.contains(ContextFlags::SCHED_BLOCKING_SYNC) {
            flags |= sys::CU_EVENT_BLOCKING_SYNC;
        }
        // SAFETY: `out` gives a valid place for the answer.
        let create = || native.run(|api| out(|raw| unsafe { api.cuEventCreate(raw, flags) }));
        Ok(Self { raw: spare.map_or_else(create, Ok)?, native: native.clone(), timed })
    }
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        // Waits that streams have been given already are not changed by recording it again.
        if !is_forked_child() {
            lock(&self.native.spare_events[usize::from(self.timed)]).push(self.raw);
        }
    }
}

/// A recorded event, and the tick that it proves done when it fires.
#[derive(Clone)]
pub(crate) struct Mark {
    pub event: Arc<RawEvent>,
    pub tick: u64,
    completed: Arc<AtomicU64>,
}

impl Mark {
    pub fn is_known_done(&self) -> bool {
        self.completed.load(Ordering::Acquire) >= self.tick
    }

    /// Whether `other` is of the same queue, and no earlier.
    pub fn is_before(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.completed, &other.completed) && self.tick <= other.tick
    }

    pub fn has_fired(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        self.event.native.run(|api| is_ready(unsafe { api.cuEventQuery(self.event.raw) }))
    }

    pub fn note_done(&self) {
        self.completed.fetch_max(self.tick, Ordering::AcqRel);
    }

    pub fn query(&self) -> Result<bool> {
        let done = self.has_fired()?;
        if done {
            self.event.native.check_upstream()?;
            self.note_done();
        }
        Ok(done)
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is alive.
        self.event.native.run(|api| unsafe { api.cuEventSynchronize(self.event.raw) })?;
        self.event.native.check_upstream()?;
        self.note_done();
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct State {
    /// The tick of the latest operation.
    pub issued: u64,
    pub capture: Option<Arc<Mutex<Capture>>>,
    /// In order of their ticks.
    marks: VecDeque<Mark>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Owned,
    Borrowed,
    /// It has no stream. Its marks stand for all the work in the context, that of other libraries too,
    /// and recording one ruins any graph that is being captured there.
    Context,
}

pub(crate) struct Queue {
    pub native: Arc<Native>,
    pub raw: Handle,
    /// Unique in the process, and never 0.
    pub id: u64,
    kind: Kind,
    /// Set once no handle to its stream is left, so that nobody will wait for the stream itself.
    abandoned: AtomicBool,
    /// The tick of the latest mark.
    marked: AtomicU64,
    /// The latest tick that the host has seen finished.
    completed: Arc<AtomicU64>,
    pub state: Mutex<State>,
}

impl Queue {
    pub fn new(native: &Arc<Native>, priority: i32) -> Result<Arc<Self>> {
        let flags = sys::CU_STREAM_NON_BLOCKING;
        // SAFETY: `out` gives a valid place for the answer.
        let raw =
            native.run(|api| out(|raw| unsafe { api.cuStreamCreateWithPriority(raw, flags, priority) }))?;
        Ok(Self::wrap(native, raw, Kind::Owned))
    }

    pub fn wrap(native: &Arc<Native>, raw: Handle, kind: Kind) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            native: native.clone(),
            raw,
            id,
            kind,
            abandoned: AtomicBool::new(false),
            marked: AtomicU64::new(0),
            completed: Arc::default(),
            state: Mutex::default(),
        })
    }

    /// Whether waiting for `tick` would take a call that involves the whole context.
    pub fn needs_fence(&self, tick: u64) -> bool {
        self.kind == Kind::Context && self.marked.load(Ordering::Acquire) < tick && !self.is_known_done(tick)
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn is_known_done(&self, tick: u64) -> bool {
        self.completed.load(Ordering::Acquire) >= tick
    }

    /// Locks the queue for something that a graph cannot contain.
    pub fn live(&self, what: &'static str) -> Result<MutexGuard<'_, State>> {
        self.native.usable()?;
        let state = lock(&self.state);
        if state.capture.is_some() { Err(CudaError::Capturing { what }) } else { Ok(state) }
    }

    /// Marks the present end of the stream, with any work that other libraries have put on it.
    pub fn mark(&self, timed: bool) -> Result<Mark> {
        self.record(&mut *self.live("record an event")?, timed)
    }

    /// The earliest mark that covers `tick`, recorded now if there is none. `None` if it is done.
    pub fn mark_covering(&self, tick: u64) -> Result<Option<Mark>> {
        let mut state = lock(&self.state);
        if self.is_known_done(tick) {
            return Ok(None);
        }
        match state.marks.get(state.marks.partition_point(|mark| mark.tick < tick)) {
            Some(mark) => Ok(Some(mark.clone())),
            None if self.kind == Kind::Context && !self.native.has_context_events => {
                drop(state);
                self.synchronize().map(|()| None)
            }
            None => self.record(&mut state, false).map(Some),
        }
    }

    fn record(&self, state: &mut State, timed: bool) -> Result<Mark> {
        while state.marks.len() >= MAX_MARKS || state.marks.front().is_some_and(Mark::is_known_done) {
            state.marks.pop_front();
        }
        let event = RawEvent::new(&self.native, timed)?;
        let native = &self.native;
        // SAFETY: all are alive. A borrowed stream is closed with a mark that covers every tick.
        unsafe {
            if self.kind == Kind::Context {
                native.run_context_wide("record the whole context", |api| {
                    api.cuCtxRecordEvent(native.raw, event.raw)
                })
            } else {
                native.run(|api| api.cuEventRecord(event.raw, self.raw))
            }
        }?;
        state.issued += 1;
        self.marked.store(state.issued, Ordering::Release);
        let mark = Mark { event: Arc::new(event), tick: state.issued, completed: self.completed.clone() };
        state.marks.push_back(mark.clone());
        Ok(mark)
    }

    /// Makes later work on this queue wait for `mark`.
    pub fn follow(&self, mark: &Mark) -> Result<()> {
        count(&self.native.counters.stream_waits);
        if mark.event.native.id != self.native.id {
            self.native.depend_on(mark);
        }
        // SAFETY: both are alive.
        self.native.run(|api| unsafe { api.cuStreamWaitEvent(self.raw, mark.event.raw, 0) })
    }

    pub fn synchronize(&self) -> Result<()> {
        let tick = self.live("wait for the stream")?.issued;
        // SAFETY: the stream is alive.
        unsafe {
            if self.kind == Kind::Context {
                self.native.run_context_wide("wait for the whole context", |api| api.cuCtxSynchronize())
            } else {
                self.native.run(|api| api.cuStreamSynchronize(self.raw))
            }
        }?;
        self.native.check_upstream()?;
        self.completed.fetch_max(tick, Ordering::AcqRel);
        Ok(())
    }

    pub fn query(&self) -> Result<bool> {
        let tick = self.live("query the stream")?.issued;
        // SAFETY: the stream is alive.
        let done = self.native.run(|api| is_ready(unsafe { api.cuStreamQuery(self.raw) }))?;
        if done {
            self.native.check_upstream()?;
            self.completed.fetch_max(tick, Ordering::AcqRel);
        }
        Ok(done)
    }

    /// Notes that the stream's last handle has gone, and makes sure that a borrowed one is never needed again.
    pub fn close(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
        if self.kind == Kind::Borrowed && self.mark(false).is_err() {
            crate::order::native::settled(|| self.synchronize());
            self.completed.store(u64::MAX, Ordering::Release);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.kind == Kind::Owned {
            // SAFETY: nothing else holds the stream. The driver lets its pending work finish.
            self.native.release(|api| unsafe { api.cuStreamDestroy_v2(self.raw) });
        }
    }
}
