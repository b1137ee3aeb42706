//! The syscalls that the WASI modules make. Their arguments are the views of the table in `abi`, and
//! any other call gives `ENOSYS`. That includes epoll, for which the modules use `ppoll`.

mod descriptors;
mod io;
mod memory;
mod paths;
mod poll;
mod sockets;
mod system;

pub(crate) use descriptors::{Descriptors, File};
pub(crate) use memory::{Memories, Side};
use thinwall_abi::args::{Args, RawArgs};
use thinwall_abi::{Errno, Syscall};

type Result<T = usize> = core::result::Result<T, Errno>;

/// What a handler works on.
pub(crate) struct Call<'a> {
    pub(crate) memory: &'a mut dyn Memories,
    pub(crate) fds: &'a mut Descriptors,
}

macro_rules! handlers {
    ($($module:ident: $($name:ident)*;)*) => {
        /// Makes a call, and returns its result or its negated error.
        pub(crate) fn dispatch(call: Call<'_>, syscall: Syscall, raw: &RawArgs) -> i64 {
            let result = match syscall {
                $($(Syscall::$name => $module::$name(call, Args::from_raw(raw)),)*)*
                _ => Err(Errno::ENOSYS),
            };
            result.map_or_else(|errno| -i64::from(errno.number()), |it| (it as u64).cast_signed())
        }
    };
}

handlers! {
    io: read readv pread64 preadv write writev pwrite64 pwritev lseek close fstat fcntl ioctl fsync
        fdatasync fadvise fallocate ftruncate getdents64;
    paths: openat2 newfstatat readlinkat faccessat2 utimensat mkdirat symlinkat linkat unlinkat
        renameat2;
    poll: ppoll;
    sockets: socket bind listen accept4 connect shutdown sendto sendmsg recvfrom recvmsg getsockname
        getpeername setsockopt getsockopt;
    system: clock_gettime clock_getres getrandom sched_yield;
}
