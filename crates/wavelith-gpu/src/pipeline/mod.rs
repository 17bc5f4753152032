//! From plans to queued work: a [`round`] cuts them into [`bundle`]s, whose stages fill an [`upload`] each,
//! and which join a [`wave`].

pub mod bundle;
pub mod cache;
mod census;
pub mod copy;
pub mod engine;
pub mod idle;
pub mod lanes;
pub mod profile;
pub mod round;
pub mod sink;
pub mod upload;
pub mod wave;

use std::ops::Range;
use std::sync::Mutex;

use rayon::prelude::*;
use wavelith_core::Result;

use crate::lock;

/// Payloads and held samples start at multiples of this, which suits any load or store.
pub const ALIGNMENT: usize = 16;

/// Lets the pool's threads take jobs in their order, so that the first are done as early as they can be.
/// After a failure no more are started.
pub fn in_order<J>(
    jobs: impl ExactSizeIterator<Item = J> + Send,
    work: impl Fn(J) -> Result<()> + Sync,
) -> Result<()> {
    let workers = (0..rayon::current_num_threads().min(jobs.len())).into_par_iter().with_max_len(1);
    let jobs = Mutex::new(Some(jobs));
    let next = || lock(&jobs).as_mut()?.next();
    workers
        .try_for_each(|_| std::iter::from_fn(next).try_for_each(&work).inspect_err(|_| *lock(&jobs) = None))
}

/// Cuts a list into runs whose weights come as near to `target` as they can, and gives each with its weight.
pub fn runs(
    weights: impl Iterator<Item = usize>,
    target: usize,
) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut weights = weights.peekable();
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        let mut total = weights.next()?;
        end += 1;
        while let Some(weight) = weights.next_if(|weight| total + weight / 2 < target) {
            total += weight;
            end += 1;
        }
        Some((start..end, total))
    })
}
