//! Hands buffers to PyTorch, CuPy, JAX and the like, and takes theirs, by [DLPack] and with no copy.
//!
//! Those libraries work in a device's [primary context](CudaContext::retain_primary), so share only
//! its buffers. A Python binding puts the exported pointer in a capsule named `dltensor_versioned`, or
//! `dltensor` for the unversioned form.
//!
//! [DLPack]: https://dmlc.github.io/dlpack/latest/

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use crate::compute::Num;
use crate::context::CudaContext;
use crate::driver::is_forked_child;
use crate::error::{Result, invalid};
use crate::lock;
use crate::memory::Access;
use crate::memory::buffer::{CudaBuffer, CudaDeviceBuffer};
use crate::stream::Stream;

/// `kDLCUDA`: the device type of every tensor here, which `__dlpack_device__` reports.
pub const CUDA_DEVICE_TYPE: i32 = 2;

/// `kDLCUDAManaged`, which is imported too.
const MANAGED_DEVICE_TYPE: i32 = 13;

const VERSION: [u32; 2] = [1, 0];
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
/// The protocol's name for the legacy default stream, whose own handle is null.
const LEGACY_STREAM: usize = 1;

/// `DLDataType`: what one element is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DataType {
    /// 0 signed, 1 unsigned, 2 float, 4 bfloat, or another of DLPack's codes.
    pub code: u8,
    /// The bits of one lane.
    pub bits: u8,
    /// 1, unless the element is a vector.
    pub lanes: u16,
}

impl DataType {
    /// The type of `N`.
    pub const fn of<N: Num>() -> Self {
        Self { code: N::DLPACK_CODE, bits: 8 * size_of::<N>() as u8, lanes: 1 }
    }

    fn bytes(self) -> Result<usize> {
        match usize::from(self.bits) * usize::from(self.lanes) {
            bits if bits > 0 && bits.is_multiple_of(8) => Ok(bits / 8),
            bits => invalid(format!("elements of {bits} bits are not supported")),
        }
    }
}

#[derive(Debug)]
#[repr(C)]
struct DLTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// The structure that DLPack 1.0 and later exchange.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensorVersioned {
    version: [u32; 2],
    manager_ctx: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    dl_tensor: DLTensor,
}

/// The structure that DLPack exchanged before 1.0. It cannot say that a tensor is read-only.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensor {
    dl_tensor: DLTensor,
    manager_ctx: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

mod sealed {
    use super::DLTensor;

    #[allow(private_interfaces, reason = "the trait cannot be named outside")]
    pub trait Managed: Sized + 'static {
        const HAS_FLAGS: bool;
        fn new(tensor: DLTensor, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self;
        fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
        /// The tensor and its flags, if they have a layout that is known.
        fn contents(&self) -> Option<(&DLTensor, u64)>;
        /// Only for a structure that has `contents`.
        fn tensor_mut(&mut self) -> &mut DLTensor;
        /// Does nothing to a structure without flags.
        fn add_flags(&mut self, _flags: u64) {}
    }
}

/// Either of DLPack's two managed structures.
pub trait Managed: sealed::Managed {}

impl Managed for DLManagedTensorVersioned {}

#[allow(private_interfaces)]
impl sealed::Managed for DLManagedTensorVersioned {
    const HAS_FLAGS: bool = true;

    fn new(dl_tensor: DLTensor, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { version: VERSION, manager_ctx: ptr::null_mut(), deleter: Some(deleter), flags, dl_tensor }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn contents(&self) -> Option<(&DLTensor, u64)> {
        (self.version[0] == VERSION[0]).then_some((&self.dl_tensor, self.flags))
    }

    fn tensor_mut(&mut self) -> &mut DLTensor {
        &mut self.dl_tensor
    }

    fn add_flags(&mut self, flags: u64) {
        self.flags |= flags;
    }
}

impl Managed for DLManagedTensor {}

#[allow(private_interfaces)]
impl sealed::Managed for DLManagedTensor {
    const HAS_FLAGS: bool = false;

    fn new(dl_tensor: DLTensor, _: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { dl_tensor, manager_ctx: ptr::null_mut(), deleter: Some(deleter) }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn contents(&self) -> Option<(&DLTensor, u64)> {
        Some((&self.dl_tensor, 0))
    }

    fn tensor_mut(&mut self) -> &mut DLTensor {
        &mut self.dl_tensor
    }
}

/// Owns a managed tensor, and calls its deleter on drop.
#[derive(Debug)]
pub struct Owned<M: Managed = DLManagedTensorVersioned>(NonNull<M>);

// SAFETY: DLPack requires that a deleter can be called on any thread, and nothing else is mutable.
unsafe impl<M: Managed> Send for Owned<M> {}
// SAFETY: as for `Send`.
unsafe impl<M: Managed> Sync for Owned<M> {}

impl<M: Managed> Owned<M> {
    /// Takes over a tensor, such as the one in a Python capsule.
    ///
    /// # Safety
    /// `managed` is a valid tensor whose deleter nobody else will call.
    pub unsafe fn from_raw(managed: NonNull<M>) -> Self {
        Self(managed)
    }

    /// The same bits as another type of the same size, such as one that the producer has no name for.
    pub fn with_data_type(mut self, data_type: DataType) -> Result<Self> {
        // SAFETY: the tensor is valid and ours.
        let managed = unsafe { self.0.as_mut() };
        match managed.contents() {
            Some((tensor, _)) if tensor.dtype.bytes()? == data_type.bytes()? => {
                managed.tensor_mut().dtype = data_type;
                Ok(self)
            }
            _ => invalid(format!("the tensor cannot be read as {data_type:?}")),
        }
    }

    /// The same tensor, which tells its consumer that it is a copy that nobody else has. The unversioned
    /// structure cannot say so.
    #[must_use]
    pub fn marked_as_copy(mut self) -> Self {
        // SAFETY: the tensor is valid and ours.
        unsafe { self.0.as_mut() }.add_flags(IS_COPIED);
        self
    }

    /// Gives the tensor up. Its new owner must call the deleter.
    pub fn into_raw(self) -> NonNull<M> {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl<M: Managed> Drop for Owned<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is valid and ours, and is not used again.
        unsafe {
            if let Some(deleter) = self.0.as_ref().deleter() {
                deleter(self.0.as_ptr());
            }
        }
    }
}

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
