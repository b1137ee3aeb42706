//! Runs guests that misbehave, each under a deadline and limits, and reports what became of them.
//!
//! ```sh
//! cargo run --example untrusted
//! ```

use std::time::Duration;

use thinwall::{Error, Limit, Runtime};

/// What each guest does, and the limit that it runs into. The others time out.
const GUESTS: [(&str, &str, Option<Limit>); 5] = [
    ("spins", "(loop (br 0))", None),
    (
        "sleeps for an hour",
        "(drop (call $poll (i32.const 64) (i32.const 128) (i32.const 1) (i32.const 16)))",
        None,
    ),
    ("recurses", "(call $main)", Some(Limit::Stack)),
    (
        "takes all memory",
        "(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1))))",
        Some(Limit::Memory),
    ),
    (
        "prints without end",
        "(loop (br_if 0 (i32.eqz (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16)))))",
        Some(Limit::Output),
    ),
];

fn module(main: &str) -> String {
    format!(
        r#"(module
        (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1)
        ;; An iovec of 32 KiB, and a subscription's timeout.
        (data (i32.const 0) "\00\01\00\00\00\80\00\00")
        (data (i32.const 88) "\00\a0\b8\30\46\03")
        (func $main (export "_start") {main}))"#
    )
}

fn main() -> Result<(), Error> {
    // What affects compiling belongs to the runtime, and the rest to each command.
    let runtime = Runtime::builder().max_module_size(1 << 20).max_stack(1 << 20).build()?;

    for (does, main, limit) in GUESTS {
        // With no mounts and no `linux`, a guest has nothing but its streams and the clocks.
        let output = runtime
            .load_bytes(module(main))?
            .command()
            .timeout(Duration::from_millis(500))
            .max_memory(16 << 20)
            .max_descriptors(16)
            .max_output(1 << 20)
            .output()?;

        let usage = output.status.usage();
        println!("The guest that {does} {}.", output.status);
        println!(
            "    {:.1?} in all, {:.1?} of CPU, {} KiB of memory, {} KiB of output",
            usage.wall_time(),
            usage.cpu_time(),
            usage.peak_memory() >> 10,
            output.stdout.len() >> 10,
        );
        assert!(limit.map_or(output.status.timed_out(), |limit| usage.hit(limit)));
    }
    Ok(())
}
