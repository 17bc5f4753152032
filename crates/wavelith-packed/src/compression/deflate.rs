//! Deflate (RFC 1951), bare or in zlib's wrapper (RFC 1950).
//!
//! libdeflate is the fastest, but it can neither stop early nor tell how far it came. zlib-rs does those jobs.

use flate2::{Decompress, FlushDecompress, Status};

use super::stream::{Damage, Decompressor};

pub struct Deflate<'a> {
    bytes: &'a [u8],
    is_wrapped: bool,
    /// Made when it is first needed.
    state: Option<Decompress>,
    has_ended: bool,
}

impl<'a> Deflate<'a> {
    pub fn zlib(bytes: &'a [u8]) -> Self {
        Self { bytes, is_wrapped: true, state: None, has_ended: false }
    }

    pub fn bare(bytes: &'a [u8]) -> Self {
        Self { bytes, is_wrapped: false, state: None, has_ended: false }
    }
}

impl Decompressor for Deflate<'_> {
    const MUST_END: bool = true;

    fn fill(&mut self, out: &mut [u8], filled: &mut usize) -> Result<(), Damage> {
        let state = self.state.get_or_insert_with(|| Decompress::new(self.is_wrapped));
        while *filled < out.len() && !self.has_ended {
            let (taken, given) = (state.total_in(), state.total_out());
            let rest = &self.bytes[taken as usize..];
            let status = state.decompress(rest, &mut out[*filled..], FlushDecompress::None);
            *filled += (state.total_out() - given) as usize;
            self.has_ended = status.map_err(|error| error.to_string())? == Status::StreamEnd;
            if (taken, given) == (state.total_in(), state.total_out()) {
                break;
            }
        }
        Ok(())
    }

    fn fill_whole(&mut self, out: &mut [u8]) -> bool {
        let mut decompressor = libdeflater::Decompressor::new();
        let written = if self.is_wrapped {
            decompressor.zlib_decompress(self.bytes, out)
        } else {
            decompressor.deflate_decompress(self.bytes, out)
        };
        self.has_ended = written.is_ok_and(|len| len == out.len());
        self.has_ended
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }
}
