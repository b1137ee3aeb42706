//! The headers and libraries that guests are built with.
//!
//! | In a sysroot | Holds |
//! |---|---|
//! | `include` | The port's headers, most of which wrap musl's. Those stay in Zig's package. |
//! | `borrowed/bits` | The headers that the port takes from musl's other architectures |
//! | `lib` | The C library |
//! | `cxx` | The C++ library, once a program has needed it |
//! | `rust-VERSION` | Rust's standard library, likewise |
//! | `bin` | Scripts that call `thinwall`, for tools that take a program but no arguments for it |

mod libc;
mod libcxx;
mod rust;
mod syscalls;

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};

use crate::cache::{self, Build};
use crate::cargo::RUST_VERSION;
use crate::zig::Zig;
use crate::{Toolchain, process};

/// The name and the text of each file in `port`.
const PORT: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/port.rs"));

/// What all code is compiled with. Wasm has no common symbols, but weak ones serve as well.
const TARGET_OPTIONS: &str = "-pthread -msimd128 -mnontrapping-fptoint -fwasm-exceptions -nostdinc \
    -D__linux__ -D__linux -D__gnu_linux__ -D__unix__ -D__unix -D__common__=__weak__";

/// The size of a `long`. Pointers have 4 bytes in both.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DataModel {
    /// 4 bytes, since C programs keep a `long` in a pointer.
    Ilp32,
    /// 8 bytes, as in WALI, since Rust's `core` and `libc` have it so.
    Wali,
}

impl DataModel {
    /// By this, `thinwall cargo` tells the compilers and the linker that it runs.
    const VARIABLE: &str = "THINWALL_DATA_MODEL";

    pub(crate) fn inherited() -> Self {
        let is_wali = env::var_os(Self::VARIABLE).is_some_and(|it| it == Self::Wali.name());
        if is_wali { Self::Wali } else { Self::Ilp32 }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Ilp32 => "ilp32",
            Self::Wali => "wali",
        }
    }
}

pub(crate) struct Sysroot<'a> {
    pub(crate) toolchain: &'a Toolchain,
    pub(crate) zig: Zig,
    pub(crate) dir: PathBuf,
    model: DataModel,
    /// For WALI's model, which Zig's clang lacks.
    other_clang: Option<Clang>,
}

struct Clang {
    program: &'static str,
    /// The folder of its own headers, such as `wasm_simd128.h`.
    headers: PathBuf,
}

impl<'a> Sysroot<'a> {
    /// Finds the sysroot in the cache, or builds it.
    pub(crate) fn open(toolchain: &'a Toolchain, model: DataModel) -> Result<Self> {
        let zig = Zig::find(&toolchain.cache)?;
        let other_clang = (model == DataModel::Wali).then(find_wali_clang).transpose()?;
        let syscalls = syscalls::table();
        let mut hasher = DefaultHasher::new();
        (env!("THINWALL_SYSROOT_SOURCE"), crate::zig::VERSION, &syscalls).hash(&mut hasher);
        let dir = toolchain.cache.join(format!("{}-{:016x}", model.name(), hasher.finish()));
        let sysroot = Self { toolchain, zig, dir, model, other_clang };
        cache::build_once(toolchain, &sysroot.dir, "the C library", |build| {
            write_scripts(&build.dir.join("bin"))?;
            libc::build(&sysroot, build, &syscalls)
        })?;
        Ok(sysroot)
    }

    /// The C++ library, which is built if need be.
    pub(crate) fn libcxx(&self) -> Result<PathBuf> {
        let dir = self.dir.join("cxx");
        cache::build_once(self.toolchain, &dir, "the C++ library", |it| libcxx::build(self, it))?;
        Ok(dir.join(libcxx::ARCHIVE))
    }

    /// A sysroot for the Rust toolchain in the folder `rust`, which is built if need be.
    pub(crate) fn rust(&self, rust: &Path) -> Result<PathBuf> {
        let dir = self.dir.join(format!("rust-{RUST_VERSION}"));
        let what = "Rust's standard library";
        cache::build_once(self.toolchain, &dir, what, |build| rust::build(self, build, rust))?;
        Ok(dir)
    }

