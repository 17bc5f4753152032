//! Walks a DICOM data set (PS3.5 section 7) up to its Pixel Data, keeping what describes the pixels.

use std::sync::Arc;

use wavelith_core::coding::Compression;
use wavelith_core::{Result, bail, ensure, memory};

use crate::Source;
use crate::fields::{Fields, decimal, length, text, unsigned};

const MAX_DEPTH: usize = 64;
pub(super) const MAX_FRAMES: usize = 1 << 24;
/// The longest value that is kept, other than the ICC profile.
const MAX_VALUE_LEN: u32 = 1024;
/// The bytes of a Short String's 16 characters.
const MAX_NAME_LEN: usize = 64;
const MAX_PROFILE_LEN: u32 = 64 << 20;
pub(super) const UNDEFINED_LENGTH: u32 = u32::MAX;

/// Tags, with the group in the upper half.
pub(super) mod tag {
    pub const TRANSFER_SYNTAX: u32 = 0x0002_0010;
    pub const MODALITY: u32 = 0x0008_0060;
    pub const IMAGER_PIXEL_SPACING: u32 = 0x0018_1164;
    pub const CONCATENATION_FRAME_OFFSET: u32 = 0x0020_9228;
    pub const DIMENSION_ORGANIZATION: u32 = 0x0020_9311;
    pub const PHOTOMETRIC: u32 = 0x0028_0004;
    pub const FRAMES: u32 = 0x0028_0008;
    pub const ROWS: u32 = 0x0028_0010;
    pub const COLUMNS: u32 = 0x0028_0011;
    pub const PIXEL_SPACING: u32 = 0x0028_0030;
    pub const BITS_ALLOCATED: u32 = 0x0028_0100;
    pub const BITS_STORED: u32 = 0x0028_0101;
    pub const PIXEL_REPRESENTATION: u32 = 0x0028_0103;
    pub const RESCALE_INTERCEPT: u32 = 0x0028_1052;
    pub const RESCALE_SLOPE: u32 = 0x0028_1053;
    pub const ICC_PROFILE: u32 = 0x0028_2000;
    pub const PIXEL_MEASURES: u32 = 0x0028_9110;
    pub const PIXEL_VALUE_TRANSFORMATION: u32 = 0x0028_9145;
    pub const PIXEL_DATA_PROPERTIES: u32 = 0x0028_9443;
    pub const Z_OFFSET: u32 = 0x0040_074A;
    pub const TOTAL_COLUMNS: u32 = 0x0048_0006;
    pub const TOTAL_ROWS: u32 = 0x0048_0007;
    pub const OPTICAL_PATHS: u32 = 0x0048_0105;
    pub const OPTICAL_PATH_ID: u32 = 0x0048_0106;
    pub const OPTICAL_PATH_OF_FRAME: u32 = 0x0048_0207;
    pub const PLANE_POSITION: u32 = 0x0048_021A;
    pub const COLUMN_POSITION: u32 = 0x0048_021E;
    pub const ROW_POSITION: u32 = 0x0048_021F;
    pub const FOCAL_PLANES: u32 = 0x0048_0303;
    pub const SEGMENT_OF_FRAME: u32 = 0x0062_000A;
    pub const SEGMENT_NUMBER: u32 = 0x0062_000B;
    pub const SHARED_GROUPS: u32 = 0x5200_9229;
    pub const PER_FRAME_GROUPS: u32 = 0x5200_9230;
    pub const EXTENDED_OFFSET_TABLE: u32 = 0x7FE0_0001;
    pub const PIXEL_DATA: u32 = 0x7FE0_0010;
    pub const ITEM: u32 = 0xFFFE_E000;
    pub const ITEM_END: u32 = 0xFFFE_E00D;
    pub const SEQUENCE_END: u32 = 0xFFFE_E0DD;
}

/// The sequences that describe this file's pixels. Others, such as the icon's, describe other images.
const SEQUENCES: [u32; 9] = [
    tag::PIXEL_MEASURES,
    tag::PIXEL_VALUE_TRANSFORMATION,
    tag::PIXEL_DATA_PROPERTIES,
    tag::OPTICAL_PATHS,
    tag::OPTICAL_PATH_OF_FRAME,
    tag::PLANE_POSITION,
    tag::SEGMENT_OF_FRAME,
    tag::SHARED_GROUPS,
    tag::PER_FRAME_GROUPS,
];

pub(super) struct Element {
    pub tag: u32,
    pub len: u32,
    /// Whether the elements inside it, if any, have no VR field.
    implicit_inside: bool,
}

