//! The thread that a guest runs on, and how other threads and signal handlers
//! reach it.
//!
//! # Safety
//!
//! A [`Target`] and the thread-local [`Running`] point into a guest's memories.
//! They exist only during [`run`] or [`visit`], which borrow the store that owns those.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{mem, ptr};

use rustix::thread::UnshareFlags;
use thinwall_memory::signals;
use wasmtime::{AsContextMut, Memory, StoreContextMut};

use super::arch;
use super::memory::{GuestMemory, Linear, Remembered, Stored};
use super::pages::{Pages, READ_WRITE};
use crate::exit::{Ending, Fatal};
use crate::mappings::Extent;
use crate::stop::Control;

static STOP_SIGNAL: OnceLock<c_int> = OnceLock::new();

/// Reserves a real-time signal that has no handler yet.
pub(super) fn install_stop_handler() -> Result<(), &'static str> {
    // Programs count up from the first one, and debuggers take the last.
    let signal = (libc::SIGRTMIN()..libc::SIGRTMAX() - 3)
        .rev()
        .find(|&signal| signals::action_of(signal).sa_sigaction == libc::SIG_DFL)
        .ok_or("no real-time signal is free to interrupt guests with")?;
    // SAFETY: the handler only changes the interrupted context.
    unsafe { signals::set_handler(signal, on_stop, libc::SA_RESTART) };
    STOP_SIGNAL.get_or_init(|| signal);
    Ok(())
}

/// Sends a thread that is about to block back to its check of the stop word.
///
/// That includes a thread that was blocked: for `SA_RESTART`, Linux has put it
/// before the syscall instruction again. A call that Linux never restarts
/// returns `EINTR` instead.
unsafe extern "C" fn on_stop(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passed a valid context, and the window can be re-entered at its start.
    unsafe {
        let window = arch::syscall_window(&mut *context.cast());
        let pc = arch::program_counter(&mut *context.cast());
        if window.contains(&pc.read()) {
            pc.write(window.start);
        }
    }
}

fn signal_set(signals: impl IntoIterator<Item = c_int>, complement: bool) -> libc::sigset_t {
    // SAFETY: these calls only write the set, which the first one initialises.
    unsafe {
        let mut set = mem::zeroed();
        if complement {
            libc::sigfillset(&mut set)
        } else {
            libc::sigemptyset(&mut set)
        };
        for signal in signals {
            if complement {
                libc::sigdelset(&mut set, signal)
            } else {
                libc::sigaddset(&mut set, signal)
            };
        }
        set
    }
}

/// Blocks the host's signals on a thread of our own, so that none is handled
/// there, and so that a SIGPIPE that a guest earns cannot kill the host.
pub(crate) fn block_host_signals() {
    let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];
    let mask = signal_set(faults.into_iter().chain(STOP_SIGNAL.get().copied()), true);
    // SAFETY: the mask is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut()) };
}

/// Takes `signal` if it is blocked and pending.
pub(crate) fn take_pending(signal: c_int) -> bool {
    let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the set and the timeout are initialised.
    unsafe { libc::sigtimedwait(&signal_set([signal], false), ptr::null_mut(), &now) == signal }
}

/// Gives this thread a working directory and a umask of its own.
pub(crate) fn unshare_filesystem() -> rustix::io::Result<()> {
    // SAFETY: it is unsharing descriptors that would break Rust's assumptions.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }
}

/// A running guest, as another thread sees it.
pub(crate) struct Target {
    thread: libc::pid_t,
    flag: Flag,
}

impl Target {
    /// This thread, while it runs none of the guest's code.
    pub(crate) fn this_thread() -> Self {
        Self { thread: rustix::thread::gettid().as_raw_pid(), flag: Flag(ptr::null()) }
    }

    pub(crate) fn interrupt(&self) {
        self.flag.set();
        if let Some(&signal) = STOP_SIGNAL.get() {
            // SAFETY: the signal has our handler.
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), self.thread, signal) };
        }
    }
}

/// The word that a guest's inserted checks load, if it has them.
#[derive(Clone, Copy)]
struct Flag(*const AtomicU32);

// SAFETY: the word is atomic.
unsafe impl Send for Flag {}

impl Flag {
    fn of<T>(store: &StoreContextMut<'_, T>, memory: Option<Memory>) -> Self {
        // A memory that cannot grow cannot move.
        let memory = memory.filter(|memory| {
            let ty = memory.ty(store);
            memory.data_size(store) >= size_of::<AtomicU32>() && ty.maximum() == Some(ty.minimum())
        });
        let word = memory.map(|memory| memory.data_ptr(store).cast_const().cast::<AtomicU32>());
        Self(word.filter(|word| word.is_aligned()).unwrap_or(ptr::null()))
    }

    fn set(self) {
        // SAFETY: see the module's comment.
        if let Some(word) = unsafe { self.0.as_ref() } {
            word.store(1, Ordering::Relaxed);
        }
    }
}

