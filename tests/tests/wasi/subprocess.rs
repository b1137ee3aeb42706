//! WASI commands in a process of their own, which behave as they do in the host's.

use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, process};

use thinwall::layers::{Policy, Profiler};
use thinwall::wasmtime::Trap;
use thinwall::{Command, Isolation, Limit, Mount, Output, Scratch, Stdio, Tar};

use crate::commands::main;
use crate::guest::{RUNTIME, command};

/// The output of a run in this process, and that of one in another.
fn in_both(command: &mut Command) -> [Output; 2] {
    [Isolation::Thread, Isolation::Process].map(|it| command.linux(it).output().unwrap())
}

#[test]
fn a_guest_gets_a_process_and_its_streams() {
    let mut cat = command(&main("(loop (br_if 0 (call $copy)))"));
    cat.linux(Isolation::Process).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = cat.spawn().unwrap();
    assert_ne!(child.id().unwrap(), process::id());
    child.stdin.as_mut().unwrap().write_all(b"piped").unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"piped");
}

#[test]
fn it_ends_in_the_same_ways() {
    let ending = |body| command(&main(body));
    for output in in_both(&mut ending("call $hello (call $proc_exit (i32.const 9))")) {
        assert_eq!((output.status.code(), &*output.stdout), (Some(9), &b"hello\n"[..]));
    }
    for Output { status, .. } in in_both(&mut ending("unreachable")) {
        assert_eq!(status.trap().unwrap().code(), Some(Trap::UnreachableCodeReached));
    }
    for Output { status, .. } in in_both(ending("call $sleep").timeout(Duration::from_millis(50))) {
        assert!(status.timed_out(), "{status}");
    }
    let mut grows = ending("(drop (memory.grow (i32.const 1000)))");
    for Output { status, .. } in in_both(grows.max_memory(8 << 20)) {
        assert!(status.usage().hit(Limit::Memory));
    }
}

#[test]
fn a_write_to_a_closed_pipe_fails_without_a_signal() {
    const EPIPE: i32 = 64;
    let mut command = command(&main(
        "(call $proc_exit (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16)))",
    ));
    // No child of another test inherits a way to read from a socket that has been shut down.
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.shutdown(Shutdown::Both).unwrap();
    for Output { status, .. } in in_both(command.stdout(OwnedFd::from(theirs))) {
        assert_eq!(status.code(), Some(EPIPE), "{status}");
    }
}

#[test]
fn listeners_mounts_and_layers_go_along() {
    let (folder, scratch) = (tempfile::tempdir().unwrap(), Scratch::new(1 << 20, 10).unwrap());
    fs::write(folder.path().join("index.html"), "page").unwrap();
    scratch.write("index.html", "page").unwrap();
    let tar = Tar::builder().file("index.html", "page").build().unwrap();
    let server =
        RUNTIME.load_bytes(include_bytes!("../../../examples/server/server.wasm")).unwrap();
    for mount in [Mount::dir(&folder, "/"), Mount::tar(&tar, "/"), Mount::scratch(&scratch, "/")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        // For a Linux guest, this policy would restrict the thread.
        let policy =
            Policy::allow_all().allow_native_exec().allow_net("127.0.0.1:1".parse().unwrap());
        let mut command = server.command();
        command.linux(Isolation::Process).timeout(Duration::from_secs(60));
        let child = command.layer(Profiler::new()).layer(policy).listener(listener).mount(mount);
        let child = child.spawn().unwrap();

        client.write_all(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
        let response = io::read_to_string(client).unwrap();
        assert!(response.ends_with("\r\n\r\npage"), "{response}");
        child.kill_handle().kill();
        let profile = child.wait_with_output().unwrap().profile("server").unwrap();
        assert!(profile.wasi["sock_accept"].count > 0);
    }
}
