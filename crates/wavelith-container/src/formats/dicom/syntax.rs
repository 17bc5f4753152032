//! Transfer syntaxes (PS3.5 section 10, PS3.6 table A-1).

use wavelith_core::coding::Compression;
use wavelith_core::{Result, bail};

const ROOT: &str = "1.2.840.10008.1.2";

/// A transfer syntax by its UID, which a file without the meta group lacks.
#[derive(Clone, Debug, Default)]
pub(super) struct Syntax(pub Option<String>);

impl Syntax {
    fn ending(&self) -> Option<&str> {
        self.0.as_ref()?.strip_prefix(ROOT)
    }

    pub fn is_big_endian(&self) -> bool {
        self.ending() == Some(".2")
    }

    /// Whether all that follows the meta group is one Deflate stream.
    pub fn is_deflated(&self) -> bool {
        matches!(self.ending(), Some(".1.99" | ".4.95" | ".4.205"))
    }

    /// How the fragments of encapsulated pixel data are coded. Unstated if there should be none.
    pub fn compression(&self) -> Result<Compression> {
        let Some(uid) = &self.0 else { return Ok(Compression::Unstated) };
        let ending = self.ending().unwrap_or("?");
        let numbered = ending.strip_prefix(".4.").and_then(|rest| rest.split('.').next()?.parse().ok());
        let name = match (ending, numbered) {
            ("" | ".1" | ".2" | ".1.99", _) => return Ok(Compression::Unstated),
            (".1.98", _) => return Ok(Compression::None),
            (".5", _) => return Ok(Compression::Rle),
            (".8.1", _) => return Ok(Compression::BareDeflate),
            // The codec refuses the retired arithmetic and hierarchical processes among these.
            (_, Some(50..=66 | 70)) => return Ok(Compression::Jpeg),
            (_, Some(80 | 81)) => return Ok(Compression::JpegLs),
            (_, Some(90 | 91 | 201..=203)) => return Ok(Compression::Jpeg2000),
            (_, Some(92 | 93)) => "JPEG 2000 Part 2 multi-component",
            (_, Some(94 | 95 | 204 | 205)) => "JPIP",
            (_, Some(100 | 101)) => "MPEG-2 video",
            (_, Some(102..=106)) => "MPEG-4 AVC/H.264 video",
            (_, Some(107 | 108)) => "HEVC/H.265 video",
            (_, Some(110..=112)) => "JPEG XL",
            (".7.1" | ".7.2" | ".7.3", _) => "SMPTE ST 2110 stream",
            _ if uid.starts_with("1.2.840.10008.") => "unknown",
            _ => "private",
        };
        bail!(Unsupported, "DICOM transfer syntax {} ({name}) is not supported", uid.escape_debug())
    }
}
