//! `ld`: wasm-ld, which takes the common options of GNU's linker too, and makes its output executable.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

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

pub(crate) fn link(sysroot: &Sysroot<'_>, args: Vec<OsString>) -> Result<ExitCode> {
    let (mut kept, mut output) = (Vec::new(), PathBuf::from("a.out"));
    let mut args = expand_files(args);
    while let Some(mut arg) = args.next() {
        if arg == "-l" {
            arg.extend(args.next());
        }
        if is_one_of(&arg, IGNORED_WITH_VALUE) {
            args.next();
        } else if arg == "-o" {
            output = args.next().context("-o needs the name of a file")?.into();
        } else if is_one_of(&arg, "-shared --shared") {
            bail!(
                "a guest has no shared libraries. Build a static one, as with `./configure \
                 --disable-shared` or `cmake -DBUILD_SHARED_LIBS=OFF`"
            );
        } else if is_one_of(&arg, "-lc++ -lstdc++") {
            kept.push(sysroot.libcxx()?.into());
        } else if !is_one_of(&arg, IGNORED) {
            kept.push(arg);
        }
    }

    if kept == ["-v"] || kept.iter().any(|arg| arg == "--version") {
        // Only of a linker that names GNU does libtool ask whether it can make shared libraries.
        let version = process::output(sysroot.zig.tool("wasm-ld").arg("--version"))?;
        writeln!(io::stdout(), "{} (compatible with GNU linkers)", version.trim_end())?;
        return Ok(ExitCode::SUCCESS);
    }

    let is_program = !kept.iter().any(|arg| is_one_of(arg, "-r --relocatable --help"));
    let mut linker = sysroot.zig.tool("wasm-ld");
    // First, so that `-L/usr/lib -lm` does not find the host's.
    linker.arg("-L").arg(sysroot.dir.join("lib"));
    // Code that is generated at link time needs to be told of exceptions again.
    linker.args(["-mllvm", "-wasm-enable-eh", "-mllvm", "-exception-model=wasm"]);
    if is_program {
        linker.args(LAYOUT);
    }
    linker.args(kept).arg("-o").arg(&output);
    if !linker.status().with_context(|| process::cannot_start(&linker))?.success() {
        return Ok(ExitCode::FAILURE);
    }
    if is_program && output.is_file() {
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
    line.filter(|line| line.len() <= thinwall_abi::MAX_SHEBANG)
        .unwrap_or_else(|| b"#!/usr/bin/env -S thinwall exec\n".into())
}

/// Replaces each `@FILE` by the arguments in that file. clang and rustc pass a long list so.
fn expand_files(args: Vec<OsString>) -> impl Iterator<Item = OsString> {
    let read = |arg: &OsStr| {
        let path = OsStr::from_bytes(arg.as_bytes().strip_prefix(b"@")?);
        let words = shlex::bytes::split(&fs::read(path).ok()?)?;
        Some(words.into_iter().map(OsString::from_vec).collect())
    };
    args.into_iter().flat_map(move |arg| read(&arg).unwrap_or_else(|| vec![arg]))
}
