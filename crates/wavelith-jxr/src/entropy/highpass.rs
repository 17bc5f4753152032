//! The highpass and flexbits bands of a plane: MB_HP, MB_FLEXBITS, their prediction and staging.

use std::hint::select_unpredictable;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{i32x16, prelude::*};

use super::automaton::State;
use super::block::{BlockCodes, BlockReader};
use super::lowpass::Direction;
use super::pattern::Patterns;
use super::refinement::{self, Locator, Model};
use super::scan::Scan;
use crate::bits::Bits;
use crate::header::{Format, HIGHPASS, Plane};
use crate::staged::Unit;

/// The place in a staged row of each block in coding order, at full size and subsampled.
pub const LANES: [[u8; 16]; 2] = [
    [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15],
    [0, 1, 4, 5, 8, 9, 12, 13, 0, 0, 0, 0, 0, 0, 0, 0],
];

/// One channel of a macroblock, by coefficient and then by block.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
struct Rows {
    /// All zeros between channels. The extra row lets any byte, plus a lane, be an index.
    values: [[i32; 16]; 17],
    /// What the [`Locator`] found.
    flexbits: [[u16; 16]; 16],
}

/// Where the flexbits are.
pub enum Flexbits<'r, 'a> {
    Absent,
    /// After the run-level codes of each block.
    Inline,
    Apart(&'r mut Bits<'a>),
}

/// What the blocks of one channel are read with. Its loops are functions of their own, which leaves
/// all the registers to them.
struct Blocks<'h> {
    reader: &'h mut BlockReader,
    scan: &'h mut Scan,
    rows: &'h mut Rows,
}

impl Blocks<'_> {
    /// Reads the blocks of `pattern`, which are not none, and returns the number of coded coefficients.
    #[inline(never)]
    fn read<S: Simd>(self, simd: S, stream: &mut Bits, lanes: &[u8; 16], mut pattern: u32) -> u32 {
        simd.vectorize(
            #[inline(always)]
            move || {
                let (mut bits, values) = (*stream, self.rows.values.as_flattened_mut());
                let count = self.reader.read(
                    &mut bits,
                    State::START,
                    #[inline(always)]
                    |place, value, last| {
                        let lane = lanes[pattern.trailing_zeros() as usize % 16];
                        values[self.scan.visit(place) + usize::from(lane) % 16] = value;
                        pattern = select_unpredictable(last, pattern & pattern.wrapping_sub(1), pattern);
                        pattern != 0
                    },
                );
                *stream = bits;
                count
            },
        )
    }

    /// The same with `len` flexbits for all blocks, from the first stream if `INLINE`, or else the second.
    #[inline(never)]
    fn read_with_flexbits<S: Simd, const INLINE: bool>(
        mut self,
        simd: S,
        (stream, apart): (&mut Bits, &mut Bits),
        lanes: &[u8],
        mut pattern: u16,
        len: u32,
    ) -> u32 {
        simd.vectorize(
            #[inline(always)]
            move || {
                let (mut bits, mut count) = (*stream, 0);
                for &lane in lanes {
                    let mut locator = Locator::new(len);
                    if pattern & 1 != 0 {
                        count += self.read_block(&mut bits, lane, |index| locator.mark(index));
                    }
                    pattern >>= 1;
                    let found = &mut self.rows.flexbits;
                    let put = |index: usize, word| found[index][usize::from(lane) % 16] = word;
                    if INLINE { locator.locate(&mut bits, put) } else { locator.locate(apart, put) }
                }
                *stream = bits;
                count
            },
        )
    }

    #[inline(always)]
    fn read_block(&mut self, bits: &mut Bits, lane: u8, mut mark: impl FnMut(usize)) -> u32 {
        let values = &mut self.rows.values.as_flattened_mut()[usize::from(lane) % 16..][..256];
        self.reader.read(
            bits,
            State::START,
            #[inline(always)]
            |place, value, last| {
                let offset = self.scan.visit(place);
                values[offset] = value;
                mark(offset / 16);
                !last
            },
        )
    }
}

pub struct Highpass {
    format: Format,
    pub patterns: Patterns,
    pub codes: BlockCodes,
    /// For macroblocks that are not predicted from above, and for those that are.
    pub scans: [Scan; 2],
    model: Model,
    /// Coded luma and chroma coefficients of the macroblock so far.
    counts: [u32; 2],
    /// How many of the lowest bits the encoder left out.
    pub trim: u32,
    rows: Rows,
}

impl Highpass {
    pub fn new(plane: &Plane) -> Self {
        Self {
            format: plane.format,
            patterns: Patterns::new(plane),
            codes: BlockCodes::new(),
            scans: [Scan::HORIZONTAL, Scan::VERTICAL],
            model: Model::new(HIGHPASS, plane),
            counts: [0; 2],
            trim: 0,
            rows: Rows::zeroed(),
        }
    }

    #[inline(always)]
    pub fn adapt(&mut self) {
        self.patterns.adapt();
        self.codes.adapt();
    }

