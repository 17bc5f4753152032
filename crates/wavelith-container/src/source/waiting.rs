//! Waiting for the reads of other threads, in a way that the caller can interrupt.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use wavelith_core::{Error, Result, error};

use super::{lock, with_local};

/// Short enough for Ctrl-C to feel immediate.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// The threads that wait for the network for one call, and so its requests that are under way at once.
pub(super) const MAX_HELPERS: usize = 64;

/// Says whether a call has been interrupted. Any thread may ask.
pub type Watch = Arc<dyn Fn() -> bool + Send + Sync>;

thread_local! {
    static WATCH: RefCell<Option<Watch>> = const { RefCell::new(None) };
}

/// Runs `work`. While it waits for the network, this thread asks `watch` at short intervals, and the read
/// fails after a yes.
pub fn interruptibly<T>(watch: Watch, work: impl FnOnce() -> T) -> T {
    with_local(&WATCH, watch, work).0
}

fn interrupted() -> Error {
    error!(Io, "the call was interrupted")
}

fn check() -> Result<()> {
    let watch = WATCH.with_borrow(Clone::clone);
    if watch.is_some_and(|watch| watch()) { Err(interrupted()) } else { Ok(()) }
}

pub(super) fn helper() -> thread::Builder {
    thread::Builder::new().name("wavelith-fetch".into())
}

/// Maps things on many threads, for work that waits more than it computes. It stops at a failure.
pub(super) fn concurrently<A: Sync, T: Send>(
    things: &[A],
    work: impl Fn(&A) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let watch = WATCH.with_borrow(Clone::clone).unwrap_or_else(|| Arc::new(|| false));
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let take_turns = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for index in indices.take_while(|&index| index < things.len()) {
            let result = check().and_then(|()| work(&things[index]));
            if result.is_err() {
                next.fetch_max(things.len(), Relaxed);
            }
            lock(&results).push((index, result));
        }
    };
    thread::scope(|scope| {
        let start = |_| {
            let (pledge, watch) = (Pledge::<()>::new(), watch.clone());
            let end = pledge.promise();
            let help = move || {
                interruptibly(watch, take_turns);
                drop(pledge);
            };
            helper().spawn_scoped(scope, help).ok().map(|_| end)
        };
        let helpers = (1..MAX_HELPERS.min(things.len())).take_while(|_| next.load(Relaxed) < things.len());
        let ends: Vec<_> = helpers.map_while(start).collect();
        take_turns();
        // Unlike joining, this asks the watch, which may learn of an interruption only on this thread.
        ends.iter().try_for_each(|end| end.wait().map(drop))
    })?;
    let mut results = std::mem::take(&mut *lock(&results));
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// A result that a [`Pledge`] will give.
pub(super) struct Promise<T> {
    /// The inner `None` means that the pledge was given up.
    outcome: Mutex<Option<Option<Result<T>>>>,
    settled: Condvar,
}

impl<T: Clone> Promise<T> {
    /// The result, or `None` if the pledge was given up, so that the caller has to do the work itself.
    pub fn wait(&self) -> Result<Option<T>> {
        loop {
            if let Some(outcome) = lock(&self.outcome).clone() {
                return outcome.transpose();
            }
            check()?;
            let is_open = |outcome: &mut Option<_>| outcome.is_none();
            let waited = self.settled.wait_timeout_while(lock(&self.outcome), WATCH_INTERVAL, is_open);
            drop(waited.unwrap_or_else(PoisonError::into_inner));
        }
    }
}

/// The duty to settle a [`Promise`]. Dropping it gives it up.
pub(super) struct Pledge<T>(Arc<Promise<T>>);

impl<T> Pledge<T> {
    pub fn new() -> Self {
        Self(Arc::new(Promise { outcome: Mutex::new(None), settled: Condvar::new() }))
    }

    pub fn promise(&self) -> Arc<Promise<T>> {
        self.0.clone()
    }

    /// An interruption is not passed on, since those who wait may belong to other calls.
    pub fn settle(self, result: Result<T>) {
        if !result.as_ref().is_err_and(|error| *error == interrupted()) {
            *lock(&self.0.outcome) = Some(Some(result));
        }
    }
}

impl<T> Drop for Pledge<T> {
    fn drop(&mut self) {
        lock(&self.0.outcome).get_or_insert(None);
        self.0.settled.notify_all();
    }
}
