//! Zeros for the images of a dense batch that failed, which only the device may know.

use bytemuck::cast_slice;
use wavelith_cuda::{CudaBuffer, CudaDeviceBuffer, CudaLaunchConfig, Result, Stream};

use super::shared::{COMPOSE_THREADS, EraseArgs, Plane, Suspect};
use crate::CudaBatchDestination;
use crate::pipeline::engine::Engine;

/// The rows of a failed image are zeroed by this many thread blocks.
const ERASERS: u32 = 4;

/// Queues the zeroing of each suspect whose word in `status` says so. Returns the launch's tables.
pub fn erase(
    engine: &Engine,
    stream: &Stream,
    destination: &CudaBatchDestination,
    suspects: &[Suspect],
    status: &CudaBuffer<u32>,
) -> Result<CudaDeviceBuffer> {
    let layout = destination.layout();
    let first = destination.surface(0);
    let planes = layout.image().channels().iter().enumerate().map(|(index, size)| Plane {
        channel: first.channel(index, [0, 0]),
        width: size.width,
        height: size.height,
    });
    let planes: Vec<_> = planes.collect();
    let (tables, [planes_at, suspects_at]) = engine.upload([cast_slice(&planes), cast_slice(suspects)])?;
    let args = EraseArgs {
        suspects: suspects_at,
        status: status.device_ptr(),
        planes: planes_at,
        image_stride: layout.image_stride() as u64,
        plane_count: planes.len() as u32,
        size: layout.image().sample_type().size() as u32,
    };
    let accesses = [tables.read_access(), status.read_access(), destination.buffer().write_access()];
    let config = CudaLaunchConfig::new((suspects.len() as u32, ERASERS), COMPOSE_THREADS);
    engine.launch(stream, &engine.pixels.erase, config, args, &accesses)?;
    Ok(tables)
}
