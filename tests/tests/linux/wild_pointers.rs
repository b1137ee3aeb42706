//! Every row that takes a pointer, with wild pointers and lengths.
//!
//! Guard pages would turn a missing check into the same `EFAULT` as a present
//! one. So here the guest's memory lies in the middle of accessible memory that
//! nothing has touched, and Linux tells afterwards whether anything has.
//!
//! The guest's memory holds no path but `aaa…` in a scratch folder, and its only
//! sockets are of the Unix domain, so no call can reach anything else. Ids of
//! System V are those of its own private objects, and every process id is 0.
#![expect(unsafe_code, reason = "a memory creator, and libc")]

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::{ptr, slice};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use thinwall::abi::consts::*;
use thinwall::abi::{Commands, Kind, Layout};
use thinwall::kernel::Kernel;
use thinwall::layers::Trace;
use thinwall::wasmtime::{self, Config, LinearMemory, MemoryCreator, MemoryType};
use thinwall::{Errno, Syscall};
use thinwall_tests::{Puppet, Stage, seeded, unprivileged};

const PAGE: i64 = 4096;
/// One Wasm page: zeroes, but for the places below.
const SIZE: i64 = 0x10000;
/// Words that the test chooses, as iovecs, message headers and lengths.
const WORDS: i64 = 0x8000;
const PROTECTED: i64 = 0xa000;
/// Mapped from a file that has no bytes.
const TRUNCATED: i64 = 0xc000;
/// A string that runs to the end of the memory.
const UNTERMINATED: i64 = SIZE - 24;

/// The untouched memory before the guest's, and after it as far as an array can reach.
const BEFORE: usize = 2 << 30;
const TOTAL: usize = BEFORE + (12 << 30);

struct Unguarded;

// SAFETY: the memory is zeroed and stays in place. Wasm code is not kept inside
// it, but the puppet's code does not try to leave.
unsafe impl MemoryCreator for Unguarded {
    fn new_memory(
        &self,
        _: MemoryType,
        size: usize,
        _: Option<usize>,
        _: Option<usize>,
        _: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: Linux chooses the address. A huge page would count as touched throughout.
        let start = unsafe {
            let start = libc::mmap(ptr::null_mut(), TOTAL, PROT_READ | PROT_WRITE, flags, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            libc::madvise(start, TOTAL, libc::MADV_NOHUGEPAGE);
            start
        };
        Ok(Box::new(Middle { base: start.expose_provenance() + BEFORE, size }))
    }
}

struct Middle {
    base: usize,
    size: usize,
}

// SAFETY: as for the creator.
unsafe impl LinearMemory for Middle {
    fn byte_size(&self) -> usize {
        self.size
    }

    fn byte_capacity(&self) -> usize {
        self.size
    }

    fn grow_to(&mut self, _: usize) -> wasmtime::Result<()> {
        wasmtime::bail!("the memory is fixed")
    }

    fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.base)
    }
}

/// The offset from `base` of a page outside the guest that has been read or written.
fn touched_outside(base: usize) -> Option<i64> {
    let mut pages = vec![0_u8; TOTAL / 4096];
    let start = ptr::with_exposed_provenance_mut(base - BEFORE);
    // SAFETY: the vector has a byte for each page.
    assert_eq!(unsafe { libc::mincore(start, TOTAL, pages.as_mut_ptr()) }, 0);
    pages[BEFORE / 4096..][..16].fill(0);
    // Comparing whole slices is fast also in an unoptimised build.
    let chunk = pages.chunks(4096).position(|chunk| chunk != [0; 4096])?;
    let page = chunk * 4096 + pages[chunk * 4096..].iter().position(|state| *state != 0)?;
    Some(i64::try_from(page * 4096).unwrap() - i64::try_from(BEFORE).unwrap())
}

/// A syscall with one choice of its commands: the kinds, and the commands' values.
#[derive(Clone, Debug)]
struct Form {
    syscall: Syscall,
    args: Vec<(Kind, Option<i32>)>,
}

fn expand(form: Form, mut rest: &[Kind], mut selected: &[Kind], forms: &mut Vec<Form>) {
    let Some(mut kind) = rest.split_off_first() else { return forms.push(form) };
    if let Kind::ByCommand | Kind::WideByCommand = kind {
        kind = selected.split_off_first().unwrap_or(&Kind::Unused);
    }
    let with = |value| Form { args: [&form.args[..], &[(*kind, value)]].concat(), ..form };
    match kind {
        Kind::Command(commands) => choices(form.syscall, commands)
            .for_each(|command| expand(with(Some(command.value())), rest, command.kinds(), forms)),
        _ => expand(with(None), rest, selected, forms),
    }
}

