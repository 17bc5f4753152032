//! Resampling as in Pillow: across and then down, with a filter that widens as the picture shrinks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{LazyLock, RwLock};

use super::{Pixel, Table};
use crate::{Filter, Fit, Result, memory};

/// The numbers before a position's weights: its first sample and their count, as the bits of a `u32`.
pub const HEADER: usize = 2;
/// The cache of weights is emptied when it holds this many numbers.
const CACHE_LEN: usize = 8 << 20;

/// One direction of a resize.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Stretch {
    filter: Filter,
    samples: u32,
    /// The bits of the two `f64`s between which the samples are shown.
    shown: [u64; 2],
    positions: u32,
    /// The first position that shows them, and how many do. The others are padding.
    placed: [u32; 2],
}

/// For each position along one side of the result, the samples that make it and their weights.
///
/// Their ranges never move backwards, and are empty for padding.
#[derive(Clone, Debug)]
pub struct Weights {
    /// The numbers of each position in turn.
    pub table: Table,
    /// How many each has.
    pub stride: usize,
}

#[derive(Default)]
struct Cache {
    weights: HashMap<Stretch, Weights>,
    len: usize,
}

/// The weights across and down that take a picture of `size` to the `wanted` one.
pub fn weights(size: [u32; 2], wanted: [u32; 2], filter: Filter, fit: Fit) -> Result<[Weights; 2]> {
    let ratios = [0, 1].map(|axis| f64::from(wanted[axis]) / f64::from(size[axis]));
    let [across, down] = [0, 1].map(|axis| {
        let (samples, positions) = (f64::from(size[axis]), wanted[axis]);
        let (own, other) = (ratios[axis], ratios[1 - axis]);
        let mut shown = samples;
        let mut placed = positions;
        match fit {
            Fit::Contain if other < own => placed = ((samples * other).round_ties_even() as u32).max(1),
            Fit::Cover if other > own => shown = f64::from(positions) / other,
            _ => {}
        }
        let shown =
            [(samples - shown) / 2.0, (samples + shown) / 2.0].map(|edge| f64::from(edge as f32).to_bits());
        let placed = [(f64::from(positions - placed) / 2.0).round_ties_even() as u32, placed];
        Stretch { filter, samples: size[axis], shown, positions, placed }.cached()
    });
    Ok([across?, down?])
}

impl Stretch {
    /// Equal weights are one table, which a GPU uploads once.
    fn cached(self) -> Result<Weights> {
        static CACHE: LazyLock<RwLock<Cache>> = LazyLock::new(RwLock::default);
        // A forked child may inherit the lock while it is held, so nobody waits for it.
        let Ok(cache) = CACHE.try_read() else { return self.weights() };
        if let Some(weights) = cache.weights.get(&self) {
            return Ok(weights.clone());
        }
        drop(cache);
        let weights = self.weights()?;
        if let Ok(mut cache) = CACHE.try_write() {
            if cache.len + weights.table.len() > CACHE_LEN {
                *cache = Cache::default();
            }
            cache.len += weights.table.len();
            cache.weights.insert(self, weights.clone());
        }
        Ok(weights)
    }

    fn weights(self) -> Result<Weights> {
        let [start, end] = self.shown.map(f64::from_bits);
        let [first_placed, placed] = self.placed;
        let scale = (end - start) / f64::from(placed);
        let is_unchanged = placed == self.samples && scale == 1.0;
        let filter = if is_unchanged { Filter::Nearest } else { self.filter };
        let widening = scale.max(1.0);
        let reach = widening * radius(filter);
        let stride = HEADER + 2 * reach.ceil() as usize + 1;

        let mut table: Vec<f32> = memory::zeroed(stride.saturating_mul(self.positions as usize))?;
        // Pillow adds up the nearest sample's place step by step, which decides the ties.
        let mut nearest = start + scale / 2.0;
        let mut samples = 0..0;
        for (position, row) in (0..).zip(table.chunks_exact_mut(stride)) {
            let (header, weights) = row.split_at_mut(HEADER);
            if !(first_placed..first_placed + placed).contains(&position) {
                samples.start = samples.end;
            } else if filter == Filter::Nearest {
                samples.start = (nearest as u32).min(self.samples - 1);
                samples.end = samples.start + 1;
                weights[0] = 1.0;
                nearest += scale;
            } else {
                let centre = start + (f64::from(position - first_placed) + 0.5) * scale;
                samples = (centre - reach + 0.5) as u32..((centre + reach + 0.5) as u32).min(self.samples);
                let weight =
                    |sample: u32| response(filter, (f64::from(sample) - centre + 0.5) * (1.0 / widening));
                let total: f64 = samples.clone().map(weight).sum();
                for (slot, sample) in weights.iter_mut().zip(samples.clone()) {
                    *slot = if total == 0.0 { 0.0 } else { (weight(sample) / total) as f32 };
                }
            }
            header.copy_from_slice(&[samples.start, samples.len() as u32].map(f32::from_bits));
        }
        Ok(Weights { table: table.into(), stride })
    }
}

/// How far a filter reaches, in samples.
fn radius(filter: Filter) -> f64 {
    match filter {
        Filter::Nearest => 0.0,
        Filter::Area => 0.5,
        Filter::Bilinear => 1.0,
        Filter::Bicubic => 2.0,
    }
}

fn response(filter: Filter, offset: f64) -> f64 {
    let distance = offset.abs();
    match filter {
        Filter::Nearest | Filter::Area => (offset > -0.5 && offset <= 0.5).into(),
        Filter::Bilinear => (1.0 - distance).max(0.0),
        // Keys's cubic, with a = -0.5.
        Filter::Bicubic if distance < 1.0 => (1.5 * distance - 2.5) * distance * distance + 1.0,
        Filter::Bicubic if distance < 2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * -0.5,
        Filter::Bicubic => 0.0,
    }
}

impl Weights {
    /// A position's first sample, and the weights from there on.
    #[inline(always)]
    pub fn at(&self, position: u32) -> (usize, &[f32]) {
        let row = &self.table[position as usize * self.stride..][..self.stride];
        (row[0].to_bits() as usize, &row[HEADER..][..row[1].to_bits() as usize])
    }

    /// The samples that some positions need between them.
    pub fn samples(&self, positions: Range<u32>) -> Range<usize> {
        let (last, weights) = self.at(positions.end - 1);
        self.at(positions.start).0..last + weights.len()
    }

    /// Resamples a row that starts with sample `first`.
    #[inline(always)]
    pub(super) fn apply(&self, row: &[Pixel], first: usize, out: &mut [Pixel]) {
        for (pixel, numbers) in out.iter_mut().zip(self.table.chunks_exact(self.stride)) {
            let (start, count) = (numbers[0].to_bits() as usize, numbers[1].to_bits() as usize);
            let mut sum = NOTHING;
            for (sample, &weight) in row[start - first..].iter().zip(&numbers[HEADER..][..count]) {
                add(&mut sum, sample, weight);
            }
            *pixel = sum;
        }
    }
}

/// The start of a sum. Unlike 0, it leaves a negative zero as it is.
pub(super) const NOTHING: Pixel = [-0.0; 4];

#[inline(always)]
pub(super) fn add(sum: &mut Pixel, sample: &Pixel, weight: f32) {
    *sum = std::array::from_fn(|channel| sum[channel] + sample[channel] * weight);
}
