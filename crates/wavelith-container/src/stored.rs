//! A frame that has been found in its source, to be read whole or a range at a time.

use std::ops::Range;
use std::sync::OnceLock;

use wavelith_core::Result;
use wavelith_core::coding::Frame;
use wavelith_core::stored::Stored;

use crate::Source;
use crate::frames::Located;
use crate::source::Job;

/// A frame of an open file. Nothing of it has been read.
#[derive(Debug)]
pub struct StoredFrame<'s, 'a> {
    source: &'s Source<'a>,
    located: Located,
    /// Where each of its ranges ends in the frame.
    ends: OnceLock<Vec<u64>>,
    /// Several threads may read it.
    job: Job,
}

impl<'s, 'a> StoredFrame<'s, 'a> {
    pub(crate) fn new(source: &'s Source<'a>, located: Located) -> Self {
        Self { source, located, ends: OnceLock::new(), job: Job::current() }
    }

    /// Makes a reduction of bare samples start at this row. It comes before [`keep_rows`](Self::keep_rows).
    pub fn skip_rows(&mut self, rows: u32) {
        self.located.skip_rows(rows);
    }

    /// Keeps as little as holds these rows. Returns the number of the row that is first now.
    pub fn keep_rows(&mut self, rows: Range<u32>) -> u32 {
        self.ends.take();
        self.located.keep_rows(rows)
    }

    /// Reads all of it.
    pub fn read_whole(self) -> Result<Frame<'a>> {
        self.located.read(self.source, u64::MAX)
    }

    /// What [`read_whole`](Self::read_whole) gives, without the bytes. `None` if reading it as [`Stored`]
    /// is no use: the source lends its bytes, or does not hold a whole codestream.
    pub fn description(&self) -> Option<Frame<'static>> {
        let Located { ends, coding, cut, .. } = &self.located;
        let describe = || Frame { bytes: Default::default(), coding: coding.clone(), cut: cut.clone() };
        (ends.is_none() && !self.holder().is_borrowed()).then(describe)
    }

    /// The source that its ranges lie in.
    fn holder(&self) -> &Source<'a> {
        self.located.elsewhere.as_deref().unwrap_or(self.source)
    }

    /// Where the source holds a range of the frame.
    fn in_source(&self, wanted: Range<usize>) -> impl Iterator<Item = Range<u64>> {
        let ranges = &self.located.ranges;
        let ends = self.ends.get_or_init(|| {
            let mut end = 0;
            let add = |range: &Range<u64>| {
                end += range.end - range.start;
                end
            };
            ranges.iter().map(add).collect()
        });
        let (mut next, last) = (wanted.start as u64, wanted.end as u64);
        let first = ends.partition_point(|&end| end <= next);
        ranges[first..].iter().zip(&ends[first..]).map_while(move |(range, &end)| {
            let start = std::mem::replace(&mut next, end);
            (start < last).then(|| range.end - (end - start)..range.end - end.saturating_sub(last))
        })
    }
}

impl Stored for StoredFrame<'_, '_> {
    fn byte_len(&self) -> usize {
        self.ends.get().and_then(|ends| ends.last().copied()).unwrap_or_else(|| self.located.stored_len())
            as usize
    }

    fn read_at(&self, offset: usize, mut out: &mut [u8]) -> Result<()> {
        for range in self.in_source(offset..offset + out.len()) {
            let (now, later) = out.split_at_mut((range.end - range.start) as usize);
            self.job.enter(|| self.holder().read_into(range.start, now))?;
            out = later;
        }
        Ok(())
    }

    fn prefetch(&self, ranges: &[Range<usize>]) -> Result<()> {
        self.holder().announce(ranges.iter().flat_map(|range| self.in_source(range.clone())))
    }
}
