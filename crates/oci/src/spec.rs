//! The parts of an OCI bundle's `config.json` that the runtime reads or changes. All else is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) const FILE_NAME: &str = "config.json";

type Rest = Map<String, Value>;

#[derive(Deserialize, Serialize)]
pub(crate) struct Spec {
    pub(crate) process: Process,
    pub(crate) root: Root,
    #[serde(default)]
    pub(crate) mounts: Vec<Mount>,
    #[serde(default)]
    pub(crate) annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Process {
    pub(crate) args: Vec<String>,
    #[serde(default)]
    pub(crate) env: Vec<String>,
    pub(crate) cwd: PathBuf,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Root {
    pub(crate) path: PathBuf,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Mount {
    pub(crate) destination: PathBuf,
    #[serde(default)]
    pub(crate) source: PathBuf,
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    options: Vec<String>,
    #[serde(flatten)]
    rest: Rest,
}

/// Reads a file of JSON. What is wrong with it is for runc to say.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl Spec {
    /// Reads a bundle's specification, and makes the paths in it absolute.
    pub(crate) fn of(bundle: &Path) -> Option<Self> {
        let bundle = std::path::absolute(bundle).ok()?;
        let mut spec: Self = read(&bundle.join(FILE_NAME))?;
        let sources = spec.mounts.iter_mut().filter(|it| it.is_bind()).map(|it| &mut it.source);
        sources.chain([&mut spec.root.path]).for_each(|path| *path = bundle.join(&path));
        Some(spec)
    }

    /// The places that a pod is meant to write to: its volumes, `/dev` and `/tmp`.
    pub(crate) fn writable(&self) -> BTreeSet<&Path> {
        let is_volume = |it: &&Mount| it.is_bind() && !it.options.iter().any(|it| it == "ro");
        let volumes = self.mounts.iter().filter(is_volume).map(|it| &*it.destination);
        volumes.chain(["/dev", "/tmp"].map(Path::new)).collect()
    }

    /// The container's limit on memory, in bytes.
    pub(crate) fn memory_limit(&self) -> Option<u64> {
        self.rest.get("linux")?["resources"]["memory"]["limit"].as_u64().filter(|it| *it > 0)
    }
}

impl Mount {
    pub(crate) fn new(kind: &str, source: &Path, destination: &Path, options: &[&str]) -> Self {
        Self {
            destination: destination.into(),
            source: source.into(),
            kind: kind.into(),
            options: options.iter().map(|&it| it.into()).collect(),
            rest: Rest::new(),
        }
    }

    pub(crate) fn is_bind(&self) -> bool {
        self.kind == "bind" || self.options.iter().any(|it| matches!(&**it, "bind" | "rbind"))
    }
}
