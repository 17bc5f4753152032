//! The decoder's errors as Python exceptions.

use pyo3::prelude::*;
use wavelith::cuda::CudaError;
use wavelith::{Error, ErrorKind};

/// An instance of the subclass of `wavelith.DecodeError` that suits the error.
pub fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let kind = match error.kind() {
        ErrorKind::UnknownFormat => "unknown_format",
        ErrorKind::Truncated => "truncated",
        ErrorKind::Corrupt => "corrupt",
        ErrorKind::Unsupported => "unsupported",
        ErrorKind::LimitExceeded => "limit_exceeded",
        ErrorKind::InvalidArgument => "invalid_argument",
        ErrorKind::OutOfMemory => "out_of_memory",
        ErrorKind::Io => "io",
        ErrorKind::Device => "device",
        _ => "other",
    };
    py.import("wavelith._errors")?.call_method1("error_of", (error.to_string(), kind))
}

/// Lets `?` raise the errors of the decoder and the runtime.
pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error).map_or_else(|failure| failure, PyErr::from_value))
    }
}

impl<T> OrRaise<T> for Result<T, CudaError> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(wavelith_gpu::device_error).or_raise(py)
    }
}
