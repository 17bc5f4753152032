//! What the options' pixel operations mean for one picture, given what its file says.

use wavelith_container::{Format, Lut, Tones, WindowFunction};
use wavelith_core::pixels::tone::Curve;
use wavelith_core::pixels::{Steps, range_of, without_operations};
use wavelith_core::{
    ChannelOrder, Channels, Codec, ColourSpace, DecodeOptions, Filter, ImageInfo, Result, SampleType, Voi,
    bail, ensure,
};

use super::profiles::{GRAY_ENTRIES, ToSrgb};
use crate::file::Opened;

/// Up to here, `f32` holds every integer.
const EXACT_IN_F32: f64 = 16_777_216.0;

/// What follows the decoding of the stored picture.
pub struct Later {
    pub steps: Steps,
    /// For the resize and the output.
    pub options: DecodeOptions,
}

/// Leaves in `options` what codecs do, and returns the rest, if there is any. `frames` has one frame of each
/// plane that is read, and `size` is that of a patch.
pub fn split(
    options: &mut DecodeOptions,
    file: &Opened,
    series: usize,
    frames: &[usize],
    size: Option<(u32, u32)>,
) -> Result<Option<Later>> {
    let info = file.info(series)?;
    let tones_of = |frame| {
        let tones = file.container.tones(series, frame);
        // A resize alone works in spite of a damaged LUT.
        let is_needed = options.file_rescale || options.voi.is_some() || options.channels.is_some();
        if is_needed { tones } else { Ok(tones.unwrap_or_default()) }
    };
    let steps_of = |tones: &Tones| {
        let mut builder = Builder::new(file.container.format, info, tones, frames.len(), options);
        let to_srgb = if options.icc.is_some() { file.to_srgb(series)? } else { None };
        builder.add_stored(matches!(to_srgb, Some(ToSrgb::Grays(_))));
        builder.add_values()?;
        builder.add_colours(to_srgb)?;
        Result::<_>::Ok(builder.steps)
    };
    let tones = tones_of(frames[0])?;
    let steps = steps_of(&tones)?;
    for &frame in &frames[1..] {
        let is_same = steps_of(&tones_of(frame)?)? == steps;
        ensure!(
            is_same,
            Unsupported,
            "the planes differ in their rescale or window, so read them one by one"
        );
    }

    let keeps_size = options.resize.is_none() || (options.reduce == 0 && options.resize == size);
    if let Some(fused) = fused(&steps, options).filter(|_| keeps_size && frames.len() == 1) {
        *options = fused;
        return Ok(None);
    }
    ensure!(!options.raw, InvalidArgument, "raw components take no pixel operations");
    let mut later = options.clone();
    if tones.palette.is_some() && steps.picks.is_empty() {
        // Indices cannot be mixed.
        later.filter = Filter::Nearest;
    }
    *options = without_operations(options).with_scale_offset(&[], &[]);
    options.order = if frames.len() > 1 { ChannelOrder::First } else { ChannelOrder::Last };
    options.sample_type = None;
    if info.sample_type.size() > 4 {
        let converts =
            steps.sample_type.or(later.sample_type).is_some() || later.scale.len() + later.offset.len() > 0;
        let own = info.sample_type;
        ensure!(
            converts,
            InvalidArgument,
            "pixel operations work in float32, which does not hold every {own} sample; ask for float32"
        );
        options.sample_type = Some(SampleType::F32);
    }
    Ok(Some(Later { steps, options: later }))
}

/// The options with which the codec's own store does all the steps, if it can.
fn fused(steps: &Steps, options: &DecodeOptions) -> Option<DecodeOptions> {
    let Steps { picks, curves, from_cmyk, colours, to_gray, sample_type, .. } = steps;
    if !picks.is_empty() || *from_cmyk || colours.is_some() || *to_gray {
        return None;
    }
    match (&curves[..], sample_type) {
        ([], None) => Some(without_operations(options)),
        (&[Curve::Line { slope, intercept }], Some(SampleType::F32)) if options.voi.is_none() => {
            Some(without_operations(options).with_rescale(slope, intercept))
        }
        _ => None,
    }
}

/// Adds the steps in their order, and follows what becomes of the values.
struct Builder<'b> {
    format: Format,
    info: &'b ImageInfo,
    tones: &'b Tones,
    options: &'b DecodeOptions,
    steps: Steps,
    /// Those that are read.
    channels: usize,
    /// The least and greatest value so far, unless they are floats.
    range: Option<[f64; 2]>,
}

