//! What to decode of a file, checked once for both back ends.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use fearless_simd::Level;
use wavelith_core::geometry::region_within;
use wavelith_core::output::{Declared, Output};
use wavelith_core::stored::{Excerpt, Stored};
use wavelith_core::{DecodeOptions, Error, Result, ensure, error};

use crate::container::Container;
use crate::conversion::Conversion;
use crate::geometry::{MACROBLOCK, Orientation, Rect, intersect};
use crate::header::{BAND_NAMES, HIGHPASS, Header};
use crate::index::{Head, Index};
use crate::packets::Packets;

/// At this reduction a macroblock is one pixel.
pub const MAX_REDUCE: u8 = 4;
/// Every macroblock takes at least a bit. Lenient decoding makes up no more than this many.
const MAX_MISSING_MACROBLOCKS: u64 = 1 << 22;

/// A JPEG XR image with everything settled that can be known from its headers.
#[derive(Clone)]
pub struct Plan<'a> {
    pub(crate) bytes: Cow<'a, [u8]>,
    /// Which ranges of the file `bytes` holds, unless it is all of it.
    excerpt: Option<Excerpt>,
    parts: Vec<Part>,
    output: Output,
    warnings: Vec<String>,
    pub(crate) lenient: bool,
    pub(crate) level: Level,
}

/// How to get from the macroblocks of a codestream to values at the size of the output.
#[derive(Clone, Copy, Debug)]
pub struct Transform {
    /// Coded channels, with interleaved alpha as the last.
    pub channels: usize,
    /// How many times the columns and the rows of channels 1 and 2 are halved.
    pub subsampling: [usize; 2],
    /// Where their samples lie, in quarters of a pixel from the first luma sample.
    pub centring: [u8; 2],
    /// A bit for each channel whose lowpass transform is followed by doubling.
    pub doubled: u32,
    /// On how many levels the overlap filter runs: on pixels from 1, on the lowpass plane from 2.
    pub overlap: u32,
    /// Whether the overlap filters are those of HD Photo.
    pub legacy: bool,
    /// Whether to stop at the lowpass plane, which has one value for each block of 4x4 pixels.
    pub lowpass_only: bool,
    /// Then squares of `1 << shrink` values are averaged.
    pub shrink: usize,
    /// And multiplied by this many 65536ths.
    pub gain: i32,
}

/// One codestream of the file, which fills some channels of the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Part {
    /// The macroblocks that the output depends on.
    pub area: Rect,
    /// The pixels to deliver, after reduction, counted from the corner of the first coded macroblock.
    pub crop: Rect,
    /// How they are turned.
    pub orientation: Orientation,
    /// How they are reconstructed.
    pub transform: Transform,
    /// How they become samples.
    pub conversion: Conversion,
    /// The output channel that the first of those goes to.
    pub first_channel: usize,
    pub(crate) header: Header,
    pub(crate) packets: Arc<Packets>,
    /// The codestream's place in the file.
    pub(crate) bytes: Range<usize>,
}

impl Index {
    /// What [`Plan::new`] would make of the file that the index was made from.
    pub fn plan(
        &self,
        file: &dyn Stored,
        options: &DecodeOptions,
        declared: Declared,
    ) -> Result<Plan<'static>> {
        let plan = Plan::without_bytes(self, options, declared)?;
        let mut ranges = Vec::new();
        for part in &plan.parts {
            for tile in part.each_tile() {
                wavelith_core::memory::reserve(&mut ranges, BAND_NAMES.len())?;
                ranges.extend(part.packets_of(tile).flatten());
            }
        }
        let excerpt = Excerpt::new(ranges);
        Ok(Plan { bytes: excerpt.read(file)?.into(), excerpt: Some(excerpt), ..plan })
    }
}

impl<'a> Plan<'a> {
    /// Reads the headers of a file or a bare codestream.
    pub fn new(bytes: Cow<'a, [u8]>, options: &DecodeOptions, declared: Declared) -> Result<Self> {
        let plan = Self::without_bytes(&Index::new(&&*bytes)?, options, declared)?;
        Ok(Self { bytes, ..plan })
    }

