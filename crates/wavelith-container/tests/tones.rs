//! What DICOM files say about their values. `fixtures/make_dicom.py` makes them.

use std::path::PathBuf;

use wavelith_container::{Container, Lut, SIGNATURE_LEN, Source, Tones, WindowFunction};
use wavelith_core::{ErrorKind, Result};

fn tones(name: &str, frame: usize) -> Result<Tones> {
    let path: PathBuf = [env!("CARGO_MANIFEST_DIR"), "../../fixtures/dicom", name].iter().collect();
    if path.is_dir() {
        return Container::open_folder(&path, &Default::default()).unwrap().unwrap().tones(0, frame);
    }
    let source = Source::open(&path, &Default::default()).unwrap();
    let head = source.read_up_to(0, SIGNATURE_LEN as u64).unwrap();
    Container::open(source, &head, std::iter::empty()).unwrap().tones(0, frame)
}

fn lut(first: i32, bits: u8, entries: &[f32]) -> Option<Lut> {
    Some(Lut { first, bits, entries: entries.into() })
}

#[test]
fn the_first_table_of_each_kind_is_read() {
    let expected = Tones {
        modality_lut: lut(-2, 16, &[5.0, 6.0, 9.0]),
        voi_lut: lut(6, 12, &[0.0, 4095.0]),
        bits_stored: Some(16),
        is_inverted: true,
        ..Tones::default()
    };
    assert_eq!(tones("luts.dcm", 0).unwrap(), expected);
    let error = tones("short_lut.dcm", 0).unwrap_err();
    assert!(error.kind() == ErrorKind::Corrupt && error.message().contains("Modality LUT"), "{error}");
}

#[test]
fn palettes_are_expanded() {
    for (name, entries) in [
        ("palette.dcm", [0.0, 10.0, 300.0, 65535.0, 7.0, 8.0]),
        ("segmented_palette.dcm", [0.0, 1000.0, 1500.0, 2001.0, 0.0, 1000.0]),
    ] {
        assert_eq!(tones(name, 0).unwrap().palette, lut(2, 16, &entries.repeat(3)), "{name}");
    }
}

#[test]
fn each_frame_and_slice_has_its_own() {
    let Tones { rescale, window, window_function, .. } = tones("enhanced.dcm", 2).unwrap();
    assert_eq!((rescale, window), (Some([3.0, -1024.0]), Some([42.0, 400.0])));
    assert_eq!(window_function, WindowFunction::Sigmoid);
    for slice in 0..4 {
        assert_eq!(tones("stack", slice).unwrap().rescale, Some([1.0, -(slice as f64)]));
    }
    // The icon's window and bits are not the picture's.
    assert_eq!(tones("implicit.dcm", 0).unwrap(), Tones { bits_stored: Some(16), ..Tones::default() });
}
