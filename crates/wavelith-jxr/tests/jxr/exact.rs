use fearless_simd::Level;
use wavelith_core::ColourSpace;

use super::*;

fn levels() -> Vec<Level> {
    let best = Level::new();
    let mut levels = vec![best, Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    levels
        .extend([best.as_sse4_2().map(Level::Sse4_2), best.as_avx2().map(Level::Avx2)].into_iter().flatten());
    levels.dedup_by_key(|level| std::mem::discriminant(level));
    levels
}

#[test]
fn every_fixture_is_exact_with_every_instruction_set() {
    for (name, bytes, expected) in fixtures() {
        for level in levels() {
            let plan = Plan::new((&bytes).into(), &DecodeOptions::new().with_raw(true), Declared::default());
            let image = run(&plan.unwrap().with_level(level)).unwrap();
            let (layout, checksum) = (image.layout(), crc32fast::hash(&interleaved(&image)));
            let (width, height, channels) = (layout.width(), layout.height(), layout.channels().len());
            let found = format!("{width} {height} {channels} {} {checksum:08x}", layout.sample_type());
            assert_eq!(found, expected, "{name} with {level:?}");
            assert!(image.warnings().is_empty(), "{name}");
        }
    }
}

#[test]
fn default_output_is_raw_output_interleaved_and_info_describes_it() {
    for (name, bytes, _) in fixtures() {
        let (image, info) = (
            decode(&bytes, &DecodeOptions::new()).unwrap(),
            wavelith_jxr::info(&bytes, Declared::default()).unwrap(),
        );
        let layout = image.layout();
        assert_eq!(
            (info.width, info.height, info.channels, info.components.len(), info.sample_type),
            (
                layout.width(),
                layout.height(),
                layout.channels().len(),
                layout.channels().len(),
                layout.sample_type()
            ),
            "{name}"
        );
        let raw = decode(&bytes, &DecodeOptions::new().with_raw(true)).unwrap();
        let differs = ["turned.jxr", "ycc444.jxr", "bilevel_inverted.jxr"].contains(&name.as_str());
        assert_eq!(image.as_bytes() != interleaved(&raw), differs, "{name}");
    }
    let info = wavelith_jxr::info(&read("rgb565.jxr"), Declared::default()).unwrap();
    assert!(info.components.iter().map(|component| component.bits).eq([5, 6, 5]));
    assert_eq!(info.colour_space, ColourSpace::Rgb);
}

#[test]
fn the_number_of_threads_changes_nothing() {
    for name in ["large.jxr", "rgb8_444_tiles.jxr", "hard_420.jxr"] {
        let results = [1, 2, 7].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| decode(&read(name), &DecodeOptions::new()).unwrap().as_bytes().to_vec())
        });
        assert!(results.iter().all(|result| *result == results[0]), "{name}");
    }
}

#[test]
fn a_bare_codestream_decodes_like_its_file() {
    let file = read("rgb8_422.jxr");
    assert!(wavelith_jxr::recognises(&file[..8]) && wavelith_jxr::recognises(codestream(&file)));
    assert!(!wavelith_jxr::recognises(b"II*\0"));
    let [bare, whole] = [codestream(&file), &file].map(|bytes| decode(bytes, &DecodeOptions::new()).unwrap());
    assert_eq!(bare.as_bytes(), whole.as_bytes());
}
