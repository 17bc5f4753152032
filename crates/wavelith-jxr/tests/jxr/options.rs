use wavelith_core::colour::DeclaredColour::{self, NotStated};
use wavelith_core::output::Ycc;
use wavelith_core::{ChannelOrder, Colour, ErrorKind, Region, SampleType};

use super::*;

fn with_orientation(mut file: Vec<u8>, code: u8) -> Vec<u8> {
    let entry = find(&file, b"\x02\xbc\x04\0\x01\0\0\0");
    file[entry + 8] = code;
    file
}

fn assert_regions_are_crops(name: &str, bytes: &[u8], random: &mut Random) {
    let info = wavelith_jxr::info(bytes, Declared::default()).unwrap();
    for reduce in 0..=info.max_reduce {
        let options = DecodeOptions::new().with_reduce(reduce);
        let (whole, reduced) = (decode(bytes, &options).unwrap(), |at: u32| at.div_ceil(1 << reduce));
        assert_eq!(
            (whole.layout().width(), whole.layout().height()),
            (reduced(info.width), reduced(info.height))
        );
        for _ in 0..if reduce == 0 { 12 } else { 3 } {
            let (x, y) = (random.below(info.width), random.below(info.height));
            let region =
                Region::new(x, y, 1 + random.below(info.width - x), 1 + random.below(info.height - y));
            let (left, top) = (reduced(x), reduced(y));
            let (width, height) = (reduced(x + region.width) - left, reduced(y + region.height) - top);
            match decode(bytes, &options.clone().with_region(region)) {
                Ok(part) => {
                    let crop = pixels(&whole, raster(width, height).map(|(x, y)| (left + x, top + y)));
                    assert!(part.as_bytes() == crop, "{name}: {region} reduced {reduce} times");
                }
                Err(error) => assert_eq!((error.kind(), width * height), (ErrorKind::InvalidArgument, 0)),
            }
        }
    }
}

#[test]
fn a_region_is_a_crop_of_the_whole_picture() {
    let mut random = Random(1);
    for (name, bytes, _) in fixtures() {
        assert_regions_are_crops(&name, &bytes, &mut random);
    }
}

#[test]
fn a_region_reads_only_its_tiles() {
    let tiles = |name, region| {
        let plan =
            Plan::new(read(name).into(), &DecodeOptions::new().with_region(region), Declared::default());
        plan.unwrap().parts()[0].tiles()
    };
    assert_eq!(tiles("hard_single_macroblocks.jxr", Region::new(16, 32, 16, 16)), [1..2, 2..3]);
    assert_eq!(tiles("macroblock_quantisers.jxr", Region::new(34, 0, 30, 30)), [1..2, 0..1]);
    assert_eq!(tiles("macroblock_quantisers.jxr", Region::new(33, 0, 30, 31)), [0..2, 0..2]);
}

#[test]
fn all_eight_orientations_are_applied() {
    for name in ["large.jxr", "rgba8_planar.jxr"] {
        let stored = decode(&read(name), &DecodeOptions::new()).unwrap();
        let (width, height) = (stored.layout().width(), stored.layout().height());
        for code in 0..8 {
            let file = with_orientation(read(name), code);
            let (across, down) = if code < 4 { (width, height) } else { (height, width) };
            // The flips come after the quarter turn clockwise.
            let places = raster(across, down).map(|(x, y)| {
                let x = if code & 2 != 0 { across - 1 - x } else { x };
                let y = if code & 1 != 0 { down - 1 - y } else { y };
                if code < 4 { (x, y) } else { (y, height - 1 - x) }
            });
            assert!(
                decode(&file, &DecodeOptions::new()).unwrap().as_bytes() == pixels(&stored, places),
                "{code}"
            );
            if name != "large.jxr" {
                assert_regions_are_crops(name, &file, &mut Random(code.into()));
            }
        }
    }
}

