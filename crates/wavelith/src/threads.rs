//! A thread pool that starts on first use, and again in a forked child.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, SendError, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};
use wavelith_core::{Result, error, memory};

/// Short enough for Ctrl-C to feel immediate.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// Ample for the queues and thread-local data that joining a pool allocates.
const BYTES_TO_JOIN: usize = 64 << 10;

/// Starts a thread that sleeps until it is sent its place in a pool, and ends if the sender is dropped.
fn start_thread(index: usize) -> io::Result<SyncSender<Option<ThreadBuilder>>> {
    let (sender, receiver) = mpsc::sync_channel(0);
    let builder = std::thread::Builder::new().name(format!("wavelith-{index}"));
    builder.spawn(move || receiver.into_iter().flatten().for_each(ThreadBuilder::run))?;
    // This returns once the thread runs, and so has taken the memory that it needs.
    sender.send(None).map_err(has_ended)?;
    Ok(sender)
}

fn has_ended<T>(_: SendError<T>) -> io::Error {
    io::Error::other("a thread ended as it started")
}

/// Starts one thread, and up to `count` while there is room.
///
/// They start one at a time, since one that finds no memory as it starts hangs or aborts the process.
fn start_pool(count: usize) -> io::Result<ThreadPool> {
    let fits = |&index: &usize| index == 0 || memory::has_room(memory::ROOM_FOR_HEAP + index * BYTES_TO_JOIN);
    let indices = (0..count.min(rayon::max_num_threads())).take_while(fits);
    let threads = indices.map(start_thread).collect::<io::Result<Vec<_>>>()?;
    let join = |place: ThreadBuilder| threads[place.index()].send(Some(place)).map_err(has_ended);
    ThreadPoolBuilder::new().num_threads(threads.len()).spawn_handler(join).build().map_err(io::Error::other)
}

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
                let pool = start_pool(self.count());
                let pool = pool.map_err(|cause| error!(OutOfMemory, "cannot start threads: {cause}"))?;
                let started = Arc::new(Started { process, pool: Some(pool) });
                *slot() = Some(started.clone());
                started
            }
        })
    }
}