    fn without_bytes(index: &Index, options: &DecodeOptions, declared: Declared) -> Result<Self> {
        let reduce = options.reduce;
        ensure!(
            reduce <= MAX_REDUCE,
            InvalidArgument,
            "JPEG XR can be reduced {MAX_REDUCE} times at most, not {reduce}"
        );
        let container = &index.container;
        let mut warnings = Vec::new();
        let mut tolerate = |error: Error| {
            warnings.push(error.to_string());
            if options.lenient { Ok(()) } else { Err(error) }
        };
        container.shortfall.clone().map_or(Ok(()), &mut tolerate)?;

        let mut parts = vec![Part::new(index.image.clone()?, container.orientation, options)?];
        if let Some(head) = index.alpha.clone() {
            match head.and_then(|head| parts[0].alpha(head, options)) {
                Ok(alpha) => parts.push(alpha),
                Err(error) => tolerate(error.context("alpha plane"))?,
            }
        }
        for part in &parts {
            check_length(&part.header, part.bytes.len(), 0).or_else(&mut tolerate)?;
        }
        if container.shortfall.is_none() && parts.iter().any(|part| part.packets.is_cut()) {
            tolerate(error!(Truncated, "the codestream ends before the last packet in its index"))?;
        }
        if index.alpha.is_some() && parts.len() == 1 {
            warnings.push("the output has no alpha channel".to_owned());
        }

        let Part { conversion, header, .. } = &mut parts[0];
        if !options.raw {
            warnings.extend(conversion.choose_colour(header, options, declared)?.map(str::to_owned));
            if let Some(wanted) = declared.sample_type {
                parts.iter_mut().for_each(|part| part.conversion.deliver_as(wanted));
            }
        }
        let [width, height] =
            parts[0].orientation.swap(parts[0].crop.each_ref().map(|side| side.len() as u32));
        let channels = parts.iter().map(|part| part.conversion.channels.len()).sum();
        let output = Output::new(parts[0].conversion.sample_type, &vec![(width, height); channels], options)?;
        let bytes = Cow::Borrowed(&[][..]);
        Ok(Self {
            bytes,
            excerpt: None,
            parts,
            output,
            warnings,
            lenient: options.lenient,
            level: Level::new(),
        })
    }

    /// The bytes of a packet that [`Part::packets_of`] gives for one of the tiles to read.
    pub fn packet(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[self.excerpt.as_ref().map_or(range.clone(), |excerpt| excerpt.place(range))]
    }

    /// Whether damage gives a warning and not an error.
    pub fn is_lenient(&self) -> bool {
        self.lenient
    }

    /// The layout and the conversion of the result.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// Doubts about the colours, and the damage in the headers that lenient decoding passed over.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The codestreams.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// Uses the vector instructions of `level` in place of the best that the machine has.
    #[must_use]
    pub fn with_level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// The plan's warnings, followed by a short account of those of the tiles.
    pub fn all_warnings(&self, of_tiles: Vec<String>) -> Vec<String> {
        const SHOWN: usize = 8;
        let more =
            (of_tiles.len() > SHOWN).then(|| format!("{} more tiles are damaged", of_tiles.len() - SHOWN));
        self.warnings.iter().cloned().chain(of_tiles.into_iter().take(SHOWN)).chain(more).collect()
    }

    /// Decodes on the current rayon pool into the compact layout, and returns all warnings.
    pub fn decode(&self, out: &mut [u8]) -> Result<Vec<String>> {
        self.output.writer(out)?;
        let mut warnings = Vec::new();
        for part in &self.parts {
            warnings.append(&mut crate::cpu::decode(self, part, out)?);
        }
        Ok(self.all_warnings(warnings))
    }
}

impl std::fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan(JPEG XR, {} bytes to {})", self.bytes.len(), self.output.layout())
    }
}

/// The codestream of the alpha channel, unless that is absent or interleaved.
pub fn planar_alpha(container: &Container, primary: &Header) -> Option<Range<usize>> {
    container.alpha.clone().filter(|_| primary.planes.len() == 1)
}

/// Fails if `len` bytes cannot hold the picture's macroblocks, less the `missing` ones.
fn check_length(header: &Header, len: usize, missing: u64) -> Result<()> {
    let count: u64 = header.macroblocks().iter().map(|&side| side as u64).product();
    let [width, height] = header.size;
    ensure!(
        count <= 8 * len as u64 + missing,
        Truncated,
        "{len} bytes are too few for a picture of {width}x{height}"
    );
    Ok(())
}

