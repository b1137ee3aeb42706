//! A WASI reactor as a plugin: typed calls, bytes in and out, and a host function with state.
//!
//! ```sh
//! cargo run --example plugin
//! ```

use std::time::Duration;

use thinwall::{Error, Host, Runtime};

/// What the host keeps for each instance.
#[derive(Default)]
struct Journal {
    lines: Vec<String>,
}

fn main() -> Result<(), Error> {
    let program = Runtime::new()?.load_bytes(include_bytes!("../guests/shout.wat"))?;
    let mut plugin = program
        .command()
        .host_fn("host", "log", |host: &mut Host<'_, Journal>, ptr: u32, len: u32| {
            let line = host.read_string(ptr, len)?;
            host.state().lines.push(line);
            Ok(())
        })
        // For each call, not for the life of the instance.
        .timeout(Duration::from_secs(5))
        .instantiate_with(Journal::default())?;
    print!("_initialize printed: {}", String::from_utf8_lossy(&plugin.take_stdout()));

    let quotient: i32 = plugin.call("divide", (84, 2))?;
    println!("divide(84, 2) = {quotient}");
    assert_eq!(quotient, 42);

    let reply = plugin.call_bytes("shout", "hello, plugin")?;
    println!("shout replied {:?}", String::from_utf8_lossy(&reply));
    assert_eq!(reply, b"HELLO, PLUGIN");

    // A trap may leave the guest's data half changed, so the instance takes no more calls.
    let trapped = plugin.call::<_, i32>("divide", (1, 0)).unwrap_err();
    println!("divide(1, 0): {trapped}");
    assert!(matches!(trapped, Error::Ended(_)));
    assert!(matches!(plugin.call_bytes("shout", "anyone?"), Err(Error::AlreadyEnded(_))));

    // The host's state outlives it.
    let journal = plugin.into_state();
    println!("The plugin logged {:?}.", journal.lines);
    assert_eq!(journal.lines, ["hello, plugin"]);
    Ok(())
}
