//! Uncompressed TIFF output, of any sample type and number of channels.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use tiff::decoder::Decoder;
use tiff::encoder::{DirectoryEncoder, TiffEncoder, TiffKind, TiffKindBig, TiffKindStandard};
use tiff::tags::{ExtraSamples, PhotometricInterpretation, SampleFormat, Tag, Type};
use tiff::{TiffError, TiffResult};
use wavelith::ColourSpace;

use super::{BUFFER_LEN, Picture, Streamed};
use crate::georeference::Georeference;
use crate::strips::Extent;

const STRIP_LEN: usize = 1 << 20;
/// Files with more bytes of pixels are BigTIFF. This leaves room for the directories.
const MAX_CLASSIC_LEN: u64 = 7 << 29;

type Page<'p, 's, 'f, K> = DirectoryEncoder<'p, &'s mut BufWriter<&'f mut File>, K>;

/// The tags that every page is written with.
const ALWAYS: [Tag; 7] = [
    Tag::ImageWidth,
    Tag::ImageLength,
    Tag::Compression,
    Tag::PhotometricInterpretation,
    Tag::SamplesPerPixel,
    Tag::BitsPerSample,
    Tag::SampleFormat,
];
/// All the others that a page may be written with.
const AT_TIMES: [Tag; 15] = [
    Tag::StripOffsets,
    Tag::StripByteCounts,
    Tag::RowsPerStrip,
    Tag::TileOffsets,
    Tag::TileByteCounts,
    Tag::TileWidth,
    Tag::TileLength,
    Tag::ExtraSamples,
    Tag::IccProfile,
    Tag::ModelPixelScaleTag,
    Tag::ModelTiepointTag,
    Tag::ModelTransformationTag,
    Tag::GeoKeyDirectoryTag,
    Tag::GeoDoubleParamsTag,
    Tag::GeoAsciiParamsTag,
];

/// Whether the first page of a file has just the tags that are written here. Other programs add
/// PlanarConfiguration, a resolution or their name.
pub fn is_own_tiff(path: &Path) -> bool {
    let check = || -> TiffResult<bool> {
        let mut decoder = Decoder::new(BufReader::new(File::open(path)?))?;
        let tags: Vec<_> = decoder.tag_iter().map(|entry| Ok(entry?.0)).collect::<TiffResult<_>>()?;
        Ok(ALWAYS.iter().all(|tag| tags.contains(tag))
            && tags.iter().all(|tag| ALWAYS.contains(tag) || AT_TIMES.contains(tag))
            && decoder.get_tag_u32(Tag::Compression)? == 1)
    };
    check().unwrap_or(false)
}

fn as_io(error: TiffError) -> io::Error {
    match error {
        TiffError::IoError(error) => error,
        other => io::Error::other(other),
    }
}

fn pixel_len(picture: &Picture) -> usize {
    picture.layout.channels().len() * picture.layout.sample_type().size()
}

pub(super) fn write(picture: &Picture, file: &mut File) -> io::Result<()> {
    let len = picture.planes.len() as u64 * picture.layout.byte_len() as u64;
    let write =
        if len > MAX_CLASSIC_LEN { write_pages::<TiffKindBig> } else { write_pages::<TiffKindStandard> };
    let mut sink = BufWriter::with_capacity(BUFFER_LEN, file);
    write(picture, &mut sink).map_err(as_io)?;
    sink.flush()
}

fn write_pages<K: TiffKind>(picture: &Picture, sink: &mut BufWriter<&mut File>) -> TiffResult<()> {
    let layout = picture.layout;
    let row_len = layout.width() as usize * pixel_len(picture);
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
        describe(picture, layout.height(), &mut page)?;
        page.finish()?;
    }
    Ok(())
}

/// Writes BigTIFF with tiles, so that a reader need not hold whole rows either.
pub(super) fn stream(streamed: &mut Streamed, file: &mut File) -> io::Result<()> {
    let Extent { planes, height, tile: (tile_width, tile_height) } = streamed.extent;
    let mut sink = BufWriter::with_capacity(BUFFER_LEN, file);
    let mut encoder = TiffEncoder::new_big(&mut sink).map_err(as_io)?;
    for _ in 0..planes {
        let mut page = encoder.image_directory().map_err(as_io)?;
        let mut offsets = Vec::new();
        let mut write_strip = |strip: &Picture, top: u32| {
            write_tiles(strip, (tile_width, tile_height), &mut page, &mut offsets)?;
            if top + strip.layout.height() < height {
                return Ok(());
            }
            let tile_len = u64::from(tile_width * tile_height) * pixel_len(strip) as u64;
            page.write_tag(Tag::TileOffsets, &offsets[..])?;
            page.write_tag(Tag::TileByteCounts, &vec![tile_len; offsets.len()][..])?;
            page.write_tag(Tag::TileWidth, tile_width)?;
            page.write_tag(Tag::TileLength, tile_height)?;
            describe(strip, height, &mut page)
        };
        streamed.for_each_strip(|strip, top| write_strip(strip, top).map_err(as_io))?;
        page.finish().map_err(as_io)?;
    }
    sink.flush()
}

