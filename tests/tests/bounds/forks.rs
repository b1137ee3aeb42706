//! The child of a host's `fork` has the bounds checks of its parent.
#![expect(unsafe_code, reason = "forks")]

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
