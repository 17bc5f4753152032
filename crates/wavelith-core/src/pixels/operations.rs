//! The operations of one image, and their run on the CPU.

use std::ops::Range;

use bytemuck::Pod;
use fearless_simd::{Level, dispatch};
use half::{bf16, f16};
use rayon::prelude::*;

use super::icc::ColourGrid;
use super::resize::{self, NOTHING, Weights};
use super::tone::Curve;
use super::{Pixel, Rounding, channels, range_of, round};
use crate::outcome::Outcome;
use crate::output::{Output, Writer};
use crate::{Backend, DecodeOptions, Fit, Result, SampleType, SurfaceLayout, ensure, image, memory};

/// The rows of the result that one task makes. Each reads a few rows of its neighbours again.
const STRIP_ROWS: u32 = 32;

/// The most curves that the kernel has room for.
pub const MAX_CURVES: usize = 6;

/// Whether the options ask for any pixel operation.
pub fn has_operations(options: &DecodeOptions) -> bool {
    let DecodeOptions { file_rescale, voi, icc, channels, resize, auto_reduce, .. } = *options;
    file_rescale || voi.is_some() || icc.is_some() || channels.is_some() || resize.is_some() || auto_reduce
}

/// The same options without any pixel operation.
pub fn without_operations(options: &DecodeOptions) -> DecodeOptions {
    let (voi, icc, channels, resize) = Default::default();
    DecodeOptions { file_rescale: false, voi, icc, channels, resize, auto_reduce: false, ..options.clone() }
}

/// What is done to each pixel before the resize, in the order of the fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steps {
    /// The channels to read, which may repeat. If empty, all of them as they are.
    pub picks: Vec<usize>,
    /// At most [`MAX_CURVES`].
    pub curves: Vec<Curve>,
    /// Whether the four picks are inks, to be turned into red, green and blue.
    pub from_cmyk: bool,
    /// For the first three channels.
    pub colours: Option<ColourGrid>,
    /// Whether red, green and blue become one gray.
    pub to_gray: bool,
    /// The type that each step rounds to, if that is not the source's.
    pub sample_type: Option<SampleType>,
    /// The value of white, or of solid ink.
    pub full: f32,
}

/// Channels that are worked on together.
#[derive(Clone, Debug)]
pub struct Group {
    /// One, three or four channels of the source.
    pub picks: Vec<usize>,
    /// One or three channels of the result.
    pub outputs: Range<usize>,
}

/// The way from a decoded image to the result. All arithmetic is in `f32`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Operations {
    /// The compact layout of the decoded image.
    pub source: SurfaceLayout,
    /// What is done to each pixel.
    pub steps: Steps,
    /// All channels of the result, in order.
    pub groups: Vec<Group>,
    /// Across, then down.
    pub weights: [Weights; 2],
    /// Of the steps' results.
    pub rounding: Rounding,
    /// For each channel of the result, the value of padding.
    pub padding: Vec<f32>,
    /// The layout and conversion of the result.
    pub output: Output,
}

