//! The tiles that the windows of a batch need. What several need of a frame is decoded once.

use rayon::slice::ParallelSliceMut;
use wavelith_codecs::Plan;
use wavelith_codecs::batch::{Paste, Tiles};
use wavelith_container::{Piece, Prefetch, Rect, Tiling, Wanted};
use wavelith_core::{Region, Result, memory};

use super::window::{Window, region};
use super::{Interrupt, sharing};

/// A guess at the compression ratio. Back ends only use sizes to share a batch evenly.
const USUAL_RATIO: usize = 8;
/// Smaller strips would not repay their planning.
const MIN_STRIP_PIXELS: usize = 1 << 18;

/// A part of a frame, or a blank pixel for gaps.
#[derive(Clone, Copy)]
struct Tile<'w, 'a> {
    /// Any of the windows that need it.
    window: &'w Window<'a>,
    frame: Option<usize>,
    part: Rect,
    /// Where the channels of its plane start in the images.
    channel: usize,
}

pub(crate) struct Mosaic<'w, 'a> {
    tiles: Vec<Tile<'w, 'a>>,
    pastes: Vec<Paste>,
    interrupt: &'w Interrupt,
    /// Its jobs are the tiles.
    prefetch: Prefetch,
}

/// A part of a frame and its place, whole or in strips of so many rows.
fn strips(part: Rect, place: Rect, rows: Option<usize>) -> impl Iterator<Item = (Rect, Rect)> {
    let rows = rows.unwrap_or(u32::MAX as usize);
    (0..i64::from(part.height())).step_by(rows).map(move |top| {
        let strip =
            |rect: Rect| Rect { y0: rect.y0 + top, y1: rect.y1.min(rect.y0 + top + rows as i64), ..rect };
        (strip(part), strip(place))
    })
}

impl<'w, 'a> Mosaic<'w, 'a> {
    /// Takes each window with the number of its image. Where it can, it keeps tiles to `most_samples`.
    pub fn new(
        windows: impl Iterator<Item = (usize, &'w Window<'a>)>,
        most_samples: usize,
        interrupt: &'w Interrupt,
    ) -> Result<Self> {
        let most_pixels =
            |window: &Window| (most_samples / window.layout().channels().len()).max(MIN_STRIP_PIXELS);
        let mut uses: Vec<(Tile, usize, Region)> = Vec::new();
        for (image, window) in windows {
            for &(channel, Piece { area, frame }) in &window.pieces {
                let (frame, part) = frame.unzip();
                let part = part.unwrap_or(Rect::sized(0, 0, 1, 1));
                let rows = most_pixels(window) / part.width().max(1) as usize;
                let is_cut = part.height() as usize > rows && part.height() == area.height();
                let rows = is_cut.then(|| window.min_strip_rows()).flatten().map(|least| rows.max(least));
                for (part, area) in strips(part, area, rows) {
                    memory::reserve(&mut uses, 1)?;
                    uses.push((Tile { window, frame, part, channel }, image, region(area)));
                }
            }
        }
        let frame_of = |tile: &Tile| (tile.window.picture(), tile.frame, tile.channel);
        uses.par_sort_unstable_by_key(|(tile, image, _)| (frame_of(tile), *image));

        let mut mosaic =
            Self { tiles: Vec::new(), pastes: Vec::new(), interrupt, prefetch: Prefetch::default() };
        memory::reserve(&mut mosaic.pastes, uses.len())?;
        let mut lengths = Vec::new();
        for alike in uses
            .chunk_by_mut(|(a, ..), (b, ..)| frame_of(a) == frame_of(b) && a.window.decodes_like(b.window))
        {
            let window = alike[0].0.window;
            match window.overhead() {
                Some(overhead) => {
                    let most = most_pixels(window) as f64;
                    sharing::group(alike, &|(tile, ..)| tile.part, overhead, most, &mut lengths);
                }
                None => lengths.push(alike.len()),
            }
        }
        let mut rest = &uses[..];
        for len in lengths {
            let alike = rest.split_off(..len).expect("the groups divide the uses");
            let first = alike[0].0;
            let part = alike.iter().map(|(tile, ..)| tile.part).fold(first.part, Rect::union);
            mosaic.pastes.extend(alike.iter().map(|&(own, image, to)| {
                let from = region(own.part.relative_to(part));
                Paste { tile: mosaic.tiles.len(), image, from: [from.x, from.y], channel: own.channel, to }
            }));
            memory::reserve(&mut mosaic.tiles, 1)?;
            mosaic.tiles.push(Tile { part, ..first });
        }
        let tiles = &mosaic.tiles;
        let remote: Vec<_> = (0..tiles.len()).filter(|&tile| tiles[tile].window.is_remote()).collect();
        if !remote.is_empty() {
            mosaic.prefetch = Prefetch::new(interrupt.watch(), &remote, |tile| {
                let Tile { window, frame, part, .. } = tiles[tile];
                frame.map_or_else(Wanted::default, |frame| window.wanted(frame, region(part)))
            });
        }
        Ok(mosaic)
    }
}

impl<'a> Tiles<'a> for Mosaic<'_, 'a> {
    fn sizes(&self) -> Vec<usize> {
        let size = |Tile { window, part, .. }: &Tile| {
            let pixel_len = window.layout().channels().len() * window.layout().sample_type().size();
            (part.width() as usize * part.height() as usize).saturating_mul(pixel_len) / USUAL_RATIO
        };
        self.tiles.iter().map(size).collect()
    }

    fn pastes(&self) -> &[Paste] {
        &self.pastes
    }

    fn plan(&self, tile: usize) -> Result<Plan<'a>> {
        self.interrupt.check()?;
        let Tile { window, frame, part, channel } = self.tiles[tile];
        let Some(frame) = frame else { return window.blank(channel) };
        self.prefetch.during(tile, || window.plan_part(frame, region(part), channel))
    }

    fn name(&self, tile: usize) -> String {
        let Tile { window, frame, .. } = self.tiles[tile];
        frame.map_or_else(|| "a gap".to_owned(), |frame| Tiling(window.level()).name_frame(frame))
    }
}
