//! The last step of every codec: native samples into the layout and type that were asked for.
//!
//! A codec hands over *words*: each `i32` holds an integer sample's value or a float's bits.
//! The kernels do the same arithmetic, so a change here is a change there.

use std::ops::Range;

use half::{bf16, f16};

use crate::coding::integer_type;
use crate::colour::DeclaredColour;
use crate::{ChannelOrder, DecodeOptions, Result, SampleType, SurfaceLayout, ensure};

/// What the file around a codestream says about its samples. Raw output ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Declared {
    /// The container's part of the evidence on colour.
    pub colour: DeclaredColour,
    /// The integer type to deliver. Where its sign is not the codestream's, the bits are kept.
    pub sample_type: Option<SampleType>,
    /// The low bits that hold the value, where lossless JPEG may have coded more.
    pub bits_stored: Option<u8>,
}

impl Declared {
    /// The type to deliver for samples whose own type is `natural`. It is never the narrower one.
    pub fn delivered_type(self, natural: SampleType) -> SampleType {
        let widened = |declared: SampleType| {
            integer_type(8 * declared.size().max(natural.size()) as u8, declared.is_signed())
        };
        self.sample_type.and_then(widened).unwrap_or(natural)
    }
}

/// The conversion of the first three channels from YCbCr to RGB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ycc {
    /// The value of neutral chroma.
    pub neutral: i32,
    /// The least and greatest result.
    pub range: (i32, i32),
}

impl Ycc {
    /// The factors of BT.601 times 2^16: Cr in red, Cb and Cr in green, Cb in blue.
    pub const FACTORS: [i32; 4] = [91881, -22554, -46802, 116130];

    /// Red, green and blue, rounded to nearest.
    #[inline]
    pub fn to_rgb(self, [y, cb, cr]: [i32; 3]) -> [i32; 3] {
        let [cb, cr] = [cb, cr].map(|chroma| i64::from(chroma.wrapping_sub(self.neutral)));
        let [cr_red, cb_green, cr_green, cb_blue] = Self::FACTORS.map(i64::from);
        [cr_red * cr, cb_green * cb + cr_green * cr, cb_blue * cb].map(|term| {
            (i64::from(y) + ((term + 0x8000) >> 16)).clamp(self.range.0.into(), self.range.1.into()) as i32
        })
    }
}

/// A compact layout, and the conversion from native samples to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    layout: SurfaceLayout,
    native: SampleType,
    /// A scale and an offset for each channel; empty if samples are stored as they are.
    affine: Vec<[f32; 2]>,
}

impl Output {
    /// The output for channels of these `(width, height)`, which are all equal unless `options.raw`.
    pub fn new(native: SampleType, sizes: &[(u32, u32)], options: &DecodeOptions) -> Result<Self> {
        let scaled = !options.scale.is_empty() || !options.offset.is_empty();
        let sample = options.sample_type.unwrap_or(if scaled { SampleType::F32 } else { native });
        let converts = scaled || sample != native;
        ensure!(
            (sample.is_float() && sample != SampleType::F64) || !converts,
            InvalidArgument,
            "{native} samples can be converted or scaled to float16, bfloat16 or float32, not to {sample}"
        );
        let count = sizes.len();
        for (name, given) in [("scale", options.scale.len()), ("offset", options.offset.len())] {
            ensure!(
                given <= 1 || given == count,
                InvalidArgument,
                "{given} {name} values for {count} channel(s)"
            );
        }
        let affine = (0..if converts { count } else { 0 }).map(|index| options.scale_offset(index)).collect();
        let layout = match sizes.first() {
            Some(&(width, height)) if !options.raw => {
                SurfaceLayout::new(width, height, count, sample, options.order)?
            }
            _ => SurfaceLayout::planar(sizes.iter().copied(), sample)?,
        };
        ensure!(
            layout.byte_len() as u64 <= options.max_bytes,
            LimitExceeded,
            "the output ({layout}) takes {} bytes, over the limit of {}; decode a region or raise the limit, \
             or reduce it before any resize",
            layout.byte_len(),
            options.max_bytes
        );
        Ok(Self { layout, native, affine })
    }

    /// Where the samples go.
    pub fn layout(&self) -> &SurfaceLayout {
        &self.layout
    }

    /// The type of the words that the codec hands over.
    pub fn native(&self) -> SampleType {
        self.native
    }

    /// A channel's scale and offset, or `None` if words are stored as they are, cut to size.
    ///
    /// The conversion is: to `f32`, multiply, add (not fused), then round to nearest even.
    pub fn affine(&self, channel: usize) -> Option<[f32; 2]> {
        self.affine.get(channel).copied()
    }

