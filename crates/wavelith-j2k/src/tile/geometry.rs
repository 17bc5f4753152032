//! The division of a tile into resolutions, precincts, bands and blocks (T.800 B.5 to B.7).

use std::ops::Range;

use wavelith_core::{Result, ensure, memory};

use super::Request;
use super::packet::PrecinctId;
use super::tables::{Band, Block, Level, NONE, Shape, Tile, TileComponent};
use crate::limits::{Allowances, MAX_PLANES};
use crate::syntax::{Coding, ComponentCoding};
use crate::{BlockStyle, Component, Orientation, Rect};

/// The scaling of the 9/7 filters (table F.4).
const K: f64 = 1.230_174_104_914_001;

/// What packets need to know of a band.
#[derive(Clone, Copy, Default)]
pub struct BandGrid {
    /// All its blocks, as cells.
    pub cells: Rect,
    /// The blocks that the plan holds, from `first_block` of the tile's table.
    pub wanted: Rect,
    pub first_block: u32,
    /// Mb plus the ROI shift.
    pub planes: u32,
}

/// One resolution of one component.
#[derive(Clone, Default)]
pub struct Resolution {
    /// Its precincts, as cells, which are numbered from `first_precinct` in the tile.
    pub precincts: Rect,
    pub first_precinct: usize,
    /// Points of the reference grid that a precinct spans.
    pub precinct_span: [u64; 2],
    /// Blocks along each side of a precinct's part of a band, as powers of two.
    pub log_blocks: [u8; 2],
    pub style: BlockStyle,
    /// False for those that a reduction drops.
    pub is_wanted: bool,
    /// The lowest resolution uses only the first, and the others are empty.
    pub bands: [BandGrid; 3],
}

/// The resolutions of the tile that is being planned.
#[derive(Default)]
pub struct Geometry {
    /// The tile on the reference grid.
    pub rect: Rect,
    pub resolutions: Vec<Resolution>,
    /// Each component's part of `resolutions`.
    pub components: Vec<Range<usize>>,
    pub precincts: usize,
    /// Changes with each new layout, so that what follows from one can be kept for the tiles that share it.
    pub edition: u64,
}

impl Resolution {
    /// The blocks of a precinct, as cells of any band. A band may lack some of them.
    pub fn blocks_of(&self, precinct: [u32; 2]) -> Rect {
        Rect::at(precinct[0], precinct[1]).samples(self.log_blocks)
    }
}

impl Geometry {
    /// The precincts that hold the plan's blocks.
    pub fn wanted_precincts(&self) -> impl Iterator<Item = PrecinctId> {
        (0..).zip(&self.resolutions).flat_map(|(index, resolution)| {
            let of_bands = resolution.bands.iter().map(|band| band.wanted.cells(resolution.log_blocks));
            let cells = of_bands.filter(|cells| !cells.is_empty()).reduce(Rect::union).unwrap_or_default();
            cells.points().filter_map(move |(x, y)| {
                let precinct = resolution.first_precinct as u32 + resolution.precincts.index_of(x, y)?;
                Some(PrecinctId { precinct, resolution: index, cell: [x, y] })
            })
        })
    }

