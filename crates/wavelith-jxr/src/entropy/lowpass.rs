//! The DC and lowpass bands of a plane: MB_DC, MB_LP and their prediction.

use fearless_simd::{i32x16, prelude::*};
use wavelith_core::{Result, memory};

use super::automaton::State;
use super::block::BlockCodes;
use super::codes::{ABS_LEVEL_INDEX, Adaptive, CBPLP_SUBSAMPLED, CBPLP_YUV444, VAL_DC_YUV, read_level};
use super::refinement::{self, Locator, Model};
use super::scan::Scan;
use crate::bits::Bits;
use crate::header::{DC, Format, LOWPASS, Plane};

/// The DC and lowpass coefficients of one channel of a macroblock.
pub type Coefficients = [i32; 16];

/// Where the counts of empty and of full patterns start.
pub const LOWPASS_BALANCE: i32 = 1;
/// For 4:2:2 and 4:2:0: the coefficients of U or V in the order of their run-level codes, and of their plain bits.
pub const SUBSAMPLED_ORDERS: [[&[usize]; 2]; 2] =
    [[&[4, 2, 1, 3, 6, 5, 7], &[2, 1, 3, 4, 6, 5, 7]], [&[2, 1, 3], &[2, 1, 3]]];

/// The neighbour that values are predicted from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Left,
    Above,
    Neither,
}

impl Direction {
    /// Picks the direction along which the picture changes far less than along the other.
    #[inline(always)]
    fn of_least_change(horizontal: u64, vertical: u64) -> Self {
        match (4 * horizontal < vertical, 4 * vertical < horizontal) {
            (true, _) => Self::Left,
            (_, true) => Self::Above,
            _ => Self::Neither,
        }
    }
}

pub struct Lowpass {
    format: Format,
    dc_levels: [Adaptive<7>; 2],
    dc_model: Model,
    pub codes: BlockCodes,
    pub scan: Scan,
    model: Model,
    /// These sink while macroblocks have no coded channel, and while they have all of them.
    pattern_counts: [i32; 2],
    /// Each channel of the macroblock at hand.
    pub current: Vec<Coefficients>,
    /// The latest macroblock of each column, and the index of its quantiser.
    latest: Vec<Coefficients>,
    latest_quantiser: Vec<u8>,
    /// The DC values above the left neighbour.
    corner: [i32; 3],
}

impl Lowpass {
    pub fn new(plane: &Plane, columns: usize) -> Result<Self> {
        Ok(Self {
            format: plane.format,
            dc_levels: [(); 2].map(|()| Adaptive::new(&ABS_LEVEL_INDEX)),
            dc_model: Model::new(DC, plane),
            codes: BlockCodes::new(),
            scan: Scan::HORIZONTAL,
            model: Model::new(LOWPASS, plane),
            pattern_counts: [LOWPASS_BALANCE; 2],
            current: vec![[0; 16]; plane.channels],
            latest: memory::zeroed(columns * plane.channels)?,
            latest_quantiser: memory::zeroed(columns)?,
            corner: [0; 3],
        })
    }

    #[inline(always)]
    pub fn adapt(&mut self) {
        self.dc_levels.iter_mut().for_each(Adaptive::adapt);
        self.codes.adapt();
    }

    /// Starts a macroblock, with zeros for its lowpass coefficients.
    #[inline(always)]
    pub fn read_dc(&mut self, bits: &mut Bits) {
        let joint = self.format.is_yuv();
        let flags = if joint { VAL_DC_YUV.read(bits) } else { 0 };
        let mut counts = [0; 2];
        for (channel, coefficients) in self.current.iter_mut().enumerate() {
            let class = usize::from(channel > 0);
            let mut value = 0;
            if if joint { flags >> (2 - channel) & 1 != 0 } else { bits.flag() } {
                let symbol = self.dc_levels[if joint { class } else { 0 }].read(bits);
                value = read_level(bits, symbol) - 1;
                counts[class] += 1;
            }
            let len = self.dc_model.bits[class];
            value = value << len | bits.read(len) as i32;
            let sign = -(bits.take(u32::from(value != 0)) as i32);
            *coefficients = [0; 16];
            coefficients[0] = (value ^ sign).wrapping_sub(sign);
        }
        self.dc_model.update(counts);
    }

    #[inline(always)]
    pub fn read_lowpass<S: Simd>(&mut self, simd: S, bits: &mut Bits) {
        let subsampled = self.format.subsampling(1)[0] > 0;
        let pattern = self.read_pattern(bits, subsampled);
        let mut counts = [0; 2];
        for channel in 0..if subsampled { 1 } else { self.current.len() } {
            let (class, coefficients) = (usize::from(channel > 0), &mut self.current[channel]);
            let len = self.model.bits[class];
            let (mut locator, dc) = (Locator::new(len), coefficients[0]);
            if pattern >> channel & 1 != 0 {
                counts[class] += self.codes.readers[class].read(
                    bits,
                    State::START,
                    #[inline(always)]
                    |place, value, last| {
                        let index = self.scan.visit(place) / 16;
                        coefficients[index] = value;
                        locator.mark(index);
                        !last
                    },
                );
            }
            if len > 0 {
                let mut found = [0; 16];
                locator.locate(bits, |index, word| found[index] = word);
                let coarse = i32x16::load_array_ref(simd, coefficients);
                refinement::refine(simd, coarse, &found, len, len).store_array(coefficients);
            }
            coefficients[0] = dc;
        }
        if subsampled {
            counts[1] = self.read_subsampled(bits, pattern & 2 != 0);
        }
        self.model.update(counts);
    }

