//! Times launches, allocation and copies beside cudarc and raw driver calls. Build it with `--release`.
//!
//! The contestants take turns, and each figure is the median of their rounds. `--quick` only shows that it runs.
#![allow(unsafe_code, reason = "raw driver calls are the yardstick")]

#[allow(dead_code, reason = "only its kernel is used")]
#[path = "vector_add.rs"]
mod vector_add;

use std::ffi::c_void;
use std::hint::black_box;
use std::time::Instant;

use cudarc::driver::{self as theirs, PushKernelArg, result as raw};
use vector_add::VectorAdd;
use wavelith_cuda::*;

type Outcome = Result<(), Box<dyn std::error::Error>>;

const MIB: usize = 1 << 20;
const ELEMENTS: usize = 32;

struct Bench {
    rounds: usize,
    repeats: usize,
    copy_bytes: usize,
    stream: Stream,
    their_stream: std::sync::Arc<theirs::CudaStream>,
    raw_stream: theirs::sys::CUstream,
}

impl Bench {
    /// Prints a row of the table. Each contestant does `repeats` operations, and then all is awaited.
    fn row(
        &self,
        name: &str,
        repeats: usize,
        show: impl Fn(f64) -> String,
        mut contestants: [&mut dyn FnMut() -> Outcome; 3],
    ) -> Outcome {
        let mut seconds = [const { Vec::new() }; 3];
        for _ in 0..=self.rounds {
            for (contestant, seconds) in contestants.iter_mut().zip(&mut seconds) {
                let start = Instant::now();
                (0..repeats).try_for_each(|_| contestant())?;
                self.stream.context().synchronize()?;
                seconds.push(start.elapsed().as_secs_f64() / repeats as f64);
            }
        }
        let medians = seconds.map(|mut seconds| {
            // The first round warms up.
            seconds[1..].sort_by(f64::total_cmp);
            show(seconds[1 + self.rounds / 2])
        });
        println!("| {name} | {} |", medians.join(" | "));
        Ok(())
    }

    fn launches(&self) -> Outcome {
        let (context, n) = (self.stream.context(), ELEMENTS as u32);
        let Source::Cuda(source) = VectorAdd::SOURCE else { unreachable!() };
        let image = nvrtc::compile(source, &[], context.device().compute_capability()?)?;

        let (add, config) = (CudaProgram::<VectorAdd>::load(context)?, CudaLaunchConfig::new(1, n));
        let buffer = || self.stream.allocate::<f32>(ELEMENTS);
        let (a, b, sum) = (buffer()?, buffer()?, buffer()?);
        let mut ours = || Ok(self.stream.launch(&add, &config, (&a, &b, &sum, n))?);

        let module =
            self.their_stream.context().load_module(cudarc::nvrtc::Ptx::from_binary(image.clone()))?;
        let function = module.load_function(VectorAdd::NAME)?;
        let their_buffer = || self.their_stream.alloc_zeros::<f32>(ELEMENTS);
        let (x, y, mut z) = (their_buffer()?, their_buffer()?, their_buffer()?);
        let shape = theirs::LaunchConfig { grid_dim: (1, 1, 1), block_dim: (n, 1, 1), shared_mem_bytes: 0 };
        let mut cudarc = || {
            // SAFETY: these are the kernel's arguments.
            unsafe {
                self.their_stream.launch_builder(&function).arg(&x).arg(&y).arg(&mut z).arg(&n).launch(shape)
            }?;
            Ok(())
        };

        // SAFETY: the image is a whole module.
        let function = unsafe {
            raw::module::get_function(raw::module::load_data(image.as_ptr().cast())?, c"vector_add".into())
        }?;
        let values = [a.device_ptr(), b.device_ptr(), sum.device_ptr(), n.into()];
        let mut arguments =
            values.each_ref().map(|value| std::ptr::from_ref(value).cast_mut().cast::<c_void>());
        let mut driver = || {
            // SAFETY: these are the kernel's arguments, and the contestants never overlap.
            Ok(unsafe {
                raw::launch_kernel(function, (1, 1, 1), (n, 1, 1), 0, self.raw_stream, &mut arguments)
            }?)
        };

        self.row("launch with 3 buffers", self.repeats, microseconds, [&mut driver, &mut cudarc, &mut ours])
    }

