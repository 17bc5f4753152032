//! Files that ask for too much are refused at once, in little memory.

use crate::crafted::*;
use crate::{Folder, Ran};

/// 1 GiB of address space. Processor time, unlike the clock's, does not depend on the machine's load.
const CAPS: &str = "ulimit -v 1048576; ulimit -t 3";
const DECODE: &str = "decode in -o out.npy --device cpu --threads 2";
const CORNER: &str = "--region 0,0,8,8";

/// What `info` makes of a file that `decode` refuses.
#[derive(Clone, Copy, PartialEq)]
enum Info {
    Describes,
    Refuses,
}
use Info::*;

#[track_caller]
fn assert_one_line(ran: &Ran, status: i32, words: &str) {
    let named = ran.err.contains(words) && ran.err.lines().count() == 1;
    assert!(ran.status == status && named, "wanted {words:?}, and got {}: {}", ran.status, ran.err);
}

/// Each case is a file, more options, words from the refusal, and what `info` does.
fn assert_refused(test: &str, cases: &[(Vec<u8>, &str, &str, Info)]) {
    let folder = Folder::new(test, &[]);
    for (file, options, words, info) in cases {
        folder.write("in", file);
        assert_one_line(&folder.limited(CAPS, &format!("{DECODE} {options}")), 1, words);
        assert_eq!(folder.names(""), ["in"]);
        for line in ["info in", "info in --json"] {
            let ran = folder.limited(CAPS, line);
            match info {
                Describes => assert!(ran.status == 0 && ran.err.is_empty(), "{words}: {}", ran.err),
                Refuses => assert_one_line(&ran, 1, words),
            }
        }
    }
}

#[test]
fn jpeg_2000() {
    let many_tiles = J2k { side: 255, tile: 1, ..J2K };
    let deep = J2k { components: 16384, levels: 32, ..many_tiles };
    let fine = J2k { side: 2800, precinct: 0, ..J2K };
    let changes = |count: usize| segment(0x5F, &[0, 0, 0, 0, 1, 1, 3].repeat(count));
    let long_comment = segment(0x64, &[0; 60000]);
    let palette = jp2_box(b"pclr", &[1, 0, 1, 7].into_iter().chain(0..=255).collect::<Vec<_>>());
    let mapping = jp2_box(b"cmap", &[0, 0, 1, 0].repeat(257));
    let layered = J2k { side: 16000, block: 2, layers: u16::MAX, ..J2K };
    assert_refused(
        "j2k-limits",
        &[
            (J2k { side: u32::MAX, ..J2K }.bytes(), "", "larger than the address space", Describes),
            (J2k { side: 70_000, ..J2K }.bytes(), "", "over the limit of 4294967296", Describes),
            (J2k { side: 60_000, ..J2K }.bytes(), "--lenient", "cannot allocate", Describes),
            (J2k { side: 256, ..many_tiles }.bytes(), "", "allows 65535", Refuses),
            (J2k { components: 16385, ..J2K }.bytes(), "", "1 to 16384", Refuses),
            (J2k { levels: 33, ..J2K }.bytes(), "", "allows 32", Refuses),
            (deep.bytes(), "--lenient", "too many resolutions", Describes),
            (deep.with(&long_comment.repeat(20), 1, &[0]), "--lenient", "too many resolutions", Describes),
            (J2k { side: 3000, ..fine }.bytes(), CORNER, "too many precincts", Describes),
            (J2k { side: 17000, block: 2, ..J2K }.bytes(), "", "too many code-blocks", Describes),
            (J2k { side: 17000, ..layered }.with(&[], 1, &[0x80]), CORNER, "too many code-blocks", Describes),
            (layered.with(&[], 1, &[0x80; 100]), CORNER, "too many packets", Describes),
            (fine.with(&changes(4000), 1, &[0]), CORNER, "too many packets", Describes),
            (J2K.with(&changes(4097), 1, &[0]), "", "4096 changes of progression", Refuses),
            (jp2(&jp2_box(b"jp2h", &[palette, mapping].concat())), "", "the limit is 256", Refuses),
            (jp2(&jp2_box(b"jp2h", &jp2_box(b"pclr", &[0xFF; 3]))), "", "palette box is too short", Refuses),
            (jp2(b"\0\0\0\x01free\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF"), "", "ends before", Refuses),
        ],
    );
}

#[test]
fn time_follows_the_number_of_components() {
    let folder = Folder::new("j2k-components", &[]);
    folder.write("in", &J2k { side: 1, components: 16384, levels: 12, ..J2K }.bytes());
    let ran = folder.limited(CAPS, DECODE);
    assert!(ran.status == 0 && ran.err.is_empty(), "{}: {}", ran.status, ran.err);
}

#[test]
fn jpeg_xr() {
    assert_refused(
        "jxr-limits",
        &[
            (jxr((1 << 24) + 1, 1), "", "over 16777216 pixels", Refuses),
            (jxr(1 << 24, 1), "--lenient --region 0,0,8,8", "too few for a picture", Describes),
            (jxr(1 << 16, 4096), "--lenient", "too short for an index", Describes),
            (jxr(1 << 15, 1), "--lenient", "cannot allocate", Describes),
        ],
    );
}

