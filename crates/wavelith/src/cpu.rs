//! Runs jobs on the current thread pool, into host memory.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;
use wavelith_core::{Backend, ChannelOrder, DecodedImage, Region, Result, SurfaceLayout, ensure, memory};

use crate::item::{Job, check_fits};
use crate::mosaic::{Mosaic, Tile, Window};

/// Bytes of a canvas behind one lock: few enough that threads seldom meet.
const STRETCH_LEN: usize = 64 << 10;

/// Once it is set, the frames and tiles that have not started fail.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.is_set(), Io, "the call was interrupted");
        Ok(())
    }
}

/// An image that threads paste into at the same time.
struct Canvas<'o> {
    layout: &'o SurfaceLayout,
    stretches: Vec<Mutex<&'o mut [u8]>>,
}

impl<'o> Canvas<'o> {
    fn new(layout: &'o SurfaceLayout, bytes: &'o mut [u8]) -> Self {
        Self { layout, stretches: bytes.chunks_mut(STRETCH_LEN).map(Mutex::new).collect() }
    }

    fn write(&self, mut offset: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let start = offset % STRETCH_LEN;
            let (now, later) = bytes.split_at(bytes.len().min(STRETCH_LEN - start));
            let mut stretch =
                self.stretches[offset / STRETCH_LEN].lock().unwrap_or_else(PoisonError::into_inner);
            stretch[start..][..now.len()].copy_from_slice(now);
            (offset, bytes) = (offset + now.len(), later);
        }
    }

    /// The planes to copy. Interleaved channels are one plane.
    fn planes(&self) -> usize {
        if self.layout.order() == ChannelOrder::Last { 1 } else { self.layout.channels().len() }
    }

    /// Writes `row(y)` to each row of `to` in one plane.
    fn write_rows<'r>(&self, plane: usize, to: Region, row: impl Fn(usize) -> &'r [u8]) {
        let place = self.layout.channels()[plane];
        let start = place.offset + to.y as usize * place.row_stride + to.x as usize * place.pixel_stride;
        for y in 0..to.height as usize {
            self.write(start + y * place.row_stride, &row(y)[..to.width as usize * place.pixel_stride]);
        }
    }

    fn paste(&self, image: &DecodedImage, [x, y]: [u32; 2], to: Region) {
        for (plane, from) in image.layout().channels()[..self.planes()].iter().enumerate() {
            let start = from.offset + y as usize * from.row_stride + x as usize * from.pixel_stride;
            self.write_rows(plane, to, |row| &image.as_bytes()[start + row * from.row_stride..]);
        }
    }

    fn fill(&self, window: &Window, to: Region) -> Result<()> {
        let pixel = window.blank(1, 1, Vec::new())?;
        for (plane, from) in pixel.layout().channels()[..self.planes()].iter().enumerate() {
            let value = &pixel.as_bytes()[from.offset..][..from.pixel_stride];
            let mut row = memory::zeroed(value.len() * to.width as usize)?;
            row.chunks_exact_mut(value.len()).for_each(|place| place.copy_from_slice(value));
            self.write_rows(plane, to, |_| &row);
        }
        Ok(())
    }
}

/// Decodes a tile and pastes it wherever it is used, so that a thread holds one tile at a time.
fn paste_tile(tile: &Tile, canvases: &[Option<Canvas>], interrupt: &Interrupt) -> Result<Vec<String>> {
    interrupt.check()?;
    let plan = tile.plan()?;
    let image = DecodedImage::fill(plan.layout().clone(), Backend::Cpu, |out| plan.decode_on_cpu(out));
    let image = image.map_err(|error| error.context(tile.name()))?;
    for used in tile.uses {
        let canvas = canvases[used.image].as_ref().expect("each window has a canvas");
        canvas.paste(&image, tile.corner(used), used.to);
    }
    Ok(image.warnings().to_vec())
}

/// Decodes each job into its slot, which has `layout`. A job that fails leaves zeros.
pub(crate) fn decode_into(
    jobs: &[Result<Job>],
    layout: &SurfaceLayout,
    slots: &mut [&mut [u8]],
    interrupt: &Interrupt,
) -> Result<Vec<Result<Vec<String>>>> {
    let started = jobs.par_iter().zip(&mut *slots).map(|(job, slot)| {
        interrupt.check()?;
        let job = job.as_ref().map_err(Clone::clone)?;
        let own = job.layout();
        check_fits(own, layout)?;
        ensure!(
            own.channels() == layout.channels(),
            InvalidArgument,
            "host memory must have the options' channel order"
        );
        match job {
            Job::Frame(plan) => Ok((plan.decode_on_cpu(slot)?, None)),
            Job::Window(window) => {
                let canvas = Canvas::new(own, slot);
                window.gaps().try_for_each(|gap| canvas.fill(window, gap))?;
                Ok((window.warnings.clone(), Some(canvas)))
            }
        }
    });
    let split = |started: Result<_>| match started {
        Ok((warnings, canvas)) => (Ok(warnings), canvas),
        Err(error) => (Err(error), None),
    };
    let (mut results, canvases): (Vec<_>, Vec<_>) = started.with_max_len(1).map(split).unzip();

    let mosaic = Mosaic::new(jobs.iter().enumerate().filter_map(|(image, job)| match job {
        Ok(Job::Window(window)) if canvases[image].is_some() => Some((image, window)),
        _ => None,
    }))?;
    let tiles = (0..mosaic.tile_count()).into_par_iter().with_max_len(1);
    // An image's error is that of its first bad tile, so the later ones are passed over.
    let first_failed: Vec<_> = jobs.iter().map(|_| AtomicUsize::new(usize::MAX)).collect();
    let paste = |index| {
        let tile = mosaic.tile(index);
        let failures = || tile.uses.iter().map(|used| &first_failed[used.image]);
        if failures().all(|first| first.load(Ordering::Relaxed) < index) {
            return Ok(Vec::new());
        }
        let note = |_: &_| failures().for_each(|first| _ = first.fetch_min(index, Ordering::Relaxed));
        paste_tile(&tile, &canvases, interrupt).inspect_err(note)
    };
    let outcomes: Vec<_> = tiles.map(paste).collect();
    for (index, outcome) in outcomes.iter().enumerate() {
        for uses in mosaic.tile(index).uses.chunk_by(|a, b| a.image == b.image) {
            match (&mut results[uses[0].image], outcome) {
                (Ok(warnings), Ok(new)) => warnings.extend_from_slice(new),
                (result @ Ok(_), Err(error)) => *result = Err(error.clone()),
                (Err(_), _) => {}
            }
        }
    }
    drop(canvases);

    slots.iter_mut().zip(&results).filter(|(_, result)| result.is_err()).for_each(|(slot, _)| slot.fill(0));
    Ok(results)
}

/// Decodes one job into an image of its own.
pub(crate) fn decode(job: Result<Job>, interrupt: &Interrupt) -> Result<DecodedImage> {
    interrupt.check()?;
    let layout = job.as_ref().map_err(Clone::clone)?.layout().clone();
    DecodedImage::fill(layout.clone(), Backend::Cpu, |out| match job? {
        Job::Frame(plan) => plan.decode_on_cpu(out),
        window => decode_into(&[Ok(window)], &layout, &mut [out], interrupt)?.remove(0),
    })
}
