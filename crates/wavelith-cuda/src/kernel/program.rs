//! Loaded kernels and their launches.

use std::ffi::CString;
use std::fmt;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::context::CudaContext;
use crate::driver::settings::DeviceAttribute;
use crate::driver::sys::{self, CUlaunchAttribute, CUlaunchConfig, Failure, Handle, out};
use crate::error::{CudaError, Result};
use crate::kernel::launch::CudaLaunchConfig;
use crate::kernel::module::{Module, Source};
use crate::kernel::{Arguments, Gathered, Kernel, Params};
use crate::order::history::submit;
use crate::order::native::{Native, count};
use crate::stream::Stream;

/// What a loaded kernel needs of the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelResources {
    /// The largest block that it can be launched with.
    pub max_threads_per_block: u32,
    /// Registers for each thread.
    pub registers: u32,
    /// Bytes of static shared memory for each block.
    pub static_shared_bytes: u32,
    /// Bytes of local memory for each thread, spills included.
    pub local_bytes: u32,
}

/// A [`Kernel`] loaded into a context, ready to [launch](Stream::launch) on any of its streams.
///
/// Dropping the last program of a module waits for the context's work, so keep programs around.
pub struct CudaProgram<K: Kernel> {
    function: Arc<Function>,
    kernel: PhantomData<fn() -> K>,
}

impl<K: Kernel> CudaProgram<K> {
    /// Loads `K`, and checks its `Args` against the number and sizes of the kernel's real parameters.
    /// Drivers older than CUDA 12.4 cannot tell those, so there the declaration is trusted.
    pub fn load(context: &CudaContext) -> Result<Self> {
        Self::find(context.modules().get(context.native(), (K::SOURCE, K::OPTIONS))?)
    }

    /// Like [`load`](Self::load), with code and NVRTC options that are only known at run time.
    ///
    /// # Safety
    /// The kernel in `source` keeps the promise of `K`.
    pub unsafe fn from_source(context: &CudaContext, source: Source<'_>, options: &[&str]) -> Result<Self> {
        Self::find(Module::load(context.native(), source, options)?)
    }

    fn find(module: Arc<Module>) -> Result<Self> {
        let function = Function::find(module, K::NAME)?;
        function.check_signature(&K::Args::signature())?;
        Ok(Self { function: Arc::new(function), kernel: PhantomData })
    }

    /// What the kernel needs of the device.
    pub fn resources(&self) -> KernelResources {
        self.function.resources
    }

    /// How many blocks of this size can be resident on one multiprocessor.
    pub fn max_active_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let function = &self.function;
        function.allow_shared(shared_bytes)?;
        let (threads, shared) = (i32::try_from(threads).unwrap_or(i32::MAX), shared_bytes as usize);
        // SAFETY: the function is alive, and `out` gives a valid place for the answer.
        let blocks = function.native().run(|api| unsafe {
            out(|blocks| {
                api.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function.raw, threads, shared)
            })
        })?;
        Ok(blocks as u32)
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
                .refusal("its declaration does not accept these arguments and this configuration"));
        }
        K::Args::gather(args, |gathered| program.function.launch(self, config, gathered))
    }
}

/// A kernel without its type.
struct Function {
    module: Arc<Module>,
    raw: Handle,
    name: &'static str,
    resources: KernelResources,
    /// The dynamic shared memory that the driver allows it at present.
    allowed_shared: AtomicU32,
}

