//! A policy as TOML. `docs/layers.md` describes the format.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use thinwall_kernel::{Errno, Syscall};
use toml::Spanned;

use super::endpoints::Range;
use super::{Endpoints, Policy, Rules, Verdict};
use crate::error::parse_errno;
use crate::{Calls, Error};

const VERSION: i64 = 1;

/// The most bytes that a policy's file may have, since a file can be endless. It is far more than
/// any policy needs.
const LONGEST: u64 = 1 << 20;

/// Calls that always failed when version 1 was made, so a file may name them to no effect. Layers
/// now see them as `execve` and `kill`, whose verdicts such a name must not decide.
const INERT: [&str; 2] = ["execveat", "pidfd_send_signal"];

/// A list of strings, each with its place in the text for error messages.
type List = Vec<Spanned<String>>;

/// A policy's version alone. It is read first, since another version may have other keys.
#[derive(Deserialize)]
struct Head {
    version: Option<Spanned<i64>>,
}

/// A policy's file, key for key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[expect(dead_code, reason = "`Head` has read it")]
    version: i64,
    default: Option<Fallback>,
    errno: Option<Spanned<String>>,
    allow: Option<Spanned<List>>,
    #[serde(default)]
    deny: List,
    #[serde(default)]
    kill: List,
    #[serde(default)]
    native_exec: bool,
    #[serde(default)]
    log_only: bool,
    #[serde(default)]
    errors: BTreeMap<Spanned<String>, List>,
    #[serde(default)]
    network: NetworkTable,
}

/// The value of `default`: what becomes of a call that no list names.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fallback {
    Allow,
    Deny,
    Kill,
}

/// The table `[network]`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the lists `allow` and `deny`")]
struct NetworkTable {
    allow: Option<List>,
    #[serde(default)]
    deny: List,
    #[serde(default)]
    unchecked_sockets: bool,
}

/// The text of a policy, with parsers whose errors name the line.
struct PolicyText<'a>(&'a str);

impl PolicyText<'_> {
    fn line(&self, offset: usize) -> usize {
        1 + self.0.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn parse<T: for<'de> Deserialize<'de>>(&self) -> Result<T, Error> {
        toml::from_str(self.0).map_err(|error| {
            let message = error.message().replace("unknown field", "unknown key");
            Error::new(message).at_line(self.line(error.span().map_or(0, |span| span.start)))
        })
    }

    fn read<T>(
        &self,
        text: &Spanned<String>,
        parse: impl Fn(&str) -> Result<T, Error>,
    ) -> Result<T, Error> {
        parse(text.get_ref()).map_err(|error| error.at_line(self.line(text.span().start)))
    }

    fn check_version(&self) -> Result<(), Error> {
        match self.parse::<Head>()?.version {
            None => {
                Err(Error::new(format_args!("a policy starts with `version = {VERSION}`"))
                    .at_line(1))
            }
            Some(version) if *version.get_ref() == VERSION => Ok(()),
            Some(other) => Err(Error::new(format_args!(
                "this is version {other}, and this release reads only version {VERSION}"
            ))
            .at_line(self.line(other.span().start))),
        }
    }

    /// Fills in `verdicts` from the document's lists. A syscall's name overrides a group, and a
    /// group overrides `@all`. The lists have no order, so two entries of equal rank must agree.
    fn verdicts(&self, document: &Document, verdicts: &mut [Verdict]) -> Result<(), Error> {
        let Document { allow, deny, kill, errors, .. } = document;
        let mut lists = vec![(deny, Verdict::Deny), (kill, Verdict::Kill)];
        lists.extend(allow.iter().map(|list| (list.get_ref(), Verdict::Allow)));
        for (name, list) in errors {
            lists.push((list, Verdict::Fail(self.read(name, parse_errno)?.number())));
        }
        let mut items: Vec<_> =
            lists.iter().flat_map(|(list, verdict)| list.iter().map(|it| (it, *verdict))).collect();
        items.sort_by_key(|(item, _)| item.span().start);

        // For each syscall, the rank, name and offset of the entry that has decided its verdict.
        let mut deciders = vec![None::<(u8, &str, usize)>; Syscall::ALL.len()];
        for (item, verdict) in items {
            let offset = item.span().start;
            for name in item.get_ref().split(',').map(str::trim).filter(|it| !INERT.contains(it)) {
                let rank = u8::from(name != "@all") + u8::from(!name.starts_with('@'));
                let Calls(calls) =
                    name.parse().map_err(|error: Error| error.at_line(self.line(offset)))?;
                for row in calls.iter().map(|syscall| syscall as usize) {
                    match deciders[row] {
                        Some((other, ..)) if other > rank => {}
                        Some((other, earlier, at)) if other == rank && verdicts[row] != verdict => {
                            let same = if earlier == name {
                                String::new()
                            } else {
                                format!(" as {earlier:?}, which layers cannot tell from it")
                            };
                            return Err(Error::new(format_args!(
                                "{name:?} is in another list on line {}{same}",
                                self.line(at)
                            ))
                            .at_line(self.line(offset)));
                        }
                        _ => (deciders[row], verdicts[row]) = (Some((rank, name, offset)), verdict),
                    }
                }
            }
        }
        Ok(())
    }

    fn ranges(&self, list: &List) -> Result<Vec<Range>, Error> {
        list.iter()
            .map(|item| self.read(item, |text| text.parse::<Endpoints>()?.in_numbers()))
            .collect()
    }
}

