//! Runs a batch on a GPU, into host memory.

use rayon::prelude::*;
use wavelith_codecs::batch::BatchPlan;
use wavelith_core::outcome::Outcome;
use wavelith_core::{DecodedImage, DenseCudaBatchLayout, Result};
use wavelith_cuda::Stream;
use wavelith_gpu::{CudaDecoderSession, readback_all, submit_each, submit_into};

/// Threads copy a batch to the host in pieces of this size.
const READBACK_LEN: usize = 8 << 20;

/// Decodes each image into memory of its own.
pub fn decode_each<'a>(
    session: &CudaDecoderSession,
    batch: &impl BatchPlan<'a>,
) -> Result<Vec<Result<DecodedImage>>> {
    Ok(readback_all(session, submit_each(session, batch)?.wait()?))
}

/// Decodes each image into its slot of `out`, which has `layout`. One that fails leaves zeros.
pub fn decode_into<'a>(
    session: &CudaDecoderSession,
    batch: &impl BatchPlan<'a>,
    layout: &DenseCudaBatchLayout,
    out: &mut [u8],
) -> Result<Vec<Outcome>> {
    let batch = submit_into(session, batch, session.allocate_batch_destination(layout.clone())?)?.wait()?;
    let stream = Stream::new(session.context())?;
    // Padding between the images is left alone.
    let (image_len, stride) = (layout.image().byte_len(), layout.image_stride());
    let (len, step) = if stride > image_len { (image_len, stride) } else { (READBACK_LEN, READBACK_LEN) };
    let copy = |(index, piece): (usize, &mut [u8])| {
        let (start, len) = (index * step, len.min(piece.len()));
        stream.download(&batch.buffer().slice(start..start + len)?, &mut piece[..len])
    };
    out.par_chunks_mut(step).enumerate().try_for_each(copy)?;
    Ok(batch.results().to_vec())
}
