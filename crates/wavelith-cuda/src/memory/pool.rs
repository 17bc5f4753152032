//! Reuse of device and pinned memory.
//!
//! A block keeps its history in the pool, so its next user is ordered after its last one like any
//! other conflict. Taking and returning therefore call no driver function.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use crate::context::CudaContext;
use crate::driver::is_forked_child;
use crate::error::Result;
use crate::lock;
use crate::memory::buffer::CudaDeviceBuffer;
use crate::memory::{Block, Home, Place, Span};
use crate::order::history::History;
use crate::stream::Stream;

/// The driver hands out nothing smaller.
const GRANULE: usize = 512;
/// New blocks come in this many sizes for each doubling, so that similar requests share them.
const SIZES_PER_OCTAVE: usize = 8;
/// A block may be this many times the request, or [`SMALL_BLOCK`] bytes.
const MAX_OVERSIZE: usize = 2;
const SMALL_BLOCK: usize = 4096;
/// Bounds the search, which is linear.
const MAX_RETAINED_BLOCKS: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    /// The most recently returned block that fits.
    First,
    /// The smallest block that fits.
    Best,
}

/// What a pool holds and how well it has served. Bytes are those of whole blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CudaBufferPoolDiagnostics {
    /// Buffers waiting to be reused.
    pub retained_buffers: usize,
    /// Their bytes.
    pub retained_bytes: usize,
    /// The cap on `retained_bytes`.
    pub max_retained_bytes: usize,
    /// Bytes of the buffers that are in use.
    pub leased_bytes: usize,
    /// The most bytes that the pool has held at once, retained and in use together.
    pub high_water_bytes: usize,
    /// Requests served by a retained buffer.
    pub hits: u64,
    /// Requests that went to the driver.
    pub misses: u64,
    /// Buffers freed by the cap, by a trim, or for want of memory.
    pub evictions: u64,
}

#[derive(Default)]
pub(crate) struct Shelf {
    /// Blocks with their capacities, the longest unused first.
    blocks: VecDeque<(usize, Box<Block>)>,
    diagnostics: CudaBufferPoolDiagnostics,
}

impl Shelf {
    /// The blocks that could serve `len` bytes with their indices, the longest unused first.
    pub fn fitting(&self, len: usize) -> impl DoubleEndedIterator<Item = (usize, &Block)> + Clone {
        let sizes = len..=len.saturating_mul(MAX_OVERSIZE).max(SMALL_BLOCK);
        let blocks = self.blocks.iter().enumerate();
        blocks
            .filter(move |(_, (capacity, _))| sizes.contains(capacity))
            .map(|(index, (_, block))| (index, &**block))
    }

    fn remove(&mut self, index: usize) -> Option<Box<Block>> {
        let (capacity, block) = self.blocks.remove(index)?;
        self.diagnostics.retained_bytes -= capacity;
        Some(block)
    }

    /// Takes out the oldest blocks, for the caller to drop once it has released the lock.
    fn evict_down_to(&mut self, bytes: usize) -> Vec<Block> {
        let mut evicted = Vec::new();
        while self.diagnostics.retained_bytes > bytes || self.blocks.len() > MAX_RETAINED_BLOCKS {
            evicted.extend(self.remove(0).map(|block| *block));
            self.diagnostics.evictions += 1;
        }
        evicted
    }
}

pub(crate) struct Pool {
    /// Where its buffers' own copies run. The pinned pool has none, since the context holds that pool.
    stream: Option<Stream>,
    shelf: Mutex<Shelf>,
}

impl Pool {
    /// A pool of device memory if it has a stream, or else of pinned memory.
    pub fn new(stream: Option<Stream>, max_retained_bytes: usize) -> Arc<Self> {
        let diagnostics = CudaBufferPoolDiagnostics { max_retained_bytes, ..Default::default() };
        Arc::new(Self { stream, shelf: Mutex::new(Shelf { diagnostics, ..Default::default() }) })
    }

    pub fn stream(&self) -> &Stream {
        self.stream.as_ref().expect("a pool of device memory has a stream")
    }

    /// Leases the retained block that `choose` names, or else a new one.
    pub fn take(
        self: &Arc<Self>,
        context: &CudaContext,
        len: usize,
        choose: impl FnOnce(&Shelf) -> Option<usize>,
    ) -> Result<Span> {
        context.native().usable()?;
        let mut shelf = lock(&self.shelf);
        let block = if let Some(block) = choose(&shelf).and_then(|index| shelf.remove(index)) {
            shelf.diagnostics.hits += 1;
            block
        } else {
            shelf.diagnostics.misses += 1;
            drop(shelf);
            let place = if self.stream.is_some() { Place::Device } else { Place::Pinned };
            let block = match context.allocate_block(place, rounded(len)) {
                Err(error) if error.is_out_of_memory() => context.allocate_block(place, len.max(1)),
                other => other,
            }?;
            shelf = lock(&self.shelf);
            block
        };
        let held = &mut shelf.diagnostics;
        held.leased_bytes += block.capacity;
        held.high_water_bytes = held.high_water_bytes.max(held.leased_bytes + held.retained_bytes);
        drop(shelf);
        Ok(Span::new(block, len, Home::Pool(self.clone())))
    }

