//! The driver's functions, structures and constants, under their C names.
//!
//! `.ci/check_cuda_headers.py` compiles this file's declarations against NVIDIA's headers.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_void};

use libloading::Library;

use crate::driver::is_forked_child;
use crate::error::{CudaError, Result};

/// Any of the driver's opaque pointers. The driver is thread-safe, so they may cross threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn from_ptr(pointer: *mut c_void) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn as_ptr(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// Why a call did not succeed. It becomes a [`CudaError`] off the hot path.
#[derive(Clone, Copy, Debug)]
pub enum Failure {
    Status { call: &'static str, status: i32 },
    Missing { call: &'static str, since: u32 },
    Forked,
}

impl Failure {
    pub fn is(self, code: i32) -> bool {
        matches!(self, Self::Status { status, .. } if status == code)
    }
}

pub type Call<T = ()> = std::result::Result<T, Failure>;

/// Runs a call that answers through a pointer.
pub fn out<T: Default>(call: impl FnOnce(*mut T) -> Call) -> Call<T> {
    let mut value = T::default();
    call(&raw mut value)?;
    Ok(value)
}

/// Reads the answer of `cuStreamQuery` or `cuEventQuery`.
pub fn is_ready(query: Call) -> Call<bool> {
    match query {
        Err(failure) if failure.is(CUDA_ERROR_NOT_READY) => Ok(false),
        other => other.map(|()| true),
    }
}

/// The oldest driver that has every function that is not optional.
pub const OLDEST_DRIVER: u32 = 12000;

/// Declares each function by its exported symbol, whose signature never changes, and the CUDA
/// version that introduced that signature. Those newer than [`OLDEST_DRIVER`] are optional.
macro_rules! functions {
    ($($since:literal $name:ident($($argument:ident: $type:ty),*);)*) => {
        pub struct Api {
            $($name: Option<unsafe extern "system" fn($($type),*) -> i32>,)*
        }

        impl Api {
            /// # Safety
            /// `library` is a CUDA driver of this version, and is never unloaded.
            pub unsafe fn load(library: &Library, version: u32) -> Result<Self> {
                // SAFETY: these are the signatures of the driver's symbols.
                Ok(unsafe { Self { $($name: symbol(library, stringify!($name), $since, version)?,)* } })
            }

            $(#[inline]
            pub unsafe fn $name(&self, $($argument: $type),*) -> Call {
                let call = stringify!($name);
                if is_forked_child() {
                    return Err(Failure::Forked);
                }
                let function = self.$name.ok_or(Failure::Missing { call, since: $since })?;
                // SAFETY: the caller keeps the function's contract.
                match unsafe { function($($argument),*) } {
                    CUDA_SUCCESS => Ok(()),
                    status => Err(Failure::Status { call, status }),
                }
            })*
        }
    };
}

unsafe fn symbol<F: Copy>(
    library: &Library,
    name: &'static str,
    since: u32,
    version: u32,
) -> Result<Option<F>> {
    // SAFETY: the caller names the symbol's type.
    match unsafe { library.get::<F>(name) } {
        Ok(function) => Ok((since <= version).then(|| *function)),
        Err(_) if since > OLDEST_DRIVER => Ok(None),
        Err(_) => Err(CudaError::MissingSymbol { name }),
    }
}

functions! {
    2000 cuInit(flags: u32);
    6000 cuGetErrorName(status: i32, name: *mut *const c_char);
    6000 cuGetErrorString(status: i32, text: *mut *const c_char);

    2000 cuDeviceGet(device: *mut i32, ordinal: i32);
    2000 cuDeviceGetCount(count: *mut i32);
    2000 cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32);
    11040 cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: i32);
    3020 cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
    2000 cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32);
    4000 cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32);
    7000 cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
    11000 cuDevicePrimaryCtxRelease_v2(device: i32);

    3020 cuCtxCreate_v2(context: *mut Handle, flags: u32, device: i32);
    4000 cuCtxDestroy_v2(context: Handle);
    4000 cuCtxGetCurrent(context: *mut Handle);
    4000 cuCtxSetCurrent(context: Handle);
    4000 cuCtxPushCurrent_v2(context: Handle);
    4000 cuCtxPopCurrent_v2(context: *mut Handle);
    2000 cuCtxGetDevice(device: *mut i32);
    7000 cuCtxGetFlags(flags: *mut u32);
    12000 cuCtxGetId(context: Handle, id: *mut u64);
    3020 cuCtxGetApiVersion(context: Handle, version: *mut u32);
    5050 cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32);
    3010 cuCtxGetLimit(value: *mut usize, limit: u32);
    3010 cuCtxSetLimit(limit: u32, value: usize);
    3020 cuCtxGetCacheConfig(config: *mut u32);
    3020 cuCtxSetCacheConfig(config: u32);
    4000 cuCtxEnablePeerAccess(peer: Handle, flags: u32);
    4000 cuCtxDisablePeerAccess(peer: Handle);
    2000 cuCtxSynchronize();
    12050 cuCtxRecordEvent(context: Handle, event: Handle);
    12050 cuCtxWaitEvent(context: Handle, event: Handle);

    5050 cuStreamCreateWithPriority(stream: *mut Handle, flags: u32, priority: i32);
    4000 cuStreamDestroy_v2(stream: Handle);
    9020 cuStreamGetCtx(stream: Handle, context: *mut Handle);
    5050 cuStreamGetPriority(stream: Handle, priority: *mut i32);
    2000 cuStreamQuery(stream: Handle);
    2000 cuStreamSynchronize(stream: Handle);
    3020 cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    10010 cuStreamBeginCapture_v2(stream: Handle, mode: u32);
    10000 cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    10000 cuStreamIsCapturing(stream: Handle, status: *mut u32);
    10010 cuThreadExchangeStreamCaptureMode(mode: *mut u32);

    2000 cuEventCreate(event: *mut Handle, flags: u32);
    4000 cuEventDestroy_v2(event: Handle);
    2000 cuEventRecord(event: Handle, stream: Handle);
    2000 cuEventQuery(event: Handle);
    2000 cuEventSynchronize(event: Handle);
    2000 cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);

    3020 cuMemAlloc_v2(address: *mut u64, bytes: usize);
    3020 cuMemFree_v2(address: u64);
    3020 cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    2020 cuMemHostAlloc(address: *mut Handle, bytes: usize, flags: u32);
    2000 cuMemFreeHost(address: Handle);
    3020 cuMemcpyHtoDAsync_v2(to: u64, from: Handle, bytes: usize, stream: Handle);
    3020 cuMemcpyDtoHAsync_v2(to: Handle, from: u64, bytes: usize, stream: Handle);
    3020 cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle);
    4000 cuMemcpyPeerAsync(to: u64, to_context: Handle, from: u64, from_context: Handle, bytes: usize, stream: Handle);
    3020 cuMemsetD8Async(to: u64, value: u8, count: usize, stream: Handle);

    2010 cuModuleLoadDataEx(module: *mut Handle, image: *const c_void, count: u32, options: *mut u32, values: *mut *mut c_void);
    2000 cuModuleUnload(module: Handle);
    2000 cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    3020 cuModuleGetGlobal_v2(address: *mut u64, bytes: *mut usize, module: Handle, name: *const c_char);
    12040 cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, bytes: *mut usize);
    2020 cuFuncGetAttribute(value: *mut i32, attribute: u32, function: Handle);
    9000 cuFuncSetAttribute(function: Handle, attribute: u32, value: i32);
    6050 cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: Handle, threads: i32, shared: usize);
    11060 cuLaunchKernelEx(config: *const CUlaunchConfig, function: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void);

    11040 cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    10000 cuGraphLaunch(executable: Handle, stream: Handle);
    10000 cuGraphDestroy(graph: Handle);
    10000 cuGraphExecDestroy(executable: Handle);
}

