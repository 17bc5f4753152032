//! Finds NVRTC, and the headers that go with it.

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

/// Likewise for their headers.
const HEADERS_IN_TOOLKIT: [&str; 3] =
    ["include", "targets/x86_64-linux/include", "targets/sbsa-linux/include"];
const HEADERS_IN_WHEEL: [&str; 2] = ["nvidia/cu13/include", "nvidia/cuda_runtime/include"];
/// From the headers' folder, those of the libraries that they include, which come apart in some versions.
const FURTHER_HEADERS: [&str; 3] = ["cccl", "../../cuda_cccl/include", "../../cuda_nvcc/include"];

/// The library, and the path that it was opened by.
pub fn open() -> Result<(Library, PathBuf), String> {
    if let Some(path) = var_os("WAVELITH_NVRTC").filter(|path| !path.is_empty()) {
        return Ok((open_file(Path::new(&path))?, path.into()));
    }
    // A driver cannot load what a compiler of a later major version makes.
    let newest = driver::driver_version().map_or(u32::MAX, |version| version / 1000);
    let names: Vec<_> = NAMES.iter().filter(|(major, _)| *major <= newest).map(|(_, name)| *name).collect();
    let in_folders = folders(&IN_TOOLKIT, &IN_WHEEL)
        .flat_map(|folder| names.iter().map(move |name| folder.join(name)))
        .filter(|path| path.is_file());
    let mut candidates = names.iter().map(PathBuf::from).chain(in_folders);
    candidates
        .find_map(|path| Some((open_file(&path).ok()?, path)))
        .ok_or_else(|| format!("found no {}", names.join(" or ")))
}

fn children(folder: &Path, name_part: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().contains(name_part))
        .map(|entry| entry.path())
}

/// The folders that `#include` needs for CUDA's headers, for a compiler at `library` of this major version.
pub fn headers(library: &Path, major: u32) -> Vec<PathBuf> {
    let is_suitable = |folder: &PathBuf| {
        let text = std::fs::read_to_string(folder.join("cuda_runtime_api.h")).unwrap_or_default();
        let version = text.lines().find_map(|line| line.strip_prefix("#define CUDART_VERSION"));
        version
            .and_then(|version| version.trim().parse::<u32>().ok())
            .is_some_and(|version| version / 1000 == major)
    };
    let home = library.ancestors().nth(2).filter(|home| home.is_absolute());
    let beside = home
        .into_iter()
        .flat_map(|home| ["include", "../cuda_runtime/include"].map(|folder| home.join(folder)));
    // Conda and Linux distributions put the library on the system's path, and the headers under their prefix.
    let in_prefixes = prefixes().flat_map(|prefix| HEADERS_IN_TOOLKIT.map(|folder| prefix.join(folder)));
    let mut candidates = beside.chain(folders(&HEADERS_IN_TOOLKIT, &HEADERS_IN_WHEEL)).chain(in_prefixes);
    let Some(found) = candidates.find(is_suitable) else { return Vec::new() };
    let further = FURTHER_HEADERS.map(|folder| found.join(folder));
    [found].into_iter().chain(further).filter(|folder| folder.is_dir()).collect()
}

/// An empty variable must not load code from the working folder.
fn named_by(variables: [&'static str; 2]) -> impl Iterator<Item = PathBuf> {
    variables.into_iter().filter_map(var_os).map(PathBuf::from).filter(|folder| folder.is_absolute())
}

/// The active environment, and whatever holds each folder of the `PATH`.
fn prefixes() -> impl Iterator<Item = PathBuf> {
    let programs: Vec<_> =
        split_paths(&var_os("PATH").unwrap_or_default()).filter(|bin| bin.is_absolute()).collect();
    named_by(["VIRTUAL_ENV", "CONDA_PREFIX"])
        .chain(programs.into_iter().filter_map(|bin| Some(bin.parent()?.to_owned())))
}

fn folders(in_toolkit: &'static [&str], in_wheel: &'static [&str]) -> impl Iterator<Item = PathBuf> {
    let toolkits = named_by(["CUDA_HOME", "CUDA_PATH"]).chain(["/usr/local/cuda".into()]);
    let sites = prefixes().flat_map(|prefix| {
        let pythons = children(&prefix.join("lib"), "python3").chain([prefix.join("Lib")]);
        pythons.flat_map(|python| children(&python, "-packages"))
    });
    let under =
        |folders: &'static [&str]| move |root: PathBuf| folders.iter().map(move |folder| root.join(folder));
    toolkits.flat_map(under(in_toolkit)).chain(sites.flat_map(under(in_wheel)))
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
