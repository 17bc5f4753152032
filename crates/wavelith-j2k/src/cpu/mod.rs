//! Reconstruction on the CPU.

use wavelith_core::{Result, bail};

use crate::Plan;

impl Plan<'_> {
    /// Decodes into `out`, which has the output's layout, and returns all warnings.
    pub fn decode(&self, _out: &mut [u8]) -> Result<Vec<String>> {
        bail!(Unsupported, "this build cannot reconstruct JPEG 2000 on the CPU")
    }
}
