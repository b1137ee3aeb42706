//! The server as a native program: serves the working directory on a free port of loopback.

use std::fs::File;
use std::io;
use std::net::TcpListener;

fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    rustix::net::listen(&listener, i32::MAX)?;
    listener.set_nonblocking(true)?;
    eprintln!("listening on {}", listener.local_addr()?);
    Err(thinwall_example_server::serve(&listener.into(), File::open(".")?.into()))
}
