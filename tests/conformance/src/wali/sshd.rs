//! sshd.wasm, which only reads its configuration and its key here.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::running::run;

const NOBODY: u32 = 65534;

pub(super) fn checks_configuration(dir: &Path, mut guest: Command) -> Result<()> {
    let mut keygen = Command::new("ssh-keygen");
    // Started by root, sshd would insist on an account and a folder of its own.
    if fs::metadata("/proc/self")?.uid() == 0 {
        chown(dir, Some(NOBODY), Some(NOBODY))?;
        keygen.uid(NOBODY).gid(NOBODY);
        guest.uid(NOBODY).gid(NOBODY).env("XDG_CACHE_HOME", dir);
    }
    let key = dir.join("key");
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key);
    run(&mut keygen, "").context("the case needs OpenSSH's client")?.exits(0)?;

    guest.args(["-t", "-f", "config"]);
    let mut check = |extra: &str| {
        fs::write(dir.join("config"), format!("HostKey {}\n{extra}\n", key.display()))?;
        run(&mut guest, "")
    };
    check("ListenAddress 127.0.0.1")?.exits(0)?.prints("")?;
    check("Nonsense yes")?.exits(255)?.complains("Bad configuration option: Nonsense")
}
