//! The decompressed bytes of a frame, from front to back, and no further than they are needed.

mod czi;
mod deflate;
mod lzw;
mod packbits;
mod rle;
mod stream;
mod window;
mod zstd;

use std::borrow::Cow;
use std::ops::Range;

use wavelith_core::coding::{ByteOrder, Compression};
use wavelith_core::{Codec, Result, memory};

use self::stream::Stream;
use self::window::Window;
use crate::stored::Stored;

/// What this crate reads.
pub const ALL: &[Compression] = &[
    Compression::None,
    Compression::Rle,
    Compression::PackBits,
    Compression::Lzw,
    Compression::Deflate,
    Compression::BareDeflate,
    Compression::Zstd,
    Compression::CziZstd1,
];

/// The public name of one of [`ALL`].
pub fn codec(compression: Compression) -> Codec {
    match compression {
        Compression::Rle => Codec::Rle,
        Compression::PackBits => Codec::PackBits,
        Compression::Lzw => Codec::Lzw,
        Compression::Deflate | Compression::BareDeflate => Codec::Deflate,
        Compression::Zstd | Compression::CziZstd1 => Codec::Zstd,
        _ => Codec::Uncompressed,
    }
}

/// The most bytes that one coded byte can stand for.
pub fn greatest_ratio(compression: Compression) -> u64 {
    match codec(compression) {
        // A run of 128 in two bytes.
        Codec::Rle | Codec::PackBits => 64,
        // A string of under 4096 in 12 bits.
        Codec::Lzw => 2731,
        // A match of 258 in two bits.
        Codec::Deflate => 1032,
        // A block of 128 KiB in four bytes.
        Codec::Zstd => 32768,
        _ => 1,
    }
}

/// The coded bytes, with reversed bits and swapped pairs put back.
pub fn in_order<'a>(stored: &Stored, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    let is_swapped = stored.byte_order == ByteOrder::SwappedPairs;
    if !is_swapped && !stored.has_reversed_bits {
        return Ok(bytes.into());
    }
    let mut ordered = Vec::new();
    memory::reserve(&mut ordered, bytes.len())?;
    if is_swapped {
        ordered.extend(bytes.as_chunks().0.iter().flat_map(|&[first, second]| [second, first]));
    } else {
        ordered.extend_from_slice(bytes);
    }
    if stored.has_reversed_bits {
        ordered.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
    }
    Ok(ordered.into())
}

/// Decompressed bytes. A fault ends them early, and is kept for [`Source::finish`].
pub trait Source {
    /// Fills `out` from offset `at`, which is not before the end of the last read and lies in one plane with
    /// it all. Returns how many bytes are valid.
    fn read(&mut self, at: u64, out: &mut [u8]) -> usize;

    /// The first fault. If all bytes were read, the end of the data and its checksum count too, and the
    /// result is how many more bytes it holds.
    fn finish(&mut self) -> Result<u64>;
}

/// The bytes of a frame's samples.
pub enum Reader<'a> {
    Uncompressed(&'a [u8]),
    Compressed(Window<'a>),
}

impl<'a> Reader<'a> {
    /// `needed` are the bytes that will be read of the first plane.
    pub fn new(stored: &Stored, bytes: &'a [u8], needed: Range<u64>) -> Result<Self> {
        let (codec, len) = (codec(stored.compression), stored.byte_len().unwrap_or(u64::MAX));
        let source: Box<dyn Source> = match stored.compression {
            Compression::Rle => Box::new(rle::Rle::new(stored, bytes)?),
            Compression::PackBits => Box::new(Stream::new(codec, packbits::PackBits::new(bytes), len)),
            Compression::Lzw => Box::new(Stream::new(codec, lzw::Lzw::new(bytes), len)),
            Compression::Deflate => Box::new(Stream::new(codec, deflate::Deflate::zlib(bytes), len)),
            Compression::BareDeflate => Box::new(Stream::new(codec, deflate::Deflate::bare(bytes), len)),
            Compression::Zstd => Box::new(Stream::new(codec, zstd::Zstd::new(bytes)?, len)),
            Compression::CziZstd1 => czi::zstd1(stored, bytes, len, needed)?,
            _ => return Ok(Self::Uncompressed(bytes)),
        };
        Ok(Self::Compressed(Window::new(source)))
    }

    /// As much of `range` as there is. Ranges must not move back, and nothing from `limit` on is read ahead.
    pub fn get(&mut self, range: Range<u64>, limit: u64) -> Result<&[u8]> {
        match self {
            Self::Uncompressed(bytes) => Ok(within(bytes, range)),
            Self::Compressed(window) => window.get(range, limit),
        }
    }

    /// See [`Source::finish`]. Planning has checked the length of an uncompressed frame.
    pub fn finish(self) -> Result<u64> {
        match self {
            Self::Uncompressed(_) => Ok(0),
            Self::Compressed(mut window) => window.source().finish(),
        }
    }
}

/// The part of `range` that `bytes` has.
fn within(bytes: &[u8], range: Range<u64>) -> &[u8] {
    let [start, end] = [range.start, range.end].map(|at| at.min(bytes.len() as u64) as usize);
    &bytes[start..end]
}

/// Makes little-endian samples from their low and their high bytes, and returns how many.
fn join_bytes(low: &[u8], high: &[u8], out: &mut [u8]) -> usize {
    let samples = out.as_chunks_mut().0.iter_mut().zip(low).zip(high);
    let count = samples.len();
    samples
        .for_each(|((sample, &low), &high)| *sample = (u16::from(high) << 8 | u16::from(low)).to_le_bytes());
    count
}
