//! JPEG-LS (ITU-T T.87), lossless and near-lossless. Internal: use the `wavelith` crate.
//!
//! Every sample depends on the one before it, so an image is decoded on one host thread. Its scans advance
//! together, a line at a time, and stop at the last line that is needed.
//!
//! `headers` reads the segments, `scan` walks a scan's lines and restart intervals, `line` decodes a line
//! with the statistics of `model`, and `picture` stores the lines. Clauses are those of T.87.
#![forbid(unsafe_code)]

mod bits;
mod headers;
mod line;
mod markers;
mod model;
mod parameters;
mod picture;
mod plan;
mod scan;
mod transform;

pub use markers::recognises;
pub use plan::Plan;
