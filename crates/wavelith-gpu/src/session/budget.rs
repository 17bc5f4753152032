//! The device memory that a session keeps for itself: its cap, its release, and what happens without enough.

use std::time::Duration;

use wavelith_core::{ErrorKind, Result};
use wavelith_cuda::is_forked_child;

use super::CudaDecoderSession;
use crate::pipeline::engine::Engine;

/// After running out of memory, a submission tries with the free memory divided by each of these as scratch.
const SCRATCH_SHARES: [usize; 3] = [2, 8, 64];

impl CudaDecoderSession {
    /// Caps the device memory that the session uses beside the results that you hold.
    ///
    /// Half of it becomes the [scratch budget](Self::set_scratch_budget), and an eighth the
    /// [upload cache's](Self::set_upload_cache_budget). The rest is for uploads in flight and the pool.
    /// A batch that needs more is split, and one image that alone needs more gets it.
    pub fn set_memory_budget(&self, bytes: usize) {
        if !is_forked_child() {
            self.set_scratch_budget(bytes / 2);
            self.set_upload_cache_budget(bytes / 8);
            self.0.pool.set_max_retained_bytes(bytes / 4);
        }
    }

    /// The device memory that the session keeps for later batches, and [`trim`](Self::trim) would free.
    pub fn held_bytes(&self) -> usize {
        if is_forked_child() { 0 } else { self.0.spare_bytes() + self.0.cache.diagnostics().bytes }
    }

    /// Frees the memory that the session keeps for later batches, after the work that still uses it.
    pub fn trim(&self) {
        if !is_forked_child() {
            self.0.cache.clear();
            self.0.free_spare();
            self.context().trim_pinned();
        }
    }

    /// Sets how long the session may lie idle before it frees all but its upload cache. That happens
    /// within twice the timeout. The default is 5 seconds, and [`Duration::MAX`] means never.
    pub fn set_idle_timeout(&self, timeout: Duration) {
        if !is_forked_child() {
            self.0.idle.set_timeout(timeout);
        }
    }
}

impl Engine {
    fn spare_bytes(&self) -> usize {
        self.lanes.bytes() + self.pool.diagnostics().retained_bytes
    }

    fn free_spare(&self) {
        self.lanes.trim();
        self.pool.trim();
    }

    pub(super) fn on_idle(&self) {
        if self.spare_bytes() > 0 && self.lanes.is_idle() {
            self.free_spare();
            self.context().trim_pinned();
        }
    }

    /// Queues a batch, and again in smaller waves if the device runs out of memory. `queue` is told whether
    /// there is room for the upload cache.
    pub(super) fn within_memory<T>(&self, queue: impl Fn(bool) -> Result<T>) -> Result<T> {
        if let Some(fault) = self.context().fault() {
            return Err(fault.into());
        }
        let attempt = |share: Option<usize>| {
            if let Some(share) = share {
                self.lanes.set_room((self.context().memory_info()?.0 + self.spare_bytes()) / share);
            }
            self.idle.note_use();
            queue(!self.lanes.is_short()).inspect(|_| self.idle.note_use())
        };
        // Asking for the free memory is slow, so it is done only while memory is known to be short.
        let mut result = attempt(self.lanes.is_short().then_some(SCRATCH_SHARES[0]));
        for share in SCRATCH_SHARES {
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
                self.cache.clear();
                self.free_spare();
                result = attempt(Some(share));
            }
        }
        result
    }
}
