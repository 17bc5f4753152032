//! Finds the frames among the fragments of encapsulated pixel data (PS3.5 A.4).

use std::ops::Range;
use std::sync::OnceLock;

use wavelith_core::coding::{Coding, Compression};
use wavelith_core::{Error, Result, bail, ensure, error, memory};

use super::dataset::MAX_FRAMES;
use super::elements::{Element, Encoding, tag};
use crate::Source;
use crate::fields::{BUFFER_LEN, Fields, unsigned};
use crate::frames::Located;
use crate::source::read_once;

const ITEM_HEADER_LEN: u64 = 8;
const CODESTREAM_SIGNATURE: &[u8] = b"\xFF\x4F\xFF\x51";
/// JPEG and JPEG-LS share it.
const JPEG_SIGNATURE: &[u8] = b"\xFF\xD8\xFF";
const JP2_SIGNATURE: &[u8] = b"\0\0\0\x0CjP  ";

/// Where an offset table is, and the size of its entries.
#[derive(Debug)]
struct OffsetTable {
    position: u64,
    entry_len: u64,
}

/// The frames as found by walking over fragments.
#[derive(Debug)]
struct Walked {
    starts: Vec<u64>,
    /// What stopped the walk before the end of the pixel data.
    stop: Option<Error>,
}

#[derive(Debug)]
pub(super) struct Fragments {
    /// The position of the first fragment's item.
    first: u64,
    /// Number of Frames, or as many more as there turned out to be.
    pub frames: usize,
    table: Option<OffsetTable>,
    walked: OnceLock<Result<Walked>>,
    coding: Coding,
}

