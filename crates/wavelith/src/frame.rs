//! Turns what a container stores for a frame into something that a back end can run.

use half::f16;
use wavelith_container::{Frame, Rect, StoredSamples};
use wavelith_core::output::{Declared, Output};
use wavelith_core::{Backend, DecodeOptions, DecodedImage, Result, SampleType, bail, ensure, memory};
use wavelith_gpu::CudaDecodePlan;

pub(crate) fn plan<'a>(
    frame: Frame<'a>,
    options: &DecodeOptions,
    declared: Declared,
) -> Result<CudaDecodePlan<'a>> {
    let coded = |bytes| CudaDecodePlan::with_declared(bytes, options, declared);
    match frame {
        Frame::Coded(bytes) => coded(bytes),
        Frame::Cut(bytes, cut) if options.lenient => coded(bytes).map_err(|_| cut),
        Frame::Cut(_, cut) => Err(cut),
        Frame::Samples(stored) => convert(&stored, options).map(CudaDecodePlan::from_pixels),
        Frame::Absent => bail!(Truncated, "it is absent from the file"),
    }
}

/// An image whose `row(channel, y, words)` gives each row of each channel.
pub(crate) fn from_rows(
    output: &Output,
    warnings: Vec<String>,
    row: impl Fn(usize, u32, &mut [i32]),
) -> Result<DecodedImage> {
    let layout = output.layout();
    let mut words = memory::zeroed(layout.width() as usize)?;
    DecodedImage::fill(layout.clone(), Backend::Cpu, |bytes| {
        let mut writer = output.writer(bytes)?;
        for y in 0..layout.height() {
            for channel in 0..layout.channels().len() {
                row(channel, y, &mut words);
                writer.store(channel, 0, y, [&words]);
            }
        }
        Ok(warnings)
    })
}

/// Applies the options to uncompressed pixels. Reducing keeps every other pixel and row.
fn convert(stored: &StoredSamples, options: &DecodeOptions) -> Result<DecodedImage> {
    let (region, reduce) = (options.region_within(stored.width, stored.height)?, options.reduce);
    ensure!(reduce < 32, InvalidArgument, "a picture cannot be halved {reduce} times");
    let area = Rect::sized(region.x.into(), region.y.into(), region.width, region.height).reduced(reduce);
    ensure!(!area.is_empty(), InvalidArgument, "nothing is left of the region {region} after reducing");
    let sizes = vec![(area.width(), area.height()); stored.channels.len()];
    let size = stored.sample_type.size();
    let pixel_len = size * stored.channels.len();
    from_rows(&Output::new(stored.sample_type, &sizes, options)?, Vec::new(), |channel, y, words| {
        let first = ((area.y0 as usize + y as usize) * stored.width as usize + area.x0 as usize) << reduce;
        let samples =
            stored.bytes[first * pixel_len + stored.channels[channel] * size..].chunks(pixel_len << reduce);
        let samples = words.iter_mut().zip(samples);
        match size {
            1 => samples.for_each(|(word, at)| *word = at[0].into()),
            2 => samples.for_each(|(word, at)| *word = u16::from_le_bytes([at[0], at[1]]).into()),
            _ => samples.for_each(|(word, at)| *word = i32::from_le_bytes([at[0], at[1], at[2], at[3]])),
        }
    })
}

/// The word that stands for `value` in samples of type `native`.
pub(crate) fn word_of(value: f64, native: SampleType) -> Result<i32> {
    match native {
        SampleType::F32 => Ok((value as f32).to_bits() as i32),
        SampleType::F16 => Ok(f16::from_f64(value).to_bits().into()),
        _ => {
            let count = (1u64 << (8 * native.size())) as f64;
            let range = if native.is_signed() { -count / 2.0..count / 2.0 } else { 0.0..count };
            let fits = range.contains(&value) && value.fract() == 0.0;
            ensure!(fits, InvalidArgument, "the fill value {value} is not a {native} sample");
            Ok(value as i64 as i32)
        }
    }
}
