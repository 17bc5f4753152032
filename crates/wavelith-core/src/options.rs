//! What to decode of an image, and into what form.

use crate::{ChannelOrder, Channels, Filter, Fit, Icc, Result, SampleType, Voi, bail, ensure};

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
/// Make one with [`DecodeOptions::new`] and the `with_` methods. The *pixel operations* follow the pasting of
/// tiles, in the order rescale, window, ICC profile, channels, resize. Then come scale, type and layout.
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
    /// Apply each frame's slope and intercept, or its Modality LUT.
    pub file_rescale: bool,
    /// Apply the file's rescale and then this window.
    pub voi: Option<Voi>,
    /// Convert colours from the file's ICC profile, if it has one.
    pub icc: Option<Icc>,
    /// The channels to give, whatever the picture has.
    pub channels: Option<Channels>,
    /// The width and height to give, whatever the picture has.
    pub resize: Option<(u32, u32)>,
    /// How a resize weighs the samples.
    pub filter: Filter,
    /// What a resize does with a picture of another shape.
    pub fit: Fit,
    /// With a resize, read the smallest stored resolution that is large enough.
    pub auto_reduce: bool,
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
            file_rescale: false,
            voi: None,
            icc: None,
            channels: None,
            resize: None,
            filter: Filter::Bilinear,
            fit: Fit::Stretch,
            auto_reduce: false,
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

    /// Gives `(sample * scale + offset - mean) / std`, in place of any scale and offset so far.
    ///
    /// Each has no value, one for all channels, or one for each. They are rounded to `f32` only once they
    /// have been joined into one [`scale`](Self::scale) and [`offset`](Self::offset).
    pub fn with_normalisation(
        self,
        scale: &[f64],
        offset: &[f64],
        mean: &[f64],
        std: &[f64],
    ) -> Result<Self> {
        let lists = [("scale", scale), ("offset", offset), ("mean", mean), ("std", std)];
        let lists: Vec<_> = lists.into_iter().filter(|(_, list)| list.len() > 1).collect();
        if let Some([(one, first), (other, second)]) =
            lists.array_windows().find(|[a, b]| a.1.len() != b.1.len())
        {
            let counts = format!("{one} has {}, {other} has {}", first.len(), second.len());
            bail!(InvalidArgument, "expected one number, or one for each channel, but {counts}");
        }
        ensure!(!std.contains(&0.0), InvalidArgument, "std must not be 0");
        let divided = |value: f64, channel| (value / of_channel(std, channel, 1.0)) as f32;
        let factor = |channel| divided(of_channel(scale, channel, 1.0), channel);
        let term =
            |channel| divided(of_channel(offset, channel, 0.0) - of_channel(mean, channel, 0.0), channel);
        let scale: Vec<_> = (0..scale.len().max(std.len())).map(factor).collect();
        let offset: Vec<_> = (0..offset.len().max(mean.len()).max(std.len())).map(term).collect();
        ensure!(
            scale.iter().chain(&offset).all(|value| value.is_finite()),
            InvalidArgument,
            "scale / std and (offset - mean) / std must be finite as float32"
        );
        Ok(Self { scale, offset, ..self })
    }

    /// Puts `sample * slope + intercept`, such as DICOM's rescale, before the scale and offset so far.
    #[doc(hidden)]
    #[must_use]
    pub fn with_rescale(self, slope: f32, intercept: f32) -> Self {
        let joined = |channel| {
            let [scale, offset] = self.scale_offset(channel);
            (slope * scale, intercept * scale + offset)
        };
        let (scale, offset) = (0..self.scale.len().max(self.offset.len()).max(1)).map(joined).unzip();
        Self { scale, offset, ..self }
    }

    /// Applies the file's rescale. Samples become `F32`, or an integer type that is set if it holds them exactly.
    #[must_use]
    pub fn with_file_rescale(self, file_rescale: bool) -> Self {
        Self { file_rescale, ..self }
    }

    /// Applies the file's rescale and a window, and inverts `MONOCHROME1`. Samples go from 0 to 1 as `F32`,
    /// or over all of `U8` or `U16` if that type is set.
    #[must_use]
    pub fn with_voi(self, voi: Voi) -> Self {
        Self { voi: Some(voi), ..self }
    }

    /// Sets [`icc`](Self::icc).
    #[must_use]
    pub fn with_icc(self, icc: Icc) -> Self {
        Self { icc: Some(icc), ..self }
    }

    /// Converts gray, palette, alpha, RGB and CMYK pictures to these channels.
    #[must_use]
    pub fn with_channels(self, channels: Channels) -> Self {
        Self { channels: Some(channels), ..self }
    }

    /// Resizes pictures, and keeps their sample type.
    #[must_use]
    pub fn with_resize(self, width: u32, height: u32) -> Self {
        Self { resize: Some((width, height)), ..self }
    }

    /// Sets the [`filter`](Self::filter), which also serves thumbnails and patches at a resolution.
    #[must_use]
    pub fn with_filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Sets the [`fit`](Self::fit).
    #[must_use]
    pub fn with_fit(self, fit: Fit) -> Self {
        Self { fit, ..self }
    }

    /// Sets [`auto_reduce`](Self::auto_reduce), which is faster and gives other samples.
    #[must_use]
    pub fn with_auto_reduce(self, auto_reduce: bool) -> Self {
        Self { auto_reduce, ..self }
    }

    /// One channel's scale and offset.
    pub(crate) fn scale_offset(&self, channel: usize) -> [f32; 2] {
        [of_channel(&self.scale, channel, 1.0), of_channel(&self.offset, channel, 0.0)]
    }
}

/// A channel's value from a list that has none, one for all channels, or one for each.
fn of_channel<T: Copy>(values: &[T], channel: usize, neutral: T) -> T {
    values.get(channel).or(values.first()).copied().unwrap_or(neutral)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rescale_comes_before_the_normalisation() {
        let options = DecodeOptions::new().with_normalisation(&[0.5], &[], &[1.0, 3.0], &[0.25]).unwrap();
        assert_eq!([options.scale_offset(0), options.scale_offset(1)], [[2.0, -4.0], [2.0, -12.0]]);
        let options = options.with_rescale(3.0, 10.0);
        assert_eq!([options.scale_offset(0), options.scale_offset(1)], [[6.0, 16.0], [6.0, 8.0]]);
        assert_eq!(DecodeOptions::new().with_normalisation(&[], &[], &[], &[]), Ok(DecodeOptions::new()));
    }

    #[test]
    fn a_normalisation_without_meaning_is_refused() {
        for (std, words) in [(&[1.0, 2.0][..], "std has 2"), (&[0.0], "not be 0"), (&[1e-60], "finite")] {
            let error = DecodeOptions::new().with_normalisation(&[], &[], &[0.0; 3], std).unwrap_err();
            assert!(error.message().contains(words), "{error}");
        }
    }
}
