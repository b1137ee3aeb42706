//! `ld`: wasm-ld, which takes the common options of GNU's linker too, and makes its output executable.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::process::{self, is_one_of};
use crate::sysroot::Sysroot;

/// Options about ELF and shared libraries. wasm-ld searches archives as a group in any case.
const IGNORED: &str = "-E --export-dynamic -export-dynamic --as-needed --no-as-needed -Bstatic \
    -Bdynamic -Bsymbolic* --start-group --end-group -( -) -rpath* --rpath* --hash-style=* -pie \
    -no-pie --no-undefined --warn-common --sort-common --eh-frame-hdr --enable-new-dtags \
    --disable-new-dtags --allow-shlib-undefined --version-script=* --push-state --pop-state -z*";

/// The same, for options whose value is the next argument. `-flavor` is rustc's.
const IGNORED_WITH_VALUE: &str =
    "-z -R -rpath --rpath -rpath-link --rpath-link --version-script -flavor";

const LAYOUT: &[&str] = &[
    "--shared-memory",
    "--max-memory=4294967296",
    // The start of a program makes all below this inaccessible, so that null pointers fault.
    "--global-base=65536",
    // No function may have the address of `SIG_IGN`.
    "--table-base=2",
];

/// Linux reads no more of a `#!` line than this.
const LONGEST_LINE: usize = 255;

pub(crate) fn link(sysroot: &Sysroot<'_>, args: Vec<OsString>) -> Result<ExitCode> {
    let (mut kept, mut output) = (Vec::new(), PathBuf::from("a.out"));
    let mut args = process::expand_files(args);
    while let Some(arg) = args.next() {
        if is_one_of(&arg, IGNORED_WITH_VALUE) {
            args.next();
        } else if arg == "-o" {
            output = args.next().context("-o needs the name of a file")?.into();
        } else if is_one_of(&arg, "-lc++ -lstdc++") {
            kept.push(sysroot.libcxx()?.into());
        } else if !is_one_of(&arg, IGNORED) {
            kept.push(arg);
        }
    }

    let is_program = !kept.iter().any(|arg| is_one_of(arg, "-r --relocatable"));
    let mut linker = sysroot.zig.tool("wasm-ld");
    // First, so that `-L/usr/lib -lm` does not find the host's.
    linker.arg("-L").arg(sysroot.dir.join("lib"));
    // Code that is generated at link time needs to be told of exceptions again.
    linker.args(["-mllvm", "-wasm-enable-eh", "-mllvm", "-exception-model=wasm"]);
    if is_program {
        linker.args(LAYOUT);
    }
    let is_query = kept.iter().any(|arg| is_one_of(arg, "--version -v -V --help"));
    linker.args(kept).arg("-o").arg(&output);
    if !linker.status().with_context(|| process::cannot_start(&linker))?.success() {
        return Ok(ExitCode::FAILURE);
    }
    if is_program && !is_query && output.is_file() {
        let line = interpreter_line(&sysroot.toolchain.thinwall);
        fs::read(&output)
            .and_then(|module| fs::write(&output, [line, module].concat()))
            .inspect_err(|_| _ = fs::remove_file(&output))
            .with_context(|| format!("cannot write {}", output.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The `#!` line that has `thinwall exec` run a module.
fn interpreter_line(thinwall: &Path) -> Vec<u8> {
    let path = thinwall.as_os_str().as_bytes();
    let line = if !path.iter().any(u8::is_ascii_whitespace) {
        Some([b"#!", path, b" exec\n"].concat())
    } else {
        // Linux ends the interpreter's path at a space, but `env` understands quotes.
        let is_quotable = !path.iter().any(|byte| b"'\\\n".contains(byte));
        is_quotable.then(|| [b"#!/usr/bin/env -S '", path, b"' exec\n"].concat())
    };
    line.filter(|line| line.len() <= LONGEST_LINE)
        .unwrap_or_else(|| b"#!/usr/bin/env -S thinwall exec\n".into())
}
