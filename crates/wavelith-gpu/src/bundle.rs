//! A few consecutive images, which one thread stages: their tables and coded bytes go straight into
//! pinned memory and on to one device buffer, while their plans are still in that thread's cache.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use wavelith_core::Region;
use wavelith_cuda::{Access, CudaDeviceBuffer, Result};

use crate::cache::Contents;
use crate::engine::Engine;
use crate::j2k::Key;
use crate::plan::CudaDecodePlan;
use crate::rows::{ALIGNMENT, Place, Rows};
use crate::tables::{Counts, TableLayout, Tables};
use crate::target::Surface;
use crate::{compose, jxr};

/// Kernels read a little beyond both ends of a block's bytes.
const PAYLOAD_PADDING: usize = ALIGNMENT;
/// A larger payload goes up in pieces of about this size.
const PIECE_BYTES: usize = 1 << 20;

/// A rectangle of an image that goes to another surface.
#[derive(Clone, Copy, Debug)]
pub struct Cutting<'b> {
    pub from: [u32; 2],
    pub to: Surface<'b>,
    pub place: Region,
}

#[derive(Debug)]
pub enum Output<'b> {
    Whole(Surface<'b>),
    /// The image is held apart, and only these rectangles leave it.
    Cuttings(Vec<Cutting<'b>>),
}

#[derive(Debug)]
pub struct Image<'b> {
    pub plan: &'b CudaDecodePlan<'b>,
    pub rows: &'b Rows,
    /// Its place in the batch.
    pub index: usize,
    pub output: Output<'b>,
}

/// The bytes that hold an image's samples between two kernels: its components if it is composed, and
/// its pixels if it is cut.
pub fn held_bytes(plan: &CudaDecodePlan, rows: &Rows, is_cut: bool) -> usize {
    rows.components + if is_cut { plan.layout().byte_len().next_multiple_of(ALIGNMENT) } else { 0 }
}

/// A bundle on the device, ready for its wave's launches.
pub struct Staged {
    /// The tables, and then the payloads.
    pub buffer: CudaDeviceBuffer,
    pub layout: TableLayout,
    /// A key for each job.
    pub keys: Vec<Key>,
    /// The word after its last in the wave's scratch memory, and the words that its blocks' states need.
    pub scratch_end: usize,
    pub state: usize,
    /// The cached payloads that it reads.
    pub cached: Vec<CudaDeviceBuffer>,
    /// The memory that its samples go to.
    pub outputs: Vec<Access>,
    pub jxr: jxr::Staged,
}

pub struct Bundle<'b> {
    pub engine: &'b Engine,
    pub images: &'b [Image<'b>],
    /// The memory that the images' pixels go to.
    pub output: &'b CudaDeviceBuffer,
    /// Its first word in the wave's scratch memory.
    pub scratch: usize,
    /// Whether its plans may be submitted again.
    pub caches: bool,
    /// Whether other threads are free to help.
    pub is_shared: bool,
}

/// An image with its places in the bundle.
struct Placed<'b> {
    image: &'b Image<'b>,
    /// The rows of the images before it.
    start: Counts,
    /// The address of its payload, if the cache has it.
    resident: Option<u64>,
    /// Where its held samples start.
    held: usize,
}

impl Placed<'_> {
    /// The bundle's rows before one of its parts.
    fn before(&self, part: usize) -> Counts {
        let mut counts = self.start + self.image.rows.before(part);
        counts.payload = self.payload_before(part);
        counts
    }

    fn payload_before(&self, part: usize) -> usize {
        self.start.payload + if self.resident.is_some() { 0 } else { self.image.rows.before(part).payload }
    }
}

