//! Rectangles of finished images into a larger one.

use std::sync::{Mutex, PoisonError};

use crate::{ChannelOrder, DecodedImage, Region, Result, SurfaceLayout, memory};

/// Bytes of a canvas behind one lock: few enough that threads seldom meet.
const STRETCH_LEN: usize = 64 << 10;

/// An image that threads paste into at the same time.
#[derive(Debug)]
pub struct Canvas<'o> {
    layout: SurfaceLayout,
    stretches: Vec<Mutex<&'o mut [u8]>>,
}

impl<'o> Canvas<'o> {
    /// `bytes` have `layout`, which is compact.
    pub fn new(layout: SurfaceLayout, bytes: &'o mut [u8]) -> Self {
        Self { layout, stretches: bytes.chunks_mut(STRETCH_LEN).map(Mutex::new).collect() }
    }

    fn write(&self, mut offset: usize, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let start = offset % STRETCH_LEN;
            let (now, later) = bytes.split_at(bytes.len().min(STRETCH_LEN - start));
            let mut stretch =
                self.stretches[offset / STRETCH_LEN].lock().unwrap_or_else(PoisonError::into_inner);
            stretch[start..][..now.len()].copy_from_slice(now);
            offset += now.len();
            bytes = later;
        }
    }

    /// Copies the pixels of `image` from `[x, y]` on to `to`. Past its edges, the image repeats its last
    /// column and row. It has the canvas's type and order, and its channels go to those from `channel` on.
    /// If they are interleaved, it has all of them.
    pub fn paste(&self, image: &DecodedImage, [x, y]: [u32; 2], channel: usize, to: Region) -> Result<()> {
        // Interleaved channels are copied as one plane.
        let planes = if self.layout.order() == ChannelOrder::Last { 1 } else { self.layout.channels().len() };
        for (from, place) in
            image.layout().channels().iter().zip(&self.layout.channels()[channel..]).take(planes)
        {
            let pixel_len = from.pixel_stride;
            let row_len = to.width as usize * pixel_len;
            let start = place.offset + to.y as usize * place.row_stride + to.x as usize * pixel_len;
            let first_column = x.min(from.width - 1) as usize;
            let mut extended = Vec::new();
            for row in 0..to.height {
                let source_row = (y + row).min(from.height - 1) as usize;
                let source = &image.as_bytes()[from.offset + source_row * from.row_stride..];
                let source = &source[first_column * pixel_len..from.row_stride];
                if source.len() < row_len && (extended.is_empty() || y + row < from.height) {
                    extended.clear();
                    memory::reserve(&mut extended, row_len)?;
                    extended.extend_from_slice(source);
                    extended.extend(
                        source[source.len() - pixel_len..].iter().cycle().take(row_len - source.len()),
                    );
                }
                self.write(
                    start + row as usize * place.row_stride,
                    source.get(..row_len).unwrap_or(&extended),
                );
            }
        }
        Ok(())
    }
}
