//! What becomes of an image, and how the outcomes of its parts add up.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Result;

/// An image's warnings, or why it failed.
pub type Outcome = Result<Vec<String>>;

/// A warning is compared with this many earlier ones, which keeps merging linear.
const REPEATS_WITHIN: usize = 32;

/// Adds the outcome of a part to that of the whole. The first error wins, and warnings do not repeat.
pub fn merge(whole: &mut Outcome, part: &Outcome) {
    match (&mut *whole, part) {
        (Ok(warnings), Ok(more)) => {
            for warning in more {
                if !warnings.iter().rev().take(REPEATS_WITHIN).any(|known| known == warning) {
                    warnings.push(warning.clone());
                }
            }
        }
        (Ok(_), Err(error)) => *whole = Err(error.clone()),
        (Err(_), _) => {}
    }
}

/// Fails with the first error among a batch's results, marked with its index.
pub fn check_batch<T>(results: &[Result<T>]) -> Result<()> {
    let failure = |(index, result): (usize, &Result<T>)| Some(result.as_ref().err()?.of_item(index));
    results.iter().enumerate().find_map(failure).map_or(Ok(()), Err)
}

/// The first of an image's numbered parts that has failed, while threads take them in any order.
///
/// Later parts can be passed over, and the error that is reported never depends on the threads.
#[derive(Debug)]
pub struct FirstFailure(AtomicUsize);

impl Default for FirstFailure {
    fn default() -> Self {
        Self(AtomicUsize::new(usize::MAX))
    }
}

impl FirstFailure {
    /// Whether an earlier part has failed.
    pub fn precedes(&self, part: usize) -> bool {
        self.0.load(Ordering::Relaxed) < part
    }

    /// Notes that a part has failed.
    pub fn note(&self, part: usize) {
        self.0.fetch_min(part, Ordering::Relaxed);
    }

    /// Works on a part, unless an earlier one has failed.
    pub fn attempt<T>(&self, part: usize, work: impl FnOnce() -> Result<T>) -> Option<Result<T>> {
        (!self.precedes(part)).then(|| work().inspect_err(|_| self.note(part)))
    }
}
