//! Zeiss CZI: subblocks that lie anywhere, grouped into scenes, planes and pyramid levels.

mod notes;
mod segments;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wavelith_core::{Result, ensure};

use self::notes::Notes;
use self::segments::{Directory, FILE_ID, Subblock};
use crate::model::MAX_LEVELS;
use crate::placement::{Placement, Tile};
use crate::source::read_once;
use crate::{Container, Format, Level, Rect, Series, Source};

const MAX_SCENES: usize = 1 << 17;

pub(super) fn detect(head: &[u8]) -> bool {
    head.starts_with(FILE_ID)
}

/// The full and the stored length of a subblock's longer side, whose ratio is the more exact.
fn longer_side(subblock: &Subblock) -> (f64, f64) {
    let (stored, full) =
        (subblock.stored.0, subblock.area.width()).max((subblock.stored.1, subblock.area.height()));
    (full.into(), stored.into())
}

/// The power of `step` nearest to a subblock's downsampling, and by how many stored pixels it is off.
fn nearest_power(subblock: &Subblock, step: f64) -> (f64, f64) {
    let (full, stored) = longer_side(subblock);
    let power = step.powi((full / stored).log(step).round().max(0.0) as i32);
    (power, (full / power - stored).abs())
}

/// A subblock's downsampling. Stored sizes are rounded, so small subblocks only hint at it.
fn downsample(subblock: &Subblock, step: f64) -> u32 {
    let ((power, miss), (full, stored)) = (nearest_power(subblock, step), longer_side(subblock));
    (if miss <= 2.0 + stored / 50.0 { power } else { (full / stored).round() } as u32).max(1)
}

/// The series of these subblocks, which share a scene and a pixel type.
fn series(directory: &Arc<Directory>, name: String, members: &[usize]) -> Result<Series> {
    let subblocks = || members.iter().map(|&index| &directory.subblocks[index]);
    let mut planes: Vec<&[(u8, i32)]> = subblocks().map(|subblock| &subblock.plane[..]).collect();
    planes.sort_unstable();
    planes.dedup();

    // Each level of a pyramid is a half or a third of the one before.
    let misfit = |step| subblocks().map(|subblock| nearest_power(subblock, step).1).sum::<f64>();
    let step = if misfit(3.0) < misfit(2.0) { 3.0 } else { 2.0 };
    let mut by_downsample = BTreeMap::<u32, Vec<usize>>::new();
    for (&index, subblock) in members.iter().zip(subblocks()) {
        by_downsample.entry(downsample(subblock, step)).or_default().push(index);
    }

    ensure!(by_downsample.len() <= MAX_LEVELS, LimitExceeded, "a CZI scene has over {MAX_LEVELS} levels");
    let mut levels = Vec::new();
    let mut finest: Option<(u32, Rect)> = None;
    for (factor, members) in by_downsample {
        let (first_factor, bounds) = *finest.get_or_insert_with(|| {
            let areas = members.iter().map(|&index| directory.subblocks[index].area);
            (factor, areas.fold(directory.subblocks[members[0]].area, Rect::union))
        });
        let fits = (bounds.x1 - bounds.x0).max(bounds.y1 - bounds.y0) <= u32::MAX.into();
        ensure!(fits, LimitExceeded, "a CZI scene is over {} pixels across", u32::MAX);
        let place = |frame: usize| {
            let subblock = &directory.subblocks[frame];
            let (at, (width, height)) = (subblock.area.relative_to(bounds), subblock.stored);
            let (x, y) = (at.x0.div_euclid(factor.into()), at.y0.div_euclid(factor.into()));
            let plane = planes.partition_point(|&other| other < &subblock.plane[..]);
            Tile {
                frame,
                plane,
                area: Rect::sized(x, y, width, height),
                height_in_pile: subblock.mosaic_index,
            }
        };
        levels.push(Level {
            width: (bounds.width() / factor).max(1),
            height: (bounds.height() / factor).max(1),
            downsample: f64::from(factor) / f64::from(first_factor),
            placement: Placement::scattered(members.into_iter().map(place).collect()),
            frames: directory.clone(),
        });
    }
    let coordinate = |&(letter, index): &(u8, i32)| format!("{}={index}", letter.escape_ascii());
    let plane_name = |plane: &&[(u8, i32)]| plane.iter().map(coordinate).collect::<Vec<_>>().join(" ");
    let plane_names = planes.iter().map(plane_name).collect();
    let mut indices = BTreeMap::<u8, BTreeSet<i32>>::new();
    for &(letter, index) in planes.iter().copied().flatten() {
        indices.entry(letter).or_default().insert(index);
    }
    let is_grid = planes.iter().all(|plane| plane.iter().map(|(letter, _)| letter).eq(indices.keys()));
    let axes = indices.iter().filter(|_| is_grid).map(|(&letter, indices)| (letter.into(), indices.len()));
    let channels = indices.get(&b'C').map_or(vec![0], |indices| indices.iter().copied().collect());
    let directory = directory.clone();
    let describe = move |source: &Source| {
        let read = || directory.xml(source).and_then(|text| Notes::read(&text)).unwrap_or_default();
        read_once(&directory.notes, read).map(|notes| notes.metadata(&channels)).unwrap_or_default()
    };
    Ok(Series::new(name, levels, planes.len(), plane_names, describe).with_axes(axes))
}

pub(super) fn open<'a>(source: Source<'a>, _: &[u8]) -> Result<Container<'a>> {
    let directory = Arc::new(Directory::read(&source)?);
    let subblocks = &directory.subblocks;
    ensure!(!subblocks.is_empty(), Corrupt, "the CZI file has no subblocks");
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (index, subblock) in subblocks.iter().enumerate() {
        groups.entry((subblock.scene, subblock.pixel_type)).or_default().push(index);
    }
    ensure!(groups.len() <= MAX_SCENES, LimitExceeded, "the CZI file has over {MAX_SCENES} scenes");
    let name = |scene: Option<i32>| scene.map(|scene| format!("scene {scene}")).unwrap_or_default();
    let series = groups.iter().map(|(&(scene, _), members)| series(&directory, name(scene), members));
    let series = series.collect::<Result<_>>()?;
    Ok(Container { format: Format::Czi, series, damage: None, source })
}