impl<'b> Bundle<'b> {
    /// `outcomes` start at the first image's, and get what the host finds while decoding.
    pub fn stage(&self, outcomes: &mut [wavelith_core::Result<Vec<String>>]) -> Result<Staged> {
        let (engine, stream) = (self.engine, &self.engine.uploads);
        let (mut total, mut held, mut cached) = (Counts::ZERO, 0, BTreeMap::new());
        let place = |image: &'b Image| {
            let found = self.caches.then(|| engine.cache.find(&image.plan.residence)).flatten();
            let resident = found.and_then(|(buffers, contents)| {
                let (buffer, Contents::Payload(offset)) = (&buffers[0], contents) else { return None };
                Some(
                    cached.entry(buffer.device_ptr()).or_insert_with(|| buffer.clone()).device_ptr()
                        + offset as u64,
                )
            });
            let placed = Placed { image, start: total, resident, held };
            total = placed.before(usize::MAX);
            held += held_bytes(image.plan, image.rows, matches!(image.output, Output::Cuttings(_)));
            placed
        };
        let placed: Vec<_> = self.images.iter().map(place).collect();
        let held = (held > 0).then(|| engine.pool.take(held)).transpose()?;
        let held_at = held.as_ref().map_or(0, CudaDeviceBuffer::device_ptr);
        let mut writer = Writer { bundle: self, placed: &placed, payload: 0, held: held_at };

        let mut cuttings = Tables::counting();
        writer.write_cuttings(&mut cuttings);
        let layout = TableLayout::new(total + &cuttings.counts());
        let payload = layout.len.next_multiple_of(ALIGNMENT) + PAYLOAD_PADDING;
        let buffer = engine.pool.take_for(stream, payload + total.payload + PAYLOAD_PADDING)?;
        writer.payload = buffer.device_ptr() + payload as u64;
        engine.profiler.host("stage", || writer.upload(&buffer, &layout, payload))?;

        let counted = || placed.iter().filter(|placed| placed.image.plan.jxr().is_none());
        let missed = || counted().filter(|placed| placed.resident.is_none());
        let misses = missed().count();
        engine.cache.count(counted().count() - misses, misses, total.payload);
        if self.caches && misses > 0 {
            let places = missed().map(|placed| {
                (&placed.image.plan.residence, Contents::Payload(payload + placed.start.payload))
            });
            engine.cache.insert(Arc::new([buffer.clone()]), places);
        }

        let jxr_images = placed.iter().filter_map(|placed| {
            let Image { plan, index, .. } = *placed.image;
            let (residence, outcome) = (self.caches.then_some(&plan.residence), index - self.images[0].index);
            Some(jxr::Image { plan: plan.jxr()?, residence, surface: writer.place(placed).surface, outcome })
        });
        Ok(Staged {
            jxr: jxr::Staged::new(engine, &jxr_images.collect::<Vec<_>>(), self.is_shared, outcomes)?,
            buffer,
            layout,
            keys: self.images.iter().map(|image| &image.rows.keys[..]).collect::<Vec<_>>().concat(),
            scratch_end: self.scratch + total.scratch,
            state: self.images.iter().map(|image| image.rows.state).sum(),
            cached: cached.into_values().collect(),
            outputs: held.iter().chain([self.output]).map(CudaDeviceBuffer::write_access).collect(),
        })
    }
}

/// A run of parts whose payload is one upload.
struct Piece<'t> {
    /// An image and one of its parts.
    first: (usize, usize),
    parts: usize,
    payload: Range<usize>,
    tables: Tables<'t>,
}

/// Writes a bundle's tables and payload.
struct Writer<'w> {
    bundle: &'w Bundle<'w>,
    placed: &'w [Placed<'w>],
    /// The addresses of the payload and of the held samples.
    payload: u64,
    held: u64,
}

