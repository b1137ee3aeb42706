//! The guest's environment, from `--env` and `--env-file`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

type Variable = (OsString, OsString);

fn split(entry: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = entry.splitn(2, |byte| *byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

/// `NAME=value`, or `NAME` for the host's value if it has one.
pub(crate) fn from_option(entry: &OsStr) -> Option<Variable> {
    let (name, value) = split(entry.as_bytes());
    let name = OsStr::from_bytes(name);
    let value = value.map(|value| OsStr::from_bytes(value).into()).or_else(|| env::var_os(name))?;
    Some((name.into(), value))
}

/// A line for each variable, as for [`from_option`]. Blank lines and lines that
/// start with `#` are skipped.
pub(crate) fn from_file(path: &Path) -> Result<Vec<Variable>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes).with_context(|| format!("cannot use {}", path.display()))
}

fn parse(bytes: &[u8]) -> Result<Vec<Variable>> {
    ensure!(!bytes.contains(&0), "it contains NUL bytes; if it is UTF-16, save it as UTF-8");
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let separator = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut variables = Vec::new();
    for (number, line) in (1..).zip(bytes.split(|byte| *byte == separator)) {
        let line = line.strip_suffix(b"\r").unwrap_or(line).trim_ascii_start();
        let line = if line.contains(&b'=') { line } else { line.trim_ascii_end() };
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let (name, value) = split(line);
        if name.is_empty() || !name.iter().all(u8::is_ascii_graphic) {
            bail!("line {number} is not NAME=value: \"{}\" is not a name", name.escape_ascii());
        }
        // Docker takes these literally and dotenv does not, so either guess would surprise someone.
        let value = value.unwrap_or_default().trim_ascii();
        let is_quoted = matches!(value, [b'"', .., b'"'] | [b'\'', .., b'\'']);
        if is_quoted || value.windows(2).any(|pair| matches!(pair, b" #" | b"\t#")) {
            bail!(
                "line {number} has quotes or a comment, and values are taken literally: \
                 remove them, or pass {} with --env if they are part of the value",
                name.escape_ascii()
            );
        }
        variables.extend(from_option(OsStr::from_bytes(line)));
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = [("A".into(), "1=2 ".into()), ("B".into(), "".into())];
        for text in ["A=1=2 \nB=", "\u{feff}# note\r\n\r\n  A=1=2 \r\nB=\r\n", "A=1=2 \rB=\r"] {
            assert_eq!(parse(text.as_bytes()).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_reported_with_its_number() {
        for line in ["export A=1", "A = 1", "=1", "A=\"1\"", "A=1 # one"] {
            let error = parse(format!("GOOD=1\n{line}\n").as_bytes()).unwrap_err();
            assert!(error.to_string().starts_with("line 2 "), "{error}");
        }
    }
}
