//! Where a frame's bytes lie, and the one routine that reads them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use wavelith_core::coding::{ByteOrder, Coding, Compression, Frame, Packing, SampleLayout};
use wavelith_core::{Error, Result};

use crate::source::buffer;
use crate::{Source, Tones, Wanted};

/// A format's way of finding its frames.
pub(crate) trait FrameTable: std::fmt::Debug + Send + Sync {
    fn count(&self) -> usize;

    /// The first frame that is not known to be missing.
    fn first_present(&self) -> usize {
        0
    }

    /// The format's word for a frame.
    fn noun(&self) -> &'static str;

    /// Finds a frame below `count()` without reading it. `None` if it is absent on purpose.
    fn locate(&self, source: &Source, index: usize) -> Result<Option<Located>>;

    /// The channels and type of the samples according to the container, even if no frame can be read.
    fn stated(&self) -> Option<SampleLayout> {
        None
    }

    /// What reading a frame below `count()`, or only these rows of it, will fetch. A format overrides it
    /// where [`locate`](Self::locate) would itself fetch much of the frame.
    fn wanted(&self, source: &Source, index: usize, rows: Option<Range<u32>>) -> Wanted {
        Located::wanted(self.locate(source, index).ok().flatten(), source, rows)
    }

    /// What the samples of a frame mean. Cheap after the first call.
    fn tones(&self, _source: &Source, _index: usize) -> Result<Tones> {
        Ok(Tones::default())
    }

    /// The frame's width and height, if the format lets it be smaller than its place and it is.
    /// `measure` reads them from the codestream.
    fn short_size(&self, _index: usize, _measure: &dyn Fn() -> Option<(u32, u32)>) -> Option<(u32, u32)> {
        None
    }
}

/// A frame that has been found and not yet read.
#[derive(Debug)]
pub(crate) struct Located {
    /// Its bytes, in order. All of them lie in the source.
    pub ranges: Vec<Range<u64>>,
    /// What goes before and after them, where they are not a whole codestream.
    pub ends: Option<(Arc<[u8]>, &'static [u8])>,
    pub coding: Coding,
    /// Why the rest of the bytes are missing, if they are.
    pub cut: Option<Error>,
    /// What the ranges lie in, if that is not the container's source.
    pub elsewhere: Option<Arc<Source<'static>>>,
}

impl Located {
    /// A frame without any bytes so far.
    pub fn new(coding: Coding) -> Self {
        Self { ranges: Vec::new(), ends: None, elsewhere: None, coding, cut: None }
    }

    /// A frame in one range, of which a truncated file may hold only a part.
    pub fn at(source: &Source, offset: u64, len: u64, coding: Coding) -> Result<Self> {
        let mut located = Self::new(coding);
        located.push(source, offset, len)?;
        Ok(located)
    }

    /// Appends as much of a range as the source holds. If that is not all, the frame is cut.
    pub fn push(&mut self, source: &Source, offset: u64, len: u64) -> Result<()> {
        let end = source.byte_len();
        wavelith_core::memory::reserve(&mut self.ranges, 1)?;
        self.ranges.push(offset.min(end)..offset.saturating_add(len).min(end));
        self.cut = source.check(offset, len).err();
        Ok(())
    }

    /// The same bytes with `head` before them and `tail` after.
    pub fn between(self, head: Arc<[u8]>, tail: &'static [u8]) -> Self {
        Self { ends: Some((head, tail)), ..self }
    }

    /// Makes a reduction of bare samples start at this row.
    pub fn skip_rows(&mut self, rows: u32) {
        if let Some(samples) = &mut self.coding.samples {
            samples.skipped_rows = rows;
        }
    }

    /// Keeps only these rows, if the frame is bare samples whose rows can be told apart. Returns the
    /// number of the row that is first now.
    pub fn keep_rows(&mut self, rows: Range<u32>) -> u32 {
        let (Compression::None, Some(samples), [range]) =
            (self.coding.compression, &mut self.coding.samples, &mut self.ranges[..])
        else {
            return 0;
        };
        let has_rows = !(samples.is_planar && samples.channels > 1)
            && samples.packing != Packing::Bitmap
            && samples.byte_order != ByteOrder::SwappedPairs
            && samples.subsampling == [1, 1];
        if !has_rows || rows.start >= samples.height {
            return 0;
        }
        let end = rows.end.saturating_add(samples.skipped_rows).min(samples.height);
        let offset =
            |row: u32| range.start.saturating_add(row_len(samples).saturating_mul(row.into())).min(range.end);
        *range = offset(rows.start)..offset(end);
        samples.height = end - rows.start;
        rows.start
    }

    /// The same frame, which was located in `source`: a file of a folder, or inflated bytes. If it was
    /// already found to lie elsewhere, that holds.
    pub fn within(mut self, source: &Arc<Source<'static>>) -> Self {
        self.elsewhere.get_or_insert_with(|| source.clone());
        self
    }

    /// What reading a frame, or only these rows of it, will fetch.
    pub fn wanted(located: Option<Self>, source: &Source, rows: Option<Range<u32>>) -> Wanted {
        let Some(mut located) = located else { return Wanted::default() };
        if let Some(rows) = rows {
            located.keep_rows(rows);
        }
        Wanted::ranges(located.elsewhere.as_deref().unwrap_or(source), located.ranges)
    }

    /// The bytes that the source holds.
    pub fn stored_len(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    /// Reads at most `limit` bytes. A frame in one range of borrowed bytes is not copied.
    pub fn read<'a>(self, source: &Source<'a>, limit: u64) -> Result<Frame<'a>> {
        let source = self.elsewhere.as_deref().unwrap_or(source);
        let len = self.stored_len().min(limit);
        let is_whole = len == self.stored_len() && self.cut.is_none();
        let bytes = match &self.ranges[..] {
            [only] => source.read(only.start, len)?,
            ranges => {
                let mut bytes = buffer(len)?;
                let mut rest = &mut bytes[..];
                for range in ranges {
                    let (now, later) =
                        rest.split_at_mut((range.end - range.start).min(rest.len() as u64) as usize);
                    source.read_into(range.start, now)?;
                    rest = later;
                }
                Cow::Owned(bytes)
            }
        };
        let bytes = match self.ends {
            Some((head, tail)) => Cow::Owned([&head[..], &bytes, if is_whole { tail } else { &[] }].concat()),
            None => bytes,
        };
        Ok(Frame { bytes, coding: self.coding, cut: self.cut })
    }
}

/// The bytes in a row of interleaved samples. With subsampled chroma, those in a row of blocks.
pub(crate) fn row_len(samples: &SampleLayout) -> u64 {
    let bits = match samples.packing {
        Packing::Rows(bits) => bits.into(),
        _ => 8 * samples.sample_type.size() as u64,
    };
    let [across, down] = samples.subsampling.map(u64::from);
    let block_samples = across * down + samples.channels as u64 - 1;
    (u64::from(samples.width).div_ceil(across) * block_samples * bits).div_ceil(8)
}

/// The only frame of a plain file.
#[derive(Debug)]
pub(crate) struct WholeFile;

impl FrameTable for WholeFile {
    fn count(&self) -> usize {
        1
    }

    fn noun(&self) -> &'static str {
        "frame"
    }

    fn locate(&self, source: &Source, _: usize) -> Result<Option<Located>> {
        Located::at(source, 0, source.byte_len(), Coding::default()).map(Some)
    }
}
