//! Functions, the dispatcher and precompiled code, tested through the public API.

mod compositions;
mod dispatcher;
mod precompiled;
mod pure;
mod wasi;

use std::sync::LazyLock;

use thinwall::functions::{Function, Item, Set};
use thinwall::{Command, Error, Runtime};
use thinwall_tests::pure_function;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

fn command(body: &str) -> Command {
    RUNTIME.load_bytes(pure_function("", body)).unwrap().command()
}

/// Returns its one set, unless that starts with `t` to trap, `s` to spin or `x` to exit with 7.
fn moody() -> Function {
    let when = |byte: char, does| {
        format!("(if (i32.eq (call $choice) (i32.const {})) (then {does}))", u32::from(byte))
    };
    let moods = [
        when('t', "unreachable"),
        when('s', "(loop (br 0))"),
        when('x', "(call $set (i32.const 0) (i32.const 7))"),
    ];
    command(&(moods.concat() + "(call $echo)")).function(["set"]).unwrap()
}

/// A set with an item for each word.
fn words(text: &str) -> [Set; 1] {
    [Set::new("set", text.split_whitespace().map(|word| Item::new("", word)))]
}

fn timed_out(result: Result<Vec<Set>, Error>) -> bool {
    matches!(result, Err(Error::Ended(status)) if status.timed_out())
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, Error>, reason: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}
