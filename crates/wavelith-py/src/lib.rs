//! `wavelith._native`: the part of the Python package that Python cannot do.
//!
//! - **It is private and small.** `python/wavelith` has the public names, checks arguments and builds
//!   the results. `python/wavelith/_native.pyi` describes this module, and a test compares the two.
//! - **It decodes nothing.** Each call turns its arguments into the `wavelith` crate's, releases the GIL
//!   and calls that crate.
//! - **A batch costs no Python object for each item.** Coded bytes are borrowed, and only the items that
//!   failed or have warnings are reported.
//! - **It is empty without the `python` feature**, which maturin sets, so Cargo alone needs no Python.
#![cfg(feature = "python")]
#![allow(missing_debug_implementations, reason = "no Rust code can use this crate")]

#[cfg(target_os = "linux")]
mod allocator;
mod buffer;
mod capsule;
mod decoded;
mod decoder;
mod errors;
mod file;
mod items;
mod memory;
mod options;
mod sources;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        capsule::{as_bfloat16, as_copy, wait_for_legacy_stream},
        decoded::{Decoded, ImageKind},
        decoder::Decoder,
        file::File,
        items::shape_and_dtype,
        memory::{DeviceMemory, HostMemory},
        options::scale_and_offset,
        sources::{is_url, redacted},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn run_program(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| wavelith_cli::run(arguments))
    }

    #[pyfunction]
    fn cuda_device_count(py: Python<'_>) -> u32 {
        py.detach(|| wavelith::cuda::Device::count().unwrap_or(0))
    }
}
