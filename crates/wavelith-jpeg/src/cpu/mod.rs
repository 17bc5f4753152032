//! Decoding on the CPU, one row of MCUs at a time, so that all stages work in the cache.

mod idct;
mod pairs;
mod plane;
mod store;

use fearless_simd::{Simd, dispatch};
use wavelith_core::Result;
use wavelith_core::outcome::Outcome;

use self::idct::Idct;
use self::plane::Plane;
use self::store::Store;
use crate::entropy::coefficients::{Coefficients, LANES};
use crate::entropy::{BlockReader, SampleReader};
use crate::frame::MAX_COMPONENTS;
use crate::{Plan, Process};

/// Decodes into the compact layout, and returns the warnings of the scans.
pub fn decode(plan: &Plan, out: &mut [u8]) -> Outcome {
    let store = Store::new(plan, plan.output().writer(out)?);
    if plan.frame().process == Process::Lossless {
        decode_lossless(plan, store)
    } else {
        decode_lossy(plan, store)
    }
}

fn decode_lossy(plan: &Plan, store: Store) -> Outcome {
    let mut reader = BlockReader::new(plan)?;
    // Of each component, the first group of blocks that is needed, and the block that it starts with.
    let start = |index: usize, coefficients: &Coefficients| {
        let group =
            (plan.mcus()[0].start * plan.frame().sampling[index][0] - coefficients.columns.start) / LANES;
        (group, coefficients.columns.start + group * LANES)
    };
    let mut picture = Picture::new(plan, store, |index| start(index, &reader.coefficients[index]).1)?;
    let transforms: Vec<_> = (0..plan.components().len()).map(|index| Idct::new(plan, index)).collect();
    for mcu_row in plan.mcus()[1].clone() {
        reader.read(mcu_row)?;
        for (index, (plane, coefficients)) in picture.planes.iter_mut().zip(&reader.coefficients).enumerate()
        {
            let [across, down] = plan.frame().sampling[index];
            let end = (plan.mcus()[0].end * across - coefficients.columns.start).div_ceil(LANES);
            let size = plane.component.block_size;
            let stride = plane.stride;
            plane.begin(mcu_row);
            for row in 0..down {
                let groups = &coefficients.row(row)[start(index, coefficients).0..end];
                for (at, group) in groups.iter().enumerate() {
                    let out = &mut plane.rows_mut(row * size)[at * LANES * size..];
                    dispatch!(plan.level, simd => transforms[index].run(simd, group, out, stride));
                }
            }
            if plane.component.smooth {
                plane.extend_edges();
            }
        }
        dispatch!(plan.level, simd => picture.store_ready_rows(simd));
    }
    Ok(reader.warnings())
}

fn decode_lossless(plan: &Plan, store: Store) -> Outcome {
    let frame = plan.frame();
    let mut reader = SampleReader::new(plan)?;
    let columns = |index: usize| {
        let across = frame.sampling[index][0];
        plan.mcus()[0].start * across..plan.components()[index].size[0].min(plan.mcus()[0].end * across)
    };
    let mut picture = Picture::new(plan, store, |index| columns(index).start)?;
    // A component keeps this if its scan is missing.
    picture.planes.iter_mut().for_each(|plane| plane.fill(1 << (frame.precision - 1)));
    let mask = if frame.precision <= 8 { 0xFF } else { 0xFFFF };
    for mcu_row in plan.mcus()[1].clone() {
        picture.planes.iter_mut().for_each(|plane| plane.begin(mcu_row));
        reader.read(mcu_row, |index, row, samples, shift| {
            let pairs = picture.planes[index].rows_mut(row).iter_mut().zip(&samples[columns(index)]);
            dispatch!(plan.level, _simd => pairs.for_each(|(out, sample)| *out = (sample << shift) & mask));
        })?;
        dispatch!(plan.level, simd => picture.store_ready_rows(simd));
    }
    Ok(reader.warnings())
}

/// The components on their way to the output.
struct Picture<'a> {
    planes: Vec<Plane<'a>>,
    store: Store<'a>,
    /// Whether the channels have one size and are stored together.
    is_uniform: bool,
    /// The rows of each channel that have been stored. Uniform channels go by the first.
    stored: [usize; MAX_COMPONENTS],
}

impl<'a> Picture<'a> {
    fn new(plan: &'a Plan, store: Store<'a>, first_block: impl Fn(usize) -> usize) -> Result<Self> {
        let components = plan.components();
        let planes = (0..components.len()).map(|index| Plane::new(plan, index, first_block(index)));
        Ok(Self {
            planes: planes.collect::<Result<_>>()?,
            store,
            is_uniform: components.iter().all(|component| component.crop == components[0].crop),
            stored: [0; MAX_COMPONENTS],
        })
    }

    #[inline(always)]
    fn store_ready_rows<S: Simd>(&mut self, simd: S) {
        match self.planes.len() {
            3 if self.is_uniform => self.store_together::<S, 3>(simd, 0),
            4 if self.is_uniform => self.store_together::<S, 4>(simd, 0),
            count => {
                for channel in 0..count {
                    self.store_together::<S, 1>(simd, channel);
                }
            }
        }
    }

    #[inline(always)]
    fn store_together<S: Simd, const N: usize>(&mut self, simd: S, channel: usize) {
        let planes = &mut self.planes[channel..][..N];
        let width = planes[0].component.crop[0].len();
        let ready = planes.iter().map(Plane::ready).min().filter(|_| width > 0).unwrap_or(0);
        for row in std::mem::replace(&mut self.stored[channel], ready)..ready {
            let mut lines: [&[u16]; N] = [&[]; N];
            for (line, plane) in lines.iter_mut().zip(&mut *planes) {
                *line = plane.line(simd, row);
            }
            self.store.row(simd, channel, row as u32, width, lines);
        }
    }
}
