//! A thread pool that starts on first use, and again in a forked child.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};
use wavelith_core::{Result, error};

/// Short enough for Ctrl-C to feel immediate.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// A pool and the process whose threads it has.
#[derive(Debug)]
struct Started {
    process: u32,
    pool: Option<ThreadPool>,
}

impl Started {
    fn pool(&self) -> &ThreadPool {
        self.pool.as_ref().expect("only dropping takes the pool")
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        // A child has none of the threads, and their locks may be held for ever.
        if self.process != std::process::id() {
            std::mem::forget(self.pool.take());
        }
    }
}

#[derive(Debug)]
pub(crate) struct Threads {
    /// 0 stands for one thread for each processor.
    wanted: usize,
    started: Mutex<Option<Arc<Started>>>,
}

impl Threads {
    pub fn new(wanted: usize) -> Self {
        Self { wanted, started: Mutex::new(None) }
    }

    pub fn count(&self) -> usize {
        match self.wanted {
            0 => std::thread::available_parallelism().map_or(1, Into::into),
            wanted => wanted,
        }
    }

    /// Runs `work` on the pool, so that its parallel iterators use these threads.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.started()?.pool().install(work)
    }

    /// Like [`run`](Self::run), while this thread calls `watch` at short intervals.
    pub fn run_watched<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T> + Send,
        mut watch: impl FnMut(),
    ) -> Result<T> {
        let (sender, receiver) = mpsc::channel();
        let result = self.started()?.pool().in_place_scope(|scope| {
            scope.spawn(move |_| drop(sender.send(work())));
            loop {
                match receiver.recv_timeout(WATCH_INTERVAL) {
                    Err(RecvTimeoutError::Timeout) => watch(),
                    result => return result,
                }
            }
        });
        result.expect("the scope has passed on the panic of work that sent no result")
    }

    fn started(&self) -> Result<Arc<Started>> {
        // The lock is held only to copy a pointer, since a fork would copy a held lock.
        let slot = || self.started.lock().unwrap_or_else(PoisonError::into_inner);
        let process = std::process::id();
        let current = slot().clone().filter(|started| started.process == process);
        Ok(match current {
            Some(started) => started,
            None => {
                let builder = ThreadPoolBuilder::new().thread_name(|index| format!("wavelith-{index}"));
                let pool = builder.num_threads(self.count()).build();
                let pool = pool.map_err(|cause| error!(OutOfMemory, "cannot start threads: {cause}"))?;
                let started = Arc::new(Started { process, pool: Some(pool) });
                *slot() = Some(started.clone());
                started
            }
        })
    }
}
