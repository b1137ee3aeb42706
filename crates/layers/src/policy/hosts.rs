//! Lets a Linux guest find the hosts that a policy names. It cannot ask a name server.

use std::io::Write;
use std::net::IpAddr;

use thinwall_kernel::abi::args;
use thinwall_kernel::abi::consts::{O_ACCMODE, O_NOFOLLOW, O_RDONLY};
use thinwall_kernel::os::{check_file_size, memfd};
use thinwall_kernel::{Call, Errno};

use crate::error::errno;

/// If the call opens `/etc/hosts` to read it, has it open a file with these hosts instead.
pub(super) fn serve(hosts: &[(String, IpAddr)], call: &mut Call<'_>) -> Result<(), Errno> {
    let Some(args::openat { path, flags, .. }) = call.view() else { return Ok(()) };
    let reads = flags & (O_ACCMODE | O_NOFOLLOW) == O_RDONLY && call.resolve_flags().is_none();
    if !(reads && !hosts.is_empty() && call.path(path).is_ok_and(|path| path == "/etc/hosts")) {
        return Ok(());
    }
    let mut text: String =
        hosts.iter().map(|(name, address)| format!("{address} {name}\n")).collect();
    if hosts.iter().all(|(name, _)| name != "localhost") {
        text += "127.0.0.1 localhost\n::1 localhost\n";
    }
    let mut file = memfd("hosts").map_err(errno)?;
    check_file_size(text.len() as u64)
        .and_then(|()| file.write_all(text.as_bytes()))
        .map_err(errno)?;
    call.redirect("path", file.into())
}
