//! The segments before a JPEG scan, for vendors whose JPEG is no plain tile.

use wavelith_core::{Result, bail, ensure, error};

use crate::Source;
use crate::fields::Fields;

/// Real headers have about ten.
const MAX_SEGMENTS: usize = 256;
/// The bytes of the segments that are kept. Real headers have about 600.
const MAX_KEPT_LEN: usize = 4096;
pub(super) const START_OF_IMAGE: &[u8] = b"\xFF\xD8";
pub(super) const END_OF_IMAGE: &[u8] = b"\xFF\xD9";

const BASELINE: u8 = 0xC0;
const EXTENDED: u8 = 0xC1;
const PROGRESSIVE: u8 = 0xC2;
const HUFFMAN_TABLES: u8 = 0xC4;
const START_OF_SCAN: u8 = 0xDA;
const QUANTISERS: u8 = 0xDB;
const RESTART_INTERVAL: u8 = 0xDD;
const JFIF: u8 = 0xE0;
const ADOBE: u8 = 0xEE;

/// The segments are kept whole, with their markers.
#[derive(Debug, Default)]
pub(super) struct Header {
    /// The segments of Huffman and quantisation tables.
    pub tables: Vec<u8>,
    /// In MCUs; 0 if there are no restart markers.
    pub restart_interval: u32,
    /// The offset of the scan's data in the source.
    pub data_start: u64,
    /// The segments that tell the colours.
    colours: Vec<u8>,
    frame: Vec<u8>,
    scan: Vec<u8>,
}

impl Header {
    pub fn read(source: &Source, offset: u64) -> Result<Self> {
        let mut fields = Fields::new(source, offset);
        ensure!(fields.array::<2>()? == START_OF_IMAGE, Corrupt, "the data is not JPEG");
        let mut header = Self::default();
        for _ in 0..MAX_SEGMENTS {
            let &[0xFF, marker, high, low] = fields.peek(4)? else {
                bail!(Corrupt, "a JPEG marker is missing")
            };
            let segment = fields.peek(2 + usize::from(u16::from_be_bytes([high, low])))?;
            match (marker, segment) {
                (BASELINE | EXTENDED | PROGRESSIVE, _) => header.frame = segment.to_vec(),
                (HUFFMAN_TABLES | QUANTISERS, _) => header.tables.extend(segment),
                (JFIF | ADOBE, _) if segment.len() <= 32 => header.colours.extend(segment),
                (RESTART_INTERVAL, &[.., high, low]) => {
                    header.restart_interval = u16::from_be_bytes([high, low]).into();
                }
                (START_OF_SCAN, _) => header.scan = segment.to_vec(),
                _ => {}
            }
            let len = segment.len() as u64;
            fields.skip(len);
            let kept = header.tables.len() + header.colours.len() + header.frame.len() + header.scan.len();
            ensure!(kept <= MAX_KEPT_LEN, LimitExceeded, "the JPEG headers take over {MAX_KEPT_LEN} bytes");
            if marker == START_OF_SCAN {
                ensure!(
                    header.frame.len() >= 13 && len >= 5,
                    Corrupt,
                    "the JPEG data has no frame header of DCT"
                );
                return Ok(Self { data_start: fields.position, ..header });
            }
        }
        Err(error!(LimitExceeded, "the JPEG data has over {MAX_SEGMENTS} segments before its scan"))
    }

    /// The stated width and height.
    pub fn size(&self) -> (u32, u32) {
        let side = |at: usize| u16::from_be_bytes([self.frame[at], self.frame[at + 1]]).into();
        (side(7), side(5))
    }

    /// The width and height of an MCU, if the image is one scan of them.
    pub fn mcu_size(&self) -> Option<(u32, u32)> {
        let components = self.frame[9];
        let factors = self.frame[11..].iter().step_by(3).map(|&both| u32::from(both));
        let size = match components {
            1 => (8, 8),
            _ => (8 * factors.clone().map(|both| both >> 4).max()?, 8 * factors.map(|both| both & 15).max()?),
        };
        (self.frame[1] != PROGRESSIVE && self.scan[4] == components && size.0.min(size.1) > 0).then_some(size)
    }

    /// What comes before the data of a like image of this size, without tables and restart markers.
    pub fn resized(&self, width: u16, height: u16) -> Vec<u8> {
        let (before, after) = (&self.frame[..5], &self.frame[9..]);
        [
            START_OF_IMAGE,
            &self.colours,
            before,
            &height.to_be_bytes(),
            &width.to_be_bytes(),
            after,
            &self.scan,
        ]
        .concat()
    }
}
