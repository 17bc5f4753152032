//! Facts from the headers alone.

use wavelith_core::coding::Coding;
use wavelith_core::{Codec, ImageInfo, Result};

use crate::headers::Headers;
use crate::plan::{MAX_REDUCE, natural_type};

/// Reads the headers before the first scan.
pub fn info(bytes: &[u8], coding: &Coding) -> Result<ImageInfo> {
    let headers = Headers::read(bytes, &[])?;
    let frame = headers.frame;
    let [width, height] = frame.size.map(|side| side as u32);
    let mut info =
        wavelith_core::info::image(Codec::Jpeg, width, height, frame.components, natural_type(&frame));
    info.components = (0..frame.components)
        .map(|index| frame.size_of(index))
        .map(|[width, height]| {
            wavelith_core::info::component(width as u32, height as u32, frame.precision, false)
        })
        .collect();
    info.icc_profile = headers.icc_profile();
    info.obstacle = frame.check_supported().err();
    info.max_reduce = MAX_REDUCE;

    let factors = frame.sampling[..frame.components].iter().map(|[across, down]| format!("{across}x{down}"));
    info.details = vec![
        ("process", frame.process.name().to_owned()),
        ("sampling", factors.collect::<Vec<_>>().join(", ")),
    ];
    if headers.restart_interval() > 0 {
        info.details.push(("restart interval", format!("{} MCUs", headers.restart_interval())));
    }
    let colours = headers.colour_evidence(coding.declared.colour);
    colours.describe(&mut info);
    if colours.transformed {
        info.details.push(("coded as", "YCCK".to_owned()));
    }
    Ok(info)
}
