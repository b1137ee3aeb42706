//! A component that runs the scenario which its first argument names.
//!
//! A scenario asserts what WASI demands. It prints what must only be the same as on wasmtime-wasi,
//! or what depends on the test's grants.
#![cfg(target_arch = "wasm32")]
#![expect(unsafe_code, reason = "exports `run`, and calls imports with bad arguments")]

/// Prints each expression and its value.
macro_rules! show {
    ($($value:expr),+ $(,)?) => {{ $($crate::print(stringify!($value), &$value);)+ }};
}

mod files;
mod misuse;
mod process;
mod script;
mod sockets;
mod streams;

use std::env;
use std::fmt::Debug;
use std::io::{self, Write};

use wasip2::exports::cli::run::Guest;

#[inline(never)]
fn print(expression: &str, value: &dyn Debug) {
    println!("{expression} = {value:?}");
}

/// Bytes in which a piece that is lost or moved shows.
fn pattern(len: usize) -> Vec<u8> {
    (0..127).cycle().take(len).collect()
}

struct Scenarios;

wasip2::cli::command::export!(Scenarios);

impl Guest for Scenarios {
    fn run() -> Result<(), ()> {
        let args = Vec::from_iter(env::args().skip(1));
        match Vec::from_iter(args.iter().map(String::as_str))[..] {
            ["contents"] => files::contents(),
            ["names"] => files::names(),
            ["listings"] => files::listings(),
            ["escapes"] => files::escapes(),
            ["std-files"] => files::through_std(),
            ["changes"] => files::changes(),
            ["list"] => files::list(),
            ["print", path] => files::print(path),
            ["fill", path] => files::fill(path),
            ["reconnect"] => sockets::reconnect(),
            ["open-all"] => files::open_all(),
            ["environment", ..] => process::environment(),
            ["clocks"] => process::clocks(),
            ["random"] => process::random(),
            ["exit", code] => wasip2::cli::exit::exit_with_code(code.parse().unwrap()),
            ["fail"] => return Err(()),
            ["block", on] => process::block(on),
            ["churn"] => process::churn(),
            ["cat", how] => streams::cat(how),
            ["without-blocking"] => streams::without_blocking(),
            ["terminals"] => streams::terminals(),
            ["tcp"] => sockets::tcp(),
            ["udp"] => sockets::udp(),
            ["bulk"] => sockets::bulk(),
            ["many"] => sockets::many(),
            ["resolve", ref names @ ..] => sockets::resolve(names),
            ["send", address, len] => sockets::send(address, len.parse().unwrap()),
            ["abandon", port, end] => sockets::abandon(port.parse().unwrap(), end == "exit"),
            ["serve", address] => sockets::serve(address),
            ["script"] => script::play(),
            ["misuse", how] => misuse::commit(how),
            _ => panic!("no such scenario: {args:?}"),
        }
        // Nothing does this for a library.
        io::stdout().flush().map_err(drop)
    }
}
