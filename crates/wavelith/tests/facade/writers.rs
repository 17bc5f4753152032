//! Containers as other programs write them. `fixtures/make_quirks.py` makes the files.

use wavelith::ErrorKind;
use wavelith::SampleType::{I16, U8};

use super::*;

const FULL: (u32, u32) = (16, 12);
const HALF: (u32, u32) = (8, 6);
const QUARTER: (u32, u32) = (4, 3);

fn quirk(name: &str) -> ImageFile {
    open(&format!("quirks/{name}"))
}

/// Checks that a level of a plane has this size and shows pattern `shown`, without any warning.
#[track_caller]
fn assert_shows(file: &ImageFile, level: usize, plane: usize, size: (u32, u32), shown: usize) {
    for decoder in both() {
        let image = decoder.decode(file.item().with_level(level).with_plane(plane), &PLAIN).unwrap();
        let layout = image.layout();
        assert_eq!((layout.width(), layout.height()), size);
        assert!(image.warnings().is_empty(), "{:?}", image.warnings());
        let kind = layout.sample_type();
        assert_samples(&image, file.series_name(), |channel, x, y| pattern(kind, shown, channel, x, y));
    }
}

#[test]
fn only_aperio_gives_colours_by_the_compression() {
    assert_shows(&quirk("rgb_33003.tif"), 0, 0, FULL, 0);
    assert_shows(&quirk("ycbcr_tag_33005.svs"), 0, 0, FULL, 0);
}

#[test]
fn the_sample_format_gives_the_sign() {
    for file in ["signed_j2k.tif", "signed_jxr.tif"].map(quirk) {
        assert_eq!(file.info().unwrap().sample_type, I16);
        assert_shows(&file, 0, 0, FULL, 0);
    }
    let error = quirk("float_j2k.tif").info().unwrap().obstacle.clone().unwrap();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("floating"), "{error}");
}

#[test]
fn each_picture_of_a_stack_gets_its_own_levels() {
    for (name, count) in [("level_by_level.tif", 4), ("picture_by_picture.tif", 3)] {
        let file = quirk(name);
        assert_eq!(file.series_count(), count);
        for series in 0..3 {
            for (level, size) in [FULL, HALF, QUARTER].into_iter().enumerate() {
                assert_shows(&file.series(series).unwrap(), level, 0, size, 3 * level + series);
            }
        }
    }
}

#[test]
fn a_smaller_ome_image_is_no_level() {
    let first = quirk("two_images.ome.tif");
    let second = first.series(1).unwrap();
    assert_eq!((first.series_count(), first.levels().len()), (2, 1));
    assert_shows(&second, 0, 0, HALF, 1);
    assert_eq!(first.metadata().microns_per_pixel, Some([0.25, 0.5]));
    assert_eq!(second.metadata().microns_per_pixel, Some([3.0, 4.0]));
}

#[test]
fn ndpi_strips_form_a_pyramid_for_each_focal_plane() {
    let file = quirk("strips.ndpi");
    let series: Vec<_> = (0..file.series_count()).map(|index| file.series(index).unwrap()).collect();
    assert_eq!(series.iter().map(|series| series.levels().len()).collect::<Vec<_>>(), [2, 2, 1]);
    assert_shows(&series[0], 1, 0, HALF, 1);
    assert_shows(&series[1], 1, 0, HALF, 3);
    assert_shows(&series[2], 0, 0, QUARTER, 4);
}

#[test]
fn each_series_has_its_own_metadata() {
    let slide = quirk("thumbnail_first.tif");
    let thumbnail = slide.series(1).unwrap();
    for (file, microns, profile) in [(&slide, 0.25, "slide"), (&thumbnail, 2.0, "thumbnail")] {
        assert_eq!(file.metadata().microns_per_pixel, Some([microns; 2]));
        assert_eq!(file.metadata().icc_profile.as_deref(), Some(profile.as_bytes()));
    }
    assert_eq!(slide.info().unwrap().icc_profile, slide.metadata().icc_profile);
}

