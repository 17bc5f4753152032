//! Plans from an index give what plans from memory give, and hold only their packets.

use wavelith_core::Region;
use wavelith_core::coding::CodecPlan;
use wavelith_jxr::Index;

use super::*;

fn verdict(image: Result<DecodedImage>) -> Result<(Vec<u8>, Vec<String>)> {
    image.map(|image| (image.as_bytes().to_vec(), image.warnings().to_vec()))
}

fn plan(bytes: &[u8], options: &DecodeOptions) -> Result<Plan<'static>> {
    Index::new(&bytes)?.plan(&bytes, options, Declared::default())
}

#[test]
fn sound_and_damaged_files_get_the_same_verdict() {
    let mut random = Random(3);
    for (name, file, _) in fixtures() {
        let info = wavelith_jxr::info(&file, Declared::default()).unwrap();
        for round in 0..18 {
            let (x, y) = (random.below(info.width), random.below(info.height));
            let region =
                Region::new(x, y, 1 + random.below(info.width - x), 1 + random.below(info.height - y));
            let options = DecodeOptions::new().with_region(region).with_reduce(random.below(4) as u8);
            let options = options.with_lenient(round % 2 == 0);
            let mut bytes = file.clone();
            let at = random.below(file.len() as u32) as usize;
            match round % 3 {
                0 => {}
                1 => bytes[at] ^= 0x55,
                _ => bytes.truncate(at),
            }
            let got = plan(&bytes, &options).and_then(|plan| run(&plan));
            assert!(verdict(got) == verdict(decode(&bytes, &options)), "{name}, {round}: {options:?}");
        }
    }
}

#[test]
fn a_window_holds_only_its_tiles() {
    let file = read("rgb8_444_tiles.jxr");
    let corner = plan(&file, &DecodeOptions::new().with_region(Region::new(0, 0, 8, 8))).unwrap();
    assert!(corner.coded_len() < file.len() / 2, "{} of {}", corner.coded_len(), file.len());
}
