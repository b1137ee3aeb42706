//! The guest's environment, from `--env`, `--env-file` and `--inherit-env`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

/// A name and its value.
type Variable = (OsString, OsString);

/// The most bytes that an `--env-file` may have, since a file can be endless. It is far more than
/// Linux lets a program's environment have.
const LONGEST: u64 = 64 << 20;

fn split(entry: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = entry.splitn(2, |byte| *byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

/// The options for a program's name and its variables, besides `--env`.
#[derive(clap::Args)]
pub(crate) struct Identity {
    /// Give the guest this name as its first argument, in place of FILE
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    pub(crate) argv0: Option<OsString>,

    /// Pass on all of the host's variables
    #[arg(long)]
    inherit_env: bool,

    /// Set variables from a file with a NAME=VALUE on each line
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
}

impl Identity {
    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.env_file
    }

    pub(crate) fn read_files(&self) -> Result<Vec<Variable>> {
        Ok(self.env_file.iter().map(|path| from_file(path)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// `reads_file` says whether the guest's C library reads its variables from a file.
    pub(crate) fn inherited(&self, reads_file: bool) -> impl Iterator<Item = Variable> {
        self.inherit_env.then(|| inherited(reads_file)).into_iter().flatten()
    }
}

/// Parses a value of `--env`: `NAME=value`, or `NAME` for the host's value if it has one.
pub(crate) fn from_option(entry: &OsStr) -> Option<Variable> {
    let (name, value) = split(entry.as_bytes());
    let name = OsStr::from_bytes(name);
    let value = value.map(|value| OsStr::from_bytes(value).into()).or_else(|| env::var_os(name))?;
    Some((name.into(), value))
}

/// The host's variables. One that the guest cannot have, such as a function that bash has exported,
/// is left out with a message, since the user has not named it.
fn inherited(reads_file: bool) -> impl Iterator<Item = Variable> {
    env::vars_os().filter(move |(name, value)| {
        let has_newline = [name, value].iter().any(|text| text.as_bytes().contains(&b'\n'));
        let reason = if name.as_bytes().contains(&b'=') {
            "its name contains `=`"
        } else if reads_file && has_newline {
            "this program's C library cannot take one with a newline"
        } else {
            return true;
        };
        crate::report(format_args!("the variable {name:?} is not passed on: {reason}"));
        false
    })
}

/// Reads an `--env-file`, which has a line for each variable, as `docs/cli.md` describes.
fn from_file(path: &Path) -> Result<Vec<Variable>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes).with_context(|| format!("cannot use {}", path.display()))
}

fn parse(bytes: &[u8]) -> Result<Vec<Variable>> {
    ensure!(!bytes.contains(&0), "it contains NUL bytes; if it is UTF-16, save it as UTF-8");
    ensure!(bytes.len() as u64 <= LONGEST, "it is larger than 64 MiB");
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let separator = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut variables = Vec::new();
    for (number, line) in (1..).zip(bytes.split(|byte| *byte == separator)) {
        let line = line.strip_suffix(b"\r").unwrap_or(line).trim_ascii_start();
        let line = if line.contains(&b'=') { line } else { line.trim_ascii_end() };
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let entry = if is_literal(line) { Ok(line.into()) } else { from_dotenv(line) };
        let entry: Vec<u8> = entry.with_context(|| format!("line {number}"))?;
        variables.extend(from_option(OsStr::from_bytes(&entry)));
    }
    Ok(variables)
}

fn is_name(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(u8::is_ascii_graphic)
}

/// Whether a line is a bare `NAME=value`, whose value is every byte after the `=`, as for Docker.
fn is_literal(line: &[u8]) -> bool {
    let (name, value) = split(line);
    let value = value.unwrap_or_default().trim_ascii();
    let is_quoted = matches!(value, [b'"', .., b'"'] | [b'\'', .., b'\'']);
    is_name(name) && !is_quoted && without_comment(value) == value
}

/// Cuts off a comment, which starts at a `#` that follows a space or a tab.
fn without_comment(text: &[u8]) -> &[u8] {
    &text[..text.windows(2).position(|pair| matches!(pair, b" #" | b"\t#")).unwrap_or(text.len())]
}

/// Turns a line with `export`, quotes, spaces around its `=` or a comment into a bare one.
fn from_dotenv(line: &[u8]) -> Result<Vec<u8>> {
    let line = match line.strip_prefix(b"export") {
        Some(rest @ [b' ' | b'\t', ..]) if !rest.trim_ascii_start().starts_with(b"=") => rest,
        _ => line,
    };
    let (name, value) = split(line);
    let value = value.filter(|_| without_comment(name) == name);
    let name = without_comment(name).trim_ascii();
    if !is_name(name) {
        bail!("\"{}\" is not a name; write NAME=value", name.escape_ascii());
    }
    let Some(value) = value else { return Ok(name.into()) };
    let value = match value.trim_ascii_start() {
        [quote @ (b'"' | b'\''), rest @ ..] => unquote(*quote, rest)?,
        _ => without_comment(value).trim_ascii().into(),
    };
    Ok([name, b"=", &value].concat())
}

/// Reads a value from just after its opening quote.
fn unquote(quote: u8, mut rest: &[u8]) -> Result<Vec<u8>> {
    let mut value = Vec::new();
    loop {
        let (byte, len) = match (quote, rest) {
            (_, []) => bail!("its quote is not closed; between double quotes, \\n is a line break"),
            (_, [end, after @ ..]) if *end == quote => {
                ensure!(
                    without_comment(after).trim_ascii().is_empty(),
                    "there is text after its closing quote; between double quotes, \\\" is a quote"
                );
                return Ok(value);
            }
            (b'"', [b'\\', b'n', ..]) => (b'\n', 2),
            (b'"', [b'\\', b'r', ..]) => (b'\r', 2),
            (b'"', [b'\\', b't', ..]) => (b'\t', 2),
            (b'"', [b'\\', byte @ (b'"' | b'\\' | b'$' | b'`'), ..]) => (*byte, 2),
            (_, [byte, ..]) => (*byte, 1),
        };
        value.push(byte);
        rest = &rest[len..];
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::parse;

    fn value_of_a(line: &str) -> String {
        let [(name, value)] = &parse(line.as_bytes()).unwrap()[..] else { panic!("{line}") };
        assert_eq!(name, "A", "{line}");
        value.to_str().unwrap().into()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = [("A".into(), "1=2 ".into()), ("B".into(), "".into())];
        for text in [
            "A=1=2 \nB=",
            "\u{feff}# note\r\n\r\n  A=1=2 \r\nB=\r\n",
            "A=1=2 \rB=\r",
            "\u{feff}export A='1=2 '\r\nB = \"\" \r\n",
        ] {
            assert_eq!(parse(text.as_bytes()).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn quotes_export_and_comments_read_as_in_a_shell() {
        for line in [
            r#"A="x y""#,
            r#"A='x "y" \n $HOME'"#,
            r#"A="it's \"x\" \\ \$ \q # y" # z"#,
            "export A=1",
            "export\tA=1 \t",
            "export A= # nothing",
            "A=x#y # one # two",
            r#"A="x" # "y""#,
            "  export  A='' ",
        ] {
            let script = format!("{line}\nprintf %s \"$A\"");
            let shell = Command::new("sh").args(["-c", &script]).output().unwrap();
            assert!(shell.status.success(), "{line}");
            assert_eq!(value_of_a(line).as_bytes(), shell.stdout, "{line}");
        }
    }

    #[test]
    fn dotenv_is_followed_beyond_the_shell_but_nothing_is_expanded() {
        for (line, value) in [
            ("A = x y ", "x y"),
            (r#"A="1\n2\t""#, "1\n2\t"),
            ("A=it's # fine", "it's"),
            (r#"A="$HOME ${HOME} $(id) `id`""#, "$HOME ${HOME} $(id) `id`"),
            ("export A=$HOME", "$HOME"),
        ] {
            assert_eq!(value_of_a(line), value);
        }
        let path = [("PATH".into(), std::env::var_os("PATH").unwrap())];
        for line in ["PATH", "export PATH", "PATH # as in PATH=/bin"] {
            assert_eq!(parse(line.as_bytes()).unwrap(), path, "{line}");
        }
    }

    #[test]
    fn a_bare_value_keeps_every_byte() {
        for value in [" x ", "#fff", " #fff", "\"x", "x\"", "\"x\"y", "'", "\"x\"#y", r"a\nb", "$B"]
        {
            assert_eq!(value_of_a(&format!("A={value}")), value);
        }
        assert_eq!(parse(b"export=1").unwrap(), [("export".into(), "1".into())]);
    }

    #[test]
    fn a_bad_line_is_reported_with_its_number() {
        for (line, cause) in [
            ("=1", "not a name"),
            ("A B=1", "\"A B\" is not a name"),
            ("export A=\"1", "not closed"),
            ("A=\"1\\\"", "not closed"),
            ("A=\"1\" \"2\"", "after its closing quote"),
        ] {
            let error = format!("{:#}", parse(format!("GOOD=1\n{line}\n").as_bytes()).unwrap_err());
            assert!(error.starts_with("line 2: ") && error.contains(cause), "{error}");
        }
    }
}
