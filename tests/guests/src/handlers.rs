//! Signals that reach a handler, or that are waited for.

use core::fmt;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use crate::fixtures::*;
use crate::linux::*;
use crate::signals::*;

const SA_RESTORER: u64 = 0x0400_0000;
const SA_ONSTACK: u64 = 0x0800_0000;
const SA_NODEFER: u64 = 0x4000_0000;
const SA_RESETHAND: u64 = 0x8000_0000;
const SI_QUEUE: i32 = -1;

/// A `siginfo_t`, as words.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub(crate) struct Info(pub(crate) [i32; 32]);

impl Info {
    pub(crate) fn value(&self) -> i32 {
        self.0[6]
    }

    fn queued(value: i32) -> Self {
        let mut info = Self::default();
        (info.0[2], info.0[4], info.0[6]) = (SI_QUEUE, int(own_process()), value);
        info
    }
}

impl fmt::Debug for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [signal, _, code, _, sender, ..] = self.0;
        let is_own = sender == int(own_process());
        write!(f, "{{signal {signal}, code {code}, own {is_own}, value {}}}", self.value())
    }
}

/// Each signal that was handled is two more digits.
static HANDLED: AtomicU64 = AtomicU64::new(0);
static MASK_INSIDE: AtomicU64 = AtomicU64::new(0);

extern "C" fn note(signal: i32) {
    let _ = HANDLED.try_update(SeqCst, SeqCst, |so_far| {
        so_far.checked_mul(100)?.checked_add(signal.unsigned_abs().into())
    });
    MASK_INSIDE.store(signal_mask(), SeqCst);
}

pub(crate) fn handled() -> u64 {
    HANDLED.swap(0, SeqCst)
}

fn install(signal: i32, handler: *const (), flags: u64, mask: u64) {
    let (handler, restorer) = (handler.addr().cast_signed(), thinwall_guest_rt::restorer());
    let action = Action { handler, flags: flags | SA_RESTORER, restorer, mask };
    must(sys!(rt_sigaction(signal, &action, NULL, 8)));
}

pub(crate) fn catch(signal: i32, flags: u64) {
    install(signal, note as _, flags, 0);
}

pub(crate) fn unblock_all() {
    must(sys!(rt_sigprocmask(SIG_SETMASK, &0_u64, NULL, 8)));
}

/// Has `SIGALRM` sent soon, and again and again if this process is slow to block.
pub(crate) fn interrupt_soon() {
    must(sys!(setitimer(0, &[0, 20_000, 0, 20_000_i64], NULL)));
}

pub(crate) fn was_interrupted() -> bool {
    must(sys!(setitimer(0, &[0_i64; 4], NULL)));
    handled() != 0
}

pub(crate) fn masks() {
    let inside = || (handled(), MASK_INSIDE.load(SeqCst), signal_mask());
    install(SIGUSR1, note as _, 0, bit(SIGHUP));
    block(bit(SIGINT));
    check!(kill(own_process(), SIGUSR1), inside());
    catch(SIGUSR1, SA_NODEFER);
    check!(tgkill(own_process(), own_thread(), SIGUSR1), inside());
    check!(tgkill(own_process(), 0, SIGUSR1));
    check!(tgkill(own_process(), own_thread(), 65));

    // One of each ordinary signal is kept, and every real-time one. The host has uses for some.
    block(u64::MAX);
    for signal in [REAL_TIME, SIGUSR2, SIGUSR1, REAL_TIME, SIGUSR1] {
        install(signal, note as _, 0, u64::MAX);
        must(sys!(kill(own_process(), signal)));
    }
    fact!(handled());
    check!(rt_sigprocmask(SIG_SETMASK, &0_u64, NULL, 8), handled());
    for signal in [SIGSEGV, SIGFPE, 32, 33, 34, 60, 64] {
        catch(signal, 0);
        check!(tkill(own_thread(), signal), handled());
    }

    catch(SIGUSR1, SA_RESETHAND);
    check!(kill(own_process(), SIGUSR1), (handled(), { action_of(SIGUSR1).handler }));
    last!(kill(own_process(), SIGUSR1));
}

pub(crate) fn information() {
    /// The offset of `uc_sigmask`, in words.
    const MASK: usize = if cfg!(target_arch = "wasm32") { 35 } else { 37 };

    extern "C" fn describe(signal: i32, info: &Info, context: &mut [u64; MASK + 1]) {
        fact!((signal, info, context[MASK]));
        context[MASK] |= bit(SIGWINCH);
    }

    install(SIGUSR1, describe as _, SA_SIGINFO, 0);
    install(REAL_TIME, describe as _, SA_SIGINFO, 0);
    block(bit(SIGHUP));
    check!(kill(own_process(), SIGUSR1), signal_mask());
    check!(tkill(own_thread(), SIGUSR1));
    block(bit(REAL_TIME));
    check!(rt_sigqueueinfo(own_process(), REAL_TIME, &Info::queued(7)));
    check!(rt_sigqueueinfo(own_process(), REAL_TIME, &Info::queued(8)));
    check!(rt_tgsigqueueinfo(own_process(), own_thread(), REAL_TIME, &Info::queued(9)));
    unblock_all();
    check!(rt_sigqueueinfo(own_process(), REAL_TIME, WILD));
    check!(rt_tgsigqueueinfo(own_process(), own_thread(), 65, &Info::queued(0)));
}

