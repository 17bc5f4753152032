//! Bad frames get an error that names the cause, or a warning when lenient.

use wavelith_core::coding::{Packing, Predictor, SampleLayout};
use wavelith_core::{ErrorKind, Region, SampleType};

use super::*;

#[track_caller]
fn assert_refused(frame: &Frame, kind: ErrorKind, words: &str) {
    let error = decode(frame, &unchanged()).unwrap_err();
    assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
}

/// Where the first marker with this code is.
fn marker(frame: &Frame, code: u8) -> usize {
    frame.bytes.windows(2).position(|pair| pair == [0xFF, code]).unwrap()
}

#[test]
fn a_short_frame_is_an_error_or_a_warning_and_zeros() {
    for fixture in fixtures::small().filter(|fixture| !fixture.name.starts_with("one_")) {
        let (name, mut cut) = (&fixture.name, fixture.frame.clone());
        cut.bytes.to_mut().truncate(fixture.frame.bytes.len() * 3 / 4 - 4);
        let error = decode(&cut, &unchanged()).expect_err(name);
        assert_eq!(error.kind(), ErrorKind::Truncated, "{name}: {error}");

        let whole = decode(&fixture.frame, &unchanged()).unwrap();
        let image = decode(&cut, &unchanged().with_lenient(true)).unwrap();
        assert!(image.warnings()[0].contains("zeros"), "{name}: {image:?}");
        // A sample of a few bits can be cut in two.
        let is_wrong = |(&got, &expected): (&u8, &u8)| got != expected && got != 0;
        let wrong = image.as_bytes().iter().zip(whole.as_bytes()).filter(|&pair| is_wrong(pair)).count();
        let is_packed = cut.coding.samples.is_some_and(|samples| samples.packing != Packing::None);
        assert!(wrong <= 2 * usize::from(is_packed) || name == "max_value_charls", "{name}: {wrong} bytes");
    }
}

#[test]
fn decoding_stops_at_the_last_row_that_is_needed() {
    let top = unchanged().with_region(Region::new(0, 0, 21, 2));
    for name in ["packbits_long", "lzw_long", "deflate_uint8_4", "gray_12", "rgb_lines"] {
        let mut cut = frame(name);
        let len = cut.bytes.len();
        cut.bytes.to_mut().truncate(len / 2);
        assert_eq!(decode(&cut, &top).unwrap().as_bytes(), decode(&frame(name), &top).unwrap().as_bytes());
    }
}

#[test]
fn a_size_that_the_bytes_cannot_fill_is_refused_in_planning() {
    for fixture in fixtures::small().filter(|fixture| fixture.frame.coding.samples.is_some()) {
        for (width, height) in [(1 << 15, 1 << 15), (u32::MAX, u32::MAX)] {
            let mut frame = fixture.frame.clone();
            let samples = frame.coding.samples.as_mut().unwrap();
            (samples.width, samples.height) = (width, height);
            let corner = unchanged().with_region(Region::new(0, 0, 1, 1)).with_lenient(width == u32::MAX);
            assert_eq!(Plan::new(frame, &corner).unwrap_err().kind(), ErrorKind::Truncated);
        }
    }
    let mut frame = frame("one_pixel");
    frame.bytes.to_mut()[7..11].fill(0x7F);
    assert_refused(&frame, ErrorKind::Truncated, "too few");
}

#[test]
fn a_wrong_checksum_is_noticed() {
    let mut frame = frame("deflate_uint8_4");
    *frame.bytes.to_mut().last_mut().unwrap() ^= 1;
    assert_refused(&frame, ErrorKind::Corrupt, "deflate data is damaged");
}

#[test]
fn layouts_at_odds_with_the_data_are_refused() {
    use ErrorKind::{Corrupt, Unsupported};
    let check = |name, change: fn(&mut SampleLayout), kind, words| {
        let mut frame = frame(name);
        change(frame.coding.samples.as_mut().unwrap());
        assert_refused(&frame, kind, words);
    };
    check("rle_uint8_3", |samples| samples.channels = 1, Corrupt, "lists 3 segments");
    check("rle_uint8_3", |samples| samples.packing = Packing::Bitmap, Unsupported, "RLE of 1-bit");
    check("unused_bits", |samples| samples.low_bit = 5, Corrupt, "do not fit");
    check("bits_12", |samples| samples.predictor = Predictor::Horizontal, Unsupported, "predictor");
    check("bits_24_big", |samples| samples.sample_type = SampleType::F32, Unsupported, "floats of 24 bits");
    check("ycc_422", |samples| samples.is_planar = true, Unsupported, "subsampled");
    check("zstd1_split_bgr48", |samples| samples.height = 12, Corrupt, "holds 1638 bytes");
}

