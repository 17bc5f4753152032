//! How a page's tiles are coded: its compression, samples and colours.

use wavelith_core::coding::{ByteOrder, Coding, Compression, Packing, Predictor, SampleLayout, integer_type};
use wavelith_core::colour::DeclaredColour;
use wavelith_core::output::Declared;
use wavelith_core::{Result, SampleType, bail, ensure};

use super::directory::Directory;
use super::page::{Pixel, tag};
use crate::Source;

/// Bands of which 0 is white or black, and the three kinds of Lab.
const PHOTOMETRICS_AS_STORED: [u32; 5] = [0, 1, 8, 9, 10];
const PHOTOMETRIC_RGB: u32 = 2;
const PHOTOMETRIC_YCBCR: u32 = 6;
const JPEG_2000_LOSSY: u32 = 33004;
const LOWEST_BIT_FIRST: u32 = 2;
const FORMAT_UNSIGNED: u32 = 1;
const FORMAT_SIGNED: u32 = 2;
const FORMAT_FLOAT: u32 = 3;
const FORMAT_COMPLEX_INTEGER: u32 = 5;
const FORMAT_COMPLEX_FLOAT: u32 = 6;

pub(super) fn compression(code: u32) -> Result<Compression> {
    let name = match code {
        1 => return Ok(Compression::None),
        5 => return Ok(Compression::Lzw),
        7 | 33007 | 34892 => return Ok(Compression::Jpeg),
        8 | 32946 | 50013 => return Ok(Compression::Deflate),
        22610 | 34934 => return Ok(Compression::JpegXr),
        32773 => return Ok(Compression::PackBits),
        33003..=33005 | 34712 => return Ok(Compression::Jpeg2000),
        34926 | 50000 => return Ok(Compression::Zstd),
        2..=4 => "CCITT fax",
        6 => "old-style JPEG",
        34887 => "LERC",
        34925 => "LZMA",
        34933 => "PNG",
        34927 | 50001 => "WebP",
        50002 | 52546 => "JPEG XL",
        _ => "unknown",
    };
    bail!(Unsupported, "TIFF compression {code} ({name}) is not supported")
}

/// The coding of a whole tile or strip of `size`, without the JPEG tables.
pub(super) fn read(
    source: &Source,
    directory: &Directory,
    compression: Compression,
    pixel: Pixel,
    size: (u32, u32),
) -> Result<Coding> {
    let number = |tag| directory.number(source, tag);
    let (format, predictor) = (number(tag::SAMPLE_FORMAT)?, number(tag::PREDICTOR)?.unwrap_or(1));
    ensure!(
        number(tag::IMAGE_DEPTH)?.unwrap_or(1) <= 1,
        Unsupported,
        "TIFF pages with a depth are not supported"
    );
    let is_complex = matches!(format, Some(FORMAT_COMPLEX_INTEGER | FORMAT_COMPLEX_FLOAT));
    ensure!(!is_complex, Unsupported, "TIFF pages with complex samples are not supported");
    let colour = match number(tag::PHOTOMETRIC)? {
        // Samples that are stored apart are planes, which have no colours.
        _ if pixel.planes > 1 => DeclaredColour::NotStated,
        Some(PHOTOMETRIC_RGB) if pixel.samples == 3 && is_jpeg_2000_of_libvips(source, directory)? => {
            DeclaredColour::YccUnderTransform
        }
        Some(PHOTOMETRIC_RGB) => DeclaredColour::Rgb,
        Some(PHOTOMETRIC_YCBCR) => DeclaredColour::Ycc,
        // JPEG is taken for YCbCr or CMYK unless it is declared to be RGB, which is left as it is.
        Some(other)
            if PHOTOMETRICS_AS_STORED.contains(&other)
                && compression == Compression::Jpeg
                && pixel.samples >= 3 =>
        {
            DeclaredColour::Rgb
        }
        _ => DeclaredColour::NotStated,
    };
    let mut coding =
        Coding { compression, declared: Declared { colour, ..Declared::default() }, ..Coding::default() };
    if !matches!(compression, Compression::Jpeg | Compression::Jpeg2000 | Compression::JpegXr) {
        coding.samples = Some(samples(source, directory, pixel, size)?);
        return Ok(coding);
    }
    // A JPEG page keeps the predictor of the page that it was converted from, and no reader applies it.
    let has_predictor = predictor > 1 && compression != Compression::Jpeg;
    ensure!(!has_predictor, Unsupported, "a TIFF predictor is not supported with JPEG 2000 or JPEG XR");
    // Without the tag, the codestream's own type holds.
    coding.declared.sample_type = match format {
        Some(format @ (FORMAT_UNSIGNED | FORMAT_SIGNED)) => {
            let bits = pixel.bits.and_then(|bits| u8::try_from(bits).ok());
            integer_type(bits.unwrap_or(1), format == FORMAT_SIGNED)
        }
        Some(FORMAT_FLOAT) if compression != Compression::JpegXr => {
            bail!(Unsupported, "the TIFF page has floating-point samples, and its compression codes integers")
        }
        _ => None,
    };
    Ok(coding)
}

