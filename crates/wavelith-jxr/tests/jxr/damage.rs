use wavelith_core::{ErrorKind, Region};

use super::*;

#[test]
fn a_cut_file_is_an_error() {
    for (name, file, _) in fixtures() {
        let ends = (3..file.len()).step_by(file.len() / 40).chain(file.len() - 8..file.len());
        for end in ends {
            let kind = decode(&file[..end], &DecodeOptions::new()).map(drop).map_err(|error| error.kind());
            assert_eq!(kind, Err(ErrorKind::Truncated), "{name} cut at {end}");
        }
    }
}

#[test]
fn a_cut_codestream_is_an_error_without_a_length_to_go_by() {
    for name in ["gray8_lossless.jxr", "rgb8_420.jxr", "rgb8_422.jxr", "rgba8_interleaved.jxr"] {
        let file = read(name);
        for end in (7..codestream(&file).len()).rev().step_by(13) {
            let error = decode(&codestream(&file)[..end], &DecodeOptions::new()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Truncated, "{name} cut at {end}: {error}");
        }
    }
}

#[test]
fn lenient_decoding_keeps_what_is_there_and_warns() {
    let lenient = DecodeOptions::new().with_lenient(true);
    // In spatial order the top survives.
    let file = read("gray8_lossless.jxr");
    let (whole, cut) = (decode(&file, &lenient).unwrap(), decode(&file[..file.len() / 2], &lenient).unwrap());
    assert!(whole.warnings().is_empty() && cut.warnings()[1] == "the coded data ends early");
    let (top, len) = (14 * whole.layout().width() as usize, whole.as_bytes().len());
    assert_eq!(cut.as_bytes()[..top], whole.as_bytes()[..top]);
    assert_eq!(cut.as_bytes()[len - 1], 128);
    // In frequency order the lower bands survive everywhere.
    let (file, small) = (read("gray8_overlap0.jxr"), lenient.clone().with_reduce(2));
    let cut = &file[..file.len() * 3 / 4];
    assert_eq!(decode(cut, &small).unwrap().as_bytes(), decode(&file, &small).unwrap().as_bytes());
    assert!(decode(cut, &lenient).unwrap().warnings()[1].contains("highpass data ends early"));
}

#[test]
fn a_huge_picture_is_refused_before_it_takes_memory() {
    let mut bytes = codestream(&read("gray8_lossless.jxr")).to_vec();
    bytes[12..16].fill(0xff);
    for options in [DecodeOptions::new(), DecodeOptions::new().with_lenient(true).with_reduce(4)] {
        let error = decode(&bytes, &options).unwrap_err();
        assert!(error.to_string().ends_with("too few for a picture of 65536x65536"), "{error}");
    }
    let limited = DecodeOptions::new().with_max_bytes(1000);
    assert_eq!(decode(&read("large.jxr"), &limited).unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert!(decode(&read("large.jxr"), &limited.with_region(Region::new(500, 280, 10, 10))).is_ok());
}

/// `JXR_MUTATIONS` sets the number of tries for each fixture.
#[test]
fn damaged_files_give_an_error_or_the_planned_output() {
    let tries = std::env::var("JXR_MUTATIONS").map_or(100, |text| text.parse().unwrap());
    let (mut random, mut outcomes) = (Random(7), [0; 2]);
    for (_, file, _) in fixtures().into_iter().filter(|(name, ..)| name != "large.jxr") {
        let header = find(&file, b"WMPHOTO") as u32 + 8;
        for _ in 0..tries {
            let mut bytes = file.clone();
            for _ in 0..1 + random.below(3) {
                let at = if random.below(2) == 0 {
                    header + random.below(40)
                } else {
                    random.below(file.len() as u32)
                };
                bytes[at as usize] ^=
                    if random.below(2) == 0 { 1 << random.below(8) } else { random.below(256) as u8 };
            }
            let options = DecodeOptions::new()
                .with_lenient(random.below(2) == 0)
                .with_reduce(random.below(12).saturating_sub(7) as u8)
                .with_max_bytes(1 << 18);
            let _ = wavelith_jxr::info(&bytes, Declared::default());
            outcomes[usize::from(decode(&bytes, &options).is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 5 * tries), "{outcomes:?}");
}
