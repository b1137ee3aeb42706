//! Gives guests a file system that exists only in memory.
//!
//! ```sh
//! cargo run --example tar_image
//! cargo run --example tar_image -- ARCHIVE.tar PATH...    # prints those files of an archive
//! ```

use std::env;
use std::error::Error;

use thinwall::{Isolation, Mount, Runtime, Stdio, Tar};

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::new()?;
    let mut cat = runtime.load_bytes(include_bytes!("../guests/tools.wasm"))?.command();
    cat.linux(Isolation::Thread).arg("cat").stderr(Stdio::inherit());

    let mut args = env::args_os().skip(1);
    if let Some(archive) = args.next() {
        cat.mount(Mount::tar(&Tar::open(archive)?, "/")).args(args).stdout(Stdio::inherit());
        std::process::exit(cat.status()?.code().unwrap_or(1));
    }

    let image = Tar::builder()
        .file("etc/motd", "Hello from memory!\n")
        .symlink("greeting.txt", "etc/motd")
        .build()?;
    let root = Mount::tar(&image, "/");

    // The image is all that this guest has, so it finds one file of the two.
    let linux = cat.mount(root.clone()).args(["/etc/motd", "/etc/passwd"]).output()?;
    // Any number of guests share an image. This one prints greeting.txt.
    let mut greet = runtime.load_bytes(include_bytes!("../guests/greet.wat"))?.command();
    let wasi = greet.mount(root).output()?;

    for (kind, output) in [("Linux", linux), ("WASI", wasi)] {
        print!("The {kind} guest read: {}", String::from_utf8_lossy(&output.stdout));
        assert_eq!(output.stdout, b"Hello from memory!\n");
    }
    Ok(())
}
