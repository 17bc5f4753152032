//! How samples are stored (PS3.5 section 8), and where the frames of native pixel data lie.

use wavelith_core::coding::{ByteOrder, Coding, Compression, Packing, SampleLayout};
use wavelith_core::colour::DeclaredColour;
use wavelith_core::output::Declared;
use wavelith_core::{Result, SampleType, bail, ensure, error};

use super::dataset::{DataSet, MAX_FRAMES};
use super::elements::{Element, tag};
use crate::Source;
use crate::frames::Located;

fn integer_type(set: &DataSet) -> Option<SampleType> {
    let bits = u8::try_from(set.unsigned(tag::BITS_ALLOCATED)?).ok()?;
    wavelith_core::coding::integer_type(bits, set.is_signed())
}

fn float_type(pixel_data: &Element) -> Option<SampleType> {
    match pixel_data.tag {
        tag::FLOAT_PIXEL_DATA => Some(SampleType::F32),
        tag::DOUBLE_PIXEL_DATA => Some(SampleType::F64),
        _ => None,
    }
}

/// Bits Stored, if it fits in Bits Allocated.
pub(super) fn bits_stored(set: &DataSet) -> Option<u8> {
    let allocated = set.unsigned(tag::BITS_ALLOCATED)?;
    u8::try_from(set.unsigned(tag::BITS_STORED).filter(|bits| (1..=allocated).contains(bits))?).ok()
}

/// The size, channels and type of a frame according to the data set.
pub(super) fn stated(set: &DataSet, pixel_data: &Element) -> Option<SampleLayout> {
    let (width, height) = set.size(tag::COLUMNS, tag::ROWS)?;
    let channels = u16::try_from(set.unsigned(tag::SAMPLES_PER_PIXEL).unwrap_or(1).max(1)).ok()?;
    Some(SampleLayout::new(
        width,
        height,
        channels.into(),
        float_type(pixel_data).or_else(|| integer_type(set))?,
    ))
}

/// The layout of samples that have no header of their own.
fn layout(set: &DataSet, pixel_data: &Element, compression: Compression) -> Result<SampleLayout> {
    let allocated = set.unsigned(tag::BITS_ALLOCATED);
    let is_integer = float_type(pixel_data).is_none();
    match allocated {
        None if is_integer => bail!(Corrupt, "Bits Allocated is missing"),
        Some(bits) if is_integer && !matches!(bits, 1 | 8 | 16 | 32) => {
            bail!(Unsupported, "DICOM samples with {bits} bits allocated are not supported")
        }
        _ => {}
    }
    let mut layout =
        stated(set, pixel_data).ok_or_else(|| error!(Corrupt, "Samples per Pixel is over 65535"))?;
    let size = layout.sample_type.size();
    if is_integer && allocated == Some(1) {
        layout.packing = Packing::Bitmap;
    } else if let Some(bits) = bits_stored(set).filter(|&bits| is_integer && usize::from(bits) < 8 * size) {
        let high_bit = set.unsigned(tag::HIGH_BIT).filter(|&bit| (bit as usize) < 8 * size);
        layout.bits_stored = Some(bits);
        layout.low_bit = high_bit.map_or(0, |bit| (bit as u8 + 1).saturating_sub(bits));
    }
    if compression == Compression::Rle {
        return Ok(layout);
    }
    layout.byte_order = match size {
        1 if pixel_data.has_swapped_pairs() => ByteOrder::SwappedPairs,
        2.. if pixel_data.is_big_endian() => ByteOrder::Big,
        _ => ByteOrder::Little,
    };
    match set.text(tag::PHOTOMETRIC) {
        _ if layout.channels == 1 => {}
        Some("YBR_FULL_422") if layout.channels == 3 => {
            let width = layout.width;
            ensure!(width % 2 == 0, Corrupt, "YBR_FULL_422 needs an even width, and Columns is {width}");
            layout.subsampling = [2, 1];
        }
        Some(name @ ("YBR_PARTIAL_422" | "YBR_PARTIAL_420")) => {
            bail!(Unsupported, "uncompressed {name} pixels are not supported")
        }
        _ => layout.is_planar = set.unsigned(tag::PLANAR_CONFIGURATION) == Some(1),
    }
    Ok(layout)
}

