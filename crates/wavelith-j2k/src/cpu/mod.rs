//! Reconstruction on the CPU.
//!
//! The stages are [`block`] (with its coders [`mq`] and [`ht`]), [`bands`], [`synthesis`] and
//! [`samples`]. [`schedule`] drives them. Each has one generic
//! body, which is compiled for every instruction set and chosen at run time.

mod bands;
mod block;
mod cells;
mod ht;
mod lifting;
mod mq;
mod samples;
mod schedule;
mod simd;
mod spare;
mod synthesis;

use fearless_simd::{Level, Simd, dispatch};
use wavelith_core::Result;

pub(crate) use self::simd::prefetch;
use crate::Plan;

const _: () = assert!(cfg!(target_endian = "little"), "vectors of bytes are read as little-endian words");

impl Plan<'_> {
    /// Decodes into `out`, which has the tile output's layout, on the current rayon pool. Returns all warnings.
    pub(crate) fn decode_tiles(&self, out: &mut [u8]) -> Result<Vec<String>> {
        dispatch!(Level::new(), simd => self.decode_with(simd, out))
    }

    #[inline(never)]
    fn decode_with<S: Simd>(&self, simd: S, out: &mut [u8]) -> Result<Vec<String>> {
        let damage = schedule::decode_tiles(simd, self, out)?;
        Ok(self.warnings().iter().cloned().chain(damage.warning()).collect())
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::Fallback;
    use wavelith_core::output::Declared;
    use wavelith_core::{Backend, DecodeOptions, image};

    use super::*;

    /// The best level of this machine, and those below it.
    fn levels() -> Vec<Level> {
        let best = Level::new();
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let lower = [best.as_avx2().map(Level::Avx2), best.as_sse4_2().map(Level::Sse4_2)];
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        let lower = [None];
        lower.into_iter().flatten().chain([best, Level::baseline()]).collect()
    }

    #[test]
    fn every_instruction_set_gives_the_scalar_samples() {
        for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/j2k")).unwrap() {
            let path = entry.unwrap().path();
            let bytes = std::fs::read(&path).unwrap();
            let plan = Plan::new(bytes.into(), &DecodeOptions::new(), Declared::default()).unwrap();
            let image = |decode: &dyn Fn(&mut [u8]) -> Result<Vec<String>>| {
                image::filled(plan.tile_output().layout().clone(), Backend::Cpu, decode).unwrap()
            };
            let scalar = image(&|out| plan.decode_with(Fallback::new(), out));
            for level in levels() {
                let vector = image(&|out| dispatch!(level, simd => plan.decode_with(simd, out)));
                assert!(vector.as_bytes() == scalar.as_bytes(), "{} with {level:?}", path.display());
            }
        }
    }
}
