//! Hands buffers to PyTorch, CuPy, JAX and the like, and takes theirs, by [DLPack] and with no copy.
//!
//! Those libraries work in a device's [primary context](CudaContext::retain_primary), so share only
//! its buffers. A Python binding puts the exported pointer in a capsule named `dltensor_versioned`, or
//! `dltensor` for the unversioned form.
//!
//! [DLPack]: https://dmlc.github.io/dlpack/latest/

mod managed;

use std::ptr::{self, NonNull};

pub use self::managed::{
    CUDA_DEVICE_TYPE, DLManagedTensor, DLManagedTensorVersioned, DataType, Managed, Owned,
};
use self::managed::{DLTensor, MANAGED_DEVICE_TYPE, READ_ONLY, VERSION};
use crate::compute::Num;
use crate::context::CudaContext;
use crate::driver::is_forked_child;
use crate::error::{Result, invalid};
use crate::lock;
use crate::memory::Access;
use crate::memory::buffer::{CudaBuffer, CudaDeviceBuffer};
use crate::stream::Stream;

/// The protocol's name for the legacy default stream, whose own handle is null.
const LEGACY_STREAM: usize = 1;

/// An exported tensor's one allocation. The deleter is given the address of its first field.
#[repr(C)]
struct Export<M> {
    managed: M,
    _dimensions: [Vec<i64>; 2],
    buffer: CudaDeviceBuffer,
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    if !managed.is_null() {
        // SAFETY: this deleter is only put in an `Export` that was boxed, and is called once.
        let export = unsafe { Box::from_raw(managed.cast::<Export<M>>()) };
        if !is_forked_child() {
            export.buffer.context().consumers().note(&export.buffer.span);
        }
    }
}

/// A buffer seen as an array of any number of dimensions.
#[derive(Clone, Debug)]
pub struct Tensor {
    buffer: CudaDeviceBuffer,
    data_type: DataType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    read_only: bool,
}

impl Tensor {
    /// A row-major array at the start of `buffer`.
    pub fn new<N: Num>(buffer: &CudaBuffer<N>, shape: &[usize]) -> Result<Self> {
        Self::with_strides(&buffer.cast()?, DataType::of::<N>(), shape, &row_major(shape))
    }

    /// An array of any type and layout at the start of `buffer`. Strides count elements.
    pub fn with_strides(
        buffer: &CudaDeviceBuffer,
        data_type: DataType,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        let bytes = extent(data_type, shape, strides)?;
        if bytes > buffer.len() {
            return invalid(format!(
                "a tensor of shape {shape:?} needs {bytes} bytes, and its buffer has {}",
                buffer.len()
            ));
        }
        Ok(Self {
            buffer: buffer.slice(..bytes)?,
            data_type,
            shape: shape.to_vec(),
            strides: strides.to_vec(),
            read_only: false,
        })
    }

    /// Takes another library's tensor, which is deleted once the buffer and all work on it are gone.
    /// `stream` is the one that the producer was [told about](protocol_number). Managed memory is taken
    /// on any device. Negative strides are refused.
    ///
    /// # Safety
    /// The producer has ordered its work on the memory before `stream`, and starts no conflicting work
    /// while this crate's runs. If the tensor [is read-only](Self::is_read_only), nothing writes it.
    pub unsafe fn import<M: Managed>(owned: Owned<M>, stream: &Stream) -> Result<Self> {
        // SAFETY: an `Owned` is a valid tensor.
        let Some((tensor, flags)) = unsafe { owned.0.as_ref() }.contents() else {
            return invalid(format!("the tensor is not of DLPack version {}", VERSION[0]));
        };
        let device = stream.context().device().ordinal();
        let is_here = (tensor.device_type, tensor.device_id) == (CUDA_DEVICE_TYPE, device as i32);
        if !is_here && tensor.device_type != MANAGED_DEVICE_TYPE {
            let DLTensor { device_type, device_id, .. } = tensor;
            return invalid(format!(
                "the tensor is on device {device_id} of DLPack type {device_type}, not on CUDA device {device}"
            ));
        }
        let sizes = |values: *const i64| -> Result<Vec<usize>> {
            // SAFETY: a valid tensor has `ndim` values in each array that it has.
            let values = (0..tensor.ndim).map(|axis| unsafe { *values.add(axis as usize) });
            values
                .map(|value| {
                    usize::try_from(value).or_else(|_| invalid("the tensor has a negative size or stride"))
                })
                .collect()
        };
        let shape = sizes(tensor.shape)?;
        let strides = if tensor.strides.is_null() { row_major(&shape) } else { sizes(tensor.strides)? };
        let (data_type, address) =
            (tensor.dtype, (tensor.data.expose_provenance() as u64).wrapping_add(tensor.byte_offset));
        // SAFETY: the tensor's memory is valid until its deleter is called, and the caller orders it.
        let buffer =
            unsafe { CudaBuffer::from_raw(stream, address, extent(data_type, &shape, &strides)?, owned) }?;
        Ok(Self { buffer, data_type, shape, strides, read_only: flags & READ_ONLY != 0 })
    }

