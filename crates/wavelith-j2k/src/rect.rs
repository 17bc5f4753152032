//! Rectangles on the sample grids of T.800 annex B.

/// Which filters made a band: horizontal first, `L` for low-pass and `H` for high-pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Orientation {
    LL,
    HL,
    LH,
    HH,
}

impl Orientation {
    /// The bands that each level adds, in codestream order.
    pub const DETAILS: [Self; 3] = [Self::HL, Self::LH, Self::HH];

    /// Whether the band is high-pass across and down.
    pub fn is_high(self) -> [bool; 2] {
        [self as u8 & 1 != 0, self as u8 & 2 != 0]
    }
}

/// Columns `x0..x1` of rows `y0..y1`. An end is never before its start, but may equal it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Rect {
    pub x0: u32,
    pub y0: u32,
    pub x1: u32,
    pub y1: u32,
}

impl Rect {
    /// Columns.
    pub fn width(self) -> u32 {
        self.x1 - self.x0
    }

    /// Rows.
    pub fn height(self) -> u32 {
        self.y1 - self.y0
    }

    /// Samples.
    pub fn area(self) -> u64 {
        u64::from(self.width()) * u64::from(self.height())
    }

    /// Whether it has no samples.
    pub fn is_empty(self) -> bool {
        self.x0 == self.x1 || self.y0 == self.y1
    }

    /// The part of one band that is interleaved into this rectangle: low-pass samples at even
    /// coordinates, high-pass ones at odd (equation B-15).
    #[inline]
    pub fn band(self, orientation: Orientation) -> Self {
        let high = orientation.is_high();
        self.map(|axis, at| if high[axis] { at / 2 } else { at.div_ceil(2) })
    }

    /// The samples in both.
    pub fn intersection(self, other: Self) -> Self {
        let (x0, y0) = (self.x0.max(other.x0), self.y0.max(other.y0));
        Self { x0, y0, x1: self.x1.min(other.x1).max(x0), y1: self.y1.min(other.y1).max(y0) }
    }

    /// The least rectangle around both.
    pub(crate) fn union(self, other: Self) -> Self {
        let (x0, y0) = (self.x0.min(other.x0), self.y0.min(other.y0));
        Self { x0, y0, x1: self.x1.max(other.x1), y1: self.y1.max(other.y1) }
    }

    /// Applies `f(axis, coordinate)`, which must not decrease, to all four edges.
    pub(crate) fn map(self, f: impl Fn(usize, u32) -> u32) -> Self {
        Self { x0: f(0, self.x0), y0: f(1, self.y0), x1: f(0, self.x1), y1: f(1, self.y1) }
    }

    /// The rectangle on a grid that keeps every `step`-th sample (equation B-12).
    pub(crate) fn subsampled(self, step: [u32; 2]) -> Self {
        if step == [1, 1] { self } else { self.map(|axis, at| at.div_ceil(step[axis])) }
    }

    /// The rectangle after `levels` halvings (equation B-14).
    pub(crate) fn reduced(self, levels: u8) -> Self {
        self.map(|_, at| ceil_shift(at, levels))
    }

    /// The cells that it touches, on a grid from the origin whose sides are powers of two.
    pub(crate) fn cells(self, log_size: [u8; 2]) -> Self {
        if self.is_empty() {
            return Self::default();
        }
        let [x, y] = log_size;
        Self { x0: self.x0 >> x, y0: self.y0 >> y, x1: ceil_shift(self.x1, x), y1: ceil_shift(self.y1, y) }
    }

    /// The samples in these cells: the converse of [`Self::cells`].
    pub(crate) fn samples(self, log_size: [u8; 2]) -> Self {
        self.map(|axis, at| (u64::from(at) << log_size[axis]).min(u32::MAX.into()) as u32)
    }

    /// The one cell or sample at `(x, y)`.
    pub(crate) fn at(x: u32, y: u32) -> Self {
        Self { x0: x, y0: y, x1: x + 1, y1: y + 1 }
    }

    /// With `margin` more on every side, unless it is empty.
    pub(crate) fn grown(self, margin: u32) -> Self {
        if self.is_empty() {
            return self;
        }
        let (x0, y0) = (self.x0.saturating_sub(margin), self.y0.saturating_sub(margin));
        Self { x0, y0, x1: self.x1.saturating_add(margin), y1: self.y1.saturating_add(margin) }
    }

    /// The row-major index of `(x, y)`, if it is inside.
    pub(crate) fn index_of(self, x: u32, y: u32) -> Option<u32> {
        let (x, y) = (x.wrapping_sub(self.x0), y.wrapping_sub(self.y0));
        (x < self.width() && y < self.height()).then(|| y * self.width() + x)
    }

    /// Every `(x, y)`, row by row.
    pub(crate) fn points(self) -> impl Iterator<Item = (u32, u32)> {
        (self.y0..self.y1).flat_map(move |y| (self.x0..self.x1).map(move |x| (x, y)))
    }
}

fn ceil_shift(value: u32, shift: u8) -> u32 {
    ((u64::from(value) + (1 << shift) - 1) >> shift) as u32
}
