//! Loads code into a context.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::fmt;
use std::ptr::without_provenance_mut;
use std::sync::{Arc, Mutex, Weak};

use bytemuck::Pod;

use crate::context::CudaContext;
use crate::driver::sys::{self, Handle, out};
use crate::driver::{is_forked_child, text_in};
use crate::error::{CudaError, Result, invalid};
use crate::kernel::function::{Entry, Function};
use crate::kernel::image::{is_cubin, is_whole, is_whole_fatbin, parameter_counts};
use crate::lock;
use crate::memory::buffer::{CudaBuffer, CudaDeviceBuffer};
use crate::memory::{Block, Home, Lease, Span};

const LOG_BYTES: usize = 16 << 10;

/// A kernel's code.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source<'a> {
    /// CUDA C++, which [NVRTC compiles](crate::nvrtc) for the device.
    Cuda(&'a str),
    /// PTX, which the driver compiles for the device.
    Ptx(&'a str),
    /// Machine code for one architecture.
    Cubin(&'a [u8]),
    /// Machine code where it suits the device, which loads at once, and PTX for every other device.
    Precompiled {
        /// Cubins, each with its architecture: 90 for `sm_90`.
        cubins: &'a [(u32, &'a [u8])],
        /// The same kernels as PTX.
        ptx: &'a str,
    },
    /// What `nvcc --fatbin` makes: code for several architectures, of which the driver chooses.
    Fatbin(&'a [u8]),
}

impl fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(text) => write!(f, "Cuda({} bytes)", text.len()),
            Self::Ptx(text) => write!(f, "Ptx({} bytes)", text.len()),
            Self::Cubin(image) => write!(f, "Cubin({} bytes)", image.len()),
            Self::Fatbin(image) => write!(f, "Fatbin({} bytes)", image.len()),
            Self::Precompiled { cubins, .. } => write!(f, "Precompiled({} cubins)", cubins.len()),
        }
    }
}

/// Code in a context, whose kernels and globals are looked up by name.
///
/// Its functions, globals and graphs keep it loaded. Dropping the last of them waits for the context's work.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    context: CudaContext,
    raw: Handle,
    /// By the kernel's symbol.
    parameter_counts: HashMap<String, usize>,
    /// The symbol of each name that the compiler was given.
    symbols: HashMap<String, String>,
    /// The globals that have been asked for, by address.
    globals: Mutex<HashMap<u64, Global>>,
}

/// A global has one block for good, so that all its handles, earlier and later, share one history.
enum Global {
    Leased(Weak<Lease>),
    Returned(Box<Block>),
}

impl Module {
    /// Loads code of any kind.
    ///
    /// # Safety
    /// A cubin or a fatbin is as a compiler made it: the driver trusts its contents.
    pub unsafe fn load(context: &CudaContext, source: Source<'_>) -> Result<Self> {
        Self::new(context, source, &[], &[])
    }

    /// Compiles CUDA C++ with these options for NVRTC, and loads it. `names` are the kernels and globals
    /// that are not `extern "C"`, as C++ writes them. Naming a template's instance, such as
    /// `scale<float, 4>`, also instantiates it.
    pub fn compile(context: &CudaContext, source: &str, options: &[&str], names: &[&str]) -> Result<Self> {
        Self::new(context, Source::Cuda(source), options, names)
    }

    /// The kernel with this symbol, or this name among those that it was [compiled](Self::compile) with.
    pub fn function(&self, name: &str) -> Result<Function> {
        Entry::find(self.clone(), name).map(|entry| Function(Arc::new(entry)))
    }

    /// A `__constant__` or `__device__` variable, as a buffer.
    ///
    /// # Safety
    /// While the buffer is in use, each launch that uses the variable declares an [`Access`](crate::Access)
    /// to it. What is written there keeps the promises of the module's kernels, which all programs of
    /// the same source share.
    pub unsafe fn global<T: Pod>(&self, name: &str) -> Result<CudaBuffer<T>> {
        let missing = || CudaError::InvalidArgument(format!("the module has no global named {name}"));
        let (native, symbol) = (self.context().native(), self.symbol(name).ok_or_else(missing)?);
        let mut bytes = 0;
        let address = native
            .run(|api| {
                // SAFETY: the module is alive, and both places are valid.
                out(|at| unsafe { api.cuModuleGetGlobal_v2(at, &raw mut bytes, self.raw(), symbol.as_ptr()) })
            })
            .map_err(
                |error| if error.status() == Some(sys::CUDA_ERROR_NOT_FOUND) { missing() } else { error },
            )?;
        CudaDeviceBuffer::from_span(Span { lease: self.lease(address, bytes), bytes: 0..bytes }).cast()
    }

    fn lease(&self, address: u64, bytes: usize) -> Arc<Lease> {
        loop {
            let mut globals = lock(&self.0.globals);
            if let Some(Global::Leased(lease)) = globals.get(&address) {
                if let Some(lease) = lease.upgrade() {
                    return lease;
                }
                // Another thread is dropping the last handle, and is about to give the block back.
                drop(globals);
                std::thread::yield_now();
                continue;
            }
            let block = match globals.remove(&address) {
                Some(Global::Returned(block)) => block,
                _ => Block::foreign(self.context().native(), address, bytes, Box::new(())),
            };
            let home = Home::Module(self.clone(), self.context().default_stream());
            let lease = Span::new(block, bytes, home).lease;
            globals.insert(address, Global::Leased(Arc::downgrade(&lease)));
            return lease;
        }
    }

