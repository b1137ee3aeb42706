//! A guest's faults end the guest, and the host's faults still end the host.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;

use thinwall::abi::consts::*;
use thinwall::kernel::Kernel;
use thinwall::wasmtime::Trap;
use thinwall::{Bounds, Errno, Isolation, Runtime, Syscall};
use thinwall_tests::{Puppet, Stage, alone, command, rerun_alone, strategies};

const PAGE: i64 = 4096;
const READ_WRITE: i32 = PROT_READ | PROT_WRITE;

/// A page that is protected, one that is unmapped, and one past the end of the
/// file at descriptor 0.
fn bad_pages(guest: &mut Puppet<'_, '_>) -> [i64; 3] {
    let anonymous = guest.mmap(0, 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1).unwrap();
    guest.call(Syscall::ftruncate, &[0, PAGE]).unwrap();
    let file = guest.mmap(0, PAGE, READ_WRITE, MAP_SHARED, 0).unwrap();
    guest.call(Syscall::ftruncate, &[0, 0]).unwrap();
    guest.call(Syscall::munmap, &[anonymous + PAGE, PAGE]).unwrap();
    [anonymous, anonymous + PAGE, file]
}

/// A guest that runs `code` after it has set `$handler` for `signal`, if that is not 0.
fn faulty(signal: i32, handler: &str, code: &str) -> thinwall::Command {
    command(format!(
        r#"(module (import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32)))
        (import "wali" "SYS_exit_group" (func $exit (param i32))) (tag $tag)
        (memory (export "memory") 1 1 shared) (data (i32.const 64) "\02")
        (table 3 funcref) (elem (i32.const 2) $handler) (func $handler (param i32) {handler})
        (func $start (export "_start")
            (call $action (i32.const {signal}) (i32.const 64) (i32.const 0) (i32.const 8)) {code}))"#
    ))
}

#[test]
fn a_trap_has_a_signal_whose_handler_can_exit_but_not_return() {
    let faults = [
        (SIGSEGV, "(drop (i32.load (i32.const 0x10000)))"),
        (SIGSEGV, "(call $start)"),
        (SIGSEGV, "(call_indirect (i32.const 0))"),
        (SIGBUS, "(drop (i32.atomic.load (i32.const 1)))"),
        (SIGFPE, "(drop (i32.div_u (i32.const 1) (i32.const 0)))"),
        (SIGILL, "unreachable"),
        (SIGABRT, "(throw $tag)"),
    ];
    for isolation in [Isolation::Thread, Isolation::Process] {
        for (signal, code) in faults {
            let run = |handler| faulty(signal, handler, code).linux(isolation).status().unwrap();
            assert_eq!(run("").trap().map(|trap| trap.signal()), Some(signal), "{code}");
            let exit = (signal != SIGABRT).then_some(signal);
            assert_eq!(run("(call $exit (local.get 0))").code(), exit, "{code}");
        }
    }
}

#[test]
fn no_handler_runs_for_the_trap_of_a_layer() {
    let runtime = Runtime::new().unwrap();
    let layer = r#"(module (memory (export "memory") 1)
        (func (export "wali#SYS_getpid") (result i64) unreachable))"#;
    let guest = r#"(module (import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32)))
        (import "wali" "SYS_exit_group" (func $exit (param i32))) (import "wali" "SYS_getpid" (func $getpid))
        (memory (export "memory") 1) (data (i32.const 64) "\02") (table 3 funcref) (elem (i32.const 2) $exit)
        (func (export "_start")
            (call $action (i32.const 4) (i32.const 64) (i32.const 0) (i32.const 8)) (call $getpid)))"#;
    let mut guest = runtime.load_bytes(guest).unwrap().command();
    guest.linux(Isolation::Thread).layer(runtime.load_layer_bytes(layer).unwrap());
    assert!(guest.status().unwrap().trap().is_some());
}

#[test]
fn exec_can_die_of_the_signal_of_a_trap() {
    let Some(output) = rerun_alone() else {
        let none = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
        rustix::process::setrlimit(rustix::process::Resource::Core, none).unwrap();
        let mut guest = faulty(0, "", "unreachable");
        guest.linux(Isolation::Process).traps_as_signals(true);
        panic!("{}", guest.exec());
    };
    assert_eq!(output.status.signal(), Some(SIGILL));
    assert!(String::from_utf8_lossy(&output.stderr).contains("trapped: "));
}

#[test]
fn a_bad_page_is_efault_to_a_syscall_and_a_trap_to_a_load() {
    for &bounds in strategies() {
        let stage = Stage::with_bounds(bounds, "1 100 shared");
        stage.run(Kernel::builder().fd(0, tempfile::tempfile().unwrap()), |guest| {
            for page in bad_pages(guest) {
                assert_eq!(guest.call(Syscall::open, &[page]), Err(Errno::EFAULT));
                assert_eq!(guest.call(Syscall::clock_gettime, &[0, page]), Err(Errno::EFAULT));
                assert_eq!(guest.call(Syscall::uname, &[page]), Err(Errno::EFAULT));
                assert_eq!(
                    guest.load(page).unwrap_err().downcast_ref(),
                    Some(&Trap::MemoryOutOfBounds)
                );
            }
        });
    }
}