    /// Makes the tile's tables, with every block still empty.
    pub fn lay_out(
        &mut self,
        request: &Request,
        index: u16,
        coding: &Coding,
        allowances: &mut Allowances,
    ) -> Result<Tile> {
        let (size, reduce) = (&request.main.size, request.options.reduce);
        (self.rect, self.precincts, self.edition) = (size.tile(index), 0, self.edition + 1);
        self.resolutions.clear();
        self.components.clear();
        if coding.transforms_colour {
            let kind = |index: usize| (size.components[index].step, coding.components[index].reversible);
            let alike = kind(0) == kind(1) && kind(0) == kind(2);
            ensure!(alike, Corrupt, "the components of the colour transform differ in sampling or wavelet");
        }

        let mut shape = Shape { transforms_colour: coding.transforms_colour, ..Shape::default() };
        let (count, levels) =
            (coding.components.len(), coding.components.iter().map(|c| usize::from(c.levels)).sum::<usize>());
        allowances.resolutions.spend((count + levels) as u64)?;
        memory::reserve(&mut shape.components, count)?;
        memory::reserve(&mut shape.levels, levels)?;
        memory::reserve(&mut shape.bands, count + 3 * levels)?;
        for ((&component, coding), &window) in
            size.components.iter().zip(&coding.components).zip(request.windows)
        {
            let levels = coding.levels;
            ensure!(
                reduce <= levels,
                InvalidArgument,
                "cannot reduce {reduce} times: the image has {levels} wavelet levels"
            );
            let whole = self.rect.subsampled(component.step);
            let rect = whole.reduced(reduce).intersection(window);
            let (first_level, first_band, first_resolution) =
                (shape.levels.len(), shape.bands.len(), self.resolutions.len());
            let layout = ComponentLayout { component, coding, whole };
            layout.add_resolutions(self, allowances)?;
            layout.add_bands(
                rect,
                levels - reduce,
                &mut self.resolutions[first_resolution..],
                &mut shape,
                allowances,
            )?;
            self.components.push(first_resolution..self.resolutions.len());
            shape.components.push(TileComponent {
                reversible: coding.reversible,
                rect,
                place: [rect.x0 - window.x0, rect.y0 - window.y0],
                levels: first_level..shape.levels.len(),
                bands: first_band..shape.bands.len(),
            });
        }
        let blocks = Self::empty_blocks(&shape, coding)?;
        Ok(Tile { index, shape: shape.into(), blocks, pieces: Vec::new(), damage: None, doubt: None })
    }

    fn empty_blocks(shape: &Shape, coding: &Coding) -> Result<Vec<Block>> {
        let mut blocks = Vec::new();
        memory::reserve(&mut blocks, shape.bands.last().map_or(0, |band| band.blocks.end))?;
        for (component, coding) in shape.components.iter().zip(&coding.components) {
            for (index, band) in shape.bands[component.bands.clone()].iter().enumerate() {
                let log_size = log_block_size(coding, index.div_ceil(3) as u8);
                for (x, y) in band.rect.cells(log_size).points() {
                    let rect = Rect::at(x, y).samples(log_size).intersection(band.rect);
                    let (x, y, width, height) = (rect.x0, rect.y0, rect.width() as u16, rect.height() as u16);
                    blocks.push(Block {
                        x,
                        y,
                        width,
                        height,
                        planes: 0,
                        passes: 0,
                        is_ht: false,
                        len: 0,
                        first_piece: NONE,
                    });
                }
            }
        }
        Ok(blocks)
    }
}

/// The size of a precinct's part of each band.
fn log_partition(coding: &ComponentCoding, resolution: u8) -> [u8; 2] {
    coding.log_precinct_size(resolution).map(|log| log - u8::from(resolution > 0))
}

/// A block never crosses a precinct (equations B-17 and B-18).
fn log_block_size(coding: &ComponentCoding, resolution: u8) -> [u8; 2] {
    let partition = log_partition(coding, resolution);
    [0, 1].map(|axis| coding.log_block_size[axis].min(partition[axis]))
}

/// The bands of a resolution.
fn orientations(resolution: u8) -> &'static [Orientation] {
    if resolution == 0 { &[Orientation::LL] } else { &Orientation::DETAILS }
}

/// One band's part of a rectangle of a resolution.
fn part(rect: Rect, orientation: Orientation) -> Rect {
    if orientation == Orientation::LL { rect } else { rect.band(orientation) }
}

/// The factors of F.3.8.2 for one input of a 9/7 level, moved out of the lifting. An axis of one
/// sample is not filtered, and is halved if it is high-pass (F.3.7).
fn synthesis_gain(level: Rect, orientation: Orientation) -> f64 {
    let along = |len: u32, high: bool| [[K, 1.0 / K], [1.0, 0.5]][usize::from(len == 1)][usize::from(high)];
    let [across, down] = orientation.is_high();
    along(level.width(), across) * along(level.height(), down)
}

