//! The public plan: a codec's plan, and what the GPU has learnt of it.

use std::borrow::Cow;
use std::sync::OnceLock;

use wavelith_codecs::Plan;
use wavelith_core::coding::Frame;
use wavelith_core::{Codec, DecodeOptions, Result, SurfaceLayout};

use crate::pipeline::cache::Residence;
use crate::stages::Assigned;

/// One coded image with its headers parsed and checked, ready to decode any number of times.
///
/// A plan borrows or owns its bytes. Making one needs no GPU, and threads can make many at once.
pub struct CudaDecodePlan<'a> {
    pub(crate) plan: Plan<'a>,
    assigned: OnceLock<Result<Assigned>>,
    pub(crate) residence: Residence,
}

/// Makes a codec's plan ready for a session.
pub fn wrap(plan: Plan<'_>) -> CudaDecodePlan<'_> {
    CudaDecodePlan { plan, assigned: OnceLock::new(), residence: Residence::default() }
}

/// The codec's plan, which can also be decoded on the CPU.
pub fn inner<'p, 'a>(plan: &'p CudaDecodePlan<'a>) -> &'p Plan<'a> {
    &plan.plan
}

impl<'a> CudaDecodePlan<'a> {
    /// Plans the decoding of a file or codestream that holds one image and is in no container.
    pub fn new(bytes: impl Into<Cow<'a, [u8]>>, options: &DecodeOptions) -> Result<Self> {
        Plan::new(Frame::plain(bytes), options).map(wrap)
    }

    /// The size and type of the result, laid out without padding.
    pub fn layout(&self) -> &SurfaceLayout {
        self.plan.layout()
    }

    /// How the image is coded. For JPEG 2000, its first band decides.
    pub fn codec(&self) -> Codec {
        self.plan.codec()
    }

    /// The damage that lenient planning passed over.
    pub fn warnings(&self) -> &[String] {
        self.plan.warnings()
    }

    /// Its stage and its needs, which are worked out when they are first asked for.
    pub(crate) fn assigned(&self) -> Result<&Assigned> {
        self.assigned.get_or_init(|| Assigned::new(&self.plan)).as_ref().map_err(Clone::clone)
    }
}

impl std::fmt::Debug for CudaDecodePlan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CudaDecodePlan({})", self.layout())
    }
}
