//! What only a guest with a process to itself can do. It signals only its own children.

mod attributes;
mod memory;
mod notices;

use core::ffi::CStr;

pub(crate) use self::attributes::*;
pub(crate) use self::memory::*;
pub(crate) use self::notices::*;
use crate::fixtures::*;
use crate::handlers::{Info, catch, handled, unblock_all};
use crate::linux::*;
use crate::signals::*;

const WNOHANG: i32 = 1;
const WUNTRACED: i32 = 2;
const WEXITED: i32 = 4;
const WCONTINUED: i32 = 8;
const P_PID: i32 = 1;
const NOBODY: i32 = 65534;

/// Runs `body` in a child, which exits with its result.
fn child(body: impl FnOnce() -> i64) -> i64 {
    match must(sys!(fork())) {
        0 => sys!(exit_group(body())),
        id => id,
    }
}

fn status_of(child: i64, options: i32) -> i32 {
    let mut status = -1;
    assert_eq!(sys!(wait4(child, &mut status, options, NULL)), child);
    status
}

fn forever() -> i64 {
    loop {
        sys!(pause());
    }
}

pub(crate) fn forking() {
    let ([reader, writer], parent, mut status) = (pipe(), own_process(), -1);
    let shared = must(sys!(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)));
    let private = pages(1, READ_WRITE);
    block(bit(SIGUSR1));
    must(sys!(kill(parent, SIGUSR1)));
    must(sys!(write(writer, b"sp", 2)));
    let id = child(|| {
        fact!((
            sys!(getppid()) == parent,
            own_thread() == own_process(),
            signal_mask(),
            pending_set()
        ));
        must(sys!(read(reader, shared, 1)));
        must(sys!(read(reader, private, 1)));
        7
    });
    check!(wait4(id, &mut status, 0, NULL), |waited| (waited == id, status));
    check!(writev(writer, &[iovec(shared, 1), iovec(private, 1)], 2), drain(reader));
    check!(wait4(id, &mut status, 0, NULL));

    // The child exits before its line is printed.
    let (mut info, mut usage) = (Info::default(), [0_i64; 18]);
    check!(fork(), |id| if id == 0 { sys!(exit(3)) } else { status_of(id, 0).into() });
    // Natively, a child of `vfork` must not return from the function that made the call.
    #[cfg(target_arch = "wasm32")]
    assert_eq!(
        status_of(Some(sys!(vfork())).filter(|id| *id != 0).unwrap_or_else(|| sys!(exit(0))), 0),
        0
    );
    let id = child(forever);
    check!(waitid(P_PID, id, &mut info, WEXITED | WNOHANG, NULL), info);
    must(sys!(kill(id, SIGTERM)));
    check!(waitid(P_PID, id, &mut info, WEXITED, &mut usage), info);
    check!(waitid(P_PID, id, &mut info, WEXITED, NULL));
    check!(waitid(P_PID, id, &mut info, 0, NULL));
}

pub(crate) fn signals_between_processes() {
    catch(SIGUSR1, 0);
    catch(SIGCHLD, SA_RESTART);
    block(bit(SIGUSR1) | bit(SIGCHLD));
    let id = child(|| {
        sys!(rt_sigsuspend(&0_u64, 8));
        handled().cast_signed()
    });
    check!(kill(id, SIGSTOP), status_of(id, WUNTRACED));
    check!(kill(id, SIGCONT), status_of(id, WCONTINUED));
    check!(kill(id, SIGUSR1), (status_of(id, 0), pending_set()));
    unblock_all();
    fact!(handled());

    // Ignoring this signal makes Linux reap the children.
    set_action(SIGCHLD, SIG_IGN);
    check!(wait4(child(|| 0), NULL, 0, NULL));
}

pub(crate) fn groups() {
    let leader = child(|| {
        check!(setsid(), |id| (id == own_process(), sys!(getsid(0)) == id));
        check!(setsid());
        check!(setpgid(0, 0));
        let member = child(forever);
        check!(setpgid(member, member), sys!(getpgid(member)) == member);
        check!(setpgid(member, -1));
        check!(kill(-member, SIGINT), status_of(member, 0));

        // The first terminal that a leader opens becomes its session's.
        let (terminal, mut group) = (reopen(c"/dev/ptmx", O_RDWR | O_NOCTTY), 0_i32);
        must(sys!(ioctl(terminal, TIOCSPTLCK, &0_i32)));
        check!(ioctl(terminal, TIOCSCTTY, 0));
        check!(ioctl(terminal, TIOCSPGRP, &int(own_process())));
        check!(ioctl(terminal, TIOCGPGRP, &mut group), group == int(own_process()));
        0
    });
    fact!(status_of(leader, 0));
}

