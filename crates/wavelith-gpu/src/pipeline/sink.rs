//! Where the pixels of a round go.

use std::ops::Range;

use wavelith_codecs::batch::{Paste, check_fits, pastes_of};
use wavelith_core::{Result, SurfaceLayout, ensure};
use wavelith_cuda::CudaDeviceBuffer;

use super::ALIGNMENT;
use super::engine::Engine;
use crate::memory::allocate_images;
use crate::stages::Assigned;
use crate::stages::pixels::{Surface, Tasks};
use crate::{CudaBatchDestination, CudaDecodePlan, CudaDestination};

#[derive(Clone, Copy)]
pub enum Sink<'s> {
    /// To new memory, an allocation for each bundle.
    Own,
    /// Each plan's to the slot of the same number.
    Slots(&'s CudaBatchDestination),
    /// Each plan's in rectangles, to images that lie in `buffers`.
    Pastes { pastes: &'s [Paste], images: &'s [Option<Surface<'s>>], buffers: &'s [CudaDeviceBuffer] },
}

impl<'s> Sink<'s> {
    /// Checks that the plan of this number fits its place.
    pub fn check(self, index: usize, layout: &SurfaceLayout) -> Result<()> {
        match self {
            Self::Own => Ok(()),
            Self::Slots(destination) => check_fits(layout, destination.layout().image()),
            Self::Pastes { pastes, images, .. } => {
                let fits = |paste: &Paste| {
                    images[paste.image].is_some_and(|image| image.takes(layout, paste.channel, paste.to))
                };
                ensure!(
                    pastes_of(pastes, index).iter().all(fits),
                    Corrupt,
                    "{layout} does not fit its place"
                );
                Ok(())
            }
        }
    }

    /// The bytes that hold a plan's samples between two kernels: what its stage asks for, and then the codec's
    /// output unless that is the result.
    pub fn held_bytes(self, plan: &CudaDecodePlan, assigned: &Assigned) -> [usize; 2] {
        let is_held = matches!(self, Self::Pastes { .. }) || plan.plan.operations().is_some();
        let output = if is_held { plan.plan.output().layout().byte_len() } else { 0 };
        [assigned.needs.held, output].map(|len| len.next_multiple_of(ALIGNMENT))
    }

    /// The buffers that a bundle writes, and its images if they are new.
    pub fn memory<'l>(
        self,
        engine: &Engine,
        indices: Range<usize>,
        layouts: impl Iterator<Item = &'l SurfaceLayout> + Clone,
    ) -> Result<(Vec<CudaDeviceBuffer>, Vec<CudaDestination>)> {
        match self {
            Self::Own => allocate_images(&engine.pool, layouts).map(|(buffer, own)| (vec![buffer], own)),
            Self::Slots(slots) => Ok((vec![slots.slots(indices)?], Vec::new())),
            Self::Pastes { buffers, .. } => Ok((buffers.to_vec(), Vec::new())),
        }
    }

    /// Where a plan stores its result. A tile stays where it is `held`, and `tasks` then paste it.
    pub fn surface(
        self,
        index: usize,
        own: Option<&'s CudaDestination>,
        held: Surface<'s>,
        tasks: &mut Tasks,
    ) -> Surface<'s> {
        match self {
            Self::Own => own.expect("each plan got an image").surface(),
            Self::Slots(slots) => slots.surface(index),
            Self::Pastes { pastes, images, .. } => {
                for paste in pastes_of(pastes, index) {
                    tasks.paste(held, paste, images[paste.image].expect("the tile was admitted"));
                }
                held
            }
        }
    }
}
