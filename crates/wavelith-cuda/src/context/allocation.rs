//! The buffers and pools that a context makes.

use std::sync::{Arc, Weak};

use bytemuck::Pod;

use super::CudaContext;
use crate::driver::is_forked_child;
use crate::error::Result;
use crate::lock;
use crate::memory::buffer::CudaDeviceBuffer;
use crate::memory::pinned::PinnedBuffer;
use crate::memory::pool::{CudaBufferPool, Fit, Pool};
use crate::memory::{Block, Home, Place, Span, bytes_of_count};

/// By default a pool retains up to the device's memory divided by this.
const RETAINED_SHARE: usize = 4;

/// Where a fence stalls the host, deleted tensors wait for one until they hold the device's memory divided by this.
const UNFENCED_SHARE: usize = 32;

impl CudaContext {
    /// A new buffer of `len` zero bytes.
    pub fn allocate(&self, len: usize) -> Result<CudaDeviceBuffer> {
        self.default_stream().allocate(len)
    }

    /// A new buffer with a copy of `data`. It returns when the data is on the device.
    pub fn upload(&self, data: &[u8]) -> Result<CudaDeviceBuffer> {
        let buffer = self.upload_pinned(data)?;
        lock(&buffer.span.block().history).wait()?;
        self.native().usable()?;
        Ok(buffer)
    }

    /// [`upload`](Self::upload) for the bytes of floats.
    pub fn upload_f32(&self, data: &[f32]) -> Result<CudaDeviceBuffer> {
        self.upload(bytemuck::cast_slice(data))
    }

    /// A new buffer with a copy of `data`. It returns as soon as the data is in reused page-locked
    /// memory; any later use of the buffer, on any stream, waits for the rest of the way.
    pub fn upload_pinned(&self, data: &[u8]) -> Result<CudaDeviceBuffer> {
        self.default_stream().allocate_from(data)
    }

    /// [`upload_pinned`](Self::upload_pinned) for the bytes of floats.
    pub fn upload_f32_pinned(&self, data: &[f32]) -> Result<CudaDeviceBuffer> {
        self.upload_pinned(bytemuck::cast_slice(data))
    }

    /// Page-locked host memory for `len` elements. It holds zeros, or what this context last kept there.
    pub fn allocate_pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        self.staging().take(self, bytes_of_count::<T>(len))
    }

    /// Frees the page-locked memory that the context keeps for later copies.
    pub fn trim_pinned(&self) {
        if !is_forked_child() {
            self.staging().trim();
        }
    }

    /// A new, empty pool that reuses the most recently returned buffer that fits. Keep it, and clone it
    /// to share it.
    pub fn buffer_pool(&self) -> CudaBufferPool {
        self.pool(Fit::First)
    }

    /// A new, empty pool that reuses the smallest buffer that fits, which suits requests of mixed sizes.
    pub fn best_fit_buffer_pool(&self) -> CudaBufferPool {
        self.pool(Fit::Best)
    }

    fn pool(&self, fit: Fit) -> CudaBufferPool {
        let pool = Pool::new(Some(self.default_stream()), self.0.total_memory / RETAINED_SHARE);
        if !self.is_lost() {
            let mut pools = lock(&self.0.pools);
            pools.retain(|pool| pool.strong_count() > 0);
            pools.push(Arc::downgrade(&pool));
        }
        CudaBufferPool::new(pool, fit)
    }

    /// Allocates from the driver. If memory is short, empties the pools and tries again.
    pub(crate) fn allocate_block(&self, place: Place, bytes: usize) -> Result<Box<Block>> {
        match Block::allocate(self.native(), place, bytes) {
            Err(error) if error.is_out_of_memory() => {
                let pools = match place {
                    Place::Device => lock(&self.0.pools).iter().filter_map(Weak::upgrade).collect(),
                    Place::Pinned => vec![self.staging().pool.clone()],
                };
                pools.iter().for_each(|pool| pool.trim_to(0));
                Block::allocate(self.native(), place, bytes)
            }
            other => other,
        }
    }

    /// Fences the tensors that consumers have deleted, as `span` is exported.
    pub(crate) fn fence_consumers(&self, span: &Span) -> Result<()> {
        // Past its cap a pool would free them, which stalls too.
        let cap = if let Home::Pool(pool) = &span.lease.home { pool.cap() } else { usize::MAX };
        self.0.consumers.fence((self.0.total_memory / UNFENCED_SHARE).min(cap / 2))
    }
}
