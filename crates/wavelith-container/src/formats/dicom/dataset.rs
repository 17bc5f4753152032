//! Walks a DICOM data set (PS3.5 section 7) up to its Pixel Data, keeping what describes the pixels.

use std::sync::Arc;

use wavelith_core::{ErrorKind, Result, bail, ensure, memory};

use super::elements::{Element, Encoding, UNDEFINED_LENGTH, tag};
use super::tones::{StoredLut, StoredPalette, StoredTones};
use crate::Source;
use crate::fields::{Fields, decimal, length, text, unsigned};

const MAX_DEPTH: usize = 64;
pub(super) const MAX_FRAMES: usize = 1 << 24;
/// The longest value that is kept. Tables and the ICC profile stay in the file.
const MAX_VALUE_LEN: u32 = 1024;
/// The longest value of a VR with a 16-bit length.
const MAX_LIST_LEN: u32 = 1 << 16;
/// The bytes of a Short String's 16 characters.
const MAX_NAME_LEN: usize = 64;
const MAX_PROFILE_LEN: u32 = 64 << 20;

/// The sequences that say which frame is which. Others, such as the icon's, describe other images.
const NEEDED_SEQUENCES: [u32; 9] = [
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

/// The sequences that the samples can be read without, so that a fault in one is passed over.
const OPTIONAL_SEQUENCES: [u32; 6] = [
    tag::POSITION_OF_FRAME,
    tag::ORIENTATION_OF_FRAME,
    tag::MODALITY_LUT,
    tag::VOI_LUT,
    tag::VOI_OF_FRAME,
    tag::TOTAL_ORIGIN,
];

/// Where a frame lies in the patient, in millimetres.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    /// The centre of the top left pixel.
    pub position: Option<[f64; 3]>,
    /// The directions along a row and down a column.
    pub orientation: Option<[f64; 6]>,
}

/// What the functional groups say about one frame, or about all. Frames share what they do not restate.
#[derive(Clone, Debug, Default)]
pub(super) struct FrameFacts {
    pub tones: Arc<StoredTones>,
    pub place: Arc<Place>,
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
    texts: Vec<(u32, String)>,
    numbers: Vec<(u32, u32)>,
    pub shared: FrameFacts,
    pub per_frame: Vec<FrameFacts>,
    /// The identifiers in the Optical Path Sequence.
    pub optical_paths: Vec<Arc<str>>,
    /// The width and height of a pixel in millimetres: in the patient, and on the detector.
    pixel_spacing: Option<[f64; 2]>,
    imager_pixel_spacing: Option<[f64; 2]>,
    /// Where the frames of a dose lie along their normal.
    pub grid_offsets: Vec<f64>,
    pub palette: StoredPalette,
    pub icc_profile: Option<Element>,
    pub extended_offsets: Option<Element>,
    /// The table whose sequence is being walked.
    open_lut: StoredLut,
}

/// Whose facts the elements being walked are.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    File,
    LastFrame,
    OpticalPaths,
    Lut,
    Ignored,
}

/// The values of a Decimal String, up to the first that is no number.
fn decimals(value: &[u8]) -> Vec<f64> {
    text(value).split('\\').map_while(decimal).collect()
}

/// A pixel's width and height from a spacing, which gives the distance of rows and then of columns.
fn pixel_size(spacing: &[u8]) -> Option<[f64; 2]> {
    let spacing = text(spacing);
    let (rows, columns) = spacing.split_once('\\')?;
    Some([length(columns)?, length(rows)?])
}

impl DataSet {
    /// Reads from the position of `fields` up to the pixel data, whose element it returns.
    pub fn read(source: &Source, fields: &mut Fields, encoding: Encoding) -> Result<(Self, Element)> {
        let mut set = Self::default();
        let mut has_spectra = false;
        loop {
            source.check(fields.position, 0)?;
            let is_picture = || set.unsigned(tag::ROWS).is_some() && !has_spectra;
            ensure!(
                fields.remaining() > 0 || !is_picture(),
                Truncated,
                "the DICOM file describes a picture, and ends without any pixel data"
            );
            ensure!(fields.remaining() > 0, UnknownFormat, "the DICOM file ends without any pixel data");
            let element = Element::read(fields, encoding)?;
            if matches!(element.tag, tag::PIXEL_DATA | tag::FLOAT_PIXEL_DATA | tag::DOUBLE_PIXEL_DATA) {
                return Ok((set, element));
            }
            has_spectra |= element.tag == tag::SPECTROSCOPY_DATA;
            set.visit(fields, &element, Scope::File, 0)?;
        }
    }

