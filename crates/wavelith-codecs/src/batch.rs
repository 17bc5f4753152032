//! A batch as both back ends run it, in two rounds: first its images, then the tiles of those that
//! turn out to be pasted together.
//!
//! Nothing is read or planned until a back end asks. So the device decodes the first images while the
//! host plans the later ones, and a plan is made, used and freed by one thread.

use std::sync::Arc;

use wavelith_core::outcome::Outcome;
use wavelith_core::pixels::Operations;
use wavelith_core::{DenseCudaBatchLayout, Region, Result, SurfaceLayout, ensure};

use crate::Plan;

/// What an image of a batch turns out to be.
#[derive(Debug)]
pub enum Image<P> {
    /// One frame, which decodes straight into the image's place.
    Whole(P),
    /// Parts of tiles, and the warnings so far.
    Pasted(Pasted, Vec<String>),
}

impl<P> Image<P> {
    /// The same image with another kind of plan.
    pub fn map<Q>(self, convert: impl FnOnce(P) -> Q) -> Image<Q> {
        match self {
            Self::Whole(plan) => Image::Whole(convert(plan)),
            Self::Pasted(pasted, warnings) => Image::Pasted(pasted, warnings),
        }
    }
}

/// What becomes of the tiles of an image.
#[derive(Clone, Debug)]
pub enum Pasted {
    /// They cover this layout between them, and are the result.
    Result(SurfaceLayout),
    /// They cover the source of these operations, which make the result once all are pasted.
    Source(Arc<Operations>),
}

impl Pasted {
    /// That of the result.
    pub fn layout(&self) -> &SurfaceLayout {
        match self {
            Self::Result(layout) => layout,
            Self::Source(operations) => operations.output.layout(),
        }
    }
}

/// Shares numbered images among turns of the second round, so that the sources of a turn take at most `limit`
/// bytes, unless it has only one.
pub fn turns<'p>(images: impl Iterator<Item = (usize, &'p Pasted)>, limit: usize) -> Vec<Vec<usize>> {
    let mut turns: Vec<Vec<usize>> = Vec::new();
    let mut held = 0;
    for (image, pasted) in images {
        let len = if let Pasted::Source(operations) = pasted { operations.source.byte_len() } else { 0 };
        held += len;
        match turns.last_mut() {
            Some(turn) if held <= limit || len == 0 => turn.push(image),
            _ => {
                turns.push(vec![image]);
                held = len;
            }
        }
    }
    turns
}

/// A rectangle of a tile, and its place in an image.
#[derive(Clone, Copy, Debug)]
pub struct Paste {
    /// The number of the tile.
    pub tile: usize,
    /// The number of the image.
    pub image: usize,
    /// The first column and row in the tile, which repeats its last ones if it is too small.
    pub from: [u32; 2],
    /// The channel of the image that the tile's first goes to.
    pub channel: usize,
    /// The place, which lies inside the image.
    pub to: Region,
}

/// The second round of a batch.
pub trait Tiles<'a>: Sync {
    /// About the coded bytes of each tile.
    fn sizes(&self) -> Vec<usize>;

    /// Where the tiles go, sorted by tile.
    fn pastes(&self) -> &[Paste];

    /// Reads and plans a tile. It has the type and order of the images that it goes into.
    fn plan(&self, tile: usize) -> Result<Plan<'a>>;

    /// What messages call a tile, such as `tile 3`.
    fn name(&self, tile: usize) -> String;

    /// A tile's outcome, with its name before an error.
    fn named(&self, tile: usize, outcome: &Outcome) -> Outcome {
        outcome.clone().map_err(|error| error.context(self.name(tile)))
    }
}

/// The pastes of one tile.
pub fn pastes_of(pastes: &[Paste], tile: usize) -> &[Paste] {
    let from = &pastes[pastes.partition_point(|paste| paste.tile < tile)..];
    &from[..from.partition_point(|paste| paste.tile == tile)]
}

/// The work of one call.
pub trait BatchPlan<'a>: Sync {
    /// The number of images.
    fn count(&self) -> usize;

    /// About the coded bytes of each image's plan.
    fn sizes(&self) -> Vec<usize>;

    /// Reads and plans an image. Back ends ask on any threads.
    fn image(&self, index: usize) -> Result<Image<Plan<'a>>>;

    /// The image whose plan is `whole` as one that is pasted, if parts of it cost no more than their share.
    fn in_parts(&self, index: usize, whole: &Plan) -> Option<(Pasted, Vec<String>)>;

    /// The tiles of some images that the first round has found to be pasted. Where it can, it cuts those
    /// of more than `most_samples`.
    fn tiles(&self, images: &[usize], most_samples: usize) -> Result<impl Tiles<'a>>;

    /// Whether it should hold up other work on the device as little as it can, though it then ends later.
    fn is_background(&self) -> bool;
}

/// Zeros the slots of a dense batch in host memory whose images failed.
pub fn zero_failures(out: &mut [u8], layout: &DenseCudaBatchLayout, outcomes: &[Outcome]) {
    for (index, _) in outcomes.iter().enumerate().filter(|(_, outcome)| outcome.is_err()) {
        out[index * layout.image_stride()..][..layout.image().byte_len()].fill(0);
    }
}

/// Fails unless an image can go into a slot of a dense batch.
pub fn check_fits(image: &SurfaceLayout, slot: &SurfaceLayout) -> Result<()> {
    ensure!(
        image.holds_same_samples(slot),
        InvalidArgument,
        "the image is {image}, and its destination is {slot}"
    );
    Ok(())
}
