//! Keeps the payloads of submitted plans on the device.
//!
//! A bundle uploads its payloads into a few buffers in any case, so caching them only means keeping
//! those. Its plans share the ownership: they go back to the pool with the last of them, and plans
//! that are used once cost nothing.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use wavelith_cuda::CudaDeviceBuffer;

use crate::lock;

/// What a session's upload cache holds and how well it has served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CudaUploadCacheDiagnostics {
    /// Live plans whose coded bytes are on the device.
    pub entries: usize,
    /// The device memory that holds those bytes.
    pub bytes: usize,
    /// The cap on `bytes`.
    pub budget: usize,
    /// Submitted plans whose coded bytes were on the device.
    pub hits: u64,
    /// Submitted plans whose coded bytes had to be uploaded.
    pub misses: u64,
    /// The coded bytes uploaded for the misses.
    pub uploaded_bytes: u64,
    /// Live plans dropped from the cache to keep within the budget.
    pub evictions: u64,
}

pub type Buffers = Arc<[CudaDeviceBuffer]>;

/// What an upload holds of one plan.
#[derive(Clone, Debug)]
pub struct Contents {
    /// Of whatever its stage has put there.
    pub addresses: Vec<u64>,
    /// Of the host's share of the decoding.
    pub warnings: Vec<String>,
}

/// The payloads that one bundle uploaded.
#[derive(Debug)]
struct Upload {
    /// `None` once evicted.
    buffers: Mutex<Option<Buffers>>,
    len: usize,
    cache: u64,
    last_use: AtomicU64,
}

/// Where a plan's payload is: for each session that has it, an upload and its place in it.
#[derive(Debug, Default)]
pub struct Residence(Mutex<Vec<(Arc<Upload>, Contents)>>);

#[derive(Debug, Default)]
struct State {
    uploads: VecDeque<Weak<Upload>>,
    counters: CudaUploadCacheDiagnostics,
}

#[derive(Debug)]
pub struct UploadCache {
    id: u64,
    clock: AtomicU64,
    state: Mutex<State>,
}

impl UploadCache {
    pub fn new(budget: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let state = State {
            counters: CudaUploadCacheDiagnostics { budget, ..Default::default() },
            ..State::default()
        };
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            clock: AtomicU64::new(0),
            state: Mutex::new(state),
        }
    }

    /// The buffers that have a plan's payload, and its place there.
    pub fn find(&self, residence: &Residence) -> Option<(Buffers, Contents)> {
        let places = lock(&residence.0);
        let (upload, contents) = places.iter().find(|(upload, _)| upload.cache == self.id)?;
        upload.last_use.store(self.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        lock(&upload.buffers).clone().map(|buffers| (buffers, contents.clone()))
    }

    /// Counts one bundle's look-ups.
    pub fn count(&self, hits: usize, misses: usize, uploaded_bytes: usize) {
        let counters = &mut lock(&self.state).counters;
        counters.hits += hits as u64;
        counters.misses += misses as u64;
        counters.uploaded_bytes += uploaded_bytes as u64;
    }

    /// Keeps some buffers, whose upload has been queued, if there are plans that they hold.
    pub fn insert<'p>(
        &self,
        buffers: impl FnOnce() -> Buffers,
        plans: impl Iterator<Item = (&'p Residence, Contents)>,
    ) {
        let mut plans = plans.peekable();
        let Some(buffers) = plans.peek().map(|_| buffers()) else { return };
        let len = buffers.iter().map(CudaDeviceBuffer::len).sum();
        let mut state = lock(&self.state);
        if len > state.counters.budget {
            return;
        }
        let last_use = AtomicU64::new(self.clock.fetch_add(1, Ordering::Relaxed));
        let upload = Arc::new(Upload { buffers: Mutex::new(Some(buffers)), len, cache: self.id, last_use });
        for (residence, contents) in plans {
            let mut places = lock(&residence.0);
            places.retain(|(other, _)| other.cache != self.id && lock(&other.buffers).is_some());
            places.push((upload.clone(), contents));
        }
        state.uploads.push_back(Arc::downgrade(&upload));
        // The count is an upper bound, since plans are dropped unseen, so a sweep is rarely needed.
        state.counters.bytes += upload.len;
        drop(upload);
        if state.counters.bytes > state.counters.budget || state.uploads.len() == state.uploads.capacity() {
            state.sweep();
        }
    }

    pub fn set_budget(&self, budget: usize) {
        let mut state = lock(&self.state);
        state.counters.budget = budget;
        state.sweep();
    }

    /// Evicts everything.
    pub fn clear(&self) {
        let mut state = lock(&self.state);
        let budget = std::mem::take(&mut state.counters.budget);
        state.sweep();
        state.counters.budget = budget;
    }

    pub fn diagnostics(&self) -> CudaUploadCacheDiagnostics {
        let mut state = lock(&self.state);
        state.sweep();
        state.counters
    }
}

impl State {
    /// Forgets the uploads whose plans are gone, and evicts the least recently used that pass the budget.
    fn sweep(&mut self) {
        let mut live: Vec<_> = self.uploads.drain(..).filter_map(|upload| upload.upgrade()).collect();
        live.sort_by_cached_key(|upload| upload.last_use.load(Ordering::Relaxed));
        let counters = &mut self.counters;
        (counters.entries, counters.bytes) = (0, live.iter().map(|upload| upload.len).sum());
        for upload in live {
            let plans = Arc::strong_count(&upload) - 1;
            if counters.bytes > counters.budget {
                *lock(&upload.buffers) = None;
                counters.bytes -= upload.len;
                counters.evictions += plans as u64;
            } else {
                counters.entries += plans;
                self.uploads.push_back(Arc::downgrade(&upload));
            }
        }
    }
}

impl Drop for UploadCache {
    /// Plans can outlive the session, and must not keep its memory.
    fn drop(&mut self) {
        self.set_budget(0);
    }
}
