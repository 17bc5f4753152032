//! Decoded samples in host memory.

use crate::{Result, Sample, SurfaceLayout, ensure, error, memory};

/// Where an image was decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// On the host's processors.
    Cpu,
    /// On the CUDA device with this ordinal.
    Cuda(u32),
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

/// An image in host memory.
#[derive(Clone)]
pub struct DecodedImage {
    layout: SurfaceLayout,
    samples: Samples,
    backend: Backend,
    warnings: Vec<String>,
}

/// Samples as integers of their own size, so that the vector can become one of their type without a copy.
#[derive(Clone)]
enum Samples {
    One(Vec<u8>),
    Two(Vec<u16>),
    Four(Vec<u32>),
    Eight(Vec<u64>),
}

macro_rules! with_vector {
    ($samples:expr, $function:expr) => {
        match $samples {
            Samples::One(vector) => $function(vector),
            Samples::Two(vector) => $function(vector),
            Samples::Four(vector) => $function(vector),
            Samples::Eight(vector) => $function(vector),
        }
    };
}

/// An image of zeros.
pub fn zeroed(layout: SurfaceLayout, backend: Backend) -> Result<DecodedImage> {
    let size = layout.sample_type().size();
    let len = layout.byte_len().div_ceil(size);
    let samples = match size {
        1 => Samples::One(memory::zeroed(len)?),
        2 => Samples::Two(memory::zeroed(len)?),
        4 => Samples::Four(memory::zeroed(len)?),
        _ => Samples::Eight(memory::zeroed(len)?),
    };
    Ok(DecodedImage { layout, samples, backend, warnings: Vec::new() })
}

/// Allocates zeros and lets `fill` write the samples and return the warnings.
pub fn filled(
    layout: SurfaceLayout,
    backend: Backend,
    fill: impl FnOnce(&mut [u8]) -> Result<Vec<String>>,
) -> Result<DecodedImage> {
    let mut image = zeroed(layout, backend)?;
    fill(image.as_bytes_mut()).map(|warnings| with_warnings(image, warnings))
}

/// The same image with these warnings.
pub fn with_warnings(image: DecodedImage, warnings: Vec<String>) -> DecodedImage {
    DecodedImage { warnings, ..image }
}

impl DecodedImage {
    /// The size, sample type and strides.
    pub fn layout(&self) -> &SurfaceLayout {
        &self.layout
    }

    /// Where the image was decoded.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The damage that lenient decoding passed over.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The samples as bytes, in the host's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        &with_vector!(&self.samples, bytemuck::cast_slice)[..self.layout.byte_len()]
    }

    /// The samples as bytes that can be changed.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut with_vector!(&mut self.samples, bytemuck::cast_slice_mut)[..self.layout.byte_len()]
    }

    /// The samples, in the layout's order. Fails unless `T` is the layout's sample type.
    pub fn samples<T: Sample>(&self) -> Result<&[T]> {
        let actual = self.layout.sample_type();
        ensure!(T::TYPE == actual, InvalidArgument, "the samples are {actual}, not {}", T::TYPE);
        Ok(bytemuck::cast_slice(self.as_bytes()))
    }

    /// Like [`samples`](Self::samples), as a vector of their own. Nothing is copied.
    pub fn into_samples<T: Sample>(self) -> Result<Vec<T>> {
        self.samples::<T>()?;
        Ok(with_vector!(self.samples, bytemuck::allocation::cast_vec))
    }

    /// The samples of one channel, row by row.
    pub fn channel<T: Sample>(&self, index: usize) -> Result<impl Iterator<Item = T>> {
        let (samples, channels) = (self.samples::<T>()?, self.layout.channels());
        let missing = || error!(InvalidArgument, "there is no channel {index} among {}", channels.len());
        let channel = *channels.get(index).ok_or_else(missing)?;
        Ok((0..channel.height as usize).flat_map(move |y| {
            let row = channel.offset + y * channel.row_stride;
            (0..channel.width as usize)
                .map(move |x| samples[(row + x * channel.pixel_stride) / size_of::<T>()])
        }))
    }
}

impl std::fmt::Debug for DecodedImage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DecodedImage({}, from {})", self.layout, self.backend)
    }
}
