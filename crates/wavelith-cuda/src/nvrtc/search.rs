//! Finds NVRTC.

use std::env::{split_paths, var_os};
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::driver;

/// The library of each major CUDA version, newest first.
const NAMES: [(u32, &str); 2] = if cfg!(windows) {
    [(13, "nvrtc64_130_0.dll"), (12, "nvrtc64_120_0.dll")]
} else {
    [(13, "libnvrtc.so.13"), (12, "libnvrtc.so.12")]
};

/// Where a toolkit keeps its libraries, and where the wheels do under `site-packages`.
const IN_TOOLKIT: [&str; 4] = ["lib64", "lib", "bin/x64", "bin"];
const IN_WHEEL: [&str; 4] =
    ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin"];

pub fn open() -> Result<Library, String> {
    if let Some(path) = var_os("WAVELITH_NVRTC").filter(|path| !path.is_empty()) {
        return open_file(Path::new(&path));
    }
    // A driver cannot load what a compiler of a later major version makes.
    let newest = driver::driver_version().map_or(u32::MAX, |version| version / 1000);
    let names: Vec<_> = NAMES.iter().filter(|(major, _)| *major <= newest).map(|(_, name)| *name).collect();
    let in_folders = folders()
        .flat_map(|folder| names.iter().map(move |name| folder.join(name)))
        .filter(|path| path.is_file());
    let mut candidates = names.iter().map(PathBuf::from).chain(in_folders);
    candidates
        .find_map(|path| open_file(&path).ok())
        .ok_or_else(|| format!("found no {}", names.join(" or ")))
}

fn children(folder: &Path, name_part: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().contains(name_part))
        .map(|entry| entry.path())
}

fn folders() -> impl Iterator<Item = PathBuf> {
    let from = |variables: [&'static str; 2]| variables.into_iter().filter_map(var_os).map(PathBuf::from);
    let toolkits = from(["CUDA_HOME", "CUDA_PATH"]).chain(["/usr/local/cuda".into()]);
    let programs: Vec<_> = split_paths(&var_os("PATH").unwrap_or_default()).collect();
    let prefixes = from(["VIRTUAL_ENV", "CONDA_PREFIX"])
        .chain(programs.into_iter().filter_map(|bin| Some(bin.parent()?.to_owned())));
    let sites = prefixes.flat_map(|prefix| {
        let pythons = children(&prefix.join("lib"), "python3").chain([prefix.join("Lib")]);
        pythons.flat_map(|python| children(&python, "-packages"))
    });
    let under = |folders: [&'static str; 4]| move |root: PathBuf| folders.map(|folder| root.join(folder));
    // An empty variable must not load code from the working folder.
    let folders = toolkits.flat_map(under(IN_TOOLKIT)).chain(sites.flat_map(under(IN_WHEEL)));
    folders.filter(|folder| folder.is_absolute())
}

fn open_file(path: &Path) -> Result<Library, String> {
    // NVRTC opens its built-ins by bare name, which only finds them off the library path if they are
    // loaded already.
    for builtins in path.parent().into_iter().flat_map(|folder| children(folder, "nvrtc-builtins")) {
        // SAFETY: it is part of NVRTC.
        std::mem::forget(unsafe { driver::open(builtins.as_os_str()) });
    }
    // SAFETY: it is NVRTC, or the library that the user put in its place.
    unsafe { driver::open(path.as_os_str()) }
}
