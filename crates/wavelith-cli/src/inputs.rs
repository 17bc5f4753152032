//! From the paths on the command line to open images.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use wavelith::{ErrorKind, ImageFile};

use crate::report::Report;

/// A file in a folder that is named like this is meant as an image, whatever it holds.
const IMAGE_EXTENSIONS: [&str; 14] =
    ["jp2", "j2k", "j2c", "jpc", "jpf", "jpx", "jph", "jhc", "jxr", "wdp", "hdp", "dcm", "svs", "czi"];

#[derive(Debug)]
pub struct Input {
    pub path: PathBuf,
    /// The folder on the command line that it was found in, as an index.
    folder: Option<usize>,
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let matches = |own: &OsStr| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension));
    path.extension().is_some_and(matches)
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
pub fn list(paths: &[PathBuf], report: &Report) -> Vec<Input> {
    let mut inputs = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        if !path.is_dir() {
            inputs.push(Input { path: path.clone(), folder: None });
            continue;
        }
        match files_in(path) {
            Ok(files) if files.is_empty() => report.fail(path, NO_IMAGES),
            Ok(files) => inputs.extend(files.into_iter().map(|path| Input { path, folder: Some(index) })),
            Err(error) => report.fail(path, error),
        }
    }
    inputs
}

const NO_IMAGES: &str = "the folder holds no images";

/// Opens the inputs one at a time. It reports those that fail, and passes over a folder's other files.
pub fn open_each<'a>(inputs: &'a [Input], report: &'a Report) -> impl Iterator<Item = (&'a Path, ImageFile)> {
    let mut others = 0;
    let groups = inputs.chunk_by(|a, b| a.folder.is_some() && a.folder == b.folder);
    let numbered =
        groups.flat_map(|group| group.iter().enumerate().map(|(at, input)| (at, group.len(), input)));
    numbered.filter_map(move |(at, group_len, Input { path, folder })| {
        if at == 0 {
            others = 0;
        }
        let error = match wavelith::open(path) {
            Ok(file) => return Some((path.as_path(), file)),
            Err(error) => error,
        };
        if folder.is_some()
            && error.kind() == ErrorKind::UnknownFormat
            && !has_extension(path, &IMAGE_EXTENSIONS)
        {
            others += 1;
            if others == group_len {
                report.fail(path.parent().unwrap_or(path), NO_IMAGES);
            }
        } else {
            report.fail(path, error);
        }
        report.advance();
        None
    })
}
