//! CZI's zstd1: a header, then Zstandard. The header can say that all low bytes come before all high bytes.

use std::ops::Range;

use wavelith_core::{Codec, Result, bail, ensure, memory};

use super::stream::Stream;
use super::zstd::Zstd;
use super::{Source, join_bytes, within};
use crate::stored::Stored;

/// The samples that are joined at a time.
const RUN: usize = 1 << 17;

/// The source for a frame of `len` bytes, of which `needed` will be read.
pub fn zstd1<'a>(
    stored: &Stored,
    bytes: &'a [u8],
    len: u64,
    needed: Range<u64>,
) -> Result<Box<dyn Source + 'a>> {
    // The header's length comes first. Its only kind of entry is 1, with one byte of flags.
    let (is_split, data) = match bytes {
        [1, data @ ..] => (false, data),
        [3, 1, flags, data @ ..] => (flags & 1 == 1, data),
        [] | [3] | [3, 1] => bail!(Truncated, "the zstd1 header is cut short"),
        _ => bail!(Unsupported, "the zstd1 header is of an unknown kind"),
    };
    if let Ok(Some(held)) = zstd::zstd_safe::get_frame_content_size(data) {
        let fits = held == len || (held < len && !is_split);
        ensure!(fits, Corrupt, "the zstd1 data holds {held} bytes, and its pixels take {len}");
    }
    let mut stream = Stream::new(Codec::Zstd, Zstd::new(data)?, len);
    if !is_split {
        return Ok(Box::new(stream));
    }
    ensure!(
        stored.sample_type.size() == 2 && stored.is_in_place() && !stored.is_planar,
        Corrupt,
        "the zstd1 header says that low and high bytes are apart, and the samples are {}",
        stored.sample_type
    );

    // The buffer grows with the data, and not with what the frame declares.
    let (first, count) = (needed.start / 2, (needed.end - needed.start) / 2);
    let mut low = Vec::new();
    while (low.len() as u64) < count {
        let start = low.len();
        let more = (count - start as u64).min(start.max(8 * RUN) as u64) as usize;
        memory::reserve(&mut low, more)?;
        low.resize(start + more, 0);
        if stream.read(first + start as u64, &mut low[start..]) < more {
            break;
        }
    }
    let high = vec![0; low.len().min(RUN)];
    Ok(Box::new(Split { stream, low, first, half: len / 2, high }))
}

/// Joins low bytes, which are read already, with high bytes as they come.
struct Split<'a> {
    stream: Stream<Zstd<'a>>,
    /// From sample `first` on.
    low: Vec<u8>,
    first: u64,
    /// Where the high bytes start.
    half: u64,
    high: Vec<u8>,
}

impl Source for Split<'_> {
    fn read(&mut self, at: u64, out: &mut [u8]) -> usize {
        let mut filled = 0;
        for out in out.chunks_mut(2 * RUN) {
            let sample = (at + filled as u64) / 2;
            let low = within(&self.low, sample - self.first..sample - self.first + out.len() as u64 / 2);
            let len = self.stream.read(self.half + sample, &mut self.high[..low.len()]);
            filled += 2 * join_bytes(low, &self.high[..len], out);
            if 2 * len < out.len() {
                break;
            }
        }
        filled
    }

    fn finish(&mut self) -> Result<u64> {
        self.stream.finish()
    }
}
