//! Samples against the encoder's source picture, or against another decoder's.

use wavelith_core::{Backend, ChannelOrder, DecodeOptions};

use crate::{IMAGES, decode, fixtures, image, planes};

#[test]
fn every_fixture_has_its_expected_samples() {
    let folder = fixtures().join("j2k-expected");
    let cases = std::fs::read_to_string(folder.join("cases.txt")).unwrap();
    assert!(IMAGES.iter().all(|(name, _)| cases.contains(name)));
    for case in cases.lines() {
        let [name, mode, reduce, error, sizes] = case.splitn(5, ' ').collect::<Vec<_>>()[..] else {
            panic!("{case}")
        };
        let options = DecodeOptions::new().with_raw(mode == "raw").with_order(ChannelOrder::First);
        let got = decode(image(name), &options.with_reduce(reduce.parse().unwrap())).expect(case);
        let got_sizes =
            got.layout().channels().iter().map(|channel| format!("{}x{}", channel.width, channel.height));
        assert!(got_sizes.eq(sizes.split(' ')), "{case}");
        assert_eq!(got.warnings().len(), usize::from(name.starts_with("warns-")), "{case}");

        let want = image::filled(got.layout().clone(), Backend::Cpu, |out| {
            out.copy_from_slice(&std::fs::read(folder.join(format!("{name}.{reduce}.bin")))?);
            Ok(Vec::new())
        });
        let [got, want] = [got, want.unwrap()].map(|image| planes(&image).concat().concat());
        let errors = || got.iter().zip(&want).map(|(got, want)| got.abs_diff(*want));
        assert!(errors().max() <= error.parse().ok(), "{case}: an error of {:?}", errors().max());
        // Two decoders round differently only now and then.
        assert!(errors().sum::<u64>() * 10 <= got.len() as u64, "{case}: {} errors", errors().sum::<u64>());
    }
}
