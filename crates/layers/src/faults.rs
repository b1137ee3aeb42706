//! The layer that injects faults: errors, short transfers and delays.

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::fs::{FileType, fstat};
use rustix::net::SocketType;
use rustix::net::sockopt::socket_type;
use serde::{Deserialize, Serialize};
use thinwall_kernel::{
    Call, Counters, Descriptor, Errno, Layer, Next, Setup, Syscall, SyscallSet, Value,
};

use crate::calls::Chosen;
use crate::error::parse_errno;
use crate::{Calls, Error};

/// Injects errors, short transfers and delays, to test how a guest copes.
///
/// ```
/// use thinwall_kernel::Errno;
/// use thinwall_layers::{Fault, Faults};
///
/// let faults = Faults::seeded(7)
///     .with(Fault::error("write,writev,pwrite64", Errno::ENOSPC).beneath("./data").after(10))
///     .with(Fault::short("read,readv").chance(0.5));
/// ```
///
/// Whether a fault strikes depends only on the seed and on how many calls it has matched
/// in this run, so the same calls meet the same faults each time. Exiting never fails.
#[derive(Clone, Debug)]
#[must_use]
pub struct Faults {
    pub(crate) seed: u64,
    pub(crate) rules: Vec<Rule>,
}

/// One kind of failure, for [`Faults::with`]. It strikes every call that it matches, unless
/// you say otherwise.
///
/// As text it is the [`Calls`], the effect and any options, with colons between them:
/// `write:error=EIO:chance=0.1:after=3:at-most=1:beneath=DIR`, `read:short` or `@files:delay=5ms`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault(Rule);

/// The contents of a [`Fault`], which can be sent to a subprocess.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rule {
    calls: Chosen,
    effect: Effect,
    chance: f64,
    after: u64,
    at_most: u64,
    beneath: Option<PathBuf>,
}

/// What a fault does to a call that it strikes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Effect {
    Error(i32),
    Short,
    Delay(Duration),
}

/// What [`Faults`] has done in one run.
#[derive(Debug, Default)]
pub struct Injected {
    /// For each rule, how many calls it has matched, and how many it has struck.
    counts: Counters,
    /// For each rule, its `beneath` directory with symlinks resolved.
    beneath: Vec<Option<PathBuf>>,
}

impl Injected {
    /// How often each fault has struck, in the order in which they were added.
    pub fn counts(&self) -> impl Iterator<Item = u64> {
        self.counts.as_chunks().0.iter().map(|[_, struck]| struck.load(Relaxed))
    }
}

impl Fault {
    fn new(calls: Calls, effect: Effect) -> Self {
        Self(Rule {
            calls: calls.0,
            effect,
            chance: 1.0,
            after: 0,
            at_most: u64::MAX,
            beneath: None,
        })
    }

    /// Makes the calls fail and have no effect, except that `close` still closes, as on Linux.
    pub fn error(calls: impl Into<Calls>, errno: Errno) -> Self {
        Self::new(calls.into(), Effect::Error(errno.number()))
    }

    /// Makes a read or a write of several bytes transfer fewer, and at least one.
    pub fn short(calls: impl Into<Calls>) -> Self {
        Self::new(calls.into(), Effect::Short)
    }

    /// Makes the calls start this much later. A timeout cuts the delay short.
    pub fn delay(calls: impl Into<Calls>, delay: Duration) -> Self {
        Self::new(calls.into(), Effect::Delay(delay))
    }

    /// Strikes each call with this probability, from 0 to 1.
    pub fn chance(self, chance: f64) -> Self {
        Self(Rule { chance, ..self.0 })
    }

    /// Spares this many calls first.
    pub fn after(self, calls: u64) -> Self {
        Self(Rule { after: calls, ..self.0 })
    }

    /// Strikes no more often than this in one run.
    pub fn at_most(self, times: u64) -> Self {
        Self(Rule { at_most: times, ..self.0 })
    }

    /// Matches only calls on files in this directory of the host's, by descriptor or by path.
    pub fn beneath(self, directory: impl AsRef<Path>) -> Self {
        Self(Rule { beneath: Some(directory.as_ref().into()), ..self.0 })
    }
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        fn value<T: FromStr>(part: &str, text: &str) -> Result<T, Error> {
            text.parse().map_err(|_| Error::new(format_args!("{part:?} has no valid value")))
        }

        // A directory can have colons, so it comes last.
        let (text, beneath) =
            text.split_once(":beneath=").map_or((text, None), |(a, b)| (a, Some(b)));
        let mut parts =
            text.split(':').map(|part| (part, part.split_once('=').unwrap_or((part, ""))));
        let calls: Calls = parts.next().map_or("", |(part, _)| part).parse()?;
        let mut fault = match parts.next() {
            Some((_, ("error", name))) => Self::error(calls, parse_errno(name)?),
            Some(("short", _)) => Self::short(calls),
            Some((part, ("delay", time))) => {
                Self::delay(calls, *value::<humantime::Duration>(part, time)?)
            }
            _ => {
                return Err(Error::new(
                    "the calls must be followed by :error=NAME, :short or :delay=TIME",
                ));
            }
        };
        for (part, (name, text)) in parts {
            fault = match name {
                "chance" => fault.chance(value(part, text)?),
                "after" => fault.after(value(part, text)?),
                "at-most" => fault.at_most(value(part, text)?),
                _ => {
                    return Err(Error::new(format_args!(
                        "{part:?} is not chance, after, at-most or beneath"
                    )));
                }
            };
        }
        fault.0.check().map(|()| beneath.into_iter().fold(fault, Self::beneath))
    }
}

