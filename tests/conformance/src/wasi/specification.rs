//! The .json file beside a case, which says how to run it and what to expect.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jzon::JsonValue;

#[derive(Default)]
pub(super) struct Specification {
    pub(super) args: Vec<String>,
    /// Each as `NAME=VALUE`.
    pub(super) env: Vec<String>,
    /// The folder beside the case that the guest sees as `/`.
    pub(super) root: Option<String>,
    /// Folders beside the case that the guest sees under their own names.
    pub(super) dirs: Vec<String>,
    pub(super) exit_code: i32,
    pub(super) stdout: Option<String>,
    pub(super) stderr: Option<String>,
}

impl Specification {
    /// A module that has no such file is given nothing, and must succeed.
    pub(super) fn of(module: &Path) -> Result<Self> {
        let path = module.with_extension("json");
        if !path.try_exists()? {
            return Ok(Self::default());
        }
        let read = || Self::parse(&fs::read_to_string(&path)?);
        read().with_context(|| format!("in {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let json = jzon::parse(text)?;
        ensure!(json.is_object(), "expected an object");
        let mut parsed = Self::default();
        for (key, value) in json.entries() {
            match key {
                "args" if value.is_array() => {
                    parsed.args = value.members().map(string).collect::<Result<_>>()?;
                }
                "env" if value.is_object() => {
                    for (name, value) in value.entries() {
                        parsed.env.push(format!("{name}={}", string(value)?));
                    }
                }
                "dirs" if value.is_array() => {
                    parsed.dirs = value.members().map(string).collect::<Result<_>>()?;
                }
                "root" => parsed.root = Some(string(value)?),
                "exit_code" => parsed.exit_code = value.as_i32().context("expected a number")?,
                "stdout" => parsed.stdout = Some(string(value)?),
                "stderr" => parsed.stderr = Some(string(value)?),
                // To ignore it could let a case pass with its expectation unchecked.
                _ => bail!("this runner does not understand \"{key}\": {value}"),
            }
        }
        Ok(parsed)
    }
}

fn string(value: &JsonValue) -> Result<String> {
    value.as_str().map(str::to_owned).with_context(|| format!("expected a string, not {value}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_runner_would_not_check_is_refused() {
        for text in [r#"{"operations": []}"#, r#"{"args": "one"}"#, r#"{"stdout": 1}"#, "[]"] {
            assert!(Specification::parse(text).is_err(), "{text}");
        }
    }
}
