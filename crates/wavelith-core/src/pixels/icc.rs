//! From one RGB space to another, through a grid of colours with tetrahedral interpolation.

use super::{Pixel, Table, limit};

/// Points on each side of the grid. With 52, every fifth 8-bit value is one.
pub const GRID: usize = 52;

/// The colour at each point of the grid, from 0 to 1, in four numbers each. Red varies slowest.
#[derive(Clone, Debug, PartialEq)]
pub struct ColourGrid(Table);

impl ColourGrid {
    /// `convert` gives the red, green and blue of each colour in a list.
    pub fn bake<E>(convert: impl FnOnce(&[f32], &mut [f32]) -> Result<(), E>) -> Result<Self, E> {
        let point = |at: usize| {
            [at / GRID / GRID, at / GRID % GRID, at % GRID].map(|step| step as f32 / (GRID - 1) as f32)
        };
        let points: Vec<_> = (0..GRID.pow(3)).flat_map(point).collect();
        let mut colours = vec![0.0; points.len()];
        convert(&points, &mut colours)?;
        Ok(Self(
            colours.as_chunks().0.iter().flat_map(|&[red, green, blue]| [red, green, blue, 0.0]).collect(),
        ))
    }

    /// Its numbers.
    pub fn table(&self) -> &Table {
        &self.0
    }

    /// `full` is the value of white.
    #[inline(always)]
    pub(super) fn apply(&self, pixels: &mut [Pixel], full: f32) {
        let grid: &[Pixel] = self.0.as_chunks().0;
        let to_grid = (GRID - 1) as f32 / full;
        for pixel in pixels {
            let places = pixel.map(|value| limit(value * to_grid, 0.0, (GRID - 1) as f32));
            let cells = places.map(|place| limit(place.floor(), 0.0, (GRID - 2) as f32));
            let [red, green, blue, _]: Pixel = std::array::from_fn(|axis| places[axis] - cells[axis]);
            let first = ((cells[0] * GRID as f32 + cells[1]) * GRID as f32 + cells[2]) as u32 as usize;
            let last = first + GRID * GRID + GRID + 1;

            // The path from the first corner to the last takes the axes in descending order of their fractions.
            let (lesser, greater) = if red < green { (red, green) } else { (green, red) };
            let most = if greater < blue { blue } else { greater };
            let least = if lesser < blue { lesser } else { blue };
            let middle = limit(blue, lesser, greater);
            let step_of_most = if most == red {
                GRID * GRID
            } else if most == green {
                GRID
            } else {
                1
            };
            let step_of_least = if least == blue {
                1
            } else if least == green {
                GRID
            } else {
                GRID * GRID
            };
            let [a, b, c, d] = [first, first + step_of_most, last - step_of_least, last].map(|at| grid[at]);
            *pixel = std::array::from_fn(|at| {
                (a[at] * (1.0 - most) + b[at] * (most - middle) + c[at] * (middle - least) + d[at] * least)
                    * full
            });
        }
    }
}
