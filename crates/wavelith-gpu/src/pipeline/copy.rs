//! Copying long runs of bytes to pinned memory.
#![allow(unsafe_code, reason = "stores that pass the cache take raw pointers")]

/// Like `copy_from_slice`, for bytes that only the device will read.
///
/// An ordinary store first reads its cache line from memory, whose bandwidth limits staging.
pub fn copy_past_cache(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the processor has the feature.
        return unsafe { with_avx(to, from) };
    }
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn with_avx(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{_mm_sfence, _mm256_stream_si256};

    const LINE: usize = 64;
    let (head, rest) = to.split_at_mut((to.as_ptr().addr().wrapping_neg() % LINE).min(to.len()));
    let (lines, tail) = rest.as_chunks_mut::<LINE>();
    let (from_head, from_rest) = from.split_at(head.len());
    let (from_lines, from_tail) = from_rest.split_at(size_of_val(lines));
    head.copy_from_slice(from_head);
    for (to, from) in
        lines.as_flattened_mut().as_chunks_mut::<32>().0.iter_mut().zip(from_lines.as_chunks::<32>().0)
    {
        // SAFETY: `to` is an aligned half of a line, and the fence comes before any other use of it.
        unsafe { _mm256_stream_si256(to.as_mut_ptr().cast(), bytemuck::cast(*from)) };
    }
    _mm_sfence();
    tail.copy_from_slice(from_tail);
}

#[test]
fn any_start_and_length_are_copied() {
    let from: Vec<u8> = (1..=255).collect();
    for (start, len) in (0..64).flat_map(|start| (0..=from.len()).map(move |len| (start, len))) {
        let (mut got, mut wanted) = ([0; 320], [0; 320]);
        copy_past_cache(&mut got[start..][..len], &from[..len]);
        wanted[start..][..len].copy_from_slice(&from[..len]);
        assert_eq!(got, wanted, "{len} bytes to {start}");
    }
}
