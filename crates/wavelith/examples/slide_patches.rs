//! Times random 224x224 patches of a slide, from the file to one dense batch in the device's memory.
//!
//!     cargo run --release --example slide_patches -- SLIDE DEVICE BATCH [THREADS]
//!
//! It prints one JSON object. `bench/slide_patches.py` makes a slide, and runs this beside OpenSlide.

use std::error::Error;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use wavelith::{DecodeOptions, Decoder, Device};

const SIZE: u32 = 224;
const WARM_UP_ROUNDS: usize = 2;
const LEAST_ROUNDS: usize = 5;
const LEAST_TIME: Duration = Duration::from_secs(2);

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, device, batch, threads @ ..] = &arguments[..] else {
        return Err("usage: slide_patches SLIDE DEVICE BATCH [THREADS]".into());
    };
    let (device, batch): (Device, usize) = (device.parse()?, batch.parse()?);
    let decoder = Decoder::new(device)?.with_threads(threads.first().map_or(Ok(0), |count| count.parse())?);

    let start = Instant::now();
    let slide = wavelith::open(path)?;
    let (width, height) = (slide.info()?.width, slide.info()?.height);
    let open_ms = start.elapsed().as_secs_f64() * 1e3;

    let random = |seed, len: u32| {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(seed);
        (hash % u64::from(len.saturating_sub(SIZE) + 1)) as i64
    };
    let (options, start, mut times) = (DecodeOptions::new(), Instant::now(), Vec::new());
    while times.len() < WARM_UP_ROUNDS + LEAST_ROUNDS || start.elapsed() < LEAST_TIME {
        // Every round has new corners, so nothing that was decoded before can help.
        let corner =
            |index| (random((times.len(), index, 'x'), width), random((times.len(), index, 'y'), height));
        let corners: Vec<_> = (0..batch).map(corner).collect();
        let before = Instant::now();
        if device == Device::Cpu {
            slide.read_regions(&decoder, 0, &corners, (SIZE, SIZE), &options)?.check()?;
        } else {
            let patches =
                decoder.submit_dense(&slide.item().patches(&corners, (SIZE, SIZE)), &options)?.wait()?;
            patches.results().iter().try_for_each(|result| result.clone().map(drop))?;
        }
        times.push(before.elapsed());
    }
    let times = &mut times[WARM_UP_ROUNDS..];
    times.sort_unstable();
    let (rate, threads) = (batch as f64 / times[times.len() / 2].as_secs_f64(), decoder.threads());
    println!(r#"{{"open_ms": {open_ms:.3}, "threads": {threads}, "patches_per_second": {rate:.1}}}"#);
    Ok(())
}
