//! Some images of a batch, staged and launched together on one stream.

use std::sync::Arc;

use bytemuck::Pod;
use rayon::prelude::*;
use wavelith_cuda::{
    Access, CudaBuffer, CudaBufferPool, CudaDeviceBuffer, CudaLaunchConfig, CudaProgram, Indirect, Kernel,
    Result, Stream,
};

use crate::cache::{Contents, UploadCache};
use crate::device::kernels::Programs;
use crate::device::pixels::{COMPOSE_THREADS, ComposeArgs};
use crate::j2k::{self, Lookup, Schedule};
use crate::lanes::Lanes;
use crate::plan::CudaDecodePlan;
use crate::profile::Profiler;
use crate::rows::{PAYLOAD_ALIGNMENT, Place, Rows};
use crate::tables::{Counts, Launch, TableLayout, Tables, aligned_words};
use crate::target::Surface;
use crate::{compose, jxr, lock};

/// Kernels read a little beyond both ends of a block's bytes.
const PAYLOAD_PADDING: usize = PAYLOAD_ALIGNMENT;
/// Writing a job takes about as long as copying this many bytes.
const BYTES_PER_JOB: usize = 256;

/// What a session keeps on and about its device.
#[derive(Debug)]
pub struct Device {
    pub programs: Programs,
    pub lookup: Lookup,
    pub lanes: Lanes,
    pub pool: CudaBufferPool,
    pub cache: UploadCache,
    pub profiler: Profiler,
    pub multiprocessors: u32,
}

impl Device {
    /// Uploads a table that `fill` writes. The buffer suits `stream`.
    pub fn upload(
        &self,
        stream: &Stream,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<CudaDeviceBuffer> {
        let buffer = self.pool.take_for(stream, len)?;
        stream.upload_with(&buffer, 0, len, fill)?;
        Ok(buffer)
    }

    /// Uploads two tables, one after the other.
    pub fn upload_pair<A: Pod, B: Pod>(
        &self,
        stream: &Stream,
        first: &[A],
        second: &[B],
    ) -> Result<CudaDeviceBuffer> {
        self.upload(stream, size_of_val(first) + size_of_val(second), |bytes| {
            let (front, back) = bytes.split_at_mut(size_of_val(first));
            front.copy_from_slice(bytemuck::cast_slice(first));
            back.copy_from_slice(bytemuck::cast_slice(second));
        })
    }

    /// Launches a kernel, unless its grid is empty.
    pub fn launch<K: Kernel<Args = (A, Indirect)>, A: Pod>(
        &self,
        stream: &Stream,
        program: &CudaProgram<K>,
        config: CudaLaunchConfig,
        args: A,
        accesses: &[Access],
    ) -> Result<()> {
        if config.grid.volume() == 0 {
            return Ok(());
        }
        self.profiler.device(K::NAME, stream, || stream.launch(program, &config, (args, accesses)))
    }
}

/// A rectangle of an image that goes to another surface.
#[derive(Clone, Copy, Debug)]
pub struct Cutting<'w> {
    pub from: [u32; 2],
    pub to: Surface<'w>,
    pub place: wavelith_core::Region,
}

/// One image of a wave.
#[derive(Debug)]
pub struct Image<'w> {
    pub plan: &'w CudaDecodePlan<'w>,
    pub rows: &'w Rows,
    /// The number of its status word.
    pub status: u16,
    pub output: Output<'w>,
}

#[derive(Debug)]
pub enum Output<'w> {
    Whole(Surface<'w>),
    /// The image stays in scratch memory, and only these rectangles leave it.
    Cuttings(Vec<Cutting<'w>>),
}

/// The words of scratch memory that hold an image's pixels until its cuttings are taken.
pub fn held_words(plan: &CudaDecodePlan) -> usize {
    aligned_words(plan.layout().byte_len().div_ceil(size_of::<u32>()))
}

/// An image with its places in the wave's tables.
struct Placed<'w> {
    image: &'w Image<'w>,
    /// The rows of the images before it.
    start: Counts,
    /// The address of its payload, if the cache has it.
    resident: Option<u64>,
}

