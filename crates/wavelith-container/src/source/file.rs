//! Files on disk. Reads are positioned, so threads and forked children share one descriptor.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use wavelith_core::{Error, Result};

use super::descriptors::{self, Handle};
use super::{ReadAt, Source, no_sibling, shrunk};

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

impl Source<'_> {
    /// Opens a file. A pipe has no positions, so it is read to its end.
    pub(super) fn on_disk(path: &Path) -> Result<Self> {
        let mut file = descriptors::open(path)?;
        let metadata = file.metadata()?;
        crate::formats::check_extension(path)?;
        // Reading a folder fails with the system's own error.
        if is_pipe(&metadata) || metadata.is_dir() {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            return Ok(Self::owned(bytes));
        }
        Ok(Self::new(OnDisk(Handle::new(path, file, metadata))))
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
