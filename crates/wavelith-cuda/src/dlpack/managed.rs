//! DLPack's C structures, and who owns one.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use crate::compute::Num;
use crate::error::{Result, invalid};

/// `kDLCUDA`: the device type of every tensor here, which `__dlpack_device__` reports.
pub const CUDA_DEVICE_TYPE: i32 = 2;

/// `kDLCUDAManaged`, which is imported too.
pub(super) const MANAGED_DEVICE_TYPE: i32 = 13;

pub(super) const VERSION: [u32; 2] = [1, 0];
pub(super) const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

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

    pub(super) fn bytes(self) -> Result<usize> {
        match usize::from(self.bits) * usize::from(self.lanes) {
            bits if bits > 0 && bits.is_multiple_of(8) => Ok(bits / 8),
            bits => invalid(format!("elements of {bits} bits are not supported")),
        }
    }
}

#[derive(Debug)]
#[repr(C)]
pub(super) struct DLTensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub dtype: DataType,
    pub shape: *const i64,
    pub strides: *const i64,
    pub byte_offset: u64,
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
pub struct Owned<M: Managed = DLManagedTensorVersioned>(pub(super) NonNull<M>);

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
