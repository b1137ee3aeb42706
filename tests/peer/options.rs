//! The part of `thinwall run`'s command line that the peer understands.

use std::net::ToSocketAddrs;
use std::time::Duration;

use ipnet::IpNet;
use thinwall::wasmtime::error::Context;
use thinwall::wasmtime::{Result, bail, ensure};
use wasmtime_wasi::FsPerms;

const USAGE: &str = "usage: wasi-peer run [--dir HOST[::GUEST]] [--ro-dir HOST[::GUEST]] \
                     [--env NAME=VALUE] [--argv0 NAME] [--net CIDR|HOST] [--timeout Nms] \
                     FILE [ARG]...";

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) dirs: Vec<Dir>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) argv0: Option<String>,
    pub(crate) nets: Vec<IpNet>,
    /// Whether `--net` had a host's name. wasmtime-wasi looks up every name, or none.
    pub(crate) has_names: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) file: String,
    pub(crate) args: Vec<String>,
}

pub(crate) struct Dir {
    pub(crate) host: String,
    pub(crate) guest: String,
    pub(crate) permissions: FsPerms,
}

impl Options {
    pub(crate) fn parse(mut words: impl Iterator<Item = String>) -> Result<Self> {
        ensure!(words.next().as_deref() == Some("run"), "{USAGE}");
        let mut options = Self::default();
        loop {
            let word = words.next().context(USAGE)?;
            let mut value = || words.next().with_context(|| format!("{word} needs a value"));
            match &*word {
                "--dir" => options.dirs.push(Dir::parse(&value()?, FsPerms::ReadWrite)),
                "--ro-dir" => options.dirs.push(Dir::parse(&value()?, FsPerms::ReadOnly)),
                "--env" => {
                    let entry = value()?;
                    let (name, value) = entry.split_once('=').context("--env needs NAME=VALUE")?;
                    options.env.push((name.to_owned(), value.to_owned()));
                }
                "--argv0" => options.argv0 = Some(value()?),
                "--net" => options.grant(&value()?)?,
                "--timeout" => {
                    let millis = value()?.strip_suffix("ms").and_then(|it| it.parse().ok());
                    options.timeout = Some(Duration::from_millis(millis.context(USAGE)?));
                }
                _ if word.starts_with('-') => bail!("unknown option {word}\n{USAGE}"),
                _ => return Ok(Self { file: word, args: words.collect(), ..options }),
            }
        }
    }

    fn grant(&mut self, value: &str) -> Result<()> {
        if let Ok(net) = value.parse() {
            self.nets.push(net);
            return Ok(());
        }
        let found = (value, 0).to_socket_addrs().with_context(|| format!("no host {value}"))?;
        self.nets.extend(found.map(|address| IpNet::from(address.ip())));
        self.has_names = true;
        Ok(())
    }
}

impl Dir {
    fn parse(value: &str, permissions: FsPerms) -> Self {
        let (host, guest) = value.split_once("::").unwrap_or((value, value));
        Self { host: host.to_owned(), guest: guest.to_owned(), permissions }
    }
}