/// Writes the tiles of a strip, padded with zeros, and appends their offsets.
fn write_tiles(
    strip: &Picture,
    (tile_width, tile_height): (u32, u32),
    page: &mut Page<TiffKindBig>,
    offsets: &mut Vec<u64>,
) -> TiffResult<()> {
    let (width, height) = (strip.layout.width() as usize, strip.layout.height());
    let (row_len, tile_row_len) = (width * pixel_len(strip), tile_width as usize * pixel_len(strip));
    let mut tile = Vec::with_capacity(tile_row_len * tile_height as usize);
    let mut spare = Vec::new();
    for top in (0..height).step_by(tile_height as usize) {
        for left in (0..row_len).step_by(tile_row_len) {
            tile.clear();
            for y in top..top + tile_height {
                let end = tile.len() + tile_row_len;
                if y < height {
                    let row = strip.row(&strip.planes[0], y, &mut spare);
                    tile.extend_from_slice(&row[left..row_len.min(left + tile_row_len)]);
                }
                tile.resize(end, 0);
            }
            offsets.push(page.write_data(&tile[..])?);
        }
    }
    Ok(())
}

/// Writes the tags of a page of so many rows, which is otherwise like the picture.
fn describe<K: TiffKind>(picture: &Picture, height: u32, page: &mut Page<K>) -> TiffResult<()> {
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
    page.write_tag(Tag::ImageWidth, layout.width())?;
    page.write_tag(Tag::ImageLength, height)?;
    page.write_tag(Tag::Compression, tiff::tags::CompressionMethod::None)?;
    page.write_tag(Tag::PhotometricInterpretation, photometric)?;
    page.write_tag(Tag::SamplesPerPixel, u16::try_from(channels)?)?;
    page.write_tag(Tag::BitsPerSample, &vec![8 * sample.size() as u16; channels][..])?;
    page.write_tag(Tag::SampleFormat, &vec![format; channels][..])?;
    if channels > colours {
        page.write_tag(Tag::ExtraSamples, &vec![extra; channels - colours][..])?;
    }
    if let Some(profile) = picture.icc_profile {
        write_bytes(Tag::IccProfile, Type::UNDEFINED, profile, page)?;
    }
    place(picture.georeference, page)
}

/// Writes GeoTIFF's tags.
fn place<K: TiffKind>(Georeference { transform, keys }: Georeference, page: &mut Page<K>) -> TiffResult<()> {
    match transform {
        // More readers know this form than the matrix.
        Some([a, b, c, d, e, f]) if b == 0.0 && d == 0.0 && a > 0.0 && e < 0.0 => {
            page.write_tag(Tag::ModelPixelScaleTag, &[a, -e, 0.0][..])?;
            page.write_tag(Tag::ModelTiepointTag, &[0.0, 0.0, 0.0, c, f, 0.0][..])?;
        }
        Some([a, b, c, d, e, f]) => {
            let matrix = [[a, b, 0.0, c], [d, e, 0.0, f], [0.0; 4], [0.0, 0.0, 0.0, 1.0]];
            page.write_tag(Tag::ModelTransformationTag, matrix.as_flattened())?;
        }
        None => {}
    }
    let Some(keys) = keys else { return Ok(()) };
    page.write_tag(Tag::GeoKeyDirectoryTag, &keys.directory[..])?;
    if !keys.doubles.is_empty() {
        page.write_tag(Tag::GeoDoubleParamsTag, &keys.doubles[..])?;
    }
    if !keys.ascii.is_empty() {
        write_bytes(Tag::GeoAsciiParamsTag, Type::ASCII, &keys.ascii, page)?;
    }
    Ok(())
}

/// Writes a tag of single bytes, and what it takes to get back to a word boundary.
fn write_bytes<K: TiffKind>(tag: Tag, kind: Type, bytes: &[u8], page: &mut Page<K>) -> TiffResult<()> {
    let entry = page.write_entry_bytes(kind, bytes)?;
    page.extend_from(&[(tag, entry)].into_iter().collect());
    if page.write_data(&[0u8][..0])? % 2 == 1 {
        page.write_data(0u8)?;
    }
    Ok(())
}
