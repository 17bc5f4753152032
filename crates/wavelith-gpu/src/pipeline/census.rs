//! What a round holds, judged by the plans that have been made so far.

use std::sync::atomic::{AtomicUsize, Ordering};

use wavelith_core::Result;

use super::engine::Engine;
use crate::CudaDecodePlan;
use crate::stages::{Assigned, Crowd};

/// Plans of up to this many times the mean size are all judged alike, so that a round is seldom split.
const USUAL_SIZE: f32 = 2.0;

/// A plan, and what replaces its usual needs in this round.
pub struct Entered<P> {
    pub plan: P,
    pub crowded: Option<Box<Assigned>>,
}

pub struct Census<'c> {
    engine: &'c Engine,
    caches: bool,
    /// About the coded bytes of each plan.
    sizes: &'c [usize],
    mean_size: f32,
    budget: usize,
    /// How many plans so far do not gain from crowds, and how many do.
    seen: [AtomicUsize; 2],
}

impl<'c> Census<'c> {
    pub fn new(engine: &'c Engine, sizes: &'c [usize], caches: bool) -> Self {
        let mean_size = sizes.iter().sum::<usize>() as f32 / sizes.len() as f32;
        Self { engine, caches, sizes, mean_size, budget: engine.lanes.budget(), seen: Default::default() }
    }

    /// Counts a plan, for which the round holds so many bytes. Returns what its stage prefers in such a round.
    pub fn count(&self, index: usize, plan: &CudaDecodePlan, held: usize) -> Result<Option<Box<Assigned>>> {
        let assigned = plan.assigned()?;
        let gains = assigned.needs.gains_from_crowds;
        let alike = self.seen[usize::from(gains)].fetch_add(1, Ordering::Relaxed) + 1;
        if !gains {
            return Ok(None);
        }
        let share = alike as f32 / (alike + self.seen[0].load(Ordering::Relaxed)) as f32;
        let excess = (self.sizes[index] as f32 / (USUAL_SIZE * self.mean_size)).max(1.0);
        let crowd = Crowd {
            engine: self.engine,
            residence: self.caches.then_some(&plan.residence),
            copies: share * self.sizes.len() as f32 / excess,
            budget: self.budget,
            held,
        };
        Ok(assigned.among(&plan.plan, &crowd))
    }
}
