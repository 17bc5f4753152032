//! Keeps a failed read from being taken for damage.
//!
//! Parsers pass over what they cannot read, such as a page or a profile. That is right for a damaged file,
//! but a file that is out of reach for a moment would then seem to lack those parts for good.

use std::cell::RefCell;
use std::sync::OnceLock;

use wavelith_core::{Error, ErrorKind, Result};

use super::with_local;

thread_local! {
    /// Within [`strictly`], the first failed read so far.
    static FAULT: RefCell<Option<Option<Error>>> = const { RefCell::new(None) };
}

/// Runs `work`, and fails if any of its reads on this thread did, whatever it made of that.
pub fn strictly<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    match with_local(&FAULT, None, work) {
        (_, Some(fault)) => Err(noted(fault)),
        (result, None) => result,
    }
}

/// The value in `cell`, which `read` gives at first. Nothing is kept if a read failed.
pub(crate) fn read_once<T>(cell: &OnceLock<T>, read: impl FnOnce() -> T) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = strictly(|| Ok(read()))?;
    Ok(cell.get_or_init(|| value))
}

/// Whether a failure says something about one file, and not about the machine or the network.
pub(crate) fn is_fault_of_file(error: &Error) -> bool {
    match error.raw_os_error() {
        Some(code) => [libc::ENOENT, libc::EACCES, libc::EPERM].contains(&code),
        None => !matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Io),
    }
}

/// Notes why bytes that a source holds could not be read.
#[cold]
pub(super) fn noted(error: Error) -> Error {
    FAULT.with_borrow_mut(|fault| {
        if let Some(first @ None) = fault {
            *first = Some(error.clone());
        }
    });
    error
}

/// Fails if the work on this thread is bound to, so that it does not wait out one time-out after another.
pub(super) fn check() -> Result<()> {
    FAULT.with_borrow(|fault| fault.clone().flatten().map_or(Ok(()), Err))
}