fn choices(syscall: Syscall, commands: &Commands) -> impl Iterator<Item = &thinwall::abi::Command> {
    // Socket options all have one form.
    let is_option = matches!(syscall, Syscall::setsockopt | Syscall::getsockopt);
    commands.all().iter().take(if is_option { 1 } else { usize::MAX })
}

fn forms() -> Vec<Form> {
    let mut forms = Vec::new();
    for &syscall in Syscall::ALL {
        expand(Form { syscall, args: Vec::new() }, syscall.kinds(), &[], &mut forms);
    }
    forms.retain(|form| form.args.iter().any(|(kind, _)| kind.is_pointer()));
    // With a sound mask the one waits for ever, and with a sound time the other ends the guest.
    // The oracle gives both a wild pointer.
    forms.retain(|form| !matches!(form.syscall, Syscall::rt_sigsuspend | Syscall::setitimer));
    forms
}

fn pointers() -> impl Strategy<Value = i64> + Clone {
    let edges = vec![0, PROTECTED, PROTECTED + PAGE, TRUNCATED, SIZE, 1 << 31, 1 << 32];
    prop_oneof![
        4 => (select(edges), -160..16_i64).prop_map(|(edge, step)| (edge + step) & 0xffff_ffff),
        3 => (1..0x200_i64).prop_map(|slot| slot * 8),
        1 => SIZE..1 << 32,
    ]
}

fn lengths() -> impl Strategy<Value = i64> + Clone {
    let sizes =
        vec![0, 1, 2, 4, 8, 8, 8, 24, 64, 128, 1024, 1025, SIZE, 1 << 29, 1 << 31, 0xffff_ffff];
    prop_oneof![3 => select(sizes), 1 => 0..300_i64, 1 => 0..1_i64 << 32]
}

/// The random part of one call.
#[derive(Clone, Debug)]
struct Draw {
    pointers: [i64; 6],
    lengths: [i64; 6],
    fd: usize,
    /// Pairs of a pointer and a length.
    words: Vec<(i64, i64)>,
}

fn draws() -> impl Strategy<Value = Draw> {
    let words = prop::collection::vec((pointers(), lengths()), 3);
    (prop::array::uniform6(pointers()), prop::array::uniform6(lengths()), 0..100_usize, words)
        .prop_map(|(pointers, lengths, fd, words)| Draw { pointers, lengths, fd, words })
}

/// Calls that are sound but for one pointer, whose target runs past the end of
/// the memory. Chance alone would rarely get everything else right.
fn straddling(form: &Form, fds: usize) -> Vec<Draw> {
    let has_fd = form.args.iter().any(|(kind, _)| matches!(kind, Kind::Fd));
    let mut draws = Vec::new();
    for (index, (kind, _)) in
        form.args.iter().enumerate().filter(|(_, (kind, _))| kind.is_pointer())
    {
        let size = match kind {
            Kind::In(layout) | Kind::Out(layout) | Kind::InOut(layout) | Kind::ArrayOut(layout) => {
                layout.size().into()
            }
            Kind::TaggedIn | Kind::TaggedOut => 16,
            Kind::ArrayIn(item) => 8 * i64::from(item.size()),
            _ => 8,
        };
        for (room, fd) in [1, size - 1, size]
            .into_iter()
            .flat_map(|room| (0..if has_fd { fds } else { 1 }).map(move |fd| (room, fd)))
        {
            let mut pointers = [0x100; 6];
            let words = vec![(SIZE - room, 8), (SIZE - room, 8), (0, 0)];
            draws.push(Draw { pointers, lengths: [8; 6], fd, words: words.clone() });
            pointers[index] = SIZE - room;
            draws.push(Draw { pointers, lengths: [8; 6], fd, words });
        }
    }
    draws
}

/// Whether a time at this address is readable, and may be other than zero.
fn is_a_long_time(address: i64) -> bool {
    (WORDS - 16..WORDS + 96).contains(&address)
        || (UNTERMINATED - 16..=SIZE - 16).contains(&address)
}

/// A private set of four semaphores, a queue and a segment, which are removed on drop.
struct Objects([i32; 3]);

impl Objects {
    fn new() -> Self {
        // SAFETY: these take no pointers.
        let objects = Self(unsafe {
            [
                libc::semget(IPC_PRIVATE, 4, 0o600),
                libc::msgget(IPC_PRIVATE, 0o600),
                libc::shmget(IPC_PRIVATE, 1, 0o600),
            ]
        });
        assert!(!objects.0.contains(&-1));
        objects
    }

