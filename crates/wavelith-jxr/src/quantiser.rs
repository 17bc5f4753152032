//! Quantisation parameters, and the step sizes that they stand for.

use wavelith_core::{Result, bail};

use crate::bits::Bits;
use crate::header::MAX_CHANNELS;

/// One quantisation parameter for each channel of a plane.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantiser([u8; MAX_CHANNELS]);

/// One step size for each channel of a plane.
pub type Steps = [i32; MAX_CHANNELS];

impl Quantiser {
    /// Reads DC_QP, or one set of LP_QP or HP_QP.
    pub fn read(bits: &mut Bits, channels: usize) -> Result<Self> {
        let given = match if channels == 1 { 0 } else { bits.read(2) } {
            0 => 1,
            1 => 2,
            2 => channels,
            _ => bail!(Corrupt, "a quantiser has the reserved component mode"),
        };
        let mut parameters = [0; MAX_CHANNELS];
        for channel in 0..channels {
            parameters[channel] = if channel < given { bits.read(8) as u8 } else { parameters[channel - 1] };
        }
        Ok(Self(parameters))
    }

    /// The step sizes. Scaled arithmetic keeps chroma at half size in the DC and lowpass bands.
    pub fn steps(&self, scaled: bool, half_chroma: bool) -> Steps {
        std::array::from_fn(|channel| {
            let parameter = i32::from(self.0[channel]);
            let (mantissa, exponent) = (16 + parameter % 16, parameter / 16);
            let shift = i32::from(channel == 0 || !half_chroma);
            match parameter {
                0 => 1,
                1..16 if scaled => parameter << shift,
                _ if scaled => mantissa << (exponent - 1 + shift),
                1..32 => (parameter + 3) >> 2,
                32..48 => (mantissa + 1) >> 1,
                _ => mantissa << (exponent - 3),
            }
        })
    }
}
