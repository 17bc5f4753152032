//! Decoding on the CPU.
//!
//! The area is read in slabs of rows, so that only a small part of it is ever staged. While one
//! slab is read, the pixels that the earlier ones completed are reconstructed, in bands of output
//! rows for the threads and in patches for the cache.

mod colour;
mod lifting;
mod overlap;
mod patch;
mod store;
mod window;

use std::cell::RefCell;
use std::ops::Range;

use fearless_simd::dispatch;
use rayon::prelude::*;
use wavelith_core::Result;

use self::patch::Scratch;
use self::store::{SlabReader, Store};
use crate::geometry::{MACROBLOCK, Rect, intersect};
use crate::{Part, Plan};

/// The width and the height of a patch in macroblocks. Its window has one more each way.
const PATCH: [usize; 2] = [15, 4];
/// Without filters there is no margin to repay, and a flat patch stays in the nearest cache.
const UNFILTERED_PATCH: [usize; 2] = [16, 1];
/// Slabs may always have this many coded samples, which take about as many bytes.
const SLAB_SAMPLES: usize = 8 << 20;

thread_local! {
    /// A few hundred kilobytes, whose pages would otherwise be faulted in again for each image.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Decodes one codestream into its channels of `out`, and returns the warnings of its tiles.
pub fn decode(plan: &Plan, part: &Part, out: &mut [u8]) -> Result<Vec<String>> {
    let (mut reader, mut store) = (SlabReader::new(plan, part), Store::default());
    let ([columns, rows], area, height) = (part.crop.clone(), &part.area[1], slab_height(part));
    let (mut slab, mut ready) = (area.start..area.start, rows.start..rows.start);
    while ready.start < rows.end {
        slab = slab.end..area.end.min(slab.end + height);
        let pixels = [columns.clone(), ready.clone()];
        let (runs, rendered) =
            rayon::join(|| reader.read(&slab), || render(plan, part, &store, &pixels, out));
        rendered?;
        // A patch needs the macroblock row that its end lies in, and the one after that.
        let end = if slab.end == area.end { rows.end } else { cut(part, slab.end.saturating_sub(2)) };
        ready = intersect(&(ready.end..end), &rows);
        store.drop_above(part.with_neighbours(1, part.macroblocks_for(1, &ready)).start);
        store.extend(runs?);
    }
    Ok(reader.warnings)
}

/// Rows of macroblocks in a slab: enough for the threads to share, within a bound on memory.
fn slab_height(part: &Part) -> usize {
    let ([across, down], [columns, rows]) = (part.tiles().map(|tiles| tiles.len()), &part.area);
    let threads = rayon::current_num_threads();
    let for_bands = PATCH[1] * threads.min(2 * across * down);
    let for_tiles =
        if down > 1 && threads > 1 { (2 * threads).div_ceil(across) * rows.len().div_ceil(down) } else { 0 };
    let affordable = SLAB_SAMPLES / (columns.len() * part.transform.channels * MACROBLOCK * MACROBLOCK);
    let share = rows.len() >> (2 + 2 * part.transform.reduce());
    for_bands.max(for_tiles).min(affordable.max(share)).max(2 * PATCH[1])
}

/// The size of patches in macroblocks, and how many pixels into a macroblock they start. Where
/// filters reach across macroblocks, a patch that ends in the middle of one needs nothing of the next.
fn patch_shape(part: &Part) -> ([usize; 2], usize) {
    let filtered = part.transform.overlap > 0 || part.transform.subsampling[0] > 0;
    if filtered || part.orientation.transpose { (PATCH, MACROBLOCK / 2) } else { (UNFILTERED_PATCH, 0) }
}

/// The pixel in a macroblock at which patches may end.
fn cut(part: &Part, macroblock: usize) -> usize {
    (macroblock * MACROBLOCK + patch_shape(part).1) >> part.transform.reduce()
}

/// Splits pixels along an axis into the extents of patches.
fn pieces(part: &Part, axis: usize, pixels: &Range<usize>) -> Vec<Range<usize>> {
    let (mut pieces, mut start, (size, offset)) = (Vec::new(), pixels.start, patch_shape(part));
    while start < pixels.end {
        let macroblock = (start << part.transform.reduce()).saturating_sub(offset) / MACROBLOCK;
        let end = cut(part, macroblock + size[axis]).min(pixels.end);
        pieces.push(std::mem::replace(&mut start, end)..end);
    }
    pieces
}

/// Where some pixels of the crop land in the output, before any transposition.
fn in_output(part: &Part, axis: usize, pixels: &Range<usize>) -> Range<usize> {
    let crop = &part.crop[axis];
    part.orientation.flipped(axis, pixels.start - crop.start..pixels.end - crop.start, crop.len())
}

fn render(plan: &Plan, part: &Part, store: &Store, pixels: &Rect, out: &mut [u8]) -> Result<()> {
    // The stored axes that run along the output's rows and down its columns.
    let [along, down] = part.orientation.swap([0, 1]);
    let (patches, mut bands) = (pieces(part, along, &pixels[along]), pieces(part, down, &pixels[down]));
    if part.orientation.flip[down] {
        bands.reverse();
    }
    let mut writer = plan.output().writer(out)?;
    let jobs: Vec<_> = bands
        .iter()
        .map(|band| (band, writer.split_off_above(|_| in_output(part, down, band).end as u32)))
        .collect();
    jobs.into_par_iter().for_each(|(band, mut writer)| {
        SCRATCH.with_borrow_mut(|scratch| {
            for piece in &patches {
                let patch = part.orientation.swap([piece.clone(), band.clone()]);
                dispatch!(plan.level, simd => scratch.render(simd, part, store, &patch, &mut writer));
            }
        });
    });
    Ok(())
}
