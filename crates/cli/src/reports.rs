//! What `thinwall run` writes once the guest has ended: profiles, and a policy.
//!
//! A guest that took this process over would leave nobody to write them. So with a report, the
//! guest runs on a thread or in a subprocess, and signals are forwarded to it.

use std::path::PathBuf;
use std::thread;

use anyhow::{Result, bail};
use rustix::process::{Pid, getpgid, getpgrp};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use thinwall::layers::Recorder;
use thinwall::{Command, ExitStatus, Output, Stdio};
use thinwall_os::signals::is_ignored;

use crate::destination::{self, Destination};
use crate::{interrupt, mounts};

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
#[group(id = "reports")]
pub(crate) struct Options {
    /// Write where the time went, as JSON or as a page with charts
    #[arg(long, value_name = "FILE.json|FILE.html")]
    profile: Vec<PathBuf>,

    /// Write a policy that allows what this run did, and nothing else
    #[arg(long, value_name = "FILE")]
    write_policy: Option<PathBuf>,
}

/// What a report is: a profile as JSON or as HTML, or a policy.
#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Html,
    Policy,
}

/// The reports that were asked for, and where each goes.
pub(crate) struct Reports(Vec<(Format, Destination)>);

impl Options {
    /// Checks the files, so that no run is wasted on one that cannot be written.
    pub(crate) fn open(&self, inputs: &[PathBuf]) -> Result<Reports> {
        let mut files = Vec::<(_, Destination)>::new();
        let profiles = self.profile.iter().map(|path| {
            match path.extension().map(|end| end.to_ascii_lowercase()) {
                Some(end) if end == "json" => Ok((Format::Json, path)),
                Some(end) if end == "html" || end == "htm" => Ok((Format::Html, path)),
                _ => bail!(
                    "--profile takes a file that ends in .json or .html, not {}",
                    path.display()
                ),
            }
        });
        for wanted in
            profiles.chain(self.write_policy.iter().map(|path| Ok((Format::Policy, path))))
        {
            let (format, path) = wanted?;
            let file = Destination::open(path, inputs)?;
            if files.iter().any(|(_, other)| other.collides_with(&file)) {
                bail!("{} is named for two reports", path.display());
            }
            files.push((format, file));
        }
        Ok(Reports(files))
    }
}

impl Reports {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has_profile(&self) -> bool {
        self.0.iter().any(|(format, _)| *format != Format::Policy)
    }

    pub(crate) fn has_policy(&self) -> bool {
        self.0.iter().any(|(format, _)| *format == Format::Policy)
    }

    /// Writes the reports, and returns the guest's status. `title` names the program in a profile.
    pub(crate) fn write(self, output: &Output, title: &str) -> Result<ExitStatus> {
        let profile = output.profile(title);
        let text = |(format, _): &(Format, _)| {
            let text = match format {
                Format::Json => profile.as_ref().map(|profile| profile.to_json()),
                Format::Html => profile.as_ref().map(|profile| profile.to_html()),
                Format::Policy => output.layers.get::<Recorder>().map(|run| run.policy().to_toml()),
            };
            text.expect("its layer was added")
        };
        let texts: Vec<_> = self.0.iter().map(text).collect();
        let outputs = self.0.iter().zip(&texts).map(|((_, to), text)| (to, text.as_bytes()));
        let (streams, files): (Vec<_>, Vec<_>) = outputs.partition(|(to, _)| to.is_stream());
        let saved = destination::write_all(&files);
        if saved.is_err() {
            files.iter().for_each(|(file, _)| file.disown_changes());
        }
        saved.and(destination::write_all(&streams))?;
        Ok(output.status.clone())
    }
}

/// Runs the guest with this process's streams, passes signals on to it, and removes its scratches.
pub(crate) fn run_beside(command: &mut Command, mounts: &mounts::Loaded<'_>) -> Result<Output> {
    let forwarded = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let heeded = forwarded.into_iter().filter(|signal| !is_ignored(*signal));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(heeded)?;
    interrupt::hand_over();
    let _scratches = mounts.apply(command)?;
    let child = command
        .stdin(Stdio::inherit())
        .stdout(Stdio::inherit())
        .stderr(Stdio::inherit())
        .spawn()?;
    let id = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let signaller = child.signaller();
    thread::spawn(move || {
        for info in &mut signals {
            // A terminal signals the whole process group, so a guest in this group has the signal
            // already.
            let has_it = info.si_code > 0 && id.is_some() && getpgid(id) == Ok(getpgrp());
            let _ = (!has_it).then(|| signaller.send(info.si_signo));
        }
    });
    Ok(child.wait_with_output()?)
}
