//! The walk over a file's segments (annex C).

use wavelith_core::colour::{DeclaredColour, Evidence};
use wavelith_core::{ColourSpace, Result, SampleType, bail, ensure, error};

use crate::markers::{self, APP8, DRI, EOI, LSE, SOF55, SOF57, SOI, SOS};
use crate::parameters::{Parameters, Presets};
use crate::transform::Transform;

/// The most components in one scan.
pub const MAX_IN_SCAN: usize = 4;

/// The picture as it is stored.
#[derive(Clone, Copy, Debug)]
pub struct Picture {
    pub width: u32,
    pub height: u32,
    pub components: usize,
    pub precision: u8,
}

impl Picture {
    pub fn sample_type(&self) -> SampleType {
        if self.precision <= 8 { SampleType::U8 } else { SampleType::U16 }
    }
}

#[derive(Clone, Debug)]
pub struct Scan {
    /// Its components' places in the frame header.
    pub components: Vec<usize>,
    /// Whether components alternate from sample to sample, and not from line to line.
    pub is_by_sample: bool,
    pub parameters: Parameters,
    /// The lines from one restart to the next.
    pub interval: u32,
    /// Where its coded data starts.
    pub start: usize,
}

/// What the segments before the first scan say.
pub struct Headers<'a> {
    pub picture: Picture,
    walk: Walk<'a>,
    /// The body of the first scan's header.
    first_scan: &'a [u8],
}

#[derive(Default)]
struct Walk<'a> {
    rest: &'a [u8],
    /// Of all bytes.
    len: usize,
    /// The body of the frame header.
    frame: Option<&'a [u8]>,
    /// The height and width, where they do not fit in the frame header.
    large_size: Option<[u32; 2]>,
    presets: Presets,
    restart_interval: u32,
    spiff_colour: Option<u8>,
    transform: u8,
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u32::from(byte))
}

impl<'a> Headers<'a> {
    /// Reads up to the first scan.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let rest = bytes.strip_prefix(&[0xFF, SOI]);
        let rest =
            rest.ok_or_else(|| error!(Corrupt, "the data does not start with JPEG-LS's SOI marker"))?;
        let mut walk = Walk { rest, len: bytes.len(), ..Walk::default() };
        let first_scan = walk.until_scan()?;
        let frame = walk.frame.ok_or_else(|| error!(Corrupt, "a scan comes before the frame header"))?;
        let &[precision, y0, y1, x0, x1, components, ref each @ ..] = frame else {
            bail!(Corrupt, "the frame header has only {} bytes", frame.len());
        };
        ensure!((2..=16).contains(&precision), Corrupt, "JPEG-LS has no samples of {precision} bits");
        ensure!(
            components > 0 && each.len() == 3 * usize::from(components),
            Corrupt,
            "the frame header has {} bytes for {components} component(s)",
            frame.len()
        );
        let [height, width] = walk.large_size.unwrap_or([number(&[y0, y1]), number(&[x0, x1])]);
        ensure!(height > 0, Unsupported, "JPEG-LS whose height is given by a DNL segment is not supported");
        ensure!(width > 0, Corrupt, "the picture has no columns");
        let picture = Picture { width, height, components: components.into(), precision };
        Ok(Self { picture, walk, first_scan })
    }

    /// Each component's name, sampling factors and an unused byte.
    fn components(&self) -> &'a [[u8; 3]] {
        self.walk.frame.map_or(&[], |frame| frame[6..].as_chunks().0)
    }

    fn is_interleaved(&self) -> bool {
        self.first_scan.first().is_some_and(|&count| count > 1)
    }

    /// The colour transform to undo. CharLS writes its segment for separate scans too, but does not apply it.
    pub fn transform(&self) -> Result<Option<Transform>> {
        let Picture { components, precision, .. } = self.picture;
        let code = self.walk.transform;
        let transform = match code {
            _ if code == 0 || !self.is_interleaved() => return Ok(None),
            1 => Transform::Hp1,
            2 => Transform::Hp2,
            3 => Transform::Hp3,
            _ => bail!(Unsupported, "HP's colour transform {code} is not supported"),
        };
        ensure!(
            components == 3 && matches!(precision, 8 | 16),
            Unsupported,
            "HP's colour transforms are supported for 3 components of 8 or 16 bits, not {components} of {precision}"
        );
        Ok(Some(transform))
    }

    pub fn colour_evidence(&self, container: DeclaredColour) -> Evidence {
        let channels = self.picture.components;
        let header = match (channels, self.walk.spiff_colour) {
            (1, _) => Some(ColourSpace::Gray),
            (3.., Some(3)) => Some(ColourSpace::Ycc),
            (3.., Some(10)) => Some(ColourSpace::Rgb),
            (4.., Some(13)) => Some(ColourSpace::Cmyk),
            (3.., Some(14)) => Some(ColourSpace::Lab),
            _ => None,
        };
        // An HP transform gives back whatever its encoder was given, so it says nothing of the colours.
        Evidence { channels, container, header, header_is_weak: true, ..Evidence::default() }
    }

    /// The first scan. Call it before [`Self::later_scans`].
    pub fn first_scan(&self) -> Result<Scan> {
        let is_whole = |component: &[u8; 3]| component[1] == 0x11;
        ensure!(
            self.picture.components == 1 || self.components().iter().all(is_whole),
            Unsupported,
            "JPEG-LS with subsampled components is not supported"
        );
        self.scan(self.first_scan, &[])
    }

    /// Adds scans until every component has one.
    pub fn later_scans(&mut self, scans: &mut Vec<Scan>) -> Result<()> {
        while scans.iter().map(|scan| scan.components.len()).sum::<usize>() < self.picture.components {
            let header = self.walk.until_scan()?;
            scans.push(self.scan(header, scans)?);
        }
        Ok(())
    }

    /// The scan whose header the walk has just passed.
    fn scan(&self, header: &[u8], earlier: &[Scan]) -> Result<Scan> {
        let &[count, ref each @ .., near, interleave, point_transform] = header else {
            bail!(Corrupt, "a scan header has only {} bytes", header.len());
        };
        ensure!(
            (1..=MAX_IN_SCAN).contains(&count.into()) && each.len() == 2 * usize::from(count),
            Corrupt,
            "a scan header has {} bytes for {count} component(s)",
            header.len()
        );
        ensure!(
            interleave <= 2 && (interleave > 0 || count == 1),
            Corrupt,
            "a scan of {count} component(s) has the interleave mode {interleave}"
        );
        ensure!(point_transform & 15 == 0, Unsupported, "JPEG-LS with a point transform is not supported");

        let mut components = Vec::new();
        for &[name, table] in each.as_chunks().0 {
            ensure!(table == 0, Unsupported, "JPEG-LS with a mapping table (a palette) is not supported");
            let is_free = |index: &usize| {
                !components.contains(index) && !earlier.iter().any(|scan| scan.components.contains(index))
            };
            let named = (0..self.picture.components).filter(|&index| self.components()[index][0] == name);
            // Early encoders misname the only component.
            let index = named.chain((self.picture.components == 1).then_some(0)).find(is_free);
            let unknown =
                || error!(Corrupt, "a scan has component {name}, which is unknown or has had its scan");
            components.push(index.ok_or_else(unknown)?);
        }
        let walk = &self.walk;
        Ok(Scan {
            components,
            is_by_sample: interleave == 2 && count > 1,
            parameters: Parameters::new(self.picture.precision, near, walk.presets)?,
            interval: if walk.restart_interval == 0 { self.picture.height } else { walk.restart_interval },
            start: walk.len - walk.rest.len(),
        })
    }
}

