//! Copies and fills.
//!
//! The device never sees the caller's own host memory. Everything passes through pinned memory that
//! the runtime owns, so no borrow has to outlive a call, and forgetting a value can only leak.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, ready};

use bytemuck::Pod;

use crate::driver::sys::{Api, Call, Handle};
use crate::error::{CudaError, Result, invalid};
use crate::lock;
use crate::memory::buffer::CudaBuffer;
use crate::memory::pinned::PinnedBuffer;
use crate::memory::{Span, bytes_of_count, host_handle};
use crate::order::history::Touch;
use crate::stream::Stream;
use crate::stream::event::{Event, EventFuture};

/// Large copies go in chunks, so that the host's copying overlaps the device's.
const CHUNK: usize = 2 << 20;
/// One thread cannot copy as fast as the bus. Past this many, more gain little.
const MAX_COPY_THREADS: usize = 12;
/// A thread is worth starting for this many chunks.
const CHUNKS_PER_THREAD: usize = 2;

impl Stream {
    /// Queues a copy of `data` to `to`, which has the same length. `data` is free again on return.
    ///
    /// It is staged through reused pinned memory, by several threads if it is large.
    pub fn upload<T: Pod>(&self, to: &CudaBuffer<T>, data: &[T]) -> Result<()> {
        same_length(to.len(), data.len())?;
        let (to, data) = (to.cast::<u8>()?, bytemuck::cast_slice::<T, u8>(data));
        on_copy_threads(data.chunks(CHUNK).enumerate(), |chunks| {
            for (index, chunk) in chunks {
                self.upload_with(&to, index * CHUNK, chunk.len(), |staged| staged.copy_from_slice(chunk))?;
            }
            Ok(())
        })
    }

    /// Lets `fill` write `len` elements straight into pinned memory, then queues their copy to `to`
    /// at element `offset`. This saves a pass over data that has to be gathered or converted anyway.
    ///
    /// The slice holds old bytes, so `fill` should write all of it. No lock is held while it runs:
    /// many threads may fill parts of one buffer at once.
    pub fn upload_with<T: Pod, R>(
        &self,
        to: &CudaBuffer<T>,
        offset: usize,
        len: usize,
        fill: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        let to = to.span.part(bytes_of_count::<T>(offset), bytes_of_count::<T>(len))?;
        let mut staged = self.context().staging().piece(self.context(), to.len())?;
        let filled = fill(&mut staged);
        self.copy_to_device(&to, &staged.span)?;
        // The mark frees the staging, and releases other streams, without waiting for later work.
        match self.queue.mark(false) {
            Ok(_) | Err(CudaError::Capturing { .. }) => Ok(filled),
            Err(error) => Err(error),
        }
    }

    /// Queues a copy of `from` to `to`, which has the same length, with no staging.
    pub fn upload_pinned<T: Pod>(&self, to: &CudaBuffer<T>, from: PinnedBuffer<T>) -> Result<Transfer<T>> {
        drop(self.queue.live("lend a pinned buffer")?);
        same_length(to.len(), from.len())?;
        self.copy_to_device(&to.span, &from.span)?;
        Ok(Transfer { event: self.record()?, buffer: from })
    }

    /// Copies `from` to `out`, which has the same length, and waits for it.
    pub fn download<T: Pod>(&self, from: &CudaBuffer<T>, out: &mut [T]) -> Result<()> {
        self.queue.native.usable()?;
        same_length(out.len(), from.len())?;
        let (from, out) = (from.cast::<u8>()?, bytemuck::cast_slice_mut::<T, u8>(out));
        let finish = |(transfer, chunk): (Transfer, &mut [u8])| {
            transfer.wait().map(|staged| chunk.copy_from_slice(&staged))
        };
        on_copy_threads(out.chunks_mut(CHUNK).enumerate(), |chunks| {
            // The device copies one chunk while the host empties the one before.
            let mut pending = VecDeque::new();
            for (index, chunk) in chunks {
                let start = index * CHUNK;
                pending.push_back((self.download_async(&from.slice(start..start + chunk.len())?)?, chunk));
                pending.drain(..pending.len() - 1).try_for_each(finish)?;
            }
            pending.into_iter().try_for_each(finish)
        })
    }

    /// Copies `from` to a new vector, and waits for it.
    pub fn download_vec<T: Pod>(&self, from: &CudaBuffer<T>) -> Result<Vec<T>> {
        let mut out = bytemuck::try_zeroed_vec(from.len())
            .map_err(|()| CudaError::OutOfMemory { call: "download_vec" })?;
        self.download(from, &mut out)?;
        Ok(out)
    }

    /// Queues a copy of `from` to reused pinned memory.
    pub fn download_async<T: Pod>(&self, from: &CudaBuffer<T>) -> Result<Transfer<T>> {
        self.download_pinned(from, self.context().allocate_pinned(from.len())?)
    }

    /// Queues a copy of `from` to `to`, which has the same length.
    pub fn download_pinned<T: Pod>(&self, from: &CudaBuffer<T>, to: PinnedBuffer<T>) -> Result<Transfer<T>> {
        drop(self.queue.live("download")?);
        same_length(to.len(), from.len())?;
        self.check_reach(&from.span)?;
        // SAFETY: both spans are alive and equally long, and the host's is given up to the transfer.
        self.transfer(&mut [to.span.writing(), from.span.reading()], |api, stream| unsafe {
            api.cuMemcpyDtoHAsync_v2(
                host_handle(to.span.address()),
                from.device_ptr(),
                from.byte_len(),
                stream,
            )
        })?;
        Ok(Transfer { event: self.record()?, buffer: to })
    }

