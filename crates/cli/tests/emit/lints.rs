//! Clippy, on the fixed Rust that `thinwall-translate` has only as text.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use thinwall_tests::can_run;

use crate::folder::Folder;

const RUNTIME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../translate/src/runtime");

/// Stands in for rustc, and keeps the source that it is given.
const KEEP_SOURCE: &str =
    "#!/bin/sh\nfor it; do case $it in *.rs) cp \"$it\" kept.rs; esac; done; exit 1";

/// No module uses all of the runtime, which is private, names its items after instructions, and
/// passes `()` to `ok`.
const LINTS: &str = "-A dead_code -A unused_imports -A unused_macros \
    -A private_interfaces -A non_upper_case_globals -A clippy::unit_arg \
    -W clippy::undocumented_unsafe_blocks";

#[test]
fn the_runtime_has_no_warnings() {
    let folder = Folder::with_programs();
    let has_clippy =
        folder.command("clippy-driver -V").output().is_ok_and(|it| it.status.success());
    if !can_run(has_clippy, "clippy") {
        return;
    }
    let files = fs::read_dir(RUNTIME).unwrap().map(|it| fs::read_to_string(it.unwrap().path()));
    let runtime = String::from_iter(files.map(Result::unwrap));
    let runtime: HashSet<_> = runtime.lines().collect();

    folder.succeed("thinwall compile --emit rust command.wat -o package");
    let mut sources = vec![folder.read("package/src/lib.rs")];
    folder.write("keep", KEEP_SOURCE);
    fs::set_permissions(folder.0.path().join("keep"), Permissions::from_mode(0o755)).unwrap();
    for options in ["--emit object", "--backend rustc"] {
        let compile = format!("env RUSTC=./keep thinwall compile {options} command.wat -o out");
        folder.fail(&compile, "has failed");
        sources.push(folder.read("kept.rs"));
    }

    let mut warnings = Vec::new();
    for source in sources {
        let allows_all = source.lines().find(|it| it.starts_with("#![allow(warnings")).unwrap();
        folder.write("guest.rs", source.replace(allows_all, ""));
        let run = folder.run(&format!(
            "clippy-driver --edition=2024 --crate-type=lib --emit=metadata --error-format=short \
             --cap-lints=warn {LINTS} guest.rs"
        ));
        // The translated functions always have some.
        assert!(run.code == Some(0) && run.stderr.contains("guest.rs:"), "{}", run.stderr);
        let lines = Vec::from_iter(source.lines());
        warnings.extend(run.stderr.lines().filter_map(|warning| {
            let line = lines[warning.split(':').nth(1)?.parse::<usize>().ok()? - 1];
            // Each of those takes rustc as long as a copy of the source does, even if it is allowed.
            let is_costly = warning.contains("unnecessary parentheses");
            (is_costly || runtime.contains(line)).then(|| format!("{warning}\n{line}\n"))
        }));
    }
    assert!(warnings.is_empty(), "{}", warnings.concat());
}
