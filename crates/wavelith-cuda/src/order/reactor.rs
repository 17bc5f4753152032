//! Wakes futures.
//!
//! The driver's host callbacks stall their stream and never fire after a fault, so a thread polls the
//! awaited events instead. A context has one such thread, and only while something is awaited.

use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::error::{CudaError, Result};
use crate::lock;
use crate::order::queue::Mark;

/// The pause between polls is this fraction of the time that the newest future has waited, so short
/// work is noticed promptly and long work costs little processor time.
const PAUSE_DIVISOR: u32 = 16;
const MAX_PAUSE: Duration = Duration::from_millis(1);
/// The system cannot sleep for less, so the thread yields instead.
const MIN_PAUSE: Duration = Duration::from_micros(10);
/// How long an idle thread waits for another future before it ends.
const LINGER: Duration = Duration::from_millis(250);

/// One future's request to be woken. The future owns it, so dropping the future withdraws it.
pub(crate) struct Waiter {
    mark: Mark,
    waker: Mutex<Option<Waker>>,
}

impl Waiter {
    /// Replaces the waker. Returns false if the waiter has fired already.
    pub fn renew(&self, waker: &Waker) -> bool {
        lock(&self.waker).as_mut().map(|old| old.clone_from(waker)).is_some()
    }
}

#[derive(Default)]
struct Inbox {
    waiters: Vec<Weak<Waiter>>,
    has_thread: bool,
}

#[derive(Default)]
pub(crate) struct Reactor {
    inbox: Mutex<Inbox>,
    arrival: Condvar,
}

impl Reactor {
    pub fn watch(self: &Arc<Self>, mark: &Mark, waker: &Waker) -> Result<Arc<Waiter>> {
        let waiter = Arc::new(Waiter { mark: mark.clone(), waker: Mutex::new(Some(waker.clone())) });
        let mut inbox = lock(&self.inbox);
        if !inbox.has_thread {
            let reactor = self.clone();
            let spawned =
                std::thread::Builder::new().name("wavelith-cuda".into()).spawn(move || reactor.run());
            spawned.map_err(|error| CudaError::Thread { reason: error.to_string() })?;
            inbox.has_thread = true;
        }
        inbox.waiters.push(Arc::downgrade(&waiter));
        self.arrival.notify_one();
        Ok(waiter)
    }

    fn run(&self) {
        let mut waiters = Vec::new();
        let mut newest = Instant::now();
        loop {
            let pause =
                if waiters.is_empty() { LINGER } else { (newest.elapsed() / PAUSE_DIVISOR).min(MAX_PAUSE) };
            let mut inbox = if pause < MIN_PAUSE {
                std::thread::yield_now();
                lock(&self.inbox)
            } else {
                let woken = self
                    .arrival
                    .wait_timeout_while(lock(&self.inbox), pause, |inbox| inbox.waiters.is_empty());
                woken.unwrap_or_else(PoisonError::into_inner).0
            };
            if !inbox.waiters.is_empty() {
                waiters.append(&mut inbox.waiters);
                newest = Instant::now();
            } else if waiters.is_empty() {
                inbox.has_thread = false;
                return;
            }
            drop(inbox);
            waiters.retain(still_waits);
        }
    }
}

/// Wakes the waiter if its event has fired or failed. Its future asks the driver again for which.
fn still_waits(waiter: &Weak<Waiter>) -> bool {
    let Some(waiter) = waiter.upgrade() else { return false };
    if waiter.mark.query() == Ok(false) {
        return true;
    }
    let waker = lock(&waiter.waker).take();
    // The woken task may expect its drop of the context to be the last.
    drop(waiter);
    // One executor's panic must not strand the other futures.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| waker.map(Waker::wake)));
    false
}
