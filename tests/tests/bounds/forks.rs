//! The child of a host's `fork` has the bounds checks of its parent, and what a child writes to
//! its parent's memories is reset.
#![expect(unsafe_code, reason = "forks")]

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, WaitOptions, waitpid};
use thinwall::Bounds;
use thinwall::wasmtime::{Trap, Val};
use thinwall_tests::{alone, strategies};

use crate::guest::{Guest, Host};

const MODULE: &str = r#"(module (memory (export "m0") 1)
    (func (export "load") (param i32) (result i32) (i32.load8_u (local.get 0))))"#;

fn check_one_page(guest: &mut Guest) {
    let loaded =
        [0, 1 << 16].map(|at| guest.call("load", &[Val::I32(at)]).map(|it| it.unwrap_i32()));
    assert_eq!(loaded, [Ok(0), Err(Trap::MemoryOutOfBounds)]);
}

#[test]
fn live_pooled_and_new_memories_are_checked_in_a_forked_child() {
    alone(|| {
        for &bounds in strategies().iter().filter(|it| ![Bounds::None, Bounds::Clamp].contains(it))
        {
            // Compiling takes threads, which the child would lack.
            let [used, unused] = [(); 2].map(|()| Host::new(bounds).starter(MODULE));
            let mut live = used();
            used().bytes(0).fill(1);
            // SAFETY: the other threads are idle, and the child never returns.
            let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
                let checked = catch_unwind(AssertUnwindSafe(|| {
                    check_one_page(&mut live);
                    live.grow(0, 1).unwrap();
                    for start in [&used, &used, &unused, &unused] {
                        let mut guest = start();
                        check_one_page(&mut guest);
                        guest.bytes(0).fill(1);
                    }
                }));
                // SAFETY: this has no preconditions.
                unsafe { libc::_exit(checked.is_err().into()) }
            };
            let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
            assert_eq!(status.exit_status(), Some(0), "{bounds}");
            // The child's growth has not reached this process.
            check_one_page(&mut live);
        }
    });
}

/// The page fault is the other process's, as with `process_vm_writev`. The host has none.
#[test]
fn a_page_that_another_process_writes_first_is_reset_too() {
    extern "C" fn write(byte: *mut c_void) -> c_int {
        // SAFETY: the parent has lent this byte, and waits.
        unsafe { byte.cast::<u8>().write(9) };
        0
    }

    alone(|| {
        let mut stack = vec![1_u128; 4096];
        let top = stack.as_mut_ptr_range().end.cast();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        for &bounds in strategies() {
            let start = Host::new(bounds).starter(r#"(module (memory (export "m0") 64))"#);
            for life in 0..400 {
                let mut guest = start();
                let bytes = guest.bytes(0);
                assert!(bytes.iter().step_by(4096).all(|byte| *byte == 0), "{bounds}, {life}");
                if life % 10 == 9 {
                    let byte = (&raw mut bytes[life << 12]).cast();
                    // SAFETY: the child has a stack of its own, and has exited when this returns.
                    let child = Pid::from_raw(unsafe { libc::clone(write, top, flags, byte) });
                    waitpid(Some(child.unwrap()), WaitOptions::empty()).unwrap();
                }
            }
        }
    });
}