#[test]
fn tiff_files() {
    let unknown_tags = [(60000, 1, 0); 4090];
    let shrinking: Vec<u32> = (0..65).map(|level| 80 - level).collect();
    assert_refused(
        "tiff-limits",
        &[
            (tiff(&[1 << 20], 1, &[]), "", "over the limit of 2147483648", Refuses),
            (tiff(&[1 << 19], 1, &[]), "", "over the limit of 4294967296", Describes),
            (tiff(&[1 << 16], 1, &[]), "", "over 1048576 tiles", Describes),
            (tiff(&[16], 1, &unknown_tags), "", "over the limit of 4096", Refuses),
            (tiff(&[16], 1, &[(277, 1, 1 << 30), (284, 1, 2)]), "", "allows 65535", Refuses),
            (tiff(&shrinking, 25, &[]), "", "over 64 levels", Refuses),
        ],
    );
    let folder = Folder::new("tiff-pages", &[]);
    folder.write("in", &tiff(&[16; 131_073], 1, &[]));
    for line in [&format!("{DECODE} --series 0"), "info in", "info in --json"] {
        assert_one_line(&folder.limited("ulimit -v 1048576; ulimit -t 20", line), 0, "over 131072 pages");
    }
}

#[test]
fn dicom_files() {
    let nested = [opening(0x0008_0006), opening(0xFFFE_E000)].concat().repeat(65);
    let offset = element(0x0020_9228, &u32::MAX.to_le_bytes());
    let per_frame = |items: &[u8]| element(0x5200_9230, items);
    let path = |name: &[u8]| element(0x0048_0106, name);
    let inherited = [path(&[0xFF; 1024]), per_frame(&item(&[]).repeat(500_000))].concat();
    assert_refused(
        "dicom-limits",
        &[
            (dicom(8, (1 << 24) + 1, &[], 0), "", "over the limit of 16777216", Refuses),
            (dicom(8, 1 << 24, &[], 0), "", "the file is truncated", Refuses),
            (dicom(8, 1, &nested, 0), "", "more than 64 deep", Refuses),
            (dicom(1, 1, &[offset, slide(1)].concat(), 0), "", "over the limit of 16777216", Refuses),
            (dicom(8, 1, &slide(u32::MAX), 0), "", "larger than the address space", Describes),
            (dicom(1, 1, &slide(60_000), 0), "", "over 1048576 tiles", Describes),
            (dicom(1, 1, &slide(1024), 0), "", "frame 1: it is missing", Describes),
            (dicom(1, 1_000_000, &[], 1_000_000), "", "frame 1: ", Describes),
            (dicom(1, 2_000_000, &[], 2_000_000), "", "over the limit of 1048576", Describes),
            (dicom(8, 1, &inherited, 0), "--max-bytes 1", "over the limit of 1;", Describes),
        ],
    );
}

#[test]
fn czi_files() {
    let piled = (0..20_000).map(|index| [0, index.min(1), 1000]);
    assert_refused(
        "czi-limits",
        &[
            (czi((1 << 22) + 1, 1, [].into_iter()), "", "over the limit of 4194304", Refuses),
            (czi(1 << 22, 1, [].into_iter()), "", "the file is truncated", Refuses),
            (czi(2, 1, [[0, 0, 1], [0, 1 << 20, 1]].into_iter()), "", "over the limit", Describes),
            (czi(131_073, 1, (0..131_073).map(|scene| [scene, 0, 1])), "", "over 131072 scenes", Refuses),
            (czi(99, 100, (1..100).map(|step| [0, 0, 100 * step])), "", "over 64 levels", Refuses),
            (czi(20_000, 1000, piled), "", "tiles overlap too deeply", Describes),
        ],
    );
}

#[test]
fn info_describes_long_lists_in_little_memory() {
    let folder = Folder::new("lists", &[]);
    folder.write("in", &J2K.with(&segment(0x64, b"\0\x01\x1b").repeat(2_000_000), 1, &[0]));
    let ran = folder.limited(CAPS, "info in --json");
    assert_eq!((ran.status, ran.out.matches("\"comment\"").count()), (0, 256), "{}", ran.err);
    folder.write("in", &jp2(&jp2_box(b"free", &[]).repeat(1_000_000)));
    assert!(folder.limited(CAPS, "info in").out.contains("64 x 64"));
}

/// The tables of many small tiles use memory up a little at a time, wherever the cap lies.
#[test]
fn memory_that_runs_out_slowly_is_an_error() {
    let folder = Folder::new("slowly", &[]);
    folder.write(
        "in",
        &J2k { side: 255, tile: 1, components: 2, levels: 31, ..J2K }.with(&[], 255 * 255, &[0]),
    );
    for mebibytes in (300..550).step_by(31) {
        assert_one_line(&folder.limited(&format!("ulimit -v {}", mebibytes << 10), DECODE), 1, "memory");
    }
}

#[test]
fn only_the_threads_that_memory_can_hold_start() {
    let folder = Folder::new("threads", &[("j2k/rgb.jp2", "in")]);
    for mebibytes in (300..1500).step_by(367) {
        let cap = format!("ulimit -v {}", mebibytes << 10);
        let ran = folder.limited(&cap, "decode in -o out.npy --threads 4096");
        assert_eq!(ran.status, 0, "{mebibytes} MiB: {}", ran.err);
        assert!(crate::npy(&folder.read("out.npy")).1 == crate::whole("j2k/rgb.jp2"));
    }
}
