//! Fetches the remote bytes of a batch ahead of the threads that decode them.
//!
//! A batch has numbered *jobs*, its images or its tiles. The ranges that they want are merged into *tasks*,
//! in the order of their first use. A decoding thread works through consecutive jobs, so helper threads
//! take the tasks that lie closest ahead of any of them, and stay within a bounded distance. Bytes are
//! dropped when their last job ends. What was not foreseen is read through the block cache.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use wavelith_core::{Error, Result};

use super::blocks::{Cached, Span};
use super::urls::{self, StorageOptions};
use super::waiting::{MAX_HELPERS, Pledge, Promise, Watch, concurrently, helper, interruptibly};
use super::{Source, Store, lock, with_local};

/// Bytes between two ranges that cost less than a request of its own.
const MAX_GAP: u64 = 32 << 10;
/// Merging stops here, so that decoding can start.
const MAX_MERGED_LEN: u64 = 2 << 20;
/// A longer range is left to its job, which may need only a part and reads that in parallel pieces.
const MAX_WANTED_LEN: u64 = 4 << 20;
/// The bytes that are fetched ahead of each decoding thread.
const MAX_AHEAD: u64 = 16 << 20;

enum Task {
    Read { file: Arc<Cached>, range: Range<u64> },
    Open { url: PathBuf, options: StorageOptions, pinned: Option<Range<u64>> },
}

#[derive(Clone)]
enum Fetched {
    Span(Arc<Span>),
    File(Arc<Cached>),
}

impl Task {
    /// About the bytes that it fetches. The length of a file is not known before it is open.
    fn weight(&self) -> u64 {
        match self {
            Self::Read { range, .. } => range.end - range.start,
            Self::Open { .. } => MAX_AHEAD / MAX_HELPERS as u64,
        }
    }

    /// Its file's number and its offset.
    fn place(&self) -> Option<(u64, u64)> {
        if let Self::Read { file, range } = self { Some((file.number, range.start)) } else { None }
    }

    fn covers(&self, number: u64, wanted: &Range<u64>) -> bool {
        matches!(self, Self::Read { file, range }
            if file.number == number && range.start <= wanted.start && wanted.end <= range.end)
    }

    /// Takes in a task with a later place, if that is near enough.
    fn absorb(&mut self, next: &Self) -> bool {
        let (Self::Read { file, range }, Self::Read { file: next_file, range: next }) = (self, next) else {
            return false;
        };
        let is_near = file.number == next_file.number
            && next.start.saturating_sub(range.end) <= MAX_GAP
            && (next.end <= range.end || next.end - range.start <= MAX_MERGED_LEN);
        if is_near {
            range.end = range.end.max(next.end);
        }
        is_near
    }

    fn run(&self) -> Result<Fetched> {
        Ok(match self {
            Self::Read { file, range } => Fetched::Span(Arc::new(file.fetch(range.clone())?)),
            Self::Open { url, options, pinned } => Fetched::File(urls::open(url, options, pinned.clone())?),
        })
    }
}

/// What one job will read. By default, nothing that is remote.
#[derive(Default)]
pub struct Wanted(Vec<Task>);

impl Wanted {
    /// A file that the job opens. `likely` is an offset and a length in it that will probably all be read.
    pub fn file(url: &Path, options: &StorageOptions, likely: Option<(u64, u64)>) -> Self {
        let pinned = likely.map(|(start, len)| start..start.saturating_add(len.min(MAX_WANTED_LEN)));
        let pinned = pinned.filter(|range| !range.is_empty());
        Self(vec![Task::Open { url: url.to_owned(), options: options.clone(), pinned }])
    }

    /// Ranges that lie in an open source.
    pub(crate) fn ranges(source: &Source, ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let Store::Copied { reader, start } = &source.store else { return Self::default() };
        let Some(file) = reader.remote() else { return Self::default() };
        let ranges = ranges.into_iter().map(|range| start + range.start..start + range.end);
        let is_wanted = |range: &Range<u64>| {
            !range.is_empty() && range.end - range.start <= MAX_WANTED_LEN && !file.holds(range)
        };
        Self(ranges.filter(is_wanted).map(|range| Task::Read { file: file.clone(), range }).collect())
    }
}

/// What all threads of a batch share while they read.
struct Call {
    watch: Watch,
    /// Why a file, by its number, could not be read. It is not asked again, as each try may take a minute.
    failures: Mutex<HashMap<u64, Error>>,
}

struct Progress {
    unstarted: BTreeSet<usize>,
    /// The tasks that have started and are still needed.
    started: HashMap<usize, Arc<Promise<Fetched>>>,
    /// For each task, how many of its jobs have not ended.
    jobs_left: Vec<usize>,
    /// The task that each decoding thread has come to.
    fronts: HashMap<ThreadId, usize>,
    helpers: usize,
}

