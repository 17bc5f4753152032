//! One DICOM file, and its frames in whichever way they are stored.

use std::ops::Range;
use std::sync::OnceLock;

use wavelith_core::coding::{Compression, SampleLayout};
use wavelith_core::{Error, ErrorKind, Result, ensure, error};

use super::dataset::{DataSet, MAX_FRAMES};
use super::elements::{Element, UNDEFINED_LENGTH, tag};
use super::fragments::Fragments;
use super::header::{Header, Inflated, inflate};
use super::samples::{self, Native};
use crate::frames::{FrameTable, Located};
use crate::{Metadata, Source, Tones, Wanted};

const ITEM_TAG: &[u8] = b"\xFE\xFF\x00\xE0";
/// The most bytes that Deflate makes of one.
const MAX_DEFLATE_RATIO: u64 = 1032;

#[derive(Debug)]
enum Storage {
    Native(Native),
    Fragments(Fragments),
    /// The frames cannot be read, though the file can be described.
    Refused(Error),
}

#[derive(Debug)]
pub(super) struct Instance {
    header: Header,
    /// Number of Frames.
    pub stated_frames: usize,
    /// Columns and Rows.
    pub frame_size: (u32, u32),
    storage: Storage,
    /// A deflated data set of several frames, from when the first is read.
    inflated: OnceLock<Inflated>,
}

pub(super) fn check_frame_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_FRAMES, LimitExceeded, "it has {count} frames, over the limit of {MAX_FRAMES}");
    Ok(())
}

fn frame_count(set: &DataSet) -> Result<usize> {
    let Some(text) = set.text(tag::FRAMES) else { return Ok(1) };
    let count: usize = text.parse().map_err(|_| error!(Corrupt, "Number of Frames is {text:?}"))?;
    check_frame_count(count).map(|()| count.max(1))
}

impl Storage {
    fn find(source: &Source, header: &Header, frames: usize) -> Result<Self> {
        let Header { set, pixel_data, syntax, deflated_at } = header;
        let compression = syntax.compression()?;
        let has_length = pixel_data.len != UNDEFINED_LENGTH;
        if has_length && compression == Compression::Unstated {
            return Native::new(set, *pixel_data, frames).map(Self::Native);
        }
        // Writers give fragments a length, or decompress them and keep the syntax.
        if has_length && *source.read_up_to(pixel_data.position, 4)? != *ITEM_TAG {
            let native = Native::new(set, *pixel_data, frames)?;
            let fits = native.frames == frames && u64::from(pixel_data.len).abs_diff(native.len()) <= 1;
            ensure!(fits, Corrupt, "the pixel data is not in the fragments that its transfer syntax needs");
            return Ok(Self::Native(native));
        }
        ensure!(deflated_at.is_none(), Corrupt, "the deflated data set holds encapsulated pixel data");
        let coding = samples::coding(set, pixel_data, compression)?;
        Fragments::new(source, pixel_data.position, frames, set.extended_offsets, coding).map(Self::Fragments)
    }
}

impl Instance {
    /// `start` is the position of the first element.
    pub fn read(source: &Source, start: u64) -> Result<Self> {
        let header = Header::read(source, start)?;
        let stated_frames = frame_count(&header.set)?;
        let size = header.set.size(tag::COLUMNS, tag::ROWS);
        let frame_size = size.ok_or_else(|| error!(Corrupt, "Rows or Columns is missing or 0"))?;
        // Each frame takes at least a bit or an item's header, which bounds all that is sized by their number.
        let check_room = |frames: usize, frame_bits: u64| {
            let len = frames as u64 * frame_bits / 8;
            let room = match header.deflated_at {
                Some(start) => source.check(start, len / MAX_DEFLATE_RATIO),
                None => source.check(header.pixel_data.position, len),
            };
            room.map_err(|error| error.context(format!("{frames} frame(s)")))
        };
        let has_items = header.pixel_data.len == UNDEFINED_LENGTH && header.syntax.compression().is_ok();
        check_room(stated_frames, if has_items { 64 } else { 1 })?;
        let storage = match Storage::find(source, &header, stated_frames) {
            Err(error) if !matches!(error.kind(), ErrorKind::Io | ErrorKind::OutOfMemory) => {
                Storage::Refused(error)
            }
            found => found?,
        };
        if let Storage::Native(native) = &storage {
            check_room(native.frames, 1)?;
        }
        Ok(Self { header, stated_frames, frame_size, storage, inflated: OnceLock::new() })
    }

