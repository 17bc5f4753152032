//! An open file's facts, as the fields of Python's dataclasses.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use wavelith::ImageFile;

use crate::errors::OrRaise;
use crate::items::Source;
use crate::sources::reading;

#[derive(IntoPyObject)]
struct Level {
    width: u32,
    height: u32,
    downsample: f64,
    tile_size: (u32, u32),
    frames: usize,
}

#[derive(IntoPyObject)]
struct Component {
    width: u32,
    height: u32,
    bits: u8,
    signed: bool,
}

#[derive(IntoPyObject)]
struct Metadata<'py> {
    microns_per_pixel: Option<(f64, f64)>,
    spacing: Option<Vec<f64>>,
    affine: Option<[[f64; 4]; 4]>,
    windows: Vec<(f64, f64)>,
    crs: Option<String>,
    transform: Option<[f64; 6]>,
    photometric_interpretation: Option<String>,
    icc_profile: Option<Bound<'py, PyBytes>>,
    properties: Vec<(String, String)>,
}

#[derive(IntoPyObject)]
struct Info<'py> {
    codec: &'static str,
    width: u32,
    height: u32,
    channels: usize,
    dtype: &'static str,
    components: Vec<Component>,
    colour_space: &'static str,
    colour_evidence: &'static str,
    icc_profile: Option<Bound<'py, PyBytes>>,
    max_reduce: u8,
    details: Vec<(&'static str, String)>,
    obstacle: Option<String>,
}

#[pyclass(frozen, module = "wavelith._native")]
pub struct File(pub ImageFile);

#[pymethods]
impl File {
    #[new]
    fn new(source: &Bound<'_, PyAny>, series: Option<usize>, scene: Option<usize>) -> PyResult<Self> {
        let (py, source) = (source.py(), Source::new(source)?);
        let open = || match source {
            Source::Bytes(bytes) => ImageFile::from_bytes(bytes),
            Source::Buffer(buffer) => ImageFile::from_bytes(buffer),
            Source::Path(at) => wavelith::open_with(at.path, &at.storage),
            Source::Range(at, offset, len) => ImageFile::from_range_with(at.path, offset, len, &at.storage),
            Source::File(file) => Ok(file),
        };
        reading(py, || open()?.choose(series, scene)).map(Self)
    }

    #[getter]
    fn version(&self) -> Option<&str> {
        self.0.version()
    }

    #[getter]
    fn format(&self) -> &'static str {
        self.0.format().name()
    }

    #[getter]
    fn series_count(&self) -> usize {
        self.0.series_count()
    }

    #[getter]
    fn series(&self) -> usize {
        self.0.series_index()
    }

    #[getter]
    fn scene_count(&self) -> usize {
        self.0.scene_count()
    }

    #[getter]
    fn scene(&self) -> Option<usize> {
        self.0.scene_index()
    }

    #[getter]
    fn axes(&self) -> Vec<(char, usize)> {
        self.0.axes().to_vec()
    }

    #[getter]
    fn channel_names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        reading(py, || wavelith::strictly(|| Ok(self.0.channel_names().to_vec())))
    }

    fn plane_at(&self, py: Python<'_>, indices: Vec<(char, usize)>) -> PyResult<usize> {
        self.0.plane_at(&indices).or_raise(py)
    }

    #[getter]
    fn series_name(&self) -> &str {
        self.0.series_name()
    }

    #[getter]
    fn damage(&self) -> Option<&str> {
        self.0.damage().map(wavelith::Error::message)
    }

    #[getter]
    fn planes(&self) -> usize {
        self.0.planes()
    }

    fn plane_name(&self, plane: usize) -> Option<&str> {
        self.0.plane_name(plane)
    }

    fn associated(&self) -> Vec<(&str, usize)> {
        self.0.associated().collect()
    }

    fn rescale(&self, py: Python<'_>, frame: usize) -> PyResult<Option<(f64, f64)>> {
        Ok(reading(py, || self.0.try_metadata())?.rescale(frame).map(Into::into))
    }

    fn levels(&self) -> Vec<Level> {
        let level = |level: &wavelith::Level| Level {
            width: level.width(),
            height: level.height(),
            downsample: level.downsample(),
            tile_size: level.tile_size(),
            frames: level.frames(),
        };
        self.0.levels().iter().map(level).collect()
    }

    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Metadata<'py>> {
        let metadata = reading(py, || self.0.try_metadata())?;
        Ok(Metadata {
            microns_per_pixel: metadata.microns_per_pixel.map(Into::into),
            spacing: metadata.spacing.clone(),
            affine: metadata.affine,
            windows: metadata.windows.iter().copied().map(Into::into).collect(),
            crs: metadata.crs.clone(),
            transform: metadata.transform,
            photometric_interpretation: metadata.photometric_interpretation.clone(),
            icc_profile: metadata.icc_profile.as_ref().map(|profile| PyBytes::new(py, profile)),
            properties: metadata.properties.clone(),
        })
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Info<'py>> {
        let info = reading(py, || self.0.info())?;
        let components = info.components.iter().map(|one| Component {
            width: one.width,
            height: one.height,
            bits: one.bits,
            signed: one.signed,
        });
        Ok(Info {
            codec: info.codec.name(),
            width: info.width,
            height: info.height,
            channels: info.channels,
            dtype: info.sample_type.name(),
            components: components.collect(),
            colour_space: info.colour_space.name(),
            colour_evidence: info.colour_evidence.name(),
            icc_profile: info.icc_profile.as_ref().map(|profile| PyBytes::new(py, profile)),
            max_reduce: info.max_reduce,
            details: info.details.clone(),
            obstacle: info.obstacle.as_ref().map(ToString::to_string),
        })
    }
}
