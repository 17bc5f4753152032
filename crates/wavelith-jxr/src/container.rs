//! The tag-based file format (annex A): where the codestreams of the first image lie.

use std::ops::Range;

use wavelith_core::{Error, Result, bail, ensure, error};

use crate::geometry::Orientation;
use crate::header::SIGNATURE;

const FILE_SIGNATURE: &[u8] = b"II\xbc";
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
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(SIGNATURE) {
            return Ok(Self { image: 0..bytes.len(), ..Self::default() });
        }
        ensure!(bytes.starts_with(FILE_SIGNATURE), UnknownFormat, "the data is not JPEG XR");
        let version = number(bytes, 3, 1)?;
        ensure!(version <= 1, Unsupported, "the JPEG XR file has the unknown version {version}");
        let directory = number(bytes, 4, 4)? as usize;
        let mut container = Self::default();
        let [mut image, mut image_len, mut alpha, mut alpha_len] = [0; 4];
        for index in 0..number(bytes, directory, 2)? as usize {
            let entry = directory + 2 + index * ENTRY_BYTES;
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
                    let format = bytes.get((offset as usize).saturating_add(15));
                    container.premultiplied = format.is_some_and(|last| PREMULTIPLIED_FORMATS.contains(last));
                }
                ICC_PROFILE if count > 4 => {
                    let range = container.range(bytes, "ICC profile", offset, count);
                    container.icc_profile = (range.len() == count as usize).then_some(range);
                }
                _ => {}
            }
        }
        ensure!(image != 0, Corrupt, "the JPEG XR file does not say where its codestream is");
        container.image = container.range(bytes, "codestream", image, image_len);
        if alpha != 0 {
            // jxrlib writes the plane's end as its byte count, so only the decoder can see a cut.
            let fits = u64::from(alpha) + u64::from(alpha_len) <= bytes.len() as u64;
            container.alpha = Some(container.range(bytes, "alpha plane", alpha, alpha_len * u32::from(fits)));
        }
        Ok(container)
    }

    /// What the file holds of `len` bytes at `offset`. A length of zero means all the rest.
    fn range(&mut self, bytes: &[u8], name: &str, offset: u32, len: u32) -> Range<usize> {
        let (size, end) = (bytes.len(), u64::from(offset) + u64::from(len));
        if end > size as u64 {
            let error = error!(Truncated, "the file ends at byte {size}, before its {name} does at {end}");
            self.shortfall.get_or_insert(error);
        }
        (offset as usize).min(size)..if len == 0 { size } else { end.min(size as u64) as usize }
    }
}

/// A little-endian number of `size` bytes.
fn number(bytes: &[u8], at: usize, size: usize) -> Result<u32> {
    let Some(field) = bytes.get(at..).and_then(|rest| rest.get(..size)) else {
        bail!(Truncated, "the file ends at byte {}, before the end of its directory", bytes.len());
    };
    Ok(field.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte)))
}
