//! From whole components to the channels of a picture: upsampling, palettes and YCbCr.

use bytemuck::Pod;
use fearless_simd::Simd;
use rayon::prelude::*;
use wavelith_core::output::Output;
use wavelith_core::{Result, SampleType};

use super::samples::{MAX_CHANNELS, RUN, Runs};
use super::schedule::strips;
use super::simd::vectorized;
use crate::{Compose, Source, Ycc};

/// The pixels in one thread's task, at least.
const TASK_PIXELS: u32 = 1 << 16;

/// Fills `out` from `planes`, which has the layout of `compose.components`.
pub(super) fn run<S: Simd>(
    simd: S,
    compose: &Compose,
    planes: &[u8],
    output: &Output,
    out: &mut [u8],
) -> Result<()> {
    let first = output.layout().channels()[0];
    let tasks = strips(output.writer(out)?, 0..first.height, TASK_PIXELS.div_ceil(first.width));
    let signed = output.native().is_signed();
    let fill = |source: &Source, pixel, run: &mut [i32]| {
        vectorized!(simd, {
            match compose.components.layout().sample_type() {
                SampleType::U8 => pick::<u8>(compose, planes, source, pixel, run),
                SampleType::I8 => pick::<i8>(compose, planes, source, pixel, run),
                SampleType::U16 => pick::<u16>(compose, planes, source, pixel, run),
                SampleType::I16 => pick::<i16>(compose, planes, source, pixel, run),
                _ => pick::<i32>(compose, planes, source, pixel, run),
            }
            translate(source, signed, run);
        });
    };
    tasks.into_par_iter().for_each(|(rows, mut writer)| {
        let mut runs = Runs::default();
        for (y, x) in rows.flat_map(|y| (0..first.width).step_by(RUN).map(move |x| (y, x))) {
            let len = RUN.min((first.width - x) as usize);
            for (sources, channel) in compose.sources.chunks(MAX_CHANNELS).zip((0..).step_by(MAX_CHANNELS)) {
                for (source, run) in sources.iter().zip(&mut runs.0) {
                    fill(source, [x, y], &mut run[..len]);
                }
                if let (0, Some(ycc)) = (channel, compose.ycc) {
                    vectorized!(simd, to_rgb(ycc, &mut runs, len));
                }
                runs.store(simd, &mut writer, channel..channel + sources.len(), [x, y], len);
            }
        }
    });
    Ok(())
}

#[inline(always)]
fn to_rgb(ycc: Ycc, Runs([red, green, blue, _]): &mut Runs, len: usize) {
    for ((red, green), blue) in red[..len].iter_mut().zip(green).zip(blue) {
        [*red, *green, *blue] = ycc.to_rgb([*red, *green, *blue]);
    }
}

/// The samples of a source's component for a run of pixels.
#[inline(always)]
fn pick<T: Pod + Into<i32>>(
    compose: &Compose,
    planes: &[u8],
    source: &Source,
    pixel: [u32; 2],
    run: &mut [i32],
) {
    let plane = compose.components.layout().channels()[source.component];
    let [x, y] = [0, 1].map(|axis| i64::from(pixel[axis]) + i64::from(source.phase[axis]));
    let row = (y.max(0) / i64::from(source.step[1])).min(i64::from(plane.height) - 1) as usize;
    let row: &[T] =
        bytemuck::cast_slice(&planes[plane.offset + row * plane.row_stride..][..plane.row_stride]);

    let step = i64::from(source.step[0]);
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
fn translate(source: &Source, signed: bool, run: &mut [i32]) {
    if let Some(last) = source.palette.len().checked_sub(1) {
        run.iter_mut().for_each(|word| *word = source.palette[(*word).clamp(0, last as i32) as usize]);
    }
    match source.rewrap {
        0 => {}
        bits if signed => run.iter_mut().for_each(|word| *word = *word << bits >> bits),
        bits => run.iter_mut().for_each(|word| *word &= (u32::MAX >> bits) as i32),
    }
}