    fn allocations(&self) -> Outcome {
        let pool = self.stream.context().buffer_pool();
        // SAFETY: the memory is never used.
        let mut driver = || Ok(unsafe { raw::free_sync(raw::malloc_sync(MIB)?) }?);
        // SAFETY: as above.
        let mut cudarc = || Ok(unsafe { self.their_stream.alloc::<u8>(MIB) }.map(black_box).map(drop)?);
        let mut ours = || Ok(pool.take(MIB).map(black_box).map(drop)?);
        self.row(
            "get and return 1 MiB",
            self.repeats / 10,
            microseconds,
            [&mut driver, &mut cudarc, &mut ours],
        )
    }

    fn copies(&self) -> Outcome {
        let (context, bytes) = (self.stream.context(), self.copy_bytes);
        let data: Vec<u8> = (0..bytes).map(|i| (i % 251) as u8).collect();
        let (mut pinned, mut out, mut their_out) =
            (context.allocate_pinned::<u8>(bytes)?, data.clone(), data.clone());
        pinned.copy_from_slice(&data);
        let (buffer, mut their_buffer) =
            (context.allocate(bytes)?, self.their_stream.alloc_zeros::<u8>(bytes)?);
        context.synchronize()?;
        let rate = |seconds: f64| format!("{:.1} GB/s", bytes as f64 / seconds / 1e9);

        // SAFETY: both sides have `bytes` bytes, and the copy ends before either is touched again.
        let mut driver =
            || Ok(unsafe { raw::memcpy_htod_async(buffer.device_ptr(), &pinned, self.raw_stream) }?);
        let mut cudarc = || Ok(self.their_stream.memcpy_htod(&data, &mut their_buffer)?);
        let mut ours = || Ok(self.stream.upload(&buffer, &data)?);
        self.row(
            &format!("upload {} MiB from a `Vec`", bytes / MIB),
            1,
            rate,
            [&mut driver, &mut cudarc, &mut ours],
        )?;

        // SAFETY: as above.
        let mut driver =
            || Ok(unsafe { raw::memcpy_dtoh_async(&mut pinned, buffer.device_ptr(), self.raw_stream) }?);
        let mut cudarc = || Ok(self.their_stream.memcpy_dtoh(&their_buffer, &mut their_out)?);
        let mut ours = || Ok(self.stream.download(&buffer, &mut out)?);
        self.row(
            &format!("download {} MiB to a `Vec`", bytes / MIB),
            1,
            rate,
            [&mut driver, &mut cudarc, &mut ours],
        )?;
        assert!(out == data && their_out == data && *pinned == *data);
        Ok(())
    }
}

fn microseconds(seconds: f64) -> String {
    format!("{:.3} us", seconds * 1e6)
}

fn main() -> Outcome {
    let quick = std::env::args().any(|argument| argument == "--quick");
    let (rounds, repeats, copy_bytes) = if quick { (1, 100, 8 * MIB) } else { (15, 10_000, 256 * MIB) };
    let context = CudaContext::system_default()?;
    let (stream, their_stream) = (Stream::new(&context)?, theirs::CudaContext::new(0)?.new_stream()?);
    let raw_stream = raw::stream::create(raw::stream::StreamKind::NonBlocking)?;
    let bench = Bench { rounds, repeats, copy_bytes, stream, their_stream, raw_stream };

    println!(
        "{}, driver for CUDA {}. The raw copies use pinned memory.\n",
        context.device().name()?,
        driver_version()?
    );
    println!("| | raw driver | cudarc | Wavelith |\n|---|---|---|---|");
    bench.launches()?;
    bench.allocations()?;
    bench.copies()
}
