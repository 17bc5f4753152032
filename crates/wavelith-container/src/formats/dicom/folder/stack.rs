//! The files of a series that are no slide, as stacks of slices.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use wavelith_core::Result;

use super::super::elements::tag;
use super::super::geometry::{Pose, ROUNDING, Volume};
use super::super::instance::check_frame_count;
use super::super::rescales;
use super::{Joined, Member, Run};
use crate::frames::FrameTable;
use crate::placement::Placement;
use crate::{Level, Series};

const HASHED_CHUNK_LEN: u64 = 1 << 20;

/// One frame of one file.
#[derive(Clone)]
struct Slice {
    member: Arc<Member>,
    frame: usize,
    /// Either all slices of a stack have one, or none.
    pose: Option<Pose>,
}

/// Leaves out files that are copies of others. Some writers give all slices one UID, so the bytes decide.
fn without_copies(members: Vec<Arc<Member>>) -> Result<Vec<Arc<Member>>> {
    let identity = |member: &Member| {
        let (set, len) = (member.set(), member.source.byte_len());
        let position = set.shared.place.position.map(|position| position.map(f64::to_bits));
        (set.text(tag::INSTANCE_UID).map(str::to_owned), set.integer(tag::INSTANCE_NUMBER), position, len)
    };
    let mut counts = HashMap::<_, usize>::new();
    members.iter().for_each(|member| *counts.entry(identity(member)).or_default() += 1);
    let mut seen = HashSet::new();
    let mut kept = Vec::new();
    for member in members {
        if counts[&identity(&member)] > 1 {
            let mut hasher = DefaultHasher::new();
            for offset in (0..member.source.byte_len()).step_by(HASHED_CHUNK_LEN as usize) {
                hasher.write(&member.source.read_up_to(offset, HASHED_CHUNK_LEN)?);
            }
            if !seen.insert(hasher.finish()) {
                continue;
            }
        }
        kept.push(member);
    }
    Ok(kept)
}

/// Sorts files into stacks, whose slices have one size, pixel type and orientation.
fn group(members: &[Arc<Member>]) -> Result<Vec<Vec<Slice>>> {
    let mut kinds = BTreeMap::<_, Vec<Vec<Slice>>>::new();
    for (index, member) in members.iter().enumerate() {
        let (set, frames) = (member.set(), member.instance.count());
        // A segmentation's frames are in the order of their segments.
        let poses = Pose::of_all(set, frames).filter(|_| set.facts(0).segment.is_none());
        let first = poses.as_ref().map(|poses| poses[0]);
        // Frames that have no place, as those of a film, join only their own concatenation.
        let whole = set.text(tag::CONCATENATION_UID).ok_or(index);
        let whole = (first.is_none() && (frames > 1 || whole.is_ok())).then_some(whole);
        let stacks = kinds.entry((whole, first.is_none(), member.instance.frame_size, member.pixel_kind()));
        let stacks = stacks.or_default();
        let fits = |stack: &Vec<Slice>| stack[0].pose.zip(first).is_none_or(|(a, b)| a.is_parallel_to(&b));
        let at = stacks.iter().position(fits).unwrap_or(stacks.len());
        stacks.resize_with(stacks.len().max(at + 1), Vec::new);
        check_frame_count(stacks[at].len() + frames)?;
        wavelith_core::memory::reserve(&mut stacks[at], frames)?;
        let slice =
            |frame| Slice { member: member.clone(), frame, pose: poses.as_ref().map(|poses| poses[frame]) };
        stacks[at].extend((0..frames).map(slice));
    }
    Ok(kinds.into_values().flatten().collect())
}

/// Sorts slices along their normal, and returns how many volumes they are.
///
/// If every position occurs equally often, each volume comes whole, in the order that the slices had.
fn sort_along_normal(slices: &mut Vec<Slice>, first: &Pose) -> usize {
    let depth = |slice: &Slice| slice.pose.map_or(0.0, |pose| pose.depth(first));
    let mut order: Vec<_> = slices.iter().map(depth).zip(0..).collect();
    order.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut positions: Vec<_> = order.chunk_by_mut(|a, b| b.0 - a.0 < ROUNDING / 10.0).collect();
    positions.iter_mut().for_each(|repeats| repeats.sort_by_key(|&(_, index)| index));
    let volumes = positions[0].len();
    let slice = |&(_, index): &(f64, usize)| slices[index].clone();
    if positions.iter().any(|repeats| repeats.len() != volumes) {
        *slices = order.iter().map(slice).collect();
        return 1;
    }
    let volume = |time: usize| positions.iter().map(move |repeats| &repeats[time]);
    *slices = (0..volumes).flat_map(volume).map(slice).collect();
    volumes
}

fn series(mut slices: Vec<Slice>) -> Series {
    let planes = slices.len();
    let mut warnings = Vec::new();
    let mut axes = Vec::new();
    let volume = slices[0].pose.map(|first| {
        let volumes = sort_along_normal(&mut slices, &first);
        axes.extend([('T', volumes), ('Z', planes / volumes)]);
        let poses: Vec<_> = slices[..planes / volumes].iter().filter_map(|slice| slice.pose).collect();
        let (volume, unevenness) = Volume::new(&poses);
        warnings.extend(unevenness);
        volume
    });
    let Slice { member: first, frame: first_frame, .. } = slices[0].clone();
    let has_other_pixels = |slice: &Slice| {
        let sizes = slice.member.set().pixel_size().zip(first.set().pixel_size());
        sizes.is_some_and(|(own, first)| (0..2).any(|side| (own[side] / first[side] - 1.0).abs() > 1e-3))
    };
    if slices.iter().any(has_other_pixels) {
        warnings
            .push("the slices differ in their pixel spacing; spacing and affine give the first".to_owned());
    }
    let rescales = rescales(slices.iter().map(|slice| slice.member.set().facts(slice.frame)));
    let run = |(start, Slice { member, frame, .. })| Run { start, member, frames: frame..frame + 1 };
    let frames = Arc::new(Joined(slices.into_iter().enumerate().map(run).collect()));
    let (width, height) = first.instance.frame_size;
    let level = Level { width, height, downsample: 1.0, placement: Placement::Untiled, frames };
    let mut series = Series::new(first.series_name(), vec![level], planes, Vec::new(), move |_| {
        let mut metadata = first.metadata(first_frame);
        metadata.rescales.clone_from(&rescales);
        volume.inspect(|volume| volume.describe(first.set(), &mut metadata));
        metadata
    });
    series.warnings = warnings;
    series.with_axes(axes)
}

/// The stacks of one series, the largest first.
pub(super) fn assemble(members: Vec<Arc<Member>>) -> Result<Vec<Series>> {
    let mut members = without_copies(members)?;
    members.sort_by_cached_key(|member| {
        let set = member.set();
        let numbers =
            [tag::TEMPORAL_POSITION, tag::ECHO_NUMBER, tag::INSTANCE_NUMBER].map(|tag| set.integer(tag));
        (numbers, set.text(tag::CONCATENATION_UID).map(str::to_owned), set.first_frame())
    });
    let mut stacks = group(&members)?;
    stacks.sort_by_key(|stack| std::cmp::Reverse(stack.len()));
    Ok(stacks.into_iter().map(series).collect())
}