impl<'a> Walk<'a> {
    /// Takes in the segments before the next scan, and returns the body of its header.
    fn until_scan(&mut self) -> Result<&'a [u8]> {
        loop {
            match markers::next_segment(&mut self.rest)? {
                (SOS, header) => return Ok(header),
                (EOI, _) => bail!(Truncated, "the JPEG-LS data ends before every component has had a scan"),
                (SOI | SOF55, _) if self.frame.is_some() => {
                    bail!(Corrupt, "a second JPEG-LS image starts within the first")
                }
                (SOF55, body) => self.frame = Some(body),
                (SOF57, _) => {
                    bail!(Unsupported, "the extensions of JPEG-LS part 2 (T.870) are not supported")
                }
                (LSE, body) => self.set_presets(body)?,
                (DRI, body) if (2..=4).contains(&body.len()) => self.restart_interval = number(body),
                (DRI, body) => bail!(Corrupt, "the restart interval has {} bytes", body.len()),
                (APP8, &[b'm', b'r', b'f', b'x', code]) => self.transform = code,
                (APP8, body) if body.starts_with(b"SPIFF\0") => self.spiff_colour = body.get(18).copied(),
                _ => {}
            }
        }
    }

    fn set_presets(&mut self, body: &[u8]) -> Result<()> {
        match *body {
            [1, ref values @ ..] if values.len() == 10 => {
                let [max_value, thresholds @ .., reset]: [u16; 5] =
                    std::array::from_fn(|index| u16::from_be_bytes(values.as_chunks().0[index]));
                self.presets = Presets { max_value, thresholds, reset };
            }
            // A mapping table matters only if a scan uses it.
            [2 | 3, ..] => {}
            [4, size @ 2..=4, ref sides @ ..] if sides.len() == 2 * usize::from(size) => {
                let (height, width) = sides.split_at(size.into());
                self.large_size = Some([number(height), number(width)]);
            }
            [kind @ 5..=0xFF, ..] => {
                bail!(Unsupported, "presets of kind {kind}, from JPEG-LS part 2 (T.870), are not supported")
            }
            _ => bail!(Corrupt, "an LSE segment of {} bytes is malformed", body.len()),
        }
        Ok(())
    }
}
