//! Fingerprints the passes, so that any change to them invalidates compiled code.
//!
//! Every crate of the host depends on this one, so it also stops a build for a system that is not supported.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs, io};

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let mut entries =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| hash_tree(entry, hasher))
}

fn main() -> io::Result<()> {
    let target = env::var("TARGET").unwrap_or_default();
    if !matches!(
        target.split('-').collect::<Vec<_>>()[..],
        ["x86_64" | "aarch64" | "riscv64gc" | "riscv64a23", _, "linux", "gnu"]
    ) {
        println!(
            "cargo::error=Thinwall runs only on Linux with glibc, on x86-64, aarch64 or riscv64, and not on {target}"
        );
    }
    let mut hasher = DefaultHasher::new();
    hash_tree(Path::new("src"), &mut hasher)?;
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=THINWALL_REWRITE_SOURCE={:016x}", hasher.finish());
    Ok(())
}
