//! The facade, on the CPU and on the simulator or a GPU. `fixtures/make_containers.py` makes the files.

mod batches;
mod colour;
mod containers;
mod damage;
mod dicom;
#[cfg(feature = "image")]
mod image_hooks;
mod lenient;
mod operations;
mod patches;
mod scenes;
mod writers;

use std::path::PathBuf;
use std::sync::LazyLock;

use wavelith::{DecodeOptions, DecodedImage, Decoder, Device, ImageFile, SampleType, f16};

const SIZE: (u32, u32) = (70, 50);

static CPU: LazyLock<Decoder> = LazyLock::new(|| Decoder::new(Device::Cpu).unwrap());
static GPU: LazyLock<Decoder> = LazyLock::new(|| {
    cuda_sim::select();
    Decoder::new(Device::Cuda(0)).unwrap()
});
static PLAIN: LazyLock<DecodeOptions> = LazyLock::new(DecodeOptions::new);

fn both() -> [&'static Decoder; 2] {
    [&CPU, &GPU]
}

fn path(name: &str) -> PathBuf {
    let folder = if name.contains('/') { "" } else { "containers" };
    [env!("CARGO_MANIFEST_DIR"), "../../fixtures", folder, name].iter().collect()
}

fn read(name: &str) -> Vec<u8> {
    std::fs::read(path(name)).unwrap()
}

fn open(name: &str) -> ImageFile {
    wavelith::open(path(name)).unwrap()
}

/// A sample of the picture that every container fixture shows.
fn pattern(kind: SampleType, plane: usize, channel: usize, x: u32, y: u32) -> f32 {
    let value = ((x + 2 * y + 40 * channel as u32 + 17 * plane as u32 + (x / 8) * (y / 8)) % 251) as f32;
    match kind {
        SampleType::U16 => value * 16.0,
        SampleType::I16 => value * 16.0 - 2000.0,
        _ => value,
    }
}

fn channel(image: &DecodedImage, index: usize) -> Vec<f32> {
    match image.layout().sample_type() {
        SampleType::U8 => image.channel::<u8>(index).unwrap().map(f32::from).collect(),
        SampleType::U16 => image.channel::<u16>(index).unwrap().map(f32::from).collect(),
        SampleType::I16 => image.channel::<i16>(index).unwrap().map(f32::from).collect(),
        SampleType::F16 => image.channel::<f16>(index).unwrap().map(f32::from).collect(),
        _ => image.channel::<f32>(index).unwrap().collect(),
    }
}

/// Checks every sample against `expected(channel, x, y)`.
#[track_caller]
fn assert_samples(image: &DecodedImage, what: &str, expected: impl Fn(usize, u32, u32) -> f32) {
    let width = image.layout().width();
    for index in 0..image.layout().channels().len() {
        for (at, got) in (0..).zip(channel(image, index)) {
            let (x, y) = (at % width, at / width);
            assert_eq!(got, expected(index, x, y), "{what}, channel {index} at {x}, {y} of {image:?}");
        }
    }
}

/// A path in the system's temporary folder, whose file is removed on drop.
struct Scratch(PathBuf);

impl Scratch {
    fn with(name: &str, bytes: &[u8]) -> Self {
        let path = std::env::temp_dir().join(format!("wavelith-{}-{name}", std::process::id()));
        std::fs::write(&path, bytes).unwrap();
        Self(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
