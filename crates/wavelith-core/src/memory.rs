//! Allocations whose size comes from a file, so that failure is an error and not an abort.

use bytemuck::Zeroable;

use crate::{Error, Result, error};

/// A vector of zeros. Large ones come from fresh pages and cost nothing until they are touched.
pub fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| exhausted::<T>(len))
}

/// Makes room for `more` elements.
pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    vector.try_reserve(more).map_err(|_| exhausted::<T>(more))
}

fn exhausted<T>(len: usize) -> Error {
    error!(OutOfMemory, "cannot allocate {} bytes of host memory", len.saturating_mul(size_of::<T>()))
}
