//! Where a batch's pixels go, and what may go there.

use bytemuck::cast_slice;
use wavelith_core::{Region, Result, SurfaceLayout, ensure};
use wavelith_cuda::{CudaBuffer, CudaDeviceBuffer, CudaLaunchConfig, Stream};

use super::CudaBatchDestination;
use super::flight::Outcome;
use crate::device::pixels::{COMPOSE_THREADS, EraseArgs, KNOWN_TO_FAIL, Plane, Suspect};
use crate::engine::Engine;
use crate::plan::CudaDecodePlan;

/// The rows of a failed image are zeroed by this many thread blocks.
const ERASERS: u32 = 4;

/// A rectangle of one plan's result, and its place in one image of a dense batch.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Paste {
    pub plan: usize,
    pub image: usize,
    /// Its first column and row in the plan's result, which repeats its last ones if it is too small.
    pub from: [u32; 2],
    pub to: Region,
}

pub enum Sink<'s> {
    /// To new memory, an allocation for each bundle.
    Own,
    /// Each plan's to the slot of the same index.
    Dense(&'s CudaBatchDestination),
    /// In pastes, which are sorted by plan. Each image has an outcome already.
    Mosaic(&'s CudaBatchDestination, &'s [Paste], Vec<Outcome>),
}

/// The pastes of one plan.
pub fn pastes_of(pastes: &[Paste], plan: usize) -> &[Paste] {
    let from = &pastes[pastes.partition_point(|paste| paste.plan < plan)..];
    &from[..from.partition_point(|paste| paste.plan == plan)]
}

/// Whether every channel has the pixel at `(x, y)`.
fn has_pixel(layout: &SurfaceLayout, [x, y]: [u32; 2]) -> bool {
    layout.channels().iter().all(|channel| x < channel.width && y < channel.height)
}

impl Sink<'_> {
    /// Checks that a batch of so many plans can go here.
    pub fn check(&self, plans: usize) -> Result<()> {
        let (layout, count, pastes) = match self {
            Self::Own => return Ok(()),
            Self::Dense(destination) => (destination.layout(), plans, &[][..]),
            Self::Mosaic(destination, pastes, outcomes) => (destination.layout(), outcomes.len(), *pastes),
        };
        let slots = layout.count();
        ensure!(count == slots, InvalidArgument, "the destination has {slots} slots for {count} images");
        let last = |to: Region| {
            [(to.x, to.width), (to.y, to.height)].map(|(start, len)| start.saturating_add(len.max(1) - 1))
        };
        let is_inside = |paste: &Paste| {
            paste.plan < plans && paste.image < slots && has_pixel(layout.image(), last(paste.to))
        };
        ensure!(pastes.iter().all(is_inside), InvalidArgument, "a paste lies outside the batch");
        Ok(())
    }

    /// Checks that the plan at `index` can go where it should.
    pub fn admit(&self, index: usize, plan: &CudaDecodePlan) -> Result<()> {
        let image = plan.layout();
        match self {
            Self::Own => {}
            Self::Dense(destination) => {
                let slot = destination.layout().image();
                ensure!(
                    image.holds_same_samples(slot),
                    InvalidArgument,
                    "the image is {image}, and its destination is {slot}"
                );
            }
            Self::Mosaic(destination, pastes, _) => {
                let picture = destination.layout().image();
                let kind = |layout: &SurfaceLayout| (layout.sample_type(), layout.channels().len());
                let fits = kind(image) == kind(picture)
                    && pastes_of(pastes, index).iter().all(|paste| has_pixel(image, paste.from));
                ensure!(fits, Corrupt, "a tile of {image} does not fit its place in a picture of {picture}");
            }
        }
        plan.rows().map(drop)
    }

    /// Queues the zeroing of the images that turn out to have failed, after all waves. Returns its table.
    pub fn erase_failed(
        &self,
        engine: &Engine,
        stream: &Stream,
        plans: &[Outcome],
        status: &CudaBuffer<u32>,
    ) -> wavelith_cuda::Result<Option<CudaDeviceBuffer>> {
        let suspect = |image: usize, plan: usize| Suspect {
            image: image as u32,
            status: if plans[plan].is_ok() { plan as u32 } else { KNOWN_TO_FAIL },
        };
        let (destination, suspects): (_, Vec<_>) = match self {
            Self::Own => return Ok(None),
            Self::Dense(destination) => {
                (destination, (0..plans.len()).map(|plan| suspect(plan, plan)).collect())
            }
            Self::Mosaic(destination, pastes, images) => {
                let failed = (0..).zip(images).filter(|(_, outcome)| outcome.is_err());
                let failed = failed.map(|(image, _)| Suspect { image, status: KNOWN_TO_FAIL });
                (
                    destination,
                    pastes.iter().map(|paste| suspect(paste.image, paste.plan)).chain(failed).collect(),
                )
            }
        };
        let (layout, first) = (destination.layout(), destination.surface(0));
        let channels = layout.image().channels().iter().enumerate();
        let planes: Vec<_> = channels
            .map(|(index, size)| Plane {
                channel: first.channel(index, [0, 0]),
                width: size.width,
                height: size.height,
            })
            .collect();
        let (tables, [planes_at, suspects_at]) =
            engine.upload([cast_slice(&planes), cast_slice(&suspects)])?;
        let args = EraseArgs {
            suspects: suspects_at,
            status: status.device_ptr(),
            planes: planes_at,
            image_stride: layout.image_stride() as u64,
            plane_count: planes.len() as u32,
            size: layout.image().sample_type().size() as u32,
        };
        let accesses = [tables.read_access(), status.read_access(), destination.buffer().write_access()];
        let config = CudaLaunchConfig::new((suspects.len() as u32, ERASERS), COMPOSE_THREADS);
        engine.launch(stream, &engine.programs.erase, config, args, &accesses)?;
        Ok(Some(tables))
    }
}
