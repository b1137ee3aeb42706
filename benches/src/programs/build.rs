//! Compiling and linking a program with clang.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Native, Program};

const DRIVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs");
const INSTALL: &str = "apt-get install clang lld wasi-libc libclang-rt-dev-wasm32";

struct Target {
    name: &'static str,
    compile: &'static [&'static str],
    link: &'static [&'static str],
}

const WASI: Target = Target {
    name: "wasi",
    compile: &[
        "--target=wasm32-wasi",
        // Recent versions of clang have these three features by default.
        "-mbulk-memory",
        "-mnontrapping-fptoint",
        "-msign-ext",
        // With bulk memory, clang 14 would make `errno` thread-local, which it is not in wasi-libc.
        "-D_Thread_local=",
    ],
    link: &["--target=wasm32-wasi", "-Wl,--stack-first,-z,stack-size=1048576,--strip-debug"],
};

const NATIVE: Target = Target {
    name: "native",
    compile: &["-fPIC", "-fvisibility=hidden"],
    link: &["-shared", "-lm"],
};

/// A program whose library is compiled for both targets, and can be linked in three ways.
///
/// A reactor or a native build has a `layout`. Each number puts the same code at other offsets,
/// which can change its speed by some percent.
pub struct Build {
    program: &'static Program,
    sources: PathBuf,
    folder: PathBuf,
    /// Keeps other processes out of `folder`.
    _lock: File,
}

impl Build {
    /// Compiles the library, unless an earlier run has. That takes up to two minutes.
    ///
    /// Waits while there is another `Build` of the same program.
    pub fn new(program: &'static Program) -> Result<Self> {
        let (package, target) = locate(program.package)?;
        let folder = target.join("bench-programs").join(program.name);
        fs::create_dir_all(&folder)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        let build = Self { program, sources: package.join(program.root), folder, _lock: lock };

        let version = build
            .check_tools()
            .with_context(|| format!("clang cannot build for WASI; on Debian, run `{INSTALL}`"))?;
        thread::scope(|scope| {
            let wasi = scope.spawn(|| build.compile_library(&WASI, &version));
            build.compile_library(&NATIVE, &version).and(wasi.join().unwrap())
        })?;
        Ok(build)
    }

    /// Links a WASI command, which reads the load from standard input and prints the answer.
    pub fn command(&self) -> Result<PathBuf> {
        let output = self.folder.join(format!("{}.wasm", self.program.name));
        self.link(&WASI, "command.c", 0, &[], &output)?;
        Ok(output)
    }

    /// Links a WASI reactor. Write the load to the address that `reserve(len: i32) -> i32` returns.
    /// Each call of `run() -> i64` then runs it, and returns the answer.
    pub fn reactor(&self, layout: usize) -> Result<PathBuf> {
        let output = self.folder.join(format!("reactor-{layout}.wasm"));
        self.link(&WASI, "library.c", layout, &["-mexec-model=reactor"], &output)?;
        Ok(output)
    }

    /// Links the native build, and gives it the load.
    pub fn native(&self, layout: usize) -> Result<Native> {
        // Under a name of its own, the library shares no state with one that is already loaded.
        let output = tempfile::NamedTempFile::new_in(&self.folder)?.into_temp_path();
        self.link(&NATIVE, "library.c", layout, &[], &output)?;
        Native::open(&output, &(self.program.load)())
    }

    /// Links an empty program for WASI, and returns clang's version.
    fn check_tools(&self) -> Result<String> {
        let probe = self.folder.join("probe.c");
        fs::write(&probe, "#include <stdio.h>\nint main(void) {}\n")?;
        read(Command::new("clang").args(WASI.link).arg(&probe).args(["-o", "/dev/null"]))?;
        read(Command::new("clang").arg("--version"))
    }

    /// A command that compiles the files that are added to it into objects in `folder`.
    fn compiler(&self, target: &Target, folder: &Path) -> Command {
        let mut clang = Command::new("clang");
        clang.current_dir(folder).args(["-c", "-O2"]).args(target.compile);
        clang.args(self.program.defines.iter().map(|define| format!("-D{define}")));
        clang.arg(format!("-I{DRIVERS}/include")).arg("-I").arg(&self.sources);
        clang
    }

    fn compile_library(&self, target: &Target, clang_version: &str) -> Result<()> {
        let objects = self.folder.join(target.name);
        let mut clang = self.compiler(target, &objects);
        for folder in self.program.folders {
            let mut sources = files(&self.sources.join(folder), "c")?;
            sources.retain(|path| !self.program.omitted.iter().any(|name| path.ends_with(name)));
            clang.args(sources);
        }

        // A crate's files never change, and their paths have its version.
        let mut inputs = format!("{clang_version}{clang:?}\n");
        for header in files(&Path::new(DRIVERS).join("include"), "h")? {
            inputs += &fs::read_to_string(header)?;
        }
        let stamp = objects.join("inputs");
        if fs::read_to_string(&stamp).is_ok_and(|earlier| earlier == inputs) {
            return Ok(());
        }
        eprintln!("Compiling {} ({})", self.program.name, target.name);
        if objects.exists() {
            fs::remove_dir_all(&objects)?;
        }
        fs::create_dir(&objects)?;
        read(&mut clang)?;
        Ok(fs::write(stamp, inputs)?)
    }

    /// Links `entry`, the driver and the library, in that order.
    fn link(
        &self,
        target: &Target,
        entry: &str,
        layout: usize,
        flags: &[&str],
        output: &Path,
    ) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let sources = [entry, &format!("{}.c", self.program.name)].map(PathBuf::from);
        let mut compiler = self.compiler(target, scratch.path());
        // A store takes about 8 bytes, and functions are aligned to 16 or 32.
        compiler.arg(format!("-DPADDING={}", layout * 4));
        read(compiler.args(sources.iter().map(|name| Path::new(DRIVERS).join(name))))?;

        // With `-O2` here, clang would run wasm-opt wherever that is installed.
        let mut linker = Command::new("clang");
        linker.current_dir(&scratch).args(sources.map(|name| name.with_extension("o")));
        linker.args(files(&self.folder.join(target.name), "o")?);
        read(linker.args(target.link).args(flags).arg("-o").arg(output)).map(drop)
    }
}

/// The folder of a crate, which Cargo downloads if need be, and the workspace's `target`.
fn locate(package: &str) -> Result<(PathBuf, PathBuf)> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(DRIVERS);
    cargo.args(["metadata", "--format-version=1", "--filter-platform=wasm32-wasip1"]);
    let metadata: Value = serde_json::from_str(&read(&mut cargo)?)?;
    let paths = || {
        let found = metadata["packages"].as_array()?.iter().find(|it| it["name"] == package)?;
        let folder = Path::new(found["manifest_path"].as_str()?).parent()?;
        Some((folder.into(), metadata["target_directory"].as_str()?.into()))
    };
    paths().with_context(|| format!("`cargo metadata` does not list {package}"))
}

/// The files in `folder` that have this extension, sorted.
fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

/// Runs a command that must succeed, and returns its standard output.
fn read(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {name}"))?;
    ensure!(output.status.success(), "{name} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
