//! How the frames of a whole-slide image lie on its planes (PS3.3 C.7.6.17.3).

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wavelith_core::{Error, Result, ensure, error, memory};

use super::dataset::{DataSet, FrameFacts};
use super::elements::tag;
use super::instance::{Instance, check_frame_count};
use crate::frames::FrameTable;
use crate::placement::{Placement, Tile};
use crate::{Level, Metadata, Rect, Series, Source};

pub(super) struct Tiling {
    pub placement: Placement,
    pub planes: Planes,
    pub damage: Option<Error>,
}

/// What the planes of a slide are.
#[derive(Default)]
pub(super) struct Planes {
    pub count: usize,
    /// Empty where planes only have numbers.
    names: Vec<String>,
    /// The optical paths, if each has as many planes, one after another. Else empty.
    channels: Vec<String>,
    is_sparse: bool,
}

impl Planes {
    pub fn single() -> Self {
        Self { count: 1, ..Self::default() }
    }

    /// The planes of `TILED_FULL` instances that follow each other, given with how many each has.
    pub fn in_order(instances: &[(&DataSet, usize)]) -> Self {
        let mut paths = Vec::<(&str, usize)>::new();
        let mut is_regular = true;
        for &(set, count) in instances {
            let depth = set.unsigned(tag::FOCAL_PLANES).unwrap_or(1) as usize;
            is_regular &= depth.saturating_mul(set.optical_paths.len()) == count;
            for path in &set.optical_paths {
                match paths.last_mut() {
                    Some((last, planes)) if *last == &**path => *planes += depth,
                    _ => paths.push((path, depth)),
                }
            }
        }
        is_regular &= paths.windows(2).all(|pair| pair[0].1 == pair[1].1);
        let channels = paths.iter().filter(|_| is_regular).map(|&(path, _)| path.to_owned()).collect();
        Self { count: instances.iter().map(|&(_, count)| count).sum(), channels, ..Self::default() }
    }

    /// Whether a level with these planes fits under one with `full`. Scanners may reduce only one focal
    /// plane, and asking such a level for another one fails if its tiles have a fixed order.
    pub fn can_stand_for(&self, full: &Self) -> bool {
        self.count >= full.count || (full.channels.len() == 1 && !self.is_sparse)
    }

    pub fn into_series(
        self,
        name: String,
        levels: Vec<Level>,
        describe: impl Fn(&Source) -> Metadata + Send + Sync + 'static,
    ) -> Series {
        let Self { count, names, channels, .. } = self;
        let axes = count.checked_div(channels.len()).map(|depth| [('C', channels.len()), ('Z', depth)]);
        let channel_names = if channels.len() > 1 { channels } else { Vec::new() };
        let describe =
            move |source: &Source| Metadata { channel_names: channel_names.clone(), ..describe(source) };
        Series::new(name, levels, count, names, describe).with_axes(axes.into_iter().flatten())
    }
}

/// How many tiles fill a plane.
pub(super) fn tiles_in(total: (u32, u32), tile: (u32, u32)) -> usize {
    (total.0.div_ceil(tile.0) as usize).saturating_mul(total.1.div_ceil(tile.1) as usize)
}

/// The frames of one segment and optical path. Channels sort as they do in `TILED_FULL`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Channel<'s> {
    segment: Option<u16>,
    /// The place in the Optical Path Sequence. Paths that it lacks come last.
    listed_at: usize,
    /// With the length first, numbers sort by their value.
    path_len: usize,
    path: &'s str,
}

/// A frame's top left corner and its Z in nanometres.
struct Position {
    frame: usize,
    corner: (i64, i64),
    z: i64,
}

impl Position {
    fn of(frame: usize, facts: &FrameFacts) -> Result<Self> {
        let corner = facts.column.zip(facts.row);
        let (column, row) = corner.ok_or_else(|| error!(Corrupt, "frame {frame} has no position"))?;
        let z = facts.z.map_or(0, |microns| (microns * 1e3).round() as i64);
        Ok(Self { frame, corner: (i64::from(column) - 1, i64::from(row) - 1), z })
    }
}

/// Sorts one channel's frames into focal planes, each with its Z in micrometres or else its number.
///
/// Z may follow the surface of the tissue. Then it has more values than there are planes, and only the
/// order of the frames at one corner counts.
fn focal_planes(positions: Vec<Position>, stated: Option<usize>) -> Vec<(f64, Vec<Position>)> {
    let mut stacks = HashMap::<_, Vec<i64>>::new();
    for position in &positions {
        stacks.entry(position.corner).or_default().push(position.z);
    }
    for stack in stacks.values_mut() {
        stack.sort_unstable();
        stack.dedup();
    }
    let depth = stacks.values().map(Vec::len).max().unwrap_or(0);
    let values = positions.iter().map(|position| position.z).collect::<BTreeSet<_>>().len();
    // Where a stack lacks a frame, the order does not tell which.
    let is_complete = stacks.values().all(|stack| stack.len() == depth);
    let by_order = stated == Some(1) || (is_complete && values > depth.max(stated.unwrap_or(0)));

    let mut planes = BTreeMap::<i64, Vec<Position>>::new();
    for position in positions {
        let order = || stacks[&position.corner].partition_point(|&z| z < position.z) as i64;
        let plane = if by_order { order() * 1000 } else { position.z };
        planes.entry(plane).or_default().push(position);
    }
    planes.into_iter().map(|(plane, positions)| (plane as f64 / 1e3, positions)).collect()
}

