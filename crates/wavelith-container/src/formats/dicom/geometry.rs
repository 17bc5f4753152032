//! Where the slices of a stack lie in the patient (PS3.3 C.7.6.2), in millimetres.

use super::dataset::DataSet;
use super::elements::tag;
use crate::Metadata;
use crate::fields::length;

/// Positions are written with few digits, so this much is no distance.
pub(super) const ROUNDING: f64 = 0.01;
/// The share of their mean by which the steps of an even stack may differ.
const UNEVENNESS: f64 = 0.02;
/// The difference in direction cosines of slices that count as parallel.
const TILT: f64 = 1e-3;

type Vector = [f64; 3];

fn dot(a: Vector, b: Vector) -> f64 {
    (0..3).map(|axis| a[axis] * b[axis]).sum()
}

fn minus(a: Vector, b: Vector) -> Vector {
    [0, 1, 2].map(|axis| a[axis] - b[axis])
}

fn times(vector: Vector, factor: f64) -> Vector {
    vector.map(|part| part * factor)
}

fn norm(vector: Vector) -> f64 {
    dot(vector, vector).sqrt()
}

/// The place of one frame.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pose {
    position: Vector,
    along_row: Vector,
    down_column: Vector,
    normal: Vector,
}

impl Pose {
    /// `None` unless the frame has a position and two directions that span a plane.
    pub fn of(set: &DataSet, frame: usize) -> Option<Self> {
        let place = &set.facts(frame).place;
        let [a, b, c, d, e, f] = place.orientation?;
        let cross = [b * f - c * e, c * d - a * f, a * e - b * d];
        let normal = (0.5..2.0).contains(&norm(cross)).then(|| times(cross, 1.0 / norm(cross)))?;
        let offset = match frame {
            0 => 0.0,
            _ if frame < set.per_frame.len() => 0.0,
            _ => set.grid_offsets.get(frame)? - set.grid_offsets[0],
        };
        let position = minus(place.position?, times(normal, -offset));
        Some(Self { position, along_row: [a, b, c], down_column: [d, e, f], normal })
    }

    /// The poses of all frames, if each has one and they are parallel.
    pub fn of_all(set: &DataSet, frames: usize) -> Option<Vec<Self>> {
        let first = Self::of(set, 0)?;
        (0..frames).map(|frame| Self::of(set, frame).filter(|pose| pose.is_parallel_to(&first))).collect()
    }

    pub fn is_parallel_to(&self, other: &Self) -> bool {
        norm(minus(self.along_row, other.along_row)).max(norm(minus(self.down_column, other.down_column)))
            <= TILT
    }

    /// How far it lies along the normal of `first`.
    pub fn depth(&self, first: &Self) -> f64 {
        dot(minus(self.position, first.position), first.normal)
    }
}

/// Parallel slices in the order of their planes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Volume {
    first: Pose,
    /// The mean way from one slice to the next. A single slice has none.
    step: Option<Vector>,
}

impl Volume {
    /// Also says how the slices are uneven, if they are. `poses` is not empty.
    pub fn new(poses: &[Pose]) -> (Self, Option<String>) {
        let (first, last) = (poses[0], poses[poses.len() - 1]);
        let step = (poses.len() > 1)
            .then(|| times(minus(last.position, first.position), 1.0 / (poses.len() - 1) as f64));
        let mean = step.unwrap_or_default();
        let steps = || poses.windows(2).map(|pair| minus(pair[1].position, pair[0].position));
        let is_even = steps().all(|step| norm(minus(step, mean)) <= ROUNDING + UNEVENNESS * norm(mean));
        let warning = (!is_even).then(|| {
            let least = steps().map(norm).fold(f64::INFINITY, f64::min);
            let most = steps().map(norm).fold(0.0, f64::max);
            format!("the slices are unevenly spaced, from {least:.3} to {most:.3} mm apart; spacing and affine give the mean")
        });
        (Self { first, step }, warning)
    }

    /// Whether the slices lie one behind another.
    pub fn has_depth(&self) -> bool {
        self.step.is_some_and(|step| dot(step, self.first.normal).abs() > 0.0)
    }

    /// Adds the distance of the slices and the affine, if the size of a pixel is known.
    pub fn describe(&self, set: &DataSet, metadata: &mut Metadata) {
        let Some([width, height]) = set.pixel_size() else { return };
        let Pose { position, along_row, down_column, normal } = self.first;
        let stated = |tag| length(set.text(tag)?.trim_start_matches('-'));
        let measured = self.step.filter(|_| self.has_depth());
        let distance = measured.map(|step| dot(step, normal).abs());
        let distance = distance.or(stated(tag::SPACING_BETWEEN_SLICES)).or(stated(tag::SLICE_THICKNESS));
        metadata.spacing = Some([width, height].into_iter().chain(distance).collect());
        let step = measured.unwrap_or(times(normal, distance.unwrap_or(1.0)));
        let columns = [times(along_row, width), times(down_column, height), step, position];
        let row = |axis: usize| columns.map(|column| column[axis] + 0.0);
        metadata.affine = Some([row(0), row(1), row(2), [0.0, 0.0, 0.0, 1.0]]);
    }
}
