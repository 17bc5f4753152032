//! The codestream's outline: a main header, then tile-parts (A.3, A.4).

use std::ops::Range;

use wavelith_core::{Error, Result, ensure, error, memory};

use super::markers::{CAP, COM, EOC, Header, PPM, PPT, SIZ, SOC, SOD, SOT, marker_at};
use super::reader::Reader;
use super::{Coding, Size};

/// The first bytes of every codestream.
pub const SIGNATURE: [u8; 4] = ((SOC as u32) << 16 | SIZ as u32).to_be_bytes();
/// Bytes in an SOT marker and its segment.
const SOT_LEN: usize = 12;
/// The bit of Pcap that stands for T.814.
const PART_15: u32 = 1 << (32 - 15);

#[derive(Debug)]
pub struct MainHeader<'a> {
    pub size: Size,
    pub coding: Coding<'a>,
    header: Header<'a>,
    /// Where the first tile-part starts in the file.
    end: usize,
}

impl<'a> MainHeader<'a> {
    /// Reads the header of the codestream that starts at `start`.
    pub fn parse(file: &'a [u8], start: usize) -> Result<Self> {
        let bytes = &file[start..];
        let signed = bytes.iter().zip(SIGNATURE).all(|(&byte, expected)| byte == expected);
        ensure!(signed, Corrupt, "the codestream does not start with the SOC and SIZ markers");
        let header = Header::until(SOT, bytes.get(2..).unwrap_or_default(), "the main header")?;
        let size = Size::parse(header.all(SIZ).next().unwrap_or_default())?;
        for segment in header.all(CAP) {
            // Part 2's own markers say which of its features matter.
            let others = Reader::new(segment, "CAP marker segment").u32()? & !(PART_15 | 1 << (32 - 2));
            ensure!(
                others == 0,
                Unsupported,
                "the image needs Part {} of JPEG 2000",
                others.leading_zeros() + 1
            );
        }
        let coding = Coding::main(header, size.components.len())?;
        Ok(Self { size, coding, header, end: start + 2 + header.len() })
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.header.bytes()
    }

    /// The comments that are marked as text.
    pub fn comments(&self) -> impl Iterator<Item = &'a [u8]> {
        self.header.all(COM).filter_map(|segment| segment.strip_prefix(&[0, 1]))
    }
}

#[derive(Debug)]
pub struct TilePart<'a> {
    pub tile: u16,
    /// Its place among the tile's parts.
    pub index: u8,
    /// How many parts the tile claims to have, or 0. Encoders get this wrong, so it is only a hint.
    pub claimed_parts: u8,
    pub header: Header<'a>,
    /// The packets, in the file.
    pub body: Range<usize>,
    /// Whether it runs to the end of the data, for want of a stated length.
    pub open_ended: bool,
    /// Bytes of its stated length that the file lacks.
    pub missing: usize,
    /// Its packet headers among those of the main header.
    packed: Option<Range<usize>>,
}

/// Every tile-part, grouped by tile.
#[derive(Debug)]
pub struct TileParts<'a> {
    parts: Vec<TilePart<'a>>,
    /// The packet headers of the PPM segments.
    packed: Vec<u8>,
    /// Why the parts stop, unless they stop at the end marker. Harmless if nothing is missing.
    pub interruption: Option<Error>,
    /// Where the zeros start, if the last part ends in zeros and no marker follows it. An unfinished
    /// download looks so, and zeros are valid both as packet headers and as coded bytes.
    pub zeroed_from: Option<usize>,
}

impl<'a> TileParts<'a> {
    pub fn scan(file: &'a [u8], main: &MainHeader) -> Self {
        let mut all = Self { parts: Vec::new(), packed: Vec::new(), interruption: None, zeroed_from: None };
        all.interruption = all.read_to_end(file, main).err();
        if let Some(TilePart { body, .. }) = all.parts.last()
            && !matches!(marker_at(file, body.end), Some(EOC | SOT))
            && let zeros @ 1.. = trailing_zeros(&file[body.clone()])
        {
            all.zeroed_from = Some(body.end - zeros);
        }
        all.parts.sort_by_key(|part| part.tile);
        all.parts.chunk_by_mut(|a, b| a.tile == b.tile).for_each(put_in_order);
        all
    }

