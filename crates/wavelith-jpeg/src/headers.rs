//! The walk over a file's segments.

use std::ops::Range;

use wavelith_core::colour::{DeclaredColour, Evidence};
use wavelith_core::{ColourSpace, Error, Result, bail, ensure, error};

use crate::frame::{Frame, MAX_COMPONENTS, Process};
use crate::markers::{self, APP0, APP2, APP14, DHT, DQT, DRI, EOI, SOI, SOS};
use crate::scan::Scan;
use crate::tables::{HuffmanTable, Origin, Slots, TableId};

/// A scan of a few bytes can cost a pass over the whole picture. Encoders write about ten.
const MAX_SCANS: usize = 256;
/// The AC coefficients that libjpeg estimates from neighbouring blocks where the scans leave bits out.
const ESTIMATED_BY_LIBJPEG: Range<usize> = 1..10;

/// What the segments before the first scan say.
pub struct Headers<'a> {
    pub frame: Frame,
    walk: Walk<'a>,
    /// The body of the first scan's header.
    first_scan: Range<usize>,
}

/// The scans of a file.
pub struct Scans {
    pub list: Vec<Scan>,
    /// For each component, the table that was in force at its first scan.
    pub quantisers: [Option<TableId>; MAX_COMPONENTS],
    /// Why the list ends early.
    pub damage: Option<Error>,
    /// For each coefficient of each component, how many low bits are still to come, if any have come.
    missing_bits: [[Option<u8>; 64]; MAX_COMPONENTS],
}

#[derive(Default)]
struct Walk<'a> {
    image: &'a [u8],
    shared: &'a [u8],
    frame: Option<Frame>,
    slots: Slots,
    restart_interval: usize,
    has_jfif: bool,
    adobe_transform: Option<u8>,
    /// The numbered pieces of an ICC profile.
    icc_pieces: Vec<&'a [u8]>,
}

impl<'a> Headers<'a> {
    /// Reads the `shared` tables, which may be empty, and then `image` up to its first scan.
    pub fn read(image: &'a [u8], shared: &'a [u8]) -> Result<Self> {
        let mut walk = Walk { image, shared, ..Walk::default() };
        if !shared.is_empty() {
            walk.until_scan(Origin::Shared, 0).map_err(|error| error.context("shared JPEG tables"))?;
            // Only tables outlast the start of an image.
            walk = Walk { image, shared, slots: walk.slots, ..Walk::default() };
        }
        ensure!(image.len() >= 2, Truncated, "the JPEG data has only {} bytes", image.len());
        ensure!(image[..2] == [0xFF, SOI], Corrupt, "the data does not start with JPEG's SOI marker");
        let first_scan = walk.until_scan(Origin::Image, 2)?;
        let first_scan = first_scan.ok_or_else(|| error!(Corrupt, "the JPEG data has no scan"))?;
        let frame = walk.frame.ok_or_else(|| error!(Corrupt, "a scan comes before the frame header"))?;
        Ok(Self { frame, walk, first_scan })
    }

    /// What bears on the colours. The markers and names are read as libjpeg reads them.
    pub fn colour_evidence(&self, container: DeclaredColour) -> Evidence {
        let frame = &self.frame;
        let header = match (frame.components, self.walk.adobe_transform) {
            (1, _) => Some(ColourSpace::Gray),
            (3, _) if self.walk.has_jfif => Some(ColourSpace::Ycc),
            (3, Some(0)) => Some(ColourSpace::Rgb),
            (3, None) if frame.process == Process::Lossless || frame.names.starts_with(b"RGB") => {
                Some(ColourSpace::Rgb)
            }
            (3, _) => Some(ColourSpace::Ycc),
            // TIFF stores RGB with alpha so.
            (4, None) if container != DeclaredColour::NotStated => None,
            (4, _) => Some(ColourSpace::Cmyk),
            _ => None,
        };
        let is_smaller = |index: usize| frame.sampling[index] != frame.max_sampling();
        Evidence {
            channels: frame.components,
            container,
            header,
            header_is_weak: true,
            transformed: frame.components == 4 && self.walk.adobe_transform.is_some_and(|code| code != 0),
            subsampled: frame.components == 3 && !is_smaller(0) && is_smaller(1) && is_smaller(2),
        }
    }

    pub fn restart_interval(&self) -> usize {
        self.walk.restart_interval
    }

    /// The ICC profile, if all its pieces are there.
    pub fn icc_profile(&self) -> Option<Vec<u8>> {
        let mut pieces = self.walk.icc_pieces.clone();
        pieces.sort_by_key(|piece| piece[0]);
        let is_whole = (1..)
            .zip(&pieces)
            .all(|(number, piece)| usize::from(piece[0]) == number && usize::from(piece[1]) == pieces.len());
        let profile: Vec<u8> = pieces.iter().flat_map(|piece| &piece[2..]).copied().collect();
        (is_whole && !profile.is_empty()).then_some(profile)
    }

    /// Finds all scans. Damage after the first one ends the list, and is no error yet.
    pub fn scans(&mut self) -> Result<Scans> {
        let mut scans = Scans {
            list: Vec::with_capacity(1),
            quantisers: [None; MAX_COMPONENTS],
            damage: None,
            missing_bits: [[None; 64]; MAX_COMPONENTS],
        };
        let mut end = self.add_scan(self.first_scan.clone(), &mut scans)?;
        while let Some(from) = end {
            end = self.add_next_scan(from, &mut scans).unwrap_or_else(|error| {
                scans.damage = Some(error);
                None
            });
        }
        Ok(scans)
    }

