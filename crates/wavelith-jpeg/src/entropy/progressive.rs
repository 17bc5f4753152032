//! One block of each kind of progressive scan (T.81 G.2).

use super::Fault;
use super::bits::Bits;
use super::coefficients::Block;
use super::huffman::Decoder;
use crate::Scan;

#[inline(always)]
pub fn read_dc(
    bits: &mut Bits,
    scan: &Scan,
    table: &Decoder,
    dc: &mut i16,
    mut block: Block,
) -> Result<(), Fault> {
    if scan.refines {
        *block.at(0) |= (bits.take(1) as i16) << scan.point_transform;
    } else {
        *dc = dc.wrapping_add(table.take(bits)?.1);
        *block.at(0) = *dc << scan.point_transform;
    }
    Ok(())
}

/// A block in a scan of AC coefficients.
pub struct Band<'a> {
    pub scan: &'a Scan,
    pub block: Block<'a>,
    /// A bit for each coefficient that is not zero.
    pub nonzero: &'a mut u64,
    /// How many blocks, from this one on, have no more new coefficients (EOBRUN).
    pub ended: &'a mut u32,
}

impl Band<'_> {
    #[inline(always)]
    pub fn read_first(mut self, bits: &mut Bits, table: &Decoder) -> Result<(), Fault> {
        let mut index = self.scan.band.start;
        while *self.ended == 0 && index < self.scan.band.end {
            let (symbol, value) = table.take(bits)?;
            index += usize::from(symbol >> 4);
            if value != 0 {
                self.set(index, value)?;
            } else if symbol != 0xF0 {
                self.end(bits, symbol);
            }
            index += 1;
        }
        *self.ended = self.ended.saturating_sub(1);
        Ok(())
    }

    #[inline(always)]
    pub fn refine(mut self, bits: &mut Bits, table: &Decoder) -> Result<(), Fault> {
        // A bit for each coefficient of the band that is still to come.
        let mut ahead = (u64::MAX << self.scan.band.start) & (u64::MAX >> (64 - self.scan.band.end));
        while *self.ended == 0 && ahead != 0 {
            let (symbol, value) = table.take(bits)?;
            if symbol & 15 > 1 {
                return Err(Fault::InvalidCode);
            }
            if value == 0 && symbol != 0xF0 {
                self.end(bits, symbol);
                break;
            }
            let zeros =
                (0..symbol >> 4).fold(ahead & !*self.nonzero, |zeros, _| zeros & zeros.wrapping_sub(1));
            let passed = zeros ^ zeros.wrapping_sub(1);
            self.correct(bits, ahead & passed);
            ahead &= !passed;
            if value != 0 {
                self.set(zeros.trailing_zeros() as usize, value)?;
            }
        }
        self.correct(bits, ahead);
        *self.ended = self.ended.saturating_sub(1);
        Ok(())
    }

    #[inline(always)]
    fn set(&mut self, index: usize, value: i16) -> Result<(), Fault> {
        if index >= self.scan.band.end {
            return Err(Fault::PastBand);
        }
        *self.block.at(index) = value << self.scan.point_transform;
        *self.nonzero |= 1 << index;
        Ok(())
    }

    #[inline(always)]
    fn end(&mut self, bits: &mut Bits, symbol: u8) {
        let size = u32::from(symbol >> 4);
        *self.ended = (1 << size) + bits.take(size);
    }

    /// Adds a bit to the magnitude of each of some coefficients that is not zero.
    #[inline(always)]
    fn correct(&mut self, bits: &mut Bits, among: u64) {
        let mut left = among & *self.nonzero;
        while left != 0 {
            let count = left.count_ones().min(32);
            let mut word = bits.advance(count);
            for _ in 0..count {
                let coefficient = self.block.at(left.trailing_zeros() as usize);
                let away_from_zero = (*coefficient >> 15 | 1) << self.scan.point_transform;
                *coefficient = coefficient.wrapping_add(away_from_zero & (word as i64 >> 63) as i16);
                word <<= 1;
                left &= left - 1;
            }
        }
    }
}