    fn read_to_end(&mut self, file: &'a [u8], main: &MainHeader) -> Result<()> {
        let mut packed_at = main.header.append_packed(PPM, &mut self.packed).then_some(0);
        let mut at = main.end;
        loop {
            match marker_at(file, at) {
                Some(EOC) => return Ok(()),
                Some(SOT) => {}
                Some(_) => return Err(error!(Corrupt, "there is no tile-part or end marker at byte {at}")),
                None => return Err(error!(Truncated, "the data ends early")),
            }
            let mut part = read_part(file, at)?;
            ensure!(
                u32::from(part.tile) < main.size.tile_count(),
                Corrupt,
                "a tile-part names tile {}, which does not exist",
                part.tile
            );
            if let Some(packed_at) = &mut packed_at {
                let mut fields = Reader::new(&self.packed[*packed_at..], "run of PPM marker segments");
                let len = fields.u32()? as usize;
                fields.bytes(len)?;
                part.packed = Some(*packed_at + 4..*packed_at + 4 + len);
                *packed_at += 4 + len;
            }
            at = part.body.end;
            memory::reserve(&mut self.parts, 1)?;
            self.parts.push(part);
        }
    }

    /// The parts of one tile, in order.
    pub fn of(&self, tile: u16) -> &[TilePart<'a>] {
        let from = &self.parts[self.parts.partition_point(|part| part.tile < tile)..];
        &from[..from.partition_point(|part| part.tile == tile)]
    }

    /// The packet headers of some parts of a tile, if they were moved to PPM or PPT segments.
    pub fn packed_headers(&self, parts: &[TilePart]) -> Option<Vec<u8>> {
        let (mut headers, mut packed) = (Vec::new(), false);
        for part in parts {
            if let Some(range) = &part.packed {
                headers.extend_from_slice(&self.packed[range.clone()]);
            }
            packed |= part.packed.is_some() || part.header.append_packed(PPT, &mut headers);
        }
        packed.then_some(headers)
    }
}

/// How many parts a tile claims to have, or 0.
pub fn claimed_count(parts: &[TilePart]) -> usize {
    parts.iter().map(|part| usize::from(part.claimed_parts)).max().unwrap_or(0)
}

/// Sorts a tile's parts by their indices. Afterwards an index that is not its part's place means damage.
fn put_in_order(parts: &mut [TilePart]) {
    // Some encoders number all parts alike, start from 1, or write more parts than a byte can count.
    let are_alike = parts.len() > 1 && parts.iter().all(|part| part.index == parts[0].index);
    let are_all_here = parts.len() == claimed_count(parts) && parts.is_sorted_by_key(|part| part.index);
    if are_alike || are_all_here || parts.len() > 256 {
        parts.iter_mut().enumerate().for_each(|(place, part)| part.index = place as u8);
    } else {
        parts.sort_by_key(|part| part.index);
    }
}

fn trailing_zeros(bytes: &[u8]) -> usize {
    bytes.iter().rev().take_while(|&&byte| byte == 0).count()
}

fn read_part(file: &[u8], at: usize) -> Result<TilePart<'_>> {
    ensure!(file.len() - at >= SOT_LEN, Truncated, "the data ends inside a tile-part header");
    let mut fields = Reader::new(&file[at + 4..], "SOT marker segment");
    let (tile, len, index, claimed_parts) =
        (fields.u16()?, fields.u32()? as usize, fields.u8()?, fields.u8()?);
    // Some encoders write empty tile-parts without even an SOD marker.
    let (header, start) = if len == SOT_LEN {
        (Header::default(), at + SOT_LEN)
    } else {
        let header = Header::until(SOD, fields.rest, "a tile-part header")?;
        (header, at + SOT_LEN + header.len() + 2)
    };
    let end = if len == 0 { end_of_data(file, start) } else { at.saturating_add(len) };
    ensure!(end >= start, Corrupt, "a part of tile {tile} is shorter than its header");
    let (body, missing) = (start..end.min(file.len()), end.saturating_sub(file.len()));
    Ok(TilePart { tile, index, claimed_parts, header, body, open_ended: len == 0, missing, packed: None })
}

/// Where the end marker is, if only zeros follow it; otherwise the end of the file.
fn end_of_data(file: &[u8], start: usize) -> usize {
    let padding = trailing_zeros(&file[start..]);
    let before = file[start..file.len() - padding].strip_suffix(&EOC.to_be_bytes());
    before.map_or(file.len(), |body| start + body.len())
}
