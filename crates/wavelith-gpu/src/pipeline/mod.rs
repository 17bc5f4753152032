//! From plans to queued work: a [`round`] cuts them into [`bundle`]s, whose stages fill an [`upload`] each,
//! and which join a [`wave`].

pub mod bundle;
pub mod cache;
pub mod copy;
pub mod engine;
pub mod idle;
pub mod lanes;
pub mod profile;
pub mod round;
pub mod upload;
pub mod wave;

use std::ops::Range;

/// Payloads and held samples start at multiples of this, which suits any load or store.
pub const ALIGNMENT: usize = 16;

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
