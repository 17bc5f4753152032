//! The bytes of a file, on disk or in memory, read by position.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use wavelith_core::{Error, Result, ensure, error, memory};

enum Store<'a> {
    File { file: File, start: u64 },
    Borrowed(&'a [u8]),
    Owned(Box<dyn AsRef<[u8]> + Send + Sync>),
}

/// A file, a part of one, or bytes in memory.
pub struct Source<'a> {
    store: Store<'a>,
    len: u64,
}

impl<'a> Source<'a> {
    /// Opens a file. A pipe has no positions, so it is read to its end.
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        // Reading a folder fails with the system's own error.
        if is_pipe(&metadata) || metadata.is_dir() {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            return Ok(Self::owned(bytes));
        }
        Ok(Self { store: Store::File { file, start: 0 }, len: metadata.len() })
    }

    /// Opens the `len` bytes from `start` of a file.
    pub fn open_range(path: &Path, start: u64, len: u64) -> Result<Self> {
        let whole = Self::open(path)?;
        whole.check(start, len)?;
        match whole.store {
            Store::File { file, .. } => Ok(Self { store: Store::File { file, start }, len }),
            _ => Ok(Self::owned(whole.read(start, len)?.into_owned())),
        }
    }

    /// Bytes that reads borrow from.
    pub fn borrowed(bytes: &'a [u8]) -> Self {
        Self { store: Store::Borrowed(bytes), len: bytes.len() as u64 }
    }

    /// Bytes that reads copy from.
    pub fn owned(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { len: bytes.as_ref().len() as u64, store: Store::Owned(Box::new(bytes)) }
    }

    /// The length at the time of opening.
    pub fn byte_len(&self) -> u64 {
        self.len
    }

    /// Fails unless the range lies in the source.
    pub(crate) fn check(&self, offset: u64, len: u64) -> Result<()> {
        ensure!(
            offset.checked_add(len).is_some_and(|end| end <= self.len),
            Truncated,
            "the file is truncated: {len} bytes are needed at offset {offset}, but it ends at {}",
            self.len
        );
        Ok(())
    }

    /// Exactly `len` bytes from `offset`.
    pub fn read(&self, offset: u64, len: u64) -> Result<Cow<'a, [u8]>> {
        self.check(offset, len)?;
        let len = usize::try_from(len).map_err(|_| error!(OutOfMemory, "cannot address {len} bytes"))?;
        if let Store::Borrowed(bytes) = self.store {
            return Ok(Cow::Borrowed(&bytes[offset as usize..][..len]));
        }
        let mut bytes = memory::zeroed(len)?;
        self.read_into(offset, &mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    /// As many of the `len` bytes from `offset` as there are.
    pub fn read_up_to(&self, offset: u64, len: u64) -> Result<Cow<'a, [u8]>> {
        let offset = offset.min(self.len);
        self.read(offset, len.min(self.len - offset))
    }

    /// Fills `out` from `offset`.
    pub(crate) fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.check(offset, out.len() as u64)?;
        let shrunk = || error!(Truncated, "the file has shrunk since it was opened");
        let bytes = match &self.store {
            Store::File { file, start } => {
                return read_exact_at(file, out, start + offset).map_err(|error| match error.kind() {
                    io::ErrorKind::UnexpectedEof => shrunk(),
                    _ => Error::from(error),
                });
            }
            Store::Borrowed(bytes) => bytes,
            Store::Owned(bytes) => (**bytes).as_ref(),
        };
        out.copy_from_slice(bytes.get(offset as usize..offset as usize + out.len()).ok_or_else(shrunk)?);
        Ok(())
    }
}

impl std::fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Source({} bytes)", self.len)
    }
}

#[cfg(unix)]
fn is_pipe(metadata: &std::fs::Metadata) -> bool {
    std::os::unix::fs::FileTypeExt::is_fifo(&metadata.file_type())
}

#[cfg(unix)]
fn read_exact_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(windows)]
fn is_pipe(_: &std::fs::Metadata) -> bool {
    false
}

#[cfg(windows)]
fn read_exact_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < out.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut out[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}
