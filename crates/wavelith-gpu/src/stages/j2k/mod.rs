//! JPEG 2000 plans as rows of a bundle's tables, and the launches that work through them.

mod jobs;
mod launch;
mod lookup;
mod outline;
mod schedule;
mod shared;
mod stores;
mod tables;
mod wavelet;

use std::ops::Range;
use std::sync::Arc;

use wavelith_codecs::{ByCodec, Plan};
use wavelith_core::ErrorKind::Corrupt;
use wavelith_cuda::{CudaContext, Result};
use wavelith_j2k::Band;

use self::jobs::Measure;
use self::lookup::Lookup;
use self::outline::Outline;
use self::schedule::Key;
use self::shared::blocks::{BAD_HT_BLOCK, BAD_SEGMENTATION_SYMBOL};
use self::stores::{Starts, UNUSED};
use self::tables::{Counts, TableLayout, Tables};
use super::pixels::Surface;
use super::{Faults, Needs, Stage};
use crate::pipeline::bundle::{Bundle, Image};
use crate::pipeline::runs;
use crate::pipeline::upload::{Portion, Upload};
use crate::pipeline::wave::Launcher;

/// A tile is cut into shares of about this many coded bytes, so that many threads can stage a large one.
const SHARE_BYTES: usize = 128 << 10;
/// A Part 1 image with more coded bytes than this is heavy.
const HEAVY_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct J2k {
    programs: shared::Programs,
    lookup: Lookup,
}

/// Some blocks of a tile; and with its first, its wavelet.
struct Share {
    tile: usize,
    blocks: Range<usize>,
    /// How many of those are jobs.
    jobs: usize,
    outline: Arc<Outline>,
    /// The tile's part of [`Footprint::starts`].
    starts: Range<usize>,
    /// Where its blocks' states start in the image's scratch memory.
    state: usize,
    /// Its bytes of the image's payload.
    payload: Range<usize>,
    /// Where those start in the file, if they need no gathering.
    start_in_file: Option<usize>,
    /// The image's rows up to its own last.
    end: Counts,
}

/// What a plan adds to a bundle. There is at least one share.
pub struct Footprint {
    shares: Vec<Share>,
    /// Of the stores of all tiles, in the image's scratch memory.
    starts: Vec<u32>,
    /// A key for each job.
    keys: Vec<Key>,
}

impl Footprint {
    fn last(&self) -> &Share {
        self.shares.last().expect("a plan with a stage has a tile")
    }
}

pub struct Staged {
    /// The address of the tables.
    tables: u64,
    layout: TableLayout,
    /// A key for each job.
    keys: Vec<Key>,
}

/// Where one submission has put a plan.
#[derive(Clone, Copy)]
struct Place<'p> {
    payload: u64,
    scratch: usize,
    status: u32,
    /// Where its tiles store.
    components: Surface<'p>,
}

fn own<'p>(plan: &'p Plan) -> Option<&'p wavelith_j2k::Plan<'p>> {
    if let ByCodec::J2k(plan) = plan.by_codec() { Some(plan) } else { None }
}

impl Stage for J2k {
    const FAULTS: Faults = &[
        (BAD_HT_BLOCK, Corrupt, "an HT code-block is invalid", "was replaced by zeros"),
        (
            BAD_SEGMENTATION_SYMBOL,
            Corrupt,
            "a code-block has a wrong segmentation symbol",
            "was replaced by zeros",
        ),
    ];
    type Work = Footprint;
    type Staged = Staged;

    fn declare(header: &mut String) {
        shared::blocks::declare(header);
        shared::wavelet::declare(header);
    }

    fn load(context: &CudaContext) -> Result<Self> {
        Ok(Self { programs: shared::Programs::load(context)?, lookup: Lookup::upload(context)? })
    }

