//! Codecs without kernels give the CPU's samples through the host stage.

#[path = "../../../wavelith-codecs/tests/host/fixtures.rs"]
mod frames;

use wavelith_core::colour::DeclaredColour;
use wavelith_core::{ChannelOrder, Region, SampleType};

use super::*;

#[test]
fn bare_samples_and_jpeg_ls_in_one_batch() {
    let session = session();
    let part = DecodeOptions::new().with_region(Region::new(1, 2, 17, 5));
    for (options, colour) in [
        (DecodeOptions::new(), DeclaredColour::NotStated),
        (part.clone().with_order(ChannelOrder::First).with_reduce(1), DeclaredColour::NotStated),
        (part.with_sample_type(SampleType::F16).with_scale_offset(&[0.5], &[-1.0]), DeclaredColour::Ycc),
    ] {
        let planned = frames::small().filter(|fixture| !fixture.name.starts_with("one_")).map(|fixture| {
            let mut frame = fixture.frame.clone();
            if fixture.expected.contains("uint8") {
                frame.coding.declared.colour = colour;
            }
            (&fixture.name, wavelith_gpu::plan::wrap(wavelith_codecs::Plan::new(frame, &options).unwrap()))
        });
        let (names, plans): (Vec<_>, Vec<_>) = planned.unzip();
        let images = session.decode_batch_to_host(&plans.iter().collect::<Vec<_>>()).unwrap();
        for ((name, plan), image) in names.iter().zip(&plans).zip(images) {
            assert_exact(&image.unwrap(), plan, name);
        }
    }
}
