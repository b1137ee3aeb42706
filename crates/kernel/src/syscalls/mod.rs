//! The handlers of the rows that need code, in a file for each family.
//!
//! A handler is named as its syscall, and takes that syscall's [`args`]. To add one, mark the row
//! `Handled` in `thinwall-abi`'s table, write the function, and list it in `handlers!` below. The
//! build fails until the list and the table agree.

mod admin;
pub(crate) mod atomic_wait;
mod confinement;
mod credentials;
pub(crate) mod descriptors;
mod exec;
mod fork;
mod futex;
mod ipc;
mod memory;
mod names;
pub(crate) mod open;
mod paths;
pub(crate) mod poll;
mod process;
mod quota;
mod scheduling;
mod served;
mod signalfd;
mod signals;
mod sockets;
pub(crate) mod time;
mod timers;
mod unix_sockets;

use thinwall_abi::args::{self, Args, RawArgs};
use thinwall_abi::{Errno, Kind, Support, Syscall};

use crate::call::forward::forward;
use crate::call::{Call, SyscallResult};
use crate::process::Process;

/// The outcome of a handler that may leave its call to be forwarded. Forwarding it in [`execute`]
/// keeps the handler's frame from spanning the syscall.
pub(crate) enum Step {
    Forward,
    Done(i64),
}

impl From<i64> for Step {
    fn from(result: i64) -> Self {
        Self::Done(result)
    }
}

/// Defines `handle` from a list of handlers by file, and checks the list against the table.
macro_rules! handlers {
    ($($family:ident: $($name:ident)+;)*) => {
        /// Calls the handler of a `Handled` row.
        fn handle(call: &mut Call<'_>) -> Result<Step, Errno> {
            match call.syscall {
                $($(Syscall::$name => $family::$name(call, args::$name::from_raw(call.raw)).map(Step::from),)+)*
                _ => Err(Errno::ENOSYS),
            }
        }

        const _: () = {
            let mut row = 0;
            while row < Syscall::ALL.len() {
                let has_handler = matches!(Syscall::ALL[row], $($(Syscall::$name)|+)|*);
                let needs_handler = matches!(Syscall::ALL[row].support(), Support::Handled);
                assert!(has_handler == needs_handler, "`handlers!` must list the `Handled` rows");
                let mut kinds = Syscall::ALL[row].kinds();
                while let [kind, rest @ ..] = kinds {
                    let is_direct = matches!(Syscall::ALL[row].support(), Support::Direct);
                    assert!(!(is_direct && matches!(kind, Kind::Path)), "a path needs a handler");
                    kinds = rest;
                }
                row += 1;
            }
        };
    };
}

handlers! {
    admin: setdomainname sethostname settimeofday syslog;
    credentials: capget capset;
    descriptors: close close_range dup3 fcntl ioctl memfd_create pipe2;
    exec: execve;
    fork: fork wait4 waitid;
    futex: futex_waitv get_robust_list set_robust_list;
    ipc: mq_notify mq_open semctl semtimedop shmat shmdt;
    memory: brk madvise membarrier mincore mlock2 mlockall mmap mprotect mremap msync munlock
        munlockall munmap;
    names: linkat mkdirat mknodat renameat2 symlinkat unlinkat;
    open: openat;
    paths: chdir chroot faccessat2 fchdir fchmodat fchownat getcwd getxattr inotify_add_watch
        lgetxattr listxattr llistxattr lremovexattr lsetxattr newfstatat readlinkat removexattr
        setxattr statfs statx truncate umask utimensat;
    poll: epoll_pwait epoll_pwait2 ppoll pselect6;
    process: exit exit_group getrusage pidfd_open prctl prlimit64 set_tid_address;
    scheduling: getpriority ioprio_get ioprio_set personality sched_getaffinity
        sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity
        sched_setattr sched_setparam sched_setscheduler setpriority;
    signalfd: signalfd4;
    signals: kill rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigsuspend
        rt_sigtimedwait rt_tgsigqueueinfo sigaltstack tgkill tkill;
    sockets: recvmsg sendmsg socketpair;
    time: clock_adjtime clock_getres clock_gettime clock_settime gettimeofday time times;
    timers: alarm getitimer setitimer timer_create timer_delete timer_getoverrun timer_gettime
        timer_settime;
}

/// Carries out a decoded call that has come through the layers.
#[inline(always)]
pub(crate) fn execute(call: &mut Call<'_>) -> SyscallResult {
    match is_intercepted(call.process, call.syscall, call.raw) {
        true => intercept(call),
        false => by_row(call),
    }
}

/// Whether more than its row decides how a call is carried out: its descriptor is not what it seems,
/// or its guest is confined.
#[inline(always)]
pub(crate) fn is_intercepted(process: &Process, syscall: Syscall, raw: &RawArgs) -> bool {
    served::covers(process, syscall, raw)
        || (unix_sockets::covers(syscall) || confinement::covers(syscall))
            && process.files.is_rooted()
}

fn intercept(call: &mut Call<'_>) -> SyscallResult {
    match call.syscall {
        syscall if unix_sockets::covers(syscall) => unix_sockets::carry_out(call, by_row),
        syscall if confinement::covers(syscall) => confinement::carry_out(call, by_row),
        _ => served::carry_out(call, by_row),
    }
}

/// Carries out a call as its row says.
#[inline(always)]
fn by_row(call: &mut Call<'_>) -> SyscallResult {
    let step = match (call.refusal, call.syscall.support()) {
        (None, Support::Direct) => Step::Forward,
        _ => check_and_handle(call)?,
    };
    match step {
        Step::Forward => forward(call),
        Step::Done(result) => Ok(result),
    }
}

/// Refuses a call that its row or its decoding forbids. Otherwise calls its handler, if any.
fn check_and_handle(call: &mut Call<'_>) -> Result<Step, Errno> {
    let owns_process = call.process.owns_process();
    // A command that is refused with `EPERM` acts on the whole process, so a guest that owns its
    // process may use it.
    if let Some(errno) = call.refusal.filter(|errno| !(owns_process && *errno == Errno::EPERM)) {
        if let Kind::Command(_) = call.kinds[2]
            && call.syscall == Syscall::getsockopt
        {
            return Err(sockets::unknown_option(call));
        }
        // Linux looks at a descriptor before it looks at a command.
        if let Kind::Fd = call.kinds[0] {
            call.process.fds.pin(call.i32(0))?;
        }
        return Err(errno);
    }
    match call.syscall.support() {
        Support::Direct => Ok(Step::Forward),
        Support::OwnProcess if owns_process => Ok(Step::Forward),
        Support::OwnProcess => Err(Errno::EPERM),
        Support::Refused(errno, _) => Err(errno),
        _ => handle(call),
    }
}
