//! The disk cache. A damaged cubin can crash the driver, so a file appears whole or not at all, and
//! carries a checksum. It also holds its full key, so two sources with one hash cannot be confused.
//! Any trouble with the cache only costs a compilation.

use std::env::var_os;
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::Result;

pub fn get_or_make(key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    match folder() {
        Some(folder) => get_or_make_in(&folder, key, make),
        None => make(),
    }
}

fn folder() -> Option<PathBuf> {
    if let Some(folder) = var_os("WAVELITH_CUDA_CACHE") {
        return (!folder.is_empty()).then(|| folder.into());
    }
    let variable = |name| var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = variable("XDG_CACHE_HOME")
        .or_else(|| variable("LOCALAPPDATA"))
        .or_else(|| Some(variable("HOME")?.join(".cache")));
    Some(base?.join("wavelith").join("cuda"))
}

/// A file is the checksum of the rest, the key, a zero, and the image.
fn get_or_make_in(folder: &Path, key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let head = [key.as_bytes(), &[0]].concat();
    let path = folder.join(format!("{:016x}", hash(&head)));
    if let Ok(file) = fs::read(&path)
        && let Some((checksum, rest)) = file.split_first_chunk()
        && u64::from_le_bytes(*checksum) == hash(rest)
        && let Some(image) = rest.strip_prefix(head.as_slice())
    {
        return Ok(image.to_vec());
    }
    let image = make()?;
    let rest = [head.as_slice(), &image].concat();
    let _ = write_atomically(folder, &path, &[&hash(&rest).to_le_bytes(), rest.as_slice()].concat());
    Ok(image)
}

/// The algorithm may change between Rust releases, which would only empty the cache.
fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

fn write_atomically(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let partial = path.with_extension(format!("{}.partial", std::process::id()));
    // If it exists, another thread is writing the same entry.
    let written = fs::File::create_new(&partial)?.write_all(bytes);
    written.and_then(|()| fs::rename(&partial, path)).inspect_err(|_| drop(fs::remove_file(&partial)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_reused_until_it_is_damaged() {
        let folder = std::env::temp_dir().join(format!("wavelith-cache-test-{}", std::process::id()));
        let get = |key, image: &[u8]| get_or_make_in(&folder, key, || Ok(image.to_vec())).unwrap();
        assert_eq!(get("key", b"first"), b"first");
        assert_eq!(get("key", b"second"), b"first");

        let entries: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        let [path] = entries.as_slice() else { panic!("{entries:?}") };
        let whole = fs::read(path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                fs::write(path, damaged).unwrap();
                assert_eq!(get("key", b"again"), b"again");
            }
        }
        assert_eq!(get("other key", b"other"), b"other");
        assert_eq!(
            get_or_make_in(path, "key", || Ok(vec![1])).unwrap(),
            [1],
            "a cache that cannot be written is no error"
        );
        fs::remove_dir_all(folder).unwrap();
    }
}
