//! Copying and comparing folders, for guests that write to them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::running::run;

/// Copies a folder with all that is in it. Symbolic links are copied as they are.
pub(super) fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).with_context(|| format!("cannot list {}", from.display()))? {
        let entry = entry?;
        let (from, to, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if kind.is_dir() {
            copy(&from, &to)?;
        } else if kind.is_symlink() {
            symlink(fs::read_link(from)?, to)?;
        } else {
            // `fs::copy` would keep the permissions of a read-only checkout.
            fs::write(to, fs::read(from)?)?;
        }
    }
    Ok(())
}

/// Fails unless two folders hold the same.
pub(super) fn compare(one: &Path, other: &Path) -> Result<()> {
    let mut diff = Command::new("diff");
    let diff =
        run(diff.args(["--recursive", "--brief", "--no-dereference"]).args([one, other]), "")?;
    ensure!(diff.status.success(), "{}{}", String::from_utf8_lossy(&diff.stdout), diff.stderr);
    Ok(())
}
