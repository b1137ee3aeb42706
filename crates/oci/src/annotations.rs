//! A pod's annotations, as options of `thinwall run`.
//!
//! `thinwall/OPTION` is for each of the pod's containers, and `thinwall/OPTION.NAME` replaces it for
//! the one of that name.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use crate::LINUX_VARIABLE;
use crate::spec::Spec;

const PREFIX: &str = "thinwall/";
const CONTAINER_NAME: &str = "io.kubernetes.cri.container-name";
pub(crate) const TERMINATION_LOG: &str = "io.kubernetes.container.terminationMessagePath";

/// The options that a pod can choose. The limits on compiling are not among them, because they
/// protect the node.
const SINGLE: [&str; 5] = ["bounds", "linux", "max-memory", "max-stack", "max-threads"];
/// These take several values, between commas or on lines of their own.
const LISTS: [&str; 5] = ["dir", "net", "policy", "ro-dir", "tcplisten"];

/// What holds for the guests of one container.
pub(crate) struct Settings {
    pub(crate) grants_linux: bool,
    /// Whether any of the pod's containers has `dir` or `ro-dir`. Then none gets other files, so that
    /// a mistake in a container's name grants nothing.
    pub(crate) names_directories: bool,
    values: BTreeMap<String, String>,
}

impl Settings {
    pub(crate) fn of(spec: &Spec) -> Result<Self> {
        let (mut values, mut names_directories) =
            (BTreeMap::from([("bounds".to_owned(), "mprotect".to_owned())]), false);
        values.extend(spec.memory_limit().map(|bytes| ("max-memory".into(), bytes.to_string())));
        // They are sorted, so a container's own comes after the pod's.
        for (key, value) in &spec.annotations {
            let Some(name) = key.strip_prefix(PREFIX) else { continue };
            let (option, container) = name.split_once('.').unzip();
            let option = option.unwrap_or(name);
            ensure!(
                SINGLE.contains(&option) || LISTS.contains(&option),
                "there is no annotation {key}; after {PREFIX} comes one of {}, {}",
                SINGLE.join(", "),
                LISTS.join(", "),
            );
            names_directories |= matches!(option, "dir" | "ro-dir");
            if container.is_none()
                || container == spec.annotations.get(CONTAINER_NAME).map(|it| &**it)
            {
                values.insert(option.into(), value.trim().into());
            }
        }
        let grants_linux = match values.remove("linux").map(|it| it.to_lowercase()).as_deref() {
            None => spec.process.env.iter().any(|it| it == LINUX_VARIABLE),
            Some("true") => true,
            Some("false") => false,
            Some(other) => {
                bail!("the annotation {PREFIX}linux is \"true\" or \"false\", not {other:?}")
            }
        };
        Ok(Self { grants_linux, names_directories, values })
    }

    /// The strategy, on which the compiled code depends.
    pub(crate) fn bounds(&self) -> &str {
        &self.values["bounds"]
    }

    /// The options for a process. Only the container's first one gets the listeners.
    pub(crate) fn options(&self, is_first: bool) -> Vec<String> {
        let mut options = Vec::from_iter(self.grants_linux.then(|| "--linux".into()));
        for (name, value) in self.values.iter().filter(|(name, _)| is_first || *name != "tcplisten")
        {
            let items = match LISTS.contains(&&**name) {
                true => {
                    value.split([',', '\n']).map(str::trim).filter(|it| !it.is_empty()).collect()
                }
                false => vec![&**value],
            };
            options.extend(items.iter().map(|item| format!("--{name}={item}")));
        }
        options
    }
}
