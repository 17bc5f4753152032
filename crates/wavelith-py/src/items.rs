//! Python's ways of naming an image, as the decoder's items.

use pyo3::buffer::{PyBuffer, PyUntypedBuffer};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyString, PyTuple, PyType};
use wavelith::{DecodeOptions, ImageFile, Item, Region};
use wavelith_core::memory::Allowance;
use wavelith_core::outcome::check_batch;

use crate::buffer::Buffer;
use crate::errors::OrRaise;
use crate::file::File;
use crate::options::Settings;
use crate::sources::{Location, open_lazily, reading};

/// Ample for the small allocations of one item, from its entry here to its result or its exception.
const BYTES_PER_ITEM: usize = 2 << 10;

/// Raises `MemoryError` for a list so long that the process would otherwise abort halfway through it.
pub fn allowance(py: Python<'_>, items: usize) -> PyResult<Allowance> {
    Allowance::new(items, BYTES_PER_ITEM)
        .map_err(|error| error.context(format!("{items} items")))
        .or_raise(py)
}

/// Where a file is. It keeps the Python object's memory alive while the GIL is released.
pub enum Source {
    Bytes(PyBackedBytes),
    Buffer(Buffer),
    Path(Location),
    Range(Location, u64, u64),
    File(ImageFile),
}

impl Source {
    pub fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        static OPEN_FILE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = object.py();
        if let Ok(bytes) = object.cast::<PyBytes>() {
            return Ok(Self::Bytes(bytes.clone().into()));
        }
        if object.is_instance_of::<PyString>() {
            return Location::new(object).map(Self::Path);
        }
        if object.is_instance_of::<PyTuple>() {
            let wrong = |_| {
                PyTypeError::new_err(
                    "a tuple must be (path, offset, length), with no negative number; for samples with labels, \
                 wavelith.torch.batches takes key=",
                )
            };
            let (path, offset, len): (Bound<'_, PyAny>, _, _) = object.extract().map_err(wrong)?;
            return Ok(Self::Range(Location::new(&path).map_err(wrong)?, offset, len));
        }
        if object.is_instance(OPEN_FILE.import(py, "wavelith._file", "ImageFile")?)? {
            let file = object.getattr(intern!(py, "_file"))?;
            return Ok(Self::File(file.cast::<File>()?.get().0.clone()));
        }
        if object.hasattr(intern!(py, "__fspath__"))? {
            return Location::new(object).map(Self::Path);
        }
        match PyUntypedBuffer::get(object) {
            Ok(buffer) => Buffer::new(buffer).map(Self::Buffer),
            Err(error) if !error.is_instance_of::<PyTypeError>(py) => Err(error),
            Err(_) if object.hasattr(intern!(py, "read"))? => {
                Ok(Self::Bytes(py.import("wavelith._items")?.call_method1("contents", (object,))?.extract()?))
            }
            Err(_) if let Some(file) = open_lazily(object)? => Ok(Self::File(file)),
            Err(_) => Err(PyTypeError::new_err(format!(
                "expected a path, a bytes-like object, (path, offset, length), a file object or an ImageFile, not {}",
                object.get_type().name()?
            ))),
        }
    }

    fn item(&self) -> Item<'_> {
        match self {
            Self::Bytes(bytes) => Item::from(&bytes[..]),
            Self::Buffer(buffer) => buffer.as_ref().into(),
            Self::Path(at) => Item::from(&at.path).with_storage_options(&at.storage),
            Self::Range(at, offset, len) => {
                Item::range(&at.path, *offset, *len).with_storage_options(&at.storage)
            }
            Self::File(file) => file.into(),
        }
    }
}

/// The fields of a `wavelith.Item` that choose a part of its source. Python has checked them.
#[derive(FromPyObject)]
struct Choice {
    level: usize,
    plane: Option<usize>,
    frame: Option<usize>,
    region: Option<(i64, i64, u32, u32)>,
    fill: Option<Fill>,
    rescale: Option<(f32, f32)>,
    reduce: Option<Reduce>,
    planes: Option<Vec<usize>>,
    mpp: Option<f64>,
    source_mpp: Option<f64>,
    thumbnail: Option<(u32, u32)>,
}

#[derive(FromPyObject)]
enum Fill {
    All(f64),
    Each(Vec<f64>),
}

#[derive(FromPyObject)]
enum Reduce {
    Times(u8),
    Auto(#[expect(dead_code)] String),
}

struct Part {
    choice: Choice,
    /// Set if the item cannot use the batch's options.
    options: Option<DecodeOptions>,
}

impl Part {
    fn new(choice: Choice, batch: &DecodeOptions) -> PyResult<Self> {
        let mut options = None;
        if let (Some((x, y, width, height)), None) = (choice.region, &choice.fill) {
            options =
                Some(batch.clone().with_region(Region::new(x.try_into()?, y.try_into()?, width, height)));
        }
        if let Some((slope, intercept)) = choice.rescale {
            options = Some(options.unwrap_or_else(|| batch.clone()).with_rescale(slope, intercept));
        }
        if let Some(reduce) = &choice.reduce {
            let times = if let Reduce::Times(times) = *reduce { Some(times) } else { None };
            let own = options.unwrap_or_else(|| batch.clone());
            options = Some(own.with_reduce(times.unwrap_or(0)).with_auto_reduce(times.is_none()));
        }
        Ok(Self { choice, options })
    }

