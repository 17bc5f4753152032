//! Which stored resolution to read: for a patch at so many microns a pixel, a thumbnail, or a resize.

use wavelith_container::{Level, Rect};
use wavelith_core::{Codec, DecodeOptions, Fit, Result, ensure, error};

use super::choice::Choice;
use super::window::region;
use crate::file::Opened;

/// A level counts as fine enough if its pixels are at most this much larger than those asked for.
const MPP_TOLERANCE: f64 = 1.02;
/// A stated resolution that is coarser than the wanted one by more than this factor is not believed.
const MAX_ENLARGEMENT: f64 = 32.0;

/// An automatic reduction leaves pixels out of a picture that has more than these, and no resolutions of its own.
const MAX_UNFILTERED_PIXELS: f64 = (64 << 20) as f64;

/// Turns a resolution, a thumbnail and an automatic reduction into a level, an area, a reduction and a resize.
pub fn settle(choice: &mut Choice, options: &mut DecodeOptions, file: &Opened, series: usize) -> Result<()> {
    let levels = &file.container.series[series].levels;
    if let Some(mpp) = choice.mpp {
        let stated =
            choice.source_mpp.map(|mpp| [mpp; 2]).or(file.container.metadata(series)?.microns_per_pixel);
        at_mpp(choice, options, levels, stated, mpp)?;
    }
    let area = choice.area(file.level(series, choice.level)?, options)?;
    if let Some((width, height)) = choice.thumbnail {
        ensure!(options.resize.is_none(), InvalidArgument, "a thumbnail takes no other size");
        ensure!(width > 0 && height > 0, InvalidArgument, "a thumbnail of {width}x{height} is empty");
        let factor = spare(area, (width, height), Fit::Contain).max(1.0);
        let side = |len: u32| ((f64::from(len) / factor).round() as u32).max(1);
        options.resize = Some((side(area.width()), side(area.height())));
        options.fit = Fit::Stretch;
        options.auto_reduce = true;
    }
    if !options.auto_reduce {
        return Ok(());
    }
    let size =
        options.resize.ok_or_else(|| error!(InvalidArgument, "an automatic reduction needs a resize"))?;
    ensure!(options.reduce == 0, InvalidArgument, "the reduction is chosen automatically, so give none");
    let fit = options.fit;
    let mut area = area;
    if choice.frame.is_none() {
        let from = &levels[choice.level];
        let coarser = levels.iter().enumerate().skip(choice.level + 1).rev();
        let mut scaled = coarser.map(|(index, level)| (index, scaled(area, from, level)));
        if let Some((index, scaled)) = scaled.find(|&(_, scaled)| spare(scaled, size, fit) >= 1.0) {
            (choice.level, area) = (index, scaled);
            match &mut choice.patch {
                Some(patch) => *patch = ((area.x0, area.y0), (area.width(), area.height())),
                None => options.region = options.region.map(|_| region(area)),
            }
        }
    }
    options.reduce = (spare(area, size, fit).log2() as u8).min(stored_halvings(
        file,
        series,
        &levels[choice.level],
        area,
    )?);
    Ok(())
}

/// The greatest factor by which an area can shrink and still have the samples for a resize.
fn spare(area: Rect, (width, height): (u32, u32), fit: Fit) -> f64 {
    let across = f64::from(area.width()) / f64::from(width.max(1));
    let down = f64::from(area.height()) / f64::from(height.max(1));
    if fit == Fit::Contain { across.max(down) } else { across.min(down) }
}

/// The same part of the picture on another level.
fn scaled(area: Rect, from: &Level, to: &Level) -> Rect {
    let across = |at: i64| (at as f64 * f64::from(to.width()) / f64::from(from.width())).round() as i64;
    let down = |at: i64| (at as f64 * f64::from(to.height()) / f64::from(from.height())).round() as i64;
    let (x, y) = (across(area.x0), down(area.y0));
    Rect::sized(x, y, (across(area.x1) - x) as u32, (down(area.y1) - y) as u32)
}

/// How often to halve a level's frames at most, with their edges staying on whole pixels.
fn stored_halvings(file: &Opened, series: usize, level: &Level, area: Rect) -> Result<u8> {
    let info = file.info(series)?;
    let (width, height) = level.tile_size();
    let whole = |tile: u32, all: u32| if tile < all { tile.trailing_zeros() as u8 } else { u8::MAX };
    let is_filtered = matches!(info.codec, Codec::Jpeg2000 | Codec::Htj2k | Codec::JpegXr | Codec::Jpeg);
    let has_palette = info.components.len() < info.channels
        || file.container.tones(series, 0).is_ok_and(|tones| tones.palette.is_some());
    let excess = f64::from(area.width()) * f64::from(area.height()) / MAX_UNFILTERED_PIXELS;
    // A filter would mix a palette's indices. The other codecs only leave pixels out, which aliases.
    let wanted = match is_filtered {
        true if has_palette => 0,
        true => u8::MAX,
        false => (excess.log2() / 2.0).ceil() as u8,
    };
    let most = if wanted > 0 { wanted.min(file.max_reduce(level)?.unwrap_or(0)) } else { 0 };
    Ok(most.min(whole(width, level.width())).min(whole(height, level.height())))
}

/// Moves a patch to the coarsest level that is fine enough, and resizes it from there.
fn at_mpp(
    choice: &mut Choice,
    options: &mut DecodeOptions,
    levels: &[Level],
    stated: Option<[f64; 2]>,
    mpp: f64,
) -> Result<()> {
    let (corner, size) = choice.patch.ok_or_else(|| error!(InvalidArgument, "a resolution needs a patch"))?;
    ensure!(choice.level == 0, InvalidArgument, "give a level or a resolution, not both");
    let own = stated.ok_or_else(|| {
        error!(
            InvalidArgument,
            "the file does not state its resolution; give it with source_mpp, in microns a pixel"
        )
    })?;
    for value in [mpp, own[0], own[1]] {
        ensure!(
            value > 0.0 && value.is_finite(),
            InvalidArgument,
            "{value} microns a pixel is no resolution"
        );
    }
    ensure!(
        choice.source_mpp.is_some() || own[0].max(own[1]) <= mpp * MAX_ENLARGEMENT,
        InvalidArgument,
        "the file states {:.1} microns a pixel, over {MAX_ENLARGEMENT} times the {mpp} that is asked for, which is \
         likely a writer's default; give the true one with source_mpp",
        own[0].max(own[1])
    );
    let is_fine = |level: &Level| own[0].max(own[1]) * level.downsample() <= mpp * MPP_TOLERANCE;
    choice.level = levels.iter().rposition(is_fine).unwrap_or(0);
    let downsample = levels[choice.level].downsample();
    let start = |at: i64| (at as f64 / downsample).round() as i64;
    let len =
        |len: u32, own: f64| ((f64::from(len) * mpp / (own * downsample)).round() as u32).max(len.min(1));
    choice.patch = Some(((start(corner.0), start(corner.1)), (len(size.0, own[0]), len(size.1, own[1]))));
    if options.resize.is_none() {
        options.resize = Some(size);
        options.fit = Fit::Stretch;
    }
    Ok(())
}
