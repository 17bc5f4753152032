//! Writes a file whole or not at all, also when a signal ends the program.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::NamedTempFile;

/// The temporary files that a signal must remove.
struct Unfinished {
    paths: Vec<PathBuf>,
    #[cfg_attr(not(unix), expect(dead_code))]
    is_watched: bool,
}

fn unfinished() -> MutexGuard<'static, Unfinished> {
    static UNFINISHED: Mutex<Unfinished> = Mutex::new(Unfinished { paths: Vec::new(), is_watched: false });
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes beside `path` and renames, so that a failure leaves whatever was there.
pub fn write(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let replaced = fs::metadata(path).ok();
    let target = if replaced.is_some() { path.canonicalize()? } else { path.to_owned() };
    let temporary = create_beside(&target, replaced.as_ref())?;
    let name = temporary.path().to_owned();
    let finish = |mut temporary: NamedTempFile| {
        fill(temporary.as_file_mut())?;
        if let Some(replaced) = &replaced {
            #[cfg(unix)]
            unix::take_owner(temporary.as_file(), replaced);
            // Some file systems have no permissions to set. A failure leaves the file private.
            let _ = temporary.as_file().set_permissions(replaced.permissions());
        }
        temporary.persist(&target)?;
        Ok(())
    };
    let result = finish(temporary);
    unfinished().paths.retain(|other| *other != name);
    result
}

#[cfg_attr(not(unix), expect(unused_variables))]
fn create_beside(target: &Path, replaced: Option<&Metadata>) -> io::Result<NamedTempFile> {
    let mut options = File::options();
    options.write(true).create_new(true);
    // The lock keeps a signal from coming between making the file and listing it.
    let mut unfinished = unfinished();
    #[cfg(unix)]
    {
        if replaced.is_some() {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        if !unfinished.is_watched {
            unix::watch_signals()?;
            unfinished.is_watched = true;
        }
    }
    let folder = target.parent().unwrap_or(target);
    let temporary = tempfile::Builder::new()
        .prefix(".wavelith-")
        .suffix(".tmp")
        .make_in(folder, |path| options.open(path))?;
    unfinished.paths.push(temporary.path().to_owned());
    Ok(temporary)
}

#[cfg(unix)]
mod unix {
    use std::fs::{self, File, Metadata};
    use std::io;
    use std::os::unix::fs::{MetadataExt, fchown};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    use signal_hook::iterator::Signals;
    use signal_hook::low_level::emulate_default_handler;

    /// Gives `file` the group and the owner of the one that it replaces, as far as this user may.
    pub fn take_owner(file: &File, replaced: &Metadata) {
        let _ = fchown(file, None, Some(replaced.gid()));
        let _ = fchown(file, Some(replaced.uid()), None);
    }

    /// False for a signal that is ignored, as under `nohup`, or that the Python around us handles.
    #[allow(unsafe_code, reason = "no safe call tells what a signal does")]
    fn ends_the_process(signal: &i32) -> bool {
        // SAFETY: zeros are a valid `sigaction`, and without a new action the call only reads the old one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(*signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_DFL
        }
    }

    /// From now on, the signals that ask a program to stop remove the unfinished files first.
    pub fn watch_signals() -> io::Result<()> {
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM].into_iter().filter(ends_the_process))?;
        let watch = move || {
            for signal in signals.forever() {
                // The lock is held until the process ends, so no other file is begun.
                let unfinished = super::unfinished();
                unfinished.paths.iter().for_each(|path| drop(fs::remove_file(path)));
                let _ = emulate_default_handler(signal);
            }
        };
        std::thread::Builder::new().name("wavelith-signals".into()).spawn(watch).map(drop)
    }
}
