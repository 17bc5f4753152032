//! PackBits (TIFF 6.0, section 9), which DICOM's RLE uses too.
//!
//! A header `n` below 128 is followed by `n + 1` bytes, and one above by a byte to repeat `257 - n` times.

use super::stream::{Damage, Decompressor};

/// The longest run.
const LONGEST: usize = 128;
/// Most runs are short, and writing a fixed number of bytes is faster than writing just enough.
const SHORT: usize = 32;

pub struct PackBits<'a> {
    rest: &'a [u8],
    /// What is left of the current run.
    left: usize,
    /// Whether that run repeats the first byte of `rest`.
    repeats: bool,
}

impl<'a> PackBits<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, left: 0, repeats: false }
    }

    /// Writes whole runs for as long as the longest would fit, and returns their bytes.
    fn whole_runs(&mut self, out: &mut [u8]) -> usize {
        let (mut rest, mut filled) = (self.rest, 0);
        while let Some([header, from @ ..]) = rest.first_chunk::<{ LONGEST + 1 }>()
            && let Some(to) = out[filled..].first_chunk_mut::<LONGEST>()
        {
            let header = usize::from(*header);
            if header < 128 {
                to[..SHORT].copy_from_slice(&from[..SHORT]);
                if header >= SHORT {
                    to[SHORT..].copy_from_slice(&from[SHORT..]);
                }
                filled += header + 1;
                rest = &rest[header + 2..];
            } else if header > 128 {
                to[..SHORT].fill(from[0]);
                if 257 - header > SHORT {
                    to[SHORT..].fill(from[0]);
                }
                filled += 257 - header;
                rest = &rest[2..];
            } else {
                rest = &rest[1..];
            }
        }
        self.rest = rest;
        filled
    }
}

impl Decompressor for PackBits<'_> {
    fn fill(&mut self, out: &mut [u8], filled: &mut usize) -> Result<(), Damage> {
        while *filled < out.len() && !self.rest.is_empty() {
            if self.left == 0 {
                *filled += self.whole_runs(&mut out[*filled..]);
                let Some(&header) = self.rest.split_off_first() else { break };
                self.repeats = header > 128;
                self.left = match usize::from(header) {
                    header @ ..128 => header + 1,
                    128 => 0,
                    header => 257 - header,
                };
                continue;
            }
            let to = &mut out[*filled..];
            let mut len = self.left.min(to.len());
            if self.repeats {
                to[..len].fill(self.rest[0]);
                self.rest = &self.rest[usize::from(len == self.left)..];
            } else {
                len = len.min(self.rest.len());
                to[..len].copy_from_slice(&self.rest[..len]);
                self.rest = &self.rest[len..];
            }
            self.left -= len;
            *filled += len;
        }
        Ok(())
    }

    /// There is no mark, and writers pad with zeros.
    fn has_ended(&self) -> bool {
        self.left == 0 && self.rest.iter().all(|&byte| byte == 0)
    }
}