    /// Reads one channel of a macroblock, and returns whether any coefficient may not be zero.
    #[inline(always)]
    pub fn read<S: Simd>(
        &mut self,
        simd: S,
        stream: &mut Bits,
        flexbits: &mut Flexbits,
        channel: usize,
        direction: Direction,
    ) -> bool {
        let (class, [columns, rows]) = (usize::from(channel > 0), self.format.subsampling(channel));
        let (lanes, pattern) = (&LANES[columns][..16 >> (columns + rows)], self.patterns.current[channel]);
        let shift = self.model.bits[class];
        let len = if matches!(flexbits, Flexbits::Absent) { 0 } else { shift.saturating_sub(self.trim) };
        if pattern == 0 && len == 0 {
            return false;
        }
        if len > 0 && columns > 0 {
            self.rows.flexbits = Zeroable::zeroed();
        }
        let (reader, scan) =
            (&mut self.codes.readers[class], &mut self.scans[usize::from(direction == Direction::Above)]);
        let (blocks, order) = (Blocks { reader, scan, rows: &mut self.rows }, &LANES[columns]);
        self.counts[class] += match flexbits {
            Flexbits::Inline if len > 0 => {
                blocks.read_with_flexbits::<S, true>(simd, (stream, &mut Bits::new(&[])), lanes, pattern, len)
            }
            Flexbits::Apart(apart) if len > 0 => {
                blocks.read_with_flexbits::<S, false>(simd, (stream, apart), lanes, pattern, len)
            }
            _ => blocks.read(simd, stream, order, pattern.into()),
        };
        if shift > 0 {
            for (values, found) in self.rows.values.iter_mut().zip(&self.rows.flexbits).skip(1) {
                let coarse = i32x16::load_array_ref(simd, values);
                refinement::refine(simd, coarse, found, shift, len).store_array(values);
            }
        }
        self.predict(simd, direction);
        true
    }

    /// Adds up three coefficients along the rows or the columns of blocks.
    #[inline(always)]
    fn predict<S: Simd>(&mut self, simd: S, direction: Direction) {
        let (zeros, values) = (i32x16::splat(simd, 0), &mut self.rows.values);
        match direction {
            Direction::Left => {
                for index in [4, 8, 12] {
                    let row = i32x16::load_array_ref(simd, &values[index]);
                    let pairs = row + zeros.slide_within_blocks::<3>(row);
                    (pairs + zeros.slide_within_blocks::<2>(pairs)).store_array(&mut values[index]);
                }
            }
            Direction::Above => {
                for index in [1, 2, 3] {
                    let row = i32x16::load_array_ref(simd, &values[index]);
                    let pairs = row + zeros.slide::<12>(row);
                    (pairs + zeros.slide::<8>(pairs)).store_array(&mut values[index]);
                }
            }
            Direction::Neither => {}
        }
    }

    /// Moves the channel that was just read to the start of `words`, and returns how many it took.
    #[inline(always)]
    pub fn stage<S: Simd>(&mut self, simd: S, unit: &mut Unit, words: &mut [i32]) -> usize {
        let mut magnitudes = i32x16::splat(simd, 0);
        for values in &self.rows.values[1..16] {
            let row = i32x16::load_array_ref(simd, values);
            magnitudes |= row ^ (row >> 31);
        }
        if magnitudes.simd_le(i32::from(i8::MAX)).all_true() {
            self.stage_as(simd, unit, words, |value| value as i8)
        } else if magnitudes.simd_le(i32::from(i16::MAX)).all_true() {
            self.stage_as(simd, unit, words, |value| value as i16)
        } else {
            self.stage_as(simd, unit, words, |value| value)
        }
    }

    #[inline(always)]
    fn stage_as<S: Simd, T: Pod>(
        &mut self,
        simd: S,
        unit: &mut Unit,
        words: &mut [i32],
        narrow: impl Fn(i32) -> T,
    ) -> usize {
        let rows = &mut bytemuck::cast_slice_mut::<_, T>(words).as_chunks_mut::<16>().0[..15];
        let (mut count, mut present) = (0, 0);
        for index in 1..16 {
            let values = std::mem::take(&mut self.rows.values[index]);
            for (narrowed, value) in rows[count].iter_mut().zip(values) {
                *narrowed = narrow(value);
            }
            let kept = i32x16::load_array(simd, values).simd_eq(0).any_false();
            count += usize::from(kept);
            present |= u16::from(kept) << index;
        }
        (unit.rows, unit.width) = (present, size_of::<T>() as u16);
        count * size_of::<[T; 16]>() / size_of::<i32>()
    }

    /// Drops the channel that was just read.
    #[inline(always)]
    pub fn discard(&mut self) {
        self.rows.values = Zeroable::zeroed();
    }

    #[inline(always)]
    pub fn end_macroblock(&mut self) {
        self.model.update(std::mem::take(&mut self.counts));
    }
}
