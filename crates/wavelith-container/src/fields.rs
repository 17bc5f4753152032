//! Reading the small fields of headers, one after another.

use std::borrow::Cow;

use wavelith_core::Result;

use crate::Source;

/// One page: a read of less costs as much, and walking over tiles should not read them.
pub(crate) const BUFFER_LEN: u64 = 4096;

/// A position in a [`Source`], with a buffer.
pub(crate) struct Fields<'s, 'a> {
    source: &'s Source<'a>,
    pub position: u64,
    buffer: Cow<'a, [u8]>,
    buffer_start: u64,
}

impl<'s, 'a> Fields<'s, 'a> {
    pub fn new(source: &'s Source<'a>, position: u64) -> Self {
        Self { source, position, buffer: Cow::Borrowed(&[]), buffer_start: 0 }
    }

    /// Bytes from the position to the end of the source.
    pub fn remaining(&self) -> u64 {
        self.source.byte_len().saturating_sub(self.position)
    }

    /// The next `len` bytes, without moving on.
    pub fn peek(&mut self, len: usize) -> Result<&[u8]> {
        self.source.check(self.position, len as u64)?;
        let buffered = self.buffer_start..=self.buffer_start + self.buffer.len() as u64;
        if !buffered.contains(&self.position) || !buffered.contains(&(self.position + len as u64)) {
            self.buffer = self.source.read_up_to(self.position, BUFFER_LEN.max(len as u64))?;
            self.buffer_start = self.position;
        }
        Ok(&self.buffer[(self.position - self.buffer_start) as usize..][..len])
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.peek(N)?);
        self.position += N as u64;
        Ok(bytes)
    }

    /// Moves on. Passing the end is noticed by the next read.
    pub fn skip(&mut self, len: u64) {
        self.position = self.position.saturating_add(len);
    }

    pub fn u32_le(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn i32_le(&mut self) -> Result<i32> {
        self.array().map(i32::from_le_bytes)
    }

    pub fn u64_le(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

/// An unsigned integer of up to eight bytes.
pub(crate) fn unsigned(bytes: &[u8], big_endian: bool) -> u64 {
    let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
    if big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) }
}

/// Text without its padding. Bytes that are not UTF-8 become U+FFFD.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_matches(['\0', ' ']).to_owned()
}

/// A finite number written in decimal.
pub(crate) fn decimal(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite())
}

/// A length written in decimal. Writers put 0 for one that they do not know.
pub(crate) fn length(text: &str) -> Option<f64> {
    decimal(text).filter(|&length| length > 0.0)
}

/// The micrometres in a unit of length, as microscopes' programs name it.
pub(crate) fn microns_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "m" => 1e6,
        "cm" => 1e4,
        "mm" => 1e3,
        "µm" | "μm" | "um" | "micron" | "microns" | r"\u00B5m" => 1.0,
        "nm" => 1e-3,
        "Å" => 1e-4,
        "pm" => 1e-6,
        _ => return None,
    })
}

/// The size of a pixel and the distance of slices, from micrometres to millimetres.
pub(crate) fn spacing(pixel: Option<[f64; 2]>, slices: Option<f64>) -> Option<Vec<f64>> {
    Some(pixel?.into_iter().chain(slices).map(|microns| microns / 1e3).collect())
}
