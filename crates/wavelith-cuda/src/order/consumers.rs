//! The work that other libraries may still have queued on the tensors that they have deleted.
//!
//! Its streams are unknown, so only a *fence* covers it: an event for the whole context, or before
//! CUDA 12.5 a wait for it. A fence ruins any graph that is being captured, and nothing tells whether
//! one is. So a deleter only leaves a note. The fence comes with a later export, when the consumer is
//! known to be between captures, and until then pools pass the memory over.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::driver::sys::Handle;
use crate::error::{CudaError, Result};
use crate::lock;
use crate::memory::Span;
use crate::order::native::Native;
use crate::order::queue::{Kind, Queue};

/// Where a fence stalls the host, one serves up to this many tensors.
const MAX_UNFENCED: usize = 256;

pub(crate) struct Consumers {
    pub queue: Arc<Queue>,
    /// The tensors that were deleted since the last fence, and their bytes.
    count: AtomicUsize,
    bytes: AtomicUsize,
}

impl Consumers {
    pub fn new(native: &Arc<Native>) -> Self {
        let queue = Queue::wrap(native, Handle::NULL, Kind::Context);
        Self { queue, count: AtomicUsize::new(0), bytes: AtomicUsize::new(0) }
    }

    /// Notes that any work queued so far may use `span`. This makes no driver call.
    pub fn note(&self, span: &Span) {
        let mut history = lock(&span.block().history);
        let mut state = lock(&self.queue.state);
        if !self.queue.needs_fence(state.issued) {
            self.count.store(0, Relaxed);
            self.bytes.store(0, Relaxed);
        }
        self.count.fetch_add(1, Relaxed);
        self.bytes.fetch_add(span.len(), Relaxed);
        state.issued += 1;
        history.add_write(self.queue.clone(), state.issued, span.bytes.clone());
    }

    /// Makes the noted memory fit for reuse. If that takes a stall, it waits for `worth_a_stall` bytes.
    pub fn fence(&self, worth_a_stall: usize) -> Result<()> {
        let tick = lock(&self.queue.state).issued;
        let is_due = self.queue.native.has_context_events
            || self.count.load(Relaxed) >= MAX_UNFENCED
            || self.bytes.load(Relaxed) >= worth_a_stall;
        if !(is_due && self.queue.needs_fence(tick)) {
            return Ok(());
        }
        match self.queue.mark_covering(tick) {
            Ok(_) | Err(CudaError::Capturing { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
