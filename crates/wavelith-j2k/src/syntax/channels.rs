//! From components to channels: the palette, component mapping and channel definition boxes (I.5.3).

use wavelith_core::{Result, bail, ensure, error};

use super::reader::Reader;
use super::{Boxes, Component};
use crate::limits::MAX_MAPPED_CHANNELS;

const NO_MAPPING: &str = "the palette has no component mapping, so the samples are its indices";
const BAD_MAPPING: &str =
    "the component mapping passes over the palette, whose columns were applied in order";

/// One channel of the picture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Channel {
    pub component: usize,
    /// The values that the component's samples index. Empty if they stand for themselves.
    pub palette: Vec<i32>,
    pub bits: u8,
    pub signed: bool,
}

impl Boxes<'_> {
    /// The picture's channels: colours in their space's order, then the rest. With them, a warning if the
    /// boxes leave them in doubt.
    pub fn channels(&self, components: &[Component]) -> Result<(Vec<Channel>, Option<&'static str>)> {
        let unmapped = || (0..components.len()).map(|index| direct(components, index)).collect::<Result<_>>();
        let entries = self.mapping.unwrap_or_default().as_chunks::<4>().0;
        let (channels, warning) = match self.palette.map(parse_palette).transpose()? {
            None => (unmapped()?, None),
            // Any channel definitions speak of the palette's columns, so they do not apply.
            Some(_) if entries.is_empty() => return Ok((unmapped()?, Some(NO_MAPPING))),
            Some(columns) if components.len() == 1 && is_left_blank(entries, columns.len()) => {
                (columns, Some(BAD_MAPPING))
            }
            Some(columns) => (map(components, &columns, entries)?, None),
        };
        match self.definitions {
            Some(definitions) => Ok((reorder(channels, definitions)?, warning)),
            None => Ok((channels, warning)),
        }
    }
}

fn direct(components: &[Component], component: usize) -> Result<Channel> {
    let &Component { bits, signed, .. } = components.get(component).ok_or_else(|| {
        error!(Corrupt, "the component mapping names component {component}, which does not exist")
    })?;
    Ok(Channel { component, palette: Vec::new(), bits, signed })
}

/// Whether a mapping has an entry for each colour of the palette, yet takes the index itself for one of them.
/// Some writers leave entries as zeros, which reads so.
fn is_left_blank(entries: &[[u8; 4]], columns: usize) -> bool {
    columns > 1 && entries.len() == columns && entries.iter().any(|&[_, _, indexed, _]| indexed == 0)
}

/// Applies the entries of a component mapping box (I.5.3.5).
fn map(components: &[Component], columns: &[Channel], entries: &[[u8; 4]]) -> Result<Vec<Channel>> {
    ensure!(
        entries.len() <= MAX_MAPPED_CHANNELS,
        LimitExceeded,
        "the component mapping has {} channels, and the limit is {MAX_MAPPED_CHANNELS}",
        entries.len()
    );
    let channel = |&[high, low, indexed, column]: &[u8; 4]| {
        let direct = direct(components, u16::from_be_bytes([high, low]).into())?;
        match columns.get(usize::from(column)) {
            _ if indexed == 0 => Ok(direct),
            Some(column) => Ok(Channel { component: direct.component, ..column.clone() }),
            None => {
                bail!(Corrupt, "the component mapping names palette column {column}, which does not exist")
            }
        }
    };
    entries.iter().map(channel).collect()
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
            column.palette.push(fields.number(column.bits.div_ceil(8).into())? as i32);
        }
    }
    // Some writers state the depth of the indices, and fill whole bytes all the same.
    let is_deeper = !columns.iter().all(fits_its_depth);
    for column in &mut columns {
        if is_deeper {
            column.bits = column.bits.next_multiple_of(8);
        }
        if column.signed {
            let spare = 32 - column.bits;
            column.palette.iter_mut().for_each(|value| *value = *value << spare >> spare);
        }
    }
    Ok(columns)
}

/// Whether the bits that pad each of a column's stored values to whole bytes are zeros, or repeat its sign.
fn fits_its_depth(column: &Channel) -> bool {
    let sign_and_padding = (1 << (column.bits.next_multiple_of(8) - column.bits + 1)) - 1;
    let mut tops = column.palette.iter().map(|&value| value as u32 >> (column.bits - 1));
    tops.all(|top| top <= 1 || column.signed && top == sign_and_padding)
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
