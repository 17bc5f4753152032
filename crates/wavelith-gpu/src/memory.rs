//! Images in device memory: the places to decode into, and the results.

use std::ops::Range;

use wavelith_core::outcome::{Outcome, check_batch};
use wavelith_core::{DenseCudaBatchLayout, Result, SurfaceLayout, ensure, error};
use wavelith_cuda::{CudaBufferPool, CudaDeviceBuffer};

use crate::stages::pixels::Surface;

/// Images that the session allocates together start at multiples of this.
const IMAGE_ALIGNMENT: usize = 256;

/// Takes one buffer for some images. Returns it, and each image's part of it.
pub fn allocate_images<'l>(
    pool: &CudaBufferPool,
    layouts: impl Iterator<Item = &'l SurfaceLayout> + Clone,
) -> Result<(CudaDeviceBuffer, Vec<CudaDestination>)> {
    let room = |layout: &SurfaceLayout| layout.byte_len().next_multiple_of(IMAGE_ALIGNMENT);
    let buffer = pool.take(layouts.clone().map(room).sum())?;
    let mut end = 0;
    let images = layouts.map(|layout| {
        let start = end;
        end += room(layout);
        CudaDestination::new(buffer.slice(start..)?, layout.clone())
    });
    let images = images.collect::<Result<_>>()?;
    Ok((buffer, images))
}

/// The first `len` bytes of `buffer`, which must suit `image`'s samples.
fn fitted(buffer: &CudaDeviceBuffer, len: usize, image: &SurfaceLayout) -> Result<CudaDeviceBuffer> {
    ensure!(
        len <= buffer.len(),
        InvalidArgument,
        "the layout takes {len} bytes, and the buffer has {}",
        buffer.len()
    );
    let sample = image.sample_type();
    ensure!(
        buffer.device_ptr().is_multiple_of(sample.size() as u64),
        InvalidArgument,
        "the buffer is not aligned for {sample}"
    );
    buffer.slice(..len).map_err(Into::into)
}

/// Device memory with a layout, for one image. Clones share the memory.
#[derive(Clone, Debug)]
pub struct CudaDestination {
    buffer: CudaDeviceBuffer,
    layout: SurfaceLayout,
}

impl CudaDestination {
    /// Lays out the start of `buffer`. For another library's memory, see `CudaBuffer::from_raw`.
    pub fn new(buffer: CudaDeviceBuffer, layout: SurfaceLayout) -> Result<Self> {
        Ok(Self { buffer: fitted(&buffer, layout.byte_len(), &layout)?, layout })
    }

    /// The memory, up to the end of the last sample.
    pub fn buffer(&self) -> &CudaDeviceBuffer {
        &self.buffer
    }

    /// Where the samples lie.
    pub fn layout(&self) -> &SurfaceLayout {
        &self.layout
    }

    pub(crate) fn surface(&self) -> Surface<'_> {
        Surface { address: self.buffer.device_ptr(), layout: &self.layout }
    }

    pub(crate) fn as_batch(&self) -> Result<CudaBatchDestination> {
        CudaBatchDestination::new(self.buffer.clone(), DenseCudaBatchLayout::new(self.layout.clone(), 1)?)
    }
}

/// Device memory with a layout, for a dense batch. Clones share the memory.
#[derive(Clone, Debug)]
pub struct CudaBatchDestination {
    buffer: CudaDeviceBuffer,
    layout: DenseCudaBatchLayout,
}

impl CudaBatchDestination {
    /// Lays out the start of `buffer`. For another library's memory, see `CudaBuffer::from_raw`.
    pub fn new(buffer: CudaDeviceBuffer, layout: DenseCudaBatchLayout) -> Result<Self> {
        Ok(Self { buffer: fitted(&buffer, layout.byte_len(), layout.image())?, layout })
    }

    /// The memory, up to the end of the last sample.
    pub fn buffer(&self) -> &CudaDeviceBuffer {
        &self.buffer
    }

    /// Where the images lie.
    pub fn layout(&self) -> &DenseCudaBatchLayout {
        &self.layout
    }

    pub(crate) fn surface(&self, index: usize) -> Surface<'_> {
        Surface {
            address: self.buffer.device_ptr() + (index * self.layout.image_stride()) as u64,
            layout: self.layout.image(),
        }
    }

    /// The memory of some images, at least one.
    pub(crate) fn slots(&self, images: Range<usize>) -> Result<CudaDeviceBuffer> {
        let stride = self.layout.image_stride();
        self.buffer
            .slice(images.start * stride..(images.end - 1) * stride + self.layout.image().byte_len())
            .map_err(Into::into)
    }
}

/// A decoded image in device memory. Clones share the memory.
#[derive(Clone, Debug)]
pub struct ResidentCudaImage {
    destination: CudaDestination,
    warnings: Vec<String>,
}

impl ResidentCudaImage {
    pub(crate) fn new(destination: CudaDestination, warnings: Vec<String>) -> Self {
        Self { destination, warnings }
    }

    /// The samples.
    pub fn buffer(&self) -> &CudaDeviceBuffer {
        self.destination.buffer()
    }

    /// Where the samples lie.
    pub fn layout(&self) -> &SurfaceLayout {
        self.destination.layout()
    }

    /// The damage that lenient decoding passed over.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Gives up the image, to decode another into its memory.
    pub fn into_destination(self) -> CudaDestination {
        self.destination
    }
}

/// A decoded dense batch in device memory, with a result for each image. Clones share the memory.
#[derive(Clone, Debug)]
pub struct CudaResidentBatch {
    destination: CudaBatchDestination,
    outcomes: Vec<Outcome>,
}

impl CudaResidentBatch {
    pub(crate) fn new(destination: CudaBatchDestination, outcomes: Vec<Outcome>) -> Self {
        Self { destination, outcomes }
    }

    /// The samples of all images. Those of an image that failed are zeros.
    pub fn buffer(&self) -> &CudaDeviceBuffer {
        self.destination.buffer()
    }

    /// Where the images lie.
    pub fn layout(&self) -> &DenseCudaBatchLayout {
        self.destination.layout()
    }

    /// For each image, the damage that lenient decoding passed over, or why it failed.
    pub fn results(&self) -> &[Result<Vec<String>>] {
        &self.outcomes
    }

    /// The batch if every image was decoded, or else the first failure, with its [`index`](wavelith_core::Error::index).
    pub fn check(self) -> Result<Self> {
        check_batch(&self.outcomes).map(|()| self)
    }

    /// One image, which shares the batch's memory; or why it failed.
    pub fn image(&self, index: usize) -> Result<ResidentCudaImage> {
        let missing =
            || error!(InvalidArgument, "there is no image {index} in a batch of {}", self.outcomes.len());
        let warnings = self.outcomes.get(index).ok_or_else(missing)?.clone()?;
        let buffer = self.destination.slots(index..index + 1)?;
        Ok(ResidentCudaImage::new(
            CudaDestination { buffer, layout: self.layout().image().clone() },
            warnings,
        ))
    }

    /// Gives up the batch, to decode another into its memory.
    pub fn into_destination(self) -> CudaBatchDestination {
        self.destination
    }
}