impl Policy {
    /// Reads a policy from a TOML file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut text = String::new();
        let read =
            File::open(path).and_then(|file| file.take(LONGEST + 1).read_to_string(&mut text));
        let policy = match read.map_err(|source| Error::unreadable(path, source))? as u64 {
            ..=LONGEST => Self::from_toml(&text),
            _ => Err(Error::new("it is larger than a policy may be, 1 MiB")),
        };
        policy.map_err(|error| error.within(path.display()))
    }

    /// Parses a policy.
    ///
    /// ```
    /// let policy = thinwall_layers::Policy::from_toml(r#"
    ///     version = 1
    ///     default = "deny"
    ///     allow = ["@io", "@memory", "@network", "getrandom"]
    ///
    ///     [errors]
    ///     ENOENT = ["@files"]
    ///
    ///     [network]
    ///     allow = ["127.0.0.1:5432"]
    /// "#)?;
    /// # Ok::<(), thinwall_layers::Error>(())
    /// ```
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        let source = PolicyText(text);
        source.check_version()?;
        let document: Document = source.parse()?;
        let mut policy = Self::new(match document.default {
            Some(Fallback::Allow) => Verdict::Allow,
            Some(Fallback::Deny) => Verdict::Deny,
            Some(Fallback::Kill) => Verdict::Kill,
            // A list of what is allowed would otherwise refuse nothing, and look as if it did.
            None => match &document.allow {
                None => Verdict::Allow,
                Some(list) => {
                    let message = r#"with an `allow` list, say what becomes of other calls, as in `default = "deny"`"#;
                    return Err(Error::new(message).at_line(source.line(list.span().start)));
                }
            },
        });
        let rules = &mut policy.rules;
        source.verdicts(&document, &mut rules.verdicts)?;
        if let Some(name) = &document.errno {
            rules.errno = source.read(name, parse_errno)?.number();
        }
        rules.network.allowed = document.network.allow.map(|it| source.ranges(&it)).transpose()?;
        rules.network.denied = source.ranges(&document.network.deny)?;
        rules.network.allows_unchecked = document.network.unchecked_sockets;
        rules.allows_native = document.native_exec;
        Ok(if document.log_only { policy.log_only() } else { policy })
    }

    /// Writes the policy as text that [`from_toml`](Self::from_toml) reads. The destination of its
    /// [log](Self::log) is left out.
    pub fn to_toml(&self) -> String {
        fn list(key: &str, items: impl IntoIterator<Item: ToString>) -> String {
            let items: String =
                items.into_iter().map(|it| format!("    \"{}\",\n", it.to_string())).collect();
            format!("{key} = [{}{items}]\n", if items.is_empty() { "" } else { "\n" })
        }
        let name = |verdict| match verdict {
            Verdict::Allow => "allow",
            Verdict::Deny => "deny",
            Verdict::Kill => "kill",
            Verdict::Fail(number) => Errno::new(number).and_then(Errno::name).unwrap_or("EPERM"),
        };

        let Rules { default, verdicts, errno, network, allows_native, only_logs, .. } = &self.rules;
        let mut text = format!("version = {VERSION}\ndefault = \"{}\"\n", name(*default));
        let _ = writeln!(text, "errno = \"{}\"", name(Verdict::Fail(*errno)));
        let _ = writeln!(text, "native_exec = {allows_native}\nlog_only = {only_logs}");
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for (syscall, verdict) in Syscall::ALL.iter().zip(verdicts).filter(|(_, it)| *it != default)
        {
            lists.entry(*verdict).or_default().push(syscall.name());
        }
        let mut heading = "\n[errors]\n";
        for (verdict, mut names) in lists {
            if let Verdict::Fail(_) = verdict {
                text += std::mem::take(&mut heading);
            }
            names.sort_unstable();
            text += &list(name(verdict), names);
        }
        if network.has_rules() {
            text += "\n[network]\n";
            if network.allows_unchecked {
                text += "unchecked_sockets = true\n";
            }
            let denied = Some(&network.denied).filter(|denied| !denied.is_empty());
            for (key, ranges) in [("allow", network.allowed.as_ref()), ("deny", denied)] {
                text.extend(
                    ranges.map(|ranges| list(key, ranges.iter().cloned().map(Endpoints::from))),
                );
            }
        }
        text
    }
}
