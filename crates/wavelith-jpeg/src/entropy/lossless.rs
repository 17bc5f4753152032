//! The samples of a lossless image, a row of MCUs at a time (T.81 annex H).

use std::rc::Rc;

use fearless_simd::dispatch;
use wavelith_core::{Result, memory};

use super::bits::{Bits, SYMBOLS_PER_TOP_UP};
use super::huffman::{Decoder, Role, Step};
use super::intervals::Intervals;
use super::{Fault, warnings};
use crate::{Plan, Scan, ScanComponent};

pub struct SampleReader<'a> {
    plan: &'a Plan<'a>,
    scans: Vec<ScanReader<'a>>,
}

impl<'a> SampleReader<'a> {
    pub fn new(plan: &'a Plan) -> Result<Self> {
        let scans = (0..plan.scans().len()).map(|number| ScanReader::new(plan, number));
        Ok(Self { plan, scans: scans.collect::<Result<_>>()? })
    }

    /// Reads a row of MCUs that lies below that of the last call. `deliver` gets each whole row of
    /// samples with its component, its place in the MCU and its point transform.
    #[inline(always)]
    pub fn read(&mut self, mcu_row: usize, mut deliver: impl FnMut(usize, usize, &[u16], u8)) -> Result<()> {
        for reader in &mut self.scans {
            let scan = reader.scan;
            // The rows of units in an MCU.
            let down = match scan.components() {
                [only] => self.plan.frame().sampling[only.index][1],
                _ => 1,
            };
            for row in 0..down.min(scan.units[1] - mcu_row * down) {
                reader.read(self.plan, mcu_row * down + row)?;
                for member in &reader.members {
                    for (y, samples) in member.rows.chunks_exact(member.width).enumerate() {
                        deliver(member.component.index, row + y, samples, scan.point_transform);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn warnings(&self) -> Vec<String> {
        warnings(self.scans.iter().map(|scan| &scan.intervals))
    }
}

struct ScanReader<'a> {
    scan: &'a Scan,
    intervals: Intervals<'a>,
    members: Vec<Member>,
}

/// A component's samples in one row of units.
struct Member {
    component: ScanComponent,
    table: Rc<Decoder>,
    width: usize,
    /// For each sample, the sum of the differences of its row up to it. Those are the samples of
    /// predictor 1 but for a constant, and the additions hide behind the table lookups.
    sums: Vec<u16>,
    rows: Vec<u16>,
    above: Vec<u16>,
}

impl<'a> ScanReader<'a> {
    fn new(plan: &'a Plan, number: usize) -> Result<Self> {
        let scan = &plan.scans()[number];
        let member = |&component: &ScanComponent| {
            let width = scan.units[0] * component.blocks[0];
            Ok(Member {
                component,
                table: Decoder::of(plan.huffman(component.dc), Role::Lossless),
                width,
                sums: memory::zeroed(width * component.blocks[1])?,
                rows: memory::zeroed(width * component.blocks[1])?,
                above: memory::zeroed(width)?,
            })
        };
        let members = scan.components().iter().map(member).collect::<Result<_>>()?;
        Ok(Self { scan, intervals: Intervals::new(plan, number), members })
    }

    /// Reads up to a row of units, from the last restart if that is nearer than the last row.
    fn read(&mut self, plan: &Plan, row: usize) -> Result<()> {
        let width = self.scan.units[0];
        let middle = 1 << (plan.frame().precision - self.scan.point_transform - 1);
        while let Some(run) = self.intervals.next_run(&(row * width..(row + 1) * width), width)? {
            if run.is_sound && dispatch!(plan.level, _simd => self.read_sums(run.units.start))? {
                let first = run.restarts.then_some(middle);
                for member in &mut self.members {
                    dispatch!(plan.level, _simd => member.predict(self.scan.predictor, first));
                }
            } else {
                self.members.iter_mut().for_each(|member| member.rows.fill(middle));
            }
        }
        Ok(())
    }

    /// Reads the row that starts at a unit, and tells whether it was sound.
    #[inline(always)]
    fn read_sums(&mut self, first_unit: usize) -> Result<bool> {
        let width = self.scan.units[0];
        let units_at_once = SYMBOLS_PER_TOP_UP / self.scan.unit_blocks();
        for start in (0..width).step_by(units_at_once) {
            let end = width.min(start + units_at_once);
            let is_sound = self.intervals.read(
                first_unit + start,
                #[inline(always)]
                |bits| {
                    if let [only] = &mut self.members[..] {
                        let sum = only.sum_before(0, start);
                        return read_neighbours(bits, &only.table, sum, &mut only.sums[start..end]);
                    }
                    for unit in start..end {
                        for member in &mut self.members {
                            member.read_unit(bits, unit)?;
                        }
                    }
                    Ok(())
                },
            )?;
            if !is_sound {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[inline(always)]
fn take_difference(bits: &mut Bits, table: &Decoder) -> Result<u16, Fault> {
    // The symbol 16 has no extra bits.
    let (symbol, value) = table.take(bits)?;
    Ok(if symbol == 16 { 1 << 15 } else { value as u16 })
}

/// Reads differences that have one table, and stores their running sum.
#[inline(always)]
fn read_neighbours(
    bits: &mut Bits,
    table: &Decoder,
    mut sum: u16,
    mut sums: &mut [u16],
) -> Result<(), Fault> {
    loop {
        let step = table.step(bits);
        match sums {
            [first, second, ..] if usize::from(step.advance) != Step::UNKNOWN => {
                let between = sum.wrapping_add_signed(step.first_value);
                sum = between.wrapping_add_signed(step.take(bits));
                *first = std::hint::select_unpredictable(step.advance == 2, between, sum);
                *second = sum;
                sums = &mut sums[step.advance.into()..];
            }
            [first, rest @ ..] => {
                sum = sum.wrapping_add(take_difference(bits, table)?);
                *first = sum;
                sums = rest;
            }
            [] => return Ok(()),
        }
    }
}

impl Member {
    #[inline(always)]
    fn sum_before(&self, row: usize, column: usize) -> u16 {
        if column == 0 { 0 } else { self.sums[row * self.width + column - 1] }
    }

    #[inline(always)]
    fn read_unit(&mut self, bits: &mut Bits, unit: usize) -> Result<(), Fault> {
        let [across, down] = self.component.blocks;
        for row in 0..down {
            for column in unit * across..(unit + 1) * across {
                let sum = self.sum_before(row, column).wrapping_add(take_difference(bits, &self.table)?);
                self.sums[row * self.width + column] = sum;
            }
        }
        Ok(())
    }

    /// Makes samples of the sums. After a restart, `first` is the prediction of the first sample.
    #[inline(always)]
    fn predict(&mut self, predictor: u8, mut first: Option<u16>) {
        for y in 0..self.component.blocks[1] {
            let last = y.checked_sub(1).unwrap_or(self.component.blocks[1] - 1);
            let needed = if predictor == 1 { 1 } else { self.width };
            self.above[..needed].copy_from_slice(&self.rows[last * self.width..][..needed]);
            let above = &self.above[..];
            let sums = &self.sums[y * self.width..][..self.width];
            let row = &mut self.rows[y * self.width..][..self.width];
            match (first.take(), predictor) {
                (start @ Some(_), _) | (start, 1) => {
                    let start = start.unwrap_or(above[0]);
                    row.iter_mut().zip(sums).for_each(|(sample, sum)| *sample = start.wrapping_add(*sum));
                }
                (_, 2) => predict_row(row, sums, above, |_, b, _| b),
                (_, 3) => predict_row(row, sums, above, |_, _, c| c),
                (_, 4) => predict_row(row, sums, above, |a, b, c| a + b - c),
                (_, 5) => predict_row(row, sums, above, |a, b, c| a + ((b - c) >> 1)),
                (_, 6) => predict_row(row, sums, above, |a, b, c| b + ((a - c) >> 1)),
                _ => predict_row(row, sums, above, |a, b, _| (a + b) >> 1),
            }
        }
    }
}

/// `predictor` gets the samples to the left, above, and above that to the left.
#[inline(always)]
fn predict_row(row: &mut [u16], sums: &[u16], above: &[u16], predictor: impl Fn(i32, i32, i32) -> i32) {
    let mut left = above[0].wrapping_add(sums[0]);
    row[0] = left;
    for ((sample, [before, sum]), &[c, b]) in
        row[1..].iter_mut().zip(sums.array_windows()).zip(above.array_windows())
    {
        left = (predictor(left.into(), b.into(), c.into()) as u16).wrapping_add(sum.wrapping_sub(*before));
        *sample = left;
    }
}
