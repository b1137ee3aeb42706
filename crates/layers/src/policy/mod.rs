//! The layer that decides which calls a guest may make.

mod endpoints;
mod file;
mod hosts;
mod network;
mod recorder;

use std::io;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;

pub use endpoints::Endpoints;
pub use recorder::{Recorded, Recorder};
use serde::{Deserialize, Serialize};
use thinwall_kernel::abi::consts::SIGSYS;
use thinwall_kernel::{Call, Counters, Errno, Layer, Next, Setup, Syscall, SyscallSet};

use self::endpoints::Range;
use self::network::Network;
use crate::{Calls, Error, Trace, forking};

/// Allows or refuses calls by name and by group, and network traffic by address and port.
///
/// ```
/// use thinwall_kernel::Errno;
/// use thinwall_layers::Policy;
///
/// let client = Policy::deny_all()
///     .allow("@io,@memory,@time,@network")
///     .deny_with("@files", Errno::ENOENT)
///     .kill("@credentials")
///     .allow_net("10.0.0.0/8:443".parse()?);
/// # Ok::<(), thinwall_layers::Error>(())
/// ```
///
/// For each call, the last rule that names it counts. Exiting is always allowed, and a
/// call that is allowed outright costs nothing extra.
///
/// Under any policy, `execve` of a native program fails unless you
/// [allow it](Self::allow_native_exec).
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    pub(crate) rules: Rules,
    pub(crate) log: Option<Trace>,
}

/// All of a [`Policy`] but its log: the part that can be sent to a subprocess as data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rules {
    default: Verdict,
    /// The verdict for each syscall. Legacy calls keep the default: layers see only modern forms.
    verdicts: Vec<Verdict>,
    errno: i32,
    network: Network,
    /// Whether `execve` may start a native program.
    allows_native: bool,
    only_logs: bool,
    /// The error of the first [`Calls`] that did not parse, or name that was not found. It keeps the guest from starting.
    mistake: Option<String>,
}

/// What a policy does with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Verdict {
    Allow,
    /// Fail with the policy's own errno.
    Deny,
    Kill,
    /// Fail with this errno.
    Fail(i32),
}

/// The calls that a [`Policy`] has refused in one run, or would have.
#[derive(Debug, Default)]
pub struct Violations(Counters);

impl Violations {
    /// Each syscall that was refused, and how often.
    pub fn iter(&self) -> impl Iterator<Item = (Syscall, u64)> {
        let counts = self.0.iter().map(|count| count.load(Relaxed));
        Syscall::ALL.iter().copied().zip(counts).filter(|(_, count)| *count > 0)
    }
}

impl Policy {
    fn new(default: Verdict) -> Self {
        let rules = Rules {
            default,
            verdicts: vec![default; Syscall::ALL.len()],
            errno: Errno::EPERM.number(),
            network: Network::default(),
            allows_native: false,
            only_logs: false,
            mistake: None,
        };
        Self { rules, log: None }
    }

    /// Allows whatever no rule refuses.
    pub fn allow_all() -> Self {
        Self::new(Verdict::Allow)
    }

    /// Denies whatever no rule allows.
    pub fn deny_all() -> Self {
        Self::new(Verdict::Deny)
    }

    fn rule(mut self, Calls(calls): Calls, verdict: Verdict) -> Self {
        let Rules { verdicts, mistake, .. } = &mut self.rules;
        calls.iter().for_each(|syscall| verdicts[syscall as usize] = verdict);
        *mistake = mistake.take().or(calls.check().err().map(|error| error.to_string()));
        self
    }

    /// Lets these calls through. The rules on the network still apply to them.
    pub fn allow(self, calls: impl Into<Calls>) -> Self {
        self.rule(calls.into(), Verdict::Allow)
    }

    /// Makes these calls fail with the policy's [`errno`](Self::errno).
    pub fn deny(self, calls: impl Into<Calls>) -> Self {
        self.rule(calls.into(), Verdict::Deny)
    }

    /// Makes these calls fail with this error.
    pub fn deny_with(self, calls: impl Into<Calls>, errno: Errno) -> Self {
        self.rule(calls.into(), Verdict::Fail(errno.number()))
    }

    /// Makes these calls end the process that makes them, with `SIGSYS`, as seccomp does.
    pub fn kill(self, calls: impl Into<Calls>) -> Self {
        self.rule(calls.into(), Verdict::Kill)
    }

    /// Sets the error with which [denied](Self::deny) calls fail. The default is `EPERM`.
    pub fn errno(mut self, errno: Errno) -> Self {
        self.rules.errno = errno.number();
        self
    }

    /// Lets the guest connect to, send to and listen on these addresses. Once there is such a rule,
    /// using any other address fails with `EACCES`.
    ///
    /// Under any rule on the network, these fail with `EACCES` too: sockets other than TCP, UDP and
    /// Unix ones, abstract Unix addresses, and source routing. Who connects to a listener is not
    /// checked.
    ///
    /// A host's name is looked up now. The guest then finds the same addresses by that name: a Linux
    /// guest in `/etc/hosts`.
    pub fn allow_net(mut self, endpoints: Endpoints) -> Self {
        let ranges = self.resolve(&endpoints);
        let network = &mut self.rules.network;
        network.hosts.extend(
            endpoints
                .name()
                .into_iter()
                .flat_map(|name| ranges.iter().map(|it| (name.into(), it.address))),
        );
        network.allowed.get_or_insert_default().extend(ranges);
        self
    }

    /// Refuses these addresses with `EACCES`, whatever is [allowed](Self::allow_net).
    pub fn deny_net(mut self, endpoints: Endpoints) -> Self {
        let ranges = self.resolve(&endpoints);
        self.rules.network.denied.extend(ranges);
        self
    }