struct Queue {
    call: Arc<Call>,
    tasks: Vec<Task>,
    /// For each task, the weight of all before it.
    positions: Vec<u64>,
    /// Each job with each of its tasks, sorted.
    uses: Vec<(usize, usize)>,
    progress: Mutex<Progress>,
}

thread_local! {
    static CALL: RefCell<Option<Arc<Call>>> = const { RefCell::new(None) };
    static JOB: RefCell<Option<(Arc<Queue>, usize)>> = const { RefCell::new(None) };
}

impl Call {
    fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        interruptibly(self.watch.clone(), || with_local(&CALL, self.clone(), work).0)
    }
}

impl Progress {
    fn start(&mut self, task: usize) -> Option<Pledge<Fetched>> {
        let pledge = self.unstarted.remove(&task).then(Pledge::new)?;
        self.started.insert(task, pledge.promise());
        Some(pledge)
    }
}

impl Queue {
    fn new(call: Arc<Call>, mut wanted: Vec<(Task, usize)>) -> Self {
        wanted.sort_by_key(|(task, _)| task.place());
        let mut merged: Vec<(Task, BTreeSet<usize>)> = Vec::new();
        for (task, job) in wanted {
            if let Some((last, jobs)) = merged.last_mut()
                && last.absorb(&task)
            {
                jobs.insert(job);
            } else {
                merged.push((task, [job].into()));
            }
        }
        merged.sort_by_key(|(_, jobs)| jobs.first().copied());
        let (tasks, jobs): (Vec<_>, Vec<_>) = merged.into_iter().unzip();
        let uses = jobs.iter().enumerate().flat_map(|(task, jobs)| jobs.iter().map(move |&job| (job, task)));
        let mut uses: Vec<_> = uses.collect();
        uses.sort_unstable();
        let positions = tasks.iter().scan(0, |sum, task| Some(std::mem::replace(sum, *sum + task.weight())));
        let progress = Progress {
            unstarted: (0..tasks.len()).collect(),
            started: HashMap::new(),
            jobs_left: jobs.iter().map(BTreeSet::len).collect(),
            fronts: HashMap::new(),
            helpers: 0,
        };
        Self { call, positions: positions.collect(), tasks, uses, progress: progress.into() }
    }

    fn tasks_of(&self, job: usize) -> impl Iterator<Item = usize> {
        let uses = &self.uses[self.uses.partition_point(|&(other, _)| other < job)..];
        uses.iter().take_while(move |&&(other, _)| other == job).map(|&(_, task)| task)
    }

    /// Starts the task that a decoding thread will need soonest, unless all are far ahead.
    fn start_next(&self, progress: &mut Progress) -> Option<(usize, Pledge<Fetched>)> {
        let nearest = progress.fronts.values().filter_map(|&front| {
            let task = *progress.unstarted.range(front..).next()?;
            Some((self.positions[task] - self.positions[front], task))
        });
        let (_, task) = nearest.min().filter(|&(distance, _)| distance < MAX_AHEAD)?;
        Some((task, progress.start(task)?))
    }

    fn begin(self: &Arc<Self>, job: usize) {
        let Some(front) = self.tasks_of(job).next() else { return };
        let mut progress = lock(&self.progress);
        progress.fronts.insert(thread::current().id(), front);
        let free = MAX_HELPERS - progress.helpers;
        let firsts: Vec<_> = std::iter::from_fn(|| self.start_next(&mut progress)).take(free).collect();
        progress.helpers += firsts.len();
        drop(progress);
        for first in firsts {
            let queue = self.clone();
            // If the thread cannot start, its pledge is given up, and the job reads for itself.
            drop(helper().spawn(move || queue.call.enter(|| queue.help(first))));
        }
    }

    fn help(&self, first: (usize, Pledge<Fetched>)) {
        let mut next = Some(first);
        while let Some((task, pledge)) = next {
            pledge.settle(self.tasks[task].run());
            let has_ended = (self.call.watch)();
            let mut progress = lock(&self.progress);
            next = if has_ended { None } else { self.start_next(&mut progress) };
            progress.helpers -= usize::from(next.is_none());
        }
    }

    fn end(&self, job: usize) {
        let mut progress = lock(&self.progress);
        for task in self.tasks_of(job) {
            progress.jobs_left[task] = progress.jobs_left[task].saturating_sub(1);
            if progress.jobs_left[task] == 0 {
                progress.unstarted.remove(&task);
                progress.started.remove(&task);
            }
        }
    }
}

