//! Coding parameters: the COD, COC, QCD, QCC, RGN and POC marker segments (A.6).

use std::borrow::Cow;
use std::ops::Range;

use wavelith_core::{Result, bail, ensure, error};

use super::markers::{COC, COD, Header, POC, QCC, QCD, RGN};
use super::reader::Reader;
use crate::limits::MAX_PROGRESSIONS;

/// The code-block style byte (table A.19, and table A.3 of T.814).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockStyle(pub u8);

impl BlockStyle {
    /// From the fifth plane on, significance and refinement passes are raw bits.
    pub const BYPASS: u8 = 1;
    /// Contexts are reset after each pass.
    pub const RESET: u8 = 2;
    /// Each pass is a codeword segment.
    pub const TERMINATE_ALL: u8 = 4;
    /// Contexts ignore the stripe below.
    pub const CAUSAL: u8 = 8;
    /// Segments end predictably. Decoding does not depend on it.
    pub const PREDICTABLE: u8 = 16;
    /// Each cleanup pass ends with the symbol 1010.
    pub const SEGMENTATION: u8 = 32;
    /// Blocks are high-throughput ones.
    pub const HT: u8 = 64;
    /// With [`Self::HT`]: each block may be of either kind.
    pub const MIXED: u8 = 128;

    /// Whether any of `flags` is set.
    pub fn has(self, flags: u8) -> bool {
        self.0 & flags != 0
    }
}

/// The nesting of layer, resolution, component and position, outermost first (table A.16).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Lrcp,
    Rlcp,
    Rpcl,
    Pcrl,
    Cprl,
}

impl Order {
    fn parse(code: u8) -> Result<Self> {
        let orders = [Self::Lrcp, Self::Rlcp, Self::Rpcl, Self::Pcrl, Self::Cprl];
        orders
            .get(usize::from(code))
            .copied()
            .ok_or_else(|| error!(Corrupt, "there is no progression order {code}"))
    }
}

/// The packets, not sent before, of some resolutions and components, up to a layer.
#[derive(Clone, Debug)]
pub struct Progression {
    pub order: Order,
    pub layers: u16,
    pub resolutions: Range<u8>,
    pub components: Range<u16>,
}

/// How one component of a tile is coded.
#[derive(Clone, Copy, Debug, Default)]
pub struct ComponentCoding<'a> {
    pub levels: u8,
    pub log_block_size: [u8; 2],
    pub style: BlockStyle,
    pub reversible: bool,
    /// A byte for each resolution, or none for the largest precincts.
    precincts: &'a [u8],
    /// The body of a QCD segment.
    quantisation: &'a [u8],
    pub roi_shift: u8,
}

/// A band's quantiser (E.1).
#[derive(Clone, Copy, Debug)]
pub struct Quantiser {
    /// Mb, of equation E-2.
    pub planes: u32,
    pub exponent: i32,
    pub mantissa: u16,
}

impl<'a> ComponentCoding<'a> {
    /// Reads SPcod or SPcoc (table A.15).
    fn set_style(&mut self, mut fields: Reader<'a>, has_precincts: bool) -> Result<()> {
        let (levels, width, height) = (fields.u8()?, fields.u8()?, fields.u8()?);
        ensure!(levels <= 32, Corrupt, "there are {levels} wavelet levels, and the format allows 32");
        ensure!(width.saturating_add(height) <= 8, Corrupt, "the code-blocks have more than 4096 samples");
        (self.levels, self.log_block_size, self.style) =
            (levels, [width + 2, height + 2], BlockStyle(fields.u8()?));
        let wavelet = fields.u8()?;
        ensure!(wavelet <= 1, Unsupported, "wavelet {wavelet} is neither the 9/7 nor the 5/3");
        self.reversible = wavelet == 1;
        self.precincts = fields.bytes(if has_precincts { usize::from(levels) + 1 } else { 0 })?;
        let divisible = (1..=levels).all(|resolution| !self.log_precinct_size(resolution).contains(&0));
        ensure!(divisible, Corrupt, "a precinct above the lowest resolution is one sample wide or high");
        Ok(())
    }

    pub fn log_precinct_size(&self, resolution: u8) -> [u8; 2] {
        self.precincts.get(usize::from(resolution)).map_or([15, 15], |byte| [byte & 15, byte >> 4])
    }

    /// The quantiser of a band, counted in codestream order from LL.
    pub fn quantiser(&self, band: usize) -> Result<Quantiser> {
        let missing = || error!(Corrupt, "the quantisation marker segment has no step size for band {band}");
        let (&kind, values) = self.quantisation.split_first().ok_or_else(missing)?;
        let pair = |index: usize| values.as_chunks().0.get(index).map(|&pair| u16::from_be_bytes(pair));
        let (packed, levels_up) = match kind & 31 {
            0 => (values.get(band).map(|&byte| u16::from(byte >> 3) << 11), 0),
            1 => (pair(0), band.saturating_sub(1) / 3), // derived from LL's: equation E-5
            2 => (pair(band), 0),
            other => bail!(Unsupported, "there is no quantisation style {other} in JPEG 2000 Part 1"),
        };
        let packed = packed.ok_or_else(missing)?;
        let exponent = (i32::from(packed >> 11) - levels_up as i32).max(0);
        let planes = (u32::from(kind >> 5) + exponent as u32).saturating_sub(1);
        Ok(Quantiser { planes, exponent, mantissa: packed & 0x7ff })
    }
}

