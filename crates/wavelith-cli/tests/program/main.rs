//! The program, run as a user runs it.

mod crafted;
mod folders;
mod limits;
#[cfg(unix)]
mod outputs;

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use wavelith::{DecodeOptions, Decoder, Device, Item, Region};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A folder to work in, with a copy of some fixtures. It is removed on drop.
struct Folder(PathBuf);

struct Ran {
    status: i32,
    out: String,
    err: String,
}

fn fixture(name: &str) -> PathBuf {
    [ROOT, "fixtures", name].iter().collect()
}

fn expected(item: Item, options: &DecodeOptions) -> Vec<u8> {
    Decoder::new(Device::Cpu).unwrap().decode(item, options).unwrap().as_bytes().to_vec()
}

fn whole(name: &str) -> Vec<u8> {
    expected((&fixture(name)).into(), &DecodeOptions::new())
}

/// The header and the data of an `.npy` file.
fn npy(bytes: &[u8]) -> (&str, &[u8]) {
    let end = 10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]]));
    assert!(bytes.starts_with(b"\x93NUMPY") && end % 64 == 0);
    (str::from_utf8(&bytes[10..end]).unwrap().trim_end(), &bytes[end..])
}

impl Folder {
    /// Copies each fixture to the name beside it.
    fn new(test: &str, files: &[(&str, &str)]) -> Self {
        let folder = Self(std::env::temp_dir().join(format!("wavelith-{}-{test}", std::process::id())));
        fs::create_dir_all(&folder.0).unwrap();
        files.iter().for_each(|(from, to)| folder.write(to, &fs::read(fixture(from)).unwrap()));
        folder
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.0.join(name).parent().unwrap()).unwrap();
        fs::write(self.0.join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.join(name)).unwrap()
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let entries = self.0.join(folder).read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn finish(&self, command: &mut Command) -> Ran {
        let output = command.current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    fn run(&self, line: &str) -> Ran {
        self.finish(Command::new(env!("CARGO_BIN_EXE_wavelith")).args(line.split_whitespace()))
    }

    /// Runs the program after a shell has set some limits.
    fn limited(&self, limits: &str, line: &str) -> Ran {
        let script = format!("{limits}; exec \"$0\" {line}");
        self.finish(Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_wavelith")]))
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, 0, "{line}: {}", ran.err);
        ran.out
    }

    #[track_caller]
    fn fails(&self, line: &str, status: i32, words: &str) {
        let ran = self.run(line);
        assert!(ran.status == status && ran.err.contains(words), "{line}: {} {}", ran.status, ran.err);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn each_format_holds_the_exact_samples() {
    for name in [
        "j2k/rgb.jp2",
        "j2k/mq-16-bit.j2k",
        "jxr/rgba16_interleaved.jxr",
        "jpeg/ycc_420.jpg",
        "containers/slide.svs",
    ] {
        let (folder, samples) = (Folder::new("formats", &[(name, "in")]), whole(name));
        ["png", "tif", "npy"]
            .iter()
            .for_each(|format| drop(folder.ok(&format!("decode in -o out.{format}"))));
        assert!(npy(&folder.read("out.npy")).1 == samples, "{name}");
        let mut tiff = tiff::decoder::Decoder::new(std::io::Cursor::new(folder.read("out.tif"))).unwrap();
        assert!(tiff.read_image().unwrap().as_buffer(0).as_bytes() == samples, "{name}");

        let mut png = png::Decoder::new(std::io::Cursor::new(folder.read("out.png"))).read_info().unwrap();
        let mut pixels = vec![0; samples.len()];
        if png.next_frame(&mut pixels).unwrap().bit_depth == png::BitDepth::Sixteen {
            pixels
                .as_chunks_mut()
                .0
                .iter_mut()
                .for_each(|pair| *pair = u16::from_be_bytes(*pair).to_ne_bytes());
        }
        assert!(pixels == samples, "{name}");
    }
}

#[test]
fn raw_components_keep_their_own_sizes() {
    let folder = Folder::new("raw", &[("containers/ycbcr_422.svs", "in")]);
    folder.ok("decode in --raw --frame 0 -o out.npz");
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(folder.read("out.npz"))).unwrap();
    let mut chroma = Vec::new();
    archive.by_name("c2.npy").unwrap().read_to_end(&mut chroma).unwrap();
    assert_eq!(npy(&chroma).0, "{'descr': '<u1', 'fortran_order': False, 'shape': (32, 16)}");
    assert_eq!((archive.len(), &npy(&chroma).1[..3]), (3, &[80, 82, 84][..]));
    folder.fails("decode in --raw --frame 0 -o out.npy", 1, "only npz");
}

#[test]
fn planes_levels_and_regions_are_chosen() {
    let files = [("containers/stack_empty_table.dcm", "stack"), ("containers/slide.svs", "slide")];
    let folder = Folder::new("choices", &files);
    folder.ok("decode stack -o all.npy");
    folder.ok("decode stack --frame 2 -o last.npy");
    let (all, last) = (folder.read("all.npy"), folder.read("last.npy"));
    assert!(npy(&all).0.ends_with("(3, 50, 70)}") && npy(&all).1.ends_with(npy(&last).1));
    folder.fails("decode stack -o all.png", 1, "3 planes");
    folder.fails("decode stack -o all.npy --max-bytes 20000", 1, "over the limit");

    folder.ok("decode slide --level 1 --region 20,4,15,10 --reduce 1 -o part.npy");
    let options = DecodeOptions::new().with_region(Region::new(20, 4, 15, 10)).with_reduce(1);
    let part = expected(Item::from(&fixture(files[1].0)).with_level(1), &options);
    assert_eq!(npy(&folder.read("part.npy")).1, part);
}

#[test]
fn pixel_operations_give_what_the_library_gives() {
    let files = [("containers/stack_empty_table.dcm", "stack"), ("containers/slide.svs", "slide")];
    let (folder, paths) = (Folder::new("operations", &files), files.map(|(name, _)| fixture(name)));
    let [stack, slide] = paths.each_ref().map(Item::from);
    let resized = DecodeOptions::new().with_resize(9, 9);
    for (line, item, options) in [
        (
            "stack --planes 2,0 --voi -5,4000",
            stack.with_planes(&[2, 0]),
            DecodeOptions::new().with_voi(wavelith::Voi::Window(-5.0, 4000.0)),
        ),
        (
            "slide --region 4,6,9,9 --mpp 0.75",
            slide.with_patch((4, 6), (9, 9)).with_mpp(0.75),
            DecodeOptions::new(),
        ),
        ("slide --resize 9,9 --reduce auto", slide, resized.clone().with_auto_reduce(true)),
        (
            "slide --resize 9,9 --fit contain --fill 1,2,3",
            slide.with_fill_colour(&[1.0, 2.0, 3.0]),
            resized.with_fit(wavelith::Fit::Contain),
        ),
    ] {
        folder.ok(&format!("decode {line} -o out.npy"));
        assert_eq!(npy(&folder.read("out.npy")).1, expected(item, &options), "{line}");
    }
    folder.fails("decode slide --resize 224 -o out.npy", 2, "224,224");
}

#[test]
fn a_bad_input_gets_one_line_and_the_rest_go_on() {
    let files = [
        ("j2k/rgb.jp2", "in/a b é 図.JP2"),
        ("containers/ct.dcm", "in/1.2.840.7"),
        ("containers/ht.dcm", "in/no-extension"),
        ("j2k/mq-gray.j2k", "in/twin.j2k"),
        ("j2k/rgb.jp2", "in/twin.jp2"),
    ];
    let folder = Folder::new("folder", &files);
    folder.write("in/notes.txt", b"not an image");
    folder.write("in/cut.jp2", &folder.read("in/twin.jp2")[..400]);
    let ran = folder.run("decode in missing.jp2 -o out/ --format npy");
    let mut named: Vec<_> = ran.err.lines().map(|line| line.split(": ").nth(1).unwrap()).collect();
    named.sort_unstable();
    assert_eq!((ran.status, named), (1, vec!["in/cut.jp2", "in/twin.jp2", "missing.jp2"]), "{}", ran.err);
    assert_eq!(folder.names("out"), ["1.2.840.7.npy", "a b é 図.npy", "no-extension.npy", "twin.npy"]);
    assert!(npy(&folder.read("out/twin.npy")).1 == whole("j2k/mq-gray.j2k"));

    let lenient = folder.run("decode in/cut.jp2 --lenient -o cut.png");
    assert!(lenient.status == 0 && lenient.err.contains("warning"), "{}", lenient.err);
    folder.fails("decode out -o again/", 1, "holds no images");
}

#[test]
fn many_files_pass_through_few_open_at_a_time() {
    let names: Vec<_> = (0..400).map(|index| format!("in/{index:03}.j2c")).collect();
    let files: Vec<_> = names.iter().map(|name| ("j2k/ht-gray.j2c", name.as_str())).collect();
    let folder = Folder::new("many", &files);
    let ran = folder.limited("ulimit -n 256", "decode in -o out/ --format npy --device cpu");
    assert_eq!((ran.status, folder.names("out").len()), (0, 400), "{}", ran.err);
}

#[test]
fn a_failed_write_leaves_what_was_there() {
    let folder = Folder::new("full", &[("containers/subifds_jxr.tif", "in.tiff")]);
    for format in ["png", "tiff", "npy", "npz"] {
        let name = format!("out.{format}");
        folder.write(&name, b"old");
        let ran = folder.limited("trap '' XFSZ; ulimit -f 1", &format!("decode in.tiff -o {name}"));
        assert!(
            ran.status == 1 && ran.err.contains("cannot write") && ran.err.lines().count() == 1,
            "{}",
            ran.err
        );
        assert_eq!(folder.read(&name), b"old");
    }
    assert_eq!(folder.names("").len(), 5);
    folder.fails("decode in.tiff -o .", 1, "would replace an input");
}

#[test]
fn wrong_usage_is_status_2() {
    let folder = Folder::new("usage", &[("j2k/rgb.jp2", "a"), ("containers/ct.dcm", "b")]);
    folder.fails("decode a b -o out.png", 2, "need a folder");
    folder.fails("decode a -o out.bmp", 2, ".png");
    folder.fails("decode a -o out.png --format npy", 2, "contradicts");
    folder.fails("decode a -o out.png --region 1,2,3", 2, "four whole numbers");
    folder.fails("decode a -o out.png --device gpu", 2, "cuda:N");
    folder.fails("decode b -o out.png", 1, "int16");
    assert_eq!(folder.names(""), ["a", "b"]);
}

#[test]
fn text_from_a_file_stays_text() {
    let folder = Folder::new("info", &[("containers/slide.svs", "in/\x1b[1m\u{9b}.svs")]);
    let (text, json) = (folder.ok("info in"), folder.ok("info in --json"));
    assert!(!format!("{text}{json}").chars().any(|character| character.is_control() && character != '\n'));
    assert!(text.contains("70 x 50") && text.contains(r"\u{1b}[2Jslide"), "{text}");
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json[0]["properties"]["aperio.Title"], "\x1b[2Jslide");
    assert_eq!(json[0]["series"][0]["levels"][1]["width"], 35);
}

#[test]
fn the_gpu_gives_the_same_files_and_never_falls_back() {
    cuda_sim::select();
    let files =
        [("j2k/rgb.jp2", "in/a"), ("containers/slide_full.dcm", "in/b"), ("containers/ht.dcm", "in/c")];
    let folder = Folder::new("gpu", &files);
    folder.ok("decode in -o cpu/ --device cpu");
    folder.ok("decode in -o gpu/ --device cuda");
    for name in ["a.tiff", "b.tiff", "c.tiff"] {
        assert!(folder.read(&format!("cpu/{name}")) == folder.read(&format!("gpu/{name}")), "{name}");
    }
    assert!(folder.ok("devices").contains("cuda:0"));
    let ran = folder.limited("export WAVELITH_CUDA_DRIVER=/nowhere", "decode in/a -o a.png --device cuda");
    assert!(ran.status == 1 && !folder.0.join("a.png").exists(), "{}", ran.err);
    assert!(ran.err.contains("no CUDA driver") && ran.err.contains("`cpu`"), "{}", ran.err);

    for (line, device, images) in
        [("in --device cpu", "cpu", 14), ("in/b --batch 5 --stages --device cuda", "cuda:0", 5)]
    {
        let json: Value = serde_json::from_str(&folder.ok(&format!("bench {line} --json"))).unwrap();
        assert_eq!((&json["device"], &json["images"]), (&device.into(), &images.into()));
        assert!(json["mpixels_per_second"].as_f64().unwrap() > 0.0 && json["milliseconds"].is_f64());
    }
}

#[test]
fn the_examples_in_the_manual_run() {
    let manual = include_str!("../../../../docs/program.md");
    let folder = Folder::new("manual", &[]);
    let examples: Vec<_> = manual.lines().filter_map(|line| line.strip_prefix("$ wavelith ")).collect();
    assert!(examples.len() > 5);
    for example in examples {
        let arguments =
            example.split_whitespace().map(|word| word.replace("fixtures/", &format!("{ROOT}/fixtures/")));
        let ran = folder.finish(Command::new(env!("CARGO_BIN_EXE_wavelith")).args(arguments));
        assert_eq!(ran.status, 0, "{example}: {}", ran.err);
    }
}
