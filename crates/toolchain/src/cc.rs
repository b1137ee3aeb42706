//! `cc` and `c++`: clang, with the sysroot and without the options that mean nothing here.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::TRIPLE;
use crate::process::{self, is_one_of};
use crate::sysroot::Sysroot;

/// Options about the placing of native code, its processor, and shared libraries.
const IGNORED: &str = "-fPIC -fpic -fPIE -fpie -pie -no-pie -static-pie -rdynamic -march=native \
    -mtune=* -fcf-protection* -fstack-clash-protection -fuse-ld=* -static-libgcc -static-libstdc++ \
    --target=*";

/// `driver` is the program that clang is to behave as: `gcc` or `g++`.
pub(crate) fn compile(
    sysroot: &Sysroot<'_>,
    driver: &str,
    args: Vec<OsString>,
) -> Result<ExitCode> {
    let args: Vec<_> = args.into_iter().filter(|arg| !is_one_of(arg, IGNORED)).collect();
    let has = |options| args.iter().any(|arg| is_one_of(arg, options));
    if has("-dumpmachine") {
        writeln!(io::stdout(), "{TRIPLE}")?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut clang = sysroot.clang();
    clang.arg(format!("--driver-mode={driver}")).arg("--start-no-unused-arguments");
    clang.arg("-B").arg(sysroot.dir.join("bin"));
    clang.arg("--sysroot").arg(&sysroot.dir).arg("-resource-dir").arg(&sysroot.dir);
    if !has("-nostdinc") {
        clang.args(sysroot.include_options());
    }
    clang.arg("--end-no-unused-arguments").args(args);
    process::exec(clang.envs(sysroot.environment()))
}