/// All that a codec needs to know of the frames.
pub(super) fn coding(set: &DataSet, pixel_data: &Element, compression: Compression) -> Result<Coding> {
    let colour = match set.text(tag::PHOTOMETRIC) {
        Some("RGB") => DeclaredColour::Rgb,
        Some("YBR_FULL" | "YBR_FULL_422") => DeclaredColour::Ycc,
        // These only describe the codestream's own transform (PS3.5 8.2.4).
        Some("YBR_ICT" | "YBR_RCT") => DeclaredColour::Transformed,
        _ => DeclaredColour::NotStated,
    };
    let is_bare = matches!(compression, Compression::None | Compression::Rle | Compression::BareDeflate);
    let samples = is_bare.then(|| layout(set, pixel_data, compression)).transpose()?;
    let declared = Declared {
        colour,
        sample_type: integer_type(set).filter(|_| !is_bare),
        bits_stored: bits_stored(set),
    };
    Ok(Coding { compression, samples, declared, ..Coding::default() })
}

/// Frames that follow each other with nothing between them, not even padding to a whole byte.
#[derive(Debug)]
pub(super) struct Native {
    pixel_data: Element,
    frame_bits: u64,
    /// Number of Frames, or as many more as the pixel data holds.
    pub frames: usize,
    coding: Coding,
    layout: SampleLayout,
}

impl Native {
    pub fn new(set: &DataSet, pixel_data: Element, stated: usize) -> Result<Self> {
        let coding = coding(set, &pixel_data, Compression::None)?;
        let layout = coding.samples.expect("bare samples have a layout");
        let is_subsampled = layout.subsampling != [1, 1];
        let bits = if layout.packing == Packing::Bitmap { 1 } else { 8 * layout.sample_type.size() as u64 };
        let pixel_bits = bits * if is_subsampled { 2 } else { layout.channels as u64 };
        let frame_bits = (u64::from(layout.width) * u64::from(layout.height)).saturating_mul(pixel_bits);
        let mut native = Self { pixel_data, frame_bits, frames: stated, coding, layout };
        let len = u64::from(pixel_data.len);
        if len > native.len().next_multiple_of(2) {
            ensure!(
                !is_subsampled || len < native.len() / 2 * 3,
                Corrupt,
                "the pixel data is too long for YBR_FULL_422: Photometric Interpretation may be YBR_FULL or RGB"
            );
            native.frames = (8 * len / frame_bits).min(MAX_FRAMES as u64) as usize;
        }
        Ok(native)
    }

    /// The bytes that all frames take.
    pub fn len(&self) -> u64 {
        self.frame_bits.saturating_mul(self.frames as u64).div_ceil(8)
    }

    pub fn locate(&self, source: &Source, index: usize) -> Result<Located> {
        let unit_bits = if self.layout.byte_order == ByteOrder::SwappedPairs { 16 } else { 8 };
        let first_bit = self.frame_bits.saturating_mul(index as u64);
        let start = first_bit / unit_bits * unit_bits / 8;
        let end = first_bit.saturating_add(self.frame_bits).div_ceil(unit_bits) * (unit_bits / 8);
        let mut layout = self.layout;
        layout.skipped_bits = (first_bit % unit_bits) as u8;
        let coding = Coding { samples: Some(layout), ..self.coding.clone() };
        let held = u64::from(self.pixel_data.len);
        let offset = self.pixel_data.position + start.min(held);
        let mut located = Located::at(source, offset, end.min(held).saturating_sub(start), coding)?;
        if end > held {
            located.cut =
                Some(error!(Truncated, "the pixel data has {held} bytes of the {} needed", self.len()));
        }
        Ok(located)
    }
}
