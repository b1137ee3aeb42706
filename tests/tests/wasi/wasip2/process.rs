//! Exits, timeouts, the embedder's strings, and the limit on handles.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use thinwall::Mount;
use thinwall::abi::Errno;
use thinwall::layers::{Fault, Faults};

use super::{printed, scenario, trap};
use crate::tree::folder;

#[test]
fn the_status_is_the_code_or_the_result_of_run() {
    let code = |args| scenario(args).status().unwrap().code();
    assert_eq!(
        [code(&["exit", "0"]), code(&["exit", "200"]), code(&["fail"])],
        [0, 200, 1].map(Some)
    );
}

#[test]
fn a_timeout_ends_any_wait() {
    for on in ["timer", "read", "poll", "write"] {
        let ((input, _writer), (_reader, output)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let mut command = scenario(&["block", on]);
        command.stdin(input).stdout(output).timeout(Duration::from_millis(100));
        assert!(command.status().unwrap().timed_out(), "{on}");
    }
}

#[test]
fn the_seed_is_constant_within_a_run_and_not_across_runs() {
    assert_ne!(printed(&scenario(&["random"])), printed(&scenario(&["random"])));
}

#[test]
fn a_denied_syscall_for_which_wasi_has_no_error_is_named() {
    let faults = Faults::seeded(0).with(Fault::error("getrandom", Errno::EPERM));
    assert!(trap(scenario(&["random"]).layer(faults)).contains("getrandom failed with EPERM"));
}

#[test]
fn a_string_that_is_not_text_is_named() {
    let (bad, folder) = (OsStr::from_bytes(b"a\xff"), folder(&[]));
    assert!(
        trap(scenario(&["environment"]).arg(bad)).contains(r"argument `a\xff` is not valid UTF-8")
    );
    assert!(trap(scenario(&["environment"]).env("NAME", bad)).contains("variable `NAME` is not"));
    assert!(
        trap(scenario(&["list"]).mount(Mount::dir(&folder, bad))).contains(r"mount `a\xff` is not")
    );
}

#[test]
fn handles_are_limited_and_dropped_ones_take_no_memory() {
    let folder = folder(&[]);
    let mut endless = scenario(&["misuse", "endless-handles"]);
    endless.mount(Mount::dir(&folder, "/"));
    assert!(trap(&endless).contains("more than 1000000 handles"));
    let message = trap(endless.max_memory(4 << 20));
    assert!(message.contains("no memory for more resources"), "{message}");
    printed(scenario(&["churn"]).max_memory(4 << 20));
}
