//! The files in a folder, on disk or in a bucket.

use std::path::Path;

use wavelith_core::Result;

use super::waiting::concurrently;
use super::{Source, StorageOptions, urls};

/// Whether a path is that of a folder. A bucket's URL says so by ending in a slash.
pub fn is_folder(path: &Path) -> bool {
    if urls::is_url(path) { urls::is_prefix(path) } else { path.is_dir() }
}

/// Gives `read` each file of a folder with its name, and returns the results in the order of the names.
/// It stops at the first failure. Remote files are read many at once.
pub(crate) fn read_folder<T: Send>(
    folder: &Path,
    options: &StorageOptions,
    read: impl Fn(&str, Result<Source<'static>>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if urls::is_url(folder) {
        let mut names = urls::list(folder, options)?;
        names.sort_unstable();
        return concurrently(&names, |name| read(name, Source::open(&folder.join(name), options)));
    }
    let mut names = folder.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort_unstable();
    let files = names.iter().map(|name| (name, folder.join(name)));
    // Opening a pipe would wait for its writer.
    let files = files.filter(|(_, path)| path.metadata().map_or(true, |metadata| metadata.is_file()));
    files.map(|(name, path)| read(&name.to_string_lossy(), Source::on_disk(&path))).collect()
}