struct ComponentLayout<'c> {
    component: Component,
    coding: &'c ComponentCoding<'c>,
    /// The tile-component at full resolution.
    whole: Rect,
}

impl ComponentLayout<'_> {
    fn rect(&self, resolution: u8) -> Rect {
        self.whole.reduced(self.coding.levels - resolution)
    }

    /// Every resolution, since packets of those that are not wanted must still be stepped over.
    fn add_resolutions(&self, geometry: &mut Geometry, allowances: &mut Allowances) -> Result<()> {
        let coding = self.coding;
        for index in 0..=coding.levels {
            let (rect, log_size, log_block) =
                (self.rect(index), coding.log_precinct_size(index), log_block_size(coding, index));
            let (precincts, partition) = (rect.cells(log_size), log_partition(coding, index));
            allowances.precincts.spend(precincts.area())?;
            let mut bands = [BandGrid::default(); 3];
            for (grid, &orientation) in bands.iter_mut().zip(orientations(index)) {
                grid.cells = part(rect, orientation).cells(log_block);
            }
            geometry.resolutions.push(Resolution {
                precincts,
                first_precinct: geometry.precincts,
                precinct_span: [0, 1].map(|axis| {
                    u64::from(self.component.step[axis]) << (log_size[axis] + coding.levels - index)
                }),
                log_blocks: [0, 1].map(|axis| partition[axis] - log_block[axis]),
                style: coding.style,
                is_wanted: false,
                bands,
            });
            geometry.precincts += precincts.area() as usize;
        }
        Ok(())
    }

    /// The levels and bands that make `wanted` of resolution `top`.
    fn add_bands(
        &self,
        mut wanted: Rect,
        top: u8,
        resolutions: &mut [Resolution],
        shape: &mut Shape,
        allowances: &mut Allowances,
    ) -> Result<()> {
        let coding = self.coding;
        // Each lifting step spreads the error of a false edge by one sample.
        let margin = if coding.reversible { 2 } else { 4 };
        let mut needed = [Rect::default(); 33];
        for index in (1..=top).rev() {
            needed[usize::from(index)] = wanted.grown(margin).intersection(self.rect(index));
            wanted = needed[usize::from(index)].band(Orientation::LL);
        }
        needed[0] = wanted;

        let mut band_index = 0;
        for ((index, resolution), needed) in (0..=top).zip(resolutions).zip(needed) {
            resolution.is_wanted = true;
            if index > 0 {
                shape
                    .levels
                    .push(Level { rect: needed, gain: synthesis_gain(needed, Orientation::LL) as f32 });
            }
            let (whole, log_block) = (self.rect(index), log_block_size(coding, index));
            for (grid, &orientation) in resolution.bands.iter_mut().zip(orientations(index)) {
                let quantiser = coding.quantiser(band_index)?;
                band_index += 1;
                let first_block = shape.bands.last().map_or(0, |band| band.blocks.end);
                grid.wanted = part(needed, orientation).cells(log_block);
                (grid.first_block, grid.planes) =
                    (first_block as u32, quantiser.planes + u32::from(coding.roi_shift));
                allowances.blocks.spend(grid.wanted.area())?;

                // Equations E-3 and E-4, halved for the fraction bit.
                let range = i32::from(self.component.bits) + (orientation as u8).count_ones() as i32;
                let power = f64::from_bits(((1023 + range - quantiser.exponent - 1) as u64) << 52);
                let gain = if index == 0 { 1.0 } else { synthesis_gain(needed, orientation) };
                shape.bands.push(Band {
                    rect: grid.wanted.samples(log_block).intersection(part(whole, orientation)),
                    orientation,
                    style: coding.style,
                    reversible: coding.reversible,
                    planes: grid.planes.min(MAX_PLANES) as u8,
                    roi_shift: coding.roi_shift.min(MAX_PLANES as u8),
                    step: (power * (1.0 + f64::from(quantiser.mantissa) / 2048.0) * gain) as f32,
                    blocks: first_block..first_block + grid.wanted.area() as usize,
                    blocks_across: grid.wanted.width(),
                });
            }
        }
        Ok(())
    }
}
