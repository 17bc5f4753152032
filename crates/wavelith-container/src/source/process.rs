//! State that a forked child must not share, as it has neither the threads nor their held locks.

use std::sync::OnceLock;

/// A value for each process. A child leaves its parent's untouched, and never drops it.
pub(super) struct PerProcess<T>(OnceLock<Box<Generation<T>>>);

struct Generation<T> {
    process: u32,
    value: T,
    child: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self) -> &T {
        let process = std::process::id();
        let new = || Box::new(Generation { process, value: T::default(), child: Self::new() });
        let mut latest = self.0.get_or_init(new);
        // An ancestor that has ended may have had the same number, so only the last one counts.
        while latest.process != process || latest.child.0.get().is_some() {
            latest = latest.child.0.get_or_init(new);
        }
        &latest.value
    }
}
