//! Launches of kernels that have no declaration.

use std::any::type_name;
use std::fmt;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::driver::sys::CUlaunchAttribute;
use crate::error::Result;
use crate::kernel::Gathered;
use crate::kernel::function::Function;
use crate::kernel::launch::CudaLaunchConfig;
use crate::memory::Access;
use crate::memory::buffer::CudaBuffer;
use crate::stream::Stream;

/// The arguments of a [`Function`], added in the kernel's order. There may be any number.
///
/// ```no_run
/// # use wavelith_cuda::*;
/// # fn demo(stream: &Stream, source: &str, from: &CudaBuffer<f32>, to: &CudaBuffer<f32>) -> Result<()> {
/// let module = Module::compile(stream.context(), source, &[], &["scale<float>"])?;
/// let scale = module.function("scale<float>")?;
/// let config = CudaLaunchConfig::for_elements(to.len());
/// // SAFETY: the kernel reads `from` and writes `to`, below the count.
/// unsafe { stream.launch_builder(&scale).input(from).output(to).value(to.len() as u32).launch(&config) }
/// # }
/// ```
#[must_use = "nothing is queued before `launch`"]
pub struct LaunchBuilder<'a> {
    stream: &'a Stream,
    function: &'a Function,
    /// The arguments' bytes. Each begins a word.
    words: SmallVec<[u64; 32]>,
    /// Each argument's size, and what it is.
    arguments: SmallVec<[(usize, &'static str); 16]>,
    gathered: Gathered<'a>,
    attributes: Vec<CUlaunchAttribute>,
}

impl Stream {
    /// Begins a launch of a kernel whose name and arguments are known only at run time.
    pub fn launch_builder<'a>(&'a self, function: &'a Function) -> LaunchBuilder<'a> {
        let (words, arguments, gathered, attributes) = Default::default();
        LaunchBuilder { stream: self, function, words, arguments, gathered, attributes }
    }
}

impl<'a> LaunchBuilder<'a> {
    /// Adds an argument that goes by value.
    pub fn value<T: Pod>(&mut self, value: T) -> &mut Self {
        self.add(bytemuck::bytes_of(&value), type_name::<T>())
    }

    /// Adds an argument that goes by value, and whose type is known only at run time.
    pub fn bytes(&mut self, value: &[u8]) -> &mut Self {
        self.add(value, "a value")
    }

    /// Adds a buffer that the kernel only reads.
    pub fn input<T: Pod>(&mut self, buffer: &'a CudaBuffer<T>) -> &mut Self {
        self.gathered.touches.push(buffer.span.reading());
        self.add(&buffer.device_ptr().to_ne_bytes(), "a buffer")
    }

    /// Adds a buffer that the kernel writes, and may read.
    pub fn output<T: Pod>(&mut self, buffer: &'a CudaBuffer<T>) -> &mut Self {
        self.gathered.touches.push(buffer.span.writing());
        self.add(&buffer.device_ptr().to_ne_bytes(), "a buffer")
    }

    /// Declares buffers that the kernel reaches in another way, as [`Indirect`](crate::Indirect) does.
    pub fn indirect(&mut self, accesses: &'a [Access]) -> &mut Self {
        self.gathered.touches.extend(accesses.iter().map(Access::touch));
        self
    }

    /// Adds a launch attribute that [`CudaLaunchConfig`] lacks: its `CUlaunchAttributeID`, and the start
    /// of its `CUlaunchAttributeValue`, which has 64 bytes.
    pub fn attribute<T: Pod>(&mut self, id: u32, value: T) -> &mut Self {
        const { assert!(size_of::<T>() <= 64) };
        let mut attribute = CUlaunchAttribute::new(id, &[]);
        bytemuck::bytes_of_mut(&mut attribute.value)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        self.attributes.push(attribute);
        self
    }

    fn add(&mut self, bytes: &[u8], what: &'static str) -> &mut Self {
        let start = self.words.len();
        self.words.resize(start + bytes.len().div_ceil(size_of::<u64>()), 0);
        bytemuck::cast_slice_mut(&mut self.words[start..])[..bytes.len()].copy_from_slice(bytes);
        self.arguments.push((bytes.len(), what));
        self
    }

    /// Queues the kernel, after all earlier work that conflicts with its buffers. With a driver for CUDA
    /// 12.4 or later, the arguments' number and sizes are checked against the kernel's parameters.
    ///
    /// # Safety
    /// For this launch, the promises of a [`Kernel`](crate::Kernel) hold. The attributes are valid, and
    /// let it touch no buffer before the earlier work on that buffer has finished.
    pub unsafe fn launch(&mut self, config: &CudaLaunchConfig) -> Result<()> {
        let Self { stream, function, words, arguments, gathered, attributes } = self;
        let sizes = arguments.iter().map(|(bytes, _)| *bytes);
        stream.queue.native.usable()?;
        function.0.check_sizes(sizes.clone(), |index| arguments[index].1, "given")?;
        gathered.pointers.clear();
        let mut next = words.as_mut_ptr();
        for bytes in sizes.filter(|&bytes| bytes > 0) {
            gathered.pointers.push(next.cast());
            next = next.wrapping_add(bytes.div_ceil(size_of::<u64>()));
        }
        function.0.launch(stream, config, attributes, gathered)
    }
}

impl fmt::Debug for LaunchBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments: Vec<_> = self.arguments.iter().map(|(_, what)| *what).collect();
        write!(f, "LaunchBuilder({}({}))", self.function.name(), arguments.join(", "))
    }
}
