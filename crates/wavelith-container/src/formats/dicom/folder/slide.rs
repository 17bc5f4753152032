//! The tiled files of a series, as a pyramid and the images that accompany it (PS3.3 A.32.8).

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use wavelith_core::coding::SampleLayout;
use wavelith_core::{Error, Result, ensure};

use super::super::elements::tag;
use super::super::instance::check_frame_count;
use super::super::tiling::{Planes, Tiling, tiles_in};
use super::{Joined, Member, Run};
use crate::frames::{FrameTable, Located};
use crate::model::MAX_LEVELS;
use crate::placement::Placement;
use crate::{Level, Series, Source};

#[derive(Default)]
pub(super) struct Slides {
    pub pyramids: Vec<Series>,
    pub associated: Vec<Series>,
}

/// One instance: a file, or the parts of a concatenation in order.
type Parts = Vec<Arc<Member>>;

/// The name of an image that is no level, by the third value of its Image Type.
fn associated_name(member: &Member) -> Option<&'static str> {
    match member.set().text(tag::IMAGE_TYPE)?.split('\\').nth(2)?.trim() {
        "LABEL" => Some("label"),
        "OVERVIEW" | "LOCALIZER" => Some("macro"),
        "THUMBNAIL" => Some("thumbnail"),
        _ => None,
    }
}

/// Joins the parts of concatenations, and leaves out copies. The instances are in the order of their planes.
fn instances(members: &[Arc<Member>]) -> Vec<Parts> {
    let mut instances = BTreeMap::<_, Parts>::new();
    for member in members {
        let set = member.set();
        let path = set.optical_paths.first().map_or("", |path| path);
        let z = set.shared.z.map_or(0, |microns| (microns * 1e3).round() as i64);
        let uid = set.text(tag::CONCATENATION_UID).or(set.text(tag::INSTANCE_UID));
        // With the length first, numbers sort by their value.
        instances.entry((path.len(), path, z, uid)).or_default().push(member.clone());
    }
    for parts in instances.values_mut() {
        parts.sort_by_key(|part| part.set().first_frame());
        parts.dedup_by_key(|part| part.set().first_frame());
    }
    instances.into_values().collect()
}

fn check_complete(parts: &Parts) -> Result<()> {
    let mut next = 0;
    let is_unbroken = parts.iter().all(|part| {
        let start = part.set().first_frame();
        std::mem::replace(&mut next, start + part.instance.stated_frames) == start
    });
    let stated = parts[0].set().unsigned(tag::CONCATENATION_PARTS).unwrap_or(0) as usize;
    let name = &parts[0].name;
    ensure!(is_unbroken && parts.len() >= stated, Truncated, "the concatenation of {name} lacks a part");
    Ok(())
}

/// The one tile of each plane of a level whose files do not fit together. Other levels keep their numbers.
#[derive(Debug)]
struct Unfit {
    error: Error,
    planes: usize,
    stated: Option<SampleLayout>,
}

impl FrameTable for Unfit {
    fn count(&self) -> usize {
        self.planes
    }

    fn noun(&self) -> &'static str {
        "plane"
    }

    fn locate(&self, _: &Source, _: usize) -> Result<Option<Located>> {
        Err(self.error.clone())
    }

    fn stated(&self) -> Option<SampleLayout> {
        self.stated
    }
}

