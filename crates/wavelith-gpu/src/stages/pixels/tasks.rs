//! The tasks of the `compose` and `operate` kernels.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use bytemuck::{Zeroable, cast_slice};
use wavelith_codecs::batch::Paste;
use wavelith_core::output::Output;
use wavelith_core::pixels::{Compose, Operations, Table};
use wavelith_core::{Region, SampleType};
use wavelith_cuda::{CudaDeviceBuffer, Result};

use super::operate::{self, OperateTask};
use super::shared::{COMPOSE_RUNS, ChannelSource, ComposeTask, RUN, Slice, Target};
use super::{Staged, Surface, groups};
use crate::pipeline::engine::Engine;

const WHOLE: usize = 0;
const PASTES: usize = 1;
const OPERATIONS: usize = 2;

/// A channel as it is, from pixel `from` on. Past its edges, it repeats its last column and row.
fn plain(surface: Surface, index: usize, from: [u32; 2]) -> ChannelSource {
    let size = &surface.layout.channels()[index];
    let last = [size.width, size.height].map(|len| len.saturating_sub(1));
    let from = [from[0].min(last[0]), from[1].min(last[1])];
    let channel = surface.channel(index, from);
    ChannelSource {
        address: channel.address,
        row_stride: channel.row_stride as u64,
        pixel_stride: channel.pixel_stride as u64,
        step: [1, 1],
        last: [last[0] - from[0], last[1] - from[1]],
        ..ChannelSource::zeroed()
    }
}

/// The tasks of one bundle.
#[derive(Default)]
pub struct Tasks {
    tasks: Vec<ComposeTask>,
    /// For each launch, the task of each thread block.
    owners: [Vec<u32>; 3],
    operations: Vec<OperateTask>,
    /// The tables that those read, by their addresses on the host.
    tables: HashMap<usize, CudaDeviceBuffer>,
    palettes: Vec<i32>,
    /// The tasks and channels that have a palette, which is counted from the first until the upload.
    with_palette: Vec<(usize, usize)>,
}

impl Tasks {
    fn push(&mut self, launch: usize, task: ComposeTask) {
        let runs = u64::from(task.width.div_ceil(RUN as u32)) * u64::from(task.height);
        let owners = &mut self.owners[launch];
        let first_group = owners.len();
        owners.resize(first_group + runs.div_ceil(COMPOSE_RUNS.into()) as usize, self.tasks.len() as u32);
        self.tasks.push(ComposeTask { first_group: first_group as u32, ..task });
    }

    fn push_copy(
        &mut self,
        launch: usize,
        from: Surface,
        paste: &Paste,
        to: Surface,
        channels: Range<usize>,
    ) {
        let Paste { from: start, channel, to: place, .. } = *paste;
        let mut task = ComposeTask {
            width: place.width,
            height: place.height,
            source_type: from.layout.sample_type() as u8,
            target: to.target(channel + channels.start..channel + channels.end, [place.x, place.y], None),
            ..ComposeTask::zeroed()
        };
        task.sources.iter_mut().zip(channels).for_each(|(source, index)| *source = plain(from, index, start));
        if from.layout.sample_type().size() == 8 {
            // The kernel moves words of 32 bits, so each half of the samples has a task.
            let word = SampleType::U32 as u8;
            task.source_type = word;
            task.target = Target { native: word, sample: word, size: 4, interleaved: 0, ..task.target };
            self.push(launch, task);
            task.sources.iter_mut().for_each(|source| source.address += 4);
            task.target.channels.iter_mut().for_each(|channel| channel.address += 4);
        }
        self.push(launch, task);
    }

    /// Copies a rectangle of a tile, once all whole images are finished.
    pub fn paste(&mut self, tile: Surface, paste: &Paste, to: Surface) {
        for channels in groups(tile.layout.channels().len(), |_| true) {
            self.push_copy(PASTES, tile, paste, to, channels);
        }
    }

