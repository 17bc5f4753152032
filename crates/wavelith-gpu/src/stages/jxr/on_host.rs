//! Entropy decoding on the host's threads, with each uploading its macroblocks a chunk at a time.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use wavelith_core::outcome::{FirstFailure, Outcome, merge};
use wavelith_core::{Result, memory};
use wavelith_cuda::{CudaDeviceBuffer, CudaError};
use wavelith_jxr::{Part, Plan, TileReader, staged};

use super::{Staged, tasks};
use crate::lock;
use crate::pipeline::bundle::{Bundle, Image};
use crate::pipeline::cache::{Buffers, Contents};
use crate::pipeline::engine::Engine;

/// Large enough to repay a driver call, and small enough to stay in a core's cache.
const CHUNK_BYTES: usize = 512 << 10;

struct Uploaded {
    images: Vec<Result<Contents>>,
    buffers: Vec<CudaDeviceBuffer>,
    bytes: usize,
}

/// One thread's uploads.
struct Uploader<'u> {
    engine: &'u Engine,
    chunk_bytes: usize,
    /// What will go to the start of the last buffer.
    pending: Vec<u8>,
    buffers: Vec<CudaDeviceBuffer>,
    bytes: usize,
    /// A chunk holds several images, so the loss of one fails the submission.
    failure: Option<CudaError>,
}

impl Uploader<'_> {
    /// Returns the address that the bytes will have, which is aligned for any field.
    fn push(&mut self, bytes: &[u8]) -> Result<u64> {
        if self.buffers.last().is_none_or(|buffer| self.pending.len() + bytes.len() > buffer.len()) {
            let len = self.chunk_bytes.max(bytes.len()).next_multiple_of(size_of::<u64>());
            match self.flush().and_then(|()| self.engine.pool.take_for(&self.engine.uploads, len)) {
                Ok(buffer) => self.buffers.push(buffer),
                Err(error) => return Err(self.failure.insert(error).clone().into()),
            }
            memory::reserve(&mut self.pending, len)?;
        }
        let address = self.buffers[self.buffers.len() - 1].device_ptr() + self.pending.len() as u64;
        self.pending.extend_from_slice(bytes);
        self.pending.resize(self.pending.len().next_multiple_of(size_of::<u64>()), 0);
        Ok(address)
    }

    fn flush(&mut self) -> wavelith_cuda::Result<()> {
        if let Some(buffer) = self.buffers.last().filter(|_| !self.pending.is_empty()) {
            self.engine
                .uploads
                .upload_with(buffer, 0, self.pending.len(), |pinned| pinned.copy_from_slice(&self.pending))?;
            self.bytes += self.pending.len();
            self.pending.clear();
        }
        Ok(())
    }
}

/// One part of a plan, whose tiles any threads may take.
struct Codestream<'c> {
    image: usize,
    plan: &'c Plan<'c>,
    part: &'c Part,
    /// The number of its first tile in the bundle.
    first_tile: usize,
    failure: FirstFailure,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The address of each macroblock of the area, until the last tile uploads them.
    addresses: Vec<u64>,
    index: u64,
    tiles_done: usize,
    /// Of the damaged tiles, by their numbers, so that what is reported does not depend on the threads.
    outcomes: BTreeMap<usize, Outcome>,
}

fn tile_count(part: &Part) -> usize {
    part.tiles().iter().map(|tiles| tiles.len()).product()
}

impl Codestream<'_> {
    fn stage_tile(&self, number: usize, uploader: &mut Uploader) -> Result<()> {
        let (part, [across, down]) = (self.part, self.part.tiles());
        let tile = [across.start + number % across.len(), down.start + number / across.len()];
        let ([columns, rows], mut addresses) = (part.tile_area(tile), Vec::new());
        memory::reserve(&mut addresses, columns.len() * rows.len())?;
        let mut reader = TileReader::new(self.plan, part, tile)?;
        for _ in rows.clone() {
            reader.read_row(&mut |words| {
                uploader.push(bytemuck::cast_slice(words)).map(|address| addresses.push(address))
            })?;
        }

        let (mut progress, width) = (lock(&self.progress), part.area[0].len());
        progress.outcomes.extend(reader.into_warning().map(|warning| (number, Ok(vec![warning]))));
        if progress.addresses.is_empty() {
            progress.addresses = memory::zeroed(width * part.area[1].len())?;
        }
        for (y, run) in rows.zip(addresses.chunks(columns.len())) {
            let at = (y - part.area[1].start) * width + columns.start - part.area[0].start;
            progress.addresses[at..][..run.len()].copy_from_slice(run);
        }
        progress.tiles_done += 1;
        if progress.tiles_done == tile_count(part) {
            progress.index = uploader.push(bytemuck::cast_slice(&std::mem::take(&mut progress.addresses)))?;
        }
        Ok(())
    }

    fn try_tile(&self, number: usize, uploader: &mut Uploader) {
        if let Some(Err(error)) = self.failure.attempt(number, || self.stage_tile(number, uploader)) {
            lock(&self.progress).outcomes.insert(number, Err(error));
        }
    }
}

