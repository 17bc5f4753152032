//! The boxes of a JP2 or JPH file (annex I): where the codestream is and what its components mean.

use std::ops::Range;

use wavelith_core::{ColourSpace, Result, bail, ensure, error};

use super::markers::EOC;
use super::reader::Reader;
use super::{File, codestream};

const SIGNATURE: &[u8] = b"\0\0\0\x0cjP  \r\n\x87\n";

/// Whether the bytes start like a JPEG 2000 file or codestream.
pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(&codestream::SIGNATURE) || bytes.starts_with(SIGNATURE)
}

/// The boxes that matter. A bare codestream has none.
#[derive(Debug, Default)]
pub struct Boxes<'a> {
    /// As its box states it. Without a length, it has no end.
    pub codestream: Range<usize>,
    pub colour_space: Option<ColourSpace>,
    pub icc_profile: Option<&'a [u8]>,
    pub(super) palette: Option<&'a [u8]>,
    pub(super) mapping: Option<&'a [u8]>,
    pub(super) definitions: Option<&'a [u8]>,
}

/// The type of the box at `at`, which starts with `bytes`, and its contents' stated place. A box without a
/// length reaches to `end`.
fn box_header(bytes: &[u8], at: usize, end: usize) -> Option<([u8; 4], Range<usize>)> {
    let (len, rest) = bytes.split_first_chunk()?;
    let (&kind, rest) = rest.split_first_chunk()?;
    let (len, header) = match u32::from_be_bytes(*len) {
        0 => (end - at, 8),
        1 => (usize::try_from(u64::from_be_bytes(*rest.first_chunk()?)).unwrap_or(usize::MAX), 16),
        len => (len as usize, 8),
    };
    Some((kind, at + header..at.saturating_add(len)))
}

fn is_box(file: &mut impl File, at: usize) -> bool {
    let end = file.byte_len();
    box_header(file.at(at, 16), at, end).is_some_and(|(kind, contents)| {
        kind.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b' ') && contents.end <= end
    })
}

fn follows_end_marker(file: &mut impl File, at: usize) -> bool {
    file.marker(at - 2, at) == Some(EOC)
}

impl<'a> Boxes<'a> {
    /// Where the codestream really ends. Some writers state too little.
    pub fn codestream_end(&self, file: &mut impl File) -> usize {
        let len = file.byte_len();
        // If the file is cut short, the codestream's own lengths say what is missing.
        let stated = self.codestream.end.clamp(self.codestream.start, len);
        if stated == len || follows_end_marker(file, stated) || is_box(file, stated) {
            return stated;
        }
        (stated..len).find(|&at| follows_end_marker(file, at) && is_box(file, at)).unwrap_or(len)
    }

    /// Reads the boxes before the codestream, so the start of a file is enough.
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let mut boxes = Self { codestream: 0..usize::MAX, ..Self::default() };
        if file.starts_with(&codestream::SIGNATURE) {
            return Ok(boxes);
        }
        ensure!(file.starts_with(SIGNATURE), UnknownFormat, "the data is not JPEG 2000");
        let cut = || error!(Truncated, "the file ends before its codestream box");
        let mut at = SIGNATURE.len();
        loop {
            let (kind, contents) = box_header(&file[at..], at, usize::MAX).ok_or_else(cut)?;
            if &kind == b"jp2c" {
                return Ok(Self { codestream: contents, ..boxes });
            }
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
                // Some writers close the header box too early, and leave its last boxes outside.
                _ => boxes.note(&kind, file.get(contents).ok_or_else(cut)?)?,
            }
        }
    }

    fn parse_header(&mut self, header: &'a [u8]) -> Result<()> {
        let mut at = 0;
        while let Some((kind, contents)) = box_header(&header[at..], at, header.len()) {
            at = contents.end;
            let contents = header
                .get(contents)
                .ok_or_else(|| error!(Corrupt, "a box does not fit in the JP2 header box"))?;
            self.note(&kind, contents)?;
        }
        Ok(())
    }

    /// Keeps a box of the header, if it is the first of its kind.
    fn note(&mut self, kind: &[u8; 4], contents: &'a [u8]) -> Result<()> {
        match kind {
            b"colr" => self.parse_colour(contents)?,
            b"pclr" => _ = self.palette.get_or_insert(contents),
            b"cmap" => _ = self.mapping.get_or_insert(contents),
            b"cdef" => _ = self.definitions.get_or_insert(contents),
            _ => {}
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
                18 | 24 => ColourSpace::Ycc,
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
}
