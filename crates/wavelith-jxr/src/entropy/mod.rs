//! Entropy decoding and prediction: from the packets of a tile to staged macroblocks.
//!
//! All bands of a macroblock are read together in either order of the codestream. Frequency order
//! only means that each band has its own reader.

mod automaton;
mod block;
mod codes;
mod highpass;
mod lowpass;
mod pattern;
mod plane;
mod refinement;
mod scan;
pub mod twin;

use bytemuck::Zeroable;
use fearless_simd::{dispatch, prelude::*};
use wavelith_core::{Error, Result, error};

use self::plane::PlaneReader;
use crate::bits::Bits;
use crate::geometry::Rect;
use crate::header::{BAND_NAMES, DC, FLEXBITS, HIGHPASS, LOWPASS};
use crate::staged::{self, Unit};
use crate::{Part, Plan};

const TILE_STARTCODE: u32 = 1;
/// The codes adapt, and the scans forget, once in this many macroblocks of a row.
pub const PERIOD: usize = 16;

/// The packets of a tile.
struct Streams<'a> {
    bits: [Bits<'a>; 4],
    /// Whether each packet reaches the end of the codestream.
    last: [bool; 4],
    /// Whether each band has its own, or all share the first.
    separate: bool,
}

impl<'a> Streams<'a> {
    #[inline(always)]
    fn packet(&self, band: usize) -> usize {
        if self.separate { band } else { DC }
    }

    #[inline(always)]
    fn of(&mut self, band: usize) -> &mut Bits<'a> {
        &mut self.bits[self.packet(band)]
    }
}

/// Room for one staged macroblock, and how much of it is in use.
struct Macroblock {
    words: Vec<i32>,
    len: usize,
}

/// Takes the macroblocks of a row, from left to right, in the form that [`staged`] describes.
type Sink<'s> = dyn FnMut(&[i32]) -> Result<()> + 's;

/// Reads one tile, a row of macroblocks at a time.
pub struct TileReader<'a> {
    plan: &'a Plan<'a>,
    part: &'a Part,
    tile: [usize; 2],
    /// The tile's macroblocks, without the rows that have been read.
    left: Rect,
    top: usize,
    streams: Streams<'a>,
    planes: Vec<PlaneReader<'a>>,
    units: Vec<Unit>,
    staged: Macroblock,
    warning: Option<String>,
}

impl<'a> TileReader<'a> {
    /// Reads the headers of the tile in this column and row.
    pub fn new(plan: &'a Plan<'a>, part: &'a Part, tile: [usize; 2]) -> Result<Self> {
        let (header, left, channels) = (&part.header, part.tile(tile), part.transform.channels);
        let separate = header.frequency_order;
        let mut bands = part.bands();
        let mut streams = Streams { bits: [Bits::new(&[]); 4], last: [false; 4], separate };
        for (packet, range) in part.packets_of(tile).enumerate() {
            match range {
                Some(range) => {
                    streams.last[packet] = range.end == part.bytes.end;
                    streams.bits[packet] = Bits::new(plan.packet(range));
                }
                None if packet == FLEXBITS => bands = bands.min(FLEXBITS),
                None => {}
            }
        }
        let planes = header.planes.iter().map(|plane| PlaneReader::new(plane, bands, left[0].len()));
        let mut reader = Self {
            plan,
            part,
            tile,
            planes: planes.collect::<Result<_>>()?,
            top: left[1].start,
            left,
            streams,
            units: vec![Unit::zeroed(); channels],
            staged: Macroblock { words: vec![0; staged::words(channels, size_of::<i32>())], len: 0 },
            warning: None,
        };
        for packet in 0..header.packets_per_tile() {
            if packet < reader.planes[0].bands {
                let header = reader.read_header(packet);
                reader.check(packet, header.err())?;
            }
        }
        Ok(reader)
    }

    fn read_header(&mut self, packet: usize) -> Result<()> {
        let (header, separate) = (&self.part.header, self.streams.separate);
        let bits = &mut self.streams.bits[packet];
        if bits.read(32) >> 8 != TILE_STARTCODE {
            return Err(error!(Corrupt, "a packet lacks its start code"));
        }
        if header.trims_flexbits && (!separate || packet == FLEXBITS) {
            let trim = bits.read(4);
            self.planes.iter_mut().for_each(|plane| plane.highpass.trim = trim);
        }
        for plane in &mut self.planes {
            for band in (DC..plane.bands.min(FLEXBITS)).filter(|&band| !separate || band == packet) {
                plane.read_quantisers(bits, band)?;
            }
        }
        Ok(())
    }

