//! A checked [`SampleLayout`], and where its rows lie among the decompressed bytes.

use std::ops::{Deref, Range};

use wavelith_core::coding::{ByteOrder, Coding, Compression, Packing, Predictor, SampleLayout};
use wavelith_core::{Result, ensure, error};

/// How a frame is stored.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    layout: SampleLayout,
    pub compression: Compression,
}

impl Deref for Stored {
    type Target = SampleLayout;

    fn deref(&self) -> &SampleLayout {
        &self.layout
    }
}

impl Stored {
    /// Takes the container's description. It is enough for `info`; decoding needs [`Self::check`] too.
    pub fn new(coding: &Coding) -> Result<Self> {
        let missing = || error!(Corrupt, "the container does not say how the samples are laid out");
        let mut layout = coding.samples.ok_or_else(missing)?;
        let channels = layout.channels;
        ensure!((1..=1 << 16).contains(&channels), Corrupt, "a pixel cannot have {channels} samples");
        if coding.compression == Compression::Rle {
            layout.is_planar = true;
            layout.byte_order = ByteOrder::Little;
            layout.subsampling = [1, 1];
        }
        Ok(Self { layout, compression: coding.compression })
    }

    /// Refuses fields that contradict each other.
    pub fn check(&self) -> Result<()> {
        let (sample, room, bits) = (self.sample_type, self.sample_bits(), self.value_bits());
        let type_bits = 8 * sample.size() as u64;
        ensure!((1..=type_bits).contains(&room), Corrupt, "{sample} samples cannot take {room} bits");
        ensure!(
            bits > 0 && u64::from(bits) + u64::from(self.low_bit) <= room,
            Corrupt,
            "{bits} stored bits from bit {} on do not fit in samples of {room} bits",
            self.low_bit
        );
        let is_packed = self.packing != Packing::None;
        ensure!(
            !sample.is_float() || (!is_packed && u64::from(bits) == type_bits),
            Unsupported,
            "floats of {bits} bits are not supported"
        );
        ensure!(room <= 32 || !is_packed, Unsupported, "integers of {room} bits are not supported");
        ensure!(
            self.skipped_bits.is_multiple_of(8) || self.packing == Packing::Bitmap,
            Corrupt,
            "only a bitmap can start within a byte"
        );
        ensure!(
            self.compression == Compression::None
                || (self.skipped_bits == 0 && self.byte_order != ByteOrder::SwappedPairs),
            Unsupported,
            "compressed samples in swapped pairs, or after skipped bits, are not supported"
        );
        ensure!(
            !is_packed || self.compression != Compression::Rle,
            Unsupported,
            "RLE of {room}-bit samples is not supported"
        );
        ensure!(
            !is_packed || self.predictor == Predictor::None,
            Unsupported,
            "a predictor for {room}-bit samples is not supported"
        );
        ensure!(!self.is_bgr || self.channels >= 3, Corrupt, "blue, green and red need three channels");
        if self.is_subsampled() {
            let [across, down] = self.subsampling;
            ensure!(across > 0 && down > 0, Corrupt, "chroma cannot be subsampled by {across}x{down}");
            ensure!(
                self.channels == 3 && !self.is_planar && !is_packed && self.predictor == Predictor::None,
                Unsupported,
                "subsampled chroma is supported only for three interleaved channels of whole bytes, \
                 without a predictor"
            );
        }
        Ok(())
    }

    pub fn is_subsampled(&self) -> bool {
        self.subsampling != [1, 1]
    }

    /// The bits that a sample takes in a row.
    pub fn sample_bits(&self) -> u64 {
        match self.packing {
            Packing::None => 8 * self.sample_type.size() as u64,
            Packing::Rows(bits) => bits.into(),
            Packing::Bitmap => 1,
        }
    }

    /// The bits that hold a sample's value.
    pub fn value_bits(&self) -> u8 {
        self.bits_stored.unwrap_or(self.sample_bits() as u8)
    }

    pub fn planes(&self) -> usize {
        if self.is_planar { self.channels } else { 1 }
    }

    /// The samples of a pixel that lie in one plane.
    pub fn plane_channels(&self) -> usize {
        if self.is_planar { 1 } else { self.channels }
    }

    /// The samples in a block, which is one pixel unless chroma is subsampled.
    pub fn block_samples(&self) -> usize {
        let [across, down] = self.subsampling.map(usize::from);
        if self.is_subsampled() { across * down + 2 } else { self.plane_channels() }
    }

    /// The bits of the blocks that cover so many pixels of a row.
    pub fn bits_of(&self, pixels: u32) -> u64 {
        let blocks = pixels.div_ceil(self.subsampling[0].into());
        u64::from(blocks) * self.block_samples() as u64 * self.sample_bits()
    }

    /// From one row of blocks to the next.
    pub fn row_bits(&self) -> u64 {
        let bits = self.bits_of(self.width);
        if self.packing == Packing::Bitmap { bits } else { bits.next_multiple_of(8) }
    }

    fn rows_in_plane(&self) -> u64 {
        self.height.div_ceil(self.subsampling[1].into()).into()
    }

    /// The bytes of the whole frame, or `None` if its bits cannot be counted.
    pub fn byte_len(&self) -> Option<u64> {
        let bits = self.row_bits().checked_mul(self.rows_in_plane() * self.planes() as u64)?;
        Some(bits.checked_add(self.skipped_bits.into())?.div_ceil(8))
    }

    /// The bits that hold row `y` of a plane.
    pub fn row(&self, plane: usize, y: u32) -> Range<u64> {
        let index = plane as u64 * self.rows_in_plane() + u64::from(y / u32::from(self.subsampling[1]));
        let start = u64::from(self.skipped_bits) + index * self.row_bits();
        start..start + self.row_bits()
    }

    /// Whether each sample has the bytes of its type, in its own place.
    pub fn is_in_place(&self) -> bool {
        self.packing == Packing::None && !self.is_subsampled() && self.predictor != Predictor::FloatingPoint
    }
}
