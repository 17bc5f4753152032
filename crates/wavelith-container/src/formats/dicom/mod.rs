//! DICOM files (PS3.10) whose frames are JPEG 2000: a stack of frames, or the tiles of a slide.

mod dataset;
mod frames;
mod tiling;

use std::sync::Arc;

use wavelith_core::coding::{Coding, Compression};
use wavelith_core::colour::DeclaredColour;
use wavelith_core::output::Declared;
use wavelith_core::{Result, SampleType, bail, ensure, error};

use self::dataset::{DataSet, FrameFacts, MAX_FRAMES, tag};
use self::frames::Fragments;
use self::tiling::Tiling;
use crate::frames::FrameTable;
use crate::{Container, Format, Level, Metadata, Series, Source};

const PREAMBLE_LEN: usize = 128;
const MAGIC: &[u8] = b"DICM";

/// The position of the first element, if this is a DICOM file.
fn first_element(head: &[u8]) -> Option<u64> {
    let magic_at = |at: &usize| head.get(*at..).is_some_and(|rest| rest.starts_with(MAGIC));
    if let Some(at) = [PREAMBLE_LEN, 0].into_iter().find(magic_at) {
        return Some((at + MAGIC.len()) as u64);
    }
    // With no preamble, an explicit-VR element of group 2 or 8 comes first.
    matches!(head, [2 | 8, 0, _, 0, b'A'..=b'Z', b'A'..=b'Z', ..]).then_some(0)
}

pub(super) fn detect(head: &[u8]) -> bool {
    first_element(head).is_some()
}

fn compression(uid: &str) -> Result<Compression> {
    let name = match uid.strip_prefix("1.2.840.10008.1.2").unwrap_or("?") {
        ".4.90" | ".4.91" | ".4.201" | ".4.202" | ".4.203" => return Ok(Compression::Jpeg2000),
        "" | ".1" | ".2" | ".1.98" => "uncompressed",
        ".1.99" | ".8.1" => "Deflate",
        ".4.50" | ".4.51" => "JPEG",
        ".4.57" | ".4.70" => "lossless JPEG",
        ".4.80" | ".4.81" => "JPEG-LS",
        ".4.92" | ".4.93" => "JPEG 2000 Part 2 multi-component",
        ".4.94" | ".4.95" | ".4.204" | ".4.205" => "JPIP",
        ".4.110" | ".4.111" | ".4.112" => "JPEG XL",
        ".5" => "RLE",
        video if video.starts_with(".4.10") => "MPEG video",
        _ => "unknown",
    };
    bail!(Unsupported, "DICOM transfer syntax {} ({name}) is not supported", uid.escape_debug())
}

fn frame_count(set: &DataSet) -> Result<usize> {
    let Some(text) = set.text(tag::FRAMES).filter(|text| !text.is_empty()) else { return Ok(1) };
    let count: usize = text.parse().map_err(|_| error!(Corrupt, "Number of Frames is {text:?}"))?;
    check_frame_count(count).map(|()| count.max(1))
}

fn check_frame_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_FRAMES, LimitExceeded, "it has {count} frames, over the limit of {MAX_FRAMES}");
    Ok(())
}

fn declared(set: &DataSet) -> Declared {
    let signed = set.unsigned(tag::PIXEL_REPRESENTATION) == Some(1);
    let bits = set.unsigned(tag::BITS_ALLOCATED).and_then(|bits| u8::try_from(bits).ok());
    let colour = match set.text(tag::PHOTOMETRIC).as_deref() {
        Some("RGB") => DeclaredColour::Rgb,
        Some("YBR_FULL" | "YBR_FULL_422") => DeclaredColour::Ycc,
        // These only describe the codestream's own transform (PS3.5 8.2.4).
        Some("YBR_ICT" | "YBR_RCT") => DeclaredColour::Transformed,
        _ => DeclaredColour::NotStated,
    };
    Declared { colour, sample_type: bits.and_then(|bits| SampleType::for_depth(bits, signed)) }
}

fn metadata(set: &mut DataSet) -> Metadata {
    let rescale = |facts: &FrameFacts| {
        facts.slope.or(facts.intercept).map(|_| [facts.slope.unwrap_or(1.0), facts.intercept.unwrap_or(0.0)])
    };
    let per_frame =
        set.per_frame.iter().map(rescale).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    let properties = [
        ("transfer_syntax", set.text(tag::TRANSFER_SYNTAX)),
        ("modality", set.text(tag::MODALITY)),
        ("bits_stored", set.unsigned(tag::BITS_STORED).map(|bits| bits.to_string())),
    ];
    Metadata {
        channel_names: Vec::new(),
        microns_per_pixel: set.pixel_spacing.or(set.imager_pixel_spacing),
        photometric_interpretation: set.text(tag::PHOTOMETRIC),
        icc_profile: set.icc_profile.take(),
        properties: properties.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect(),
        rescales: per_frame.unwrap_or_else(|| rescale(&set.shared).into_iter().collect()),
    }
}

pub(super) fn open<'a>(source: Source<'a>, head: &[u8]) -> Result<Container<'a>> {
    let start = first_element(head).ok_or_else(|| error!(UnknownFormat, "not a DICOM file"))?;
    let (mut set, pixel_data) = DataSet::read(&source, start, compression)?;
    let stated = frame_count(&set)?;
    // Each frame takes at least an item's header, which bounds all that is sized by their number.
    source
        .check(pixel_data, 8 * stated as u64)
        .map_err(|error| error.context(format!("{stated} frame(s)")))?;
    let size = |columns, rows| set.unsigned(columns).zip(set.unsigned(rows)).filter(|&(x, y)| x > 0 && y > 0);
    let tile =
        size(tag::COLUMNS, tag::ROWS).ok_or_else(|| error!(Corrupt, "Rows or Columns is missing or 0"))?;
    let total = size(tag::TOTAL_COLUMNS, tag::TOTAL_ROWS);

    let coding = Coding { compression: set.compression, declared: declared(&set), ..Coding::default() };
    let frames = Arc::new(Fragments::new(&source, pixel_data, stated, set.extended_offsets, coding)?);
    let positioned = set.per_frame.iter().any(|facts| facts.column.is_some());
    let Tiling { placement, planes, plane_names, damage } = match total {
        Some(_) if positioned => Tiling::sparse(&set, stated, frames.count(), tile)?,
        Some(total) => Tiling::full(&set, stated, frames.count(), tile, total)?,
        None => Tiling::stack(frames.count()),
    };
    let (width, height) = total.unwrap_or(tile);
    let level = Level { width, height, downsample: 1.0, placement, frames };
    let metadata = metadata(&mut set);
    let series = Series::new(String::new(), vec![level], planes, plane_names, move |_| metadata.clone());
    Ok(Container { format: Format::Dicom, series: vec![series], damage, source })
}
