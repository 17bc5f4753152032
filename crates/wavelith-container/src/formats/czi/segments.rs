//! The segments of a CZI file: its header, subblock directory, subblocks and XML.

use std::sync::OnceLock;

use wavelith_core::coding::{Coding, Compression, SampleLayout};
use wavelith_core::{Result, SampleType, bail, ensure, error, memory};

use super::notes::Notes;
use crate::fields::{Fields, text};
use crate::frames::{FrameTable, Located};
use crate::{Rect, Source};

pub(super) const FILE_ID: &[u8] = b"ZISRAWFILE";
const MAX_SUBBLOCKS: u32 = 1 << 22;
const MAX_DIMENSIONS: u32 = 32;
/// Longer XML is left out.
const MAX_XML_LEN: u64 = 64 << 20;

/// From the start of the file header's data to the directory's position: versions, GUIDs, file part.
const POSITIONS_OFFSET: u64 = 52;
const DIRECTORY_HEADER_LEN: u64 = 128;
const METADATA_HEADER_LEN: u64 = 256;
/// A subblock's sizes and its copy of the directory entry are padded to at least this.
const SUBBLOCK_HEADER_LEN: u64 = 256;
const ENTRY_LEN: u64 = 32;
const DIMENSION_LEN: u64 = 20;

const JPEG_XR: u32 = 4;
const JPEG_XR_SIGNATURES: [&[u8]; 2] = [b"II\xBC", b"WMPHOTO"];

/// Moves to the data of the segment at `position`, which must be of the kind `id`.
fn segment<'s, 'a>(source: &'s Source<'a>, position: u64, id: &[u8]) -> Result<Fields<'s, 'a>> {
    let mut fields = Fields::new(source, position);
    let header: [u8; 32] = fields.array()?;
    ensure!(header.starts_with(id), Corrupt, "there is no {} segment at offset {position}", text(id));
    Ok(fields)
}

/// A directory entry.
#[derive(Debug)]
pub(super) struct Subblock {
    /// Where it lies, in pixels of full resolution.
    pub area: Rect,
    /// Its own width and height.
    pub stored: (u32, u32),
    pub pixel_type: u32,
    pub scene: Option<i32>,
    pub mosaic_index: i32,
    /// The letters and indices of its other dimensions, sorted.
    pub plane: Vec<(u8, i32)>,
    position: u64,
    file_part: u32,
    compression: u32,
    /// Whether it spans several indices of a dimension other than X and Y.
    thick: bool,
    /// The width and height in its codestream, once they have been read.
    measured: OnceLock<(u32, u32)>,
}

impl Subblock {
    fn read(fields: &mut Fields) -> Result<Self> {
        ensure!(&fields.array()? == b"DV", Corrupt, "its directory entry is not of schema DV");
        let (pixel_type, position) = (fields.u32_le()?, fields.u64_le()?);
        let (file_part, compression) = (fields.u32_le()?, fields.u32_le()?);
        fields.skip(6);
        let dimensions = fields.u32_le()?;
        ensure!(dimensions <= MAX_DIMENSIONS, Corrupt, "it has {dimensions} dimensions");
        let (mut x, mut y, mut scene, mut mosaic_index) = (None, None, None, 0);
        let (mut plane, mut thick) = (Vec::new(), false);
        for _ in 0..dimensions {
            let ([letter, ..], start, size) = (fields.array::<4>()?, fields.i32_le()?, fields.i32_le()?);
            fields.skip(4);
            // A stored size of 0 means the same as the size.
            let stored = Some(fields.i32_le()?).filter(|&stored| stored != 0).unwrap_or(size);
            let extent = (size > 0 && stored > 0).then_some((i64::from(start), size as u32, stored as u32));
            match letter {
                b'X' => x = extent,
                b'Y' => y = extent,
                b'M' => mosaic_index = start,
                b'S' => scene = Some(start),
                _ => {
                    thick |= size > 1;
                    plane.push((letter, start));
                }
            }
        }
        plane.sort_unstable();
        let (x, y) = x.zip(y).ok_or_else(|| error!(Corrupt, "it has no width or no height"))?;
        let (area, stored) = (Rect::sized(x.0, y.0, x.1, y.1), (x.2, y.2));
        Ok(Self {
            area,
            stored,
            pixel_type,
            scene,
            mosaic_index,
            plane,
            position,
            file_part,
            compression,
            thick,
            measured: OnceLock::new(),
        })
    }

    /// Fails for a subblock that cannot be decoded.
    pub fn compression(&self) -> Result<Compression> {
        ensure!(self.file_part == 0, Unsupported, "it is in another file, part {}", self.file_part);
        ensure!(!self.thick, Unsupported, "CZI subblocks that hold several planes are not supported");
        let name = match self.compression {
            0 => return Ok(Compression::None),
            JPEG_XR => return Ok(Compression::JpegXr),
            5 => return Ok(Compression::Zstd),
            6 => return Ok(Compression::CziZstd1),
            1 => "JPEG",
            2 => "LZW",
            _ => "unknown",
        };
        bail!(Unsupported, "CZI compression {} ({name}) is not supported", self.compression)
    }

