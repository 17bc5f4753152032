//! The `wavelith` program, as a library so that the Python package can run it too.
//!
//! It is a thin front over the `wavelith` crate: it finds inputs, writes outputs and reports. A
//! failed input gets one line and no output, and the others go on. All text from files and file names
//! passes through one place that keeps control characters off the terminal.

mod arguments;
mod bench;
mod decode;
mod devices;
mod georeference;
mod info;
mod inputs;
mod operations;
mod output;
mod report;
mod strips;

use clap::Parser;

use crate::arguments::{Arguments, Command};
use crate::report::Report;

/// Why a whole command stops.
#[derive(Debug)]
enum Stop {
    /// The arguments make no sense.
    Usage(String),
    Failed(wavelith::Error),
}

impl<E: Into<wavelith::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Runs the program with these arguments, the first being its name. Returns the exit status: 0 if
/// all went well, 1 if something failed, 2 for wrong usage.
pub fn run(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> u8 {
    let arguments = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    let report = Report::new();
    let outcome = match arguments.command {
        Command::Decode(arguments) => {
            arguments.storage.options().and_then(|storage| decode::run(&arguments, &storage, &report))
        }
        Command::Info { files, json, scene, storage } => {
            storage.options().and_then(|storage| info::run(&files, scene, &storage, json, &report))
        }
        Command::Devices { json } => devices::run(json),
        Command::Bench(arguments) => bench::run(&arguments, &report),
    };
    report.finish(outcome)
}
