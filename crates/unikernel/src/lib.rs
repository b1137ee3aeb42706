//! A kernel for x86-64 virtual machines that runs one WASI guest, on Wasmtime's runtime.
//!
//! It has no WASI logic. It runs the same WASI modules as Thinwall does on Linux, and answers their
//! syscalls. One build serves every guest, which comes in the initrd; see `thinwall_abi::boot`.
//!
//! ```text
//! guest ──> WASI module ──> syscalls ─┬─> fs
//!                                     ├─> net ───────────────────> virtio-net
//!                                     └─> streams ─> supervisor ─> virtio console
//! ```
//!
//! `cargo xtask guests thinwall-unikernel` builds it into `crates/cli/unikernel.elf`.
#![cfg(target_os = "none")]
#![no_std]
#![no_main]
#![expect(
    clippy::cast_possible_truncation,
    reason = "`usize` has 64 bits, and other casts are bounded"
)]

extern crate alloc;

mod fs;
mod guest;
mod machine;
mod net;
mod streams;
mod supervisor;
mod syscalls;
mod time;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use core::fmt::Write;
use core::panic::PanicInfo;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use thinwall_abi::boot::channel::{Ending, Request};
use thinwall_abi::boot::{Initrd, Manifest};
use thinwall_abi::consts::{O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY};

use crate::guest::{DESCRIPTORS, Guest};
use crate::machine::entry::{self, StartInfo};
use crate::machine::paging::{self, StackTop};
use crate::machine::virtio::Bus;
use crate::machine::{Global, clock, frames, interrupts, random, serial};
use crate::syscalls::File;

/// The stack that the kernel and Wasmtime have beyond the guest's frames.
const OWN_STACK: usize = 512 << 10;

const NO_MEMORY: &str = "the machine has too little memory; give it more";

/// When the guest is stopped, and its manifest.
static DEADLINE: Global<Option<(Duration, &Manifest)>> = Global::new(None);

#[expect(unsafe_code, reason = "trusts the boot loader")]
#[unsafe(no_mangle)]
unsafe extern "C" fn kernel_main(info: *const StartInfo) -> ! {
    // SAFETY: the entry calls this once, with what the boot loader has passed.
    let (bus, initrd) = unsafe {
        let boot = entry::take_memory(info);
        interrupts::init();
        (Bus::probe(&boot.command_line), paging::map_initrd(boot.initrd))
    };
    clock::init();
    interrupts::ON_INTERRUPT.with(|handler| *handler = on_interrupt);
    let initrd = Initrd::decode(initrd).unwrap_or_else(|damage| serial::stop(damage));
    let initrd: &Initrd<'_> = Box::leak(initrd.into());
    // A supervisor starts a new QEMU, whose firmware uses only the first MiB.
    frames::STARTED_ZEROED.store(initrd.manifest.is_supervised, Relaxed);
    let stack = StackTop::new(initrd.manifest.max_stack + OWN_STACK);
    entry::switch_stack(stack.unwrap_or_else(|| serial::stop(NO_MEMORY)), || run(bus, initrd))
}

fn on_interrupt() {
    clock::forget_alarm();
    match DEADLINE.with(|it| *it) {
        Some((deadline, manifest)) if clock::now() >= deadline => {
            serial::stop(format_args!("{} timed out", manifest.name))
        }
        Some((deadline, _)) => clock::wake_at(deadline),
        None => {}
    }
    net::service();
}

fn run(bus: Bus, initrd: &'static Initrd<'static>) {
    let manifest = &initrd.manifest;
    let mut guest = prepare(bus, initrd).unwrap_or_else(|reason| {
        serial::stop(format_args!("cannot start {}: {reason}", manifest.name))
    });
    let tell = |request| _ = supervisor::is_present().then(|| supervisor::ask(&request, &[]));
    tell(Request::Start);
    if let Some(deadline) = manifest.timeout.map(|timeout| clock::now().saturating_add(timeout)) {
        DEADLINE.with(|it| *it = Some((deadline, manifest)));
        clock::wake_at(deadline);
    }

    let outcome = guest.run();

    DEADLINE.with(Option::take);
    let mut report = format!("{} ", manifest.name);
    let _ = match &outcome {
        Ok(status) => write!(report, "exited with status {status}"),
        Err(trap) => write!(report, "trapped: {}", trap.cause),
    };
    let [lacked_memory, lacked_space] =
        [&frames::HAS_RUN_OUT, &fs::HAS_FILLED_UP].map(|it| it.load(Relaxed));
    if lacked_memory {
        report += " (at its limit on memory)";
    }
    tell(Request::End(Ending { outcome, lacked_memory, lacked_space }));
    DESCRIPTORS.with(|fds| drop(core::mem::take(fds)));
    net::drain();
    tell(Request::PowerOff);
    serial::stop(report)
}

/// Starts the devices, and makes the guest's instance and its descriptors.
fn prepare(mut bus: Bus, initrd: &'static Initrd<'static>) -> Result<Guest, String> {
    let Initrd { manifest, files, modules } = initrd;
    if manifest.is_supervised {
        supervisor::connect(&mut bus).ok_or("the machine has no virtio console")?;
    }
    random::init(&mut bus).ok_or("the machine has no entropy; give it RDRAND or virtio-rng")?;
    manifest.network.iter().try_for_each(|network| net::start(&mut bus, network.clone()))?;
    let roots = fs::mount_all(&manifest.mounts, files).ok_or("the initrd's files are damaged")?;

    DESCRIPTORS.with(|fds| {
        let mut add = |flags, file| fds.add(flags, |_| Ok(file)).map(drop).or(Err(NO_MEMORY));
        for (stream, access) in [O_RDONLY, O_WRONLY, O_WRONLY].into_iter().enumerate() {
            add(access, File::Stream(stream))?;
        }
        for address in manifest.network.iter().flat_map(|network| &network.listeners) {
            let socket = net::Socket::given(*address);
            let socket = socket.map_err(|errno| format!("cannot listen on {address}: {errno}"))?;
            add(O_RDWR | O_NONBLOCK, File::Socket(socket.into()))?;
        }
        roots
            .into_iter()
            .try_for_each(|root| add(O_RDONLY, File::Node(fs::OpenFile::new(root))))?;
        Ok::<_, String>(())
    })?;
    Guest::new(manifest, *modules).map_err(|error| match frames::HAS_RUN_OUT.load(Relaxed) {
        true => NO_MEMORY.into(),
        false => format!("{error:#}"),
    })
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    if frames::HAS_RUN_OUT.load(Relaxed) {
        serial::report(NO_MEMORY);
    }
    serial::stop(format_args!("the kernel has failed: {info}"))
}
