//! DICOM's ways to store pixels, and its folders. `fixtures/make_dicom.py` makes the files.

use wavelith::SampleType::{F32, I16, U8};
use wavelith::{Colour, ErrorKind};

use crate::*;

fn open(name: &str) -> ImageFile {
    crate::open(&format!("dicom/{name}"))
}

/// Checks that the planes of a level show the pattern, from its plane `first` on.
#[track_caller]
fn assert_planes(file: &ImageFile, level: usize, kind: SampleType, first: usize, what: &str) {
    for (decoder, plane) in
        both().into_iter().flat_map(|one| (0..file.planes()).map(move |plane| (one, plane)))
    {
        let image = decoder.decode(file.item().with_level(level).with_plane(plane), &PLAIN);
        let image = image.unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!(image.layout().sample_type(), kind, "{what}");
        assert_samples(&image, what, |channel, x, y| pattern(kind, first + plane, channel, x, y));
    }
}

/// A copy of a folder without some of its files, which is removed on drop.
struct Lacking(PathBuf);

impl Lacking {
    fn new(folder: &str, left_out: &str) -> Self {
        let copy = std::env::temp_dir().join(format!("wavelith-{}-{folder}-{left_out}", std::process::id()));
        std::fs::create_dir_all(&copy).unwrap();
        for entry in path(&format!("dicom/{folder}")).read_dir().unwrap().map(Result::unwrap) {
            if entry.file_name() != left_out {
                std::fs::copy(entry.path(), copy.join(entry.file_name())).unwrap();
            }
        }
        Self(copy)
    }
}

impl Drop for Lacking {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

#[test]
fn every_syntax_gives_the_same_samples() {
    let signed = "implicit implicit_bare big big_bare deflated excess unused_bits high_bit rle_fragments \
        encapsulated deflated_frames jpeg_fragments jpeg_unused_bits enhanced";
    for (kind, names) in [(I16, signed), (U8, "planar swapped_pairs jpegls_fragments"), (F32, "float32")] {
        for name in names.split(' ') {
            let file = open(&format!("{name}.dcm"));
            assert_eq!(file.planes(), 3, "{name}");
            assert_planes(&file, 0, kind, 0, name);
        }
    }
}

#[test]
fn frames_of_bits_and_of_shared_chroma() {
    let unchanged = DecodeOptions::new().with_colour(Colour::Unchanged);
    for (decoder, plane) in both().into_iter().zip([1, 2]) {
        let bits = decoder.decode(open("bits.dcm").item().with_plane(plane), &PLAIN).unwrap();
        assert_samples(&bits, "bits", |_, x, y| pattern(U8, plane, 0, x, y) % 2.0);
        let ycc = decoder.decode(open("ybr_422.dcm").item().with_plane(plane), &unchanged).unwrap();
        assert_samples(&ycc, "4:2:2", |channel, x, y| {
            pattern(U8, plane, channel, if channel == 0 { x } else { x & !1 }, y)
        });
    }
}

#[test]
fn a_cut_file_keeps_its_whole_frames() {
    for name in ["big.dcm", "deflated.dcm", "rle_fragments.dcm", "deflated_frames.dcm", "jpeg_fragments.dcm"]
    {
        let bytes = read(&format!("dicom/{name}"));
        let file = ImageFile::from_bytes(bytes[..bytes.len() - 30].to_vec()).unwrap();
        let first = CPU.decode(file.item().with_plane(0), &PLAIN).unwrap();
        assert_samples(&first, name, |_, x, y| pattern(I16, 0, 0, x, y));
        let error = CPU.decode(file.item().with_plane(2), &PLAIN).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Truncated, "{name}: {error}");
    }
}

#[test]
fn video_is_refused_by_name() {
    let error = CPU.decode(open("video.dcm").item().with_plane(0), &PLAIN).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.message().contains("H.264"), "{error}");
}

#[test]
fn a_folder_is_sorted_along_the_normal() {
    let stack = open("stack");
    let series = |index| stack.series(index).map(|series| (series.series_name().to_owned(), series.planes()));
    let expected = [("head".to_owned(), 4), ("head".to_owned(), 1), (String::new(), 3)];
    assert_eq!((0..stack.series_count()).flat_map(series).collect::<Vec<_>>(), expected);
    assert_planes(&stack, 0, I16, 0, "stack");
    let metadata = stack.metadata();
    assert_eq!((metadata.rescale(3), stack.damage()), (Some([1.0, -3.0]), None));
    assert_eq!(metadata.spacing, Some(vec![0.25, 0.5, 2.5]));
    assert_eq!(metadata.windows, [[40.0, 400.0]]);
    let rows = [[0.0, 0.0, -2.5, 10.0], [0.25, 0.0, 0.0, 20.0], [0.0, -0.5, 0.0, 30.0], [0.0, 0.0, 0.0, 1.0]];
    assert_eq!(metadata.affine, Some(rows));
    // One file keeps the order of its frames, here against the normal.
    assert_eq!(open("enhanced.dcm").metadata().affine.unwrap()[0], [0.0, 0.0, 2.0, 0.0]);
}

#[test]
fn a_folder_is_a_slide() {
    let slide = open("slide");
    let sizes: Vec<_> = slide.levels().iter().map(|level| (level.width(), level.downsample())).collect();
    assert_eq!((sizes, slide.damage()), (vec![(70, 1.0), (35, 2.0)], None));
    assert_eq!(slide.metadata().microns_per_pixel, Some([0.5; 2]));
    (0..2).for_each(|level| assert_planes(&slide, level, U8, level, "slide"));
    for (index, name) in (1..).zip(["label", "macro", "thumbnail"]) {
        let image = slide.series(index).unwrap();
        assert_eq!(image.series_name(), name);
        assert_planes(&image, 0, U8, index + 1, name);
    }
    let channels = open("channels");
    assert_eq!(channels.channel_names(), ["2", "10"]);
    (0..2).for_each(|level| assert_planes(&channels, level, U8, 0, "channels"));
}

#[test]
fn a_missing_file_fails_only_what_needs_it() {
    for (folder, left_out, spoilt) in
        [("slide", "a", 0), ("slide", "b", 0), ("slide", "d", 1), ("channels", "2-20", 1)]
    {
        let copy = Lacking::new(folder, left_out);
        let slide = wavelith::open(&copy.0).unwrap();
        let decode = |level| CPU.decode(slide.item().with_level(level).with_plane(0), &PLAIN);
        assert!(decode(spoilt).is_err(), "{folder} without {left_out}");
        assert!(decode(1 - spoilt).unwrap().warnings()[0].contains("lacks"), "{folder} without {left_out}");
    }
}
