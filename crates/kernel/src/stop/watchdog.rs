//! Holds a guest to its timeout and its budget of CPU time.
//!
//! Linux has timers on CPU clocks, but none on the sum of several threads or processes. So a timer
//! thread *looks* at the guest's clocks whenever the guest could have used up its budget, had it
//! kept every core busy since the last look. Busy processes are looked at every tick, since a
//! process that nobody waits for takes its clock with it when it exits.

use std::num::NonZero;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{PidfdFlags, getpid, pidfd_open};
use thinwall_os::lock;

use crate::exit::{Exit, StopReason};
use crate::limits::{Limit, Meter, TimeLimits};
use crate::stop::tree_clock::TreeClock;
use crate::stop::{Deadline, StopState, TimerThread};
use crate::sys::cpu_clock;

/// The unit in which Linux gives the time of processes.
const TICK: Duration = Duration::from_millis(10);

/// Whose CPU time counts.
#[derive(Clone, Copy)]
pub(crate) enum CpuClock<'a> {
    /// That of the threads that are the stop state's targets.
    Threads,
    /// That of a process and its descendants. The process is given by a pidfd; `None` is this one.
    Processes(Option<BorrowedFd<'a>>),
}

/// Stops a guest at either of its limits, unless this is dropped first.
pub(crate) struct Watchdog {
    _timeout: Option<Deadline>,
    budget: Option<Arc<Budget>>,
}

/// A guest's budget of CPU time, and the clock that it is compared with.
struct Budget {
    stop: Arc<StopState>,
    meter: Arc<Meter>,
    /// The clock of the guest's process tree, or `None` for [`CpuClock::Threads`].
    processes: Option<Mutex<TreeClock>>,
    /// Whether this process is the root of that tree.
    is_inside: bool,
    /// The CPU time at which the guest is stopped.
    end: Duration,
    /// The job for the next look, or `None` once the watchdog is dropped. Locked throughout a look.
    next_look: Mutex<Option<Deadline>>,
}

impl Watchdog {
    pub(crate) fn start(
        limits: TimeLimits,
        clock: CpuClock<'_>,
        stop: &Arc<StopState>,
        meter: &Arc<Meter>,
    ) -> io::Result<Self> {
        let timeout = limits.timeout.map_or(Ok(None), |it| Deadline::after(it, stop))?;
        let budget = limits.cpu.map(|cpu| {
            let (stop, meter) = (Arc::clone(stop), Arc::clone(meter));
            let processes = match clock {
                CpuClock::Threads => None,
                CpuClock::Processes(Some(first)) => Some(TreeClock::new(first)?),
                CpuClock::Processes(None) => {
                    Some(TreeClock::new(pidfd_open(getpid(), PidfdFlags::empty())?.as_fd())?)
                }
            };
            let processes = processes.map(Mutex::new);
            let is_inside = matches!(clock, CpuClock::Processes(None));
            let mut budget =
                Budget { stop, meter, processes, is_inside, end: cpu, next_look: None.into() };
            budget.end = budget.cpu_time().saturating_add(cpu);
            let budget = Arc::new(budget);
            let mut next_look = lock(&budget.next_look);
            *next_look = budget.schedule(cpu, TICK)?;
            drop(next_look);
            io::Result::Ok(budget)
        });
        Ok(Self { _timeout: timeout, budget: budget.transpose()? })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some(budget) = &self.budget {
            *lock(&budget.next_look) = None;
        }
    }
}

impl Budget {
    fn cpu_time(&self) -> Duration {
        let Some(processes) = &self.processes else { return self.stop.cpu_time() };
        // A guest in this process can put procfs out of reach, by `chroot` or by its limit on
        // descriptors. The process's own clock still works then.
        let least = if self.is_inside { cpu_clock::of_process() } else { Duration::ZERO };
        lock(processes).cpu_time().max(least)
    }

    /// Plans the next look, given the CPU time that is `left`. For a process tree it comes at most
    /// `longest` from now. Returns `None` for a time that will never come.
    fn schedule(
        self: &Arc<Self>,
        left: Duration,
        longest: Duration,
    ) -> io::Result<Option<Deadline>> {
        static CORES: LazyLock<u32> = LazyLock::new(|| {
            thread::available_parallelism().map_or(1, NonZero::get).try_into().unwrap_or(u32::MAX)
        });

        let pause = match self.processes {
            Some(_) => (left / *CORES).clamp(TICK, longest),
            None => (left / *CORES).max(Duration::from_millis(1)),
        };
        let time = Instant::now().checked_add(pause);
        let budget = Arc::clone(self);
        time.map(|time| TimerThread::Budgets.call_at(time, move || budget.look(left, pause)))
            .transpose()
    }

    /// Reads the clock, and either stops the guest or plans the next look. `was_left` is the budget
    /// that remained at the last look, which was `pause` ago.
    fn look(self: Arc<Self>, was_left: Duration, pause: Duration) {
        let mut next_look = lock(&self.next_look);
        if next_look.is_none() {
            return;
        }
        let left = self.end.saturating_sub(self.cpu_time());
        if !left.is_zero() {
            let is_busy = was_left.saturating_sub(left) >= TICK / 2;
            let longest = if is_busy { TICK } else { pause.saturating_add(pause / 8) };
            *next_look = self.schedule(left, longest).expect("this is the timer thread");
            return;
        }
        // Note the hit first: once the stop reason is recorded, the guest may be gone.
        if self.stop.check().is_ok() {
            self.meter.hit(Limit::Cpu);
        }
        self.stop.enforce(StopReason::Exit(Exit::TimedOut));
    }
}