    fn narrow<'a>(&'a self, item: Item<'a>) -> Item<'a> {
        let Choice { level, plane, frame, region, ref fill, ref planes, mpp, source_mpp, thumbnail, .. } =
            self.choice;
        let mut item = item.with_level(level);
        item = plane.map_or(item, |plane| item.with_plane(plane));
        item = frame.map_or(item, |frame| item.with_frame(frame));
        item = planes.as_ref().map_or(item, |planes| item.with_planes(planes));
        item = mpp.map_or(item, |mpp| item.with_mpp(mpp));
        item = source_mpp.map_or(item, |mpp| item.with_source_mpp(mpp));
        item = thumbnail.map_or(item, |size| item.with_thumbnail(size));
        item = match fill {
            None => item,
            Some(Fill::All(value)) => item.with_fill(*value),
            Some(Fill::Each(values)) => item.with_fill_colour(values),
        };
        if let (Some((x, y, width, height)), Some(_)) = (region, fill) {
            item = item.with_patch((x, y), (width, height));
        }
        self.options.as_ref().map_or(item, |options| item.with_options(options))
    }
}

struct Entry {
    source: Source,
    part: Option<Box<Part>>,
}

impl Entry {
    fn new(object: &Bound<'_, PyAny>, options: &DecodeOptions) -> PyResult<Self> {
        static ITEM: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = object.py();
        if object.is_exact_instance_of::<PyBytes>()
            || !object.is_instance(ITEM.import(py, "wavelith._items", "Item")?)?
        {
            return Ok(Self { source: Source::new(object)?, part: None });
        }
        let source = Source::new(&object.getattr(intern!(py, "source"))?)?;
        Ok(Self { source, part: Some(Box::new(Part::new(object.extract()?, options)?)) })
    }

    fn item(&self) -> Item<'_> {
        let item = self.source.item();
        self.part.as_ref().map_or(item, |part| part.narrow(item))
    }
}

/// The shape and the dtype that decoding an item will give. Raw components of unequal sizes have no axes.
#[pyfunction]
pub fn shape_and_dtype(item: &Bound<'_, PyAny>, settings: Settings) -> PyResult<(Vec<usize>, &'static str)> {
    let (py, options) = (item.py(), settings.into_options()?);
    let entry = Entry::new(item, &options)?;
    let layout = reading(py, || entry.item().layout(&options))?;
    Ok((layout.shape().unwrap_or_default(), layout.sample_type().name()))
}

/// A `wavelith._items.Patches`: one item, cut at many corners.
#[derive(FromPyObject)]
struct Patches<'py> {
    item: Bound<'py, PyAny>,
    corners: PyBuffer<i64>,
    size: (u32, u32),
}

/// The items of a call, which need no GIL.
pub struct Items {
    entries: Vec<Entry>,
    /// With one entry: the corners of its patches, and their size.
    patches: Option<(Vec<i64>, (u32, u32))>,
    /// With no entry: the file and the level whose planes are the items.
    stack: Option<(ImageFile, usize)>,
    _allowance: Allowance,
}

impl Items {
    /// `items` is a list, a tuple, `Patches` or `Stack`.
    pub fn new(items: &Bound<'_, PyAny>, options: &DecodeOptions) -> PyResult<Self> {
        static PATCHES: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static STACK: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = items.py();
        if items.is_instance(STACK.import(py, "wavelith._items", "Stack")?)? {
            let (source, level): (Bound<PyAny>, usize) = items.extract()?;
            let file = source.getattr(intern!(py, "_file"))?.cast::<File>()?.get().0.clone();
            reading(py, || check_batch(&[file.stack_layout(level, options)]))?;
            let _allowance = allowance(py, file.planes())?;
            return Ok(Self { entries: Vec::new(), patches: None, stack: Some((file, level)), _allowance });
        }
        if items.is_instance(PATCHES.import(py, "wavelith._items", "Patches")?)? {
            let Patches { item, corners, size } = items.extract()?;
            let _allowance = allowance(py, corners.item_count() / 2)?;
            let entries = vec![Entry::new(&item, options)?];
            return Ok(Self { entries, patches: Some((corners.to_vec(py)?, size)), stack: None, _allowance });
        }
        let _allowance = allowance(py, items.len()?)?;
        let mut entries = Vec::with_capacity(items.len()?);
        for item in items.try_iter()? {
            entries.push(Entry::new(&item?, options).inspect_err(|error| {
                let _ = error.add_note(py, format!("in item {}", entries.len()));
            })?);
        }
        Ok(Self { entries, patches: None, stack: None, _allowance })
    }

    pub fn to_vec(&self) -> Vec<Item<'_>> {
        if let Some((file, level)) = &self.stack {
            return file.plane_items(*level).collect();
        }
        match &self.patches {
            None => self.entries.iter().map(Entry::item).collect(),
            Some((corners, size)) => {
                let item = self.entries[0].item();
                let corners: Vec<_> = corners.chunks_exact(2).map(|corner| (corner[0], corner[1])).collect();
                item.patches(&corners, *size)
            }
        }
    }
}
