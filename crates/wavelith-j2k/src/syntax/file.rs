//! The bytes that parsers step through: all in memory, or read a little at a time.

use std::ops::Range;

use wavelith_core::stored::Stored;
use wavelith_core::{Error, ErrorKind, Result};

use super::markers::marker_at;

/// What a [`Cursor`] reads after a jump. Most headers of tile-parts and of packets are shorter.
const FIRST_READ: usize = 128;
/// It reads more each time that it goes straight on, up to this.
const LONGEST_READ: usize = 32 << 10;
/// A jump of up to this many bytes counts as going straight on.
const SHORT_JUMP: usize = 256;

/// Bytes that are taken from the front.
pub trait Bytes {
    fn next(&mut self) -> Option<u8>;

    /// The next eight as a big-endian number, if they are there and looking costs nothing.
    fn peek(&self) -> Option<u64> {
        None
    }

    /// Takes some of those that [`Self::peek`] has shown.
    fn advance(&mut self, _len: usize) {}
}

impl Bytes for &[u8] {
    #[inline(always)]
    fn next(&mut self) -> Option<u8> {
        self.split_off_first().copied()
    }

    #[inline(always)]
    fn peek(&self) -> Option<u64> {
        self.first_chunk().copied().map(u64::from_be_bytes)
    }

    #[inline(always)]
    fn advance(&mut self, len: usize) {
        *self = &self[len..];
    }
}

/// Bytes that may each cost a read.
struct OneByOne<I>(I);

impl<I: Iterator<Item = u8>> Bytes for OneByOne<I> {
    #[inline(always)]
    fn next(&mut self) -> Option<u8> {
        self.0.next()
    }
}

/// A JP2 file or a bare codestream.
pub trait File {
    fn byte_len(&self) -> usize;

    /// The bytes from `start` on: at least `len` of them, unless the file ends first.
    fn at(&mut self, start: usize, len: usize) -> &[u8];

    /// The bytes of a range that lies in the file.
    fn each(&mut self, range: Range<usize>) -> impl Bytes;

    /// The two bytes at `start`, if they lie before `end`.
    #[inline]
    fn marker(&mut self, start: usize, end: usize) -> Option<u16> {
        if start + 2 <= end { marker_at(self.at(start, 2), 0) } else { None }
    }

    /// Parses the start of a range, with more and more of it for as long as `parse` finds it truncated.
    fn parse<T>(&mut self, range: Range<usize>, mut parse: impl FnMut(&[u8]) -> Result<T>) -> Result<T> {
        let mut len = 1;
        loop {
            let bytes = self.at(range.start, len);
            let is_all = bytes.len() < len || bytes.len() >= range.len();
            match parse(&bytes[..bytes.len().min(range.len())]) {
                Err(error) if error.kind() == ErrorKind::Truncated && !is_all => len = 4 * bytes.len(),
                parsed => return parsed,
            }
        }
    }

    /// How many zeros a range ends with.
    fn trailing_zeros(&mut self, range: Range<usize>) -> usize {
        let mut end = range.end;
        while end > range.start {
            let start = end.saturating_sub(LONGEST_READ).max(range.start);
            let Some(bytes) = self.at(start, end - start).get(..end - start) else { break };
            end -= bytes.iter().rev().take_while(|&&byte| byte == 0).count();
            if end > start {
                break;
            }
        }
        range.end - end
    }
}

impl File for &[u8] {
    fn byte_len(&self) -> usize {
        self.len()
    }

    #[inline]
    fn at(&mut self, start: usize, _: usize) -> &[u8] {
        self.get(start..).unwrap_or_default()
    }

    #[inline]
    fn each(&mut self, range: Range<usize>) -> impl Bytes {
        &self[range]
    }
}

/// Reads headers of a stored frame, and jumps over what lies between them.
///
/// After a read has failed, the file seems to end wherever one looks. So nothing that was parsed counts until
/// [`Cursor::finish`] has passed.
pub struct Cursor<'s> {
    frame: &'s dyn Stored,
    /// Where `buffer` starts in the frame.
    start: usize,
    buffer: Vec<u8>,
    failure: Option<Error>,
}

impl<'s> Cursor<'s> {
    pub fn new(frame: &'s dyn Stored) -> Self {
        Self { frame, start: 0, buffer: Vec::new(), failure: None }
    }

    /// Fails if a read has.
    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    #[cold]
    fn load(&mut self, start: usize, len: usize) {
        let goes_on = (self.start..=self.start + self.buffer.len() + SHORT_JUMP).contains(&start);
        let usual =
            if goes_on { (4 * self.buffer.len()).clamp(FIRST_READ, LONGEST_READ) } else { FIRST_READ };
        self.start = start;
        self.buffer.clear();
        if self.failure.is_none() {
            match self.frame.read(start..start.saturating_add(len.max(usual))) {
                Ok(bytes) => self.buffer = bytes.into_owned(),
                Err(error) => self.failure = Some(error),
            }
        }
    }
}

impl File for Cursor<'_> {
    fn byte_len(&self) -> usize {
        self.frame.byte_len()
    }

    #[inline]
    fn at(&mut self, start: usize, len: usize) -> &[u8] {
        if start < self.start || start.saturating_add(len) > self.start + self.buffer.len() {
            self.load(start, len);
        }
        &self.buffer[start - self.start..]
    }

    #[inline]
    fn each(&mut self, range: Range<usize>) -> impl Bytes {
        OneByOne(range.map_while(|at| self.at(at, 1).first().copied()))
    }
}
