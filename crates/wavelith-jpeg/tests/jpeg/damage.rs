//! Cut, corrupt and unsupported files.

use wavelith_core::{DecodeOptions, ErrorKind, Region};

use crate::{Random, decode, fixtures, markers, plan, read, rows};

fn lenient() -> DecodeOptions {
    DecodeOptions::new().with_lenient(true)
}

fn assert_refused(bytes: &[u8], kind: ErrorKind, words: &str) {
    let error = decode(bytes, &DecodeOptions::new()).unwrap_err();
    assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
}

/// The headers of a gray picture with the standard tables, followed by these bytes.
fn with_scan(data: &[u8]) -> Vec<u8> {
    let bytes = read("gray.jpg");
    [&bytes[..markers(&bytes, 0xDA)[0] + 10], data].concat()
}

#[test]
fn a_cut_file_is_an_error_or_a_warning() {
    for (name, bytes, _) in fixtures().into_iter().filter(|fixture| fixture.0 != "junk.jpg") {
        let whole = decode(&bytes, &DecodeOptions::new()).unwrap();
        let without_end = decode(&bytes[..bytes.len() - 2], &DecodeOptions::new());
        assert!(name == "flat_420.jpg" || without_end.unwrap().as_bytes() == whole.as_bytes(), "{name}");
        let first_data = plan(&bytes, &lenient()).unwrap().scans()[0].data.start;
        for len in (0..bytes.len() - 5).step_by(bytes.len() / 23) {
            let error = decode(&bytes[..len], &DecodeOptions::new()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Truncated, "{name} cut to {len}: {error}");
            if len >= first_data {
                assert!(
                    !decode(&bytes[..len], &lenient()).unwrap().warnings().is_empty(),
                    "{name} cut to {len}"
                );
            }
        }
    }
}

#[test]
fn the_zeros_of_an_unfinished_download_are_not_decoded() {
    let mut bytes = read("lossless_1_12.jpg");
    let half = bytes.len() / 2;
    bytes[half..].fill(0);
    assert_refused(&bytes, ErrorKind::Truncated, "ends early");
}

#[test]
fn a_zeroed_tail_never_passes_in_silence() {
    for (name, bytes, _) in fixtures() {
        let whole = decode(&bytes, &DecodeOptions::new()).unwrap();
        for zeros in 1..12 {
            let zeroed = [&bytes[..bytes.len() - zeros], &vec![0; zeros]].concat();
            if let Ok(image) = decode(&zeroed, &DecodeOptions::new()) {
                assert!(
                    image.as_bytes() == whole.as_bytes() || !image.warnings().is_empty(),
                    "{name}, {zeros}"
                );
            }
        }
        for trailer in [&[0; 9][..], b"trailer\0\0\0\0"] {
            let padded = decode(&[&bytes, trailer].concat(), &DecodeOptions::new()).unwrap();
            assert!(padded.as_bytes() == whole.as_bytes() && padded.warnings().is_empty(), "{name}");
        }
    }
}

#[test]
fn a_progression_that_stops_early_is_warned_of() {
    let bytes = read("progressive_420.jpg");
    for scan in &markers(&bytes, 0xDA)[1..] {
        let image = decode(&[&bytes[..*scan], b"\xFF\xD9"].concat(), &DecodeOptions::new()).unwrap();
        assert!(matches!(image.warnings(), [only] if only.contains("lacks detail")), "{image:?}");
    }
}

#[test]
fn each_fault_is_named() {
    assert_refused(&with_scan(&[0xFF, 0, 0xFF, 0, 1, 1, 1, 1]), ErrorKind::Corrupt, "invalid Huffman code");
    // No DC difference, three times sixteen zeros, and fifteen more before a value.
    #[expect(clippy::unusual_byte_groupings, reason = "each group is a code")]
    let bits: u64 = 0b00_11111111001_11111111001_11111111001_1111111111110101_1 << 12;
    let stuffed =
        bits.to_be_bytes().into_iter().flat_map(|byte| if byte == 0xFF { vec![byte, 0] } else { vec![byte] });
    assert_refused(
        &with_scan(&stuffed.chain([1; 9]).collect::<Vec<_>>()),
        ErrorKind::Corrupt,
        "too many coefficients",
    );
    assert_refused(&with_scan(&[1, 0xFF, 0xD0, 1, 1]), ErrorKind::Corrupt, "marker FFD0 too early");

    let mut bytes = read("restarts_420.jpg");
    let second = markers(&bytes, 0xD1)[0];
    bytes[second + 1] = 0xD5;
    assert_refused(&bytes, ErrorKind::Corrupt, "FFD5 in place of FFD1");
}