/// The length of the fragment that is next, or `None` at the end of the pixel data.
fn next_fragment(fields: &mut Fields) -> Result<Option<u64>> {
    // Writers do forget the closing delimiter.
    if fields.remaining() < ITEM_HEADER_LEN {
        return Ok(None);
    }
    match Element::read(fields, Encoding::Implicit)? {
        Element { tag: tag::ITEM, len, .. } => Ok(Some(len.into())),
        Element { tag: tag::SEQUENCE_END, .. } => Ok(None),
        Element { tag, .. } => bail!(Corrupt, "the pixel data holds tag {tag:08X} in place of a fragment"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Signature {
    Codestream,
    Jp2,
    Jpeg,
    Rle,
}

/// Whether the start of a frame can be told by its bytes.
fn has_signature(compression: Compression) -> bool {
    !matches!(compression, Compression::None | Compression::BareDeflate)
}

/// What the fragment of `len` bytes that is next starts like.
fn signature(fields: &mut Fields, len: u64, compression: Compression) -> Option<Signature> {
    let start = fields.peek(len.min(fields.remaining()).min(8) as usize).ok()?;
    match start {
        _ if !has_signature(compression) => None,
        // The number of segments, and the offset of the first.
        _ if compression == Compression::Rle => {
            matches!(start, [1..=15, 0, 0, 0, 64, 0, 0, 0]).then_some(Signature::Rle)
        }
        _ if start.starts_with(CODESTREAM_SIGNATURE) => Some(Signature::Codestream),
        _ if start.starts_with(JPEG_SIGNATURE) || start == &JPEG_SIGNATURE[..2] => Some(Signature::Jpeg),
        _ => (start.len() >= 4 && JP2_SIGNATURE.starts_with(start)).then_some(Signature::Jp2),
    }
}

/// Whether the fragment before this item ends with JPEG's EOI marker, and perhaps padding.
fn follows_end_of_image(source: &Source, item: u64) -> bool {
    let before = source.read(item.saturating_sub(10), 10);
    before.is_ok_and(|before| before.windows(2).any(|pair| pair == b"\xFF\xD9"))
}

/// Whether the fragment before this item ends with the header, short or long, of a JP2 codestream box.
fn follows_box_header(source: &Source, item: u64) -> bool {
    let before = source.read(item.saturating_sub(12), 12);
    before.is_ok_and(|before| before.ends_with(b"jp2c") || before.starts_with(b"jp2c"))
}

/// Walks over the fragments from the item at `start`, where `expected` frames should follow.
fn walk(source: &Source, start: u64, expected: usize, compression: Compression) -> Result<Walked> {
    let mut fields = Fields::new(source, start);
    // Each fragment's position, and whether it begins a frame.
    let mut fragments = Vec::new();
    let mut last_signature = None;
    let stop = loop {
        let position = fields.position;
        let len = match source.check(position, 0).and_then(|()| next_fragment(&mut fields)) {
            Ok(Some(len)) => len,
            Ok(None) if fields.position > position => break None,
            Ok(None) => break Some(error!(Truncated, "the file is truncated before it")),
            Err(error) => break Some(error),
        };
        ensure!(fragments.len() < MAX_FRAMES, LimitExceeded, "it has over {MAX_FRAMES} fragments");
        let signature = signature(&mut fields, len, compression);
        // The codestream inside a JP2 file may begin a fragment too.
        let is_wrapped = (last_signature, signature) == (Some(Signature::Jp2), Some(Signature::Codestream))
            && follows_box_header(source, position);
        let is_first = last_signature.is_none() && fragments.is_empty() && len > 0;
        memory::reserve(&mut fragments, 1)?;
        let is_own_frame = !has_signature(compression) && expected > 1 && len > 0;
        fragments.push((position, is_first || is_own_frame || (signature.is_some() && !is_wrapped)));
        last_signature = signature.or(last_signature);
        fields.skip(len);
    };
    // With a fragment for each frame, even one whose start is spoilt keeps its number.
    if fragments.len() != expected || stop.is_some() {
        fragments.retain(|&(_, begins_frame)| begins_frame);
    }
    // A thumbnail inside a JPEG frame may begin a fragment too.
    if fragments.len() > expected && last_signature == Some(Signature::Jpeg) {
        let first = fragments[0].0;
        let ended = fragments.iter().filter(|&&(at, _)| at == first || follows_end_of_image(source, at));
        let ended: Vec<_> = ended.copied().collect();
        if ended.len() >= expected {
            fragments = ended;
        }
    }
    let found = fragments.len();
    ensure!(
        found <= expected || has_signature(compression),
        Corrupt,
        "the pixel data holds {found} fragments for {expected} frames, and no offset table"
    );
    ensure!(
        found >= expected || stop.is_some(),
        Corrupt,
        "the pixel data holds {found} frame(s), but the header says {expected}"
    );
    Ok(Walked { starts: fragments.into_iter().map(|(position, _)| position).collect(), stop })
}

impl Fragments {
    /// `start` is the position of the Basic Offset Table's item, and `frames` is Number of Frames.
    pub fn new(
        source: &Source,
        start: u64,
        frames: usize,
        extended: Option<Element>,
        coding: Coding,
    ) -> Result<Self> {
        let mut fields = Fields::new(source, start);
        let basic_len = next_fragment(&mut fields)?;
        let basic_len = basic_len.ok_or_else(|| error!(Truncated, "the DICOM pixel data is missing"))?;
        // Some writers leave out the table's item, even an empty one. A real table starts with 0.
        let is_fragment = signature(&mut fields, basic_len, coding.compression).is_some();
        let first = if is_fragment { start } else { start + ITEM_HEADER_LEN + basic_len };
        let basic = (!is_fragment).then_some((start + ITEM_HEADER_LEN, basic_len, 4));
        let tables = [extended.map(|table| (table.position, table.len.into(), 8)), basic];
        let table = tables.into_iter().flatten().find(|&(_, len, entry_len)| {
            // 32-bit offsets wrap in a file that is too large for them.
            let reaches = entry_len == 8 || source.byte_len().saturating_sub(first) <= u32::MAX.into();
            frames > 1 && len == frames as u64 * entry_len && reaches
        });
        let table = table.map(|(position, _, entry_len)| OffsetTable { position, entry_len });
        let mut fragments = Self { first, frames, table, walked: OnceLock::new(), coding };
        if !fragments.table_lists_all(source) {
            let found = fragments.walked(source).map_or(0, |walked| walked.starts.len());
            if found > frames {
                fragments.frames = found;
                fragments.table = None;
            }
        }
        Ok(fragments)
    }

    /// Whether there is an offset table, and the file holds no frame after the last one in it.
    fn table_lists_all(&self, source: &Source) -> bool {
        let last = self.frames - 1;
        let is_cut_off = self.entry(source, last).is_some_and(|start| start >= source.byte_len());
        let is_alone = |items: Range<u64>| {
            walk(source, items.start, 1, self.coding.compression).is_ok_and(|rest| rest.starts.len() == 1)
        };
        is_cut_off || self.listed(source, last).is_some_and(is_alone)
    }

    fn entry(&self, source: &Source, index: usize) -> Option<u64> {
        let table = self.table.as_ref()?;
        let bytes = source.read(table.position + index as u64 * table.entry_len, table.entry_len).ok()?;
        let offset = unsigned(&bytes, false);
        self.first.checked_add(offset).filter(|_| (offset == 0) == (index == 0))
    }

    /// The items of a frame according to the offset table, if there is one and it makes sense.
    fn listed(&self, source: &Source, index: usize) -> Option<Range<u64>> {
        let start = self.entry(source, index)?;
        let end = if index + 1 < self.frames { self.entry(source, index + 1)? } else { u64::MAX };
        let mut fields = Fields::new(source, start);
        let len = next_fragment(&mut fields).ok()??;
        let compression = self.coding.compression;
        let begins_frame = !has_signature(compression) || signature(&mut fields, len, compression).is_some();
        (begins_frame && start < end).then_some(start..end)
    }

    fn walked(&self, source: &Source) -> Result<&Walked> {
        read_once(&self.walked, || walk(source, self.first, self.frames, self.coding.compression))?
            .as_ref()
            .map_err(Error::clone)
    }

    fn items(&self, source: &Source, index: usize) -> Result<Range<u64>> {
        if self.frames == 1 {
            return Ok(self.first..u64::MAX);
        }
        if let Some(items) = self.listed(source, index) {
            return Ok(items);
        }
        let Walked { starts, stop } = self.walked(source)?;
        match (starts.get(index), stop) {
            (Some(&start), _) => Ok(start..starts.get(index + 1).copied().unwrap_or(u64::MAX)),
            (None, Some(stop)) => Err(stop.clone()),
            (None, None) => bail!(Truncated, "it is missing"),
        }
    }

    /// The bytes that locating and reading a frame will probably touch, found without touching them.
    pub fn extent(&self, source: &Source, index: usize) -> Option<Range<u64>> {
        let items = match self.entry(source, index) {
            Some(start) if index + 1 < self.frames => start..self.entry(source, index + 1)?,
            Some(start) => start..u64::MAX,
            None => self.items(source, index).ok()?,
        };
        Some(items.start..items.end.saturating_add(BUFFER_LEN).min(source.byte_len()))
    }

    pub fn locate(&self, source: &Source, index: usize) -> Result<Located> {
        let items = self.items(source, index)?;
        let mut fields = Fields::new(source, items.start);
        let mut located = Located::new(self.coding.clone());
        while fields.position < items.end && located.cut.is_none() {
            match next_fragment(&mut fields) {
                Ok(Some(0)) => {}
                Ok(Some(len)) => {
                    located.push(source, fields.position, len)?;
                    fields.skip(len);
                }
                Ok(None) => break,
                Err(error) => located.cut = Some(error),
            }
        }
        ensure!(located.stored_len() > 0 || located.cut.is_some(), Truncated, "its data is missing");
        Ok(located)
    }
}
