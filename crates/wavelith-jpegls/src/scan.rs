//! The lines of a scan, through its restart intervals.

use wavelith_core::{Error, ErrorKind, Result, ensure, error, memory};

use crate::bits::Unstuffed;
use crate::headers::{MAX_IN_SCAN, Picture, Scan};
use crate::line::Line;
use crate::markers::{self, RST0};
use crate::model::{Classes, Model};
use crate::parameters::Parameters;

/// Decodes a scan from top to bottom.
pub struct Lines<'a> {
    scan: &'a Scan,
    picture: Picture,
    parameters: Parameters,
    classes: Classes,
    model: Model,
    data: Unstuffed<'a>,
    /// For each component, unless they alternate by sample.
    run_indexes: [usize; MAX_IN_SCAN],
    /// The last line that was decoded, with a spare pixel at either end of each component's part.
    last: Vec<u16>,
    spare: Vec<u16>,
    /// The first line of the current interval.
    started: u32,
    /// The number of the next line.
    next: u32,
    /// Lines before this one cannot be decoded, because of damage.
    lost_until: u32,
    /// The first damage.
    pub fault: Option<Error>,
}

impl<'a> Lines<'a> {
    pub fn new(bytes: &'a [u8], picture: Picture, scan: &'a Scan) -> Result<Self> {
        let full = (1 << picture.precision) - 1;
        let standard = scan.parameters;
        if standard.max_value == full {
            return Self::with_parameters(bytes, picture, scan, standard);
        }
        // Where MAXVAL is preset, CharLS sizes errors and codes by the precision, and the standard by MAXVAL.
        // No header tells which, but data that is read by the wrong rule does not end where it should.
        let is_sound = |parameters| {
            let mut trial = Self::with_parameters(bytes, picture, scan, parameters)?;
            while trial.next < picture.height.min(scan.interval) && trial.fault.is_none() {
                trial.advance_to(trial.next)?;
            }
            Ok::<_, Error>(trial.fault.is_none())
        };
        let charls = standard.with_range_of(full);
        let parameters = if !is_sound(standard)? && is_sound(charls)? { charls } else { standard };
        Self::with_parameters(bytes, picture, scan, parameters)
    }

    fn with_parameters(
        bytes: &'a [u8],
        picture: Picture,
        scan: &'a Scan,
        parameters: Parameters,
    ) -> Result<Self> {
        let len = (picture.width as usize + 2) * scan.components.len();
        let mut data = Unstuffed::default();
        data.restart(&bytes[scan.start..]);
        Ok(Self {
            scan,
            picture,
            parameters,
            classes: Classes::new(&parameters)?,
            model: Model::new(&parameters),
            data,
            run_indexes: [0; _],
            last: memory::zeroed(len)?,
            spare: memory::zeroed(len)?,
            started: 0,
            next: 0,
            lost_until: 0,
            fault: None,
        })
    }

    /// Decodes up to line `y`, which is below the last one, and says whether it is intact. Intervals that end
    /// before it are passed over. Only a lack of memory is an error: damage is kept in [`Self::fault`].
    pub fn advance_to(&mut self, y: u32) -> Result<bool> {
        while self.next <= y && self.lost_until <= y {
            let interval_end = self.started.saturating_add(self.scan.interval);
            let step = if interval_end <= y { self.restart(interval_end) } else { self.decode_line() };
            match step {
                Err(fault) if fault.kind() == ErrorKind::OutOfMemory => return Err(fault),
                Err(fault) => {
                    self.fault.get_or_insert(fault);
                    self.lost_until = if interval_end <= y { u32::MAX } else { interval_end };
                }
                Ok(()) => {}
            }
        }
        Ok(self.lost_until <= y)
    }

    /// The samples of the last line from its first pixel on, for the scan's component `index`, and the
    /// distance between them.
    pub fn samples(&self, index: usize) -> (&[u16], usize) {
        match self.scan.components.len() {
            count if self.scan.is_by_sample => (&self.last[count + index..], count),
            _ => (&self.last[index * (self.picture.width as usize + 2) + 1..], 1),
        }
    }

    /// Passes the next marker, which must start the interval at line `y`.
    fn restart(&mut self, y: u32) -> Result<()> {
        let cut = || error!(Truncated, "the JPEG-LS data ends before line {y}");
        let (code, rest) = markers::next(self.data.rest).ok_or_else(cut)?;
        let expected = RST0 + ((y / self.scan.interval - 1) % 8) as u8;
        ensure!(
            code == expected,
            Corrupt,
            "the marker before line {y} is FF{code:02X}, not FF{expected:02X}"
        );
        self.data.restart(rest);
        self.started = y;
        self.next = y;
        Ok(())
    }

    fn decode_line(&mut self) -> Result<()> {
        let (y, height) = (self.next, self.picture.height);
        if y > 0 && y == self.started {
            self.model = Model::new(&self.parameters);
            self.run_indexes = [0; _];
            self.last.fill(0);
        }
        let samples = if self.scan.is_by_sample { self.scan.components.len() } else { 1 };
        let len = (self.picture.width as usize + 2) * samples;
        let parts = self.last.chunks_exact_mut(len).zip(self.spare.chunks_exact_mut(len));
        for ((above, pixels), run_index) in parts.zip(&mut self.run_indexes) {
            let bits = self.data.reader(len)?;
            let (parameters, classes, model) = (self.parameters, &self.classes, &mut self.model);
            let mut line = Line { parameters, classes, model, bits, run_index };
            let is_valid = line.decode(samples, above, pixels).is_some();
            self.data.position = line.bits.position;
            // The zeros after the end are no code word either.
            let needed = if is_valid { 0 } else { parameters.limit as usize };
            ensure!(!self.data.lacks(needed), Truncated, "the JPEG-LS data ends in line {y} of {height}");
            ensure!(is_valid, Corrupt, "the JPEG-LS data is damaged in line {y} or above");
        }
        std::mem::swap(&mut self.last, &mut self.spare);
        self.next += 1;
        if (self.next == height || self.next - self.started == self.scan.interval)
            && self.data.has_surplus()?
        {
            return Err(error!(Corrupt, "the JPEG-LS data is damaged: it goes on after line {y}"));
        }
        Ok(())
    }
}
