//! Calls about the guest as a process, when it is really a thread of the host.

use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Layout};

use super::{Outcome, Step};
use crate::exit::Ending;
use crate::kernel::Thread;
use crate::sys::forward::forward;
use crate::{Call, Exit};

pub(super) fn process_id() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

pub(super) fn thread_id() -> i32 {
    rustix::thread::gettid().as_raw_pid()
}

pub(super) fn getrusage(call: &mut Call<'_>) -> Result<Step, Errno> {
    match call.i32(0) {
        RUSAGE_CHILDREN => {
            call.output(1, &[0; Layout::Rusage.size() as usize]).map(|()| Step::Done(0))
        }
        RUSAGE_SELF => call.with_first(RUSAGE_THREAD, forward).map(Step::Done),
        _ => Ok(Step::Forward),
    }
}

pub(super) fn prlimit64(call: &Call<'_>) -> Result<Step, Errno> {
    match call.optional(2)? {
        Some(_) => Err(Errno::EPERM),
        None => Ok(Step::Forward),
    }
}

pub(super) fn prctl(call: &Call<'_>) -> Result<Step, Errno> {
    match (call.i32(0), call.thread) {
        (PR_SET_NAME | PR_SET_TIMERSLACK | PR_SET_NO_NEW_PRIVS, Thread::Borrowed) => {
            Err(Errno::EPERM)
        }
        _ => Ok(Step::Forward),
    }
}

pub(super) fn sched_setscheduler(call: &mut Call<'_>) -> Outcome {
    let target = call.i32(0);
    if target < 0 {
        return Err(Errno::EINVAL);
    }
    let is_own =
        [0, process_id(), thread_id()].contains(&target) && call.thread != Thread::Borrowed;
    // A real-time guest could keep the thread that stops it from running.
    let is_real_time = matches!(call.i32(1) & !libc::SCHED_RESET_ON_FORK, SCHED_FIFO | SCHED_RR);
    if is_own && !is_real_time { call.with_first(0, forward) } else { Err(Errno::EPERM) }
}

pub(super) fn set_robust_list(call: &Call<'_>) -> Outcome {
    // Three `long`s. The host's libc has its own list on this thread.
    if call.u32(1) == 24 { Ok(0) } else { Err(Errno::EINVAL) }
}

pub(super) fn exit(call: &Call<'_>) -> Outcome {
    call.process.control.record(Ending::Exit(Exit::with_status(call.i32(0))));
    Ok(0)
}

pub(super) fn wait4(call: &Call<'_>) -> Outcome {
    use libc::{__WALL, __WCLONE, __WNOTHREAD, WCONTINUED, WNOHANG, WUNTRACED};

    let known = WNOHANG | WUNTRACED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;
    Err(if call.i32(2) & !known == 0 { Errno::ECHILD } else { Errno::EINVAL })
}
