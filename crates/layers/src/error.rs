//! What is wrong with a layer's input.

use std::path::Path;
use std::{fmt, io};

use thinwall_kernel::Errno;

/// Why a policy, an archive, a profile or a piece of text cannot be used.
///
/// Its message names the file and the line, where there are any.
#[derive(Debug)]
pub struct Error {
    message: String,
    line: Option<usize>,
    source: Option<io::Error>,
}

impl Error {
    /// Makes an error. The message may quote the input, so control characters in it are escaped.
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
        Self {
            message: message.to_string().chars().map(escape).collect(),
            line: None,
            source: None,
        }
    }

    pub(crate) fn io(message: impl fmt::Display, source: impl Into<io::Error>) -> Self {
        Self { source: Some(source.into()), ..Self::new(message) }
    }

    pub(crate) fn unreadable(path: &Path, source: io::Error) -> Self {
        Self::io(format_args!("cannot read {}", path.display()), source)
    }

    pub(crate) fn at_line(self, line: usize) -> Self {
        Self { line: Some(line), ..self.within(format_args!("line {line}")) }
    }

    /// Puts `context`, such as a file's name, in front of the message.
    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{}: {}", Self::new(context), self.message), ..self }
    }

    /// The line of a policy that is wrong, counting from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_ref().map(|source| source as _)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.source.as_ref().map_or(io::ErrorKind::InvalidInput, Self::kind), error)
    }
}

/// Turns an error of the host's into an errno for the guest: `EIO`, if it has none.
pub(crate) fn errno(error: impl Into<io::Error>) -> Errno {
    error.into().raw_os_error().and_then(Errno::new).unwrap_or(Errno::EIO)
}

pub(crate) fn parse_errno(name: &str) -> Result<Errno, Error> {
    Errno::from_name(&name.trim().to_ascii_uppercase())
        .ok_or_else(|| Error::new(format_args!("{name:?} is not an error's name, such as EPERM")))
}