impl Tiling {
    /// The tiles of one file, on a picture of the size `total`.
    pub fn of_file(instance: &Instance, total: (u32, u32)) -> Result<Self> {
        if instance.set().is_sparse() { Self::sparse(&[(instance, 0)]) } else { Self::full(instance, total) }
    }

    /// Frames in a fixed order: rows of tiles, then focal planes, optical paths and segments.
    /// Those that were found beyond the stated ones add whole planes only.
    fn full(instance: &Instance, total: (u32, u32)) -> Result<Self> {
        let (set, stated, tile) = (instance.set(), instance.stated_frames, instance.frame_size);
        let (across, per_plane) = (total.0.div_ceil(tile.0) as usize, tiles_in(total, tile));
        let first = set.first_frame();
        check_frame_count(first.saturating_add(stated))?;
        if first == 0 {
            let planes =
                Planes::in_order(&[(set, stated.div_ceil(per_plane).max(instance.count() / per_plane))]);
            return Ok(Self { placement: Placement::Grid(tile.0, tile.1), planes, damage: None });
        }
        let place = |frame| {
            let (plane, index) = ((first + frame) / per_plane, (first + frame) % per_plane);
            let (x, y) = ((index % across) as u32 * tile.0, (index / across) as u32 * tile.1);
            Tile { frame, plane, area: Rect::sized(x.into(), y.into(), tile.0, tile.1), height_in_pile: 0 }
        };
        let mut tiles = Vec::new();
        memory::reserve(&mut tiles, stated)?;
        tiles.extend((0..stated).map(place));
        let damage =
            error!(Truncated, "the file is part of a concatenation: open its folder for the other tiles");
        let planes = Planes::in_order(&[(set, (first + stated).div_ceil(per_plane))]);
        Ok(Self { placement: Placement::scattered(tiles), planes, damage: Some(damage) })
    }

    /// Frames that each state their position. Each file comes with the number that its first frame has.
    pub fn sparse(files: &[(&Instance, usize)]) -> Result<Self> {
        let mut path_order = HashMap::<&str, usize>::new();
        for (at, path) in files.iter().flat_map(|(instance, _)| &instance.set().optical_paths).enumerate() {
            path_order.entry(path).or_insert(at);
        }
        let mut channels = BTreeMap::<Channel, Vec<Position>>::new();
        for &(instance, start) in files {
            let set = instance.set();
            let (listed, found) = (set.per_frame.len(), instance.count());
            let are_placed = (instance.stated_frames..=found).contains(&listed);
            ensure!(are_placed, Corrupt, "{listed} of the {found} frames have a position");
            let default_path = set.optical_paths.first().map_or("1", |path| path);
            for (frame, facts) in (start..).zip(&set.per_frame) {
                let path = facts.optical_path.as_deref().unwrap_or(default_path);
                let listed_at = path_order.get(path).copied().unwrap_or(usize::MAX);
                let channel = Channel { segment: facts.segment, listed_at, path_len: path.len(), path };
                channels.entry(channel).or_default().push(Position::of(frame, facts)?);
            }
        }

        let (first, _) = files[0];
        let (width, height) = first.frame_size;
        let stated_planes = first.set().unsigned(tag::FOCAL_PLANES).map(|count| count as usize);
        let mut tiles = Vec::new();
        memory::reserve(&mut tiles, channels.values().map(Vec::len).sum())?;
        let mut planes = Planes { is_sparse: true, ..Planes::default() };
        // The number of focal planes of each channel, and 0 for a segment.
        let mut depths = BTreeSet::new();
        for (channel, positions) in channels {
            let segment = channel.segment.map(|number| format!("segment={number} ")).unwrap_or_default();
            let focal_planes = focal_planes(positions, stated_planes);
            depths.insert(if channel.segment.is_some() { 0 } else { focal_planes.len() });
            planes.channels.push(channel.path.to_owned());
            for (z, positions) in focal_planes {
                let plane = planes.names.len();
                tiles.extend(positions.into_iter().map(|Position { frame, corner: (x, y), .. }| Tile {
                    frame,
                    plane,
                    area: Rect::sized(x, y, width, height),
                    height_in_pile: 0,
                }));
                planes.names.push(format!("{segment}path={} Z={z}", channel.path));
            }
        }
        if depths.len() > 1 || depths.contains(&0) {
            planes.channels.clear();
        }
        planes.count = planes.names.len();
        Ok(Self { placement: Placement::scattered(tiles), planes, damage: None })
    }
}
