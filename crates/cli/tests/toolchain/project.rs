//! A folder in which to build programs.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use tempfile::TempDir;
use thinwall_tests::can_run;

pub(crate) const THINWALL: &str = env!("CARGO_BIN_EXE_thinwall");

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A folder with a copy of some files, in which scripts run with `thinwall` on the PATH.
pub(crate) struct Project(pub(crate) TempDir);

impl Project {
    /// Returns `None` without Zig.
    pub(crate) fn new(files: &str) -> Option<Self> {
        let project = Self(tempfile::tempdir().unwrap());
        project.run(&format!("cp -r '{}/.' .", repository(files).display()));
        let has_zig = project.script("thinwall ar --version").output().unwrap().status.success();
        can_run(has_zig, "Zig: run `thinwall cc` to see how to install it").then_some(project)
    }

    pub(crate) fn script(&self, script: &str) -> Command {
        let bin = Path::new(THINWALL).parent().unwrap().display();
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.0).stdin(Stdio::null()).process_group(0);
        shell.env("PATH", format!("{bin}:{}", env::var("PATH").unwrap()));
        // The tests share a sysroot, and the builds of Rust their dependencies.
        shell.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        shell.env("CARGO_BUILD_BUILD_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/rust"));
        shell.env_remove("CARGO_TARGET_DIR");
        shell
    }

    pub(crate) fn run(&self, script: &str) -> String {
        let Output { status, stdout, stderr } = self.script(script).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(status.success(), "{script}\n{stdout}\n{stderr}");
        stdout
    }

    /// Returns the message.
    pub(crate) fn fail(&self, script: &str) -> String {
        let output = self.script(script).output().unwrap();
        assert!(!output.status.success(), "{script}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Runs the two builds of a program, which have to print the same and end with this status.
    pub(crate) fn compare(&self, native: &str, guest: &str, status: i32) {
        let [native, guest] = [native, guest].map(|program| {
            self.run(&format!(
                "rm -rf run; mkdir run; cp {program} run/program; cd run; status=0
                TEXT='two\nlines' ./program -- --help 'a b' '' || status=$?; test $status = {status}"
            ))
        });
        assert!(native.lines().count() > 3);
        assert_eq!(guest, native);
    }

    /// Runs the commands under these headings of the manual. Each `# prints TEXT` has to come true.
    pub(crate) fn follow_manual(&self, headings: &[&str]) {
        let manual = fs::read_to_string(repository("docs/guests.md")).unwrap();
        for heading in headings {
            let section =
                manual.split("\n#").find(|it| it.lines().next().unwrap().ends_with(heading));
            let blocks = section.unwrap().split("```sh\n").skip(1);
            let script: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
            let printed = self.run(&script);
            let expected =
                Vec::from_iter(script.lines().filter_map(|it| it.split_once("# prints ")));
            assert!(!expected.is_empty(), "{heading}");
            for (command, text) in expected {
                assert!(printed.contains(text), "{command}\n{printed}");
            }
        }
    }
}