#[test]
fn other_codings_are_refused_by_name() {
    let mut bytes = read("gray.jpg");
    let frame = markers(&bytes, 0xC0)[0];
    for (code, words) in
        [(0xC9, "arithmetic"), (0xCA, "arithmetic"), (0xC5, "hierarchical"), (0xDE, "hierarchical")]
    {
        bytes[frame + 1] = code;
        assert_refused(&bytes, ErrorKind::Unsupported, words);
    }
    bytes[frame + 1] = 0xC0;
    bytes[frame + 5..frame + 9].fill(0xFF);
    assert_refused(&bytes, ErrorKind::Truncated, "too few for a picture of 65535x65535");
}

#[test]
fn damage_stays_within_its_restart_interval() {
    let bytes = read("restarts_444_rows.jpg");
    let whole = rows(&decode(&bytes, &DecodeOptions::new()).unwrap(), 1);
    let [start, end] = [0xD0, 0xD1].map(|code| markers(&bytes, code)[0]);
    let emptied = [&bytes[..start + 2], &bytes[end..]].concat();
    let lost = [&bytes[..start], &bytes[end..]].concat();
    for damaged in [&emptied, &lost] {
        assert_eq!(decode(damaged, &DecodeOptions::new()).unwrap_err().kind(), ErrorKind::Corrupt);
        let image = decode(damaged, &lenient()).unwrap();
        let found = rows(&image, 1);
        assert_eq!((&found[..16], &found[32..], image.warnings().len()), (&whole[..16], &whole[32..], 1));
        assert!(found[16..32].concat().iter().all(|&sample| sample == 128));
    }
    for y in [0, 32] {
        let part = decode(&emptied, &DecodeOptions::new().with_region(Region::new(0, y, 50, 16))).unwrap();
        assert_eq!(rows(&part, 1), whole[y as usize..][..16]);
    }
}

#[test]
fn scans_are_limited() {
    let bytes = read("progressive_420.jpg");
    let mut many = bytes[..plan(&bytes, &lenient()).unwrap().scans()[0].data.end].to_vec();
    for (index, bits) in (1..64).flat_map(|index| [5, 0x54, 0x43, 0x32, 0x21].map(|bits| (index, bits))) {
        many.extend([0xFF, 0xDA, 0, 8, 1, 1, 0, index, index, bits]);
    }
    assert_refused(&many, ErrorKind::LimitExceeded, "more than 256 scans");

    let scans = markers(&bytes, 0xDA);
    assert_refused(&[&bytes[..scans[2]], &bytes[scans[1]..]].concat(), ErrorKind::Corrupt, "does not follow");
}

#[test]
fn what_strict_refuses_lenient_refuses_or_warns_of() {
    let mut random = Random(2);
    let mut refused = 0;
    for (name, bytes, _) in fixtures() {
        for round in 0..60 {
            let mut mutant = bytes.clone();
            for _ in 0..=random.below(3) {
                let at = random.below(bytes.len() as u32) as usize;
                mutant[at] = [random.below(256) as u8, 0xFF, bytes[at] ^ 1][random.below(3) as usize];
            }
            let options =
                DecodeOptions::new().with_max_bytes(1 << 20).with_reduce(round % 4).with_raw(round % 5 == 0);
            match (decode(&mutant, &options), decode(&mutant, &options.with_lenient(true))) {
                (Ok(strict), lenient) => assert_eq!(strict.as_bytes(), lenient.unwrap().as_bytes(), "{name}"),
                (Err(error), Ok(lenient)) => assert!(!lenient.warnings().is_empty(), "{name}: {error}"),
                (Err(_), Err(_)) => refused += 1,
            }
        }
    }
    assert!(refused > 100);
}
