//! A graph under capture: what it has used, and the order among its streams.
//!
//! Histories know nothing of it, since nothing runs yet. Its lock is taken after a queue's, and is held
//! for every call on any of its streams.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::error::{CudaError, Result};
use crate::memory::Access;
use crate::order::history::Touch;
use crate::order::native::Native;
use crate::order::queue::{Queue, RawEvent};

/// What a graph needs for its replays.
#[derive(Default)]
pub(crate) struct Captured {
    pub accesses: Vec<Access>,
    pub code: Vec<Arc<dyn Any + Send + Sync>>,
    /// The other contexts whose memory it reaches by peer access.
    pub peers: Vec<Arc<Native>>,
}

struct Use {
    queue: Arc<Queue>,
    /// How many operations were captured before it.
    position: usize,
    bytes: Range<usize>,
    writes: bool,
}

#[derive(Default)]
pub(crate) struct Capture {
    pub captured: Captured,
    /// The queue that it began on, then those forked from it. It is empty once the capture has ended.
    pub queues: Vec<Arc<Queue>>,
    /// The priority of them all.
    pub priority: i32,
    operations: usize,
    /// By the address of the block.
    uses: HashMap<u64, Vec<Use>>,
    /// For a queue and another, by their ids, the position before which it follows all the other's work.
    followed: HashMap<(u64, u64), usize>,
}

impl Capture {
    pub fn new(origin: &Arc<Queue>, priority: i32) -> Self {
        Self { queues: vec![origin.clone()], priority, ..Self::default() }
    }

    fn check_open(&self) -> Result<()> {
        if self.queues.is_empty() {
            Err(CudaError::Capturing { what: "add work after the end" })
        } else {
            Ok(())
        }
    }

    /// Makes later work on `queue` follow all that `other` has captured.
    pub fn follow(&mut self, queue: &Queue, other: &Queue) -> Result<()> {
        self.check_open()?;
        let event = RawEvent::new(&queue.native, false)?;
        // SAFETY: all are alive. The event is not looked at again before it is next recorded.
        queue.native.run(|api| unsafe {
            api.cuEventRecord(event.raw, other.raw)?;
            api.cuStreamWaitEvent(queue.raw, event.raw, 0)
        })?;
        self.followed.insert((queue.id, other.id), self.operations);
        Ok(())
    }

    /// Prepares for an operation on `queue`, which will follow those that it conflicts with.
    pub fn add(&mut self, queue: &Arc<Queue>, touches: &[Touch<'_>]) -> Result<()> {
        self.check_open()?;
        for touch in touches {
            while let Some(other) = self.unfollowed_conflict(queue, touch) {
                self.follow(queue, &other)?;
            }
        }
        for &Touch { span, writes } in touches {
            self.captured.accesses.push(Access::new(span, writes));
            let uses = self.uses.entry(span.block().address).or_default();
            // Whatever would have to follow a superseded use will follow the new one.
            uses.retain(|old| {
                let covered = span.bytes.start <= old.bytes.start && old.bytes.end <= span.bytes.end;
                !(covered && (writes || (old.queue.id == queue.id && !old.writes)))
            });
            uses.push(Use {
                queue: queue.clone(),
                position: self.operations,
                bytes: span.bytes.clone(),
                writes,
            });
        }
        self.operations += 1;
        Ok(())
    }

    fn unfollowed_conflict(&self, queue: &Queue, touch: &Touch<'_>) -> Option<Arc<Queue>> {
        let is_followed = |old: &Use| {
            old.queue.id == queue.id
                || self.followed.get(&(queue.id, old.queue.id)).is_some_and(|&until| old.position < until)
        };
        let mut uses = self.uses.get(&touch.span.block().address)?.iter();
        uses.find(|old| touch.conflicts_with(&old.bytes, old.writes) && !is_followed(old))
            .map(|old| old.queue.clone())
    }
}