impl Element {
    pub fn read(fields: &mut Fields, implicit: bool) -> Result<Self> {
        let tag = fields.u32_le()?.rotate_left(16);
        let vr = fields.peek(2)?;
        // Some writers slip into implicit VR; a length rarely looks like two capitals.
        if implicit || tag >= tag::ITEM || !vr.iter().all(u8::is_ascii_uppercase) {
            return Ok(Self { tag, len: fields.u32_le()?, implicit_inside: implicit });
        }
        let vr = fields.array::<2>()?;
        let long = matches!(&vr, [b'O', _] | b"SQ" | b"SV" | b"UC" | b"UN" | b"UR" | b"UT" | b"UV");
        let short_len = fields.u16_le()?;
        let len = if long { fields.u32_le()? } else { short_len.into() };
        Ok(Self { tag, len, implicit_inside: &vr == b"UN" })
    }
}

/// What the functional groups say about one frame, or about all.
#[derive(Clone, Debug, Default)]
pub(super) struct FrameFacts {
    pub slope: Option<f64>,
    pub intercept: Option<f64>,
    /// Counted from 1.
    pub column: Option<i32>,
    pub row: Option<i32>,
    pub z: Option<f64>,
    pub optical_path: Option<Arc<str>>,
    pub segment: Option<u16>,
}

#[derive(Debug, Default)]
pub(super) struct DataSet {
    /// The first value of each short element of interest.
    values: Vec<(u32, Vec<u8>)>,
    pub shared: FrameFacts,
    pub per_frame: Vec<FrameFacts>,
    /// Unstated in a file without the meta group.
    pub compression: Compression,
    /// The identifiers in the Optical Path Sequence.
    pub optical_paths: Vec<Arc<str>>,
    /// The width and height of a pixel in micrometres: in the patient, and on the detector.
    pub pixel_spacing: Option<[f64; 2]>,
    pub imager_pixel_spacing: Option<[f64; 2]>,
    pub icc_profile: Option<Vec<u8>>,
    /// The offset and length of the Extended Offset Table.
    pub extended_offsets: Option<(u64, u32)>,
}

/// Whose facts the elements being walked are.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    File,
    LastFrame,
    OpticalPaths,
    Ignored,
}

/// A pixel's width and height from a spacing, which gives millimetres between rows and then columns.
fn microns(spacing: &[u8]) -> Option<[f64; 2]> {
    let spacing = text(spacing);
    let (rows, columns) = spacing.split_once('\\')?;
    Some([length(columns)? * 1e3, length(rows)? * 1e3])
}

impl DataSet {
    /// Reads up to the Pixel Data and returns the offset of its first item. `compression` sees the
    /// transfer syntax before anything that is encoded in it is read.
    pub fn read(
        source: &Source,
        start: u64,
        compression: fn(&str) -> Result<Compression>,
    ) -> Result<(Self, u64)> {
        let (mut set, mut fields) = (Self::default(), Fields::new(source, start));
        loop {
            source.check(fields.position, 0)?;
            ensure!(fields.remaining() > 0, UnknownFormat, "the DICOM file ends without any pixel data");
            let element = Element::read(&mut fields, false)?;
            if element.tag == tag::PIXEL_DATA {
                let encapsulated = element.len == UNDEFINED_LENGTH;
                ensure!(encapsulated, Unsupported, "the DICOM pixel data is uncompressed, not JPEG 2000");
                return Ok((set, fields.position));
            }
            set.visit(&mut fields, &element, Scope::File, 0)?;
            if element.tag == tag::TRANSFER_SYNTAX {
                set.compression = compression(&set.text(tag::TRANSFER_SYNTAX).unwrap_or_default())?;
            }
        }
    }

    fn visit(&mut self, fields: &mut Fields, element: &Element, scope: Scope, depth: usize) -> Result<()> {
        ensure!(element.tag != 0 || element.len != 0, Corrupt, "the DICOM data set runs into zeros");
        // Where the order of the tiles is fixed, the megabytes that repeat it for each are passed over.
        let redundant = element.tag == tag::PER_FRAME_GROUPS && self.is_tiled_full();
        let wanted = scope != Scope::Ignored && SEQUENCES.contains(&element.tag) && !redundant;
        if wanted || element.len == UNDEFINED_LENGTH {
            let inner = match element.tag {
                _ if !wanted => Scope::Ignored,
                tag::OPTICAL_PATHS => Scope::OpticalPaths,
                _ => scope,
            };
            return self.visit_items(fields, element, inner, depth + 1);
        }
        match element.tag {
            _ if scope == Scope::Ignored => {}
            tag::EXTENDED_OFFSET_TABLE => self.extended_offsets = Some((fields.position, element.len)),
            tag::ICC_PROFILE if self.icc_profile.is_none() && element.len <= MAX_PROFILE_LEN => {
                self.icc_profile = Some(fields.peek(element.len as usize)?.to_vec());
            }
            tag if (1..=MAX_VALUE_LEN).contains(&element.len) => {
                self.keep(tag, fields.peek(element.len as usize)?, scope)?;
            }
            _ => {}
        }
        fields.skip(element.len.into());
        Ok(())
    }