    /// A writer over all of `bytes`, which must have the layout's length and its samples' alignment.
    pub fn writer<'a>(&'a self, mut bytes: &'a mut [u8]) -> Result<Writer<'a>> {
        let (len, size) = (self.layout.byte_len(), self.layout.sample_type().size());
        ensure!(bytes.len() == len, InvalidArgument, "the output takes {len} bytes, not {}", bytes.len());
        ensure!(
            bytes.as_ptr().addr().is_multiple_of(size),
            InvalidArgument,
            "the output is not aligned to {size} bytes"
        );
        let channels = self.layout.channels();
        let planes = if self.layout.order() == ChannelOrder::Last { &channels[..1] } else { channels };
        let planes = planes.iter().map(|plane| {
            let len = plane.row_stride * plane.height as usize;
            (0, bytes.split_off_mut(..len).expect("the planes of a compact layout add up to its length"))
        });
        Ok(Writer { output: self, planes: planes.collect() })
    }
}

/// Some whole rows of an [`Output`]. Split it to write from several threads.
#[derive(Debug)]
pub struct Writer<'a> {
    output: &'a Output,
    /// Each plane's first row and its bytes from there. Interleaved channels are one plane.
    planes: Vec<(u32, &'a mut [u8])>,
}

impl<'a> Writer<'a> {
    /// Takes off those of its rows that are above `end(channel)`. Of interleaved channels, only the first is asked.
    pub fn split_off_above(&mut self, end: impl Fn(usize) -> u32) -> Writer<'a> {
        let channels = self.output.layout.channels();
        let planes =
            self.planes.iter_mut().zip(channels).enumerate().map(|(index, ((first, bytes), channel))| {
                let held = bytes.len().checked_div(channel.row_stride).unwrap_or(0) as u32;
                let start = std::mem::replace(first, end(index).clamp(*first, *first + held));
                let len = (*first - start) as usize * channel.row_stride;
                (start, bytes.split_off_mut(..len).expect("the rows lie in the plane"))
            });
        Writer { output: self.output, planes: planes.collect() }
    }

    /// Cuts `rows` into strips of `height`, each with its writer.
    pub fn strips(mut self, rows: Range<u32>, height: u32) -> Vec<(Range<u32>, Writer<'a>)> {
        let strip = |start: u32| {
            let end = rows.end.min(start.saturating_add(height));
            (start..end, self.split_off_above(|_| end))
        };
        rows.clone().step_by(height as usize).map(strip).collect()
    }

    /// The same rows, for a shorter time: splitting the result leaves this writer whole.
    pub fn reborrow(&mut self) -> Writer<'_> {
        let planes = self.planes.iter_mut().map(|(first, bytes)| (*first, &mut **bytes));
        Writer { output: self.output, planes: planes.collect() }
    }

    /// The bytes of some pixels in a row of `channel`'s plane, and the samples in each pixel.
    fn pixels(&mut self, channel: usize, y: u32, columns: Range<usize>) -> (&mut [u8], usize) {
        let layout = &self.output.layout;
        let (place, plane) = (layout.channels()[channel], channel.min(self.planes.len() - 1));
        let (first, bytes) = &mut self.planes[plane];
        let row = &mut bytes[(y - *first) as usize * place.row_stride..][..place.row_stride];
        let pixels = &mut row[columns.start * place.pixel_stride..columns.end * place.pixel_stride];
        (pixels, place.pixel_stride / layout.sample_type().size())
    }

    /// The bytes of `len` pixels from `(x, y)` in `channel`'s plane, or none if it does not have that row.
    #[inline]
    pub fn peek(&self, channel: usize, x: u32, y: u32, len: usize) -> &[u8] {
        let place = &self.output.layout.channels()[channel];
        let (first, bytes) = &self.planes[channel.min(self.planes.len() - 1)];
        let start = (y - first) as usize * place.row_stride + x as usize * place.pixel_stride;
        bytes.get(start..start + len * place.pixel_stride).unwrap_or_default()
    }

    /// The bytes of `len` pixels from `(x, y)`, if a pixel is three samples of one byte.
    #[inline]
    pub fn rgb8(&mut self, x: u32, y: u32, len: usize) -> Option<&mut [u8]> {
        let is_rgb8 = self.output.layout.channels()[0].pixel_stride == 3;
        is_rgb8.then(|| self.pixels(0, y, x as usize..x as usize + len).0)
    }

    /// Stores a run of words for each of `N` channels, which follow `channel`, from `(x, y)` on.
    ///
    /// Pass all channels of an interleaved output at once where you can: that is vectorised. It is
    /// always inlined, so it takes on the caller's instruction set.
    #[inline(always)]
    pub fn store<const N: usize>(&mut self, channel: usize, x: u32, y: u32, words: [&[i32]; N]) {
        let output = self.output;
        if output.affine.is_empty() {
            return match output.native.size() {
                1 => self.scatter(channel, x, y, words, |_, word| word as u8),
                2 => self.scatter(channel, x, y, words, |_, word| word as u16),
                _ => self.scatter(channel, x, y, words, |_, word| word),
            };
        }
        let affine: [[f32; 2]; N] = std::array::from_fn(|index| output.affine[channel + index]);
        let native = output.native;
        let convert = |index: usize, word| float_of(native, word) * affine[index][0] + affine[index][1];
        match output.layout.sample_type() {
            SampleType::F16 => {
                self.scatter(channel, x, y, words, |index, word| f16::from_f32(convert(index, word)))
            }
            SampleType::BF16 => {
                self.scatter(channel, x, y, words, |index, word| bf16::from_f32(convert(index, word)))
            }
            _ => self.scatter(channel, x, y, words, convert),
        }
    }

    #[inline(always)]
    fn scatter<T: bytemuck::Pod, const N: usize>(
        &mut self,
        channel: usize,
        x: u32,
        y: u32,
        words: [&[i32]; N],
        convert: impl Fn(usize, i32) -> T,
    ) {
        let len = words[0].len();
        let columns = x as usize..x as usize + len;
        for (index, run) in words.into_iter().enumerate() {
            let (bytes, step) = self.pixels(channel + index, y, columns.clone());
            let samples: &mut [T] = bytemuck::cast_slice_mut(bytes);
            if step == 1 {
                samples.iter_mut().zip(run).for_each(|(sample, &word)| *sample = convert(index, word));
            } else if step == N {
                let words = words.map(|run| &run[..len]);
                for (at, pixel) in samples.as_chunks_mut::<N>().0[..len].iter_mut().enumerate() {
                    // One store for each sample: a pixel stored whole is not vectorised.
                    for index in 0..N {
                        pixel[index] = convert(index, words[index][at]);
                    }
                }
                return;
            } else {
                let pixels = samples.chunks_exact_mut(step).zip(run);
                pixels.for_each(|(pixel, &word)| pixel[channel + index] = convert(index, word));
            }
        }
    }
}

