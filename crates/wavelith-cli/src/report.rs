//! Everything that the program says: results, failures, warnings and progress.

use std::fmt::{Display, Write as _};
use std::io::{ErrorKind, Write as _};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::Stop;

/// Work that ends sooner shows no progress bar.
const PATIENCE: Duration = Duration::from_secs(1);

/// Whether a terminal would act on the character: controls, line separators and text direction.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(char, &mut String)) -> String {
    text.chars().fold(String::new(), |mut safe, character| {
        if is_unsafe(character) {
            escape(character, &mut safe)
        } else {
            safe.push(character)
        }
        safe
    })
}

/// One line of text that is safe to show, whatever file it came from.
pub fn printable(text: impl Display) -> String {
    escaped(&text.to_string(), |character, safe| safe.extend(character.escape_default()))
}

/// JSON on one line. serde_json leaves DEL and the C1 controls as they are, so they are escaped here.
pub fn json(value: &serde_json::Value) -> String {
    escaped(&value.to_string(), |character, safe| {
        let _ = write!(safe, "\\u{:04x}", u32::from(character));
    })
}

/// Writes a line of results. A reader that has gone, as `head` does, is no failure.
pub fn print(line: impl Display) -> Result<(), Stop> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Standard error, and whether anything has failed.
#[derive(Debug)]
pub struct Report {
    failed: AtomicBool,
    bar: ProgressBar,
}

impl Report {
    pub fn new() -> Self {
        Self { failed: AtomicBool::new(false), bar: ProgressBar::hidden() }
    }

    fn say(&self, line: impl Display) {
        let line = format!("wavelith: {}\n", printable(line));
        let _ = self.bar.suspend(|| std::io::stderr().write_all(line.as_bytes()));
    }

    pub fn fail(&self, path: &Path, cause: impl Display) {
        self.failed.store(true, Ordering::Relaxed);
        self.say(format_args!("{}: {cause}", path.display()));
    }

    pub fn warn(&self, path: &Path, warning: impl Display) {
        self.say(format_args!("{}: warning: {warning}", path.display()));
    }

    /// Runs `work`, and shows a terminal its progress over `files` if it takes long.
    pub fn with_progress(&self, files: usize, work: impl FnOnce()) {
        let template = match files {
            1 => "{spinner} decoding{msg}, {elapsed}",
            _ => "{wide_bar} {human_pos}/{human_len} files{msg}, {eta} left",
        };
        self.bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        self.bar.set_length(files as u64);
        let (done, finished) = std::sync::mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                if finished.recv_timeout(PATIENCE) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                    self.bar.set_draw_target(ProgressDrawTarget::stderr());
                    self.bar.enable_steady_tick(PATIENCE / 10);
                }
            });
            work();
            drop(done);
        });
        self.bar.finish_and_clear();
    }

    /// Shows how far the one large file in work has come.
    pub fn show_strips(&self, done: usize, count: usize) {
        self.bar.set_message(format!(", {}% written", 100 * done / count));
    }

    pub fn advance(&self) {
        self.bar.set_message("");
        self.bar.inc(1);
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// Reports how the command ended, and gives the exit status.
    pub fn finish(self, outcome: Result<(), Stop>) -> u8 {
        let (message, status) = match outcome {
            Ok(()) => return self.has_failed().into(),
            Err(Stop::Failed(error)) => (error.to_string(), 1),
            Err(Stop::Usage(message)) => (message, 2),
        };
        self.say(message);
        status
    }
}
