//! Which byte ranges of a DICOM, TIFF or CZI file hold which part of the picture. Internal: use the
//! `wavelith` crate.
//!
//! - **One model.** A [`Container`] holds [`Series`] (TIFF pages, CZI scenes). A series is a stack of
//!   planes at one or more [`Level`]s of resolution. A level places *frames*, the stored
//!   codestreams, on its planes. A plain codestream is one series, plane, level and frame.
//! - **Only the bytes needed.** Opening reads headers. Tables of tile offsets stay in the file and
//!   are read an entry at a time. Reads are positioned, so threads and forked children share a
//!   file, and one that shrinks gives an error where a memory map would give a signal.
//! - **A file may be anywhere.** A format reads a remote one like any other. Small reads go through a block
//!   cache, and a batch's [`Prefetch`] fetches the frames that it has [`Wanted`].
//! - **Damage stays local.** A bad frame fails the requests that touch it and no others.
//! - **Nothing is decoded here.** A format locates a frame and says how it is coded, and one routine
//!   reads it.
//!
//! A format is a module in `formats` and a line in its table. A kind of source is a file in `source`.
#![forbid(unsafe_code)]

mod fields;
mod formats;
mod frames;
mod geo;
mod model;
mod placement;
mod source;
mod stored;
mod tones;
mod xml;

pub use formats::{SIGNATURE_LEN, extensions};
pub use geo::GeoKeys;
pub use model::{Container, Format, Level, Metadata, Series, Tiling};
pub use placement::{Piece, Rect};
pub use source::{
    Opening, Prefetch, Source, StorageOptions, Wanted, Watch, interruptibly, is_folder, is_url, redacted,
    strictly,
};
pub use stored::StoredFrame;
pub use tones::{Lut, Tones, WindowFunction};
