//! Compiles CUDA C++ with NVIDIA's run-time compiler, and keeps the results on disk.
//!
//! Loading a [`Source::Cuda`](crate::Source::Cuda) does this by itself. NVRTC is looked for in this order:
//!
//! 1. the file that `WAVELITH_NVRTC` names, and then nowhere else;
//! 2. the system's library path;
//! 3. the toolkit in `CUDA_HOME`, `CUDA_PATH` or `/usr/local/cuda`;
//! 4. pip's `nvidia-cuda-nvrtc` wheels, in the active environment or beside any Python on the `PATH`.
//!
//! `#include` finds CUDA's own headers, such as `cuda_fp16.h`, beside the compiler, in the toolkit or in
//! pip's `nvidia-cuda-runtime` wheel: the first that are of the compiler's major version.
//!
//! The cache is `WAVELITH_CUDA_CACHE`, or else `wavelith/cuda` in the user's cache folder. Set the
//! variable to nothing to turn it off. A source that has an `#include` is never cached, since the
//! included file could change unseen.

mod cache;
mod search;

use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;
use std::ptr::null;
use std::sync::OnceLock;

use libloading::Library;

use crate::driver::sys::Handle;
use crate::driver::text_in;
use crate::error::{CudaError, Result, invalid};

static COMPILER: OnceLock<Compiler> = OnceLock::new();

/// The version of the NVRTC that would be used, as (major, minor).
pub fn version() -> Result<(u32, u32)> {
    Ok(Compiler::get()?.version)
}

/// Compiles `source` for a compute capability, which needs no GPU. The result is a cubin, or PTX if
/// the device is newer than the compiler. `options` are NVRTC's, without the architecture.
pub fn compile(source: &str, options: &[&str], (major, minor): (u32, u32)) -> Result<Vec<u8>> {
    Ok(compile_named(source, options, &[], (major, minor))?.0)
}

/// Also gives the symbol of each of `names`, which are C++ expressions.
pub(crate) fn compile_named(
    source: &str,
    options: &[&str],
    names: &[&str],
    (major, minor): (u32, u32),
) -> Result<(Vec<u8>, Vec<String>)> {
    let compiler = Compiler::get()?;
    let wanted = major.saturating_mul(10).saturating_add(minor);
    let Some(&known) = compiler.architectures.iter().filter(|&&known| known <= wanted).max() else {
        return invalid(format!(
            "NVRTC {:?} no longer compiles for compute capability {major}.{minor}",
            compiler.version
        ));
    };
    let (prefix, product) = if known == wanted { ("sm", "CUBIN") } else { ("compute", "PTX") };
    let target = format!("--gpu-architecture={prefix}_{known}");
    let mut options = [&[target.as_str()], options].concat();
    let output = if source.contains("include") || options.iter().any(|option| option.contains("include")) {
        options.extend(compiler.include_options().iter().map(String::as_str));
        compiler.compile(source, &options, names, product)
    } else {
        let key = format!("{:?} {options:?} {names:?}\n{source}", compiler.version);
        cache::get_or_make(&key, || compiler.compile(source, &options, names, product))
    }?;
    let mut parts = output.splitn(names.len() + 1, |&byte| byte == 0);
    let symbols = parts.by_ref().take(names.len()).map(text_in).collect();
    Ok((parts.next().unwrap_or_default().to_vec(), symbols))
}

struct Compiler {
    library: Library,
    path: PathBuf,
    include_options: OnceLock<Vec<String>>,
    version: (u32, u32),
    architectures: Vec<u32>,
}

/// Calls one of NVRTC's functions, whose parameters have the types given with the arguments.
macro_rules! nvrtc {
    ($compiler:expr, $name:expr, $($argument:expr => $type:ty),*) => {
        $compiler.function::<unsafe extern "C" fn($($type),*) -> i32>($name)
            .and_then(|function| $compiler.check(function($($argument),*)))
    };
}

