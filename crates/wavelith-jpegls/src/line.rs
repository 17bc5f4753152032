//! One line of samples: the choice between regular mode and runs (A.3, A.7 and B.3).

use fearless_simd::{Level, dispatch};

use crate::bits::Bits;
use crate::model::{Classes, Model};
use crate::parameters::Parameters;

/// J: for each run index, a 1 bit stands for 2 to this power of pixels.
const RUN_BITS: [u8; 32] =
    [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// What decoding a line reads and changes.
pub struct Line<'a> {
    pub parameters: Parameters,
    pub classes: &'a Classes,
    pub model: &'a mut Model,
    pub bits: Bits<'a>,
    pub run_index: &'a mut usize,
}

impl Line<'_> {
    /// Fills `line`, whose pixels have `samples` each. It and `above` have one more pixel at either end.
    ///
    /// Returns `None` for bits that no encoder writes.
    pub fn decode(&mut self, samples: usize, above: &mut [u16], line: &mut [u16]) -> Option<()> {
        match (samples, self.parameters.is_plain()) {
            (1, true) => self.decode_as::<1, true>(above, line),
            (1, false) => self.decode_as::<1, false>(above, line),
            (2, _) => self.decode_as::<2, false>(above, line),
            (3, true) => self.decode_as::<3, true>(above, line),
            (3, false) => self.decode_as::<3, false>(above, line),
            _ => self.decode_as::<4, false>(above, line),
        }
    }

    fn decode_as<const N: usize, const PLAIN: bool>(
        &mut self,
        above: &mut [u16],
        line: &mut [u16],
    ) -> Option<()> {
        let (above, line) = (above.as_chunks_mut::<N>().0, line.as_chunks_mut::<N>().0);
        // The pixels beyond the edges repeat those above (A.2.1).
        line[0] = above[1];
        above[above.len() - 1] = above[above.len() - 2];
        // The newer instruction sets count leading zeros and shift faster.
        dispatch!(Level::new(), _simd => {
            // As a local, the position stays in a register.
            let mut bits = self.bits;
            let outcome = self.pixels::<N, PLAIN>(&mut bits, above, line);
            self.bits = bits;
            outcome
        })
    }

    #[inline(always)]
    fn pixels<const N: usize, const PLAIN: bool>(
        &mut self,
        bits: &mut Bits,
        above: &[[u16; N]],
        line: &mut [[u16; N]],
    ) -> Option<()> {
        let (parameters, classes, model) = (self.parameters, self.classes, &mut *self.model);
        let line = &mut line[..above.len()];
        let end = above.len() - 1;
        let mut left = line[0];
        let mut x = 1;
        while x < end {
            let [corner, up, right] = [above[x - 1], above[x], above[x + 1]];
            let mut contexts = [0; N];
            for at in 0..N {
                let known = 81 * classes.of(right[at], up[at]) + 9 * classes.of(up[at], corner[at]);
                contexts[at] = known + classes.of(corner[at], left[at]);
            }
            if contexts.iter().any(|&context| context != 0) {
                for at in 0..N {
                    let neighbours = [left[at].into(), up[at].into(), corner[at].into()];
                    left[at] = model.regular::<PLAIN>(&parameters, bits, contexts[at], neighbours)?;
                }
            } else {
                let len = run_length(bits, self.run_index, end - x)?;
                line[x..x + len].fill(left);
                x += len;
                if x == end {
                    break;
                }
                let run_bits = RUN_BITS[*self.run_index].into();
                for (left, &up) in left.iter_mut().zip(&above[x]) {
                    let is_level = N == 1 && i32::from(left.abs_diff(up)) <= parameters.near;
                    let neighbours = [(*left).into(), up.into()];
                    *left = model.interruption::<PLAIN>(&parameters, bits, run_bits, neighbours, is_level)?;
                }
                *self.run_index = self.run_index.saturating_sub(1);
            }
            line[x] = left;
            x += 1;
        }
        Some(())
    }
}

/// The pixels in a run (A.7.1). It is `room` if the run reaches the end of the line.
#[inline(always)]
fn run_length(bits: &mut Bits, index: &mut usize, room: usize) -> Option<usize> {
    let mut len = 0;
    while bits.take(1) == 1 {
        len += 1 << RUN_BITS[*index];
        if len <= room {
            *index = (*index + 1).min(RUN_BITS.len() - 1);
        }
        if len >= room {
            return Some(room);
        }
    }
    len += bits.take(RUN_BITS[*index].into()) as usize;
    (len < room).then_some(len)
}
