//! Hosts a plug-in that is a component, with the WIT in `renderer/wit`. Its types are plain Rust
//! types here, and nothing is generated.
//!
//! ```sh
//! cargo run --example component
//! ```

use std::time::Duration;

use serde::{Deserialize, Serialize};
use thinwall::{Error, Host, Runtime};

#[derive(Serialize)]
struct Request<'a> {
    title: &'a str,
    paragraphs: &'a [&'a str],
    max_words: Option<u32>,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Reply {
    html: String,
    word_count: u32,
}

#[derive(Debug, Deserialize, PartialEq)]
enum RenderError {
    NoTitle,
    TooLong(u32),
}

#[derive(Debug, Deserialize)]
enum Level {
    Info,
    Warning,
}

type Rendered = Result<Reply, RenderError>;

fn main() -> Result<(), Error> {
    let log = |host: &mut Host<'_, Vec<String>>, (level, text): (Level, String)| {
        host.state().push(format!("{level:?}: {text}"));
        Ok(())
    };
    let program = Runtime::new()?.load_bytes(include_bytes!("../renderer/renderer.wasm"))?;
    let mut plugin = program
        .command()
        .host_fn_typed("example:plugin/host", "log", log)
        .timeout(Duration::from_secs(5))
        .max_memory(64 << 20)
        .instantiate_with(Vec::<String>::new())?;

    let request = Request { title: "Q&A", paragraphs: &["Is 1 < 2?", "Yes."], max_words: None };
    let reply: Rendered = plugin.call_typed("render", (&request,))?;
    println!("{reply:?}");
    let html = "<h1>Q&amp;A</h1><p>Is 1 &lt; 2?</p><p>Yes.</p>".into();
    assert_eq!(reply, Ok(Reply { html, word_count: 5 }));

    // A value that does not fit never reaches the plug-in, which lives on.
    let mismatch = plugin.call_typed::<_, Rendered>("render", (("Q&A", [1, 2], ()),));
    println!("{}", mismatch.unwrap_err());

    let reply: Rendered =
        plugin.call_typed("render", (Request { max_words: Some(3), ..request },))?;
    println!("{reply:?}");
    assert_eq!(reply, Err(RenderError::TooLong(5)));

    println!("The plug-in logged {:?}.", plugin.state());
    assert_eq!(plugin.state(), &["Info: rendering Q&A", "Warning: Q&A is too long"]);
    Ok(())
}
