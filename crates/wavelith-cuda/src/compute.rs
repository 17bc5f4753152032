//! A small interface that code can be generic over, and [`CudaDevice`], which implements it.

use std::fmt::Debug;

use bytemuck::Pod;

use crate::context::CudaContext;
use crate::driver::device::{self, CudaDeviceInfo};
use crate::error::Result;
use crate::kernel::launch::CudaLaunchConfig;
use crate::kernel::packer::{AnyProgram, CudaArgPacker};
use crate::kernel::program::CudaProgram;
use crate::kernel::{Arguments, Kernel};
use crate::memory::buffer::CudaBuffer;
use crate::stream::Stream;

/// A number that a buffer can hold. Only this crate implements it; a [`Stream`] takes any [`Pod`] type.
pub trait Num: Pod + Debug + Default + PartialOrd + Send + Sync + sealed::Num {}

mod sealed {
    pub trait Num {
        /// Its [`DataType::code`](crate::dlpack::DataType::code).
        const DLPACK_CODE: u8;
    }
}

macro_rules! numbers {
    ($($code:literal: $($type:ty)*;)*) => {$($(
        impl Num for $type {}
        impl sealed::Num for $type {
            const DLPACK_CODE: u8 = $code;
        }
    )*)*};
}

numbers! {
    0: i8 i16 i32 i64;
    1: u8 u16 u32 u64;
    2: half::f16 f32 f64;
    4: half::bf16;
}

/// Something that holds buffers and runs kernels.
pub trait Device {
    /// An array of `N` on the device.
    type Buffer<N: Num>;
    /// A loaded kernel.
    type Program<K: Kernel>;
    /// The shape of a launch.
    type LaunchConfig;

    /// A buffer of `count` zeros.
    fn buffer<N: Num>(&self, count: usize) -> Result<Self::Buffer<N>>;

    /// A buffer with a copy of `data`.
    fn upload<N: Num>(&self, data: &[N]) -> Result<Self::Buffer<N>>;

    /// Waits for the work that writes `buffer`, and returns its contents.
    fn download<N: Num>(&self, buffer: &Self::Buffer<N>) -> Result<Vec<N>>;

    /// Loads a kernel, and checks its declaration.
    fn program<K: Kernel>(&self) -> Result<Self::Program<K>>;

    /// Queues a kernel.
    fn launch<K: Kernel>(
        &self,
        program: &Self::Program<K>,
        config: &Self::LaunchConfig,
        args: Arguments<'_, K>,
    ) -> Result<()>;

    /// Blocks until all work queued so far has finished.
    fn synchronize(&self) -> Result<()>;
}

/// A device with a context of its own, and one stream: the shortest way to run a kernel.
#[derive(Clone, Debug)]
pub struct CudaDevice {
    /// The device's name, size and limits.
    pub info: CudaDeviceInfo,
    stream: Stream,
}

impl CudaDevice {
    /// Opens the device with this ordinal.
    pub fn try_new(id: u32) -> Result<Self> {
        let device = device::Device::new(id)?;
        Ok(Self { info: device.info()?, stream: CudaContext::new(&device)?.default_stream() })
    }

    /// The device's name, size and limits.
    pub fn info(&self) -> &CudaDeviceInfo {
        &self.info
    }

    /// Its context.
    pub fn context(&self) -> &CudaContext {
        self.stream.context()
    }

    /// The stream that its work runs on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// [`Stream::launch_with_packer`] on its stream.
    pub fn launch_with_packer(
        &self,
        program: &dyn AnyProgram,
        config: &CudaLaunchConfig,
        packer: &mut CudaArgPacker,
    ) -> Result<()> {
        self.stream.launch_with_packer(program, config, packer)
    }
}

impl Device for CudaDevice {
    type Buffer<N: Num> = CudaBuffer<N>;
    type Program<K: Kernel> = CudaProgram<K>;
    type LaunchConfig = CudaLaunchConfig;

    fn buffer<N: Num>(&self, count: usize) -> Result<CudaBuffer<N>> {
        self.stream.allocate(count)
    }

    fn upload<N: Num>(&self, data: &[N]) -> Result<CudaBuffer<N>> {
        self.stream.allocate_from(data)
    }

    fn download<N: Num>(&self, buffer: &CudaBuffer<N>) -> Result<Vec<N>> {
        self.stream.download_vec(buffer)
    }

    fn program<K: Kernel>(&self) -> Result<CudaProgram<K>> {
        CudaProgram::load(self.context())
    }

    fn launch<K: Kernel>(
        &self,
        program: &CudaProgram<K>,
        config: &CudaLaunchConfig,
        args: Arguments<'_, K>,
    ) -> Result<()> {
        self.stream.launch(program, config, args)
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.synchronize()
    }
}
