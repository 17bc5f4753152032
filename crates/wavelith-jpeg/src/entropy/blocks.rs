//! The coefficients of a lossy image, a row of MCUs at a time.
//!
//! All scans advance together, so even a progressive image needs the memory of only one row.

use std::ops::Range;
use std::rc::Rc;

use fearless_simd::dispatch;
use wavelith_core::Result;
use wavelith_core::outcome::Outcome;

use super::bits::Bits;
use super::coefficients::Coefficients;
use super::huffman::{Decoder, Role};
use super::intervals::Intervals;
use super::progressive::{self, Band};
use super::{Fault, sequential, warnings};
use crate::frame::MAX_COMPONENTS;
use crate::{Plan, Process, Scan, ZIGZAG};

pub struct BlockReader<'a> {
    plan: &'a Plan<'a>,
    scans: Vec<ScanReader<'a>>,
    /// The first row of MCUs that a progressive image has not read.
    next_row: usize,
    /// Of each component.
    pub coefficients: Vec<Coefficients>,
}

impl<'a> BlockReader<'a> {
    pub fn new(plan: &'a Plan) -> Result<Self> {
        let frame = plan.frame();
        let is_progressive = frame.process == Process::Progressive;
        let columns = kept_columns(plan);
        let coefficients = frame.sampling[..frame.components].iter().map(|&[across, down]| {
            Coefficients::new(columns.start * across..columns.end * across, down, is_progressive)
        });
        Ok(Self {
            plan,
            scans: (0..plan.scans().len()).map(|number| ScanReader::new(plan, number)).collect(),
            next_row: 0,
            coefficients: coefficients.collect::<Result<_>>()?,
        })
    }

    /// Fills `coefficients` with a row of MCUs that lies below that of the last call.
    pub fn read(&mut self, row: usize) -> Result<()> {
        let is_progressive = self.plan.frame().process == Process::Progressive;
        for row in if is_progressive { self.next_row } else { row }..=row {
            self.coefficients.iter_mut().for_each(Coefficients::clear);
            for scan in &mut self.scans {
                scan.read(self.plan, row, &mut self.coefficients)?;
            }
        }
        self.next_row = row + 1;
        Ok(())
    }

    pub fn warnings(&self) -> Vec<String> {
        warnings(self.scans.iter().map(|scan| &scan.intervals))
    }
}

/// The columns of MCUs to keep. To refine a block, one must know which of its coefficients are zero.
fn kept_columns(plan: &Plan) -> Range<usize> {
    let frame = plan.frame();
    if frame.process == Process::Progressive { 0..frame.mcus()[0] } else { plan.mcus()[0].clone() }
}

impl Plan<'_> {
    /// The length of what [`decode_coefficients`](Self::decode_coefficients) fills.
    pub fn coefficient_count(&self) -> usize {
        64 * self.mcus()[0].len() * self.mcus()[1].len() * self.frame().mcu_blocks()
    }

    /// Undoes the entropy coding of a lossy image, and returns the warnings.
    ///
    /// `out` gets all blocks of [`mcus`](Self::mcus): component after component, each in rows of
    /// blocks. A block is 8 rows of 8 quantised coefficients.
    pub fn decode_coefficients(&self, out: &mut [i16]) -> Outcome {
        assert!(self.frame().process != Process::Lossless && out.len() == self.coefficient_count());
        let [columns, rows] = self.mcus();
        let mut reader = BlockReader::new(self)?;
        for row in rows.clone() {
            reader.read(row)?;
            let mut planes = out.as_chunks_mut::<64>().0;
            for (coefficients, [across, down]) in reader.coefficients.iter_mut().zip(self.frame().sampling) {
                let width = columns.len() * across;
                let plane = planes.split_off_mut(..width * rows.len() * down).expect("the length is checked");
                let lines = plane.chunks_exact_mut(width).skip((row - rows.start) * down);
                for (y, line) in (0..down).zip(lines) {
                    for (x, natural) in (columns.start * across..).zip(line) {
                        let mut block = coefficients.block(x, y);
                        (0..64).for_each(|index| natural[usize::from(ZIGZAG[index])] = *block.at(index));
                    }
                }
            }
        }
        Ok(reader.warnings())
    }
}

/// One block of a unit.
struct Member {
    component: usize,
    /// The component's columns of blocks in a unit.
    across: usize,
    /// The block's place in the unit.
    column: usize,
    row: usize,
    dc_table: Rc<Decoder>,
    ac_table: Rc<Decoder>,
}

