//! Finds the driver, starts it once, and notices `fork`.

pub(crate) mod device;
pub(crate) mod settings;
pub(crate) mod sys;

use std::ffi::{CStr, OsStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libloading::Library;

use crate::driver::sys::{Api, CUDA_SUCCESS, Call, Failure, OLDEST_DRIVER};
use crate::error::{CudaError, Result};

const PATH_VARIABLE: &str = "WAVELITH_CUDA_DRIVER";
const SYSTEM_DRIVER: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

struct Driver {
    api: Api,
    version: u32,
    _library: Library,
}

static DRIVER: OnceLock<Driver> = OnceLock::new();
static STARTED: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether a usable driver is installed. This opens its library and initialises nothing, so it is
/// quick, and the process may still fork. It does not prove that there is a device.
pub fn is_available() -> bool {
    !is_forked_child() && load().is_ok()
}

/// The newest CUDA version that the driver supports, as `1000 * major + 10 * minor`. Like
/// [`is_available`] it initialises nothing; its error says what is wrong with the driver.
pub fn driver_version() -> Result<u32> {
    Ok(load()?.version)
}

/// Whether this process was forked from one that had started CUDA. If so every call returns
/// [`CudaError::Forked`], and dropping an inherited handle leaves the driver alone.
#[inline]
pub fn is_forked_child() -> bool {
    FORKED.load(Relaxed)
}

/// Opens a library, keeping the system's reason if that fails.
///
/// # Safety
/// The library's initialisers run.
pub(crate) unsafe fn open(path: &OsStr) -> Result<Library, String> {
    // SAFETY: passed on to the caller.
    unsafe { Library::new(path) }.map_err(|error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })
}

fn load() -> Result<&'static Driver> {
    if let Some(driver) = DRIVER.get() {
        return Ok(driver);
    }
    let path =
        std::env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()).unwrap_or(SYSTEM_DRIVER.into());
    // SAFETY: the library is the system's driver, or the one that the user put in its place. The
    // table of its functions is stored beside it, for good.
    let driver = unsafe {
        let library = open(&path).map_err(|reason| CudaError::NoDriver { reason })?;
        let name = "cuDriverGetVersion";
        let get_version = library
            .get::<unsafe extern "system" fn(*mut u32) -> i32>(name)
            .map_err(|_| CudaError::MissingSymbol { name })?;
        let mut version = 0;
        let status = get_version(&raw mut version);
        if status != CUDA_SUCCESS {
            return Err(CudaError::NoDriver { reason: format!("{name} returned status {status}") });
        }
        if version < OLDEST_DRIVER {
            return Err(CudaError::OldDriver { what: "Wavelith", needed: OLDEST_DRIVER, found: version });
        }
        Driver { api: Api::load(&library, version)?, version, _library: library }
    };
    Ok(DRIVER.get_or_init(|| driver))
}

/// The functions of the started driver.
pub(crate) fn api() -> Result<&'static Api> {
    if is_forked_child() {
        return Err(CudaError::Forked);
    }
    let api = &load()?.api;
    if !STARTED.load(Relaxed) {
        watch_for_fork();
        // SAFETY: takes no pointers, and may be called more than once.
        unsafe { api.cuInit(0) }.map_err(Failure::into_error)?;
        STARTED.store(true, Relaxed);
    }
    Ok(api)
}

/// Makes a call that needs no particular context.
pub(crate) fn call<T>(call: impl FnOnce(&Api) -> Call<T>) -> Result<T> {
    call(api()?).map_err(Failure::into_error)
}

fn watch_for_fork() {
    #[cfg(unix)]
    {
        type Hook = Option<extern "C" fn()>;
        unsafe extern "C" {
            fn pthread_atfork(prepare: Hook, parent: Hook, child: Hook) -> i32;
        }
        extern "C" fn in_child() {
            FORKED.store(true, Relaxed);
        }
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.swap(true, Relaxed) {
            // SAFETY: the hook only stores to an atomic, which is allowed right after a fork.
            unsafe { pthread_atfork(None, None, Some(in_child)) };
        }
    }
}

/// The driver's words for a status, with its name.
pub(crate) fn describe(status: i32) -> String {
    let (mut name, mut text): (*const c_char, *const c_char) = Default::default();
    // SAFETY: the driver stores pointers to static strings, or null for a status it does not know.
    unsafe {
        if let Some(Driver { api, .. }) = DRIVER.get()
            && api.cuGetErrorName(status, &raw mut name).is_ok()
            && api.cuGetErrorString(status, &raw mut text).is_ok()
            && !name.is_null()
            && !text.is_null()
        {
            return format!(
                "{} ({})",
                CStr::from_ptr(text).to_string_lossy(),
                CStr::from_ptr(name).to_string_lossy()
            );
        }
    }
    format!("status {status}")
}

/// The text that a C function left in a zeroed buffer.
pub(crate) fn text_in(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim_end().to_owned()
}