/// Puts files of one size together. Where there are several instances, each adds its planes.
fn level(
    members: &[Arc<Member>],
    (width, height): (u32, u32),
    faults: &mut Vec<Error>,
) -> Result<(Level, Planes)> {
    let instances = instances(members);
    let first = &instances[0][0];
    let (tile, is_sparse) = (first.instance.frame_size, first.set().is_sparse());
    let per_plane = tiles_in((width, height), tile);
    let mut runs = Vec::new();
    let mut planes = Vec::new();
    let mut start = 0usize;
    for parts in &instances {
        let mut end = start;
        for part in parts {
            let is_alike = (part.instance.frame_size, part.set().is_sparse()) == (tile, is_sparse);
            ensure!(is_alike, Unsupported, "{} is tiled in another way than its level", part.name);
            let own_start = start.saturating_add(part.set().first_frame());
            ensure!(
                own_start >= end,
                Corrupt,
                "{} overlaps the part before it in its concatenation",
                part.name
            );
            let frames = if parts.len() == 1 { part.instance.count() } else { part.instance.stated_frames };
            end = own_start.saturating_add(frames);
            check_frame_count(end)?;
            runs.push(Run { start: own_start, member: part.clone(), frames: 0..frames });
        }
        if is_sparse {
            // Tiles that are missing could not be told from those that are absent on purpose.
            check_complete(parts)?;
            start = end;
        } else {
            faults.extend(check_complete(parts).err());
            let last = &parts[parts.len() - 1];
            let stated = last.set().first_frame() + last.instance.stated_frames;
            let count = stated.div_ceil(per_plane).max((end - start) / per_plane);
            planes.push((parts[0].set(), count));
            start = start.saturating_add(count.saturating_mul(per_plane));
        }
    }
    let (placement, planes) = if is_sparse {
        let files: Vec<_> = runs.iter().map(|run| (&run.member.instance, run.start)).collect();
        let Tiling { placement, planes, .. } = Tiling::sparse(&files)?;
        (placement, planes)
    } else {
        (Placement::Grid(tile.0, tile.1), Planes::in_order(&planes))
    };
    let level = Level { width, height, downsample: 1.0, placement, frames: Arc::new(Joined(runs)) };
    Ok((level, planes))
}

/// The levels of one picture. `members` is not empty.
fn pyramid(name: String, members: Vec<Arc<Member>>, faults: &mut Vec<Error>) -> Result<Series> {
    let mut by_size = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        by_size.entry(Reverse(member.set().total_size().unwrap_or_default())).or_default().push(member);
    }
    ensure!(by_size.len() <= MAX_LEVELS, LimitExceeded, "a slide of the folder has over {MAX_LEVELS} levels");
    let (&Reverse(full), largest) = by_size.first_key_value().expect("there are members");
    let first = largest[0].clone();
    let mut planes = Planes::single();
    let mut levels = Vec::new();
    for (&Reverse(size @ (width, height)), members) in &by_size {
        let fitted = level(members, size, faults).and_then(|(level, own)| {
            let fits = own.can_stand_for(&planes);
            ensure!(fits, Corrupt, "the level of {} lacks planes that level 0 has", members[0].name);
            if size == full {
                planes = own;
            }
            Ok(level)
        });
        let level = fitted.unwrap_or_else(|error| {
            faults.push(error.clone());
            let frames = Arc::new(Unfit { error, planes: planes.count, stated: first.instance.stated() });
            Level { width, height, downsample: 1.0, placement: Placement::Grid(width, height), frames }
        });
        let ratio = |full: u32, own: u32| f64::from(full) / f64::from(own);
        levels.push(Level { downsample: ratio(full.0, width).midpoint(ratio(full.1, height)), ..level });
    }
    Ok(planes.into_series(name, levels, move |_| first.metadata(0)))
}

/// What keeps a level from being whole is added to `faults`.
pub(super) fn assemble(members: Vec<Arc<Member>>, faults: &mut Vec<Error>) -> Result<Slides> {
    let mut pictures = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        pictures.entry((associated_name(&member), member.pixel_kind())).or_default().push(member);
    }
    let mut slides = Slides::default();
    for ((name, _), members) in pictures {
        match name {
            Some(name) => slides.associated.push(pyramid(name.to_owned(), members, faults)?),
            None => slides.pyramids.push(pyramid(members[0].series_name(), members, faults)?),
        }
    }
    slides.pyramids.sort_by_key(|pyramid| Reverse(pyramid.levels[0].width));
    Ok(slides)
}
