//! DICOM files (PS3.10) whose frames are JPEG 2000: a stack of frames, or the tiles of a slide.

mod dataset;
mod frames;

use std::sync::Arc;

use wavelith_core::colour::DeclaredColour;
use wavelith_core::output::Declared;
use wavelith_core::{Error, Result, SampleType, bail, ensure, error};

use self::dataset::{DataSet, FrameFacts, MAX_FRAMES, tag};
use self::frames::Fragments;
use crate::fields::decimal;
use crate::placement::{Placement, Tile};
use crate::{Container, Format, Level, Metadata, Rect, Series, Source};

const PREAMBLE_LEN: usize = 128;
const MAGIC: &[u8] = b"DICM";

/// The position of the first element, if this is a DICOM file.
pub(crate) fn first_element(head: &[u8]) -> Option<u64> {
    let magic_at = |at: &usize| head.get(*at..).is_some_and(|rest| rest.starts_with(MAGIC));
    if let Some(at) = [PREAMBLE_LEN, 0].into_iter().find(magic_at) {
        return Some((at + MAGIC.len()) as u64);
    }
    // With no preamble, an explicit-VR element of group 2 or 8 comes first.
    matches!(head, [2 | 8, 0, _, 0, b'A'..=b'Z', b'A'..=b'Z', ..]).then_some(0)
}

fn check_syntax(uid: &str) -> Result<()> {
    let name = match uid.strip_prefix("1.2.840.10008.1.2").unwrap_or("?") {
        ".4.90" | ".4.91" | ".4.201" | ".4.202" | ".4.203" => return Ok(()),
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
    // Pixel Spacing gives millimetres between rows, then between columns.
    let microns = |spacing: String| {
        let (rows, columns) = spacing.split_once('\\')?;
        Some([decimal(columns)? * 1e3, decimal(rows)? * 1e3])
    };
    let properties = [
        ("transfer_syntax", set.text(tag::TRANSFER_SYNTAX)),
        ("modality", set.text(tag::MODALITY)),
        ("bits_stored", set.unsigned(tag::BITS_STORED).map(|bits| bits.to_string())),
    ];
    Metadata {
        microns_per_pixel: set.text(tag::PIXEL_SPACING).and_then(microns),
        photometric_interpretation: set.text(tag::PHOTOMETRIC),
        icc_profile: set.icc_profile.take(),
        properties: properties.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect(),
        rescales: per_frame.unwrap_or_else(|| rescale(&set.shared).into_iter().collect()),
    }
}

/// How the frames of a whole-slide image lie on its planes (PS3.3 C.7.6.17.3).
struct Tiling {
    placement: Placement,
    planes: usize,
    plane_names: Vec<String>,
    damage: Option<Error>,
}

impl Tiling {
    /// Frames in a fixed order: rows of tiles, then focal planes, then optical paths.
    fn full(set: &DataSet, frames: usize, tile: (u32, u32), total: (u32, u32)) -> Result<Self> {
        let (across, down) = (total.0.div_ceil(tile.0) as usize, total.1.div_ceil(tile.1) as usize);
        let per_plane = across.saturating_mul(down);
        let first = set.unsigned(tag::CONCATENATION_FRAME_OFFSET).unwrap_or(0) as usize;
        check_frame_count(first.saturating_add(frames))?;
        let planes = (first + frames).div_ceil(per_plane);
        if first == 0 {
            let placement = Placement::Grid(tile.0, tile.1);
            return Ok(Self { placement, planes, plane_names: Vec::new(), damage: None });
        }
        let place = |frame| {
            let (plane, index) = ((first + frame) / per_plane, (first + frame) % per_plane);
            let (x, y) = ((index % across) as u32 * tile.0, (index / across) as u32 * tile.1);
            Tile { frame, plane, area: Rect::sized(x.into(), y.into(), tile.0, tile.1), height_in_pile: 0 }
        };
        let damage = error!(Truncated, "the file is part of a concatenation: other tiles are in other files");
        let mut tiles = Vec::new();
        wavelith_core::memory::reserve(&mut tiles, frames)?;
        tiles.extend((0..frames).map(place));
        Ok(Self {
            placement: Placement::scattered(tiles),
            planes,
            plane_names: Vec::new(),
            damage: Some(damage),
        })
    }

    /// Frames that each state their position.
    fn sparse(set: &DataSet, frames: usize, tile: (u32, u32)) -> Result<Self> {
        let listed = set.per_frame.len();
        ensure!(listed == frames, Corrupt, "{listed} of the {frames} frames have a position");
        // With one focal plane, Z only follows the surface of the tissue.
        let flat = set.unsigned(tag::FOCAL_PLANES) == Some(1);
        let nanometres = |z: f64| (z * 1e3).round() as i64;
        let key = |facts: &FrameFacts| {
            (facts.optical_path.clone(), facts.z.filter(|_| !flat).map_or(0, nanometres))
        };
        let mut keys: Vec<_> = set.per_frame.iter().map(key).collect();
        keys.sort_unstable();
        keys.dedup();
        let place = |(frame, facts): (usize, &FrameFacts)| {
            let position = facts.column.zip(facts.row);
            let (column, row) = position.ok_or_else(|| error!(Corrupt, "frame {frame} has no position"))?;
            let area = Rect::sized(i64::from(column) - 1, i64::from(row) - 1, tile.0, tile.1);
            let own = key(facts);
            Ok(Tile { frame, plane: keys.partition_point(|other| *other < own), area, height_in_pile: 0 })
        };
        let tiles = set.per_frame.iter().enumerate().map(place).collect::<Result<_>>()?;
        let name = |(path, z): &(Option<Arc<str>>, i64)| {
            format!("path={} Z={}", path.as_deref().unwrap_or("1"), *z as f64 / 1e3)
        };
        let plane_names = keys.iter().map(name).collect();
        Ok(Self { placement: Placement::scattered(tiles), planes: keys.len(), plane_names, damage: None })
    }
}

pub(crate) fn open(source: Source<'_>, start: u64) -> Result<Container<'_>> {
    let (mut set, pixel_data) = DataSet::read(&source, start, check_syntax)?;
    let frames = frame_count(&set)?;
    // Each frame takes at least an item's header, which bounds all that is sized by their number.
    source
        .check(pixel_data, 8 * frames as u64)
        .map_err(|error| error.context(format!("{frames} frame(s)")))?;
    let size = |columns, rows| set.unsigned(columns).zip(set.unsigned(rows)).filter(|&(x, y)| x > 0 && y > 0);
    let tile =
        size(tag::COLUMNS, tag::ROWS).ok_or_else(|| error!(Corrupt, "Rows or Columns is missing or 0"))?;
    let total = size(tag::TOTAL_COLUMNS, tag::TOTAL_ROWS);
    let positioned = set.per_frame.iter().any(|facts| facts.column.is_some());
    let Tiling { placement, planes, plane_names, damage } = match total {
        Some(_) if positioned => Tiling::sparse(&set, frames, tile)?,
        Some(total) => Tiling::full(&set, frames, tile, total)?,
        None => {
            Tiling { placement: Placement::Untiled, planes: frames, plane_names: Vec::new(), damage: None }
        }
    };
    let (width, height) = total.unwrap_or(tile);
    let frames = Arc::new(Fragments::new(&source, pixel_data, frames, set.extended_offsets)?);
    let level = Level { width, height, downsample: 1.0, placement, frames, declared: declared(&set) };
    let series = vec![Series { name: String::new(), levels: vec![level], planes, plane_names }];
    Ok(Container { format: Format::Dicom, series, metadata: metadata(&mut set), damage, source })
}
