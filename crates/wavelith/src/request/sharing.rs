//! Which of the parts that a batch needs of one frame are decoded together, as the rectangle around them.

use wavelith_container::Rect;

/// Parts that can be decoded apart share no larger rectangle than this, since it is held in memory.
const MAX_SHARED_AREA: f64 = (1 << 24) as f64;

/// What decoding a part of a frame costs beyond its own pixels.
#[derive(Clone, Copy)]
pub enum Overhead {
    /// So many more columns and rows.
    Margin([u32; 2]),
    /// As much as so many pixels, because the frame is read from its start.
    Pixels(f64),
}

fn area(rect: Rect, [across, down]: [u32; 2]) -> f64 {
    (f64::from(rect.width()) + f64::from(across)) * (f64::from(rect.height()) + f64::from(down))
}

/// Sorts some things into groups, and appends the length of each to `lengths`. Returns their cost in pixels.
///
/// The things are halved by place again and again, and two halves stay apart where that is cheaper, or
/// where they can and would have more than `most` pixels together.
pub fn group<T>(
    things: &mut [T],
    part: &impl Fn(&T) -> Rect,
    overhead: Overhead,
    most: f64,
    lengths: &mut Vec<usize>,
) -> f64 {
    let around = things.iter().map(part).reduce(Rect::union).expect("a group is not empty");
    let together = match overhead {
        Overhead::Margin(margin) => area(around, margin),
        Overhead::Pixels(pixels) => area(around, [0, 0]) + pixels,
    };
    if let Some(middle) = halve(things, part) {
        let before = lengths.len();
        let (first, second) = things.split_at_mut(middle);
        let apart =
            group(first, part, overhead, most, lengths) + group(second, part, overhead, most, lengths);
        if apart < together || matches!(overhead, Overhead::Margin(_)) && together > most.min(MAX_SHARED_AREA)
        {
            return apart;
        }
        lengths.truncate(before);
    }
    lengths.push(things.len());
    together
}

/// Sorts along the axis on which the centres lie furthest apart, and returns how many are before the middle.
/// `None` if all have one centre.
fn halve<T>(things: &mut [T], part: &impl Fn(&T) -> Rect) -> Option<usize> {
    let centre = |thing: &T, axis: usize| {
        let rect = part(thing);
        [rect.x0 + rect.x1, rect.y0 + rect.y1][axis]
    };
    let spread = |axis| {
        let centres = things.iter().map(|thing| centre(thing, axis));
        Some((centres.clone().max()? - centres.min()?, axis))
    };
    let (spread, axis) = spread(0).max(spread(1)).filter(|&(spread, _)| spread > 0)?;
    things.sort_by_key(|thing| centre(thing, axis));
    let middle = centre(&things[0], axis) + spread / 2;
    Some(things.partition_point(|thing| centre(thing, axis) <= middle))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(corners: impl IntoIterator<Item = (i64, i64)>, overhead: Overhead) -> Vec<usize> {
        let mut parts: Vec<_> = corners.into_iter().map(|(x, y)| Rect::sized(x, y, 256, 256)).collect();
        let mut lengths = Vec::new();
        group(&mut parts, &|&part| part, overhead, f64::INFINITY, &mut lengths);
        lengths
    }

    #[test]
    fn far_parts_are_decoded_apart_and_near_ones_together() {
        let margin = Overhead::Margin([192, 192]);
        assert_eq!(groups([(0, 0), (9000, 9000), (100, 50), (0, 0)], margin), [3, 1]);
        assert_eq!(groups([(0, 0), (700, 700)], margin), [1, 1]);
        let grid = |count: i64| (0..count * count).map(move |at| (at % count * 256, at / count * 256));
        assert_eq!(groups(grid(12), margin), [144]);
        let large = groups(grid(64), margin);
        assert!(large.iter().all(|&len| (64..=256).contains(&len)) && large.iter().sum::<usize>() == 4096);
    }

    #[test]
    fn a_frame_that_is_read_from_its_start_is_read_few_times() {
        let overhead = Overhead::Pixels(40e6);
        assert_eq!(groups([(0, 0), (9000, 9000)], overhead), [1, 1]);
        assert_eq!(groups((0..10).map(|at| (at * 1000, at * 7 % 10 * 1000)), overhead), [10]);
    }
}
