//! The safety model: who last used which bytes, and what a new operation must wait for.
//!
//! Every operation on memory goes through [`submit`]. Locks are taken in one order: the histories of
//! the operation's blocks, by address, and then one queue at a time.

use std::any::Any;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, MutexGuard};

use smallvec::SmallVec;

use crate::error::Result;
use crate::lock;
use crate::memory::Span;
use crate::order::queue::{Mark, Queue};

/// Past this many, a block's uses are merged to one read and one write for each queue.
const MAX_USES: usize = 64;

/// Operations with up to this many buffers allocate nothing.
pub(crate) const INLINE: usize = 8;

/// One operation's use of a span.
#[derive(Clone, Copy)]
pub(crate) struct Touch<'a> {
    pub span: &'a Span,
    pub writes: bool,
}

impl Touch<'_> {
    #[inline]
    pub fn conflicts_with(&self, bytes: &Range<usize>, writes: bool) -> bool {
        (self.writes || writes) && self.span.bytes.start < bytes.end && bytes.start < self.span.bytes.end
    }
}

struct Use {
    queue: Arc<Queue>,
    tick: u64,
    bytes: Range<usize>,
    writes: bool,
    /// The queue that last waited for this use, and so need not wait again.
    followed_by: u64,
}

impl Use {
    fn is_known_done(&self) -> bool {
        self.queue.is_known_done(self.tick)
    }

    fn conflicts_with(&self, touch: Touch<'_>) -> bool {
        touch.conflicts_with(&self.bytes, self.writes)
    }

    fn query(&self) -> Result<bool> {
        self.queue.mark_covering(self.tick)?.map_or(Ok(true), |mark| mark.query())
    }

    /// A fault in its context stops the use, and so ends the wait too.
    fn wait(&self) -> Result<()> {
        match self.queue.mark_covering(self.tick).and_then(|mark| mark.map_or(Ok(()), |mark| mark.wait())) {
            Err(error) if !error.is_lost() => Err(error),
            _ => Ok(()),
        }
    }

    fn needs_fence(&self) -> bool {
        self.queue.needs_fence(self.tick)
    }

    /// Whether `queue` is ordered after this use without any further wait.
    fn precedes(&self, queue: &Queue) -> bool {
        self.queue.id == queue.id || self.followed_by == queue.id || self.is_known_done()
    }
}

/// The uses of one block that may not have finished. It stays with the block in a pool.
#[derive(Default)]
pub(crate) struct History(Vec<Use>);

impl History {
    /// Notes a use by `queue`, which has been made to wait for every use in conflict with it.
    fn record(&mut self, queue: &Arc<Queue>, tick: u64, touch: Touch<'_>) {
        let (bytes, writes) = (&touch.span.bytes, touch.writes);
        let mut renewed = false;
        self.0.retain_mut(|old| {
            let same_queue = old.queue.id == queue.id;
            if same_queue && old.writes == writes && old.bytes == *bytes {
                (old.tick, old.followed_by, renewed) = (tick, 0, true);
                return true;
            }
            if old.conflicts_with(touch) {
                old.followed_by = queue.id;
            }
            // Whatever would have to wait for a superseded use will wait for the new one.
            let covered = bytes.start <= old.bytes.start && old.bytes.end <= bytes.end;
            let superseded = covered && (writes || (same_queue && !old.writes));
            !superseded && !old.is_known_done()
        });
        if !renewed {
            self.0.push(Use { queue: queue.clone(), tick, bytes: bytes.clone(), writes, followed_by: 0 });
            if self.0.len() > MAX_USES {
                self.merge();
            }
        }
    }

    /// Notes a write that did not wait for the earlier uses, and so supersedes none.
    pub fn add_write(&mut self, queue: Arc<Queue>, tick: u64, bytes: Range<usize>) {
        self.0.retain(|old| !old.is_known_done());
        self.0.push(Use { queue, tick, bytes, writes: true, followed_by: 0 });
        if self.0.len() > MAX_USES {
            self.merge();
        }
    }

    /// Asks the driver about the uses whose streams have been dropped, when `queue` is new to the block.
    /// Reads supersede nothing, so a stream for each request would otherwise stay here for good.
    #[inline]
    fn poll_abandoned(&self, queue: &Queue) {
        if self.0.iter().all(|old| old.queue.id != queue.id) {
            // An error stays for whoever has to wait for the use.
            self.0.iter().filter(|old| old.queue.is_abandoned()).for_each(|old| drop(old.query()));
        }
    }