/// libvips stores YCbCr and calls it RGB. Others who use its compression code store RGB, and name themselves.
fn is_jpeg_2000_of_libvips(source: &Source, directory: &Directory) -> Result<bool> {
    let has = |tag| directory.find(tag).is_some();
    Ok(directory.number(source, tag::COMPRESSION)? == Some(JPEG_2000_LOSSY)
        && !has(tag::SOFTWARE)
        && has(tag::ORIENTATION)
        && has(tag::SAMPLE_FORMAT))
}

/// The value of a tag that has one for each sample.
fn for_all_samples(source: &Source, directory: &Directory, tag: u16, pixel: Pixel) -> Result<u64> {
    let Some(values) = directory.find(tag) else { return Ok(1) };
    let values = values.first(source, values.count.min(pixel.samples.into()))?;
    let is_uniform = values.iter().all(|&value| value == values[0]);
    ensure!(is_uniform, Unsupported, "TIFF pages whose samples differ in depth or type are not supported");
    Ok(values[0])
}

fn sample_type(format: u64, bits: u64) -> Result<SampleType> {
    let (is_float, is_signed) = (format == u64::from(FORMAT_FLOAT), format == u64::from(FORMAT_SIGNED));
    let found = match (bits, is_float) {
        (16, true) => Some(SampleType::F16),
        (32, true) => Some(SampleType::F32),
        (64, true) => Some(SampleType::F64),
        (64, false) => Some(if is_signed { SampleType::I64 } else { SampleType::U64 }),
        (1..=32, false) => integer_type(bits as u8, is_signed),
        _ => None,
    };
    let Some(found) = found else {
        let kind = if is_float { "floating-point" } else { "integer" };
        bail!(Unsupported, "TIFF pages with {kind} samples of {bits} bits are not supported")
    };
    Ok(found)
}

/// The size, channels and type of a tile or strip, as far as the tags tell without the compression.
pub(super) fn stated(
    source: &Source,
    directory: &Directory,
    pixel: Pixel,
    size: (u32, u32),
) -> Result<SampleLayout> {
    let format = directory.number(source, tag::SAMPLE_FORMAT)?;
    let is_complex = matches!(format, Some(FORMAT_COMPLEX_INTEGER | FORMAT_COMPLEX_FLOAT));
    ensure!(!is_complex, Unsupported, "complex samples have no type");
    let sample_type = sample_type(format.unwrap_or(FORMAT_UNSIGNED).into(), pixel.bits.unwrap_or(1).into())?;
    Ok(SampleLayout::new(size.0, size.1, (pixel.samples / pixel.planes) as usize, sample_type))
}

/// How the samples lie once they are decompressed.
fn samples(source: &Source, directory: &Directory, pixel: Pixel, size: (u32, u32)) -> Result<SampleLayout> {
    let number = |tag| directory.number(source, tag);
    let bits = for_all_samples(source, directory, tag::BITS_PER_SAMPLE, pixel)?;
    let sample_type = sample_type(for_all_samples(source, directory, tag::SAMPLE_FORMAT, pixel)?, bits)?;
    let mut samples = SampleLayout::new(size.0, size.1, (pixel.samples / pixel.planes) as usize, sample_type);
    if bits != 8 * sample_type.size() as u64 {
        samples.packing = Packing::Rows(bits as u8);
    }
    if directory.is_big_endian() {
        samples.byte_order = ByteOrder::Big;
    }
    samples.has_reversed_bits = number(tag::FILL_ORDER)? == Some(LOWEST_BIT_FIRST);
    samples.predictor = match number(tag::PREDICTOR)?.unwrap_or(1) {
        0 | 1 => Predictor::None,
        2 => Predictor::Horizontal,
        3 => Predictor::FloatingPoint,
        other => bail!(Unsupported, "TIFF predictor {other} is not supported"),
    };
    if number(tag::PHOTOMETRIC)? == Some(PHOTOMETRIC_YCBCR) && pixel.samples == 3 {
        let factors = directory
            .find(tag::YCBCR_SUBSAMPLING)
            .map_or(Ok(vec![2, 2]), |values| values.first(source, 2))?;
        let is_valid = factors.iter().all(|factor| matches!(factor, 1 | 2 | 4));
        ensure!(is_valid, Corrupt, "its chroma is subsampled by {factors:?}");
        samples.subsampling = [factors[0] as u8, factors[1] as u8];
        let is_read = pixel.planes == 1 || samples.subsampling == [1, 1];
        ensure!(
            is_read,
            Unsupported,
            "TIFF pages with subsampled chroma that is stored apart are not supported"
        );
    }
    Ok(samples)
}
