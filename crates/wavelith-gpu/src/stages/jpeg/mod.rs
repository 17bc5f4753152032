//! JPEG with one sequential or lossless scan, entropy decoding included.
//!
//! A Huffman decoder that starts at a wrong bit soon falls into step with the right one. So a scan is cut
//! into *pieces*, a thread for each guesses where its first block begins, and guesses are repaired until
//! each piece begins where the one before it ends. One more walk notes where every block begins. From there
//! on a block has a thread of its own. Lossless samples take the same way, as blocks of one difference.

mod scan;
mod shared;
mod tasks;

use wavelith_codecs::{ByCodec, Plan};
use wavelith_core::ErrorKind::{Corrupt, Truncated};
use wavelith_cuda::{CudaContext, Result};

use self::scan::Footprint;
use self::shared::{
    JPEG_BAD_CODE_WORD, JPEG_BAD_RESTART, JPEG_BLOCK_THREADS, JPEG_CHUNK_THREADS, JPEG_CUT,
    JPEG_EARLY_MARKER, JPEG_LONG_BLOCK, JPEG_MISSING_RESTART, JPEG_PIXEL_THREADS, JPEG_SEGMENT,
    JPEG_SUM_THREADS, JpegArgs, Programs,
};
use self::tasks::{LISTS, List, Tasks};
use super::pixels::shared::Slice;
use super::{Faults, Needs, Stage};
use crate::pipeline::bundle::{Bundle, Image};
use crate::pipeline::copy::copy_past_cache;
use crate::pipeline::upload::{Portion, Upload};
use crate::pipeline::wave::{Launcher, Slices};

/// A scan is staged in portions of this size, so that many threads can share a large one.
const PORTION_BYTES: usize = 128 << 10;
const GRAY: &str = "what is lost is gray";

#[derive(Debug)]
pub struct Jpeg(Programs);

fn own<'p>(plan: &'p Plan) -> Option<&'p wavelith_jpeg::Plan<'p>> {
    if let ByCodec::Jpeg(plan) = plan.by_codec() { Some(plan) } else { None }
}

impl Stage for Jpeg {
    const FAULTS: Faults = &[
        (JPEG_BAD_RESTART, Corrupt, "the JPEG scan has a marker out of turn", GRAY),
        (JPEG_MISSING_RESTART, Truncated, "the JPEG scan ends where a restart marker should be", GRAY),
        (JPEG_CUT, Truncated, "the JPEG scan ends early", GRAY),
        (JPEG_EARLY_MARKER, Corrupt, "the JPEG scan has a marker too early", GRAY),
        (JPEG_LONG_BLOCK, Corrupt, "the JPEG scan has too many coefficients in a block", GRAY),
        (JPEG_BAD_CODE_WORD, Corrupt, "the JPEG scan has an invalid Huffman code", GRAY),
    ];
    type Work = Footprint;
    type Staged = [Slice; LISTS];

    fn declare(header: &mut String) {
        shared::declare(header);
    }

    fn load(context: &CudaContext) -> Result<Self> {
        Programs::load(context).map(Self)
    }

    fn needs(plan: &Plan) -> Option<(Needs, Footprint)> {
        let footprint = Footprint::new(own(plan)?)?;
        Some((Needs { scratch: footprint.scratch, is_light: true, ..Needs::default() }, footprint))
    }

    fn write(&self, bundle: &mut Bundle, images: &[Image<Footprint>]) -> Result<Self::Staged> {
        let plan = |image: usize| own(images[image].plan).expect("the stage took the plan");
        let coded = |image: usize| plan(image).data(&plan(image).scans()[0]);
        let mut tasks = Tasks::with_capacity(images.len());
        let mut portions = Vec::with_capacity(images.len());
        for (at, image) in images.iter().enumerate() {
            tasks.push(plan(at), image);
            let len = coded(at).len();
            let starts = (0..len.max(1)).step_by(PORTION_BYTES);
            portions.extend(
                starts.map(|start| Portion { image: at, bytes: start..len.min(start + PORTION_BYTES) }),
            );
        }

        let payloads = images.iter().enumerate().map(|(at, image)| (image.residence, coded(at).len()));
        let upload = Upload::new(bundle, tasks.byte_len(), payloads)?;
        let slices = tasks.place(&upload);
        upload.send(bundle, &portions, |tables, pieces| {
            tasks.copy_to(tables);
            pieces.write(drop, |(), portion, out| {
                let Portion { image, bytes } = &portions[portion];
                copy_past_cache(out, &coded(*image)[bytes.start..][..out.len()]);
            })
        })?;
        Ok(slices)
    }

    fn launch(&self, wave: &mut Launcher, bundles: Vec<Self::Staged>) -> Result<()> {
        let mut slices = Slices::default();
        let lists: [_; LISTS] =
            std::array::from_fn(|list| slices.add(bundles.iter().map(|bundle| bundle[list])));
        let [table] = wave.upload([slices.bytes()], &[])?;
        macro_rules! launch {
            ($how:ident, $kernel:ident, $list:expr, $threads:expr) => {{
                let (config, tasks) = lists[$list as usize].launch(table, wave.scratch, $threads, 1);
                let args = JpegArgs { slices: tasks.slices, scratch: wave.scratch, status: wave.status };
                wave.$how(&self.0.$kernel, config, args)
            }};
        }
        launch!(launch, survey, List::Chunks, JPEG_CHUNK_THREADS)?;
        launch!(launch, unstuff, List::Chunks, JPEG_CHUNK_THREADS)?;
        launch!(launch, synchronise, List::Segments, JPEG_SEGMENT)?;
        launch!(launch, join, List::Seams, JPEG_SEGMENT)?;
        let has = |list: List| bundles.iter().any(|bundle| bundle[list as usize].count > 0);
        if has(List::Blocks) {
            launch!(launch, index, List::Segments, JPEG_SEGMENT)?;
        }
        if has(List::Rows) {
            launch!(launch, differences, List::Segments, JPEG_SEGMENT)?;
        }
        launch!(launch, sums, List::Runs, JPEG_SUM_THREADS)?;
        launch!(launch, planes, List::Blocks, JPEG_BLOCK_THREADS)?;
        launch!(launch_to_output, pixels, List::Strips, JPEG_PIXEL_THREADS)?;
        launch!(launch_to_output, rows, List::Rows, JPEG_PIXEL_THREADS)
    }
}
