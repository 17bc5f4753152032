//! Bytes in memory.

use wavelith_core::Result;

use super::{ReadAt, Source, Store, shrunk};

struct Owned<T>(T);

impl<T: AsRef<[u8]> + Send + Sync> ReadAt for Owned<T> {
    fn len(&self) -> u64 {
        self.0.as_ref().len() as u64
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        copy(self.0.as_ref(), offset, out)
    }
}

pub(super) fn copy(bytes: &[u8], offset: u64, out: &mut [u8]) -> Result<()> {
    out.copy_from_slice(bytes.get(offset as usize..offset as usize + out.len()).ok_or_else(shrunk)?);
    Ok(())
}

impl<'a> Source<'a> {
    /// Bytes that reads borrow from.
    pub fn borrowed(bytes: &'a [u8]) -> Self {
        Self { store: Store::Borrowed(bytes), len: bytes.len() as u64 }
    }

    /// Bytes that reads copy from.
    pub fn owned(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::new(Owned(bytes))
    }
}
