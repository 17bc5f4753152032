//! A kernel without its type, and the launch that all kinds share.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::fmt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;

use crate::driver::settings::DeviceAttribute;
use crate::driver::sys::{self, CUlaunchAttribute, CUlaunchConfig, Failure, Handle, out};
use crate::error::{CudaError, Result};
use crate::kernel::Gathered;
use crate::kernel::launch::CudaLaunchConfig;
use crate::kernel::module::Module;
use crate::lock;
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

/// A kernel of a [`Module`], with no declaration. Launch it with [`Stream::launch_builder`].
#[derive(Clone)]
pub struct Function(pub(crate) Arc<Entry>);

impl Function {
    /// The name that it was asked for by.
    pub fn name(&self) -> &str {
        self.0.name
    }

    /// The module that it is in.
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    /// The `CUfunction`, valid while a clone of this handle lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.raw.as_ptr()
    }

    /// What the kernel needs of the device.
    pub fn resources(&self) -> KernelResources {
        self.0.resources
    }

    /// How many blocks of this size can be resident on one multiprocessor.
    pub fn max_active_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let function = &self.0;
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

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({})", self.name())
    }
}

/// Errors name their kernel with a static string, so each name is kept, once.
fn interned(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = lock(&NAMES);
    names.get(name).copied().unwrap_or_else(|| {
        let name = &*name.to_owned().leak();
        names.insert(name);
        name
    })
}

pub(crate) struct Entry {
    module: Module,
    raw: Handle,
    name: &'static str,
    resources: KernelResources,
    /// The bytes of each real parameter, if the driver can tell.
    sizes: OnceLock<Option<Vec<usize>>>,
    /// The dynamic shared memory that the driver allows it at present.
    allowed_shared: AtomicU32,
}

impl Entry {
    pub fn find(module: Module, name: &str) -> Result<Self> {
        let native = module.context().native().clone();
        native.usable()?;
        let name = interned(name);
        let missing = || CudaError::Kernel {
            kernel: name,
            reason: "the source has no such entry point; is it declared `extern \"C\" __global__`?".into(),
        };
        let symbol = module.symbol(name).ok_or_else(missing)?;
        // SAFETY: the module is alive, and `out` gives a valid place for the answer.
        let raw = native
            .run(|api| out(|raw| unsafe { api.cuModuleGetFunction(raw, module.raw(), symbol.as_ptr()) }))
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
        Ok(Self { module, raw, name, resources, sizes: OnceLock::new(), allowed_shared })
    }

    fn native(&self) -> &Native {
        self.module.context().native()
    }

    #[cold]
    pub fn refusal(&self, reason: impl Into<String>) -> CudaError {
        CudaError::Kernel { kernel: self.name, reason: reason.into() }
    }

    fn parameter_sizes(&self, declared: usize) -> Result<Option<Vec<usize>>> {
        // The driver shows where the parameters end only by failing, which `compute-sanitizer` reports
        // as an error. So it is not asked if the image confirms the declared count.
        let confirmed = self.module.parameter_count(self.name).filter(|&count| count == declared);
        self.native().run(|api| {
            let (mut sizes, mut offset) = (Vec::new(), 0);
            while confirmed != Some(sizes.len()) {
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

    /// Compares arguments with the kernel's parameters. Those of no bytes do not reach the kernel. `what`
    /// describes an argument, and `how` says whether they are declared or given.
    pub fn check_sizes<'a>(
        &self,
        arguments: impl ExactSizeIterator<Item = usize> + Clone,
        what: impl Fn(usize) -> &'a str,
        how: &str,
    ) -> Result<()> {
        let end = arguments.len();
        let passed = arguments.enumerate().filter(|(_, bytes)| *bytes > 0);
        let sizes = match self.sizes.get() {
            Some(sizes) => sizes,
            None => {
                self.parameter_sizes(passed.clone().count()).map(|sizes| self.sizes.get_or_init(|| sizes))?
            }
        };
        let Some(sizes) = sizes else { return Ok(()) };
        let mismatch =
            |argument, reason| Err(CudaError::ArgumentMismatch { kernel: self.name, argument, reason });
        let mut real = sizes.iter();
        for (index, bytes) in passed {
            let reason = match real.next() {
                Some(&size) if size == bytes => continue,
                Some(size) => format!("the kernel takes {size} bytes, and {} has {bytes}", what(index)),
                None => {
                    format!("{} is {how}, and the kernel has only {} parameters", what(index), sizes.len())
                }
            };
            return mismatch(index, reason);
        }
        real.next().map_or(Ok(()), |size| {
            mismatch(end, format!("the kernel takes {size} bytes, and nothing is {how}"))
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

    /// `extra` are attributes beyond those that `config` makes.
    pub fn launch(
        &self,
        stream: &Stream,
        config: &CudaLaunchConfig,
        extra: &[CUlaunchAttribute],
        gathered: &mut Gathered<'_>,
    ) -> Result<()> {
        let (queue, CudaLaunchConfig { grid, block, cluster, shared_bytes, cooperative, priority }) =
            (&stream.queue, *config);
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
        let mut attributes = SmallVec::<[CUlaunchAttribute; 3]>::new();
        let mut add = |id, words: &[u32]| attributes.push(CUlaunchAttribute::new(id, words));
        if let Some(cluster) = cluster {
            add(sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &[cluster.x, cluster.y, cluster.z]);
        }
        if cooperative {
            add(sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &[1]);
        }
        if let Some(priority) = priority {
            add(sys::CU_LAUNCH_ATTRIBUTE_PRIORITY, &[priority as u32]);
        }
        if !extra.is_empty() {
            attributes.extend_from_slice(extra);
        }
        let launch = CUlaunchConfig {
            gridDimX: grid.x,
            gridDimY: grid.y,
            gridDimZ: grid.z,
            blockDimX: block.x,
            blockDimY: block.y,
            blockDimZ: block.z,
            sharedMemBytes: shared_bytes,
            hStream: queue.raw,
            numAttrs: attributes.len() as u32,
            attrs: if attributes.is_empty() { null_mut() } else { attributes.as_mut_ptr() },
        };
        let enqueue = || {
            // SAFETY: the kernel's declaration or the builder's caller vouches for the arguments, and
            // `submit` orders the launch with every other use of its buffers.
            native.launch_on(queue.raw, |api| unsafe {
                api.cuLaunchKernelEx(&launch, self.raw, pointers.as_mut_ptr(), null_mut())
            })
        };
        count(&native.counters.launches);
        submit(queue, touches, || Some(self.module.0.clone()), enqueue).map_err(|error| match error {
            CudaError::Driver { call, status, description } => CudaError::Driver {
                call,
                status,
                description: format!("{description}, for kernel {} with {config:?}", self.name),
            },
            other => other,
        })
    }
}
