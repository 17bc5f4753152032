//! One plane of a tile: its quantisers, and the bands of each macroblock in turn.

use fearless_simd::prelude::*;
use wavelith_core::Result;

use super::highpass::{Flexbits, Highpass};
use super::lowpass::Lowpass;
use super::{Macroblock, Streams};
use crate::bits::Bits;
use crate::header::{DC, FLEXBITS, HIGHPASS, LOWPASS, Plane};
use crate::quantiser::{Quantiser, Steps};
use crate::staged::Unit;

/// HD Photo compensates for DC leakage only at step sizes above this.
const LEAK_FREE_STEP: i32 = 20;

/// The quantisers among which the macroblocks of one band choose.
#[derive(Default)]
struct Choices {
    quantisers: Vec<Quantiser>,
    steps: Vec<Steps>,
    /// Whether they, and each macroblock's choice, are those of the band below.
    inherited: bool,
}

pub struct PlaneReader<'a> {
    plane: &'a Plane,
    /// How many bands to read. Damage lowers it.
    pub bands: usize,
    choices: [Choices; 3],
    /// The band in which a macroblock chose a quantiser that does not exist.
    bad_choice: Option<usize>,
    lowpass: Lowpass,
    pub highpass: Highpass,
}

impl<'a> PlaneReader<'a> {
    pub fn new(plane: &'a Plane, bands: usize, columns: usize) -> Result<Self> {
        Ok(Self {
            plane,
            bands: bands.min(plane.bands),
            choices: [(); 3].map(|()| Choices { steps: vec![Steps::default()], ..Choices::default() }),
            bad_choice: None,
            lowpass: Lowpass::new(plane, columns)?,
            highpass: Highpass::new(plane),
        })
    }

    /// Reads TILE_HEADER_DC, TILE_HEADER_LOWPASS or TILE_HEADER_HIGHPASS.
    pub fn read_quantisers(&mut self, bits: &mut Bits, band: usize) -> Result<()> {
        let (plane, mut inherited) = (self.plane, false);
        let quantisers = match plane.quantisers[band] {
            Some(uniform) => vec![uniform],
            None if band > DC && bits.flag() => {
                inherited = true;
                self.choices[band - 1].quantisers.clone()
            }
            None => {
                let count = if band == DC { 1 } else { bits.read(4) + 1 };
                (0..count).map(|_| Quantiser::read(bits, plane.channels)).collect::<Result<_>>()?
            }
        };
        // As in jxrlib, the highpass band inherits step sizes and not only parameters.
        let half_chroma =
            band < HIGHPASS || inherited || (plane.highpass_inherits && plane.quantisers[band].is_some());
        let steps = quantisers.iter().map(|quantiser| quantiser.steps(plane.scaled, half_chroma)).collect();
        self.choices[band] = Choices { quantisers, steps, inherited };
        Ok(())
    }

    /// The step sizes of each band, unless macroblocks choose among several.
    pub fn only_steps(&self) -> Option<[Steps; 3]> {
        let has_one = self.choices.iter().all(|choices| choices.steps.len() == 1);
        has_one.then(|| self.choices.each_ref().map(|choices| choices.steps[0]))
    }

    /// [`Unit::leak_limit`], from the step sizes of the highpass band.
    #[inline(always)]
    pub fn leak_limit(&self, steps: &Steps, channel: usize) -> i32 {
        // For subsampled chroma, jxrlib looks at the step size of the channel before.
        match steps[channel - self.plane.format.subsampling(channel)[0]] {
            ..=LEAK_FREE_STEP => 0,
            step => step,
        }
    }

