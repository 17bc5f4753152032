//! One block of a sequential scan (T.81 F.2.2).

use super::Fault;
use super::bits::Bits;
use super::coefficients::Block;
use super::huffman::{Decoder, Step};

/// Reads into a block of zeros. `dc` is the component's last DC coefficient.
#[inline(always)]
pub fn read_block(
    bits: &mut Bits,
    tables: [&Decoder; 2],
    dc: &mut i16,
    mut block: Block,
) -> Result<(), Fault> {
    let [dc_table, ac_table] = tables;
    *dc = dc.wrapping_add(dc_table.take(bits)?.1);
    *block.at(0) = *dc;
    let mut index = 1;
    loop {
        let step = ac_table.step(bits);
        let next = index + usize::from(step.advance);
        if next < 64 {
            *block.at(index + usize::from(step.first_run)) = step.first_value;
            *block.at(next - 1) = step.take(bits);
            index = next;
        } else if (Step::ENDS_BLOCK..Step::ENDS_BLOCK + 64).contains(&next) {
            *block.at(index + usize::from(step.first_run)) = step.first_value;
            step.take(bits);
            return Ok(());
        } else {
            // The step is unknown, or reaches the last coefficient and may hold a symbol too many.
            let (symbol, value) = ac_table.take(bits)?;
            index += usize::from(symbol >> 4);
            if value != 0 {
                if index > 63 {
                    return Err(Fault::PastBand);
                }
                *block.at(index) = value;
            } else if symbol != 0xF0 {
                return Ok(());
            }
            index += 1;
            if index > 63 {
                return Ok(());
            }
        }
    }
}
