//! Where the samples of an image, or of a batch of images, lie in memory.

use crate::{Result, SampleType, ensure, error};

/// The place of the channel axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ChannelOrder {
    /// Height x width x channels: interleaved pixels.
    #[default]
    Last,
    /// Channels x height x width: one plane after another.
    First,
}

/// The samples of one channel: `(x, y)` is at `offset + y * row_stride + x * pixel_stride` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ChannelLayout {
    /// Samples in a row.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Bytes before the first sample.
    pub offset: usize,
    /// Bytes from one row to the next.
    pub row_stride: usize,
    /// Bytes from one sample of a row to the next.
    pub pixel_stride: usize,
}

/// The size, sample type and strides of one image. No two of its samples share a byte.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SurfaceLayout {
    sample: SampleType,
    order: ChannelOrder,
    channels: Vec<ChannelLayout>,
    byte_len: usize,
}

fn too_large() -> crate::Error {
    error!(LimitExceeded, "the layout is larger than the address space")
}

/// The bytes spanned by `(count, stride)` axes over elements of `element` bytes, which must nest.
fn span(element: usize, axes: &mut [(usize, usize)]) -> Result<usize> {
    if axes.iter().any(|&(count, _)| count == 0) {
        return Ok(0);
    }
    axes.sort_unstable_by_key(|&(_, stride)| stride);
    axes.iter().filter(|&&(count, _)| count > 1).try_fold(element, |inner, &(count, stride)| {
        ensure!(
            stride.is_multiple_of(element),
            InvalidArgument,
            "a stride of {stride} bytes is no multiple of the sample size, {element}"
        );
        ensure!(stride >= inner, InvalidArgument, "a stride of {stride} bytes makes samples overlap");
        let outer = (count - 1).checked_mul(stride).and_then(|bytes| bytes.checked_add(inner));
        outer.filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or_else(too_large)
    })
}

impl SurfaceLayout {
    /// A layout without padding.
    pub fn new(
        width: u32,
        height: u32,
        channels: usize,
        sample: SampleType,
        order: ChannelOrder,
    ) -> Result<Self> {
        let times = |bytes: usize, count: u32| bytes.checked_mul(count as usize).ok_or_else(too_large);
        let strides = match order {
            ChannelOrder::Last => {
                let pixel = sample.size().saturating_mul(channels);
                [times(pixel, width)?, pixel, sample.size()]
            }
            ChannelOrder::First => {
                let row = times(sample.size(), width)?;
                [row, sample.size(), times(row, height)?]
            }
        };
        Ok(Self { order, ..Self::strided(width, height, channels, sample, strides)? })
    }

    /// A layout with the given bytes from row to row, from pixel to pixel and from channel to channel.
    pub fn strided(
        width: u32,
        height: u32,
        channels: usize,
        sample: SampleType,
        [row_stride, pixel_stride, channel_stride]: [usize; 3],
    ) -> Result<Self> {
        ensure!(
            (1..=1 << 16).contains(&channels),
            InvalidArgument,
            "a layout has 1 to 65536 channels, not {channels}"
        );
        let mut axes =
            [(height as usize, row_stride), (width as usize, pixel_stride), (channels, channel_stride)];
        let byte_len = span(sample.size(), &mut axes)?;
        let order = if channels > 1 && channel_stride > pixel_stride {
            ChannelOrder::First
        } else {
            ChannelOrder::Last
        };
        let channel_stride = if byte_len == 0 { 0 } else { channel_stride };
        let channel =
            |index| ChannelLayout { width, height, offset: index * channel_stride, row_stride, pixel_stride };
        Ok(Self { sample, order, channels: (0..channels).map(channel).collect(), byte_len })
    }

    /// Planes of their own `(width, height)`, one after another without padding.
    pub fn planar(sizes: impl IntoIterator<Item = (u32, u32)>, sample: SampleType) -> Result<Self> {
        let mut end = 0usize;
        let planes = sizes.into_iter().map(|(width, height)| {
            let (offset, row_stride) = (end, (width as usize).saturating_mul(sample.size()));
            end = end.saturating_add(row_stride.saturating_mul(height as usize));
            ChannelLayout { width, height, offset, row_stride, pixel_stride: sample.size() }
        });
        Self::from_planes(planes.collect(), sample)
    }

    /// Planes of one size, each at its own `(offset, row_stride)` in bytes. They must not overlap.
    pub fn with_planes(
        width: u32,
        height: u32,
        sample: SampleType,
        planes: &[(usize, usize)],
    ) -> Result<Self> {
        let pixel_stride = sample.size();
        let plane = |&(offset, row_stride)| ChannelLayout { width, height, offset, row_stride, pixel_stride };
        Self::from_planes(planes.iter().map(plane).collect(), sample)
    }

    fn from_planes(channels: Vec<ChannelLayout>, sample: SampleType) -> Result<Self> {
        ensure!(!channels.is_empty(), InvalidArgument, "a layout needs at least one plane");
        let extent = |plane: &ChannelLayout| {
            let mut axes =
                [(plane.height as usize, plane.row_stride), (plane.width as usize, plane.pixel_stride)];
            let end = plane.offset.saturating_add(span(sample.size(), &mut axes)?);
            isize::try_from(end).map_err(|_| too_large())?;
            let aligned = plane.offset.is_multiple_of(sample.size());
            ensure!(
                aligned,
                InvalidArgument,
                "a plane's offset, {}, is no multiple of the sample size",
                plane.offset
            );
            Ok((plane.offset, end))
        };
        let mut extents = channels.iter().map(extent).collect::<Result<Vec<_>>>()?;
        extents.sort_unstable();
        ensure!(extents.is_sorted_by(|a, b| a.1 <= b.0), InvalidArgument, "two planes overlap");
        let byte_len = extents.last().map_or(0, |&(_, end)| end);
        Ok(Self { sample, order: ChannelOrder::First, channels, byte_len })
    }

