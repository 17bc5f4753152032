//! A stand-in for NVIDIA's driver, so that the real runtime and the real kernels are tested with no
//! GPU. It is internal to Wavelith, and a test tool, never a fallback.
//!
//! # Design
//!
//! - The build script compiles every `crates/*/kernels/*.cu` with the host's C++ compiler, with
//!   `__CUDA_ARCH__` undefined. A module's own code is ignored: kernels are found by name.
//! - It is as hostile as the rules allow. Work runs only when something waits for it. Threads run one
//!   at a time, forwards in some blocks and backwards in others. Fresh global and shared memory is
//!   poisoned. A stray or misaligned access, or a collective that can never complete, is a sticky
//!   fault, with a line on standard error that names the kernel and the thread.
//! - A graph capture is ruined by the calls that ruin one on a GPU, in each of the three modes.
//! - It has two devices: 0 of compute capability 9.0, and 1 of 7.5.
//! - The same tests run on a GPU: start each with [`select`], and set `WAVELITH_TEST_GPU=1`.
//!
//! It does not model threads that spin on each other's writes, static shared memory sizes, or the
//! device's results for what C++ leaves undefined, such as shifts by 32 or more.
//!
//! | variable | effect |
//! |---|---|
//! | `WAVELITH_TEST_GPU=1` | tests use the real driver, and fail if there is none |
//! | `CUDA_SIM_ORDER=forward` or `reverse` | one thread order for every block |
//! | `CUDA_SIM_DRIVER_VERSION=12020` | the version that the driver reports |
#![allow(unsafe_code, reason = "it loads and calls a C++ library")]

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

const DRIVER_VARIABLE: &str = "WAVELITH_CUDA_DRIVER";
const NVRTC_VARIABLE: &str = "WAVELITH_NVRTC";

/// The status of a call that ran out of memory.
pub const OUT_OF_MEMORY: i32 = 2;
/// The status of a stray access, which is sticky.
pub const ILLEGAL_ADDRESS: i32 = 700;
/// A status that is not sticky and means nothing in particular.
pub const UNKNOWN: i32 = 999;

/// The simulator's library, which `WAVELITH_CUDA_DRIVER` and `WAVELITH_NVRTC` can name.
pub fn library_path() -> PathBuf {
    concat!(env!("OUT_DIR"), "/sim/libcuda_sim.so").into()
}

/// Which driver the tests of this process use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// This crate's.
    Simulator,
    /// NVIDIA's.
    Gpu,
}

/// Chooses the driver for this process and its children, and says which on standard error. Call it at
/// the start of every test that uses CUDA.
///
/// # Panics
/// If `WAVELITH_TEST_GPU` asks for a GPU and there is none.
pub fn select() -> Backend {
    static BACKEND: OnceLock<Backend> = OnceLock::new();
    *BACKEND.get_or_init(|| {
        if std::env::var_os("WAVELITH_TEST_GPU").is_some_and(|value| !value.is_empty() && value != "0") {
            assert!(
                std::env::var_os(DRIVER_VARIABLE).is_none(),
                "WAVELITH_TEST_GPU and {DRIVER_VARIABLE} are both set"
            );
            let name = gpu_name()
                .unwrap_or_else(|reason| panic!("WAVELITH_TEST_GPU is set, and there is no GPU: {reason}"));
            say(&format!("CUDA tests run on a GPU: {name}"));
            return Backend::Gpu;
        }
        for variable in [DRIVER_VARIABLE, NVRTC_VARIABLE] {
            // SAFETY: Rust's own access to the environment is locked, and the only C code in a test
            // that reads it is the simulator, which no test calls before this function has returned.
            unsafe { std::env::set_var(variable, library_path()) };
        }
        say("CUDA tests run on the simulator");
        Backend::Simulator
    })
}

/// [Selects](select) the driver for a test that needs the simulator's controls. On a GPU it says that
/// the test is skipped, and returns `None`.
pub fn simulator() -> Option<Simulator> {
    if select() == Backend::Gpu {
        say(&format!(
            "SKIPPED, since it needs the simulator: {}",
            std::thread::current().name().unwrap_or("a test")
        ));
        return None;
    }
    Some(Simulator::open())
}

