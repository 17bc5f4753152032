//! DICOM files (PS3.10), each a stack of frames or the tiles of a slide, and folders of such files.

mod dataset;
mod elements;
mod folder;
mod fragments;
mod geometry;
mod header;
mod instance;
mod samples;
mod syntax;
mod tiling;
mod tones;

use std::sync::Arc;

use wavelith_core::{Error, Result, error};

use self::dataset::{DataSet, FrameFacts};
use self::geometry::{Pose, Volume};
use self::header::first_element;
use self::instance::Instance;
use self::tiling::Tiling;
use crate::frames::FrameTable;
use crate::placement::Placement;
use crate::{Container, Format, Level, Series, Source};

pub(super) fn detect(head: &[u8]) -> bool {
    first_element(head).is_some()
}

/// A slope and an intercept for each frame, unless none states them.
fn rescales<'f>(frames: impl Iterator<Item = &'f FrameFacts> + Clone) -> Vec<[f64; 2]> {
    let stated = frames.map(|facts| facts.tones.rescale());
    if stated.clone().all(|rescale| rescale.is_none()) {
        return Vec::new();
    }
    stated.map(|rescale| rescale.unwrap_or([1.0, 0.0])).collect()
}

/// The rescales of a file whose frames may each have their own.
fn rescales_of(set: &DataSet) -> Vec<[f64; 2]> {
    rescales((0..set.per_frame.len().max(1)).map(|frame| set.facts(frame)))
}

/// The frames are the planes, in the order in which they are stored.
fn stack(instance: Arc<Instance>) -> Series {
    let (planes, (width, height)) = (instance.count(), instance.frame_size);
    let level =
        Level { width, height, downsample: 1.0, placement: Placement::Untiled, frames: instance.clone() };
    // Frames that are not evenly spaced may be stored in any order, so they form no volume.
    let volume = Pose::of_all(instance.set(), planes).map(|poses| Volume::new(&poses));
    let volume = volume.and_then(|(volume, unevenness)| unevenness.is_none().then_some(volume));
    let series = Series::new(String::new(), vec![level], planes, Vec::new(), move |source| {
        let mut metadata = instance.metadata(source, 0);
        metadata.rescales = rescales_of(instance.set());
        volume.inspect(|volume| volume.describe(instance.set(), &mut metadata));
        metadata
    });
    series.with_axes(volume.filter(Volume::has_depth).map(|_| ('Z', planes)))
}

fn slide(instance: Arc<Instance>, (width, height): (u32, u32)) -> Result<(Series, Option<Error>)> {
    let Tiling { placement, planes, damage } = Tiling::of_file(&instance, (width, height))?;
    let level = Level { width, height, downsample: 1.0, placement, frames: instance.clone() };
    let series = planes.into_series(String::new(), vec![level], move |source| {
        let mut metadata = instance.metadata(source, 0);
        metadata.rescales = rescales_of(instance.set());
        metadata
    });
    Ok((series, damage))
}

pub(super) fn open<'a>(source: Source<'a>, head: &[u8]) -> Result<Container<'a>> {
    let start = first_element(head).ok_or_else(|| error!(UnknownFormat, "not a DICOM file"))?;
    let instance = Arc::new(Instance::read(&source, start)?);
    let (series, damage) = match instance.set().total_size() {
        Some(size) => slide(instance, size)?,
        None => (stack(instance), None),
    };
    Ok(Container { format: Format::Dicom, series: vec![series], damage, source })
}