    /// Leaves a message to receive, and nothing for an operation of zeroes to wait for.
    /// This fails once a call has taken the permissions away, and so will the next.
    fn reset(&self) {
        // SAFETY: the message has a type and eight bytes.
        unsafe {
            libc::semctl(self.0[0], 0, SETVAL, 0);
            libc::msgsnd(self.0[1], [1_i64, 7].as_ptr().cast(), 8, IPC_NOWAIT);
        }
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        // SAFETY: the command takes no pointer.
        unsafe {
            libc::semctl(self.0[0], 0, IPC_RMID);
            libc::msgctl(self.0[1], IPC_RMID, ptr::null_mut());
            libc::shmctl(self.0[2], IPC_RMID, ptr::null_mut());
        }
    }
}

/// A POSIX message queue that no longer has a name.
fn private_queue(guest: &mut Puppet<'_, '_>) -> i64 {
    let name = guest.string(format!("thinwall-wild-{}", std::process::id()));
    let limits = guest.words(&[0, 0, 1, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    let flags = O_RDWR | O_CREAT | O_EXCL | O_NONBLOCK;
    match guest.call(Syscall::mq_open, &[name, flags.into(), 0o600, limits]) {
        Err(Errno::ENOSYS) => 0,
        queue => queue.and(guest.call(Syscall::mq_unlink, &[name])).and(queue).unwrap(),
    }
}

fn arguments(form: &Form, draw: &Draw, fds: &[i64], objects: &Objects) -> Vec<i64> {
    let names = form.syscall.param_names();
    let argument = |(index, &(kind, command)): (usize, &(Kind, Option<i32>))| {
        let pointer = draw.pointers[index];
        match (kind, names[index]) {
            (Kind::Command(_), _) => command.unwrap().into(),
            (Kind::Fd, _) => fds[draw.fd % fds.len()],
            (Kind::DirFd, _) => AT_FDCWD.into(),
            (_, "semid") => objects.0[0].into(),
            (_, "msqid") => objects.0[1].into(),
            (_, "shmid") => objects.0[2].into(),
            (_, "msgflg") => IPC_NOWAIT.into(),
            // Without a timeout, the call could block.
            (_, "timeout") if !kind.is_pointer() => 0,
            (_, "timeout" | "request") if pointer == 0 || is_a_long_time(pointer) => 8,
            (Kind::Size, _) | (_, "nfds" | "iovcnt" | "maxevents" | "size") => draw.lengths[index],
            (Kind::MessageIn | Kind::MessageOut | Kind::Implied(Layout::Mmsghdr), _)
                if pointer % 8 == 0 =>
            {
                WORDS + 64
            }
            (Kind::IovecsIn | Kind::IovecsOut, _) if pointer % 8 == 0 => WORDS,
            (Kind::InOut(Layout::Int | Layout::Ifconf), _) if pointer % 8 == 0 => WORDS + 4,
            _ if kind.is_pointer() => pointer,
            (_, "kind") => SOCK_STREAM.into(),
            _ => 0,
        }
    };
    form.args.iter().enumerate().map(argument).collect()
}

/// Undoes what the last call wrote, which could be a path or a time to sleep.
fn reset(guest: &mut Puppet<'_, '_>, words: &[(i64, i64)]) {
    for (start, end) in [(0, PROTECTED), (PROTECTED + PAGE, TRUNCATED), (TRUNCATED + PAGE, SIZE)] {
        guest.fill(start, 0, end - start).unwrap();
    }
    guest.fill(UNTERMINATED, b'a', SIZE - UNTERMINATED).unwrap();
    let [iovec, name, control] = words.try_into().unwrap();
    let iovecs = [iovec.0, iovec.1, name.0, name.1];
    let message = [name.0, name.1 & 0x1ff, WORDS, 1, 0, control.0, control.1];
    for (at, words) in [(WORDS, &iovecs[..]), (WORDS + 64, &message)] {
        let bytes = words.iter().flat_map(|word| u32::try_from(*word).unwrap().to_le_bytes());
        guest.write(at, &bytes.collect::<Vec<_>>());
    }
}

/// Whether the call cannot succeed without reaching outside the memory.
fn must_fail(form: &Form, args: &[i64]) -> bool {
    let outside = |index: usize, len: i64| len > 0 && args[index] + len > SIZE;
    let needs_outside = |(index, (kind, _)): (usize, &(Kind, _))| match kind {
        Kind::BufferIn => outside(index, args[index + 1]),
        Kind::TaggedIn | Kind::TaggedOut => outside(index, 8 + args[index + 1]),
        Kind::ArrayIn(item) => outside(index, args[index + 1] * i64::from(item.size())),
        Kind::CountedIn(_) => outside(index, args[index - 1]),
        Kind::Implied(Layout::Semaphore) => outside(index, 8),
        Kind::Implied(Layout::Mmsghdr) => args[index + 1] > 0 && outside(index, 40),
        Kind::Implied(_) if form.syscall == Syscall::mincore => {
            outside(index, (args[1] + PAGE - 1) / PAGE)
        }
        Kind::Path | Kind::Text | Kind::MessageIn | Kind::MessageOut => outside(index, 1),
        Kind::In(Layout::ThreadName) => outside(index, 1),
        Kind::In(layout) => outside(index, layout.size().into()),
        // A sleep that is not interrupted has no remainder to write.
        Kind::Out(_) if matches!(form.syscall.normalized(), Syscall::clock_nanosleep) => false,
        Kind::Out(_) if form.syscall == Syscall::rt_sigpending => outside(index, args[1]),
        Kind::Out(layout) => outside(index, layout.size().into()),
        _ => false,
    };
    form.args.iter().enumerate().any(needs_outside)
}

fn exercise(guest: &mut Puppet<'_, '_>, peer: &UnixDatagram) {
    let file = guest.open("file", O_RDWR | O_CREAT).unwrap();
    guest.call(Syscall::ftruncate, &[file, 1 << 20]).unwrap();
    let empty = guest.open("empty", O_RDWR | O_CREAT).unwrap();
    let timer = guest.call(Syscall::timerfd_create, &[0, O_NONBLOCK.into()]).unwrap();
    let epoll = guest.call(Syscall::epoll_create1, &[0]).unwrap();
    let readable = guest.words(&[POLLIN.into(), 0, 0]);
    guest.call(Syscall::epoll_ctl, &[epoll, EPOLL_CTL_ADD.into(), 0, readable]).unwrap();
    let queue = private_queue(guest);
    let watcher = guest.call(Syscall::inotify_init1, &[O_NONBLOCK.into()]).unwrap();
    let terminal = guest.open("/dev/ptmx", O_RDWR | O_NONBLOCK).unwrap();
    let folder = guest.open(".", O_DIRECTORY).unwrap();
    let fds = [0, 0, 0, file, file, folder, timer, epoll, terminal, queue, watcher];
    guest.call(Syscall::mprotect, &[PROTECTED, PAGE, 0]).unwrap();
    guest.mmap(TRUNCATED, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, empty).unwrap();

    let base = guest.base();
    let (mut succeeded, mut faulted) = (0, 0);
    let mut runner = TestRunner::new(seeded(1));
    for form in forms() {
        let objects = Objects::new();
        let random = (0..100).map(|_| draws().new_tree(&mut runner).unwrap().current());
        for draw in random.chain(straddling(&form, fds.len())) {
            reset(guest, &draw.words);
            objects.reset();
            let _ = (peer.send(&[7; 300]), peer.recv(&mut [0]));
            guest.call(Syscall::lseek, &[file]).unwrap();

            let args = arguments(&form, &draw, &fds, &objects);
            let result = guest.call(form.syscall, &args);
            assert!(result.is_err() || !must_fail(&form, &args), "{form:?} {args:x?}: {result:?}");
            succeeded += u32::from(result.is_ok());
            faulted += u32::from(result == Err(Errno::EFAULT));
            // Whatever the call opened.
            let last = guest.call(Syscall::dup, &[0]).unwrap();
            (terminal + 2..=last)
                .for_each(|fd| assert_eq!(guest.call(Syscall::close, &[fd]), Ok(0)));
        }
        assert_eq!(touched_outside(base), None, "{form:?}");
    }
    assert!(succeeded > 1000 && faulted > 1000, "{succeeded} succeeded, {faulted} faulted");

    // The detector itself: one read just past the end must show.
    // SAFETY: the byte is mapped, and nothing else refers to it.
    let past =
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance::<u8>(base + 0x10000), 1) };
    assert_eq!((std::hint::black_box(past)[0], touched_outside(base)), (0, Some(SIZE)));
}

#[test]
fn no_call_panics_or_touches_a_byte_outside_the_guest() {
    unprivileged(|_| {
        let mut config = Config::new();
        config.with_host_memory(Arc::new(Unguarded)).memory_init_cow(false);
        let stage = Stage::new(config, "1 1");
        // With a layer, every call is decoded; without, many take a shorter way.
        for traced in [false, true] {
            let (socket, peer) = UnixDatagram::pair().unwrap();
            [&socket, &peer].iter().for_each(|end| end.set_nonblocking(true).unwrap());
            let scratch = tempfile::tempdir_in("/tmp").unwrap();
            let mut kernel = Kernel::builder();
            if traced {
                kernel.layer(Trace::new(std::io::sink()));
            }
            stage.run(kernel.current_dir(&scratch).fd(0, socket), move |guest| {
                exercise(guest, &peer)
            });
        }
    });
}
