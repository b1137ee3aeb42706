//! Builds Rust's standard library for the guest's target.
//!
//! The target is rustc's `wasm32-wali-linux-musl`, but not of the family `wasm`, for which crates
//! such as mio and tokio leave out threads and sockets.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};
use walkdir::WalkDir;

use super::{Sysroot, WORK, files_in, write, write_script};
use crate::cache::Build;
use crate::cargo::LIBRARY;
use crate::{TRIPLE, process};

/// The standard crates do need the family, for their unwinding and their backtraces.
const STD_OPTIONS: [&str; 6] = [
    "-Zunstable-options",
    "-Zforce-unstable-if-unmarked",
    "-Cembed-bitcode=yes",
    "--cap-lints=warn",
    "-Aexplicit_builtin_cfgs_in_flags",
    r#"--cfg=target_family="wasm""#,
];

/// The crate `libc` takes this target's `long` for 4 bytes before 0.2.184, so every struct is wrong.
/// The standard library gets this release in place of its own, and a program with one is refused.
const STD_LIBC: &str = "0.2.192";

pub(super) fn build(sysroot: &Sysroot<'_>, build: &Build<'_>, rust: &Path) -> Result<()> {
    let (work, target) = (build.dir.join(WORK), build.dir.join("lib/rustlib").join(TRIPLE));
    let tool = |name: &str| {
        let mut tool = Command::new(rust.join("bin").join(name));
        tool.env("RUSTC_BOOTSTRAP", "1");
        tool
    };
    let print =
        ["-Zunstable-options", "--print=target-spec-json", "--target=wasm32-wali-linux-musl"];
    let spec = target_spec(&process::output(tool("rustc").args(print))?)?;
    write(&target.join("target.json"), &spec)?;
    write(&work.join(TRIPLE).with_extension("json"), &spec)?;
    copy_library(&rust.join(LIBRARY), &work.join("library"))?;

    let new_cargo = || {
        let mut cargo = tool("cargo");
        cargo.current_dir(work.join("library")).env("RUSTC", rust.join("bin/rustc"));
        cargo.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "");
        cargo
    };
    build.run(new_cargo().args(["update", "libc", "--precise", STD_LIBC]))?;
    let mut cargo = new_cargo();
    cargo.args(["build", "--release", "--locked", "--package=sysroot", "--target", TRIPLE]);
    cargo.args(["--features=panic-unwind", "--target-dir=.."]).env("RUST_TARGET_PATH", &work);
    // These take the place of the user's own settings.
    cargo.env("CARGO_BUILD_BUILD_DIR", &work);
    for (name, value) in [("LTO", "false"), ("OPT_LEVEL", "3"), ("PANIC", "unwind"), ("DEBUG", "0")]
    {
        cargo.env(format!("CARGO_PROFILE_RELEASE_{name}"), value);
    }
    // With this, the crates' names cannot clash with those of a program's own dependencies.
    cargo.env("__CARGO_DEFAULT_LIB_METADATA", "thinwall");
    build.run(cargo.env("CARGO_ENCODED_RUSTFLAGS", STD_OPTIONS.join("\x1f")))?;

    let lib = target.join("lib");
    fs::create_dir(&lib)?;
    for library in files_in(&work.join(TRIPLE).join("release/deps"), "rlib")? {
        fs::rename(&library, lib.join(library.file_name().unwrap_or_default()))?;
    }
    fs::copy(sysroot.dir.join("lib/crt1.o"), lib.join("crt1-command.o"))?;
    for tool in ["rustc", "rustdoc"] {
        write_script(&build.dir.join("bin").join(tool), &wrapper(tool))?;
    }
    Ok(fs::remove_dir_all(work)?)
}

fn target_spec(wali: &str) -> Result<String> {
    let mut spec: Map<String, Value> = serde_json::from_str(wali)?;
    let changes = [
        ("target-family", json!(["unix"])),
        ("entry-name", json!("__main_argc_argv")),
        ("main-needs-argc-argv", json!(true)),
        ("exe-suffix", json!("")),
        ("dynamic-linking", json!(false)),
        ("panic-strategy", json!("unwind")),
        ("features", json!("+atomics,+simd128,+exception-handling")),
        // `thinwall ld` lays the memory out.
        ("pre-link-args", json!({})),
        ("late-link-args", json!({ "wasm-lld": ["-lc", "-lclang_rt.builtins-wasm32"] })),
    ];
    spec.extend(changes.map(|(key, value)| (key.into(), value)));
    Ok(serde_json::to_string(&spec)?)
}

/// Copies the library's source. It takes any Wasm for WASI in one place, where it then cannot
/// duplicate a descriptor.
fn copy_library(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from).follow_links(true) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)?;
        } else {
            fs::write(copy, fs::read(entry.path())?)?;
        }
    }
    let (path, condition) = (to.join("std/src/os/fd/owned.rs"), r#"target_arch = "wasm32""#);
    let source = fs::read_to_string(&path)?;
    ensure!(source.contains(condition), "{} is not as expected", path.display());
    Ok(fs::write(path, source.replace(condition, "false"))?)
}

/// A script that runs the toolchain's `tool`, with this sysroot if that is for the guest's target.
/// A target that is not built in needs an unstable option, but the program gets no unstable features.
/// The sysroot is part of the version, so that Cargo builds again when that changes.
fn wrapper(tool: &str) -> String {
    format!(
        r#"here=${{0%/bin/*}}
if [ "$*" = -vV ]; then
    "$THINWALL_RUST/bin/{tool}" -vV && echo "sysroot: $here"
    exit
fi
case " $* " in *" --target"[\ =]"{TRIPLE} "*)
    if [ "$CARGO_PKG_NAME" = libc ] && [ "$CARGO_PKG_VERSION_PATCH" -lt 184 ]; then
        echo "thinwall: libc $CARGO_PKG_VERSION has wrong types for this target; run \`cargo update libc\`" >&2
        exit 1
    fi
    export RUSTC_BOOTSTRAP=1
    set -- -Zunstable-options -Zallow-features= --sysroot "$here" -Clinker="$here/../bin/ld" "$@"
esac
exec "$THINWALL_RUST/bin/{tool}" "$@""#
    )
}
