//! The options of a call, and the layout of its `out` array.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use wavelith::cuda::dlpack::DataType;
use wavelith::{
    ChannelOrder, Colour, DecodeOptions, DenseCudaBatchLayout, Region, SampleType, SurfaceLayout, Voi,
};

use crate::capsule::data_type;
use crate::errors::OrRaise;

const SAMPLE_TYPES: [SampleType; 12] = {
    use SampleType::{BF16, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    [U8, I8, U16, I16, U32, I32, F16, BF16, F32, U64, I64, F64]
};

fn find_sample_type(
    among: &[SampleType],
    given: &str,
    is_it: impl Fn(SampleType) -> bool,
) -> PyResult<SampleType> {
    among.iter().copied().find(|&sample| is_it(sample)).ok_or_else(|| {
        let names: Vec<_> = among.iter().map(|sample| sample.name()).collect();
        PyTypeError::new_err(format!("the dtype must be one of {}, not {given}", names.join(", ")))
    })
}

pub fn sample_type(name: &str) -> PyResult<SampleType> {
    find_sample_type(&SAMPLE_TYPES, name, |sample| sample.name() == name)
}

/// Samples of 64 bits are only read, and nothing converts to them.
fn narrow_sample_type(name: &str) -> PyResult<SampleType> {
    let narrow = &SAMPLE_TYPES[..SAMPLE_TYPES.partition_point(|sample| sample.size() <= 4)];
    find_sample_type(narrow, name, |sample| sample.name() == name)
}

pub fn sample_type_of_tensor(given: DataType) -> PyResult<SampleType> {
    let name = format!("{} bits of DLPack type {}", given.bits, given.code);
    find_sample_type(&SAMPLE_TYPES, &name, |sample| data_type(sample) == given)
}

/// The one scale and offset that give `(sample * scale + offset - mean) / std`.
#[pyfunction]
pub fn scale_and_offset(
    scale: Vec<f64>,
    offset: Vec<f64>,
    mean: Vec<f64>,
    std: Vec<f64>,
) -> PyResult<(Vec<f32>, Vec<f32>)> {
    match DecodeOptions::new().with_normalisation(&scale, &offset, &mean, &std) {
        Ok(options) => Ok((options.scale, options.offset)),
        Err(error) => Err(PyValueError::new_err(error.to_string())),
    }
}

/// A `wavelith._options.Settings`, whose values have been checked.
#[derive(FromPyObject)]
pub struct Settings {
    region: Option<[u32; 4]>,
    reduce: u8,
    raw: bool,
    lenient: bool,
    max_bytes: Option<u64>,
    colour: String,
    channels_first: bool,
    dtype: Option<String>,
    scale: Vec<f32>,
    offset: Vec<f32>,
    auto_reduce: bool,
    rescale: bool,
    /// Empty for the file's window, or else a centre and a width.
    voi: Option<Vec<f64>>,
    icc: Option<String>,
    channels: Option<String>,
    resize: Option<(u32, u32)>,
    filter: String,
    fit: String,
}

fn named<T: std::str::FromStr<Err = wavelith::Error>>(name: &str) -> PyResult<T> {
    name.parse().map_err(|error: wavelith::Error| PyValueError::new_err(error.to_string()))
}

impl Settings {
    pub fn into_options(self) -> PyResult<DecodeOptions> {
        let mut options = DecodeOptions::new();
        options.region = self.region.map(|[x, y, width, height]| Region::new(x, y, width, height));
        (options.reduce, options.raw, options.lenient) = (self.reduce, self.raw, self.lenient);
        options.max_bytes = self.max_bytes.unwrap_or(options.max_bytes);
        options.colour = match self.colour.as_str() {
            "unchanged" => Colour::Unchanged,
            "ycc" => Colour::Ycc,
            _ => Colour::Auto,
        };
        options.order = if self.channels_first { ChannelOrder::First } else { ChannelOrder::Last };
        options.sample_type = self.dtype.as_deref().map(narrow_sample_type).transpose()?;
        (options.scale, options.offset) = (self.scale, self.offset);
        options.voi = self.voi.map(|numbers| match numbers[..] {
            [centre, width] => Voi::Window(centre, width),
            _ => Voi::File,
        });
        options.icc = self.icc.as_deref().map(named).transpose()?;
        options.channels = self.channels.as_deref().map(named).transpose()?;
        options.resize = self.resize;
        let options = options.with_filter(named(&self.filter)?).with_fit(named(&self.fit)?);
        let options = options.with_file_rescale(self.rescale).with_auto_reduce(self.auto_reduce);
        Ok(options)
    }

    /// The options for decoding into an array of `sample`, which decides the type.
    pub fn into_options_for(self, sample: SampleType) -> PyResult<DecodeOptions> {
        let options = self.into_options()?;
        match options.sample_type {
            Some(asked) if asked != sample => {
                Err(PyValueError::new_err(format!("dtype is {asked}, but out holds {sample}")))
            }
            _ => Ok(options.with_sample_type(sample)),
        }
    }
}

/// The axes of a batch: the first counts its images. Strides count bytes.
pub struct Axes {
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

impl Axes {
    pub fn contiguous(shape: Vec<usize>, sample: SampleType) -> Self {
        let stride = |axis| shape[axis..].iter().product::<usize>() * sample.size();
        Self { strides: (1..=shape.len()).map(stride).collect(), shape }
    }

    /// The same array as a batch of one image.
    pub fn into_batch(mut self) -> Self {
        self.shape.insert(0, 1);
        self.strides.insert(0, 0);
        self
    }

    /// Where `count` images lie in an array with these axes.
    pub fn layout(
        &self,
        py: Python<'_>,
        count: usize,
        sample: SampleType,
        order: ChannelOrder,
    ) -> PyResult<DenseCudaBatchLayout> {
        let axes: Vec<_> = self.shape.iter().copied().zip(self.strides.iter().copied()).collect();
        let (images, rows, columns, channels) = match (&axes[..], order) {
            (&[images, rows, columns], _) => (images, rows, columns, (1, sample.size())),
            (&[images, channels, rows, columns], ChannelOrder::First)
            | (&[images, rows, columns, channels], _) => (images, rows, columns, channels),
            _ => {
                return Err(PyValueError::new_err(
                    "out needs 2 or 3 axes for an image, and in a batch one more before them",
                ));
            }
        };
        if images.0 != count {
            return Err(PyValueError::new_err(format!("out has room for {} images, not {count}", images.0)));
        }
        let (width, height) = (columns.0.try_into()?, rows.0.try_into()?);
        let image =
            SurfaceLayout::strided(width, height, channels.0, sample, [rows.1, columns.1, channels.1]);
        image.and_then(|image| DenseCudaBatchLayout::with_stride(image, count, images.1)).or_raise(py)
    }
}
