//! The flat tables that back ends read.
//!
//! A block decodes to a sign and `m = 2 * q + (1 << low)` for each sample whose magnitude `q` is not
//! zero, where `low` counts the planes at the bottom that were not decoded for it. If the band has an
//! ROI shift `s` and `m >> 1 >= 1 << s`, then `m >>= s`. The coefficient is `±(m >> 1)` on the
//! reversible path and `±(m as f32) * step` on the other.
//!
//! Each level then synthesises across, and then down. Its rectangle is the whole signal: it is
//! extended symmetrically at the edges, and an axis of one sample is not lifted (the 5/3 halves it
//! if its coordinate is odd).

use std::ops::Range;
use std::sync::Arc;

use wavelith_core::Error;

use crate::{BlockStyle, Orientation, Rect};

/// Ends a list of pieces, or marks a block that the plan does not need.
pub(super) const NONE: u32 = u32::MAX;

/// What the headers and the request settle of a tile. The images of a batch mostly share one.
#[derive(Debug, Default)]
pub struct Shape {
    pub(super) transforms_colour: bool,
    pub(super) components: Vec<TileComponent>,
    pub(super) levels: Vec<Level>,
    pub(super) bands: Vec<Band>,
}

/// One tile, cut down to what the request needs.
#[derive(Clone, Debug)]
pub struct Tile {
    pub(super) index: u16,
    pub(super) shape: Arc<Shape>,
    pub(super) blocks: Vec<Block>,
    pub(super) pieces: Vec<Piece>,
    pub(super) damage: Option<Error>,
    /// Why its samples may be wrong, though it decodes.
    pub(crate) doubt: Option<&'static str>,
}

/// One component of a tile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TileComponent {
    /// Integers and the 5/3 wavelet, or floats and the 9/7.
    pub reversible: bool,
    /// The samples to store, which may be none. They lie inside the last level's rectangle, or inside
    /// the LL band's if there are no levels.
    pub rect: Rect,
    /// The column and row of the output channel where `rect` starts.
    pub place: [u32; 2],
    /// Its part of [`Tile::levels`], from the smallest.
    pub levels: Range<usize>,
    /// Its part of [`Tile::bands`]: LL, then HL, LH and HH for each level.
    pub bands: Range<usize>,
}

/// One step of wavelet synthesis.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Level {
    /// The samples to make, perhaps none. Its inputs are [`Rect::band`] of it, which lie inside the
    /// rectangles of the level before (or the LL band) and of its three bands.
    pub rect: Rect,
    /// The factor for the 9/7's LL input. The other bands have theirs in [`Band::step`].
    pub gain: f32,
}

/// The needed blocks of one band.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Band {
    /// Exactly what its blocks cover.
    pub rect: Rect,
    /// Which band of its level it is.
    pub orientation: Orientation,
    /// How its blocks are coded.
    pub style: BlockStyle,
    /// Its component's [`TileComponent::reversible`].
    pub reversible: bool,
    /// The bound on a magnitude's bits, ROI shift included; at most 31.
    pub planes: u8,
    /// The ROI shift; at most 31, which no magnitude reaches.
    pub roi_shift: u8,
    /// Half the quantiser's step, times the 9/7's factors for a band of details.
    pub step: f32,
    /// Its part of [`Tile::blocks`], row by row.
    pub blocks: Range<usize>,
    /// Blocks in each row.
    pub blocks_across: u32,
}

/// One code-block.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block {
    /// Its first column, on the band's grid.
    pub x: u32,
    /// Its first row, on the band's grid.
    pub y: u32,
    /// Columns: 1 to 1024, and at most 4096 samples in all.
    pub width: u16,
    /// Rows: 1 to 1024.
    pub height: u16,
    /// The first pass, a cleanup, codes bit `planes - 1`. From 1 to [`Band::planes`] if it has passes.
    pub planes: u8,
    /// Coding passes: none for a block of zeros, and at most `3 * planes - 2`. An HT block has at most
    /// three, those of its last HT set, in one or two segments.
    pub passes: u8,
    /// Whether it is an HT block.
    pub is_ht: bool,
    /// Bytes in all its segments.
    pub len: u32,
    pub(super) first_piece: u32,
}

/// A run of a block's bytes. Each layer can add some.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Piece {
    /// Where it starts in [`Plan::bytes`](crate::Plan::bytes).
    pub start: usize,
    /// Its bytes, perhaps none.
    pub len: u32,
    /// Whether it starts a codeword segment, as a block's first piece always does.
    pub starts_segment: bool,
    pub(super) next: u32,
}

impl Tile {
    /// Its number in the codestream.
    pub fn index(&self) -> u16 {
        self.index
    }

    /// Tiles with the same one differ only in what their blocks hold.
    pub fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    /// Whether the first three components take the RCT or ICT. They then agree in `reversible`,
    /// `rect` and `place`, though perhaps not in their number of levels.
    pub fn transforms_colour(&self) -> bool {
        self.shape.transforms_colour
    }

    /// An entry for each component of the image.
    pub fn components(&self) -> &[TileComponent] {
        &self.shape.components
    }

    /// The levels of all components.
    pub fn levels(&self) -> &[Level] {
        &self.shape.levels
    }

    /// The bands of all components.
    pub fn bands(&self) -> &[Band] {
        &self.shape.bands
    }

    /// The blocks of all bands.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The pieces of one of its blocks, in order.
    #[inline]
    pub fn pieces(&self, block: &Block) -> impl Iterator<Item = &Piece> + Clone + use<'_> {
        std::iter::successors(self.pieces.get(block.first_piece as usize), |piece| {
            self.pieces.get(piece.next as usize)
        })
    }

    /// The pieces of all blocks.
    pub(crate) fn pieces_mut(&mut self) -> &mut [Piece] {
        &mut self.pieces
    }

    pub(crate) fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }
}
