//! Loads code into a context.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fmt;
use std::ptr::without_provenance_mut;
use std::sync::{Arc, Mutex, Weak};

use crate::driver::sys::{self, Handle, out};
use crate::driver::text_in;
use crate::error::{CudaError, Result, invalid};
use crate::kernel::image::{is_cubin, is_whole, parameter_counts};
use crate::lock;
use crate::order::native::Native;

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
}

impl fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(text) => write!(f, "Cuda({} bytes)", text.len()),
            Self::Ptx(text) => write!(f, "Ptx({} bytes)", text.len()),
            Self::Cubin(image) => write!(f, "Cubin({} bytes)", image.len()),
            Self::Precompiled { cubins, .. } => write!(f, "Precompiled({} cubins)", cubins.len()),
        }
    }
}

pub(crate) struct Module {
    pub native: Arc<Native>,
    pub raw: Handle,
    pub parameter_counts: HashMap<String, usize>,
}

impl Module {
    pub fn load(native: &Arc<Native>, source: Source<'_>, options: &[&str]) -> Result<Arc<Self>> {
        match source {
            Source::Cuda(text) => Self::from_image(
                native,
                &crate::nvrtc::compile(text, options, native.device.compute_capability()?)?,
            ),
            Source::Ptx(text) => Self::from_image(native, text.as_bytes()),
            Source::Cubin(image) if is_cubin(image) => Self::from_image(native, image),
            Source::Cubin(_) => invalid("the cubin is not an ELF file"),
            Source::Precompiled { cubins, ptx } => {
                // Machine code runs on its own major version, from its own minor version up.
                let (major, minor) = native.device.compute_capability()?;
                let suits = |arch: u32| arch / 10 == major && arch % 10 <= minor;
                match cubins.iter().filter(|(arch, _)| suits(*arch)).max_by_key(|(arch, _)| arch) {
                    Some((_, image)) => match Self::load(native, Source::Cubin(image), options) {
                        // The driver may be older than the compiler that made it.
                        Err(CudaError::Driver { .. } | CudaError::Compile { .. }) => {
                            Self::from_image(native, ptx.as_bytes())
                        }
                        other => other,
                    },
                    None => Self::from_image(native, ptx.as_bytes()),
                }
            }
        }
    }

    fn from_image(native: &Arc<Native>, image: &[u8]) -> Result<Arc<Self>> {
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
        let loaded = native.run(|api| unsafe {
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
                Ok(Arc::new(Self { native: native.clone(), raw, parameter_counts: parameter_counts(image) }))
            }
            Err(CudaError::Driver { .. }) if log[0] != 0 => Err(CudaError::Compile { log: text_in(&log) }),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let raw = self.raw;
        // Launches do not track their module, so the whole context has to finish first.
        // SAFETY: no program or graph holds the module, and its launches are over when it is unloaded.
        self.native.outside_capture(move |native| unsafe {
            if native.settle() {
                native.release(|api| api.cuModuleUnload(raw));
            }
        });
    }
}

type Key = (Source<'static>, &'static [&'static str]);

/// The modules that a context's programs are using, by their source and options.
#[derive(Default)]
pub(crate) struct Modules(Mutex<Vec<(Key, Weak<Module>)>>);

impl Modules {
    pub fn get(&self, native: &Arc<Native>, key: Key) -> Result<Arc<Module>> {
        native.usable()?;
        let loaded =
            lock(&self.0).iter().filter(|(other, _)| *other == key).find_map(|(_, module)| module.upgrade());
        if let Some(module) = loaded {
            return Ok(module);
        }
        // Compiling can take seconds, so it is done without the lock.
        let module = Module::load(native, key.0, key.1)?;
        let mut modules = lock(&self.0);
        modules.retain(|(_, module)| module.strong_count() > 0);
        modules.push((key, Arc::downgrade(&module)));
        Ok(module)
    }
}
