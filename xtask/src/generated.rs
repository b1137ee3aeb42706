//! Files that are generated and also committed.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail};

/// Whether to rewrite a generated file or only to compare it.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Mode {
    /// Write nothing, and fail if a file is out of date
    #[arg(long)]
    pub(crate) check: bool,
}

impl Mode {
    /// Makes sure that `path` holds `contents`, which `cargo xtask <task>` generates.
    pub(crate) fn apply(self, path: &Path, contents: &[u8], task: &str) -> Result<()> {
        let name = path.display();
        let problem = match fs::read(path) {
            // Rewriting it would make Cargo rebuild whatever includes the file.
            Ok(old) if old == contents => {
                println!("{name} is up to date");
                return Ok(());
            }
            Ok(_) => "does not match its source",
            Err(error) if error.kind() == ErrorKind::NotFound => "is missing",
            Err(error) => return Err(error).with_context(|| format!("cannot read {name}")),
        };
        if self.check {
            bail!("{name} {problem}: run `cargo xtask {task}` and commit the result");
        }
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(path, contents))
            .with_context(|| format!("cannot write {name}"))?;
        println!("wrote {name} ({} bytes)", contents.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_names_the_stale_file_and_the_remedy_and_writes_nothing() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("guest.wasm");
        let check = |contents| Mode { check: true }.apply(&path, contents, "guests");

        assert!(check(b"old").is_err() && !path.exists());
        Mode { check: false }.apply(&path, b"old", "guests")?;
        check(b"old")?;

        let message = check(b"new").unwrap_err().to_string();
        assert!(message.contains("guest.wasm") && message.contains("`cargo xtask guests`"));
        assert_eq!(fs::read(&path)?, b"old");
        Ok(())
    }
}
