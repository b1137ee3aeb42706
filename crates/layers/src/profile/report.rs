//! A profile as a value and as JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use thinwall_kernel::Startup;

use super::Finding;
use crate::Error;

const VERSION: u64 = 1;

/// Where one run's time went.
///
/// In JSON, fields have the same names, and a time is in whole nanoseconds with `_ns` added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    version: u64,
    /// What was run.
    pub program: String,
    /// What came before the run.
    pub startup: StartupTimes,
    /// The run itself.
    pub time: Breakdown,
    /// Each function of WASI that was called.
    pub wasi: BTreeMap<String, Statistics>,
    /// Each syscall that was made, under the name of its [modern
    /// form](thinwall_kernel::abi::Syscall::normalized).
    pub syscalls: BTreeMap<String, Statistics>,
    /// What looks wasteful, the costliest first.
    pub findings: Vec<Finding>,
}

/// The phases of [`Startup`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StartupTimes {
    /// Reading the module.
    #[serde(rename = "load_ns", with = "nanos")]
    pub load: Duration,
    /// Compiling it, or taking it from the cache.
    #[serde(rename = "compile_ns", with = "nanos")]
    pub compile: Duration,
    /// Making its instance.
    #[serde(rename = "instantiate_ns", with = "nanos")]
    pub instantiate: Duration,
}

/// A run's time by where it was spent, waiting included.
///
/// For a guest with one thread, the parts add up to the whole. Otherwise they are sums
/// over all threads and processes, and can be more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// From the guest's start to its end.
    #[serde(rename = "wall_ns", with = "nanos")]
    pub wall: Duration,
    /// In the guest's own code and in host functions.
    #[serde(rename = "guest_ns", with = "nanos")]
    pub guest: Duration,
    /// In the WASI module, without its syscalls.
    #[serde(rename = "wasi_ns", with = "nanos")]
    pub wasi: Duration,
    /// In Thinwall's kernel while it decodes calls, and in layers.
    #[serde(rename = "interface_ns", with = "nanos")]
    pub interface: Duration,
    /// [Carrying calls out](thinwall_kernel::Times::kernel): in Linux, and in the handlers around
    /// it.
    #[serde(rename = "kernel_ns", with = "nanos")]
    pub kernel: Duration,
}

/// The totals and times of all calls of one syscall or function. Percentiles are within 7%.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Statistics {
    /// How many were made.
    pub count: u64,
    /// How many failed.
    pub errors: u64,
    /// How much they read, wrote or listed.
    pub bytes: u64,
    /// For a function of WASI, how many syscalls they made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub syscalls: Option<u64>,
    /// How long they took together.
    #[serde(rename = "total_ns", with = "nanos")]
    pub total: Duration,
    /// The part of `total` that counts as [`Breakdown::kernel`].
    #[serde(rename = "kernel_ns", with = "nanos")]
    pub kernel: Duration,
    /// The median time.
    #[serde(rename = "p50_ns", with = "nanos")]
    pub p50: Duration,
    /// The time that nine in ten did not exceed.
    #[serde(rename = "p90_ns", with = "nanos")]
    pub p90: Duration,
    /// The time that 99 in 100 did not exceed.
    #[serde(rename = "p99_ns", with = "nanos")]
    pub p99: Duration,
    /// The longest time.
    #[serde(rename = "max_ns", with = "nanos")]
    pub max: Duration,
}

/// Has serde store a `Duration` as whole nanoseconds.
mod nanos {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(time.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_nanos)
    }
}

impl Profile {
    pub(super) fn new(program: &str, Startup { load, compile, instantiate, .. }: Startup) -> Self {
        let (time, wasi, syscalls, findings) = Default::default();
        let startup = StartupTimes { load, compile, instantiate };
        Self { version: VERSION, program: program.into(), startup, time, wasi, syscalls, findings }
    }

    /// The profile as JSON, with keys such as `syscalls.write.count`, and a `version`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string") + "\n"
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }

        let foreign = |error| Error::new(format_args!("it is not a profile: {error}"));
        match serde_json::from_str(text).map_err(foreign)? {
            Head { version: VERSION } => serde_json::from_str(text).map_err(foreign),
            Head { version } => Err(Error::new(format_args!(
                "this is version {version}, and this release reads only version {VERSION}"
            ))),
        }
    }
}
