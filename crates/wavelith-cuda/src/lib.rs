//! A safe CUDA runtime. It needs only NVIDIA's driver, which it finds at run time.
//!
//! ```no_run
#![doc = include_str!("../examples/vector_add.rs")]
//! ```
//!
//! Start from [`CudaDevice`] for one device and one stream, as above, or from [`CudaContext`] and
//! [`Stream`] for more. `WAVELITH_CUDA_DRIVER=path` names another driver library than the system's.
//!
//! # Design
//!
//! - **Streams order themselves.** Every operation names the bytes that it reads and writes. Each
//!   allocation remembers its unfinished uses, and an operation that conflicts with one on another
//!   stream waits for it. On one stream that costs no driver call and no event.
//! - **Work keeps its memory.** A dropped buffer is freed or reused only after the work that uses it.
//!   The device never sees the caller's host memory, so `mem::forget` can leak but never dangle.
//! - **Safety is promised once**, in a kernel's `unsafe impl` of [`Kernel`]. Launching is safe.
//! - **No hidden thread state.** A call works on any thread, and leaves its current context alone.
//! - **Everything that can fail returns a [`CudaError`]**: no driver, no memory, a fault, a `fork`.
//!
//! There are three layers: the driver's functions (`driver`), the rules for calling them (`order`), and
//! the public handles (`context`, `memory`, `stream`, `kernel`), which are `Clone + Debug + Send + Sync`.
#![allow(unsafe_code, reason = "this crate is the boundary with the driver")]

pub mod compute;
mod context;
pub mod dlpack;
mod driver;
mod error;
mod kernel;
mod memory;
pub mod nvrtc;
mod order;
mod stream;

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

#[doc(no_inline)]
pub use bytemuck::{Pod, Zeroable};
#[doc(no_inline)]
pub use half::{bf16, f16};

pub use compute::{CudaDevice, Num};
pub use context::current::ContextView;
pub use context::device_ctx::{GpuDeviceCtx, StreamGuard};
pub use context::{ContextStatistics, CudaContext, CudaContext as Context};
pub use driver::device::{CudaDeviceInfo, Device};
pub use driver::settings::{CacheConfig, ContextFlags, DeviceAttribute, Limit};
pub use driver::{driver_version, is_available, is_forked_child};
pub use error::{CudaError, Result};
pub use kernel::builder::LaunchBuilder;
pub use kernel::function::{Function, KernelResources};
pub use kernel::launch::{CudaLaunchConfig, Dim3};
pub use kernel::module::{Module, Source};
pub use kernel::packer::{AnyProgram, CudaArgPacker, RuntimeOp};
pub use kernel::program::CudaProgram;
pub use kernel::{Arguments, In, Indirect, Kernel, Out, Param, Params};
pub use memory::Access;
pub use memory::buffer::{CudaBuffer, CudaDeviceBuffer};
pub use memory::pinned::PinnedBuffer;
pub use memory::pool::{CudaBufferPool, CudaBufferPoolDiagnostics};
pub use stream::Stream;
pub use stream::event::{Event, EventFuture};
pub use stream::graph::Graph;
pub use stream::transfer::{Transfer, TransferFuture};

/// Nothing that can panic runs in the middle of a change, so a poisoned lock still guards whole data.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    match mutex.try_lock() {
        Ok(guard) => guard,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => lock_contended(mutex),
    }
}

/// Locks are held for a driver call or two, and in a virtual machine a sleeping thread takes ten times
/// as long to wake, with every other waiter in line behind it. So waiters stay awake for a while.
#[cold]
fn lock_contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    const PATIENCE: Duration = Duration::from_micros(500);
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Ok(guard) = mutex.try_lock() {
            return guard;
        }
        std::thread::yield_now();
    }
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poisoned_lock_can_be_taken() {
        static VALUE: Mutex<u8> = Mutex::new(7);
        let panic_while_holding = || {
            let _guard = lock(&VALUE);
            std::panic::resume_unwind(Box::new(()))
        };
        assert!(std::panic::catch_unwind(panic_while_holding).is_err() && VALUE.is_poisoned());
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || sender.send(*lock(&VALUE)));
        assert_eq!(receiver.recv_timeout(Duration::from_secs(30)), Ok(7));
    }
}
