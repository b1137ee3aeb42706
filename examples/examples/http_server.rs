//! Runs a WASI guest that serves files from memory over HTTP.
//!
//! ```sh
//! cargo run --release --example http_server -- [ADDRESS [ARCHIVE.tar]]
//! curl http://127.0.0.1:8080/
//! ```

use std::env;
use std::error::Error;

use thinwall::{Mount, Runtime, Tar};
use tokio::net::TcpSocket;

const PAGE: &str = "<!doctype html>\n<title>Thinwall</title>\n<p>Hello from a WASI guest.\n";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = env::args().skip(1);
    let address: std::net::SocketAddr =
        args.next().as_deref().unwrap_or("127.0.0.1:8080").parse()?;
    let site = match args.next() {
        Some(archive) => Tar::open(archive)?,
        None => Tar::builder().file("index.html", PAGE).build()?,
    };

    // `std::net::TcpListener` does too, but lets only 128 clients wait to be accepted.
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(4096)?.into_std()?;
    eprintln!("listening on {}", listener.local_addr()?);

    // The guest can read the archive and accept from the listener, and do nothing else.
    let mut server = Runtime::new()?.load_bytes(include_bytes!("../server/server.wasm"))?.command();
    // Each connection takes a descriptor, and no other guest needs any.
    server.max_descriptors(u32::MAX);
    let status = server.listener(listener).mount(Mount::tar(&site, "/")).status_async().await?;
    Err(format!("the server {status}").into())
}
