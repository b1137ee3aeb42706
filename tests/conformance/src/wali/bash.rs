//! bash.wasm, with the native `bash` as its oracle.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use xtask::process::CommandExt;

use crate::Thinwall;
use crate::running::run;

/// The status with which the script ends.
const STATUS: i32 = 42;

pub(super) fn matches_native(dir: &Path, mut guest: Command) -> Result<()> {
    fs::write(dir.join("script.sh"), include_str!("script.sh"))?;
    let expected = run(Command::new("bash").current_dir(dir).arg("script.sh"), "")?;
    run(guest.arg("script.sh"), "")?.exits(STATUS)?.prints(&expected.exits(STATUS)?.stdout)
}

/// The guest has an image, whose `/work` is an overlay, and whose `/bin/bash` is the module itself.
pub(super) fn matches_native_in_root(dir: &Path, thinwall: &Thinwall, module: &Path) -> Result<()> {
    const TREE: &str = r#"mkdir -p bin work/notes; cp "$0" bin/bash; chmod +x bin/bash
        cd work; printf 'one\ntwo\n' >notes/old; ln -s notes link
        printf '#!/bin/bash\necho "tool $* in ${PWD##*/}"\n' >tool; chmod +x tool
        tar -czf ../../work.tgz .; tar -cf ../../root.tar -C .. bin script.sh"#;
    let root = dir.join("root");
    fs::create_dir(&root)?;
    fs::write(root.join("script.sh"), include_str!("root.sh"))?;
    Command::new("sh").args(["-ec", TREE]).arg(module).current_dir(&root).run()?;

    let expected = run(Command::new("bash").current_dir(&root).arg("script.sh"), "")?;
    let options = ["--linux", "--tar", "root.tar::/", "--overlay", "work.tgz::/work"];
    let actual = run(thinwall.run(dir, &options, module).arg("script.sh"), "")?;
    actual.exits(STATUS)?.prints(&expected.exits(STATUS)?.stdout)
}
