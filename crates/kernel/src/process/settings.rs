//! What a guest starts with.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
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

/// A program's arguments and environment.
pub(crate) struct Arguments {
    pub(crate) args: Vec<CString>,
    /// A string `NAME=value` for each variable.
    pub(crate) environment: Vec<CString>,
}

impl Arguments {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let arg = |arg: &OsString| {
            CString::new(arg.as_bytes()).map_err(|_| Error::InvalidArgument(arg.clone()))
        };
        let variable = |(name, value): (&OsString, &OsString)| {
            let is_name = !name.is_empty() && !name.as_bytes().contains(&b'=');
            let text = CString::new([name.as_bytes(), b"=", value.as_bytes()].concat());
            text.ok().filter(|_| is_name).ok_or_else(|| Error::InvalidEnvironment(name.clone()))
        };
        Ok(Self {
            args: settings.args.iter().map(arg).collect::<Result<_, _>>()?,
            environment: settings.environment.iter().map(variable).collect::<Result<_, _>>()?,
        })
    }

    /// The file from which upstream's C library reads its environment. Each variable takes one
    /// line, so one that is empty or contains a newline is left out.
    pub(crate) fn environment_file(&self) -> Vec<u8> {
        let lines = self.environment.iter().map(CString::as_bytes);
        let lines = lines.filter(|line| !line.is_empty() && !line.contains(&b'\n'));
        lines.flat_map(|line| [line, b"\n"]).flatten().copied().collect()
    }

    /// Fails if [`environment_file`](Self::environment_file) would leave a variable out.
    pub(super) fn check_environment_file(&self) -> Result<(), Error> {
        let mut variables = self.environment.iter().map(CString::as_bytes);
        variables.find(|variable| variable.contains(&b'\n')).map_or(Ok(()), |variable| {
            let name = variable.split(|byte| *byte == b'=').next().unwrap_or_default();
            Err(Error::InvalidEnvironment(OsStr::from_bytes(name).into()))
        })
    }
}
