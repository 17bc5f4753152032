//! Files that are unfinished, or whose parts disagree. `expected` checks those that have a right picture.

use wavelith_core::colour::DeclaredColour;
use wavelith_core::output::Declared;
use wavelith_core::{Colour, ColourEvidence, ColourSpace, DecodeOptions, ErrorKind};

use crate::{IMAGES, decode, decode_declared, image};

const END_MARKER: &[u8] = b"\xFF\xD9";

fn lenient() -> DecodeOptions {
    DecodeOptions::new().with_lenient(true)
}

fn find(bytes: &[u8], what: &[u8]) -> usize {
    bytes.windows(what.len()).position(|found| found == what).unwrap()
}

#[track_caller]
fn assert_same_picture(bytes: &[u8], name: &str) {
    let [got, want] = [bytes, image(name)].map(|bytes| decode(bytes, &DecodeOptions::new()).unwrap());
    assert!(got.as_bytes() == want.as_bytes() && got.warnings().is_empty(), "{:?}", got.warnings());
}

#[test]
fn a_zeroed_tail_never_passes_in_silence() {
    for (name, bytes) in IMAGES.iter().filter(|image| !image.0.starts_with("warns-")) {
        let whole = decode(bytes, &DecodeOptions::new()).unwrap();
        for from in (0..bytes.len()).rev().step_by(bytes.len() / 11).chain(bytes.len() - 4..bytes.len()) {
            let mut bytes = bytes.clone();
            bytes[from..].fill(0);
            if let Ok(image) = decode(&bytes, &DecodeOptions::new()) {
                assert!(
                    image.as_bytes() == whole.as_bytes() || !image.warnings().is_empty(),
                    "{name} from {from}"
                );
            }
        }
    }
}

#[test]
fn zeros_inside_a_block_count_as_a_cut() {
    let whole = image("mq-gray.j2k");
    let cut = &whole[..whole.len() * 3 / 4];
    let zeroed = [cut, &vec![0; whole.len() - cut.len()]].concat();
    let error = decode(&zeroed, &DecodeOptions::new()).unwrap_err();
    assert!(error.kind() == ErrorKind::Truncated && error.message().contains("turns to zeros"), "{error}");
    assert!(decode(&zeroed, &lenient()).unwrap().as_bytes() == decode(cut, &lenient()).unwrap().as_bytes());
}

#[test]
fn padding_in_place_of_the_end_marker_is_harmless() {
    let body = image("mq-gray.j2k").strip_suffix(END_MARKER).unwrap();
    assert_same_picture(&[body, &[0; 100]].concat(), "mq-gray.j2k");
}

#[test]
fn packets_after_a_lost_tile_part_are_not_read() {
    let bytes = image("mq-parts-reversed.j2k");
    let part = |tile: u8, index: u8| {
        let is_start = |sot: &[u8]| sot.starts_with(&[0xFF, 0x90, 0, 10, 0, tile]) && sot[10] == index;
        bytes.windows(11).position(is_start).unwrap()
    };
    let without = |first: u8| [&bytes[..part(1, first)], &bytes[part(1, 0)..]].concat();
    let error = decode(&without(1)[..], &DecodeOptions::new()).unwrap_err();
    assert_eq!(error.message(), "codestream tile 1: tile-part 1 is missing, or wrongly numbered");
    let [gap, short] = [1, 2].map(|first| decode(&without(first), &lenient()).unwrap());
    assert!(gap.as_bytes() == short.as_bytes());
}

#[test]
fn a_short_codestream_box_ends_at_its_end_marker() {
    let mut bytes = [image("short-jp2c.jp2"), b"\0\0\0\x0cxml <a/>"].concat();
    // Without a length, the tile-part runs to the end of the codestream.
    let part = find(&bytes, b"\xFF\x90\0\x0A");
    bytes[part + 6..part + 10].fill(0);
    let length = find(&bytes, b"jp2c") - 4;
    for stated in [3u32, 8, 20, 500] {
        bytes[length..length + 4].copy_from_slice(&stated.to_be_bytes());
        assert_same_picture(&bytes, "short-jp2c.jp2");
    }
}

#[test]
fn a_tag_that_says_ycc_beats_an_srgb_box() {
    let declared = Declared { colour: DeclaredColour::Ycc, ..Declared::default() };
    let bytes = image("short-jp2c.jp2");
    let tagged = decode_declared(bytes, &DecodeOptions::new(), declared).unwrap();
    let converted = decode(bytes, &DecodeOptions::new().with_colour(Colour::Ycc)).unwrap();
    assert!(tagged.as_bytes() == converted.as_bytes());
    let info = wavelith_j2k::info(bytes, declared).unwrap();
    assert_eq!((info.colour_space, info.colour_evidence), (ColourSpace::Ycc, ColourEvidence::Container));
}
