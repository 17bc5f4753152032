//! What the samples of a page mean: PhotometricInterpretation and ColorMap.

use std::sync::OnceLock;

use wavelith_core::{Result, ensure, error};

use super::directory::{Directory, Values};
use super::page::tag;
use crate::{Lut, Source, Tones};

const COLOUR_MAP: u16 = 320;
const INK_SET: u16 = 332;

const WHITE_IS_ZERO: u32 = 0;
const PALETTE: u32 = 3;
const SEPARATED: u32 = 5;
const INKS_CMYK: u32 = 1;
const FORMAT_FLOAT: u32 = 3;

/// A page's [`Tones`]. The colour map stays in the file until they are asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct ToneTags {
    photometric: Option<u32>,
    bits: Option<u8>,
    has_cmyk_inks: bool,
    colour_map: Option<Values>,
    palette: OnceLock<Lut>,
}

impl ToneTags {
    pub fn read(source: &Source, directory: &Directory) -> Self {
        let number = |tag| directory.number(source, tag).ok().flatten();
        let bits = number(tag::BITS_PER_SAMPLE).unwrap_or(1);
        Self {
            photometric: number(tag::PHOTOMETRIC),
            bits: u8::try_from(bits).ok().filter(|_| number(tag::SAMPLE_FORMAT) != Some(FORMAT_FLOAT)),
            has_cmyk_inks: number(INK_SET).unwrap_or(INKS_CMYK) == INKS_CMYK,
            colour_map: directory.find(COLOUR_MAP),
            palette: OnceLock::new(),
        }
    }

    /// Whether one page's tones hold for the other too.
    pub fn are_shared_with(&self, other: &Self) -> bool {
        self.photometric == other.photometric && self.photometric != Some(PALETTE)
    }

    fn palette(&self, source: &Source) -> Result<Lut> {
        if let Some(palette) = self.palette.get() {
            return Ok(palette.clone());
        }
        let map = self.colour_map.ok_or_else(|| error!(Corrupt, "the palette page has no ColorMap"))?;
        let count = map.count;
        ensure!(count % 3 == 0 && count <= 3 << 16, Corrupt, "the page's ColorMap has {count} values");
        let entries = map.first(source, count)?.into_iter().map(|entry| entry as f32).collect();
        Ok(self.palette.get_or_init(|| Lut { first: 0, bits: 16, entries }).clone())
    }

    pub fn tones(&self, source: &Source) -> Result<Tones> {
        Ok(Tones {
            bits_stored: self.bits,
            is_inverted: self.photometric == Some(WHITE_IS_ZERO),
            palette: (self.photometric == Some(PALETTE)).then(|| self.palette(source)).transpose()?,
            is_cmyk: self.photometric == Some(SEPARATED) && self.has_cmyk_inks,
            // CIELab, and its encodings by the ICC and the ITU.
            is_lab: matches!(self.photometric, Some(8..=10)),
            ..Tones::default()
        })
    }
}