impl Rule {
    fn check(&self) -> Result<(), Error> {
        if !(0.0..=1.0).contains(&self.chance) {
            return Err(Error::new(format_args!("a chance of {} is not from 0 to 1", self.chance)));
        }
        self.calls.check()?;
        if matches!(self.effect, Effect::Short) && !self.calls.iter().any(Call::is_transfer) {
            return Err(Error::new(
                "only a read, a write or a copy can be short; name one, such as read or writev",
            ));
        }
        Ok(())
    }

    fn matches(&self, call: &mut Call<'_>, beneath: Option<&Path>) -> bool {
        self.calls.contains(call.syscall())
            && (!matches!(self.effect, Effect::Short) || can_be_short(call))
            && beneath.is_none_or(|directory| is_beneath(call, directory))
    }
}

/// Whether the call could transfer fewer bytes than it asks for. A datagram, or the value of an
/// eventfd or the like, is moved whole or not at all.
fn can_be_short(call: &mut Call<'_>) -> bool {
    let is_stream =
        |file: Descriptor<'_>| match fstat(&file).map(|it| FileType::from_raw_mode(it.st_mode)) {
            Ok(FileType::Socket) => socket_type(&file) == Ok(SocketType::STREAM),
            kind => kind != Ok(FileType::Unknown),
        };
    let number = call.int("fd").and_then(|number| number.try_into().ok());
    call.transfer_len() > Some(1)
        && number.is_none_or(|it| call.descriptor(it).is_ok_and(is_stream))
}

/// Whether one of the call's paths lies in `directory`. A call without paths is judged by its
/// descriptors.
fn is_beneath(call: &mut Call<'_>, directory: &Path) -> bool {
    let names: Vec<_> = call.lookups().map(|lookup| lookup.name).collect();
    let numbers = call.args().filter_map(|arg| match arg.value() {
        Value::Fd(number) if names.is_empty() => Some(number),
        _ => None,
    });
    let is_it = |path: Result<PathBuf, Errno>| path.is_ok_and(|path| path.starts_with(directory));
    numbers
        .collect::<Vec<_>>()
        .into_iter()
        .any(|it| is_it(call.descriptor(it).and_then(|it| it.path())))
        || names.into_iter().any(|name| is_it(call.locate(name)))
}

/// Scrambles a number, with the step of SplitMix64 by Steele, Lea and Flood.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

impl Faults {
    /// Makes a layer with no faults yet. `seed` decides which calls a [`Fault::chance`] strikes.
    pub fn seeded(seed: u64) -> Self {
        Self { seed, rules: Vec::new() }
    }

    /// Adds a fault. The faults are tried on each call in order, until one makes it fail.
    pub fn with(mut self, fault: Fault) -> Self {
        self.rules.push(fault.0);
        self
    }
}

impl Layer for Faults {
    type State = Injected;

    fn syscalls(&self) -> SyscallSet {
        let all = self.rules.iter().flat_map(|rule| rule.calls.iter());
        all.filter(|syscall| !matches!(syscall, Syscall::exit | Syscall::exit_group)).collect()
    }

    fn start(&self, state: &mut Injected, setup: &mut Setup<'_>) -> io::Result<()> {
        for rule in &self.rules {
            rule.check()?;
            let resolve =
                |path: &Path| path.canonicalize().map_err(|it| Error::unreadable(path, it));
            state.beneath.push(rule.beneath.as_deref().map(resolve).transpose()?);
        }
        setup.counters(2 * self.rules.len()).map(|counts| state.counts = counts)
    }

    fn call(&self, state: &Injected, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let rules = self.rules.iter().zip(&state.beneath).zip(state.counts.as_chunks().0);
        for (index, ((rule, beneath), [matched, struck])) in (0..).zip(rules) {
            if !rule.matches(call, beneath.as_deref()) {
                continue;
            }
            let earlier_matches = matched.fetch_add(1, Relaxed);
            let draw = mix(mix(mix(self.seed) ^ index) ^ earlier_matches);
            let one_more = |times: u64| (times < rule.at_most).then(|| times + 1);
            if earlier_matches < rule.after
                || (draw >> 11) as f64 / (1_u64 << 53) as f64 >= rule.chance
                || struck.try_update(Relaxed, Relaxed, one_more).is_err()
            {
                continue;
            }
            match (rule.effect, call.transfer_len()) {
                (Effect::Error(number), _) => {
                    if call.syscall() == Syscall::close {
                        next.run(call)?;
                    }
                    return Err(Errno::new(number).unwrap_or(Errno::EIO));
                }
                (Effect::Short, len) => call.shorten(1 + mix(draw) % (len.unwrap_or(2) - 1)),
                (Effect::Delay(delay), _) => call.sleep(delay)?,
            }
        }
        next.run(call)
    }
}
