//! Notices when a session has had nothing to do for a while.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// Longer than the pause between a training loop's batches, since allocating again stalls the device.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// Its thread ends when it is dropped.
#[derive(Debug)]
pub struct IdleTimer {
    was_used: Arc<AtomicBool>,
    timeouts: Sender<Duration>,
}

impl IdleTimer {
    /// Calls `on_idle` after each timeout in which there was no use.
    pub fn start(on_idle: impl Fn() + Send + 'static) -> Self {
        let (was_used, (timeouts, changes)) = (Arc::new(AtomicBool::new(false)), channel());
        let seen = was_used.clone();
        let watch = move || {
            let mut timeout = DEFAULT_TIMEOUT;
            loop {
                match changes.recv_timeout(timeout) {
                    Ok(changed) => timeout = changed,
                    Err(RecvTimeoutError::Timeout) if seen.swap(false, Relaxed) => {}
                    Err(RecvTimeoutError::Timeout) => on_idle(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        };
        // Without the thread a session works as well, and only keeps its memory.
        let _ = std::thread::Builder::new().name("wavelith-idle".into()).spawn(watch);
        Self { was_used, timeouts }
    }

    pub fn note_use(&self) {
        self.was_used.store(true, Relaxed);
    }

    pub fn set_timeout(&self, timeout: Duration) {
        let _ = self.timeouts.send(timeout.max(Duration::from_millis(1)));
    }
}
