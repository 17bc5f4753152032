//! Compiles the simulated driver, and each `crates/*/kernels/*.cu` to a library of its own.
//!
//! Every unit is preprocessed on every run, which is quick, and compiled only if that gave a new text.

mod translate;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

const COMMON: &[&str] = &["-std=c++17", "-fPIC", "-fvisibility=hidden", "-U_FORTIFY_SOURCE"];
/// Arithmetic as on the device, and a trap on any misaligned access.
const KERNEL: &[&str] = &[
    "-O1",
    "-shared",
    "-w",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fwrapv",
    "-fsigned-char",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fsanitize=alignment",
    "-fsanitize-undefined-trap-on-error",
];

/// Once it is loaded, a library that asks for the driver by this name, as cudarc does, gets the simulator.
const SONAME: Option<&str> = if cfg!(target_os = "linux") { Some("-Wl,-soname,libcuda.so") } else { None };

fn main() {
    let here = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let native = here.join("native");
    let kernels_out = out.join("sim/kernels");
    fs::create_dir_all(&kernels_out).expect("the build folder is writable");
    println!("cargo::rerun-if-env-changed=CXX");
    watch(&native);

    let sources = kernel_files(here.parent().expect("the crate is in crates/"));
    let libraries: Vec<_> = sources.iter().map(|source| kernels_out.join(library_name(source))).collect();
    for stale in children(&kernels_out).iter().filter(|library| !libraries.contains(library)) {
        fs::remove_file(stale).expect("the build folder is writable");
    }

    thread::scope(|scope| {
        let (native, out) = (&native, &out);
        scope.spawn(|| build_driver(native, out));
        let jobs = sources.iter().zip(&libraries);
        let jobs: Vec<_> = jobs
            .map(|(source, library)| scope.spawn(|| build_kernels(native, source, out, library)))
            .collect();
        let mut homes = HashMap::new();
        for (source, job) in sources.iter().zip(jobs) {
            for name in job.join().expect("the kernels compile") {
                if let Some(other) = homes.insert(name.clone(), source) {
                    panic!(
                        "kernels are found by name, and {name} is in both {} and {}",
                        other.display(),
                        source.display()
                    );
                }
            }
        }
    });
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn kernel_files(crates: &Path) -> Vec<PathBuf> {
    // Cargo cannot watch for a folder that does not exist yet. A crate that gains kernels also gains
    // dependencies, so the lock file stands in.
    watch(&crates.with_file_name("Cargo.lock"));
    let folders =
        children(crates).into_iter().map(|member| member.join("kernels")).filter(|folder| folder.is_dir());
    let files = folders.inspect(|folder| watch(folder)).flat_map(|folder| children(&folder));
    files.filter(|file| file.extension() == Some(OsStr::new("cu"))).collect()
}

/// `<crate>-<file>.so`.
fn library_name(source: &Path) -> String {
    let stem = |up| source.ancestors().nth(up).and_then(Path::file_stem).unwrap_or_default().display();
    format!("{}-{}.so", stem(2), stem(0))
}

fn build_driver(native: &Path, out: &Path) {
    let mut changed = false;
    let objects = [("library", "-O0"), ("grid", "-O2")].map(|(name, level)| {
        let object = out.join(format!("{name}.o"));
        let text = run(compiler().arg(level).arg("-E").arg(native.join(format!("{name}.cpp"))));
        changed |= compile_if_changed(&text, &[level, "-c"], out, &object);
        object
    });
    let library = out.join("sim/libcuda_sim.so");
    if changed || !library.exists() {
        run(compiler()
            .arg("-shared")
            .args(objects)
            .args(SONAME)
            .args(["-ldl", "-pthread", "-o"])
            .arg(library));
    }
}

/// Returns the names of the file's entries.
fn build_kernels(native: &Path, source: &Path, out: &Path, library: &Path) -> Vec<String> {
    let preprocessed =
        run(compiler().args(["-E", "-x", "c++", "-include"]).arg(native.join("device.h")).arg(source));
    let (text, names) = translate::translate(&preprocessed);
    compile_if_changed(&text, KERNEL, out, library);
    names
}

fn compile_if_changed(text: &str, options: &[&str], out: &Path, product: &Path) -> bool {
    let input = out.join(product.file_name().expect("a product is a file")).with_extension("ii");
    let text = format!("{text}\n// {:?} {options:?}\n", compiler());
    if product.exists() && fs::read_to_string(&input).is_ok_and(|old| old == text) {
        return false;
    }
    // If the compiler fails, the old product must not pass for the new one.
    let _ = fs::remove_file(product);
    fs::write(&input, text).expect("the build folder is writable");
    run(compiler().args(options).arg(&input).arg("-o").arg(product));
    true
}

fn compiler() -> Command {
    let mut command = Command::new(env::var_os("CXX").unwrap_or("c++".into()));
    command.args(COMMON);
    command
}

fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("the simulator needs a C++ compiler (set CXX): {error}"));
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
