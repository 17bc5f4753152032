//! Frames that are only samples, whose container gives their layout: uncompressed, or compressed as plain
//! bytes. Internal: use the `wavelith` crate.
//!
//! A frame goes through three steps, a row at a time. `compression` gives its bytes, `unpack` makes samples
//! of them, and `rows` puts the requested ones in their places. Colour and conversion are left to
//! [`Compose`](wavelith_core::pixels::Compose), so on a GPU they happen after the upload.
#![forbid(unsafe_code)]

mod compression;
mod plan;
mod predictor;
mod rows;
mod stored;
mod unpack;
mod word;

pub use plan::Plan;
