//! Reconstruction on the CPU.
//!
//! The stages are [`block`] (with its coders [`mq`] and [`ht`]), [`bands`], [`synthesis`],
//! [`samples`] and, for some pictures, [`compose`]. [`schedule`] drives them. Each has one generic
//! body, which is compiled for every instruction set and chosen at run time.

mod bands;
mod block;
mod cells;
mod compose;
mod ht;
mod lifting;
mod mq;
mod samples;
mod schedule;
mod simd;
mod synthesis;

use fearless_simd::{Level, Simd, dispatch};
use wavelith_core::{Result, memory};

use crate::Plan;

impl Plan<'_> {
    /// Decodes into `out`, which has the output's layout, on the current rayon pool. Returns all warnings.
    pub fn decode(&self, out: &mut [u8]) -> Result<Vec<String>> {
        dispatch!(Level::new(), simd => self.decode_with(simd, out))
    }

    #[inline(never)]
    fn decode_with<S: Simd>(&self, simd: S, out: &mut [u8]) -> Result<Vec<String>> {
        let damage = if let Some(compose) = self.compose() {
            let len = compose.components.layout().byte_len();
            let mut planes = memory::zeroed::<u32>(len.div_ceil(size_of::<u32>()))?;
            let planes = &mut bytemuck::cast_slice_mut(&mut planes)[..len];
            let damage = schedule::decode_tiles(simd, self, planes)?;
            compose::run(compose, planes, self.output(), out)?;
            damage
        } else {
            schedule::decode_tiles(simd, self, out)?
        };
        Ok(self.warnings().iter().cloned().chain(damage.warning()).collect())
    }
}