    /// Queues a copy between two buffers of the same length that do not overlap. They may belong to
    /// different contexts and devices, with or without peer access.
    pub fn copy<T: Pod>(&self, to: &CudaBuffer<T>, from: &CudaBuffer<T>) -> Result<()> {
        same_length(to.len(), from.len())?;
        let (target, source, bytes) = (to.device_ptr(), from.device_ptr(), to.byte_len());
        if target.abs_diff(source) < bytes as u64 {
            return invalid("the source and the destination of a copy overlap");
        }
        let [here, to_context, from_context] =
            [self.context(), to.context(), from.context()].map(|c| c.native().raw);
        // SAFETY: both spans are alive and equally long.
        self.transfer(&mut [to.span.writing(), from.span.reading()], |api, stream| unsafe {
            if to_context == here && from_context == here {
                api.cuMemcpyDtoDAsync_v2(target, source, bytes, stream)
            } else {
                api.cuMemcpyPeerAsync(target, to_context, source, from_context, bytes, stream)
            }
        })
    }

    /// Queues setting every byte of `buffer` to `value`.
    pub fn memset<T: Pod>(&self, buffer: &CudaBuffer<T>, value: u8) -> Result<()> {
        self.check_reach(&buffer.span)?;
        // SAFETY: the span is alive.
        self.transfer(&mut [buffer.span.writing()], |api, stream| unsafe {
            api.cuMemsetD8Async(buffer.device_ptr(), value, buffer.byte_len(), stream)
        })
    }

    /// The host must not touch `from` again until its history is idle.
    fn copy_to_device(&self, to: &Span, from: &Span) -> Result<()> {
        self.check_reach(to)?;
        // SAFETY: both spans are alive, and the callers made them equally long.
        self.transfer(&mut [to.writing(), from.reading()], |api, stream| unsafe {
            api.cuMemcpyHtoDAsync_v2(to.address(), host_handle(from.address()), to.len(), stream)
        })
    }

    fn transfer(&self, touches: &mut [Touch<'_>], call: impl FnOnce(&Api, Handle) -> Call) -> Result<()> {
        let queue = &self.queue;
        if touches[0].span.len() == 0 {
            return queue.native.usable();
        }
        crate::order::history::submit(
            queue,
            touches,
            || None,
            || queue.native.run(|api| call(api, queue.raw)),
        )
    }
}

fn same_length(to: usize, from: usize) -> Result<()> {
    if to == from { Ok(()) } else { invalid(format!("cannot copy {from} elements to a place for {to}")) }
}

/// Shares `chunks` among as many threads as they repay, this one included.
fn on_copy_threads<C>(
    mut chunks: impl ExactSizeIterator<Item = C> + Send,
    work: impl Fn(&mut dyn Iterator<Item = C>) -> Result<()> + Sync,
) -> Result<()> {
    let wanted = (chunks.len() / CHUNKS_PER_THREAD).min(MAX_COPY_THREADS);
    if wanted < 2 {
        return work(&mut chunks);
    }
    let threads = wanted.min(std::thread::available_parallelism().map_or(1, usize::from));
    let chunks = Mutex::new(chunks);
    let share = || work(&mut std::iter::from_fn(|| lock(&chunks).next()));
    std::thread::scope(|scope| {
        // A thread that cannot start leaves its chunks to the others.
        let helpers: Vec<_> =
            (1..threads).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, share)).collect();
        let joined = |helper: std::thread::ScopedJoinHandle<'_, _>| {
            helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        let own = share();
        helpers.into_iter().map(joined).fold(own, Result::and)
    })
}

/// A copy in progress, which holds its [`PinnedBuffer`] until it has finished.
///
/// Call [`wait`](Self::wait), or `.await` it. Dropping it neither waits nor cancels the copy; the
/// memory is simply not reused until the copy is over. Nothing can be read before then:
///
/// ```compile_fail,E0608
/// # fn demo(stream: &wavelith_cuda::Stream, buffer: &wavelith_cuda::CudaDeviceBuffer) -> wavelith_cuda::Result<()> {
/// let transfer = stream.download_async(buffer)?;
/// let first = transfer[0]; // only `wait` and `.await` give the slice
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Transfer<T: Pod = u8> {
    event: Event,
    buffer: PinnedBuffer<T>,
}

impl<T: Pod> Transfer<T> {
    /// Whether the copy has finished. This does not block.
    pub fn is_complete(&self) -> Result<bool> {
        self.event.query()
    }

    /// Blocks until the copy has finished, and gives back the host buffer.
    pub fn wait(self) -> Result<PinnedBuffer<T>> {
        self.event.synchronize()?;
        Ok(self.buffer)
    }

    /// An event that fires when the copy, and all before it on its stream, has finished.
    pub fn event(&self) -> Event {
        // A clone could be recorded again, and would then release the buffer early.
        self.event.snapshot()
    }
}

impl<T: Pod> IntoFuture for Transfer<T> {
    type Output = Result<PinnedBuffer<T>>;
    type IntoFuture = TransferFuture<T>;

    fn into_future(self) -> TransferFuture<T> {
        TransferFuture { done: self.event.into_future(), buffer: Some(self.buffer) }
    }
}

/// The future of a [`Transfer`].
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct TransferFuture<T: Pod = u8> {
    done: EventFuture,
    buffer: Option<PinnedBuffer<T>>,
}

impl<T: Pod> Unpin for TransferFuture<T> {}

impl<T: Pod> Future for TransferFuture<T> {
    type Output = Result<PinnedBuffer<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(Pin::new(&mut self.done).poll(context))?;
        Poll::Ready(
            self.buffer.take().map_or_else(|| invalid("a transfer was polled after it had finished"), Ok),
        )
    }
}