/// The value of a word. Every NaN that a conversion yields is some NaN; its payload is not kept.
#[inline(always)]
fn float_of(native: SampleType, word: i32) -> f32 {
    match native {
        SampleType::U32 => word as u32 as f32,
        SampleType::F16 => f16::from_bits(word as u16).to_f32(),
        SampleType::BF16 => bf16::from_bits(word as u16).to_f32(),
        SampleType::F32 => f32::from_bits(word as u32),
        _ => word as f32,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Backend, DecodedImage, ErrorKind};

    /// A 2x2 picture whose sample is `100 * channel + 10 * y + x`, written by two writers.
    fn picture(options: &DecodeOptions) -> DecodedImage {
        let output = Output::new(SampleType::U16, &[(2, 2); 3], options).unwrap();
        let fill = |bytes: &mut [u8]| {
            let mut below = output.writer(bytes)?;
            below.split_off_above(|_| 1).store(0, 0, 0, [&[0, 1], &[100, 101], &[200, 201]]);
            below.store(0, 0, 1, [&[10, 11]]);
            below.store(1, 0, 1, [&[110], &[210]]);
            below.store(1, 1, 1, [&[111], &[211]]);
            Ok(Vec::new())
        };
        crate::image::filled(output.layout().clone(), Backend::Cpu, fill).unwrap()
    }

    #[test]
    fn stores_in_both_orders() {
        let last = picture(&DecodeOptions::new());
        assert_eq!(last.samples::<u16>().unwrap(), [0, 100, 200, 1, 101, 201, 10, 110, 210, 11, 111, 211]);
        let first = picture(&DecodeOptions::new().with_order(ChannelOrder::First));
        assert_eq!(first.samples::<u16>().unwrap(), [0, 1, 10, 11, 100, 101, 110, 111, 200, 201, 210, 211]);
    }

    #[test]
    fn scales_each_channel() {
        let options = DecodeOptions::new().with_scale_offset(&[1.0, 0.5, 2.0], &[-1.0]);
        assert!(picture(&options).channel::<f32>(1).unwrap().eq([49.0, 49.5, 54.0, 54.5]));
        let half = picture(&options.with_sample_type(SampleType::F16));
        assert!(half.channel::<f16>(2).unwrap().map(f16::to_f32).eq([399.0, 401.0, 419.0, 421.0]));
    }

    #[test]
    fn refuses_what_cannot_be_given() {
        let kind = |options| Output::new(SampleType::U16, &[(2, 2); 3], &options).unwrap_err().kind();
        assert_eq!(kind(DecodeOptions::new().with_sample_type(SampleType::U8)), ErrorKind::InvalidArgument);
        assert_eq!(
            kind(DecodeOptions::new().with_scale_offset(&[1.0, 2.0], &[])),
            ErrorKind::InvalidArgument
        );
        assert_eq!(kind(DecodeOptions::new().with_max_bytes(23)), ErrorKind::LimitExceeded);
    }
}