    pub fn set(&self) -> &DataSet {
        &self.header.set
    }

    fn value(&self, source: &Source, element: &Element) -> Result<Vec<u8>> {
        let read = |source: &Source| Ok(source.read(element.position, element.len.into())?.into_owned());
        match self.header.deflated_at {
            Some(start) => read(&inflate(source, start, element.end())?),
            None => read(source),
        }
    }

    /// A single frame is inflated each time, so that an open folder does not hold all its slices.
    fn inflated(&self, source: &Source, start: u64, native: &Native) -> Result<Inflated> {
        if let Some(inflated) = self.inflated.get() {
            return Ok(inflated.clone());
        }
        let pixel_data = &self.header.pixel_data;
        let end = pixel_data.position + native.len().min(pixel_data.len.into());
        let inflated = Inflated::read(source, start, end)?;
        Ok(if native.frames == 1 { inflated } else { self.inflated.get_or_init(|| inflated).clone() })
    }

    /// What the file says about all its frames, with the windows of one.
    pub fn metadata(&self, source: &Source, frame: usize) -> Metadata {
        let set = self.set();
        let text = |tag| set.text(tag).map(str::to_owned);
        let properties = [
            ("transfer_syntax", self.header.syntax.0.clone()),
            ("modality", text(tag::MODALITY)),
            ("bits_stored", set.unsigned(tag::BITS_STORED).map(|bits| bits.to_string())),
            ("series_instance_uid", text(tag::SERIES_UID)),
            ("objective_power", text(tag::OBJECTIVE_POWER)),
        ];
        Metadata {
            microns_per_pixel: set.pixel_size().map(|size| size.map(|millimetres| millimetres * 1e3)),
            spacing: set.pixel_size().map(Vec::from),
            windows: set.facts(frame).tones.windows().collect(),
            photometric_interpretation: text(tag::PHOTOMETRIC),
            icc_profile: set.icc_profile.and_then(|profile| self.value(source, &profile).ok()),
            properties: properties
                .into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?)))
                .collect(),
            rescales: set.facts(frame).tones.rescale().into_iter().collect(),
            ..Metadata::default()
        }
    }
}

impl FrameTable for Instance {
    fn count(&self) -> usize {
        match &self.storage {
            Storage::Native(native) => native.frames,
            Storage::Fragments(fragments) => fragments.frames,
            Storage::Refused(_) => self.stated_frames,
        }
    }

    fn noun(&self) -> &'static str {
        "frame"
    }

    fn locate(&self, source: &Source, index: usize) -> Result<Option<Located>> {
        let located = match (&self.storage, self.header.deflated_at) {
            (Storage::Native(native), None) => native.locate(source, index)?,
            (Storage::Native(native), Some(start)) => {
                let Inflated { bytes, fault } = self.inflated(source, start, native)?;
                let located = native.locate(&bytes, index)?.within(&bytes);
                Located { cut: fault.or(located.cut), ..located }
            }
            (Storage::Fragments(fragments), _) => fragments.locate(source, index)?,
            (Storage::Refused(error), _) => return Err(error.clone()),
        };
        Ok(Some(located))
    }

    fn wanted(&self, source: &Source, index: usize, rows: Option<Range<u32>>) -> Wanted {
        match (&self.storage, self.header.deflated_at) {
            (Storage::Native(native), None) => {
                Located::wanted(native.locate(source, index).ok(), source, rows)
            }
            (Storage::Native(_), Some(start)) if self.inflated.get().is_none() => {
                Wanted::ranges(source, Some(start..source.byte_len()))
            }
            (Storage::Fragments(fragments), _) => Wanted::ranges(source, fragments.extent(source, index)),
            _ => Wanted::default(),
        }
    }

    fn stated(&self) -> Option<SampleLayout> {
        samples::stated(self.set(), &self.header.pixel_data)
    }

    fn tones(&self, source: &Source, index: usize) -> Result<Tones> {
        self.set().facts(index).tones.read(self.set(), &|element| self.value(source, element))
    }
}
