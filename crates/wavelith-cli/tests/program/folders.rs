//! Which files of a folder are inputs, and which part of a file is decoded.

use super::*;

const JP2: &str = "j2k/rgb.jp2";

fn write_jpeg(folder: &Folder, name: &str) {
    let ndpi = fs::read(fixture("tiff/listed.ndpi")).unwrap();
    // The first strip is a JPEG file.
    let end = ndpi.windows(2).position(|marker| marker == b"\xFF\xD9").unwrap();
    folder.write(name, &ndpi[12..end + 2]);
}

#[test]
fn jpeg_files_never_spoil_a_run_over_other_images() {
    let folder =
        Folder::new("previews", &[(JP2, "in/a.jp2"), (JP2, "in/b.j2k"), ("tiff/imagej.tif", "in/f.tif")]);
    ["in/a.jpg", "in/b.JPEG", "in/c.jpg"].iter().for_each(|name| write_jpeg(&folder, name));
    folder.write("in/d.jpg", &folder.read("in/c.jpg")[..700]);
    folder.write("in/e.tif", b"no picture");
    let ran = folder.run("decode in -o out/ --format npy");
    assert!(ran.status == 0 && ran.err.matches("left out").count() == 2, "{}", ran.err);
    assert_eq!(folder.names("out"), ["a.npy", "b.npy", "c.npy", "f.npy"]);
    assert!(["out/a.npy", "out/b.npy"].iter().all(|name| npy(&folder.read(name)).1 == whole(JP2)));
    folder.fails("decode in/d.jpg -o out/", 1, "d.jpg");
}

#[test]
fn in_a_folder_of_jpeg_files_each_one_counts() {
    let folder = Folder::new("jpegs", &[]);
    write_jpeg(&folder, "in/a.jpg");
    folder.ok("decode in -o out/");
    folder.write("in/b.jpg", b"no picture");
    folder.fails("decode in -o out/", 1, "b.jpg");
}

#[test]
fn an_earlier_output_beside_its_input_is_replaced() {
    let folder = Folder::new("again", &[(JP2, "in/a.jp2")]);
    folder.ok("decode in -o in --reduce 1");
    folder.ok("decode in -o in");
    assert_eq!(expected((&folder.read("in/a.tiff")).into(), &DecodeOptions::new()), whole(JP2));
    // The second is uncompressed too.
    for name in ["containers/deflate.tif", "tiff/imagej.tif"] {
        let own = fs::read(fixture(name)).unwrap();
        folder.write("in/a.tiff", &own);
        folder.fails("decode in -o in", 1, "would replace an input");
        assert_eq!(folder.read("in/a.tiff"), own);
    }
}

#[test]
fn a_scene_is_written_with_all_its_planes() {
    let folder = Folder::new("scenes", &[("tiff/scenes.ome.tif", "in.tif"), ("tiff/jpeg.svs", "in.svs")]);
    for line in ["decode in.svs -o out.npy", "decode in.tif --scene 0 -o out.npy"] {
        let ran = folder.run(line);
        assert!(ran.status == 0 && ran.err.is_empty(), "{}", ran.err);
    }
    assert!(npy(&folder.read("out.npy")).0.contains("(12, 12, 16"));
    let ran = folder.run("decode in.tif -o out.npy");
    assert!(ran.status == 0 && ran.err.lines().count() == 1 && ran.err.contains("scene"), "{}", ran.err);
    folder.fails("decode in.tif --scene 0 --series 0 -o out.npy", 2, "--series");
    assert!(folder.ok("info in.tif").contains("cells: 16 x 12, T=2, Z=3, C=2"));
    let json: Value = serde_json::from_str(&folder.ok("info in.tif --json")).unwrap();
    assert_eq!(json[0]["scenes"][0]["channel_names"][1], "GFP");
}

#[test]
fn with_a_scene_a_dicom_folder_is_one_input() {
    let slices = [("dicom/stack/c", "in/z"), ("dicom/stack/a.txt", "in/y"), ("dicom/stack/b", "in/x")];
    let folder = Folder::new("volume", &slices);
    let ran = folder.run("decode in --scene 0 -o out.npy");
    assert!(ran.status == 0 && ran.err.lines().count() == 1 && ran.err.contains("unevenly"), "{}", ran.err);
    assert!(npy(&folder.read("out.npy")).0.contains("(3, 13, 21"));
    folder.fails("decode in -o out.npy", 2, "--scene");
    folder.fails("decode in --scene 0 -o in/x --format npy", 1, "would replace an input");
    folder.ok("decode in -o out/ --format npy");
    assert_eq!(folder.names("out"), ["x.npy", "y.npy", "z.npy"]);
    let json: Value = serde_json::from_str(&folder.ok("info in --scene 0 --json")).unwrap();
    assert_eq!((&json[0]["spacing"][2], &json[0]["windows"][0][1]), (&3.75.into(), &400.0.into()));
}

#[test]
fn info_surveys_files_that_cannot_be_decoded() {
    let folder = Folder::new("survey", &[("dicom/video.dcm", "in/a"), ("tiff/lzma.tif", "in/b")]);
    let mut jpeg = fs::read(fixture("jpeg/gray.jpg")).unwrap();
    let frame = jpeg.windows(2).position(|marker| marker == b"\xFF\xC0").unwrap();
    jpeg[frame + 1] = 0xC9;
    folder.write("in/c", &jpeg);
    let json: Value = serde_json::from_str(&folder.ok("info in --json")).unwrap();
    for (index, words) in ["H.264", "LZMA", "arithmetic"].into_iter().enumerate() {
        assert!(json[index]["obstacle"].as_str().unwrap().contains(words), "{}", json[index]);
    }
    assert_eq!([&json[0]["width"], &json[0]["channels"], &json[0]["frames"]], [21, 3, 30]);
    assert_eq!(folder.ok("info in").matches("cannot be decoded").count(), 3);
}
