//! Plans for a file that is not in memory, from an index that grows as requests need it.
//!
//! Tile-parts are found through TLM, or by one walk over their headers. [`PacketIndex`] finds the blocks.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use wavelith_core::output::Declared;
use wavelith_core::stored::Stored;
use wavelith_core::{DecodeOptions, ErrorKind, Result};

use crate::syntax::{Boxes, Cursor, File, ListedPart, MainHeader, TileParts};
use crate::tile::{Indexed, Origin, PacketIndex, Request, is_damage};
use crate::{Plan, Tile};

/// Nearly all boxes and main headers lie in this many bytes.
const USUAL_HEAD_LEN: usize = 8 << 10;

/// Counts the memory of an index.
#[derive(Default)]
pub struct Tally(AtomicUsize);

impl Tally {
    /// The value of a cell. If it is empty, `make` gives one and its bytes on the heap.
    ///
    /// Threads that come at once each make it. Waiting could last for ever in a forked child.
    pub fn keep<'c, T>(
        &self,
        cell: &'c OnceLock<T>,
        make: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<&'c T> {
        if let Some(value) = cell.get() {
            return Ok(value);
        }
        let (value, len) = make()?;
        Ok(cell.get_or_init(|| {
            self.0.fetch_add(len, Ordering::Relaxed);
            value
        }))
    }

    /// The same for a value in a box, with nothing else on the heap.
    fn keep_default<'c, T: Default>(&self, cell: &'c OnceLock<Box<T>>) -> Result<&'c T> {
        self.keep(cell, || Ok((Box::default(), size_of::<T>()))).map(|value| &**value)
    }
}

/// Values by a small number, of which few are ever used.
struct Sparse<T>(Box<[OnceLock<Box<T>>]>);

impl<T> Sparse<T> {
    fn new(count: usize) -> Self {
        Self((0..count).map(|_| OnceLock::new()).collect())
    }

    fn byte_len(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// The packets of one tile, at a reduction and then at each higher one.
#[derive(Default)]
struct Reductions {
    packets: PacketIndex,
    next: OnceLock<Box<Self>>,
}

/// A tile whose parts were looked for where TLM says.
#[derive(Default)]
struct ListedTile {
    parts: Option<TileParts>,
    reductions: Reductions,
}

/// What is known of where the parts of a codestream lie.
pub struct Index {
    /// The file, up to the marker of the first tile-part.
    head: Vec<u8>,
    /// Where the codestream ends.
    end: usize,
    /// What TLM lists, if it seems right.
    listed: Option<(Vec<ListedPart>, Sparse<ListedTile>)>,
    /// What a walk finds. It is made only if TLM does not lead to a sound tile.
    walked: OnceLock<(TileParts, Sparse<Reductions>)>,
    tally: Tally,
}

impl Index {
    /// Reads the boxes and the main header.
    pub fn new(frame: &dyn Stored) -> Result<Self> {
        let mut cursor = Cursor::new(frame);
        let index = Self::read(&mut cursor);
        cursor.finish().and(index)
    }

    fn read(file: &mut Cursor) -> Result<Self> {
        let head_until = |file: &mut Cursor, end| {
            file.at(0, USUAL_HEAD_LEN);
            file.parse(0..end, |bytes| {
                let main = MainHeader::parse(bytes, Boxes::parse(bytes)?.codestream.start)?;
                Ok(bytes[..main.end + 2].to_vec())
            })
        };
        let mut head = head_until(file, file.byte_len())?;
        let end = Boxes::parse(&head)?.codestream_end(file);
        if end < head.len() {
            head = head_until(file, end)?;
        }
        let main = MainHeader::parse(&head, Boxes::parse(&head)?.codestream.start)?;
        let listed =
            main.listed_parts(file, end).map(|parts| (parts, Sparse::new(main.size.tile_count() as usize)));
        let listed_len =
            listed.as_ref().map_or(0, |(parts, tiles)| size_of_val(&parts[..]) + tiles.byte_len());
        let tally = Tally((size_of::<Self>() + head.len() + listed_len).into());
        Ok(Self { head, end, listed, walked: OnceLock::new(), tally })
    }

    /// About the memory that it takes so far.
    pub fn byte_len(&self) -> usize {
        self.tally.0.load(Ordering::Relaxed)
    }

    /// What [`Plan::new`] would make of the frame that the index was made from. Damage that the request does
    /// not depend on may go unnoticed.
    pub fn plan(
        &self,
        frame: &dyn Stored,
        options: &DecodeOptions,
        declared: Declared,
    ) -> Result<Plan<'static>> {
        let boxes = Boxes::parse(&self.head)?;
        let main = MainHeader::parse(&self.head, boxes.codestream.start)?;
        if self.listed.is_none() {
            // Each thread that plans a tile would otherwise start the walk.
            self.walked(frame, &main)?;
        }
        let plan_tile = |request: &Request, tile| self.plan_tile(frame, request, tile);
        Plan::without_bytes(&boxes, &main, self.end, options, declared, plan_tile)?.with_pieces_from(frame)
    }

    fn plan_tile(&self, frame: &dyn Stored, request: &Request, tile: u16) -> Result<Tile> {
        let plan = |parts, mut reductions: &Reductions| {
            for _ in 0..request.options.reduce {
                reductions = self.tally.keep_default(&reductions.next)?;
            }
            let indexed = Indexed { index: &reductions.packets, frame, tally: &self.tally };
            request.plan(tile, parts, Origin::Index(indexed))
        };
        if let Some(ListedTile { parts: Some(parts), reductions }) = self.listed_tile(frame, tile)? {
            let planned = plan(parts, reductions);
            if !planned.as_ref().map_or_else(is_damage, |planned| planned.damage().is_some()) {
                return planned;
            }
        }
        let (parts, tiles) = self.walked(frame, request.main)?;
        plan(parts, self.tally.keep_default(&tiles.0[usize::from(tile)])?)
    }

    fn listed_tile(&self, frame: &dyn Stored, tile: u16) -> Result<Option<&ListedTile>> {
        let Some((listed, tiles)) = &self.listed else { return Ok(None) };
        let read = || {
            let from = &listed[listed.partition_point(|part| part.tile < tile)..];
            let own = &from[..from.partition_point(|part| part.tile == tile)];
            frame.prefetch(
                &own.iter().map(|part| part.bytes.start..part.bytes.start + 1).collect::<Vec<_>>(),
            )?;
            let mut cursor = Cursor::new(frame);
            let parts = TileParts::as_listed(&mut cursor, self.end, own);
            cursor.finish()?;
            let len = size_of::<ListedTile>() + parts.as_ref().map_or(0, TileParts::byte_len);
            Ok((Box::new(ListedTile { parts, reductions: Reductions::default() }), len))
        };
        self.tally.keep(&tiles.0[usize::from(tile)], read).map(|tile| Some(&**tile))
    }

    fn walked(&self, frame: &dyn Stored, main: &MainHeader) -> Result<&(TileParts, Sparse<Reductions>)> {
        self.tally.keep(&self.walked, || {
            let mut cursor = Cursor::new(frame);
            let parts = TileParts::scan(&mut cursor, self.end, main);
            cursor.finish()?;
            if let Some(error) =
                parts.interruption.as_ref().filter(|error| error.kind() == ErrorKind::OutOfMemory)
            {
                return Err(error.clone());
            }
            let tiles = Sparse::new(main.size.tile_count() as usize);
            let len = parts.byte_len() + tiles.byte_len();
            Ok(((parts, tiles), len))
        })
    }
}

impl std::fmt::Debug for Index {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Index({} bytes)", self.byte_len())
    }
}
