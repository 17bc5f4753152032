//! The `wavelith` program.

fn main() -> std::process::ExitCode {
    wavelith_cli::run(std::env::args_os()).into()
}