    /// clang for the target, with no headers.
    pub(crate) fn clang(&self) -> Command {
        let (mut clang, target) = match &self.other_clang {
            Some(clang) => (Command::new(clang.program), WALI_TARGET),
            None => (self.zig.tool("clang"), "--target=wasm32-unknown-unknown"),
        };
        clang.args([target, "--start-no-unused-arguments"]);
        clang.args(TARGET_OPTIONS.split(' ')).arg("--end-no-unused-arguments");
        clang
    }

    /// The options for the system's headers. They come after the user's.
    pub(crate) fn include_options(&self) -> Vec<OsString> {
        let zig = |path| self.zig.lib_dir.join(path);
        let cxx = [self.dir.join("include/c++"), zig("libcxx/include"), zig("libcxxabi/include")];
        let c = [
            self.dir.join("include"),
            self.dir.join("borrowed"),
            zig("libc/musl/include"),
            zig("libc/include/x86-linux-any"),
            zig("libc/include/any-linux-any"),
            self.other_clang.as_ref().map_or_else(|| zig("include"), |clang| clang.headers.clone()),
        ];
        let cxx = cxx.map(|dir| ["-stdlib++-isystem".into(), dir.into()]);
        cxx.into_iter().chain(c.map(|dir| ["-idirafter".into(), dir.into()])).flatten().collect()
    }

    /// What the scripts in `bin` need.
    pub(crate) fn environment(&self) -> [(&'static str, OsString); 2] {
        let thinwall = self.toolchain.thinwall.clone();
        [("THINWALL", thinwall.into()), (DataModel::VARIABLE, self.model.name().into())]
    }

    /// Archives all the objects in the build's [`WORK`], and removes that.
    fn archive(&self, build: &Build<'_>, archive: &Path) -> Result<()> {
        let objects = files_in(&build.dir.join(WORK), "o")?;
        // `q`, because objects from different folders can have one name.
        build.run(self.zig.tool("ar").arg("qcsD").arg(archive).args(objects))?;
        Ok(fs::remove_dir_all(build.dir.join(WORK))?)
    }
}

/// The folder of a build for what it does not keep.
const WORK: &str = "work";

const WALI_TARGET: &str = "--target=wasm32-unknown-linux-muslwali";

fn find_wali_clang() -> Result<Clang> {
    let if_suitable = |program| {
        let ask =
            |options: &[&str]| process::ask(Command::new(program).arg(WALI_TARGET).args(options));
        ask(&["-dM", "-E", "-"]).filter(|macros| macros.contains("#define __SIZEOF_LONG__ 8"))?;
        let headers = Path::new(ask(&["-print-resource-dir"])?.trim_end()).join("include");
        Some(Clang { program, headers })
    };
    ["clang-22", "clang"].into_iter().find_map(if_suitable).context(
        "Rust needs clang 22 or later, for a C library whose `long` has 8 bytes. Install it, as \
         with `apt install clang-22`",
    )
}

fn write_scripts(bin: &Path) -> io::Result<()> {
    // clang would run Binaryen's, which does not know the `#!` line. With `--no-wasm-opt`, clang 19
    // does not link at all.
    write_script(&bin.join("wasm-opt"), "")?;
    let tools = ["cc", "c++", "ar", "ranlib", "ld"].map(|tool| (tool, tool));
    tools.into_iter().chain([("wasm-ld", "ld")]).try_for_each(|(name, tool)| {
        write_script(&bin.join(name), &format!(r#"exec "${{THINWALL:-thinwall}}" {tool} "$@""#))
    })
}

fn write_script(path: &Path, lines: &str) -> io::Result<()> {
    write(path, &format!("#!/bin/sh\n{lines}\n"))?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// Writes the port's files whose names start with `prefix` below `dir`.
fn unpack(prefix: &str, dir: &Path) -> io::Result<()> {
    let mut files = PORT.iter().filter(|(name, _)| name.starts_with(prefix));
    files.try_for_each(|(name, text)| write(&dir.join(name), text))
}

/// Writes a file, and makes its folder if need be.
fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text))
}

/// The files with this extension in a folder and below it, in order.
fn files_in(dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter();
    let mut paths = entries.map(|entry| Ok(entry?.into_path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == extension));
    Ok(paths)
}
