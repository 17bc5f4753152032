//! Markers, and the segments that they begin (annex C).

use wavelith_core::{Result, ensure, error};

pub const RST0: u8 = 0xD0;
pub const SOI: u8 = 0xD8;
pub const EOI: u8 = 0xD9;
pub const SOS: u8 = 0xDA;
pub const DRI: u8 = 0xDD;
pub const APP0: u8 = 0xE0;
pub const APP8: u8 = 0xE8;
pub const APP15: u8 = 0xEF;
pub const SOF55: u8 = 0xF7;
pub const LSE: u8 = 0xF8;
/// The frame header of T.870, the extensions of JPEG-LS.
pub const SOF57: u8 = 0xF9;
pub const COM: u8 = 0xFE;

/// Whether the bytes are JPEG-LS. They start as JPEG does, and only the first segment that is not common to
/// both tells them apart.
pub fn recognises(bytes: &[u8]) -> bool {
    let Some(mut rest) = bytes.strip_prefix(&[0xFF, SOI]) else { return false };
    loop {
        match next(rest) {
            Some((SOF55 | LSE | SOF57, _)) => return true,
            Some((APP0..=APP15 | COM | DRI | SOI, _)) if next_segment(&mut rest).is_ok() => {}
            _ => return false,
        }
    }
}

/// The code of the next marker, and what follows it. In coded data, a byte after `FF` is below `80`.
pub fn next(mut bytes: &[u8]) -> Option<(u8, &[u8])> {
    loop {
        bytes = &bytes[memchr::memchr(0xFF, bytes)? + 1..];
        if let [code @ 0x80..=0xFE, rest @ ..] = bytes {
            return Some((*code, rest));
        }
    }
}

/// Takes the next marker's code and its segment's body off `rest`. Coded data before it is passed over.
pub fn next_segment<'a>(rest: &mut &'a [u8]) -> Result<(u8, &'a [u8])> {
    let cut = || error!(Truncated, "the JPEG-LS data ends before its last scan");
    let code;
    (code, *rest) = next(rest).ok_or_else(cut)?;
    if matches!(code, RST0..=EOI) {
        return Ok((code, &[]));
    }
    let length = u16::from_be_bytes(*rest.first_chunk().ok_or_else(cut)?);
    ensure!(length >= 2, Corrupt, "the segment FF{code:02X} has a length of {length}");
    Ok((code, &rest.split_off(..usize::from(length)).ok_or_else(cut)?[2..]))
}
