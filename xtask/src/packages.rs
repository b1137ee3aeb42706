//! Programs that tests need, which come from Debian's packages and from conda-forge.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{CommandExt, Unavailable};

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

/// As [`provide`], and fails with the names of the packages unless all the programs are there.
pub fn require(programs: &[(&str, &str)]) -> Result<()> {
    let packages = Vec::from_iter(programs.iter().map(|(_, package)| *package)).join(" ");
    ensure!(provide(programs), Unavailable(format!("install Debian's {packages}")));
    Ok(())
}

/// Unpacks packages of a Debian suite, without their dependencies, into `dir` unless that exists.
/// Nothing is installed, so no service starts.
pub fn unpack_debian(suite: &str, packages: &[&str], dir: &Path) -> Result<()> {
    const KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

    if dir.exists() {
        return Ok(());
    }
    let parent = dir.parent().context("no folder")?;
    fs::create_dir_all(parent)?;
    let work = tempfile::tempdir_in(parent)?;
    let work = work.path();
    fs::create_dir_all(work.join("lists/partial"))?;
    let source = format!("deb [signed-by={KEYS}] http://deb.debian.org/debian {suite} main");
    fs::write(work.join("sources.list"), source)?;
    let apt_get = || {
        let mut apt_get = Command::new("apt-get");
        apt_get.current_dir(work).args(["-qq", "-oAPT::Sandbox::User=root"]);
        for (setting, name) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "lists/partial"),
            ("State::Lists", "lists"),
            ("Cache", "lists"),
        ] {
            apt_get.arg(format!("-oDir::{setting}={}", work.join(name).display()));
        }
        apt_get.arg("-oDir::State::status=/dev/null");
        apt_get
    };
    apt_get().arg("update").run().context("this needs apt and debian-archive-keyring")?;
    apt_get().arg("download").args(packages).run()?;
    for file in fs::read_dir(work)? {
        let file = file?.path();
        if file.extension().is_some_and(|it| it == "deb") {
            Command::new("dpkg-deb").arg("--extract").arg(file).arg(work.join("files")).run()?;
        }
    }
    Ok(fs::rename(work.join("files"), dir)?)
}

/// The command that installs packages of conda-forge in `prefix`, once they are added to it.
pub fn conda_create(prefix: &Path) -> Command {
    let mut micromamba = Command::new("micromamba");
    micromamba.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]);
    micromamba.arg("--prefix").arg(prefix);
    micromamba
}
