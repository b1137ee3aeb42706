//! Programs that tests compare with, which come from the system's packages.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::process::CommandExt;

/// What `thinwall boot` runs, and its package.
pub const QEMU: (&str, &str) = ("qemu-system-x86_64", "qemu-system-x86");

/// Each is a program and its Debian package. Returns whether all are there, after installing
/// those that were not, if this is root.
pub fn provide(programs: &[(&str, &str)]) -> bool {
    let missing = || {
        let absent = programs
            .iter()
            .filter(|(name, _)| Command::new(name).arg("--version").output().is_err());
        absent.map(|(_, package)| *package).collect::<Vec<_>>()
    };
    let (packages, is_root) = (missing(), fs::metadata("/proc/self").is_ok_and(|it| it.uid() == 0));
    if is_root && !packages.is_empty() {
        let apt_get = |args: &[&str]| {
            Command::new("apt-get").env("DEBIAN_FRONTEND", "noninteractive").args(args).attempt()
        };
        apt_get(&["update", "-qq"]);
        apt_get(&[&["install", "-qq", "--no-install-recommends"], &packages[..]].concat());
    }
    missing().is_empty()
}
