//! A module's native code, which is compiled once for each node.
//!
//! No container sees the cache. Its entries are named by the module, so even a module that took the
//! compiler over would get its code only into containers that run that same module.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use thinwall_abi::{MAX_SHEBANG, skip_shebang};
use thinwall_os::cache::Entry;
use thinwall_os::sealed_memfd;

const CACHE: &str = "/var/cache/thinwall";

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

/// Returns a sealed file with the code that `thinwall` makes of a module.
pub(crate) fn of(
    thinwall: &Path,
    path: &Path,
    module: &[u8],
    bounds: Option<String>,
) -> Result<File> {
    let directory = env::var_os("THINWALL_OCI_CACHE").map_or(CACHE.into(), PathBuf::from);
    let compiler = fs::metadata(thinwall)?;
    let compiler = (compiler.len(), compiler.mtime(), compiler.mtime_nsec());
    let entry = Entry::open(&directory, (compiler, processor()?, &bounds, module));
    let entry =
        entry.with_context(|| format!("cannot use the node's cache {}", directory.display()))?;
    let code = match entry.read() {
        Some(code) => code,
        None => {
            // Replicas start together.
            let _lock = entry.lock();
            entry.read().map_or_else(
                || {
                    // A cache that cannot be written costs only time.
                    compile(thinwall, path, module, bounds).inspect(|code| _ = entry.store(code))
                },
                Ok,
            )?
        }
    };
    Ok(sealed_memfd("thinwall-code", &code)?)
}

/// The instructions that this machine has. A node's disk can move to another.
fn processor() -> Result<Option<String>> {
    let lines = BufReader::new(File::open("/proc/cpuinfo")?).lines();
    let is_list =
        |line: &String| ["flags", "Features", "isa"].iter().any(|it| line.starts_with(it));
    Ok(lines.map_while(Result::ok).find(is_list))
}

fn compile(thinwall: &Path, path: &Path, module: &[u8], bounds: Option<String>) -> Result<Vec<u8>> {
    let mut compiler = Command::new(thinwall);
    compiler.env_clear().current_dir("/").arg("container-compile").args(bounds).arg("--").arg(path);
    let output = compiler.stdin(sealed_memfd("thinwall-module", module)?).output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        match message.trim().strip_prefix("thinwall: ") {
            Some(message) => message.into(),
            None =>
                format!("compiling {} has failed ({}) {message}", path.display(), output.status),
        }
    );
    Ok(output.stdout)
}
