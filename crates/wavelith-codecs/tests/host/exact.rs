//! Sound frames give their encoders' samples, whatever is asked of them.

use wavelith_core::coding::Compression;
use wavelith_core::colour::DeclaredColour;
use wavelith_core::{ChannelOrder, Codec, Region, SampleType};

use super::*;

#[test]
fn every_fixture_has_its_checksum() {
    for fixture in &*fixtures::ALL {
        let name = &fixture.name;
        let info = wavelith_codecs::info(&fixture.frame).unwrap();
        let image = decode(&fixture.frame, &unchanged()).unwrap_or_else(|error| panic!("{name}: {error}"));
        let (size, checksum) = (format!("{} {}", info.width, info.height), crc32fast::hash(image.as_bytes()));
        let got = format!("{size} {} {} {checksum:08x}", info.channels, info.sample_type);
        assert_eq!((&got, image.warnings()), (&fixture.expected, &[][..]), "{name}");
    }
}

#[test]
fn info_names_the_codec() {
    let names = ["planar", "rle_uint8_3", "packbits_long", "lzw_old", "bitmap_large", "zstd1_bgr24", "spiff"];
    let codecs = names.map(|name| wavelith_codecs::info(&frame(name)).unwrap().codec.name());
    assert_eq!(codecs, ["uncompressed", "rle", "packbits", "lzw", "deflate", "zstd", "jpegls"]);
}

#[test]
fn regions_and_reductions_are_parts_of_the_whole() {
    let mut random = Random(1);
    for fixture in &*fixtures::ALL {
        let whole = decode(&fixture.frame, &unchanged()).unwrap();
        let (width, height) = (whole.layout().width(), whole.layout().height());
        for round in 0..if whole.as_bytes().len() > 100_000 { 3 } else { 40 } {
            let (x, y) = (random.below(width), random.below(height));
            let region = match round % 4 {
                0 => Region::new(0, y, width, (height - y).min(20)),
                1 => Region::new(x, 0, (width - x).min(20), height),
                _ => Region::new(x, y, 1 + random.below((width - x).min(99)), 1 + random.below(height - y)),
            };
            let reduce = if round < 2 { 0 } else { random.below(3) as u8 };
            let order = [ChannelOrder::First, ChannelOrder::Last][random.below(2) as usize];
            let options = unchanged().with_region(region).with_reduce(reduce).with_order(order);
            let options = options.with_raw(round % 7 == 6);
            let Ok(area) = wavelith_core::geometry::requested(&options, width, height) else { continue };
            let part = decode(&fixture.frame, &options).unwrap();
            for channel in 0..whole.layout().channels().len() {
                for (x, y) in (0..area.height).flat_map(|y| (0..area.width).map(move |x| (x, y))) {
                    let expected = sample(&whole, channel, (area.x + x) << reduce, (area.y + y) << reduce);
                    assert_eq!(sample(&part, channel, x, y), expected, "{} {options:?}", fixture.name);
                }
            }
        }
    }
}

#[test]
fn samples_of_any_width_are_scaled_to_floats() {
    fn check<T: wavelith_core::Sample>(name: &str, to_float: fn(T) -> f32) {
        let stored = decode(&frame(name), &unchanged()).unwrap();
        let scaled = decode(&frame(name), &unchanged().with_scale_offset(&[0.5], &[3.0])).unwrap();
        let expected = stored.samples().unwrap().iter().map(|&sample| to_float(sample) * 0.5 + 3.0);
        assert_eq!(scaled.samples::<f32>().unwrap(), expected.collect::<Vec<_>>(), "{name}");
    }
    check::<u64>("none_uint64_3", |sample| sample as f32);
    check::<i64>("deflate_int64_1", |sample| sample as f32);
    check::<f64>("planar_deflate", |sample| sample as f32);
    check::<i16>("unused_bits", f32::from);
    check::<u16>("zstd1_split_bgr48", f32::from);
    check::<u16>("rgb_lines_near", f32::from);
}

#[test]
fn declared_ycc_becomes_rgb() {
    for name in ["ycc_422", "rle_uint8_3", "rgb_planes", "spiff"] {
        let mut frame = frame(name);
        frame.coding.declared.colour = DeclaredColour::Ycc;
        let [stored, rgb] =
            [unchanged(), DecodeOptions::new()].map(|options| decode(&frame, &options).unwrap());
        for (stored, rgb) in stored.as_bytes().chunks(3).zip(rgb.as_bytes().chunks(3)) {
            let [y, cb, cr] = [0, 1, 2].map(|at| f32::from(stored[at]) - if at > 0 { 128.0 } else { 0.0 });
            let expected = [y + 1.402 * cr, y - 0.344_136 * cb - 0.714_136 * cr, y + 1.772 * cb];
            for (&got, expected) in rgb.iter().zip(expected) {
                assert!((f32::from(got) - expected.clamp(0.0, 255.0)).abs() < 0.51, "{name}");
            }
        }
    }
}

#[test]
fn a_declared_sign_is_extended_from_the_precision_of_jpeg_ls() {
    let mut frame = frame("gray_12");
    frame.coding.declared.sample_type = Some(SampleType::I16);
    let [raw, signed] = [true, false].map(|raw| decode(&frame, &unchanged().with_raw(raw)).unwrap());
    let expected = raw.samples::<u16>().unwrap().iter().map(|&sample| (sample << 4) as i16 >> 4);
    assert_eq!(signed.samples::<i16>().unwrap(), expected.collect::<Vec<_>>());
    assert!(signed.samples::<i16>().unwrap().iter().any(|&sample| sample < 0));
}

#[test]
fn jpeg_and_jpeg_ls_are_told_apart_whatever_the_label() {
    let jpeg = Frame::plain(&include_bytes!("../../../../fixtures/jpeg/gray.jpg")[..]);
    for compression in [Compression::Unstated, Compression::Jpeg, Compression::JpegLs, Compression::Jpeg2000]
    {
        let codecs =
            [jpeg.clone(), frame("gray_8"), frame("spiff"), frame("comment_first")].map(|mut frame| {
                frame.coding.compression = compression;
                Plan::new(frame, &unchanged()).unwrap().codec()
            });
        assert_eq!(codecs, [Codec::Jpeg, Codec::JpegLs, Codec::JpegLs, Codec::JpegLs]);
    }
}

/// Writers pad the last strip of a picture to the height of the others.
#[test]
fn surplus_rows_and_padding_are_ignored() {
    for name in ["packbits_uint8_3", "lzw_uint16_3", "deflate_uint8_4", "zstd_int16_5"] {
        let whole = decode(&frame(name), &unchanged()).unwrap();
        let mut padded = frame(name);
        padded.bytes.to_mut().extend([0; 7]);
        for rows in [13, 9] {
            padded.coding.samples.as_mut().unwrap().height = rows;
            let part = decode(&padded, &unchanged()).unwrap();
            assert_eq!(part.as_bytes(), &whole.as_bytes()[..whole.as_bytes().len() / 13 * rows as usize]);
        }
    }
}
