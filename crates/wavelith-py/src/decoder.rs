//! The decoder's calls, each with the GIL released.

use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use wavelith::cuda::Stream;
use wavelith::{
    Backend, CudaBatchDestination, CudaBatchDestinationSubmission, CudaDecoderSession, CudaResidentBatch,
    DecodedBatch, DecodedImage, DenseCudaBatchLayout, Error, ResidentCudaImage, Result, SurfaceLayout,
};

use crate::buffer::Buffer;
use crate::capsule;
use crate::decoded::{Decoded, ImageKind, Progress, Report};
use crate::errors::{OrRaise, exception};
use crate::items::Items;
use crate::memory::{DeviceMemory, HostMemory};
use crate::options::{Axes, Settings, sample_type, sample_type_of_tensor};

/// The protocol's number for the stream that a producer assumes when it is told of none.
const LEGACY_STREAM: i64 = 1;

#[pyclass(frozen, module = "wavelith._native")]
pub struct Decoder(wavelith::Decoder);

/// Each image as a `Decoded`, or the exception of an item that failed.
fn list_of<T>(
    py: Python<'_>,
    images: Vec<Result<T>>,
    wrap: impl Fn(T) -> PyResult<Decoded>,
) -> PyResult<Vec<Py<PyAny>>> {
    let object = |image| match image {
        Ok(image) => wrap(image)?.into_py_any(py),
        Err(error) => exception(py, &error).map(Bound::unbind),
    };
    images.into_iter().map(object).collect()
}

fn batch_of_one(
    py: Python<'_>,
    layout: &SurfaceLayout,
    warnings: &[String],
) -> PyResult<(DenseCudaBatchLayout, Progress)> {
    let layout = DenseCudaBatchLayout::new(layout.clone(), 1).or_raise(py)?;
    Ok((layout, Progress::Done(Report::new(&[Ok(warnings.to_vec())]))))
}

/// Copies runs of so many images out of `all`, unless their first has failed.
fn split(
    session: &CudaDecoderSession,
    all: &CudaResidentBatch,
    counts: &[usize],
) -> Result<Vec<Option<(CudaBatchDestination, Report)>>> {
    let (stream, mut end) = (Stream::new(session.context())?, 0);
    let copy = |&count: &usize| {
        let first = end;
        end += count;
        let Some(results @ [Ok(_), ..]) = all.results().get(first..end) else { return Ok(None) };
        let own = session
            .allocate_batch_destination(DenseCudaBatchLayout::new(all.layout().image().clone(), count)?)?;
        let start = first * all.layout().image_stride();
        stream.copy(own.buffer(), &all.buffer().slice(start..start + own.buffer().len())?)?;
        Ok(Some((own, Report::new(results))))
    };
    let batches = counts.iter().map(copy).collect();
    stream.synchronize()?;
    batches
}

impl Decoder {
    /// Runs work that may take long, while this thread runs Python's signal handlers.
    fn interruptibly<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&wavelith::Decoder) -> Result<T> + Send,
    ) -> PyResult<T> {
        let mut signal = Ok(());
        let is_interrupted = || {
            signal = Python::attach(|py| py.check_signals());
            signal.is_err()
        };
        let result = py.detach(|| self.0.interruptibly(work, is_interrupted));
        signal?;
        result.or_raise(py)
    }

    fn gpu(&self, py: Python<'_>) -> PyResult<Backend> {
        Ok(Backend::Cuda(self.0.session().or_raise(py)?.device_ordinal()))
    }

    /// Makes `stream` wait for the submission, which goes on running.
    fn running(
        &self,
        py: Python<'_>,
        submission: CudaBatchDestinationSubmission,
        axes: Option<Axes>,
        stream: Option<i64>,
    ) -> PyResult<Decoded> {
        let destination = submission.destination();
        let (buffer, layout) = (destination.buffer().clone(), destination.layout().clone());
        if stream.is_some()
            && let Some(stream) = capsule::stream(buffer.context(), stream).or_raise(py)?
        {
            submission.order_before(&stream).or_raise(py)?;
        }
        Decoded::new(
            py,
            DeviceMemory(buffer),
            layout,
            axes,
            self.gpu(py)?,
            Progress::Running(submission.into()),
        )
    }
}

