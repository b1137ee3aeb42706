//! Takes over a process that a host has started for a guest, before its `main`.
//!
//! # Safety
//!
//! Whoever can set a program's environment can make it run native code, here as
//! with `LD_PRELOAD`. So, like that, this does nothing in a set-id program.
#![expect(unsafe_code, reason = "runs before `main`, and loads native code")]

use std::ffi::c_void;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::{env, io, mem, ptr};

use thinwall_kernel::run;
use thinwall_kernel::run::ParentLink;

use super::channel::{Channel, Reply};
use super::request::SpawnRequest;
use crate::guest;
use crate::message::describe;
use crate::status::{ExitStatus, TRAPPED};
use crate::stdio::Stdio;

/// The variable that marks such a process. Its standard input is then the channel.
pub(super) const MARK: &str = "THINWALL_GUEST_PROCESS";

/// The exit status of a subprocess whose guest could not be started.
const CANNOT_START: i32 = 125;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

/// Whether executing the host's program again would run the constructor.
pub(super) fn is_in_main_program() -> bool {
    let object_of = |address: *const c_void| {
        // SAFETY: zeroes are a valid `Dl_info`, and the address is only compared.
        unsafe {
            let mut info: libc::Dl_info = mem::zeroed();
            libc::dladdr(address, &mut info);
            info.dli_fbase
        }
    };
    // SAFETY: this only reads the auxiliary vector.
    let entry = usize::try_from(unsafe { libc::getauxval(libc::AT_ENTRY) }).unwrap_or(0);
    object_of(ptr::without_provenance(entry)) == object_of((&raw const CONSTRUCTOR).cast())
}

/// Runs before `main` in every program that links Thinwall. In a subprocess, it forks into the
/// monitor and the guest, and never returns.
extern "C" fn start() {
    // SAFETY: this only reads the auxiliary vector.
    if env::var_os(MARK).is_none() || unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return;
    }
    let open_channel = || io::stdin().as_fd().try_clone_to_owned().map(Channel);
    // This copy of the channel is closed before the fork. The monitor must be left with none, since
    // the channel's closing tells the host of the guest's death.
    let socket = open_channel().and_then(|it| it.receive_fd());
    // SAFETY: this runs before `main`, which it never lets start.
    let forked = socket.and_then(|socket| unsafe { run::fork_guest(socket) });
    if let Ok(channel) = open_channel().map(Arc::new) {
        let Err(error) = forked.map_err(Into::into).and_then(|()| serve(&channel));
        // If the host has gone, there is nobody to tell.
        let _ = channel.send(&Reply::Failed(describe(error)));
    }
    // The host's `main` must not run in what it has started for a guest.
    run::exit(CANNOT_START);
}

/// Receives the spawn request, and gives this process over to its guest. Returns only if the guest
/// cannot be started.
fn serve(channel: &Arc<Channel>) -> wasmtime::Result<std::convert::Infallible> {
    let request: SpawnRequest = channel.receive()?;
    let link = ParentLink { shared_usage: channel.receive_fd()? };
    let name = request.program.display().to_string();
    // SAFETY: see the module's comment.
    let command = unsafe { request.into_command(|| channel.receive_fd())? };
    let program = command.program.clone();
    let instance = guest::instantiate_for_takeover(command, Stdio::null())?;

    channel.send(&Reply::Started)?;
    let channel = Arc::clone(channel);
    let finish = move |outcome, usage, is_fork: bool| {
        let status = ExitStatus::new(program.prepared(), outcome, usage);
        if let Some(trap) = status.trap().filter(|_| !is_fork) {
            let _ = channel.send(&Reply::Trapped {
                cause: trap.to_string(),
                code: trap.code().map(|code| code as u8),
                signal: trap.signal(),
                backtrace: trap.backtrace().map(Into::into).collect(),
            });
            run::exit(TRAPPED);
        }
        status.end_process(&name, None, false, true);
    };
    Err(instance.take_over(Some(link), finish).into())
}
