//! The codestream's outline: a main header, then tile-parts (A.3, A.4).

use std::ops::Range;

use wavelith_core::{Error, Result, ensure, error, memory};

use super::lengths::listed_parts;
use super::markers::{CAP, COM, EOC, Header, PPM, PPT, SIZ, SOC, SOD, SOT};
use super::reader::Reader;
use super::{Coding, File, ListedPart, Size};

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
    pub end: usize,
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

    /// The tile-parts that TLM lists, sorted by tile, if they reach exactly to an end marker before `end`.
    pub fn listed_parts(&self, file: &mut impl File, end: usize) -> Option<Vec<ListedPart>> {
        // PPM's share for a part can be found only by going through all before it.
        let mut parts = listed_parts(self.header, self.end).filter(|_| self.header.all(PPM).count() == 0)?;
        let is_whole = file.marker(parts.last()?.bytes.end.min(end), end) == Some(EOC);
        parts.sort_by_key(|part| part.tile);
        is_whole.then_some(parts)
    }

    /// The comments that are marked as text.
    pub fn comments(&self) -> impl Iterator<Item = &'a [u8]> {
        self.header.all(COM).filter_map(|segment| segment.strip_prefix(&[0, 1]))
    }
}

#[derive(Debug)]
pub struct TilePart {
    pub tile: u16,
    /// Its place among the tile's parts.
    pub index: u8,
    /// How many parts the tile claims to have, or 0. Encoders get this wrong, so it is only a hint.
    pub claimed_parts: u8,
    /// Its marker segments, among those of all parts.
    header: Range<usize>,
    /// The packets, in the file.
    pub body: Range<usize>,
    /// Whether it runs to the end of the data, for want of a stated length.
    pub open_ended: bool,
    /// Bytes of its stated length that the file lacks.
    pub missing: usize,
    /// Its packet headers among those of the main header.
    packed: Option<Range<usize>>,
}

/// Tile-parts, grouped by tile.
#[derive(Debug, Default)]
pub struct TileParts {
    parts: Vec<TilePart>,
    /// The marker segments of their headers.
    segments: Vec<u8>,
    /// The packet headers of the PPM segments.
    packed: Vec<u8>,
    /// Why the parts stop, unless they stop at the end marker. Harmless if nothing is missing.
    pub interruption: Option<Error>,
    /// Where the zeros start, if the last part ends in zeros and no marker follows it. An unfinished
    /// download looks so, and zeros are valid both as packet headers and as coded bytes.
    pub zeroed_from: Option<usize>,
}

impl TileParts {
    /// Walks through all parts of a codestream that ends at `end`.
    pub fn scan(file: &mut impl File, end: usize, main: &MainHeader) -> Self {
        let mut all = Self::default();
        all.interruption = all.read_to_end(file, end, main).err();
        if let Some(TilePart { body, .. }) = all.parts.last()
            && !matches!(file.marker(body.end, end), Some(EOC | SOT))
            && let zeros @ 1.. = file.trailing_zeros(body.clone())
        {
            all.zeroed_from = Some(body.end - zeros);
        }
        all.parts.sort_by_key(|part| part.tile);
        all.parts.chunk_by_mut(|a, b| a.tile == b.tile).for_each(put_in_order);
        all
    }

    /// The parts of one tile, if each is where TLM says.
    pub fn as_listed(file: &mut impl File, end: usize, listed: &[ListedPart]) -> Option<Self> {
        // The list may have left out a part, so it is no proof that the tile ends on purpose.
        let interruption = Some(error!(Corrupt, "the TLM marker segment lists no more"));
        let mut own = Self { interruption, ..Self::default() };
        for ListedPart { tile, bytes } in listed {
            file.marker(bytes.start, end).filter(|&marker| marker == SOT)?;
            let part = own.read_part(file, bytes.start..end).ok()?;
            own.parts.push(Some(part).filter(|part| part.tile == *tile && part.body.end == bytes.end)?);
        }
        put_in_order(&mut own.parts);
        Some(own)
    }

    /// About the memory that they take.
    pub fn byte_len(&self) -> usize {
        self.parts.capacity() * size_of::<TilePart>() + self.segments.capacity() + self.packed.capacity()
    }

    fn read_to_end(&mut self, file: &mut impl File, end: usize, main: &MainHeader) -> Result<()> {
        let mut packed_at = main.header.append_packed(PPM, &mut self.packed).then_some(0);
        let mut at = main.end;
        loop {
            match file.marker(at, end) {
                Some(EOC) => return Ok(()),
                Some(SOT) => {}
                Some(_) => return Err(error!(Corrupt, "there is no tile-part or end marker at byte {at}")),
                None => return Err(error!(Truncated, "the data ends early")),
            }
            let mut part = self.read_part(file, at..end)?;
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

    /// Reads the header of the part at the start of `rest`, which is the rest of the codestream.
    fn read_part(&mut self, file: &mut impl File, rest: Range<usize>) -> Result<TilePart> {
        let first_segment = self.segments.len();
        let (tile, len, index, claimed_parts) = file.parse(rest.clone(), |bytes| {
            ensure!(bytes.len() >= SOT_LEN, Truncated, "the data ends inside a tile-part header");
            let mut fields = Reader::new(&bytes[4..], "SOT marker segment");
            let sot = (fields.u16()?, fields.u32()? as usize, fields.u8()?, fields.u8()?);
            // Some encoders write empty tile-parts without even an SOD marker.
            if sot.1 != SOT_LEN {
                let header = Header::until(SOD, fields.rest, "a tile-part header")?;
                memory::reserve(&mut self.segments, header.len())?;
                self.segments.extend_from_slice(header.bytes());
            }
            Ok(sot)
        })?;
        let header = first_segment..self.segments.len();
        let start = rest.start + SOT_LEN + if len == SOT_LEN { 0 } else { header.len() + 2 };
        let end = if len == 0 { end_of_data(file, start..rest.end) } else { rest.start.saturating_add(len) };
        ensure!(end >= start, Corrupt, "a part of tile {tile} is shorter than its header");
        let (body, missing) = (start..end.min(rest.end), end.saturating_sub(rest.end));
        Ok(TilePart { tile, index, claimed_parts, header, body, open_ended: len == 0, missing, packed: None })
    }

    /// The marker segments of one of the parts.
    pub fn header(&self, part: &TilePart) -> Header<'_> {
        Header(&self.segments[part.header.clone()])
    }

    /// The parts of one tile, in order.
    pub fn of(&self, tile: u16) -> &[TilePart] {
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
            packed |= part.packed.is_some() || self.header(part).append_packed(PPT, &mut headers);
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

/// Where the end marker is in the rest of a codestream, if only zeros follow it; otherwise where that ends.
fn end_of_data(file: &mut impl File, rest: Range<usize>) -> usize {
    let padding = rest.end - file.trailing_zeros(rest.clone());
    let is_marked = padding >= rest.start + 2 && file.marker(padding - 2, padding) == Some(EOC);
    if is_marked { padding - 2 } else { rest.end }
}
