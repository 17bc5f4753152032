//! Runs a batch on the current thread pool, into host memory.

use rayon::prelude::*;
use wavelith_codecs::batch::{BatchPlan, Image, Pasted, Tiles, check_fits, pastes_of, turns, zero_failures};
use wavelith_core::outcome::{FirstFailure, Outcome, merge};
use wavelith_core::pixels::Canvas;
use wavelith_core::{Backend, DecodedImage, DenseCudaBatchLayout, Result, SurfaceLayout, ensure, image};

/// The bytes of the images that are held for pixel operations at once.
const MAX_SOURCES_LEN: usize = 256 << 20;

/// Decodes each image into memory of its own.
pub fn decode_each<'a>(batch: &impl BatchPlan<'a>) -> Result<Vec<Result<DecodedImage>>> {
    let mut images: Vec<Option<DecodedImage>> = vec![None; batch.count()];
    let outcomes = run(batch, &mut images, |image, layout| {
        Ok(image.insert(image::zeroed(layout.clone(), Backend::Cpu)?).as_bytes_mut())
    })?;
    let finish = |(outcome, image): (Outcome, Option<_>)| {
        outcome.map(|warnings| image::with_warnings(image.expect("a sound image has memory"), warnings))
    };
    Ok(outcomes.into_iter().zip(images).map(finish).collect())
}

/// Decodes each image into its slot of `out`, which has `layout`. One that fails leaves zeros.
pub fn decode_into<'a>(
    batch: &impl BatchPlan<'a>,
    layout: &DenseCudaBatchLayout,
    out: &mut [u8],
) -> Result<Vec<Outcome>> {
    let len = layout.image().byte_len();
    let mut slots: Vec<_> =
        out.chunks_mut(layout.image_stride().max(len)).map(|slot| &mut slot[..len]).collect();
    let outcomes = run(batch, &mut slots, |slot, own| {
        check_fits(own, layout.image())?;
        let has_order = own.channels() == layout.image().channels();
        ensure!(has_order, InvalidArgument, "host memory must have the options' channel order");
        Ok(slot)
    })?;
    zero_failures(out, layout, &outcomes);
    Ok(outcomes)
}

/// Runs both rounds. Each image has a place, in which `memory` finds or makes room for it.
fn run<'a, 'p, P: Send>(
    batch: &impl BatchPlan<'a>,
    places: &'p mut [P],
    memory: impl Fn(&'p mut P, &SurfaceLayout) -> Result<&'p mut [u8]> + Sync,
) -> Result<Vec<Outcome>> {
    let start = |(index, place)| match batch.image(index)? {
        Image::Whole(plan) => Ok((plan.decode(memory(place, plan.layout())?), None)),
        Image::Pasted(pasted, warnings) => {
            let out = memory(place, pasted.layout())?;
            Ok((Ok(warnings), Some(Unfinished { pasted, out, source: None })))
        }
    };
    let started = places.par_iter_mut().enumerate().with_max_len(1).map(start);
    let (mut outcomes, mut unfinished): (Vec<_>, Vec<_>) =
        started.map(|started| started.unwrap_or_else(|error| (Err(error), None))).unzip();
    let pasted =
        unfinished.iter().enumerate().filter_map(|(index, image)| Some((index, &image.as_ref()?.pasted)));
    for mut turn in turns(pasted, MAX_SOURCES_LEN) {
        let own = turn[0]..turn[turn.len() - 1] + 1;
        let mut canvases: Vec<_> = outcomes.iter().map(|_| None).collect();
        for (index, image) in own.clone().zip(&mut unfinished[own.clone()]) {
            let canvas = image.as_mut().map(Unfinished::canvas).transpose();
            canvases[index] = canvas.map_err(|error| outcomes[index] = Err(error)).ok().flatten();
        }
        turn.retain(|&index| canvases[index].is_some());
        paste(&batch.tiles(&turn, usize::MAX)?, &canvases, &mut outcomes);
        drop(canvases);
        unfinished[own.clone()].par_iter_mut().zip(&mut outcomes[own]).for_each(|(image, outcome)| {
            if let Some(image) = image.take().filter(|_| outcome.is_ok()) {
                merge(outcome, &image.finish().map(|()| Vec::new()));
            }
        });
    }
    Ok(outcomes)
}

/// An image that waits for its tiles.
struct Unfinished<'p> {
    pasted: Pasted,
    /// The place of the result.
    out: &'p mut [u8],
    /// What the tiles are pasted into, if operations follow.
    source: Option<DecodedImage>,
}

impl Unfinished<'_> {
    fn canvas(&mut self) -> Result<Canvas<'_>> {
        Ok(match &self.pasted {
            Pasted::Result(layout) => Canvas::new(layout.clone(), self.out),
            Pasted::Source(operations) => {
                let source = self.source.insert(image::zeroed(operations.source.clone(), Backend::Cpu)?);
                Canvas::new(operations.source.clone(), source.as_bytes_mut())
            }
        })
    }

    fn finish(self) -> Result<()> {
        match (self.pasted, self.source) {
            (Pasted::Source(operations), Some(source)) => operations.run(source.as_bytes(), self.out),
            _ => Ok(()),
        }
    }
}

/// Decodes each tile and pastes it wherever it goes, so that a thread holds one tile at a time.
fn paste<'a>(tiles: &impl Tiles<'a>, canvases: &[Option<Canvas>], outcomes: &mut [Outcome]) {
    let decode = |tile| {
        let plan = tiles.plan(tile)?;
        let image = image::filled(plan.layout().clone(), Backend::Cpu, |out| plan.decode(out))?;
        for paste in pastes_of(tiles.pastes(), tile) {
            let canvas = canvases[paste.image].as_ref().expect("a pasted image has a canvas");
            canvas.paste(&image, paste.from, paste.channel, paste.to)?;
        }
        Ok(image.warnings().to_vec())
    };
    let failures: Vec<_> = canvases.iter().map(|_| FirstFailure::default()).collect();
    let unless_moot = |tile| {
        let failures = || pastes_of(tiles.pastes(), tile).iter().map(|paste| &failures[paste.image]);
        if failures().all(|failure| failure.precedes(tile)) {
            return Ok(Vec::new());
        }
        tiles.named(tile, &decode(tile)).inspect_err(|_| failures().for_each(|failure| failure.note(tile)))
    };
    let count = tiles.pastes().last().map_or(0, |last| last.tile + 1);
    let of_tiles: Vec<_> = (0..count).into_par_iter().with_max_len(1).map(unless_moot).collect();
    tiles.pastes().iter().for_each(|paste| merge(&mut outcomes[paste.image], &of_tiles[paste.tile]));
}
