//! The CPU decoder on the fixtures that `fixtures/make_j2k.py` writes.

mod damage;
mod expected;
mod indexed;
mod irregular;
mod requests;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use proptest::prelude::ProptestConfig;
use wavelith_core::coding::CodecPlan;
use wavelith_core::output::Declared;
use wavelith_core::{Backend, DecodeOptions, DecodedImage, Result, Sample, SampleType, image};
use wavelith_j2k::Plan;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures")
}

/// Each image's name and bytes.
static IMAGES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let paths = std::fs::read_dir(fixtures().join("j2k")).unwrap().map(|entry| entry.unwrap().path());
    let read =
        |path: PathBuf| (path.file_name().unwrap().display().to_string(), std::fs::read(path).unwrap());
    let mut images: Vec<_> = paths.map(read).collect();
    images.sort();
    images
});

/// `PROPTEST_CASES` asks for more.
fn cases(at_least: u32) -> ProptestConfig {
    ProptestConfig::with_cases(ProptestConfig::default().cases.max(at_least))
}

fn image(name: &str) -> &'static [u8] {
    &IMAGES.iter().find(|image| image.0 == name).expect(name).1
}

fn decode(bytes: &[u8], options: &DecodeOptions) -> Result<DecodedImage> {
    decode_declared(bytes, options, Declared::default())
}

/// Decodes into a dirty buffer, so that a sample left unwritten shows.
fn decode_declared(bytes: &[u8], options: &DecodeOptions, declared: Declared) -> Result<DecodedImage> {
    let plan = Plan::new(bytes.into(), options, declared)?;
    image::filled(plan.output().layout().clone(), Backend::Cpu, |out| {
        out.fill(0xA5);
        plan.decode(out)
    })
}

/// The rows of each channel.
fn planes(image: &DecodedImage) -> Vec<Vec<Vec<i64>>> {
    fn values<T: Sample + Into<i64>>(image: &DecodedImage, channel: usize) -> Vec<i64> {
        image.channel::<T>(channel).unwrap().map(Into::into).collect()
    }
    let values = match image.layout().sample_type() {
        SampleType::U8 => values::<u8>,
        SampleType::I8 => values::<i8>,
        SampleType::U16 => values::<u16>,
        SampleType::I16 => values::<i16>,
        SampleType::U32 => values::<u32>,
        _ => values::<i32>,
    };
    let channels = image.layout().channels().iter().enumerate();
    channels
        .map(|(index, channel)| {
            values(image, index).chunks(channel.width.max(1) as usize).map(Vec::from).collect()
        })
        .collect()
}
