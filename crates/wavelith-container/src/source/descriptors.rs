//! The bounded cache of descriptors, so that any number of files can be open.
//!
//! Each file keeps its own descriptor, so reads share nothing. A ring lists the files that have one, and
//! a hand goes round it and closes those that were not read since it last came by.
//!
//! No lock is ever waited for, since a fork may have copied it while it was held.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, RwLock, Weak};

use wavelith_core::{Error, Result, ensure};

/// The places that are in use while few files are open, whatever the process's limit is.
const MIN_PLACES: usize = 32;
const MAX_PLACES: usize = 8192;

static RING: [Mutex<Option<Weak<Handle>>>; MAX_PLACES] = [const { Mutex::new(None) }; MAX_PLACES];
static HAND: AtomicUsize = AtomicUsize::new(0);
/// The number of [`Descriptor`]s.
static HELD: AtomicUsize = AtomicUsize::new(0);

struct Descriptor(File);

impl Descriptor {
    fn new(file: File) -> Self {
        HELD.fetch_add(1, Relaxed);
        Self(file)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}

/// A file that is opened again when it is read after its descriptor was closed.
pub(super) struct Handle {
    /// Absolute, unless the working folder was gone.
    pub path: PathBuf,
    /// The file's state when it was first opened.
    pub first: Metadata,
    descriptor: RwLock<Option<Descriptor>>,
    was_read: AtomicBool,
}

impl Handle {
    pub fn new(path: &Path, file: File, first: Metadata) -> Arc<Self> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let descriptor = RwLock::new(Some(Descriptor::new(file)));
        let handle = Arc::new(Self { path, first, descriptor, was_read: true.into() });
        handle.join_ring();
        handle
    }

    /// Calls `read` with the open file.
    pub fn with_file(self: &Arc<Self>, read: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        if !self.was_read.load(Relaxed) {
            self.was_read.store(true, Relaxed);
        }
        if let Ok(Some(descriptor)) = self.descriptor.try_read().as_deref() {
            return read(&descriptor.0);
        }
        let file = open(&self.path).map_err(|error| Error::from(error).context("cannot open it again"))?;
        ensure!(self.is_unchanged(&file.metadata()?), Io, "the file has changed since it was opened");
        read(&file)?;
        let is_kept = self.descriptor.try_write().is_ok_and(|mut descriptor| {
            descriptor.is_none() && descriptor.replace(Descriptor::new(file)).is_none()
        });
        if is_kept {
            self.join_ring();
        }
        Ok(())
    }

    fn is_unchanged(&self, now: &Metadata) -> bool {
        let first = &self.first;
        is_same_file(first, now) && first.len() == now.len() && first.modified().ok() == now.modified().ok()
    }

    /// Takes a free place or, if few are free, that of a file which was not read lately.
    fn join_ring(self: &Arc<Self>) {
        let held = HELD.load(Relaxed);
        let is_crowded = |places: usize| held > places / 4 * 3;
        let places = if is_crowded(MIN_PLACES) { allowed_places() } else { MIN_PLACES };
        // The third round no longer spares the files that are being read.
        for step in 0..3 * places {
            let Ok(mut place) = RING[HAND.fetch_add(1, Relaxed) % places].try_lock() else { continue };
            let makes_way = |other: Arc<Self>| {
                is_crowded(places)
                    && (!other.was_read.swap(false, Relaxed) || step >= 2 * places)
                    && other.leave()
            };
            if place.as_ref().and_then(Weak::upgrade).is_none_or(makes_way) {
                *place = Some(Arc::downgrade(self));
                return;
            }
        }
    }

    /// Gives up its place, unless a read is under way. The descriptor is closed if the path still leads
    /// to the file, so one that was deleted or moved stays readable.
    fn leave(&self) -> bool {
        let can_return = self.path.metadata().is_ok_and(|now| is_same_file(&self.first, &now));
        !can_return || self.descriptor.try_write().map(|mut descriptor| *descriptor = None).is_ok()
    }
}

/// Opens a file. If the process has no descriptor left, the cache gives up its own.
pub(super) fn open(path: &Path) -> io::Result<File> {
    loop {
        match File::open(path) {
            Err(error) if lacks_descriptors(&error) && close_all() => {}
            opened => return opened,
        }
    }
}

/// Empties the ring. Returns whether any file left it.
fn close_all() -> bool {
    let places = RING.iter().filter_map(|place| place.try_lock().ok());
    let leaves = |handle: &mut Weak<Handle>| handle.upgrade().is_some_and(|handle| handle.leave());
    places.filter_map(|mut place| place.take_if(leaves)).count() > 0
}

/// Half of the process's descriptors.
#[cfg(unix)]
fn allowed_places() -> usize {
    let limit = rlimit::Resource::NOFILE.get_soft().unwrap_or(0);
    (limit / 2).clamp(MIN_PLACES as u64, MAX_PLACES as u64) as usize
}

#[cfg(unix)]
fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Mounted buckets renumber their files, so an equal time of the last change of status counts too.
#[cfg(unix)]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    a.ino() == b.ino() || (a.ctime(), a.ctime_nsec()) == (b.ctime(), b.ctime_nsec())
}

#[cfg(windows)]
fn allowed_places() -> usize {
    MAX_PLACES
}

#[cfg(windows)]
fn lacks_descriptors(_: &io::Error) -> bool {
    false
}

#[cfg(windows)]
fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    a.created().ok() == b.created().ok()
}