    /// The addresses of `endpoints`. A name that is not found keeps the guest from starting.
    fn resolve(&mut self, endpoints: &Endpoints) -> Vec<Range> {
        let note = |error: &Error| _ = self.rules.mistake.get_or_insert_with(|| error.to_string());
        endpoints.resolve().inspect_err(note).unwrap_or_default()
    }

    /// The names that have been [allowed](Self::allow_net), with each of their addresses.
    pub fn hosts(&self) -> &[(String, IpAddr)] {
        &self.rules.network.hosts
    }

    /// Allows what rules on the network otherwise refuse because they cannot check it: other kinds
    /// of socket, such as netlink and raw ones, abstract Unix addresses, and source routing.
    ///
    /// IP addresses are still checked, but a privileged guest can then get round that.
    pub fn allow_unchecked_sockets(mut self) -> Self {
        self.rules.network.allows_unchecked = true;
        self
    }

    /// Lets `execve` start a native program, which is free of this policy and of all other layers.
    ///
    /// If every [allowed address](Self::allow_net) names its ports, and Linux is 6.7 or later, such
    /// a program is still held to those ports for TCP.
    pub fn allow_native_exec(mut self) -> Self {
        self.rules.allows_native = true;
        self
    }

    /// Refuses nothing, and reports what it would refuse: to its [log](Self::log), or else to
    /// standard error.
    pub fn log_only(mut self) -> Self {
        self.rules.only_logs = true;
        self.log.get_or_insert_with(Trace::stderr);
        self
    }

    /// Reports each refusal where this trace would go.
    pub fn log(self, log: Trace) -> Self {
        Self { log: Some(log), ..self }
    }

    fn verdict(&self, syscall: Syscall) -> Verdict {
        match syscall {
            Syscall::exit | Syscall::exit_group => Verdict::Allow,
            _ => self.rules.verdicts[syscall as usize],
        }
    }

    /// Counts and logs a refusal. Unless the policy only logs, it then returns the error, and for
    /// [`Verdict::Kill`] also kills the guest.
    fn refuse(&self, state: &Violations, call: &Call<'_>, verdict: Verdict) -> Result<(), Errno> {
        let number = if let Verdict::Fail(number) = verdict { number } else { self.rules.errno };
        let errno = Errno::new(number).unwrap_or(Errno::EPERM);
        let only_logs = self.rules.only_logs;
        state.0[call.syscall() as usize].fetch_add(1, Relaxed);
        if let Some(log) = &self.log {
            let fate = if verdict == Verdict::Kill { "SIGSYS".into() } else { errno.to_string() };
            let verb = if only_logs { "would be refused" } else { "refused" };
            log.remark(call, format!("{verb} by the policy ({fate})"));
        }
        if verdict == Verdict::Kill && !only_logs {
            call.kill(SIGSYS);
        }
        if only_logs {
            return Ok(());
        }
        call.note_refusal();
        Err(errno)
    }
}

/// Passes an `execve` on. If the call would start a native program, `is_native` is called first,
/// and can refuse it. Its second argument is whether the earlier layers allow native programs.
///
/// Only the kernel's handler can tell without a race whether a program is native. So the call is
/// first made with native programs forbidden, and is repeated if they turn out to be allowed.
fn execute(
    call: &mut Call<'_>,
    next: Next<'_>,
    is_native: impl FnOnce(&Call<'_>, bool) -> Result<(), Errno>,
) -> Result<i64, Errno> {
    let was_allowed = call.allow_native(false);
    let mut outcome = next.run(call);
    call.allow_native(was_allowed);
    if outcome == Err(Errno::ELIBEXEC) {
        outcome = is_native(call, was_allowed)
            .and_then(|()| if was_allowed { next.run(call) } else { outcome });
    }
    outcome
}

impl Layer for Policy {
    type State = Violations;

    fn syscalls(&self) -> SyscallSet {
        let is_refused =
            |it: &Syscall| it.normalized() == *it && self.verdict(*it) != Verdict::Allow;
        let mut wanted: SyscallSet = Syscall::ALL.iter().copied().filter(is_refused).collect();
        wanted.extend([Syscall::execve, Syscall::fork]);
        wanted.extend(network::CALLS.into_iter().filter(|_| self.rules.network.has_rules()));
        wanted.extend([Syscall::openat].into_iter().filter(|_| !self.hosts().is_empty()));
        wanted
    }

    fn start(&self, state: &mut Violations, setup: &mut Setup<'_>) -> io::Result<()> {
        let Rules { mistake, network, allows_native, only_logs, .. } = &self.rules;
        if let Some(mistake) = mistake {
            return Err(Error::new(mistake).within("the policy").into());
        } else if setup.can_fork() && *allows_native && !only_logs {
            network.restrict_native_programs(setup);
        }
        setup.counters(Syscall::ALL.len()).map(|counts| state.0 = counts)
    }

    fn call(&self, state: &Violations, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        match self.verdict(call.syscall()) {
            Verdict::Allow if !self.rules.network.permits(call, !self.rules.only_logs)? => {
                self.refuse(state, call, Verdict::Fail(Errno::EACCES.number()))?;
            }
            Verdict::Allow if call.syscall() == Syscall::execve && !self.rules.allows_native => {
                return execute(call, next, |call, _| self.refuse(state, call, Verdict::Deny));
            }
            Verdict::Allow if call.syscall() == Syscall::openat => {
                hosts::serve(self.hosts(), call)?
            }
            Verdict::Allow => {}
            verdict => self.refuse(state, call, verdict)?,
        }
        forking::pass_on(call, next)
    }
}
