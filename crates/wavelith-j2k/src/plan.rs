//! The validated description of one request.

use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use wavelith_core::output::{Declared, Output};
use wavelith_core::pixels::Compose;
use wavelith_core::{DecodeOptions, Result};

use crate::picture::Picture;
use crate::syntax::{Boxes, MainHeader, Size, TileParts};
use crate::tile::Request;
use crate::{Component, Rect, Tile};

/// Files from this size on have their tiles planned in parallel.
const PARALLEL_BYTES: usize = 1 << 20;
/// Damaged tiles that get a warning of their own.
const MAX_WARNINGS: usize = 8;

/// Everything needed to reconstruct the requested pixels of one image.
pub struct Plan<'a> {
    bytes: Cow<'a, [u8]>,
    output: Output,
    compose: Option<Compose>,
    components: Vec<Component>,
    tiles: Vec<Tile>,
    pub(crate) tiles_in_image: u32,
    lenient: bool,
    warnings: Vec<String>,
}

impl<'a> Plan<'a> {
    /// Parses the headers and packets of a JP2 or JPH file, or of a bare codestream.
    pub fn new(bytes: Cow<'a, [u8]>, options: &DecodeOptions, declared: Declared) -> Result<Self> {
        let boxes = Boxes::parse(&bytes)?;
        let file = &bytes[..boxes.codestream.end];
        let main = MainHeader::parse(file, boxes.codestream.start)?;
        let Picture { output, compose, windows, warning } = Picture::new(&boxes, &main, options, declared)?;
        let parts = TileParts::scan(file, &main);

        let wanted = tiles_holding(&main.size, &windows, options.reduce);
        let tile_count = wanted.area() as usize;
        let request = Request { file, main: &main, parts: &parts, windows: &windows, options, tile_count };
        let plan_tile = |at: usize| {
            let (x, y) = (wanted.x0 + at as u32 % wanted.width(), wanted.y0 + at as u32 / wanted.width());
            request.plan((y * main.size.tile_counts[0] + x) as u16)
        };
        let tiles: Vec<Tile> = if tile_count > 1 && file.len() >= PARALLEL_BYTES {
            // Collected in two steps so that the error is always the first tile's.
            let first_failed = AtomicUsize::new(usize::MAX);
            let unless_later = |at: usize| {
                let note = |_: &_| _ = first_failed.fetch_min(at, Ordering::Relaxed);
                (at < first_failed.load(Ordering::Relaxed)).then(|| plan_tile(at).inspect_err(note))
            };
            let results: Vec<_> = (0..tile_count).into_par_iter().map(unless_later).collect();
            results.into_iter().flatten().collect::<Result<_>>()?
        } else {
            (0..tile_count).map(plan_tile).collect::<Result<_>>()?
        };

        let mut damage = tiles.iter().filter_map(Tile::damage);
        let mut warnings: Vec<_> = damage.by_ref().take(MAX_WARNINGS).map(ToString::to_string).collect();
        if let more @ 1.. = damage.count() {
            warnings.push(format!("{more} more tiles are damaged"));
        }
        for doubt in tiles.iter().filter_map(|tile| tile.doubt).chain(warning) {
            if !warnings.iter().any(|given| given == doubt) {
                warnings.push(doubt.to_owned());
            }
        }
        let tiles_in_image = main.size.tile_count();
        let components = main.size.components;
        Ok(Self {
            bytes,
            output,
            compose,
            components,
            tiles,
            tiles_in_image,
            lenient: options.lenient,
            warnings,
        })
    }

    /// The layout and conversion of the result.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// The step from components to channels, unless tiles store straight into [`Self::output`].
    pub fn compose(&self) -> Option<&Compose> {
        self.compose.as_ref()
    }

    /// Where tiles store, with a channel for each component.
    pub fn tile_output(&self) -> &Output {
        self.compose.as_ref().map_or(&self.output, |compose| &compose.components)
    }

    /// The file, in which the tiles' pieces lie.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The depth of each component.
    pub fn components(&self) -> &[Component] {
        &self.components
    }

    /// A rectangle of tiles, row by row. Their components cover [`Self::tile_output`] exactly once.
    pub fn tiles(&self) -> &[Tile] {
        &self.tiles
    }

    /// Whether a damaged block becomes zeros and a warning, rather than an error.
    pub fn is_lenient(&self) -> bool {
        self.lenient
    }

    /// Doubts about the picture, and the damage that lenient planning passed over.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl std::fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan({} from {} tile(s))", self.output.layout(), self.tiles.len())
    }
}

/// The columns and rows of the tiles that hold the components' windows.
fn tiles_holding(size: &Size, windows: &[Rect], reduce: u8) -> Rect {
    let tiles = windows.iter().zip(&size.components).filter(|(window, _)| !window.is_empty()).map(
        |(window, component)| {
            // A sample belongs to the tile that holds its point of the reference grid.
            let inclusive = Rect { x1: window.x1 - 1, y1: window.y1 - 1, ..*window };
            inclusive.map(|axis, at| {
                let point = (u64::from(at) * u64::from(component.step[axis])) << reduce;
                (point as u32 - size.tile_origin[axis]) / size.tile_size[axis]
            })
        },
    );
    let bounds = tiles.reduce(|a, b| Rect {
        x0: a.x0.min(b.x0),
        y0: a.y0.min(b.y0),
        x1: a.x1.max(b.x1),
        y1: a.y1.max(b.y1),
    });
    bounds.map_or(Rect::default(), |last| Rect { x1: last.x1 + 1, y1: last.y1 + 1, ..last })
}