    /// Why the picture may not be the one that was meant, although all its scans may be sound.
    pub fn doubt(&self, scans: &Scans) -> Option<&'static str> {
        let is_coarse =
            |bits: &[Option<u8>; 64]| bits[ESTIMATED_BY_LIBJPEG].iter().any(|&bits| bits != Some(0));
        if scans.damage.is_some() {
            None
        } else if scans.missing_bits[..self.frame.components].iter().any(is_coarse) {
            Some("the progressive JPEG scans end before the picture is complete, so it lacks detail")
        } else {
            let last = scans.list.last()?;
            markers::ends_in_zeros(&self.walk.image[last.data.start..])
                .then_some("the JPEG data ends in zeros without an end marker, so it may be unfinished")
        }
    }

    fn add_next_scan(&mut self, from: usize, scans: &mut Scans) -> Result<Option<usize>> {
        let known = &scans.missing_bits[..self.frame.components];
        match self.walk.until_scan(Origin::Image, from) {
            Ok(Some(header)) => self.add_scan(header, scans),
            Ok(None) => match known.iter().position(|bits| bits[0].is_none()) {
                Some(index) => bail!(Truncated, "component {index} has no scan"),
                None => Ok(None),
            },
            Err(error) => Err(error),
        }
    }

    /// Adds the scan with this header, and returns where it ends unless it completes the picture.
    fn add_scan(&self, header: Range<usize>, scans: &mut Scans) -> Result<Option<usize>> {
        let Walk { image, shared, ref slots, restart_interval, .. } = self.walk;
        ensure!(scans.list.len() < MAX_SCANS, LimitExceeded, "the JPEG data has more than {MAX_SCANS} scans");
        let mut scan = Scan::read(&image[header.clone()], &self.frame, slots, restart_interval)?;
        let is_lossless = self.frame.process == Process::Lossless;
        let expected = scan.refines.then_some(scan.point_transform + 1);
        for component in scan.components() {
            HuffmanTable(component.dc.bytes(image, shared)).check(if is_lossless { 16 } else { 15 })?;
            HuffmanTable(component.ac.bytes(image, shared)).check(u8::MAX)?;
            let index = component.index;
            if !is_lossless && scans.quantisers[index].is_none() {
                scans.quantisers[index] = Some(slots.quantiser(self.frame.quantiser_slots[index])?);
            }
            let bits = &scans.missing_bits[index];
            ensure!(
                bits[scan.band.clone()].iter().all(|&missing| missing == expected),
                Corrupt,
                "scan {} does not follow from the earlier scans of component {index}",
                scans.list.len()
            );
        }
        for component in scan.components() {
            let bits = &mut scans.missing_bits[component.index];
            match self.frame.process {
                Process::Progressive => bits[scan.band.clone()].fill(Some(scan.point_transform)),
                _ => bits.fill(Some(0)),
            }
        }
        let is_last = scans.missing_bits[..self.frame.components].iter().all(|bits| *bits == [Some(0); 64]);
        let next_marker = if is_last { None } else { markers::find_structural(image, header.end) };
        let end = next_marker.map_or_else(|| markers::end_of_last_scan(image, header.end), |(at, _)| at);
        scan.data = header.end..end;
        scans.list.push(scan);
        Ok((!is_last).then_some(end))
    }
}

impl Walk<'_> {
    /// Takes in the segments before the next scan, and returns the body of its header if there is one.
    fn until_scan(&mut self, origin: Origin, mut from: usize) -> Result<Option<Range<usize>>> {
        let bytes = if origin == Origin::Shared { self.shared } else { self.image };
        loop {
            if origin == Origin::Shared && markers::find_structural(bytes, from).is_none() {
                return Ok(None);
            }
            let (marker, place) = markers::next_segment(bytes, from)?;
            from = place.end;
            match (marker, &bytes[place.clone()]) {
                (SOS, _) => return Ok(Some(place)),
                (EOI, _) => return Ok(None),
                (SOI, _) => {
                    ensure!(self.frame.is_none(), Corrupt, "a second JPEG image starts within the first")
                }
                (DHT, _) => self.slots.define_huffman(origin, bytes, place)?,
                (DQT, _) => self.slots.define_quantisers(origin, bytes, place)?,
                (DRI, &[high, low]) => self.restart_interval = u16::from_be_bytes([high, low]).into(),
                (DRI, body) => bail!(Corrupt, "the restart interval has {} bytes", body.len()),
                (0xC0..=0xC7 | 0xC9..=0xCB | 0xCD..=0xCF | 0xDE | 0xF7, body) => {
                    ensure!(self.frame.is_none(), Corrupt, "the JPEG data has a second frame header");
                    self.frame = Some(Frame::read(marker, body)?);
                }
                (APP0, body) if body.len() >= 14 && body.starts_with(b"JFIF\0") => self.has_jfif = true,
                (APP14, body) if body.len() >= 12 && body.starts_with(b"Adobe") => {
                    self.adobe_transform = Some(body[11]);
                }
                (APP2, body) if body.len() >= 14 && body.starts_with(b"ICC_PROFILE\0") => {
                    self.icc_pieces.push(&body[12..]);
                }
                _ => {}
            }
        }
    }
}
