//! Page-locked host memory, which the device can copy to and from while the host runs on.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use crate::context::CudaContext;
use crate::error::Result;
use crate::lock;
use crate::memory::pool::{Pool, Shelf};
use crate::memory::{Span, host_handle};

/// Uploads are staged in slabs of this size, so that one allocation serves pieces of any size.
const SLAB: usize = 16 << 20;
/// Pinning memory is slow, so a context starts with a slab this small, and keeps it if it suffices.
const FIRST_SLAB: usize = 256 << 10;
/// The alignment of all pinned memory. It keeps threads that fill neighbouring pieces off each
/// other's cache lines.
const ALIGNMENT: usize = 256;
/// With this many bytes of suitable blocks still being copied, a request waits for one of them.
const MAX_BYTES_IN_FLIGHT: usize = 256 << 20;
const MAX_RETAINED_BYTES: usize = 1 << 30;

/// A context's pinned memory.
pub(crate) struct Staging {
    pub pool: Arc<Pool>,
    /// The slab that pieces are being cut from, and how much of it has gone.
    slab: Mutex<Option<(Span, usize)>>,
}

impl Staging {
    pub fn new() -> Self {
        Self { pool: Pool::new(None, MAX_RETAINED_BYTES), slab: Mutex::default() }
    }

    /// A block that the device has finished with.
    pub fn take<T: Pod>(&self, context: &CudaContext, bytes: usize) -> Result<PinnedBuffer<T>> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let choose = |shelf: &Shelf| {
            let mut fitting = shelf.fitting(bytes);
            let known_idle = fitting.clone().rfind(|(_, block)| lock(&block.history).is_known_idle());
            let idle = || fitting.clone().find(|(_, block)| lock(&block.history).query().unwrap_or(false));
            let chosen = known_idle.or_else(idle).or_else(|| {
                let in_flight: usize = fitting.clone().map(|(_, block)| block.capacity).sum();
                fitting.next().filter(|_| in_flight >= MAX_BYTES_IN_FLIGHT)
            });
            chosen.map(|(index, _)| index)
        };
        let span = self.pool.take(context, bytes, choose)?;
        lock(&span.block().history).wait()?;
        Ok(PinnedBuffer { span, element: PhantomData })
    }

    /// Frees all that nothing is using.
    pub fn trim(&self) {
        let slab = lock(&self.slab).take();
        drop(slab);
        self.pool.trim_to(0);
    }

    /// Memory for one upload.
    pub fn piece<T: Pod>(&self, context: &CudaContext, bytes: usize) -> Result<PinnedBuffer<T>> {
        if bytes > SLAB / 2 {
            return self.take(context, bytes);
        }
        context.native().usable()?;
        let mut current = lock(&self.slab);
        // With no piece out and no copy pending, the slab starts again, still warm in the cache.
        if let Some((slab, used)) = &mut *current
            && Arc::get_mut(&mut slab.lease).is_some()
            && lock(&slab.block().history).is_known_idle()
        {
            *used = 0;
        }
        let (slab, used) = match current.take() {
            Some((slab, used)) if used + bytes <= slab.len() => (slab, used),
            None if bytes <= FIRST_SLAB => (self.take::<u8>(context, FIRST_SLAB)?.span, 0),
            full => {
                drop(full);
                (self.take::<u8>(context, SLAB)?.span, 0)
            }
        };
        let span = slab.part(used, bytes)?;
        *current = Some((slab, (used + bytes).next_multiple_of(ALIGNMENT)));
        Ok(PinnedBuffer { span, element: PhantomData })
    }
}

/// An array in page-locked host memory, used as a slice. It returns to its context's pool on drop.
///
/// A copy takes the buffer by value and [gives it back](crate::Transfer) when it has finished, so the
/// host cannot touch memory that the device is using:
///
/// ```compile_fail,E0382
/// # fn demo(stream: &wavelith_cuda::Stream, buffer: &wavelith_cuda::CudaDeviceBuffer) -> wavelith_cuda::Result<()> {
/// let mut host = stream.context().allocate_pinned::<u8>(16)?;
/// let transfer = stream.upload_pinned(buffer, host)?;
/// host[0] = 1; // `host` has moved into the transfer
/// # Ok(()) }
/// ```
pub struct PinnedBuffer<T: Pod = u8> {
    /// No other span overlaps this one, and the device is not using it.
    pub(crate) span: Span,
    element: PhantomData<T>,
}

impl<T: Pod> PinnedBuffer<T> {
    fn as_raw(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(
            host_handle(self.span.address()).as_ptr().cast(),
            self.span.len() / size_of::<T>(),
        )
    }
}

impl<T: Pod> Deref for PinnedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the span is this buffer's alone, aligned, and was zeroed when it was allocated.
        unsafe { &*self.as_raw() }
    }
}

impl<T: Pod> DerefMut for PinnedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.as_raw() }
    }
}

impl<T: Pod> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedBuffer([{}; {}])", std::any::type_name::<T>(), self.as_raw().len())
    }
}
