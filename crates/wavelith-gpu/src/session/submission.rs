//! Handles to queued work. Dropping or forgetting one neither waits nor cancels the work.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use wavelith_core::{Error, Result};
use wavelith_cuda::{Event, EventFuture, Stream};

use super::pending::Pending;
use crate::{CudaBatchDestination, CudaDestination, CudaResidentBatch, ResidentCudaImage};

/// A failure, with the destination that the call was given. It converts to the plain [`Error`].
#[derive(Debug)]
pub struct DestinationError<D>(Box<(Error, D)>);

impl<D> DestinationError<D> {
    pub(crate) fn new(error: Error, destination: D) -> Self {
        Self(Box::new((error, destination)))
    }

    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The destination, which can be used again.
    pub fn into_destination(self) -> D {
        self.0.1
    }
}

impl<D> fmt::Display for DestinationError<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error().fmt(f)
    }
}

impl<D: fmt::Debug> std::error::Error for DestinationError<D> {}

impl<D> From<DestinationError<D>> for Error {
    fn from(failure: DestinationError<D>) -> Self {
        failure.0.0
    }
}

/// The future of a submission. It works on any executor.
#[must_use = "futures do nothing unless awaited"]
pub struct SubmissionFuture<T> {
    done: EventFuture,
    wait: Option<Box<dyn FnOnce() -> T + Send + Sync>>,
}

impl<T> Future for SubmissionFuture<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // Once the event has fired or failed, waiting returns at once, with the same error.
        let _ = ready!(Pin::new(&mut self.done).poll(context));
        self.wait.take().map_or(Poll::Pending, |wait| Poll::Ready(wait()))
    }
}

impl<T> fmt::Debug for SubmissionFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SubmissionFuture")
    }
}

/// Declares a submission with what all of them have. It needs a `wait` that gives the output.
macro_rules! submission {
    ($(#[$doc:meta])* $name:ident$(($destination:ty))? -> $output:ty) => {
        $(#[$doc])*
        ///
        /// Call [`wait`](Self::wait), or `.await` it. Dropping it neither waits nor cancels the work.
        #[derive(Debug)]
        pub struct $name {
            pending: Pending,
            $(destination: $destination,)?
        }

        impl $name {
            $(
                /// Where the pixels go. Work on them can be queued at once.
                pub fn destination(&self) -> &$destination {
                    &self.destination
                }
            )?

            /// Whether `wait` would return at once. This does not block.
            pub fn is_complete(&self) -> bool {
                self.pending.is_complete()
            }

            /// An event that fires when the pixels are complete.
            pub fn event(&self) -> Event {
                self.pending.event()
            }

            /// Makes later work on `stream` wait for the pixels. The host does not wait.
            pub fn order_before(&self, stream: &Stream) -> Result<()> {
                stream.wait_event(&self.event()).map_err(Into::into)
            }
        }

        impl IntoFuture for $name {
            type Output = $output;
            type IntoFuture = SubmissionFuture<$output>;

            fn into_future(self) -> Self::IntoFuture {
                SubmissionFuture { done: self.event().into_future(), wait: Some(Box::new(|| self.wait())) }
            }
        }
    };
}

submission! {
    /// One image on its way into the caller's memory.
    CudaDestinationSubmission(CudaDestination) -> Result<ResidentCudaImage, DestinationError<CudaDestination>>
}

impl CudaDestinationSubmission {
    pub(super) fn new(pending: Pending, destination: CudaDestination) -> Self {
        Self { pending, destination }
    }

    /// Blocks until the image is complete. If it was damaged, the destination holds zeros.
    pub fn wait(self) -> Result<ResidentCudaImage, DestinationError<CudaDestination>> {
        match self.pending.finish().and_then(|mut outcomes| outcomes.swap_remove(0)) {
            Ok(warnings) => Ok(ResidentCudaImage::new(self.destination, warnings)),
            Err(error) => Err(DestinationError::new(error, self.destination)),
        }
    }
}

submission! {
    /// One image on its way into new memory.
    CudaSubmission(CudaDestination) -> Result<ResidentCudaImage>
}

impl CudaSubmission {
    pub(super) fn new(CudaDestinationSubmission { pending, destination }: CudaDestinationSubmission) -> Self {
        Self { pending, destination }
    }

    /// Blocks until the image is complete.
    pub fn wait(self) -> Result<ResidentCudaImage> {
        Ok(CudaDestinationSubmission::new(self.pending, self.destination).wait()?)
    }
}

submission! {
    /// A dense batch on its way into the caller's memory.
    CudaBatchDestinationSubmission(CudaBatchDestination) -> Result<CudaResidentBatch, DestinationError<CudaBatchDestination>>
}

impl CudaBatchDestinationSubmission {
    pub(super) fn of(
        pending: Result<Pending>,
        destination: CudaBatchDestination,
    ) -> Result<Self, DestinationError<CudaBatchDestination>> {
        match pending {
            Ok(pending) => Ok(Self { pending, destination }),
            Err(error) => Err(DestinationError::new(error, destination)),
        }
    }

    /// Blocks until the batch is complete. It fails only if the device does: see
    /// [`CudaResidentBatch::results`] for each image.
    pub fn wait(self) -> Result<CudaResidentBatch, DestinationError<CudaBatchDestination>> {
        match self.pending.finish() {
            Ok(outcomes) => Ok(CudaResidentBatch::new(self.destination, outcomes)),
            Err(error) => Err(DestinationError::new(error, self.destination)),
        }
    }
}

submission! {
    /// A dense batch on its way into new memory.
    CudaResidentBatchSubmission(CudaBatchDestination) -> Result<CudaResidentBatch>
}

impl CudaResidentBatchSubmission {
    pub(super) fn new(
        CudaBatchDestinationSubmission { pending, destination }: CudaBatchDestinationSubmission,
    ) -> Self {
        Self { pending, destination }
    }

    /// Blocks until the batch is complete. It fails only if the device does: see
    /// [`CudaResidentBatch::results`] for each image.
    pub fn wait(self) -> Result<CudaResidentBatch> {
        Ok(CudaResidentBatch::new(self.destination, self.pending.finish()?))
    }
}

submission! {
    /// Images of any sizes on their way into new memory. Neighbours may share an allocation, which is
    /// reused only when all its images are dropped.
    CudaBatchSubmission -> Result<Vec<Result<ResidentCudaImage>>>
}

const ALLOCATED: &str = "a plan that did not fail has an image";

impl CudaBatchSubmission {
    pub(super) fn new(pending: Pending) -> Self {
        Self { pending }
    }

    /// Where each image goes, unless it has failed already. Work on them can be queued at once.
    pub fn destinations(&self) -> impl Iterator<Item = Result<&CudaDestination, &Error>> {
        let places = self.pending.outcomes.iter().zip(&self.pending.images);
        places.map(|(outcome, image)| outcome.as_ref().map(|_| image.as_ref().expect(ALLOCATED)))
    }

    /// Blocks until the batch is complete, and gives a result for each plan, in their order.
    pub fn wait(mut self) -> Result<Vec<Result<ResidentCudaImage>>> {
        let images = std::mem::take(&mut self.pending.images);
        let places = self.pending.finish()?.into_iter().zip(images);
        Ok(places
            .map(|(outcome, image)| {
                outcome.map(|warnings| ResidentCudaImage::new(image.expect(ALLOCATED), warnings))
            })
            .collect())
    }
}
