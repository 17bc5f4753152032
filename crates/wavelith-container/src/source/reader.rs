//! Bytes that the caller's own code reads on demand.

use std::io;

use wavelith_core::Result;

use super::blocks::{Cached, Span};
use super::{ReadAt, Source};

struct Reader<F> {
    len: u64,
    read: F,
}

impl<F: Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync> ReadAt for Reader<F> {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        Ok((self.read)(offset, out)?)
    }
}

impl Source<'_> {
    /// `len` bytes, of which `read` fills a buffer from an offset. Small reads go through the block cache.
    pub fn from_reader(
        len: u64,
        read: impl Fn(u64, &mut [u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Cached::new(Reader { len, read }, Span::default()))
    }
}