    /// Reads which channels have run-level coded coefficients (CBPLP).
    #[inline(always)]
    fn read_pattern(&mut self, bits: &mut Bits, subsampled: bool) -> u32 {
        if !self.format.is_yuv() {
            let channels = self.current.len() as u32;
            return bits.read(channels).reverse_bits() >> (32 - channels);
        }
        let (len, code) = if subsampled { (2, &CBPLP_SUBSAMPLED) } else { (3, &CBPLP_YUV444) };
        let (all, [none_count, all_count]) = ((1 << len) - 1, self.pattern_counts);
        let pattern = if none_count <= 0 || all_count < 0 {
            code.read(bits) as u32 ^ if all_count < none_count { all } else { 0 }
        } else {
            bits.read(len)
        };
        let count = |count: i32, hit| (count + 1 - 4 * i32::from(hit)).clamp(-8, 7);
        self.pattern_counts = [count(none_count, pattern == 0), count(all_count, pattern == all)];
        pattern
    }

    /// Reads subsampled U and V, which take turns in the last places of one block.
    #[inline(always)]
    fn read_subsampled(&mut self, bits: &mut Bits, coded: bool) -> u32 {
        let [scan, refined] = SUBSAMPLED_ORDERS[usize::from(self.format == Format::Yuv420)];
        let (first, chroma, mut count) = (16 - 2 * scan.len(), &mut self.current[1..], 0);
        if coded {
            count = self.codes.readers[1].read(
                bits,
                State::First { previous: first - 1 },
                |place, value, last| {
                    if place > 0 {
                        chroma[place % 2][scan[(place - first) / 2]] = value;
                    }
                    !last
                },
            );
        }
        for &index in refined {
            for coefficients in &mut *chroma {
                coefficients[index] = refinement::refine_one(bits, coefficients[index], self.model.bits[1]);
            }
        }
        count
    }

    /// Adds the prediction to the macroblock at `[x, y]` of the tile.
    #[inline(always)]
    pub fn predict(&mut self, [x, y]: [usize; 2], quantiser: u8) {
        let (channels, left_column) = (self.current.len(), x.saturating_sub(1));
        let left = &self.latest[left_column * channels..][..channels];
        let above = &self.latest[x * channels..][..channels];
        let direction = match (x, y) {
            (0, 0) => Direction::Neither,
            (0, _) => Direction::Above,
            (_, 0) => Direction::Left,
            _ => Direction::of_least_change(self.dc_change(above), self.dc_change(left)),
        };
        let same_quantiser =
            quantiser == self.latest_quantiser[if direction == Direction::Left { left_column } else { x }];
        for (channel, ((own, left), above)) in self.current.iter_mut().zip(left).zip(above).enumerate() {
            let subsampling = self.format.subsampling(channel);
            // In the first macroblock, both neighbours are zeros.
            let mean = left[0].wrapping_add(above[0]).wrapping_add(subsampling[0] as i32) >> 1;
            own[0] = own[0].wrapping_add([left[0], above[0], mean][direction as usize]);
            let mut add = |to: usize, value: i32| own[to] = own[to].wrapping_add(value);
            match (if same_quantiser { direction } else { Direction::Neither }, subsampling) {
                (Direction::Neither, _) => {}
                (Direction::Left, [0, _]) => [4, 8, 12].into_iter().for_each(|at| add(at, left[at])),
                (Direction::Left, [_, 0]) => [2, 4, 6].into_iter().for_each(|at| add(at, left[at])),
                (Direction::Left, _) => add(2, left[2]),
                (Direction::Above, [0, _]) => [1, 2, 3].into_iter().for_each(|at| add(at, above[at])),
                (Direction::Above, [_, 0]) => {
                    [(4, 4), (1, 5)].into_iter().for_each(|(to, at)| add(to, above[at]))
                }
                (Direction::Above, _) => add(1, above[1]),
            }
            if subsampling == [1, 0] && direction == Direction::Above {
                own[5] = own[5].wrapping_add(own[1]);
            }
        }
        self.corner.iter_mut().zip(above).for_each(|(corner, above)| *corner = above[0]);
        self.latest[x * channels..][..channels].copy_from_slice(&self.current);
        self.latest_quantiser[x] = quantiser;
    }

    /// How much the DC values change from the corner to a neighbour.
    #[inline(always)]
    fn dc_change(&self, neighbour: &[Coefficients]) -> u64 {
        let change = |channel: usize| u64::from(self.corner[channel].abs_diff(neighbour[channel][0]));
        if !self.format.has_chroma() {
            return change(0);
        }
        let [columns, rows] = self.format.subsampling(1);
        (change(0) << (1 + columns + rows)) + change(1) + change(2)
    }

    /// The direction in which the highpass coefficients of the macroblock at hand are predicted.
    #[inline(always)]
    pub fn highpass_direction(&self) -> Direction {
        let size = |channel: usize, index: usize| u64::from(self.current[channel][index].unsigned_abs());
        let chroma = |index| size(1, index) + size(2, index);
        let (horizontal, vertical) = match self.format {
            Format::Gray | Format::Channels => (0, 0),
            Format::Yuv420 => (chroma(1), chroma(2)),
            Format::Yuv422 => (chroma(1) + chroma(5), chroma(2) + chroma(6)),
            Format::Yuv444 | Format::Yuvk => (chroma(1), chroma(4)),
        };
        Direction::of_least_change(
            horizontal + size(0, 1) + size(0, 2) + size(0, 3),
            vertical + size(0, 4) + size(0, 8) + size(0, 12),
        )
    }
}
