//! From the paths on the command line to open images.
//!
//! A folder of images often holds previews and other JPEG files too. They are inputs, but never spoil a
//! run over the others.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use wavelith::{Error, ErrorKind, ImageFile, StorageOptions};

use crate::report::Report;

/// A file in a folder that is named like this is meant as one of its main images, whatever it holds.
const MAIN_EXTENSIONS: [&str; 14] =
    ["jp2", "j2k", "j2c", "jpc", "jpf", "jpx", "jph", "jhc", "jxr", "wdp", "hdp", "dcm", "svs", "czi"];
const JPEG_SIGNATURE: [u8; 3] = [0xFF, 0xD8, 0xFF];

/// A folder on the command line.
#[derive(Debug)]
struct Folder {
    path: PathBuf,
    has_main_images: OnceLock<bool>,
}

#[derive(Debug)]
pub struct Input {
    /// For a URL, only what may be shown.
    pub path: PathBuf,
    /// A URL in full, with its options.
    url: Option<(PathBuf, StorageOptions)>,
    /// Where it was found, unless it was named.
    folder: Option<Arc<Folder>>,
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let matches = |own: &OsStr| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension));
    path.extension().is_some_and(matches)
}

fn is_jpeg(path: &Path) -> bool {
    let mut head = [0; 3];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
        && head == JPEG_SIGNATURE
}

/// Whether a file of a folder is an image, and no JPEG.
fn is_main_image(path: &Path) -> bool {
    has_extension(path, &MAIN_EXTENSIONS) || (!is_jpeg(path) && wavelith::open(path).is_ok())
}

impl Input {
    fn named(path: &Path, storage: &StorageOptions) -> Self {
        let url = wavelith::is_url(path).then(|| (path.to_owned(), storage.clone()));
        Self {
            path: if url.is_some() { wavelith::redacted(path).into() } else { path.into() },
            url,
            folder: None,
        }
    }

    fn open(&self) -> Result<ImageFile, Error> {
        self.url
            .as_ref()
            .map_or_else(|| wavelith::open(&self.path), |(url, storage)| wavelith::open_with(url, storage))
    }

    pub fn is_from_folder(&self) -> bool {
        self.folder.is_some()
    }

    /// The name of its output, without an extension.
    pub fn stem(&self) -> &OsStr {
        // In names like 1.2.840.113.7 and IM.001, the number is what tells files apart.
        let numbered =
            self.path.extension().is_some_and(|end| end.as_encoded_bytes().iter().all(u8::is_ascii_digit));
        if numbered { self.path.file_name() } else { self.path.file_stem() }.unwrap_or_default()
    }

    /// Whether it was found in a folder beside main images, and is not named like one.
    fn is_beside_main_images(&self) -> bool {
        let Some(folder) = self.folder.as_ref().filter(|_| !has_extension(&self.path, &MAIN_EXTENSIONS))
        else {
            return false;
        };
        let search =
            || files_in(&folder.path).is_ok_and(|files| files.iter().any(|path| is_main_image(path)));
        *folder.has_main_images.get_or_init(search)
    }

    /// Reports a failure, which for a JPEG file beside other images is only a warning.
    pub fn fail(&self, report: &Report, cause: impl Display) {
        self.give_up(report, cause, self.is_from_folder() && is_jpeg(&self.path));
    }

    fn give_up(&self, report: &Report, cause: impl Display, is_minor: bool) {
        if is_minor && self.is_beside_main_images() {
            report.warn(&self.path, format_args!("left out: {cause}"));
        } else {
            report.fail(&self.path, cause);
        }
    }

    /// Whether it is some other file of a folder, given why it does not open.
    fn is_no_image(&self, error: &Error) -> bool {
        let is_named_so = wavelith::extensions().any(|extension| has_extension(&self.path, &[extension]));
        self.is_from_folder() && error.kind() == ErrorKind::UnknownFormat && !is_named_so
    }
}

fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if !hidden && (kind.is_file() || (kind.is_symlink() && (path.is_file() || !path.exists()))) {
            files.push(path);
        }
    }
    files.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

