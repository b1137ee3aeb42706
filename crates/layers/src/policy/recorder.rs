//! Writes a policy from a run.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use thinwall_kernel_iface::{Call, Counters, Errno, Layer, Next, Setup, Syscall, SyscallSet};

use super::network::{Intent, intent};
use super::{Endpoints, Policy, execute};

/// How many addresses are kept.
const ADDRESSES: usize = 256;

/// Stands for a port, if Linux has chosen it.
const ANY_PORT: u64 = 1 << 16;

/// Notes what a guest does, for a [`Policy`] that allows that and nothing else.
///
/// Find its [`Recorded`] among the run's states afterwards. It notes attempts, so add it after
/// any policy whose refusals are to stay out.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Recorder;

impl Recorder {
    /// Makes the layer.
    pub fn new() -> Self {
        Self
    }
}

/// What a [`Recorder`] has seen in one run.
#[derive(Debug, Default)]
pub struct Recorded {
    /// By syscall, whether it was made.
    calls: Counters,
    /// Whether a native program was executed, whether the network was used in a way that
    /// no rules would allow, and how many addresses have a place.
    facts: Counters,
    /// The halves of each address, and last its port plus one.
    addresses: Counters,
}

const NATIVE: usize = 0;
const UNRULY: usize = 1;
const PLACES: usize = 2;

impl Recorded {
    /// Denies every call that was not made, and every address that was not used.
    ///
    /// It has no rules on the network if there were more than 256 addresses, or a kind of
    /// socket that [those would refuse](Policy::allow_net). One run rarely takes all of a
    /// program's paths, so try the policy with [`Policy::log_only`] first.
    pub fn policy(&self) -> Policy {
        let is_set = |flag: Option<&AtomicU64>| flag.is_some_and(|flag| flag.load(Relaxed) != 0);
        let made = Syscall::ALL.iter().copied().filter(|it| is_set(self.calls.get(*it as usize)));
        let mut policy = Policy::deny_all().allow(made.collect::<SyscallSet>());
        policy.rules.allows_native = is_set(self.facts.get(NATIVE));
        if is_set(self.calls.get(Syscall::socket as usize)) && !is_set(self.facts.get(UNRULY)) {
            policy.rules.network.allowed = Some(self.endpoints().map(|it| it.0).collect());
        }
        policy
    }

    fn endpoints(&self) -> impl Iterator<Item = Endpoints> {
        self.addresses.as_chunks().0.iter().filter_map(|[high, low, port]| {
            let port = port.load(Acquire).checked_sub(1)?;
            let bits = u128::from(high.load(Relaxed)) << 64 | u128::from(low.load(Relaxed));
            let ip = Ipv6Addr::from_bits(bits).to_canonical();
            Some(
                port.try_into().map_or_else(|_| ip.into(), |port| SocketAddr::new(ip, port).into()),
            )
        })
    }

    fn note(&self, address: SocketAddr, port: u64) {
        if self.endpoints().any(|known| known.0.contains(address)) {
            return;
        }
        let index = usize::try_from(self.facts[PLACES].fetch_add(1, Relaxed)).unwrap_or(ADDRESSES);
        let Some([high, low, last]) = self.addresses.as_chunks().0.get(index) else {
            return self.facts[UNRULY].store(1, Relaxed);
        };
        let octets = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        for (word, bytes) in [high, low].into_iter().zip(octets.as_chunks().0) {
            word.store(u64::from_be_bytes(*bytes), Relaxed);
        }
        last.store(port + 1, Release);
    }
}

impl Layer for Recorder {
    type State = Recorded;

    fn start(&self, state: &mut Recorded, setup: &mut Setup<'_>) -> io::Result<()> {
        let [calls, facts, addresses] =
            [Syscall::ALL.len(), 3, 3 * ADDRESSES].map(|len| setup.counters(len));
        *state = Recorded { calls: calls?, facts: facts?, addresses: addresses? };
        Ok(())
    }

    fn call(&self, state: &Recorded, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        state.calls[call.syscall() as usize].store(1, Relaxed);
        match intent(call) {
            Intent::Use(address) | Intent::Loopback(address) => {
                state.note(address, address.port().into())
            }
            // Unless the guest has bound this very port, the next run will get another.
            Intent::Listen(address) => state.note(address, ANY_PORT),
            Intent::Evade => state.facts[UNRULY].store(1, Relaxed),
            Intent::Nothing if call.syscall() == Syscall::execve => {
                return execute(call, next, |_, is_allowed| {
                    state.facts[NATIVE].fetch_or(is_allowed.into(), Relaxed);
                    Ok(())
                });
            }
            Intent::Nothing => {}
        }
        next.run(call)
    }
}