    fn visit_items(
        &mut self,
        fields: &mut Fields,
        sequence: &Element,
        scope: Scope,
        depth: usize,
    ) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, LimitExceeded, "DICOM sequences nest more than {MAX_DEPTH} deep");
        let end_of = |fields: &Fields, len| {
            if len == UNDEFINED_LENGTH { u64::MAX } else { fields.position + u64::from(len) }
        };
        let per_frame = sequence.tag == tag::PER_FRAME_GROUPS && scope == Scope::File;
        let sequence_end = end_of(fields, sequence.len);
        while fields.position < sequence_end {
            let item = Element::read(fields, true)?;
            match item.tag {
                tag::SEQUENCE_END => break,
                tag::ITEM => {}
                other => bail!(Corrupt, "a DICOM sequence holds tag {other:08X} in place of an item"),
            }
            if scope == Scope::Ignored && item.len != UNDEFINED_LENGTH {
                fields.skip(item.len.into());
                continue;
            }
            if per_frame {
                ensure!(
                    self.per_frame.len() < MAX_FRAMES,
                    LimitExceeded,
                    "the file has over {MAX_FRAMES} frames"
                );
                memory::reserve(&mut self.per_frame, 1)?;
                self.per_frame.push(self.shared.clone());
            }
            let item_end = end_of(fields, item.len);
            while fields.position < item_end {
                let element = Element::read(fields, sequence.implicit_inside)?;
                if element.tag == tag::ITEM_END {
                    break;
                }
                self.visit(fields, &element, if per_frame { Scope::LastFrame } else { scope }, depth)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, tag: u32, value: &[u8], scope: Scope) -> Result<()> {
        let facts = match self.per_frame.last_mut() {
            Some(facts) if scope == Scope::LastFrame => facts,
            _ => &mut self.shared,
        };
        let signed = || value.first_chunk().copied().map(i32::from_le_bytes);
        let name = || text(&value[..value.len().min(MAX_NAME_LEN)]).into();
        match tag {
            tag::RESCALE_SLOPE => facts.slope = decimal(&text(value)),
            tag::RESCALE_INTERCEPT => facts.intercept = decimal(&text(value)),
            tag::Z_OFFSET => facts.z = decimal(&text(value)),
            tag::COLUMN_POSITION => facts.column = signed(),
            tag::ROW_POSITION => facts.row = signed(),
            tag::SEGMENT_NUMBER => facts.segment = value.first_chunk().copied().map(u16::from_le_bytes),
            tag::OPTICAL_PATH_ID if scope == Scope::OpticalPaths => {
                memory::reserve(&mut self.optical_paths, 1)?;
                self.optical_paths.push(name());
            }
            tag::OPTICAL_PATH_ID => facts.optical_path = Some(name()),
            tag::PIXEL_SPACING => self.pixel_spacing = self.pixel_spacing.or_else(|| microns(value)),
            tag::IMAGER_PIXEL_SPACING => {
                self.imager_pixel_spacing = self.imager_pixel_spacing.or_else(|| microns(value));
            }
            tag::TRANSFER_SYNTAX
            | tag::MODALITY
            | tag::CONCATENATION_FRAME_OFFSET
            | tag::DIMENSION_ORGANIZATION
            | tag::PHOTOMETRIC
            | tag::FRAMES
            | tag::ROWS
            | tag::COLUMNS
            | tag::BITS_ALLOCATED
            | tag::BITS_STORED
            | tag::PIXEL_REPRESENTATION
            | tag::TOTAL_COLUMNS
            | tag::TOTAL_ROWS
            | tag::FOCAL_PLANES
                if self.value(tag).is_none() =>
            {
                self.values.push((tag, value.to_vec()));
            }
            _ => {}
        }
        Ok(())
    }

    fn value(&self, tag: u32) -> Option<&[u8]> {
        self.values.iter().find(|(found, _)| *found == tag).map(|(_, value)| &value[..])
    }

    fn is_tiled_full(&self) -> bool {
        self.text(tag::DIMENSION_ORGANIZATION).is_some_and(|kind| kind == "TILED_FULL")
    }

    pub fn text(&self, tag: u32) -> Option<String> {
        self.value(tag).map(text)
    }

    /// A US or UL value.
    pub fn unsigned(&self, tag: u32) -> Option<u32> {
        self.value(tag).map(|value| unsigned(&value[..value.len().min(4)], false) as u32)
    }
}