    fn visit(&mut self, fields: &mut Fields, element: &Element, scope: Scope, depth: usize) -> Result<()> {
        ensure!(element.tag != 0 || element.len != 0, Corrupt, "the DICOM data set runs into zeros");
        let has_facts = !matches!(scope, Scope::Ignored | Scope::Lut);
        if has_facts && OPTIONAL_SEQUENCES.contains(&element.tag) {
            return self.visit_optional(fields, element, scope, depth + 1);
        }
        // Where the order of the tiles is fixed, the megabytes that repeat it for each are passed over.
        let redundant = element.tag == tag::PER_FRAME_GROUPS && self.is_tiled_full();
        if has_facts && NEEDED_SEQUENCES.contains(&element.tag) && !redundant {
            let inner = if element.tag == tag::OPTICAL_PATHS { Scope::OpticalPaths } else { scope };
            return self.visit_items(fields, element, inner, depth + 1);
        }
        if element.len == UNDEFINED_LENGTH {
            return self.visit_items(fields, element, Scope::Ignored, depth + 1);
        }
        if scope != Scope::Ignored && element.len > 0 {
            self.keep(fields, element, scope)?;
        }
        fields.position = element.end();
        Ok(())
    }

    fn visit_optional(
        &mut self,
        fields: &mut Fields,
        sequence: &Element,
        scope: Scope,
        depth: usize,
    ) -> Result<()> {
        let is_lut = matches!(sequence.tag, tag::MODALITY_LUT | tag::VOI_LUT);
        let walked = self.visit_items(fields, sequence, if is_lut { Scope::Lut } else { scope }, depth);
        let mut lut = std::mem::take(&mut self.open_lut);
        match walked {
            Err(error) if sequence.len == UNDEFINED_LENGTH => return Err(error),
            Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Truncated) => {
                lut.fault = Some(error);
            }
            other => other?,
        }
        if sequence.len != UNDEFINED_LENGTH {
            fields.position = sequence.end();
        }
        if is_lut {
            Arc::make_mut(&mut self.facts_in(scope).tones).keep_lut(sequence.tag, lut);
        }
        Ok(())
    }

    fn visit_items(
        &mut self,
        fields: &mut Fields,
        sequence: &Element,
        mut scope: Scope,
        depth: usize,
    ) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, LimitExceeded, "DICOM sequences nest more than {MAX_DEPTH} deep");
        let per_frame = sequence.tag == tag::PER_FRAME_GROUPS && scope == Scope::File;
        while fields.position < sequence.end() {
            let item = Element::read(fields, sequence.encoding)?;
            match item.tag {
                tag::SEQUENCE_END => break,
                tag::ITEM => {}
                other => bail!(Corrupt, "a DICOM sequence holds tag {other:08X} in place of an item"),
            }
            if scope == Scope::Ignored && item.len != UNDEFINED_LENGTH {
                fields.position = item.end();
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
            while fields.position < item.end() {
                let element = Element::read(fields, sequence.encoding)?;
                if element.tag == tag::ITEM_END {
                    break;
                }
                self.visit(fields, &element, if per_frame { Scope::LastFrame } else { scope }, depth)?;
            }
            // Tables after the first are alternatives.
            if scope == Scope::Lut {
                scope = Scope::Ignored;
            }
        }
        Ok(())
    }

    fn facts_in(&mut self, scope: Scope) -> &mut FrameFacts {
        match self.per_frame.last_mut() {
            Some(facts) if scope == Scope::LastFrame => facts,
            _ => &mut self.shared,
        }
    }

    /// Notes where a long value is, or reads a short one.
    fn keep(&mut self, fields: &mut Fields, element: &Element, scope: Scope) -> Result<()> {
        let Element { tag, len, .. } = *element;
        match tag {
            tag::LUT_DESCRIPTOR if scope == Scope::Lut => self.open_lut.descriptor = Some(*element),
            tag::LUT_DATA if scope == Scope::Lut => self.open_lut.data = Some(*element),
            _ if scope == Scope::Lut => {}
            tag::EXTENDED_OFFSET_TABLE => self.extended_offsets = Some(*element),
            tag::ICC_PROFILE if len <= MAX_PROFILE_LEN => _ = self.icc_profile.get_or_insert(*element),
            tag::PALETTE_DESCRIPTOR..=tag::BLUE_SEGMENTS => self.palette.keep(element),
            tag::GRID_OFFSETS if len <= MAX_LIST_LEN => {
                self.grid_offsets = decimals(fields.peek(len as usize)?)
            }
            _ if len <= MAX_VALUE_LEN => self.keep_value(element, fields.peek(len as usize)?, scope)?,
            _ => {}
        }
        Ok(())
    }

    fn keep_value(&mut self, element: &Element, value: &[u8], scope: Scope) -> Result<()> {
        let tag = element.tag;
        let number = |size: usize| Some(unsigned(value.get(..size)?, element.is_big_endian()) as u32);
        let name = || text(&value[..value.len().min(MAX_NAME_LEN)]).into();
        let facts = self.facts_in(scope);
        match tag {
            tag::RESCALE_SLOPE => Arc::make_mut(&mut facts.tones).slope = decimal(&text(value)),
            tag::RESCALE_INTERCEPT => Arc::make_mut(&mut facts.tones).intercept = decimal(&text(value)),
            tag::WINDOW_CENTRE => Arc::make_mut(&mut facts.tones).centres = decimals(value).into(),
            tag::WINDOW_WIDTH => Arc::make_mut(&mut facts.tones).widths = decimals(value).into(),
            tag::WINDOW_FUNCTION => Arc::make_mut(&mut facts.tones).keep_function(&text(value)),
            tag::POSITION => Arc::make_mut(&mut facts.place).position = decimals(value).try_into().ok(),
            tag::ORIENTATION => Arc::make_mut(&mut facts.place).orientation = decimals(value).try_into().ok(),
            tag::Z_OFFSET => facts.z = decimal(&text(value)),
            tag::COLUMN_POSITION => facts.column = number(4).map(u32::cast_signed),
            tag::ROW_POSITION => facts.row = number(4).map(u32::cast_signed),
            tag::SEGMENT_NUMBER => facts.segment = number(2).map(|number| number as u16),
            tag::OPTICAL_PATH_ID if scope == Scope::OpticalPaths => {
                memory::reserve(&mut self.optical_paths, 1)?;
                self.optical_paths.push(name());
            }
            tag::OPTICAL_PATH_ID => facts.optical_path = Some(name()),
            tag::PIXEL_SPACING => self.pixel_spacing = self.pixel_spacing.or_else(|| pixel_size(value)),
            tag::IMAGER_PIXEL_SPACING => {
                self.imager_pixel_spacing = self.imager_pixel_spacing.or_else(|| pixel_size(value));
            }
            tag::IMAGE_TYPE
            | tag::INSTANCE_UID
            | tag::MODALITY
            | tag::SERIES_DESCRIPTION
            | tag::SLICE_THICKNESS
            | tag::ECHO_NUMBER
            | tag::SPACING_BETWEEN_SLICES
            | tag::SERIES_UID
            | tag::SERIES_NUMBER
            | tag::INSTANCE_NUMBER
            | tag::TEMPORAL_POSITION
            | tag::CONCATENATION_UID
            | tag::DIMENSION_ORGANIZATION
            | tag::PHOTOMETRIC
            | tag::FRAMES
            | tag::OBJECTIVE_POWER
                if self.text(tag).is_none() =>
            {
                self.texts.extend(Some((tag, text(value))).filter(|(_, text)| !text.is_empty()));
            }
            tag::CONCATENATION_PARTS
            | tag::CONCATENATION_FRAME_OFFSET
            | tag::SAMPLES_PER_PIXEL
            | tag::PLANAR_CONFIGURATION
            | tag::ROWS
            | tag::COLUMNS
            | tag::BITS_ALLOCATED
            | tag::BITS_STORED
            | tag::HIGH_BIT
            | tag::PIXEL_REPRESENTATION
            | tag::TOTAL_COLUMNS
            | tag::TOTAL_ROWS
            | tag::FOCAL_PLANES
                if self.unsigned(tag).is_none() =>
            {
                self.numbers.extend(number(value.len().min(4)).map(|number| (tag, number)));
            }
            _ => {}
        }
        Ok(())
    }

    fn is_tiled_full(&self) -> bool {
        self.text(tag::DIMENSION_ORGANIZATION) == Some("TILED_FULL")
    }

    /// A value that is written as text, unless it is empty.
    pub fn text(&self, tag: u32) -> Option<&str> {
        self.texts.iter().find(|(found, _)| *found == tag).map(|(_, text)| text.as_str())
    }

    /// A US or UL value.
    pub fn unsigned(&self, tag: u32) -> Option<u32> {
        self.numbers.iter().find(|(found, _)| *found == tag).map(|&(_, number)| number)
    }

    /// An Integer String.
    pub fn integer(&self, tag: u32) -> Option<i64> {
        self.text(tag)?.parse().ok()
    }

    /// A width and a height, if neither is missing or 0.
    pub fn size(&self, columns: u32, rows: u32) -> Option<(u32, u32)> {
        self.unsigned(columns).zip(self.unsigned(rows)).filter(|&(x, y)| x > 0 && y > 0)
    }

    /// The size of the picture that the frames are tiles of, if they are.
    pub fn total_size(&self) -> Option<(u32, u32)> {
        self.size(tag::TOTAL_COLUMNS, tag::TOTAL_ROWS)
    }

    /// Whether the tiles state their own positions.
    pub fn is_sparse(&self) -> bool {
        self.per_frame.iter().any(|facts| facts.column.is_some())
    }

    pub fn is_signed(&self) -> bool {
        self.unsigned(tag::PIXEL_REPRESENTATION) == Some(1)
    }

    /// The number, in its concatenation, of the first frame.
    pub fn first_frame(&self) -> usize {
        self.unsigned(tag::CONCATENATION_FRAME_OFFSET).unwrap_or(0) as usize
    }

    /// The width and height of a pixel in millimetres.
    pub fn pixel_size(&self) -> Option<[f64; 2]> {
        self.pixel_spacing.or(self.imager_pixel_spacing)
    }

    pub fn facts(&self, frame: usize) -> &FrameFacts {
        self.per_frame.get(frame).unwrap_or(&self.shared)
    }
}
