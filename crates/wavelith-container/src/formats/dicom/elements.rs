//! The headers of data elements (PS3.5 section 7.1), and the tags that are read.

use wavelith_core::Result;

use crate::fields::{Fields, unsigned};

pub(super) const UNDEFINED_LENGTH: u32 = u32::MAX;

/// Tags, with the group in the upper half.
pub(super) mod tag {
    pub const META_LENGTH: u32 = 0x0002_0000;
    pub const TRANSFER_SYNTAX: u32 = 0x0002_0010;
    pub const IMAGE_TYPE: u32 = 0x0008_0008;
    pub const INSTANCE_UID: u32 = 0x0008_0018;
    pub const MODALITY: u32 = 0x0008_0060;
    pub const SERIES_DESCRIPTION: u32 = 0x0008_103E;
    pub const SLICE_THICKNESS: u32 = 0x0018_0050;
    pub const ECHO_NUMBER: u32 = 0x0018_0086;
    pub const SPACING_BETWEEN_SLICES: u32 = 0x0018_0088;
    pub const IMAGER_PIXEL_SPACING: u32 = 0x0018_1164;
    pub const SERIES_UID: u32 = 0x0020_000E;
    pub const SERIES_NUMBER: u32 = 0x0020_0011;
    pub const INSTANCE_NUMBER: u32 = 0x0020_0013;
    pub const POSITION: u32 = 0x0020_0032;
    pub const ORIENTATION: u32 = 0x0020_0037;
    pub const TEMPORAL_POSITION: u32 = 0x0020_0100;
    pub const POSITION_OF_FRAME: u32 = 0x0020_9113;
    pub const ORIENTATION_OF_FRAME: u32 = 0x0020_9116;
    pub const CONCATENATION_UID: u32 = 0x0020_9161;
    pub const CONCATENATION_PARTS: u32 = 0x0020_9163;
    pub const CONCATENATION_FRAME_OFFSET: u32 = 0x0020_9228;
    pub const DIMENSION_ORGANIZATION: u32 = 0x0020_9311;
    pub const SAMPLES_PER_PIXEL: u32 = 0x0028_0002;
    pub const PHOTOMETRIC: u32 = 0x0028_0004;
    pub const PLANAR_CONFIGURATION: u32 = 0x0028_0006;
    pub const FRAMES: u32 = 0x0028_0008;
    pub const ROWS: u32 = 0x0028_0010;
    pub const COLUMNS: u32 = 0x0028_0011;
    pub const PIXEL_SPACING: u32 = 0x0028_0030;
    pub const BITS_ALLOCATED: u32 = 0x0028_0100;
    pub const BITS_STORED: u32 = 0x0028_0101;
    pub const HIGH_BIT: u32 = 0x0028_0102;
    pub const PIXEL_REPRESENTATION: u32 = 0x0028_0103;
    pub const WINDOW_CENTRE: u32 = 0x0028_1050;
    pub const WINDOW_WIDTH: u32 = 0x0028_1051;
    pub const RESCALE_INTERCEPT: u32 = 0x0028_1052;
    pub const RESCALE_SLOPE: u32 = 0x0028_1053;
    pub const WINDOW_FUNCTION: u32 = 0x0028_1056;
    pub const PALETTE_DESCRIPTOR: u32 = 0x0028_1101;
    pub const RED_PALETTE: u32 = 0x0028_1201;
    pub const BLUE_PALETTE: u32 = 0x0028_1203;
    pub const RED_SEGMENTS: u32 = 0x0028_1221;
    pub const BLUE_SEGMENTS: u32 = 0x0028_1223;
    pub const ICC_PROFILE: u32 = 0x0028_2000;
    pub const MODALITY_LUT: u32 = 0x0028_3000;
    pub const LUT_DESCRIPTOR: u32 = 0x0028_3002;
    pub const LUT_DATA: u32 = 0x0028_3006;
    pub const VOI_LUT: u32 = 0x0028_3010;
    pub const PIXEL_MEASURES: u32 = 0x0028_9110;
    pub const VOI_OF_FRAME: u32 = 0x0028_9132;
    pub const PIXEL_VALUE_TRANSFORMATION: u32 = 0x0028_9145;
    pub const PIXEL_DATA_PROPERTIES: u32 = 0x0028_9443;
    pub const Z_OFFSET: u32 = 0x0040_074A;
    pub const TOTAL_COLUMNS: u32 = 0x0048_0006;
    pub const TOTAL_ROWS: u32 = 0x0048_0007;
    pub const TOTAL_ORIGIN: u32 = 0x0048_0008;
    pub const OPTICAL_PATHS: u32 = 0x0048_0105;
    pub const OPTICAL_PATH_ID: u32 = 0x0048_0106;
    pub const OBJECTIVE_POWER: u32 = 0x0048_0112;
    pub const OPTICAL_PATH_OF_FRAME: u32 = 0x0048_0207;
    pub const PLANE_POSITION: u32 = 0x0048_021A;
    pub const COLUMN_POSITION: u32 = 0x0048_021E;
    pub const ROW_POSITION: u32 = 0x0048_021F;
    pub const FOCAL_PLANES: u32 = 0x0048_0303;
    pub const SEGMENT_OF_FRAME: u32 = 0x0062_000A;
    pub const SEGMENT_NUMBER: u32 = 0x0062_000B;
    pub const GRID_OFFSETS: u32 = 0x3004_000C;
    pub const SHARED_GROUPS: u32 = 0x5200_9229;
    pub const PER_FRAME_GROUPS: u32 = 0x5200_9230;
    pub const SPECTROSCOPY_DATA: u32 = 0x5600_0020;
    pub const EXTENDED_OFFSET_TABLE: u32 = 0x7FE0_0001;
    pub const FLOAT_PIXEL_DATA: u32 = 0x7FE0_0008;
    pub const DOUBLE_PIXEL_DATA: u32 = 0x7FE0_0009;
    pub const PIXEL_DATA: u32 = 0x7FE0_0010;
    pub const ITEM: u32 = 0xFFFE_E000;
    pub const ITEM_END: u32 = 0xFFFE_E00D;
    pub const SEQUENCE_END: u32 = 0xFFFE_E0DD;
}