impl Operations {
    /// `fill` has the value of padding for all channels or for each. Of `options`, it follows the resize
    /// and what concerns the output.
    pub fn new(source: SurfaceLayout, steps: Steps, fill: &[f64], options: &DecodeOptions) -> Result<Self> {
        ensure!(
            source.sample_type().size() <= 4,
            Unsupported,
            "pixel operations take samples of up to 32 bits"
        );
        let kept = steps.sample_type.unwrap_or(source.sample_type());
        let wanted =
            options.sample_type.or((options.scale.len() + options.offset.len() == 0).then_some(kept));
        let is_rounded = !kept.is_float() && kept.size() < 4 || steps.sample_type == Some(SampleType::I32);
        ensure!(
            is_rounded || wanted.is_none_or(SampleType::is_float),
            InvalidArgument,
            "pixel operations work in float32, which does not hold every {kept} sample; ask for float32"
        );
        let rounding = is_rounded.then(|| range_of(kept).map(|end| end as f32));

        let picks =
            if steps.picks.is_empty() { (0..source.channels().len()).collect() } else { steps.picks.clone() };
        let groups: Vec<_> = if steps.from_cmyk || steps.to_gray {
            vec![Group { picks, outputs: 0..if steps.to_gray { 1 } else { 3 } }]
        } else {
            let threes = picks.len() / 3 * 3;
            let ranges =
                (0..threes).step_by(3).map(|at| at..at + 3).chain((threes..picks.len()).map(|at| at..at + 1));
            ranges.map(|outputs| Group { picks: picks[outputs.clone()].to_vec(), outputs }).collect()
        };
        let channels = groups.last().map_or(0, |last| last.outputs.end);

        let size = [source.width(), source.height()];
        let (width, height) = options.resize.unwrap_or(size.into());
        ensure!(width > 0 && height > 0, InvalidArgument, "a picture cannot be resized to {width}x{height}");
        let native = if is_rounded { kept } else { SampleType::F32 };
        let options = DecodeOptions { sample_type: wanted, ..options.clone() };
        let output = Output::new(native, &vec![(width, height); channels], &options)?;

        ensure!(
            fill.len() == 1 || fill.len() == channels || options.fit != Fit::Contain,
            InvalidArgument,
            "{} fill values for {channels} channel(s)",
            fill.len()
        );
        let mut padding: Vec<_> =
            (0..channels).map(|at| [*fill.get(at).or(fill.first()).unwrap_or(&0.0) as f32; 4]).collect();
        round(&mut padding, rounding);
        Ok(Self {
            weights: resize::weights(size, [width, height], options.filter, options.fit)?,
            padding: padding.iter().map(|pixel| pixel[0]).collect(),
            source,
            steps,
            groups,
            rounding,
            output,
        })
    }

    /// Lets `decode` fill the source, and makes the output from that in `out`. Returns the warnings.
    pub fn run_after(&self, out: &mut [u8], decode: impl FnOnce(&mut [u8]) -> Outcome) -> Outcome {
        let source = image::filled(self.source.clone(), Backend::Cpu, decode)?;
        self.run(source.as_bytes(), out).map(|()| source.warnings().to_vec())
    }

    /// Fills `out`, which has the layout of the output, from the bytes of the source.
    pub fn run(&self, source: &[u8], out: &mut [u8]) -> Result<()> {
        let strips = self.output.writer(out)?.strips(0..self.output.layout().height(), STRIP_ROWS);
        strips.into_par_iter().try_for_each(|(rows, mut writer)| {
            self.groups.iter().try_for_each(|group| {
                dispatch!(Level::new(), _simd => self.make_strip(source, group, rows.clone(), &mut writer))
            })
        })
    }

