//! `wavelith devices`.

use serde_json::json;
use wavelith::{Decoder, Device, cuda};

use crate::Stop;
use crate::report::{self, print, printable};

pub fn run(as_json: bool) -> Result<(), Stop> {
    let threads = Decoder::new(Device::Cpu)?.threads();
    let gpus =
        cuda::Device::all().and_then(|all| all.iter().map(cuda::Device::info).collect::<Result<Vec<_>, _>>());
    if as_json {
        let gpus = gpus.iter().flatten().map(|gpu| {
            let (major, minor) = gpu.compute_capability;
            json!({
                "device": Device::Cuda(gpu.id).to_string(),
                "name": gpu.name,
                "compute_capability": format!("{major}.{minor}"),
                "multiprocessors": gpu.multiprocessors,
                "memory_bytes": gpu.total_memory,
            })
        });
        let cpu = json!({ "device": "cpu", "threads": threads });
        return print(report::json(&[cpu].into_iter().chain(gpus).collect()));
    }
    print(format_args!("cpu     {threads} thread(s)"))?;
    match gpus {
        Err(error) => print(format_args!("No GPU: {}", printable(error))),
        Ok(gpus) if gpus.is_empty() => print("No GPU: the CUDA driver finds none"),
        Ok(gpus) => gpus.iter().try_for_each(|gpu| {
            let ((major, minor), gibibytes) = (gpu.compute_capability, gpu.total_memory as f64 / f64::from(1 << 30));
            let (id, name, multiprocessors) = (gpu.id, printable(&gpu.name), gpu.multiprocessors);
            print(format_args!(
                "cuda:{id}  {name}, {gibibytes:.0} GiB, {multiprocessors} multiprocessors, compute capability {major}.{minor}"
            ))
        }),
    }
}
