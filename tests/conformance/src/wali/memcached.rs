//! memcached.wasm, as a threaded server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use xtask::process::CommandExt;

use crate::running::Running;

const CLIENTS: u32 = 16;
const ROUNDS: u32 = 200;
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn serves(_: &Path, mut guest: Command) -> Result<()> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    guest.args(["-l", "127.0.0.1", "-t", "4", "-u", "nobody", "-p", &address.port().to_string()]);
    let server = Running::start(&mut guest)?;
    let served = exercise(address);
    Command::new("sh").args(["-c", "kill -TERM $0", &server.id().to_string()]).run()?;
    server.wait()?.exits(0)?;
    served
}

fn exercise(address: SocketAddr) -> Result<()> {
    let mut first = Client::connect(address)?;
    first.ask("set total 0 0 1\r\n0", &["STORED"])?;
    thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS)
            .map(|id| scope.spawn(move || Client::connect(address)?.work(id)))
            .collect();
        let mut results = clients.into_iter().map(|client| client.join());
        results.try_for_each(|result| result.map_err(|_| anyhow!("a client panicked"))?)
    })?;
    first.ask("incr total 0", &[&(CLIENTS * ROUNDS).to_string()])?;

    first.ask("stats", &[])?;
    let mut stats = first.0.lines().map_while(Result::ok).take_while(|line| line != "END");
    ensure!(stats.any(|line| line == "STAT threads 4"), "the server does not report 4 threads");
    Ok(())
}

struct Client(BufReader<TcpStream>);

impl Client {
    /// Waits for the server to listen.
    fn connect(address: SocketAddr) -> Result<Self> {
        let start = Instant::now();
        let stream = loop {
            match TcpStream::connect(address) {
                Err(_) if start.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(20)),
                result => break result?,
            }
        };
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    fn ask(&mut self, request: &str, answer: &[&str]) -> Result<()> {
        self.0.get_mut().write_all(format!("{request}\r\n").as_bytes())?;
        for expected in answer {
            let mut line = String::new();
            self.0.read_line(&mut line)?;
            ensure!(line.trim_end() == *expected, "expected {expected:?}, got {line:?}");
        }
        Ok(())
    }

    fn work(&mut self, id: u32) -> Result<()> {
        for round in 0..ROUNDS {
            let key = format!("key-{id}-{round}");
            let value = key.repeat(round as usize + 1);
            self.ask(&format!("set {key} 0 0 {}\r\n{value}", value.len()), &["STORED"])?;
            self.ask("incr total 1 noreply", &[])?;
            let header = format!("VALUE {key} 0 {}", value.len());
            self.ask(&format!("get {key}"), &[&header, &value, "END"])?;
        }
        Ok(())
    }
}
