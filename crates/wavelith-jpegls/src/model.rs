//! What a scan has learnt of its samples, and the decoding of one sample from it (annex A).

use wavelith_core::{Result, error, memory};

use crate::bits::Bits;
use crate::parameters::Parameters;

/// Gradients of 16-bit samples lie between `-ZERO` and `ZERO`.
const ZERO: usize = u16::MAX as usize;

/// The class of each gradient, from -4 to 4 (A.3.3).
pub struct Classes(Box<[i8; 2 * ZERO + 1]>);

impl Classes {
    pub fn new(parameters: &Parameters) -> Result<Self> {
        let mut table = memory::zeroed::<i8>(2 * ZERO + 1)?;
        let [first, second, third] = parameters.thresholds;
        let edges = [parameters.near + 1, first, second, third, parameters.max_value + 1];
        for (class, edges) in (1..).zip(edges.map(|edge| edge as usize).windows(2)) {
            table[ZERO + edges[0]..ZERO + edges[1]].fill(class);
            table[ZERO + 1 - edges[1]..ZERO + 1 - edges[0]].fill(-class);
        }
        table.try_into().map(Self).map_err(|_| error!(OutOfMemory, "cannot allocate the table of gradients"))
    }

    /// The class of `minuend - subtrahend`.
    #[inline(always)]
    pub fn of(&self, minuend: u16, subtrahend: u16) -> i32 {
        self.0[ZERO + usize::from(minuend) - usize::from(subtrahend)].into()
    }
}

/// The statistics of the samples that have one pattern of gradients.
#[derive(Clone, Copy)]
struct Context {
    /// A: the sum of the errors' magnitudes.
    magnitudes: u32,
    /// B: the sum of the errors.
    bias: i32,
    /// N.
    count: i32,
    /// C: what is added to the prediction.
    correction: i16,
    /// The Golomb parameter. It is kept ready, since the next sample waits for it.
    k: u8,
    /// -1 if the code words of positive and negative errors change places, or else 0.
    flip: i8,
}

/// The statistics of the samples that end runs.
#[derive(Clone, Copy)]
struct RunContext {
    magnitudes: u32,
    count: u32,
    /// Nn.
    negatives: u32,
}

pub struct Model {
    contexts: [Context; 365],
    run_contexts: [RunContext; 2],
}

/// The least `k` for which `count << k` reaches `magnitudes` (A.5.1).
#[inline(always)]
fn golomb_parameter(count: u32, magnitudes: u32) -> u32 {
    let k = count.leading_zeros().saturating_sub(magnitudes.leading_zeros());
    k + u32::from(count.wrapping_shl(k) < magnitudes)
}

/// A sample from its prediction and error. `PLAIN` is [`Parameters::is_plain`].
#[inline(always)]
fn reconstruct<const PLAIN: bool>(parameters: &Parameters, prediction: i32, error: i32) -> u16 {
    let Parameters { max_value, near, range, .. } = *parameters;
    if PLAIN {
        return ((prediction + error) & max_value) as u16;
    }
    let value = prediction + error * parameters.step();
    let wraps = i32::from(value < -near) - i32::from(value > max_value + near);
    (value + wraps * range * parameters.step()).max(0).min(max_value) as u16
}

impl Model {
    /// A.2.1.
    pub fn new(parameters: &Parameters) -> Self {
        let magnitudes = ((parameters.range as u32 + 32) / 64).max(2);
        let k = golomb_parameter(1, magnitudes) as u8;
        Self {
            contexts: [Context { magnitudes, bias: 0, count: 1, correction: 0, k, flip: 0 }; _],
            run_contexts: [RunContext { magnitudes, count: 1, negatives: 0 }; _],
        }
    }

    /// A sample in regular mode (A.4 to A.6), from its signed context and its neighbours.
    ///
    /// The data decide every choice in here, so none of them is a branch.
    #[inline(always)]
    pub fn regular<const PLAIN: bool>(
        &mut self,
        parameters: &Parameters,
        bits: &mut Bits,
        context: i32,
        [left, above, corner]: [i32; 3],
    ) -> Option<u16> {
        let sign = context >> 31;
        let signed = |value: i32| (value ^ sign) - sign;
        let context = &mut self.contexts[context.unsigned_abs() as usize];
        let Context { mut magnitudes, mut bias, mut count, correction, k, flip } = *context;

        let median = (left + above - corner).max(left.min(above)).min(left.max(above));
        let prediction = (median + signed(correction.into())).max(0).min(parameters.max_value);
        let escape = parameters.limit - parameters.error_bits - 1;
        let mapped = bits.golomb(k.into(), escape, parameters.error_bits)? as i32;
        let error = (mapped >> 1) ^ -(mapped & 1) ^ i32::from(flip);

        let halve = u32::from(count == parameters.reset);
        magnitudes = (magnitudes + error.unsigned_abs()) >> halve;
        bias = (bias + if PLAIN { error } else { error * parameters.step() }) >> halve;
        count = (count >> halve) + 1;
        let drift = i32::from(bias > 0) - i32::from(bias <= -count);
        bias = (bias - drift * count).max(1 - count).min(0);
        let k = golomb_parameter(count as u32, magnitudes);
        let flips = (k == 0) & (2 * bias <= -count) & (PLAIN || parameters.near == 0);
        let correction = (i32::from(correction) + drift).clamp(-128, 127) as i16;
        *context = Context { magnitudes, bias, count, correction, k: k as u8, flip: -i8::from(flips) };

        Some(reconstruct::<PLAIN>(parameters, prediction, signed(error)))
    }

    /// The sample that ends a run (A.7.2), after `run_bits` for the rest of the run's length.
    ///
    /// `is_level` says that its neighbours are alike, so that its error cannot be 0.
    #[inline(always)]
    pub fn interruption<const PLAIN: bool>(
        &mut self,
        parameters: &Parameters,
        bits: &mut Bits,
        run_bits: u32,
        [left, above]: [i32; 2],
        is_level: bool,
    ) -> Option<u16> {
        let level = u32::from(is_level);
        let context = &mut self.run_contexts[level as usize];
        let k = golomb_parameter(context.count, context.magnitudes + context.count / 2 * level);
        let escape = parameters.limit - run_bits - parameters.error_bits - 2;
        let mapped = bits.golomb(k, escape, parameters.error_bits)?;

        let magnitude = (mapped + level).div_ceil(2) as i32;
        let odd_is_negative = k > 0 || 2 * context.negatives >= context.count;
        let error = if odd_is_negative == ((mapped + level) % 2 == 1) { -magnitude } else { magnitude };

        let halve = u32::from(context.count == parameters.reset as u32);
        context.negatives = (context.negatives + u32::from(error < 0)) >> halve;
        context.magnitudes = (context.magnitudes + (mapped + 1 - level) / 2) >> halve;
        context.count = (context.count >> halve) + 1;

        Some(match is_level {
            true => reconstruct::<PLAIN>(parameters, left, error),
            false => reconstruct::<PLAIN>(parameters, above, if left > above { -error } else { error }),
        })
    }
}