struct ScanReader<'a> {
    scan: &'a Scan,
    intervals: Intervals<'a>,
    members: Vec<Member>,
    predictions: Predictions,
}

/// What one unit leaves to the next, up to a restart.
#[derive(Default)]
struct Predictions {
    dc: [i16; MAX_COMPONENTS],
    ended_blocks: u32,
}

impl<'a> ScanReader<'a> {
    fn new(plan: &'a Plan, number: usize) -> Self {
        let scan = &plan.scans()[number];
        let role =
            if plan.frame().process == Process::Sequential { Role::SequentialAc } else { Role::Symbols };
        let mut members = Vec::with_capacity(scan.unit_blocks());
        for component in scan.components() {
            let dc_table = Decoder::of(plan.huffman(component.dc), Role::Symbols);
            let ac_table = Decoder::of(plan.huffman(component.ac), role);
            let [across, down] = component.blocks;
            members.extend((0..across * down).map(|at| Member {
                component: component.index,
                across,
                column: at % across,
                row: at / across,
                dc_table: dc_table.clone(),
                ac_table: ac_table.clone(),
            }));
        }
        Self { scan, intervals: Intervals::new(plan, number), members, predictions: Predictions::default() }
    }

    /// Reads this scan's part of a row of MCUs.
    fn read(&mut self, plan: &Plan, mcu_row: usize, out: &mut [Coefficients]) -> Result<()> {
        let [width, height] = self.scan.units;
        // The units in an MCU.
        let [across, down] = match self.scan.components() {
            [only] => plan.frame().sampling[only.index],
            _ => [1, 1],
        };
        let columns = kept_columns(plan);
        for row in 0..down.min(height - mcu_row * down) {
            let row_start = (mcu_row * down + row) * width;
            let wanted = row_start + columns.start * across..row_start + width.min(columns.end * across);
            while let Some(run) = self.intervals.next_run(&wanted, usize::MAX)? {
                if run.restarts {
                    self.predictions = Predictions::default();
                }
                if !run.is_sound {
                    continue;
                }
                if plan.frame().process == Process::Sequential {
                    dispatch!(plan.level, _simd => self.read_sequential(run.units, row_start, row, out))?;
                } else {
                    dispatch!(plan.level, _simd => self.read_progressive(run.units, row_start, row, out))?;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn read_sequential(
        &mut self,
        units: Range<usize>,
        row_start: usize,
        row: usize,
        out: &mut [Coefficients],
    ) -> Result<()> {
        for unit in units {
            // Units of earlier rows get a column past the end, which is not kept.
            let x = unit.checked_sub(row_start).unwrap_or(1 << 20);
            let is_sound = self.intervals.read(
                unit,
                #[inline(always)]
                |bits| {
                    for member in &self.members {
                        let block =
                            out[member.component].block(x * member.across + member.column, row + member.row);
                        let dc = &mut self.predictions.dc[member.component];
                        sequential::read_block(bits, [&member.dc_table, &member.ac_table], dc, block)?;
                    }
                    Ok(())
                },
            )?;
            if !is_sound {
                for member in &self.members {
                    out[member.component].block(x * member.across + member.column, row + member.row).clear();
                }
                break;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn read_progressive(
        &mut self,
        units: Range<usize>,
        row_start: usize,
        row: usize,
        out: &mut [Coefficients],
    ) -> Result<()> {
        for unit in units {
            let is_sound = self.intervals.read(
                unit,
                #[inline(always)]
                |bits| {
                    for member in &self.members {
                        let place = [(unit - row_start) * member.across + member.column, row + member.row];
                        member.read_progressive(bits, self.scan, &mut self.predictions, place, out)?;
                    }
                    Ok(())
                },
            )?;
            if !is_sound {
                break;
            }
        }
        Ok(())
    }
}

impl Member {
    #[inline(always)]
    fn read_progressive(
        &self,
        bits: &mut Bits,
        scan: &Scan,
        predictions: &mut Predictions,
        [column, row]: [usize; 2],
        out: &mut [Coefficients],
    ) -> Result<(), Fault> {
        let (block, nonzero) = out[self.component].progressive_block(column, row);
        if scan.band.start == 0 {
            return progressive::read_dc(
                bits,
                scan,
                &self.dc_table,
                &mut predictions.dc[self.component],
                block,
            );
        }
        let band = Band { scan, block, nonzero, ended: &mut predictions.ended_blocks };
        if scan.refines { band.refine(bits, &self.ac_table) } else { band.read_first(bits, &self.ac_table) }
    }
}
