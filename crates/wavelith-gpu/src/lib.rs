//! Plans to device memory. Internal: use the `wavelith` crate.
//!
//! - **A batch is flat tables.** Every piece of work of every image is a row. A launch works through
//!   such rows, so the number of launches does not depend on the number of images.
//! - **The host is half the job.** Each thread plans a *bundle* of a few images, writes their rows and
//!   gathers their coded bytes straight into pinned memory, and uploads that, without waiting for others.
//! - **Waves overlap.** Bundles collect into a few *waves*, each launched on a stream of its own, so that
//!   the device decodes one while the host stages the next. The scratch budget may force more.
//! - **One definition.** Each stage declares the structs that it shares with its kernels, and their header
//!   is generated from those. The kernels ship compiled: see `cargo xtask kernels`.
//!
//! `session` is the public face, and `pipeline` makes bundles and waves. Neither knows a codec: all that
//! is in `stages`.

#[macro_use]
mod declare;
mod memory;
mod pipeline;
pub mod plan;
mod session;
mod stages;

pub use memory::{CudaBatchDestination, CudaDestination, CudaResidentBatch, ResidentCudaImage};
pub use pipeline::cache::CudaUploadCacheDiagnostics;
pub use plan::CudaDecodePlan;
pub use session::{
    CudaBatchDestinationSubmission, CudaBatchSubmission, CudaDecoderSession, CudaDestinationSubmission,
    CudaResidentBatchSubmission, CudaSubmission, DestinationError, SubmissionFuture, decode_each_to_host,
    decode_into_host, submit_each, submit_into,
};
pub use stages::cuda_header;

/// Nothing that can panic runs under this crate's locks, so a poisoned one still guards whole data.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
