//! Puts the requested samples of all scans in their places.

use fearless_simd::{Level, dispatch};
use wavelith_core::outcome::Outcome;
use wavelith_core::output::{Output, Writer};
use wavelith_core::{Result, memory};

use crate::plan::Plan;
use crate::scan::Lines;

/// Fills `out`, which has the layout of `output`.
pub fn decode(plan: &Plan, output: &Output, out: &mut [u8]) -> Outcome {
    let mut writer = output.writer(out)?;
    let scans = plan.scans.iter().map(|scan| Lines::new(&plan.bytes, plan.picture, scan));
    let mut scans = scans.collect::<Result<Vec<_>>>()?;
    let width = plan.area.width as usize;
    // A row of each component. Those without a scan stay zeros.
    let mut words: Vec<i32> = memory::zeroed(width * plan.picture.components)?;
    let first = (plan.area.x as usize) << plan.reduce;

    for row in 0..plan.area.height {
        let mut is_intact = true;
        for (lines, scan) in scans.iter_mut().zip(&plan.scans) {
            let has_line = lines.advance_to((plan.area.y + row) << plan.reduce)?;
            if let Some(fault) = lines.fault.as_ref().filter(|_| !plan.is_lenient) {
                return Err(fault.clone());
            }
            is_intact &= has_line;
            for (index, component) in scan.components.iter().enumerate() {
                let words = &mut words[component * width..][..width];
                match lines.samples(index) {
                    (samples, step) if has_line => pick(&samples[first * step..], step << plan.reduce, words),
                    _ => words.fill(0),
                }
            }
        }
        dispatch!(Level::new(), _simd => {
            settle(plan, output, is_intact, &mut words);
            store(&mut writer, row, width, &words);
        });
    }
    let faults = scans.iter().filter_map(|lines| lines.fault.as_ref());
    let faults = faults.map(|fault| format!("{fault}; the lines that are lost are zeros"));
    Ok(plan.warnings.iter().cloned().chain(faults).collect())
}

fn pick(samples: &[u16], step: usize, words: &mut [i32]) {
    if step == 1 {
        words.iter_mut().zip(samples).for_each(|(word, &sample)| *word = sample.into());
    } else {
        words.iter_mut().zip(samples.chunks(step)).for_each(|(word, pixel)| *word = pixel[0].into());
    }
}

/// Undoes the colour transform, and extends the sign that a container declares.
#[inline(always)]
fn settle(plan: &Plan, output: &Output, is_intact: bool, words: &mut [i32]) {
    let (precision, width) = (plan.picture.precision, plan.area.width as usize);
    if let Some(transform) = plan.transform.filter(|_| is_intact) {
        let (first, rest) = words.split_at_mut(width);
        let (second, third) = rest.split_at_mut(width);
        transform.undo(precision, [first, second, third]);
    }
    if output.native().is_signed() {
        let unused = 32 - precision;
        words.iter_mut().for_each(|word| *word = *word << unused >> unused);
    }
}

#[inline(always)]
fn store(writer: &mut Writer, y: u32, width: usize, words: &[i32]) {
    let row = |channel: usize| &words[channel * width..][..width];
    match words.len() / width {
        3 => writer.store(0, 0, y, [row(0), row(1), row(2)]),
        channels => (0..channels).for_each(|channel| writer.store(channel, 0, y, [row(channel)])),
    }
}
