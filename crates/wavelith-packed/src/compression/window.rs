//! A buffer that slides over decompressed bytes, so that memory follows the rows and not the frame.

use std::ops::Range;

use wavelith_core::{Result, memory};

use super::{Source, within};

/// The bytes that are decompressed at a time. Most tiles fit, which is the decompressors' fastest case.
const BAND: u64 = 1 << 20;

pub struct Window<'a> {
    source: Box<dyn Source + 'a>,
    buffer: Vec<u8>,
    /// The bytes that the buffer stands for.
    held: Range<u64>,
    /// How many of them the source could give.
    valid: usize,
}

impl<'a> Window<'a> {
    pub fn new(source: Box<dyn Source + 'a>) -> Self {
        Self { source, buffer: Vec::new(), held: 0..0, valid: 0 }
    }

    /// For reading past the buffer.
    pub fn source(&mut self) -> &mut dyn Source {
        &mut *self.source
    }

    /// See [`Reader::get`](super::Reader::get).
    pub fn get(&mut self, range: Range<u64>, limit: u64) -> Result<&[u8]> {
        if range.end > self.held.end {
            self.slide(range.start..range.end.max(limit.min(range.start + BAND)))?;
        }
        Ok(within(&self.buffer[..self.valid], range.start - self.held.start..range.end - self.held.start))
    }

    fn slide(&mut self, to: Range<u64>) -> Result<()> {
        let len = (to.end - to.start) as usize;
        let kept = self.held.end.saturating_sub(to.start) as usize;
        let dropped = (self.held.end - self.held.start) as usize - kept;
        let kept_valid = self.valid.saturating_sub(dropped);
        self.buffer.copy_within(dropped..dropped + kept_valid, 0);
        if let Some(more) = len.checked_sub(self.buffer.len()) {
            memory::reserve(&mut self.buffer, more)?;
            self.buffer.resize(len, 0);
        }
        self.valid = kept_valid;
        if kept_valid == kept {
            self.valid += self.source.read(to.start + kept as u64, &mut self.buffer[kept..len]);
        }
        self.held = to;
        Ok(())
    }
}
