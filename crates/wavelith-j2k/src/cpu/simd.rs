//! Aligned buffers, and short names for the vector operations that every stage uses.
//!
//! Rows are padded to whole [`LANES`], so no loop has a scalar tail. Functions that take a `Simd`
//! token are inlined into a `Simd::vectorize` call, which gives them its instruction set.

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Simd, SimdBase};
use wavelith_core::{Result, memory};

/// The 32-bit lanes in the widest vector, which is also a cache line.
pub(super) const LANES: usize = 16;

/// A length rounded up to whole vectors.
pub(super) const fn padded(len: usize) -> usize {
    len.next_multiple_of(LANES)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u32; LANES]);

/// Reusable 32-bit words that start on a cache line.
#[derive(Default)]
pub(super) struct Buffer(Vec<CacheLine>);

impl Buffer {
    /// The first `len` words, with any contents. Growing loses the contents.
    #[inline]
    pub fn resized<T: Pod>(&mut self, len: usize) -> Result<&mut [T]> {
        let lines = len.div_ceil(LANES);
        if self.0.len() < lines {
            self.0 = memory::zeroed(lines)?;
        }
        Ok(&mut bytemuck::cast_slice_mut(&mut self.0)[..len])
    }

    #[inline(always)]
    pub fn words(&self) -> &[u32] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn byte_len(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// The vector at `slice[at..]`.
#[inline(always)]
pub(super) fn load<S: Simd, V: SimdBase<S>>(simd: S, slice: &[V::Element], at: usize) -> V {
    V::from_slice(simd, &slice[at..at + V::LEN])
}

/// Stores a vector at `slice[at..]`.
#[inline(always)]
pub(super) fn store<S: Simd, V: SimdBase<S>>(vector: V, slice: &mut [V::Element], at: usize) {
    vector.store_slice(&mut slice[at..at + V::LEN]);
}

/// The lane before each of `vector`'s, where `earlier` is the vector before.
#[inline(always)]
pub(super) fn preceding<S: Simd, V: SimdBase<S>>(earlier: V, vector: V) -> V {
    match V::LEN {
        4 => earlier.slide::<3>(vector),
        8 => earlier.slide::<7>(vector),
        _ => earlier.slide::<{ LANES - 1 }>(vector),
    }
}

/// Starts to bring `len` elements from `at` into the cache. They need not lie in `slice`.
#[inline(always)]
pub(crate) fn prefetch<S: Simd, T>(simd: S, slice: &[T], at: usize, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse2) = simd.level().as_sse2() {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        fearless_simd::kernel!(
            #[inline(always)]
            fn line(_sse2: Sse2, start: *const i8) {
                _mm_prefetch::<_MM_HINT_T0>(start);
            }
        );
        let step = size_of::<CacheLine>() / size_of::<T>();
        for index in 0..len / step {
            line(sse2, slice.as_ptr().wrapping_add(at + index * step).cast());
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (simd, slice, at, len);
}

/// Runs `$body` in a function of its own that has the instruction set of `$simd`. The hot loops
/// each get one, so that they do not compete for registers.
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $crate::cpu::simd::apart(
            $simd,
            #[inline(always)]
            || $body,
        )
    };
}
pub(super) use vectorized;

#[inline(never)]
pub(super) fn apart<S: Simd, R>(simd: S, body: impl FnOnce() -> R) -> R {
    simd.vectorize(body)
}
