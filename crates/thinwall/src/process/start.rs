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
use std::time::{Duration, Instant};
use std::{env, io, mem, ptr};

use thinwall_kernel::run;
use thinwall_kernel::run::ParentLink;

use super::channel::{Channel, Report};
use super::{Luggage, Request};
use crate::error::describe;
use crate::source::ModuleSource;
use crate::{ExitStatus, Isolation, Program, artifact};

/// The variable that marks such a process. Its standard input is then the channel.
pub(super) const MARK: &str = "THINWALL_GUEST_PROCESS";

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

extern "C" fn start() {
    // SAFETY: this only reads the auxiliary vector.
    if env::var_os(MARK).is_none() || unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return;
    }
    let open_channel = || io::stdin().as_fd().try_clone_to_owned().map(Channel);
    // The parent must be left with no copy of the channel, whose end tells of the guest's death.
    let socket = open_channel().and_then(|it| it.receive_fd());
    // SAFETY: this runs before `main`, which it never lets start.
    let forked = socket.and_then(|socket| unsafe { run::fork_guest(socket) });
    if let Ok(channel) = open_channel().map(Arc::new) {
        let Err(error) = forked.map_err(Into::into).and_then(|()| serve(&channel));
        channel.send(&Report::Failed(describe(error)));
    }
    // The host's `main` must not run in what it has started for a guest.
    run::exit(CANNOT_START);
}

/// Returns only why the guest could not be started.
fn serve(channel: &Arc<Channel>) -> wasmtime::Result<std::convert::Infallible> {
    let damaged = || wasmtime::format_err!("the request is damaged");
    let request = Request::decode(&channel.receive_bytes()?).ok_or_else(damaged)?;
    let runtime = request.runtime.build()?;
    let compiler = runtime.compiler();
    // SAFETY: the host has compiled or loaded this, for these options. See also the module's comment.
    let load = |code: &[u8]| unsafe { compiler.memories.deserialize(&compiler.engine, code) };
    let code = channel.receive_bytes()?;
    let link = ParentLink { shared_usage: channel.receive_fd()? };

    let (name, args) = request.args.split_first().ok_or_else(damaged)?;
    let program = match code.starts_with(artifact::MAGIC) {
        // SAFETY: as above.
        true => unsafe {
            runtime.load_artifact(&ModuleSource { name, bytes: code.into() }, Duration::ZERO)
        },
        false => Program::new(&runtime, name, load(&{ code })?, (Duration::ZERO, Instant::now())),
    };
    let mut command = program?.command();
    command.linux(Isolation::Process).args(args).envs(&request.environment);
    command.settings.limits = request.limits;
    if let Some(directory) = &request.directory {
        command.current_dir(directory);
    }
    for number in request.numbers {
        command.fd(number, channel.receive_fd()?);
    }
    Luggage::unpack(channel, request.counters, &mut command, load)?;
    let loaded = command.load(&crate::Stdio::null())?;
    // The guest has copies, and must be able to close the files.
    drop(command);

    channel.send(&Report::Started);
    let (name, channel) = (name.display().to_string(), Arc::clone(channel));
    let finish = move |outcome, usage, is_fork: bool| {
        let status = ExitStatus::new(outcome, usage);
        if let Some(trap) = status.trap().filter(|_| !is_fork) {
            channel.send(&Report::Trapped(trap.clone()));
            run::exit(super::TRAPPED);
        }
        super::finish(&name, &status, None);
    };
    Err(loaded.take_over(Some(link), finish).into())
}
