//! A layer that passes on, changes, answers and observes a guest's calls.
//!
//! ```sh
//! cargo run --example custom_layer
//! ```

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use thinwall::layers::Trace;
use thinwall::{Call, Errno, Isolation, Layer, Next, Runtime, Stdio, Syscall, SyscallSet};

/// Refuses files named `*.key`, serves standard input under the name `motd`,
/// and remembers what was opened.
struct Doorman;

impl Layer for Doorman {
    type State = Mutex<Vec<PathBuf>>;

    fn syscalls(&self) -> SyscallSet {
        // Every way of opening a file arrives as this.
        [Syscall::openat].into()
    }

    fn call(
        &self,
        opened: &Self::State,
        call: &mut Call<'_>,
        next: Next<'_>,
    ) -> Result<i64, Errno> {
        let path = call.paths().next().ok_or(Errno::EFAULT)?.to_owned();
        if path == Path::new("motd") {
            call.set_path("path", "/dev/stdin")?;
        }
        // Where the path leads, whatever links are on the way.
        if call.locate("path")?.extension().is_some_and(|extension| extension == "key") {
            return Err(Errno::EACCES);
        }
        let fd = next.run(call)?;
        opened.lock().unwrap().push(path);
        Ok(fd)
    }
}

fn main() -> Result<(), thinwall::Error> {
    let program = Runtime::new()?.load_bytes(include_bytes!("../guests/tools.wasm"))?;
    let output = program
        .command()
        .linux(Isolation::Thread)
        .args(["cat", "motd", "secret.key"])
        .stdin(Stdio::bytes("Welcome!\n"))
        .layer(Doorman)
        // Added later, so it sees the calls as the doorman leaves them.
        .layer(Trace::stderr())
        .output()?;

    println!("stdout: {:?}", String::from_utf8_lossy(&output.stdout));
    println!("stderr: {:?}", String::from_utf8_lossy(&output.stderr));
    let opened = output.layers.get::<Doorman>().expect("the layer was added").lock().unwrap();
    println!("opened: {opened:?}");
    assert_eq!(*opened, [Path::new("motd")]);
    Ok(())
}