impl Placed<'_> {
    /// The wave's rows before one of its parts.
    fn before(&self, part: usize) -> Counts {
        let mut counts = self.start + self.image.rows.before(part);
        counts.payload = self.payload_before(part);
        counts
    }

    fn payload_before(&self, part: usize) -> usize {
        self.start.payload + if self.resident.is_some() { 0 } else { self.image.rows.before(part).payload }
    }
}

/// A run of parts that one thread stages and uploads.
struct Piece<'t> {
    /// An image and one of its parts.
    first: (usize, usize),
    parts: usize,
    payload: std::ops::Range<usize>,
    tables: Tables<'t>,
}

/// What the launches of a staged wave need.
pub struct Launcher<'w> {
    pub device: &'w Device,
    pub stream: &'w Stream,
    pub layout: &'w TableLayout,
    tables: u64,
    pub scratch: u64,
    pub status: u64,
    /// The wave's share of the device.
    pub multiprocessors: f32,
    /// For a kernel that works within the wave's own memory.
    pub inputs: &'w [Access],
    /// For one that also writes pixels.
    pub outputs: &'w [Access],
}

impl Launcher<'_> {
    /// The address of the table at an offset of the layout.
    pub fn table(&self, offset: usize) -> u64 {
        self.tables + offset as u64
    }

    pub fn launch<K: Kernel<Args = (A, Indirect)>, A: Pod>(
        &self,
        program: &CudaProgram<K>,
        (grid, block): (u32, u32),
        args: A,
        accesses: &[Access],
    ) -> Result<()> {
        self.device.launch(self.stream, program, CudaLaunchConfig::new(grid, block), args, accesses)
    }

    fn compose(&self, layout: &TableLayout, tables: &CudaDeviceBuffer) -> Result<()> {
        let at = |offset: usize| tables.device_ptr() + offset as u64;
        let args = ComposeArgs { tasks: at(layout.composes), owners: at(layout.owners(Launch::Compose)) };
        let accesses = [self.outputs, &[tables.read_access()]].concat();
        self.launch(
            &self.device.programs.compose,
            (layout.counts.owners(Launch::Compose), COMPOSE_THREADS),
            args,
            &accesses,
        )
    }
}

pub struct Wave<'w, 'd> {
    pub device: &'d Device,
    pub images: &'w [Image<'w>],
    /// The images' status words.
    pub status: CudaBuffer<u32>,
    /// The memory that the images' pixels go to.
    pub output: Access,
    /// The share of the device that it can expect, from 0 to 1.
    pub share: f32,
    /// Whether its plans may be submitted again.
    pub caches: bool,
}

impl<'w, 'd> Wave<'w, 'd> {
    /// Queues all the work. Returns the stream, and adds the buffers that the work uses to `in_use`.
    /// `outcomes`, by status word, get what the host finds while decoding.
    pub fn submit(
        &self,
        in_use: &mut Vec<CudaDeviceBuffer>,
        outcomes: &mut [wavelith_core::Result<Vec<String>>],
    ) -> Result<&'d Stream> {
        let device = self.device;
        let (placed, total, mut buffers) = self.place();
        let state: usize = self.images.iter().map(|image| image.rows.state).sum();
        let (lane, scratch) = device.lanes.acquire((total.scratch + state) * size_of::<u32>())?;
        let (stream, layout) = (&lane.stream, TableLayout::new(total));
        let payload = device.pool.take_for(stream, total.payload + 2 * PAYLOAD_PADDING)?;
        let tables = device.pool.take_for(stream, layout.len)?;
        let multiprocessors = self.share * device.multiprocessors as f32;

