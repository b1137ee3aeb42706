//! Snapshots of commands, reactors and components.

mod commands;
mod components;
mod reactors;
mod stored;

use std::sync::LazyLock;

use thinwall::{Command, Program, Runtime, Stdio};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

const STEPS: [&[u8]; 2] =
    [include_bytes!("../../steps/steps.wasm"), include_bytes!("../../steps/steps-component.wasm")];

fn load(module: impl AsRef<[u8]>) -> Program {
    RUNTIME.load_bytes(module).unwrap()
}

/// What a run prints for this input. It has to succeed.
#[track_caller]
fn answer(command: &mut Command, input: &str) -> String {
    let output = command.stdin(Stdio::bytes(input)).output().unwrap();
    assert!(output.status.success(), "{:#}: {}", output.status, output.stderr.escape_ascii());
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn fails<T: std::fmt::Debug>(outcome: Result<T, thinwall::Error>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}