impl Function {
    fn find(module: Arc<Module>, name: &'static str) -> Result<Self> {
        let missing = || CudaError::Kernel {
            kernel: name,
            reason: "the source has no such entry point; is it declared `extern \"C\" __global__`?".into(),
        };
        let symbol = CString::new(name).map_err(|_| missing())?;
        let native = module.native.clone();
        // SAFETY: the module is alive, and `out` gives a valid place for the answer.
        let raw = native
            .run(|api| out(|raw| unsafe { api.cuModuleGetFunction(raw, module.raw, symbol.as_ptr()) }))
            .map_err(
                |error| if error.status() == Some(sys::CUDA_ERROR_NOT_FOUND) { missing() } else { error },
            )?;
        let get = |attribute| {
            // SAFETY: the function is alive, and `out` gives a valid place for the answer.
            native.run(|api| out(|value| unsafe { api.cuFuncGetAttribute(value, attribute, raw) }))
        };
        let resources = KernelResources {
            max_threads_per_block: get(sys::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32,
            registers: get(sys::CU_FUNC_ATTRIBUTE_NUM_REGS)? as u32,
            static_shared_bytes: get(sys::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as u32,
            local_bytes: get(sys::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as u32,
        };
        let allowed_shared =
            AtomicU32::new(get(sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)? as u32);
        Ok(Self { module, raw, name, resources, allowed_shared })
    }

    fn native(&self) -> &Native {
        &self.module.native
    }

    #[cold]
    fn refusal(&self, reason: impl Into<String>) -> CudaError {
        CudaError::Kernel { kernel: self.name, reason: reason.into() }
    }

    /// The bytes of each real parameter, if the driver can tell.
    fn parameter_sizes(&self, declared: usize) -> Result<Option<Vec<usize>>> {
        // The driver shows where the parameters end only by failing, which `compute-sanitizer` reports
        // as an error. So it is not asked if the image confirms the declared count.
        let confirmed = self.module.parameter_counts.get(self.name).filter(|&&count| count == declared);
        self.native().run(|api| {
            let (mut sizes, mut offset) = (Vec::new(), 0);
            while confirmed != Some(&sizes.len()) {
                // SAFETY: the function is alive, and both places are valid.
                match out(|bytes| unsafe {
                    api.cuFuncGetParamInfo(self.raw, sizes.len(), &raw mut offset, bytes)
                }) {
                    Ok(bytes) => sizes.push(bytes),
                    Err(Failure::Missing { .. }) => return Ok(None),
                    Err(failure) if failure.is(sys::CUDA_ERROR_INVALID_VALUE) => break,
                    Err(failure) => return Err(failure),
                }
            }
            Ok(Some(sizes))
        })
    }

    fn check_signature(&self, declared: &[(usize, String)]) -> Result<()> {
        let passed = declared.iter().enumerate().filter(|(_, (bytes, _))| *bytes > 0);
        let Some(sizes) = self.parameter_sizes(passed.clone().count())? else { return Ok(()) };
        let mismatch =
            |argument, reason| Err(CudaError::ArgumentMismatch { kernel: self.name, argument, reason });
        let mut real = sizes.iter();
        for (index, (bytes, what)) in passed {
            match real.next() {
                Some(size) if size == bytes => {}
                Some(size) => {
                    return mismatch(index, format!("the kernel takes {size} bytes, and {what} has {bytes}"));
                }
                None => {
                    return mismatch(
                        index,
                        format!("{what} is declared, and the kernel has only {} parameters", sizes.len()),
                    );
                }
            }
        }
        real.next().map_or(Ok(()), |size| {
            mismatch(declared.len(), format!("the kernel takes {size} bytes, and nothing is declared"))
        })
    }

    /// Opts in to the device's largest shared memory, the first time that the default is too little.
    #[inline]
    fn allow_shared(&self, bytes: u32) -> Result<()> {
        if bytes <= self.allowed_shared.load(Ordering::Acquire) {
            return Ok(());
        }
        let total =
            self.native().device.attribute(DeviceAttribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as u32;
        let most = total.saturating_sub(self.resources.static_shared_bytes);
        if bytes > most {
            return Err(self.refusal(format!(
                "{bytes} bytes of dynamic shared memory are more than the {most} it can have"
            )));
        }
        let attribute = sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is alive.
        self.native().run(|api| unsafe { api.cuFuncSetAttribute(self.raw, attribute, most as i32) })?;
        self.allowed_shared.store(most, Ordering::Release);
        Ok(())
    }

    fn launch(&self, stream: &Stream, config: &CudaLaunchConfig, gathered: &mut Gathered<'_>) -> Result<()> {
        let (queue, CudaLaunchConfig { grid, block, cluster, shared_bytes }) = (&stream.queue, *config);
        let (native, Gathered { pointers, touches }) = (&queue.native, gathered);
        if native.id != self.native().id {
            return Err(self.refusal("it was loaded in another context than the stream's"));
        }
        let most = self.resources.max_threads_per_block;
        if !(1..=most.into()).contains(&block.volume()) {
            return Err(
                self.refusal(format!("a block must have 1 to {most} threads, not {}", block.volume()))
            );
        }
        touches.iter().try_for_each(|touch| stream.check_reach(touch.span))?;
        if grid.volume() == 0 {
            return native.usable();
        }
        self.allow_shared(shared_bytes)?;
        let mut attribute = cluster.map(|cluster| {
            let mut value = [0; 16];
            value[..3].copy_from_slice(&[cluster.x, cluster.y, cluster.z]);
            CUlaunchAttribute { id: sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, pad: 0, value }
        });
        let launch = CUlaunchConfig {
            gridDimX: grid.x,
            gridDimY: grid.y,
            gridDimZ: grid.z,
            blockDimX: block.x,
            blockDimY: block.y,
            blockDimZ: block.z,
            sharedMemBytes: shared_bytes,
            hStream: queue.raw,
            numAttrs: attribute.is_some().into(),
            attrs: attribute.as_mut().map_or(null_mut(), std::ptr::from_mut),
        };
        let enqueue = || {
            // SAFETY: the arguments are those of the kernel's declaration, which accepted them, and
            // `submit` orders the launch with every other use of its buffers.
            native.launch_on(queue.raw, |api| unsafe {
                api.cuLaunchKernelEx(&launch, self.raw, pointers.as_mut_ptr(), null_mut())
            })
        };
        count(&native.counters.launches);
        submit(queue, touches, || Some(self.module.clone()), enqueue).map_err(|error| match error {
            CudaError::Driver { call, status, description } => CudaError::Driver {
                call,
                status,
                description: format!("{description}, for kernel {} with {config:?}", self.name),
            },
            other => other,
        })
    }
}
