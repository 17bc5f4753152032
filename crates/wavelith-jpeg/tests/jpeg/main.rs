//! JPEG against the fixtures, whose expected samples come from libjpeg-turbo.

mod damage;
mod exact;
mod options;

use std::path::Path;

use wavelith_core::coding::{CodecPlan, Coding, Frame};
use wavelith_core::{Backend, DecodeOptions, DecodedImage, Result, SampleType, image};
use wavelith_jpeg::Plan;

fn read(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/jpeg").join(name)).unwrap()
}

/// Each fixture's name and bytes, and the rest of its line in `expected.txt`.
fn fixtures() -> Vec<(String, Vec<u8>, String)> {
    let list = String::from_utf8(read("expected.txt")).unwrap();
    let lines = list.lines().map(|line| line.split_once(' ').unwrap());
    let fixtures: Vec<_> = lines.map(|(name, rest)| (name.to_owned(), read(name), rest.to_owned())).collect();
    assert!(fixtures.len() > 50);
    fixtures
}

fn plan<'a>(bytes: &'a [u8], options: &DecodeOptions) -> Result<Plan<'a>> {
    CodecPlan::new(Frame::plain(bytes), options)
}

fn run(plan: &Plan) -> Result<DecodedImage> {
    image::filled(plan.output().layout().clone(), Backend::Cpu, |out| {
        out.fill(0xa5);
        Ok([plan.warnings(), &plan.decode(out)?].concat())
    })
}

fn decode(bytes: &[u8], options: &DecodeOptions) -> Result<DecodedImage> {
    run(&plan(bytes, options)?)
}

fn decode_with(bytes: &[u8], coding: Coding, options: &DecodeOptions) -> Result<DecodedImage> {
    run(&CodecPlan::new(Frame { coding, ..Frame::plain(bytes) }, options)?)
}

/// The rows of a channel of unsigned integers.
fn rows(image: &DecodedImage, channel: usize) -> Vec<Vec<u16>> {
    let samples: Vec<u16> = match image.layout().sample_type() {
        SampleType::U8 => image.channel::<u8>(channel).unwrap().map(u16::from).collect(),
        _ => image.channel(channel).unwrap().collect(),
    };
    samples.chunks(image.layout().channels()[channel].width.max(1) as usize).map(<[_]>::to_vec).collect()
}

/// A seeded stream of numbers.
struct Random(u64);

impl Random {
    fn below(&mut self, end: u32) -> u32 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as u32 % end
    }
}

/// Where each marker with this code starts.
fn markers(bytes: &[u8], code: u8) -> Vec<usize> {
    (0..bytes.len() - 1).filter(|&at| bytes[at..at + 2] == [0xFF, code]).collect()
}
