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