    /// Fails if the band's packet ran out or there is a `fault`. A lenient reader goes on without
    /// that packet and the later ones instead.
    #[cold]
    fn check(&mut self, band: usize, fault: Option<Error>) -> Result<()> {
        let packet = self.streams.packet(band);
        let name = if self.streams.separate { BAND_NAMES[band] } else { "coded" };
        let error = match (self.streams.bits[packet].overran(), self.streams.last[packet], fault) {
            (true, true, _) => error!(Truncated, "the {name} data ends early"),
            (true, false, _) => error!(Corrupt, "the {name} data runs past the end of its packet"),
            (false, _, Some(error)) => error,
            (false, _, None) => return Ok(()),
        };
        // A container has tiles of its own.
        let error = match self.part.header.tiles() {
            [1, 1] => error,
            _ => error.context(format_args!("codestream tile ({}, {})", self.tile[0], self.tile[1])),
        };
        let error = if self.part.first_channel > 0 { error.context("alpha plane") } else { error };
        if !self.plan.lenient {
            return Err(error);
        }
        self.warning.get_or_insert_with(|| error.to_string());
        self.planes.iter_mut().for_each(|plane| plane.bands = plane.bands.min(packet));
        for unit in &mut self.units {
            unit.lowpass[[0, 1, 16, 16][packet]..].fill(0);
            unit.rows &= if packet < FLEXBITS { 0 } else { u16::MAX };
        }
        Ok(())
    }

    /// Reads the next row of [`Part::tile_area`], and hands its macroblocks to `sink`.
    pub fn read_row(&mut self, sink: &mut Sink) -> Result<()> {
        dispatch!(self.plan.level, simd => self.read_up_to_area(simd, sink))
    }

    #[inline(always)]
    fn read_up_to_area<S: Simd>(&mut self, simd: S, sink: &mut Sink) -> Result<()> {
        let [columns, rows] = &self.part.area;
        while let Some(y) = self.left[1].next() {
            let wanted = if y < rows.start { 0..0 } else { columns.clone() };
            for x in self.left[0].clone() {
                if self.planes[0].bands > 0 || wanted.contains(&x) {
                    self.read_macroblock(simd, [x, y], wanted.contains(&x).then_some(&mut *sink))?;
                }
            }
            if y >= rows.start {
                break;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn read_macroblock<S: Simd>(
        &mut self,
        simd: S,
        [x, y]: [usize; 2],
        sink: Option<&mut Sink>,
    ) -> Result<()> {
        let place = [x - self.left[0].start, y - self.top];
        let edge =
            |axis: usize, at: usize| u16::from(place[axis] == 0 && self.part.is_edge(axis, at)) << axis;
        self.units.fill(Unit { edges: edge(0, x) | edge(1, y), ..Unit::zeroed() });
        self.staged.len = self.units.len() * Unit::WORDS;

        let keeps_highpass = sink.is_some() && !self.part.transform.lowpass_only;
        let (primary, alpha) = self.units.split_at_mut(self.part.header.planes[0].channels);
        for (plane, units) in self.planes.iter_mut().zip([primary, alpha]) {
            let starts_period = place[0].is_multiple_of(PERIOD);
            if starts_period {
                plane.forget();
            }
            plane.read(simd, &mut self.streams, place, units, keeps_highpass.then_some(&mut self.staged));
            if starts_period || x + 1 == self.left[0].end {
                plane.adapt();
            }
        }
        for band in [DC, LOWPASS, HIGHPASS, FLEXBITS] {
            let corrupt = self.planes.iter().any(|plane| plane.is_corrupt(band));
            if (corrupt || self.streams.bits[band].overran()) && band < self.planes[0].bands {
                let name = BAND_NAMES[band];
                self.check(
                    band,
                    Some(error!(Corrupt, "the {name} data of macroblock ({x}, {y}) is damaged")),
                )?;
            }
        }
        let Some(sink) = sink else { return Ok(()) };
        let units = bytemuck::cast_slice(&self.units);
        self.staged.words[..units.len()].copy_from_slice(units);
        sink(&self.staged.words[..self.staged.len])
    }

    /// The damage that lenient decoding passed over.
    pub fn into_warning(self) -> Option<String> {
        self.warning
    }
}

impl std::fmt::Debug for TileReader<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TileReader({:?}, at row {})", self.tile, self.left[1].start)
    }
}
