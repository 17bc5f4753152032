//! The project's chores, one module each. Run `cargo xtask` for the list.

mod gpu_bundle;
mod kernels;

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Chore {
    name: &'static str,
    usage: &'static str,
    run: fn(&[String]) -> Result,
}

const CHORES: &[Chore] = &[
    Chore { name: "gpu-bundle", usage: gpu_bundle::USAGE, run: gpu_bundle::run },
    Chore { name: "kernels", usage: kernels::USAGE, run: kernels::run },
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some(chore) = CHORES.iter().find(|chore| arguments.first().is_some_and(|name| name == chore.name))
    else {
        CHORES.iter().for_each(|chore| eprintln!("cargo xtask {} {}", chore.name, chore.usage));
        return ExitCode::from(2);
    };
    match (chore.run)(&arguments[1..]) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cargo xtask {}: {error}", chore.name);
            ExitCode::FAILURE
        }
    }
}

/// The workspace's folder.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Runs a program that must succeed, and returns what it printed. Its errors go to the terminal.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("{}: {error}", program.display()))?;
    if !output.status.success() {
        return Err(format!("{} failed ({})", program.display(), output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
