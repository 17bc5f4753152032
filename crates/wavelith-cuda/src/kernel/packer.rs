//! Launches whose arguments are gathered at run time.

use std::any::{TypeId, type_name};
use std::fmt;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::error::{CudaError, Result};
use crate::kernel::launch::CudaLaunchConfig;
use crate::kernel::program::CudaProgram;
use crate::kernel::{Kernel, Params};
use crate::memory::buffer::CudaBuffer;
use crate::memory::{Access, Span};
use crate::stream::Stream;

enum Content {
    Value(SmallVec<[u8; 32]>),
    Buffer(Span),
    Accesses(Vec<Access>),
}

/// One argument, with its type or its element type.
pub struct Packed {
    content: Content,
    type_id: TypeId,
    type_name: &'static str,
}

impl Packed {
    pub(crate) fn value<T: Pod>(&self) -> Option<T> {
        let Content::Value(bytes) = &self.content else { return None };
        (self.type_id == TypeId::of::<T>()).then(|| bytemuck::pod_read_unaligned(bytes))
    }

    pub(crate) fn buffer<T: Pod>(&self) -> Option<&CudaBuffer<T>> {
        let Content::Buffer(span) = &self.content else { return None };
        // SAFETY: a buffer is a transparent wrapper of its span, and this one came from a buffer of `T`.
        (self.type_id == TypeId::of::<T>()).then(|| unsafe { &*std::ptr::from_ref(span).cast() })
    }

    pub(crate) fn accesses(&self) -> Option<&[Access]> {
        let Content::Accesses(accesses) = &self.content else { return None };
        Some(accesses)
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.content {
            Content::Value(_) => f.write_str(self.type_name),
            Content::Buffer(_) => write!(f, "a buffer of {}", self.type_name),
            Content::Accesses(_) => f.write_str("a list of accesses"),
        }
    }
}

/// A launch's arguments, pushed one at a time in the kernel's order.
///
/// The launch checks their number and types against the kernel's declaration, so it is as safe as a
/// typed one. It then empties the packer, which keeps its memory for the next.
#[derive(Debug, Default)]
pub struct CudaArgPacker(Vec<Packed>);

impl CudaArgPacker {
    /// An empty packer.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an argument that goes by value.
    pub fn push<T: Pod>(&mut self, value: T) -> &mut Self {
        self.add::<T>(Content::Value(bytemuck::bytes_of(&value).into()))
    }

    /// Adds a buffer. The kernel's declaration says whether it is read or written.
    pub fn push_buffer<T: Pod>(&mut self, buffer: &CudaBuffer<T>) -> &mut Self {
        self.add::<T>(Content::Buffer(buffer.span.clone()))
    }

    /// Adds the accesses for an [`Indirect`](crate::Indirect) parameter.
    pub fn push_indirect(&mut self, accesses: &[Access]) -> &mut Self {
        self.add::<Access>(Content::Accesses(accesses.to_vec()))
    }

    fn add<T: 'static>(&mut self, content: Content) -> &mut Self {
        self.0.push(Packed { content, type_id: TypeId::of::<T>(), type_name: type_name::<T>() });
        self
    }

    /// How many arguments it holds.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops its arguments.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

mod sealed {
    pub trait AnyProgram {}
}

/// A [`CudaProgram`] of any kernel. Nothing else implements it.
pub trait AnyProgram: fmt::Debug + Send + Sync + sealed::AnyProgram {
    /// The kernel's name.
    fn name(&self) -> &'static str;

    #[doc(hidden)]
    fn launch_packed(&self, stream: &Stream, config: &CudaLaunchConfig, packed: &[Packed]) -> Result<()>;
}

impl<K: Kernel> sealed::AnyProgram for CudaProgram<K> {}

impl<K: Kernel> AnyProgram for CudaProgram<K> {
    fn name(&self) -> &'static str {
        K::NAME
    }

    fn launch_packed(&self, stream: &Stream, config: &CudaLaunchConfig, packed: &[Packed]) -> Result<()> {
        let args = K::Args::unpack(packed).map_err(|argument| {
            let wanted =
                K::Args::signature().into_iter().nth(argument).map_or("nothing".into(), |(_, what)| what);
            let given = packed.get(argument).map_or("nothing".into(), |given| format!("{given:?}"));
            CudaError::ArgumentMismatch {
                kernel: K::NAME,
                argument,
                reason: format!("expected {wanted}, and got {given}"),
            }
        })?;
        stream.launch(self, config, args)
    }
}

impl Stream {
    /// Queues a kernel with the arguments in `packer`, and empties it whether or not that succeeds.
    pub fn launch_with_packer(
        &self,
        program: &dyn AnyProgram,
        config: &CudaLaunchConfig,
        packer: &mut CudaArgPacker,
    ) -> Result<()> {
        let result = program.launch_packed(self, config, &packer.0);
        packer.clear();
        result
    }
}

/// An operation that packs its own arguments, so that a `Vec<Box<dyn RuntimeOp>>` can be a model's
/// forward pass. The `forward_pass` example builds one.
pub trait RuntimeOp {
    /// The kernel to launch.
    fn program(&self) -> &dyn AnyProgram;

    /// The shape of the launch.
    fn config(&self) -> CudaLaunchConfig;

    /// Pushes the kernel's arguments on an empty packer.
    fn pack(&self, packer: &mut CudaArgPacker);

    /// Packs the arguments and queues the launch.
    fn run(&self, stream: &Stream, packer: &mut CudaArgPacker) -> Result<()> {
        packer.clear();
        self.pack(packer);
        stream.launch_with_packer(self.program(), &self.config(), packer)
    }
}
