//! `syscalls.wasm`: makes one syscall many times over, and times that.
//!
//! The benchmark calls this crate natively too, so both sides run one source.
//! As a guest, it reads requests for a load and a count from standard input, and
//! answers each with the nanoseconds that it took.
#![no_std]

use core::ffi::CStr;
use core::hint::black_box;

use thinwall_abi::consts::*;
use thinwall_guest_rt::{args, entry, sys, write_all};

entry!(serve);

/// What the loads work on.
pub struct Fixture<'a> {
    path: &'a CStr,
    file: i64,
    zero: i64,
    null: i64,
    socket: i64,
    page: i64,
}

/// A name, and a function that makes the call so many times.
pub type Load = (&'static str, fn(&Fixture<'_>, u64));

/// Each load checks every result, so that it cannot time an early failure.
macro_rules! loads {
    ($($name:literal: |$fixture:pat_param, $room:pat_param| $call:expr,)*) => {
        /// The calls of Table 2 in "Empowering WebAssembly with Thin Kernel
        /// Interfaces", less `clone` and `fork`, and a clock.
        pub const LOADS: &[Load] = &[$(($name, |$fixture, count| {
            let mut room = [0_u64; 32];
            for _ in 0..count {
                let $room = &mut room;
                assert!($call >= 0, $name);
            }
        })),*];
    };
}

loads! {
    "read": |f, room| sys!(read(f.zero, room, 64)),
    "write": |f, room| sys!(write(f.null, room, 64)),
    "pread64": |f, room| sys!(pread64(f.file, room, 64, 0)),
    "writev": |f, room| sys!(writev(f.null, &[[room.as_ptr().expose_provenance(), 64]; 2], 2)),
    "lseek": |f, _| sys!(lseek(f.file, 0, SEEK_SET)),
    "fstat": |f, room| sys!(fstat(f.file, room)),
    "stat": |f, room| sys!(stat(f.path, room)),
    "lstat": |f, room| sys!(lstat(f.path, room)),
    "access": |f, _| sys!(access(f.path, R_OK)),
    "fcntl": |f, _| sys!(fcntl(f.file, F_GETFL, 0)),
    "ioctl": |f, _| sys!(ioctl(f.socket, FIONREAD, &mut 0_i32)),
    "recvfrom": |f, room| sys!(recvfrom(f.socket, room, 64, MSG_PEEK, 0, 0)),
    "futex": |_, _| sys!(futex(&mut 0_u32, FUTEX_WAKE | FUTEX_PRIVATE_FLAG, 1, 0, 0, 0)),
    "getpid": |_, _| sys!(getpid()),
    "getuid": |_, _| sys!(getuid()),
    "geteuid": |_, _| sys!(geteuid()),
    "getgid": |_, _| sys!(getgid()),
    "getegid": |_, _| sys!(getegid()),
    "getrusage": |_, room| sys!(getrusage(RUSAGE_THREAD, room)),
    "prlimit64": |_, room| sys!(prlimit64(0, RLIMIT_STACK, 0, room)),
    "clock_gettime": |_, _| black_box(now()),
    "poll": |f, _| sys!(poll(&mut [f.socket | i64::from(POLLIN) << 32], 1, 0)),
    "open+close": |f, _| sys!(close(sys!(open(f.path, O_RDONLY, 0)))),
    "dup+close": |f, _| sys!(close(sys!(dup(f.file)))),
    "mmap+munmap": |_, _| sys!(munmap(map_page(), 4096)),
    "mprotect": |f, _| sys!(mprotect(f.page, 4096, PROT_READ | PROT_WRITE)),
    "rt_sigaction": |_, room| sys!(rt_sigaction(SIGUSR1, 0, room, 8)),
    "rt_sigprocmask": |_, _| sys!(rt_sigprocmask(SIG_BLOCK, &0_u64, &mut 0_u64, 8)),
}

fn map_page() -> i64 {
    sys!(mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
}

/// The monotonic clock in nanoseconds.
#[cfg(target_arch = "wasm32")]
fn now() -> i64 {
    let mut time = [0_i64; 2];
    sys!(clock_gettime(CLOCK_MONOTONIC, &mut time));
    time[0] * 1_000_000_000 + time[1]
}

/// The monotonic clock in nanoseconds, from the vDSO as any native program has it.
#[cfg(not(target_arch = "wasm32"))]
#[expect(unsafe_code, reason = "calls libc")]
fn now() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

impl<'a> Fixture<'a> {
    /// `path` names a file of at least 64 bytes.
    pub fn new(path: &'a CStr) -> Self {
        let mut pair = [0_i32; 2];
        sys!(socketpair(AF_UNIX, SOCK_STREAM, 0, &mut pair));
        sys!(write(pair[1], &[0_u8; 64], 64));
        Self {
            path,
            file: sys!(open(path, O_RDONLY, 0)),
            zero: sys!(open(c"/dev/zero", O_RDONLY, 0)),
            null: sys!(open(c"/dev/null", O_WRONLY, 0)),
            socket: pair[0].into(),
            page: map_page(),
        }
    }

    /// Runs the load at this index of [`LOADS`], and returns the nanoseconds it took.
    pub fn time(&self, load: usize, count: u64) -> u64 {
        let start = now();
        LOADS[load].1(self, count);
        (now() - start).unsigned_abs()
    }
}

/// Answers requests until standard input ends. The argument is the fixture's path.
pub fn serve() -> i32 {
    let Some(path) = args().nth(1) else { return 2 };
    let fixture = Fixture::new(path);
    let mut request = [0_u64; 2];
    while sys!(read(0, &mut request, 16)) == 16 {
        let Ok(load) = usize::try_from(request[0]) else { return 2 };
        if write_all(1, &fixture.time(load, request[1]).to_le_bytes()).is_err() {
            return 1;
        }
    }
    0
}
