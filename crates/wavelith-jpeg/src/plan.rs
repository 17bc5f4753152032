//! What to decode of an image, checked once for both back ends.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use fearless_simd::Level;
use wavelith_core::geometry::region_within;
use wavelith_core::output::{Declared, Output, Ycc};
use wavelith_core::{Colour, DecodeOptions, Error, Result, SampleType, ensure, error};

use crate::frame::{Frame, MAX_COMPONENTS, Process};
use crate::headers::Headers;
use crate::markers::{self, RST0, RST7};
use crate::scan::Scan;
use crate::tables::{HuffmanTable, Quantiser, TableId};

/// At this reduction a block is one sample.
pub const MAX_REDUCE: u8 = 3;
/// Every block takes at least a bit. Lenient decoding makes up no more samples than this.
const MAX_MISSING_SAMPLES: u64 = 1 << 28;

/// Columns, then rows.
pub type Rect = [Range<usize>; 2];

/// How a component's blocks become a channel of the output.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Component {
    /// Samples on a side of a decoded block: 8, 4, 2 or 1. As in libjpeg, a subsampled component is
    /// reduced less than the others where that spares upsampling it.
    pub block_size: usize,
    /// The columns and rows of its decoded samples, without the padding of its last blocks.
    pub size: [usize; 2],
    /// How many columns and rows of the channel a sample covers, 1 to 4 each.
    pub upsampling: [usize; 2],
    /// Whether upsampling is libjpeg's triangle filter, and not repetition. The factors are then 1
    /// or 2, and a neighbour outside `size` is the nearest sample inside.
    pub smooth: bool,
    /// The part of the upsampled component that is the channel. Only raw channels differ in it, and
    /// may be empty. A reduced lossless channel has the upsampled values at `crop << reduce`.
    pub crop: Rect,
    /// The decoded samples that the channel depends on.
    pub needed: Rect,
    quantiser: Option<TableId>,
}

/// What becomes of the upsampled components, in the order of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversion {
    /// The first three go from YCbCr to RGB.
    pub ycc: Option<Ycc>,
    /// Those three are then taken from the greatest value, which makes CMYK of YCCK.
    pub inverts: bool,
    /// Each word is shifted left and then right by this much, which drops unused bits and extends a declared sign.
    pub sign_shift: u32,
    /// Whether the shift to the right brings in the sign, or zeros.
    pub is_signed: bool,
}

/// A JPEG image with everything settled that can be known from its headers.
#[derive(Clone)]
pub struct Plan<'a> {
    bytes: Cow<'a, [u8]>,
    shared_tables: Option<Arc<[u8]>>,
    frame: Frame,
    scans: Vec<Scan>,
    components: [Component; MAX_COMPONENTS],
    mcus: Rect,
    reduce: u8,
    conversion: Conversion,
    output: Output,
    warnings: Vec<String>,
    lenient: bool,
    pub(crate) level: Level,
}

impl<'a> Plan<'a> {
    /// Reads the headers. `shared_tables` is a stream of tables alone, such as TIFF's JPEGTables.
    pub fn new(
        bytes: Cow<'a, [u8]>,
        shared_tables: Option<Arc<[u8]>>,
        options: &DecodeOptions,
        declared: Declared,
    ) -> Result<Self> {
        let reduce = options.reduce;
        ensure!(
            reduce <= MAX_REDUCE,
            InvalidArgument,
            "JPEG can be reduced {MAX_REDUCE} times at most, not {reduce}"
        );
        let mut headers = Headers::read(&bytes, shared_tables.as_deref().unwrap_or_default())?;
        let frame = headers.frame;
        frame.check_supported()?;
        let colours = headers.colour_evidence(declared.colour);
        let scans = headers.scans()?;
        if let Some(error) = scans.damage.as_ref().filter(|_| !options.lenient) {
            return Err(error.clone());
        }

        let mut warnings: Vec<_> = scans.damage.iter().map(Error::to_string).collect();
        warnings.extend(headers.doubt(&scans).map(str::to_owned));

        let pixels = pixels(&frame, options)?;
        let mut components: [Component; MAX_COMPONENTS] = Default::default();
        let mut sizes = [(0, 0); MAX_COMPONENTS];
        for index in 0..frame.components {
            let component = Component::new(&frame, index, &pixels, options)?;
            sizes[index] = (component.crop[0].len() as u32, component.crop[1].len() as u32);
            components[index] = Component { quantiser: scans.quantisers[index], ..component };
        }
        let mcus = [0, 1].map(|axis| covering_mcus(&frame, &components, axis));
        check_length(&frame, &mcus, bytes.len(), options.lenient)?;

        let natural = natural_type(&frame);
        let (native, conversion) = if options.raw {
            (natural, Conversion::default())
        } else {
            let native = declared.delivered_type(natural);
            let decision = colours.decide(options.colour)?;
            warnings.extend(decision.warning.map(str::to_owned));
            let is_ycck = colours.transformed && options.colour == Colour::Auto;
            // Lossy samples may overshoot their bits, and would wrap round.
            let bits =
                declared.bits_stored.filter(|_| frame.process == Process::Lossless && !decision.to_rgb);
            (native, Conversion::new(frame.precision, bits, decision.to_rgb, is_ycck, native))
        };
        Ok(Self {
            output: Output::new(native, &sizes[..frame.components], options)?,
            bytes,
            shared_tables,
            frame,
            scans: scans.list,
            components,
            mcus,
            reduce,
            conversion,
            warnings,
            lenient: options.lenient,
            level: Level::new(),
        })
    }