#[test]
fn what_jpeg_ls_leaves_out_is_refused_by_name() {
    for (code, offset, value, words) in [
        (0xF7, 1, 0xF9, "part 2"),
        (0xF7, 6, 0, "DNL"),
        (0xF7, 11, 0x22, "subsampled"),
        (0xDA, 6, 1, "mapping table"),
        (0xDA, 13, 2, "point transform"),
        (0xE8, 8, 4, "colour transform 4"),
    ] {
        let mut frame = frame("hp1_8");
        let at = marker(&frame, code) + offset;
        frame.bytes.to_mut()[at] = value;
        assert_refused(&frame, ErrorKind::Unsupported, words);
    }
}

#[test]
fn damage_stays_within_its_restart_interval() {
    let mut frame = frame("restarts_gray");
    let whole = decode(&frame, &unchanged()).unwrap();
    let at = marker(&frame, 0xD1) + 2;
    frame.bytes.to_mut()[at..at + 9].fill(0);
    assert_refused(&frame, ErrorKind::Corrupt, "line 6");

    let rows = |first: usize, end: usize| first * 45 * 2..end * 45 * 2;
    let mut expected = whole.as_bytes().to_vec();
    expected[rows(6, 9)].fill(0);
    assert_eq!(decode(&frame, &unchanged().with_lenient(true)).unwrap().as_bytes(), expected);
    let below = decode(&frame, &unchanged().with_region(Region::new(0, 9, 45, 22))).unwrap();
    assert_eq!(below.as_bytes(), &expected[rows(9, 31)]);
}

#[test]
fn a_scan_that_is_longer_than_its_picture_is_damaged() {
    let mut frame = frame("gray_8");
    frame.bytes.to_mut()[8] -= 1;
    assert_refused(&frame, ErrorKind::Corrupt, "goes on after line 29");
}

fn mutate(frame: &mut Frame, random: &mut Random) {
    let len = frame.bytes.len() as u32;
    let kind = random.below(if frame.coding.samples.is_some() { 14 } else { 3 });
    let at = random.below(if kind == 0 { len } else { len.min(70) }) as usize;
    let value = random.below(18);
    match (kind, &mut frame.coding.samples) {
        (0 | 1, _) => frame.bytes.to_mut()[at] = random.below(256) as u8,
        (2, _) => frame.bytes.to_mut()[at] = value as u8,
        (3, Some(samples)) => samples.width = value,
        (4, Some(samples)) => samples.height = value * value,
        (5, Some(samples)) => samples.channels = value as usize % 6,
        (6, Some(samples)) => samples.packing = [Packing::Bitmap, Packing::Rows(value as u8)][at % 2],
        (7, Some(samples)) => samples.skipped_bits = value as u8,
        (8, Some(samples)) => samples.bits_stored = Some(value as u8),
        (9, Some(samples)) => samples.subsampling = [value as u8 % 5, at as u8 % 5],
        (10, Some(samples)) => samples.predictor = [Predictor::Horizontal, Predictor::FloatingPoint][at % 2],
        (11, Some(samples)) => {
            samples.sample_type = [SampleType::U8, SampleType::I16, SampleType::F64][at % 3]
        }
        (12, Some(samples)) => samples.is_planar ^= true,
        (_, Some(samples)) => samples.is_bgr ^= true,
        (_, None) => unreachable!(),
    }
}

/// Nothing panics, and what strict decoding accepts, lenient decoding gives unchanged.
#[test]
fn mutations_are_decoded_or_refused() {
    let (mut random, mut refused) = (Random(2), 0);
    for fixture in fixtures::small() {
        for round in 0..150 {
            let mut frame = fixture.frame.clone();
            (0..=round % 3).for_each(|_| mutate(&mut frame, &mut random));
            let mut options =
                DecodeOptions::new().with_max_bytes(1 << 16).with_reduce(u8::from(round % 5 == 0));
            options.region = (round % 2 == 0).then_some(Region::new(3, 2, 9, 7));
            let _ = wavelith_codecs::info(&frame);
            match (decode(&frame, &options), decode(&frame, &options.clone().with_lenient(true))) {
                (Ok(strict), lenient) => assert_eq!(strict.as_bytes(), lenient.unwrap().as_bytes()),
                (Err(_), lenient) => {
                    assert!(lenient.map_or(true, |image| !image.warnings().is_empty()), "{}", fixture.name);
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 1000);
}
