//! The tables of one bundle.

use bytemuck::{Zeroable, cast_slice};
use wavelith_jpeg::{HuffmanTable, Plan, Quantiser};

use super::scan::{Footprint, tables};
use super::shared::{
    JPEG_BLOCK_THREADS, JPEG_COMPONENTS, JPEG_PIXEL_THREADS, JPEG_RUN, JPEG_STRIP_ROWS, JpegComponent,
    JpegPicture, JpegRows, JpegScan, JpegSource,
};
use crate::pipeline::bundle::Image;
use crate::pipeline::upload::Upload;
use crate::stages::pixels::shared::{RUN, Slice, WARP_SIZE};
use crate::stages::pixels::{Surface, groups};

/// The lists that say which task each thread block of a launch takes.
#[derive(Clone, Copy)]
pub enum List {
    Chunks,
    Segments,
    /// Scans of more than one segment.
    Seams,
    Runs,
    Blocks,
    Strips,
    Rows,
}

pub const LISTS: usize = List::Rows as usize + 1;
const COMPONENTS: usize = JPEG_COMPONENTS as usize;

/// All that a scan's decoding tables are built from: its cycle, whether it is lossless, and its pairs.
type Definitions<'p> = (u32, u32, [Option<[HuffmanTable<'p>; 2]>; 2]);

/// Tiles of one slide have the same headers, so an image shares the tables of the one before it if it can.
pub struct Tasks<'p> {
    /// Until they are placed, their addresses count from the start of their own table.
    scans: Vec<JpegScan>,
    pictures: Vec<JpegPicture>,
    rows: Vec<JpegRows>,
    owners: [Vec<u32>; LISTS],
    steps: Vec<[u16; 64]>,
    definitions: Vec<u8>,
    /// The scans that build their own decoding tables.
    builders: Vec<usize>,
    last_definitions: Option<Definitions<'p>>,
    last_quantisers: [Option<Quantiser<'p>>; COMPONENTS],
}

impl<'p> Tasks<'p> {
    pub fn with_capacity(images: usize) -> Self {
        Self {
            scans: Vec::with_capacity(images),
            pictures: Vec::with_capacity(images),
            rows: Vec::new(),
            owners: Default::default(),
            steps: Vec::new(),
            definitions: Vec::new(),
            builders: Vec::new(),
            last_definitions: None,
            last_quantisers: [None; COMPONENTS],
        }
    }

    /// Gives a task so many thread blocks of a launch. Returns the first.
    fn assign(&mut self, list: List, task: usize, count: u32) -> u32 {
        let owners = &mut self.owners[list as usize];
        let first = owners.len();
        owners.resize(first + count as usize, task as u32);
        first as u32
    }

    pub fn push(&mut self, plan: &'p Plan, image: &Image<Footprint>) {
        let task = self.scans.len();
        let mut scan = image.work.scan.moved_to(image.scratch as u32);
        scan.status = image.status;
        self.share_definitions(plan, &mut scan);
        self.share_quantisers(plan, &mut scan);
        scan.first_chunk_group = self.assign(List::Chunks, task, 1 + scan.chunks());
        scan.first_segment_group = self.assign(List::Segments, task, scan.segments);
        self.assign(List::Seams, task, u32::from(scan.segments > 1));
        let runs = scan.parts().iter().map(|part| part.differences.div_ceil(JPEG_RUN)).max().unwrap_or(0);
        scan.first_run_group = self.assign(List::Runs, task, runs * scan.component_count);
        for component in &mut scan.components {
            let [across, down] = component.plane_blocks.map(u32::from);
            component.first_group =
                self.assign(List::Blocks, task, (across * down).div_ceil(JPEG_BLOCK_THREADS));
        }
        if scan.is_lossless == 0 {
            self.push_pictures(plan, &scan, image.surface);
        } else {
            self.push_rows(plan, &scan, image.surface);
        }
        self.scans.push(scan);
    }

    fn share_definitions(&mut self, plan: &'p Plan, scan: &mut JpegScan) {
        let pair = |pair| {
            let user = scan.parts().iter().position(|part| part.pair == pair)?;
            Some(tables(plan, &plan.scans()[0].components()[user]))
        };
        let definitions = (scan.cycle, scan.is_lossless, [pair(0), pair(1)]);
        match self.scans.last() {
            Some(last) if self.last_definitions == Some(definitions) => scan.tables = last.tables,
            _ => {
                self.builders.push(self.scans.len());
                self.last_definitions = Some(definitions);
                scan.definitions = self.definitions.len() as u64;
                for table in definitions.2.into_iter().flatten().flatten() {
                    self.definitions.extend_from_slice(table.bytes());
                }
            }
        }
    }

    fn share_quantisers(&mut self, plan: &'p Plan, scan: &mut JpegScan) {
        let components = plan.scans()[0].components();
        let quantisers = std::array::from_fn(|at| Some(plan.quantiser(components.get(at)?.index)));
        match self.scans.last() {
            Some(last) if self.last_quantisers == quantisers => scan.steps = last.steps,
            _ => {
                self.last_quantisers = quantisers;
                scan.steps = size_of_val(&self.steps[..]) as u64;
                self.steps.extend(quantisers.into_iter().flatten().map(Quantiser::steps));
            }
        }
    }

