//! From whole components to the channels of a picture: upsampling, palettes and YCbCr.

use bytemuck::Pod;
use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use crate::output::{Output, Writer, Ycc};
use crate::{Result, SampleType};

/// The pixels in one thread's task, at least.
const TASK_PIXELS: u32 = 1 << 16;
/// The pixels that are made at a time, so that they stay in the first-level cache.
const RUN: usize = 512;
/// The most channels that are stored together.
const MAX_CHANNELS: usize = 4;

type Runs = [[i32; RUN]; MAX_CHANNELS];

/// Where one channel of a composed picture comes from. In order: pick, look up, rewrap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChannelSource {
    /// The component, which is a channel of [`Compose::components`].
    pub component: usize,
    /// Pixels from one sample to the next, across and down.
    pub step: [u32; 2],
    /// Pixel `x` takes sample `max(x + phase, 0) / step`, or the last if there are fewer; so for `y`.
    pub phase: [i32; 2],
    /// The values that samples index, clamped to its ends. Empty if samples stand for themselves.
    pub palette: Vec<i32>,
    /// Top bits of the 32 to replace by the sign, or by zeros if the output's native type is unsigned.
    /// This reads the same bits with the other signedness, as DICOM headers can demand.
    pub rewrap: u8,
}

/// A second step for pictures that are more than their components side by side.
///
/// It works on whole components because a pixel's chroma sample can lie in the next tile.
#[derive(Clone, Debug, PartialEq)]
pub struct Compose {
    /// Where the codec stores: a channel for each component, unconverted.
    pub components: Output,
    /// A source for each channel of the plan's output.
    pub sources: Vec<ChannelSource>,
    /// The colour conversion, if any.
    pub ycc: Option<Ycc>,
}

impl ChannelSource {
    /// A component as it is.
    pub fn plain(component: usize) -> Self {
        Self { component, step: [1, 1], phase: [0, 0], palette: Vec::new(), rewrap: 0 }
    }
}

impl Compose {
    /// Fills `out`, which has the layout of `output`, from the bytes of the components.
    pub fn run(&self, components: &[u8], output: &Output, out: &mut [u8]) -> Result<()> {
        let first = output.layout().channels()[0];
        let strips = output.writer(out)?.strips(0..first.height, TASK_PIXELS.div_ceil(first.width));
        strips.into_par_iter().for_each(|(rows, mut writer)| {
            let mut runs = [[0; RUN]; MAX_CHANNELS];
            for y in rows {
                dispatch!(Level::new(), _simd => self.make_row(components, output, y, &mut runs, &mut writer));
            }
        });
        Ok(())
    }

    #[inline(always)]
    fn make_row(&self, components: &[u8], output: &Output, y: u32, runs: &mut Runs, writer: &mut Writer) {
        let width = output.layout().channels()[0].width;
        for x in (0..width).step_by(RUN) {
            let len = RUN.min((width - x) as usize);
            for (sources, channel) in self.sources.chunks(MAX_CHANNELS).zip((0..).step_by(MAX_CHANNELS)) {
                for (source, run) in sources.iter().zip(&mut *runs) {
                    let run = &mut run[..len];
                    match self.components.layout().sample_type() {
                        SampleType::U8 => pick::<u8>(self, components, source, [x, y], run),
                        SampleType::I8 => pick::<i8>(self, components, source, [x, y], run),
                        SampleType::I16 => pick::<i16>(self, components, source, [x, y], run),
                        other if other.size() == 2 => pick::<u16>(self, components, source, [x, y], run),
                        _ => pick::<i32>(self, components, source, [x, y], run),
                    }
                    translate(source, output.native().is_signed(), run);
                }
                if let (0, Some(ycc)) = (channel, self.ycc) {
                    to_rgb(ycc, runs, len);
                }
                let [a, b, c, d] = runs.each_ref().map(|run| &run[..len]);
                match sources.len() {
                    1 => writer.store(channel, x, y, [a]),
                    2 => writer.store(channel, x, y, [a, b]),
                    3 => writer.store(channel, x, y, [a, b, c]),
                    _ => writer.store(channel, x, y, [a, b, c, d]),
                }
            }
        }
    }
}

#[inline(always)]
fn to_rgb(ycc: Ycc, [red, green, blue, _]: &mut Runs, len: usize) {
    for ((red, green), blue) in red[..len].iter_mut().zip(green).zip(blue) {
        [*red, *green, *blue] = ycc.to_rgb([*red, *green, *blue]);
    }
}

/// The samples of a source's component for a run of pixels.
#[inline(always)]
fn pick<T: Pod + Into<i32>>(
    compose: &Compose,
    planes: &[u8],
    source: &ChannelSource,
    pixel: [u32; 2],
    run: &mut [i32],
) {
    let plane = compose.components.layout().channels()[source.component];
    let [x, y] = [0, 1].map(|axis| i64::from(pixel[axis]) + i64::from(source.phase[axis]));
    let row = (y.max(0) / i64::from(source.step[1])).min(i64::from(plane.height) - 1) as usize;
    let row_len = (plane.width as usize - 1) * plane.pixel_stride + size_of::<T>();
    let row: &[T] = bytemuck::cast_slice(&planes[plane.offset + row * plane.row_stride..][..row_len]);

    let step = i64::from(source.step[0]);
    if let stride @ 2.. = plane.pixel_stride / size_of::<T>() {
        for (word, x) in run.iter_mut().zip(x..) {
            let column = if step == 1 { x } else { x / step };
            *word = row[column.clamp(0, i64::from(plane.width) - 1) as usize * stride].into();
        }
        return;
    }
    let column = (x.max(0) / step).min(i64::from(plane.width) - 1);
    let (head, rest) = run.split_at_mut(((column + 1) * step - x).clamp(0, run.len() as i64) as usize);
    let (first, later) = (row[column as usize], &row[column as usize + 1..]);
    head.fill(first.into());
    let (body, tail) = rest.split_at_mut(rest.len().min(later.len().saturating_mul(step as usize)));
    match step {
        1 => repeat(later, 1, body),
        2 => repeat(later, 2, body),
        _ => repeat(later, step as usize, body),
    }
    tail.fill(later.last().map_or(first, |&last| last).into());
}

/// Inlined, so that the common counts are vectorised.
#[inline(always)]
fn repeat<T: Copy + Into<i32>>(samples: &[T], count: usize, run: &mut [i32]) {
    let whole = run.len() / count;
    let (body, tail) = run.split_at_mut(whole * count);
    body.chunks_exact_mut(count).zip(samples).for_each(|(pixels, &sample)| pixels.fill(sample.into()));
    tail.iter_mut().for_each(|pixel| *pixel = samples[whole].into());
}

/// A source's palette, and then its change of sign.
#[inline(always)]
fn translate(source: &ChannelSource, signed: bool, run: &mut [i32]) {
    if let Some(last) = source.palette.len().checked_sub(1) {
        run.iter_mut().for_each(|word| *word = source.palette[(*word).clamp(0, last as i32) as usize]);
    }
    match source.rewrap {
        0 => {}
        bits if signed => run.iter_mut().for_each(|word| *word = *word << bits >> bits),
        bits => run.iter_mut().for_each(|word| *word &= (u32::MAX >> bits) as i32),
    }
}
