//! One device buffer with a stage's tables, and after them the *payload* of each image: the bytes that
//! do not depend on the submission, so that the cache can keep them. Both are written straight into
//! pinned memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use wavelith_cuda::{CudaDeviceBuffer, Result, Stream};

use super::bundle::Bundle;
use super::cache::{Contents, Residence};
use super::{ALIGNMENT, runs};

/// Kernels may read this far beyond both ends of a payload.
const PADDING: usize = ALIGNMENT;
/// Payloads go up in pieces of about this size, which stay in a core's cache while the next is written.
const PIECE_BYTES: usize = 1 << 20;

/// Some bytes of one image's payload, which one call writes.
pub struct Portion {
    pub image: usize,
    pub bytes: Range<usize>,
}

struct Payload<'u> {
    residence: Option<&'u Residence>,
    /// Its address, if the cache has it.
    cached: Option<u64>,
    /// Where it starts in the buffer, or else where the next one does.
    start: usize,
}

pub struct Upload<'u> {
    buffer: CudaDeviceBuffer,
    tables_len: usize,
    payloads: Vec<Payload<'u>>,
    payloads_len: usize,
}

impl<'u> Upload<'u> {
    /// Takes each image's entry in the cache, if it may have one, and the length of its payload.
    pub fn new(
        bundle: &mut Bundle,
        tables_len: usize,
        images: impl Iterator<Item = (Option<&'u Residence>, usize)>,
    ) -> Result<Self> {
        let engine = bundle.engine;
        let first = tables_len.next_multiple_of(ALIGNMENT) + PADDING;
        let mut end = first;
        let mut cached_in = BTreeMap::new();
        let payloads = images.map(|(residence, len)| {
            let start = end;
            let cached =
                residence.and_then(|residence| engine.cache.find(residence)).map(|(buffers, contents)| {
                    cached_in.entry(buffers[0].device_ptr()).or_insert_with(|| buffers[0].clone());
                    contents.addresses[0]
                });
            if cached.is_none() {
                end += len.next_multiple_of(ALIGNMENT);
            }
            Payload { residence, cached, start }
        });
        let payloads = payloads.collect();
        let buffer = engine.pool.take_for(&engine.uploads, end + PADDING)?;
        bundle.reads.extend(cached_in.into_values().chain([buffer.clone()]));
        Ok(Self { buffer, tables_len, payloads, payloads_len: end - first })
    }

    /// The address of the tables.
    pub fn tables(&self) -> u64 {
        self.buffer.device_ptr()
    }

    /// The address of an image's payload.
    pub fn payload(&self, image: usize) -> u64 {
        let payload = &self.payloads[image];
        payload.cached.unwrap_or(self.buffer.device_ptr() + payload.start as u64)
    }

    /// Where a portion lies in the buffer. It is empty if the cache has it.
    fn place(&self, portion: &Portion) -> Range<usize> {
        match self.payloads[portion.image] {
            Payload { cached: Some(_), start, .. } => start..start,
            Payload { start, .. } => start + portion.bytes.start..start + portion.bytes.end,
        }
    }

    /// Sends everything. `fill` gets the tables' memory, and must call [`Pieces::write`]. The `portions`
    /// are in order, and there is at least one.
    ///
    /// The first piece goes up with the tables, so most bundles are one driver call.
    pub fn send(
        &self,
        bundle: &Bundle,
        portions: &[Portion],
        fill: impl FnOnce(&mut [u8], Pieces) -> Result<()>,
    ) -> Result<()> {
        let engine = bundle.engine;
        let places: Vec<_> = portions.iter().map(|portion| self.place(portion)).collect();
        let pieces: Vec<_> =
            runs(places.iter().map(Range::len), PIECE_BYTES).map(|(piece, _)| piece).collect();
        let send = || {
            engine.uploads.upload_with(&self.buffer, 0, places[pieces[0].end - 1].end, |bytes| {
                let (tables, first) = bytes.split_at_mut(places[0].start);
                let (stream, is_shared) = (&engine.uploads, bundle.is_shared);
                let pieces = Pieces {
                    stream,
                    buffer: &self.buffer,
                    places: &places,
                    pieces: &pieces,
                    first,
                    is_shared,
                };
                fill(&mut tables[..self.tables_len], pieces)
            })?
        };
        engine.profiler.host("stage", send)?;

        let missed = || (0..self.payloads.len()).filter(|&image| self.payloads[image].cached.is_none());
        let misses = missed().count();
        engine.cache.count(self.payloads.len() - misses, misses, self.payloads_len);
        let entries = missed().filter_map(|image| {
            Some((
                self.payloads[image].residence?,
                Contents { addresses: vec![self.payload(image)], warnings: Vec::new() },
            ))
        });
        engine.cache.insert(|| Arc::new([self.buffer.clone()]), entries);
        Ok(())
    }
}

/// The payloads of an [`Upload`], waiting to be written.
pub struct Pieces<'p> {
    stream: &'p Stream,
    buffer: &'p CudaDeviceBuffer,
    /// Of each portion in the buffer.
    places: &'p [Range<usize>],
    /// The portions of each piece.
    pieces: &'p [Range<usize>],
    /// The memory of the first piece.
    first: &'p mut [u8],
    is_shared: bool,
}

impl Pieces<'_> {
    /// Calls `write(state, portion, bytes)` for each portion. `bytes` is empty if the cache has them.
    ///
    /// Pieces may go to different threads. Each gets its own state, such as its rows of the tables, which
    /// `state_for` makes from the piece's portions.
    pub fn write<S: Send>(
        self,
        mut state_for: impl FnMut(Range<usize>) -> S,
        write: impl Fn(&mut S, usize, &mut [u8]) + Sync,
    ) -> Result<()> {
        let mut first = Some(self.first);
        let pieces: Vec<_> =
            self.pieces.iter().map(|piece| (piece, state_for(piece.clone()), first.take())).collect();
        let send = |(piece, mut state, memory): (&Range<usize>, S, Option<&mut [u8]>)| {
            let start = self.places[piece.start].start;
            let mut fill = |bytes: &mut [u8]| {
                for (portion, place) in piece.clone().zip(&self.places[piece.clone()]) {
                    write(&mut state, portion, &mut bytes[place.start - start..place.end - start]);
                }
            };
            match memory {
                Some(bytes) => fill(bytes),
                None => self.stream.upload_with(
                    self.buffer,
                    start,
                    self.places[piece.end - 1].end - start,
                    fill,
                )?,
            }
            Ok(())
        };
        if self.is_shared && pieces.len() > 1 {
            pieces.into_par_iter().with_max_len(1).try_for_each(send)
        } else {
            pieces.into_iter().try_for_each(send)
        }
    }
}
