//! What a call returns: memory, its layout, and what went wrong.

use std::sync::{Mutex, OnceLock, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use wavelith::{Backend, CudaBatchDestinationSubmission, DenseCudaBatchLayout, Error, Result, SurfaceLayout};

use crate::errors::{OrRaise, exception};
use crate::items::allowance;
use crate::options::Axes;

/// The failures and warnings of a batch, each with the index of its item.
#[derive(Default)]
pub struct Report {
    errors: Vec<(usize, Error)>,
    warnings: Vec<(usize, String)>,
}

impl Report {
    pub fn new(results: &[Result<Vec<String>>]) -> Self {
        let mut report = Self::default();
        for (index, result) in results.iter().enumerate() {
            match result {
                Ok(warnings) => report.warnings.extend(warnings.iter().map(|text| (index, text.clone()))),
                Err(error) => report.errors.push((index, error.clone())),
            }
        }
        report
    }
}

pub enum Progress {
    Done(Report),
    Running(Box<CudaBatchDestinationSubmission>),
}

/// A [`Report`] for Python: exceptions, and warnings.
type Findings<'py> = (Vec<(usize, Bound<'py, PyAny>)>, Vec<(usize, String)>);

/// The type and the sizes of a batch's images.
#[pyclass(frozen, eq, module = "wavelith._native")]
#[derive(PartialEq)]
pub struct ImageKind(pub SurfaceLayout);

/// A dense batch. One image is a batch of one.
#[pyclass(frozen, module = "wavelith._native")]
pub struct Decoded {
    /// A `HostMemory`, a `DeviceMemory`, or the caller's bytes.
    #[pyo3(get)]
    memory: Py<PyAny>,
    layout: DenseCudaBatchLayout,
    /// `None` if the channels differ in size.
    axes: Option<Axes>,
    backend: Backend,
    progress: Mutex<Option<Progress>>,
    report: OnceLock<Result<Report>>,
}

impl Decoded {
    /// `axes` are those of the caller's array. Without them the layout must be compact.
    pub fn new<'py>(
        py: Python<'py>,
        memory: impl IntoPyObject<'py>,
        layout: DenseCudaBatchLayout,
        axes: Option<Axes>,
        backend: Backend,
        progress: Progress,
    ) -> PyResult<Self> {
        let axes = axes.or_else(|| {
            let shape = [vec![layout.count()], layout.image().shape()?].concat();
            Some(Axes::contiguous(shape, layout.image().sample_type()))
        });
        let (memory, progress) = (memory.into_py_any(py)?, Mutex::new(Some(progress)));
        Ok(Self { memory, layout, axes, backend, progress, report: OnceLock::new() })
    }

    fn finish(&self) -> Result<Report> {
        let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner).take();
        match progress.expect("the report is made once") {
            Progress::Done(report) => Ok(report),
            Progress::Running(submission) => Ok(Report::new(submission.wait()?.results())),
        }
    }
}

#[pymethods]
impl Decoded {
    #[getter]
    fn dtype(&self) -> &'static str {
        self.layout.image().sample_type().name()
    }

    #[getter]
    fn kind(&self) -> ImageKind {
        ImageKind(self.layout.image().clone())
    }

    #[getter]
    fn backend(&self) -> String {
        self.backend.to_string()
    }

    /// The shape, and the strides in bytes.
    #[getter]
    fn axes(&self) -> Option<(&[usize], &[usize])> {
        self.axes.as_ref().map(|axes| (&axes.shape[..], &axes.strides[..]))
    }

    /// The offset, shape and strides of each channel, across all images.
    #[getter]
    fn channels(&self) -> Vec<(usize, [usize; 3], [usize; 3])> {
        let (count, stride) = (self.layout.count(), self.layout.image_stride());
        let channels = self.layout.image().channels().iter().map(|channel| {
            let shape = [count, channel.height as usize, channel.width as usize];
            (channel.offset, shape, [stride, channel.row_stride, channel.pixel_stride])
        });
        channels.collect()
    }

    /// Waits for the pixels, and returns the errors and the warnings.
    fn wait<'py>(&self, py: Python<'py>) -> PyResult<Findings<'py>> {
        let report = py.detach(|| self.report.get_or_init(|| self.finish()));
        let report = report.as_ref().map_err(Clone::clone).or_raise(py)?;
        let _allowance = allowance(py, report.errors.len() + report.warnings.len())?;
        let errors = report.errors.iter().map(|(index, error)| Ok((*index, exception(py, error)?)));
        Ok((errors.collect::<PyResult<_>>()?, report.warnings.clone()))
    }
}
