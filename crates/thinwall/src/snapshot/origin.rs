//! What the captured guest was given, and the state of its WASI module.
//!
//! # Format
//!
//! The [section](crate::rewrite::reserved::SNAPSHOT_SECTION) has [`VERSION`] in 32 bits, in
//! little-endian order, and then an [`Origin`] as postcard encodes it. The version also covers the
//! WASI modules' state, and a component's world and its calls to `thinwall:canon`. Users store
//! snapshots, so a change to any of those needs a new version, and the old ones must still be read.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};
use thinwall_kernel::process::Settings;

use crate::Error;
use crate::message::describe;
use crate::wasi::Offer;

const VERSION: u32 = 1;

/// What a guest may have learnt of its command, and so every run has to be given again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    args: Vec<OsString>,
    environment: BTreeMap<OsString, OsString>,
    /// The guest's names for them.
    pub(crate) mounts: Vec<OsString>,
    listeners: usize,
    /// The WASI module's own state.
    pub(crate) wasi: Vec<u8>,
}

impl Origin {
    /// That of a WASI guest which has been given these, without WASI's state.
    pub(crate) fn new(settings: &Settings, offer: &Offer<'_>) -> Self {
        Self {
            args: settings.args.clone(),
            environment: settings.environment.clone(),
            mounts: offer.mounts.iter().map(Into::into).collect(),
            listeners: offer.listeners,
            wasi: Vec::new(),
        }
    }

    /// The section of a snapshot whose WASI module has this state.
    pub(crate) fn encode(&self, wasi: Vec<u8>) -> Vec<u8> {
        let origin = Self { wasi, ..self.clone() };
        postcard::to_extend(&origin, VERSION.to_le_bytes().to_vec()).expect("it is plain data")
    }

    pub(crate) fn decode(name: &OsStr, section: &[u8]) -> Result<Self, Error> {
        let refuse = |reason| Error::Invalid { program: name.display().to_string(), reason };
        let damaged = || refuse("it is a snapshot that is damaged; make it again".into());
        let (version, rest) = section.split_first_chunk().ok_or_else(damaged)?;
        match (u32::from_le_bytes(*version), postcard::take_from_bytes(rest)) {
            (VERSION, Ok((origin, []))) => Ok(origin),
            (..=VERSION, _) => Err(damaged()),
            (version, _) => Err(refuse(format!(
                "it is a snapshot of version {version}, and this release reads up to version \
                 {VERSION}; upgrade Thinwall"
            ))),
        }
    }

    /// Gives a run the snapshot's arguments and variables. Fails if it has others, or other mounts.
    /// `file` is the name that a run has by default.
    pub(crate) fn apply(
        &self,
        settings: &mut Settings,
        offer: &Offer<'_>,
        file: &OsStr,
    ) -> Result<(), String> {
        self.check(settings, offer, file).map_err(describe)?;
        settings.args.clone_from(&self.args);
        settings.environment.clone_from(&self.environment);
        Ok(())
    }

    fn check(&self, settings: &Settings, offer: &Offer<'_>, file: &OsStr) -> Result<(), String> {
        let Settings { args, environment, .. } = settings;
        let Offer { ref mounts, listeners, .. } = *offer;
        let own_args = self.args.get(1..).unwrap_or_default();
        let mut variables = environment.iter();
        let (made, given, remedy) = if self.mounts != *mounts {
            let remedy = "mount directories under the same names, in the same order";
            (format!("the mounts {:?}", self.mounts), format!("{mounts:?}"), remedy)
        } else if listeners != self.listeners {
            (format!("{} listeners", self.listeners), listeners.to_string(), "give it as many")
        } else if args[0] != file && self.args.first() != args.first() {
            let own = self.args.first().cloned().unwrap_or_default();
            (format!("the name {own:?}"), format!("{:?}", args[0]), "leave the name out")
        } else if args.len() > 1 && args[1..] != *own_args {
            (format!("the arguments {own_args:?}"), format!("{:?}", &args[1..]), "leave them out")
        } else if let Some((name, _)) =
            variables.find(|it| self.environment.get(it.0) != Some(it.1))
        {
            // A value may be a secret.
            let [made, given] = match self.environment.contains_key(name) {
                true => ["one value of the", "another"],
                false => ["no", "one"],
            };
            (format!("{made} variable {name:?}"), given.into(), "leave it out")
        } else {
            return Ok(());
        };
        Err(format!(
            "it is a snapshot that was made with {made}, and this run has {given}; {remedy}, or \
             make the snapshot again"
        ))
    }
}