    pub fn give_back(&self, block: Box<Block>) {
        if is_forked_child() {
            return;
        }
        let mut shelf = lock(&self.shelf);
        let cap = shelf.diagnostics.max_retained_bytes;
        shelf.diagnostics.leased_bytes -= block.capacity;
        shelf.diagnostics.retained_bytes += block.capacity;
        if block.capacity > cap {
            // It goes first, and alone.
            shelf.blocks.push_front((block.capacity, block));
        } else {
            shelf.blocks.push_back((block.capacity, block));
        }
        let _evicted = shelf.evict_down_to(cap);
        drop(shelf);
    }

    pub fn cap(&self) -> usize {
        lock(&self.shelf).diagnostics.max_retained_bytes
    }

    pub fn set_cap(&self, bytes: usize) {
        if !is_forked_child() {
            lock(&self.shelf).diagnostics.max_retained_bytes = bytes;
            self.trim_to(bytes);
        }
    }

    pub fn trim_to(&self, bytes: usize) {
        if !is_forked_child() {
            let _evicted = lock(&self.shelf).evict_down_to(bytes);
        }
    }
}

/// The capacity of a new block for `len` bytes.
fn rounded(len: usize) -> usize {
    let step = ((1 << len.max(1).ilog2()) / SIZES_PER_OCTAVE).max(GRANULE);
    len.max(1).checked_next_multiple_of(step).unwrap_or(len)
}

/// Device buffers that are reused rather than freed.
///
/// A buffer returns when its last handle is dropped, and may be taken again at once, even while the
/// device still works on it: the new user's work is ordered after the old.
///
/// A reused buffer occupies at most twice the bytes asked for (or 4 KiB). The pool retains at most a
/// quarter of the device's memory unless [told otherwise](Self::set_max_retained_bytes), and frees the
/// longest unused first. When any allocation in the context runs out of memory, all of the context's
/// pools are emptied and it is tried again.
#[derive(Clone)]
pub struct CudaBufferPool(Arc<Open>);

/// A pool that can still be taken from. Its buffers may outlive this, and are then freed on drop.
struct Open {
    pool: Arc<Pool>,
    fit: Fit,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.pool.set_cap(0);
    }
}

impl CudaBufferPool {
    pub(crate) fn new(pool: Arc<Pool>, fit: Fit) -> Self {
        Self(Arc::new(Open { pool, fit }))
    }

    /// A buffer of `len` bytes, aligned to 256. Its contents are whatever was there before.
    pub fn take(&self, len: usize) -> Result<CudaDeviceBuffer> {
        self.0
            .pool
            .take(self.context(), len, |shelf| self.choose(shelf, len, |_| true))
            .map(CudaDeviceBuffer::from_span)
    }

    /// Like [`take`](Self::take), but prefers a buffer that `stream` can write without waiting for
    /// another stream. Use it where several streams share a pool and should overlap.
    pub fn take_for(&self, stream: &Stream, len: usize) -> Result<CudaDeviceBuffer> {
        let is_free = |history: &History| history.is_free_for(&stream.queue);
        let choose =
            |shelf: &Shelf| self.choose(shelf, len, is_free).or_else(|| self.choose(shelf, len, |_| true));
        self.0.pool.take(self.context(), len, choose).map(CudaDeviceBuffer::from_span)
    }

    fn choose(&self, shelf: &Shelf, len: usize, suits: impl Fn(&History) -> bool) -> Option<usize> {
        let good_enough = if self.0.fit == Fit::First { usize::MAX } else { rounded(len) };
        let mut best = None;
        for (index, block) in shelf.fitting(len).rev() {
            let is_ready = |history: &History| !history.needs_fence() && suits(history);
            if best.is_none_or(|(_, capacity)| block.capacity < capacity) && is_ready(&lock(&block.history)) {
                best = Some((index, block.capacity));
                if block.capacity <= good_enough {
                    break;
                }
            }
        }
        best.map(|(index, _)| index)
    }

    /// Sets the cap on retained bytes, and frees what is over it.
    pub fn set_max_retained_bytes(&self, bytes: usize) {
        self.0.pool.set_cap(bytes);
    }

    /// Frees every retained buffer, after waiting for any work that still uses it.
    pub fn trim(&self) {
        self.0.pool.trim_to(0);
    }

    /// The pool's present state. In a forked child it is all zero.
    pub fn diagnostics(&self) -> CudaBufferPoolDiagnostics {
        if is_forked_child() {
            return CudaBufferPoolDiagnostics::default();
        }
        let shelf = lock(&self.0.pool.shelf);
        CudaBufferPoolDiagnostics { retained_buffers: shelf.blocks.len(), ..shelf.diagnostics }
    }

    /// The context that the buffers belong to.
    pub fn context(&self) -> &CudaContext {
        self.0.pool.stream().context()
    }
}

impl fmt::Debug for CudaBufferPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CudaBufferPool").field(&self.0.fit).field(&self.diagnostics()).finish()
    }
}
