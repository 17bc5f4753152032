//! The validated description of one request.

use std::borrow::Cow;

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;
use wavelith_core::outcome::FirstFailure;
use wavelith_core::output::{Declared, Output};
use wavelith_core::pixels::Compose;
use wavelith_core::stored::{Excerpt, Stored};
use wavelith_core::{DecodeOptions, Result, memory};

use crate::cpu::prefetch;
use crate::picture::Picture;
use crate::syntax::{Boxes, MainHeader, Size, TileParts};
use crate::tile::{Origin, Request};
use crate::{Component, Piece, Rect, Tile};

/// Files from this size on have their tiles planned in parallel.
const PARALLEL_BYTES: usize = 1 << 20;
/// Each packet header tells where the next one is, so their cache misses would come one after another. A small
/// file that is wanted whole is fetched at once instead.
const MAX_PREFETCHED_BYTES: usize = 64 << 10;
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
        if bytes.len() <= MAX_PREFETCHED_BYTES && options.region.is_none() && options.reduce == 0 {
            dispatch!(Level::new(), simd => prefetch(simd, &bytes, 0, bytes.len()));
        }
        let boxes = Boxes::parse(&bytes)?;
        let file = &bytes[..boxes.codestream_end(&mut &*bytes)];
        let main = MainHeader::parse(file, boxes.codestream.start)?;
        let parts = TileParts::scan(&mut &*file, file.len(), &main);
        let plan_tile = |request: &Request, index| request.plan(index, &parts, Origin::Memory(file));
        let plan = Self::without_bytes(&boxes, &main, file.len(), options, declared, plan_tile)?;
        Ok(Self { bytes, ..plan })
    }

    /// Reads just the pieces of its blocks, and counts their places from there on.
    pub(crate) fn with_pieces_from(mut self, frame: &dyn Stored) -> Result<Self> {
        let range = |piece: &Piece| piece.start..piece.start + piece.len as usize;
        let mut ranges = Vec::new();
        for pieces in self.tiles.iter_mut().map(Tile::pieces_mut) {
            memory::reserve(&mut ranges, pieces.len())?;
            ranges.extend(pieces.iter().map(range));
        }
        let excerpt = Excerpt::new(ranges);
        for piece in self.tiles.iter_mut().flat_map(Tile::pieces_mut) {
            piece.start = excerpt.place(range(piece)).start;
        }
        Ok(Self { bytes: excerpt.read(frame)?.into(), ..self })
    }

    /// A plan whose pieces lie in a file of `file_len` bytes, which it does not hold yet.
    pub(crate) fn without_bytes(
        boxes: &Boxes,
        main: &MainHeader,
        file_len: usize,
        options: &DecodeOptions,
        declared: Declared,
        plan_tile: impl Fn(&Request, u16) -> Result<Tile> + Sync,
    ) -> Result<Self> {
        let Picture { output, compose, windows, warning } = Picture::new(boxes, main, options, declared)?;
        let wanted = tiles_holding(&main.size, &windows, options.reduce);
        let tile_count = wanted.area() as usize;
        let request = Request { main, windows: &windows, options, tile_count };
        let plan_tile = |at: usize| {
            let (x, y) = (wanted.x0 + at as u32 % wanted.width(), wanted.y0 + at as u32 / wanted.width());
            plan_tile(&request, (y * main.size.tile_counts[0] + x) as u16)
        };
        let tiles: Vec<Tile> = if tile_count > 1 && file_len >= PARALLEL_BYTES {
            // Collected in two steps so that the error is always the first tile's.
            let failure = FirstFailure::default();
            let unless_later = |at: usize| failure.attempt(at, || plan_tile(at));
            let results: Vec<_> = (0..tile_count).into_par_iter().map(unless_later).collect();
            results.into_iter().flatten().collect::<Result<_>>()?
        } else {
            let mut tiles = Vec::with_capacity(tile_count);
            for at in 0..tile_count {
                tiles.push(plan_tile(at)?);
            }
            tiles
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
        Ok(Self {
            bytes: Cow::Borrowed(&[]),
            output,
            compose,
            components: main.size.components.clone(),
            tiles,
            tiles_in_image: main.size.tile_count(),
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

    /// The file or an excerpt of it, in which the tiles' pieces lie.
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
    let bounds = tiles.reduce(Rect::union);
    bounds.map_or(Rect::default(), |last| Rect { x1: last.x1 + 1, y1: last.y1 + 1, ..last })
}
