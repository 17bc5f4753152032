//! Copies to the host. They are queued in the order of the waves, so the first images come back while the
//! device decodes the later ones.

use rayon::prelude::*;
use wavelith_codecs::batch::{BatchPlan, zero_failures};
use wavelith_core::outcome::Outcome;
use wavelith_core::{
    Backend, ChannelOrder, DecodedImage, DenseCudaBatchLayout, Result, SurfaceLayout, image, memory,
};
use wavelith_cuda::CudaDeviceBuffer;

use super::pending::Pending;
use super::{CudaBatchSubmission, CudaDecoderSession, submit_each};
use crate::pipeline::in_order;
use crate::pipeline::round::Manner;

/// A thread empties a piece while the device fills those of the others. Each costs driver calls, which take turns.
const MIN_PIECE_BYTES: usize = 1 << 20;
const MAX_PIECE_BYTES: usize = 8 << 20;

/// Decodes each image of a batch into host memory of its own.
pub fn decode_each_to_host<'a>(
    session: &CudaDecoderSession,
    batch: &impl BatchPlan<'a>,
) -> Result<Vec<Result<DecodedImage>>> {
    each(session, submit_each(session, batch)?)
}

/// Decodes each image of a batch into its slot of `out`, which has `layout`. One that fails leaves zeros.
pub fn decode_into_host<'a>(
    session: &CudaDecoderSession,
    batch: &impl BatchPlan<'a>,
    layout: &DenseCudaBatchLayout,
    out: &mut [u8],
) -> Result<Vec<Outcome>> {
    let destination = session.allocate_batch_destination(layout.clone())?;
    let manner = Manner { leaves_failures: true, ..Manner::default() };
    let pending = Pending::of_batch(&session.0, batch, Some(&destination), manner)?;

    let piece_bytes = (out.len() / rayon::current_num_threads())
        .next_multiple_of(MIN_PIECE_BYTES)
        .clamp(MIN_PIECE_BYTES, MAX_PIECE_BYTES);
    // Padding between the images is left alone.
    let (image_len, stride) = (layout.image().byte_len(), layout.image_stride());
    let (len, step) = if stride > image_len { (image_len, stride) } else { (out.len(), out.len()) };
    let pieces = (0..)
        .step_by(step)
        .zip(out.chunks_mut(step))
        .flat_map(|(start, run)| (start..).step_by(piece_bytes).zip(run[..len].chunks_mut(piece_bytes)));
    in_order(pieces.collect::<Vec<_>>().into_iter(), |(start, piece)| {
        let from = destination.buffer().slice(start..start + piece.len())?;
        piece.copy_from_slice(&session.0.downloads.download_async(&from)?.wait()?);
        Ok(())
    })?;
    pending.finish().inspect(|outcomes| zero_failures(out, layout, outcomes))
}

/// The images of a submission, in their order.
pub(super) fn each(
    session: &CudaDecoderSession,
    submission: CudaBatchSubmission,
) -> Result<Vec<Result<DecodedImage>>> {
    let copies = submission.destinations().enumerate().par_bridge().map(|(index, from)| {
        (
            index,
            from.map_err(Clone::clone)
                .and_then(|from| image(session, from.buffer(), from.layout(), Vec::new())),
        )
    });
    let mut copies: Vec<_> = copies.collect();
    copies.sort_unstable_by_key(|&(index, _)| index);
    let images = submission.wait()?.into_iter().zip(copies).map(|(resident, (_, copy))| {
        let warnings = resident?.warnings().to_vec();
        Ok(image::with_warnings(copy?, warnings))
    });
    Ok(images.collect())
}

/// One image, without the padding between its samples.
pub(super) fn image(
    session: &CudaDecoderSession,
    from: &CudaDeviceBuffer,
    stored: &SurfaceLayout,
    warnings: Vec<String>,
) -> Result<DecodedImage> {
    let (stream, sample) = (&session.0.downloads, stored.sample_type());
    let compact = match stored.order() {
        ChannelOrder::First => SurfaceLayout::planar(
            stored.channels().iter().map(|channel| (channel.width, channel.height)),
            sample,
        )?,
        order => SurfaceLayout::new(stored.width(), stored.height(), stored.channels().len(), sample, order)?,
    };
    image::filled(compact.clone(), Backend::Cuda(session.device_ordinal()), |out| {
        if compact.channels() == stored.channels() {
            stream.download(from, out)?;
        } else {
            let mut padded = memory::zeroed(stored.byte_len())?;
            stream.download(from, &mut padded)?;
            repack(&padded, stored, out, &compact);
        }
        Ok(warnings)
    })
}

fn repack(from: &[u8], from_layout: &SurfaceLayout, to: &mut [u8], to_layout: &SurfaceLayout) {
    let size = to_layout.sample_type().size();
    for (source, target) in from_layout.channels().iter().zip(to_layout.channels()) {
        for (y, x) in
            (0..source.height as usize).flat_map(|y| (0..source.width as usize).map(move |x| (y, x)))
        {
            let [read, write] = [source, target]
                .map(|channel| channel.offset + y * channel.row_stride + x * channel.pixel_stride);
            to[write..][..size].copy_from_slice(&from[read..][..size]);
        }
    }
}
