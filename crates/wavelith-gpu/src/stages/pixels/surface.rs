//! Where a task's pixels go.

use std::ops::Range;

use bytemuck::Zeroable;
use wavelith_core::output::Output;
use wavelith_core::{ChannelLayout, Region, SurfaceLayout};

use super::shared::{Channel, Target};

/// An image's place in device memory.
#[derive(Clone, Copy, Debug)]
pub struct Surface<'a> {
    pub address: u64,
    pub layout: &'a SurfaceLayout,
}

impl Surface<'_> {
    /// Whether pixels of `tile` can be pasted at `place`, in the channels from `channel` on.
    pub fn takes(&self, tile: &SurfaceLayout, channel: usize, place: Region) -> bool {
        let ends_within = |start: u32, len, size| start.checked_add(len).is_some_and(|end| end <= size);
        let fits = |(own, other): (&ChannelLayout, &ChannelLayout)| {
            ends_within(place.x, place.width, own.width)
                && ends_within(place.y, place.height, own.height)
                && other.width.min(other.height) > 0
        };
        let (own, others) = (self.layout.channels().get(channel..).unwrap_or_default(), tile.channels());
        self.layout.sample_type() == tile.sample_type()
            && own.len() >= others.len()
            && own.iter().zip(others).all(fits)
    }

    /// One channel from pixel `(x, y)` on.
    pub fn channel(&self, index: usize, [x, y]: [u32; 2]) -> Channel {
        let ChannelLayout { offset, row_stride, pixel_stride, .. } = self.layout.channels()[index];
        let address = self.address + (offset + y as usize * row_stride + x as usize * pixel_stride) as u64;
        Channel {
            address,
            row_stride: row_stride as i64,
            pixel_stride: pixel_stride as i64,
            scale: 1.0,
            offset: 0.0,
        }
    }

    /// One or three channels from `place` on. Without an `output` to convert them, words are stored as they are.
    pub fn target(&self, channels: Range<usize>, place: [u32; 2], output: Option<&Output>) -> Target {
        let sample = self.layout.sample_type();
        let mut target = Target {
            count: channels.len() as u8,
            native: output.map_or(sample, Output::native) as u8,
            sample: sample as u8,
            size: sample.size() as u8,
            ..Target::zeroed()
        };
        for (channel, index) in target.channels.iter_mut().zip(channels) {
            *channel = self.channel(index, place);
            if let Some([scale, offset]) = output.and_then(|output| output.affine(index)) {
                (channel.scale, channel.offset, target.converts) = (scale, offset, 1);
            }
        }
        let (first, size) = (target.channels[0], sample.size() as u64);
        let follows = |(channel, index): (&Channel, u64)| {
            (channel.address, channel.row_stride, channel.pixel_stride)
                == (first.address + index * size, first.row_stride, 3 * size as i64)
        };
        target.interleaved = target.channels.iter().zip(0..).all(follows).into();
        target
    }
}

/// Divides channels among tasks: threes where `may_join` lets the three from an index share one, else ones.
pub fn groups(count: usize, may_join: impl Fn(usize) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut first = 0;
    std::iter::from_fn(move || {
        let start = first;
        first += if start + 3 <= count && may_join(start) { 3 } else { 1 };
        (start < count).then_some(start..first)
    })
}