/// The files that the paths stand for: each folder gives its own files, by name.
pub fn list(paths: &[PathBuf], storage: &StorageOptions, report: &Report) -> Vec<Input> {
    let mut inputs = Vec::new();
    for path in paths {
        if !path.is_dir() {
            inputs.push(Input::named(path, storage));
            continue;
        }
        let folder = Arc::new(Folder { path: path.clone(), has_main_images: OnceLock::new() });
        match files_in(path) {
            Ok(files) if files.is_empty() => report.fail(path, NO_IMAGES),
            Ok(files) => inputs.extend(files.into_iter().map(|path| Input {
                path,
                url: None,
                folder: Some(folder.clone()),
            })),
            Err(error) => report.fail(path, error),
        }
    }
    inputs
}

/// Like [`list`], but where a scene is chosen, a folder of DICOM files is one input.
pub fn list_for_scene(
    paths: &[PathBuf],
    scene: Option<usize>,
    storage: &StorageOptions,
    report: &Report,
) -> Vec<Input> {
    // A folder without DICOM pictures fails with the system's own error.
    let is_whole = |path: &Path| {
        scene.is_some()
            && path.is_dir()
            && !wavelith::open(path).is_err_and(|error| error.raw_os_error().is_some())
    };
    let inputs = |path: &PathBuf| {
        if !is_whole(path) {
            return list(std::slice::from_ref(path), storage, report);
        }
        // Its output is named after it, and `.` is no name.
        let named = path.canonicalize().ok().filter(|_| path.file_name().is_none());
        vec![Input { path: named.unwrap_or_else(|| path.clone()), url: None, folder: None }]
    };
    paths.iter().flat_map(inputs).collect()
}

/// Leaves out the files of folders for which `yields` holds, where a main image has the same stem.
pub fn without_namesakes(inputs: Vec<Input>, yields: impl Fn(&Path) -> bool) -> Vec<Input> {
    let mut by_stem = HashMap::<_, Vec<&Input>>::new();
    inputs.iter().for_each(|input| by_stem.entry(input.stem()).or_default().push(input));
    let gives_way = |input: &Input| input.is_from_folder() && yields(&input.path);
    let is_main =
        |input: &&Input| !input.is_from_folder() || (!gives_way(input) && is_main_image(&input.path));
    by_stem.retain(|_, namesakes| namesakes.len() > 1 && namesakes.iter().any(is_main));
    let kept: Vec<_> =
        inputs.iter().map(|input| !(by_stem.contains_key(input.stem()) && gives_way(input))).collect();
    inputs.into_iter().zip(kept).filter_map(|(input, is_kept)| is_kept.then_some(input)).collect()
}

/// Leaves out a folder's `a.jpg` where there is an `a.jp2`.
pub fn without_previews(inputs: Vec<Input>) -> Vec<Input> {
    without_namesakes(inputs, |path| !has_extension(path, &MAIN_EXTENSIONS) && is_jpeg(path))
}

const NO_IMAGES: &str = "the folder holds no images";

/// Opens the inputs one at a time. It reports those that fail, and passes over a folder's other files.
pub fn open_each<'a>(
    inputs: &'a [Input],
    report: &'a Report,
) -> impl Iterator<Item = (&'a Input, ImageFile)> {
    let mut others = 0;
    let groups = inputs
        .chunk_by(|a, b| a.folder.as_ref().zip(b.folder.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b)));
    let numbered =
        groups.flat_map(|group| group.iter().enumerate().map(|(at, input)| (at, group.len(), input)));
    numbered.filter_map(move |(at, group_len, input)| {
        if at == 0 {
            others = 0;
        }
        let path = &input.path;
        let error = match input.open() {
            Ok(file) => return Some((input, file)),
            Err(error) => error,
        };
        if input.is_no_image(&error) {
            others += 1;
            if others == group_len {
                report.fail(path.parent().unwrap_or(path), NO_IMAGES);
            }
        } else if error.kind() == ErrorKind::UnknownFormat || has_extension(path, &["isyntax", "mrxs"]) {
            input.give_up(report, error, true);
        } else {
            input.fail(report, error);
        }
        report.advance();
        None
    })
}
