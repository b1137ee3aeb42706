//! Embeds the files of `port`, and fingerprints them and the recipes that build a sysroot from them.

use std::error::Error;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs};

use walkdir::WalkDir;

fn main() -> Result<(), Box<dyn Error>> {
    let (mut hasher, mut files) = (DefaultHasher::new(), String::new());
    for folder in ["port", "src/sysroot"] {
        println!("cargo::rerun-if-changed={folder}");
        for entry in WalkDir::new(folder).sort_by_file_name() {
            let path = entry?.into_path();
            if path.is_file() {
                (&path, fs::read(&path)?).hash(&mut hasher);
                if let Ok(name) = path.strip_prefix("port") {
                    writeln!(files, "({name:?}, include_str!({:?})),", path.canonicalize()?)?;
                }
            }
        }
    }
    println!("cargo::rustc-env=THINWALL_SYSROOT_SOURCE={:016x}", hasher.finish());
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("port.rs"), format!("&[{files}]"))?)
}
