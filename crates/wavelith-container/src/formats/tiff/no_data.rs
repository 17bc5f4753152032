//! GDAL leaves out the tiles that hold only its no-data value, which a tag gives as text.

use std::sync::{Arc, OnceLock};

use wavelith_core::coding::{Coding, Compression, SampleLayout};
use wavelith_core::{Result, SampleType, ensure};

use crate::Source;
use crate::frames::{Located, row_len};
use crate::source::buffer;

const MAX_TILE_LEN: u64 = 256 << 20;

/// A tile of that value, which is made when it is first needed.
#[derive(Debug)]
pub(super) struct NoData {
    layout: SampleLayout,
    /// The value's bits. A sample is the lowest bytes of them.
    bits: u64,
    tile: OnceLock<Arc<Source<'static>>>,
}

impl NoData {
    /// `None` if the value is 0, as gaps are anyway, or is no sample of these tiles.
    pub fn new(text: &str, layout: SampleLayout) -> Option<Self> {
        let (text, sample) = (text.trim(), layout.sample_type);
        let value: f64 = text.parse().ok()?;
        let bits = match sample {
            SampleType::F64 => value.to_bits(),
            SampleType::F32 => (value as f32).to_bits().into(),
            _ if sample.is_float() || value.fract() != 0.0 => return None,
            _ => {
                let (whole, count) = (text.parse().unwrap_or(value as i128), 1i128 << (8 * sample.size()));
                let least = if sample.is_signed() { -count / 2 } else { 0 };
                (least..least + count).contains(&whole).then_some(whole as u64)?
            }
        };
        (bits != 0).then(|| Self { layout, bits, tile: OnceLock::new() })
    }

    /// The first rows of the tile, as a frame.
    pub fn locate(&self, height: u32) -> Result<Located> {
        let len = |rows: u32| row_len(&self.layout).saturating_mul(rows.into());
        let tile = match self.tile.get() {
            Some(tile) => tile,
            None => {
                let len = len(self.layout.height);
                ensure!(
                    len <= MAX_TILE_LEN,
                    LimitExceeded,
                    "it is absent, and has over {MAX_TILE_LEN} bytes"
                );
                let (mut bytes, sample) =
                    (buffer(len)?, &self.bits.to_le_bytes()[..self.layout.sample_type.size()]);
                bytes.chunks_exact_mut(sample.len()).for_each(|to| to.copy_from_slice(sample));
                self.tile.get_or_init(|| Arc::new(Source::owned(bytes)))
            }
        };
        let mut samples = self.layout;
        samples.height = height;
        let coding = Coding { compression: Compression::None, samples: Some(samples), ..Coding::default() };
        Ok(Located::at(tile, 0, len(height), coding)?.within(tile))
    }
}
