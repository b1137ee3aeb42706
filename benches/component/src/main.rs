//! A command that prints a line, and also exports the loads of WASI 0.2.

#[cfg(target_arch = "wasm32")]
mod heap;
#[cfg(target_arch = "wasm32")]
mod loads;

fn main() {
    println!("Hello, world");
}
