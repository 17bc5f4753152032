//! Devices and the facts about them. Nothing here needs a context.

use crate::driver::settings::DeviceAttribute;
use crate::driver::sys::out;
use crate::driver::{call, text_in};
use crate::error::{CudaError, Result};

/// A GPU. The handle owns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    ordinal: u32,
    pub(crate) raw: i32,
}

impl Device {
    /// How many devices the driver shows to this process. This starts the driver.
    pub fn count() -> Result<u32> {
        // SAFETY: `out` gives a valid place for the answer.
        call(|api| out(|count| unsafe { api.cuDeviceGetCount(count) })).map(|count| count as u32)
    }

    /// The device with this ordinal, counted from 0.
    pub fn new(ordinal: u32) -> Result<Self> {
        let count = Self::count()?;
        if ordinal >= count {
            return Err(CudaError::NoDevice { ordinal, count });
        }
        // SAFETY: `out` gives a valid place for the answer.
        let raw = call(|api| out(|raw| unsafe { api.cuDeviceGet(raw, ordinal as i32) }))?;
        Ok(Self { ordinal, raw })
    }

    /// Every device, in order.
    pub fn all() -> Result<Vec<Self>> {
        (0..Self::count()?).map(Self::new).collect()
    }

    /// The device of the calling thread's current context.
    pub(crate) fn of_current_context() -> Result<Self> {
        // SAFETY: `out` gives a valid place for the answer.
        let raw = call(|api| out(|raw| unsafe { api.cuCtxGetDevice(raw) }))?;
        let all = Self::all()?;
        let missing = CudaError::NoDevice { ordinal: raw as u32, count: all.len() as u32 };
        all.into_iter().find(|device| device.raw == raw).ok_or(missing)
    }

    /// The device's number, counted from 0.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// The product name.
    pub fn name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver is told the buffer's size.
        call(|api| unsafe { api.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, self.raw) })?;
        Ok(text_in(&name))
    }

    /// The identifier that stays the same across processes. A MIG instance has its own.
    pub fn uuid(&self) -> Result<[u8; 16]> {
        // SAFETY: `out` gives a valid place for the answer.
        call(|api| out(|uuid| unsafe { api.cuDeviceGetUuid_v2(uuid, self.raw) })).map(|uuid| uuid.bytes)
    }

    /// Bytes of device memory.
    pub fn total_memory(&self) -> Result<usize> {
        // SAFETY: `out` gives a valid place for the answer.
        call(|api| out(|bytes| unsafe { api.cuDeviceTotalMem_v2(bytes, self.raw) }))
    }

    /// The compute capability as (major, minor).
    pub fn compute_capability(&self) -> Result<(u32, u32)> {
        Ok((
            self.attribute(DeviceAttribute::COMPUTE_CAPABILITY_MAJOR)? as u32,
            self.attribute(DeviceAttribute::COMPUTE_CAPABILITY_MINOR)? as u32,
        ))
    }

    /// Any one of the driver's attributes.
    pub fn attribute(&self, attribute: DeviceAttribute) -> Result<i32> {
        // SAFETY: `out` gives a valid place for the answer.
        call(|api| out(|value| unsafe { api.cuDeviceGetAttribute(value, attribute.into(), self.raw) }))
    }

    /// Whether this device's kernels can be given access to the memory of `peer`.
    pub fn can_access_peer(&self, peer: &Self) -> Result<bool> {
        // SAFETY: `out` gives a valid place for the answer.
        call(|api| out(|can| unsafe { api.cuDeviceCanAccessPeer(can, self.raw, peer.raw) }))
            .map(|can| can != 0)
    }

    /// The facts that most programs need, read at once.
    pub fn info(&self) -> Result<CudaDeviceInfo> {
        use DeviceAttribute as A;
        let get = |attribute| self.attribute(attribute).map(|value| value as u32);
        Ok(CudaDeviceInfo {
            id: self.ordinal,
            name: self.name()?,
            compute_capability: self.compute_capability()?,
            multiprocessors: get(A::MULTIPROCESSOR_COUNT)?,
            total_memory: self.total_memory()?,
            shared_memory_per_block: get(A::MAX_SHARED_MEMORY_PER_BLOCK)?,
            max_shared_memory_per_block: get(A::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            shared_memory_per_multiprocessor: get(A::MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            registers_per_block: get(A::MAX_REGISTERS_PER_BLOCK)?,
            warp_size: get(A::WARP_SIZE)?,
            max_threads_per_block: get(A::MAX_THREADS_PER_BLOCK)?,
            max_threads_per_multiprocessor: get(A::MAX_THREADS_PER_MULTIPROCESSOR)?,
            max_block: [get(A::MAX_BLOCK_DIM_X)?, get(A::MAX_BLOCK_DIM_Y)?, get(A::MAX_BLOCK_DIM_Z)?],
            max_grid: [get(A::MAX_GRID_DIM_X)?, get(A::MAX_GRID_DIM_Y)?, get(A::MAX_GRID_DIM_Z)?],
            memory_bus_width: get(A::GLOBAL_MEMORY_BUS_WIDTH)?,
            l2_cache_size: get(A::L2_CACHE_SIZE)?,
        })
    }
}

/// A device's name, size and limits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CudaDeviceInfo {
    /// The ordinal.
    pub id: u32,
    /// The product name.
    pub name: String,
    /// (major, minor).
    pub compute_capability: (u32, u32),
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// Bytes of device memory.
    pub total_memory: usize,
    /// Bytes of static shared memory that a block can have.
    pub shared_memory_per_block: u32,
    /// Bytes of static and dynamic shared memory that a block can have.
    pub max_shared_memory_per_block: u32,
    /// Bytes of shared memory in a multiprocessor.
    pub shared_memory_per_multiprocessor: u32,
    /// 32-bit registers for a block.
    pub registers_per_block: u32,
    /// Threads in a warp.
    pub warp_size: u32,
    /// The most threads in a block.
    pub max_threads_per_block: u32,
    /// The most threads resident on a multiprocessor.
    pub max_threads_per_multiprocessor: u32,
    /// The largest block in x, y and z.
    pub max_block: [u32; 3],
    /// The largest grid in x, y and z.
    pub max_grid: [u32; 3],
    /// The memory bus, in bits.
    pub memory_bus_width: u32,
    /// Bytes of L2 cache.
    pub l2_cache_size: u32,
}
