//! Where frames lie on a plane, and which parts of which frames make up a window.

use wavelith_core::{Result, ensure, memory};

/// The most pieces in one request.
const MAX_PIECES: usize = 1 << 20;
/// The most times that overlapping tiles are tested against parts of one request.
const MAX_OVERLAP_TESTS: usize = 1 << 26;
/// A window with more overlapping tiles than this is halved first, which keeps the work near linear.
const FEW_TILES: usize = 32;

/// The pixels `x0..x1` by `y0..y1`, which may lie outside a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are described above")]
pub struct Rect {
    pub x0: i64,
    pub y0: i64,
    pub x1: i64,
    pub y1: i64,
}

impl Rect {
    /// `width` x `height` pixels from `(x, y)`.
    pub fn sized(x: i64, y: i64, width: u32, height: u32) -> Self {
        Self { x0: x, y0: y, x1: x + i64::from(width), y1: y + i64::from(height) }
    }

    /// Columns.
    pub fn width(self) -> u32 {
        (self.x1 - self.x0).clamp(0, u32::MAX.into()) as u32
    }

    /// Rows.
    pub fn height(self) -> u32 {
        (self.y1 - self.y0).clamp(0, u32::MAX.into()) as u32
    }

    /// Whether it has no pixels.
    pub fn is_empty(self) -> bool {
        self.x1 <= self.x0 || self.y1 <= self.y0
    }

    /// The same area after `reduce` halvings, with every edge rounded up as in T.800 B.5.
    #[must_use]
    pub fn reduced(self, reduce: u8) -> Self {
        let edge = |at: i64| -(-at >> reduce.min(62));
        Self { x0: edge(self.x0), y0: edge(self.y0), x1: edge(self.x1), y1: edge(self.y1) }
    }

    /// The smallest rectangle that holds both.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        let (x0, y0) = (self.x0.min(other.x0), self.y0.min(other.y0));
        Self { x0, y0, x1: self.x1.max(other.x1), y1: self.y1.max(other.y1) }
    }

    /// The same area, counted from the corner of `other`.
    #[must_use]
    pub fn relative_to(self, other: Self) -> Self {
        Self::sized(self.x0 - other.x0, self.y0 - other.y0, self.width(), self.height())
    }

    fn intersection(self, other: Self) -> Option<Self> {
        let (x0, y0) = (self.x0.max(other.x0), self.y0.max(other.y0));
        Some(Self { x0, y0, x1: self.x1.min(other.x1), y1: self.y1.min(other.y1) })
            .filter(|common| !common.is_empty())
    }

    /// What is left without `inner`, which lies inside.
    fn without(self, inner: Self) -> impl Iterator<Item = Self> {
        let beside =
            [Self { x0: self.x0, x1: inner.x0, ..inner }, Self { x0: inner.x1, x1: self.x1, ..inner }];
        let around = [Self { y1: inner.y0, ..self }, Self { y0: inner.y1, ..self }];
        around.into_iter().chain(beside).filter(|part| !part.is_empty())
    }

    fn halves(self) -> [Self; 2] {
        if self.width() > self.height() {
            let middle = self.x0.midpoint(self.x1);
            [Self { x1: middle, ..self }, Self { x0: middle, ..self }]
        } else {
            let middle = self.y0.midpoint(self.y1);
            [Self { y1: middle, ..self }, Self { y0: middle, ..self }]
        }
    }
}

/// A part of a window, and what it shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The part, counted from the window's corner.
    pub area: Rect,
    /// A frame and the same part counted from the frame's corner, or `None` for a gap.
    pub frame: Option<(usize, Rect)>,
}

/// A frame at a place of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub frame: usize,
    pub plane: usize,
    pub area: Rect,
    /// Where tiles overlap, the highest shows; among equals, the last frame.
    pub height_in_pile: i32,
}

#[derive(Debug)]
pub(crate) enum Placement {
    /// Plane `n` is frame `n`.
    Untiled,
    /// Frames of this size fill row after row, then plane after plane.
    Grid(u32, u32),
    /// Tiles sorted by plane and top edge, and their greatest width and height.
    Scattered(Vec<Tile>, (u32, u32)),
}

impl Placement {
    pub fn scattered(mut tiles: Vec<Tile>) -> Self {
        tiles.sort_unstable_by_key(|tile| (tile.plane, tile.area.y0, tile.frame));
        let largest = |(width, height): (u32, u32), tile: &Tile| {
            (width.max(tile.area.width()), height.max(tile.area.height()))
        };
        let size = tiles.iter().fold((0, 0), largest);
        Self::Scattered(tiles, size)
    }

