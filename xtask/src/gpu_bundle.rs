//! Packs the tests, examples, programs and fixtures for a GPU host that has no Rust.
//!
//! Tests find fixtures and programs by paths that were compiled into them. The bundle therefore keeps
//! every file under its absolute path, and its script links the files to those paths.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::{Result, output_of, root};

pub const USAGE: &str = "[--out FOLDER] [options of `cargo test`, such as -p NAME or --release]
    Packs tests, examples and programs for a GPU host, in target/gpu-bundle unless told otherwise.";

pub fn run(arguments: &[String]) -> Result {
    let mut options = arguments.to_vec();
    let out = match options.iter().position(|option| option == "--out") {
        Some(at) if at + 1 < options.len() => {
            PathBuf::from(options.drain(at..at + 2).next_back().unwrap_or_default())
        }
        Some(_) => return Err("--out needs a folder".into()),
        None => root().join("target/gpu-bundle"),
    };
    if !options
        .iter()
        .any(|option| option.starts_with("-p") || option.starts_with("--package") || option == "--workspace")
    {
        options.extend(["--workspace", "--exclude", "xtask"].map(String::from));
    }
    let mut build = Command::new(env!("CARGO"));
    build
        .current_dir(root())
        .args(["test", "--no-run", "--message-format=json-render-diagnostics"])
        .args(options);
    let messages = output_of(&mut build)?;

    let stage = Stage::new(root().join("target/gpu-bundle-stage"))?;
    let mut contents = String::new();
    for message in messages.lines().flat_map(serde_json::from_str::<Value>) {
        if let Some(executable) = message["executable"].as_str() {
            let kind = match message["target"]["kind"][0].as_str() {
                _ if message["profile"]["test"] == true => "test",
                Some("example") => "example",
                _ => "program",
            };
            let package = Path::new(message["manifest_path"].as_str().unwrap_or_default()).with_file_name("");
            let name = message["target"]["name"].as_str().unwrap_or_default();
            contents += &format!("{kind}\t{name}\t{}\t{executable}\n", package.display());
            fs::create_dir_all(stage.place_of(&package))?;
            output_of(Command::new("strip").arg(stage.copy(executable.as_ref())?))?;
        } else if let Some(simulator) =
            message["out_dir"].as_str().map(|folder| Path::new(folder).join("sim"))
            && simulator.join("libcuda_sim.so").exists()
        {
            contents += &format!("simulator\tsimulator\t/\t{}/libcuda_sim.so\n", simulator.display());
            stage.copy(&simulator)?;
        }
    }
    stage.copy(&root().join("fixtures"))?;
    fs::create_dir_all(stage.place_of(&root().join("target/tmp")))?;

    fs::create_dir_all(&out)?;
    let archive = out.join("files.tar.gz");
    output_of(Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(&stage.0).arg("."))?;
    fs::write(out.join("contents.tsv"), contents)?;
    fs::copy(root().join("xtask/run-bundle.sh"), out.join("run.sh"))?;
    let mebibytes = fs::metadata(&archive)?.len() as f64 / f64::from(1 << 20);
    println!("{} ({mebibytes:.1} MiB): copy it to the GPU host, and run its run.sh", out.display());
    Ok(())
}

/// A folder that stands for the root of the file system, and is removed on drop.
struct Stage(PathBuf);

impl Stage {
    fn new(folder: PathBuf) -> Result<Self> {
        drop(Self(folder.clone()));
        fs::create_dir_all(&folder)?;
        Ok(Self(folder))
    }

    fn place_of(&self, path: &Path) -> PathBuf {
        self.0
            .join(path.components().filter(|part| matches!(part, Component::Normal(_))).collect::<PathBuf>())
    }

    /// Copies a file, or a folder with all that it holds.
    fn copy(&self, path: &Path) -> Result<PathBuf> {
        let place = self.place_of(path);
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                self.copy(&entry?.path())?;
            }
        } else {
            fs::create_dir_all(place.with_file_name(""))?;
            fs::copy(path, &place).map_err(|error| format!("{}: {error}", path.display()))?;
        }
        Ok(place)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
