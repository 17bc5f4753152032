//! The one error type.

use crate::driver::describe;
use crate::driver::sys::{self, Failure};

/// The result of every fallible call in this crate.
pub type Result<T, E = CudaError> = std::result::Result<T, E>;

/// Why a call failed. Only [`Lost`](Self::Lost) and [`Forked`](Self::Forked) are permanent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum CudaError {
    /// The driver's library could not be opened.
    #[error("no CUDA driver: {reason}")]
    #[non_exhaustive]
    NoDriver { reason: String },
    /// The driver is too old, for everything or for one call. Versions are `1000 * major + 10 * minor`.
    #[error("{what} needs a driver for CUDA {}, and this one is for {}", dotted(*needed), dotted(*found))]
    #[non_exhaustive]
    OldDriver { what: &'static str, needed: u32, found: u32 },
    /// The library lacks a function that every supported version has.
    #[error("the CUDA library has no function {name}")]
    #[non_exhaustive]
    MissingSymbol { name: &'static str },
    /// No device has this ordinal.
    #[error("there is no CUDA device {ordinal}: the driver reports {count}")]
    #[non_exhaustive]
    NoDevice { ordinal: u32, count: u32 },
    /// Memory ran out, even after the context's pools were emptied. The context is still usable.
    #[error("out of memory in {call}")]
    #[non_exhaustive]
    OutOfMemory { call: &'static str },
    /// A fault on the device ended the context. Every later call on it returns this same error.
    #[error("the CUDA context is lost: {description}")]
    #[non_exhaustive]
    Lost { status: i32, description: String },
    /// This process is a `fork` of one that had started CUDA.
    #[error("CUDA was started before this process was forked: spawn the process, or fork before using CUDA")]
    Forked,
    /// The driver refused a call.
    #[error("{call} failed: {description}")]
    #[non_exhaustive]
    Driver { call: &'static str, status: i32, description: String },
    /// An argument is out of range, or belongs to another context.
    #[error("{0}")]
    InvalidArgument(String),
    /// An argument, counted from 0, does not fit the kernel's parameter.
    #[error("kernel {kernel}, argument {argument}: {reason}")]
    #[non_exhaustive]
    ArgumentMismatch { kernel: &'static str, argument: usize, reason: String },
    /// A kernel could not be loaded, or a launch of it was refused.
    #[error("kernel {kernel}: {reason}")]
    #[non_exhaustive]
    Kernel { kernel: &'static str, reason: String },
    /// The call cannot be made while a graph is being captured. The capture is unharmed.
    #[error("cannot {what} while a graph is being captured")]
    #[non_exhaustive]
    Capturing { what: &'static str },
    /// CUDA C++ was given, and NVRTC is not installed.
    #[error(
        "compiling CUDA C++ needs NVRTC (the CUDA toolkit, `pip install nvidia-cuda-nvrtc`, or WAVELITH_NVRTC=path): {reason}"
    )]
    #[non_exhaustive]
    NoCompiler { reason: String },
    /// The compiler, or the driver's PTX assembler, rejected the source.
    #[error("the kernel source does not compile:\n{log}")]
    #[non_exhaustive]
    Compile { log: String },
    /// The operating system refused a thread.
    #[error("cannot start a thread: {reason}")]
    #[non_exhaustive]
    Thread { reason: String },
}

impl CudaError {
    /// The driver's status code, if the error came from the driver.
    pub fn status(&self) -> Option<i32> {
        match self {
            Self::Driver { status, .. } | Self::Lost { status, .. } => Some(*status),
            Self::OutOfMemory { .. } => Some(sys::CUDA_ERROR_OUT_OF_MEMORY),
            _ => None,
        }
    }

    /// Whether the context can never work again.
    pub fn is_lost(&self) -> bool {
        matches!(self, Self::Lost { .. } | Self::Forked)
    }

    /// Whether freeing memory and trying again may help.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory { .. })
    }
}

fn dotted(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

pub(crate) fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(CudaError::InvalidArgument(message.into()))
}

impl Failure {
    #[cold]
    pub(crate) fn into_error(self) -> CudaError {
        match self {
            Self::Forked => CudaError::Forked,
            Self::Missing { call, since } => match crate::driver_version() {
                Ok(found) if found < since => CudaError::OldDriver { what: call, needed: since, found },
                _ => CudaError::MissingSymbol { name: call },
            },
            Self::Status { call, status: sys::CUDA_ERROR_OUT_OF_MEMORY } => CudaError::OutOfMemory { call },
            Self::Status { status, .. } if sys::STICKY.contains(&status) => {
                CudaError::Lost { status, description: describe(status) }
            }
            // The driver's answer in a child whose parent started CUDA through another library.
            Self::Status { call: call @ "cuInit", status: status @ sys::CUDA_ERROR_NOT_INITIALIZED } => {
                let description =
                    format!("{}; the usual cause is that {}", describe(status), CudaError::Forked);
                CudaError::Driver { call, status, description }
            }
            Self::Status { call, status } => {
                CudaError::Driver { call, status, description: describe(status) }
            }
        }
    }
}
