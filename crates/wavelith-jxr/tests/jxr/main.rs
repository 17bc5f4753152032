//! JPEG XR against the fixtures, whose expected samples come from jxrlib and the reference software.

mod damage;
mod exact;
mod indexed;
mod options;

use std::path::Path;

use wavelith_core::output::Declared;
use wavelith_core::{Backend, DecodeOptions, DecodedImage, Result, image};
use wavelith_jxr::Plan;

fn read(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/jxr").join(name)).unwrap()
}

/// Each fixture's name and bytes, and the rest of its line in `expected.txt`.
fn fixtures() -> Vec<(String, Vec<u8>, String)> {
    let list = String::from_utf8(read("expected.txt")).unwrap();
    let lines = list.lines().map(|line| line.split_once(' ').unwrap());
    let fixtures: Vec<_> = lines.map(|(name, rest)| (name.to_owned(), read(name), rest.to_owned())).collect();
    assert!(fixtures.len() > 50);
    fixtures
}

fn run(plan: &Plan) -> Result<DecodedImage> {
    image::filled(plan.output().layout().clone(), Backend::Cpu, |out| {
        out.fill(0xa5);
        plan.decode(out)
    })
}

fn decode(bytes: &[u8], options: &DecodeOptions) -> Result<DecodedImage> {
    run(&Plan::new(bytes.into(), options, Declared::default())?)
}

/// The bytes of the pixels at some places, channel after channel within each.
fn pixels(image: &DecodedImage, places: impl Iterator<Item = (u32, u32)>) -> Vec<u8> {
    let (layout, mut bytes) = (image.layout(), Vec::new());
    for (x, y) in places {
        for channel in layout.channels() {
            let at = channel.offset + y as usize * channel.row_stride + x as usize * channel.pixel_stride;
            bytes.extend_from_slice(&image.as_bytes()[at..][..layout.sample_type().size()]);
        }
    }
    bytes
}

fn raster(width: u32, height: u32) -> impl Iterator<Item = (u32, u32)> {
    (0..height).flat_map(move |y| (0..width).map(move |x| (x, y)))
}

fn interleaved(image: &DecodedImage) -> Vec<u8> {
    pixels(image, raster(image.layout().width(), image.layout().height()))
}

/// A seeded stream of numbers.
struct Random(u64);

impl Random {
    fn below(&mut self, end: u32) -> u32 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as u32 % end
    }
}

fn find(bytes: &[u8], pattern: &[u8]) -> usize {
    bytes.windows(pattern.len()).position(|window| window == pattern).unwrap()
}

/// The first codestream of a file, and all that follows it.
fn codestream(file: &[u8]) -> &[u8] {
    &file[find(file, b"WMPHOTO")..]
}
