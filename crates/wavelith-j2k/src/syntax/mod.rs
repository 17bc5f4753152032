//! The file's syntax: boxes (T.800 annex I) and marker segments (annex A).

mod boxes;
mod channels;
mod codestream;
mod coding;
mod file;
mod lengths;
mod markers;
mod reader;
mod size;

pub use boxes::{Boxes, recognises};
pub use channels::Channel;
pub use codestream::{MainHeader, TilePart, TileParts, claimed_count};
pub use coding::{BlockStyle, Coding, ComponentCoding, Order, Progression};
pub use file::{Bytes, Cursor, File};
pub use lengths::{ListedPart, append_listed_packets};
pub use markers::{EPH, SOP};
pub use size::{Component, Size};
