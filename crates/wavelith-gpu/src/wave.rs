//! Staged bundles that are sorted and launched together, on one stream.

use std::sync::Mutex;

use bytemuck::{Pod, cast_slice};
use wavelith_cuda::{
    Access, CudaBuffer, CudaDeviceBuffer, CudaLaunchConfig, CudaProgram, Event, Indirect, Kernel, Result,
    Stream,
};

use crate::bundle::Staged;
use crate::device::pixels::{COMPOSE_THREADS, Slice, TaskArgs};
use crate::engine::Engine;
use crate::j2k::{self, Schedule};
use crate::tables::Launch;
use crate::{jxr, lock};

/// What the launches of a wave need.
pub struct Launcher<'w> {
    pub engine: &'w Engine,
    stream: &'w Stream,
    pub scratch: u64,
    /// The address of the batch's status words.
    pub status: u64,
    /// The wave's share of the device.
    pub multiprocessors: f32,
    /// For each launch that has work: its slices' address, and the most warps or thread blocks in one.
    tasks: Vec<(Launch, u64, u32)>,
    bundles: u32,
    outputs: &'w [Access],
}

impl Launcher<'_> {
    /// Launches a kernel that works within the wave's own memory.
    pub fn launch<K: Kernel<Args = (A, Indirect)>, A: Pod>(
        &self,
        program: &CudaProgram<K>,
        (grid, block): (u32, u32),
        args: A,
    ) -> Result<()> {
        self.engine.launch(self.stream, program, CudaLaunchConfig::new(grid, block), args, &[])
    }

    /// Launches a kernel that writes pixels.
    pub fn launch_to_output<K: Kernel<Args = (A, Indirect)>, A: Pod>(
        &self,
        program: &CudaProgram<K>,
        config: CudaLaunchConfig,
        args: A,
    ) -> Result<()> {
        self.engine.launch(self.stream, program, config, args, self.outputs)
    }

    /// Works through the tasks of `launch`, with a row of the grid for each bundle. A thread block has
    /// `threads` and takes `owners` entries of the launch's list.
    pub fn launch_tasks<K: Kernel<Args = (TaskArgs, Indirect)>>(
        &self,
        program: &CudaProgram<K>,
        launch: Launch,
        threads: u32,
        owners: u32,
    ) -> Result<()> {
        let Some(&(_, slices, most)) = self.tasks.iter().find(|tasks| tasks.0 == launch) else {
            return Ok(());
        };
        let config = CudaLaunchConfig::new((most.div_ceil(owners), self.bundles), threads);
        let outputs = if matches!(launch, Launch::Level(_)) { &[] } else { self.outputs };
        self.engine.launch(self.stream, program, config, TaskArgs { slices, scratch: self.scratch }, outputs)
    }
}

/// A wave's work on the device.
#[derive(Debug)]
pub struct Launched {
    pub stream: Stream,
    pub end: Event,
    /// Held so that the pool does not lend them to later uploads, which would then have to wait.
    _in_use: Vec<CudaDeviceBuffer>,
}

#[derive(Default)]
pub struct Wave(Mutex<Vec<Staged>>);

impl Wave {
    pub fn add(&self, bundle: Staged) {
        lock(&self.0).push(bundle);
    }

    /// `share` is the part of the device that it can expect, from 0 to 1.
    pub fn launch(self, engine: &Engine, status: &CudaBuffer<u32>, share: f32) -> Result<Launched> {
        let mut bundles = std::mem::take(&mut *lock(&self.0));
        let multiprocessors = share * engine.multiprocessors as f32;
        let state = bundles.iter().map(|bundle| bundle.scratch_end).max().unwrap_or(0);
        let jobs: Vec<_> = bundles
            .iter()
            .map(|bundle| (bundle.buffer.device_ptr() + bundle.layout.jobs as u64, &bundle.keys[..]))
            .collect();
        let schedule = engine.profiler.host("sort", || Schedule::new(&jobs, state, multiprocessors));
        let (slices, tasks) = slices(&bundles);
        let jxr = jxr::Staged::join(bundles.iter_mut().map(|bundle| std::mem::take(&mut bundle.jxr)));

        let words = state + bundles.iter().map(|bundle| bundle.state).sum::<usize>();
        let (lane, scratch) = engine.lanes.acquire(words * size_of::<u32>())?;
        let stream = &lane.stream;
        let tables =
            [cast_slice(&schedule.order), cast_slice(&schedule.warps), cast_slice(&slices), jxr.tasks()];
        let (tables, [order, warps, slices, jxr_tasks]) = engine.upload(tables)?;
        let outputs: Vec<_> = bundles.iter().flat_map(|bundle| bundle.outputs.iter().cloned()).collect();
        let launcher = Launcher {
            engine,
            stream,
            scratch: scratch.device_ptr(),
            status: status.device_ptr(),
            multiprocessors,
            tasks: tasks
                .into_iter()
                .map(|(launch, first, most)| (launch, slices + (first * size_of::<Slice>()) as u64, most))
                .collect(),
            bundles: bundles.len() as u32,
            outputs: &outputs,
        };
        let mut in_use: Vec<_> =
            bundles.into_iter().flat_map(|bundle| bundle.cached.into_iter().chain([bundle.buffer])).collect();
        in_use.extend(jxr.buffers().cloned().chain([tables]));
        // Kernels only set bits of status words, atomically, so waves may share them as if they read them.
        let reads =
            in_use.iter().chain([&engine.lookup.mq, &engine.lookup.ht]).map(CudaDeviceBuffer::read_access);
        let own: Vec<_> = reads.chain([status.read_access(), scratch.write_access()]).collect();
        if engine.profiler.is_on() {
            engine.profiler.host("upload", || engine.uploads.synchronize())?;
        }

        // Nobody else has a handle to the wave's own memory, so it is declared once on either side of the
        // launches and not with each.
        let _turn = lock(&lane.launching);
        stream.order(&own)?;
        let launched = engine.profiler.host("launch", || {
            j2k::decode_blocks(&launcher, &schedule, order, warps)?;
            j2k::synthesise(&launcher)?;
            jxr.launch(&launcher, jxr_tasks)?;
            launcher.launch_tasks(&engine.programs.compose, Launch::Compose, COMPOSE_THREADS, 1)?;
            launcher.launch_tasks(&engine.programs.compose, Launch::Paste, COMPOSE_THREADS, 1)
        });
        stream.order(&own).and(launched)?;
        Ok(Launched { stream: stream.clone(), end: stream.record()?, _in_use: in_use })
    }
}

/// Each bundle's slice of each launch that has work; and those launches, each with its first slice and
/// the most entries in one.
fn slices(bundles: &[Staged]) -> (Vec<Slice>, Vec<(Launch, usize, u32)>) {
    let (mut slices, mut launches) = (Vec::new(), Vec::new());
    for launch in Launch::all() {
        if let Some(most @ 1..) = bundles.iter().map(|bundle| bundle.layout.counts.owners(launch)).max() {
            launches.push((launch, slices.len(), most));
            slices
                .extend(bundles.iter().map(|bundle| bundle.layout.slice(launch, bundle.buffer.device_ptr())));
        }
    }
    (slices, launches)
}
