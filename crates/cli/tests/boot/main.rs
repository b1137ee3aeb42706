//! `thinwall boot`, always under emulation. Where it can be, it is compared with `thinwall run`.

mod command;
mod files;
mod manual;
mod memory;
mod network;
mod packets;
mod puppet;
mod standalone;
mod traps;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;
use thinwall_tests::{EMULATOR_LACKS, can_run, has_program};

const QEMU: &str = "qemu-system-x86_64";
const RUN: &str = "run";
const BOOT: &str = "boot --accel tcg";

/// How long a test waits for what should happen at once.
const PATIENCE: Duration = Duration::from_secs(120);

/// The guests of other tests, which every folder has.
const GUESTS: [&str; 6] = [
    "examples/guests/tools.wasm",
    "examples/server/server.wasm",
    "tests/guests/hello.wat",
    "tests/steps/steps.wasm",
    "tests/threaded/threaded.wasm",
    "tests/wasip2/scenarios.wasm",
];

const PAGE: &str = "<h1>Hello</h1>\n";

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Has [`GUESTS`], and `site.tar` with [`PAGE`] and the directory `sub`.
struct Folder(TempDir);

impl Folder {
    /// `None` if QEMU is missing.
    fn new() -> Option<Self> {
        if EMULATOR_LACKS.iter().any(|it| it == QEMU) {
            return None;
        }
        let folder = can_run(has_program(QEMU), QEMU).then(|| Self(TempDir::new().unwrap()))?;
        for guest in GUESTS.map(Path::new) {
            fs::copy(repository().join(guest), folder.0.path().join(guest.file_name()?)).unwrap();
        }
        folder.shell(&format!(
            "mkdir -p site/sub && printf '{PAGE}' > site/index.html && tar -cf site.tar -C site ."
        ));
        Some(folder)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(&self.0).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// A script in which `$T` is the command.
    fn script(&self, script: &str) -> Command {
        let mut shell = self.program("sh");
        shell.env("T", env!("CARGO_BIN_EXE_thinwall")).args(["-ec", script]);
        shell
    }

    /// Runs one that must succeed, and returns its output.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let (code, stdout, stderr) = texts(self.script(script).output().unwrap());
        assert_eq!(code, Some(0), "{script}: {stderr}");
        stdout
    }

    fn command(&self, how: &str, line: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_thinwall"));
        command.args(how.split(' ').chain(line.split(' ')));
        command
    }

    fn spawn(&self, how: &str, line: &str) -> Running {
        Running(self.command(how, line).spawn().unwrap())
    }

    fn output(&self, how: &str, line: &str, input: &[u8]) -> Output {
        let mut child = self.command(how, line).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        })
    }

    /// The status and both outputs, which must be the same as on Linux.
    #[track_caller]
    fn same(&self, line: &str, input: &str) -> (Option<i32>, String, String) {
        let [booted, on_linux] =
            [BOOT, RUN].map(|how| texts(self.output(how, line, input.as_bytes())));
        assert_eq!(booted, on_linux, "{line}");
        booted
    }

    #[track_caller]
    fn refuses(&self, how: &str, line: &str, message: &str) {
        let (code, stdout, stderr) = texts(self.output(how, line, b""));
        assert!(
            code == Some(125) && stdout.is_empty() && stderr.contains(message),
            "{line}: {code:?} {stderr}"
        );
    }
}

fn texts(output: Output) -> (Option<i32>, String, String) {
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
    (output.status.code(), stdout, stderr)
}

/// A process that is killed when its test ends.
struct Running(Child);

impl Running {
    /// The address of a listener that was given port 0.
    fn address(&mut self) -> SocketAddr {
        let line = BufReader::new(self.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        line.strip_prefix("thinwall: listening on ").expect(&line).parse().unwrap()
    }

    /// The folder of its QEMU in procfs.
    fn qemu(&self) -> PathBuf {
        let children =
            || fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.0.id())).unwrap();
        wait_until(|| !children().is_empty());
        Path::new("/proc").join(children().trim())
    }

    fn code(&mut self) -> Option<i32> {
        wait_until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it has not happened");
        thread::sleep(Duration::from_millis(10));
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Asks the example server for its page, as the last request of this connection.
#[track_caller]
fn get_page(mut stream: TcpStream) {
    let mut response = String::new();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 200 OK") && response.ends_with(PAGE), "{response}");
}

/// The response to a request, if it comes soon. A QEMU of the test's own accepts before its machine is
/// up, and then waits for seconds to try again.
fn try_to_get(address: SocketAddr) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| std::io::read_to_string(stream)).ok()
}

/// A command with these fields besides a memory, whose `_start` has this body.
fn module(fields: &str, body: &str) -> String {
    format!(
        r#"(module
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 4)
        (func $print (param $fd i32) (param $at i32) (param $len i32) (result i32)
            (i32.store (i32.const 0) (local.get $at))
            (i32.store (i32.const 4) (local.get $len))
            (call $write (local.get $fd) (i32.const 0) (i32.const 1) (i32.const 8)))
        (func $input (param $at i32) (param $len i32) (result i32)
            (i32.store (i32.const 0) (local.get $at))
            (i32.store (i32.const 4) (local.get $len))
            (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
            (i32.load (i32.const 8)))
        {fields}
        (func $main (export "_start") (local $n i32) {body}))"#
    )
}

/// Numbers that are the same in every run.
struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        usize::try_from(self.0 >> 33).unwrap() % end
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.below(256).try_into().unwrap()).collect()
    }
}
