//! The tasks of the `compose` kernel.

use std::ops::Range;

use bytemuck::Zeroable;
use wavelith_core::Region;
use wavelith_core::output::Output;
use wavelith_core::pixels::Compose;

use crate::device::pixels::{COMPOSE_RUNS, ComposeTask, RUN, Source};
use crate::tables::{Launch, Tables};
use crate::target::{Surface, groups};

/// A channel as it is, from pixel `from` on.
fn plain(surface: Surface, index: usize, from: [u32; 2]) -> Source {
    let (channel, size) = (surface.channel(index, from), &surface.layout.channels()[index]);
    Source {
        address: channel.address,
        row_stride: channel.row_stride as u64,
        pixel_stride: channel.pixel_stride as u64,
        step: [1, 1],
        last: [size.width - from[0], size.height - from[1]].map(|len| len.saturating_sub(1)),
        ..Source::zeroed()
    }
}

/// Adds a task of `width` x `height` pixels, whose other fields `fill` sets.
fn push(tables: &mut Tables, launch: Launch, [width, height]: [u32; 2], fill: impl FnOnce(&mut ComposeTask)) {
    let runs = u64::from(width.div_ceil(RUN as u32)) * u64::from(height);
    let first_group =
        tables.assign(launch, tables.composes.next(), runs.div_ceil(COMPOSE_RUNS.into()) as u32);
    tables.composes.push(|| {
        let mut task = ComposeTask { width, height, first_group, ..ComposeTask::zeroed() };
        fill(&mut task);
        task
    });
}

fn copy_channels(
    tables: &mut Tables,
    launch: Launch,
    channels: Range<usize>,
    (from, start): (Surface, [u32; 2]),
    to: Surface,
    place: Region,
) {
    push(tables, launch, [place.width, place.height], |task| {
        task.source_type = from.layout.sample_type() as u8;
        task.target = to.target(channels.clone(), [place.x, place.y], None);
        task.sources.iter_mut().zip(channels).for_each(|(source, index)| *source = plain(from, index, start));
    });
}

/// Copies pixels from `start` on to `place`. Past its edges, `from` repeats its last column and row.
pub fn paste(tables: &mut Tables, from: Surface, start: [u32; 2], to: Surface, place: Region) {
    for channels in groups(to.layout.channels().len(), |_| true) {
        copy_channels(tables, Launch::Paste, channels, (from, start), to, place);
    }
}

/// Copies an image to another layout of the same samples.
pub fn copy(tables: &mut Tables, from: Surface, to: Surface) {
    let whole = |index: usize| {
        Region::new(0, 0, to.layout.channels()[index].width, to.layout.channels()[index].height)
    };
    for channels in groups(to.layout.channels().len(), |first| {
        (first..first + 3).all(|index| whole(index) == whole(first))
    }) {
        copy_channels(tables, Launch::Compose, channels.clone(), (from, [0, 0]), to, whole(channels.start));
    }
}

/// Makes a picture from its components. `payload` is the address of the payload table.
pub fn picture(
    tables: &mut Tables,
    compose: &Compose,
    payload: u64,
    components: Surface,
    to: Surface,
    output: &Output,
) {
    for channels in groups(compose.sources.len(), |_| true) {
        let mut sources = [Source::zeroed(); 3];
        for (source, described) in sources.iter_mut().zip(&compose.sources[channels.clone()]) {
            *source = Source {
                rewrap: described.rewrap.into(),
                step: described.step,
                phase: described.phase,
                ..plain(components, described.component, [0, 0])
            };
            if let Some(last_entry) = described.palette.len().checked_sub(1) {
                (source.palette, source.last_entry) =
                    (payload + tables.payload.next() as u64, last_entry as u32);
                tables.payload.extend(bytemuck::cast_slice(&described.palette));
            }
        }
        push(tables, Launch::Compose, [to.layout.width(), to.layout.height()], |task| {
            (task.sources, task.source_type) = (sources, components.layout.sample_type() as u8);
            task.rewraps_signed = output.native().is_signed().into();
            if let Some(ycc) = compose.ycc.filter(|_| channels.start == 0) {
                (task.is_ycc, task.ycc) = (1, ycc.into());
            }
            task.target = to.target(channels, [0, 0], Some(output));
        });
    }
}