/// The result of the first task of this thread's job that `fits`, if there is one.
fn fetched(fits: impl Fn(&Task) -> bool) -> Result<Option<Fetched>> {
    let Some((queue, job)) = JOB.with_borrow(Clone::clone) else { return Ok(None) };
    let Some(task) = queue.tasks_of(job).find(|&task| fits(&queue.tasks[task])) else { return Ok(None) };
    let mut progress = lock(&queue.progress);
    let (pledge, promise) = (progress.start(task), progress.started.get(&task).cloned());
    drop(progress);
    if let Some(pledge) = pledge {
        pledge.settle(queue.tasks[task].run());
    }
    promise.map_or(Ok(None), |promise| promise.wait())
}

/// The job that a thread is in, if any, for other threads that read a share of it.
pub(crate) struct Job(Option<(Arc<Queue>, usize)>);

impl Job {
    pub fn current() -> Self {
        Self(JOB.with_borrow(Clone::clone))
    }

    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(job) => job.0.call.enter(|| with_local(&JOB, job.clone(), work).0),
            None => work(),
        }
    }
}

/// Whether a range of a file is being fetched for this thread's job.
pub(super) fn is_foreseen(number: u64, wanted: &Range<u64>) -> bool {
    let Job(Some((queue, job))) = Job::current() else { return false };
    queue.tasks_of(job).any(|task| queue.tasks[task].covers(number, wanted))
}

/// Fills `out` with a range of a file, if that was fetched for this thread's job.
pub(super) fn copy(number: u64, wanted: &Range<u64>, out: &mut [u8]) -> Result<bool> {
    let Some(Fetched::Span(span)) = fetched(|task| task.covers(number, wanted))? else { return Ok(false) };
    Ok(span.get(wanted).map(|bytes| out.copy_from_slice(bytes)).is_some())
}

/// The file at a URL, if it was opened for this thread's job.
pub(super) fn opened(wanted: &Path) -> Result<Option<Arc<Cached>>> {
    let fits = |task: &Task| matches!(task, Task::Open { url, .. } if url.as_os_str() == wanted.as_os_str());
    Ok(if let Some(Fetched::File(file)) = fetched(fits)? { Some(file) } else { None })
}

/// Reads from the file with this number, unless that has already failed in this thread's batch.
pub(super) fn unless_failed(number: u64, read: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(call) = CALL.with_borrow(Clone::clone) else { return read() };
    if let Some(error) = lock(&call.failures).get(&number) {
        return Err(error.clone());
    }
    read().inspect_err(|error| drop(lock(&call.failures).insert(number, error.clone())))
}

/// The fetching for one batch, which stops when this is dropped. The default does nothing.
#[derive(Default)]
pub struct Prefetch(Option<(Arc<Queue>, Arc<AtomicBool>)>);

impl Prefetch {
    /// Asks `jobs`, which need the network, what they want. That reads offset tables, so many are asked at once.
    pub fn new(watch: Watch, jobs: &[usize], want: impl Fn(usize) -> Wanted + Sync) -> Self {
        let is_dropped = Arc::new(AtomicBool::new(false));
        let has_ended = is_dropped.clone();
        let watch = Arc::new(move || has_ended.load(Relaxed) || watch());
        let call = Arc::new(Call { watch, failures: Mutex::default() });
        // Neighbours would wait for the same block of a table, so those that are asked together lie far apart.
        let stride = jobs.len().div_ceil(MAX_HELPERS);
        let jobs: Vec<_> =
            (0..stride).flat_map(|first| jobs[first..].iter().step_by(stride)).copied().collect();
        let wanted = call.enter(|| concurrently(&jobs, |&job| Ok(call.enter(|| want(job)))));
        // Only an interruption fails it, and then the jobs fail too.
        let wanted = wanted.unwrap_or_default().into_iter().zip(&jobs);
        let wanted =
            wanted.flat_map(|(Wanted(tasks), &job)| tasks.into_iter().map(move |task| (task, job))).collect();
        Self(Some((Arc::new(Queue::new(call, wanted)), is_dropped)))
    }

    /// Runs a job. Its reads on this thread find what was fetched, and can be interrupted.
    pub fn during<T>(&self, job: usize, work: impl FnOnce() -> T) -> T {
        let Some((queue, _)) = &self.0 else { return work() };
        queue.begin(job);
        let result = Job(Some((queue.clone(), job))).enter(work);
        queue.end(job);
        result
    }
}

impl Drop for Prefetch {
    fn drop(&mut self) {
        if let Some((_, is_dropped)) = &self.0 {
            is_dropped.store(true, Relaxed);
        }
    }
}

impl std::fmt::Debug for Wanted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Wanted({} ranges)", self.0.len())
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Job({:?})", self.0.as_ref().map(|(_, job)| job))
    }
}

impl std::fmt::Debug for Prefetch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Prefetch({} tasks)", self.0.as_ref().map_or(0, |(queue, _)| queue.tasks.len()))
    }
}
