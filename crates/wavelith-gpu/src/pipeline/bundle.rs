//! A few consecutive images, which one thread stages while their plans are still in its cache.

use wavelith_codecs::Plan;
use wavelith_core::outcome::{Outcome, merge};
use wavelith_cuda::CudaDeviceBuffer;

use super::cache::Residence;
use super::engine::Engine;
use super::round::Entry;
use crate::stages::pixels::{Surface, Tasks};

/// A plan, and where one submission has put it. `W` is what its stage worked out for it.
pub struct Image<'b, W> {
    pub plan: &'b Plan<'b>,
    pub work: &'b W,
    /// Its entry in the upload cache, if it may be submitted again.
    pub residence: Option<&'b Residence>,
    /// Where its output goes.
    pub surface: Surface<'b>,
    /// The address of the bytes that it asked to have held.
    pub held: u64,
    /// Its first word in the wave's scratch memory.
    pub scratch: usize,
    /// Its number in the round, and so that of its status word.
    pub status: u32,
}

impl<'b, W> Image<'b, W> {
    pub fn with_work<V>(&self, work: &'b V) -> Image<'b, V> {
        let Self { plan, residence, surface, held, scratch, status, .. } = *self;
        Image { plan, work, residence, surface, held, scratch, status }
    }
}

/// What the stages of one bundle share.
pub struct Bundle<'b> {
    pub engine: &'b Engine,
    /// Whether other threads are free to help.
    pub is_shared: bool,
    /// What is to follow the stages' kernels.
    pub pixels: Tasks,
    /// The buffers that the stages have uploaded or found in the cache. The wave orders and keeps them.
    pub reads: Vec<CudaDeviceBuffer>,
    /// Those of the round from number `first` on.
    pub(super) entries: &'b mut [Entry],
    pub(super) first: usize,
}

impl Bundle<'_> {
    /// Adds what the host has found while decoding an image.
    pub fn report<W>(&mut self, image: &Image<W>, outcome: &Outcome) {
        merge(&mut self.entries[image.status as usize - self.first].outcome, outcome);
    }
}
