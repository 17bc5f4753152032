//! Asks Linux for huge pages for large results, as NumPy does. Filling small pages can cost more than decoding.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};

const HUGE_PAGE: usize = 2 << 20;

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;

/// The system's allocator. Results are allocated as zeros, so only such blocks get the advice.
struct HugePages;

// SAFETY: every call goes to `System` unchanged, and the advice changes no contents.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        let block = unsafe { System.alloc_zeroed(layout) };
        if layout.size() >= 2 * HUGE_PAGE && !block.is_null() {
            let skipped = block.addr().next_multiple_of(HUGE_PAGE) - block.addr();
            let len = (layout.size() - skipped) / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: these pages lie within the block. A refusal leaves them as they are.
            unsafe { libc::madvise(block.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
        }
        block
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(block, layout) }
    }
}
