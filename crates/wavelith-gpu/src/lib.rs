//! Plans to device memory. Internal: use the `wavelith` crate.

mod plan;

pub use plan::{CudaDecodePlan, info, recognises};
