//! Where outputs go, and what an interrupted program leaves.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use crate::Folder;
use crate::crafted::{J2K, J2k};

/// Decodes to `out.png` after a shell has run `setup`, and sends `signal` while the file is being written.
fn signalled(folder: &Folder, setup: &str, signal: i32) -> ExitStatus {
    folder.write("in", &J2k { side: 12_000, ..J2K }.with(&[], 1, &[0]));
    folder.write("out.png", b"old");
    let script = format!("{setup}; exec \"$0\" decode in -o out.png --device cpu");
    let mut shell = Command::new("sh");
    let mut child =
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_wavelith")]).current_dir(&folder.0).spawn().unwrap();
    let mut sender = Command::new("sh");
    sender.args(["-c", &format!("kill -{signal} {}", child.id())]);
    while folder.names("").len() == 2 {
        assert!(child.try_wait().unwrap().is_none(), "no temporary file was seen");
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(sender.status().unwrap().success());
    child.wait().unwrap()
}

#[test]
fn a_signal_leaves_what_was_there() {
    let folder = Folder::new("signal", &[]);
    let status = signalled(&folder, ":", libc::SIGTERM);
    assert_eq!(folder.names(""), ["in", "out.png"]);
    assert_eq!((status.signal(), folder.read("out.png")), (Some(libc::SIGTERM), b"old".to_vec()));
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let folder = Folder::new("ignored", &[]);
    assert!(signalled(&folder, "trap '' HUP", libc::SIGHUP).success());
    assert!(folder.read("out.png").starts_with(b"\x89PNG"));
}

#[test]
fn a_replaced_file_keeps_its_permissions() {
    let folder = Folder::new("permissions", &[("j2k/rgb.jp2", "in")]);
    let mode_after_decoding = || {
        assert_eq!(folder.limited("umask 027", "decode in -o out.npy").status, 0);
        fs::metadata(folder.0.join("out.npy")).unwrap().permissions().mode() & 0o777
    };
    assert_eq!(mode_after_decoding(), 0o640);
    for mode in [0o600, 0o664] {
        fs::set_permissions(folder.0.join("out.npy"), Permissions::from_mode(mode)).unwrap();
        assert_eq!(mode_after_decoding(), mode);
    }
}

#[test]
fn standard_output_gets_what_a_file_gets() {
    let folder = Folder::new("stdout", &[("j2k/rgb.jp2", "in")]);
    for format in ["png", "tiff", "npy", "npz"] {
        folder.ok(&format!("decode in -o file --format {format}"));
        for ending in ["- | cat >>", "- >>", "/dev/stdout | cat >>", "/dev/stdout >>", "/dev/fd/3 3>>"] {
            folder.write("got", b"old");
            let ran = folder.limited(":", &format!("decode in --format {format} -o {ending} got"));
            assert_eq!((ran.status, ran.err.as_str()), (0, ""), "{format} {ending}");
            assert!(folder.read("got") == [b"old", &folder.read("file")[..]].concat(), "{format} {ending}");
        }
    }
    folder.fails("decode in -o -", 2, "needs --format");
    folder.fails("decode in in -o - --format npy", 2, "need a folder");
    assert_eq!(folder.names(""), ["file", "got", "in"]);
}
