//! WASI 0.2, through the scenarios of the component in `tests/wasip2`.

mod encodings;
mod files;
mod forged;
mod peer;
mod process;
mod sockets;
mod streams;

use std::sync::LazyLock;
use std::time::Duration;

use thinwall::{Command, Program};

use crate::guest::RUNTIME;

const SCENARIOS: &[u8] = include_bytes!("../../../wasip2/scenarios.wasm");

fn scenario(args: &[&str]) -> Command {
    static PROGRAM: LazyLock<Program> = LazyLock::new(|| RUNTIME.load_bytes(SCENARIOS).unwrap());
    let mut command = PROGRAM.command();
    command.args(args).timeout(Duration::from_secs(120));
    command
}

/// The standard output of a run that must succeed.
#[track_caller]
fn output(command: &Command) -> Vec<u8> {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {errors}", output.status);
    output.stdout
}

#[track_caller]
fn printed(command: &Command) -> String {
    String::from_utf8(output(command)).unwrap()
}

/// The message of a run that must trap.
#[track_caller]
fn trap(command: &Command) -> String {
    let status = command.output().unwrap().status;
    status.trap().unwrap_or_else(|| panic!("the guest {status}")).to_string()
}

/// As the guest's function of this name.
fn pattern(len: usize) -> Vec<u8> {
    (0..127).cycle().take(len).collect()
}
