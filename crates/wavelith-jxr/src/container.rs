//! The tag-based file format (annex A): where the codestreams of the first image lie.

use std::ops::Range;

use wavelith_core::stored::Stored;
use wavelith_core::{Error, Result, ensure, error};

use crate::geometry::Orientation;
use crate::header::SIGNATURE;

const FILE_SIGNATURE: &[u8] = b"II\xbc";
const FILE_HEADER_BYTES: usize = 8;
const ENTRY_BYTES: usize = 12;

const ICC_PROFILE: u32 = 0x8773;
const SPATIAL_XFRM_PRIMARY: u32 = 0xbc02;
const IMAGE_OFFSET: u32 = 0xbcc0;
const IMAGE_BYTE_COUNT: u32 = 0xbcc1;
const ALPHA_OFFSET: u32 = 0xbcc2;
const ALPHA_BYTE_COUNT: u32 = 0xbcc3;
const PIXEL_FORMAT: u32 = 0xbc01;

/// The last bytes of the pixel formats whose colours are multiplied by alpha.
const PREMULTIPLIED_FORMATS: [u8; 3] = [0x10, 0x17, 0x1a];

/// Whether the bytes start like a JPEG XR file or a bare codestream.
pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(FILE_SIGNATURE) || bytes.starts_with(SIGNATURE)
}

/// The places of things in a file. Every range lies inside it.
#[derive(Debug, Default)]
pub struct Container {
    pub image: Range<usize>,
    /// A second codestream that holds the alpha channel.
    pub alpha: Option<Range<usize>>,
    pub icc_profile: Option<Range<usize>>,
    /// Overrules the codestream's own.
    pub orientation: Option<Orientation>,
    pub premultiplied: bool,
    /// What is wrong if the file is shorter than it says.
    pub shortfall: Option<Error>,
}

impl Container {
    pub fn parse(file: &dyn Stored) -> Result<Self> {
        let file_len = file.byte_len();
        let start = file.read(0..FILE_HEADER_BYTES)?;
        if start.starts_with(SIGNATURE) {
            return Ok(Self { image: 0..file_len, ..Self::default() });
        }
        ensure!(start.starts_with(FILE_SIGNATURE), UnknownFormat, "the data is not JPEG XR");
        // A little-endian number of `size` bytes.
        let number = |bytes: &[u8], at: usize, size: usize| match bytes.get(at..at + size) {
            Some(field) => Ok(field.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte))),
            None => {
                Err(error!(Truncated, "the file ends at byte {file_len}, before the end of its directory"))
            }
        };
        let version = number(&start, 3, 1)?;
        ensure!(version <= 1, Unsupported, "the JPEG XR file has the unknown version {version}");
        let directory = number(&start, 4, 4)? as usize;
        let entries_len = number(&file.read(directory..directory + 2)?, 0, 2)? as usize * ENTRY_BYTES;
        let bytes = &*file.read(directory + 2..directory + 2 + entries_len)?;
        let mut container = Self::default();
        let [mut image, mut image_len, mut alpha, mut alpha_len] = [0; 4];
        for entry in (0..entries_len).step_by(ENTRY_BYTES) {
            let size = match number(bytes, entry + 2, 2)? {
                1 => 1,
                3 => 2,
                _ => 4,
            };
            let (count, offset) = (number(bytes, entry + 4, 4)?, number(bytes, entry + 8, 4)?);
            let value = number(bytes, entry + 8, size)?;
            match number(bytes, entry, 2)? {
                IMAGE_OFFSET => image = value,
                IMAGE_BYTE_COUNT => image_len = value,
                ALPHA_OFFSET => alpha = value,
                ALPHA_BYTE_COUNT => alpha_len = value,
                SPATIAL_XFRM_PRIMARY => container.orientation = Some(Orientation::from_code(value)),
                PIXEL_FORMAT => {
                    let format = file.read(offset as usize..(offset as usize).saturating_add(16))?;
                    container.premultiplied =
                        format.get(15).is_some_and(|last| PREMULTIPLIED_FORMATS.contains(last));
                }
                ICC_PROFILE if count > 4 => {
                    let range = container.range(file_len, "ICC profile", offset, count);
                    container.icc_profile = (range.len() == count as usize).then_some(range);
                }
                _ => {}
            }
        }
        ensure!(image != 0, Corrupt, "the JPEG XR file does not say where its codestream is");
        container.image = container.range(file_len, "codestream", image, image_len);
        if alpha != 0 {
            // jxrlib writes the plane's end as its byte count, so only the decoder can see a cut.
            let fits = u64::from(alpha) + u64::from(alpha_len) <= file_len as u64;
            container.alpha =
                Some(container.range(file_len, "alpha plane", alpha, alpha_len * u32::from(fits)));
        }
        Ok(container)
    }

    /// What a file of `size` bytes holds of `len` at `offset`. A length of zero means all the rest.
    fn range(&mut self, size: usize, name: &str, offset: u32, len: u32) -> Range<usize> {
        let end = u64::from(offset) + u64::from(len);
        if end > size as u64 {
            let error = error!(Truncated, "the file ends at byte {size}, before its {name} does at {end}");
            self.shortfall.get_or_insert(error);
        }
        (offset as usize).min(size)..if len == 0 { size } else { end.min(size as u64) as usize }
    }
}
