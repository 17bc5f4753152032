//! All planes of a file as one array.

use wavelith_core::{DecodeOptions, DenseCudaBatchLayout, Result, ensure};

use crate::ImageFile;

impl ImageFile {
    /// The layout of all planes of a level as one dense batch. It parses the first, and decodes nothing.
    ///
    /// Decoding applies [`max_bytes`](DecodeOptions::max_bytes) to each image. This applies it to the stack.
    pub fn stack_layout(&self, level: usize, options: &DecodeOptions) -> Result<DenseCudaBatchLayout> {
        let plane = self.item().with_level(level).with_plane(0).layout(options)?;
        let planes = self.planes();
        let bytes = (plane.byte_len() as u64).saturating_mul(planes as u64);
        ensure!(
            bytes <= options.max_bytes,
            LimitExceeded,
            "its {planes} planes take {bytes} bytes, over the limit of {}; choose a plane or raise the limit",
            options.max_bytes
        );
        DenseCudaBatchLayout::new(plane, planes)
    }
}