    /// Keeps the block of a global whose last handle has gone.
    pub(crate) fn give_back(&self, block: Box<Block>) {
        if !is_forked_child() {
            lock(&self.0.globals).insert(block.address, Global::Returned(block));
        }
    }

    /// The context that it is loaded in.
    pub fn context(&self) -> &CudaContext {
        &self.0.context
    }

    /// The `CUmodule`, valid while a clone of this handle lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw().as_ptr()
    }

    pub(crate) fn raw(&self) -> Handle {
        self.0.raw
    }

    fn lowered<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.symbols.get(name).map_or(name, String::as_str)
    }

    pub(crate) fn symbol(&self, name: &str) -> Option<CString> {
        CString::new(self.lowered(name)).ok()
    }

    pub(crate) fn parameter_count(&self, name: &str) -> Option<usize> {
        self.0.parameter_counts.get(self.lowered(name)).copied()
    }

    pub(crate) fn new(
        context: &CudaContext,
        source: Source<'_>,
        options: &[&str],
        names: &[&str],
    ) -> Result<Self> {
        Loaded::new(context, source, options, names).map(|loaded| Self(Arc::new(loaded)))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({:p})", self.as_raw())
    }
}

impl Loaded {
    fn new(context: &CudaContext, source: Source<'_>, options: &[&str], names: &[&str]) -> Result<Self> {
        let device = context.device();
        match source {
            Source::Cuda(text) => {
                let (image, symbols) =
                    crate::nvrtc::compile_named(text, options, names, device.compute_capability()?)?;
                let mut loaded = Self::from_image(context, &image)?;
                loaded.symbols = names.iter().map(|&name| name.to_owned()).zip(symbols).collect();
                Ok(loaded)
            }
            Source::Ptx(text) => Self::from_image(context, text.as_bytes()),
            Source::Cubin(image) if is_cubin(image) => Self::from_image(context, image),
            Source::Cubin(_) => invalid("the cubin is not an ELF file"),
            Source::Fatbin(image) if is_whole_fatbin(image) => Self::from_image(context, image),
            Source::Fatbin(_) => invalid("the fatbin is truncated, or is no fatbin"),
            Source::Precompiled { cubins, ptx } => {
                // Machine code runs on its own major version, from its own minor version up.
                let (major, minor) = device.compute_capability()?;
                let suits = |arch: u32| arch / 10 == major && arch % 10 <= minor;
                match cubins.iter().filter(|(arch, _)| suits(*arch)).max_by_key(|(arch, _)| arch) {
                    Some((_, image)) => match Self::new(context, Source::Cubin(image), &[], &[]) {
                        // The driver may be older than the compiler that made it.
                        Err(CudaError::Driver { .. } | CudaError::Compile { .. }) => {
                            Self::from_image(context, ptx.as_bytes())
                        }
                        other => other,
                    },
                    None => Self::from_image(context, ptx.as_bytes()),
                }
            }
        }
    }

    fn from_image(context: &CudaContext, image: &[u8]) -> Result<Self> {
        if is_cubin(image) && !is_whole(image) {
            return invalid("the cubin is truncated");
        }
        // The driver is given no length. It wants ELF aligned, and text ended by a zero.
        let mut words = vec![0u64; image.len() / size_of::<u64>() + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        let mut log = vec![0u8; LOG_BYTES];
        let mut options = [sys::CU_JIT_ERROR_LOG_BUFFER, sys::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), without_provenance_mut(LOG_BYTES)];
        // SAFETY: the image is whole, and the options describe the log's buffer.
        let loaded = context.native().run(|api| unsafe {
            out(|raw| {
                api.cuModuleLoadDataEx(
                    raw,
                    words.as_ptr().cast(),
                    2,
                    options.as_mut_ptr(),
                    values.as_mut_ptr(),
                )
            })
        });
        match loaded {
            Ok(raw) => {
                let (symbols, globals) = Default::default();
                Ok(Self {
                    context: context.clone(),
                    raw,
                    parameter_counts: parameter_counts(image),
                    symbols,
                    globals,
                })
            }
            Err(CudaError::Driver { .. }) if log[0] != 0 => Err(CudaError::Compile { log: text_in(&log) }),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let raw = self.raw;
        // Launches do not track their module, so the whole context has to finish first.
        // SAFETY: no program or graph holds the module, and its launches are over when it is unloaded.
        self.context.native().outside_capture(move |native| unsafe {
            if native.settle() {
                native.release(|api| api.cuModuleUnload(raw));
            }
        });
    }
}

/// A source, its options, and the name that the compiler must look up, if there is one.
type Key = (Source<'static>, &'static [&'static str], Option<&'static str>);

/// The modules that a context's programs are using.
#[derive(Default)]
pub(crate) struct Modules(Mutex<Vec<(Key, Weak<Loaded>)>>);

impl Modules {
    pub fn get(&self, context: &CudaContext, key: Key) -> Result<Module> {
        context.native().usable()?;
        let loaded =
            lock(&self.0).iter().filter(|(other, _)| *other == key).find_map(|(_, module)| module.upgrade());
        if let Some(module) = loaded {
            return Ok(Module(module));
        }
        // Compiling can take seconds, so it is done without the lock.
        let module = Module::new(context, key.0, key.1, key.2.as_slice())?;
        let mut modules = lock(&self.0);
        modules.retain(|(_, module)| module.strong_count() > 0);
        modules.push((key, Arc::downgrade(&module.0)));
        Ok(module)
    }
}
