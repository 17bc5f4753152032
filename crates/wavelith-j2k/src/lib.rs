//! JPEG 2000 (ITU-T T.800) and HTJ2K (T.814). Internal: use the `wavelith` crate.
//!
//! Bytes become a [`Plan`]: flat tables of tiles, levels, bands and code-blocks, validated once.
//! Both back ends reconstruct a plan and never see a marker or a packet.
//!
//! - Region and resolution are settled while planning. A region only shrinks the rectangles in the
//!   tables, with enough margin that a back end can treat each as a whole signal.
//! - A plan proves geometry, not coded bytes: block decoders bound their own reads and loops.
//! - Planning a small image takes microseconds, because a GPU batch holds thousands. Packet state
//!   lives in reused per-thread tables, and nothing is allocated for each block.
//! - A large file stays where it is. Its [`Index`] makes the same plans, which hold only the bytes of their blocks.
#![forbid(unsafe_code)]

mod codec;
mod cpu;
mod index;
mod info;
mod limits;
mod picture;
mod plan;
mod rect;
mod syntax;
pub mod tables;
mod tile;

pub use index::Index;
pub use info::info;
pub use plan::Plan;
pub use rect::{Orientation, Rect};
pub use syntax::{BlockStyle, Component, recognises};
pub use tile::{Band, Block, Level, Piece, Shape, Tile, TileComponent};