    pub fn tile_size(&self) -> Option<(u32, u32)> {
        match *self {
            Self::Untiled => None,
            Self::Grid(width, height) | Self::Scattered(_, (width, height)) => Some((width, height)),
        }
    }

    pub fn frames(&self, first: usize, count: usize) -> Box<dyn Iterator<Item = usize> + '_> {
        match self {
            Self::Scattered(tiles, _) => Box::new(tiles.iter().map(|tile| tile.frame)),
            _ => Box::new((first..count).chain(0..first)),
        }
    }

    /// Cuts `window` into disjoint pieces. `picture` and `window` are given before the reduction.
    pub fn cover(&self, picture: Rect, plane: usize, window: Rect, reduce: u8) -> Result<Vec<Piece>> {
        let mut cover = Cover { window: window.reduced(reduce), pieces: Vec::new(), tests: 0 };
        let Some(inside) = cover.window.intersection(picture.reduced(reduce)) else {
            cover.add(cover.window, None)?;
            return Ok(cover.pieces);
        };
        cover.window.without(inside).try_for_each(|gap| cover.add(gap, None))?;
        let wanted = window.intersection(picture).unwrap_or(picture);
        match *self {
            Self::Untiled => cover.add(inside, Some((plane, picture.reduced(reduce))))?,
            Self::Grid(width, height) => {
                let across = picture.width().div_ceil(width) as usize;
                let down = picture.height().div_ceil(height) as usize;
                let span = |start: i64, end: i64, size| start as u32 / size..(end as u32).div_ceil(size);
                let (columns, rows) = (span(wanted.x0, wanted.x1, width), span(wanted.y0, wanted.y1, height));
                check_count(columns.len().saturating_mul(rows.len()))?;
                for (row, column) in rows.flat_map(|row| columns.clone().map(move |column| (row, column))) {
                    let area = Rect::sized((column * width).into(), (row * height).into(), width, height);
                    let area = area.reduced(reduce);
                    let frame = (plane * down + row as usize) * across + column as usize;
                    area.intersection(inside).map_or(Ok(()), |part| cover.add(part, Some((frame, area))))?;
                }
            }
            Self::Scattered(ref tiles, (_, tallest)) => {
                let above = |y: i64| tiles.partition_point(|tile| (tile.plane, tile.area.y0) < (plane, y));
                let mut near: Vec<Tile> = tiles[above(wanted.y0 - i64::from(tallest))..above(wanted.y1)]
                    .iter()
                    .filter(|tile| tile.area.intersection(wanted).is_some())
                    .map(|tile| Tile { area: tile.area.reduced(reduce), ..*tile })
                    .collect();
                near.sort_unstable_by_key(|tile| std::cmp::Reverse((tile.height_in_pile, tile.frame)));
                cover.add_pile(inside, &near)?;
            }
        }
        Ok(cover.pieces)
    }
}

/// Makes gaps of what lies outside the frames for which `bounds` gives an area, counted from their corner.
pub(crate) fn trim(pieces: &mut Vec<Piece>, bounds: impl Fn(usize) -> Option<Rect>) -> Result<()> {
    for index in 0..pieces.len() {
        let Piece { area, frame: Some((frame, from)) } = pieces[index] else { continue };
        let Some(bounds) = bounds(frame) else { continue };
        let Some(from) = from.intersection(bounds) else {
            pieces[index].frame = None;
            continue;
        };
        let kept = Rect::sized(area.x0, area.y0, from.width(), from.height());
        pieces[index] = Piece { area: kept, frame: Some((frame, from)) };
        memory::reserve(pieces, 2)?;
        pieces.extend(area.without(kept).map(|area| Piece { area, frame: None }));
    }
    Ok(())
}

fn check_count(pieces: usize) -> Result<()> {
    ensure!(pieces <= MAX_PIECES, LimitExceeded, "the request has over {MAX_PIECES} tiles; decode a region");
    Ok(())
}

struct Cover {
    window: Rect,
    pieces: Vec<Piece>,
    tests: usize,
}

impl Cover {
    /// Adds `part` of the plane, showing a frame that lies at the given area of the plane.
    fn add(&mut self, part: Rect, frame: Option<(usize, Rect)>) -> Result<()> {
        check_count(self.pieces.len() + 1)?;
        memory::reserve(&mut self.pieces, 1)?;
        let frame = frame.map(|(index, area)| (index, part.relative_to(area)));
        self.pieces.push(Piece { area: part.relative_to(self.window), frame });
        Ok(())
    }