#[test]
fn a_reduced_picture_is_close_to_the_means_of_the_full_one() {
    for name in ["large.jxr", "rgb8_444.jxr", "gray8_overlap0.jxr", "legacy_rgb8_422.jxr", "rgba8_planar.jxr"]
    {
        let full = decode(&read(name), &DecodeOptions::new()).unwrap();
        for reduce in 1..=4 {
            let (small, side) =
                (decode(&read(name), &DecodeOptions::new().with_reduce(reduce)).unwrap(), 1 << reduce);
            let channels = full.layout().channels().len();
            let mut errors = Vec::new();
            for (x, y) in raster(full.layout().width() / side, full.layout().height() / side) {
                let square = pixels(&full, raster(side, side).map(|(dx, dy)| (x * side + dx, y * side + dy)));
                for (channel, value) in pixels(&small, [(x, y)].into_iter()).into_iter().enumerate() {
                    let sum: f64 =
                        square[channel..].iter().step_by(channels).map(|&value| f64::from(value)).sum();
                    errors.push(f64::from(value) - sum / f64::from(side * side));
                }
            }
            let mean = |part: fn(f64) -> f64| {
                errors.iter().map(|&error| part(error)).sum::<f64>() / errors.len() as f64
            };
            let (bias, spread) = (mean(|error| error), mean(f64::abs));
            assert!(bias.abs() < 0.6 && spread < 8.0, "{name} reduced {reduce} times: {bias}, {spread}");
        }
    }
    let error = decode(&read("large.jxr"), &DecodeOptions::new().with_reduce(5)).unwrap_err();
    assert_eq!(error.to_string(), "JPEG XR can be reduced 4 times at most, not 5");
}

#[test]
fn planes_and_scaling_cover_a_separate_alpha_channel() {
    let (bytes, scale) = (read("rgba8_planar.jxr"), [1.0, 2.0, 3.0, 0.5]);
    let plain = decode(&bytes, &DecodeOptions::new()).unwrap();
    let options = DecodeOptions::new().with_order(ChannelOrder::First).with_scale_offset(&scale, &[-1.0]);
    let scaled = decode(&bytes, &options).unwrap();
    for (channel, scale) in scale.into_iter().enumerate() {
        let expected = plain.channel::<u8>(channel).unwrap().map(|value| f32::from(value) * scale - 1.0);
        assert!(scaled.channel::<f32>(channel).unwrap().eq(expected));
    }
}

#[test]
fn ycc_becomes_rgb_as_the_options_and_the_container_say() {
    let colours = |name, colour, tag| {
        let (options, declared) =
            (DecodeOptions::new().with_colour(colour), Declared { colour: tag, ..Declared::default() });
        run(&Plan::new(read(name).into(), &options, declared).unwrap()).unwrap().as_bytes().to_vec()
    };
    let converted = |stored: &[u8]| -> Vec<u8> {
        let ycc = Ycc { neutral: 128, range: (0, 255) };
        stored
            .as_chunks()
            .0
            .iter()
            .flat_map(|pixel| ycc.to_rgb(pixel.map(i32::from)))
            .map(|value| value as u8)
            .collect()
    };
    let stored = colours("ycc444.jxr", Colour::Unchanged, NotStated);
    assert_eq!(colours("ycc444.jxr", Colour::Auto, NotStated), converted(&stored));
    assert_eq!(colours("ycc444.jxr", Colour::Auto, DeclaredColour::Rgb), converted(&stored));
    let rgb = colours("rgb8_444.jxr", Colour::Auto, NotStated);
    assert_eq!(colours("rgb8_444.jxr", Colour::Auto, DeclaredColour::Ycc), rgb);
    assert_eq!(colours("rgb8_444.jxr", Colour::Ycc, NotStated), converted(&rgb));
    let gray = decode(&read("gray8_lossless.jxr"), &DecodeOptions::new().with_colour(Colour::Ycc));
    assert_eq!(gray.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_declared_sign_keeps_the_bits() {
    let (bytes, declared) = (
        read("gray16_lossless.jxr"),
        Declared { colour: NotStated, sample_type: Some(SampleType::I16), bits_stored: None },
    );
    let plain = decode(&bytes, &DecodeOptions::new()).unwrap();
    let options = DecodeOptions::new().with_sample_type(SampleType::F32);
    let floats = run(&Plan::new(bytes.into(), &options, declared).unwrap()).unwrap();
    let expected = plain.channel::<u16>(0).unwrap().map(|value| f32::from(value as i16));
    assert!(floats.channel::<f32>(0).unwrap().eq(expected));
    assert!(floats.channel::<f32>(0).unwrap().any(|value| value < 0.0));
}
