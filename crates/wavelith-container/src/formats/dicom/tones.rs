//! Rescales, windows, lookup tables and palettes (PS3.3 C.11.1, C.11.2, C.7.6.3.1.5 and C.7.9.2).

use std::sync::{Arc, OnceLock};

use wavelith_core::{Error, Result, bail, ensure, error};

use super::dataset::DataSet;
use super::elements::{Element, tag};
use super::samples::bits_stored;
use crate::{Lut, Tones, WindowFunction};

const MAX_ENTRIES: usize = 1 << 16;
/// Enough for the longest table, even with a segment for each entry.
const MAX_TABLE_LEN: u32 = 1 << 20;

/// Reads the value of an element.
pub(super) type ReadValue<'r> = &'r dyn Fn(&Element) -> Result<Vec<u8>>;

/// The bytes of a table's element, with the low byte of each word first.
fn table_bytes(element: Option<&Element>, name: &str, read: ReadValue) -> Result<Vec<u8>> {
    let element = element.ok_or_else(|| error!(Corrupt, "its {name} is missing"))?;
    ensure!(element.len <= MAX_TABLE_LEN, Corrupt, "its {name} has {} bytes", element.len);
    let mut bytes = read(element)?;
    if element.has_swapped_pairs() {
        bytes.chunks_exact_mut(2).for_each(<[u8]>::reverse);
    }
    Ok(bytes)
}

/// The numbers of `size` bytes each.
fn numbers(bytes: &[u8], size: usize) -> Vec<u16> {
    bytes.chunks_exact(size).map(|number| crate::fields::unsigned(number, false) as u16).collect()
}

struct Descriptor {
    count: usize,
    first: i32,
    bits: u8,
}

impl Descriptor {
    /// `has_signed_input` gives the sign of the first input where no VR does.
    fn read(element: Option<&Element>, has_signed_input: bool, read: ReadValue) -> Result<Self> {
        let words = numbers(&table_bytes(element, "descriptor", read)?, 2);
        let &[count, first, bits @ 1..=16] = &words[..] else {
            bail!(Corrupt, "its descriptor is not a count, a first input and up to 16 bits")
        };
        let is_signed = match element.and_then(|element| element.vr).as_ref() {
            Some(b"SS") => true,
            Some(b"US") => false,
            _ => has_signed_input,
        };
        Ok(Self {
            count: if count == 0 { MAX_ENTRIES } else { count.into() },
            first: if is_signed { first.cast_signed().into() } else { first.into() },
            bits: bits as u8,
        })
    }

    /// A list of entries, and the bytes of each. Writers store 8 bits in words or in bytes.
    fn entries(&self, bytes: &[u8]) -> Result<(Vec<u16>, usize)> {
        let (len, count) = (bytes.len(), self.count);
        let size = if len >= 2 * count { 2 } else { 1 };
        let fits = size == 2 || len == count || len == count.next_multiple_of(2);
        ensure!(fits, Corrupt, "it has {len} bytes for {count} entries");
        Ok((numbers(&bytes[..count * size], size), size))
    }

    /// The entries count for more than the bits that are stated for them.
    fn lut(&self, entries: &[u16], entry_size: usize) -> Lut {
        let stated = self.bits.min(8 * entry_size as u8);
        let fits = entries.iter().all(|&entry| u32::from(entry) >> stated == 0);
        let bits = if fits { stated } else { 8 * entry_size as u8 };
        Lut { first: self.first, bits, entries: entries.iter().map(|&entry| f32::from(entry)).collect() }
    }
}

/// Calls `read` until it has succeeded once.
fn cached(cell: &OnceLock<Lut>, name: &str, read: impl FnOnce() -> Result<Lut>) -> Result<Lut> {
    if let Some(lut) = cell.get() {
        return Ok(lut.clone());
    }
    let lut = read().map_err(|error| error.context(name))?;
    Ok(cell.get_or_init(|| lut).clone())
}

/// A Modality LUT or VOI LUT, which stays in the file until it is asked for.
#[derive(Debug, Default)]
pub(super) struct StoredLut {
    pub descriptor: Option<Element>,
    pub data: Option<Element>,
    /// Why its sequence could not be walked.
    pub fault: Option<Error>,
    lut: OnceLock<Lut>,
}

