//! Decodes DICOM, TIFF, whole slides, CZI, JPEG, JPEG 2000 and JPEG XR to a model's input, on the GPU or the CPU.
//!
//! ```no_run
//! use wavelith::{DecodeOptions, Decoder, Device};
//!
//! let decoder = Decoder::new(Device::Auto)?;
//! let image = decoder.decode("photo.jp2", &DecodeOptions::new())?;
//! let pixels: &[u8] = image.samples()?;
//! println!("{}, decoded on {}", image.layout(), image.backend());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! - **Everything to decode is an [`Item`]**: a path, bytes, a range of a file, or a frame, level or
//!   patch of an [`ImageFile`]. Every call of [`Decoder`] takes every kind.
//! - **Batches are the fast path.** Their items are read and parsed in parallel, a tile that several
//!   patches need is decoded once, and each item has a result of its own.
//! - **The CPU and the GPU give the same samples**, and results say which one ran.
//! - **Every later release keeps what these pages show.** What they hide is internal.
#![forbid(unsafe_code)]

mod backend;
mod batch;
mod decoder;
mod file;
#[cfg(feature = "image")]
mod image_hooks;
mod indexes;
mod request;
mod threads;

pub use batch::DecodedBatch;
pub use decoder::{Decoder, Device};
pub use file::{ImageFile, extensions, open, open_with};
#[doc(no_inline)]
pub use half::{bf16, f16};
#[cfg(feature = "image")]
pub use image_hooks::register_image_hooks;
pub use request::Item;
pub use wavelith_container::{Format, Level, Metadata, StorageOptions};
#[doc(hidden)]
pub use wavelith_container::{GeoKeys, interruptibly, is_url, redacted, strictly};
pub use wavelith_core::{
    Backend, ChannelLayout, ChannelOrder, Channels, Codec, Colour, ColourEvidence, ColourSpace,
    ComponentInfo, DecodeOptions, DecodedImage, DenseCudaBatchLayout, Error, ErrorKind, Filter, Fit, Icc,
    ImageInfo, Region, Result, Sample, SampleType, SurfaceLayout, Voi,
};
pub use wavelith_cuda as cuda;
pub use wavelith_gpu::{
    CudaBatchDestination, CudaBatchDestinationSubmission, CudaBatchSubmission, CudaDecodePlan,
    CudaDecoderSession, CudaDestination, CudaDestinationSubmission, CudaResidentBatch,
    CudaResidentBatchSubmission, CudaSubmission, CudaUploadCacheDiagnostics, DestinationError,
    ResidentCudaImage, SubmissionFuture,
};
