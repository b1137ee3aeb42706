//! Calls into components, and out of them, with Rust values.

mod bad_guests;
mod names;
mod peer;
mod refusals;
mod resources;
mod values;

use std::fmt::Debug;
use std::sync::LazyLock;

use serde::de::IgnoredAny;
use thinwall::{Command, Error, Host, Instance, Program, Runtime};

const HOST: &str = "test:plugin/host";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The guest in `tests/plugin`.
static PLUGIN: LazyLock<Program> =
    LazyLock::new(|| RUNTIME.load_bytes(include_bytes!("../../plugin/plugin.wasm")).unwrap());

/// A command for the plug-in. Its imports fail, until a test defines them again.
fn command() -> Command {
    let mut command = PLUGIN.command();
    for name in ["change", "log", "counter.new", "counter.add", "counter.merge"] {
        command.host_fn_typed(HOST, name, |_: &mut Host<'_>, _: IgnoredAny| {
            Err::<(), _>(thinwall::wasmtime::format_err!("the test has not defined it"))
        });
    }
    command
}

fn plugin() -> Instance {
    command().instantiate().unwrap()
}

/// The reason for an error that leaves the guest alive.
#[track_caller]
fn refusal(result: Result<impl Debug, Error>) -> String {
    match result {
        Err(Error::Call { reason, .. }) => reason,
        Err(Error::Resource(error)) => error.to_string(),
        other => panic!("it was not refused: {other:?}"),
    }
}

/// The cause of a trap.
#[track_caller]
fn trap(result: Result<impl Debug, Error>) -> String {
    match &result {
        Err(Error::Ended(status)) if let Some(trap) = status.trap() => trap.to_string(),
        other => panic!("it did not trap: {other:?}"),
    }
}

#[track_caller]
fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{:?} lacks {part:?}", text.as_ref());
}
