//! Starting, supervising and ending a guest.
//!
//! [`create`] makes a guest's state. It then runs in one of four ways:
//!
//! | Its code runs | Use |
//! |---|---|
//! | On the embedder's thread, call by call | [`Supervisor`], and [`OtherThreads`] if it can start any |
//! | On threads of its own, in the host's process | [`spawn()`] |
//! | In place of the host | [`take_over`] |
//! | In a subprocess | [`Subprocess`] in the host, and [`take_over`] in that process |

mod enter;
mod other_threads;
mod signaller;
mod spawn;
mod subprocess;
mod supervisor;
mod takeover;
mod threads;

use std::sync::Arc;

pub use self::enter::{InstanceInfo, enter};
pub use self::other_threads::OtherThreads;
pub use self::signaller::Signaller;
pub use self::spawn::{GuestThread, spawn};
pub use self::subprocess::{ParentLink, Subprocess, fork_guest};
pub use self::supervisor::Supervisor;
pub use self::takeover::take_over;
pub use self::threads::{exit_outcome, spawn_thread, spawn_wasi_thread};
use crate::error::Error;
use crate::fd::{Admission, SharedFd};
use crate::fs::Mounts;
use crate::layer::{LayerList, LayerStack};
use crate::process::{Process, Settings};
use crate::stop::{CpuClock, Watchdog};
pub use crate::sys::init;
pub use crate::sys::process::{die_of, exit};
pub use crate::sys::signals::fatal::end_on_signals_as_init;
pub use crate::sys::signals::fault_recovery::{BadAccess, take_bad_access};
pub use crate::sys::stack::{GuestStack, on_stack};
pub use crate::sys::thread::gettid;

/// Makes the state of a Linux guest, gives it these descriptors, and starts its layers.
pub fn create(
    settings: &Settings,
    mounts: &Mounts,
    layers: &LayerList,
    admission: &Admission,
    fds: impl IntoIterator<Item = (u16, SharedFd)>,
) -> Result<(Arc<Process>, LayerStack), Error> {
    let mut process = Process::new(settings, admission)?;
    process.mount_root(settings, mounts)?;
    for (number, fd) in fds {
        process.fds.pass(number.into(), fd).map_err(|errno| process.fds.cannot_pass(errno))?;
    }
    let layers = LayerStack::start(layers, &mut process.fds).map_err(Error::Layer)?;
    Ok((Arc::new(process), layers))
}

/// Makes the state of a guest that has a descriptor for each mount, from the number `first` on, and
/// starts its layers. Also returns whether one for `/dev` follows those.
pub fn create_with_preopens(
    settings: &Settings,
    (mounts, first): (&Mounts, u16),
    layers: &LayerList,
    admission: &Admission,
) -> Result<(Arc<Process>, LayerStack, bool), Error> {
    let mut process = Process::new(settings, admission)?;
    let has_dev = process.mount_preopens(mounts, first)?;
    let layers = LayerStack::start(layers, &mut process.fds).map_err(Error::Layer)?;
    Ok((Arc::new(process), layers, has_dev))
}

/// The error for an engine that lacks something which guests need.
pub fn unsupported_host(reason: &str) -> Error {
    Error::UnsupportedHost { reason: reason.into() }
}

/// Starts the watchdog of a run that begins now. The time that instantiating took is deducted from
/// the limits.
fn start_watchdog(process: &Process, clock: CpuClock<'_>) -> Result<Watchdog, Error> {
    let Process { stop, meter, .. } = process;
    Watchdog::start(meter.limits.time.less(meter.usage()), clock, stop, meter)
        .map_err(Error::resource("keep the guest's time"))
}
