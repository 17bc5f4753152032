//! The boxes of a JP2 or JPH file (annex I): where the codestream is and what its components mean.

use std::ops::Range;

use wavelith_core::{ColourSpace, Result, bail, ensure, error};

use super::reader::Reader;
use super::{Component, codestream};
use crate::limits::MAX_MAPPED_CHANNELS;

const SIGNATURE: &[u8] = b"\0\0\0\x0cjP  \r\n\x87\n";

/// Whether the bytes start like a JPEG 2000 file or codestream.
pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(&codestream::SIGNATURE) || bytes.starts_with(SIGNATURE)
}

/// One channel of the picture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Channel {
    pub component: usize,
    /// The values that the component's samples index. Empty if they stand for themselves.
    pub palette: Vec<i32>,
    pub bits: u8,
    pub signed: bool,
}

/// The boxes that matter. A bare codestream has none.
#[derive(Debug, Default)]
pub struct Boxes<'a> {
    pub codestream: Range<usize>,
    pub colour_space: Option<ColourSpace>,
    pub icc_profile: Option<&'a [u8]>,
    palette: Option<&'a [u8]>,
    mapping: Option<&'a [u8]>,
    definitions: Option<&'a [u8]>,
}

/// The type of the box at `at`, and its contents' stated place, which may pass the end of `bytes`.
fn box_at(bytes: &[u8], at: usize) -> Option<([u8; 4], Range<usize>)> {
    let (len, rest) = bytes.get(at..)?.split_first_chunk()?;
    let (&kind, rest) = rest.split_first_chunk()?;
    let (len, header) = match u32::from_be_bytes(*len) {
        0 => (bytes.len() - at, 8),
        1 => (usize::try_from(u64::from_be_bytes(*rest.first_chunk()?)).unwrap_or(usize::MAX), 16),
        len => (len as usize, 8),
    };
    Some((kind, at + header..at.saturating_add(len)))
}