impl Part {
    fn new(head: Head, turn: Option<Orientation>, options: &DecodeOptions) -> Result<Self> {
        let Head { header, packets, bytes } = head;
        let missing = if options.lenient { MAX_MISSING_MACROBLOCKS } else { 0 };
        check_length(&header, bytes.len(), missing)?;
        let transform = Transform::new(&header, options.reduce.into())?;
        let orientation =
            if options.raw { Orientation::default() } else { turn.unwrap_or(header.orientation) };
        let crop = crop(&header, orientation, options)?;
        let (conversion, area) = (Conversion::new(&header)?, header.macroblocks().map(|side| 0..side));
        let mut part =
            Self { area, crop, orientation, transform, conversion, first_channel: 0, header, packets, bytes };
        part.area = [0, 1].map(|axis| part.needed(axis));
        Ok(part)
    }

    /// Plans the alpha plane that goes with this picture.
    fn alpha(&self, head: Head, options: &DecodeOptions) -> Result<Self> {
        let mut alpha = Self::new(head, Some(self.orientation), options)?;
        let fits = alpha.header.size == self.header.size
            && alpha.conversion.sample_type == self.conversion.sample_type
            && alpha.transform.channels == 1;
        ensure!(fits, Corrupt, "it is not one channel of the picture's size and type");
        alpha.conversion.channels.truncate(1);
        alpha.conversion.finish = crate::conversion::Finish::None;
        Ok(Self { first_channel: self.conversion.channels.len(), ..alpha })
    }

    fn needed(&self, axis: usize) -> Range<usize> {
        let needed = self.with_neighbours(axis, self.macroblocks_for(axis, &self.crop[axis]));
        // Nothing but the upsampling of chroma reaches across the edge of a hard tile.
        if !self.header.hard_tiles || self.transform.subsampling[axis] > 0 {
            return needed;
        }
        let (pixels, shift) = (&self.crop[axis], self.transform.reduce());
        let own = (pixels.start << shift) / MACROBLOCK..(pixels.end << shift).div_ceil(MACROBLOCK);
        let (tiles, edges) = (self.tiles_of(axis, &own), &self.header.tile_edges[axis]);
        intersect(&needed, &(edges[tiles.start]..edges[tiles.end]))
    }

    /// The macroblocks whose blocks some pixels of the crop depend on.
    pub(crate) fn macroblocks_for(&self, axis: usize, pixels: &Range<usize>) -> Range<usize> {
        let Transform { subsampling, overlap, lowpass_only, .. } = self.transform;
        let reach = if subsampling[axis] > 0 { 8 } else { 2 * usize::from(overlap > 0 && !lowpass_only) };
        let shift = self.transform.reduce();
        let (start, end) = ((pixels.start << shift).saturating_sub(reach), (pixels.end << shift) + reach);
        intersect(&(start / MACROBLOCK..end.div_ceil(MACROBLOCK)), &self.area[axis])
    }

    /// Adds the macroblocks whose lowpass values or step sizes the blocks of `inner` depend on.
    pub(crate) fn with_neighbours(&self, axis: usize, inner: Range<usize>) -> Range<usize> {
        let reach = usize::from(self.transform.overlap == 2 || self.transform.compensates());
        intersect(&(inner.start.saturating_sub(reach)..inner.end + reach), &self.area[axis])
    }

    /// The columns or the rows of tiles that hold some macroblocks.
    pub(crate) fn tiles_of(&self, axis: usize, macroblocks: &Range<usize>) -> Range<usize> {
        let edges = &self.header.tile_edges[axis];
        edges.partition_point(|&edge| edge <= macroblocks.start) - 1
            ..edges.partition_point(|&edge| edge < macroblocks.end)
    }

    /// The columns and the rows of the tiles to read.
    pub fn tiles(&self) -> Rect {
        [0, 1].map(|axis| self.tiles_of(axis, &self.area[axis]))
    }

    /// The column and the row of each, row by row.
    pub fn each_tile(&self) -> impl Iterator<Item = [usize; 2]> {
        let [across, down] = self.tiles();
        down.flat_map(move |y| across.clone().map(move |x| [x, y]))
    }

    /// How many bands the output depends on, or must be read because they share a packet with those.
    pub(crate) fn bands(&self) -> usize {
        if self.header.frequency_order && self.transform.lowpass_only { HIGHPASS } else { BAND_NAMES.len() }
    }

