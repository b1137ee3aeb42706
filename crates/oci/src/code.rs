//! A module's native code, which is compiled once for each node.
//!
//! No container sees the cache. Its entries are named by the module, so even a module that took the
//! compiler over would get its code only into containers that run that same module.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use thinwall_abi::{MAX_SHEBANG, skip_shebang};
use thinwall_os::cache::Entry;
use thinwall_os::sealed_memfd;

const CACHE: &str = "/var/cache/thinwall";

/// The command by which this program runs [`fill`].
pub(crate) const FILL: &str = "fill-cache";

/// More than the compiler takes, which then says so.
const MOST_TO_READ: u64 = 257 << 20;

/// Reads a program if it is a module or a component.
pub(crate) fn read_module(path: &Path, mut file: impl Read) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    file.by_ref().take(MAX_SHEBANG as u64 + 4).read_to_end(&mut bytes)?;
    if skip_shebang(&bytes).starts_with(b"\0asm") {
        file.take(MOST_TO_READ).read_to_end(&mut bytes)?;
        return Ok(Some(bytes));
    }
    // The message quotes nothing, since the container's user may not be allowed to read the file.
    let is_native = bytes.starts_with(b"\x7fELF") || bytes.starts_with(b"#!");
    ensure!(
        is_native || path.extension().is_none_or(|it| it != "wasm" && it != "wat"),
        "{} is not WebAssembly in binary; `thinwall inspect` says what it is",
        path.display()
    );
    Ok(None)
}

/// The command `thinwall`, which is installed beside this program.
pub(crate) fn thinwall() -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name("thinwall");
    ensure!(path.is_file(), "{} is missing; install it beside thinwall-oci", path.display());
    Ok(path)
}

fn entry(module: &[u8], bounds: &str) -> Result<Entry> {
    let directory = env::var_os("THINWALL_OCI_CACHE").map_or(CACHE.into(), PathBuf::from);
    let compiler = fs::metadata(thinwall()?)?;
    let compiler = (compiler.len(), compiler.mtime(), compiler.mtime_nsec());
    Entry::open(&directory, (compiler, processor()?, bounds, module))
        .with_context(|| format!("cannot use the node's cache {}", directory.display()))
}

/// Returns a sealed file with a module's code. `path` names the module in messages.
pub(crate) fn of(module: &[u8], bounds: &str, path: &str) -> Result<File> {
    let code = match entry(module, bounds)?.read() {
        Some(code) => code,
        None => output(Command::new(env::current_exe()?).args([FILL, bounds, path]), module)?,
    };
    Ok(sealed_memfd("thinwall-code", &code)?)
}

/// Puts the code of the module on standard input into the cache, and writes it to standard output.
///
/// This is a process of its own, because containerd kills a runtime that takes longer than kubelet
/// waits. The compiling then goes on, and the next attempt finds its result.
pub(crate) fn fill(bounds: &str, path: &str) -> Result<()> {
    let mut module = Vec::new();
    io::stdin().read_to_end(&mut module)?;
    let entry = entry(&module, bounds)?;
    // Replicas start together.
    let _lock = entry.lock();
    let compile = || {
        let mut compiler = Command::new(thinwall()?);
        compiler.env_clear().args(["container-compile", "--", bounds, path]);
        // A cache that cannot be written costs only time.
        output(&mut compiler, &module).inspect(|code| _ = entry.store(code))
    };
    Ok(io::stdout().write_all(&entry.read().map_or_else(compile, Ok)?)?)
}

/// The instructions that this machine has. A node's disk can move to another.
fn processor() -> Result<Option<String>> {
    let lines = BufReader::new(File::open("/proc/cpuinfo")?).lines();
    let is_list =
        |line: &String| ["flags", "Features", "isa"].iter().any(|it| line.starts_with(it));
    Ok(lines.map_while(Result::ok).find(is_list))
}

/// Runs a step of compiling. Its message becomes the error.
fn output(step: &mut Command, module: &[u8]) -> Result<Vec<u8>> {
    let output = step.stdin(sealed_memfd("thinwall-module", module)?).output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    match message.trim().strip_prefix("thinwall: ") {
        _ if output.status.success() => Ok(output.stdout),
        Some(message) => bail!("{message}"),
        None => bail!(
            "the compiler has ended ({}), perhaps for lack of memory or time: {message}",
            output.status
        ),
    }
}
