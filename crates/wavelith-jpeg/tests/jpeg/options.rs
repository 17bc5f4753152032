//! Every option against the default picture.

use wavelith_core::coding::Coding;
use wavelith_core::colour::DeclaredColour;
use wavelith_core::output::Declared;
use wavelith_core::{ChannelOrder, Colour, DecodeOptions, ErrorKind, Region, SampleType};

use crate::{Random, decode, decode_with, fixtures, plan, read, rows};

#[test]
fn a_region_is_a_crop() {
    let mut random = Random(1);
    for (name, bytes, _) in fixtures() {
        for (reduce, raw) in (0..4).flat_map(|reduce| [(reduce, false), (reduce, true)]) {
            let options = DecodeOptions::new().with_reduce(reduce).with_raw(raw);
            let whole = decode(&bytes, &options).unwrap();
            let frame = *plan(&bytes, &options).unwrap().frame();
            for _ in 0..12 >> reduce {
                let [(x, width), (y, height)] = frame.size.map(|side| {
                    let start = random.below(side as u32);
                    (start, 1 + random.below(side as u32 - start))
                });
                let region = Region::new(x, y, width, height);
                let part = match decode(&bytes, &options.clone().with_region(region)) {
                    Err(error) if reduce > 0 && error.message().contains("holds no pixel") => continue,
                    part => part.unwrap(),
                };
                for channel in 0..frame.components {
                    let [columns, lines] = [(0, x, width), (1, y, height)].map(|(axis, start, len)| {
                        let most = frame.max_sampling()[axis];
                        let factor = if raw { frame.sampling[channel][axis] } else { most };
                        let place = |at: u32| (at.div_ceil(1 << reduce) as usize * factor).div_ceil(most);
                        place(start)..place(start + len)
                    });
                    let all = rows(&whole, channel);
                    let crop: Vec<_> = all[lines].iter().map(|row| &row[columns.clone()]).collect();
                    assert_eq!(
                        rows(&part, channel).concat(),
                        crop.concat(),
                        "{name}, {region} at {reduce}, raw {raw}"
                    );
                }
            }
        }
    }
}

#[test]
fn lossless_reduction_keeps_every_other_pixel() {
    for name in ["lossless_1_restarts.jpg", "lossless_5.jpg", "lossless_scans.jpg"] {
        let whole = rows(&decode(&read(name), &DecodeOptions::new()).unwrap(), 0);
        for reduce in 1..4 {
            let kept = |row: &Vec<u16>| row.iter().copied().step_by(1 << reduce).collect();
            let expected: Vec<Vec<_>> = whole.iter().step_by(1 << reduce).map(kept).collect();
            assert_eq!(
                rows(&decode(&read(name), &DecodeOptions::new().with_reduce(reduce)).unwrap(), 0),
                expected
            );
        }
    }
    let error = decode(&read("gray.jpg"), &DecodeOptions::new().with_reduce(4)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}

#[test]
fn layouts_and_types_hold_the_same_samples() {
    for (name, bytes, _) in fixtures() {
        let plain = decode(&bytes, &DecodeOptions::new()).unwrap();
        let planes = decode(&bytes, &DecodeOptions::new().with_order(ChannelOrder::First)).unwrap();
        let floats = decode(&bytes, &DecodeOptions::new().with_scale_offset(&[0.5], &[1.0])).unwrap();
        for channel in 0..plain.layout().channels().len() {
            let expected = rows(&plain, channel);
            assert_eq!(rows(&planes, channel), expected, "{name}");
            let scaled = expected.iter().flatten().map(|&sample| f32::from(sample) * 0.5 + 1.0);
            assert!(floats.channel::<f32>(channel).unwrap().eq(scaled), "{name}");
        }
    }
}

#[test]
fn raw_components_are_neither_upsampled_nor_converted() {
    let bytes = read("ycc_411.jpg");
    let raw = decode(&bytes, &DecodeOptions::new().with_raw(true)).unwrap();
    let unchanged = decode(&bytes, &DecodeOptions::new().with_colour(Colour::Unchanged)).unwrap();
    assert_eq!(rows(&raw, 0), rows(&unchanged, 0));
    let chroma: Vec<Vec<_>> =
        rows(&unchanged, 2).into_iter().map(|row| row.into_iter().step_by(4).collect()).collect();
    assert_eq!(rows(&raw, 2), chroma);
}

#[test]
fn the_container_settles_colour_and_sign() {
    let declared = |name, colour, sample_type| {
        let coding =
            Coding { declared: Declared { colour, sample_type, ..Declared::default() }, ..Coding::default() };
        decode_with(&read(name), coding, &DecodeOptions::new()).unwrap()
    };
    for (name, tag, colour) in [
        ("ycc_444.jpg", DeclaredColour::Rgb, Colour::Unchanged),
        ("rgb.jpg", DeclaredColour::Ycc, Colour::Ycc),
        ("lossless_5.jpg", DeclaredColour::Ycc, Colour::Ycc),
    ] {
        let chosen = decode(&read(name), &DecodeOptions::new().with_colour(colour)).unwrap();
        assert_eq!(declared(name, tag, None).as_bytes(), chosen.as_bytes(), "{name}");
        assert_ne!(declared(name, DeclaredColour::NotStated, None).as_bytes(), chosen.as_bytes(), "{name}");
    }
    let unsigned = rows(&declared("lossless_1_12.jpg", DeclaredColour::NotStated, None), 0).concat();
    let signed = declared("lossless_1_12.jpg", DeclaredColour::NotStated, Some(SampleType::I16));
    assert!(signed.channel::<i16>(0).unwrap().eq(unsigned.into_iter().map(|bits| (bits << 4) as i16 >> 4)));
}
