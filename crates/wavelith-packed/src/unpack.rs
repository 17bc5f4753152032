//! From the bytes of a row to its samples. [`spread`] gives each sample its place, and [`settle`] its value.

use bytemuck::{cast_slice, cast_slice_mut};
use wavelith_core::coding::{ByteOrder, Packing, Predictor};

use crate::predictor;
use crate::stored::Stored;
use crate::word::Word;

/// Fills `row` from `bytes`, whose first sample starts at `first_bit` and is that of a block.
///
/// `y` is the row's number. Samples that the bytes do not reach become zeros.
pub fn spread<W: Word>(
    stored: &Stored,
    bytes: &[u8],
    first_bit: usize,
    y: u32,
    row: &mut [W],
    scratch: &mut Vec<u8>,
) {
    match stored.packing {
        Packing::Bitmap => spread_bitmap(bytes, first_bit, row),
        Packing::Rows(24) if stored.byte_order == ByteOrder::Little => {
            let values = bytes.as_chunks().0.iter().map(|&[a, b, c]| u32::from_le_bytes([a, b, c, 0]));
            fill(row, values.map(|value| W::from_bits(value.into())));
        }
        Packing::Rows(bits) => spread_bits(bytes, first_bit, bits.into(), row),
        Packing::None if stored.is_subsampled() => spread_blocks(stored, bytes, y, row),
        Packing::None if stored.predictor == Predictor::FloatingPoint => {
            if bytes.len() < size_of_val(row) {
                return row.fill(W::zeroed());
            }
            bytes.clone_into(scratch);
            predictor::restore_floats(scratch, stored.plane_channels(), row);
        }
        Packing::None => {
            let (copied, rest) = row.split_at_mut(row.len().min(bytes.len() / size_of::<W>()));
            let len = size_of_val(copied);
            cast_slice_mut(copied).copy_from_slice(&bytes[..len]);
            rest.fill(W::zeroed());
        }
    }
}

fn fill<W: Word>(row: &mut [W], mut samples: impl Iterator<Item = W>) {
    row.fill_with(|| samples.next().unwrap_or(W::zeroed()));
}

fn spread_bitmap<W: Word>(bytes: &[u8], first_bit: usize, row: &mut [W]) {
    let byte = |at: usize| bytes.get(at).copied().unwrap_or(0);
    let eight_bits = |at: usize| u16::from_le_bytes([byte(at), byte(at + 1)]) >> first_bit;
    let samples = |bits: u16| std::array::from_fn(|bit| W::from_bits(u64::from(bits >> bit & 1)));
    let (eights, rest) = row.as_chunks_mut::<8>();
    eights.iter_mut().enumerate().for_each(|(at, eight)| *eight = samples(eight_bits(at)));
    rest.copy_from_slice(&samples(eight_bits(eights.len()))[..rest.len()]);
}

fn spread_bits<W: Word>(bytes: &[u8], first_bit: usize, bits: usize, row: &mut [W]) {
    let mut bytes = bytes.iter().map(|&byte| u64::from(byte));
    let mut held = bytes.next().unwrap_or(0);
    let mut count = 8 - first_bit;
    for sample in row {
        while count < bits {
            held = held << 8 | bytes.next().unwrap_or(0);
            count += 8;
        }
        count -= bits;
        *sample = W::from_bits(held >> count & ((1 << bits) - 1));
    }
}

/// Every pixel of a block takes its chroma.
fn spread_blocks<W: Word>(stored: &Stored, bytes: &[u8], y: u32, row: &mut [W]) {
    let [across, down] = stored.subsampling.map(usize::from);
    let samples: &[W] = cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<W>()]);
    let mut blocks = samples.chunks_exact(stored.block_samples());
    for pixels in row.as_chunks_mut::<3>().0.chunks_mut(across) {
        let Some([luma @ .., cb, cr]) = blocks.next() else {
            pixels.fill([W::zeroed(); 3]);
            continue;
        };
        let luma = &luma[y as usize % down * across..];
        pixels.iter_mut().zip(luma).for_each(|(pixel, &luma)| *pixel = [luma, *cb, *cr]);
    }
}

/// Undoes the byte order, the horizontal predictor, unused bits and the order of blue and red.
pub fn settle<W: Word>(stored: &Stored, row: &mut [W]) {
    let has_byte_order = stored.packing == Packing::None && stored.predictor != Predictor::FloatingPoint;
    let is_foreign = (stored.byte_order == ByteOrder::Big) != cfg!(target_endian = "big");
    if has_byte_order && is_foreign && size_of::<W>() > 1 {
        row.iter_mut().for_each(|sample| *sample = sample.swap_bytes());
    }
    if stored.predictor == Predictor::Horizontal {
        predictor::accumulate(row, stored.plane_channels());
    }
    let right = 8 * size_of::<W>() as u32 - u32::from(stored.value_bits());
    let left = right - u32::from(stored.low_bit);
    if right > 0 && stored.sample_type.is_signed() {
        row.iter_mut().for_each(|sample| *sample = sample.shift::<true>(left, right));
    } else if right > 0 {
        row.iter_mut().for_each(|sample| *sample = sample.shift::<false>(left, right));
    }
    match stored.plane_channels() {
        _ if !stored.is_bgr || stored.is_planar => {}
        3 => row.as_chunks_mut::<3>().0.iter_mut().for_each(|pixel| pixel.swap(0, 2)),
        channels => row.chunks_exact_mut(channels).for_each(|pixel| pixel.swap(0, 2)),
    }
}
