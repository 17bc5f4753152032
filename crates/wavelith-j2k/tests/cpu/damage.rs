//! Cut and mutated files give pixels or an error, and never a panic.

use proptest::prelude::*;
use wavelith_core::{DecodeOptions, ErrorKind};

use crate::{IMAGES, cases, decode, image, planes};

fn options(lenient: bool) -> DecodeOptions {
    DecodeOptions::new().with_lenient(lenient).with_max_bytes(1 << 18)
}

/// A file whose last block ends in other bytes.
fn with_ending(name: &str, ending: &[u8]) -> Vec<u8> {
    let (body, end_marker) = image(name).split_last_chunk::<2>().unwrap();
    [&body[..body.len() - ending.len()], ending, end_marker].concat()
}

#[test]
fn a_damaged_block_is_an_error_or_zeros_with_a_warning() {
    for (bytes, cause) in [
        (with_ending("mq-segmentation.j2k", &[0x55; 6]), "segmentation symbol"),
        (with_ending("ht-4x4.j2c", &[0x0F, 0xFE]), "suffix length"),
        (with_ending("ht-16x32.j2c", &[0x00, 0x00, 0x12, 0x12, 0x12, 0x37, 0x00]), "more bits than its band"),
    ] {
        let error = decode(&bytes, &options(false)).unwrap_err();
        assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains(cause), "{error}");
        let image = decode(&bytes, &options(true)).unwrap();
        assert!(
            matches!(image.warnings(), [warning] if warning.starts_with("1 damaged") && warning.contains(cause))
        );
    }
}

#[test]
fn lenient_decoding_keeps_the_other_blocks() {
    let mut want = planes(&decode(image("ht-16x32.j2c"), &options(false)).unwrap());
    want[0][32..].iter_mut().for_each(|row| row[32..].fill(128));
    assert_eq!(planes(&decode(&with_ending("ht-16x32.j2c", &[0x0F, 0xFE]), &options(true)).unwrap()), want);
}

/// Where the first marker with this second byte starts.
fn marker(bytes: &[u8], code: u8) -> usize {
    bytes.windows(2).position(|pair| pair == [0xFF, code]).unwrap()
}

#[test]
fn a_bad_tile_header_costs_only_that_tile_when_lenient() {
    let mut bytes = image("ht-tiles.j2c").to_vec();
    // A COD segment without its fields goes into the first tile-part, whose length grows with it.
    let start = marker(&bytes, 0x90);
    let len = u32::from_be_bytes(bytes[start + 6..start + 10].try_into().unwrap());
    bytes[start + 6..start + 10].copy_from_slice(&(len + 4).to_be_bytes());
    bytes.splice(start + 12..start + 12, [0xFF, 0x52, 0, 2]);
    let cause = "codestream tile 0: the COD marker segment is too short";
    assert_eq!(decode(&bytes, &options(false)).unwrap_err().to_string(), cause);
    let (lenient, whole) =
        (decode(&bytes, &options(true)).unwrap(), decode(image("ht-tiles.j2c"), &options(false)).unwrap());
    assert_eq!(lenient.warnings(), [cause]);
    assert_eq!(planes(&lenient)[0].last(), planes(&whole)[0].last());
    assert_ne!(planes(&lenient)[0][0], planes(&whole)[0][0]);
}

#[test]
fn a_huge_picture_is_refused_by_its_limit() {
    let mut bytes = image("mq-4x4.j2k").to_vec();
    // The sides of the image and of its one tile.
    for at in [8, 12, 24, 28] {
        bytes[at..at + 4].copy_from_slice(&(1u32 << 30).to_be_bytes());
    }
    let corner = options(true).with_region(wavelith_core::Region::new(0, 0, 8, 8));
    for (options, cause) in [(options(true), "over the limit"), (corner, "too many precincts")] {
        let error = decode(&bytes, &options).unwrap_err();
        assert!(error.kind() == ErrorKind::LimitExceeded && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_cut_file_never_passes_for_whole() {
    for (name, bytes) in &*IMAGES {
        // Without its end marker alone, a file still has all its samples.
        for len in (0..bytes.len() - 2).rev().step_by(bytes.len() / 23) {
            assert!(decode(&bytes[..len], &options(false)).is_err(), "{name} cut at {len}");
            if let Ok(image) = decode(&bytes[..len], &options(true)) {
                assert!(!image.warnings().is_empty(), "{name} cut at {len}");
            }
        }
    }
}

proptest! {
    #![proptest_config(cases(4000))]

    #[test]
    fn lenient_and_strict_agree_on_a_mutated_file(
        index in 0..IMAGES.len(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<bool>(), any::<u8>()), 1..5),
    ) {
        let mut bytes = IMAGES[index].1.clone();
        for (place, in_header, value) in changes {
            let at = place.index(if in_header { 128 } else { bytes.len() });
            bytes[at] = value;
        }
        match (decode(&bytes, &options(false)), decode(&bytes, &options(true))) {
            (Ok(strict), lenient) => prop_assert!(lenient.unwrap().as_bytes() == strict.as_bytes()),
            (Err(error), Ok(lenient)) => prop_assert!(!lenient.warnings().is_empty(), "{error}"),
            (Err(_), Err(_)) => {}
        }
    }
}