impl StoredLut {
    fn read(&self, name: &str, has_signed_input: bool, read: ReadValue) -> Result<Lut> {
        cached(&self.lut, name, || {
            self.fault.clone().map_or(Ok(()), Err)?;
            let descriptor = Descriptor::read(self.descriptor.as_ref(), has_signed_input, read)?;
            let (entries, size) = descriptor.entries(&table_bytes(self.data.as_ref(), "data", read)?)?;
            ensure!(size == 2 || descriptor.bits <= 8, Corrupt, "it holds half of its entries");
            Ok(descriptor.lut(&entries, size))
        })
    }
}

/// Expands the segments of one colour of a palette.
struct Expansion<'d> {
    data: &'d [u16],
    /// The bytes in each number of `data`.
    size: usize,
    entries: Vec<u16>,
    segments: usize,
}

impl Expansion<'_> {
    const DISCRETE: u16 = 0;
    const LINEAR: u16 = 1;
    const INDIRECT: u16 = 2;

    /// Expands the segments from `at` on: as many as an indirect segment has `copied`, or else all.
    fn run(&mut self, mut at: usize, copied: Option<usize>) -> Result<()> {
        let data = self.data;
        for _ in 0..copied.unwrap_or(usize::MAX) {
            let Some(&[kind, len]) = data.get(at..).and_then(<[u16]>::first_chunk) else { break };
            let len = usize::from(len);
            let count = match kind {
                Self::DISCRETE => len,
                Self::LINEAR => 1,
                Self::INDIRECT if copied.is_none() => 4 / self.size,
                _ => bail!(Corrupt, "a segment of type {kind} is out of place"),
            };
            let values =
                data.get(at + 2..at + 2 + count).ok_or_else(|| error!(Corrupt, "a segment is cut off"))?;
            at += 2 + count;
            match kind {
                Self::DISCRETE => self.entries.extend(values),
                Self::LINEAR => self.ramp(values[0], len)?,
                _ => {
                    let append = |offset, &part: &u16| offset << (8 * self.size) | usize::from(part);
                    self.run(values.iter().rev().fold(0, append) / self.size, Some(len))?;
                }
            }
            self.segments += 1;
            let is_bounded = self.entries.len().max(self.segments / 2) <= MAX_ENTRIES;
            ensure!(is_bounded, Corrupt, "its segments give over {MAX_ENTRIES} entries");
        }
        Ok(())
    }

    fn ramp(&mut self, to: u16, len: usize) -> Result<()> {
        let from = self.entries.last().ok_or_else(|| error!(Corrupt, "it starts with a linear segment"))?;
        let (from, rise) = (f64::from(*from), f64::from(to) - f64::from(*from));
        self.entries
            .extend((1..=len).map(|step| (from + rise * step as f64 / len as f64).round_ties_even() as u16));
        Ok(())
    }
}

/// The palette, which stays in the file until it is asked for.
#[derive(Debug, Default)]
pub(super) struct StoredPalette {
    elements: Vec<Element>,
    lut: OnceLock<Lut>,
}

impl StoredPalette {
    pub fn keep(&mut self, element: &Element) {
        let is_part = matches!(
            element.tag,
            tag::PALETTE_DESCRIPTOR | tag::RED_PALETTE..=tag::BLUE_PALETTE | tag::RED_SEGMENTS..=tag::BLUE_SEGMENTS
        );
        if is_part && self.find(element.tag).is_none() {
            self.elements.push(*element);
        }
    }

    fn find(&self, tag: u32) -> Option<&Element> {
        self.elements.iter().find(|element| element.tag == tag)
    }

