//! A session's streams, each with scratch memory that its waves reuse in stream order.

use std::sync::Mutex;

use wavelith_cuda::{CudaContext, CudaDeviceBuffer, Result, Stream};

use crate::lock;

/// The driver's default number of hardware queues: more streams would share them.
pub const LANE_COUNT: usize = 8;

#[derive(Debug)]
pub struct Lane {
    pub stream: Stream,
    /// Held while a wave launches its kernels, so that two threads' waves take turns with the scratch memory.
    pub launching: Mutex<()>,
}

#[derive(Debug)]
struct State {
    scratch: [Option<CudaDeviceBuffer>; LANE_COUNT],
    next: usize,
    /// The lesser of `chosen_budget` and the room that the device has.
    budget: usize,
    chosen_budget: usize,
}

impl State {
    fn len(&self, lane: usize) -> usize {
        self.scratch[lane].as_ref().map_or(0, CudaDeviceBuffer::len)
    }

    fn total(&self) -> usize {
        (0..LANE_COUNT).map(|lane| self.len(lane)).sum()
    }

    /// Frees scratch memory, the largest first, until `more` bytes fit or none is left.
    fn make_room(&mut self, more: usize) {
        while self.total() > self.budget.saturating_sub(more) {
            let largest = (0..LANE_COUNT).max_by_key(|&lane| self.len(lane)).unwrap_or_default();
            self.scratch[largest] = None;
        }
    }
}

#[derive(Debug)]
pub struct Lanes {
    lanes: Vec<Lane>,
    state: Mutex<State>,
}

impl Lanes {
    pub fn new(context: &CudaContext, budget: usize) -> Result<Self> {
        let lane = |_| Ok(Lane { stream: Stream::new(context)?, launching: Mutex::default() });
        let state = Mutex::new(State { scratch: Default::default(), next: 0, budget, chosen_budget: budget });
        Ok(Self { lanes: (0..LANE_COUNT).map(lane).collect::<Result<_>>()?, state })
    }

    /// Starts a submission. If the first lane is idle it begins there, so that a loop that waits for
    /// each batch always uses the same scratch memory.
    pub fn begin(&self) -> Result<()> {
        let is_idle = self.lanes[0].stream.query()?;
        let mut state = lock(&self.state);
        state.make_room(0);
        state.next = if is_idle { 0 } else { state.next };
        Ok(())
    }

    /// The next of the first `lanes`, with at least `bytes` of scratch memory.
    pub fn acquire(&self, bytes: usize, lanes: usize) -> Result<(&Lane, CudaDeviceBuffer)> {
        let mut state = lock(&self.state);
        let mut lane = state.next % lanes;
        // Some room to spare saves growing again for a slightly larger wave.
        let wanted = (bytes + bytes / 8).min(state.budget / lanes).max(bytes);
        if state.len(lane) < bytes && state.total() - state.len(lane) + wanted > state.budget {
            let mut in_turn = (lane..lane + lanes).map(|lane| lane % lanes);
            lane = in_turn.find(|&other| state.len(other) >= bytes).unwrap_or(lane);
        }
        state.next = (lane + 1) % LANE_COUNT;
        if let Some(scratch) = state.scratch[lane].clone().filter(|scratch| scratch.len() >= bytes) {
            return Ok((&self.lanes[lane], scratch));
        }
        state.scratch[lane] = None;
        state.make_room(wanted);
        let stream = &self.lanes[lane].stream;
        let scratch = match stream.allocate(wanted) {
            Err(error) if error.is_out_of_memory() => {
                state.make_room(usize::MAX);
                stream.allocate(bytes)
            }
            other => other,
        }?;
        Ok((&self.lanes[lane], state.scratch[lane].insert(scratch).clone()))
    }

    pub fn budget(&self) -> usize {
        lock(&self.state).budget
    }

    pub fn set_budget(&self, budget: usize) {
        let mut state = lock(&self.state);
        (state.budget, state.chosen_budget) = (budget, budget);
        state.make_room(0);
    }

    /// Keeps below the budget, for a device that has only so much room.
    pub fn set_room(&self, room: usize) {
        let mut state = lock(&self.state);
        state.budget = state.chosen_budget.min(room);
    }

    /// Whether the device has less room than the budget allows.
    pub fn is_short(&self) -> bool {
        let state = lock(&self.state);
        state.budget < state.chosen_budget
    }

    pub fn is_idle(&self) -> bool {
        self.lanes.iter().all(|lane| lane.stream.query() != Ok(false))
    }

    /// Frees all scratch memory.
    pub fn trim(&self) {
        lock(&self.state).make_room(usize::MAX);
    }

    /// The scratch memory that the lanes hold.
    pub fn bytes(&self) -> usize {
        lock(&self.state).total()
    }
}
