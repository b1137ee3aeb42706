//! Runs a guest in place of the host, so that the guest owns its process.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use corosensei::stack::DefaultStack;
use thinwall_os::{lock, memfd};

use crate::backend::{EntryPoint, Instance, ThreadKind};
use crate::error::Error;
use crate::layer::LayerStack;
use crate::process::{Finish, Process, Takeover};
use crate::run::threads::exec_loop;
use crate::run::{ParentLink, start_watchdog};
use crate::stop::{CpuClock, Subreaper};
use crate::sys::io_error;
use crate::sys::own_processes::OwnProcesses;
use crate::sys::process::OwnProcess;
use crate::sys::signals::{masks, sent_faults};
use crate::sys::stack;

/// Gives this process over to the guest, as `execve` would. The guest runs on this thread.
///
/// Without a parent `link`, the guest gets every descriptor that an executed program would, unless
/// it has that number already. This returns only if the guest cannot be started.
#[expect(unsafe_code, reason = "gives the process over")]
pub fn take_over(
    process: &Process,
    layers: &LayerStack,
    mut instance: Box<dyn Instance>,
    link: Option<ParentLink>,
    finish: Finish,
) -> Error {
    let size = stack::size(instance.wasm_stack_size());
    let prepare = || {
        let stack =
            DefaultStack::new(size).map_err(Error::resource("make a stack for the guest"))?;
        let started = Instant::now();
        let inherit = link.is_none();
        let is_rooted = process.files.is_rooted();
        // Its children have to tell the first process what they were refused.
        let own_file =
            || (is_rooted || !layers.is_empty()).then(|| memfd("thinwall-usage").ok())?;
        if let Some(file) =
            link.map(|link| link.shared_usage).or_else(|| own_file().map(Into::into))
        {
            process.meter.share_usage(file.into());
        }
        let tree = is_rooted.then(|| OwnProcesses::new(!inherit)).transpose();
        let tree = tree.map_err(Error::resource("keep track of the guest's processes"))?;
        if let Some(directory) = lock(&process.directory).take() {
            rustix::process::fchdir(directory).map_err(Error::resource("change directory"))?;
        }
        // SAFETY: from here on the guest runs in the embedder's place, as after `execve`. What can
        // still fail is reported to a caller who has given up its descriptors and its signals.
        let own = unsafe { OwnProcess::assume() };
        sent_faults::install();
        // The watchdog's thread must not take one of the guest's signals while it starts.
        let blocked = masks::block_host_signals();
        let watchdog = start_watchdog(process, CpuClock::Processes(None))?;
        let timeout = process.meter.limits.time.timeout.unwrap_or(Duration::MAX);
        let subreaper =
            process.meter.limits.time.are_set().then(|| Subreaper::new(timeout)).transpose();
        let subreaper = subreaper.map_err(Error::resource("set the timeout"))?;
        process.fds.take_over_limit();
        adopt_descriptors(own, process, layers, inherit)
            .map_err(Error::resource("pass a descriptor to the guest"))?;
        layers.enter_thread(&process.fds)?;
        process.files.forget_starts();
        process.files.add_second_wall(&process.fds, true);
        // The watchdog lasts as long as the process.
        mem::forget(watchdog);
        let is_unrestricted = layers.is_empty() && !is_rooted;
        Ok((stack, blocked, Takeover { own, finish, started, is_unrestricted, tree, subreaper }))
    };
    let (mut stack, blocked, takeover) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return error,
    };

    process.takeover.get_or_init(|| takeover);
    process.signals().inherit(blocked);
    instance.prepare(ThreadKind::Own);
    corosensei::on_stack(&mut stack, || exec_loop(process, instance, EntryPoint::Main(0)));
    // This thread has exited, and another will end the process.
    loop {
        thread::park();
    }
}

/// Takes the process's inheritable descriptors away, and gives them to the guest if it is to
/// `inherit` them. When the guest closes one, the file is then really closed. The standard streams
/// become `/dev/null`, except stderr if there are layers.
fn adopt_descriptors(
    own: OwnProcess,
    process: &Process,
    layers: &LayerStack,
    inherit: bool,
) -> io::Result<()> {
    let numbers = own.inheritable_descriptors();
    let null = File::options().read(true).write(true).open("/dev/null")?;
    for number in numbers {
        let is_wanted = inherit && process.fds.pin(number).is_err();
        let file = match number {
            // Closing a descriptor would drop the process's record locks on its file.
            3.. => own.adopt(number),
            _ => {
                let copy = own.dupfd_cloexec(number, 3).map_err(io_error)?;
                // A layer may print to stderr.
                let stays = number == 2 && !layers.is_empty();
                own.dup3(number, if stays { copy.as_fd() } else { null.as_fd() }, false)
                    .map_err(io_error)?;
                copy
            }
        };
        if is_wanted {
            process.fds.replace(number, file, false).map_err(io_error)?;
        }
    }
    Ok(())
}
