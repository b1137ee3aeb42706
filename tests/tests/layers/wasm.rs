//! Wasm layers among the others.

use thinwall::layers::{Fault, Faults, Policy, Trace};
use thinwall::{Errno, Isolation, Runtime, Syscall, WasmLayer};
use thinwall_tests::Recorder;

use crate::actors::{KINDS, LINUX};
use crate::guest::{RUNTIME, module};
use crate::remote::{self, Remote};
use crate::tree::folder;

fn layer(fields: &str) -> WasmLayer {
    RUNTIME.load_layer_bytes(format!(r#"(module {fields} (memory (export "memory") 1))"#)).unwrap()
}

/// Halves each write. Opens `b` for a path that ends in `a`, and counts that for `getuid`.
pub(crate) const MEDDLER: &str = r#"
    (import "wali.guest" "SYS_write" (func $write (param i32 i32 i32) (result i64)))
    (import "wali.guest" "SYS_openat" (func $open (param i32 i32 i32 i32) (result i64)))
    (global $opens (mut i64) (i64.const 0))
    (func (export "_initialize") (global.set $opens (i64.const 100)))
    (func (export "wali#SYS_getuid") (result i64) (global.get $opens))
    (func (export "wali#SYS_write") (param i32 i32 i32) (result i64)
        (call $write (local.get 0) (local.get 1) (i32.shr_u (local.get 2) (i32.const 1))))
    (func (export "wali#SYS_openat") (param i32 i32 i32 i32) (result i64) (local $last i32)
        (local.set $last (local.get 1))
        (loop (if (i32.load8_u offset=1 (local.get $last))
            (then (local.set $last (i32.add (local.get $last) (i32.const 1))) (br 1))))
        (if (i32.eq (i32.load8_u (local.get $last)) (i32.const 97))
            (then (i32.store8 (local.get $last) (i32.const 98))))
        (global.set $opens (i64.add (global.get $opens) (i64.const 1)))
        (call $open (local.get 0) (local.get 1) (local.get 2) (local.get 3)))"#;

pub(crate) fn meddler() -> WasmLayer {
    layer(MEDDLER)
}

#[test]
fn one_layer_serves_every_kind_of_guest_in_its_place_in_the_order() {
    for kind in KINDS {
        let folder = folder(&["a = first", "b = second"]);
        let [above, below] = [(); 2].map(|()| Recorder::default());
        let trace = |log: &Recorder| Trace::new(log.clone()).only("write");
        let mut guest = kind.start_in(&folder, |it| {
            it.layer(trace(&above)).layer(meddler()).layer(meddler()).layer(trace(&below))
        });
        assert_eq!(guest.cat("a").unwrap(), b"second");
        let file = guest.create("new").unwrap();
        assert_eq!(guest.write(file, &[b"12345678"]), Ok(2));
        guest.finish();
        assert!(
            above.text().ends_with("\"12345678\", 8) = 2\n")
                && below.text().ends_with("\"12\", 2) = 2\n")
        );
    }
}

#[test]
fn a_wasi_guest_stays_confined_when_a_layer_passes_its_open_on() {
    let top = folder(&["inner/", "secret = text", "inner/link -> ../secret"]);
    let mut guest = KINDS[0].start_in(top.path().join("inner"), |it| it.layer(meddler()));
    assert_eq!([guest.cat("../secret"), guest.cat("link")], [Err("EPERM"), Err("EPERM")]);
}

#[test]
fn a_transfer_stays_short_when_a_layer_passes_it_on() {
    let passing = layer(
        r#"(import "wali.guest" "SYS_writev" (func $on (param i32 i32 i32) (result i64)))
        (func (export "wali#SYS_writev") (param i32 i32 i32) (result i64)
            (call $on (local.get 0) (local.get 1) (local.get 2)))"#,
    );
    let (folder, faults) = (folder(&[]), Faults::seeded(0).with(Fault::short("writev")));
    let mut guest = KINDS[1].start_in(&folder, |it| it.layer(faults).layer(passing));
    let file = guest.create("file").unwrap();
    assert_eq!(guest.write(file, &[b"a", b"b"]), Ok(1));
}

#[test]
fn a_thread_has_a_new_instance_and_a_child_has_a_copy() {
    let mut guest = Remote::start(remote::command(Isolation::Process).layer(meddler()));
    let opens = |guest: &mut Remote| {
        guest.cat("/dev/null").and_then(|_| guest.call(Syscall::getuid, &[])).unwrap()
    };
    assert_eq!(opens(&mut guest), 101);
    guest.in_thread(|guest| assert_eq!(opens(guest), 101));
    guest.in_child(|guest| assert_eq!(opens(guest), 102));
    assert_eq!(opens(&mut guest), 102);
}

#[test]
fn a_layers_own_api_reaches_any_guest_and_its_syscalls_meet_later_layers() {
    let logger = layer(
        r#"(import "wali" "SYS_write" (func $write (param i32 i32 i32) (result i64)))
        (import "guest" "copy_in" (func $copy_in (param i32 i32 i32)))
        (data (i32.const 16) "log: ")
        (func (export "log#line") (param i32 i32) (result i32)
            (call $copy_in (i32.const 21) (local.get 0) (local.get 1))
            (i32.wrap_i64 (call $write (i32.const 1) (i32.const 16) (i32.add (local.get 1) (i32.const 5)))))"#,
    );
    let body = r#"(import "log" "line" (func $line (param i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 0) "hello")
        (func (export "_start") (if (i32.ne (call $line (i32.const 0) (i32.const 5)) (i32.const 10)) (then unreachable)))"#;
    let linux = format!(r#"(module (import "wali" "SYS_getpid" (func)) {body})"#);
    let guests = [
        (format!("(module {body})"), LINUX[0]),
        (module(body), LINUX[0]),
        (linux.clone(), LINUX[0]),
        (linux, LINUX[1]),
    ];
    for (guest, isolation) in guests {
        let mut command = RUNTIME.load_bytes(guest).unwrap().command();
        let output = command.linux(isolation).layer(logger.clone()).output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"log: hello"[..]));
        assert!(
            command.layer(Policy::allow_all().deny("write")).status().unwrap().trap().is_some()
        );
    }
}

#[test]
fn a_trap_in_a_layer_is_the_guests() {
    let wild = layer(
        r#"(import "guest" "store32" (func $store (param i32 i32)))
        (func $wild (export "wali#SYS_getuid") (result i64) (call $store (i32.const -4) (i32.const 0)) (i64.const 0))"#,
    );
    for isolation in LINUX {
        let mut guest = Remote::start(remote::command(isolation).layer(wild.clone()));
        assert_eq!(guest.call(Syscall::getuid, &[]), Err(Errno::ECHILD));
        let status = guest.finish().status;
        assert_eq!(
            status.trap().unwrap().code(),
            Some(thinwall::wasmtime::Trap::MemoryOutOfBounds)
        );
        assert_eq!(status.trap().unwrap().backtrace().next(), Some("wild"));
    }
}

#[test]
fn a_module_that_cannot_be_a_layer_is_refused_when_it_is_loaded() {
    let cases = [
        (r#"(func (export "_start"))"#, "exports no function with a name such as"),
        (r#"(func (export "wali#SYS_open"))"#, "layers see it as openat"),
        (r#"(func (export "wali#SYS_wirte"))"#, "SYS_wirte`: Thinwall supports no such syscall"),
        (r#"(func (export "wali#SYS_close") (param i32))"#, "is not the syscall's"),
        (r#"(func (export "a#b") (param externref))"#, "passes a reference"),
        (r#"(import "env" "f" (func)) (func (export "a#b"))"#, "env::f"),
    ];
    for (fields, cause) in cases {
        let error = RUNTIME
            .load_layer_bytes(format!(r#"(module {fields} (memory (export "memory") 1))"#))
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let foreign = Runtime::new().unwrap().load_bytes(module("")).unwrap();
    assert!(
        foreign
            .command()
            .layer(meddler())
            .instantiate()
            .unwrap_err()
            .to_string()
            .contains("another engine or runtime")
    );
}
