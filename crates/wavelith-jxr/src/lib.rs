//! JPEG XR (ITU-T T.832). Internal: use the `wavelith` crate.
//!
//! Decoding has three stages, and the first two serve both back ends.
//!
//! 1. [`Plan::new`] reads the headers and settles the geometry. Each codestream of the file (the
//!    picture, and perhaps a separate alpha plane) becomes a [`Part`] that fills its own channels.
//!    The [`Index`] of a file that is not in memory makes the same plan, with only the packets that it needs.
//! 2. A [`TileReader`] undoes the entropy coding and the prediction of one tile, which are serial,
//!    and hands over each macroblock in the compact form that [`staged`] describes. For many tiles the GPU
//!    does this itself, from what [`twin`] gives it.
//! 3. Reconstruction is local: any rectangle follows from the macroblocks around it. The CPU works
//!    on patches that fit its cache, and the GPU does the same in shared memory.
//!
//! Names in capitals are the standard's syntax elements. Its clause 8 has the syntax, clause 9 the
//! decoding process and annex A the file format.
#![forbid(unsafe_code)]

mod bits;
mod codec;
mod container;
pub mod conversion;
mod cpu;
mod entropy;
mod geometry;
mod header;
mod index;
mod info;
mod packets;
mod plan;
mod quantiser;
pub mod staged;

pub use container::recognises;
pub use entropy::{TileReader, twin};
pub use geometry::{Orientation, Rect};
pub use index::Index;
pub use info::info;
pub use plan::{Part, Plan, Transform};
