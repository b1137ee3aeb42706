//! Finds out where a guest's time goes.
//!
//! ```sh
//! cargo run --release --example profile -- [PAGE.html]
//! ```

use std::error::Error;
use std::{env, fs};

use thinwall::layers::Profiler;
use thinwall::{Mount, Runtime};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("logs"))?;
    let mut command =
        Runtime::new()?.load_bytes(include_bytes!("../guests/chatter.wat"))?.command();
    let output = command.mount(Mount::dir(&folder, "/")).layer(Profiler::new()).output()?;
    let profile = output.profile("chatter.wat").expect("the profiler was added");

    println!("{:.1?}\n{:.1?}\n", profile.startup, profile.time);
    for (name, calls) in profile.wasi.iter().chain(&profile.syscalls) {
        println!(
            "{name:<18} {:>6} calls {:>6} bytes, median {:?}",
            calls.count, calls.bytes, calls.p50
        );
    }
    println!();
    profile.findings.iter().for_each(|finding| println!("- {}", finding.message));
    assert!(profile.findings.iter().any(|finding| finding.kind == "tiny-writes"));

    if let Some(page) = env::args_os().nth(1) {
        fs::write(page, profile.to_html())?;
    }
    Ok(())
}