impl Compiler {
    fn get() -> Result<&'static Self> {
        if let Some(compiler) = COMPILER.get() {
            return Ok(compiler);
        }
        let (library, path) = search::open().map_err(|reason| CudaError::NoCompiler { reason })?;
        let mut compiler = Self {
            library,
            path,
            include_options: OnceLock::new(),
            version: (0, 0),
            architectures: Vec::new(),
        };
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: these are the functions' signatures, and the list has room for all that they count.
        unsafe {
            nvrtc!(compiler, "nvrtcVersion", &raw mut major => *mut u32, &raw mut minor => *mut u32)?;
            nvrtc!(compiler, "nvrtcGetNumSupportedArchs", &raw mut count => *mut u32)?;
            let mut architectures = vec![0; count as usize];
            nvrtc!(compiler, "nvrtcGetSupportedArchs", architectures.as_mut_ptr() => *mut u32)?;
            (compiler.version, compiler.architectures) = ((major, minor), architectures);
        }
        Ok(COMPILER.get_or_init(|| compiler))
    }

    fn include_options(&self) -> &[String] {
        let option = |folder: PathBuf| format!("--include-path={}", folder.display());
        self.include_options
            .get_or_init(|| search::headers(&self.path, self.version.0).into_iter().map(option).collect())
    }

    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller names the function's signature.
        let function = unsafe { self.library.get::<F>(name) };
        Ok(*function
            .map_err(|_| CudaError::NoCompiler { reason: format!("the library has no function {name}") })?)
    }

    fn check(&self, status: i32) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: this is the function's signature, and it returns a static string for any status.
        let name = unsafe {
            CStr::from_ptr(self.function::<extern "C" fn(i32) -> *const c_char>("nvrtcGetErrorString")?(
                status,
            ))
        };
        Err(CudaError::Compile { log: name.to_string_lossy().into_owned() })
    }

    /// Returns the symbol of each name, ended by a zero, and then the image.
    fn compile(&self, source: &str, options: &[&str], names: &[&str], product: &str) -> Result<Vec<u8>> {
        type Strings = *const *const c_char;
        let c_string = |text: &str| {
            CString::new(text).or_else(|_| invalid("the source, an option or a name holds a zero byte"))
        };
        let source = c_string(source)?;
        let options = options.iter().copied().map(c_string).collect::<Result<Vec<_>>>()?;
        let names = names.iter().copied().map(c_string).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = Handle::NULL;
        // SAFETY: these are the functions' signatures, the strings outlive the calls, and each output
        // has the size that NVRTC gave for it.
        unsafe {
            nvrtc!(self, "nvrtcCreateProgram", &raw mut program => *mut Handle, source.as_ptr() => *const c_char,
                c"kernel.cu".as_ptr() => *const c_char, 0 => i32, null() => Strings, null() => Strings)?;
            let output = |what: &str| {
                let mut size = 0;
                nvrtc!(self, &format!("nvrtcGet{what}Size"), program => Handle, &raw mut size => *mut usize)?;
                let mut bytes = vec![0; size];
                nvrtc!(self, &format!("nvrtcGet{what}"), program => Handle, bytes.as_mut_ptr() => *mut u8)
                    .map(|()| bytes)
            };
            let symbol = |name: &CString| {
                let mut symbol = null();
                nvrtc!(self, "nvrtcGetLoweredName", program => Handle, name.as_ptr() => *const c_char, &raw mut symbol => *mut *const c_char)
                    .map(|()| CStr::from_ptr(symbol).to_bytes_with_nul().to_vec())
            };
            let compiled = names.iter().try_for_each(|name| {
                nvrtc!(self, "nvrtcAddNameExpression", program => Handle, name.as_ptr() => *const c_char)
            }).and_then(|()| {
                nvrtc!(self, "nvrtcCompileProgram", program => Handle, options.len() as i32 => i32, options.as_ptr() => Strings)
            });
            let result = match compiled {
                Ok(()) => names
                    .iter()
                    .map(symbol)
                    .chain([output(product)])
                    .collect::<Result<Vec<_>>>()
                    .map(|parts| parts.concat()),
                Err(error) => match output("ProgramLog").map(|log| text_in(&log)) {
                    Ok(log) if !log.is_empty() => Err(CudaError::Compile { log }),
                    _ => Err(error),
                },
            };
            nvrtc!(self, "nvrtcDestroyProgram", &raw mut program => *mut Handle).and(result)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::image::parameter_counts;

    #[test]
    #[ignore = "needs NVRTC"]
    fn naming_a_template_instantiates_it() {
        let source = "namespace ops { template <class T, int N> __global__ void fill(T* to, T value) { to[N] = value; } }";
        let names = ["ops::fill<float, 4>", "ops::fill<unsigned char, 2>"];
        let (image, symbols) = compile_named(source, &[], &names, (9, 0)).unwrap();
        assert_eq!(symbols, ["_ZN3ops4fillIfLi4EEEvPT_S1_", "_ZN3ops4fillIhLi2EEEvPT_S1_"]);
        assert!(symbols.iter().all(|symbol| parameter_counts(&image)[symbol] == 2));
        let error = compile_named(source, &[], &["ops::absent<float>"], (9, 0)).unwrap_err();
        assert!(error.to_string().contains("absent"), "{error}");
    }
}
