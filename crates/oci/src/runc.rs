//! runc's command line: options, a command, its options, and then the container's id.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

/// The options that take no value, among those of runc itself and of `create`, `run` and `exec`.
const SWITCHES: &str = "debug systemd-cgroup help h version v detach d keep no-subreaper no-pivot \
                        no-new-keyring tty t no-new-privs ignore-paused";

/// Names without their dashes, and values.
#[derive(Debug, Default)]
pub(crate) struct Options(Vec<(String, Option<String>)>);

impl Options {
    /// Takes the options from the front of `words`.
    fn parse(words: &mut VecDeque<String>) -> Self {
        let mut options = Vec::new();
        while let Some(word) = words.pop_front_if(|word| word.starts_with('-')) {
            options.push(match word.trim_start_matches('-') {
                "" => break,
                name if SWITCHES.split(' ').any(|it| it == name) => (name.into(), None),
                word => match word.split_once('=') {
                    Some((name, value)) => (name.into(), Some(value.into())),
                    None => (word.into(), words.pop_front()),
                },
            });
        }
        Self(options)
    }

    /// The last value that was given under one of these names.
    pub(crate) fn get(&self, names: &[&str]) -> Option<&str> {
        self.0.iter().rfind(|(name, _)| names.contains(&&**name))?.1.as_deref()
    }

    /// Replaces every value that was given under one of these names.
    pub(crate) fn set(&mut self, names: &[&str], value: impl ToString) {
        self.0.retain(|(name, _)| !names.contains(&&**name));
        self.0.push((names[0].into(), Some(value.to_string())));
    }

    fn words(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, value)| match value {
            Some(value) => format!("--{name}={value}"),
            None => format!("--{name}"),
        })
    }
}

/// A call of runc.
#[derive(Debug)]
pub(crate) struct Invocation {
    global: Options,
    pub(crate) command: String,
    pub(crate) options: Options,
    operands: VecDeque<String>,
}

/// What `runc state` says of a container.
#[derive(Deserialize)]
pub(crate) struct State {
    pub(crate) pid: u32,
    pub(crate) bundle: PathBuf,
}

impl Invocation {
    pub(crate) fn parse(mut words: VecDeque<String>) -> Option<Self> {
        let global = Options::parse(&mut words);
        let command = words.pop_front()?;
        Some(Self { global, command, options: Options::parse(&mut words), operands: words })
    }

    /// The state of the container that this call is about, if it has one.
    pub(crate) fn state(&self) -> Option<State> {
        let output = self.runc("state").arg(self.operands.front()?).output().ok()?;
        serde_json::from_slice(&output.stdout).ok()
    }

    fn runc(&self, command: &str) -> Command {
        let mut runc = Command::new("runc");
        runc.args(self.global.words()).arg(command);
        runc
    }

    /// Has runc leave one more descriptor to the process, and returns its number.
    pub(crate) fn preserve_another(&mut self) -> Result<RawFd> {
        const NAMES: &[&str] = &["preserve-fds"];
        let count = self.options.get(NAMES).map_or(Ok(0), str::parse::<u16>);
        let count = RawFd::from(count.context("--preserve-fds takes a number")?);
        self.options.set(NAMES, count + 1);
        Ok(3 + count)
    }

    /// Executes runc, which finds each of these files under its number.
    #[expect(unsafe_code, reason = "puts files at fixed numbers")]
    pub(crate) fn exec(&self, files: &[(RawFd, File)]) -> Result<std::convert::Infallible> {
        let above = files.iter().map(|(number, _)| number + 1).max().unwrap_or_default();
        let copies = files.iter().map(|(_, file)| rustix::io::fcntl_dupfd_cloexec(file, above));
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        for ((number, _), copy) in files.iter().zip(&copies) {
            // SAFETY: only `files` can own that number. It stays open, and they are not used again.
            if unsafe { libc::dup2(copy.as_raw_fd(), *number) } < 0 {
                return Err(std::io::Error::last_os_error().into());
            }
        }
        Err(exec(self.runc(&self.command).args(self.options.words()).args(&self.operands)))
    }

    /// Adds an error to runc's log, from where containerd takes it for the container's status.
    pub(crate) fn log(&self, message: &str) {
        let line = match self.global.get(&["log-format"]) {
            Some("json") => serde_json::json!({ "level": "error", "msg": message }).to_string(),
            _ => format!("level=error msg={message:?}"),
        };
        if let Some(path) = self.global.get(&["log"]) {
            let log = File::options().append(true).create(true).open(path);
            let _ = log.and_then(|mut log| log.write_all((line + "\n").as_bytes()));
        }
    }
}

/// Executes runc, and says why that has failed.
pub(crate) fn exec(runc: &mut Command) -> anyhow::Error {
    anyhow!(runc.exec()).context("cannot start runc; install it on containerd's PATH")
}