impl<'a> Boxes<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let mut boxes = Self { codestream: 0..file.len(), ..Self::default() };
        if file.starts_with(&codestream::SIGNATURE) {
            return Ok(boxes);
        }
        ensure!(file.starts_with(SIGNATURE), UnknownFormat, "the data is not JPEG 2000");
        let cut = || error!(Truncated, "the file ends before its codestream box");
        let mut at = SIGNATURE.len();
        loop {
            let (kind, contents) = box_at(file, at).ok_or_else(cut)?;
            ensure!(
                contents.start <= contents.end,
                Corrupt,
                "the box at byte {at} is shorter than its header"
            );
            at = contents.end;
            match &kind {
                b"jp2h" => boxes.parse_header(file.get(contents).ok_or_else(cut)?)?,
                b"ftbl" => {
                    bail!(Unsupported, "the codestream is in fragments, an extension of JPEG 2000 Part 2")
                }
                // If the box is cut short, the codestream's own lengths say what is missing.
                b"jp2c" => return Ok(Self { codestream: contents.start..at.min(file.len()), ..boxes }),
                _ => {}
            }
        }
    }

    fn parse_header(&mut self, header: &'a [u8]) -> Result<()> {
        let mut at = 0;
        while let Some((kind, contents)) = box_at(header, at) {
            at = contents.end;
            let contents = header
                .get(contents)
                .ok_or_else(|| error!(Corrupt, "a box does not fit in the JP2 header box"))?;
            match &kind {
                b"colr" => self.parse_colour(contents)?,
                b"pclr" => self.palette = Some(contents),
                b"cmap" => self.mapping = Some(contents),
                b"cdef" => self.definitions = Some(contents),
                _ => {}
            }
        }
        Ok(())
    }

    /// The first specification that we understand counts (I.5.3.3).
    fn parse_colour(&mut self, contents: &'a [u8]) -> Result<()> {
        let mut fields = Reader::new(contents, "colour specification box");
        let space = match fields.bytes(3)?[0] {
            1 => match fields.u32()? {
                12 => ColourSpace::Cmyk,
                14 => ColourSpace::Lab,
                16 | 20 | 21 => ColourSpace::Rgb,
                17 => ColourSpace::Gray,
                18 => ColourSpace::Ycc,
                _ => ColourSpace::Unknown,
            },
            2 | 3 => {
                self.icc_profile.get_or_insert(fields.rest);
                ColourSpace::Icc
            }
            _ => return Ok(()),
        };
        if matches!(self.colour_space, None | Some(ColourSpace::Unknown)) {
            self.colour_space = Some(space);
        }
        Ok(())
    }

    /// The picture's channels: colours in their space's order, then the rest.
    pub fn channels(&self, components: &[Component]) -> Result<Vec<Channel>> {
        let direct = |component: usize| match components.get(component) {
            Some(&Component { bits, signed, .. }) => {
                Ok(Channel { component, palette: Vec::new(), bits, signed })
            }
            None => Err(error!(
                Corrupt,
                "the component mapping names component {component}, which does not exist"
            )),
        };
        let channels = match (self.palette.map(parse_palette).transpose()?, self.mapping) {
            (None, _) => (0..components.len()).map(direct).collect::<Result<_>>()?,
            (Some(_), None) => bail!(Corrupt, "the file has a palette but no component mapping"),
            (Some(columns), Some(mapping)) => {
                let entries = mapping.as_chunks().0;
                ensure!(!entries.is_empty(), Corrupt, "the component mapping is empty");
                ensure!(
                    entries.len() <= MAX_MAPPED_CHANNELS,
                    LimitExceeded,
                    "the component mapping has {} channels, and the limit is {MAX_MAPPED_CHANNELS}",
                    entries.len()
                );
                let channel = |&[high, low, indexed, column]: &[u8; 4]| {
                    let direct = direct(u16::from_be_bytes([high, low]).into())?;
                    match columns.get(usize::from(column)) {
                        _ if indexed == 0 => Ok(direct),
                        Some(column) => Ok(Channel { component: direct.component, ..column.clone() }),
                        None => bail!(
                            Corrupt,
                            "the component mapping names palette column {column}, which does not exist"
                        ),
                    }
                };
                entries.iter().map(channel).collect::<Result<_>>()?
            }
        };
        match self.definitions {
            Some(definitions) => reorder(channels, definitions),
            None => Ok(channels),
        }
    }
}

/// The columns of a palette box (I.5.3.4).
fn parse_palette(contents: &[u8]) -> Result<Vec<Channel>> {
    let mut fields = Reader::new(contents, "palette box");
    let (entries, count) = (fields.u16()?, fields.u8()?);
    ensure!(entries > 0, Corrupt, "the palette is empty");
    let mut columns = Vec::new();
    for _ in 0..count {
        let (bits, signed) = fields.depth()?;
        ensure!(bits <= 32, Unsupported, "the palette has {bits} bits, and the limit is 32");
        columns.push(Channel { component: 0, palette: Vec::new(), bits, signed });
    }
    for _ in 0..entries {
        for column in &mut columns {
            let spare = 32 - column.bits;
            let top = fields.number(column.bits.div_ceil(8).into())? << spare;
            column.palette.push(if column.signed { top as i32 >> spare } else { (top >> spare) as i32 });
        }
    }
    Ok(columns)
}

/// Applies a channel definition box (I.5.3.6).
fn reorder(channels: Vec<Channel>, definitions: &[u8]) -> Result<Vec<Channel>> {
    const COLOUR: u16 = 0;
    let mut fields = Reader::new(definitions, "channel definition box");
    let mut ranked: Vec<_> = channels.into_iter().map(|channel| (u16::MAX, channel)).collect();
    for _ in 0..fields.u16()? {
        let (index, kind, colour) = (fields.u16()?, fields.u16()?, fields.u16()?);
        let Some((rank, _)) = ranked.get_mut(usize::from(index)) else {
            bail!(Corrupt, "the channel definitions name channel {index}, which does not exist");
        };
        if kind == COLOUR {
            *rank = colour;
        }
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    Ok(ranked.into_iter().map(|(_, channel)| channel).collect())
}
