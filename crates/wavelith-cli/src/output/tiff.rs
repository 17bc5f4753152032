//! Uncompressed TIFF output, of any sample type and number of channels.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use tiff::encoder::{TiffEncoder, TiffKind, TiffKindBig, TiffKindStandard};
use tiff::tags::{ExtraSamples, PhotometricInterpretation, SampleFormat, Tag, Type};
use tiff::{TiffError, TiffResult};
use wavelith::ColourSpace;

use super::{BUFFER_LEN, Picture};

const STRIP_LEN: usize = 1 << 20;
/// Files with more bytes of pixels are BigTIFF. This leaves room for the directories.
const MAX_CLASSIC_LEN: u64 = 7 << 29;

pub(super) fn write(picture: &Picture, file: &mut File) -> io::Result<()> {
    let len = picture.planes.len() as u64 * picture.layout.byte_len() as u64;
    let write =
        if len > MAX_CLASSIC_LEN { write_pages::<TiffKindBig> } else { write_pages::<TiffKindStandard> };
    let mut sink = BufWriter::with_capacity(BUFFER_LEN, file);
    write(picture, &mut sink).map_err(|error| match error {
        TiffError::IoError(error) => error,
        other => io::Error::other(other),
    })?;
    sink.flush()
}

fn write_pages<K: TiffKind>(picture: &Picture, sink: &mut BufWriter<&mut File>) -> TiffResult<()> {
    let layout = picture.layout;
    let (sample, channels) = (layout.sample_type(), layout.channels().len());
    let (photometric, colours) = match picture.colour_space {
        ColourSpace::Cmyk if channels >= 4 => (PhotometricInterpretation::CMYK, 4),
        _ if matches!(channels, 3 | 4) => (PhotometricInterpretation::RGB, 3),
        _ => (PhotometricInterpretation::BlackIsZero, 1),
    };
    let has_alpha = channels == colours + 1 && picture.colour_space != ColourSpace::Unknown;
    let extra = if has_alpha { ExtraSamples::UnassociatedAlpha } else { ExtraSamples::Unspecified };
    let format = match sample {
        _ if sample.is_float() => SampleFormat::IEEEFP,
        _ if sample.is_signed() => SampleFormat::Int,
        _ => SampleFormat::Uint,
    };
    let row_len = layout.width() as usize * channels * sample.size();
    let rows_per_strip = (STRIP_LEN / row_len.max(1)).max(1);
    let page_len = row_len * layout.height() as usize;
    let strips = || (0..page_len).step_by((rows_per_strip * row_len).max(1));

    let mut encoder = TiffEncoder::<_, K>::new_generic(sink)?;
    for plane in picture.planes {
        let mut page = encoder.image_directory()?;
        let mut start = None;
        picture.rows(plane, |row| page.write_data(row).map(|offset| start = start.or(Some(offset))))?;
        // What follows must start on a word boundary.
        page.write_data(&[0u8][..page_len % 2])?;
        let offsets = strips().map(|at| K::convert_offset(start.unwrap_or(0) + at as u64));
        let lengths =
            strips().map(|at| K::convert_offset((page_len - at).min(rows_per_strip * row_len) as u64));
        page.write_tag(Tag::StripOffsets, K::convert_slice(&offsets.collect::<TiffResult<Vec<_>>>()?))?;
        page.write_tag(Tag::StripByteCounts, K::convert_slice(&lengths.collect::<TiffResult<Vec<_>>>()?))?;
        page.write_tag(Tag::RowsPerStrip, rows_per_strip as u32)?;
        page.write_tag(Tag::ImageWidth, layout.width())?;
        page.write_tag(Tag::ImageLength, layout.height())?;
        page.write_tag(Tag::Compression, tiff::tags::CompressionMethod::None)?;
        page.write_tag(Tag::PhotometricInterpretation, photometric)?;
        page.write_tag(Tag::SamplesPerPixel, u16::try_from(channels)?)?;
        page.write_tag(Tag::BitsPerSample, &vec![8 * sample.size() as u16; channels][..])?;
        page.write_tag(Tag::SampleFormat, &vec![format; channels][..])?;
        if channels > colours {
            page.write_tag(Tag::ExtraSamples, &vec![extra; channels - colours][..])?;
        }
        if let Some(profile) = picture.icc_profile {
            let entry = page.write_entry_bytes(Type::UNDEFINED, profile)?;
            page.extend_from(&[(Tag::IccProfile, entry)].into_iter().collect());
            page.write_data(&[0u8][..profile.len() % 2])?;
        }
        page.finish()?;
    }
    Ok(())
}
