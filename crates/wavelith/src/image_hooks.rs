//! Lets the `image` crate open Wavelith's formats.

use std::io::Read;
use std::sync::Once;

use image::error::{DecodingError, ImageFormatHint};
use image::hooks::{self, GenericReader};
use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageResult};
use wavelith_codecs::CODECS;
use wavelith_core::{Codec, ColourSpace, DecodeOptions, Error, ImageInfo, Result, SampleType, bail, ensure};

use crate::{Decoder, Device, ImageFile};

/// Makes `image::open` and its siblings decode, on the CPU, the codecs that the `image` crate lacks.
///
/// The `image` crate takes samples to span their type, so shallower ones are scaled up to it, and
/// signed ones are shifted to start at 0. Use [`Decoder`] for the stored values.
pub fn register_image_hooks() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        let decoder = Decoder::new(Device::Cpu).expect("the CPU needs no starting");
        let has_own = |extension| ImageFormat::from_extension(extension).is_some();
        let codecs = || CODECS.iter().filter(|codec| !codec.extensions.iter().any(has_own));
        for extension in codecs().flat_map(|codec| codec.extensions) {
            let decoder = decoder.clone();
            hooks::register_decoding_hook(
                extension.into(),
                Box::new(move |reader| {
                    Ok(Box::new(Hook::new(reader, decoder.clone()).map_err(image_error)?))
                }),
            );
        }
        for codec in codecs() {
            for signature in codec.signatures {
                hooks::register_format_detection_hook(codec.extensions[0].into(), signature, None);
            }
        }
    });
}

fn image_error(error: Error) -> ImageError {
    ImageError::Decoding(DecodingError::new(ImageFormatHint::Name("Wavelith".into()), error))
}

struct Hook {
    decoder: Decoder,
    file: ImageFile,
    info: ImageInfo,
    colour: ColorType,
}

impl Hook {
    fn new(mut reader: GenericReader, decoder: Decoder) -> Result<Self> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        let file = ImageFile::from_bytes(bytes)?;
        let info = file.info()?.clone();
        info.obstacle.clone().map_or(Ok(()), Err)?;
        let (kind, channels) = (info.sample_type, info.channels);
        let space = info.colour_space;
        ensure!(
            !matches!(space, ColourSpace::Cmyk | ColourSpace::Lab),
            Unsupported,
            "the image crate has no type for {space:?} colours"
        );
        let fixed_point = info.codec == Codec::JpegXr && kind.is_signed() && !kind.is_float();
        ensure!(!fixed_point, Unsupported, "the image crate has no type for fixed-point samples");
        use ColorType::{L8, L16, La8, La16, Rgb8, Rgb16, Rgb32F, Rgba8, Rgba16, Rgba32F};
        let colour = match (kind, channels) {
            (SampleType::U8 | SampleType::I8, 1..=4) => [L8, La8, Rgb8, Rgba8][channels - 1],
            (SampleType::U16 | SampleType::I16, 1..=4) => [L16, La16, Rgb16, Rgba16][channels - 1],
            (SampleType::F16 | SampleType::F32, 3) => Rgb32F,
            (SampleType::F16 | SampleType::F32, 4) => Rgba32F,
            _ => bail!(Unsupported, "the image crate has no type for {channels} channel(s) of {kind}"),
        };
        Ok(Self { decoder, file, info, colour })
    }

    fn read(&self, out: &mut [u8]) -> Result<()> {
        let kind = self.info.sample_type;
        let options = DecodeOptions::new().with_max_bytes(out.len() as u64);
        let options = if kind.is_float() { options.with_sample_type(SampleType::F32) } else { options };
        let image = self.decoder.decode(&self.file, &options)?;
        ensure!(image.as_bytes().len() == out.len(), InvalidArgument, "the buffer does not fit the image");
        out.copy_from_slice(image.as_bytes());
        if !kind.is_float() {
            (0..self.info.channels).for_each(|channel| self.stretch(channel, out));
        }
        Ok(())
    }

    /// Spreads a channel's values over the whole of the unsigned type.
    fn stretch(&self, channel: usize, out: &mut [u8]) {
        let (info, size) = (&self.info, self.info.sample_type.size());
        // A palette's entries, unlike its indices, are taken to span their type.
        let stored = info.components.get(channel).filter(|_| info.components.len() == info.channels);
        let bits = stored.map_or(8 * size as u8, |component| component.bits.clamp(1, 8 * size as u8));
        let signed = stored.map_or(info.sample_type.is_signed(), |component| component.signed);
        let shift = if signed { 1 << (bits - 1) } else { 0 };
        let (from, to) = ((1i64 << bits) - 1, (1i64 << (8 * size)) - 1);
        if from == to && !signed {
            return;
        }
        for sample in out[channel * size..].chunks_mut(info.channels * size) {
            let value: i64 = match info.sample_type {
                SampleType::U8 => sample[0].into(),
                SampleType::I8 => (sample[0] as i8).into(),
                SampleType::U16 => u16::from_ne_bytes([sample[0], sample[1]]).into(),
                _ => i16::from_ne_bytes([sample[0], sample[1]]).into(),
            };
            let stretched = ((value + shift).clamp(0, from) * to + from / 2) / from;
            match size {
                1 => sample[0] = stretched as u8,
                _ => sample[..2].copy_from_slice(&(stretched as u16).to_ne_bytes()),
            }
        }
    }
}

impl ImageDecoder for Hook {
    fn dimensions(&self) -> (u32, u32) {
        (self.info.width, self.info.height)
    }

    fn color_type(&self) -> ColorType {
        self.colour
    }

    fn icc_profile(&mut self) -> ImageResult<Option<Vec<u8>>> {
        Ok(self.info.icc_profile.clone())
    }

    fn read_image(self, out: &mut [u8]) -> ImageResult<()> {
        self.read(out).map_err(image_error)
    }

    fn read_image_boxed(self: Box<Self>, out: &mut [u8]) -> ImageResult<()> {
        (*self).read_image(out)
    }
}