/// Runs `test` once in each thread order on the simulator, or once on a GPU. The order applies to the
/// launches that this thread makes.
pub fn in_both_orders(mut test: impl FnMut()) {
    const FORWARD: i32 = 1;
    const REVERSE: i32 = 2;
    if select() == Backend::Gpu {
        return test();
    }
    // SAFETY: this is the function's signature.
    let swap_order = unsafe { Simulator::open().control::<extern "C" fn(i32) -> i32>("sim_swap_order") };
    for order in [FORWARD, REVERSE] {
        let before = swap_order(order);
        test();
        swap_order(before);
    }
}

/// Writes past the test harness, which would hide the line when the test passes.
fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

fn gpu_name() -> Result<String, Box<dyn std::error::Error>> {
    let mut name = [0u8; 256];
    // SAFETY: these are the driver's signatures, and it stays loaded.
    let status = unsafe {
        let driver = Box::leak(Box::new(Library::new("libcuda.so.1")?));
        let get_name = driver.get::<unsafe extern "C" fn(*mut u8, i32, i32) -> i32>("cuDeviceGetName")?;
        match driver.get::<extern "C" fn(u32) -> i32>("cuInit")?(0) {
            0 => get_name(name.as_mut_ptr(), name.len() as i32, 0),
            status => status,
        }
    };
    if status != 0 {
        return Err(format!("the driver gave status {status}").into());
    }
    Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned())
}

/// The simulator's controls. Each acts on the calling thread alone, so tests may run side by side;
/// one that injects faults should have a context of its own, not the primary one.
#[derive(Clone, Copy, Debug)]
pub struct Simulator(&'static Library);

impl Simulator {
    fn open() -> Self {
        static LIBRARY: OnceLock<Library> = OnceLock::new();
        // SAFETY: the library is this crate's own.
        Self(LIBRARY.get_or_init(|| unsafe { Library::new(library_path()) }.expect("the simulator loads")))
    }

    unsafe fn control<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller names the function's signature.
        *unsafe { self.0.get::<F>(name) }.expect("the simulator has its controls")
    }

    /// Makes this thread's `number`th driver call from now, counted from 1, fail with `status`. A
    /// sticky status also ends the current context. The number 0 cancels the failure.
    pub fn fail_call(&self, number: usize, status: i32) {
        // SAFETY: this is the function's signature.
        unsafe { self.control::<extern "C" fn(usize, i32)>("sim_fail_call")(number, status) }
    }

    /// Caps the device memory that this thread's allocations may hold in all.
    pub fn limit_memory(&self, bytes: usize) {
        // SAFETY: this is the function's signature.
        unsafe { self.control::<extern "C" fn(usize)>("sim_limit_memory")(bytes) }
    }

    /// Leaves the context with this handle only this much more device memory, for all threads.
    pub fn leave_free(&self, context: usize, bytes: usize) {
        // SAFETY: this is the function's signature, and it checks the handle.
        let status =
            unsafe { self.control::<extern "C" fn(usize, usize) -> i32>("sim_leave_free")(context, bytes) };
        assert_eq!(status, 0, "there is no such context");
    }

    /// How many contexts, streams, events, allocations, modules, functions and graphs this thread has
    /// made that nobody has released.
    pub fn live_resources(&self) -> usize {
        // SAFETY: this is the function's signature.
        unsafe { self.control::<extern "C" fn() -> usize>("sim_live_resources")() }
    }

    /// The driver calls that this thread makes during `work`.
    pub fn calls(&self, work: impl FnOnce()) -> Vec<&'static str> {
        // SAFETY: these are the functions' signatures, and the log is `count` static strings.
        unsafe {
            self.control::<extern "C" fn()>("sim_start_log")();
            work();
            let mut count = 0;
            let log =
                self.control::<extern "C" fn(&mut usize) -> *const *const c_char>("sim_stop_log")(&mut count);
            (0..count).map(|index| CStr::from_ptr(*log.add(index)).to_str().unwrap_or_default()).collect()
        }
    }
}