/// How the elements of a data set are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    /// Little-endian, without the VR field.
    Implicit,
    Explicit,
    BigEndian,
}

/// Whether these two bytes are a VR. A length rarely looks like two capitals.
pub(super) fn is_vr(bytes: &[u8]) -> bool {
    bytes.iter().all(u8::is_ascii_uppercase)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Element {
    pub tag: u32,
    pub vr: Option<[u8; 2]>,
    /// Where its value starts.
    pub position: u64,
    pub len: u32,
    /// That of its value.
    pub encoding: Encoding,
}

impl Element {
    /// Reads a header, and stops at the value.
    pub fn read(fields: &mut Fields, encoding: Encoding) -> Result<Self> {
        let number = |bytes: &[u8]| unsigned(bytes, encoding == Encoding::BigEndian) as u32;
        let head = fields.array::<8>()?;
        let tag = number(&head[..2]) << 16 | number(&head[2..4]);
        // Some writers slip into implicit VR.
        let is_explicit = encoding != Encoding::Implicit && tag < tag::ITEM && is_vr(&head[4..6]);
        let vr = is_explicit.then_some([head[4], head[5]]);
        let len = match vr.as_ref() {
            None => number(&head[4..]),
            Some([b'O', _] | b"SQ" | b"SV" | b"UC" | b"UN" | b"UR" | b"UT" | b"UV") => {
                number(&fields.array::<4>()?)
            }
            Some(_) => number(&head[6..]),
        };
        let encoding = if vr == Some(*b"UN") { Encoding::Implicit } else { encoding };
        Ok(Self { tag, vr, position: fields.position, len, encoding })
    }

    /// Where its value ends. With an undefined length, only a delimiter tells.
    pub fn end(&self) -> u64 {
        if self.len == UNDEFINED_LENGTH { u64::MAX } else { self.position + u64::from(self.len) }
    }

    pub fn is_big_endian(&self) -> bool {
        self.encoding == Encoding::BigEndian
    }

    /// Whether its value is 16-bit words with the high byte first.
    pub fn has_swapped_pairs(&self) -> bool {
        self.is_big_endian() && self.vr != Some(*b"OB")
    }
}
