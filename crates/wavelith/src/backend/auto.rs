//! When [`Device::Auto`](crate::Device::Auto) uses a GPU.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use wavelith_codecs::batch::BatchPlan;
use wavelith_core::{Error, ErrorKind};

use crate::request::Lowering;

/// `Auto` starts the GPU for a call on which it saves more time than starting takes.
const GPU_START: Duration = Duration::from_millis(700);
/// It also does so once smaller calls have taken this long in all.
const CPU_PATIENCE: Duration = Duration::from_secs(3);
/// A call on which it saves less than this stays on the CPU even then.
const GPU_LATENCY: Duration = Duration::from_millis(2);

/// What a decoder remembers for the choice.
#[derive(Debug, Default)]
pub struct Auto {
    /// The time that has gone into decoding without a GPU.
    cpu_micros: AtomicU64,
}

impl Auto {
    /// Whether the batch is worth a GPU, which may have been started already. Call it on the pool.
    pub fn wants_gpu(&self, batch: &mut Lowering, is_started: bool) -> bool {
        let seconds = batch.mean_of_sample(|item| item.gpu_saving()) * batch.count() as f64;
        let saved = Duration::from_secs_f64(seconds / rayon::current_num_threads() as f64);
        let spent = Duration::from_micros(self.cpu_micros.load(Ordering::Relaxed));
        let may_start = is_started || saved > GPU_START || spent > CPU_PATIENCE;
        may_start && saved > GPU_LATENCY && !wavelith_cuda::is_forked_child()
    }

    /// Runs `work`, and remembers how long it took.
    pub fn on_cpu<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.cpu_micros.fetch_add(start.elapsed().as_micros() as u64, Ordering::Relaxed);
        result
    }
}

/// Whether the GPU is at fault, so that the CPU may succeed.
pub fn blames_gpu(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Device | ErrorKind::OutOfMemory)
}