/// A running guest, as a fault handler on its own thread sees it.
pub(super) struct Running<'a> {
    control: &'a Control,
    flag: Flag,
    base: *mut u8,
    extent: &'a Extent,
    /// What [`discard`](Self::discard) has opened, oldest first.
    windows: Cell<[Option<usize>; 8]>,
}

thread_local! {
    static RUNNING: Cell<*const Running<'static>> = const { Cell::new(ptr::null()) };
}

/// Calls `f` if `address` is in the mappings of the guest on this thread.
pub(super) fn with_guest_at(address: usize, f: impl FnOnce(&Running<'_>) -> bool) -> bool {
    // SAFETY: the pointer is set only while its target is alive, in `run`.
    unsafe { RUNNING.get().as_ref() }.is_some_and(|guest| {
        address.wrapping_sub(guest.base.addr()) < guest.extent.end() && f(guest)
    })
}

impl Running<'_> {
    /// Stops the guest, and lets the host code that faulted at `address` finish.
    ///
    /// The guest's mappings go, so what that code still writes reaches no file.
    /// Scratch pages take their place, a few windows at a time: opening all at
    /// once could exceed a limit on the process's memory.
    pub(super) fn discard(&self, address: usize) -> bool {
        const WINDOW: usize = 256 << 10;

        self.control.record(Ending::Fatal(Fatal::MemoryFault));
        self.flag.set();
        let (sealed, end) = (self.extent.sealed(), self.extent.end());
        // SAFETY: an extent never exceeds the memory, which cannot move during `run`.
        let pages =
            |from: usize, to: usize| unsafe { Pages::new(self.base.add(from), to.min(end) - from) };
        let blank = |from: usize, to: usize| match from.max(sealed) {
            from if from < to.min(end) => pages(from, to)?.blank(),
            _ => Ok(()),
        };

        let mut windows = self.windows.get();
        let dropped = match windows {
            [.., None] => blank(0, end),
            [Some(oldest), ..] => blank(oldest, oldest + WINDOW),
            _ => Ok(()),
        };
        let start = (address - self.base.addr()) / WINDOW * WINDOW;
        windows[0] = Some(start);
        windows.rotate_left(1);
        self.windows.set(windows);
        dropped.and_then(|()| pages(start, start + WINDOW)?.protect(READ_WRITE)).is_ok()
    }
}

/// Calls `f` with the guest open to being stopped and to having its faults recovered.
///
/// `linear` must not be able to move, and `extent` must describe it. The thread
/// stays the control's target afterwards.
pub(crate) fn run<T, R>(
    mut store: StoreContextMut<'_, T>,
    control: &Control,
    (linear, extent): (&Linear, &Extent),
    flag: Option<Memory>,
    f: impl FnOnce(StoreContextMut<'_, T>) -> R,
) -> R {
    struct Leave<'a>(&'a Control);

    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            RUNNING.set(ptr::null());
            Remembered::clear();
            self.0.set_target(Some(Target::this_thread()));
        }
    }

    let flag = Flag::of(&store, flag);
    let _leave = Leave(control);
    let mut stored = Stored { store: store.as_context_mut(), linear };
    // SAFETY: the store keeps the memory alive, and `_leave` clears this.
    let base = unsafe { Remembered::set(control, &GuestMemory::new(&mut stored)) };
    let running = Running { control, flag, base, extent, windows: Cell::default() };
    RUNNING.set((&raw const running).cast());
    control.set_target(Some(Target { flag, ..Target::this_thread() }));
    f(store)
}

/// Calls `f` with the guest open to being stopped, on a thread of the embedder's,
/// which is left as it was.
pub(crate) fn visit<T, R>(
    store: StoreContextMut<'_, T>,
    control: &Control,
    flag: Option<Memory>,
    f: impl FnOnce(StoreContextMut<'_, T>) -> R,
) -> R {
    struct Leave<'a> {
        control: &'a Control,
        was_blocked: bool,
    }

    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            self.control.set_target(None);
            // Any syscall lets a signal that is still on its way arrive now, and
            // not in one of the embedder's own.
            if self.control.check().is_err() {
                mask_stop_signal(libc::SIG_UNBLOCK);
            }
            if self.was_blocked {
                mask_stop_signal(libc::SIG_BLOCK);
            }
        }
    }

    let _leave = Leave { control, was_blocked: mask_stop_signal(libc::SIG_UNBLOCK) };
    control.set_target(Some(Target { flag: Flag::of(&store, flag), ..Target::this_thread() }));
    f(store)
}

/// Returns whether the signal was blocked before.
fn mask_stop_signal(how: c_int) -> bool {
    let Some(&signal) = STOP_SIGNAL.get() else { return false };
    let mut before = signal_set([], false);
    // SAFETY: both sets are initialised.
    unsafe {
        libc::pthread_sigmask(how, &signal_set([signal], false), &mut before);
        libc::sigismember(&before, signal) == 1
    }
}
