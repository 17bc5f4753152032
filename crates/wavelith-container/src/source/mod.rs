//! The bytes of a file, read by position. Each place where they can be kept implements [`ReadAt`].

mod blocks;
mod descriptors;
mod faults;
mod file;
mod folder;
mod memory;
mod prefetch;
mod process;
mod reader;
#[cfg(feature = "remote")]
mod remote;
mod urls;
mod waiting;

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::LocalKey;

use wavelith_core::{Error, Result, ensure, error};

use self::blocks::Cached;
pub use self::faults::strictly;
pub(crate) use self::faults::{is_fault_of_file, read_once};
pub use self::file::Opening;
pub use self::folder::is_folder;
pub(crate) use self::folder::read_folder;
pub(crate) use self::prefetch::Job;
pub use self::prefetch::{Prefetch, Wanted};
pub use self::urls::{StorageOptions, is_url, redacted};
pub use self::waiting::{Watch, interruptibly};

/// Bytes that any number of threads can copy from at once.
trait ReadAt: Send + Sync {
    /// The length at the time of opening.
    fn len(&self) -> u64;

    /// Fills `out` from `offset`. The range lies within [`len`](Self::len).
    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()>;

    /// What tells a remote object from others that have had its URL. Local bytes have none.
    fn version(&self) -> Option<&str> {
        None
    }

    /// The same bytes, if they are remote and so worth fetching ahead.
    fn remote(&self) -> Option<&Arc<Cached>> {
        None
    }

    /// Opens the file of this name, which has no separators, in the same folder.
    fn sibling(&self, _name: &str) -> Result<Source<'static>> {
        Err(no_folder())
    }
}

fn no_folder() -> Error {
    error!(Unsupported, "the other files of a set are found only when the file is opened by its path")
}

fn no_sibling() -> Error {
    error!(Truncated, "the folder has no such file")
}

fn shrunk() -> Error {
    error!(Truncated, "the file has shrunk since it was opened")
}

#[derive(Clone)]
enum Store<'a> {
    /// Reads borrow from these bytes.
    Borrowed(&'a [u8]),
    /// Reads copy, and count their offsets from `start`.
    Copied { reader: Arc<dyn ReadAt>, start: u64 },
}

/// A file, a part of one, or bytes in memory.
#[derive(Clone)]
pub struct Source<'a> {
    store: Store<'a>,
    len: u64,
}

impl<'a> Source<'a> {
    fn new(reader: impl ReadAt + 'static) -> Self {
        Self { len: reader.len(), store: Store::Copied { reader: Arc::new(reader), start: 0 } }
    }

    /// Opens a file or a URL.
    pub fn open(path: &Path, options: &StorageOptions) -> Result<Self> {
        if !is_url(path) {
            return Self::on_disk(path);
        }
        crate::formats::check_extension(&redacted(path))?;
        prefetch::opened(path)?.map_or_else(|| urls::open(path, options, None), Ok).map(Self::new)
    }

    /// What tells a remote object from others that have had its URL. `None` unless the source is remote.
    pub fn version(&self) -> Option<&str> {
        if let Store::Copied { reader, .. } = &self.store { reader.version() } else { None }
    }

    /// The `len` bytes from `offset`, as a source of their own.
    pub fn part(self, offset: u64, len: u64) -> Result<Self> {
        self.check(offset, len)?;
        let store = match self.store {
            Store::Borrowed(bytes) => Store::Borrowed(&bytes[offset as usize..]),
            Store::Copied { reader, start } => Store::Copied { reader, start: start + offset },
        };
        Ok(Self { store, len })
    }

    /// Opens a file that this one names, which must be in its own folder.
    pub(crate) fn sibling(&self, name: &str) -> Result<Source<'static>> {
        let name = name.strip_prefix("./").unwrap_or(name);
        let is_separator =
            |character| matches!(character, '/' | '\\' | '\0') || (cfg!(windows) && character == ':');
        let is_plain = !matches!(name, "" | "." | "..") && !name.contains(is_separator);
        ensure!(is_plain, Unsupported, "a file may name only files in its own folder");
        match &self.store {
            Store::Copied { reader, start: 0 } => reader
                .sibling(name)
                .map_err(|error| if is_fault_of_file(&error) { error } else { faults::noted(error) }),
            _ => Err(no_folder()),
        }
    }

    /// The length at the time of opening.
    pub fn byte_len(&self) -> u64 {
        self.len
    }

    /// Whether reads borrow, and so cost nothing.
    pub fn is_borrowed(&self) -> bool {
        matches!(self.store, Store::Borrowed(_))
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
        if let Store::Borrowed(bytes) = self.store {
            return Ok(Cow::Borrowed(&bytes[offset as usize..][..len as usize]));
        }
        let mut bytes = buffer(len).map_err(faults::noted)?;
        self.read_into(offset, &mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    /// As many of the `len` bytes from `offset` as there are.
    pub fn read_up_to(&self, offset: u64, len: u64) -> Result<Cow<'a, [u8]>> {
        let offset = offset.min(self.len);
        self.read(offset, len.min(self.len - offset))
    }

    /// Says that ranges within it are about to be read, so that a remote file can fetch them together.
    pub(crate) fn announce(&self, ranges: impl Iterator<Item = Range<u64>>) -> Result<()> {
        let Store::Copied { reader, start } = &self.store else { return Ok(()) };
        let Some(file) = reader.remote() else { return Ok(()) };
        file.announce(ranges.map(|range| start + range.start..start + range.end)).map_err(faults::noted)
    }

    /// Fills `out` from `offset`.
    pub(crate) fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.check(offset, out.len() as u64)?;
        match &self.store {
            Store::Borrowed(bytes) => memory::copy(bytes, offset, out),
            Store::Copied { reader, start } => reader.read_at(start + offset, out).map_err(faults::noted),
        }
    }
}

/// `len` zeros to read into.
pub(crate) fn buffer(len: u64) -> Result<Vec<u8>> {
    let len = usize::try_from(len).map_err(|_| error!(OutOfMemory, "cannot address {len} bytes"))?;
    wavelith_core::memory::zeroed(len)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` with a thread-local variable set to `value`. Also returns what the value has become.
fn with_local<V, T>(
    key: &'static LocalKey<RefCell<Option<V>>>,
    value: V,
    work: impl FnOnce() -> T,
) -> (T, V) {
    /// Puts the outer value back, after a panic too.
    struct Outer<V: 'static>(&'static LocalKey<RefCell<Option<V>>>, Option<V>);
    impl<V> Drop for Outer<V> {
        fn drop(&mut self) {
            self.0.set(self.1.take());
        }
    }
    let _outer = Outer(key, key.replace(Some(value)));
    let result = work();
    (result, key.take().expect("inner work puts the value back"))
}

impl std::fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Source({} bytes)", self.len)
    }
}
