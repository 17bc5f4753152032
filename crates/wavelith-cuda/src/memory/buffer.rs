//! Typed device memory.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;

use crate::context::CudaContext;
use crate::error::{Result, invalid};
use crate::memory::{Access, Block, Home, Span, bytes_of_count};
use crate::stream::Stream;

/// Device memory as bytes.
pub type CudaDeviceBuffer = CudaBuffer<u8>;

/// An array in device memory.
///
/// Clones, [slices](Self::slice) and [casts](Self::cast) share the memory. They may be used on any
/// streams and threads, and dropped at any time: the runtime orders work that overlaps, and keeps the
/// memory until that work has finished.
///
/// Dropping the last handle of a pooled buffer does not wait, unless its pool is over its cap. For any
/// other buffer it waits for the work that uses it, as the driver's own `cuMemFree` does.
#[derive(Clone)]
#[repr(transparent)]
pub struct CudaBuffer<T: Pod> {
    pub(crate) span: Span,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> CudaBuffer<T> {
    pub(crate) fn from_span(span: Span) -> Self {
        Self { span, element: PhantomData }
    }

    /// Borrows `len` elements that another library allocated, without a copy.
    ///
    /// Work already on `stream` counts as the memory's last write. `owner` is dropped when the last
    /// handle has gone and all work submitted through this crate has finished.
    ///
    /// # Safety
    /// The memory belongs to the stream's context and is valid until `owner` is dropped. Until then,
    /// any use that does not go through this buffer is ordered by the caller, for example with
    /// [`Stream::with_raw`].
    pub unsafe fn from_raw(
        stream: &Stream,
        address: u64,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let (context, bytes) = (stream.context(), bytes_of_count::<T>(len));
        if address.checked_add(bytes as u64).is_none() || (address == 0 && len > 0) {
            return invalid(format!("{bytes} bytes at {address:#x} are not a range of device memory"));
        }
        let block = Block::foreign(context.native(), address, bytes, Box::new(owner));
        let buffer =
            CudaDeviceBuffer::from_span(Span::new(block, bytes, Home::Stream(context.default_stream())));
        stream.order(&[buffer.write_access()])?;
        buffer.cast()
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.span.len() / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.span.len() == 0
    }

    /// How many bytes it has.
    pub fn byte_len(&self) -> usize {
        self.span.len()
    }

    /// The device address of the first element. Work that goes through the address must declare an
    /// [`Access`] to be ordered.
    pub fn device_ptr(&self) -> u64 {
        self.span.address()
    }

    /// The context that the memory belongs to.
    pub fn context(&self) -> &CudaContext {
        self.stream().context()
    }

    /// Where the buffer's own copies run.
    pub(crate) fn stream(&self) -> &Stream {
        match &self.span.lease.home {
            Home::Stream(stream) | Home::Module(_, stream) => stream,
            Home::Pool(pool) => pool.stream(),
        }
    }

    /// A handle to some of the elements. Work on slices that do not overlap runs concurrently.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        if start > end || end > self.len() {
            return invalid(format!("{start}..{end} is not within a buffer of {} elements", self.len()));
        }
        self.span.part(bytes_of_count::<T>(start), bytes_of_count::<T>(end - start)).map(Self::from_span)
    }

    /// The same memory as another element type. Its address and size must suit that type.
    pub fn cast<U: Pod>(&self) -> Result<CudaBuffer<U>> {
        let (address, bytes) = (self.device_ptr(), self.byte_len());
        if !bytes.is_multiple_of(bytes_of_count::<U>(1)) || !address.is_multiple_of(align_of::<U>() as u64) {
            return invalid(format!(
                "{bytes} bytes at {address:#x} are no array of {}",
                std::any::type_name::<U>()
            ));
        }
        Ok(CudaBuffer::from_span(self.span.clone()))
    }

    /// Declares that some work reads the buffer.
    pub fn read_access(&self) -> Access {
        Access::new(&self.span, false)
    }

    /// Declares that some work writes the buffer, and perhaps reads it.
    pub fn write_access(&self) -> Access {
        Access::new(&self.span, true)
    }

    /// Replaces the contents with `data`, which has the same length, as [`Stream::upload`] does.
    pub fn copy_from_host(&self, data: &[T]) -> Result<()> {
        self.stream().upload(self, data)
    }

    /// Waits for every earlier write, on any stream, and copies the contents to `out`.
    pub fn copy_to_host(&self, out: &mut [T]) -> Result<()> {
        self.stream().download(self, out)
    }

    /// Waits for every earlier write, on any stream, and returns the contents.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.stream().download_vec(self)
    }
}

impl<T: Pod> fmt::Debug for CudaBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaBuffer([{}; {}] at {:#x})", std::any::type_name::<T>(), self.len(), self.device_ptr())
    }
}
