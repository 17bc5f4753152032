//! Kernels that were declared, loaded.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;

use crate::context::CudaContext;
use crate::error::Result;
use crate::kernel::function::{Function, KernelResources};
use crate::kernel::launch::CudaLaunchConfig;
use crate::kernel::module::{Module, Source};
use crate::kernel::{Arguments, Kernel, Params};
use crate::stream::Stream;

/// A [`Kernel`] loaded into a context, ready to [launch](Stream::launch) on any of its streams.
///
/// Dropping the last program of a module waits for the context's work, so keep programs around.
pub struct CudaProgram<K: Kernel> {
    function: Function,
    kernel: PhantomData<fn() -> K>,
}

impl<K: Kernel> CudaProgram<K> {
    /// Loads `K`, and checks its `Args` against the number and sizes of the kernel's real parameters.
    /// Drivers older than CUDA 12.4 cannot tell those, so there the declaration is trusted.
    pub fn load(context: &CudaContext) -> Result<Self> {
        Self::find(context.modules().get(context, (K::SOURCE, K::OPTIONS, Self::expression()))?)
    }

    /// Like [`load`](Self::load), with code and NVRTC options that are only known at run time.
    ///
    /// # Safety
    /// The kernel in `source` keeps the promise of `K`.
    pub unsafe fn from_source(context: &CudaContext, source: Source<'_>, options: &[&str]) -> Result<Self> {
        Self::find(Module::new(context, source, options, Self::expression().as_slice())?)
    }

    /// The kernel's name if only the compiler can tell its symbol.
    fn expression() -> Option<&'static str> {
        K::NAME.contains(['<', ':']).then_some(K::NAME)
    }

    fn find(module: Module) -> Result<Self> {
        let (function, signature) = (module.function(K::NAME)?, K::Args::signature());
        function.0.check_sizes(
            signature.iter().map(|(bytes, _)| *bytes),
            |index| &signature[index].1,
            "declared",
        )?;
        Ok(Self { function, kernel: PhantomData })
    }

    /// The kernel without its declaration, which leads to its module and that module's globals.
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// The `CUfunction`, valid while a clone of this handle lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.function.as_raw()
    }

    /// What the kernel needs of the device.
    pub fn resources(&self) -> KernelResources {
        self.function.resources()
    }

    /// How many blocks of this size can be resident on one multiprocessor.
    pub fn max_active_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        self.function.max_active_blocks(threads, shared_bytes)
    }
}

impl<K: Kernel> Clone for CudaProgram<K> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), kernel: PhantomData }
    }
}

impl<K: Kernel> fmt::Debug for CudaProgram<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaProgram({})", K::NAME)
    }
}

impl Stream {
    /// Queues a kernel, after all earlier work that conflicts with its buffers.
    #[inline]
    pub fn launch<K: Kernel>(
        &self,
        program: &CudaProgram<K>,
        config: &CudaLaunchConfig,
        args: Arguments<'_, K>,
    ) -> Result<()> {
        if !K::accepts(config, &args) {
            return Err(program
                .function
                .0
                .refusal("its declaration does not accept these arguments and this configuration"));
        }
        K::Args::gather(args, |gathered| program.function.0.launch(self, config, &[], gathered))
    }
}
