//! A Linux guest that makes the syscalls that a test sends it, wherever it runs.
//!
//! It gets requests by `recvfrom` and answers by `sendto`, which tests of files leave alone.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::time::Duration;

use thinwall::{Child, Command, Errno, Isolation, Output, Program, Syscall};

use crate::guest::RUNTIME;

/// The guest's number for its end of the line.
const LINE: u16 = 99;

/// The requests that are not syscalls.
const LOAD: i64 = -1;
const STORE: i64 = -2;
const FORK: i64 = -3;
const THREAD: i64 = -4;
const RETURN: i64 = -5;

pub(crate) fn module() -> String {
    let (mut imports, mut functions) = (String::new(), String::new());
    let supported =
        Syscall::ALL.iter().filter(|it| it.is_supported() && **it != Syscall::rt_sigaction);
    for &syscall in supported {
        let wide = syscall.kinds().iter().map(|kind| kind.is_wide());
        let types: Vec<_> = wide.map(|wide| if wide { "i64" } else { "i32" }).collect();
        let loads = (1..).zip(&types).map(|(n, ty)| format!("({ty}.load (i32.const {}))", 8 * n));
        let (params, loads) = (types.join(" "), loads.collect::<String>());
        let import = format!("(func ${syscall} (param {params}) (result i64))");
        writeln!(imports, r#"(import "wali" "SYS_{syscall}" {import})"#).unwrap();
        writeln!(functions, "(func $do_{syscall} (result i64) (call ${syscall} {loads}))").unwrap();
        writeln!(functions, "(elem (i32.const {}) $do_{syscall})", syscall as usize).unwrap();
    }
    format!(
        r#"(module {imports}
        (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
        (memory (export "memory") 16 16384 shared)
        (table 1001 funcref) (elem (i32.const 1000) $thread) {functions}
        (func $get (param i32 i32) (result i64)
            (call $recvfrom (i32.const {LINE}) (local.get 0) (local.get 1) (i32.const 256) (i32.const 0) (i32.const 0)))
        (func $put (param i32 i32) (result i64)
            (call $sendto (i32.const {LINE}) (local.get 0) (local.get 1) (i32.const 0) (i32.const 0) (i32.const 0)))
        (func $reply (param i64) (i64.store (i32.const 0) (local.get 0)) (drop (call $put (i32.const 0) (i32.const 8))))
        (func $is (param i32) (result i32) (i32.eq (i32.load (i32.const 0)) (local.get 0)))
        (func $thread (param i32 i32) (call $reply (i64.const 0)) (call $serve)
            (i32.atomic.store (i32.const 56) (i32.const 1))
            (drop (memory.atomic.notify (i32.const 56) (i32.const 1))))
        (func $act (result i64)
            (if (call $is (i32.const {LOAD})) (then (return (call $put (i32.load (i32.const 8)) (i32.load (i32.const 16))))))
            (if (call $is (i32.const {STORE})) (then (return (call $get (i32.load (i32.const 8)) (i32.load (i32.const 16))))))
            (if (call $is (i32.const {FORK})) (then
                (if (i64.eqz (call $fork)) (then (return (i64.const 0))))
                (drop (call $wait4 (i32.const -1) (i32.const 8) (i32.const 0) (i32.const 0)))
                (return (i64.load32_u (i32.const 8)))))
            (if (call $is (i32.const {THREAD})) (then
                (i32.atomic.store (i32.const 56) (i32.const 0))
                (drop (call $spawn (i32.const 1000) (i32.const 0)))
                (drop (memory.atomic.wait32 (i32.const 56) (i32.const 0) (i64.const -1)))
                (return (i64.const 0))))
            (call_indirect (result i64) (i32.load (i32.const 0))))
        (func $serve (export "_start") (loop
            (br_if 1 (i64.ne (call $get (i32.const 0) (i32.const 56)) (i64.const 56)))
            (br_if 1 (call $is (i32.const {RETURN})))
            (call $reply (call $act))
            (br 0))))"#
    )
}

pub(crate) fn command(isolation: Isolation) -> Command {
    static PROGRAM: LazyLock<Program> = LazyLock::new(|| RUNTIME.load_bytes(module()).unwrap());
    let mut command = PROGRAM.command();
    command.linux(isolation).timeout(Duration::from_secs(120));
    command
}

pub(crate) struct Remote {
    line: UnixStream,
    child: Child,
    next_free: i64,
    is_dying: bool,
}

/// A number, or a string or bytes that stand for a pointer to them.
pub(crate) trait Arg {
    fn place(&self, guest: &mut Remote) -> i64;
}

impl Arg for i64 {
    fn place(&self, _: &mut Remote) -> i64 {
        *self
    }
}

impl Arg for i32 {
    fn place(&self, _: &mut Remote) -> i64 {
        (*self).into()
    }
}

impl Arg for &[u8] {
    fn place(&self, guest: &mut Remote) -> i64 {
        guest.put(self)
    }
}

macro_rules! strings {
    ($($ty:ty),*) => {$(
        impl Arg for $ty {
            fn place(&self, guest: &mut Remote) -> i64 {
                guest.put(&[AsRef::<OsStr>::as_ref(self).as_encoded_bytes(), b"\0"].concat())
            }
        }
    )*};
}

strings!(&str, String, std::path::PathBuf, &std::path::Path);

impl Remote {
    pub(crate) fn try_start(command: &Command) -> Result<Self, thinwall::Error> {
        let (line, theirs) = UnixStream::pair().unwrap();
        let child = command.clone().fd(LINE, OwnedFd::from(theirs)).spawn()?;
        Ok(Self { line, child, next_free: 64, is_dying: false })
    }

    pub(crate) fn start(command: &Command) -> Self {
        Self::try_start(command).unwrap()
    }

    fn send(&mut self, request: i64, args: &[i64]) {
        let words: [i64; 7] = std::array::from_fn(|at| {
            at.checked_sub(1).map_or(request, |at| args.get(at).copied().unwrap_or(0))
        });
        self.line.write_all(words.map(i64::to_le_bytes).as_flattened()).unwrap();
    }

    /// `ECHILD` if the guest has gone.
    fn reply(&mut self) -> Result<i64, Errno> {
        let mut result = [0; 8];
        self.line.read_exact(&mut result).map_err(|_| Errno::ECHILD)?;
        Errno::from_result(i64::from_le_bytes(result))
    }

    pub(crate) fn call(&mut self, syscall: Syscall, args: &[&dyn Arg]) -> Result<i64, Errno> {
        let args: Vec<_> = args.iter().map(|arg| arg.place(self)).collect();
        self.send(syscall as i64, &args);
        self.reply()
    }

    pub(crate) fn open(&mut self, path: impl Arg, flags: i32) -> Result<i64, Errno> {
        self.call(Syscall::open, &[&path, &flags, &0o644])
    }

    /// Up to 4 KiB of a file.
    pub(crate) fn cat(&mut self, path: impl Arg) -> Result<String, Errno> {
        let (file, room) = (self.open(path, 0)?, self.room(4096));
        let len = self.call(Syscall::read, &[&file, &room, &4096]);
        self.call(Syscall::close, &[&file])?;
        Ok(String::from_utf8(self.load(room, len?)).unwrap())
    }

    /// Memory that stays unused until most of the rest has been.
    pub(crate) fn room(&mut self, len: usize) -> i64 {
        let len = i64::try_from(len.next_multiple_of(8)).unwrap();
        let at = if self.next_free + len > 16 << 16 { 64 } else { self.next_free };
        self.next_free = at + len;
        at
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) -> i64 {
        let at = self.room(bytes.len());
        if !bytes.is_empty() {
            self.send(STORE, &[at, bytes.len().try_into().unwrap()]);
            self.line.write_all(bytes).unwrap();
            self.reply().unwrap();
        }
        at
    }

    pub(crate) fn load(&mut self, at: i64, len: i64) -> Vec<u8> {
        let mut bytes = vec![0; len.try_into().unwrap()];
        self.send(LOAD, &[at, len]);
        self.line.read_exact(&mut bytes).unwrap();
        self.reply().map(|_| bytes).unwrap()
    }

    /// Runs `script` in a forked child, and returns how that ended, as `wait4` has it.
    pub(crate) fn in_child(&mut self, script: impl FnOnce(&mut Self)) -> i64 {
        self.send(FORK, &[]);
        self.reply().unwrap();
        script(self);
        match std::mem::take(&mut self.is_dying) {
            true => self.reply().unwrap(),
            false => self.call(Syscall::exit_group, &[&0]).unwrap(),
        }
    }

    /// Ends the script of [`in_child`](Self::in_child) with a call that the child does not survive.
    pub(crate) fn die_by(&mut self, syscall: Syscall, args: &[i64]) {
        self.send(syscall as i64, args);
        self.is_dying = true;
    }

    /// Runs `script` in a new thread.
    pub(crate) fn in_thread(&mut self, script: impl FnOnce(&mut Self)) {
        self.send(THREAD, &[]);
        self.reply().unwrap();
        script(self);
        self.send(RETURN, &[]);
        self.reply().unwrap();
    }

    pub(crate) fn finish(self) -> Output {
        self.line.shutdown(std::net::Shutdown::Write).ok();
        self.child.wait_with_output().unwrap()
    }
}
