//! What a session keeps on and about its device.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::Pod;
use wavelith_cuda::{
    Access, CudaBufferPool, CudaContext, CudaDeviceBuffer, CudaLaunchConfig, CudaProgram, Indirect, Kernel,
    Result, Stream,
};

use super::cache::UploadCache;
use super::idle::IdleTimer;
use super::lanes::Lanes;
use super::profile::Profiler;
use crate::stages::{Stages, pixels};

#[derive(Debug)]
pub struct Engine {
    pub stages: Arc<Stages>,
    pub pixels: pixels::Programs,
    pub operator: pixels::operate::Operator,
    pub lanes: Lanes,
    /// All uploads queue here, where no kernel holds them up.
    pub uploads: Stream,
    /// Likewise for copies of results to the host.
    pub downloads: Stream,
    pub pool: CudaBufferPool,
    pub cache: UploadCache,
    pub idle: IdleTimer,
    pub profiler: Profiler,
    pub multiprocessors: u32,
    /// Whether the last plans were all light. A round is cut up before its own plans can tell.
    pub expects_light: AtomicBool,
}

impl Engine {
    pub fn context(&self) -> &CudaContext {
        self.pool.context()
    }

    /// Uploads tables into one buffer, each aligned for any field. Returns their addresses too.
    pub fn upload<const N: usize>(&self, tables: [&[u8]; N]) -> Result<(CudaDeviceBuffer, [u64; N])> {
        let mut len = 0;
        let starts = tables.map(|table| {
            let start = len;
            len += table.len().next_multiple_of(size_of::<u64>());
            start
        });
        let buffer = self.pool.take_for(&self.uploads, len)?;
        self.uploads.upload_with(&buffer, 0, len, |bytes| {
            tables
                .iter()
                .zip(starts)
                .for_each(|(table, start)| bytes[start..][..table.len()].copy_from_slice(table));
        })?;
        let addresses = starts.map(|start| buffer.device_ptr() + start as u64);
        Ok((buffer, addresses))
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