    /// Reads LP_QP_INDEX or HP_QP_INDEX. `below` is the choice in the band below.
    #[inline(always)]
    fn read_choice(&mut self, streams: &mut Streams, band: usize, below: usize) -> usize {
        let (choices, bits) = (&self.choices[band], streams.of(band));
        let count = choices.steps.len();
        if count == 1 || band >= self.bands {
            return 0;
        }
        if choices.inherited {
            return below;
        }
        let len = (count - 1).next_power_of_two().ilog2().max(1);
        let choice = if bits.flag() { bits.read(len) as usize + 1 } else { 0 };
        if choice >= count {
            self.bad_choice.get_or_insert(band);
        }
        choice.min(count - 1)
    }

    /// Reads the macroblock at `place` in the tile, and stages it if `staged` is given.
    #[inline(always)]
    pub fn read<S: Simd>(
        &mut self,
        simd: S,
        streams: &mut Streams,
        place: [usize; 2],
        units: &mut [Unit],
        mut staged: Option<&mut Macroblock>,
    ) {
        if self.bands == 0 {
            return;
        }
        let lowpass_choice = self.read_choice(streams, LOWPASS, 0);
        let highpass_choice = self.read_choice(streams, HIGHPASS, lowpass_choice);
        let mut bits = *streams.of(DC);
        self.lowpass.read_dc(&mut bits);
        *streams.of(DC) = bits;
        if self.bands > LOWPASS {
            let mut bits = *streams.of(LOWPASS);
            self.lowpass.read_lowpass(simd, &mut bits);
            *streams.of(LOWPASS) = bits;
        }
        self.lowpass.predict(place, lowpass_choice as u8);

        let [dc, lowpass, highpass] = &self.choices;
        let (lowpass_steps, steps) = (&lowpass.steps[lowpass_choice], &highpass.steps[highpass_choice]);
        for (channel, (unit, coefficients)) in units.iter_mut().zip(&self.lowpass.current).enumerate() {
            let step = if self.bands > LOWPASS { lowpass_steps[channel] } else { 0 };
            for (value, coefficient) in unit.lowpass.iter_mut().zip(coefficients) {
                *value = coefficient.wrapping_mul(step);
            }
            unit.lowpass[0] = coefficients[0].wrapping_mul(dc.steps[0][channel]);
            unit.step = steps[channel];
            unit.leak_limit = if self.bands > HIGHPASS { self.leak_limit(steps, channel) } else { i32::MAX };
        }
        if self.bands <= HIGHPASS {
            return;
        }

        let direction = self.lowpass.highpass_direction();
        let (stream, mut flexbits) = match (&mut streams.bits, streams.separate, self.bands > FLEXBITS) {
            ([stream, ..], false, true) => (stream, Flexbits::Inline),
            ([.., stream, flexbits], true, true) => (stream, Flexbits::Apart(flexbits)),
            ([stream, ..], false, false) | ([.., stream, _], true, false) => (stream, Flexbits::Absent),
        };
        let mut bits = *stream;
        self.highpass.patterns.read(&mut bits, place[0] == 0);
        *stream = bits;
        for (channel, unit) in units.iter_mut().enumerate() {
            match (self.highpass.read(simd, stream, &mut flexbits, channel, direction), &mut staged) {
                (true, Some(Macroblock { words, len })) => {
                    unit.start = *len as u16;
                    *len += self.highpass.stage(simd, unit, &mut words[*len..]);
                }
                (true, None) => self.highpass.discard(),
                (false, _) => {}
            }
        }
        self.highpass.end_macroblock();
    }

    /// Lets the scan orders forget their statistics.
    pub fn forget(&mut self) {
        self.lowpass.scan.forget();
        self.highpass.scans.iter_mut().for_each(|scan| scan.forget());
    }

    /// Lets the codes follow the symbols that were read.
    #[inline(always)]
    pub fn adapt(&mut self) {
        self.lowpass.adapt();
        self.highpass.adapt();
    }

    /// Whether a band has held something that no encoder writes.
    #[inline(always)]
    pub fn is_corrupt(&self, band: usize) -> bool {
        self.bad_choice == Some(band)
            || (band == LOWPASS && self.lowpass.codes.overflowed())
            || (band == HIGHPASS && self.highpass.codes.overflowed())
    }
}