/// Stages all tiles of the plans. If the work `is_shared`, each thread takes the next tile when it has
/// finished one.
fn upload(engine: &Engine, plans: &[&Plan], is_shared: bool) -> wavelith_cuda::Result<Uploaded> {
    let (mut codestreams, mut tiles, mut most_bytes) = (Vec::new(), 0, 0);
    for (image, &plan) in plans.iter().enumerate() {
        for part in plan.parts() {
            let (failure, progress) = Default::default();
            codestreams.push(Codestream { image, plan, part, first_tile: tiles, failure, progress });
            tiles += tile_count(part);
            let macroblock = size_of::<i32>() * staged::words(part.transform.channels, size_of::<i32>());
            most_bytes += part.area[0].len() * part.area[1].len() * macroblock;
        }
    }
    let (next, chunk_bytes) = (AtomicUsize::new(0), CHUNK_BYTES.min(most_bytes.next_power_of_two()));
    let work = |_| {
        let mut uploader = Uploader {
            engine,
            chunk_bytes,
            pending: Vec::new(),
            buffers: Vec::new(),
            bytes: 0,
            failure: None,
        };
        while let (tile, None) = (next.fetch_add(1, Ordering::Relaxed), &uploader.failure)
            && tile < tiles
        {
            let codestream = &codestreams[codestreams.partition_point(|one| one.first_tile <= tile) - 1];
            codestream.try_tile(tile - codestream.first_tile, &mut uploader);
        }
        uploader.failure.take().map_or_else(|| uploader.flush(), Err)?;
        Ok((uploader.buffers, uploader.bytes))
    };
    let threads = (0..tiles.min(if is_shared { rayon::current_num_threads() } else { 1 }))
        .into_par_iter()
        .with_max_len(1);
    let (buffers, bytes): (Vec<_>, Vec<_>) = threads.map(work).collect::<wavelith_cuda::Result<_>>()?;

    let mut images = vec![(Vec::new(), Ok(Vec::new())); plans.len()];
    for Codestream { image, progress, .. } in codestreams {
        let (addresses, outcome) = &mut images[image];
        let progress = lock(&progress);
        addresses.push(progress.index);
        progress.outcomes.values().for_each(|of_tile| merge(outcome, of_tile));
    }
    let contents =
        |(addresses, outcome): (_, Outcome)| outcome.map(|warnings| Contents { addresses, warnings });
    let images = images.into_iter().map(contents).collect();
    Ok(Uploaded { images, buffers: buffers.concat(), bytes: bytes.iter().sum() })
}

/// Stages some images, or finds them in the cache, and adds their tasks.
///
/// An image's contents are the address of each part's index of macroblocks, and its tiles' warnings.
pub fn write(
    bundle: &mut Bundle,
    images: &[(&Plan, Image<()>)],
    staged: &mut Staged,
) -> wavelith_cuda::Result<()> {
    let engine = bundle.engine;
    let (plans, images): (Vec<_>, Vec<_>) = images.iter().map(|(plan, image)| (*plan, image)).unzip();
    let mut buffers: Vec<Buffers> = Vec::new();
    let mut ready: Vec<(usize, Contents)> = Vec::new();
    let mut missed = Vec::new();
    for (at, image) in images.iter().enumerate() {
        match image.residence.and_then(|residence| engine.cache.find(residence)) {
            Some((found, contents)) => {
                buffers.push(found);
                ready.push((at, contents));
            }
            None => missed.push(at),
        }
    }
    buffers.sort_unstable_by_key(|buffers| buffers.as_ptr());
    buffers.dedup_by_key(|buffers| buffers.as_ptr());

    let hits = ready.len();
    let missed_plans: Vec<_> = missed.iter().map(|&at| plans[at]).collect();
    let uploaded = engine.profiler.host("entropy", || upload(engine, &missed_plans, bundle.is_shared))?;
    engine.cache.count(hits, missed.len(), uploaded.bytes);
    for (at, result) in missed.into_iter().zip(uploaded.images) {
        match result {
            Ok(contents) => ready.push((at, contents)),
            Err(error) => bundle.report(images[at], &Err(error)),
        }
    }
    let entries =
        ready[hits..].iter().filter_map(|(at, contents)| Some((images[*at].residence?, contents.clone())));
    engine.cache.insert(|| uploaded.buffers[..].into(), entries);
    bundle.reads.extend(buffers.iter().flat_map(|buffers| buffers.iter().cloned()).chain(uploaded.buffers));

    for (at, Contents { addresses, warnings }) in ready {
        for (part, index) in plans[at].parts().iter().zip(addresses) {
            tasks::push(
                &mut staged.tasks,
                part,
                index,
                part.area[1].len(),
                images[at].surface,
                plans[at].output(),
            );
        }
        bundle.report(images[at], &Ok(plans[at].all_warnings(warnings)));
    }
    Ok(())
}
