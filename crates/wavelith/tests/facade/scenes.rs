//! Scenes and their axes. `fixtures/make_tiff.py` makes the files.

use wavelith::SampleType::U16;

use super::*;

#[test]
fn a_scene_is_read_as_one_batch() {
    let cases: [(_, &[_]); 3] = [
        ("tiff/scenes.ome.tif", &[('T', 2), ('Z', 3), ('C', 2)]),
        ("tiff/set_1.ome.tif", &[('C', 2), ('Z', 2)]),
        ("tiff/channels.czi", &[('C', 2), ('Z', 3)]),
    ];
    for (name, axes) in cases {
        let scene = open(name).scene(0).unwrap();
        assert_eq!(scene.axes(), axes);
        let last: Vec<_> = axes.iter().map(|&(letter, len)| (letter, len - 1)).collect();
        assert_eq!(scene.plane_at(&last), Ok(scene.planes() - 1));
        for decoder in both() {
            let batch = scene.read(decoder, 0, &PLAIN).unwrap();
            let expected = (0..scene.planes())
                .flat_map(|plane| (0..16 * 12).map(move |at| pattern(U16, plane, 0, at % 16, at / 16)));
            assert!(
                batch.samples::<u16>().unwrap().iter().map(|&sample| f32::from(sample)).eq(expected),
                "{name}"
            );
        }
    }
}

#[test]
fn a_page_of_a_scene_warns_until_it_is_chosen() {
    let file = open("tiff/scenes.ome.tif");
    let warnings = |file: &ImageFile| CPU.decode(file, &PLAIN).unwrap().warnings().to_vec();
    assert!(matches!(&warnings(&file)[..], [only] if only.contains("scene=0")));
    assert!(warnings(&file.series(0).unwrap()).is_empty());
    assert_eq!(file.scene(0).unwrap().channel_names(), ["DAPI", "GFP"]);
}