    /// Where the file holds a tile's packets of those bands. `None` for one that the encoder left out.
    pub fn packets_of(&self, [x, y]: [usize; 2]) -> impl Iterator<Item = Option<Range<usize>>> {
        let count = self.header.packets_per_tile();
        let first = (y * self.header.tiles()[0] + x) * count;
        let in_file = |packet: Range<usize>| self.bytes.start + packet.start..self.bytes.start + packet.end;
        (first..first + count.min(self.bands())).map(move |index| self.packets.get(index).map(in_file))
    }

    /// The macroblocks of a tile.
    pub fn tile(&self, tile: [usize; 2]) -> Rect {
        let edges = &self.header.tile_edges;
        [0, 1].map(|axis| edges[axis][tile[axis]]..edges[axis][tile[axis] + 1])
    }

    /// The macroblocks of a tile that lie in the area.
    pub fn tile_area(&self, tile: [usize; 2]) -> Rect {
        let whole = self.tile(tile);
        [0, 1].map(|axis| intersect(&whole[axis], &self.area[axis]))
    }

    /// Whether overlap stops before this column or row of macroblocks.
    pub(crate) fn is_edge(&self, axis: usize, macroblock: usize) -> bool {
        let edges = &self.header.tile_edges[axis];
        edges
            .binary_search(&macroblock)
            .is_ok_and(|at| self.header.hard_tiles || at == 0 || at + 1 == edges.len())
    }
}

/// The coded pixels, after reduction, that the options ask for.
fn crop(header: &Header, orientation: Orientation, options: &DecodeOptions) -> Result<Rect> {
    let [width, height] = orientation.swap(header.size);
    let region = region_within(options, width as u32, height as u32)?;
    let reduced = |length: usize| length.div_ceil(1 << options.reduce);
    let shown = [(region.x, region.width), (region.y, region.height)]
        .map(|(start, len)| reduced(start as usize)..reduced((start + len) as usize));
    let empty = shown.iter().any(Range::is_empty);
    ensure!(!empty, InvalidArgument, "the region {region} holds no pixel at reduction {}", options.reduce);
    let stored = orientation.swap(shown);
    Ok([0, 1].map(|axis| {
        let range = orientation.flipped(axis, stored[axis].clone(), reduced(header.size[axis]));
        let margin = header.margin[axis] >> options.reduce;
        margin + range.start..margin + range.end
    }))
}

impl Transform {
    fn new(header: &Header, reduce: usize) -> Result<Self> {
        let primary = &header.planes[0];
        let (subsampling, lowpass_only) = (primary.format.subsampling(1), reduce >= 2);
        if header.overlap == 2 && subsampling[0] > 0 && !header.legacy {
            let narrow_tile = header.tile_edges[0].windows(2).any(|pair| pair[1] - pair[0] == 1);
            ensure!(
                header.macroblocks()[0] > 1 && !(header.hard_tiles && narrow_tile),
                Corrupt,
                "subsampled chroma with two levels of overlap must be two macroblocks wide"
            );
        }
        // A lowpass value is four times its block's mean, over the DC gain of the skipped filter.
        let gain = match (lowpass_only, header.overlap > 0, header.legacy) {
            (false, ..) => 1 << 16,
            (true, false, _) => 1 << 14,
            (true, true, false) => 23946,
            (true, true, true) => 23788,
        };
        Ok(Self {
            channels: header.planes.iter().map(|plane| plane.channels).sum(),
            subsampling,
            centring: if header.legacy { [0, 0] } else { primary.centring },
            doubled: if primary.scaled { (1 << primary.channels) - 2 } else { 0 },
            overlap: header.overlap,
            legacy: header.legacy,
            lowpass_only,
            shrink: if lowpass_only { reduce - 2 } else { reduce },
            gain,
        })
    }

    /// How many times the output is halved.
    pub fn reduce(&self) -> usize {
        self.shrink + 2 * usize::from(self.lowpass_only)
    }

    /// How many times the columns and the rows of a coded channel are halved.
    pub fn subsampling_of(&self, channel: usize) -> [usize; 2] {
        if matches!(channel, 1 | 2) { self.subsampling } else { [0, 0] }
    }

    /// Whether the overlap filter depends on the step sizes.
    pub(crate) fn compensates(&self) -> bool {
        self.legacy && self.overlap > 0 && !self.lowpass_only
    }
}
