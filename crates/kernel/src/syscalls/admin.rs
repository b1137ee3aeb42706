//! Calls that affect the whole machine, and that Linux guards by privilege.

use thinwall_abi::{Errno, args};

use crate::call::Call;
use crate::syscalls::Step;

/// Fails unless the guest [is unrestricted](crate::process::Process::is_unrestricted).
pub(super) fn check_unrestricted(call: &Call<'_>) -> Result<(), Errno> {
    if call.process.is_unrestricted() { Ok(()) } else { Err(Errno::EPERM) }
}

/// Defines the handlers that leave an unrestricted guest's call to Linux.
macro_rules! privileged {
    ($($name:ident)*) => {$(
        pub(super) fn $name(call: &Call<'_>, _: args::$name) -> Result<Step, Errno> {
            check_unrestricted(call).map(|()| Step::Forward)
        }
    )*};
}

privileged!(setdomainname sethostname settimeofday syslog);
