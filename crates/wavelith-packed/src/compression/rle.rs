//! DICOM's RLE (PS3.5, annex G): a PackBits segment for each byte of each channel, the highest byte first.

use wavelith_core::{Codec, Result, ensure, error};

use super::packbits::PackBits;
use super::stream::Stream;
use super::{Source, join_bytes, within};
use crate::stored::Stored;

/// The header is a count and 15 offsets.
const HEADER_LEN: usize = 64;
/// The samples that are joined at a time, so that their bytes stay in the first-level cache.
const RUN: usize = 8192;

/// Gives the channels one after another, with little-endian samples.
pub struct Rle<'a> {
    segments: Vec<Stream<PackBits<'a>>>,
    /// Bytes in a sample.
    size: usize,
    /// Samples in a channel.
    pixels: u64,
    runs: Vec<u8>,
}

impl<'a> Rle<'a> {
    pub fn new(stored: &Stored, bytes: &'a [u8]) -> Result<Self> {
        let header =
            bytes.get(..HEADER_LEN).ok_or_else(|| error!(Truncated, "the RLE header is cut short"))?;
        let field = |index: usize| u64::from(u32::from_le_bytes(header.as_chunks().0[index]));
        let (channels, sample) = (stored.channels, stored.sample_type);
        let (size, count) = (sample.size(), field(0));
        let needed = channels * size;
        ensure!(
            count == needed as u64 && count < 16,
            Corrupt,
            "the RLE header lists {count} segments of at most 15, and {channels} channel(s) of {sample} need {needed}"
        );
        let edges: Vec<u64> = (1..=needed).map(field).chain([u64::MAX]).collect();
        ensure!(
            edges[0] >= HEADER_LEN as u64 && edges.is_sorted(),
            Corrupt,
            "the offsets of the RLE segments are out of order"
        );
        let pixels = u64::from(stored.width) * u64::from(stored.height);
        let segment = |edges: &[u64]| PackBits::new(within(bytes, edges[0]..edges[1]));
        let segments =
            edges.windows(2).map(|edges| Stream::new(Codec::Rle, segment(edges), pixels)).collect();
        Ok(Self { segments, size, pixels, runs: vec![0; if size > 1 { size * RUN } else { 0 }] })
    }
}

impl Source for Rle<'_> {
    fn read(&mut self, at: u64, out: &mut [u8]) -> usize {
        let (size, sample) = (self.size, at / self.size as u64);
        let segments = &mut self.segments[(sample / self.pixels) as usize * size..][..size];
        let first = sample % self.pixels;
        if size == 1 {
            return segments[0].read(first, out);
        }
        let mut filled = 0;
        for out in out.chunks_mut(RUN * size) {
            let (at, wanted) = (first + filled as u64, out.len() / size);
            let runs = self.runs.as_chunks_mut::<RUN>().0;
            let lens = segments.iter_mut().zip(&mut *runs).map(|(from, to)| from.read(at, &mut to[..wanted]));
            let len = lens.min().unwrap_or(0);
            if let [high, low] = &*runs {
                join_bytes(&low[..len], high, out);
            } else {
                for (byte, run) in runs.iter().rev().enumerate() {
                    out.chunks_exact_mut(size).zip(&run[..len]).for_each(|(to, &from)| to[byte] = from);
                }
            }
            filled += len;
            if len < wanted {
                break;
            }
        }
        filled * size
    }

    fn finish(&mut self) -> Result<u64> {
        let mut numbered = self.segments.iter_mut().zip(1..);
        numbered.try_fold(0, |most: u64, (segment, number)| {
            let surplus =
                segment.finish().map_err(|fault| fault.context(format_args!("segment {number}")))?;
            Ok(most.max(surplus))
        })
    }
}
