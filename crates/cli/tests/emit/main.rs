//! `thinwall compile --emit`: object files and packages, used without Thinwall.

#[path = "../folder/mod.rs"]
mod folder;
mod lints;
mod manual;
mod objects;
mod packages;

use std::fs;
use std::path::Path;

use crate::folder::Folder;

/// Text that would be code, or be refused, if it reached Rust, TOML or an assembler as it is.
const HOSTILE: &[&str] = &[
    "\"; compile_error!(\"quote\"); \"",
    "\ncompile_error!(\"newline\");\n",
    "\r```\rcompile_error!(\"doctest\");",
    "*/ compile_error!(\"comment\"); /*",
    "\"# compile_error!(\"raw\"); r#\"",
    "\"\n[dependencies]\nmissing = \"1",
    "{0}{}\\",
    "\u{202e}\u{2066}bidi",
    "\0\u{1}é",
];

/// A string of the text format.
fn quoted(bytes: impl AsRef<[u8]>) -> String {
    format!("\"{}\"", String::from_iter(bytes.as_ref().iter().map(|it| format!("\\{it:02x}"))))
}

/// The hostile texts, and every byte.
fn hostile_data() -> Vec<u8> {
    HOSTILE.concat().bytes().chain(0..=255).collect()
}

impl Folder {
    /// A folder that also has the files of `programs`.
    fn with_programs() -> Self {
        let folder = Self::new();
        let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/emit/programs");
        for file in fs::read_dir(programs).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), folder.0.path().join(file.file_name())).unwrap();
        }
        folder
    }

    fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    /// Returns the output of a command that has to succeed without a warning.
    #[track_caller]
    fn succeed(&self, line: &str) -> String {
        let run = self.run(line);
        assert!(run.code == Some(0) && run.stderr.is_empty(), "{line}\n{}", run.stderr);
        run.stdout
    }
}
