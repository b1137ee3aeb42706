//! QEMU's own network, which turns the machine's packets into sockets of the host's and back.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use serde_json::{Value, json};
use thinwall::abi::boot::SUPERVISED_ADDRESS;
use thinwall::abi::boot::channel::Protocol;

/// The columns of `info usernet` that have a socket's descriptor, and the bytes that its peer has yet
/// to take.
const DESCRIPTOR: usize = 1;
const UNSENT: usize = 6;

/// Checks that the host can bind an address, and returns it with its port.
pub(super) fn try_bind(
    protocol: Protocol,
    address: SocketAddrV4,
) -> rustix::io::Result<SocketAddrV4> {
    let kind = if protocol == Protocol::Tcp { SocketType::STREAM } else { SocketType::DGRAM };
    let socket = net::socket(AddressFamily::INET, kind, None)?;
    net::sockopt::set_socket_reuseaddr(&socket, protocol == Protocol::Tcp)?;
    net::bind(&socket, &address)?;
    net::getsockname(&socket)?.try_into().or(Err(Errno::AFNOSUPPORT))
}

fn rule(protocol: Protocol, address: SocketAddrV4) -> String {
    format!("{}:{address}", if protocol == Protocol::Tcp { "tcp" } else { "udp" })
}

/// A copy of the socket in a row of `info usernet`, unless debugging is forbidden here.
fn borrow(qemu: Pid, columns: &[&str]) -> Option<OwnedFd> {
    let qemu = pidfd_open(qemu, PidfdFlags::empty()).ok()?;
    pidfd_getfd(qemu, columns[DESCRIPTOR].parse().ok()?, PidfdGetfdFlags::empty()).ok()
}

/// The socket, as its descriptor's link names it, and the peer's port in a line of `/proc/net/tcp`.
fn connection(line: &str) -> Option<(PathBuf, u16)> {
    let mut columns = line.split_whitespace();
    let port = u16::from_str_radix(columns.nth(2)?.split_once(':')?.1, 16).ok()?;
    Some((format!("socket:[{}]", columns.nth(6)?).into(), port))
}

pub(super) struct Usernet {
    monitor: BufReader<UnixStream>,
    qemu: Pid,
}

impl Usernet {
    pub(super) fn new(monitor: UnixStream, qemu: Pid) -> Result<Self> {
        let mut usernet = Self { monitor: BufReader::new(monitor), qemu };
        usernet.execute(&json!({ "execute": "qmp_capabilities" })).map(|_| usernet)
    }

    fn execute(&mut self, command: &Value) -> Result<Value> {
        self.monitor.get_mut().write_all(command.to_string().as_bytes())?;
        // The greeting and events come in between.
        for line in (&mut self.monitor).lines() {
            let mut message: Value = serde_json::from_str(&line?)?;
            if let Some(error) = message.get("error") {
                anyhow::bail!("QEMU has refused a command: {error}");
            } else if let Some(result) = message.get_mut("return") {
                return Ok(result.take());
            }
        }
        Err(io::Error::from(io::ErrorKind::UnexpectedEof).into())
    }

    /// Runs a command of the human monitor, and returns what that prints.
    fn run(&mut self, line: &str) -> Result<String> {
        let command =
            json!({ "execute": "human-monitor-command", "arguments": { "command-line": line } });
        Ok(self.execute(&command)?.as_str().context("QEMU has printed no text")?.into())
    }

    /// Calls `visit` with the columns of each TCP socket.
    fn each_socket(&mut self, mut visit: impl FnMut(&[&str])) -> Result<()> {
        let table = self.run("info usernet")?;
        let rows = table.lines().filter(|line| line.trim_start().starts_with("TCP["));
        let rows = rows.map(|line| Vec::from_iter(line.split_whitespace()));
        rows.filter(|columns| columns.len() > UNSENT).for_each(|columns| visit(&columns));
        Ok(())
    }

    /// Has what arrives at `address` go to the same port of the machine. Returns whether QEMU could
    /// bind it.
    pub(super) fn forward(&mut self, protocol: Protocol, address: SocketAddrV4) -> Result<bool> {
        let (rule, machine) = (rule(protocol, address), SUPERVISED_ADDRESS.address);
        let complaint = self.run(&format!("hostfwd_add {rule}-{machine}:{}", address.port()))?;
        // QEMU listens with a backlog of 1, so a burst of clients would wait for seconds.
        let qemu = self.qemu;
        self.each_socket(|columns| {
            if columns[0] == "TCP[HOST_FORWARD]" {
                // If this fails, only such a burst is slower.
                let _ = borrow(qemu, columns).map(|socket| net::listen(socket, i32::MAX));
            }
        })?;
        Ok(complaint.is_empty())
    }

    pub(super) fn stop_forwarding(
        &mut self,
        protocol: Protocol,
        address: SocketAddrV4,
    ) -> Result<()> {
        self.run(&format!("hostfwd_remove {}", rule(protocol, address))).map(drop)
    }

    /// Waits until QEMU has handed Linux all that the machine has sent. It holds bytes only while a
    /// socket is full, and on Linux the guest would then still be waiting to write them.
    pub(super) fn drain(&mut self) -> Result<()> {
        while !self.slow_peers()?.is_empty() {
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// The port of each peer that QEMU holds bytes for. QEMU does not show those, and also keeps the bytes
    /// of a connection that has been reset, so Linux is asked.
    pub(super) fn slow_peers(&mut self) -> Result<Vec<u16>> {
        let (process, mut sockets) =
            (format!("/proc/{}", self.qemu.as_raw_nonzero()), HashSet::new());
        self.each_socket(|columns| {
            if columns[UNSENT] != "0" {
                sockets.extend(fs::read_link(format!("{process}/fd/{}", columns[DESCRIPTOR])));
            }
        })?;
        if sockets.is_empty() {
            return Ok(Vec::new());
        }
        let connections = fs::read_to_string(format!("{process}/net/tcp"))?;
        let slow = connections.lines().filter_map(connection).filter(|it| sockets.contains(&it.0));
        Ok(slow.map(|(_, port)| port).collect())
    }
}
