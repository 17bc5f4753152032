//! Deflate (RFC 1951), bare or in zlib's wrapper (RFC 1950).

use flate2::{Decompress, FlushDecompress, Status};

use super::stream::{Damage, Decompressor};

pub struct Deflate<'a> {
    bytes: &'a [u8],
    state: Decompress,
    has_ended: bool,
}

impl<'a> Deflate<'a> {
    pub fn zlib(bytes: &'a [u8]) -> Self {
        Self { bytes, state: Decompress::new(true), has_ended: false }
    }

    pub fn bare(bytes: &'a [u8]) -> Self {
        Self { bytes, state: Decompress::new(false), has_ended: false }
    }
}

impl Decompressor for Deflate<'_> {
    const HAS_CHECKSUM: bool = true;

    fn fill(&mut self, out: &mut [u8], filled: &mut usize) -> Result<(), Damage> {
        while *filled < out.len() && !self.has_ended {
            let (taken, given) = (self.state.total_in(), self.state.total_out());
            let rest = &self.bytes[taken as usize..];
            let status = self.state.decompress(rest, &mut out[*filled..], FlushDecompress::None);
            *filled += (self.state.total_out() - given) as usize;
            self.has_ended = status.map_err(|error| error.to_string())? == Status::StreamEnd;
            if (taken, given) == (self.state.total_in(), self.state.total_out()) {
                break;
            }
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }
}
