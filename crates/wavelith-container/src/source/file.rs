//! Files on disk. Reads are positioned, so threads and forked children share one descriptor.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use wavelith_core::{Error, Result, memory};

use super::descriptors::{self, Handle};
use super::{ReadAt, Source, StorageOptions, is_url, no_sibling, shrunk};

/// Reading this much costs little more than a system call that reads only a signature.
const MAX_TAKEN_BYTES: u64 = 64 << 10;

struct OnDisk(Arc<Handle>);

impl ReadAt for OnDisk {
    fn len(&self) -> u64 {
        self.0.first.len()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.0.with_file(|file| {
            read_exact_at(file, out, offset).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => shrunk(),
                _ => Error::from(error),
            })
        })
    }

    fn sibling(&self, name: &str) -> Result<Source<'static>> {
        let path = self.0.path.with_file_name(name);
        // Opening a pipe would wait for its writer.
        if !path.is_file() {
            return Err(no_sibling());
        }
        Source::on_disk(&path)
    }
}

/// What [`Source::open_or_take`] gives.
#[derive(Debug)]
pub enum Opening {
    /// All bytes of a file, which is closed again.
    Taken(Vec<u8>),
    /// Any other file.
    Source(Source<'static>),
}

impl Source<'_> {
    /// Like [`Self::open`], but a small local file is read at once, and given as it is if `takes` its bytes.
    pub fn open_or_take(
        path: &Path,
        options: &StorageOptions,
        takes: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Opening> {
        if is_url(path) {
            return Source::open(path, options).map(Opening::Source);
        }
        let (file, metadata) = open(path)?;
        if metadata.is_file() && metadata.len() <= MAX_TAKEN_BYTES {
            let mut bytes = Vec::new();
            memory::reserve(&mut bytes, metadata.len() as usize)?;
            (&file).take(metadata.len()).read_to_end(&mut bytes)?;
            if takes(&bytes) {
                return Ok(Opening::Taken(bytes));
            }
        }
        Source::of_file(path, file, metadata).map(Opening::Source)
    }

    pub(super) fn on_disk(path: &Path) -> Result<Self> {
        open(path).and_then(|(file, metadata)| Self::of_file(path, file, metadata))
    }

    /// A pipe has no positions, so it is read to its end.
    fn of_file(path: &Path, mut file: File, metadata: Metadata) -> Result<Self> {
        // Reading a folder fails with the system's own error.
        if is_pipe(&metadata) || metadata.is_dir() {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            return Ok(Self::owned(bytes));
        }
        Ok(Self::new(OnDisk(Handle::new(path, file, metadata))))
    }
}

fn open(path: &Path) -> Result<(File, Metadata)> {
    let file = descriptors::open(path)?;
    let metadata = file.metadata()?;
    crate::formats::check_extension(path).map(|()| (file, metadata))
}

#[cfg(unix)]
fn is_pipe(metadata: &Metadata) -> bool {
    std::os::unix::fs::FileTypeExt::is_fifo(&metadata.file_type())
}

#[cfg(unix)]
fn read_exact_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(windows)]
fn is_pipe(_: &Metadata) -> bool {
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
