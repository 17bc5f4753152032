//! The image file directories of TIFF 6.0 and BigTIFF. Values stay in the file until asked for.

use wavelith_core::{Result, bail, ensure};

use crate::Source;
use crate::fields::{text, unsigned};

/// Tags are distinct 16-bit numbers, but no writer comes near this.
const MAX_ENTRIES: u64 = 4096;
/// Longer descriptions and profiles are left out.
pub(super) const MAX_BLOB_LEN: u64 = 64 << 20;

/// The byte order, and the size of an offset: 4, or 8 in BigTIFF.
#[derive(Clone, Copy, Debug)]
pub(super) struct Encoding {
    big_endian: bool,
    offset_len: usize,
    /// Whether offsets of 4 bytes have 4 higher ones elsewhere, as in an NDPI file over 4 GiB.
    has_high_words: bool,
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
        Some(Self { big_endian, offset_len, has_high_words: false })
    }

    /// The same with high words, if it can have them.
    pub fn with_high_words(self) -> Option<Self> {
        (self.offset_len == 4 && !self.big_endian).then_some(Self { has_high_words: true, ..self })
    }

    /// The size of a directory's offset.
    fn link_len(self) -> usize {
        if self.has_high_words { 8 } else { self.offset_len }
    }

    /// The offset of the first directory.
    pub fn first_directory(self, source: &Source) -> Result<u64> {
        Ok(self.number(&source.read(self.offset_len as u64, self.link_len() as u64)?))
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

    /// The first value, as a RATIONAL.
    pub fn ratio(&self, source: &Source) -> Option<f64> {
        let halves = Self { count: 2, size: 4, ..*self };
        let half = |index| halves.get(source, index).ok().filter(|&value| value > 0);
        (self.size == 8).then_some(half(0)? as f64 / half(1)? as f64)
    }

    /// The first `count` values, as unsigned integers.
    pub fn first(&self, source: &Source, count: u64) -> Result<Vec<u64>> {
        ensure!(count <= self.count, Corrupt, "a TIFF tag has {} values where more are needed", self.count);
        let bytes = Self { count, ..*self }.read(source)?;
        Ok(bytes.chunks_exact(self.size as usize).map(|value| unsigned(value, self.big_endian)).collect())
    }

    pub fn byte_len(&self) -> u64 {
        self.count.saturating_mul(self.size)
    }

    pub fn read(&self, source: &Source) -> Result<Vec<u8>> {
        match self.inline {
            Some(inline) => Ok(inline[..self.byte_len() as usize].to_vec()),
            None => Ok(source.read(self.offset, self.byte_len())?.into_owned()),
        }
    }

    /// `None` if they are too long or cannot be read.
    pub fn bytes(&self, source: &Source) -> Option<Vec<u8>> {
        (self.byte_len() <= MAX_BLOB_LEN).then(|| self.read(source).ok())?
    }

    pub fn text(&self, source: &Source) -> Option<String> {
        self.bytes(source).map(|bytes| text(&bytes))
    }

    pub fn start_of_text(&self, source: &Source, len: u64) -> String {
        Self { count: self.count.min(len), ..*self }.text(source).unwrap_or_default()
    }
}

pub(super) struct Directory {
    entries: Vec<(u16, Values)>,
    /// The offset of the next directory, or 0.
    pub next: u64,
    big_endian: bool,
}

impl Directory {
    pub fn read(source: &Source, encoding: Encoding, offset: u64) -> Result<Self> {
        let word = encoding.offset_len;
        let (count_len, entry_len) = (if word == 8 { 8 } else { 2 }, 4 + 2 * word);
        let count = encoding.number(&source.read(offset, count_len)?);
        ensure!(count <= MAX_ENTRIES, LimitExceeded, "it has {count} tags, over the limit of {MAX_ENTRIES}");
        let entries_len = count as usize * entry_len;
        let high_words_len = if encoding.has_high_words { 4 * count as usize } else { 0 };
        let table =
            source.read(offset + count_len, (entries_len + encoding.link_len() + high_words_len) as u64)?;
        let (entries, rest) = table.split_at(entries_len);
        let (next, high_words) = rest.split_at(encoding.link_len());
        let entry = |(index, entry): (usize, &[u8])| {
            let size = value_size(encoding.number(&entry[2..4]))?;
            let (count, field) = (encoding.number(&entry[4..4 + word]), &entry[4 + word..]);
            let high_word = high_words.get(4 * index..4 * index + 4).unwrap_or_default();
            let offset = encoding.number(field) | encoding.number(high_word) << 32;
            let mut values = Values { count, size, offset, inline: None, big_endian: encoding.big_endian };
            if count.saturating_mul(size) <= word as u64 {
                let inline = values.inline.insert([0; 8]);
                inline[..word].copy_from_slice(field);
                if (count, size, high_word.len()) == (1, 4, 4) {
                    inline[4..].copy_from_slice(high_word);
                    values.size = 8;
                }
            }
            Some((encoding.number(&entry[..2]) as u16, values))
        };
        let entries = entries.chunks_exact(entry_len).enumerate().filter_map(entry).collect();
        Ok(Self { entries, next: encoding.number(next), big_endian: encoding.big_endian })
    }

    pub fn is_big_endian(&self) -> bool {
        self.big_endian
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
