//! A scan as a series of restart intervals, and the verdict on its damage.

use std::ops::Range;

use wavelith_core::{Error, Result, error};

use super::Fault;
use super::bits::{Bits, Unstuffer};
use crate::markers::{self, EOI, RST0, RST7, SOI};
use crate::{Plan, Scan};

/// A restart marker this few places ahead of its turn shows that intervals are lost. Others are noise.
const MAX_LOST_INTERVALS: u8 = 3;

pub struct Intervals<'a> {
    bytes: Unstuffer<'a>,
    scan: &'a Scan,
    /// The scan's number, if there are several.
    number: Option<usize>,
    /// Units in an interval.
    length: usize,
    /// The interval that `bytes` is in.
    reached: usize,
    /// The units of the current interval that are still to come.
    left: Range<usize>,
    /// Whether those can be read.
    is_sound: bool,
    lenient: bool,
    /// The first damage that lenient decoding passed over.
    pub damage: Option<Error>,
}

/// Units that follow each other in one interval.
pub struct Run {
    pub units: Range<usize>,
    /// Whether the interval starts with them.
    pub restarts: bool,
    /// Whether they can be read. If not, the damage has been noted.
    pub is_sound: bool,
}

impl<'a> Intervals<'a> {
    pub fn new(plan: &'a Plan, number: usize) -> Self {
        let scan = &plan.scans()[number];
        Self {
            bytes: Unstuffer::new(plan.data(scan)),
            scan,
            number: (plan.scans().len() > 1).then_some(number),
            length: if scan.restart_interval > 0 {
                scan.restart_interval
            } else {
                scan.units[0] * scan.units[1]
            },
            reached: 0,
            left: 0..0,
            is_sound: true,
            lenient: plan.is_lenient(),
            damage: None,
        }
    }

    /// The next units to read on the way through `wanted`, or `None` after its end. Those before
    /// `wanted` are given where it needs them, in runs of at most `longest`.
    pub fn next_run(&mut self, wanted: &Range<usize>, longest: usize) -> Result<Option<Run>> {
        let first = self.left.start.max(wanted.start);
        if first >= wanted.end {
            return Ok(None);
        }
        let restarts = first >= self.left.end;
        if restarts {
            self.enter(first / self.length)?;
        }
        if !self.is_sound {
            self.left.start = first;
        }
        let start = self.left.start;
        let end = if start < wanted.start { wanted.start } else { wanted.end.min(self.left.end) };
        self.left.start = end.min(start.saturating_add(longest));
        Ok(Some(Run { units: start..self.left.start, restarts, is_sound: self.is_sound }))
    }

    /// Lets `read` take some symbols of a unit, and tells whether they were sound.
    #[inline(always)]
    pub fn read(&mut self, unit: usize, read: impl FnOnce(&mut Bits) -> Result<(), Fault>) -> Result<bool> {
        let result = self.bytes.with_bits(read);
        if result.is_ok() && !self.bytes.lacks(0) {
            return Ok(true);
        }
        self.fail(unit, result).map(|()| false)
    }

    #[cold]
    fn fail(&mut self, unit: usize, result: Result<(), Fault>) -> Result<()> {
        self.is_sound = false;
        let error = match result {
            Err(Fault::InvalidCode) if !self.bytes.lacks(16) => {
                error!(Corrupt, "has an invalid Huffman code")
            }
            Err(Fault::PastBand) if !self.bytes.lacks(0) => {
                error!(Corrupt, "has too many coefficients in a block")
            }
            _ => match *self.bytes.rest {
                [0xFF, code, ..] if code != EOI => error!(Corrupt, "has the marker FF{code:02X} too early"),
                _ => error!(Truncated, "ends early"),
            },
        };
        self.tolerate(unit, &error)
    }

    fn enter(&mut self, interval: usize) -> Result<()> {
        self.left = interval * self.length..(interval + 1) * self.length;
        while self.reached < interval {
            let unit = (self.reached + 1) * self.length;
            let Some((at, code)) =
                markers::find(self.bytes.rest, 0).filter(|&(_, code)| code != EOI && code != SOI)
            else {
                self.bytes.rest = &[];
                self.tolerate(unit, &error!(Truncated, "ends where a restart marker should be"))?;
                break;
            };
            self.bytes.rest = &self.bytes.rest[at + 2..];
            let expected = RST0 + (self.reached % 8) as u8;
            if code != expected && self.damage.is_none() {
                self.tolerate(
                    unit,
                    &error!(Corrupt, "has the marker FF{code:02X} in place of FF{expected:02X}"),
                )?;
            }
            let lost = code.wrapping_sub(expected) % 8;
            if (RST0..=RST7).contains(&code) && lost <= MAX_LOST_INTERVALS {
                self.reached += 1 + usize::from(lost);
            }
        }
        self.is_sound = self.reached == interval;
        self.bytes.restart();
        Ok(())
    }

    /// Fails or, if lenient, notes the first damage.
    fn tolerate(&mut self, unit: usize, predicate: &Error) -> Result<()> {
        let name = self.number.map_or("the JPEG scan".to_owned(), |number| format!("JPEG scan {number}"));
        let percent = 100 * unit as u64 / (self.scan.units[0] * self.scan.units[1]) as u64;
        let message = format!("{name} {}, {percent}% into the picture", predicate.message());
        let error = Error::new(predicate.kind(), message);
        if !self.lenient {
            return Err(error);
        }
        self.damage.get_or_insert(error);
        Ok(())
    }
}
