//! URLs, file objects that are read on demand, and reads that Ctrl-C can end.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyType};
use wavelith::{ImageFile, Result, StorageOptions};

use crate::errors::OrRaise;

/// A path, or a URL with its options.
pub struct Location {
    pub path: PathBuf,
    pub storage: StorageOptions,
}

impl Location {
    pub fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        static URL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let (py, path) = (object.py(), object.extract::<PathBuf>()?);
        let mut options: Vec<(String, String)> = Vec::new();
        if wavelith::is_url(&path) && object.is_instance(URL.import(py, "wavelith._sources", "Url")?)? {
            options = object.getattr(intern!(py, "options"))?.extract()?;
        }
        Ok(Self { path, storage: options.into_iter().collect() })
    }
}

#[pyfunction]
pub fn is_url(path: PathBuf) -> bool {
    wavelith::is_url(&path)
}

#[pyfunction]
pub fn redacted(path: PathBuf) -> std::ffi::OsString {
    wavelith::redacted(&path).as_os_str().to_owned()
}

/// Runs work that may wait for the network without the GIL, and Python's signal handlers while it waits.
pub fn reading<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let (caller, signal) = (thread::current().id(), Arc::new(OnceLock::new()));
    let raised = signal.clone();
    let watch = move || {
        if thread::current().id() == caller
            && raised.get().is_none()
            && let Err(error) = Python::attach(|py| py.check_signals())
        {
            raised.get_or_init(|| error);
        }
        raised.get().is_some()
    };
    let result = py.detach(|| wavelith::interruptibly(Arc::new(watch), work));
    signal.get().map_or_else(|| result.or_raise(py), |error| Err(error.clone_ref(py)))
}

/// Opens a `wavelith._sources.LazyFile`, or gives `None` for any other object.
pub fn open_lazily(object: &Bound<'_, PyAny>) -> PyResult<Option<ImageFile>> {
    static LAZY_FILE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = object.py();
    if !object.is_instance(LAZY_FILE.import(py, "wavelith._sources", "LazyFile")?)? {
        return Ok(None);
    }
    let (len, file) = (object.getattr("length")?.extract()?, object.clone().unbind());
    let read = move |offset, out: &mut [u8]| Python::attach(|py| read_at(file.bind(py), offset, out));
    reading(py, || ImageFile::from_reader(len, read)).map(Some)
}

fn read_at(file: &Bound<'_, PyAny>, offset: u64, out: &mut [u8]) -> io::Result<()> {
    let py = file.py();
    let bytes = file.call_method1(intern!(py, "read_at"), (offset, out.len()));
    let bytes =
        bytes.and_then(|bytes| Ok(bytes.cast_into::<PyBytes>()?)).map_err(|error| io_error(py, error))?;
    let shrunk =
        || io::Error::new(io::ErrorKind::UnexpectedEof, "the file object has shrunk since it was opened");
    out.copy_from_slice(bytes.as_bytes().get(..out.len()).ok_or_else(shrunk)?);
    Ok(())
}

fn io_error(py: Python<'_>, error: PyErr) -> io::Error {
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        // The decoder's error cannot carry it, so it is raised again as soon as Python code runs.
        let _ = py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main"));
        return io::Error::other("the call was interrupted");
    }
    let errno = error.value(py).getattr("errno").and_then(|errno| errno.extract());
    errno.map_or_else(|_| error.into(), io::Error::from_raw_os_error)
}
