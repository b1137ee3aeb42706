//! The layer that writes a policy from a run.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use thinwall_kernel::{Call, Counters, Errno, Layer, Next, Setup, Syscall, SyscallSet};

use super::endpoints::{ALL_PORTS, Range};
use super::network::{self, Intent, intent, is_unchecked};
use super::{Policy, execute};

/// The size of the hash table of addresses.
const SLOTS: usize = 20_000;

/// The last word of a slot is one of these, or [`FIRST_PORT`] plus a port.
const FREE: u64 = 0;
const BEING_WRITTEN: u64 = 1;
const ANY_PORT: u64 = 2;
const FIRST_PORT: u64 = 3;

/// An IP address with its port, or with none if Linux has chosen that.
type Address = (IpAddr, Option<u16>);

/// Notes what a guest does, for a [`Policy`] that allows that and nothing else.
///
/// Find its [`Recorded`] among the run's states afterwards. It records calls that fail too, so add
/// it after any policy whose refused calls should not be recorded.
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
    /// Three words, indexed by [`NATIVE`], [`UNCHECKED`] and [`NEW_ADDRESSES`].
    facts: Counters,
    /// The addresses that were used, in a hash table that needs no lock. A slot has three words:
    /// the two halves of an IPv6 address, and then the port.
    addresses: Counters,
}

/// Whether a native program was executed.
const NATIVE: usize = 0;
/// Whether the network was used in a way that rules cannot follow.
const UNCHECKED: usize = 1;
/// How often an address was not in the table.
const NEW_ADDRESSES: usize = 2;

impl Recorded {
    /// The most addresses that are recorded. A policy with that many still fits in a file.
    pub const MAX_ADDRESSES: u64 = 16_384;

    /// Makes a policy that denies every call that was not made, and every address that was not
    /// used.
    ///
    /// One run rarely takes all of a program's paths, so try the policy with
    /// [`Policy::log_only`] first.
    pub fn policy(&self) -> Policy {
        let is_set = |flag: Option<&AtomicU64>| flag.is_some_and(|flag| flag.load(Relaxed) != 0);
        let was_made = |syscall: &Syscall| is_set(self.calls.get(*syscall as usize));
        let made: SyscallSet = Syscall::ALL.iter().copied().filter(was_made).collect();
        let mut policy = Policy::deny_all().allow(made);
        policy.rules.allows_native = is_set(self.facts.get(NATIVE));
        if network::CALLS.iter().any(was_made) {
            let used: BTreeSet<_> = self.addresses.as_chunks().0.iter().filter_map(read).collect();
            let range = |(ip, port): Address| match port {
                Some(port) => Range::new(ip.into(), port..=port),
                None => Range::new(ip.into(), ALL_PORTS),
            };
            policy.rules.network.allowed = Some(used.into_iter().map(range).collect());
            policy.rules.network.allows_unchecked = is_set(self.facts.get(UNCHECKED));
        }
        policy
    }

    /// Whether the run used more than [`MAX_ADDRESSES`](Self::MAX_ADDRESSES). The
    /// [`policy`](Self::policy) refuses the later ones.
    pub fn has_missed_addresses(&self) -> bool {
        self.facts.get(NEW_ADDRESSES).is_some_and(|new| new.load(Relaxed) > Self::MAX_ADDRESSES)
    }

    /// The slots in which to look for an address, in order.
    fn probe(&self, address: Address) -> impl Iterator<Item = &[AtomicU64; 3]> {
        let mut hasher = DefaultHasher::new();
        address.hash(&mut hasher);
        let first = usize::try_from(hasher.finish() % SLOTS as u64).unwrap_or(0);
        let (before, after) = self.addresses.as_chunks().0.split_at(first);
        after.iter().chain(before)
    }

    fn has(&self, address: Address) -> bool {
        let mut taken = self.probe(address).take_while(|[.., port]| port.load(Relaxed) != FREE);
        taken.any(|slot| read(slot) == Some(address))
    }

    /// Adds the IP address of `used` with this port, unless `used` is covered already.
    fn note(&self, used: SocketAddr, port: Option<u16>) {
        let ip = used.ip().to_canonical();
        if self.has((ip, Some(used.port())))
            || self.has((ip, None))
            || self.facts[NEW_ADDRESSES].fetch_add(1, Relaxed) >= Self::MAX_ADDRESSES
        {
            return;
        }
        let claim = |word: &AtomicU64| word.compare_exchange(FREE, BEING_WRITTEN, Relaxed, Relaxed);
        if let Some([high, low, last]) = self.probe((ip, port)).find(|slot| claim(&slot[2]).is_ok())
        {
            let octets = match ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            };
            for (word, bytes) in [high, low].into_iter().zip(octets.as_chunks().0) {
                word.store(u64::from_be_bytes(*bytes), Relaxed);
            }
            last.store(port.map_or(ANY_PORT, |port| FIRST_PORT + u64::from(port)), Release);
        }
    }
}

/// The address in a slot, or `None` if the slot is free or still being written.
fn read([high, low, last]: &[AtomicU64; 3]) -> Option<Address> {
    let port = match last.load(Acquire) {
        FREE | BEING_WRITTEN => return None,
        ANY_PORT => None,
        word => Some((word - FIRST_PORT).try_into().ok()?),
    };
    let bits = u128::from(high.load(Relaxed)) << 64 | u128::from(low.load(Relaxed));
    Some((Ipv6Addr::from_bits(bits).to_canonical(), port))
}

impl Layer for Recorder {
    type State = Recorded;

    fn start(&self, state: &mut Recorded, setup: &mut Setup<'_>) -> io::Result<()> {
        let [calls, facts, addresses] =
            [Syscall::ALL.len(), 3, 3 * SLOTS].map(|len| setup.counters(len));
        *state = Recorded { calls: calls?, facts: facts?, addresses: addresses? };
        Ok(())
    }

    fn call(&self, state: &Recorded, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        state.calls[call.syscall() as usize].store(1, Relaxed);
        if is_unchecked(call) {
            state.facts[UNCHECKED].store(1, Relaxed);
        }
        match intent(call) {
            Intent::Use(address) | Intent::Loopback(address) => {
                state.note(address, Some(address.port()))
            }
            // Unless the guest has bound this very port, the next run will get another.
            Intent::Listen(address) => state.note(address, None),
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
