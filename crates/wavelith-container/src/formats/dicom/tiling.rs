//! How the frames of a whole-slide image lie on its planes (PS3.3 C.7.6.17.3).

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wavelith_core::{Error, Result, ensure, error, memory};

use super::check_frame_count;
use super::dataset::{DataSet, FrameFacts, tag};
use crate::Rect;
use crate::placement::{Placement, Tile};

pub(super) struct Tiling {
    pub placement: Placement,
    pub planes: usize,
    pub plane_names: Vec<String>,
    pub damage: Option<Error>,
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
    fn new(placement: Placement, planes: usize) -> Self {
        Self { placement, planes, plane_names: Vec::new(), damage: None }
    }

    /// Each frame is a plane.
    pub fn stack(frames: usize) -> Self {
        Self::new(Placement::Untiled, frames)
    }

    /// Frames in a fixed order: rows of tiles, then focal planes, optical paths and segments.
    /// Those that were `found` beyond the `stated` ones add whole planes only.
    pub fn full(
        set: &DataSet,
        stated: usize,
        found: usize,
        tile: (u32, u32),
        total: (u32, u32),
    ) -> Result<Self> {
        let across = total.0.div_ceil(tile.0) as usize;
        let per_plane = across.saturating_mul(total.1.div_ceil(tile.1) as usize);
        let first = set.unsigned(tag::CONCATENATION_FRAME_OFFSET).unwrap_or(0) as usize;
        check_frame_count(first.saturating_add(stated))?;
        if first == 0 {
            let planes = stated.div_ceil(per_plane).max(found / per_plane);
            return Ok(Self::new(Placement::Grid(tile.0, tile.1), planes));
        }
        let place = |frame| {
            let (plane, index) = ((first + frame) / per_plane, (first + frame) % per_plane);
            let (x, y) = ((index % across) as u32 * tile.0, (index / across) as u32 * tile.1);
            Tile { frame, plane, area: Rect::sized(x.into(), y.into(), tile.0, tile.1), height_in_pile: 0 }
        };
        let mut tiles = Vec::new();
        memory::reserve(&mut tiles, stated)?;
        tiles.extend((0..stated).map(place));
        let damage = error!(Truncated, "the file is part of a concatenation: other tiles are in other files");
        let planes = (first + stated).div_ceil(per_plane);
        Ok(Self { damage: Some(damage), ..Self::new(Placement::scattered(tiles), planes) })
    }

    /// Frames that each state their position.
    pub fn sparse(set: &DataSet, stated: usize, found: usize, tile: (u32, u32)) -> Result<Self> {
        let listed = set.per_frame.len();
        ensure!(
            (stated..=found).contains(&listed),
            Corrupt,
            "{listed} of the {found} frames have a position"
        );
        let path_order: HashMap<&str, usize> =
            set.optical_paths.iter().enumerate().rev().map(|(at, path)| (&**path, at)).collect();
        let default_path = set.optical_paths.first().map_or("1", |path| path);
        let mut channels = BTreeMap::<Channel, Vec<Position>>::new();
        for (frame, facts) in set.per_frame.iter().enumerate() {
            let path = facts.optical_path.as_deref().unwrap_or(default_path);
            let listed_at = path_order.get(path).copied().unwrap_or(usize::MAX);
            let channel = Channel { segment: facts.segment, listed_at, path_len: path.len(), path };
            channels.entry(channel).or_default().push(Position::of(frame, facts)?);
        }

        let stated_planes = set.unsigned(tag::FOCAL_PLANES).map(|count| count as usize);
        let mut tiles = Vec::new();
        memory::reserve(&mut tiles, listed)?;
        let mut plane_names = Vec::new();
        for (channel, positions) in channels {
            let segment = channel.segment.map(|number| format!("segment={number} ")).unwrap_or_default();
            for (z, positions) in focal_planes(positions, stated_planes) {
                let plane = plane_names.len();
                tiles.extend(positions.into_iter().map(|Position { frame, corner: (x, y), .. }| Tile {
                    frame,
                    plane,
                    area: Rect::sized(x, y, tile.0, tile.1),
                    height_in_pile: 0,
                }));
                plane_names.push(format!("{segment}path={} Z={z}", channel.path));
            }
        }
        let planes = plane_names.len();
        Ok(Self { plane_names, ..Self::new(Placement::scattered(tiles), planes) })
    }
}