#[test]
fn pixel_sizes_are_read_as_they_are_meant() {
    let microns = |file: ImageFile| file.metadata().microns_per_pixel;
    assert_eq!(microns(quirk("ycbcr_tag_33005.svs")), Some([0.2527; 2]));
    assert_eq!(microns(quirk("ycbcr_tag_33005.svs").series(1).unwrap()), None);
    assert_eq!(microns(quirk("spacing_zero.dcm")), None);
    assert_eq!(microns(quirk("spacing_imager.dcm")), Some([250.0, 500.0]));
}

#[test]
fn a_faulty_page_fails_alone() {
    for file in ["label_without_counts.tif", "label_without_width.tif"].map(quirk) {
        assert_shows(&file, 0, 0, FULL, 0);
        assert_shows(&file, 1, 0, HALF, 1);
    }
    assert!(CPU.decode(&quirk("label_without_width.tif").series(1).unwrap(), &PLAIN).is_err());
    // Bare samples imply their byte counts.
    assert_shows(&quirk("label_without_counts.tif").series(1).unwrap(), 0, 0, QUARTER, 0);
    let file = quirk("first_without_counts.tif");
    let error = CPU.decode(&file, &PLAIN).unwrap_err();
    assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains("byte counts"), "{error}");
    assert_shows(&file.series(1).unwrap(), 0, 0, FULL, 1);
}

#[test]
fn a_chain_of_pages_that_loops_is_only_warned_of() {
    let mut bytes = read("quirks/rgb_33003.tif");
    let first = usize::from(bytes[4]);
    let next = first + 2 + 12 * usize::from(bytes[first]);
    bytes.copy_within(4..8, next);
    let image = CPU.decode(&bytes, &PLAIN).unwrap();
    assert!(matches!(image.warnings(), [only] if only.contains("loop")), "{:?}", image.warnings());
    assert_samples(&image, "loop", |channel, x, y| pattern(U8, 0, channel, x, y));
}

#[test]
fn dicom_frames_become_the_right_planes() {
    let cases = [
        ("excess_no_table.dcm", 3, None),
        ("excess_after_table.dcm", 3, None),
        ("mixed_wrappers.dcm", 3, None),
        ("z_follows_tissue.dcm", 1, Some("path=1 Z=0")),
        ("z_stack_follows_tissue.dcm", 2, Some("path=1 Z=1")),
        ("optical_paths.dcm", 3, Some("path=2 Z=0")),
        ("segments.dcm", 3, Some("segment=3 path=1 Z=0")),
    ];
    for (name, planes, last_name) in cases {
        let file = quirk(name);
        assert_eq!((file.planes(), file.plane_name(planes - 1)), (planes, last_name), "{name}");
        (0..planes).for_each(|plane| assert_shows(&file, 0, plane, FULL, plane));
    }
}

#[test]
fn what_a_smaller_subblock_lacks_is_a_gap() {
    let file = quirk("smaller_jxr.czi");
    let item = file.item().with_fill(9.0);
    let expected = |x, y| if x < 14 && y < 11 { pattern(U8, 0, 0, x, y) } else { 9.0 };
    for decoder in both() {
        assert_samples(&decoder.decode(item, &PLAIN).unwrap(), "whole", |_, x, y| expected(x, y));
        for left in [12, 14] {
            let patch = decoder.decode(item.with_patch((left.into(), 9), (4, 4)), &PLAIN).unwrap();
            assert_samples(&patch, "patch", |_, x, y| expected(left + x, 9 + y));
        }
        let half = channel(&decoder.decode(item, &DecodeOptions::new().with_reduce(1)).unwrap(), 0);
        assert!(half.len() == 48 && half.chunks(8).all(|row| row[6] != 9.0 && row[7] == 9.0), "{half:?}");
    }
}

#[test]
fn a_short_uncompressed_subblock_is_padded_when_lenient() {
    let file = quirk("short_raw.czi");
    for decoder in both() {
        assert_eq!(decoder.decode(&file, &PLAIN).unwrap_err().kind(), ErrorKind::Truncated);
        let image = decoder.decode(&file, &DecodeOptions::new().with_lenient(true)).unwrap();
        assert!(!image.warnings().is_empty());
        assert_samples(&image, "short", |_, x, y| if y < 10 { pattern(U8, 0, 0, x, y) } else { 0.0 });
    }
}
