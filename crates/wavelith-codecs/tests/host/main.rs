//! The codecs that run on the host alone: bare samples in each compression, and JPEG-LS.

mod damage;
mod exact;
mod fixtures;

use wavelith_codecs::Plan;
use wavelith_core::coding::Frame;
use wavelith_core::{Backend, Colour, DecodeOptions, DecodedImage, Result, image};

fn frame(name: &str) -> Frame<'static> {
    fixtures::ALL.iter().find(|fixture| fixture.name == name).unwrap().frame.clone()
}

/// Options that leave YCbCr as it is, which is what the checksums are of.
fn unchanged() -> DecodeOptions {
    DecodeOptions::new().with_colour(Colour::Unchanged)
}

fn decode(frame: &Frame, options: &DecodeOptions) -> Result<DecodedImage> {
    let plan = Plan::new(frame.clone(), options)?;
    image::filled(plan.layout().clone(), Backend::Cpu, |out| {
        out.fill(0xa5);
        plan.decode(out)
    })
}

/// The bytes of one sample.
fn sample(image: &DecodedImage, channel: usize, x: u32, y: u32) -> &[u8] {
    let place = image.layout().channels()[channel];
    let at = place.offset + y as usize * place.row_stride + x as usize * place.pixel_stride;
    &image.as_bytes()[at..at + image.layout().sample_type().size()]
}

/// A seeded stream of numbers.
struct Random(u64);

impl Random {
    fn below(&mut self, end: u32) -> u32 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as u32 % end
    }
}
