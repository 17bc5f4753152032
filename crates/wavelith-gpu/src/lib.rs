//! Plans to device memory. Internal: use the `wavelith` crate.
//!
//! - **A batch is one table.** Every code-block of every image is a row, and so is every wavelet
//!   level. A launch works through a table, so the number of launches does not depend on the images'.
//! - **The host is half the job.** A plan counts its rows when it is made. A submission only adds up
//!   those counts; then threads write the rows and gather the coded bytes straight into pinned memory.
//! - **Waves overlap.** A large batch is cut into a few waves on streams of their own, so that the
//!   device decodes one while the host stages the next. The scratch budget may cut it further.
//! - **One definition.** The tables' structs are declared in `device`, and the kernels' header is
//!   generated from them. The kernels ship compiled: see `cargo xtask kernels`.
//!
//! `device` describes the kernels, `j2k`, `jxr` and `compose` fill their tables, `wave` stages and launches,
//! and `session` is the public face.

mod cache;
mod compose;
mod device;
mod j2k;
mod jxr;
mod lanes;
mod plan;
mod profile;
mod rows;
mod session;
mod tables;
mod target;
mod wave;

pub use cache::CudaUploadCacheDiagnostics;
pub use device::cuda_header;
pub use plan::{CudaDecodePlan, info, recognises};
pub use session::{
    CudaBatchDestination, CudaBatchDestinationSubmission, CudaBatchSubmission, CudaDecoderSession,
    CudaDestination, CudaDestinationSubmission, CudaResidentBatch, CudaResidentBatchSubmission,
    CudaSubmission, DestinationError, Paste, ResidentCudaImage, SubmissionFuture, device_error,
};

/// Nothing that can panic runs under this crate's locks, so a poisoned one still guards whole data.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[doc(hidden)]
pub static KNOBS: [std::sync::atomic::AtomicI64; 16] = [const { std::sync::atomic::AtomicI64::new(-1) }; 16];
fn knob(index: usize, default: usize) -> usize {
    usize::try_from(KNOBS[index].load(std::sync::atomic::Ordering::Relaxed)).unwrap_or(default)
}
