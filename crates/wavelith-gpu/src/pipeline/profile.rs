//! Time by stage. Stages are always `tracing` spans; a profile also records how long they take.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use wavelith_cuda::{Event, Result, Stream};

use crate::lock;

#[derive(Debug)]
enum Time {
    Host(Duration),
    Device(Event, Event),
}

#[derive(Debug, Default)]
pub struct Profiler {
    is_on: AtomicBool,
    stages: Mutex<Vec<(&'static str, Time)>>,
}

impl Profiler {
    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    /// Runs a stage on the host.
    pub fn host<R>(&self, name: &'static str, work: impl FnOnce() -> R) -> R {
        let _span = tracing::debug_span!("stage", name).entered();
        let start = self.is_on().then(Instant::now);
        let result = work();
        if let Some(start) = start {
            lock(&self.stages).push((name, Time::Host(start.elapsed())));
        }
        result
    }

    /// Queues a stage on the device.
    pub fn device(
        &self,
        name: &'static str,
        stream: &Stream,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _span = tracing::trace_span!("launch", name).entered();
        if !self.is_on() {
            return queue();
        }
        let (start, end) = (Event::new(stream.context())?, Event::new(stream.context())?);
        start.record(stream)?;
        queue()?;
        end.record(stream)?;
        lock(&self.stages).push((name, Time::Device(start, end)));
        Ok(())
    }

    /// Runs `work`, and returns the total of each stage in the order of their first ends.
    pub fn record(&self, work: impl FnOnce()) -> Result<Vec<(&'static str, Duration)>> {
        self.is_on.store(true, Ordering::Relaxed);
        work();
        self.is_on.store(false, Ordering::Relaxed);
        let mut totals: Vec<(_, Duration)> = Vec::new();
        for (name, time) in std::mem::take(&mut *lock(&self.stages)) {
            let time = match time {
                Time::Host(time) => time,
                Time::Device(start, end) => end.elapsed_since(&start)?,
            };
            match totals.iter_mut().find(|total| total.0 == name) {
                Some(total) => total.1 += time,
                None => totals.push((name, time)),
            }
        }
        Ok(totals)
    }
}