impl<'w> Writer<'w> {
    fn place(&self, placed: &Placed<'w>) -> Place<'w> {
        let Placed { image, ref start, resident, held } = *placed;
        let components = self.held + held as u64;
        Place {
            payload: resident.unwrap_or(self.payload + start.payload as u64),
            components,
            scratch: self.bundle.scratch + start.scratch,
            status: image.index as u32,
            surface: match image.output {
                Output::Whole(surface) => surface,
                Output::Cuttings(_) => Surface {
                    address: components + image.rows.components as u64,
                    layout: image.plan.layout(),
                },
            },
        }
    }

    /// Every image and part, from `first` on.
    fn parts(&self, first: (usize, usize)) -> impl Iterator<Item = (usize, usize)> {
        self.placed.iter().enumerate().skip(first.0).flat_map(move |(image, placed)| {
            (if image == first.0 { first.1 } else { 0 }..placed.image.rows.parts.len())
                .map(move |part| (image, part))
        })
    }

    /// Cuts the payload into pieces that stay in a core's cache, and whose uploads overlap the copying.
    fn pieces(&self) -> Vec<Piece<'static>> {
        let mut pieces: Vec<Piece> = Vec::new();
        for (image, part) in self.parts((0, 0)) {
            let [start, end] = [part, part + 1].map(|part| self.placed[image].payload_before(part));
            match pieces.last_mut() {
                Some(piece) if piece.payload.len() < PIECE_BYTES => {
                    (piece.parts, piece.payload.end) = (piece.parts + 1, end)
                }
                _ => pieces.push(Piece {
                    first: (image, part),
                    parts: 1,
                    payload: start..end,
                    tables: Tables::counting(),
                }),
            }
        }
        pieces
    }

    fn write_piece<'t>(&self, Piece { first, parts, mut tables, .. }: Piece<'t>, mut payload: &'t mut [u8]) {
        for (image, part) in self.parts(first).take(parts) {
            let placed = &self.placed[image];
            let len = placed.payload_before(part + 1) - placed.payload_before(part);
            let own = payload.split_off_mut(..len).expect("a piece's payload is that of its parts");
            placed.image.rows.write(placed.image.plan, part, &self.place(placed), own, &mut tables);
        }
    }

    fn write_cuttings(&self, tables: &mut Tables) {
        for placed in self.placed {
            let Output::Cuttings(cuttings) = &placed.image.output else { continue };
            let image = self.place(placed).surface;
            cuttings
                .iter()
                .for_each(|cutting| compose::paste(tables, image, cutting.from, cutting.to, cutting.place));
        }
    }

    /// Fills `buffer`, whose payload starts at `payload`. The first piece goes up with the tables, so
    /// most bundles are one driver call.
    fn upload(&self, buffer: &CudaDeviceBuffer, layout: &TableLayout, payload: usize) -> Result<()> {
        let (stream, pieces) = (&self.bundle.engine.uploads, self.pieces());
        stream.upload_with(
            buffer,
            0,
            payload + pieces.first().map_or(0, |piece| piece.payload.end),
            |bytes| {
                let (tables, first_payload) = bytes.split_at_mut(payload);
                let (mut tables, mut first_payload) =
                    (layout.over(&mut tables[..layout.len]), Some(first_payload));
                let with_memory = |piece: Piece| {
                    let (image, part) =
                        self.parts(piece.first).nth(piece.parts - 1).expect("a piece has parts");
                    let tables = tables.split_off_before(&self.placed[image].before(part + 1));
                    (
                        Piece { first: piece.first, parts: piece.parts, payload: piece.payload, tables },
                        first_payload.take(),
                    )
                };
                let pieces: Vec<_> = pieces.into_iter().map(with_memory).collect();
                self.write_cuttings(&mut tables);
                let write = |(piece, memory): (Piece, Option<&mut [u8]>)| match memory {
                    Some(bytes) => {
                        self.write_piece(piece, bytes);
                        Ok(())
                    }
                    None => stream.upload_with(
                        buffer,
                        payload + piece.payload.start,
                        piece.payload.len(),
                        |bytes| self.write_piece(piece, bytes),
                    ),
                };
                if self.bundle.is_shared && pieces.len() > 1 {
                    pieces.into_par_iter().with_max_len(1).try_for_each(write)
                } else {
                    pieces.into_iter().try_for_each(write)
                }
            },
        )?
    }
}