    fn merge(&mut self) {
        self.0.sort_unstable_by_key(|old| (old.queue.id, old.writes));
        self.0.dedup_by(|other, kept| {
            let alike = (other.queue.id, other.writes) == (kept.queue.id, kept.writes);
            if alike {
                kept.bytes = kept.bytes.start.min(other.bytes.start)..kept.bytes.end.max(other.bytes.end);
                (kept.tick, kept.followed_by) = (kept.tick.max(other.tick), 0);
            }
            alike
        });
    }

    /// Whether the host already knows that every use has finished. This makes no driver call.
    pub fn is_known_idle(&self) -> bool {
        self.0.iter().all(Use::is_known_done)
    }

    /// Whether `queue` could write the block without waiting for another queue.
    pub fn is_free_for(&self, queue: &Queue) -> bool {
        self.0.iter().all(|old| old.precedes(queue))
    }

    /// Whether a [consumer](super::consumers) has deleted it since the last fence.
    pub fn needs_fence(&self) -> bool {
        self.0.iter().any(Use::needs_fence)
    }

    /// Asks the driver whether every use has finished.
    pub fn query(&self) -> Result<bool> {
        self.0.iter().rev().try_fold(true, |done, old| Ok(done && old.query()?))
    }

    /// Blocks until every use has finished, or was stopped by a fault in its context.
    pub fn wait(&self) -> Result<()> {
        self.0.iter().rev().try_for_each(Use::wait)
    }

    /// Likewise for the uses that need no fence.
    pub fn wait_without_fence(&self) -> Result<()> {
        self.0.iter().rev().filter(|old| !old.needs_fence()).try_for_each(Use::wait)
    }
}

/// Puts one operation on `queue`, after every earlier operation that it conflicts with.
///
/// `code` is what a graph must keep alive to replay it. Under capture nothing runs, so histories are
/// left alone: the graph's launch is later submitted as one operation with all of its accesses.
#[inline]
pub(crate) fn submit(
    queue: &Arc<Queue>,
    touches: &mut [Touch<'_>],
    code: impl FnOnce() -> Option<Arc<dyn Any + Send + Sync>>,
    enqueue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    queue.native.usable()?;
    let block_of = |touch: &Touch<'_>| ptr::from_ref(touch.span.block());
    touches.sort_unstable_by_key(block_of);
    let by_block = || touches.chunk_by(|a, b| block_of(a) == block_of(b));

    let mut histories = SmallVec::<[MutexGuard<'_, History>; INLINE]>::new();
    let mut awaited = SmallVec::<[(Arc<Queue>, u64); 2]>::new();
    for group in by_block() {
        let block = group[0].span.block();
        if !Arc::ptr_eq(&block.native, &queue.native) {
            block.native.usable()?;
        }
        let history = lock(&block.history);
        history.poll_abandoned(queue);
        for old in &history.0 {
            if !old.precedes(queue) && group.iter().any(|&touch| old.conflicts_with(touch)) {
                match awaited.iter_mut().find(|(other, _)| other.id == old.queue.id) {
                    Some((_, tick)) => *tick = old.tick.max(*tick),
                    None => awaited.push((old.queue.clone(), old.tick)),
                }
            }
        }
        histories.push(history);
    }
    let mut marks = SmallVec::<[Mark; 2]>::new();
    let marked = awaited
        .iter()
        .try_for_each(|(other, tick)| other.mark_covering(*tick).map(|mark| marks.extend(mark)));

    let mut state = lock(&queue.state);
    if let Some(capture) = &state.capture {
        let mut capture = lock(capture);
        capture.add(queue, touches)?;
        capture.captured.code.extend(code());
        return enqueue();
    }
    marked?;
    marks.iter().try_for_each(|mark| queue.follow(mark))?;
    // A call that fails may still have queued its work, so the uses are noted either way.
    let result = enqueue();
    state.issued += 1;
    for (history, group) in histories.iter_mut().zip(by_block()) {
        group.iter().for_each(|&touch| history.record(queue, state.issued, touch));
    }
    result
}
