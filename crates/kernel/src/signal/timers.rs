//! The timers of a guest that shares its process, and so cannot have Linux's.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use thinwall_abi::Errno;
use thinwall_abi::layout::SiginfoHead;

use crate::signal::{Recipient, Signals, State};
use crate::stop::{Deadline, TimerThread};

/// The id of the timer of `alarm` and `setitimer`.
pub(crate) const ALARM: i32 = -1;

const MAX_TIMERS: usize = 1024;

/// The shortest average time between two expiries of one guest's timers, since one timer thread
/// serves all guests. The expiries in between count as overruns.
const RESOLUTION: Duration = Duration::from_micros(100);

/// The longest time that a timer can be set to, about 292 years. Linux cuts it there too.
const LONGEST: Duration = Duration::from_nanos(i64::MAX.unsigned_abs());

/// A guest's timers, by id.
#[derive(Default)]
pub(super) struct Timers {
    by_id: BTreeMap<i32, Timer>,
    next_id: i32,
}

/// A timer of `timer_create`, or the [`ALARM`].
struct Timer {
    clock: i32,
    /// The signal to send and its recipient, or `None` for a timer that only counts down.
    event: Option<(Recipient, SiginfoHead)>,
    interval: Duration,
    /// The time of the next expiry, and the timer thread's job for it.
    armed: Option<(Instant, Deadline)>,
    /// The overrun count of the timer's signal that was taken last.
    overruns: i32,
}

/// The time until a timer expires, where zero is never, and its interval.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setting {
    pub(crate) value: Duration,
    pub(crate) interval: Duration,
}

/// The id of the timer that sent a signal, if one did. `si_timerid` has the place of `si_pid`.
fn sender(info: &SiginfoHead) -> Option<i32> {
    (info.si_code == libc::SI_TIMER).then_some(info.si_pid)
}

impl Timers {
    /// Notes the overruns of a signal that the guest has taken, if a timer sent it.
    pub(super) fn taken(&mut self, info: &SiginfoHead) {
        if let Some(timer) = sender(info).and_then(|id| self.by_id.get_mut(&id)) {
            timer.overruns = info.si_uid;
        }
    }

    /// The timer with this id. The [`ALARM`] is made on first use.
    fn get(&mut self, id: i32) -> Result<&mut Timer, Errno> {
        if id == ALARM {
            let event = Some((Recipient::Process, super::info(libc::SIGALRM, libc::SI_KERNEL)));
            self.by_id.entry(id).or_insert_with(|| Timer::new(libc::CLOCK_MONOTONIC, event));
        }
        self.by_id.get_mut(&id).ok_or(Errno::EINVAL)
    }
}

impl Timer {
    fn new(clock: i32, event: Option<(Recipient, SiginfoHead)>) -> Self {
        Self { clock, event, interval: Duration::ZERO, armed: None, overruns: 0 }
    }
}

impl Signals<'_> {
    /// Makes a timer, and returns its id. `event` is given that id, and returns the signal to send.
    pub(crate) fn create_timer(
        &mut self,
        clock: i32,
        event: impl FnOnce(i32) -> Option<(Recipient, SiginfoHead)>,
    ) -> Result<i32, Errno> {
        let Timers { by_id, next_id } = &mut self.state.timers;
        let id = *next_id;
        if by_id.len() >= MAX_TIMERS || by_id.contains_key(&id) {
            return Err(Errno::EAGAIN);
        }
        *next_id = id.checked_add(1).unwrap_or(0);
        by_id.insert(id, Timer::new(clock, event(id)));
        Ok(id)
    }

    pub(crate) fn delete_timer(&mut self, id: i32) -> Result<(), Errno> {
        self.state.timers.by_id.remove(&id).map(drop).ok_or(Errno::EINVAL)
    }

    /// The timer's clock, and its overruns.
    pub(crate) fn describe_timer(&mut self, id: i32) -> Result<(i32, i32), Errno> {
        self.state.timers.get(id).map(|timer| (timer.clock, timer.overruns))
    }

    pub(crate) fn timer(&mut self, id: i32) -> Result<Setting, Errno> {
        let timer = self.state.timers.get(id)?;
        let left = |due: &Instant| {
            due.saturating_duration_since(Instant::now()).max(Duration::from_micros(1))
        };
        let value = timer.armed.as_ref().map_or(Duration::ZERO, |(due, _)| left(due));
        Ok(Setting { value, interval: timer.interval })
    }

    /// Arms or disarms a timer, and returns its previous setting.
    pub(crate) fn set_timer(&mut self, id: i32, setting: Setting) -> Result<Setting, Errno> {
        let before = self.timer(id)?;
        let timer = self.state.timers.get(id)?;
        (timer.armed, timer.interval, timer.overruns) = (None, Duration::ZERO, 0);
        if !setting.value.is_zero() {
            timer.interval = setting.interval.min(LONGEST);
            let due = Instant::now() + setting.value.min(LONGEST);
            self.arm(id, due, due)?;
        }
        Ok(before)
    }

    /// Schedules the expiry that is `due`. The timer thread handles it at `wake`, which may be
    /// later.
    fn arm(&mut self, id: i32, due: Instant, wake: Instant) -> Result<(), Errno> {
        let owner = self.owner.this.clone();
        let expire = move || _ = owner.upgrade().map(|owner| owner.lock().expire(id, due));
        let deadline = TimerThread::Timers.call_at(wake, expire).map_err(|_| Errno::EAGAIN)?;
        self.state.timers.get(id).map(|timer| timer.armed = Some((due, deadline)))
    }

    /// Handles an expiry: arms a periodic timer again, and sends the signal. If the timer's last
    /// signal is still pending, this adds to its overruns instead.
    fn expire(&mut self, id: i32, due: Instant) -> Option<()> {
        let count = u32::try_from(self.state.timers.by_id.len()).ok()?;
        let timer = self.state.timers.by_id.get_mut(&id)?;
        // The timer may have been set again since the job started.
        timer.armed.take_if(|(armed, _)| *armed == due)?;
        let (event, interval) = (timer.event, timer.interval);
        let now = Instant::now();
        let missed = (now - due).as_nanos().checked_div(interval.as_nanos()).unwrap_or(0);
        if !interval.is_zero() {
            let next = due + Duration::from_nanos_u128((missed + 1) * interval.as_nanos());
            self.arm(id, next, next.max(now + RESOLUTION * count)).ok()?;
        }

        let (to, mut info) = event?;
        let missed = i32::try_from(missed).unwrap_or(i32::MAX);
        let State { pending, threads, .. } = &mut *self.state;
        let queues = threads.iter_mut().map(|thread| &mut thread.pending).chain([pending]);
        // A timer's signal has its overruns in `si_uid`.
        if let Some(earlier) =
            queues.flat_map(|queue| queue.iter_mut()).find(|it| sender(it) == Some(id))
        {
            earlier.si_uid = earlier.si_uid.saturating_add(missed).saturating_add(1);
            return None;
        } else if id != ALARM {
            info.si_uid = missed;
        }
        self.send(to, info).ok()
    }
}
