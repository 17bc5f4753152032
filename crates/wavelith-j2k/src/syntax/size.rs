//! The SIZ marker segment (A.5.1): the reference grid, its tiles and the components.

use wavelith_core::{Result, ensure};

use super::reader::Reader;
use crate::Rect;

/// The depth and sampling of one component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Component {
    /// Bits in a sample, the sign included: 1 to 32.
    pub bits: u8,
    /// Whether samples can be negative.
    pub signed: bool,
    /// Points of the reference grid from one sample to the next, across and down.
    pub step: [u32; 2],
}

impl Component {
    /// The least and greatest sample before the level shift.
    pub fn centred_range(self) -> (i32, i32) {
        (i32::MIN >> (32 - self.bits), i32::MAX >> (32 - self.bits))
    }

    /// What to add, wrapping, to a clamped sample (G.1.2).
    pub fn level_shift(self) -> i32 {
        if self.signed { 0 } else { 1 << (self.bits - 1) }
    }
}

#[derive(Debug)]
pub struct Size {
    /// The image on the reference grid.
    pub image: Rect,
    pub tile_origin: [u32; 2],
    pub tile_size: [u32; 2],
    /// Tiles across and down.
    pub tile_counts: [u32; 2],
    pub components: Vec<Component>,
}

impl Size {
    pub fn parse(segment: &[u8]) -> Result<Self> {
        let mut fields = Reader::new(segment, "SIZ marker segment");
        let _capabilities = fields.u16()?;
        let mut pair = || Ok::<_, wavelith_core::Error>([fields.u32()?, fields.u32()?]);
        let (end, origin, tile_size, tile_origin) = (pair()?, pair()?, pair()?, pair()?);
        let mut tile_counts = [0; 2];
        for axis in 0..2 {
            ensure!(origin[axis] < end[axis], Corrupt, "the image has no area");
            let lead = origin[axis].checked_sub(tile_origin[axis]);
            ensure!(
                lead.is_some_and(|lead| lead < tile_size[axis]),
                Corrupt,
                "the first tile lies outside the image"
            );
            tile_counts[axis] = (end[axis] - tile_origin[axis]).div_ceil(tile_size[axis]);
        }
        let tiles = u64::from(tile_counts[0]) * u64::from(tile_counts[1]);
        ensure!(tiles <= 65535, Corrupt, "the image has {tiles} tiles, and the format allows 65535");

        let count = fields.u16()?;
        ensure!(
            (1..=16384).contains(&count),
            Corrupt,
            "the image has {count} components, and the format allows 1 to 16384"
        );
        let mut components = Vec::with_capacity(count.into());
        for index in 0..count {
            let ((bits, signed), step) = (fields.depth()?, [fields.number(1)?, fields.number(1)?]);
            ensure!(bits <= 32, Unsupported, "component {index} has {bits} bits, and the limit is 32");
            ensure!(!step.contains(&0), Corrupt, "component {index} has a sampling step of 0");
            components.push(Component { bits, signed, step });
        }
        let image = Rect { x0: origin[0], y0: origin[1], x1: end[0], y1: end[1] };
        Ok(Self { image, tile_origin, tile_size, tile_counts, components })
    }

    pub fn tile_count(&self) -> u32 {
        self.tile_counts[0] * self.tile_counts[1]
    }

    /// A tile on the reference grid (equations B-7 to B-10).
    pub fn tile(&self, index: u16) -> Rect {
        let cell = Rect::at(u32::from(index) % self.tile_counts[0], u32::from(index) / self.tile_counts[0]);
        let edge = |axis: usize, at: u32| {
            at.saturating_mul(self.tile_size[axis]).saturating_add(self.tile_origin[axis])
        };
        cell.map(edge).intersection(self.image)
    }
}
