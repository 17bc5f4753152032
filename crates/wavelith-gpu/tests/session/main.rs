//! The session against the CPU, on the simulator or on a GPU.
#![allow(unsafe_code, reason = "one test lends foreign memory")]

mod damage;
mod exact;
mod host;
mod jpeg;
mod jxr;
mod memory;
mod submissions;

use std::path::Path;
use std::sync::OnceLock;

use wavelith_core::coding::Frame;
use wavelith_core::{Backend, DecodeOptions, DecodedImage, Result, image};
use wavelith_cuda::{CudaContext, Device};
use wavelith_gpu::{CudaDecodePlan, CudaDecoderSession};

/// A session in a context of its own, so that its counters are the test's alone.
fn session() -> CudaDecoderSession {
    cuda_sim::select();
    let session =
        CudaDecoderSession::from_context(&CudaContext::new(&Device::new(0).unwrap()).unwrap()).unwrap();
    // Nor may they depend on how busy the machine is.
    session.set_idle_timeout(std::time::Duration::MAX);
    session
}

/// The name and bytes of every image among the fixtures.
fn fixtures() -> &'static [(String, Vec<u8>)] {
    static ALL: OnceLock<Vec<(String, Vec<u8>)>> = OnceLock::new();
    ALL.get_or_init(|| {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures");
        let paths = ["j2k", "jpeg", "jxr"]
            .iter()
            .flat_map(|folder| root.join(folder).read_dir().unwrap())
            .map(|entry| entry.unwrap().path());
        let read = paths.map(|path| {
            (path.file_name().unwrap().to_string_lossy().into_owned(), std::fs::read(path).unwrap())
        });
        let mut all: Vec<_> = read.filter(|(_, bytes)| wavelith_codecs::recognises(bytes)).collect();
        assert!(all.len() > 50, "the fixtures are missing");
        all.sort();
        all
    })
}

fn fixture(name: &str) -> &'static [u8] {
    &fixtures().iter().find(|fixture| fixture.0 == name).unwrap_or_else(|| panic!("no fixture {name}")).1
}

fn plan(name: &str) -> CudaDecodePlan<'static> {
    CudaDecodePlan::new(fixture(name), &DecodeOptions::new()).unwrap()
}

/// How many mutated streams a test tries.
fn mutant_count() -> usize {
    let default = if cuda_sim::select() == cuda_sim::Backend::Gpu { 10_000 } else { 400 };
    std::env::var("WAVELITH_MUTANTS").map_or(default, |count| count.parse().unwrap())
}

fn on_cpu(plan: &CudaDecodePlan) -> Result<DecodedImage> {
    image::filled(plan.layout().clone(), Backend::Cpu, |out| wavelith_gpu::plan::inner(plan).decode(out))
}

/// Checks an image against the CPU's, whatever the order of its channels.
#[track_caller]
fn assert_exact(image: &DecodedImage, plan: &CudaDecodePlan, what: &str) {
    let expected = on_cpu(plan).unwrap_or_else(|error| panic!("{what}: {error}"));
    assert!(image.layout().holds_same_samples(expected.layout()), "{what}: {image:?} is not {expected:?}");
    if image.layout().channels() == expected.layout().channels() && image.as_bytes() == expected.as_bytes() {
        return;
    }
    let size = expected.layout().sample_type().size();
    for (index, size_of) in expected.layout().channels().iter().enumerate() {
        for (y, x) in
            (0..size_of.height as usize).flat_map(|y| (0..size_of.width as usize).map(move |x| (y, x)))
        {
            let [got, wanted] = [image, &expected].map(|image| {
                let channel = image.layout().channels()[index];
                &image.as_bytes()[channel.offset + y * channel.row_stride + x * channel.pixel_stride..]
                    [..size]
            });
            assert_eq!(got, wanted, "{what}: channel {index} at ({x}, {y}) of {expected:?}");
        }
    }
}