    /// The entries of red, green or blue, and the bytes of each.
    fn colour(&self, index: u32, descriptor: &Descriptor, read: ReadValue) -> Result<(Vec<u16>, usize)> {
        if self.find(tag::RED_PALETTE).is_some() {
            return descriptor.entries(&table_bytes(self.find(tag::RED_PALETTE + index), "data", read)?);
        }
        let size = usize::from(descriptor.bits.div_ceil(8));
        let data = numbers(&table_bytes(self.find(tag::RED_SEGMENTS + index), "data", read)?, size);
        let mut expansion = Expansion { data: &data, size, entries: Vec::new(), segments: 0 };
        expansion.run(0, None)?;
        let (found, count) = (expansion.entries.len(), descriptor.count);
        ensure!(found >= count, Corrupt, "its segments give {found} of {count} entries");
        expansion.entries.truncate(count);
        Ok((expansion.entries, size))
    }

    fn read(&self, has_signed_input: bool, read: ReadValue) -> Result<Lut> {
        cached(&self.lut, "the palette", || {
            let descriptor = Descriptor::read(self.find(tag::PALETTE_DESCRIPTOR), has_signed_input, read)?;
            let (mut entries, size) = self.colour(0, &descriptor, read)?;
            for index in 1..3 {
                let (more, own_size) = self.colour(index, &descriptor, read)?;
                ensure!(own_size == size, Corrupt, "its colours differ in length");
                entries.extend(more);
            }
            Ok(descriptor.lut(&entries, size))
        })
    }
}

/// What the data set says about the values of one frame, or of all.
#[derive(Clone, Debug, Default)]
pub(super) struct StoredTones {
    pub slope: Option<f64>,
    pub intercept: Option<f64>,
    pub centres: Arc<[f64]>,
    pub widths: Arc<[f64]>,
    function: WindowFunction,
    modality_lut: Option<Arc<StoredLut>>,
    voi_lut: Option<Arc<StoredLut>>,
}

impl StoredTones {
    pub fn keep_function(&mut self, name: &str) {
        self.function = match name.to_ascii_uppercase().as_str() {
            "LINEAR_EXACT" => WindowFunction::LinearExact,
            "SIGMOID" => WindowFunction::Sigmoid,
            _ => WindowFunction::Linear,
        };
    }

    /// An empty sequence states nothing. Nor, as in pydicom, does a VOI LUT that lacks a part.
    pub fn keep_lut(&mut self, sequence: u32, lut: StoredLut) {
        let parts = lut.descriptor.iter().chain(&lut.data).count();
        let (slot, least) =
            if sequence == tag::VOI_LUT { (&mut self.voi_lut, 2) } else { (&mut self.modality_lut, 1) };
        if parts >= least || lut.fault.is_some() {
            *slot = Some(Arc::new(lut));
        }
    }

    pub fn rescale(&self) -> Option<[f64; 2]> {
        self.slope.or(self.intercept).map(|_| [self.slope.unwrap_or(1.0), self.intercept.unwrap_or(0.0)])
    }

    /// Each centre and width. Writers put a width of 0 for a window that they do not know.
    pub fn windows(&self) -> impl Iterator<Item = [f64; 2]> {
        self.centres
            .iter()
            .zip(&*self.widths)
            .map(|(&centre, &width)| [centre, width])
            .filter(|&[_, width]| width > 0.0)
    }

    pub fn read(&self, set: &DataSet, read: ReadValue) -> Result<Tones> {
        let (photometric, is_signed) = (set.text(tag::PHOTOMETRIC), set.is_signed());
        let is_rescaled_signed = match &self.modality_lut {
            Some(_) => false,
            None => is_signed || self.rescale().is_some_and(|pair| pair.iter().any(|&term| term < 0.0)),
        };
        let lut = |stored: &Option<Arc<StoredLut>>, name, has_signed_input| {
            stored.as_ref().map(|lut| lut.read(name, has_signed_input, read)).transpose()
        };
        Ok(Tones {
            rescale: self.rescale(),
            modality_lut: lut(&self.modality_lut, "the Modality LUT", is_signed)?,
            voi_lut: lut(&self.voi_lut, "the VOI LUT", is_rescaled_signed)?,
            window: self.windows().next(),
            window_function: self.function,
            bits_stored: bits_stored(set),
            is_inverted: photometric == Some("MONOCHROME1"),
            palette: (photometric == Some("PALETTE COLOR"))
                .then(|| set.palette.read(is_signed, read))
                .transpose()?,
            is_cmyk: photometric == Some("CMYK"),
            is_lab: false,
        })
    }
}
