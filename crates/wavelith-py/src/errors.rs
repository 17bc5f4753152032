//! The decoder's errors as Python exceptions.

use pyo3::prelude::*;
use wavelith::Error;

/// An instance of the subclass of `wavelith.DecodeError` that suits the error.
pub fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let arguments = (error.message(), error.kind().name(), error.index(), error.raw_os_error());
    py.import("wavelith._errors")?.call_method1("error_of", arguments)
}

/// Lets `?` raise the errors of the decoder and the runtime.
pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error.into()).map_or_else(|failure| failure, PyErr::from_value))
    }
}
