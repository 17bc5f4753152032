//! Plans to device memory. Internal: use the `wavelith` crate.
//!
//! - **A batch is flat tables.** Every code-block of every image is a row, and so is every wavelet
//!   level. A launch works through such rows, so the number of launches does not depend on the images'.
//! - **The host is half the job.** Each thread plans a *bundle* of a few images, writes their rows and
//!   gathers their coded bytes straight into pinned memory, and uploads that, without waiting for others.
//! - **Waves overlap.** Bundles collect into a few *waves*, each sorted and launched on a stream of its
//!   own, so that the device decodes one while the host stages the next. The scratch budget may force more.
//! - **One definition.** The tables' structs are declared in `device`, and the kernels' header is
//!   generated from them. The kernels ship compiled: see `cargo xtask kernels`.
//!
//! `device` describes the kernels; `j2k`, `jxr` and `compose` fill their tables; `bundle` stages, `wave`
//! launches, and `session` is the public face.

mod bundle;
mod cache;
mod compose;
mod device;
mod engine;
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
