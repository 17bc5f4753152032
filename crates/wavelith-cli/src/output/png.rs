//! PNG output, with the samples unscaled.

use std::io::{self, Write};

use png::{BitDepth, ColorType, Compression, Encoder, Info};
use wavelith::{ColourSpace, Result, SampleType};

use super::{Picture, Sink, unfit};

const COLOUR_TYPES: [ColorType; 4] =
    [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];

/// Fails unless PNG can hold the picture exactly.
pub(super) fn check(picture: &Picture) -> Result<()> {
    let (sample, channels) = (picture.layout.sample_type(), picture.layout.channels().len());
    let advice = if sample.is_float() { ", or with --voi give --dtype uint8" } else { "" };
    let obstacle = match picture.colour_space {
        _ if !matches!(sample, SampleType::U8 | SampleType::U16) => format!("{sample} samples"),
        _ if channels > COLOUR_TYPES.len() => format!("{channels} channels"),
        ColourSpace::Cmyk => "CMYK colours".into(),
        _ => return Ok(()),
    };
    Err(unfit(format!("a PNG file cannot hold {obstacle}; write tiff or npy{advice}")))
}

pub(super) fn write(picture: &Picture, sink: &mut Sink) -> io::Result<()> {
    let layout = picture.layout;
    let wide = layout.sample_type() == SampleType::U16;
    let mut info = Info::with_size(layout.width(), layout.height());
    info.color_type = COLOUR_TYPES[layout.channels().len() - 1];
    info.bit_depth = if wide { BitDepth::Sixteen } else { BitDepth::Eight };
    info.icc_profile = picture.icc_profile.map(Into::into);
    let mut encoder = Encoder::with_info(sink, info)?;
    // Stronger settings would take longer than the decoding.
    encoder.set_compression(Compression::Fast);
    let mut writer = encoder.write_header()?;
    let mut stream = writer.stream_writer_with_size(1 << 20)?;
    let mut swapped = Vec::new();
    picture.rows(&picture.planes[0], |row| {
        if !wide {
            return stream.write_all(row);
        }
        swapped.clear();
        swapped.extend(row.as_chunks().0.iter().flat_map(|&sample| u16::from_ne_bytes(sample).to_be_bytes()));
        stream.write_all(&swapped)
    })?;
    stream.finish()?;
    Ok(writer.finish()?)
}
