//! Markers, and the segments that they begin (T.81 annex B).

use std::ops::Range;

use wavelith_core::{Result, ensure, error};

pub const DHT: u8 = 0xC4;
pub const RST0: u8 = 0xD0;
pub const RST7: u8 = 0xD7;
pub const SOI: u8 = 0xD8;
pub const EOI: u8 = 0xD9;
pub const SOS: u8 = 0xDA;
pub const DQT: u8 = 0xDB;
pub const DRI: u8 = 0xDD;
pub const APP0: u8 = 0xE0;
pub const APP2: u8 = 0xE2;
pub const APP14: u8 = 0xEE;
/// Codes below this are reserved, so they are junk or damage.
const FIRST_DEFINED: u8 = 0xC0;

/// The first marker from `from` on: where its last `FF` is, and its code.
pub fn find(bytes: &[u8], mut from: usize) -> Option<(usize, u8)> {
    loop {
        if *bytes.get(from)? != 0xFF {
            from += memchr::memchr(0xFF, &bytes[from..])?;
        }
        match *bytes.get(from + 1)? {
            0x00 | 0xFF => from += 1,
            code => return Some((from, code)),
        }
    }
}

/// The same for the markers that structure a file, which are neither restarts nor reserved.
pub fn find_structural(bytes: &[u8], mut from: usize) -> Option<(usize, u8)> {
    loop {
        match find(bytes, from)? {
            (at, ..FIRST_DEFINED | RST0..=RST7) => from = at + 2,
            found => return Some(found),
        }
    }
}

/// The next marker's code and the place of its segment's body, after any junk and padding.
pub fn next_segment(bytes: &[u8], from: usize) -> Result<(u8, Range<usize>)> {
    let cut = || error!(Truncated, "the JPEG data ends before its last scan");
    let (at, code) = find_structural(bytes, from).ok_or_else(cut)?;
    if matches!(code, SOI | EOI) {
        return Ok((code, at + 2..at + 2));
    }
    let length = u16::from_be_bytes(*bytes[at + 2..].first_chunk().ok_or_else(cut)?);
    // Some writers give an empty application segment or comment a length of 0.
    ensure!(length >= 2 || code >= APP0, Corrupt, "the segment FF{code:02X} has a length of {length}");
    let body = at + 4..at + 2 + usize::from(length.max(2));
    if body.end <= bytes.len() { Ok((code, body)) } else { Err(cut()) }
}

/// Where the last scan, which starts at `start`, ends at the latest.
///
/// Zeros are valid code words, so the zeros that fill an unfinished download are left out: the scan
/// is then seen to be cut short. A few stay, because a whole scan may lack only its end marker.
pub fn end_of_last_scan(bytes: &[u8], start: usize) -> usize {
    const KEPT_ZEROS: usize = 4;
    let end = start + bytes[start..].iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    if bytes[start..end].ends_with(&[0xFF, EOI]) { end - 2 } else { bytes.len().min(end + KEPT_ZEROS) }
}

/// Whether zeros may have replaced the end marker of a scan, and some of its data too.
pub fn ends_in_zeros(scan: &[u8]) -> bool {
    let Some(rest) = scan.strip_suffix(&[0; 3]) else { return false };
    let end = rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    !rest[..end].ends_with(&[0xFF, EOI]) && find_structural(rest, 0).is_none()
}