#[derive(Default)]
#[repr(C)]
pub struct CUuuid {
    pub bytes: [u8; 16],
}

#[repr(C)]
pub struct CUlaunchConfig {
    pub gridDimX: u32,
    pub gridDimY: u32,
    pub gridDimZ: u32,
    pub blockDimX: u32,
    pub blockDimY: u32,
    pub blockDimZ: u32,
    pub sharedMemBytes: u32,
    pub hStream: Handle,
    pub attrs: *mut CUlaunchAttribute,
    pub numAttrs: u32,
}

#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct CUlaunchAttribute {
    pub id: u32,
    pub pad: u32,
    pub value: [u32; 16],
}

impl CUlaunchAttribute {
    /// `words` begin the value, and there are at most 16.
    pub fn new(id: u32, words: &[u32]) -> Self {
        let mut value = [0; 16];
        value[..words.len()].copy_from_slice(words);
        Self { id, pad: 0, value }
    }
}

pub const CUDA_SUCCESS: i32 = 0;
pub const CUDA_ERROR_INVALID_VALUE: i32 = 1;
pub const CUDA_ERROR_OUT_OF_MEMORY: i32 = 2;
pub const CUDA_ERROR_NOT_INITIALIZED: i32 = 3;
pub const CUDA_ERROR_NOT_FOUND: i32 = 500;
pub const CUDA_ERROR_NOT_READY: i32 = 600;
pub const CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED: i32 = 704;
pub const CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: i32 = 906;

/// The statuses after which a context can do no more work.
pub const STICKY: [i32; 13] = [
    226, // CUDA_ERROR_CONTAINED
    700, // CUDA_ERROR_ILLEGAL_ADDRESS
    702, // CUDA_ERROR_LAUNCH_TIMEOUT
    710, // CUDA_ERROR_ASSERT
    714, // CUDA_ERROR_HARDWARE_STACK_ERROR
    715, // CUDA_ERROR_ILLEGAL_INSTRUCTION
    716, // CUDA_ERROR_MISALIGNED_ADDRESS
    717, // CUDA_ERROR_INVALID_ADDRESS_SPACE
    718, // CUDA_ERROR_INVALID_PC
    719, // CUDA_ERROR_LAUNCH_FAILED
    721, // CUDA_ERROR_TENSOR_MEMORY_LEAK
    810, // CUDA_ERROR_MPS_CLIENT_TERMINATED
    911, // CUDA_ERROR_EXTERNAL_DEVICE
];

/// Handles up to `CU_STREAM_PER_THREAD` name a default stream of whichever context is current.
pub const LAST_DEFAULT_STREAM: usize = 2;

pub const CU_STREAM_NON_BLOCKING: u32 = 1;
pub const CU_STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
pub const CU_STREAM_CAPTURE_STATUS_NONE: u32 = 0;
pub const CU_EVENT_DEFAULT: u32 = 0;
pub const CU_EVENT_BLOCKING_SYNC: u32 = 1;
pub const CU_EVENT_DISABLE_TIMING: u32 = 2;
pub const CU_MEMHOSTALLOC_PORTABLE: u32 = 1;
pub const CU_JIT_ERROR_LOG_BUFFER: u32 = 5;
pub const CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
pub const CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: u32 = 0;
pub const CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: u32 = 1;
pub const CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: u32 = 3;
pub const CU_FUNC_ATTRIBUTE_NUM_REGS: u32 = 4;
pub const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
pub const CU_LAUNCH_ATTRIBUTE_COOPERATIVE: u32 = 2;
pub const CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: u32 = 4;
pub const CU_LAUNCH_ATTRIBUTE_PRIORITY: u32 = 8;
