//! What each kind of file gives.

use wavelith::SampleType::{F32, I16, U8, U16};
use wavelith::{Codec, Colour, ErrorKind, Format, Item};

use super::*;

#[test]
fn every_plane_shows_the_pattern() {
    let half = (SIZE.0 / 2, SIZE.1 / 2);
    // The file, series and level; then the size, type, channels and planes, and the first plane's pattern.
    let cases = [
        ("ct.dcm", 0, 0, SIZE, I16, 1, 1, 0),
        ("ht.dcm", 0, 0, SIZE, I16, 1, 1, 0),
        ("sign_mismatch.dcm", 0, 0, SIZE, I16, 1, 1, 0),
        ("stack_basic_table.dcm", 0, 0, SIZE, U16, 1, 3, 0),
        ("stack_empty_table.dcm", 0, 0, SIZE, U16, 1, 3, 0),
        ("stack_extended_table.dcm", 0, 0, SIZE, U16, 1, 3, 0),
        ("jp2_no_preamble.dcm", 0, 0, SIZE, U8, 3, 1, 0),
        ("ybr_contradicted.dcm", 0, 0, SIZE, U8, 3, 1, 0),
        ("slide_full.dcm", 0, 0, SIZE, U8, 3, 2, 0),
        ("slide.svs", 0, 1, half, U8, 3, 1, 1),
        ("subifds_jxr.tif", 0, 0, SIZE, U8, 3, 1, 0),
        ("subifds_jxr.tif", 0, 1, half, U8, 3, 1, 1),
        ("strips_jxr.tif", 0, 0, SIZE, U16, 1, 1, 0),
        ("strips_jxr.tif", 1, 0, SIZE, U16, 1, 1, 1),
        ("planar.tif", 0, 0, SIZE, U8, 1, 3, 0),
        ("scenes.czi", 0, 0, SIZE, U16, 1, 2, 0),
        ("scenes.czi", 1, 0, SIZE, U16, 1, 2, 2),
        ("pyramid.czi", 0, 0, SIZE, U8, 3, 1, 0),
        ("pyramid.czi", 0, 1, half, U8, 3, 1, 1),
        ("float.czi", 0, 0, SIZE, F32, 1, 1, 0),
        ("mislabelled.czi", 0, 0, (20, 10), U16, 3, 1, 0),
    ];
    for (name, series, level, size, kind, channels, planes, first) in cases {
        let file = open(name).series(series).unwrap();
        let info = file.info().unwrap();
        assert_eq!((info.sample_type, info.channels, file.planes()), (kind, channels, planes), "{name}");
        let items: Vec<_> =
            (0..planes).map(|plane| file.item().with_level(level).with_plane(plane)).collect();
        for decoder in both() {
            for (plane, image) in decoder.decode_batch(&items, &PLAIN).into_iter().enumerate() {
                let image = image.unwrap_or_else(|error| panic!("{name}: {error}"));
                let layout = image.layout();
                assert_eq!(((layout.width(), layout.height()), layout.sample_type()), (size, kind), "{name}");
                assert_eq!(image.backend().to_string(), decoder.device().to_string());
                assert_samples(&image, name, |channel, x, y| pattern(kind, first + plane, channel, x, y));
            }
        }
    }
}

#[test]
fn absent_tiles_are_filled() {
    for (name, decoder) in
        ["slide.svs", "slide_sparse.dcm"].into_iter().flat_map(|name| both().map(|d| (name, d)))
    {
        let image = decoder.decode(open(name).item().with_fill(255.0), &PLAIN).unwrap();
        let absent = |x, y| (32..64).contains(&x) && y < 32;
        assert_samples(
            &image,
            name,
            |channel, x, y| if absent(x, y) { 255.0 } else { pattern(U8, 0, channel, x, y) },
        );
        assert!(image.warnings().is_empty());
    }
    assert_samples(
        &CPU.decode(open("slide.svs").item().with_frame(1), &PLAIN).unwrap(),
        "absent",
        |_, _, _| 0.0,
    );
}

#[test]
fn a_frame_is_one_uncropped_codestream() {
    let image = CPU.decode(Item::from(&path("slide.svs")).with_frame(5), &PLAIN).unwrap();
    assert_eq!((image.layout().width(), image.layout().height()), (32, 32));
    let padded =
        |channel, x, y| if x < 6 && y < 18 { pattern(U8, 0, channel, 64 + x, 32 + y) } else { 255.0 };
    assert_samples(&image, "tile 5", padded);
}

#[test]
fn ycbcr_becomes_rgb_unless_overridden() {
    // 4:2:2 repeats the chroma of even columns.
    for (name, chroma_mask) in [("ybr_full.dcm", !0), ("ycbcr_422.svs", !1)] {
        let stored =
            |channel, x: u32, y| pattern(U8, 0, channel, if channel > 0 { x & chroma_mask } else { x }, y);
        for decoder in both() {
            let unchanged = decoder.decode(&path(name), &DecodeOptions::new().with_colour(Colour::Unchanged));
            assert_samples(&unchanged.unwrap(), name, stored);
            let red = channel(&decoder.decode(&path(name), &PLAIN).unwrap(), 0);
            for (at, got) in (0..).zip(red) {
                let (x, y) = (at % SIZE.0, at / SIZE.0);
                let exact = (stored(0, x, y) + 1.402 * (stored(2, x, y) - 128.0)).clamp(0.0, 255.0);
                assert!((got - exact).abs() < 0.51, "{name}: red is {got}, not {exact}");
            }
        }
    }
}

#[test]
fn metadata_is_exposed() {
    let ct = open("ct.dcm");
    assert_eq!((ct.format(), ct.metadata().rescale(0)), (Format::Dicom, Some([2.0, -1024.0])));
    assert_eq!(ct.metadata().photometric_interpretation.as_deref(), Some("MONOCHROME2"));
    let microns = ["ct.dcm", "slide.svs", "subifds_jxr.tif", "scenes.czi"]
        .map(|name| open(name).metadata().microns_per_pixel);
    assert_eq!(microns, [[250.0, 500.0], [0.499; 2], [0.25, 0.5], [0.25; 2]].map(Some));

    let slide = open("slide.svs");
    let levels = slide.levels().iter().map(|level| (level.width(), level.downsample(), level.frames()));
    assert_eq!(levels.collect::<Vec<_>>(), [(70, 1.0, 6), (35, 2.0, 2)]);
    assert_eq!((slide.series_count(), slide.levels()[0].tile_size()), (3, (32, 32)));
    let scene = open("scenes.czi").series(1).unwrap();
    assert_eq!((scene.series_name(), scene.plane_name(1), scene.frames()), ("scene 1", Some("C=1"), 16));
    assert_eq!(open("ht.dcm").info().unwrap().codec, Codec::Htj2k);
}

#[test]
fn choices_that_do_not_exist_are_named() {
    let (stack, slide) = (open("stack_basic_table.dcm"), open("slide.svs"));
    let cases = [
        (stack.item(), "3 planes"),
        (stack.item().with_plane(3), "no plane 3"),
        (slide.item().with_frame(6), "no frame 6"),
        (slide.item().with_level(2), "no level 2"),
        (slide.item().with_fill(256.0), "fill value 256"),
        (slide.item().with_patch((i64::MIN, 0), (1, 1)), "out of range"),
        (slide.item().with_patch((0, 0), (0, 1)), "empty"),
    ];
    for (item, words) in cases {
        let error = CPU.decode(item, &PLAIN).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words), "{error}");
    }
}
