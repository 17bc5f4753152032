//! Images of one layout in one block of host memory.

use wavelith_core::outcome::check_batch;
use wavelith_core::{Backend, DenseCudaBatchLayout, Result, Sample, ensure, memory};

/// A dense batch in host memory: count x height x width x channels, or with channels first.
///
/// An item that failed has zeros for samples. See [`results`](Self::results) or [`check`](Self::check).
#[derive(Clone)]
pub struct DecodedBatch {
    layout: DenseCudaBatchLayout,
    /// Words, so that the bytes are aligned for every sample type.
    words: Vec<u32>,
    backend: Backend,
    results: Vec<Result<Vec<String>>>,
}

impl DecodedBatch {
    /// Allocates the batch and lets `fill` write it.
    pub(crate) fn fill(
        layout: &DenseCudaBatchLayout,
        fill: impl FnOnce(&mut [u8]) -> Result<(Backend, Vec<Result<Vec<String>>>)>,
    ) -> Result<Self> {
        let mut words = memory::zeroed(layout.byte_len().div_ceil(size_of::<u32>()))?;
        let (backend, results) = fill(&mut bytemuck::cast_slice_mut(&mut words)[..layout.byte_len()])?;
        Ok(Self { layout: layout.clone(), words, backend, results })
    }

    /// The number of images and the layout of each.
    pub fn layout(&self) -> &DenseCudaBatchLayout {
        &self.layout
    }

    /// Where the batch was decoded.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// For each item, its warnings or why it failed.
    pub fn results(&self) -> &[Result<Vec<String>>] {
        &self.results
    }

    /// The batch if every item was decoded, or else the first failure, with its [`index`](crate::Error::index).
    pub fn check(self) -> Result<Self> {
        check_batch(&self.results).map(|()| self)
    }

    /// The samples as bytes, in the host's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.layout.byte_len()]
    }

    /// The samples as bytes that can be changed.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.layout.byte_len()]
    }

    /// The samples of all images. Fails unless `T` is the layout's sample type.
    pub fn samples<T: Sample>(&self) -> Result<&[T]> {
        let actual = self.layout.image().sample_type();
        ensure!(T::TYPE == actual, InvalidArgument, "the samples are {actual}, not {}", T::TYPE);
        Ok(bytemuck::cast_slice(self.as_bytes()))
    }
}

impl std::fmt::Debug for DecodedBatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DecodedBatch({} of {}, from {})", self.layout.count(), self.layout.image(), self.backend)
    }
}