pub(crate) fn record_locks() {
    let (fd, whole) = (file(c"file", b"data"), || [1_i64, 0, 0, 0]);
    check!(fcntl(fd, F_SETLK, &whole()));
    for _ in 0..2 {
        fact!(status_of(child(|| -sys!(fcntl(fd, F_SETLK, &whole()))), 0));
    }
}

/// As root, this gives up its privileges halfway.
pub(crate) fn credentials() {
    let (user, group) = (sys!(getuid()), sys!(getgid()));
    directory(c"root");
    check!(chroot(c"missing"));
    check!(chroot(c"root"), lstat_of(c"/proc").is_ok());
    check!(setgroups(1, &[NOBODY]), sys!(getgroups(0, NULL)));
    check!(setgid(group));
    check!(setuid(user));
    check!(setregid(-1, -1));
    check!(setreuid(-1, -1));
    check!(setfsgid(-1), |before| before == group);
    check!(setfsuid(-1), |before| before == user);
    let id = if user == 0 { NOBODY } else { -1 };
    check!(setresgid(id, id, id));
    check!(setresuid(id, id, id), sys!(geteuid()) != 0);
    check!(setgroups(0, NULL));
    check!(setgid(0));
    check!(setuid(0));
    check!(setregid(0, 0));
    check!(setreuid(0, 0));
    check!(setresgid(0, 0, 0));
    check!(setresuid(0, 0, 0));
}

pub(crate) fn limits() {
    let mut limit = [0_u64; 2];
    check!(setrlimit(RLIMIT_NOFILE, &[100_u64, 200]));
    check!(dup2(0, 99));
    check!(dup2(0, 100));
    check!(prlimit64(0, RLIMIT_NOFILE, &[200_u64, 200], &mut limit), limit);
    check!(dup2(0, 100));
    check!(setrlimit(RLIMIT_NOFILE, &[2_u64, 1]));
    check!(setrlimit(RLIMIT_NOFILE, NULL));
}

fn executable(path: &CStr, contents: &[u8]) {
    let fd = file(path, contents);
    must(sys!(fchmod(fd, 0o755)));
    must(sys!(close(fd)));
}

pub(crate) fn executing() {
    let (args, variables) = ([pointer(c"name"), pointer(c"two words"), 0], [pointer(c"A=b\nc"), 0]);
    executable(c"text", b"echo no interpreter");
    executable(c"orphan", b"#!/missing");
    executable(
        c"script",
        b"#! /bin/sh -e \necho \"$0 $1 $A\"; cat <&7; (cat <&8) 2>/dev/null || echo closed; kill -USR2 $$; exit 9",
    );
    let [reader, writer] = pipe();
    must(sys!(write(writer, b"piped\n", 6)));
    must(sys!(dup2(reader, 7)));
    must(sys!(dup3(reader, 8, O_CLOEXEC)));
    close_all([writer, file(c"plain", b"")]);
    set_action(SIGUSR2, SIG_IGN);

    check!(execve(c"missing", &args, NULL));
    check!(execve(c"plain", &args, NULL));
    check!(execve(c".", &args, NULL));
    check!(execve(c"text", &args, NULL));
    check!(execve(c"orphan", &args, NULL));
    check!(execve(c"script", WILD, NULL));
    check!(execve(c"script", &[pointer(WILD), 0], NULL));
    // A failure has left the descriptors as they were.
    fact!((flags_of(7), flags_of(8), lowest_free()));
    last!(execve(c"script", &args, &variables));
}

pub(crate) fn executing_descriptors() {
    let args = [pointer(c"name"), pointer(c"argument"), 0];
    let dir = directory(c"dir");
    executable(c"dir/script", b"#!/bin/sh\necho \"$0 $1\"; exit 9");
    must(sys!(symlink(c"script", c"dir/link")));
    let script = reopen(c"dir/script", O_PATH);

    check!(execveat(dir, c"missing", &args, NULL, 0));
    check!(execveat(dir, c"link", &args, NULL, AT_SYMLINK_NOFOLLOW));
    check!(execveat(dir, c"script", &args, NULL, BAD_FLAG));
    check!(execveat(dir, c"", &args, NULL, AT_EMPTY_PATH));
    check!(execveat(dir, WILD, &args, NULL, 0));
    check!(execveat(script, c"", &args, NULL, 0));
    check!(execveat(script, c"script", &args, NULL, 0));
    check!(execveat(CLOSED, c"script", &args, NULL, 0));
    fact!(status_of(child(|| sys!(execveat(dir, c"link", &args, NULL, 0))), 0));
    fact!(status_of(child(|| sys!(execveat(dir, c"script", &args, NULL, AT_SYMLINK_NOFOLLOW))), 0));
    fact!(status_of(child(|| sys!(execveat(AT_FDCWD, c"dir/script", &args, NULL, 0))), 0));
    last!(execveat(script, c"", &args, NULL, AT_EMPTY_PATH));
}
