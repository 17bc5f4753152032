//! What a second entropy decoder needs to be the twin of [`TileReader`]: the codes, the constants, and each tile's
//! headers. That decoder reads gray and YUV planes whose macroblocks do not choose their quantisers.

pub use super::PERIOD;
use super::TileReader;
pub use super::automaton::{LAST_PLACE, Symbol, place_after_zeros};
pub use super::codes::{
    ABS_LEVEL_INDEX, CBPLP_SUBSAMPLED, CBPLP_YUV444, Code, FIRST_INDEX, Family, INDEX, LAST_INDEX,
    LEVEL_ESCAPE, LEVEL_RANGES, MOST_EVIDENCE, NUM_BLKCBPHP_YUV, NUM_CBPHP, THRESHOLD, VAL_DC_YUV,
    read_level,
};
pub use super::highpass::LANES;
pub use super::lowpass::{LOWPASS_BALANCE, SUBSAMPLED_ORDERS};
pub use super::pattern::{PATTERN_BALANCE, TABLES};
use super::refinement::Model;
pub use super::refinement::{MODEL_TARGET, MOST_PLAIN_BITS, PLAIN_ORDER};
use super::scan::Scan;
pub use crate::bits::Bits;
use crate::header::Format;
pub use crate::header::{DC, FLEXBITS, HIGHPASS, LOWPASS};
use crate::{Part, Plan};

/// The most channels of such a plane.
pub const CHANNELS: usize = 3;

/// The total and the coefficient of each place, as the horizontal and the vertical scan start.
pub fn scans() -> [[(u32, u8); 16]; 2] {
    [Scan::HORIZONTAL.places(), Scan::VERTICAL.places()]
}

/// A tile whose headers have been read. Arrays of three are for the bands, or the channels.
#[derive(Debug)]
pub struct TileStart {
    /// The bits that the header takes in each of [`Part::packets_of`].
    pub header_bits: [u32; 4],
    /// Whether each packet reaches the end of the codestream.
    pub last: [bool; 4],
    /// Whether each band has its own packet, or all share the first.
    pub separate: bool,
    /// How many bands to read.
    pub bands: usize,
    /// How many of the lowest flexbits the encoder left out.
    pub trim: u32,
    /// The step sizes.
    pub steps: [[i32; CHANNELS]; 3],
    /// Each channel's [`leak_limit`](crate::staged::Unit::leak_limit) while it has a highpass band.
    pub leak_limits: [i32; CHANNELS],
    /// How many plain bits the first macroblock has.
    pub plain_bits: [u32; 3],
    /// What a coded coefficient of luma and of chroma counts towards [`MODEL_TARGET`], in sixteenths.
    pub weights: [[u32; 2]; 3],
    /// The first macroblock's [`edges`](crate::staged::Unit::edges).
    pub edges: u8,
}

impl TileStart {
    /// `None` if the headers are damaged, or the tile is not for the twin.
    pub fn new(plan: &Plan, part: &Part, tile: [usize; 2]) -> Option<Self> {
        let [plane] = &part.header.planes[..] else { return None };
        if plane.format != Format::Gray && !plane.format.is_yuv() {
            return None;
        }
        let reader = TileReader::new(plan, part, tile).ok().filter(|reader| reader.warning.is_none())?;
        let (own, streams) = (&reader.planes[0], &reader.streams);
        let steps = own.only_steps()?;
        let models = [DC, LOWPASS, HIGHPASS].map(|band| Model::new(band, plane));
        let edge = |axis: usize| u8::from(part.is_edge(axis, reader.left[axis].start)) << axis;
        Some(Self {
            header_bits: streams.bits.map(|bits| bits.position() as u32),
            last: streams.last,
            separate: streams.separate,
            bands: own.bands,
            trim: own.highpass.trim,
            steps: steps.map(|steps| std::array::from_fn(|channel| steps[channel])),
            leak_limits: std::array::from_fn(|channel| own.leak_limit(&steps[HIGHPASS], channel)),
            plain_bits: models.each_ref().map(|model| model.bits[0]),
            weights: models.map(|model| model.weights),
            edges: edge(0) | edge(1),
        })
    }
}