impl<'b> Builder<'b> {
    fn new(
        format: Format,
        info: &'b ImageInfo,
        tones: &'b Tones,
        planes: usize,
        options: &'b DecodeOptions,
    ) -> Self {
        let own = info.sample_type;
        // Where a JP2's palette makes the channels, the component holds only indices.
        let coded = info
            .components
            .first()
            .filter(|_| info.components.len() == info.channels)
            .map(|first| first.bits);
        let bits = tones.bits_stored.or(coded).unwrap_or(u8::MAX).min(8 * own.size() as u8);
        let count = 2f64.powi(bits.into());
        let least = if own.is_signed() { -count / 2.0 } else { 0.0 };
        let range = (!own.is_float()).then_some([least, least + count - 1.0]);
        let steps = Steps { full: range.map_or(1.0, |[_, greatest]| greatest as f32), ..Steps::default() };
        Self { format, info, tones, options, steps, channels: planes * info.channels, range }
    }

    fn add_line(&mut self, slope: f64, intercept: f64) {
        // Joining neighbours keeps the curves within the kernel's limit.
        let before = match self.steps.curves.pop_if(|last| matches!(last, Curve::Line { .. })) {
            Some(Curve::Line { slope, intercept }) => [slope, intercept].map(f64::from),
            _ => [1.0, 0.0],
        };
        let joined = [before[0] * slope, before[1] * slope + intercept].map(|term| term as f32);
        self.steps.curves.push(Curve::Line { slope: joined[0], intercept: joined[1] });
        self.range = self.range.map(|ends| {
            let [one, other] = ends.map(|end| end * slope + intercept);
            [one.min(other), one.max(other)]
        });
    }

    fn add_lut(&mut self, lut: &Lut, lists: usize) {
        self.steps.curves.push(Curve::Lookup {
            first: lut.first as f32,
            entries: lut.entries.clone(),
            lists,
        });
        self.range = Some([0.0, 2f64.powi(lut.bits.into()) - 1.0]);
    }

    fn is_cmyk(&self) -> bool {
        self.channels >= 4 && (self.tones.is_cmyk || self.info.colour_space == ColourSpace::Cmyk)
    }

    /// Undoes what only the way of storing has done to the brightness, where that matters.
    fn add_stored(&mut self, has_gray_profile: bool) {
        let DecodeOptions { file_rescale, voi, channels, .. } = *self.options;
        let is_rescaled = voi.is_some() || file_rescale && self.format == Format::Dicom;
        if self.tones.palette.is_some() || channels.is_none() && !has_gray_profile {
            return;
        }
        // Plain JPEG files store CMYK inverted. A window undoes the others itself, and only it undoes DICOM's.
        let is_inverted = match self.format {
            Format::Plain => self.is_cmyk() && self.info.codec == Codec::Jpeg,
            format => self.tones.is_inverted && format != Format::Dicom && voi.is_none(),
        };
        let full = f64::from(self.steps.full);
        let is_stretched = self.info.sample_type == SampleType::U8 && channels.is_some() && !is_rescaled;
        let white = if is_stretched { 255.0 } else { full };
        if is_inverted {
            self.add_line(-white / full, white);
        } else if white != full {
            self.add_line(white / full, 0.0);
        }
        self.steps.full = white as f32;
    }

    /// Palette, rescale and window.
    fn add_values(&mut self) -> Result<()> {
        let DecodeOptions { file_rescale, voi, channels, .. } = *self.options;
        let palette = self.tones.palette.as_ref().filter(|_| channels.is_some() && self.channels == 1);
        if let Some(palette) = palette {
            self.add_lut(palette, 3);
            if palette.bits > 8 {
                // With the rounding that follows, this keeps the highest 8 bits.
                self.add_line(0.5f64.powi(i32::from(palette.bits) - 8), -0.5);
            }
            self.steps.picks = vec![0; 3];
            self.steps.sample_type = Some(SampleType::U8);
            self.steps.full = 255.0;
            self.range = Some([0.0, 255.0]);
            self.channels = 3;
        } else if file_rescale || voi.is_some() {
            self.add_rescale()?;
        }
        match voi {
            Some(voi) => self.add_window(voi),
            None => Ok(()),
        }
    }

    fn add_rescale(&mut self) -> Result<()> {
        let [slope, intercept] = self.tones.rescale.unwrap_or([1.0, 0.0]);
        let mut is_whole = true;
        match &self.tones.modality_lut {
            Some(lut) => self.add_lut(lut, 1),
            None => {
                self.add_line(slope, intercept);
                is_whole = slope.fract() == 0.0 && intercept.fract() == 0.0;
            }
        }
        let integer =
            self.options.sample_type.filter(|wanted| !wanted.is_float() && self.options.voi.is_none());
        self.steps.sample_type = Some(integer.unwrap_or(SampleType::F32));
        let Some(wanted) = integer else { return Ok(()) };
        let Some([least, greatest]) = self.range.filter(|_| is_whole) else {
            bail!(InvalidArgument, "the rescaled values are not whole numbers, so {wanted} cannot hold them")
        };
        let [min, max] = range_of(wanted);
        let fits = min.max(-EXACT_IN_F32) <= least && greatest <= max.min(EXACT_IN_F32);
        ensure!(
            fits,
            InvalidArgument,
            "the rescaled values can run from {least} to {greatest}, which {wanted} cannot give exactly"
        );
        let is_made = wanted.size() < 4 || wanted == SampleType::I32;
        ensure!(is_made, InvalidArgument, "rescaled values can be int32 or a narrower integer, not {wanted}");
        Ok(())
    }

