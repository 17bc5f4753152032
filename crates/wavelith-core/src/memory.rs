//! Allocations whose size comes from a file, so that failure is an error and not an abort.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::Zeroable;

use crate::{Error, Result, error};

/// Small allocations, such as an error's message, abort if they fail. This much is left for them.
const HEADROOM: usize = 48 << 20;
/// A thread looks for the headroom each time that it has taken this much.
const BETWEEN_LOOKS: usize = 4 << 20;

/// The address space that glibc needs to give a thread a heap, or a further one. Without that, each of the
/// thread's small allocations takes a whole page.
pub const ROOM_FOR_HEAP: usize = 128 << 20;

thread_local! {
    static TAKEN_SINCE_LOOK: Cell<usize> = const { Cell::new(0) };
}

/// The bytes of all [`Allowance`]s.
static ALLOWED: AtomicUsize = AtomicUsize::new(0);

/// More headroom for as long as it lives, for work whose small allocations grow with the request.
#[derive(Debug)]
#[must_use]
pub struct Allowance(usize);

impl Allowance {
    /// Fails unless there is room for `count` things of `bytes` each.
    pub fn new(count: usize, bytes: usize) -> Result<Self> {
        let total = count.saturating_mul(bytes);
        // A little fits in the usual headroom, and is not worth a look.
        if total < 1 << 20 {
            return Ok(Self(0));
        }
        let total = total.max(ROOM_FOR_HEAP);
        if !has_room(total) {
            return Err(exhausted::<u8>(total));
        }
        ALLOWED.fetch_add(total, Ordering::Relaxed);
        Ok(Self(total))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        ALLOWED.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// Whether `bytes` could be taken now and leave the headroom. Nothing is touched, so it takes microseconds.
pub fn has_room(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    let wanted = bytes.saturating_add(HEADROOM + ALLOWED.load(Ordering::Relaxed));
    let fits = std::hint::black_box(&mut probe).try_reserve(wanted).is_ok();
    std::hint::black_box(&probe);
    fits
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

/// Notes that `len` elements were taken.
fn leaves_headroom<T>(len: usize) -> bool {
    let taken = TAKEN_SINCE_LOOK.get().saturating_add(len * size_of::<T>());
    let is_left = taken < BETWEEN_LOOKS || has_room(0);
    // After a refusal, every allocation looks again.
    TAKEN_SINCE_LOOK.set(if taken >= BETWEEN_LOOKS && is_left { 0 } else { taken });
    is_left
}

fn exhausted<T>(len: usize) -> Error {
    error!(OutOfMemory, "cannot allocate {} bytes of host memory", len.saturating_mul(size_of::<T>()))
}
