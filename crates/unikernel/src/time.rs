//! The date. It follows the monotonic clock, and is compared with a real one once a second.

use core::time::Duration;

use thinwall_abi::boot::channel::Request;
use thinwall_abi::layout::Timespec;

use crate::machine::{Global, clock, rtc};
use crate::supervisor;

const SECOND: Duration = Duration::from_secs(1);

/// The date when the machine started, and when that was last checked.
static BOOT: Global<Option<(Duration, Duration)>> = Global::new(None);

/// The time since 1970, unless the machine has no clock.
pub(crate) fn real() -> Option<Duration> {
    let (known, before) = (BOOT.with(|boot| *boot), clock::now());
    if let Some((boot, _)) = known.filter(|(_, checked)| before < *checked + SECOND) {
        return Some(boot + before);
    }
    let (date, resolution) = match supervisor::is_present() {
        true => (Duration::from_nanos(supervisor::ask(&Request::Time, &[]).ok()?), Duration::ZERO),
        false => (rtc::read()?, SECOND),
    };
    // The date is changed no more than it must be, so it does not jitter.
    let after = clock::now();
    let (earliest, latest) =
        (date.saturating_sub(after), (date + resolution).saturating_sub(before));
    let boot = known.map_or(earliest, |(boot, _)| boot.clamp(earliest, latest));
    BOOT.with(|it| *it = Some((boot, after)));
    Some(boot + after)
}

/// The date for a file.
pub(crate) fn stamp() -> Timespec {
    timespec(real().unwrap_or_default())
}

pub(crate) fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs().cast_signed(), tv_nsec: time.subsec_nanos().into() }
}

/// The duration, if it is valid.
pub(crate) fn duration(Timespec { tv_sec, tv_nsec }: Timespec) -> Option<Duration> {
    let nanos = u32::try_from(tv_nsec).ok().filter(|nanos| *nanos < 1_000_000_000)?;
    Some(Duration::new(tv_sec.try_into().ok()?, nanos))
}
