//! What the integration tests share.

mod functions;
mod overload;
mod puppet;
mod scratch;
mod seccomp;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/wasi.md")]
mod wasi_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/plugins.md")]
mod plugins_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/components.md")]
mod components_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/limits.md")]
mod limits_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/loading.md")]
mod loading_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/layers.md")]
mod layers_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/mounts.md")]
mod mounts_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/functions.md")]
mod functions_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/backends.md")]
mod backends_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/snapshots.md")]
mod snapshots_manual {}

use std::env;
use std::io::{self, Write};
use std::process;
use std::sync::{Arc, LazyLock, Mutex};

pub use functions::{MATMUL, pure_function};
pub use overload::{Figures, Role, limit_descriptors, overload};
use proptest::test_runner::{Config, RngSeed};
pub use puppet::{Puppet, Stage};
pub use scratch::unprivileged;
pub use seccomp::{forbid_syscall, landlock_level, mock_landlock_level};
use thinwall::memory::Memories;
use thinwall::{Bounds, Command, Isolation, Runtime};

/// The guest of the examples: `hello [NAME]` and `cat [FILE]...`.
pub const TOOLS: &[u8] = include_bytes!("../../examples/guests/tools.wasm");

/// A Linux guest whose children try to outlive it.
pub const FAMILY: &str = include_str!("../guests/family.wat");

/// A Linux guest that executes `/bin/sh -c script`.
pub fn shell(script: &str) -> String {
    format!(
        r#"(module (import "wali" "SYS_execve" (func $execve (param i32 i32 i32) (result i32)))
        (import "wali" "SYS_exit" (func $exit (param i32))) (memory (export "memory") 1)
        (data (i32.const 48) "\40\00\00\00\48\00\00\00\4b\00\00\00")
        (data (i32.const 64) "/bin/sh\00-c\00{script}")
        (func (export "_start") (call $exit (call $execve (i32.const 64) (i32.const 48) (i32.const 0)))))"#
    )
}

/// A command for a module, with the Linux interface granted.
pub fn command(module: impl AsRef<[u8]>) -> Command {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let mut command = RUNTIME.load_bytes(module).unwrap().command();
    command.linux(Isolation::Thread);
    command
}

/// The settings of a property test that does the same on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}

/// What an emulator gets wrong, as `cargo xtask cross` names it: scenarios of the oracle, the starts
/// of their single lines, and checks within other tests.
pub static EMULATOR_LACKS: LazyLock<Vec<String>> = LazyLock::new(|| {
    env::var("THINWALL_EMULATOR_LACKS").unwrap_or_default().lines().map(String::from).collect()
});

/// Passes on whether a test has `what` it needs. If not, says so, and fails under `CI=true`.
pub fn can_run(has: bool, what: &str) -> bool {
    if !has {
        assert!(env::var_os("CI").is_none_or(|ci| ci != "true"), "this test needs {what}");
        // The harness hides what `eprintln!` says in a test that passes.
        io::stderr().write_all(format!("SKIPPED: a test needs {what}\n").as_bytes()).unwrap();
    }
    has
}

/// The strategies that this machine offers, as [`can_run`] tells it.
pub fn strategies() -> &'static [Bounds] {
    static OFFERED: LazyLock<Vec<Bounds>> = LazyLock::new(|| {
        let has_uffd = can_run(
            Memories::builder()
                .bounds(Bounds::Uffd)
                .configure(&mut thinwall::wasmtime::Config::new())
                .is_ok(),
            "a userfaultfd",
        );
        Bounds::ALL.iter().copied().filter(|bounds| has_uffd || *bounds != Bounds::Uffd).collect()
    });
    &OFFERED
}

/// Whether a program is installed, as [`can_run`] tells it.
pub fn has_program(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    can_run(env::split_paths(&path).any(|folder| folder.join(name).is_file()), name)
}

/// Runs the calling test again, alone in a new process.
///
/// Returns how that ended, or `None` in that process.
pub fn rerun_alone() -> Option<process::Output> {
    const MARK: &str = "THINWALL_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        rustix::process::setsid().unwrap();
        // In its own session, a test that hangs would outlive whatever ends the harness.
        std::thread::spawn(|| {
            let minutes = if env::var_os("THINWALL_SOAK_RUNS").is_some() { 30 } else { 4 };
            std::thread::sleep(std::time::Duration::from_mins(minutes));
            process::exit(124);
        });
        return None;
    }
    let test = std::thread::current().name().expect("the harness names its threads").to_owned();
    let mut rerun = process::Command::new(env::current_exe().unwrap());
    Some(rerun.args([&test, "--exact", "--nocapture"]).env(MARK, "1").output().unwrap())
}

/// Runs the body of a test in a process and a session of its own.
pub fn alone(body: impl FnOnce()) {
    let Some(output) = rerun_alone() else { return body() };
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(stdout.contains("1 passed"), "{}\n{stdout}{stderr}", output.status);
}

/// A writer whose clones share what was written.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Vec<u8>>>);

impl Recorder {
    /// Everything written so far, which must be UTF-8.
    pub fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }
}

impl Write for Recorder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