    fn push_pictures(&mut self, plan: &Plan, scan: &JpegScan, surface: Surface) {
        let components = plan.components();
        let conversion = plan.conversion();
        let have_one_crop =
            |first: usize| components[first..first + 3].iter().all(|c| c.crop == components[first].crop);
        for channels in groups(components.len(), have_one_crop) {
            let crop = &components[channels.start].crop;
            let start = crop.each_ref().map(|pixels| pixels.start as u32);
            let size = crop.each_ref().map(|pixels| pixels.len() as u32);
            if size.contains(&0) {
                continue;
            }
            let strips =
                size[0].div_ceil(RUN as u32) * (start[1] % 2 + size[1]).div_ceil(JPEG_STRIP_ROWS as u32);
            let mut task = JpegPicture {
                target: surface.target(channels.clone(), [0, 0], Some(plan.output())),
                start: start.map(u32::cast_signed),
                size: size.map(u32::cast_signed),
                first_group: self.assign(
                    List::Strips,
                    self.pictures.len(),
                    strips.div_ceil(JPEG_PIXEL_THREADS),
                ),
                is_ycc: conversion.ycc.is_some().into(),
                inverts: conversion.inverts.into(),
                ..JpegPicture::zeroed()
            };
            for (coded, part) in plan.scans()[0].components().iter().zip(scan.parts()) {
                if channels.contains(&coded.index) {
                    task.sources[coded.index - channels.start] = source(&components[coded.index], part);
                }
            }
            self.pictures.push(task);
        }
    }

    fn push_rows(&mut self, plan: &Plan, scan: &JpegScan, surface: Surface) {
        let crop = &plan.components()[0].crop;
        let conversion = plan.conversion();
        let precision = plan.frame().precision;
        let point_transform = plan.scans()[0].point_transform;
        let down = match conversion.sign_shift {
            0 if precision <= 8 => 24,
            0 => 16,
            shift => shift as u16,
        };
        let groups = (crop[1].len() as u32).div_ceil(JPEG_PIXEL_THREADS / WARP_SIZE);
        let task = JpegRows {
            target: surface.target(0..scan.parts().len(), [0, 0], Some(plan.output())),
            differences: scan.blocks,
            pitch: scan.units_across * scan.unit_blocks,
            interval_pitch: scan.interval_pitch,
            interval_rows: scan.interval_units.div_ceil(scan.units_across),
            interval_list: scan.interval_list,
            columns: [0, 1, 2].map(|at| scan.components[at].sums),
            first_prediction: 1 << (precision - point_transform - 1),
            start: crop.each_ref().map(|pixels| pixels.start as i32),
            size: crop.each_ref().map(|pixels| pixels.len() as i32),
            first_group: self.assign(List::Rows, self.rows.len(), groups),
            ycc: conversion.ycc.map_or_else(Zeroable::zeroed, Into::into),
            is_ycc: conversion.ycc.is_some().into(),
            reduce: plan.reduce(),
            up: down + u16::from(point_transform),
            down,
            is_signed: conversion.is_signed.into(),
        };
        self.rows.push(task);
    }

    /// The tables in their order in memory, where each is aligned for the next.
    fn tables(&self) -> impl Iterator<Item = &[u8]> {
        let wide = [
            cast_slice(&self.scans),
            cast_slice(&self.pictures),
            cast_slice(&self.rows),
            cast_slice(&self.steps),
        ];
        wide.into_iter().chain(self.owners.iter().map(|list| cast_slice(list))).chain([&self.definitions[..]])
    }

    pub fn byte_len(&self) -> usize {
        self.tables().map(<[u8]>::len).sum()
    }

    /// Makes the addresses those of an upload. Returns the bundle's work in each list.
    pub fn place(&mut self, upload: &Upload) -> [Slice; LISTS] {
        let mut addresses = [upload.tables(); 4 + LISTS + 1];
        for (next, table) in (1..addresses.len()).zip(self.tables()) {
            addresses[next] = addresses[next - 1] + table.len() as u64;
        }
        let [scans, pictures, rows, steps, owners @ .., definitions] = addresses;
        for (image, scan) in self.scans.iter_mut().enumerate() {
            scan.coded = upload.payload(image);
            scan.steps += steps;
        }
        self.builders.iter().for_each(|&scan| self.scans[scan].definitions += definitions);
        let mut tasks = [scans; LISTS];
        tasks[List::Strips as usize] = pictures;
        tasks[List::Rows as usize] = rows;
        std::array::from_fn(|list| Slice {
            tasks: tasks[list],
            owners: owners[list],
            count: self.owners[list].len() as u64,
        })
    }

    pub fn copy_to(&self, mut memory: &mut [u8]) {
        for table in self.tables() {
            memory.split_off_mut(..table.len()).expect("the memory has their length").copy_from_slice(table);
        }
    }
}

fn source(component: &wavelith_jpeg::Component, part: &JpegComponent) -> JpegSource {
    JpegSource {
        plane: part.plane,
        pitch_words: part.pitch / size_of::<u32>() as u32,
        origin: part.plane_start.map(|block| i32::from(block) * i32::from(part.block_size)),
        first: component.needed.each_ref().map(|samples| samples.start as i32),
        last: component.needed.each_ref().map(|samples| samples.end as i32 - 1),
        upsampling: component.upsampling.map(|by| by as u8),
        is_smooth: component.smooth.into(),
    }
}
