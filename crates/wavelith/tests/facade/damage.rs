//! Files that are cut, spoilt, huge or shrinking.

use wavelith::{ErrorKind, Region, Result};

use super::*;

fn fixtures() -> impl Iterator<Item = (String, Vec<u8>)> {
    let entries = ["containers/", "tiff/"].into_iter().flat_map(|folder| path(folder).read_dir().unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.map(|path| (path.display().to_string(), std::fs::read(path).unwrap()))
}

/// The first planes of the first scene, with the warnings of all.
fn planes(bytes: &[u8], options: &DecodeOptions) -> Result<(Vec<u8>, usize)> {
    let file = ImageFile::from_bytes(bytes.to_vec())?.scene(0)?;
    let items: Vec<_> = (0..file.planes().min(4)).map(|plane| file.item().with_plane(plane)).collect();
    let images = CPU.decode_batch(&items, options).into_iter().collect::<Result<Vec<_>>>()?;
    let warnings = images.iter().map(|image| image.warnings().len()).sum();
    Ok((images.iter().flat_map(DecodedImage::as_bytes).copied().collect(), warnings))
}

#[test]
fn a_cut_file_never_gives_wrong_pixels_in_silence() {
    let mut salvaged = 0;
    for (name, bytes) in fixtures() {
        let Ok((whole, _)) = planes(&bytes, &PLAIN) else { continue };
        for len in (0..bytes.len()).step_by(bytes.len() / 80).chain(bytes.len() - 20..bytes.len()) {
            match planes(&bytes[..len], &PLAIN) {
                Ok((pixels, _)) => assert!(pixels == whole, "{name} cut to {len}"),
                Err(error) => {
                    let named = matches!(error.kind(), ErrorKind::Truncated | ErrorKind::UnknownFormat);
                    assert!(named, "{name} cut to {len}: {error}");
                }
            }
            if let Ok((pixels, warnings)) = planes(&bytes[..len], &DecodeOptions::new().with_lenient(true)) {
                assert!(pixels == whole || warnings > 0, "{name} cut to {len}");
                salvaged += usize::from(pixels != whole);
            }
        }
    }
    assert!(salvaged > 300, "lenient decoding saved only {salvaged}");
}

#[test]
fn spoilt_headers_give_errors_and_no_panic() {
    let mut state = 0x2545_F491_4F6C_DD1Du64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % below
    };
    let rounds = std::env::var("WAVELITH_TEST_ROUNDS").map_or(150, |rounds| rounds.parse().unwrap());
    let mut refused = 0;
    for (_, bytes) in fixtures() {
        for round in 0..rounds {
            let mut spoilt = bytes.clone();
            for _ in 0..1 + round % 4 {
                // Directories and headers lie near one end or the other.
                let near = random(bytes.len().min(1500));
                let at = if random(3) > 0 { near } else { bytes.len() - 1 - near };
                let (value, end) =
                    ([0, 0xFF, 0x7F, 0x80, random(256) as u8][random(5)], at + 1 + random(2) * 3);
                spoilt[at..end.min(bytes.len())].fill(value);
            }
            let options = DecodeOptions::new().with_max_bytes(1 << 20).with_lenient(round % 2 == 1);
            refused += usize::from(planes(&spoilt, &options.with_reduce(u8::from(round % 5 == 0))).is_err());
        }
    }
    assert!(refused > 3 * rounds);
}

#[test]
fn one_bad_tile_fails_only_what_touches_it() {
    let mut bytes = read("slide.svs");
    let first = bytes.windows(4).position(|start| start == b"\xFF\x4F\xFF\x51").unwrap();
    bytes[first..first + 4].fill(0);
    let slide = ImageFile::from_bytes(bytes).unwrap();
    for decoder in both() {
        let batch = slide.read_regions(decoder, 0, &[(20, 20), (0, 32)], (16, 16), &PLAIN).unwrap();
        assert!(batch.results()[0].as_ref().unwrap_err().to_string().starts_with("tile 0: "));
        assert!(
            batch.results()[1].is_ok() && batch.as_bytes()[..16 * 16 * 3].iter().all(|&sample| sample == 0)
        );

        let image = decoder.decode(&slide, &DecodeOptions::new().with_lenient(true)).unwrap();
        assert!(
            matches!(image.warnings(), [only] if only.starts_with("tile 0 is left blank")),
            "{:?}",
            image.warnings()
        );
        let expected =
            |channel, x, y| if x < 64 && y < 32 { 0.0 } else { pattern(SampleType::U8, 0, channel, x, y) };
        assert_samples(&image, "lenient", expected);
    }
}

#[test]
fn a_wrong_offset_table_is_passed_over() {
    let mut bytes = read("stack_basic_table.dcm");
    let table = bytes.windows(8).position(|item| item == b"\xFE\xFF\x00\xE0\x0C\0\0\0").unwrap() + 8;
    let (whole, _) = planes(&bytes, &PLAIN).unwrap();
    bytes[table + 4] ^= 2;
    assert!(planes(&bytes, &PLAIN).unwrap().0 == whole);
}

#[test]
fn a_file_that_shrinks_is_an_error() {
    let copy = Scratch::with("shrinking", &read("slide.svs"));
    let slide = wavelith::open(&copy.0).unwrap();
    std::fs::File::options().write(true).open(&copy.0).unwrap().set_len(700).unwrap();
    let error = CPU.decode(&slide, &PLAIN).unwrap_err();
    assert!(error.kind() == ErrorKind::Truncated && error.to_string().contains("shrunk"), "{error}");
}

#[test]
fn a_picture_over_the_limit_is_refused_and_its_regions_are_not() {
    let mut bytes = read("slide_sparse.dcm");
    for tag in [b"\x48\0\x06\0UL", b"\x48\0\x07\0UL"] {
        let value = bytes.windows(6).position(|found| found == tag).unwrap() + 8;
        bytes[value..value + 4].copy_from_slice(&1_000_000u32.to_le_bytes());
    }
    assert_eq!(CPU.decode(&bytes, &PLAIN).unwrap_err().kind(), ErrorKind::LimitExceeded);
    let corner = CPU.decode(&bytes, &DecodeOptions::new().with_region(Region::new(0, 0, 30, 50))).unwrap();
    assert_samples(&corner, "corner", |channel, x, y| pattern(SampleType::U8, 0, channel, x, y));
}

#[test]
fn sequences_cannot_nest_without_end() {
    let nested = b"\x08\0\x06\0SQ\0\0\xFF\xFF\xFF\xFF\xFE\xFF\x00\xE0\xFF\xFF\xFF\xFF".repeat(100_000);
    assert_eq!(ImageFile::from_bytes(nested).unwrap_err().kind(), ErrorKind::LimitExceeded);
}
