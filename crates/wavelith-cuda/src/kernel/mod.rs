//! How a kernel is declared: its name, its source and the types of its parameters.

pub(crate) mod builder;
pub(crate) mod function;
pub(crate) mod image;
pub(crate) mod launch;
pub(crate) mod module;
pub(crate) mod packer;
pub(crate) mod program;

use std::any::type_name;
use std::ffi::c_void;
use std::marker::PhantomData;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::kernel::launch::CudaLaunchConfig;
use crate::kernel::module::Source;
use crate::kernel::packer::Packed;
use crate::memory::Access;
use crate::memory::buffer::CudaBuffer;
use crate::order::history::{INLINE, Touch};

/// The declaration of a kernel. Safety is promised once, here, and every launch is then safe.
///
/// ```
/// use wavelith_cuda::{Arguments, CudaLaunchConfig, In, Kernel, Out, Source};
///
/// struct Double;
/// // SAFETY: the kernel reads `from` and writes `to`, below `n`, which `accepts` bounds.
/// unsafe impl Kernel for Double {
///     const NAME: &str = "twice";
///     const SOURCE: Source<'_> = Source::Cuda(
///         r#"extern "C" __global__ void twice(const float* from, float* to, unsigned n) {
///             unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
///             if (i < n) to[i] = 2 * from[i];
///         }"#,
///     );
///     type Args = (In<f32>, Out<f32>, u32);
///
///     fn accepts(_: &CudaLaunchConfig, &(from, to, n): &Arguments<'_, Self>) -> bool {
///         n as usize <= from.len().min(to.len())
///     }
/// }
/// ```
///
/// The promise cannot be left out:
///
/// ```compile_fail,E0200
/// struct Nothing;
/// impl wavelith_cuda::Kernel for Nothing {
///     const NAME: &str = "nothing";
///     const SOURCE: wavelith_cuda::Source<'_> = wavelith_cuda::Source::Ptx("");
///     type Args = ();
/// }
/// ```
///
/// # Safety
/// - For every launch that [`accepts`](Self::accepts) lets through, the kernel touches no memory but its
///   buffers, and writes only those declared as written. If that also depends on what the buffers hold,
///   keep the type private to the code that fills them.
/// - That includes launches whose buffers overlap. A kernel with `__restrict__` must refuse those.
/// - [`Args`](Self::Args) lists the kernel's real parameters. Loading checks only their number and sizes,
///   and only with a driver for CUDA 12.4 or later.
/// - A cubin is as a compiler made it: the driver trusts its contents.
pub unsafe trait Kernel: 'static {
    /// The entry point's symbol. Declare it `extern "C"` in CUDA C++, or give a template's instance
    /// or a qualified name as C++ writes it, such as `scale<float>`.
    const NAME: &'static str;
    /// The code. Kernels with the same source share one loaded module in each context.
    const SOURCE: Source<'static>;
    /// Options for NVRTC, such as `-DTILE=16`, if the source is CUDA C++.
    const OPTIONS: &'static [&'static str] = &[];
    /// A tuple of up to 32 [parameters](Param), in the kernel's order.
    type Args: Params;

    /// Whether a launch stays within its buffers. It is asked before each launch. The default accepts all.
    #[allow(unused_variables)]
    fn accepts(config: &CudaLaunchConfig, args: &Arguments<'_, Self>) -> bool {
        true
    }
}

/// The tuple that launches `K`. Another tuple does not compile:
///
/// ```compile_fail,E0308
/// # use wavelith_cuda::*;
/// fn demo<K: Kernel<Args = (Out<f32>,)>>(stream: &Stream, program: &CudaProgram<K>, integers: &CudaBuffer<i32>) {
///     stream.launch(program, &CudaLaunchConfig::new(1, 1), (integers,));
/// }
/// ```
pub type Arguments<'a, K> = <<K as Kernel>::Args as Params>::Values<'a>;

/// A `const T*` parameter: a buffer that the kernel only reads. Pass a `&CudaBuffer<T>`.
#[derive(Debug)]
pub struct In<T = u8>(PhantomData<T>);

/// A `T*` parameter: a buffer that the kernel writes, and may read. Pass a `&CudaBuffer<T>`.
#[derive(Debug)]
pub struct Out<T = u8>(PhantomData<T>);

/// No parameter of the kernel, but the buffers that it reaches through addresses stored in tables or
/// structures. Pass a `&[Access]`; they are ordered and kept alive like the others.
#[derive(Debug)]
pub struct Indirect(());

/// One launch's parameters, as the driver wants them, and the memory that they name.
#[derive(Default)]
#[allow(missing_debug_implementations, reason = "it cannot be named outside the crate")]
pub struct Gathered<'a> {
    pub(crate) pointers: SmallVec<[*mut c_void; 16]>,
    pub(crate) touches: SmallVec<[Touch<'a>; INLINE]>,
}

mod sealed {
    pub trait Param {}
    pub trait Params {}
}

