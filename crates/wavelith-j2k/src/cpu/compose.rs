//! From whole components to the channels of a picture: upsampling, palettes and YCbCr.

use bytemuck::Pod;
use rayon::prelude::*;
use wavelith_core::output::{Output, Writer};
use wavelith_core::{Result, SampleType};

use super::schedule::strips;
use crate::{Compose, Source};

/// The pixels that are composed at a time.
const RUN: usize = 512;
/// The pixels in one thread's task, at least.
const TASK_PIXELS: u32 = 1 << 16;

/// Fills `out` from `planes`, which has the layout of `compose.components`.
pub(super) fn run(compose: &Compose, planes: &[u8], output: &Output, out: &mut [u8]) -> Result<()> {
    let first = output.layout().channels()[0];
    let tasks = strips(output.writer(out)?, 0..first.height, TASK_PIXELS.div_ceil(first.width));
    let pick = match compose.components.layout().sample_type() {
        SampleType::U8 => pick::<u8>,
        SampleType::I8 => pick::<i8>,
        SampleType::U16 => pick::<u16>,
        SampleType::I16 => pick::<i16>,
        _ => pick::<i32>,
    };
    let signed = output.native().is_signed();
    tasks.into_par_iter().for_each(|(rows, mut writer)| {
        let mut runs = [[0; RUN]; 3];
        for (y, x) in rows.flat_map(|y| (0..first.width).step_by(RUN).map(move |x| (y, x))) {
            let len = RUN.min((first.width - x) as usize);
            for (group, sources) in compose.sources.chunks(runs.len()).enumerate() {
                for (source, run) in sources.iter().zip(&mut runs) {
                    pick(compose, planes, source, [x, y], &mut run[..len]);
                    translate(source, signed, &mut run[..len]);
                }
                if let (0, Some(ycc)) = (group, compose.ycc) {
                    let [red, green, blue] = &mut runs;
                    for ((red, green), blue) in red[..len].iter_mut().zip(green).zip(blue) {
                        [*red, *green, *blue] = ycc.to_rgb([*red, *green, *blue]);
                    }
                }
                store(
                    &mut writer,
                    group * runs.len(),
                    [x, y],
                    &runs.each_ref().map(|run| &run[..len])[..sources.len()],
                );
            }
        }
    });
    Ok(())
}

fn store(writer: &mut Writer, channel: usize, [x, y]: [u32; 2], runs: &[&[i32]]) {
    match runs.try_into() {
        Ok(three) => writer.store::<3>(channel, x, y, three),
        Err(_) => runs.iter().zip(channel..).for_each(|(run, channel)| writer.store(channel, x, y, [run])),
    }
}

/// The samples of a source's component for a run of pixels.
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
