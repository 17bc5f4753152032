//! The bytes of Python objects, without a copy.
#![allow(unsafe_code, reason = "the buffer protocol lends raw memory")]

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Contiguous memory, which its object cannot free or resize while this lives.
///
/// Python has no way to lock the contents. As with NumPy's functions, the caller is told not to
/// change them from another thread during a call.
pub struct Buffer(PyUntypedBuffer);

impl Buffer {
    pub fn new(buffer: PyUntypedBuffer) -> PyResult<Self> {
        if !buffer.is_c_contiguous() {
            return Err(PyValueError::new_err("the buffer must be C-contiguous"));
        }
        Ok(Self(buffer))
    }

    pub fn writable(object: &Bound<'_, PyAny>) -> PyResult<WritableBuffer> {
        let buffer = Self::new(PyUntypedBuffer::get(object)?)?;
        if buffer.0.readonly() {
            return Err(PyValueError::new_err("the buffer must be writable"));
        }
        Ok(WritableBuffer(buffer))
    }

    /// An empty buffer's pointer may be null, which a slice's may not.
    fn bytes(&self) -> *mut [u8] {
        let len = self.0.len_bytes();
        let start = if len == 0 { std::ptr::dangling_mut() } else { self.0.buf_ptr().cast() };
        std::ptr::slice_from_raw_parts_mut(start, len)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes are contiguous, and valid until the buffer is released.
        unsafe { &*self.bytes() }
    }
}

/// A [`Buffer`] that its object allows to be written.
pub struct WritableBuffer(Buffer);

impl AsMut<[u8]> for WritableBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are contiguous, writable, and valid until the buffer is released.
        unsafe { &mut *self.0.bytes() }
    }
}