    fn needs(plan: &Plan) -> Option<(Needs, Footprint)> {
        let plan = own(plan).filter(|plan| !plan.tiles().is_empty())?;
        let (mut shares, mut starts) = (Vec::with_capacity(plan.tiles().len()), Vec::new());
        let mut keys = Vec::with_capacity(plan.tiles().iter().map(|tile| tile.blocks().len()).sum());
        let (mut scratch, mut payload, mut rows) = (0, 0, Counts::ZERO);
        for (index, tile) in plan.tiles().iter().enumerate() {
            let (outline, first) = (Outline::of(tile), starts.len());
            starts.extend(outline.wavelet.stores.iter().enumerate().map(|(index, store)| {
                let is_coded =
                    |band: &Band| tile.blocks()[band.blocks.clone()].iter().any(|block| block.passes > 0);
                if !tile.bands().get(index).is_none_or(is_coded) {
                    return UNUSED;
                }
                scratch += store.words;
                (scratch - store.words) as u32
            }));
            rows = rows + &outline.wavelet.rows;
            let is_small = plan.bytes().len() <= SHARE_BYTES;
            let mut cuts = runs(tile.blocks().iter().map(|block| block.len as usize), SHARE_BYTES);
            let mut cuts = std::iter::from_fn(|| if is_small { None } else { Some(cuts.next()?.0) });
            for blocks in [cuts.next().unwrap_or(0..tile.blocks().len())].into_iter().chain(cuts) {
                let Measure { state, len, start_in_file } =
                    jobs::measure(tile, &outline.blanks, blocks.clone(), &starts[first..], &mut keys);
                let jobs = keys.len() - rows.jobs as usize;
                rows.jobs += jobs as u32;
                shares.push(Share {
                    tile: index,
                    blocks,
                    jobs,
                    outline: outline.clone(),
                    starts: first..starts.len(),
                    state: scratch,
                    payload: payload..payload + len,
                    start_in_file,
                    end: rows,
                });
                (scratch, payload) = (scratch + state, payload + len);
            }
        }
        let footprint = Footprint { shares, starts, keys };
        let workspace = Key::state_bound(&footprint.keys);
        let needs = Needs {
            scratch,
            workspace,
            held: plan.compose().map_or(0, |compose| compose.components.layout().byte_len()),
            is_heavy: workspace > 0 && payload > HEAVY_BYTES,
            ..Needs::default()
        };
        Some((needs, footprint))
    }

    fn write(&self, bundle: &mut Bundle, images: &[Image<Footprint>]) -> Result<Staged> {
        // For each image, the rows of those before it.
        let mut total = Counts::ZERO;
        let starts = images.iter().map(|image| {
            let start = total;
            total = start + &image.work.last().end;
            start
        });
        let starts: Vec<_> = starts.collect();
        let layout = TableLayout::new(total);
        let payloads = images.iter().map(|image| (image.residence, image.work.last().payload.end));
        let upload = Upload::new(bundle, layout.len, payloads)?;

        let mut places = Vec::with_capacity(images.len());
        for (at, image) in images.iter().enumerate() {
            let mut components = image.surface;
            if let Some(compose) = image.plan.compose() {
                components = Surface { address: image.held, layout: compose.components.layout() };
                bundle.pixels.compose(compose, components, image.surface, image.plan.output());
            }
            places.push(Place {
                payload: upload.payload(at),
                scratch: image.scratch,
                status: image.status,
                components,
            });
        }

        let shares = images.iter().enumerate().flat_map(|(at, image)| {
            image
                .work
                .shares
                .iter()
                .map(move |share| (Portion { image: at, bytes: share.payload.clone() }, share))
        });
        let (portions, shares): (Vec<_>, Vec<_>) = shares.unzip();
        upload.send(bundle, &portions, |tables, pieces| {
            let mut tables = layout.over(tables);
            let rows_of = |piece: Range<usize>| {
                let last = piece.end - 1;
                tables.split_off_before(&(starts[portions[last].image] + &shares[last].end))
            };
            pieces.write(rows_of, |tables, portion, bytes| {
                let (at, share) = (portions[portion].image, shares[portion]);
                let plan = own(images[at].plan).expect("the stage took the plan");
                share.write(plan, &images[at].work.starts, &places[at], tables, bytes);
            })
        })?;
        let keys = images.iter().map(|image| &image.work.keys[..]).collect::<Vec<_>>().concat();
        Ok(Staged { tables: upload.tables(), layout, keys })
    }

    fn launch(&self, wave: &mut Launcher, bundles: Vec<Staged>) -> Result<()> {
        launch::all(self, wave, &bundles)
    }
}

impl Share {
    /// Writes its rows, and its payload unless that is empty.
    fn write(
        &self,
        plan: &wavelith_j2k::Plan,
        starts: &[u32],
        place: &Place,
        tables: &mut Tables,
        payload: &mut [u8],
    ) {
        let starts = Starts { image: place.scratch as u32, stores: &starts[self.starts.clone()] };
        if self.blocks.start == 0 {
            self.outline.wavelet.write(plan, &plan.tiles()[self.tile], starts, place.components, tables);
        }
        jobs::write(plan, self, starts, place, &mut tables.jobs, payload);
    }
}
