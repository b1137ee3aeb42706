//! A folder in which to run the command.
#![allow(dead_code, reason = "each test program uses a part")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, os};

use tempfile::TempDir;

pub(crate) const THINWALL: &str = env!("CARGO_BIN_EXE_thinwall");

/// Holds the examples' guests and layer, `data/greeting.txt`, `data/logs`, and the cache.
pub(crate) struct Folder(pub(crate) TempDir);

pub(crate) struct Run {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Folder {
    pub(crate) fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
        for name in
            ["guests/tools.wasm", "guests/greet.wat", "guests/chatter.wat", "layer/loud.wasm"]
        {
            let link = folder.0.path().join(Path::new(name).file_name().unwrap());
            os::unix::fs::symlink(examples.join(name), link).unwrap();
        }
        fs::create_dir_all(folder.0.path().join("data/logs")).unwrap();
        folder.write("data/greeting.txt", "hello\n");
        folder
    }

    pub(crate) fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn list(&self, name: &str) -> Vec<String> {
        let names = fs::read_dir(self.at(name)).unwrap().map(|it| it.unwrap().file_name());
        let mut names = Vec::from_iter(names.map(|it| it.into_string().unwrap()));
        names.sort();
        names
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.at(name), contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.at(name)).unwrap()
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut words =
            line.split(' ').map(|word| if word == "thinwall" { THINWALL } else { word });
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.0).env("XDG_CACHE_HOME", self.0.path());
        command
    }

    /// Runs a command that has to end with the status 125, and say `cause`.
    #[track_caller]
    pub(crate) fn fail(&self, line: &str, cause: &str) {
        let Run { code, stderr, .. } = self.run(line);
        assert!(code == Some(125) && stderr.contains(cause), "{line}: {code:?} {stderr}");
    }

    pub(crate) fn run(&self, line: &str) -> Run {
        let output = self.command(line).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Run { code: output.status.code(), stdout, stderr }
    }
}