        let stager = Stager { placed: &placed, stream, payload: &payload, scratch: scratch.device_ptr() };
        let sort = || {
            let keys = self.images.iter().map(|image| &image.rows.keys[..]);
            let schedule = device
                .profiler
                .host("sort", || Schedule::new(keys, total.jobs, total.scratch, multiprocessors));
            device.upload_pair(stream, &schedule.order, &schedule.warps).map(|sorted| (schedule, sorted))
        };
        let stage = |bytes: &mut [u8]| stager.stage_beside(layout.over(bytes), &total, sort);
        let (schedule, sorted) =
            device.profiler.host("stage", || stream.upload_with(&tables, 0, layout.len, stage))??;
        let cuttings = stager.stage_cuttings(device)?;
        let jxr_images = placed.iter().filter_map(|placed| {
            let (plan, Place { surface, status, .. }) = (placed.image.plan, stager.place(placed));
            Some(jxr::Image {
                plan: plan.jxr()?,
                residence: self.caches.then_some(&plan.residence),
                surface,
                outcome: status.into(),
            })
        });
        let jxr = jxr::Staged::new(device, stream, &jxr_images.collect::<Vec<_>>(), outcomes)?;
        stream.memset(&self.status, 0)?;
        if device.profiler.is_on() {
            device.profiler.host("upload", || stream.synchronize())?;
        }

        buffers.extend([payload.clone(), tables.clone()]);
        let mut inputs: Vec<_> = buffers.iter().map(CudaDeviceBuffer::read_access).collect();
        inputs.extend([scratch.write_access(), self.status.write_access()]);
        let outputs = [&inputs[..], std::slice::from_ref(&self.output)].concat();
        let launcher = Launcher {
            device,
            stream,
            layout: &layout,
            tables: tables.device_ptr(),
            scratch: scratch.device_ptr(),
            status: self.status.device_ptr(),
            multiprocessors,
            inputs: &inputs,
            outputs: &outputs,
        };
        device.profiler.host("launch", || {
            let _turn = lock(&lane.launching);
            j2k::decode_blocks(&launcher, &schedule, &sorted)?;
            j2k::synthesise(&launcher)?;
            jxr.launch(&launcher)?;
            launcher.compose(&layout, &tables)?;
            cuttings.iter().try_for_each(|(layout, tables)| launcher.compose(layout, tables))
        })?;

        let counted = || placed.iter().filter(|placed| placed.image.plan.jxr().is_none());
        let missed = || counted().filter(|placed| placed.resident.is_none());
        let misses = missed().count();
        device.cache.count(counted().count() - misses, misses, total.payload);
        if self.caches && misses > 0 {
            let places = missed().map(|placed| {
                (&placed.image.plan.residence, Contents::Payload(PAYLOAD_PADDING + placed.start.payload))
            });
            device.cache.insert(Arc::new([payload.clone()]), places);
        }
        in_use.extend([payload, tables, sorted].into_iter().chain(cuttings.map(|(_, tables)| tables)));
        Ok(stream)
    }

    /// Each image's places, the wave's totals, and the cached buffers that it reads.
    fn place(&self) -> (Vec<Placed<'w>>, Counts, Vec<CudaDeviceBuffer>) {
        let (mut total, mut cached) = (Counts::ZERO, std::collections::BTreeMap::new());
        let placed = self.images.iter().map(|image| {
            let found = self.caches.then(|| self.device.cache.find(&image.plan.residence)).flatten();
            let resident = found.and_then(|(buffers, contents)| {
                let (buffer, Contents::Payload(offset)) = (&buffers[0], contents) else { return None };
                Some(
                    cached.entry(buffer.device_ptr()).or_insert_with(|| buffer.clone()).device_ptr()
                        + offset as u64,
                )
            });
            let placed = Placed { image, start: total, resident };
            total = placed.before(usize::MAX);
            total.scratch +=
                if matches!(image.output, Output::Cuttings(_)) { held_words(image.plan) } else { 0 };
            placed
        });
        (placed.collect(), total, cached.into_values().collect())
    }
}

/// Writes a wave's tables and uploads its payload.
struct Stager<'s> {
    placed: &'s [Placed<'s>],
    stream: &'s Stream,
    payload: &'s CudaDeviceBuffer,
    scratch: u64,
}

