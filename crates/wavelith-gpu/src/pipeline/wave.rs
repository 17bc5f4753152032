//! Staged bundles that are launched together, on one stream.

use bytemuck::Pod;
use wavelith_cuda::{
    Access, CudaBuffer, CudaDeviceBuffer, CudaLaunchConfig, CudaProgram, Event, Indirect, Kernel, Result,
    Stream,
};

use super::engine::Engine;
use crate::lock;
use crate::stages::pixels::shared::{Slice, TaskArgs};
use crate::stages::{self, pixels};

/// What the launches of a wave need.
pub struct Launcher<'w> {
    pub engine: &'w Engine,
    stream: &'w Stream,
    /// The address of the scratch memory.
    pub scratch: u64,
    /// The first word of scratch memory that no image has. Each stage may use what follows in its turn.
    pub workspace: usize,
    /// The address of the round's status words.
    pub status: u64,
    /// The wave's share of the device.
    pub multiprocessors: f32,
    reads: Vec<CudaDeviceBuffer>,
    outputs: &'w [Access],
}

impl Launcher<'_> {
    /// Uploads tables for the launches that follow, which also read `constants`. Returns their addresses.
    pub fn upload<const N: usize>(
        &mut self,
        tables: [&[u8]; N],
        constants: &[&CudaDeviceBuffer],
    ) -> Result<[u64; N]> {
        let (buffer, addresses) = self.engine.upload(tables)?;
        if self.engine.profiler.is_on() {
            self.engine.profiler.host("upload", || self.engine.uploads.synchronize())?;
        }
        let known = self.reads.len();
        self.reads.extend(constants.iter().copied().cloned().chain([buffer]));
        self.stream
            .order(&self.reads[known..].iter().map(CudaDeviceBuffer::read_access).collect::<Vec<_>>())?;
        Ok(addresses)
    }

    /// Launches a kernel that works within the wave's own memory, unless its grid is empty.
    pub fn launch<K: Kernel<Args = (A, Indirect)>, A: Pod>(
        &self,
        program: &CudaProgram<K>,
        config: CudaLaunchConfig,
        args: A,
    ) -> Result<()> {
        self.engine.launch(self.stream, program, config, args, &[])
    }

    /// Likewise for a kernel that writes to the images' surfaces or held bytes.
    pub fn launch_to_output<K: Kernel<Args = (A, Indirect)>, A: Pod>(
        &self,
        program: &CudaProgram<K>,
        config: CudaLaunchConfig,
        args: A,
    ) -> Result<()> {
        self.engine.launch(self.stream, program, config, args, self.outputs)
    }
}

/// A table for launches that work through the tasks of all bundles, with a row of the grid for each.
#[derive(Default)]
pub struct Slices(Vec<Slice>);

/// One launch's part of [`Slices`].
#[derive(Clone, Copy)]
pub struct TaskRows {
    first: usize,
    count: u32,
    /// The most owners in one.
    longest: u32,
}

impl Slices {
    /// Adds a launch, from each bundle's work in it.
    pub fn add(&mut self, bundles: impl Iterator<Item = Slice>) -> TaskRows {
        let first = self.0.len();
        self.0.extend(bundles.filter(|slice| slice.count > 0));
        let longest = self.0[first..].iter().map(|slice| slice.count as u32).max().unwrap_or(0);
        TaskRows { first, count: (self.0.len() - first) as u32, longest }
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl TaskRows {
    /// The launch, with the [`Slices`] at `table`. A thread block has `threads`, and takes so many `owners`.
    pub fn launch(self, table: u64, scratch: u64, threads: u32, owners: u32) -> (CudaLaunchConfig, TaskArgs) {
        let slices = table + (self.first * size_of::<Slice>()) as u64;
        (
            CudaLaunchConfig::new((self.longest.div_ceil(owners), self.count), threads),
            TaskArgs { slices, scratch },
        )
    }
}

/// A wave's work on the device.
#[derive(Debug)]
pub struct Launched {
    pub stream: Stream,
    pub end: Event,
    /// Held so that the pool does not lend them to later uploads, which would then have to wait.
    pub reads: Vec<CudaDeviceBuffer>,
}

/// What the bundles of a wave have left for its launches.
#[derive(Default)]
pub struct Wave {
    pub stages: stages::Staged,
    pub pixels: Vec<pixels::Staged>,
    pub reads: Vec<CudaDeviceBuffer>,
    /// The memory that the samples go to.
    pub outputs: Vec<Access>,
    /// The words of scratch memory that the images have, and that the stages place after those.
    pub scratch: usize,
    pub workspace: usize,
}

impl Wave {
    /// `share` is the part of the device that it can expect, from 0 to 1. It runs on one of the first `lanes`.
    pub fn launch(
        self,
        engine: &Engine,
        status: &CudaBuffer<u32>,
        share: f32,
        lanes: usize,
    ) -> Result<Launched> {
        let (lane, scratch) =
            engine.lanes.acquire((self.scratch + self.workspace) * size_of::<u32>(), lanes)?;
        let stream = &lane.stream;
        let mut launcher = Launcher {
            engine,
            stream,
            scratch: scratch.device_ptr(),
            workspace: self.scratch,
            status: status.device_ptr(),
            multiprocessors: share * engine.multiprocessors as f32,
            reads: self.reads,
            outputs: &self.outputs,
        };
        // Nobody else has a handle to the wave's own memory, so it is declared once on either side of the
        // launches and not with each. Kernels only raise status words, atomically, so waves may share
        // those as if they read them.
        let declare = |reads: &[CudaDeviceBuffer]| {
            let reads = reads.iter().map(CudaDeviceBuffer::read_access);
            stream.order(&reads.chain([status.read_access(), scratch.write_access()]).collect::<Vec<_>>())
        };
        let _turn = lock(&lane.launching);
        declare(&launcher.reads)?;
        let launched = engine.profiler.host("launch", || {
            engine.stages.launch(&mut launcher, self.stages)?;
            pixels::launch(&mut launcher, &self.pixels)
        });
        declare(&launcher.reads).and(launched)?;
        Ok(Launched { stream: stream.clone(), end: stream.record()?, reads: launcher.reads })
    }
}
