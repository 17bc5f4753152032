//! A large frame that stays in its file, and the parts of it that one request reads.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use crate::{Result, memory};

/// Ranges this close are read as one, since a read costs about as much as copying so many bytes.
const MAX_GAP: usize = 2 << 10;
/// What one thread reads of a large excerpt at a time.
const SHARE_LEN: usize = 2 << 20;

/// The coded bytes of a frame, which are read as they are needed. Offsets count from its start.
pub trait Stored: Sync {
    /// How many there are.
    fn byte_len(&self) -> usize;

    /// Fills `out` from `offset`. The range lies within the frame.
    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()>;

    /// Announces reads, so that a remote file can fetch them together.
    fn prefetch(&self, _ranges: &[Range<usize>]) -> Result<()> {
        Ok(())
    }

    /// As much of a range as the frame holds.
    fn read(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        let end = range.end.min(self.byte_len());
        let mut bytes = memory::zeroed(end.saturating_sub(range.start))?;
        self.read_at(range.start.min(end), &mut bytes)?;
        Ok(bytes.into())
    }
}

impl Stored for &[u8] {
    fn byte_len(&self) -> usize {
        self.len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(&self[offset..][..out.len()]);
        Ok(())
    }

    fn read(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        Ok(self.get(range.start..range.end.min(self.len())).unwrap_or_default().into())
    }
}

/// Some ranges of a frame, and their places in a buffer that holds only them.
#[derive(Clone, Debug)]
pub struct Excerpt {
    /// Ascending, and apart from each other.
    ranges: Vec<Range<usize>>,
    /// Where each starts in the buffer, and then the buffer's length.
    places: Vec<usize>,
}

impl Excerpt {
    /// The ranges may be in any order, and may overlap.
    pub fn new(mut ranges: Vec<Range<usize>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let is_near = next.start <= last.end.saturating_add(MAX_GAP);
            if is_near {
                last.end = last.end.max(next.end);
            }
            is_near
        });
        let mut places = vec![0];
        ranges.iter().for_each(|range| places.push(places[places.len() - 1] + range.len()));
        Self { ranges, places }
    }

    /// Where the buffer holds a range that was asked for.
    pub fn place(&self, range: Range<usize>) -> Range<usize> {
        if range.is_empty() {
            return 0..0;
        }
        let index = self.ranges.partition_point(|held| held.end <= range.start);
        let start = self.places[index] + range.start - self.ranges[index].start;
        start..start + range.len()
    }

    /// Reads the buffer.
    pub fn read(&self, frame: &dyn Stored) -> Result<Vec<u8>> {
        let mut bytes = memory::zeroed(self.places[self.ranges.len()])?;
        frame.prefetch(&self.ranges)?;
        let read_share = |(index, share): (usize, &mut [u8])| self.read_from(index * SHARE_LEN, share, frame);
        if bytes.len() <= SHARE_LEN {
            self.read_from(0, &mut bytes, frame)?;
        } else {
            bytes.par_chunks_mut(SHARE_LEN).enumerate().try_for_each(read_share)?;
        }
        Ok(bytes)
    }

    /// Fills `out`, which is the part of the buffer from `place` on.
    fn read_from(&self, mut place: usize, mut out: &mut [u8], frame: &dyn Stored) -> Result<()> {
        let mut index = self.places.partition_point(|&start| start <= place) - 1;
        while !out.is_empty() {
            let (now, later) = out.split_at_mut(out.len().min(self.places[index + 1] - place));
            frame.read_at(self.ranges[index].start + place - self.places[index], now)?;
            place += now.len();
            index += 1;
            out = later;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_each_range_and_leaves_out_wide_gaps() {
        let frame: Vec<u8> = (0..6_000_000u32).map(|at| (at % 251) as u8).collect();
        let ranges =
            vec![1_000_000..5_500_000, 10..20, 15..18, 100..200, 50_000..50_000, 5_999_999..6_000_000];
        let excerpt = Excerpt::new(ranges.clone());
        let bytes = excerpt.read(&&frame[..]).unwrap();
        assert_eq!(bytes.len(), 190 + 4_500_000 + 1);
        assert!(ranges.into_iter().all(|range| bytes[excerpt.place(range.clone())] == frame[range]));
    }
}
