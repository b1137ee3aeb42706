//! What a guest starts with.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::limits::Limits;

/// The settings of a run that are plain data. Every builder in Thinwall fills in this one struct,
/// and a subprocess is sent the same struct.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    /// The arguments. The first is the program's name.
    pub args: Vec<OsString>,
    /// The environment variables.
    pub environment: BTreeMap<OsString, OsString>,
    /// The working directory, if it is not the host's. This is no `PathBuf`, for which serde would
    /// demand UTF-8.
    pub directory: Option<OsString>,
    /// The file that a Linux guest's module was loaded from, for `/proc/self/exe`.
    pub program: Option<OsString>,
    /// The limits.
    pub limits: Limits,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The values of variables may be secrets.
        f.debug_struct("Settings")
            .field("args", &self.args)
            .field("environment", &self.environment.keys())
            .field("directory", &self.directory)
            .field("limits", &self.limits)
            .finish()
    }
}

/// A program's arguments and environment, in the form in which the guest reads them.
pub(crate) struct Arguments {
    pub(crate) args: Vec<CString>,
    /// A line `NAME=value` for each variable.
    pub(crate) environment: Vec<u8>,
}

impl Arguments {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let check = |arg: &OsString| {
            CString::new(arg.as_bytes()).map_err(|_| Error::InvalidArgument(arg.clone()))
        };
        let args = settings.args.iter().map(check).collect::<Result<_, _>>()?;
        let mut environment = Vec::new();
        for (name, value) in &settings.environment {
            let line = [name.as_bytes(), b"=", value.as_bytes()].concat();
            let bad_name = name.is_empty() || name.as_bytes().contains(&b'=');
            if bad_name || line.contains(&b'\n') || line.contains(&0) {
                return Err(Error::InvalidEnvironment(name.clone()));
            }
            environment.extend(line);
            environment.push(b'\n');
        }
        Ok(Self { args, environment })
    }

    /// The arguments and environment that `execve` was given. A variable that is empty or contains
    /// a newline is left out, since each takes one line.
    pub(crate) fn of_exec(args: Vec<CString>, variables: &[CString]) -> Self {
        let lines = variables.iter().map(|variable| variable.as_bytes());
        let lines = lines.filter(|line| !line.is_empty() && !line.contains(&b'\n'));
        Self {
            args,
            environment: lines.flat_map(|line| [line, b"\n"]).flatten().copied().collect(),
        }
    }
}
