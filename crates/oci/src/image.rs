//! An image of a module and its files, as a tar of the OCI image layout.
//!
//! It depends on nothing but its inputs. Its layers are ordinary tars, which any registry and any
//! version of containerd take. A node pulls only an image for its own platform, so the index lists
//! the same layers for each.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::LINUX_VARIABLE;

const ARCHITECTURES: [&str; 3] = ["amd64", "arm64", "riscv64"];

/// `nobody`, as numbers, which a pod's `runAsNonRoot` can check.
const USER: &str = "65534:65534";

/// An image's full name, such as `example.com/shop/server:1.0`.
#[derive(Clone, Debug)]
pub struct Reference(String);

impl FromStr for Reference {
    type Err = Error;

    /// Completes a short name as Docker and Kubernetes do.
    fn from_str(text: &str) -> Result<Self> {
        let (name, tag) =
            text.rsplit_once(':').filter(|it| !it.1.contains('/')).unwrap_or((text, "latest"));
        let is_host = |it: &str| it.contains(['.', ':']) || it == "localhost";
        let (host, path) =
            name.split_once('/').filter(|it| is_host(it.0)).unwrap_or(("docker.io", name));
        let consists_of = |text: &str, others: &str| {
            !text.is_empty()
                && text.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
        };
        let is_separator =
            |it: &str| matches!(it, "." | "_" | "__") || it.bytes().all(|it| it == b'-');
        let is_part = |part: &str| {
            let is_letter = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
            part.starts_with(is_letter)
                && part.ends_with(is_letter)
                && part.split(is_letter).all(is_separator)
        };
        let (domain, port) = host.split_once(':').unwrap_or((host, "0"));
        let is_valid_host =
            domain.split('.').all(|it| consists_of(it, "-")) && port.parse::<u16>().is_ok();
        ensure!(
            is_valid_host && path.split('/').all(is_part) && name.len() <= 255,
            "expected a name in lower case, such as server or example.com/shop/server:1.0"
        );
        ensure!(
            consists_of(tag, "._-") && !tag.starts_with(['.', '-']) && tag.len() <= 128,
            "after the colon come at most 128 letters, digits, dots, dashes and underscores"
        );
        let library = if host == "docker.io" && !path.contains('/') { "library/" } else { "" };
        Ok(Self(format!("{host}/{library}{path}:{tag}")))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What goes into an image.
pub struct Image {
    /// Its name.
    pub reference: Reference,
    /// Tars, of which a later one lies over an earlier one.
    pub layers: Vec<Vec<u8>>,
    /// The module's path in the image.
    pub entry_point: String,
    /// The arguments, unless a container has its own.
    pub args: Vec<String>,
    /// Whether the module gets the Linux interface, unless a pod says otherwise.
    pub grants_linux: bool,
}

/// Files by the SHA-256 of their contents.
#[derive(Default)]
struct Blobs(BTreeMap<String, Vec<u8>>);

impl Blobs {
    /// Returns the new blob's descriptor.
    fn add(&mut self, kind: &str, bytes: Vec<u8>) -> Value {
        let digest = format!("sha256:{:x}", Sha256::digest(&bytes));
        let descriptor =
            json!({ "mediaType": media_type(kind), "digest": digest, "size": bytes.len() });
        self.0.insert(path_of(&descriptor), bytes);
        descriptor
    }

    fn add_json(&mut self, kind: &str, value: &Value) -> Value {
        self.add(kind, value.to_string().into())
    }
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

fn path_of(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}

/// The header of a member that belongs to root, and has the time 0.
pub fn header(kind: EntryType, mode: u32, len: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(len);
    header.set_uid(0);
    header.set_gid(0);
    header
}

impl Image {
    /// Writes the archive, and returns it with the digest by which a pod can name the image.
    pub fn into_tar(self) -> Result<(Vec<u8>, String)> {
        const INDEX: &str = "index.v1+json";
        const MANIFEST: &str = "manifest.v1+json";

        let mut blobs = Blobs::default();
        let layers =
            Vec::from_iter(self.layers.into_iter().map(|it| blobs.add("layer.v1.tar", it)));
        let mut configs = Vec::new();
        let manifests = ARCHITECTURES.map(|architecture| {
            let config = json!({
                "architecture": architecture,
                "os": "linux",
                "config": {
                    "User": USER,
                    "Env": Vec::from_iter(self.grants_linux.then_some(LINUX_VARIABLE)),
                    "Entrypoint": [self.entry_point],
                    "Cmd": self.args,
                },
                "rootfs": { "type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|it| &it["digest"])) },
            });
            configs.push(blobs.add_json("config.v1+json", &config));
            let manifest = json!({
                "schemaVersion": 2,
                "mediaType": media_type(MANIFEST),
                "config": configs.last(),
                "layers": layers,
            });
            let mut descriptor = blobs.add_json(MANIFEST, &manifest);
            descriptor["platform"] = json!({ "architecture": architecture, "os": "linux" });
            descriptor
        });
        let index = |manifests: &[Value]| json!({ "schemaVersion": 2, "mediaType": media_type(INDEX), "manifests": manifests });
        let mut image = blobs.add_json(INDEX, &index(&manifests));
        let digest = image["digest"].as_str().unwrap_or_default().into();
        let Reference(name) = self.reference;
        image["annotations"] =
            json!({ "io.containerd.image.name": name, "org.opencontainers.image.ref.name": name });

        let head = [
            ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
            ("index.json", index(&[image])),
            // For `docker load`, unless that keeps its images in containerd.
            (
                "manifest.json",
                json!([{ "Config": path_of(&configs[0]), "RepoTags": [name], "Layers": Vec::from_iter(layers.iter().map(path_of)) }]),
            ),
        ];
        let head = head.map(|(path, value)| (path.into(), value.to_string().into()));
        let mut tar = Builder::new(Vec::new());
        for (path, bytes) in head.into_iter().chain(blobs.0) {
            tar.append_data(
                &mut header(EntryType::Regular, 0o644, bytes.len() as u64),
                path,
                &*bytes,
            )?;
        }
        Ok((tar.into_inner()?, digest))
    }
}

#[cfg(test)]
mod tests {
    use super::Reference;

    #[test]
    fn a_short_name_is_completed_as_by_docker() {
        for (short, full) in [
            ("app", "docker.io/library/app:latest"),
            ("docker.io/app:1", "docker.io/library/app:1"),
            ("shop/my__app-2:V1.0", "docker.io/shop/my__app-2:V1.0"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000/app", "localhost:5000/app:latest"),
            ("example.com/a/b.c:_x", "example.com/a/b.c:_x"),
        ] {
            assert_eq!(short.parse::<Reference>().unwrap().to_string(), full);
        }
        for bad in [
            "",
            "App",
            "a b",
            "a//b",
            "a..b",
            "a-",
            "a:",
            "a:-1",
            "a@sha256:00",
            "é",
            "a.b/",
            "a:b/c",
            "../c",
        ] {
            assert!(bad.parse::<Reference>().is_err(), "{bad}");
        }
    }
}