    /// The picture as it is stored.
    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// The components, which are also the channels of the output.
    pub fn components(&self) -> &[Component] {
        &self.components[..self.frame.components]
    }

    /// The scans in their order. There is at least one.
    pub fn scans(&self) -> &[Scan] {
        &self.scans
    }

    /// The scan, if the image is not progressive and one scan has all its components.
    pub fn only_scan(&self) -> Option<&Scan> {
        let is_whole = self.scans[0].components().len() == self.frame.components;
        (is_whole && self.frame.process != Process::Progressive).then(|| &self.scans[0])
    }

    /// A scan's entropy-coded bytes, stuffed and with their restart markers. Those of the last scan
    /// lack an end marker that ends the file, but may go on past one that does not.
    pub fn data(&self, scan: &Scan) -> &[u8] {
        &self.bytes[scan.data.clone()]
    }

    /// Whether the markers between a scan's intervals are RST0, RST1 and so on, as far as it has any.
    pub fn restarts_in_turn(&self, scan: &Scan) -> bool {
        let restarts = (scan.units[0] * scan.units[1] - 1).checked_div(scan.restart_interval).unwrap_or(0);
        let mut from = 0;
        let codes = std::iter::from_fn(|| {
            let (at, code) = markers::find(self.data(scan), from)?;
            from = at + 2;
            Some(code)
        });
        codes.take(restarts).zip((RST0..=RST7).cycle()).all(|(code, expected)| code == expected)
    }

    /// A Huffman table of a scan.
    pub fn huffman(&self, table: TableId) -> HuffmanTable<'_> {
        HuffmanTable(self.table(table))
    }

    /// A component's quantisation table. Its steps are 0 if it has none.
    pub fn quantiser(&self, component: usize) -> Quantiser<'_> {
        Quantiser(self.components[component].quantiser.map_or(&[0; 64], |table| self.table(table)))
    }

    fn table(&self, table: TableId) -> &[u8] {
        table.bytes(&self.bytes, self.shared_tables.as_deref().unwrap_or_default())
    }

    /// The MCUs that hold all [needed](Component::needed) samples. Lossless samples are also
    /// predicted from whole rows, back to the last restart.
    pub fn mcus(&self) -> &Rect {
        &self.mcus
    }

    /// How many times the resolution is halved.
    pub fn reduce(&self) -> u8 {
        self.reduce
    }

    /// The part of the reduction that is made by leaving samples out.
    pub(crate) fn skip(&self) -> u8 {
        if self.frame.process == Process::Lossless { self.reduce } else { 0 }
    }

    /// How components become channels.
    pub fn conversion(&self) -> Conversion {
        self.conversion
    }

    /// The layout and the type of the result.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// Whether damage gives a warning in place of an error.
    pub fn is_lenient(&self) -> bool {
        self.lenient
    }

    /// Doubts about the colours, and the damage in the headers that lenient decoding passed over.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Uses the vector instructions of `level` in place of the best that the machine has.
    #[must_use]
    pub fn with_level(self, level: Level) -> Self {
        Self { level, ..self }
    }
}

impl std::fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan(JPEG, {} bytes to {})", self.bytes.len(), self.output.layout())
    }
}

pub fn natural_type(frame: &Frame) -> SampleType {
    if frame.precision <= 8 { SampleType::U8 } else { SampleType::U16 }
}

