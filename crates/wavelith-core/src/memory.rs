//! Allocations whose size comes from a file, so that failure is an error and not an abort.

use std::cell::Cell;

use bytemuck::Zeroable;

use crate::{Error, Result, error};

/// Small allocations, such as an error's message, abort if they fail. This much is left for them.
const HEADROOM: usize = 48 << 20;
/// A thread looks for the headroom each time that it has taken this much.
const BETWEEN_LOOKS: usize = 4 << 20;

thread_local! {
    static TAKEN_SINCE_LOOK: Cell<usize> = const { Cell::new(0) };
}

/// A vector of zeros. Large ones come from fresh pages and cost nothing until they are touched.
pub fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let vector = bytemuck::allocation::try_zeroed_vec(len).ok();
    vector.filter(|_| leaves_headroom::<T>(len)).ok_or_else(|| exhausted::<T>(len))
}

/// Makes room for `more` elements.
#[inline]
pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    if more <= vector.capacity() - vector.len() { Ok(()) } else { grow(vector, more) }
}

fn grow<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    let before = vector.capacity();
    if vector.try_reserve(more).is_ok() && leaves_headroom::<T>(vector.capacity() - before) {
        return Ok(());
    }
    vector.shrink_to(before);
    Err(exhausted::<T>(vector.len().saturating_add(more)))
}

/// Notes that `len` elements were taken. The headroom is never touched, so looking takes microseconds.
fn leaves_headroom<T>(len: usize) -> bool {
    let taken = TAKEN_SINCE_LOOK.get().saturating_add(len * size_of::<T>());
    let mut probe = Vec::<u8>::new();
    let is_left = taken < BETWEEN_LOOKS || std::hint::black_box(&mut probe).try_reserve(HEADROOM).is_ok();
    std::hint::black_box(&probe);
    // After a refusal, every allocation looks again.
    TAKEN_SINCE_LOOK.set(if taken >= BETWEEN_LOOKS && is_left { 0 } else { taken });
    is_left
}

fn exhausted<T>(len: usize) -> Error {
    error!(OutOfMemory, "cannot allocate {} bytes of host memory", len.saturating_mul(size_of::<T>()))
}
