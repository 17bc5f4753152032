//! Whether the host or the device undoes the entropy coding of a plan.
//!
//! A warp is far slower than a core, but a device has thousands of them. So it takes a plan if it can finish the
//! plan's longest tile before the host's threads could finish the whole round.

use wavelith_jxr::Plan;

use super::on_device::Footprint;
use crate::stages::Crowd;

/// A core reads this many tiles in the time that a warp needs for one.
const WARPS_PER_CORE: f32 = 15.0;
/// More warps than this on a multiprocessor only slow each other.
const WARPS_PER_MULTIPROCESSOR: f32 = 16.0;
/// One channel of a macroblock costs as much as this many coded bytes.
const BYTES_PER_UNIT: usize = 40;

/// How many of its longest tile the plan is worth.
fn parallelism(plan: &Plan) -> f32 {
    let efforts = plan.parts().iter().flat_map(|part| {
        part.each_tile().map(|tile| {
            let [columns, rows] = part.tile(tile);
            let bytes: usize = part.packets_of(tile).flatten().map(|packet| packet.len()).sum();
            let whole = bytes + columns.len() * rows.len() * part.transform.channels * BYTES_PER_UNIT;
            whole as f32 * (part.tile_area(tile)[1].end - rows.start) as f32 / rows.len() as f32
        })
    });
    let (sum, longest) =
        efforts.fold((0.0, 0.0), |(sum, longest), effort| (sum + effort, effort.max(longest)));
    sum / longest
}

/// The plan's work on the device, if that is the faster way.
pub fn choose(plan: &Plan, coded_len: usize, crowd: &Crowd) -> Option<Footprint> {
    let least_warps = WARPS_PER_CORE * rayon::current_num_threads() as f32;
    let most_warps = WARPS_PER_MULTIPROCESSOR * crowd.engine.multiprocessors as f32;
    let parallelism = parallelism(plan);
    let pays = |copies: f32| (copies * parallelism).min(most_warps) >= least_warps;
    if !pays(crowd.copies) || crowd.residence.is_some_and(|own| crowd.engine.cache.find(own).is_some()) {
        return None;
    }
    let footprint = Footprint::new(plan, coded_len)?;
    let copies_in_budget = crowd.budget / (footprint.scratch * size_of::<u32>() + crowd.held);
    pays(copies_in_budget as f32).then_some(footprint)
}
