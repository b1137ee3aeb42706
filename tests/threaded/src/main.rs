//! A program for wasm32-wasip1-threads. Its argument names a scenario, which panics if it goes wrong.

#[cfg(target_os = "wasi")]
mod races;
#[cfg(target_os = "wasi")]
mod scenarios;

fn main() {
    #[cfg(target_os = "wasi")]
    scenarios::run(&std::env::args().nth(1).unwrap());
}
