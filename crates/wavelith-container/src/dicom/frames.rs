//! Finds the frames among the fragments of encapsulated pixel data (PS3.5 A.4).

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use wavelith_core::{Error, Result, bail, ensure, error, memory};

use super::dataset::{Element, MAX_FRAMES, tag};
use crate::fields::{Fields, unsigned};
use crate::model::FrameTable;
use crate::{Frame, Source};

const ITEM_HEADER_LEN: u64 = 8;
/// How a JPEG 2000 codestream and a JP2 file start.
const SIGNATURES: [[u8; 4]; 2] = [[0xFF, 0x4F, 0xFF, 0x51], [0, 0, 0, 12]];

/// Where an offset table is, and the size of its entries.
#[derive(Debug)]
struct OffsetTable {
    position: u64,
    entry_len: u64,
}

/// The frames as found by walking over all fragments.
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
    frames: usize,
    table: Option<OffsetTable>,
    walked: OnceLock<Result<Walked>>,
}

/// The length of the fragment that is next, or `None` at the end of the pixel data.
fn next_fragment(fields: &mut Fields) -> Result<Option<u64>> {
    // Writers do forget the closing delimiter.
    if fields.remaining() < ITEM_HEADER_LEN {
        return Ok(None);
    }
    match Element::read(fields, true)? {
        Element { tag: tag::ITEM, len, .. } => Ok(Some(len.into())),
        Element { tag: tag::SEQUENCE_END, .. } => Ok(None),
        Element { tag, .. } => bail!(Corrupt, "the pixel data holds tag {tag:08X} in place of a fragment"),
    }
}

impl Fragments {
    /// `start` is the position of the Basic Offset Table's item.
    pub fn new(source: &Source, start: u64, frames: usize, extended: Option<(u64, u32)>) -> Result<Self> {
        let mut fields = Fields::new(source, start);
        let basic_len = next_fragment(&mut fields)?;
        let basic_len = basic_len.ok_or_else(|| error!(Truncated, "the DICOM pixel data is missing"))?;
        // Some writers leave out the table's item, even an empty one. A real table starts with 0.
        let is_fragment = basic_len >= 4 && SIGNATURES.contains(&fields.array()?);
        let first = if is_fragment { start } else { start + ITEM_HEADER_LEN + basic_len };
        let basic = (!is_fragment).then_some((start + ITEM_HEADER_LEN, basic_len, 4));
        let tables = [extended.map(|(position, len)| (position, len.into(), 8)), basic];
        let table = tables.into_iter().flatten().find(|&(_, len, entry_len)| {
            // 32-bit offsets wrap in a file that is too large for them.
            let reaches = entry_len == 8 || source.byte_len().saturating_sub(first) <= u32::MAX.into();
            frames > 1 && len == frames as u64 * entry_len && reaches
        });
        let table = table.map(|(position, _, entry_len)| OffsetTable { position, entry_len });
        Ok(Self { first, frames, table, walked: OnceLock::new() })
    }

    /// The items of a frame according to the offset table, if there is one and it makes sense.
    fn listed(&self, source: &Source, index: usize) -> Option<Range<u64>> {
        let table = self.table.as_ref()?;
        let entry = |index: usize| {
            let bytes = source.read(table.position + index as u64 * table.entry_len, table.entry_len).ok()?;
            let offset = unsigned(&bytes, false);
            self.first.checked_add(offset).filter(|_| (offset == 0) == (index == 0))
        };
        let items = entry(index)?..if index + 1 < self.frames { entry(index + 1)? } else { u64::MAX };
        let mut fields = Fields::new(source, items.start);
        let starts_well = matches!(next_fragment(&mut fields), Ok(Some(_)))
            && fields.array().is_ok_and(|start| SIGNATURES.contains(&start));
        (starts_well && !items.is_empty()).then_some(items)
    }

    fn walk(&self, source: &Source) -> Result<Walked> {
        let mut fields = Fields::new(source, self.first);
        let mut fragments = Vec::new();
        let stop = loop {
            let position = fields.position;
            match source.check(position, 0).and_then(|()| next_fragment(&mut fields)) {
                Ok(Some(len)) => {
                    ensure!(
                        fragments.len() < MAX_FRAMES,
                        LimitExceeded,
                        "it has over {MAX_FRAMES} fragments"
                    );
                    memory::reserve(&mut fragments, 1)?;
                    let start = fields.peek(4).ok();
                    fragments
                        .push((position, SIGNATURES.iter().position(|signature| start == Some(signature))));
                    fields.skip(len);
                }
                Ok(None) if fields.position > position => break None,
                Ok(None) => break Some(error!(Truncated, "the file is truncated before it")),
                Err(error) => break Some(error),
            }
        };
        if fragments.len() != self.frames || stop.is_some() {
            // A frame starts as the first one does: the codestream in a JP2 file may begin a fragment too.
            let kind = fragments.first().and_then(|fragment| fragment.1);
            fragments.retain(|fragment| fragment.1 == kind);
        }
        let (found, frames) = (fragments.len(), self.frames);
        ensure!(
            found >= frames || stop.is_some(),
            Corrupt,
            "the pixel data holds {found} frame(s), but the header says {frames}"
        );
        Ok(Walked { starts: fragments.into_iter().map(|fragment| fragment.0).collect(), stop })
    }

    fn items(&self, source: &Source, index: usize) -> Result<Range<u64>> {
        if self.frames == 1 {
            return Ok(self.first..u64::MAX);
        }
        if let Some(items) = self.listed(source, index) {
            return Ok(items);
        }
        let Walked { starts, stop } =
            self.walked.get_or_init(|| self.walk(source)).as_ref().map_err(Error::clone)?;
        match (starts.get(index), stop) {
            (Some(&start), _) => Ok(start..starts.get(index + 1).copied().unwrap_or(u64::MAX)),
            (None, Some(stop)) => Err(stop.clone()),
            (None, None) => bail!(Truncated, "it is missing"),
        }
    }
}

impl FrameTable for Fragments {
    fn count(&self) -> usize {
        self.frames
    }

    fn noun(&self) -> &'static str {
        "frame"
    }

    fn read<'a>(&self, source: &Source<'a>, index: usize, limit: u64) -> Result<Frame<'a>> {
        let items = self.items(source, index)?;
        let mut fields = Fields::new(source, items.start);
        let mut bytes = Cow::Borrowed(&[][..]);
        while fields.position < items.end && (bytes.len() as u64) < limit {
            let len = match next_fragment(&mut fields) {
                Ok(Some(len)) => len,
                Ok(None) => break,
                Err(error) => return Ok(Frame::Cut(bytes, error)),
            };
            let fragment = source.read_up_to(fields.position, len.min(limit))?;
            if bytes.is_empty() {
                bytes = fragment;
            } else {
                memory::reserve(bytes.to_mut(), fragment.len())?;
                bytes.to_mut().extend_from_slice(&fragment);
            }
            if let Err(error) = source.check(fields.position, len) {
                return Ok(Frame::Cut(bytes, error));
            }
            fields.skip(len);
        }
        ensure!(!bytes.is_empty(), Truncated, "its data is missing");
        Ok(Frame::Coded(bytes))
    }
}