pub(crate) fn alternate_stack() {
    const SIZE: usize = 1 << 16;
    static BASE: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn look(_: i32) {
        let mut old = Stack::default();
        let is_there = pointer(&old).wrapping_sub(BASE.load(SeqCst)) < SIZE;
        check!(sigaltstack(NULL, &mut old), (is_there, old.flags));
        check!(sigaltstack(&Stack { flags: 0, ..old }, NULL));
    }

    BASE.store(pointer(pages(16, READ_WRITE)), SeqCst);
    must(sys!(sigaltstack(&Stack { base: BASE.load(SeqCst), flags: 0, size: SIZE }, NULL)));
    for flags in [SA_ONSTACK, 0] {
        install(SIGUSR1, look as _, flags, 0);
        check!(kill(own_process(), SIGUSR1));
    }
}

pub(crate) fn interruptions() {
    static WRITER: AtomicI32 = AtomicI32::new(0);

    extern "C" fn feed(signal: i32) {
        note(signal);
        must(sys!(write(WRITER.load(SeqCst), b"x", 1)));
    }

    let ([reader, writer], mut left) = (pipe(), [0_i64; 2]);
    let interrupted = |result: i64| (result, was_interrupted());
    catch(SIGALRM, 0);
    interrupt_soon();
    fact!(interrupted(sys!(read(reader, &mut [0_u8], 1))));
    interrupt_soon();
    fact!(interrupted(sys!(futex(&mut 0_u32, FUTEX_WAIT, 0, NULL, NULL, 0))));

    // These are never restarted.
    catch(SIGALRM, SA_RESTART);
    interrupt_soon();
    fact!((interrupted(sys!(nanosleep(&[60_i64, 0], &mut left))), (1..60).contains(&left[0])));
    interrupt_soon();
    fact!(interrupted(sys!(poll(&mut [int(reader), POLLIN], 1, -1))));
    interrupt_soon();
    fact!(interrupted(sys!(rt_sigtimedwait(&bit(SIGUSR1), NULL, NULL, 8))));
    interrupt_soon();
    check!(pause());
    fact!(was_interrupted());

    WRITER.store(int(writer), SeqCst);
    install(SIGALRM, feed as _, SA_RESTART, 0);
    interrupt_soon();
    fact!(interrupted(sys!(read(reader, &mut [0_u8], 1))));

    // A loop that makes no call.
    catch(SIGALRM, 0);
    interrupt_soon();
    while HANDLED.load(SeqCst) == 0 {
        core::hint::spin_loop();
    }
    fact!(was_interrupted());
}

pub(crate) fn waiting_with_a_mask() {
    let epoll = must(sys!(epoll_create1(0)));
    let prepare = || must(sys!(kill(own_process(), SIGUSR1)));
    let after = || (handled(), MASK_INSIDE.load(SeqCst), signal_mask(), pending_set());
    let (mask, long) = (bit(SIGHUP), || [60_i64, 0]);
    catch(SIGUSR1, SA_RESTART);
    block(bit(SIGUSR1) | bit(SIGINT));

    prepare();
    check!(rt_sigsuspend(&mask, 8));
    fact!(after());
    prepare();
    fact!((sys!(ppoll(NULL, 0, &mut long(), &mask, 8)), after()));
    prepare();
    fact!((sys!(pselect6(0, NULL, NULL, NULL, &mut long(), &[pointer(&mask) as u64, 8])), after()));
    prepare();
    fact!((sys!(epoll_pwait(epoll, &mut [0_u8; 12], 1, 60_000, &mask, 8)), after()));
    prepare();
    fact!((sys!(ppoll(NULL, 0, &mut [0_i64, 1000], &bit(SIGUSR1), 8)), after()));
    check!(rt_sigsuspend(&mask, 4));
    check!(rt_sigsuspend(WILD, 8));
}

pub(crate) fn taking() {
    let (mut info, set) = (Info::default(), bit(SIGUSR1) | bit(REAL_TIME) | bit(SIGALRM));
    block(set);
    check!(rt_sigtimedwait(&set, &mut info, &NO_TIME, 8));
    check!(rt_sigtimedwait(&set, &mut info, &MILLISECOND, 8));
    must(sys!(rt_sigqueueinfo(own_process(), REAL_TIME, &Info::queued(5))));
    must(sys!(kill(own_process(), SIGUSR1)));
    check!(rt_sigtimedwait(&set, &mut info, NULL, 8), info);
    check!(rt_sigtimedwait(&set, &mut info, NULL, 8), info);
    must(sys!(setitimer(0, &[0, 0, 0, 5000_i64], NULL)));
    check!(rt_sigtimedwait(&set, &mut info, NULL, 8), info);
    check!(rt_sigtimedwait(&set, NULL, &[0, -1_i64], 8));
    check!(rt_sigtimedwait(&set, NULL, NULL, 4));
    check!(rt_sigtimedwait(WILD, NULL, NULL, 8));

    let fd = must(sys!(dup(must(sys!(signalfd4(-1, &set, 8, 0))))));
    let mut records = [[0_i32; 32]; 3];
    let fields =
        |record: [i32; 32]| (record[0], record[2], record[3] == int(own_process()), record[11]);
    must(sys!(rt_sigqueueinfo(own_process(), REAL_TIME, &Info::queued(6))));
    must(sys!(kill(own_process(), SIGUSR1)));
    check!(poll(&mut [int(fd), POLLIN], 1, 0), pending_set());
    check!(read(fd, &mut records, 384), records.map(fields));
    check!(poll(&mut [int(fd), POLLIN], 1, 0), pending_set());
    for polls in [false, true] {
        must(sys!(setitimer(0, &[0, 0, 0, 5000_i64], NULL)));
        if polls {
            check!(poll(&mut [int(fd), POLLIN], 1, -1));
        }
        check!(read(fd, &mut records, 384), fields(records[0]));
    }
}
