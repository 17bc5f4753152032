//! `wavelith bench`: the time from coded bytes in host memory to pixels in the device's memory.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;
use wavelith::{
    CudaDecoderSession, DecodeOptions, Decoder, DenseCudaBatchLayout, Device, Error, Format, ImageFile, Item,
    Result, StorageOptions, SurfaceLayout, cuda,
};

use crate::arguments::Bench;
use crate::report::{self, Report, print};
use crate::{Stop, inputs};

/// Rounds that are not timed: they start threads, fill pools and wake the clocks.
const WARM_UP: Effort = Effort { time: Duration::from_millis(300), rounds: 1..=20 };
const MEASURE: Effort = Effort { time: Duration::from_secs(1), rounds: 3..=101 };

/// Bytes a second from pinned memory to an H100. No batch can be decoded faster than it is uploaded.
const UPLOAD_RATE: f64 = 45e9;

/// Decodes the batch once.
type Round<'r> = Box<dyn FnMut() -> Result<()> + 'r>;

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
    /// With its share of the file for each frame.
    Container(ImageFile, usize),
}

/// Reads files until they hold `wanted` images.
fn load(paths: &[PathBuf], wanted: usize, report: &Report) -> Vec<(PathBuf, Loaded)> {
    let inputs = inputs::without_previews(inputs::list(paths, &StorageOptions::new(), report));
    let (mut files, mut images) = (Vec::new(), 0);
    for (input, file) in inputs::open_each(&inputs, report) {
        let path = &input.path;
        let loaded = std::fs::read(path).map_err(Error::from).and_then(|bytes| match file.format() {
            Format::Plain => Ok(Loaded::Plain(bytes)),
            _ => {
                let share = bytes.len() / file.frames().max(1);
                ImageFile::from_bytes(bytes).map(|file| Loaded::Container(file, share))
            }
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
    coded_bytes: usize,
}

impl<'a> Batch<'a> {
    fn new(files: &'a [(PathBuf, Loaded)], wanted: usize) -> Result<Self> {
        let images = files.iter().flat_map(|(path, loaded)| {
            let (items, len) = match loaded {
                Loaded::Plain(bytes) => (vec![Item::from(bytes)], bytes.len()),
                Loaded::Container(file, share) => {
                    ((0..file.frames()).map(|frame| file.item().with_frame(frame)).collect(), *share)
                }
            };
            items.into_iter().map(move |item| (item, path.as_path(), len))
        });
        let (items, paths, lens): (Vec<_>, Vec<_>, Vec<_>) = images.take(wanted).collect();
        let options = DecodeOptions::new();
        let layout = |(item, path): (&Item, &&Path)| {
            item.layout(&options).map_err(|error| error.context(path.display()))
        };
        let layouts = items.iter().zip(&paths).map(layout).collect::<Result<_>>()?;
        Ok(Self { items, paths, layouts, options, coded_bytes: lens.iter().sum() })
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

    /// A round that ends in host memory.
    fn round_to_host<'r>(&'r self, decoder: &'r Decoder) -> Result<Round<'r>> {
        let Self { items, options, .. } = self;
        let Some(layout) = self.dense_layout()? else {
            return Ok(Box::new(|| self.check(&decoder.decode_batch(items, options))));
        };
        let mut output = decoder.decode_dense(items, options)?;
        Ok(Box::new(move || {
            self.check(&decoder.decode_dense_into(items, options, &layout, output.as_bytes_mut())?.1)
        }))
    }

    /// A round that ends in the GPU's memory.
    fn round_to_gpu<'r>(&'r self, decoder: &'r Decoder) -> Result<Round<'r>> {
        let Self { items, options, .. } = self;
        let Some(layout) = self.dense_layout()? else {
            // The outputs come from the session's pool, which the warm-up fills.
            return Ok(Box::new(|| self.check(&decoder.submit_batch(items, options)?.wait()?)));
        };
        let output = decoder.session()?.allocate_batch_destination(layout)?;
        Ok(Box::new(move || {
            self.check(decoder.submit_dense_into(items, options, &output)?.wait()?.results())
        }))
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Starts the decoder. For a GPU, also gives the time that its session took once the context was there.
fn start(arguments: &Bench) -> Result<(Decoder, Option<Duration>), Stop> {
    let ordinal = match arguments.machine.device {
        Device::Cuda(ordinal) => ordinal,
        // Starting the GPU is not timed, so it is always worth it.
        Device::Auto if cuda::Device::count().is_ok_and(|count| count > 0) => 0,
        _ if arguments.stages || arguments.scratch_budget.is_some() => {
            return Err(Stop::Usage("--stages and --scratch-budget need a GPU".into()));
        }
        _ => return Ok((Decoder::new(Device::Cpu)?, None)),
    };
    let context = cuda::CudaContext::retain_primary(ordinal);
    let context = context.map_err(|error| Error::new(wavelith::ErrorKind::Device, error.to_string()))?;
    let before = Instant::now();
    let session = CudaDecoderSession::from_context(&context)?;
    let time = before.elapsed();
    if let Some(bytes) = arguments.scratch_budget {
        session.set_scratch_budget(bytes);
    }
    Ok((session.into(), Some(time)))
}

pub fn run(arguments: &Bench, report: &Report) -> Result<(), Stop> {
    if arguments.paths.iter().any(|path| wavelith::is_url(path)) {
        return Err(Stop::Usage("bench times files that are in memory, so download them first".into()));
    }
    let (decoder, session_time) = start(arguments)?;
    let decoder = arguments.machine.with_threads(decoder);
    let wanted = arguments.batch.map_or(usize::MAX, Into::into);
    let files = load(&arguments.paths, wanted, report);
    if report.has_failed() {
        return Ok(());
    }
    let (batch, device) = (Batch::new(&files, wanted)?, decoder.device());
    let to_host = arguments.to_host || device == Device::Cpu;
    let mut round = if to_host { batch.round_to_host(&decoder)? } else { batch.round_to_gpu(&decoder)? };
    let time = milliseconds(median(&mut round)?);
    let (mut stages, mut profiled) = (Vec::new(), Ok(()));
    if arguments.stages {
        stages = decoder.session()?.profile(|| profiled = round())?;
    }
    profiled?;

    let pixels = |layout: &SurfaceLayout| f64::from(layout.width()) * f64::from(layout.height());
    let (images, mpixels) = (batch.items.len(), batch.layouts.iter().map(pixels).sum::<f64>() / 1e6);
    let (rate, ceiling) = (mpixels / time * 1e3, batch.coded_bytes as f64 / UPLOAD_RATE * 1e3);
    if arguments.json {
        let mut object = json!({
            "device": device.to_string(),
            "threads": decoder.threads(),
            "images": images,
            "coded_bytes": batch.coded_bytes,
            "mpixels": mpixels,
            "milliseconds": time,
            "mpixels_per_second": rate,
            "session_ms": session_time.map(milliseconds),
        });
        if arguments.stages {
            object["stages"] = stages.iter().map(|&(name, time)| (name, milliseconds(time))).collect();
            object["upload_ceiling_ms"] = ceiling.into();
        }
        return print(report::json(&object));
    }
    print(format_args!(
        "{device}: {images} image(s), {mpixels:.1} Mpixel in {time:.2} ms: {rate:.1} Mpixel/s"
    ))?;
    let stages = stages.into_iter().map(|(name, time)| (name, milliseconds(time)));
    let mut rows = stages.chain(arguments.stages.then_some(("(upload alone at 45 GB/s)", ceiling)));
    rows.try_for_each(|(name, time)| print(format_args!("  {name:<26} {time:>8.3} ms")))
}
