//! Decoded samples, as bytes that Python can wrap.
#![allow(unsafe_code, reason = "the buffer protocol lends raw memory")]

use std::any::Any;
use std::ffi::c_int;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use wavelith::cuda::dlpack::{DLManagedTensor, DLManagedTensorVersioned, Owned, Tensor};
use wavelith::cuda::{self, CudaDeviceBuffer};

use crate::buffer::Buffer;
use crate::capsule::{self, Named};
use crate::errors::OrRaise;
use crate::options::sample_type;

/// Writable bytes for `numpy.frombuffer`.
#[pyclass(frozen, module = "wavelith._native")]
pub struct HostMemory {
    address: usize,
    len: usize,
    _owner: Box<dyn Any + Send + Sync>,
}

impl HostMemory {
    /// `bytes` gives memory that `owner` keeps on the heap.
    pub fn new<T: Any + Send + Sync>(owner: T, bytes: fn(&mut T) -> &mut [u8]) -> Self {
        let mut owner = Box::new(owner);
        let bytes = bytes(&mut owner);
        Self { address: bytes.as_mut_ptr().expose_provenance(), len: bytes.len(), _owner: owner }
    }
}

#[pymethods]
impl HostMemory {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let (start, len) = (std::ptr::with_exposed_provenance_mut(this.get().address), this.get().len);
        // SAFETY: the view holds a reference to this object, and Rust never touches the bytes again.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len as isize, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// Bytes on a GPU. All use of them is ordered after the decoding.
#[pyclass(frozen, module = "wavelith._native")]
pub struct DeviceMemory(pub CudaDeviceBuffer);

fn export<M: Named>(tensor: &Tensor, stream: Option<i64>) -> cuda::Result<Owned<M>> {
    match capsule::stream(tensor.buffer().context(), stream) {
        Err(cuda::CudaError::Capturing { .. }) => tensor.export_finished(),
        stream => tensor.export(stream?.as_ref()),
    }
}

#[pymethods]
impl DeviceMemory {
    #[getter]
    fn address(&self) -> u64 {
        self.0.device_ptr()
    }

    #[getter]
    fn ordinal(&self) -> u32 {
        self.0.context().device().ordinal()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.len()
    }

    fn download(&self, py: Python<'_>, out: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut out = Buffer::writable(out)?;
        py.detach(|| self.0.copy_to_host(out.as_mut())).or_raise(py)
    }

    fn slice(&self, py: Python<'_>, start: usize, stop: usize) -> PyResult<Self> {
        self.0.slice(start..stop).map(Self).or_raise(py)
    }

    fn copy(&self, py: Python<'_>) -> PyResult<Self> {
        let copy = || {
            let stream = self.0.context().default_stream();
            let copy = stream.allocate(self.0.len())?;
            stream.copy(&copy, &self.0).map(|()| Self(copy))
        };
        py.detach(copy).or_raise(py)
    }

    /// Strides count bytes.
    fn capsule<'py>(
        &self,
        py: Python<'py>,
        dtype: &str,
        shape: Vec<usize>,
        strides: Vec<usize>,
        stream: Option<i64>,
        versioned: bool,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let sample = sample_type(dtype)?;
        let strides: Vec<_> = strides.iter().map(|stride| stride / sample.size()).collect();
        let tensor =
            Tensor::with_strides(&self.0, capsule::data_type(sample), &shape, &strides).or_raise(py)?;
        if versioned {
            capsule::wrap(py, py.detach(|| export::<DLManagedTensorVersioned>(&tensor, stream)).or_raise(py)?)
        } else {
            capsule::wrap(py, py.detach(|| export::<DLManagedTensor>(&tensor, stream)).or_raise(py)?)
        }
    }
}
