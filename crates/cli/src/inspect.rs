//! `thinwall inspect`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use thinwall::Errno;
use thinwall::abi::{IMPORT_PREFIX, MODULE, Support};

use crate::loading;

/// Lists the syscalls that a Linux guest imports, and which of them are unsupported.
#[derive(clap::Args)]
pub(crate) struct Inspect {
    #[command(flatten)]
    limits: loading::Limits,

    /// The module, in binary or as text
    file: PathBuf,
}

impl Inspect {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let inspection = self.limits.builder().inspect(&self.file)?;
        let (mut supported, mut unsupported, mut others) = (Vec::new(), Vec::new(), Vec::new());
        let mut refuse = |name: &str, errno: Errno, reason: &str| {
            unsupported.push(format!("{name:<20} {errno}: {reason}"));
        };
        for syscall in inspection.syscalls().iter() {
            match syscall.support() {
                Support::Refused(errno, reason) => refuse(syscall.name(), errno, reason),
                _ => supported.push(syscall.name().to_owned()),
            }
        }
        for (module, name) in inspection.other_imports() {
            match name.strip_prefix(IMPORT_PREFIX).filter(|_| module == MODULE) {
                Some(name) => refuse(&name.escape_debug().to_string(), Errno::ENOSYS, "unknown"),
                None => others.push(format!("{}.{}", module.escape_debug(), name.escape_debug())),
            }
        }

        let report = [
            section("Supported syscalls", supported, " "),
            section("Unsupported syscalls", unsupported, "\n  "),
            section("Other imported functions", others, " "),
        ];
        match io::stdout().write_all(report.join("\n").as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

/// A heading with a count, and the items in order, in lines of about 80 columns.
fn section(heading: &str, mut items: Vec<String>, separator: &str) -> String {
    items.sort();
    let mut text = format!("{heading}: {}", items.len());
    for (index, item) in items.iter().enumerate() {
        let column = text.len() - text.rfind('\n').unwrap_or(0);
        text += if index == 0 || column + item.len() > 80 { "\n  " } else { separator };
        text += item;
    }
    text + "\n"
}