    fn add_window(&mut self, voi: Voi) -> Result<()> {
        let (window, function, lut) = match voi {
            // DICOM's linear window has half steps that suit only whole numbers.
            Voi::Window(centre, width) if self.range.is_none() && self.format != Format::Dicom => {
                (Some([centre, width]), WindowFunction::LinearExact, None)
            }
            Voi::Window(centre, width) => (Some([centre, width]), WindowFunction::Linear, None),
            _ => (self.tones.window, self.tones.window_function, self.tones.voi_lut.as_ref()),
        };
        if let Some(lut) = lut {
            self.add_lut(lut, 1);
        }
        let curve = match (window.filter(|_| lut.is_none()), self.range) {
            (Some([centre, width]), _) => {
                let is_wide =
                    if matches!(function, WindowFunction::Linear) { width >= 1.0 } else { width > 0.0 };
                if !(is_wide && width.is_finite() && centre.is_finite()) {
                    let cause =
                        format!("window of centre {centre} and width {width} is not one that DICOM allows");
                    ensure!(voi == Voi::File, InvalidArgument, "a {cause}");
                    bail!(Corrupt, "its {cause}; give a window");
                }
                let [low, high] = [centre - width / 2.0, centre + width / 2.0];
                match function {
                    WindowFunction::Linear => Curve::ramp(low, high - 1.0),
                    WindowFunction::LinearExact => Curve::ramp(low, high),
                    WindowFunction::Sigmoid => Curve::sigmoid(centre, width),
                }
            }
            (None, Some([least, greatest])) => Curve::ramp(least, greatest),
            (None, None) => bail!(
                InvalidArgument,
                "the file has no window, and floats have no stored range; give a window"
            ),
        };
        self.steps.curves.push(curve);
        let kept = match self.options.sample_type {
            Some(integer @ (SampleType::U8 | SampleType::U16)) => integer,
            Some(other) if !other.is_float() => {
                bail!(InvalidArgument, "a window gives floats, uint8 or uint16, not {other}")
            }
            _ => SampleType::F32,
        };
        let white = if kept.is_float() { 1.0 } else { range_of(kept)[1] };
        self.steps.sample_type = Some(kept);
        self.steps.full = white as f32;
        if self.tones.is_inverted {
            self.add_line(-white, white);
        } else if white != 1.0 {
            self.add_line(white, 0.0);
        }
        Ok(())
    }

    /// Profile and channels.
    fn add_colours(&mut self, to_srgb: Option<&ToSrgb>) -> Result<()> {
        let is_cmyk = self.is_cmyk();
        let is_gray = self.channels < 3;
        if let Some(wanted) = self.options.channels {
            self.add_channels(wanted, is_cmyk)?;
        }
        match to_srgb {
            Some(ToSrgb::Colours(grid)) if !is_gray && (!is_cmyk || self.steps.from_cmyk) => {
                self.steps.colours = Some(grid.clone());
            }
            Some(ToSrgb::Grays(entries)) if is_gray => {
                ensure!(
                    self.channels == 1 || !self.steps.picks.is_empty(),
                    Unsupported,
                    "a gray ICC profile is applied only once channels drops the alpha"
                );
                let full = f64::from(self.steps.full);
                self.add_line((GRAY_ENTRIES - 1) as f64 / full, 0.5);
                self.steps.curves.push(Curve::Lookup { first: 0.0, entries: entries.clone(), lists: 1 });
                self.add_line(full, 0.0);
            }
            // A profile for other channels than the picture's says nothing about it.
            _ => {}
        }
        Ok(())
    }

    fn add_channels(&mut self, wanted: Channels, is_cmyk: bool) -> Result<()> {
        let count = self.channels;
        ensure!(
            self.info.colour_space != ColourSpace::Lab && !self.tones.is_lab,
            Unsupported,
            "CIELab is not converted to RGB or gray"
        );
        ensure!(
            count <= 4 + usize::from(is_cmyk),
            InvalidArgument,
            "its {count} channels are not gray, RGB or CMYK"
        );
        let picks = match (count, wanted) {
            (..3, Channels::Gray) => vec![0],
            (..3, _) => vec![0; 3],
            _ => (0..3 + usize::from(is_cmyk)).collect(),
        };
        if self.steps.picks.is_empty() && picks.len() != count || is_cmyk {
            self.steps.picks = picks;
        }
        self.steps.from_cmyk = is_cmyk;
        self.steps.to_gray = count >= 3 && wanted == Channels::Gray;
        Ok(())
    }
}
