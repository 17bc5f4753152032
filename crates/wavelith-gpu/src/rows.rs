//! What one plan adds to a bundle, in parts that different threads can write.

use wavelith_core::{Result, ensure};

use crate::plan::{CodecPlan, CudaDecodePlan};
use crate::tables::{Counts, Table, Tables};
use crate::target::Surface;
use crate::{compose, j2k};

/// Kernels count scratch memory in 32-bit words, with 32 bits, and leave some room for alignment.
pub const MAX_SCRATCH_WORDS: usize = (1 << 32) - (1 << 16);
/// Kernels hold coordinates in 32-bit signed integers.
const MAX_SIDE: u32 = 1 << 30;
/// Payloads and held samples start at multiples of this, which suits any load or store.
pub const ALIGNMENT: usize = 16;

/// Where one submission has put a plan.
#[derive(Clone, Copy, Debug)]
pub struct Place<'p> {
    /// The address of its payload.
    pub payload: u64,
    /// The address of its components, if it is composed.
    pub components: u64,
    /// Its first word in the wave's scratch memory.
    pub scratch: usize,
    /// Its status word.
    pub status: u32,
    pub surface: Surface<'p>,
}

#[derive(Debug)]
pub enum Work {
    J2k(j2k::Work),
    /// Finished samples: the payload, and its copy to the surface.
    Pixels,
}

#[derive(Debug)]
pub struct Part {
    /// The rows of the plan's earlier parts.
    pub start: Counts,
    pub work: Work,
}

#[derive(Debug)]
pub struct Rows {
    pub parts: Vec<Part>,
    pub total: Counts,
    /// A key for each job.
    pub keys: Vec<j2k::Key>,
    /// Words of scratch memory for its Part 1 blocks' states, which the wave's schedule places.
    pub state: usize,
    /// Bytes for its components, if it is composed.
    pub components: usize,
}

impl Rows {
    pub fn count(plan: &CudaDecodePlan) -> Result<Self> {
        let layout = plan.layout();
        let too_large = "is too large for the GPU path; decode it in regions, or on the CPU";
        let samples = layout.byte_len() / layout.sample_type().size();
        ensure!(
            layout.width().max(layout.height()) <= MAX_SIDE && samples <= MAX_SCRATCH_WORDS,
            LimitExceeded,
            "the image ({layout}) {too_large}"
        );

        let place = Place {
            payload: 0,
            components: 0,
            scratch: 0,
            status: 0,
            surface: Surface { address: 0, layout },
        };
        let (mut tables, mut keys) = (Tables::counting(), Vec::new());
        let parts = match &plan.codec {
            CodecPlan::J2k(plan) => j2k::divide(plan, &place, &mut tables, &mut keys),
            CodecPlan::Jxr(_) => Vec::new(),
            CodecPlan::Pixels(_) => {
                write(plan, &Work::Pixels, &place, &mut tables);
                vec![Part { start: Counts::ZERO, work: Work::Pixels }]
            }
        };
        let mut total = tables.counts();
        total.payload = total.payload.next_multiple_of(ALIGNMENT);
        let state = j2k::Key::state_bound(&keys);
        ensure!(
            total.scratch + state <= MAX_SCRATCH_WORDS,
            LimitExceeded,
            "the image ({layout}) {too_large}"
        );
        let compose = if let CodecPlan::J2k(plan) = &plan.codec { plan.compose() } else { None };
        let components =
            compose.map_or(0, |compose| compose.components.layout().byte_len().next_multiple_of(ALIGNMENT));
        Ok(Self { parts, total, keys, state, components })
    }

    /// The rows of the parts before `part`, which may be one past the last.
    pub fn before(&self, part: usize) -> &Counts {
        self.parts.get(part).map_or(&self.total, |part| &part.start)
    }

    /// Writes a part's rows, and its payload if there is memory for it.
    pub fn write<'t>(
        &self,
        plan: &CudaDecodePlan,
        part: usize,
        place: &Place,
        payload: &'t mut [u8],
        tables: &mut Tables<'t>,
    ) {
        let Part { start, work } = &self.parts[part];
        (tables.payload, tables.scratch) =
            (Table::new(start.payload, payload), place.scratch + start.scratch);
        write(plan, work, place, tables);
    }
}

fn write(plan: &CudaDecodePlan, work: &Work, place: &Place, tables: &mut Tables) {
    match (&plan.codec, work) {
        (CodecPlan::J2k(plan), Work::J2k(work)) => j2k::write(plan, work, place, tables, None),
        (CodecPlan::Pixels(image), Work::Pixels) => {
            tables.payload.extend(image.as_bytes());
            compose::copy(tables, Surface { address: place.payload, layout: image.layout() }, place.surface);
        }
        _ => unreachable!("a plan's parts are of its own kind"),
    }
}