/// A kernel's parameter: [`In`], [`Out`], [`Indirect`], or any [`Pod`] type, which goes by value.
///
/// A struct of your own needs no dependency on `bytemuck`:
///
/// ```
/// use wavelith_cuda::{CudaArgPacker, Pod, Zeroable};
///
/// #[derive(Clone, Copy, Pod, Zeroable)]
/// #[bytemuck(crate = "wavelith_cuda")]
/// #[repr(C)]
/// struct Window {
///     start: u32,
///     gain: f32,
/// }
///
/// assert_eq!(CudaArgPacker::new().push(Window { start: 8, gain: 0.5 }).len(), 1);
/// ```
pub trait Param: sealed::Param {
    /// What a launch passes for it.
    type Value<'a>;
    /// The bytes that the kernel gets.
    #[doc(hidden)]
    type Raw: Pod;
    #[doc(hidden)]
    fn gather<'a>(value: Self::Value<'a>, gathered: &mut Gathered<'a>) -> Self::Raw;
    #[doc(hidden)]
    fn unpack(packed: &Packed) -> Option<Self::Value<'_>>;
    #[doc(hidden)]
    fn describe() -> String;
}

impl<T: Pod> sealed::Param for T {}

impl<T: Pod> Param for T {
    type Value<'a> = T;
    type Raw = T;

    fn gather(value: T, _: &mut Gathered<'_>) -> T {
        value
    }

    fn unpack(packed: &Packed) -> Option<T> {
        packed.value()
    }

    fn describe() -> String {
        type_name::<T>().into()
    }
}

macro_rules! buffer_param {
    ($marker:ident, $touch:ident) => {
        impl<T: Pod> sealed::Param for $marker<T> {}

        impl<T: Pod> Param for $marker<T> {
            type Value<'a> = &'a CudaBuffer<T>;
            type Raw = u64;

            #[inline]
            fn gather<'a>(buffer: Self::Value<'a>, gathered: &mut Gathered<'a>) -> u64 {
                gathered.touches.push(buffer.span.$touch());
                buffer.device_ptr()
            }

            fn unpack(packed: &Packed) -> Option<&CudaBuffer<T>> {
                packed.buffer()
            }

            fn describe() -> String {
                format!("a buffer of {}", type_name::<T>())
            }
        }
    };
}

buffer_param!(In, reading);
buffer_param!(Out, writing);

impl sealed::Param for Indirect {}

impl Param for Indirect {
    type Value<'a> = &'a [Access];
    type Raw = ();

    fn gather<'a>(accesses: Self::Value<'a>, gathered: &mut Gathered<'a>) {
        gathered.touches.extend(accesses.iter().map(Access::touch));
    }

    fn unpack(packed: &Packed) -> Option<&[Access]> {
        packed.accesses()
    }

    fn describe() -> String {
        "a list of accesses".into()
    }
}

/// A tuple of [`Param`]s.
pub trait Params: sealed::Params {
    /// The tuple that a launch passes.
    type Values<'a>;
    /// Each parameter's bytes and description. Those of no bytes do not reach the kernel.
    #[doc(hidden)]
    fn signature() -> Vec<(usize, String)>;
    /// Calls `launch` with pointers that are valid until it returns.
    #[doc(hidden)]
    fn gather<'a, R>(values: Self::Values<'a>, launch: impl FnOnce(&mut Gathered<'a>) -> R) -> R;
    /// Fails with the index of the first argument that is wrong, missing or extra.
    #[doc(hidden)]
    fn unpack(packed: &[Packed]) -> Result<Self::Values<'_>, usize>;
}

/// Implements [`Params`] for the tuple in brackets, and for each longer one that the rest make.
macro_rules! tuples {
    ([$($param:ident $index:tt)*] $next:ident $at:tt $($rest:tt)*) => {
        tuples!([$($param $index)*]);
        tuples!([$($param $index)* $next $at] $($rest)*);
    };
    ([$($param:ident $index:tt)*]) => {
        impl<$($param: Param),*> sealed::Params for ($($param,)*) {}

        #[allow(unused, clippy::unused_unit, clippy::let_unit_value, reason = "the empty tuple")]
        impl<$($param: Param),*> Params for ($($param,)*) {
            type Values<'a> = ($($param::Value<'a>,)*);

            fn signature() -> Vec<(usize, String)> {
                vec![$((size_of::<$param::Raw>(), $param::describe())),*]
            }

            #[inline]
            fn gather<'a, R>(values: Self::Values<'a>, launch: impl FnOnce(&mut Gathered<'a>) -> R) -> R {
                let mut gathered = Gathered::default();
                let mut raw = ($($param::gather(values.$index, &mut gathered),)*);
                $(if size_of::<$param::Raw>() > 0 {
                    gathered.pointers.push((&raw mut raw.$index).cast());
                })*
                launch(&mut gathered)
            }

            fn unpack(packed: &[Packed]) -> Result<Self::Values<'_>, usize> {
                let values = ($(packed.get($index).and_then($param::unpack).ok_or::<usize>($index)?,)*);
                let count = <[usize]>::len(&[$($index),*]);
                if packed.len() == count { Ok(values) } else { Err(count) }
            }
        }
    };
}

tuples!([]
    A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15
    P16 16 P17 17 P18 18 P19 19 P20 20 P21 21 P22 22 P23 23 P24 24 P25 25 P26 26 P27 27 P28 28 P29 29 P30 30 P31 31
);