    /// Makes a result from its source, once all pastes are finished.
    pub fn operate(
        &mut self,
        engine: &Engine,
        operations: &Operations,
        from: Surface,
        to: Surface,
    ) -> Result<()> {
        for group in &operations.groups {
            let address = |table: &Table| match self.tables.entry(table.as_ptr().addr()) {
                Entry::Occupied(known) => Ok(known.get().device_ptr()),
                Entry::Vacant(new) => Ok(new.insert(engine.operator.table(engine, table)?).device_ptr()),
            };
            let (task, thread_blocks) = operate::task(operations, group, from, to, address)?;
            let owners = &mut self.owners[OPERATIONS];
            let first_group = owners.len() as u32;
            owners.resize((first_group + thread_blocks) as usize, self.operations.len() as u32);
            self.operations.push(OperateTask { first_group, ..task });
        }
        Ok(())
    }

    /// Copies an image to another layout of the same samples.
    pub fn copy(&mut self, from: Surface, to: Surface) {
        let sizes = to.layout.channels();
        let whole = |index: usize| Region::new(0, 0, sizes[index].width, sizes[index].height);
        for channels in
            groups(sizes.len(), |first| (first..first + 3).all(|index| whole(index) == whole(first)))
        {
            let all = Paste { tile: 0, image: 0, from: [0, 0], channel: 0, to: whole(channels.start) };
            self.push_copy(WHOLE, from, &all, to, channels);
        }
    }

    /// Makes a picture from its components.
    pub fn compose(&mut self, compose: &Compose, components: Surface, to: Surface, output: &Output) {
        for channels in groups(compose.sources.len(), |_| true) {
            let mut task = ComposeTask {
                width: to.layout.width(),
                height: to.layout.height(),
                source_type: components.layout.sample_type() as u8,
                rewraps_signed: output.native().is_signed().into(),
                target: to.target(channels.clone(), [0, 0], Some(output)),
                ..ComposeTask::zeroed()
            };
            if let Some(ycc) = compose.ycc.filter(|_| channels.start == 0) {
                task.is_ycc = 1;
                task.ycc = ycc.into();
            }
            for (index, described) in compose.sources[channels].iter().enumerate() {
                task.sources[index] = ChannelSource {
                    rewrap: described.rewrap.into(),
                    step: described.step,
                    phase: described.phase,
                    ..plain(components, described.component, [0, 0])
                };
                if let Some(last_entry) = described.palette.len().checked_sub(1) {
                    task.sources[index].palette = size_of_val(&self.palettes[..]) as u64;
                    task.sources[index].last_entry = last_entry as u32;
                    self.palettes.extend(&described.palette);
                    self.with_palette.push((self.tasks.len(), index));
                }
            }
            self.push(WHOLE, task);
        }
    }

    /// Uploads the tasks, if there are any, and adds their memory to `reads`.
    pub fn upload(mut self, engine: &Engine, reads: &mut Vec<CudaDeviceBuffer>) -> Result<Option<Staged>> {
        if self.tasks.is_empty() && self.operations.is_empty() {
            return Ok(None);
        }
        if !self.palettes.is_empty() {
            let (buffer, [palettes]) = engine.upload([cast_slice(&self.palettes)])?;
            self.with_palette
                .iter()
                .for_each(|&(task, index)| self.tasks[task].sources[index].palette += palettes);
            reads.push(buffer);
        }
        let [whole, pastes, operated] = self.owners.each_ref().map(|owners| cast_slice(owners));
        let (buffer, [tasks, operations, owners @ ..]) = engine.upload([
            cast_slice(&self.tasks),
            cast_slice(&self.operations),
            whole,
            pastes,
            operated,
        ])?;
        reads.extend(self.tables.into_values().chain([buffer]));
        Ok(Some(std::array::from_fn(|launch| Slice {
            tasks: if launch == OPERATIONS { operations } else { tasks },
            owners: owners[launch],
            count: self.owners[launch].len() as u64,
        })))
    }
}
