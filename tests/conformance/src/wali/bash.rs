//! bash.wasm, with the native `bash` as its oracle.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::running::run;

/// The status with which the script ends.
const STATUS: i32 = 42;

pub(super) fn matches_native(dir: &Path, mut guest: Command) -> Result<()> {
    fs::write(dir.join("script.sh"), include_str!("script.sh"))?;
    let expected = run(Command::new("bash").current_dir(dir).arg("script.sh"), "")?;
    run(guest.arg("script.sh"), "")?.exits(STATUS)?.prints(&expected.exits(STATUS)?.stdout)
}