/// The pixels, after reduction, that the options ask for.
fn pixels(frame: &Frame, options: &DecodeOptions) -> Result<Rect> {
    let region = region_within(options, frame.size[0] as u32, frame.size[1] as u32)?;
    let reduced = |length: u32| (length as usize).div_ceil(1 << options.reduce);
    let pixels = [(region.x, region.width), (region.y, region.height)]
        .map(|(start, len)| reduced(start)..reduced(start + len));
    let is_empty = pixels.iter().any(Range::is_empty);
    ensure!(!is_empty, InvalidArgument, "the region {region} holds no pixel at reduction {}", options.reduce);
    Ok(pixels)
}

fn covering_mcus(frame: &Frame, components: &[Component], axis: usize) -> Range<usize> {
    let each = components[..frame.components].iter().zip(frame.sampling).map(|(component, factors)| {
        let side = factors[axis] * component.block_size;
        component.needed[axis].start / side..component.needed[axis].end.div_ceil(side)
    });
    let all = each.filter(|mcus| !mcus.is_empty()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    all.unwrap_or(0..1)
}

/// Refuses a picture that its bytes cannot hold, before memory and time are spent on it.
fn check_length(frame: &Frame, mcus: &Rect, bytes: usize, lenient: bool) -> Result<()> {
    let whole_mcus = frame.mcus()[0].saturating_sub(1) as u64 * (mcus[1].end as u64 - 1);
    let excused = if lenient { MAX_MISSING_SAMPLES / frame.block_side().pow(2) as u64 } else { 0 };
    let [width, height] = frame.size;
    ensure!(
        whole_mcus * frame.mcu_blocks() as u64 <= 8 * bytes as u64 + excused,
        Truncated,
        "{bytes} bytes are too few for a picture of {width}x{height}"
    );
    Ok(())
}

impl Component {
    fn new(frame: &Frame, index: usize, pixels: &Rect, options: &DecodeOptions) -> Result<Self> {
        let factors = frame.sampling[index];
        let most = frame.max_sampling();
        let is_lossless = frame.process == Process::Lossless;
        let least_block = if is_lossless { 1 } else { 8 >> options.reduce };
        let mut component = Self { block_size: least_block, upsampling: [1, 1], ..Self::default() };
        if options.raw {
            let scaled = |axis: usize, at: usize| (at * factors[axis]).div_ceil(most[axis]);
            component.crop =
                [0, 1].map(|axis| scaled(axis, pixels[axis].start)..scaled(axis, pixels[axis].end));
        } else {
            if (0..2).any(|axis| !most[axis].is_multiple_of(factors[axis])) {
                return Err(error!(
                    Unsupported,
                    "component {index} is sampled {}x{} beside {}x{}, which is no whole ratio; decode it raw",
                    factors[0],
                    factors[1],
                    most[0],
                    most[1]
                ));
            }
            component.crop = pixels.clone();
            component.upsampling = [0, 1].map(|axis| most[axis] / factors[axis]);
            while component.block_size < frame.block_side()
                && component.upsampling.iter().all(|by| by % 2 == 0)
            {
                component.block_size *= 2;
                component.upsampling = component.upsampling.map(|by| by / 2);
            }
        }
        component.size = [0, 1].map(|axis| {
            (frame.size[axis] * factors[axis] * component.block_size)
                .div_ceil(most[axis] * frame.block_side())
        });
        component.smooth = least_block > 1
            && match component.upsampling {
                [2, 1 | 2] => component.size[0] > 2,
                other => other == [1, 2],
            };
        let skip = if is_lossless { options.reduce } else { 0 };
        component.needed = [0, 1].map(|axis| component.samples_for(axis, skip));
        Ok(component)
    }

    /// The samples along an axis that the crop depends on, if it has one value in `1 << skip`.
    fn samples_for(&self, axis: usize, skip: u8) -> Range<usize> {
        let crop = &self.crop[axis];
        if crop.is_empty() {
            return 0..0;
        }
        let by = self.upsampling[axis];
        let reach = usize::from(self.smooth && by == 2);
        let first = (crop.start << skip).saturating_sub(reach) / by;
        let last = (((crop.end - 1) << skip) + reach) / by;
        first..self.size[axis].min(last + 1)
    }
}

impl Conversion {
    fn new(precision: u8, bits_stored: Option<u8>, to_rgb: bool, is_ycck: bool, native: SampleType) -> Self {
        let bits = bits_stored.unwrap_or(precision);
        let is_signed = native.is_signed() && bits <= precision;
        let ycc = Ycc { neutral: 1 << (precision - 1), range: (0, (1 << precision) - 1) };
        Self {
            ycc: (to_rgb || is_ycck).then_some(ycc),
            inverts: is_ycck,
            sign_shift: if is_signed || bits < precision { 32 - u32::from(bits) } else { 0 },
            is_signed,
        }
    }
}
