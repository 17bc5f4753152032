//! JPEG 2000 plans as rows of a bundle's tables, and the launches that work through them.

mod jobs;
mod launch;
mod lookup;
mod schedule;
mod shared;
mod tables;
mod wavelet;

use std::ops::Range;

use wavelith_codecs::{ByCodec, Plan};
use wavelith_core::ErrorKind::Corrupt;
use wavelith_cuda::{CudaContext, Result};
use wavelith_j2k::Tile;

use self::jobs::BandStore;
use self::lookup::Lookup;
use self::schedule::Key;
use self::shared::blocks::{BAD_HT_BLOCK, BAD_SEGMENTATION_SYMBOL};
use self::tables::{Counts, Table, TableLayout, Tables, aligned_words};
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
    /// Where the tile's bands start in the image's scratch memory.
    bands: usize,
    /// Where its own words start there.
    scratch: usize,
    /// Its bytes of the image's payload.
    payload: Range<usize>,
    /// The image's rows up to its own last.
    end: Counts,
}

/// What a plan adds to a bundle. There is at least one share.
pub struct Footprint {
    shares: Vec<Share>,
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

    /// Writes the plan into tables that only count.
    fn needs(plan: &Plan) -> Option<(Needs, Footprint)> {
        let plan = own(plan).filter(|plan| !plan.tiles().is_empty())?;
        let components = Surface { address: 0, layout: plan.tile_output().layout() };
        let place = Place { payload: 0, scratch: 0, status: 0, components };
        let mut tables = Tables::default();
        let mut payload = Table::default();
        let mut footprint = Footprint { shares: Vec::with_capacity(plan.tiles().len()), keys: Vec::new() };
        for (tile, coded) in plan.tiles().iter().enumerate() {
            let bands = tables.scratch;
            let mut shares = runs(coded.blocks().iter().map(|block| block.len as usize), SHARE_BYTES);
            for (blocks, _) in [shares.next().unwrap_or_default()].into_iter().chain(shares) {
                let start = payload.next();
                let mut share = Share {
                    tile,
                    blocks,
                    bands,
                    scratch: tables.scratch,
                    payload: start..start,
                    end: Counts::ZERO,
                };
                share.write(plan, &place, &mut tables, &mut payload, Some(&mut footprint.keys));
                share.payload.end = payload.next();
                share.end = tables.counts();
                footprint.shares.push(share);
            }
        }
        let workspace = Key::state_bound(&footprint.keys);
        let needs = Needs {
            scratch: tables.scratch,
            workspace,
            held: plan.compose().map_or(0, |compose| compose.components.layout().byte_len()),
            uploaded: 0,
            is_light: false,
            is_heavy: workspace > 0 && payload.next() > HEAVY_BYTES,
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
                tables.scratch = places[at].scratch + share.scratch;
                share.write(plan, &places[at], tables, &mut Table::new(share.payload.start, bytes), None);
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
    /// Writes its rows and its payload; or counts them, and gives each job's key.
    fn write(
        &self,
        plan: &wavelith_j2k::Plan,
        place: &Place,
        tables: &mut Tables,
        payload: &mut Table<u8>,
        keys: Option<&mut Vec<Key>>,
    ) {
        let tile = &plan.tiles()[self.tile];
        let start = place.scratch + self.bands;
        let stores = band_stores(tile, start);
        if self.blocks.start == 0 {
            tables.allocate(stores.last().map_or(0, |last| last.end - start));
            wavelet::write(plan, tile, &stores, place.components, tables);
        }
        jobs::write(plan, self, &stores, place, tables, payload, keys);
    }
}

/// Places a tile's bands one after another from `start`.
fn band_stores(tile: &Tile, mut start: usize) -> Vec<BandStore> {
    let store = |band| {
        let store = BandStore::new(tile, band, start);
        start += aligned_words(store.end - start);
        store
    };
    tile.bands().iter().map(store).collect()
}
