//! Takes the requested rows of a frame, and puts their samples in their places.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use wavelith_core::coding::Predictor;
use wavelith_core::{ChannelLayout, Region, Result, SurfaceLayout, memory};

use crate::compression::Reader;
use crate::stored::Stored;
use crate::unpack;
use crate::word::Word;

/// The requested pixels of a frame.
#[derive(Debug)]
pub struct Request {
    pub stored: Stored,
    /// Counted after the reduction, which keeps every other pixel and row.
    pub area: Region,
    pub reduce: u8,
}

impl Request {
    /// The stored row that a reduced one shows.
    fn stored_row(&self, y: u32) -> u32 {
        (y << self.reduce).saturating_add(self.stored.skipped_rows).min(self.stored.height - 1)
    }

    /// The stored rows, from the first that is needed to the last.
    fn rows(&self) -> impl Iterator<Item = u32> {
        (self.area.y..self.area.y + self.area.height).map(|y| self.stored_row(y))
    }

    /// The decompressed bytes of those rows in a plane.
    pub fn bytes(&self, plane: usize) -> Range<u64> {
        let row = |y: u32| self.stored.row(plane, self.stored_row(y));
        row(self.area.y).start / 8..row(self.area.y + self.area.height - 1).end.div_ceil(8)
    }

    /// The stored columns that must be unpacked.
    fn columns(&self) -> Range<u32> {
        let first = self.area.x << self.reduce;
        let end = ((self.area.x + self.area.width - 1) << self.reduce) + 1;
        match self.stored.predictor {
            Predictor::None => first - first % u32::from(self.stored.subsampling[0])..end,
            Predictor::Horizontal => 0..end,
            Predictor::FloatingPoint => 0..self.stored.width,
        }
    }

    /// Fills `out`, which has the compact `layout`. What the reader cannot give becomes zeros.
    pub fn copy(&self, reader: &mut Reader, layout: &SurfaceLayout, out: &mut [u8]) -> Result<()> {
        let stored = &self.stored;
        for plane in 0..stored.planes() {
            let first = if stored.is_bgr && stored.is_planar && plane < 3 { 2 - plane } else { plane };
            let places = &layout.channels()[first..][..stored.plane_channels()];
            match stored.sample_type.size() {
                1 => self.copy_plane::<[u8; 1]>(reader, plane, places, cast_slice_mut(out)),
                2 => self.copy_plane::<[u8; 2]>(reader, plane, places, cast_slice_mut(out)),
                4 => self.copy_plane::<[u8; 4]>(reader, plane, places, cast_slice_mut(out)),
                _ => self.copy_plane::<[u8; 8]>(reader, plane, places, cast_slice_mut(out)),
            }?;
        }
        Ok(())
    }

    fn copy_plane<W: Word>(
        &self,
        reader: &mut Reader,
        plane: usize,
        places: &[ChannelLayout],
        out: &mut [W],
    ) -> Result<()> {
        let (stored, size, columns) = (&self.stored, size_of::<W>(), self.columns());
        let row_len = columns.len() * places.len();
        let is_direct = self.reduce == 0
            && columns.len() == self.area.width as usize
            && places[0].pixel_stride == places.len() * size;
        let first = places[0].offset / size;
        let needed = self.bytes(plane);
        // The samples of the pixels that so many bytes hold whole.
        let whole_pixels = |bytes: usize| bytes / (size * places.len()) * places.len();

        if is_direct
            && stored.is_in_place()
            && self.area.width == stored.width
            && let Reader::Compressed(window) = reader
        {
            let rows = &mut out[first..][..row_len * self.area.height as usize];
            let filled = whole_pixels(window.source().read(needed.start, cast_slice_mut(rows)));
            rows[filled..].fill(W::zeroed());
            rows[..filled].chunks_mut(row_len).for_each(|row| unpack::settle(stored, row));
            return Ok(());
        }

        let mut unpacked: Vec<W> = memory::zeroed(if is_direct { 0 } else { row_len })?;
        let mut scratch = Vec::new();
        if stored.predictor == Predictor::FloatingPoint {
            memory::reserve(&mut scratch, row_len * size)?;
        }
        let [start, end] = [columns.start, columns.end].map(|x| stored.bits_of(x));
        let passed = ((self.area.x << self.reduce) - columns.start) as usize * places.len();
        for (index, y) in self.rows().enumerate() {
            let at = stored.row(plane, y).start;
            let bytes = reader.get((at + start) / 8..(at + end).div_ceil(8), needed.end)?;
            let row = if is_direct { &mut out[first + index * row_len..][..row_len] } else { &mut unpacked };
            unpack::spread(stored, bytes, ((at + start) % 8) as usize, y, row, &mut scratch);
            // A predictor would carry the last value on into the zeros of a short row.
            let filled = if stored.is_in_place() { whole_pixels(bytes.len()) } else { row_len };
            row[filled..].fill(W::zeroed());
            unpack::settle(stored, &mut row[..filled]);
            if !is_direct {
                self.place(&unpacked[passed..], index, places, out);
            }
        }
        Ok(())
    }

    /// Stores row `y` of the output, from the samples of its first pixel on.
    fn place<W: Word>(&self, samples: &[W], y: usize, places: &[ChannelLayout], out: &mut [W]) {
        let (size, width) = (size_of::<W>(), self.area.width as usize);
        let start = |place: &ChannelLayout| (place.offset + y * place.row_stride) / size;
        if self.reduce == 0 && places[0].pixel_stride == places.len() * size {
            let len = width * places.len();
            return out[start(&places[0])..][..len].copy_from_slice(&samples[..len]);
        }
        for (channel, place) in places.iter().enumerate() {
            let from = samples[channel..].iter().step_by(places.len() << self.reduce);
            let to = out[start(place)..].iter_mut().step_by(place.pixel_stride / size);
            to.zip(from).take(width).for_each(|(to, from)| *to = *from);
        }
    }
}