    /// Pixels in a row of the widest channel.
    pub fn width(&self) -> u32 {
        self.channels.iter().map(|channel| channel.width).max().unwrap_or(0)
    }

    /// Rows of the tallest channel.
    pub fn height(&self) -> u32 {
        self.channels.iter().map(|channel| channel.height).max().unwrap_or(0)
    }

    /// The type of every sample.
    pub fn sample_type(&self) -> SampleType {
        self.sample
    }

    /// Whether channels are interleaved or in planes.
    pub fn order(&self) -> ChannelOrder {
        self.order
    }

    /// Where each channel lies.
    pub fn channels(&self) -> &[ChannelLayout] {
        &self.channels
    }

    /// Bytes from the start of the surface to the end of its last sample.
    pub fn byte_len(&self) -> usize {
        self.byte_len
    }

    /// The axes' lengths in this layout's order. One channel has no channel axis when channels come
    /// last. `None` if the channels differ in size, as raw components can.
    pub fn shape(&self) -> Option<Vec<usize>> {
        let (width, height, count) = (self.width(), self.height(), self.channels.len());
        let uniform = self.channels.iter().all(|channel| (channel.width, channel.height) == (width, height));
        uniform.then(|| match self.order {
            ChannelOrder::Last if count == 1 => vec![height as usize, width as usize],
            ChannelOrder::Last => vec![height as usize, width as usize, count],
            ChannelOrder::First => vec![count, height as usize, width as usize],
        })
    }

    /// Whether both have the same sample type and channel sizes, whatever their strides.
    pub fn holds_same_samples(&self, other: &Self) -> bool {
        let size = |channel: &ChannelLayout| (channel.width, channel.height);
        self.sample == other.sample && self.channels.iter().map(size).eq(other.channels.iter().map(size))
    }
}

impl std::fmt::Display for SurfaceLayout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}x{} with {} channel(s) of {}",
            self.width(),
            self.height(),
            self.channels.len(),
            self.sample
        )
    }
}

/// Images of one [`SurfaceLayout`] at a fixed stride in one buffer, which may pass 4 GiB.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DenseCudaBatchLayout {
    image: SurfaceLayout,
    count: usize,
    image_stride: usize,
}

impl DenseCudaBatchLayout {
    /// `count` images with nothing between them.
    pub fn new(image: SurfaceLayout, count: usize) -> Result<Self> {
        let stride = image.byte_len();
        Self::with_stride(image, count, stride)
    }

    /// `count` images that start `image_stride` bytes apart.
    pub fn with_stride(image: SurfaceLayout, count: usize, image_stride: usize) -> Result<Self> {
        let size = image.sample.size();
        if image.byte_len > 0 {
            span(size, &mut [(image.byte_len / size, size), (count, image_stride)])?;
        }
        Ok(Self { image_stride: if image.byte_len == 0 { 0 } else { image_stride }, image, count })
    }

    /// The layout of each image.
    pub fn image(&self) -> &SurfaceLayout {
        &self.image
    }

    /// The number of images.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Bytes from one image to the next.
    pub fn image_stride(&self) -> usize {
        self.image_stride
    }

    /// Bytes from the start of the batch to the end of its last sample.
    pub fn byte_len(&self) -> usize {
        self.count.checked_sub(1).map_or(0, |last| last * self.image_stride + self.image.byte_len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn compact_layouts_have_no_padding() {
        let last = SurfaceLayout::new(5, 4, 3, SampleType::U16, ChannelOrder::Last).unwrap();
        assert_eq!((last.byte_len(), last.shape()), (120, Some(vec![4, 5, 3])));
        assert_eq!((last.channels()[2].offset, last.channels()[2].pixel_stride), (4, 6));
        let first = SurfaceLayout::new(5, 4, 3, SampleType::U16, ChannelOrder::First).unwrap();
        assert_eq!((first.channels()[2].offset, first.shape()), (80, Some(vec![3, 4, 5])));
        assert!(first.holds_same_samples(&last));
        let ragged = SurfaceLayout::planar([(4, 4), (2, 2)], SampleType::U8).unwrap();
        assert_eq!((ragged.byte_len(), ragged.shape()), (20, None));
    }

    #[test]
    fn overlap_and_misalignment_are_refused() {
        let strided = |strides| SurfaceLayout::strided(5, 4, 3, SampleType::U16, strides);
        assert_eq!(strided([64, 8, 2]).unwrap().byte_len(), 3 * 64 + 4 * 8 + 6);
        for strides in [[28, 6, 2], [31, 6, 2], [30, 6, 0], [30, 4, 2]] {
            assert_eq!(strided(strides).unwrap_err().kind(), ErrorKind::InvalidArgument, "{strides:?}");
        }
        assert!(SurfaceLayout::with_planes(4, 4, SampleType::U8, &[(15, 4), (0, 4)]).is_err());
        assert!(DenseCudaBatchLayout::with_stride(strided([30, 6, 2]).unwrap(), 2, 118).is_err());
    }

    #[test]
    fn sizes_do_not_wrap() {
        let huge = SurfaceLayout::new(u32::MAX, u32::MAX, 4, SampleType::F32, ChannelOrder::Last);
        assert_eq!(huge.unwrap_err().kind(), ErrorKind::LimitExceeded);
        let image = SurfaceLayout::new(1024, 1024, 3, SampleType::F32, ChannelOrder::First).unwrap();
        assert_eq!(DenseCudaBatchLayout::new(image.clone(), 1024).unwrap().byte_len(), 12 << 30);
        assert!(DenseCudaBatchLayout::new(image, usize::MAX).is_err());
    }
}
