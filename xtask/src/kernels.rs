//! Compiles the decoder's kernels with pinned NVIDIA wheels, which need no GPU.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, output_of, root};

pub const USAGE: &str =
    "[--check]    compile the decoder's kernels, or check that the compiled ones are current";

/// NVRTC 12.2 writes PTX that the R535 driver can compile. The newer assembler makes faster cubins, which
/// that driver loads too.
const WHEELS: [&str; 2] = ["nvidia-cuda-nvrtc-cu12==12.2.140", "nvidia-cuda-nvcc-cu12==12.9.86"];

/// Machine code serves every later card of its major version. `kernels!` in the GPU crate has the same list.
const ARCHITECTURES: [&str; 2] = ["sm_80", "sm_90"];

pub fn run(arguments: &[String]) -> Result {
    let check = match arguments {
        [] => false,
        [flag] if flag == "--check" => true,
        _ => return Err(format!("usage: cargo xtask kernels {USAGE}").into()),
    };
    let sources = root().join("crates/wavelith-gpu/kernels");
    let put = |name: &str, contents: &[u8]| -> Result {
        let path = sources.join("generated").join(name);
        match fs::read(&path) {
            Ok(old) if old == contents => Ok(()),
            _ if check => Err(format!("{} is stale: run `cargo xtask kernels`", path.display()).into()),
            _ => Ok(fs::write(path, contents)?),
        }
    };
    put("shared.cuh", wavelith_gpu::cuda_header().as_bytes())?;

    let tools = install_tools()?;
    let mut files: Vec<_> = fs::read_dir(&sources)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "cu"));
    files.sort();
    for file in files {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let script = root().join("xtask/nvrtc.py");
        let ptx = output_of(
            Command::new("python3").arg(script).arg(tools.join("nvidia/cuda_nvrtc/lib")).arg(&file),
        )?;
        put(&format!("{name}.ptx"), ptx.as_bytes())?;
        for architecture in ARCHITECTURES {
            let cubin = assemble(&tools, &sources.join(format!("generated/{name}.ptx")), architecture)?;
            put(&format!("{name}.{architecture}.cubin"), &cubin)?;
        }
    }
    Ok(())
}

fn install_tools() -> Result<PathBuf> {
    let tools = root().join("target").join(WHEELS.join("+").replace("==", "-"));
    if !tools.exists() {
        let partial = tools.with_file_name("nvidia-wheels.partial");
        let options = ["-m", "pip", "install", "--quiet", "--upgrade", "--no-deps", "--target"];
        output_of(Command::new("python3").args(options).arg(&partial).args(WHEELS))?;
        fs::rename(partial, &tools)?;
    }
    Ok(tools)
}

/// Prints each kernel's resources, and fails if one keeps anything in local memory.
fn assemble(tools: &Path, ptx: &Path, architecture: &str) -> Result<Vec<u8>> {
    let cubin = tools.join("out.cubin");
    let mut ptxas = Command::new(tools.join("nvidia/cuda_nvcc/bin/ptxas"));
    let output = ptxas
        .args(["-arch", architecture, "--fmad=false", "--verbose", "-o"])
        .args([&cubin, ptx])
        .output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(format!("ptxas failed:\n{report}").into());
    }
    let mut kernel = "";
    for line in report.lines() {
        if let Some((_, name)) = line.split_once("Function properties for ") {
            kernel = name;
        } else if let Some((_, used)) = line.split_once(": Used ") {
            println!("{kernel:14} {architecture} {used}");
        } else if line.contains("stack frame") && line.trim().split(", ").any(|size| !size.starts_with("0 "))
        {
            return Err(format!("{kernel} uses local memory on {architecture}: {}", line.trim()).into());
        }
    }
    Ok(fs::read(cubin)?)
}
