//! What to decode of an image, and into what form.

use crate::{ChannelOrder, Result, SampleType, ensure};

/// A rectangle of pixels, counted from the picture's top left corner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Region {
    /// The first column.
    pub x: u32,
    /// The first row.
    pub y: u32,
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
}

impl Region {
    /// `width` x `height` pixels from `(x, y)`.
    pub const fn new(x: u32, y: u32, width: u32, height: u32) -> Self {
        Self { x, y, width, height }
    }
}

impl std::fmt::Display for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{} at ({}, {})", self.width, self.height, self.x, self.y)
    }
}

/// How to read the first three channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Colour {
    /// As the file and its container say.
    #[default]
    Auto,
    /// Leave them as the codestream gives them, whatever the file says.
    Unchanged,
    /// They are YCbCr, whatever the file says: convert them to RGB.
    Ycc,
}

/// The choices for decoding one image. The default gives the whole picture in its native type.
///
/// Make one with [`DecodeOptions::new`] and the `with_` methods.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DecodeOptions {
    /// The part to decode, in pixels before any reduction.
    pub region: Option<Region>,
    /// How many times to halve the resolution.
    pub reduce: u8,
    /// Give each component at its own size, with no palette, upsampling, colour or orientation.
    pub raw: bool,
    /// Decode what there is of damaged data, with warnings in place of errors.
    pub lenient: bool,
    /// The largest output to accept, in bytes.
    pub max_bytes: u64,
    /// How to read the colour channels.
    pub colour: Colour,
    /// Where the channel axis goes. Raw components always lie in planes.
    pub order: ChannelOrder,
    /// A floating-point type to convert the samples to.
    pub sample_type: Option<SampleType>,
    /// Factors for the samples: none, one for all channels, or one for each.
    pub scale: Vec<f32>,
    /// Terms added after scaling: none, one for all channels, or one for each.
    pub offset: Vec<f32>,
}

impl Default for DecodeOptions {
    fn default() -> Self {
        Self {
            region: None,
            reduce: 0,
            raw: false,
            lenient: false,
            max_bytes: 4 << 30,
            colour: Colour::Auto,
            order: ChannelOrder::Last,
            sample_type: None,
            scale: Vec::new(),
            offset: Vec::new(),
        }
    }
}

impl DecodeOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Decodes only `region`. The result equals that crop of the whole picture.
    #[must_use]
    pub fn with_region(self, region: Region) -> Self {
        Self { region: Some(region), ..self }
    }

    /// Halves the resolution `reduce` times.
    #[must_use]
    pub fn with_reduce(self, reduce: u8) -> Self {
        Self { reduce, ..self }
    }

    /// Sets [`raw`](Self::raw).
    #[must_use]
    pub fn with_raw(self, raw: bool) -> Self {
        Self { raw, ..self }
    }

    /// Sets [`lenient`](Self::lenient).
    #[must_use]
    pub fn with_lenient(self, lenient: bool) -> Self {
        Self { lenient, ..self }
    }

    /// Sets [`max_bytes`](Self::max_bytes), which is 4 GiB by default.
    #[must_use]
    pub fn with_max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Overrides what the file says of its colours.
    #[must_use]
    pub fn with_colour(self, colour: Colour) -> Self {
        Self { colour, ..self }
    }

    /// Puts channels first or last.
    #[must_use]
    pub fn with_order(self, order: ChannelOrder) -> Self {
        Self { order, ..self }
    }

    /// Converts samples to `F16`, `BF16` or `F32`. Values are rounded to nearest and not rescaled.
    #[must_use]
    pub fn with_sample_type(self, sample_type: SampleType) -> Self {
        Self { sample_type: Some(sample_type), ..self }
    }

    /// Gives `sample * scale + offset`, as `F32` unless another floating-point type is set.
    #[must_use]
    pub fn with_scale_offset(self, scale: &[f32], offset: &[f32]) -> Self {
        Self { scale: scale.to_vec(), offset: offset.to_vec(), ..self }
    }

    /// The region to decode of a picture of this size, checked to lie inside it.
    #[doc(hidden)]
    pub fn region_within(&self, width: u32, height: u32) -> Result<Region> {
        let Some(region) = self.region else { return Ok(Region::new(0, 0, width, height)) };
        ensure!(region.width > 0 && region.height > 0, InvalidArgument, "the region {region} is empty");
        let fits = |start: u32, len, size| start.checked_add(len).is_some_and(|end| end <= size);
        ensure!(
            fits(region.x, region.width, width) && fits(region.y, region.height, height),
            InvalidArgument,
            "the region {region} is not inside the {width}x{height} picture"
        );
        Ok(region)
    }
}