    /// Lends the memory to another library. Work that it queues on `consumer` runs after all earlier
    /// work on the buffer; with `None` nothing is ordered. The host does not wait.
    ///
    /// Consumers call the deleter while their own work is still queued, on streams that cannot be
    /// known. The deleter therefore notes that the buffer's next use must wait for the whole context,
    /// and makes no driver call unless the memory is then freed. A pool reuses the buffer after a later
    /// export has recorded an event for the whole context. Before CUDA 12.5 that export waits for the
    /// context instead, and does so only once many buffers have gathered.
    ///
    /// Either would ruin another library's graph capture: see [`export_finished`](Self::export_finished).
    pub fn export<M: Managed>(&self, consumer: Option<&Stream>) -> Result<Owned<M>> {
        self.check_exportable::<M>()?;
        self.buffer.context().fence_consumers(&self.buffer.span)?;
        if let Some(consumer) = consumer {
            consumer.order(&[Access::new(&self.buffer.span, !self.read_only)])?;
        }
        Ok(self.lend())
    }

    /// Like [`export`](Self::export), for a consumer that is capturing a graph, whose stream can wait for
    /// nothing outside it. The host waits for this crate's work on the buffer, and no stream is touched.
    pub fn export_finished<M: Managed>(&self) -> Result<Owned<M>> {
        self.check_exportable::<M>()?;
        lock(&self.buffer.span.block().history).wait_without_fence()?;
        self.buffer.context().native().usable()?;
        Ok(self.lend())
    }

    fn check_exportable<M: Managed>(&self) -> Result<()> {
        self.buffer.context().native().usable()?;
        if self.read_only && !M::HAS_FLAGS { invalid("a read-only tensor needs DLPack 1.0") } else { Ok(()) }
    }

    fn lend<M: Managed>(&self) -> Owned<M> {
        let dimensions = [&self.shape, &self.strides]
            .map(|sizes| sizes.iter().map(|&size| size as i64).collect::<Vec<_>>());
        let tensor = DLTensor {
            data: ptr::with_exposed_provenance_mut(if self.buffer.is_empty() {
                0
            } else {
                self.buffer.device_ptr() as usize
            }),
            device_type: CUDA_DEVICE_TYPE,
            device_id: self.buffer.context().device().ordinal() as i32,
            ndim: self.shape.len() as i32,
            dtype: self.data_type,
            shape: dimensions[0].as_ptr(),
            strides: dimensions[1].as_ptr(),
            byte_offset: 0,
        };
        let managed = M::new(tensor, if self.read_only { READ_ONLY } else { 0 }, delete::<M>);
        let export = Box::new(Export { managed, _dimensions: dimensions, buffer: self.buffer.clone() });
        Owned(NonNull::from(Box::leak(export)).cast())
    }

    /// The same tensor, which its consumers are told not to write.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// The memory from the first element to the last.
    pub fn buffer(&self) -> &CudaDeviceBuffer {
        &self.buffer
    }

    /// What one element is.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The elements along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// Whether it is row-major with no gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).zip(row_major(&self.shape));
        self.buffer.is_empty() || axes.all(|((&size, &stride), dense)| size == 1 || stride == dense)
    }

    /// Whether its producer forbids writing it.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }
}

fn row_major(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len())
        .map(|axis| shape[axis..].iter().fold(1, |stride: usize, &size| stride.saturating_mul(size)))
        .collect()
}

/// The bytes from a tensor's first element to the end of its last.
fn extent(data_type: DataType, shape: &[usize], strides: &[usize]) -> Result<usize> {
    let element = data_type.bytes()?;
    let last = || {
        shape
            .iter()
            .zip(strides)
            .try_fold(0usize, |sum, (size, stride)| sum.checked_add((size - 1).checked_mul(*stride)?))
    };
    let bytes = if shape.contains(&0) {
        Some(0)
    } else {
        last().and_then(|last| last.checked_add(1)?.checked_mul(element))
    };
    match bytes {
        Some(bytes)
            if shape.len() == strides.len()
                && shape.iter().chain(strides).all(|&size| i64::try_from(size).is_ok()) =>
        {
            Ok(bytes)
        }
        _ => invalid(format!("no tensor has shape {shape:?} and strides {strides:?}")),
    }
}

/// The stream that Python's `__dlpack__(stream=number)` asks for: `None` or 1 the legacy stream, 2 the
/// thread's own, -1 no ordering at all, and any larger number a `CUstream`. 0 is not allowed. A stream
/// that is under capture gives [`CudaError::Capturing`](crate::CudaError::Capturing).
///
/// # Safety
/// As for [`Stream::from_raw`], until the result is dropped.
pub unsafe fn protocol_stream(context: &CudaContext, number: Option<i64>) -> Result<Option<Stream>> {
    let raw = match number {
        None => LEGACY_STREAM,
        Some(-1) => return Ok(None),
        Some(number @ 1..) => number as usize,
        Some(number) => {
            return invalid(format!("{number} is not a DLPack stream; the legacy default stream is 1"));
        }
    };
    // SAFETY: passed on to the caller.
    unsafe { Stream::from_raw(context, ptr::with_exposed_provenance_mut(raw), ()) }.map(Some)
}

/// The number to pass to a producer's `__dlpack__(stream=...)`, so that it orders its work before `stream`.
pub fn protocol_number(stream: &Stream) -> usize {
    stream.as_raw().expose_provenance().max(LEGACY_STREAM)
}
