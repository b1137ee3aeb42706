//! The part of `thinwall run`'s command line that the peer understands.

use thinwall::wasmtime::error::Context;
use thinwall::wasmtime::{Result, bail, ensure};
use wasmtime_wasi::FsPerms;

const USAGE: &str = "usage: wasi-peer run [--dir HOST[::GUEST]] [--ro-dir HOST[::GUEST]] \
                     [--env NAME=VALUE] FILE [ARG]...";

pub(crate) struct Options {
    pub(crate) dirs: Vec<Dir>,
    pub(crate) env: Vec<(String, String)>,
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
        let (mut dirs, mut env) = (vec![], vec![]);
        loop {
            let word = words.next().context(USAGE)?;
            let mut value = || words.next().with_context(|| format!("{word} needs a value"));
            match &*word {
                "--dir" => dirs.push(Dir::parse(&value()?, FsPerms::ReadWrite)),
                "--ro-dir" => dirs.push(Dir::parse(&value()?, FsPerms::ReadOnly)),
                "--env" => {
                    let entry = value()?;
                    let (name, value) = entry.split_once('=').context("--env needs NAME=VALUE")?;
                    env.push((name.to_owned(), value.to_owned()));
                }
                _ if word.starts_with('-') => bail!("unknown option {word}\n{USAGE}"),
                _ => return Ok(Self { dirs, env, file: word, args: words.collect() }),
            }
        }
    }
}

impl Dir {
    fn parse(value: &str, permissions: FsPerms) -> Self {
        let (host, guest) = value.split_once("::").unwrap_or((value, value));
        Self { host: host.to_owned(), guest: guest.to_owned(), permissions }
    }
}
