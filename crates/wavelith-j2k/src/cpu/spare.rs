//! Buffers for blocks, kept from slab to slab and from image to image. Fresh memory costs page
//! faults, which take as long as decoding an HT block and slow each other down across threads.

use std::sync::Mutex;

use super::simd::Buffer;

/// What each thread keeps: enough for the slabs of a tile that has the thread to itself.
const MAX_OWN_BYTES: usize = 8 << 20;
/// What the process keeps for the larger slabs of a tile that many threads share.
const MAX_SHARED_BYTES: usize = 32 << 20;

/// Nobody waits for it: in a forked child, its holder may be gone.
static SHARED: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());

/// A stack of buffers, with the most recently used on top.
#[derive(Default)]
pub(super) struct Spare(pub Vec<Buffer>);

impl Spare {
    /// Gives `count` buffers, some of which may be empty.
    pub fn take(&mut self, count: usize) -> impl Iterator<Item = Buffer> {
        if let missing @ 1.. = count.saturating_sub(self.0.len())
            && let Ok(mut shared) = SHARED.try_lock()
        {
            let rest = shared.len().saturating_sub(missing);
            self.0.extend(shared.drain(rest..));
        }
        (0..count).map(|_| self.0.pop().unwrap_or_default())
    }

    /// Hands on, or frees, what is over this thread's share.
    pub fn trim(&mut self) {
        let own = fitting(&self.0, MAX_OWN_BYTES);
        if own < self.0.len()
            && let Ok(mut shared) = SHARED.try_lock()
        {
            shared.extend(self.0.drain(own..));
            let kept = fitting(&shared, MAX_SHARED_BYTES);
            shared.truncate(kept);
            shared.shrink_to_fit();
            self.0.shrink_to_fit();
        }
    }
}

/// How many of the first buffers fit in `bytes`.
fn fitting(buffers: &[Buffer], mut bytes: usize) -> usize {
    let fits = |buffer: &&Buffer| {
        bytes.checked_sub(size_of::<Buffer>() + buffer.byte_len()).map(|left| bytes = left).is_some()
    };
    buffers.iter().take_while(fits).count()
}