    /// Covers `part` with `pile`, which is sorted from the top down.
    fn add_pile(&mut self, part: Rect, pile: &[Tile]) -> Result<()> {
        self.tests += pile.len();
        ensure!(
            self.tests <= MAX_OVERLAP_TESTS,
            LimitExceeded,
            "its tiles overlap too deeply; decode a region"
        );
        let mut visible = Vec::new();
        for tile in pile {
            let Some(common) = tile.area.intersection(part) else { continue };
            visible.push(*tile);
            if common == part {
                break;
            }
        }
        // This ends: a part of one pixel has at most one visible tile.
        if visible.len() > FEW_TILES {
            return part.halves().into_iter().try_for_each(|half| self.add_pile(half, &visible));
        }
        let mut gaps = vec![part];
        for tile in visible {
            for gap in std::mem::take(&mut gaps) {
                match gap.intersection(tile.area) {
                    Some(common) => {
                        self.add(common, Some((tile.frame, tile.area)))?;
                        gaps.extend(gap.without(common));
                    }
                    None => gaps.push(gap),
                }
            }
        }
        gaps.into_iter().try_for_each(|gap| self.add(gap, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Shown = Option<(usize, i64, i64)>;

    /// Checks that the pieces cover each pixel once, with the frame and place that `expected` gives.
    fn check(placement: &Placement, window: Rect, reduce: u8, expected: impl Fn(i64, i64) -> Shown) {
        let pieces = placement.cover(Rect::sized(0, 0, 50, 40), 1, window, reduce).unwrap();
        let (window, picture) = (window.reduced(reduce), Rect::sized(0, 0, 50, 40).reduced(reduce));
        let area: u32 = pieces.iter().map(|piece| piece.area.width() * piece.area.height()).sum();
        assert_eq!(area, window.width() * window.height());
        for (x, y) in (window.y0..window.y1).flat_map(|y| (window.x0..window.x1).map(move |x| (x, y))) {
            let pixel = Rect::sized(x, y, 1, 1);
            let at = pixel.relative_to(window);
            let piece = pieces.iter().find(|piece| piece.area.intersection(at).is_some()).unwrap();
            let step = at.relative_to(piece.area);
            let shown = piece.frame.map(|(frame, from)| (frame, from.x0 + step.x0, from.y0 + step.y0));
            assert_eq!(shown, pixel.intersection(picture).and_then(|_| expected(x, y)), "at {x}, {y}");
        }
    }

    #[test]
    fn a_grid_is_cropped_and_surrounded_by_gaps() {
        for window in [Rect::sized(-5, -3, 70, 60), Rect::sized(15, 7, 18, 2), Rect::sized(60, 0, 4, 4)] {
            for reduce in 0..3 {
                let (width, height) = (16 >> reduce, 8 >> reduce);
                let expected =
                    |x, y| Some((((5 + y / height) * 4 + x / width) as usize, x % width, y % height));
                check(&Placement::Grid(16, 8), window, reduce, expected);
            }
        }
    }

    #[test]
    fn the_highest_of_overlapping_tiles_shows() {
        let tile = |frame: usize| {
            let (x, y) = ((frame * 37 % 59) as i64 - 5, (frame * 23 % 47) as i64 - 5);
            let area = Rect::sized(x, y, 3 + frame as u32 % 7, 2 + frame as u32 % 5);
            Tile { frame, plane: frame % 3, area, height_in_pile: (frame % 4) as i32 }
        };
        let tiles: Vec<Tile> = (0..400).map(tile).collect();
        for window in [Rect::sized(-2, -2, 60, 50), Rect::sized(11, 13, 9, 9)] {
            for reduce in 0..2 {
                check(&Placement::scattered(tiles.clone()), window, reduce, |x, y| {
                    let holds = |tile: &&Tile| {
                        tile.plane == 1
                            && tile.area.reduced(reduce).intersection(Rect::sized(x, y, 1, 1)).is_some()
                    };
                    let top =
                        tiles.iter().filter(holds).max_by_key(|tile| (tile.height_in_pile, tile.frame))?;
                    let area = top.area.reduced(reduce);
                    Some((top.frame, x - area.x0, y - area.y0))
                });
            }
        }
    }
}
