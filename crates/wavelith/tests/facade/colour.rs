//! What `info` says of colours is what decoding does.

use wavelith::{Colour, ColourEvidence, ColourSpace};

use super::*;

#[test]
fn info_names_the_evidence_that_decoding_follows() {
    for (name, space, evidence) in [
        ("ybr_full.dcm", ColourSpace::Ycc, ColourEvidence::Container),
        ("ybr_contradicted.dcm", ColourSpace::Rgb, ColourEvidence::Transform),
        ("j2k/esycc.jp2", ColourSpace::Ycc, ColourEvidence::Header),
        ("j2k/mq-420.j2k", ColourSpace::Ycc, ColourEvidence::Subsampling),
        ("j2k/mq-lrcp.j2k", ColourSpace::Rgb, ColourEvidence::Transform),
        ("j2k/mq-gray.j2k", ColourSpace::Unknown, ColourEvidence::None),
        ("jxr/ycc444.jxr", ColourSpace::Ycc, ColourEvidence::Header),
    ] {
        let file = open(name);
        let info = file.info().unwrap();
        assert_eq!((info.colour_space, info.colour_evidence), (space, evidence), "{name}");
        let same = if space == ColourSpace::Ycc { Colour::Ycc } else { Colour::Unchanged };
        let [auto, chosen] =
            [Colour::Auto, same].map(|colour| CPU.decode(&file, &PLAIN.clone().with_colour(colour)).unwrap());
        assert!(auto.as_bytes() == chosen.as_bytes(), "{name}");
    }
}

#[test]
fn a_promised_transform_that_is_missing_gives_a_warning() {
    let mut bytes = read("ybr_full.dcm");
    let tag = bytes.windows(8).position(|found| found == b"YBR_FULL").unwrap();
    bytes[tag..tag + 8].copy_from_slice(b"YBR_ICT ");
    for decoder in both() {
        let image = decoder.decode(&bytes, &PLAIN).unwrap();
        assert!(matches!(image.warnings(), [only] if only.contains("colour=")), "{:?}", image.warnings());
        assert_samples(&image, "as stored", |channel, x, y| pattern(SampleType::U8, 0, channel, x, y));
        let chosen = decoder.decode(&bytes, &PLAIN.clone().with_colour(Colour::Ycc)).unwrap();
        assert!(chosen.warnings().is_empty());
    }
}

#[test]
fn the_option_converts_uncompressed_frames() {
    let file = open("mislabelled.czi");
    assert_eq!(file.info().unwrap().codec, wavelith::Codec::Uncompressed);
    for decoder in both() {
        let image = decoder.decode(&file, &PLAIN.clone().with_colour(Colour::Ycc)).unwrap();
        for (at, green) in (0..).zip(channel(&image, 1)) {
            let [y, cb, cr] = [0, 1, 2].map(|channel| pattern(SampleType::U16, 0, channel, at % 20, at / 20));
            let wanted = y - 0.344_136 * (cb - 32768.0) - 0.714_136 * (cr - 32768.0);
            assert!((green - wanted).abs() < 1.5, "{green}, not {wanted}");
        }
    }
}