    /// How its pixels lie, unless they are JPEG XR.
    fn samples(&self) -> Result<SampleLayout> {
        let (sample_type, channels) = match self.pixel_type {
            0 => (SampleType::U8, 1),
            1 => (SampleType::U16, 1),
            2 => (SampleType::F32, 1),
            3 => (SampleType::U8, 3),
            4 => (SampleType::U16, 3),
            8 => (SampleType::F32, 3),
            9 => (SampleType::U8, 4),
            12 => (SampleType::I32, 1),
            13 => (SampleType::F64, 1),
            other => {
                bail!(Unsupported, "CZI pixel type {other} (complex or unknown) is not supported")
            }
        };
        let (width, height) = self.stored;
        let mut samples = SampleLayout::new(width, height, channels, sample_type);
        samples.is_bgr = channels > 1;
        Ok(samples)
    }
}

#[derive(Debug)]
pub(super) struct Directory {
    pub subblocks: Vec<Subblock>,
    /// From the XML, which is read once for all scenes.
    pub notes: OnceLock<Notes>,
    metadata_position: u64,
}

impl Directory {
    pub fn read(source: &Source) -> Result<Self> {
        let mut header = segment(source, 0, FILE_ID)?;
        header.skip(POSITIONS_OFFSET);
        let (position, metadata_position) = (header.u64_le()?, header.u64_le()?);
        ensure!(position != 0, Truncated, "the CZI file was not finished: it has no subblock directory");
        let in_directory = |error: wavelith_core::Error| error.context("the CZI subblock directory");
        let mut fields = segment(source, position, b"ZISRAWDIRECTORY").map_err(in_directory)?;
        let count = fields.u32_le().map_err(in_directory)?;
        ensure!(
            count <= MAX_SUBBLOCKS,
            LimitExceeded,
            "it has {count} subblocks, over the limit of {MAX_SUBBLOCKS}"
        );
        fields.skip(DIRECTORY_HEADER_LEN - 4);
        source.check(fields.position, u64::from(count) * ENTRY_LEN).map_err(in_directory)?;
        let mut subblocks = Vec::new();
        memory::reserve(&mut subblocks, count as usize)?;
        for index in 0..count {
            subblocks.push(
                Subblock::read(&mut fields).map_err(|error| error.context(format!("subblock {index}")))?,
            );
        }
        Ok(Self { subblocks, notes: OnceLock::new(), metadata_position })
    }

    /// The file's XML, if it has any that can be read.
    pub fn xml(&self, source: &Source) -> Option<String> {
        let mut fields = segment(source, self.metadata_position, b"ZISRAWMETADATA").ok()?;
        let start = fields.position + METADATA_HEADER_LEN;
        let len = fields.u32_le().ok().map(u64::from).filter(|&len| len <= MAX_XML_LEN)?;
        Some(text(&source.read(start, len).ok()?))
    }
}

impl FrameTable for Directory {
    fn count(&self) -> usize {
        self.subblocks.len()
    }

    fn noun(&self) -> &'static str {
        "subblock"
    }

    fn stated(&self) -> Option<SampleLayout> {
        let first = self.subblocks.first()?;
        first
            .samples()
            .ok()
            .filter(|_| self.subblocks.iter().all(|other| other.pixel_type == first.pixel_type))
    }

    fn locate(&self, source: &Source, index: usize) -> Result<Option<Located>> {
        let subblock = &self.subblocks[index];
        let compression = subblock.compression()?;
        let mut fields = segment(source, subblock.position, b"ZISRAWSUBBLOCK")?;
        let start = fields.position;
        let (metadata_len, _attachment_len, len) = (fields.u32_le()?, fields.u32_le()?, fields.u64_le()?);
        fields.skip(ENTRY_LEN - 4);
        let header_len = u64::from(fields.u32_le()?) * DIMENSION_LEN + (fields.position - start);
        fields.position = start + header_len.max(SUBBLOCK_HEADER_LEN) + u64::from(metadata_len);

        let samples = subblock.samples()?;
        let pixel_len = (samples.channels * samples.sample_type.size()) as u64;
        let samples_len = (u64::from(samples.width) * u64::from(samples.height)).saturating_mul(pixel_len);
        // Some writers store a subblock raw when JPEG XR does not help, and keep the label.
        let is_coded = |start: &[u8]| JPEG_XR_SIGNATURES.iter().any(|signature| start.starts_with(signature));
        let (compression, samples, len) = match compression {
            Compression::JpegXr if len != samples_len || fields.peek(8).is_ok_and(is_coded) => {
                (compression, None, len)
            }
            Compression::JpegXr | Compression::None => {
                (Compression::None, Some(samples), len.min(samples_len))
            }
            _ => (compression, Some(samples), len),
        };
        Located::at(source, fields.position, len, Coding { compression, samples, ..Coding::default() })
            .map(Some)
    }

    /// Zeiss's programs write codestreams that are a few pixels smaller than their entry says.
    fn short_size(&self, index: usize, measure: &dyn Fn() -> Option<(u32, u32)>) -> Option<(u32, u32)> {
        let subblock = self.subblocks.get(index).filter(|subblock| subblock.compression == JPEG_XR)?;
        let (width, height) = match subblock.measured.get() {
            Some(&size) => size,
            None => measure().inspect(|&size| _ = subblock.measured.set(size))?,
        };
        (width < subblock.stored.0 || height < subblock.stored.1).then_some((width, height))
    }
}
