//! A server under test, which says on standard error where it listens.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// Asks for a free port of loopback.
pub const ANY_PORT: &str = "127.0.0.1:0";

/// A running server, which is killed when dropped.
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    process: Killed,
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Server {
    /// Starts the command, and waits until it listens.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut process = Killed(command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?);
        let (mut stderr, mut line) =
            (BufReader::new(process.0.stderr.take().context("no pipe")?), String::new());
        stderr.read_line(&mut line)?;
        thread::spawn(move || io::copy(&mut stderr, &mut io::stderr()));
        let (_, address) = line
            .split_once("listening on ")
            .with_context(|| format!("the server said {line:?}"))?;
        Ok(Self { address: address.trim_end().parse()?, process })
    }

    /// The id of its process.
    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    /// The URL of its root.
    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    /// As [`expect`], for this server.
    pub fn expect(&self, request: (&str, &str), response: (u16, &str)) -> Result<()> {
        expect(self.address, request, response)
    }
}

/// Sends a request such as `GET /`. The response must have this status, and end with this text.
pub fn expect(
    address: SocketAddr,
    (request, body): (&str, &str),
    (status, ending): (u16, &str),
) -> Result<()> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    let headers = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    let response =
        io::read_to_string(stream).with_context(|| format!("{request} got no response"))?;
    ensure!(
        response.starts_with(&format!("HTTP/1.1 {status} ")) && response.ends_with(ending),
        "{request} should get {status} and {ending:?}, but got {response:?}"
    );
    Ok(())
}
