//! The optional lists of lengths: TLM for tile-parts and PLT for packets (A.7).
//!
//! Encoders get them wrong and editors leave them stale, so whoever uses them checks what they lead to.

use std::ops::Range;

use super::markers::{Header, PLT, TLM};
use super::reader::Reader;

/// A tile-part as TLM lists it.
#[derive(Debug)]
pub struct ListedPart {
    pub tile: u16,
    /// From its SOT marker on.
    pub bytes: Range<usize>,
}

/// The tile-parts that a main header lists, the first of which is at `start`.
pub fn listed_parts(header: Header, mut start: usize) -> Option<Vec<ListedPart>> {
    let mut parts = Vec::new();
    for segment in header.in_order(TLM) {
        let (&sizes, entries) = segment.split_first()?;
        let mut fields = Reader::new(entries, "TLM marker segment");
        while !fields.rest.is_empty() {
            let tile = match sizes >> 4 & 3 {
                0 => parts.len() as u32,
                len => fields.number(len.into()).ok()?,
            };
            let len = fields.number(if sizes & 0x40 == 0 { 2 } else { 4 }).ok()?;
            let end = start.checked_add(len as usize)?;
            parts.push(ListedPart { tile: tile.try_into().ok()?, bytes: start..end });
            start = end;
        }
    }
    Some(parts).filter(|parts| !parts.is_empty())
}

/// Appends the packets that a tile-part's header lists, and returns whether they fill its body exactly.
pub fn append_listed_packets(header: Header, body: Range<usize>, packets: &mut Vec<Range<usize>>) -> bool {
    let mut start = body.start;
    let mut len = 0usize;
    for &byte in header.in_order(PLT).into_iter().flatten() {
        len = len.saturating_mul(128) | usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            if len == 0 || len > body.end - start {
                return false;
            }
            packets.push(start..start + len);
            start += std::mem::take(&mut len);
        }
    }
    start == body.end
}
