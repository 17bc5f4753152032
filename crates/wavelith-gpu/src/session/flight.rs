//! Queued work, and the result of each image once it has finished.

use wavelith_core::{Result, error};
use wavelith_cuda::{CudaDeviceBuffer, Transfer};

use super::{CudaDestination, Paste, device_error};
use crate::device::blocks::{BAD_HT_BLOCK, BAD_SEGMENTATION_SYMBOL};
use crate::device::pixels::FATAL;
use crate::wave::Launched;

/// An image's warnings, or why it failed.
pub type Outcome = Result<Vec<String>>;

const CAUSES: [(u32, &str); 2] = [
    (BAD_HT_BLOCK, "an HT code-block is invalid"),
    (BAD_SEGMENTATION_SYMBOL, "a code-block has a wrong segmentation symbol"),
];

#[derive(Debug)]
pub struct Mosaic {
    pub pastes: Vec<Paste>,
    /// What the host knows of each image.
    pub images: Vec<Outcome>,
}

#[derive(Debug)]
pub struct Flight {
    /// A word for each plan. Its arrival is the end of all the work.
    pub status: Transfer<u32>,
    /// What the host knows of each plan. The status word of one that failed here means nothing.
    pub outcomes: Vec<Outcome>,
    pub mosaic: Option<Mosaic>,
    /// Each plan's image, if the session allocated one.
    pub images: Vec<Option<CudaDestination>>,
    pub launched: Vec<Launched>,
    pub _tables: Option<CudaDeviceBuffer>,
}

impl Flight {
    /// Waits, and returns the outcome of each image of the result.
    pub fn land(self) -> Result<Vec<Outcome>> {
        let status = self.status.wait().map_err(device_error)?;
        // Once the runtime has seen a wave end, reusing its buffers needs no ordering.
        self.launched.iter().try_for_each(|wave| wave.end.synchronize()).map_err(device_error)?;
        let mut plans = self.outcomes;
        for (outcome, &word) in plans.iter_mut().zip(status.iter()) {
            let (Ok(warnings), Some((_, cause))) =
                (&mut *outcome, CAUSES.iter().find(|cause| word & cause.0 != 0))
            else {
                continue;
            };
            if word & FATAL == 0 {
                warnings.push(format!("{cause}, and was replaced by zeros"));
            } else {
                *outcome = Err(error!(Corrupt, "{cause}"));
            }
        }
        let Some(Mosaic { pastes, mut images }) = self.mosaic else { return Ok(plans) };
        for paste in pastes {
            match (&mut images[paste.image], &plans[paste.plan]) {
                (Ok(all), Ok(warnings)) => all.extend_from_slice(warnings),
                (image @ Ok(_), Err(error)) => *image = Err(error.clone()),
                (Err(_), _) => {}
            }
        }
        Ok(images)
    }
}
