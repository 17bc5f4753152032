//! Which byte ranges of a DICOM, TIFF or CZI file hold which part of the picture. Internal: use the
//! `wavelith` crate.
//!
//! - **One model.** A [`Container`] holds [`Series`] (TIFF pages, CZI scenes). A series is a stack of
//!   planes at one or more [`Level`]s of resolution. A level places *frames*, the stored
//!   codestreams, on its planes. A plain codestream is one series, plane, level and frame.
//! - **Only the bytes needed.** Opening reads headers. Tables of tile offsets stay in the file and
//!   are read an entry at a time. Reads are positioned, so threads and forked children share a
//!   file, and one that shrinks gives an error where a memory map would give a signal.
//! - **Damage stays local.** A bad frame fails the requests that touch it and no others.
//! - Nothing is decoded here.
#![forbid(unsafe_code)]

mod czi;
mod dicom;
mod fields;
mod model;
mod placement;
mod source;
mod tiff;

pub use model::{Container, Format, Frame, Level, Metadata, Series, StoredSamples};
pub use placement::{Piece, Rect};
pub use source::Source;

use wavelith_core::{Result, bail};

/// Bytes at the start of a file that tell its format.
pub const SIGNATURE_LEN: usize = 144;

impl<'a> Container<'a> {
    /// Reads the headers of the DICOM, TIFF or CZI file that starts with `head`.
    pub fn open(source: Source<'a>, head: &[u8]) -> Result<Self> {
        // DICOM comes first, as its preamble may be a TIFF header (PS3.10 7.5).
        if let Some(start) = dicom::first_element(head) {
            dicom::open(source, start)
        } else if tiff::recognises(head) {
            tiff::open(source)
        } else if czi::recognises(head) {
            czi::open(source)
        } else if head.is_empty() {
            bail!(UnknownFormat, "the file is empty")
        } else {
            bail!(UnknownFormat, "not a JPEG 2000, JPEG XR, DICOM, TIFF or CZI file")
        }
    }
}
