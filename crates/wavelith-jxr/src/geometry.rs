//! Rectangles and orientations.

use std::ops::Range;

/// Pixels on a side of a macroblock.
pub const MACROBLOCK: usize = 16;

/// Columns, then rows.
pub type Rect = [Range<usize>; 2];

/// What two ranges share. It is empty, and never reversed, if they do not meet.
pub fn intersect(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

/// How the stored picture becomes the shown one: first the flips, then the transposition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orientation {
    /// Whether the stored columns, and the stored rows, run backwards.
    pub flip: [bool; 2],
    /// Whether stored rows become columns.
    pub transpose: bool,
}

impl Orientation {
    /// Reads SPATIAL_XFRM_SUBORDINATE or its twin in the file. Reserved values mean no change.
    pub(crate) fn from_code(code: u32) -> Self {
        let (vertical, horizontal) = (code & 1 != 0, code & 2 != 0);
        match code {
            0..4 => Self { flip: [horizontal, vertical], transpose: false },
            // A quarter turn clockwise, and then the flips.
            4..8 => Self { flip: [vertical, !horizontal], transpose: true },
            _ => Self::default(),
        }
    }

    /// Turns a pair of values for the stored axes into one for the shown axes, or back.
    pub fn swap<T>(self, [x, y]: [T; 2]) -> [T; 2] {
        if self.transpose { [y, x] } else { [x, y] }
    }

    /// Applies the flip of a stored axis, which is `len` long, to a range of it.
    pub(crate) fn flipped(self, axis: usize, range: Range<usize>, len: usize) -> Range<usize> {
        if self.flip[axis] { len - range.end..len - range.start } else { range }
    }
}