    /// Takes each row of the source that the strip needs through the steps and across, and adds it to the
    /// rows that it is part of.
    #[inline(always)]
    fn make_strip(&self, source: &[u8], group: &Group, rows: Range<u32>, writer: &mut Writer) -> Result<()> {
        let [across, down] = &self.weights;
        let width = self.output.layout().width();
        let columns = across.samples(0..width);
        let mut row: Vec<Pixel> = memory::zeroed(columns.len())?;
        let mut narrowed: Vec<Pixel> = memory::zeroed(width as usize)?;
        let mut sums: Vec<Pixel> = memory::zeroed(width as usize * rows.len())?;
        sums.fill(NOTHING);
        for source_y in down.samples(rows.clone()) {
            self.load(source, &group.picks, columns.start, source_y, &mut row);
            self.apply_steps(group, &mut row);
            across.apply(&row, columns.start, &mut narrowed);
            round(&mut narrowed, self.rounding);
            for (y, sums) in rows.clone().zip(sums.chunks_exact_mut(width as usize)) {
                let (first, weights) = down.at(y);
                if let Some(&weight) = weights.get(source_y.wrapping_sub(first)) {
                    let sums = sums.as_flattened_mut().iter_mut();
                    sums.zip(narrowed.as_flattened()).for_each(|(sum, value)| *sum += value * weight);
                }
            }
        }

        round(&mut sums, self.rounding);
        let padding: Pixel =
            std::array::from_fn(|at| *self.padding.get(group.outputs.start + at).unwrap_or(&0.0));
        let padded: Vec<_> = (0..width).filter(|&x| across.at(x).1.is_empty()).collect();
        let mut words: Vec<i32> = memory::zeroed(3 * width as usize)?;
        for (y, pixels) in rows.zip(sums.chunks_exact_mut(width as usize)) {
            if down.at(y).1.is_empty() {
                pixels.fill(padding);
            }
            padded.iter().for_each(|&x| pixels[x as usize] = padding);
            for (channel, words) in
                words.chunks_exact_mut(width as usize).take(group.outputs.len()).enumerate()
            {
                let words = words.iter_mut().zip(&*pixels);
                match self.rounding {
                    Some(_) => words.for_each(|(word, pixel)| *word = pixel[channel] as i32),
                    None => words.for_each(|(word, pixel)| *word = pixel[channel].to_bits() as i32),
                }
            }
            let words: [&[i32]; 3] =
                std::array::from_fn(|channel| &words[channel * width as usize..][..width as usize]);
            match group.outputs.len() {
                1 => writer.store(group.outputs.start, 0, y, [words[0]]),
                _ => writer.store(group.outputs.start, 0, y, words),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn apply_steps(&self, group: &Group, pixels: &mut [Pixel]) {
        let Steps { curves, from_cmyk, colours, to_gray, full, .. } = &self.steps;
        if !curves.is_empty() {
            for curve in curves {
                curve.apply(pixels, group.picks.len());
            }
            round(pixels, self.rounding);
        }
        if *from_cmyk {
            channels::cmyk_to_rgb(pixels, *full);
            round(pixels, self.rounding);
        }
        if let Some(colours) = colours.as_ref().filter(|_| group.outputs.start == 0) {
            colours.apply(pixels, *full);
            round(pixels, self.rounding);
        }
        if *to_gray {
            channels::rgb_to_gray(pixels);
            round(pixels, self.rounding);
        }
    }

    #[inline(always)]
    fn load(&self, source: &[u8], picks: &[usize], x: usize, y: usize, row: &mut [Pixel]) {
        let from = (&self.source, source, picks, [x, y]);
        match self.source.sample_type() {
            SampleType::U8 => load(from, row, |sample: u8| sample.into()),
            SampleType::I8 => load(from, row, |sample: i8| sample.into()),
            SampleType::U16 => load(from, row, |sample: u16| sample.into()),
            SampleType::I16 => load(from, row, |sample: i16| sample.into()),
            SampleType::U32 => load(from, row, |sample: u32| sample as f32),
            SampleType::I32 => load(from, row, |sample: i32| sample as f32),
            SampleType::F16 => load(from, row, f16::to_f32),
            SampleType::BF16 => load(from, row, bf16::to_f32),
            _ => load(from, row, |sample: f32| sample),
        }
    }
}

/// Reads some channels of an image from `[x, y]` on.
#[inline(always)]
fn load<T: Pod>(
    (layout, bytes, picks, [x, y]): (&SurfaceLayout, &[u8], &[usize], [usize; 2]),
    row: &mut [Pixel],
    value: impl Fn(T) -> f32,
) {
    let samples: &[T] = bytemuck::cast_slice(bytes);
    let channel = |pick: usize| {
        let place = layout.channels()[pick];
        let start = place.offset + y * place.row_stride + x * place.pixel_stride;
        (&samples[start / size_of::<T>()..], place.pixel_stride / size_of::<T>())
    };
    match (picks, channel(picks[0])) {
        ([0, 1, 2], (samples, 3)) => {
            for (pixel, &[red, green, blue]) in row.iter_mut().zip(samples.as_chunks().0) {
                *pixel = [value(red), value(green), value(blue), 0.0];
            }
        }
        ([_], (samples, 1)) => {
            row.iter_mut().zip(samples).for_each(|(pixel, &sample)| *pixel = [value(sample); 4])
        }
        _ => {
            for (at, &pick) in picks.iter().enumerate() {
                let (samples, step) = channel(pick);
                row.iter_mut().zip(samples.chunks(step)).for_each(|(pixel, own)| pixel[at] = value(own[0]));
            }
        }
    }
}
