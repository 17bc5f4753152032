//! Untyped memory: a [`Block`] from the driver, the [`Lease`] that shares it, and a [`Span`] of that.

pub(crate) mod buffer;
pub(crate) mod pinned;
pub(crate) mod pool;

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::driver::is_forked_child;
use crate::driver::sys::{self, Handle, out};
use crate::error::{CudaError, Result, invalid};
use crate::kernel::module::Module;
use crate::lock;
use crate::memory::pool::Pool;
use crate::order::history::{History, Touch};
use crate::order::native::{Native, Owner, count, settled};
use crate::stream::Stream;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Device,
    /// Page-locked host memory, which every context can copy to and from.
    Pinned,
}

/// One allocation. Dropping it waits for the work that uses it.
pub(crate) struct Block {
    pub native: Arc<Native>,
    pub address: u64,
    pub capacity: usize,
    pub history: Mutex<History>,
    place: Place,
    /// Set if the memory is another library's.
    owner: Option<Owner>,
}

impl Block {
    pub fn allocate(native: &Arc<Native>, place: Place, capacity: usize) -> Result<Box<Self>> {
        // The driver refuses to allocate nothing, and calls an absurd size invalid.
        let bytes = capacity.clamp(1, isize::MAX as usize);
        // SAFETY: `out` gives valid places for the answers, and the driver gave the bytes that are
        // zeroed. Pinned memory is lent out as slices, so it must never be uninitialised.
        let address = native.run(|api| unsafe {
            let address = match place {
                Place::Device => out(|address| api.cuMemAlloc_v2(address, bytes)),
                Place::Pinned => {
                    out(|at| api.cuMemHostAlloc(at, bytes, sys::CU_MEMHOSTALLOC_PORTABLE)).map(|at| {
                        at.as_ptr().cast::<u8>().write_bytes(0, bytes);
                        at.as_ptr().expose_provenance() as u64
                    })
                }
            };
            address.map_err(|failure| match failure {
                sys::Failure::Status { call, status: sys::CUDA_ERROR_INVALID_VALUE } => {
                    sys::Failure::Status { call, status: sys::CUDA_ERROR_OUT_OF_MEMORY }
                }
                other => other,
            })
        })?;
        count(match place {
            Place::Device => &native.counters.device_allocations,
            Place::Pinned => &native.counters.pinned_allocations,
        });
        Ok(Box::new(Self {
            native: native.clone(),
            address,
            capacity,
            history: Mutex::default(),
            place,
            owner: None,
        }))
    }

    pub fn foreign(native: &Arc<Native>, address: u64, capacity: usize, owner: Owner) -> Box<Self> {
        let (place, owner) = (Place::Device, Some(owner));
        Box::new(Self { native: native.clone(), address, capacity, history: Mutex::default(), place, owner })
    }

    /// Whether waiting for the block's uses takes a fence that a capture in progress forbids.
    fn is_held_by_capture(&self) -> bool {
        let history = lock(&self.history);
        history.needs_fence() && matches!(history.wait(), Err(CudaError::Capturing { .. }))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let owner = self.owner.take();
        if owner.is_some() && !is_forked_child() && self.is_held_by_capture() {
            let (native, history) = (self.native.clone(), std::mem::take(&mut self.history));
            return self.native.drop_outside_capture(Self { native, history, owner, ..*self });
        }
        // The driver's free waits for other libraries' work by itself, and ruins no capture as a fence would.
        let wait = if owner.is_some() { History::wait } else { History::wait_without_fence };
        if is_forked_child() || !settled(|| wait(&lock(&self.history))) {
            std::mem::forget(owner);
        } else if owner.is_none() {
            let (place, address) = (self.place, self.address);
            // SAFETY: the block is ours, and all work of this crate on it has finished.
            self.native.outside_capture(move |native| unsafe {
                native.release(|api| match place {
                    Place::Device => api.cuMemFree_v2(address),
                    Place::Pinned => api.cuMemFreeHost(host_handle(address)),
                });
            });
        }
    }
}

pub(crate) fn host_handle(address: u64) -> Handle {
    Handle::from_ptr(std::ptr::with_exposed_provenance_mut(address as usize))
}

/// A block in use. When its last span goes, it returns to its pool or module, or is freed.
pub(crate) struct Lease {
    block: ManuallyDrop<Box<Block>>,
    pub home: Home,
}

/// Where a block came from. It is one reference, since counting references is most of what a pool costs.
pub(crate) enum Home {
    Pool(Arc<Pool>),
    Stream(Stream),
    /// It is a global of the module. Its own copies run on the stream.
    Module(Module, Stream),
}

impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        match &self.home {
            Home::Pool(pool) => pool.give_back(block),
            Home::Module(module, _) => module.give_back(block),
            Home::Stream(_) => {}
        }
    }
}

/// Some of a block's bytes.
#[derive(Clone)]
pub(crate) struct Span {
    pub lease: Arc<Lease>,
    pub bytes: Range<usize>,
}

impl Span {
    pub fn new(block: Box<Block>, len: usize, home: Home) -> Self {
        Self { lease: Arc::new(Lease { block: ManuallyDrop::new(block), home }), bytes: 0..len }
    }

    #[inline]
    pub fn block(&self) -> &Block {
        &self.lease.block
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.block().address + self.bytes.start as u64
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.end - self.bytes.start
    }

    pub fn part(&self, offset: usize, len: usize) -> Result<Self> {
        if offset.checked_add(len).is_none_or(|end| end > self.len()) {
            return invalid(format!(
                "{len} bytes at byte {offset} do not fit a buffer of {} bytes",
                self.len()
            ));
        }
        let start = self.bytes.start + offset;
        Ok(Self { lease: self.lease.clone(), bytes: start..start + len })
    }

    #[inline]
    pub fn reading(&self) -> Touch<'_> {
        Touch { span: self, writes: false }
    }

    #[inline]
    pub fn writing(&self) -> Touch<'_> {
        Touch { span: self, writes: true }
    }
}

/// A buffer that some work reads or writes, where the runtime cannot see that for itself.
///
/// Make one with [`CudaBuffer::read_access`](crate::CudaBuffer::read_access) or
/// [`write_access`](crate::CudaBuffer::write_access). It keeps the buffer alive.
#[derive(Clone)]
pub struct Access {
    span: Span,
    writes: bool,
}

impl Access {
    pub(crate) fn new(span: &Span, writes: bool) -> Self {
        Self { span: span.clone(), writes }
    }

    /// Keeps one access to each span: a write if there is one.
    pub(crate) fn drop_repeats(accesses: &mut Vec<Self>) {
        let place =
            |access: &Self| (Arc::as_ptr(&access.span.lease), access.span.bytes.start, access.span.bytes.end);
        accesses.sort_unstable_by_key(|access| (place(access), !access.writes));
        accesses.dedup_by_key(|access| place(access));
    }

    pub(crate) fn touch(&self) -> Touch<'_> {
        Touch { span: &self.span, writes: self.writes }
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.writes { "write" } else { "read" };
        write!(f, "Access({verb} {} bytes at {:#x})", self.span.len(), self.span.address())
    }
}

/// The bytes of `count` elements. A size that overflows is one that no allocation can satisfy.
pub(crate) fn bytes_of_count<T>(count: usize) -> usize {
    const { assert!(size_of::<T>() > 0, "a buffer's elements must have a size") };
    count.saturating_mul(size_of::<T>())
}
