//! DLPack's Python side: tensors in capsules, and streams as numbers.
#![allow(unsafe_code, reason = "the protocol passes raw pointers")]

use std::ffi::CStr;
use std::ptr::NonNull;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use wavelith::cuda::dlpack::{self, DLManagedTensor, DLManagedTensorVersioned, DataType, Owned, Tensor};
use wavelith::cuda::{CudaContext, Stream};
use wavelith::{SampleType, bf16};

use crate::errors::OrRaise;

/// One of the two structures, with the names of its capsule before and after a consumer takes it.
pub trait Named: dlpack::Managed {
    const FRESH: &CStr;
    const USED: &CStr;
}

impl Named for DLManagedTensor {
    const FRESH: &CStr = c"dltensor";
    const USED: &CStr = c"used_dltensor";
}

impl Named for DLManagedTensorVersioned {
    const FRESH: &CStr = c"dltensor_versioned";
    const USED: &CStr = c"used_dltensor_versioned";
}

fn is_versioned(capsule: &Bound<'_, PyCapsule>) -> bool {
    capsule.is_valid_checked(Some(DLManagedTensorVersioned::FRESH))
}

pub fn data_type(sample: SampleType) -> DataType {
    let like = match sample {
        SampleType::BF16 => DataType::of::<bf16>(),
        _ if sample.is_float() => DataType::of::<f32>(),
        _ if sample.is_signed() => DataType::of::<i32>(),
        _ => DataType::of::<u32>(),
    };
    DataType { bits: 8 * sample.size() as u8, ..like }
}

/// Borrows the stream that the protocol calls `number`. Drop it on this thread, before other threads
/// use the buffers that it touched: it may be this thread's own.
pub fn stream(context: &CudaContext, number: Option<i64>) -> wavelith::cuda::Result<Option<Stream>> {
    // SAFETY: the number comes from a stream object that the caller holds for the length of the call.
    unsafe { dlpack::protocol_stream(context, number) }
}

unsafe extern "C" fn delete_unless_taken<M: Named>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule that `wrap` made. While it has its first name it owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::FRESH.as_ptr()) != 0 {
            let managed = NonNull::new(ffi::PyCapsule_GetPointer(capsule, M::FRESH.as_ptr()));
            drop(managed.map(|managed| Owned::<M>::from_raw(managed.cast())));
        }
    }
}

pub fn wrap<M: Named>(py: Python<'_>, owned: Owned<M>) -> PyResult<Bound<'_, PyCapsule>> {
    let managed = owned.into_raw().cast();
    // SAFETY: the tensor is valid until the destructor or a consumer deletes it.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(py, managed, M::FRESH, Some(delete_unless_taken::<M>))
    }
}

fn take<M: Named>(capsule: &Bound<'_, PyCapsule>) -> PyResult<Owned<M>> {
    let managed = capsule.pointer_checked(Some(M::FRESH))?;
    // SAFETY: the capsule is valid, and the name is static.
    if unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED.as_ptr()) } != 0 {
        return Err(PyErr::fetch(capsule.py()));
    }
    // SAFETY: renaming the capsule made the tensor ours.
    Ok(unsafe { Owned::from_raw(managed.cast()) })
}

/// Takes the tensor from a capsule that `__dlpack__(stream=number)` returned.
pub fn import(capsule: &Bound<'_, PyCapsule>, context: &CudaContext, number: i64) -> PyResult<Tensor> {
    let stream = stream(context, Some(number)).or_raise(capsule.py())?;
    let stream = stream.unwrap_or_else(|| context.default_stream());
    // SAFETY: the producer was told the stream, and the caller of `out=` leaves the tensor alone until
    // the decoding is complete.
    let tensor = unsafe {
        if is_versioned(capsule) {
            Tensor::import(take::<DLManagedTensorVersioned>(capsule)?, &stream)
        } else {
            Tensor::import(take::<DLManagedTensor>(capsule)?, &stream)
        }
    };
    tensor.or_raise(capsule.py())
}

/// Relabels the 16-bit integers in a capsule from NumPy, which has no bfloat16 to export.
#[pyfunction]
pub fn as_bfloat16<'py>(capsule: &Bound<'py, PyCapsule>) -> PyResult<Bound<'py, PyCapsule>> {
    fn relabel<'py, M: Named>(capsule: &Bound<'py, PyCapsule>) -> PyResult<Bound<'py, PyCapsule>> {
        let py = capsule.py();
        wrap(py, take::<M>(capsule)?.with_data_type(DataType::of::<bf16>()).or_raise(py)?)
    }
    if is_versioned(capsule) {
        relabel::<DLManagedTensorVersioned>(capsule)
    } else {
        relabel::<DLManagedTensor>(capsule)
    }
}

/// Sets the flag that says that a capsule's tensor is a copy, if its structure has flags.
#[pyfunction]
pub fn as_copy<'py>(capsule: &Bound<'py, PyCapsule>) -> PyResult<Bound<'py, PyCapsule>> {
    if is_versioned(capsule) {
        wrap(capsule.py(), take::<DLManagedTensorVersioned>(capsule)?.marked_as_copy())
    } else {
        Ok(capsule.clone())
    }
}

/// Blocks until the work on a device's legacy stream has finished.
#[pyfunction]
pub fn wait_for_legacy_stream(py: Python<'_>, ordinal: u32) -> PyResult<()> {
    let wait = || {
        stream(&CudaContext::retain_primary(ordinal)?, None)?.map_or(Ok(()), |stream| stream.synchronize())
    };
    py.detach(wait).or_raise(py)
}
