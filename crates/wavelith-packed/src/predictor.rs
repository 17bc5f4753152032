//! Undoing TIFF's predictors, for one row.

use crate::word::Word;

/// Adds to each sample that of the pixel before it. Floats are added as the integers of their bits.
pub fn accumulate<W: Word>(row: &mut [W], channels: usize) {
    match channels {
        1 => accumulate_pixels::<W, 1>(row),
        2 => accumulate_pixels::<W, 2>(row),
        3 => accumulate_pixels::<W, 3>(row),
        4 => accumulate_pixels::<W, 4>(row),
        _ => (channels..row.len()).for_each(|at| row[at] = row[at].wrapping_add(row[at - channels])),
    }
}

/// With a fixed count, the sums stay in registers.
fn accumulate_pixels<W: Word, const CHANNELS: usize>(row: &mut [W]) {
    let mut sums = [W::zeroed(); CHANNELS];
    for pixel in row.as_chunks_mut::<CHANNELS>().0 {
        for (sample, sum) in pixel.iter_mut().zip(&mut sums) {
            *sum = sum.wrapping_add(*sample);
            *sample = *sum;
        }
    }
}

/// Makes floats from a row that holds the differences of all their highest bytes, then of the next, and so
/// on. That order holds in files of either byte order. `stored` is overwritten.
pub fn restore_floats<W: Word>(stored: &mut [u8], channels: usize, row: &mut [W]) {
    accumulate(stored.as_chunks_mut::<1>().0, channels);
    let len = row.len();
    let planes: [&[u8]; 8] = std::array::from_fn(|index| &stored[index % size_of::<W>() * len..][..len]);
    for (at, sample) in row.iter_mut().enumerate() {
        let bytes = planes[..size_of::<W>()].iter().map(|plane| plane[at]);
        *sample = W::from_bits(bytes.fold(0, |bits, byte| bits << 8 | u64::from(byte)));
    }
}
