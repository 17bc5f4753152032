//! `wavelith bench`: the time from coded bytes in host memory to pixels in the device's memory.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;
use wavelith::{
    DecodeOptions, Decoder, DenseCudaBatchLayout, Device, Error, Format, ImageFile, Item, Result,
    SurfaceLayout, cuda,
};

use crate::arguments::Bench;
use crate::report::{self, Report, print};
use crate::{Stop, inputs};

/// Rounds that are not timed: they start threads, fill pools and wake the clocks.
const WARM_UP: Effort = Effort { time: Duration::from_millis(300), rounds: 1..=20 };
const MEASURE: Effort = Effort { time: Duration::from_secs(1), rounds: 3..=101 };

/// Rounds go on for this time, within these bounds on their number.
struct Effort {
    time: Duration,
    rounds: std::ops::RangeInclusive<usize>,
}

impl Effort {
    fn times(&self, round: &mut impl FnMut() -> Result<()>) -> Result<Vec<Duration>> {
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < *self.rounds.start()
            || (times.len() < *self.rounds.end() && start.elapsed() < self.time)
        {
            let before = Instant::now();
            round()?;
            times.push(before.elapsed());
        }
        Ok(times)
    }
}

fn median(mut round: impl FnMut() -> Result<()>) -> Result<Duration> {
    WARM_UP.times(&mut round)?;
    let mut times = MEASURE.times(&mut round)?;
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

/// A file in memory.
enum Loaded {
    Plain(Vec<u8>),
    Container(ImageFile),
}

/// Reads files until they hold `wanted` images.
fn load(paths: &[PathBuf], wanted: usize, report: &Report) -> Vec<(PathBuf, Loaded)> {
    let inputs = inputs::list(paths, report);
    let (mut files, mut images) = (Vec::new(), 0);
    for (path, file) in inputs::open_each(&inputs, report) {
        let loaded = std::fs::read(path).map_err(Error::from).and_then(|bytes| match file.format() {
            Format::Plain => Ok(Loaded::Plain(bytes)),
            _ => ImageFile::from_bytes(bytes).map(Loaded::Container),
        });
        match loaded {
            Ok(loaded) => files.push((path.to_owned(), loaded)),
            Err(error) => report.fail(path, error),
        }
        images += file.frames();
        if images >= wanted {
            break;
        }
    }
    files
}

/// The images to time, each with its file and its layout.
struct Batch<'a> {
    items: Vec<Item<'a>>,
    paths: Vec<&'a Path>,
    layouts: Vec<SurfaceLayout>,
    options: DecodeOptions,
}

impl<'a> Batch<'a> {
    fn new(files: &'a [(PathBuf, Loaded)], wanted: usize) -> Result<Self> {
        let images = files.iter().flat_map(|(path, loaded)| {
            let items = match loaded {
                Loaded::Plain(bytes) => vec![Item::from(bytes)],
                Loaded::Container(file) => {
                    (0..file.frames()).map(|frame| file.item().with_frame(frame)).collect()
                }
            };
            items.into_iter().map(|item| (item, path.as_path()))
        });
        let (items, paths): (Vec<_>, Vec<_>) = images.take(wanted).unzip();
        let options = DecodeOptions::new();
        let layout = |(item, path): (&Item, &&Path)| {
            item.layout(&options).map_err(|error| error.context(path.display()))
        };
        let layouts = items.iter().zip(&paths).map(layout).collect::<Result<_>>()?;
        Ok(Self { items, paths, layouts, options })
    }

    /// The layout of the whole batch, if its images all have the same.
    fn dense_layout(&self) -> Result<Option<DenseCudaBatchLayout>> {
        let first = Some(&self.layouts[0]).filter(|&first| self.layouts.iter().all(|other| other == first));
        first.map(|first| DenseCudaBatchLayout::new(first.clone(), self.items.len())).transpose()
    }

    /// Fails if any image did: a time for less than the whole batch would mislead.
    fn check<T>(&self, results: &[Result<T>]) -> Result<()> {
        let failure =
            results.iter().zip(&self.paths).find_map(|(result, path)| Some((result.as_ref().err()?, path)));
        failure.map_or(Ok(()), |(error, path)| Err(error.clone().context(path.display())))
    }

    fn time_on_cpu(&self, decoder: &Decoder) -> Result<Duration> {
        let Self { items, options, .. } = self;
        let Some(layout) = self.dense_layout()? else {
            return median(|| self.check(&decoder.decode_batch(items, options)));
        };
        let mut output = decoder.decode_dense(items, options)?;
        median(|| self.check(&decoder.decode_dense_into(items, options, &layout, output.as_bytes_mut())?.1))
    }

    fn time_on_gpu(&self, decoder: &Decoder) -> Result<Duration> {
        let Self { items, options, .. } = self;
        let Some(layout) = self.dense_layout()? else {
            // The outputs come from the session's pool, which the warm-up fills.
            return median(|| self.check(&decoder.submit_batch(items, options)?.wait()?));
        };
        let output = decoder.session()?.allocate_batch_destination(layout)?;
        median(|| self.check(decoder.submit_dense_into(items, options, &output)?.wait()?.results()))
    }
}

pub fn run(arguments: &Bench, report: &Report) -> Result<(), Stop> {
    // Starting the GPU is not timed, so it is always worth it.
    let device = match arguments.machine.device {
        Device::Auto if cuda::Device::count().is_ok_and(|count| count > 0) => Device::Cuda(0),
        Device::Auto => Device::Cpu,
        chosen => chosen,
    };
    let decoder = arguments.machine.decoder(device)?;
    let wanted = arguments.batch.map_or(usize::MAX, Into::into);
    let files = load(&arguments.paths, wanted, report);
    if report.has_failed() {
        return Ok(());
    }
    let batch = Batch::new(&files, wanted)?;
    let time = if device == Device::Cpu { batch.time_on_cpu(&decoder) } else { batch.time_on_gpu(&decoder) };
    let milliseconds = time?.as_secs_f64() * 1e3;

    let pixels = |layout: &SurfaceLayout| f64::from(layout.width()) * f64::from(layout.height());
    let (images, mpixels) = (batch.items.len(), batch.layouts.iter().map(pixels).sum::<f64>() / 1e6);
    let rate = mpixels / milliseconds * 1e3;
    if !arguments.json {
        return print(format_args!(
            "{device}: {images} image(s), {mpixels:.1} Mpixel in {milliseconds:.2} ms: {rate:.1} Mpixel/s"
        ));
    }
    print(report::json(&json!({
        "device": device.to_string(),
        "threads": decoder.threads(),
        "images": images,
        "mpixels": mpixels,
        "milliseconds": milliseconds,
        "mpixels_per_second": rate,
    })))
}
