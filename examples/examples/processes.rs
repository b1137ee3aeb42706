//! Gives a guest a process of its own, in which it forks, and its child becomes
//! a native program.
//!
//! ```sh
//! cargo run --example processes
//! ```

use std::error::Error;
use std::io::{self, Read};
use std::time::Duration;

use thinwall::{Isolation, Runtime};

const GUEST: &str = r#"(module
    (import "wali" "SYS_fork" (func $fork (result i64)))
    (import "wali" "SYS_execve" (func $execve (param i32 i32 i32)))
    (import "wali" "SYS_wait4" (func $wait4 (param i32 i32 i32 i32)))
    (import "wali" "SYS_exit" (func $exit (param i32)))
    (memory (export "memory") 1)
    (data (i32.const 16) "/bin/sh\00-c\00echo hello from $$, a child of $PPID >&3; exit 7")
    ;; The addresses of those three arguments.
    (data (i32.const 128) "\10\00\00\00\18\00\00\00\1b\00\00\00")
    (func (export "_start")
        (if (i64.eqz (call $fork)) (then
            (call $execve (i32.const 16) (i32.const 128) (i32.const 0))
            (call $exit (i32.const 127))))
        (call $wait4 (i32.const -1) (i32.const 0xf0) (i32.const 0) (i32.const 0))
        (call $exit (i32.load8_u (i32.const 0xf1)))))"#;

fn main() -> Result<(), Box<dyn Error>> {
    let (mut reader, writer) = io::pipe()?;
    let mut child = Runtime::new()?
        .load_bytes(GUEST)?
        .command()
        .linux(Isolation::Process)
        .fd(3, writer)
        .timeout(Duration::from_secs(5))
        .spawn()?;
    println!("The guest is process {}.", child.id().ok_or("the guest has no process")?);

    let mut message = String::new();
    reader.read_to_string(&mut message)?;
    print!("Descriptor 3 says: {message}");

    let status = child.wait()?;
    println!("The guest {status}, as its child did.");
    assert_eq!(status.code(), Some(7));
    Ok(())
}
