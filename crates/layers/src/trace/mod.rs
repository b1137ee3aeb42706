//! The layer that traces syscalls, with a line of text or a `tracing` event for each.

mod format;
mod sink;
mod structs;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Instant;

use serde::{Deserialize, Serialize};
pub(crate) use sink::{Record, Sink};
use thinwall_kernel::abi::Returns;
use thinwall_kernel::{Call, Errno, Exit, Layer, Next, Setup, Syscall, SyscallSet, UnlockedStderr};

use crate::Calls;
use crate::calls::Chosen;
use crate::forking::{self, Lock};

/// Prints each syscall when it returns, as strace would.
///
/// ```text
/// openat(AT_FDCWD, "notes.txt", O_RDONLY|O_CLOEXEC) = 3
/// read(3, "first line\nsecond line, which go"..., 4096) = 120
/// [pid 4711] unlinkat(AT_FDCWD, "gone", 0) = -1 ENOENT (No such file or directory)
/// ```
///
/// A line from any thread or process but the first starts with its id. Every line is
/// printable ASCII, whatever the guest passes. Data is cut after 32 bytes; paths are
/// whole. If the output fails, the guest runs on.
#[derive(Clone)]
#[must_use]
pub struct Trace {
    pub(crate) sink: Arc<Lock<Sink>>,
    pub(crate) options: Options,
}

/// Which calls a [`Trace`] prints, and how: the part that can be sent to a subprocess as data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Options {
    calls: Chosen,
    only_failures: bool,
    has_times: bool,
}

/// The state of a [`Trace`]: the id of the first thread that it saw.
#[derive(Debug, Default)]
pub struct FirstThread(AtomicI32);

impl Trace {
    /// Traces to the host's standard error.
    pub fn stderr() -> Self {
        Self::new(UnlockedStderr)
    }

    /// Traces to `output`, with one `write` for each line if `output` accepts that much at once.
    ///
    /// The guest waits for each line. If the guest is stopped meanwhile, a syscall that `output` is
    /// blocked in fails with `EINTR`, and the line is lost. A writer that tries again, as
    /// `BufWriter` does, holds the guest up.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        Self::to(Sink::Writer(Box::new(output)))
    }

    /// Emits a [`tracing`] event for each call, at the level `DEBUG` and with the target
    /// `thinwall::syscall`. Its fields are `syscall`, `args`, `result`, `thread` and `time_ns`.
    pub fn events() -> Self {
        Self::to(Sink::Events).with_times()
    }

    fn to(sink: Sink) -> Self {
        let calls = Calls::from(SyscallSet::all()).0;
        let options = Options { calls, only_failures: false, has_times: false };
        Self { sink: Arc::new(Lock::new(sink)), options }
    }

    /// Traces only these calls. The others cost nothing extra.
    pub fn only(mut self, calls: impl Into<Calls>) -> Self {
        self.options.calls = calls.into().0;
        self
    }

    /// Traces only the calls that fail.
    pub fn only_failures(mut self) -> Self {
        self.options.only_failures = true;
        self
    }

    /// Ends each line with the seconds that the call took, as in `<0.000012>`.
    pub fn with_times(mut self) -> Self {
        self.options.has_times = true;
        self
    }

    pub(crate) fn emit(&self, record: &Record) {
        self.sink.with_unless_stopped(|sink| sink.emit(record));
    }

    /// Reports a call that has not been made, with a remark in place of its result.
    pub(crate) fn remark(&self, call: &Call<'_>, remark: String) {
        let before = call.args().map(|arg| format::before(call, arg)).collect();
        self.emit(&record(call, before, Err(Errno::EPERM), remark));
    }
}

impl Layer for Trace {
    type State = FirstThread;

    fn syscalls(&self) -> SyscallSet {
        self.options.calls.iter().chain([Syscall::fork]).collect()
    }

    fn start(&self, _: &mut FirstThread, _: &mut Setup<'_>) -> io::Result<()> {
        Ok(self.options.calls.check()?)
    }

    fn call(&self, first: &FirstThread, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let Options { calls, only_failures, has_times } = &self.options;
        let own = rustix::thread::gettid().as_raw_pid();
        let first = first.0.compare_exchange(0, own, Ordering::Relaxed, Ordering::Relaxed).err();
        if !calls.contains(call.syscall()) {
            return forking::pass_on(call, next);
        }
        // What the call reads is printed as it was before, and what it writes as it is after.
        let before = call.args().map(|arg| format::before(call, arg)).collect();
        let start = Instant::now();
        let result = forking::pass_on(call, next);
        let time = has_times.then(|| start.elapsed());
        if result.is_err() || !only_failures {
            let record = record(call, before, result, outcome(call, result));
            self.emit(&Record { time, is_first: record.thread == first.unwrap_or(own), ..record });
        }
        result
    }
}

/// Makes the record of a call. `before` has its arguments as they were formatted before it ran, and
/// `text` is what to print as its result.
fn record(
    call: &Call<'_>,
    before: Vec<String>,
    result: Result<i64, Errno>,
    text: String,
) -> Record {
    let mut args: Vec<_> = call
        .args()
        .zip(before)
        .filter(|(arg, _)| format::is_relevant(call, *arg))
        .map(|(arg, before)| format::after(call, arg, before, result))
        .collect();
    args.extend(
        call.resolve_flags()
            .map(|flags| thinwall_kernel::abi::Names::RESOLVE_FLAGS.flags(flags).to_string()),
    );
    if !call.syscall().is_typed() {
        args.push("...".into());
    }
    Record {
        thread: rustix::thread::gettid().as_raw_pid(),
        is_first: true,
        syscall: call.syscall().name().into(),
        args: args.join(", "),
        result: text,
        time: None,
        exit: call.exit().map(|exit| match exit {
            Exit::Code(code) => format!("exited with {code}"),
            exit => exit.to_string(),
        }),
    }
}

/// Formats a call's result, or gives `?` if the guest has ended.
fn outcome(call: &Call<'_>, result: Result<i64, Errno>) -> String {
    match (result, call.syscall().returns()) {
        _ if call.exit().is_some() => "?".into(),
        (Ok(address), Returns::Pointer) => format!("{address:#x}"),
        (Ok(mode), Returns::Permissions) => format!("0{mode:02o}"),
        (Ok(number), _) => number.to_string(),
        (Err(errno), _) => {
            let text = io::Error::from_raw_os_error(errno.number()).to_string();
            let description = text.split(" (os error").next().unwrap_or_default();
            format!("-1 {errno} ({description})")
        }
    }
}

impl std::fmt::Debug for Trace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}
