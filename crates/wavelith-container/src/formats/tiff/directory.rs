//! The image file directories of TIFF 6.0 and BigTIFF. Values stay in the file until asked for.

use wavelith_core::{Result, bail, ensure};

use crate::Source;
use crate::fields::{text, unsigned};

/// Tags are distinct 16-bit numbers, but no writer comes near this.
const MAX_ENTRIES: u64 = 4096;
/// Longer descriptions and profiles are left out.
const MAX_BLOB_LEN: u64 = 64 << 20;

/// The byte order, and the size of an offset: 4, or 8 in BigTIFF.
#[derive(Clone, Copy, Debug)]
pub(super) struct Encoding {
    big_endian: bool,
    offset_len: usize,
}

impl Encoding {
    pub fn of(head: &[u8]) -> Option<Self> {
        let (big_endian, offset_len) = match head.get(..4)? {
            b"II*\0" => (false, 4),
            b"MM\0*" => (true, 4),
            b"II+\0" => (false, 8),
            b"MM\0+" => (true, 8),
            _ => return None,
        };
        Some(Self { big_endian, offset_len })
    }

    /// The offset of the first directory.
    pub fn first_directory(self, source: &Source) -> Result<u64> {
        Ok(self.number(&source.read(self.offset_len as u64, self.offset_len as u64)?))
    }

    fn number(self, bytes: &[u8]) -> u64 {
        unsigned(bytes, self.big_endian)
    }
}

/// The values of one tag.
#[derive(Clone, Copy, Debug)]
pub(super) struct Values {
    pub count: u64,
    /// Bytes in each.
    size: u64,
    offset: u64,
    /// The values themselves, if they fit in the directory entry.
    inline: Option<[u8; 8]>,
    big_endian: bool,
}

impl Values {
    /// One value, as an unsigned integer.
    pub fn get(&self, source: &Source, index: u64) -> Result<u64> {
        ensure!(index < self.count, Corrupt, "a TIFF tag has {} values where more are needed", self.count);
        let (mut value, start) = ([0; 8], index.saturating_mul(self.size));
        let value = &mut value[..self.size as usize];
        match self.inline {
            Some(inline) => value.copy_from_slice(&inline[start as usize..][..self.size as usize]),
            None => source.read_into(self.offset.saturating_add(start), value)?,
        }
        Ok(unsigned(value, self.big_endian))
    }

    /// Every value, as an unsigned integer, from one read. The caller bounds their number.
    pub fn all(&self, source: &Source) -> Result<impl Iterator<Item = u64>> {
        let bytes = source.read(self.offset, self.count.saturating_mul(self.size))?.into_owned();
        let (size, big_endian) = (self.size as usize, self.big_endian);
        Ok((0..self.count as usize).map(move |index| unsigned(&bytes[index * size..][..size], big_endian)))
    }

    /// The first value, as a RATIONAL.
    pub fn ratio(&self, source: &Source) -> Option<f64> {
        let halves = Self { count: 2, size: 4, ..*self };
        let half = |index| halves.get(source, index).ok().filter(|&value| value > 0);
        (self.size == 8).then_some(half(0)? as f64 / half(1)? as f64)
    }

    pub fn bytes(&self, source: &Source) -> Option<Vec<u8>> {
        let len = Some(self.count.saturating_mul(self.size)).filter(|&len| len <= MAX_BLOB_LEN)?;
        Some(source.read(self.offset, len).ok()?.into_owned())
    }

    pub fn text(&self, source: &Source) -> Option<String> {
        self.bytes(source).map(|bytes| text(&bytes))
    }
}

pub(super) struct Directory {
    entries: Vec<(u16, Values)>,
    /// The offset of the next directory, or 0.
    pub next: u64,
}

impl Directory {
    pub fn read(source: &Source, encoding: Encoding, offset: u64) -> Result<Self> {
        let word = encoding.offset_len;
        let (count_len, entry_len) = (if word == 8 { 8 } else { 2 }, 4 + 2 * word);
        let count = encoding.number(&source.read(offset, count_len)?);
        ensure!(count <= MAX_ENTRIES, LimitExceeded, "it has {count} tags, over the limit of {MAX_ENTRIES}");
        let table = source.read(offset + count_len, count * entry_len as u64 + word as u64)?;
        let (entries, next) = table.split_at(table.len() - word);
        let entry = |(index, entry): (usize, &[u8])| {
            let size = value_size(encoding.number(&entry[2..4]))?;
            let (count, field) = (encoding.number(&entry[4..4 + word]), &entry[4 + word..]);
            let mut values = Values {
                count,
                size,
                offset: encoding.number(field),
                inline: None,
                big_endian: encoding.big_endian,
            };
            if count.saturating_mul(size) <= word as u64 {
                values.offset = offset + count_len + (index * entry_len + 4 + word) as u64;
                values.inline.insert([0; 8])[..word].copy_from_slice(field);
            }
            Some((encoding.number(&entry[..2]) as u16, values))
        };
        let entries = entries.chunks_exact(entry_len).enumerate().filter_map(entry).collect();
        Ok(Self { entries, next: encoding.number(next) })
    }

    pub fn find(&self, tag: u16) -> Option<Values> {
        self.entries.iter().find(|(found, values)| *found == tag && values.count > 0).map(|entry| entry.1)
    }

    /// The first value of a tag, if the tag is there.
    pub fn number(&self, source: &Source, tag: u16) -> Result<Option<u32>> {
        let Some(values) = self.find(tag) else { return Ok(None) };
        match u32::try_from(values.get(source, 0)?) {
            Ok(value) => Ok(Some(value)),
            Err(_) => bail!(LimitExceeded, "the value of TIFF tag {tag} does not fit in 32 bits"),
        }
    }
}

/// Bytes in a value of a field type (TIFF 6.0 section 2). Readers skip the types they do not know.
fn value_size(field_type: u64) -> Option<u64> {
    match field_type {
        1 | 2 | 6 | 7 => Some(1),
        3 | 8 => Some(2),
        4 | 9 | 11 | 13 => Some(4),
        5 | 10 | 12 | 16..=18 => Some(8),
        _ => None,
    }
}