/// How a tile is coded.
#[derive(Clone, Debug, Default)]
pub struct Coding<'a> {
    pub order: Order,
    pub layers: u16,
    /// Whether the first three components have a colour transform.
    pub transforms_colour: bool,
    pub components: Vec<ComponentCoding<'a>>,
    /// From POC segments. If there are none, `order` covers the whole tile.
    pub progressions: Vec<Progression>,
}

impl<'a> Coding<'a> {
    /// The defaults that the main header sets.
    pub fn main(header: Header<'a>, components: usize) -> Result<Self> {
        for (marker, name) in [(COD, "COD"), (QCD, "QCD")] {
            ensure!(
                header.all(marker).next().is_some(),
                Corrupt,
                "the main header has no {name} marker segment"
            );
        }
        let mut coding = Self { components: vec![ComponentCoding::default(); components], ..Self::default() };
        coding.apply(header.segments())?;
        Ok(coding)
    }

    /// The defaults with a tile's own segments over them.
    pub fn for_tile(&self, headers: impl Iterator<Item = Header<'a>>) -> Result<Cow<'_, Self>> {
        let matters = |segment: &(u16, _)| matches!(segment.0, COD | COC | QCD | QCC | RGN | POC);
        let mut segments = headers.flat_map(Header::segments).filter(matters).peekable();
        if segments.peek().is_none() {
            return Ok(Cow::Borrowed(self));
        }
        let mut coding = self.clone();
        coding.apply(segments)?;
        Ok(Cow::Owned(coding))
    }

    /// Within one header a component's own segment beats the general one, wherever it stands.
    fn apply(&mut self, segments: impl Iterator<Item = (u16, &'a [u8])>) -> Result<()> {
        let (mut style, mut quantisation, mut specific, mut progressions) =
            (None, None, Vec::new(), Vec::new());
        for (marker, segment) in segments {
            match marker {
                COD => style = Some(segment),
                QCD => quantisation = Some(segment),
                COC | QCC | RGN => specific.push((marker, segment)),
                POC => self.parse_progressions(segment, &mut progressions)?,
                _ => {}
            }
        }
        if let Some(segment) = style {
            self.set_style(segment)?;
        }
        if let Some(segment) = quantisation {
            self.components.iter_mut().for_each(|component| component.quantisation = segment);
        }
        if !progressions.is_empty() {
            self.progressions = progressions;
        }
        specific.into_iter().try_for_each(|(marker, segment)| self.set_for_component(marker, segment))
    }

    fn set_style(&mut self, segment: &'a [u8]) -> Result<()> {
        let mut fields = Reader::new(segment, "COD marker segment");
        let flags = fields.u8()?;
        ensure!(flags < 8, Unsupported, "the coding style {flags:#04x} is an extension of JPEG 2000 Part 2");
        (self.order, self.layers) = (Order::parse(fields.u8()?)?, fields.u16()?);
        ensure!(self.layers > 0, Corrupt, "the image has no layers");
        let transform = fields.u8()?;
        ensure!(
            transform <= 1,
            Unsupported,
            "component transform {transform} is an extension of JPEG 2000 Part 2"
        );
        self.transforms_colour = transform == 1 && self.components.len() >= 3;
        self.components.iter_mut().try_for_each(|component| component.set_style(fields, flags & 1 != 0))
    }

    fn set_for_component(&mut self, marker: u16, segment: &'a [u8]) -> Result<()> {
        let mut fields = Reader::new(segment, "marker segment for one component");
        let index = fields.number(self.index_len())?;
        let Some(component) = self.components.get_mut(index as usize) else {
            bail!(Corrupt, "a marker segment names component {index}, which does not exist");
        };
        match marker {
            COC => {
                let flags = fields.u8()?;
                component.set_style(fields, flags & 1 != 0)?;
            }
            QCC => component.quantisation = fields.rest,
            _ => {
                ensure!(
                    fields.u8()? == 0,
                    Unsupported,
                    "the region of interest is an extension of JPEG 2000 Part 2"
                );
                component.roi_shift = fields.u8()?;
            }
        }
        Ok(())
    }

    fn parse_progressions(&self, segment: &[u8], into: &mut Vec<Progression>) -> Result<()> {
        let mut fields = Reader::new(segment, "POC marker segment");
        while !fields.rest.is_empty() {
            let (first_resolution, first_component) = (fields.u8()?, fields.number(self.index_len())? as u16);
            let (layers, resolution_end) = (fields.u16()?, fields.u8()?);
            let component_end = match fields.number(self.index_len())? {
                0 => u16::MAX,
                end => end as u16,
            };
            let order = Order::parse(fields.u8()?)?;
            let (resolutions, components) =
                (first_resolution..resolution_end, first_component..component_end);
            ensure!(
                into.len() < MAX_PROGRESSIONS,
                LimitExceeded,
                "there are over {MAX_PROGRESSIONS} changes of progression"
            );
            into.push(Progression { order, layers, resolutions, components });
        }
        Ok(())
    }

    /// Bytes in a component's index.
    fn index_len(&self) -> usize {
        if self.components.len() > 256 { 2 } else { 1 }
    }
}