#[test]
fn a_bulk_operation_on_a_bad_page_traps_and_writes_to_no_file() {
    for (which, is_copy) in (0..3).flat_map(|which| [(which, false), (which, true)]) {
        let mut target = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&target, [7; 4096]).unwrap();
        let mut kernel = Kernel::builder();
        kernel.fd(0, tempfile::tempfile().unwrap()).fd(1, target.reopen().unwrap());
        let (exit, ()) = Stage::usual().try_run(&kernel, move |guest| {
            let file = guest.mmap(0, PAGE, READ_WRITE, MAP_SHARED, 1).unwrap();
            let page = bad_pages(guest)[which];
            let _ = if is_copy { guest.copy(file, page, PAGE) } else { guest.fill(page, 1, PAGE) };
            assert!(guest.try_call(Syscall::getpid, &[]).is_err());
        });
        assert!(format!("{:#}", exit.unwrap_err()).contains("bulk operation"));
        let mut contents = Vec::new();
        target.read_to_end(&mut contents).unwrap();
        assert_eq!(contents, [7; 4096]);
    }
}

#[test]
fn a_bulk_operation_is_survived_under_a_limit_on_memory() {
    alone(|| {
        let stage = Stage::usual();
        let limit = rustix::process::Rlimit { current: Some(200 << 20), maximum: None };
        rustix::process::setrlimit(rustix::process::Resource::Data, limit).unwrap();
        let (exit, ()) = stage.try_run(&Kernel::builder(), |guest| {
            let mut map =
                || guest.mmap(0, 32 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1).unwrap();
            let pieces: Vec<_> = (0..32).map(|_| map()).collect();
            guest.copy(pieces[0] + 1, pieces[16], 256 << 20).unwrap_err();
        });
        assert!(format!("{:#}", exit.unwrap_err()).contains("bulk operation"));
    });
}

#[test]
fn the_main_stack_has_a_guard_and_eight_mebibytes_or_its_share_of_a_small_limit() {
    let module = |frames: u32| {
        format!(
            r#"(module (import "wali" "SYS_exit" (func (param i32)))
                (memory (export "memory") 2 32768 shared)
                (global $__stack_pointer (mut i32) (i32.const 0x20000))
                (func $descend (export "_start") (local $depth i32)
                    (loop $next
                        (global.set 0 (i32.sub (global.get 0) (i32.const 0x10000)))
                        (i32.store (global.get 0) (i32.const 1))
                        (local.tee $depth (i32.add (local.get $depth) (i32.const 1)))
                        (br_if $next (i32.lt_u (i32.const {frames}))))))"#
        )
    };
    for (limit, frames) in [(1 << 30, 128), (16 << 20, 64), (8 << 20, 32), (1 << 20, 2)] {
        let run = |frames| command(module(frames)).max_memory(limit).status().unwrap();
        assert!(run(frames).success(), "{limit}");
        assert_eq!(run(frames + 1).trap().unwrap().code(), Some(Trap::MemoryOutOfBounds));
    }
}

#[test]
fn endless_recursion_traps() {
    let status = command(r#"(module (func $f (export "_start") call $f))"#).status().unwrap();
    assert_eq!(status.trap().unwrap().code(), Some(Trap::StackOverflow));
}

#[test]
#[expect(unsafe_code, reason = "sets a signal's action")]
fn sigpipe_ends_the_guest_even_in_a_host_that_would_die_of_it() {
    alone(|| {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (_, writer) = std::io::pipe().unwrap();
        let status = command(thinwall_tests::TOOLS).arg("hello").stdout(writer).status().unwrap();
        assert_eq!(status.signal(), Some(SIGPIPE));
    });
}

/// Has a layer of the host fault on a page of its own, while a guest runs.
#[expect(unsafe_code, reason = "crashes on purpose")]
fn crash_the_host(protection: i32) -> Option<i32> {
    use std::os::fd::AsRawFd;

    let Some(output) = rerun_alone() else {
        let no_core = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
        rustix::process::setrlimit(rustix::process::Resource::Core, no_core).unwrap();
        let empty = tempfile::tempfile().unwrap();
        // SAFETY: it is not; this process exists to die of it.
        // Under this strategy, the most handlers stand in the signal's way.
        Stage::with_bounds(Bounds::Uffd, "1").run(&Kernel::builder(), move |_| unsafe {
            let page = libc::mmap(
                std::ptr::null_mut(),
                4096,
                protection,
                MAP_SHARED,
                empty.as_raw_fd(),
                0,
            );
            page.cast::<u8>().read_volatile()
        });
        return None;
    };
    output.status.signal()
}

#[test]
fn a_segmentation_fault_of_the_host_is_still_fatal() {
    assert_eq!(crash_the_host(PROT_NONE), Some(SIGSEGV));
}

#[test]
fn a_bus_error_of_the_host_is_still_fatal() {
    assert_eq!(crash_the_host(PROT_READ), Some(SIGBUS));
}
