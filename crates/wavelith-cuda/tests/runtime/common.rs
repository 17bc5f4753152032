//! The test kernels' declarations, and a context to run them in.

use std::process::Command;

use wavelith_cuda::*;

pub const SOURCE: Source<'_> = Source::Cuda(include_str!("../../kernels/tests.cu"));

macro_rules! kernel {
    ($type:ident, $name:literal, $args:ty) => {
        pub struct $type;
        // SAFETY: each test passes buffers that suit the kernel, unless it is after a fault or a refusal.
        unsafe impl wavelith_cuda::Kernel for $type {
            const NAME: &str = $name;
            const SOURCE: wavelith_cuda::Source<'_> = crate::common::SOURCE;
            type Args = $args;
        }
    };
}
pub(crate) use kernel;

kernel!(Delay, "test_delay", (u32,));
kernel!(Fill, "test_fill", (Target, Indirect));

pub struct Mix;
// SAFETY: it writes `to` and reads `from`, below `n`.
unsafe impl Kernel for Mix {
    const NAME: &str = "test_mix";
    const SOURCE: Source<'_> = SOURCE;
    type Args = (Out<u32>, In<u32>, u32, u32);

    fn accepts(_: &CudaLaunchConfig, &(to, from, _, n): &Arguments<'_, Self>) -> bool {
        n as usize <= to.len().min(from.len())
    }
}

/// What `Mix` does to one element.
pub fn mixed(to: u32, from: u32, salt: u32) -> u32 {
    to.wrapping_mul(31).wrapping_add(from).wrapping_add(salt)
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Target {
    pub address: u64,
    pub count: u32,
    pub value: u32,
}

/// A context that no other test shares, with its kernels.
pub struct Rig {
    pub context: CudaContext,
    pub mix: CudaProgram<Mix>,
    pub fill: CudaProgram<Fill>,
    delay: CudaProgram<Delay>,
}

impl Rig {
    pub fn new() -> Result<Self> {
        cuda_sim::select();
        Self::in_context(CudaContext::new(&Device::new(0)?)?)
    }

    pub fn in_context(context: CudaContext) -> Result<Self> {
        let (mix, fill, delay) =
            (CudaProgram::load(&context)?, CudaProgram::load(&context)?, CudaProgram::load(&context)?);
        Ok(Self { context, mix, fill, delay })
    }

    pub fn streams<const N: usize>(&self) -> [Stream; N] {
        std::array::from_fn(|_| Stream::new(&self.context).unwrap())
    }

    pub fn mix(
        &self,
        stream: &Stream,
        to: &CudaBuffer<u32>,
        from: &CudaBuffer<u32>,
        salt: u32,
    ) -> Result<()> {
        stream.launch(&self.mix, &CudaLaunchConfig::for_elements(to.len()), (to, from, salt, to.len() as u32))
    }

    pub fn fill(&self, stream: &Stream, buffer: &CudaBuffer<u32>, value: u32) -> Result<()> {
        let target = Target { address: buffer.device_ptr(), count: buffer.len() as u32, value };
        stream.launch(&self.fill, &CudaLaunchConfig::new(1, 64), (target, &[buffer.write_access()]))
    }

    /// Holds a GPU's stream up, as the simulator does by itself.
    pub fn delay(&self, stream: &Stream, microseconds: u32) -> Result<()> {
        stream.launch(&self.delay, &CudaLaunchConfig::new(1, 1), (microseconds * 1000,))
    }
}

/// Runs `body` in a new process, which is the test of this path again with `variables` set.
pub fn in_child(test: &str, variables: &[(&str, &str)], body: impl FnOnce() -> Result<()>) -> Result<()> {
    const MARK: &str = "WAVELITH_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", test]).env(MARK, "1").envs(variables.iter().copied());
    let output = child.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    Ok(())
}

/// Whether the driver can tell a kernel's parameters. If not, it says that the test is skipped.
pub fn knows_parameters() -> bool {
    cuda_sim::select();
    let knows = driver_version().unwrap() >= 12040;
    if !knows {
        eprintln!("SKIPPED: this driver cannot tell a kernel's parameters");
    }
    knows
}

/// Asserts that a call failed with a message that holds `words`.
#[track_caller]
pub fn refused<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("expected an error about {words:?}") };
    assert!(error.to_string().contains(words), "expected {words:?} in: {error}");
}

/// A seeded generator (SplitMix64), so that a failing program can be run again.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (z ^ z >> 31) as usize % limit
    }
}