impl<'s> Stager<'s> {
    fn place(&self, placed: &Placed<'s>) -> Place<'s> {
        let Placed { image, start, resident } = *placed;
        let held = self.scratch + ((start.scratch + image.rows.total.scratch) * size_of::<u32>()) as u64;
        Place {
            payload: resident.unwrap_or(self.payload.device_ptr() + (PAYLOAD_PADDING + start.payload) as u64),
            scratch_base: self.scratch,
            scratch: start.scratch,
            status: image.status,
            surface: match image.output {
                Output::Whole(surface) => surface,
                Output::Cuttings(_) => Surface { address: held, layout: image.plan.layout() },
            },
        }
    }

    /// Every image and part, from `first` on.
    fn parts(&self, first: (usize, usize)) -> impl Iterator<Item = (usize, usize)> {
        let images = self.placed.iter().enumerate().skip(first.0);
        images.flat_map(move |(image, placed)| {
            (if image == first.0 { first.1 } else { 0 }..placed.image.rows.parts.len())
                .map(move |part| (image, part))
        })
    }

    /// Cuts the work into a few pieces for each thread. Each costs a driver call, so none is small.
    fn pieces<'t>(&self, mut tables: Tables<'t>, total: &Counts) -> Vec<Piece<'t>> {
        let effort = |payload: usize, jobs: u32| payload + BYTES_PER_JOB * jobs as usize;
        let size = (effort(total.payload, total.jobs) / (crate::knob(4, 2) * rayon::current_num_threads()))
            .clamp(crate::knob(5, 256) << 10, 4 << 20);
        let (mut pieces, mut open, mut done) = (Vec::new(), None, Counts::ZERO);
        let mut parts = self.parts((0, 0)).peekable();
        while let Some((image, part)) = parts.next() {
            let (first, count) = open.get_or_insert(((image, part), 0));
            *count += 1;
            let placed = &self.placed[image];
            let jobs = placed.start.jobs + placed.image.rows.before(part + 1).jobs;
            if effort(placed.payload_before(part + 1) - done.payload, jobs - done.jobs) >= size
                || parts.peek().is_none()
            {
                let end = placed.before(part + 1);
                pieces.push(Piece {
                    first: *first,
                    parts: *count,
                    payload: done.payload..end.payload,
                    tables: tables.split_off_before(&end),
                });
                (open, done) = (None, end);
            }
        }
        pieces
    }

    fn stage_piece(&self, Piece { first, parts, payload, tables }: Piece) -> Result<()> {
        self.stream.upload_with(self.payload, PAYLOAD_PADDING + payload.start, payload.len(), |mut bytes| {
            let mut tables = tables;
            for (image, part) in self.parts(first).take(parts) {
                let placed = &self.placed[image];
                let len = placed.payload_before(part + 1) - placed.payload_before(part);
                let own = bytes.split_off_mut(..len).expect("a piece's payload is that of its parts");
                placed.image.rows.write(placed.image.plan, part, &self.place(placed), own, &mut tables);
            }
        })
    }

    /// Stages everything while `other` runs, on as many threads as the work repays.
    fn stage_beside<R: Send>(
        &self,
        tables: Tables,
        total: &Counts,
        other: impl FnOnce() -> Result<R> + Send,
    ) -> Result<R> {
        let pieces = self.pieces(tables, total);
        let (result, staged) = if pieces.len() > 1 {
            rayon::join(other, || {
                pieces.into_par_iter().with_max_len(1).try_for_each(|piece| self.stage_piece(piece))
            })
        } else {
            (other(), pieces.into_iter().try_for_each(|piece| self.stage_piece(piece)))
        };
        staged.and(result)
    }

    /// Uploads the tasks that copy the images' cuttings, if there are any.
    fn stage_cuttings(&self, device: &Device) -> Result<Option<(TableLayout, CudaDeviceBuffer)>> {
        let write = |tables: &mut Tables| {
            for placed in self.placed {
                let Output::Cuttings(cuttings) = &placed.image.output else { continue };
                let image = self.place(placed).surface;
                cuttings.iter().for_each(|cutting| {
                    compose::paste(tables, image, cutting.from, cutting.to, cutting.place)
                });
            }
        };
        let mut counting = Tables::counting();
        write(&mut counting);
        let layout = TableLayout::new(counting.counts());
        if layout.len == 0 {
            return Ok(None);
        }
        let tables = device.upload(self.stream, layout.len, |bytes| write(&mut layout.over(bytes)))?;
        Ok(Some((layout, tables)))
    }
}
