//! The runtime's tests. They run on the simulator, or on a GPU if `WAVELITH_TEST_GPU=1`.
#![allow(unsafe_code, reason = "kernel declarations and foreign memory")]

mod beside;
mod common;
mod contexts;
mod failures;
mod graphs;
mod interop;
mod kernels;
mod memory;
mod modules;
mod ordering;
mod processes;