#[pymethods]
impl Decoder {
    #[new]
    fn new(py: Python<'_>, device: &str, threads: usize) -> PyResult<Self> {
        let decoder = py.detach(|| wavelith::Decoder::new(device.parse()?)).or_raise(py)?;
        Ok(Self(decoder.with_threads(threads)))
    }

    #[getter]
    fn device(&self) -> String {
        self.0.device().to_string()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn set_memory_budget(&self, py: Python<'_>, bytes: usize) {
        py.detach(|| self.0.set_memory_budget(bytes));
    }

    fn set_idle_timeout(&self, seconds: f64) {
        self.0.set_idle_timeout(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }

    fn held_bytes(&self, py: Python<'_>) -> usize {
        py.detach(|| self.0.held_bytes())
    }

    fn trim(&self, py: Python<'_>) {
        py.detach(|| self.0.trim());
    }

    fn dense_to_host(
        &self,
        py: Python<'_>,
        items: &Bound<'_, PyAny>,
        settings: Settings,
    ) -> PyResult<Decoded> {
        let options = settings.into_options()?;
        let items = Items::new(items, &options)?;
        let batch = self.interruptibly(py, |decoder| decoder.decode_dense(&items.to_vec(), &options))?;
        let (layout, backend, report) =
            (batch.layout().clone(), batch.backend(), Report::new(batch.results()));
        let memory = HostMemory::new(batch, DecodedBatch::as_bytes_mut);
        Decoded::new(py, memory, layout, None, backend, Progress::Done(report))
    }

    /// `out` has the bytes of a contiguous batch of `shape` and `dtype`.
    fn dense_into_host(
        &self,
        items: &Bound<'_, PyAny>,
        settings: Settings,
        out: &Bound<'_, PyAny>,
        shape: Vec<usize>,
        dtype: &str,
    ) -> PyResult<Decoded> {
        let (py, sample) = (out.py(), sample_type(dtype)?);
        let (options, axes) = (settings.into_options_for(sample)?, Axes::contiguous(shape, sample));
        let items = Items::new(items, &options)?;
        let items = items.to_vec();
        let layout = axes.layout(py, items.len(), sample, options.order)?;
        let mut buffer = Buffer::writable(out)?;
        let bytes = buffer.as_mut();
        let (backend, results) =
            self.interruptibly(py, |decoder| decoder.decode_dense_into(&items, &options, &layout, bytes))?;
        Decoded::new(py, out, layout, Some(axes), backend, Progress::Done(Report::new(&results)))
    }

    fn dense_to_device(
        &self,
        items: &Bound<'_, PyAny>,
        settings: Settings,
        stream: Option<i64>,
    ) -> PyResult<Decoded> {
        let (py, options) = (items.py(), settings.into_options()?);
        let items = Items::new(items, &options)?;
        let submission = self.interruptibly(py, |decoder| decoder.submit_dense(&items.to_vec(), &options))?;
        self.running(py, submission, None, stream)
    }

    /// Decodes batches of `counts` items as one, and then gives each memory of its own.
    ///
    /// One whose first item fails is `None`, since it may be sound and only not of this `kind`.
    fn group_to_device(
        &self,
        items: &Bound<'_, PyAny>,
        counts: Vec<usize>,
        kind: &ImageKind,
        settings: Settings,
    ) -> PyResult<Vec<Option<Decoded>>> {
        let (py, options) = (items.py(), settings.into_options()?);
        let items = Items::new(items, &options)?;
        let submission = self.interruptibly(py, |decoder| {
            let items = items.to_vec();
            let layout = DenseCudaBatchLayout::new(kind.0.clone(), items.len())?;
            let destination = decoder.session()?.allocate_batch_destination(layout)?;
            decoder.in_background().submit_dense_into(&items, &options, &destination)
        })?;
        let batches = py.detach(|| split(self.0.session()?, &submission.wait()?, &counts)).or_raise(py)?;
        let backend = self.gpu(py)?;
        let wrap = |(own, report): (CudaBatchDestination, _)| {
            let memory = DeviceMemory(own.buffer().clone());
            Decoded::new(py, memory, own.layout().clone(), None, backend, Progress::Done(report))
        };
        batches.into_iter().map(|batch| batch.map(wrap).transpose()).collect()
    }

    /// The GPU memory that nobody has, or that only waits for this decoder's next batches.
    fn spare_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        let spare = || Ok::<_, Error>(self.0.session()?.context().memory_info()?.0 + self.0.held_bytes());
        py.detach(spare).or_raise(py)
    }

    /// `out` came from `__dlpack__(stream=stream or 1)`. Unless `is_batch`, it has no axis for the images.
    fn dense_into_device(
        &self,
        items: &Bound<'_, PyAny>,
        settings: Settings,
        stream: Option<i64>,
        out: &Bound<'_, PyCapsule>,
        is_batch: bool,
    ) -> PyResult<Decoded> {
        let py = items.py();
        let session = py.detach(|| self.0.session()).or_raise(py)?;
        let tensor = capsule::import(out, session.context(), stream.unwrap_or(LEGACY_STREAM))?;
        if tensor.is_read_only() {
            return Err(PyValueError::new_err("out must be writable"));
        }
        let sample = sample_type_of_tensor(tensor.data_type())?;
        let strides = tensor.strides().iter().map(|stride| stride.saturating_mul(sample.size())).collect();
        let axes = Axes { shape: tensor.shape().to_vec(), strides };
        let axes = if is_batch { axes } else { axes.into_batch() };
        let options = settings.into_options_for(sample)?;
        let items = Items::new(items, &options)?;
        let items = items.to_vec();
        let layout = axes.layout(py, items.len(), sample, options.order)?;
        let destination = CudaBatchDestination::new(tensor.buffer().clone(), layout).or_raise(py)?;
        let submission =
            self.interruptibly(py, |decoder| decoder.submit_dense_into(&items, &options, &destination))?;
        self.running(py, submission, Some(axes), stream)
    }

    fn each_to_host(&self, items: &Bound<'_, PyAny>, settings: Settings) -> PyResult<Vec<Py<PyAny>>> {
        let (py, options) = (items.py(), settings.into_options()?);
        let items = Items::new(items, &options)?;
        let images = self.interruptibly(py, |decoder| Ok(decoder.decode_batch(&items.to_vec(), &options)))?;
        list_of(py, images, |image: DecodedImage| {
            let ((layout, progress), backend) =
                (batch_of_one(py, image.layout(), image.warnings())?, image.backend());
            Decoded::new(
                py,
                HostMemory::new(image, DecodedImage::as_bytes_mut),
                layout,
                None,
                backend,
                progress,
            )
        })
    }

    fn each_to_device(&self, items: &Bound<'_, PyAny>, settings: Settings) -> PyResult<Vec<Py<PyAny>>> {
        let (py, options) = (items.py(), settings.into_options()?);
        let items = Items::new(items, &options)?;
        let submission = self.interruptibly(py, |decoder| decoder.submit_batch(&items.to_vec(), &options))?;
        let images = py.detach(|| submission.wait()).or_raise(py)?;
        let backend = self.gpu(py)?;
        list_of(py, images, |image: ResidentCudaImage| {
            let (layout, progress) = batch_of_one(py, image.layout(), image.warnings())?;
            Decoded::new(py, DeviceMemory(image.buffer().clone()), layout, None, backend, progress)
        })
    }
}
