//! The syscall table.
//!
//! A row reads `name(parameter: Kind, ..) -> Returns in Group = Support;`, and its doc
//! comment says where the call differs from Linux's. A row marked `Direct`
//! needs no code anywhere else. A legacy call names no group: it is in that of its modern form.
//!
//! Calls that are refused whatever their arguments share a row, `name name .. = Support;`, which
//! gives them no type.

use crate::ArgSource::{Arg, NonNull, Value};
use crate::Layout::*;
use crate::Returns::{NewFd, Permissions, Pointer};
use crate::Support::{Alias, Converted, Direct, Handled, OwnProcess, Refused};
use crate::args::Visitor;
use crate::commands::*;
use crate::consts::{
    AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, CLOCK_MONOTONIC, CLOCK_REALTIME, F_DUPFD, O_CREAT,
    O_TRUNC, O_WRONLY,
};
use crate::names::*;
use crate::syscall::Row;
use crate::{ArgSource, Errno, Group, Kind, Support};

macro_rules! syscalls {
    (
        $(
            $(#[doc = $caveat:literal])*
            $name:ident($($param:ident: $kind:ident $(($detail:ident))?),*)
                $(-> $returns:ident $(($flags:literal))?)? $(in $group:ident)? = $support:expr;
        )*
        [$($($untyped:ident)+ = $verdict:expr;)*]
    ) => {
        /// A Linux syscall, named as in its manual page.
        ///
        /// Its discriminant is not its number, and can change in any release.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[expect(non_camel_case_types, reason = "the names are Linux's")]
        #[non_exhaustive]
        pub enum Syscall {
            $(
                #[doc = concat!("`", stringify!($name($($param),*)), "`.")]
                $(#[doc = $caveat])*
                $name,
            )*
            $($(
                #[doc = "Not supported."]
                $untyped,
            )+)*
        }

        static ROWS: &[Row] = {
            use Syscall::*;
            &[
                $(Row::new(
                    stringify!($name),
                    &[$(stringify!($param)),*],
                    &[$(Kind::$kind $(($detail))?),*],
                    &[$($returns $(($flags))?)?],
                    &[$(Group::$group)?],
                    $support,
                    concat!($($caveat),*),
                ),)*
                $($(Row::untyped(stringify!($untyped), $verdict),)+)*
            ]
        };

        impl Syscall {
            /// Every syscall that Thinwall knows by name.
            pub const ALL: &'static [Self] = &[$(Self::$name,)* $($(Self::$untyped,)+)*];

            #[inline]
            pub(crate) const fn row(self) -> &'static Row {
                &ROWS[self as usize]
            }

            /// Calls `visitor` with this syscall's struct in [`args`](crate::args). Returns `None`
            /// if the syscall [has no type](Self::is_typed).
            pub fn visit<V: Visitor>(self, visitor: V) -> Option<V::Output> {
                match self {
                    $(Self::$name => Some(visitor.visit::<views::$name>()),)*
                    _ => None,
                }
            }
        }

        #[expect(non_camel_case_types, reason = "the names are Linux's")]
        pub(crate) mod views {
            use crate::args::{Args, Buffers, ByCommand, Copied, Field, InPlace, RawArgs, view};
            use crate::{Syscall, layout};

            $(view!($name($($param: $kind $($detail)?),*));)*
        }

        /// The raw imports, for guests written in Rust.
        ///
        /// Each returns the syscall's result, or a negated [`Errno`].
        #[cfg(target_arch = "wasm32")]
        #[expect(unsafe_code, reason = "declares the imports")]
        pub mod guest {
            use crate::kind::guest_type;

            #[link(wasm_import_module = "wali")]
            unsafe extern "C" {$(
                #[doc = concat!("See [`Syscall::", stringify!($name), "`](crate::Syscall).")]
                #[link_name = concat!("SYS_", stringify!($name))]
                pub fn $name($($param: guest_type::$kind),*) -> i64;
            )*}
        }

        /// The same imports from [`GUEST_MODULE`](crate::GUEST_MODULE), for Wasm layers.
        #[cfg(target_arch = "wasm32")]
        #[expect(unsafe_code, reason = "declares the imports")]
        pub mod for_guest {
            use crate::kind::guest_type;

            #[link(wasm_import_module = "wali.guest")]
            unsafe extern "C" {$(
                #[doc = concat!("See [`Syscall::", stringify!($name), "`](crate::Syscall).")]
                #[link_name = concat!("SYS_", stringify!($name))]
                pub fn $name($($param: guest_type::$kind),*) -> i64;
            )*}
        }
    };
}

const CWD: ArgSource = Value(AT_FDCWD);
const ZERO: ArgSource = Value(0);

const HOST_MEMORY: Support = Refused(Errno::EPERM, "it would expose the host's memory");

/// What a kernel that was built without the call answers.
const fn absent(reason: &'static str) -> Support {
    Refused(Errno::ENOSYS, reason)
}

syscalls! {
    // Reading and writing

    read(fd: Fd, buf: BufferOut, count: Size) in Io = Direct;
    write(fd: Fd, buf: BufferIn, count: Size) in Io = Direct;
    pread64(fd: Fd, buf: BufferOut, count: Size, offset: Long) in Io = Direct;
    pwrite64(fd: Fd, buf: BufferIn, count: Size, offset: Long) in Io = Direct;
    readv(fd: Fd, iov: IovecsOut, iovcnt: Int) in Io = Direct;
    writev(fd: Fd, iov: IovecsIn, iovcnt: Int) in Io = Direct;
    preadv(fd: Fd, iov: IovecsOut, iovcnt: Int, offset: Long, offset_high: Long) in Io = Direct;
    pwritev(fd: Fd, iov: IovecsIn, iovcnt: Int, offset: Long, offset_high: Long) in Io = Direct;
    preadv2(
        fd: Fd, iov: IovecsOut, iovcnt: Int, offset: Long, offset_high: Long, flags: Flags(IO_FLAGS)
    ) in Io = Direct;
    pwritev2(
        fd: Fd, iov: IovecsIn, iovcnt: Int, offset: Long, offset_high: Long, flags: Flags(IO_FLAGS)
    ) in Io = Direct;
    lseek(fd: Fd, offset: Long, whence: Enum(WHENCE)) in Io = Direct;
    fsync(fd: Fd) in Io = Direct;
    fdatasync(fd: Fd) in Io = Direct;
    fadvise(fd: Fd, offset: Long, len: Long, advice: Int) in Io = Direct;
    fallocate(fd: Fd, mode: Int, offset: Long, len: Long) in Io = Direct;
    ftruncate(fd: Fd, length: Long) in Io = Direct;
    truncate(path: Path, length: Long) in Files = Handled;
    readahead(fd: Fd, offset: Long, count: Size) in Io = Direct;
    sync() in Io = Direct;
    syncfs(fd: Fd) in Io = Direct;
    sync_file_range(fd: Fd, offset: Long, nbytes: Long, flags: Flags(SYNC_RANGE_FLAGS))
        in Io = Direct;
    sendfile(out_fd: Fd, in_fd: Fd, offset: InOut(Int64), count: Size) in Io = Direct;
    splice(
        fd_in: Fd, off_in: InOut(Int64), fd_out: Fd, off_out: InOut(Int64), len: Size,
        flags: Flags(SPLICE_FLAGS)
    ) in Io = Direct;
    tee(fd_in: Fd, fd_out: Fd, len: Size, flags: Flags(SPLICE_FLAGS)) in Io = Direct;
    vmsplice(fd: Fd, iov: IovecsIn, iovcnt: Size, flags: Flags(SPLICE_FLAGS)) in Io = OwnProcess;
    copy_file_range(
        fd_in: Fd, off_in: InOut(Int64), fd_out: Fd, off_out: InOut(Int64), len: Size, flags: Int
    ) in Io = Direct;

    // Descriptors

    /// Files in procfs that only their owner may use, such as `mem` and `environ`, give `EACCES`.
    /// Its links to open files give `ELOOP`, except for the guest's own in `/proc/self`, and namespaces.
    /// In a shared process, a terminal never becomes the controlling one.
    openat(dirfd: DirFd, path: Path, flags: Flags(OPEN_FLAGS), mode: Mode) in Files = Handled;
    /// As `openat`.
    openat2(dirfd: DirFd, path: Path, how: SizedIn(OpenHow), size: Size) = Converted(openat);
    open(path: Path, flags: Flags(OPEN_FLAGS), mode: Mode)
        = Alias(openat, &[CWD, Arg(0), Arg(1), Arg(2)]);
    creat(path: Path, mode: Mode)
        = Alias(openat, &[CWD, Arg(0), Value(O_CREAT | O_WRONLY | O_TRUNC), Arg(1)]);
    memfd_create(name: Text, flags: Flags(MEMFD_FLAGS)) in Io = Handled;
    close(fd: Fd) in Io = Handled;
    /// `CLOSE_RANGE_UNSHARE` gives `EINVAL` while the guest has other threads.
    close_range(first: Size, last: Size, flags: Flags(CLOSE_RANGE_FLAGS)) in Io = Handled;
    dup3(oldfd: Fd, newfd: Int, flags: Flags(CREATION_FLAGS)) in Io = Handled;
    /// With two equal descriptors, layers see `fcntl(F_GETFD)`.
    dup2(oldfd: Fd, newfd: Int) = Converted(dup3);
    dup(oldfd: Fd) = Alias(fcntl, &[Arg(0), Value(F_DUPFD), ZERO]);
    pipe2(pipefd: Out(FdPair), flags: Flags(CREATION_FLAGS)) in Io = Handled;
    pipe(pipefd: Out(FdPair)) = Alias(pipe2, &[Arg(0), ZERO]);
    /// In a shared process, record locks belong to the guest: `F_GETLK` reports a guest's lock
    /// with process id -1, and deadlocks are not detected. Setting `O_ASYNC` gives `EPERM`.
    /// With mounts, a lease gives `EINVAL` outside the directories that are mounted writable.
    /// After `F_SETSIG`, a signalfd has the host's number in `ssi_fd`.
    fcntl(fd: Fd, cmd: Command(FCNTL), arg: WideByCommand) in Io = Handled;
    /// In a shared process, turning `FIOASYNC` on gives `EPERM`. So does `SIOCSIFFLAGS`, unless the guest
    /// is unrestricted.
    ioctl(fd: Fd, request: Command(IOCTL), arg: ByCommand) in Io = Handled;
    flock(fd: Fd, operation: Flags(FLOCK_OPERATIONS)) in Io = Direct;
    eventfd2(initval: Size, flags: Flags(CREATION_FLAGS)) -> NewFd(1) in Io = Direct;
    eventfd(initval: Size) = Alias(eventfd2, &[Arg(0), ZERO]);

    // File attributes

    fstat(fd: Fd, statbuf: Out(Stat)) in Io = Direct;
    newfstatat(dirfd: DirFd, path: Path, statbuf: Out(Stat), flags: Flags(AT_FLAGS))
        in Files = Handled;
    stat(path: Path, statbuf: Out(Stat)) = Alias(newfstatat, &[CWD, Arg(0), Arg(1), ZERO]);
    lstat(path: Path, statbuf: Out(Stat))
        = Alias(newfstatat, &[CWD, Arg(0), Arg(1), Value(AT_SYMLINK_NOFOLLOW)]);
    statx(dirfd: DirFd, path: Path, flags: Flags(AT_FLAGS), mask: Size, statxbuf: Out(Statx))
        in Files = Handled;
    statfs(path: Path, buf: Out(Statfs)) in Files = Handled;
    fstatfs(fd: Fd, buf: Out(Statfs)) in Files = Direct;
    faccessat2(dirfd: DirFd, path: Path, mode: Flags(ACCESS_MODES), flags: Flags(ACCESS_FLAGS))
        in Files = Handled;
    faccessat(dirfd: DirFd, path: Path, mode: Flags(ACCESS_MODES), flags: Unused)
        = Alias(faccessat2, &[Arg(0), Arg(1), Arg(2), ZERO]);
    access(path: Path, mode: Flags(ACCESS_MODES)) = Alias(faccessat2, &[CWD, Arg(0), Arg(1), ZERO]);
    fchmod(fd: Fd, mode: Mode) in Files = Direct;
    fchmodat(dirfd: DirFd, path: Path, mode: Mode, flags: Unused) in Files = Handled;
    /// With `AT_EMPTY_PATH`, layers see a path in `/dev/fd`.
    fchmodat2(dirfd: DirFd, path: Path, mode: Mode, flags: Flags(AT_FLAGS)) = Converted(fchmodat);
    chmod(path: Path, mode: Mode) = Alias(fchmodat, &[CWD, Arg(0), Arg(1), ZERO]);
    fchown(fd: Fd, owner: Int, group: Int) in Files = Direct;
    fchownat(dirfd: DirFd, path: Path, owner: Int, group: Int, flags: Flags(AT_FLAGS))
        in Files = Handled;
    chown(path: Path, owner: Int, group: Int)
        = Alias(fchownat, &[CWD, Arg(0), Arg(1), Arg(2), ZERO]);
    lchown(path: Path, owner: Int, group: Int)
        = Alias(fchownat, &[CWD, Arg(0), Arg(1), Arg(2), Value(AT_SYMLINK_NOFOLLOW)]);
    utimensat(dirfd: DirFd, path: Path, times: In(TimespecPair), flags: Flags(AT_FLAGS))
        in Files = Handled;
    futimesat(dirfd: DirFd, path: Path, times: In(TimevalPair)) = Converted(utimensat);
    utimes(path: Path, times: In(TimevalPair)) = Converted(utimensat);
    utime(path: Path, times: In(Utimbuf)) = Converted(utimensat);
    umask(mask: Mode) -> Permissions in Files = Handled;

    // Extended attributes

    getxattr(path: Path, name: Text, value: BufferOut, size: Size) in Files = Handled;
    lgetxattr(path: Path, name: Text, value: BufferOut, size: Size) in Files = Handled;
    fgetxattr(fd: Fd, name: Text, value: BufferOut, size: Size) in Files = Direct;
    listxattr(path: Path, list: BufferOut, size: Size) in Files = Handled;
    llistxattr(path: Path, list: BufferOut, size: Size) in Files = Handled;
    flistxattr(fd: Fd, list: BufferOut, size: Size) in Files = Direct;
    setxattr(path: Path, name: Text, value: BufferIn, size: Size, flags: Flags(XATTR_FLAGS))
        in Files = Handled;
    lsetxattr(path: Path, name: Text, value: BufferIn, size: Size, flags: Flags(XATTR_FLAGS))
        in Files = Handled;
    fsetxattr(fd: Fd, name: Text, value: BufferIn, size: Size, flags: Flags(XATTR_FLAGS))
        in Files = Direct;
    removexattr(path: Path, name: Text) in Files = Handled;
    lremovexattr(path: Path, name: Text) in Files = Handled;
    fremovexattr(fd: Fd, name: Text) in Files = Direct;

    // Directories and links

    getdents64(fd: Fd, dirp: BufferOut, count: Size) in Files = Direct;
    getdents(fd: Fd, dirp: BufferOut, count: Size) = Converted(getdents64);
    getcwd(buf: BufferOut, size: Size) in Files = Handled;
    chdir(path: Path) in Files = Handled;
    fchdir(fd: Fd) in Files = Handled;
    mkdirat(dirfd: DirFd, path: Path, mode: Mode) in Files = Handled;
    mkdir(path: Path, mode: Mode) = Alias(mkdirat, &[CWD, Arg(0), Arg(1)]);
    /// Device nodes give `EPERM`, unless the guest is unrestricted.
    mknodat(dirfd: DirFd, path: Path, mode: Mode, dev: Long) in Files = Handled;
    mknod(path: Path, mode: Mode, dev: Long) = Alias(mknodat, &[CWD, Arg(0), Arg(1), Arg(2)]);
    unlinkat(dirfd: DirFd, path: Path, flags: Flags(UNLINK_FLAGS)) in Files = Handled;
    unlink(path: Path) = Alias(unlinkat, &[CWD, Arg(0), ZERO]);
    rmdir(path: Path) = Alias(unlinkat, &[CWD, Arg(0), Value(AT_REMOVEDIR)]);
    renameat2(
        olddirfd: DirFd, oldpath: Path, newdirfd: DirFd, newpath: Path, flags: Flags(RENAME_FLAGS)
    ) in Files = Handled;
    renameat(olddirfd: DirFd, oldpath: Path, newdirfd: DirFd, newpath: Path)
        = Alias(renameat2, &[Arg(0), Arg(1), Arg(2), Arg(3), ZERO]);
    rename(oldpath: Path, newpath: Path) = Alias(renameat2, &[CWD, Arg(0), CWD, Arg(1), ZERO]);
    linkat(olddirfd: DirFd, oldpath: Path, newdirfd: DirFd, newpath: Path, flags: Flags(AT_FLAGS))
        in Files = Handled;
    link(oldpath: Path, newpath: Path) = Alias(linkat, &[CWD, Arg(0), CWD, Arg(1), ZERO]);
    symlinkat(target: Text, newdirfd: DirFd, linkpath: Path) in Files = Handled;
    symlink(target: Text, linkpath: Path) = Alias(symlinkat, &[Arg(0), CWD, Arg(1)]);
    readlinkat(dirfd: DirFd, path: Path, buf: BufferOut, bufsiz: Size) in Files = Handled;
    readlink(path: Path, buf: BufferOut, bufsiz: Size)
        = Alias(readlinkat, &[CWD, Arg(0), Arg(1), Arg(2)]);
    /// In a shared process, or with mounts, it gives `EPERM`.
    chroot(path: Path) in Files = Handled;

    // Polling

    ppoll(fds: PollFds, nfds: Long, timeout: InOut(Timespec), sigmask: In(Sigset), sigsetsize: Size)
        in Poll = Handled;
    poll(fds: PollFds, nfds: Long, timeout: Int) = Converted(ppoll);
    pselect6(
        nfds: Int, readfds: FdSet, writefds: FdSet, exceptfds: FdSet,
        timeout: InOut(Timespec), sigmask: In(SigsetRef)
    ) in Poll = Handled;
    select(nfds: Int, readfds: FdSet, writefds: FdSet, exceptfds: FdSet, timeout: InOut(Timeval))
        = Converted(pselect6);
    epoll_create1(flags: Flags(CREATION_FLAGS)) -> NewFd(0) in Poll = Direct;
    epoll_create(size: Int) = Converted(epoll_create1);
    epoll_ctl(epfd: Fd, op: Enum(EPOLL_OPERATIONS), fd: Fd, event: In(EpollEvent)) in Poll = Direct;
    epoll_pwait(
        epfd: Fd, events: ArrayOut(EpollEvent), maxevents: Int, timeout: Int,
        sigmask: In(Sigset), sigsetsize: Size
    ) in Poll = Handled;
    epoll_wait(epfd: Fd, events: ArrayOut(EpollEvent), maxevents: Int, timeout: Int)
        = Alias(epoll_pwait, &[Arg(0), Arg(1), Arg(2), Arg(3), ZERO, Value(8)]);
    epoll_pwait2(
        epfd: Fd, events: ArrayOut(EpollEvent), maxevents: Int, timeout: In(Timespec),
        sigmask: In(Sigset), sigsetsize: Size
    ) in Poll = Handled;
    inotify_init1(flags: Flags(CREATION_FLAGS)) -> NewFd(0) in Files = Direct;
    inotify_init() = Alias(inotify_init1, &[ZERO]);
    inotify_add_watch(fd: Fd, path: Path, mask: Flags(INOTIFY_EVENTS)) in Files = Handled;
    inotify_rm_watch(fd: Fd, wd: Int) in Files = Direct;

    // Time

    /// In a shared process, the process's CPU clock is the calling thread's. Clocks made from descriptors give `EINVAL`.
    clock_gettime(clockid: Enum(CLOCKS), tp: Out(Timespec)) in Time = Handled;
    clock_getres(clockid: Enum(CLOCKS), res: Out(Timespec)) in Time = Handled;
    gettimeofday(tv: Out(Timeval), tz: Out(Timezone)) in Time = Handled;
    time(tloc: Out(Int64)) in Time = Handled;
    /// In a shared process, the times are the calling thread's.
    times(buf: Out(Tms)) in Time = Handled;
    /// Adjusting a clock gives `EPERM`, unless the guest is unrestricted.
    clock_adjtime(clockid: Enum(CLOCKS), buf: InOut(Timex)) in Time = Handled;
    adjtimex(buf: InOut(Timex)) = Alias(clock_adjtime, &[Value(CLOCK_REALTIME), Arg(0)]);
    /// It gives `EPERM`, unless the guest is unrestricted.
    clock_settime(clockid: Enum(CLOCKS), tp: In(Timespec)) in Time = Handled;
    /// As `clock_settime`.
    settimeofday(tv: In(Timeval), tz: In(Timezone)) in Time = Handled;
    clock_nanosleep(
        clockid: Enum(CLOCKS), flags: Flags(TIMER_FLAGS), request: In(Timespec), remain: Out(Timespec)
    ) in Time = Direct;
    nanosleep(request: In(Timespec), remain: Out(Timespec))
        = Alias(clock_nanosleep, &[Value(CLOCK_MONOTONIC), ZERO, Arg(0), Arg(1)]);
    timerfd_create(clockid: Enum(CLOCKS), flags: Flags(CREATION_FLAGS)) -> NewFd(1)
        in Time = Direct;
    timerfd_settime(
        fd: Fd, flags: Flags(TIMER_FLAGS), new_value: In(TimespecPair), old_value: Out(TimespecPair)
    ) in Time = Direct;
    timerfd_gettime(fd: Fd, curr_value: Out(TimespecPair)) in Time = Direct;
    /// In a shared process, the two timers of CPU time give `EINVAL`.
    setitimer(which: Int, new_value: In(TimevalPair), old_value: Out(TimevalPair))
        in Time = Handled;
    /// As `setitimer`.
    getitimer(which: Int, curr_value: Out(TimevalPair)) in Time = Handled;
    alarm(seconds: Size) in Time = Handled;
    /// In a shared process, clocks of CPU time give `EINVAL`, and a timer does not follow a clock that is set.
    /// In its own process, a signal that the host needs gives `EINVAL`. musl uses one for `SIGEV_THREAD`.
    timer_create(clockid: Enum(CLOCKS), sevp: In(Sigevent), timerid: Out(Int)) in Time = Handled;
    timer_settime(
        timerid: Int, flags: Flags(TIMER_FLAGS), new_value: In(TimespecPair), old_value: Out(TimespecPair)
    ) in Time = Handled;
    timer_gettime(timerid: Int, curr_value: Out(TimespecPair)) in Time = Handled;
    timer_getoverrun(timerid: Int) in Time = Handled;
    timer_delete(timerid: Int) in Time = Handled;

    // Sockets

    socket(domain: Command(SOCKET_DOMAINS), kind: Flags(SOCKET_TYPES), protocol: Int)
        -> NewFd(1) in Network = Direct;
    socketpair(
        domain: Command(SOCKET_DOMAINS), kind: Flags(SOCKET_TYPES), protocol: Int, sv: Out(FdPair)
    ) in Network = Handled;
    bind(fd: Fd, addr: SizedIn(Sockaddr), addrlen: Size) in Network = Direct;
    connect(fd: Fd, addr: SizedIn(Sockaddr), addrlen: Size) in Network = Direct;
    listen(fd: Fd, backlog: Int) in Network = Direct;
    accept4(fd: Fd, addr: SizedOut(Sockaddr), addrlen: InOut(Int), flags: Flags(SOCKET_TYPES))
        -> NewFd(3) in Network = Direct;
    accept(fd: Fd, addr: SizedOut(Sockaddr), addrlen: InOut(Int))
        = Alias(accept4, &[Arg(0), Arg(1), Arg(2), ZERO]);
    shutdown(fd: Fd, how: Enum(SHUTDOWN_MODES)) in Network = Direct;
    getsockname(fd: Fd, addr: SizedOut(Sockaddr), addrlen: InOut(Int)) in Network = Direct;
    getpeername(fd: Fd, addr: SizedOut(Sockaddr), addrlen: InOut(Int)) in Network = Direct;
    setsockopt(
        fd: Fd, level: Command(SOCKET_LEVELS), optname: ByCommand, optval: SizedIn(Byte), optlen: Size
    ) in Network = Direct;
    getsockopt(
        fd: Fd, level: Command(SOCKET_LEVELS_TO_READ), optname: ByCommand,
        optval: SizedOut(Byte), optlen: InOut(Int)
    ) in Network = Direct;
    sendto(
        fd: Fd, buf: BufferIn, len: Size, flags: Flags(MESSAGE_FLAGS),
        addr: SizedIn(Sockaddr), addrlen: Size
    ) in Network = Direct;
    recvfrom(
        fd: Fd, buf: BufferOut, len: Size, flags: Flags(MESSAGE_FLAGS),
        addr: SizedOut(Sockaddr), addrlen: InOut(Int)
    ) in Network = Direct;
    /// At `SOL_SOCKET`, control messages other than `SCM_RIGHTS` and `SCM_CREDENTIALS` give `EINVAL`.
    sendmsg(fd: Fd, msg: MessageIn, flags: Flags(MESSAGE_FLAGS)) in Network = Handled;
    recvmsg(fd: Fd, msg: MessageOut, flags: Flags(MESSAGE_FLAGS)) in Network = Handled;
    /// Layers see one call for each message.
    sendmmsg(fd: Fd, msgvec: Implied(Mmsghdr), vlen: Size, flags: Flags(MESSAGE_FLAGS))
        = Converted(sendmsg);
    /// Layers see one call for each message. An error after the first is not kept for the next call.
    recvmmsg(
        fd: Fd, msgvec: Implied(Mmsghdr), vlen: Size, flags: Flags(MESSAGE_FLAGS),
        timeout: InOut(Timespec)
    ) = Converted(recvmsg);

    // Memory

    /// Wasm executes no memory, so `PROT_EXEC` only makes pages readable. Huge pages and `MAP_GROWSDOWN` are refused.
    /// `MAP_POPULATE` is ignored.
    mmap(
        addr: Address, length: Size, prot: Flags(PROTECTIONS), flags: Flags(MAP_FLAGS),
        fd: Fd, offset: Long
    ) -> Pointer in Memory = Handled;
    munmap(addr: Address, length: Size) in Memory = Handled;
    /// An old size of 0 gives `EINVAL`.
    mremap(
        old_address: Address, old_size: Size, new_size: Size, flags: Flags(MREMAP_FLAGS),
        new_address: Address
    ) -> Pointer in Memory = Handled;
    mprotect(addr: Address, length: Size, prot: Flags(PROTECTIONS)) in Memory = Handled;
    msync(addr: Address, length: Size, flags: Flags(MSYNC_FLAGS)) in Memory = Handled;
    madvise(addr: Address, length: Size, advice: Command(MADVISE)) in Memory = Handled;
    /// The break can move by 256 KiB. Beyond that, `malloc` turns to `mmap`.
    brk(addr: Address) -> Pointer in Memory = Handled;
    mincore(addr: Address, length: Size, vec: Implied(Byte)) in Memory = Handled;
    /// Locked pages count towards the host's `RLIMIT_MEMLOCK`.
    mlock2(addr: Address, length: Size, flags: Flags(MLOCK_FLAGS)) in Memory = Handled;
    mlock(addr: Address, length: Size) = Alias(mlock2, &[Arg(0), Arg(1), ZERO]);
    munlock(addr: Address, length: Size) in Memory = Handled;
    /// Unlocks the guest's pages, and none of the host's.
    munlockall() in Memory = Handled;
    membarrier(cmd: Command(MEMBARRIER), flags: Int) in Memory = Handled;
    /// Locks the guest's pages, and none of the host's. Under a finite `RLIMIT_MEMLOCK`, the main stack is
    /// locked as far as it has been used.
    mlockall(flags: Int) in Memory = Handled;
    ptrace(request: Int, pid: Int, addr: Address, data: Address, addr2: Address)
        in Memory = HOST_MEMORY;
    process_vm_readv(
        pid: Int, local_iov: Address, liovcnt: Long, remote_iov: Address, riovcnt: Long, flags: Long
    ) in Memory = HOST_MEMORY;
    process_vm_writev(
        pid: Int, local_iov: Address, liovcnt: Long, remote_iov: Address, riovcnt: Long, flags: Long
    ) in Memory = HOST_MEMORY;

    // System V and POSIX IPC

    semget(key: Int, nsems: Int, semflg: Flags(IPC_FLAGS)) in Ipc = Direct;
    semtimedop(semid: Int, sops: ArrayIn(Sembuf), nsops: Size, timeout: In(Timespec))
        in Ipc = Handled;
    semop(semid: Int, sops: ArrayIn(Sembuf), nsops: Size)
        = Alias(semtimedop, &[Arg(0), Arg(1), Arg(2), ZERO]);
    semctl(semid: Int, semnum: Int, cmd: Command(SEMCTL), arg: ByCommand) in Ipc = Handled;
    msgget(key: Int, msgflg: Flags(IPC_FLAGS)) in Ipc = Direct;
    msgsnd(msqid: Int, msgp: TaggedIn, msgsz: Size, msgflg: Flags(QUEUE_FLAGS)) in Ipc = Direct;
    msgrcv(msqid: Int, msgp: TaggedOut, msgsz: Size, msgtyp: Long, msgflg: Flags(QUEUE_FLAGS))
        in Ipc = Direct;
    msgctl(msqid: Int, cmd: Command(MSGCTL), buf: ByCommand) in Ipc = Direct;
    shmget(key: Int, size: Size, shmflg: Flags(IPC_FLAGS)) in Ipc = Direct;
    /// A segment of huge pages gives `EINVAL`.
    shmat(shmid: Int, shmaddr: Address, shmflg: Flags(ATTACH_FLAGS)) -> Pointer in Ipc = Handled;
    shmdt(shmaddr: Address) in Ipc = Handled;
    shmctl(shmid: Int, cmd: Command(SHMCTL), buf: ByCommand) in Ipc = Direct;
    mq_open(name: Text, oflag: Flags(OPEN_FLAGS), mode: Mode, attr: In(MqAttr))
        -> NewFd(1) in Ipc = Handled;
    mq_unlink(name: Text) in Ipc = Direct;
    mq_timedsend(mqdes: Fd, msg: BufferIn, len: Size, prio: Int, timeout: In(Timespec))
        in Ipc = Direct;
    mq_timedreceive(mqdes: Fd, msg: BufferOut, len: Size, prio: Out(Int), timeout: In(Timespec))
        in Ipc = Direct;
    mq_getsetattr(mqdes: Fd, newattr: In(MqAttr), oldattr: Out(MqAttr)) in Ipc = Direct;
    /// In a shared process it gives `EPERM`.
    mq_notify(mqdes: Fd, sevp: In(Sigevent)) in Ipc = Handled;

    // Identity and the system

    /// In a shared process, the id is the host's.
    getpid() in System = Direct;
    getppid() in System = Direct;
    gettid() in System = Direct;
    getpgid(pid: Int) in System = Direct;
    getpgrp() = Alias(getpgid, &[ZERO]);
    getsid(pid: Int) in System = Direct;
    getuid() in System = Direct;
    geteuid() in System = Direct;
    getgid() in System = Direct;
    getegid() in System = Direct;
    getresuid(ruid: Out(Int), euid: Out(Int), suid: Out(Int)) in System = Direct;
    getresgid(rgid: Out(Int), egid: Out(Int), sgid: Out(Int)) in System = Direct;
    capget(header: In(CapHeader), data: Implied(Byte)) in System = Handled;
    /// `READ_IMPLIES_EXEC` gives `EPERM`. In a shared process, so does anything but a query.
    personality(persona: Long) in System = Handled;
    getgroups(size: Int, list: CountedOut(Int)) in System = Direct;
    setuid(uid: Int) in Credentials = OwnProcess;
    setgid(gid: Int) in Credentials = OwnProcess;
    setreuid(ruid: Int, euid: Int) in Credentials = OwnProcess;
    setregid(rgid: Int, egid: Int) in Credentials = OwnProcess;
    setresuid(ruid: Int, euid: Int, suid: Int) in Credentials = OwnProcess;
    setresgid(rgid: Int, egid: Int, sgid: Int) in Credentials = OwnProcess;
    setgroups(size: Size, list: CountedIn(Int)) in Credentials = OwnProcess;
    setfsuid(fsuid: Int) in Credentials = OwnProcess;
    setfsgid(fsgid: Int) in Credentials = OwnProcess;
    /// In a shared process it gives `EPERM`.
    capset(header: In(CapHeader), data: Implied(Byte)) in Credentials = Handled;
    setpgid(pid: Int, pgid: Int) in Processes = OwnProcess;
    setsid() in Processes = OwnProcess;
    uname(buf: Out(Utsname)) in System = Direct;
    /// It gives `EPERM`, unless the guest is unrestricted.
    sethostname(name: BufferIn, len: Size) in System = Handled;
    /// As `sethostname`.
    setdomainname(name: BufferIn, len: Size) in System = Handled;
    /// As `sethostname`.
    syslog(action: Int, buf: BufferOut, len: Size) in System = Handled;
    sysinfo(info: Out(Sysinfo)) in System = Direct;
    getrandom(buf: BufferOut, buflen: Size, flags: Flags(RANDOM_FLAGS)) in System = Direct;
    /// In a shared process, times and counts are the calling thread's, and the peak resident size is the host's.
    getrusage(who: Enum(RUSAGE_TARGETS), usage: Out(Rusage)) in System = Handled;
    /// In a shared process, setting a limit gives `EPERM`.
    prlimit64(pid: Int, resource: Enum(RESOURCES), new_limit: In(Rlimit), old_limit: Out(Rlimit))
        in System = Handled;
    getrlimit(resource: Enum(RESOURCES), rlim: Out(Rlimit))
        = Alias(prlimit64, &[ZERO, Arg(0), ZERO, NonNull(1)]);
    setrlimit(resource: Enum(RESOURCES), rlim: In(Rlimit))
        = Alias(prlimit64, &[ZERO, Arg(0), NonNull(1), ZERO]);
    /// A process that adopts orphans for Thinwall gets `EPERM` if it tries to stop being a subreaper.
    prctl(
        option: Command(PRCTL),
        arg2: WideByCommand, arg3: WideByCommand, arg4: WideByCommand, arg5: WideByCommand
    ) in System = Handled;

    // Scheduling, threads and processes

    sched_yield() in System = Direct;
    getcpu(cpu: Out(Int), node: Out(Int), cache: Unused) in System = Direct;
    sched_getaffinity(pid: Int, cpusetsize: Size, mask: CountedOut(Byte)) in System = Handled;
    /// A thread that is not the guest's or its child's gives `EPERM`, unless the guest is unrestricted.
    sched_setaffinity(pid: Int, cpusetsize: Size, mask: CountedIn(Byte)) in System = Handled;
    sched_getscheduler(pid: Int) in System = Handled;
    /// As `sched_setaffinity`. Real-time policies give `EPERM`, unless the guest is unrestricted.
    sched_setscheduler(pid: Int, policy: Enum(SCHEDULERS), param: In(Int)) in System = Handled;
    sched_getparam(pid: Int, param: Out(Int)) in System = Handled;
    /// As `sched_setaffinity`.
    sched_setparam(pid: Int, param: In(Int)) in System = Handled;
    sched_getattr(pid: Int, attr: ArrayOut(Byte), size: Size, flags: Int) in System = Handled;
    /// As `sched_setscheduler`.
    sched_setattr(pid: Int, attr: In(SchedAttr), flags: Int) in System = Handled;
    sched_get_priority_max(policy: Enum(SCHEDULERS)) in System = Direct;
    sched_get_priority_min(policy: Enum(SCHEDULERS)) in System = Direct;
    sched_rr_get_interval(pid: Int, tp: Out(Timespec)) in System = Handled;
    getpriority(which: Enum(PRIORITY_TARGETS), who: Int) in System = Handled;
    /// As `sched_setaffinity`. Process groups and users give `EPERM`, unless the guest is unrestricted.
    setpriority(which: Enum(PRIORITY_TARGETS), who: Int, prio: Int) in System = Handled;
    ioprio_get(which: Enum(IO_PRIORITY_TARGETS), who: Int) in System = Handled;
    /// As `setpriority`, which also holds for the real-time class.
    ioprio_set(which: Enum(IO_PRIORITY_TARGETS), who: Int, ioprio: Int) in System = Handled;
    futex(
        uaddr: Futex, op: Command(FUTEX), val: Int,
        timeout: ByCommand, uaddr2: ByCommand, val3: ByCommand
    ) in Threads = Direct;
    /// It needs Linux 5.16.
    futex_waitv(
        waiters: ArrayIn(FutexWaitv), count: Size, flags: Int, timeout: In(Timespec),
        clockid: Enum(CLOCKS)
    ) in Threads = Handled;
    /// Returns the thread's id. Nothing is cleared at exit; the guest's libc does that.
    set_tid_address(tidptr: Address) in Threads = Handled;
    /// The head has 12 bytes, or 24 where `long` has 8. Linux cannot read the list, so it is not
    /// walked when Linux itself kills the process with a signal.
    set_robust_list(head: Address, len: Size) in Threads = Handled;
    /// Any thread but the caller gives `EPERM`.
    get_robust_list(pid: Int, head: Out(Int), len: Out(Int)) in Threads = Handled;
    exit(status: Int) in Threads = Handled;
    exit_group(status: Int) in Threads = Handled;
    /// In a shared process it gives `ECHILD`: the host's children are hidden.
    wait4(pid: Int, wstatus: Out(Int), options: Int, rusage: Out(Rusage)) in Processes = Handled;
    /// As `wait4`.
    waitid(idtype: Int, id: Int, infop: Out(Siginfo), options: Int, rusage: Out(Rusage))
        in Processes = Handled;
    /// In a shared process it gives `ENOSYS`. `PIDFD_THREAD` gives `EINVAL`.
    pidfd_open(pid: Int, flags: Flags(CREATION_FLAGS)) in Processes = Handled;
    /// In a shared process it gives `ENOSYS`.
    fork() in Processes = Handled;
    /// The parent runs on at once.
    vfork() = Alias(fork, &[]);
    /// In a shared process it gives `ENOSYS`. A Wasm module replaces the guest under the same
    /// layers and limits, even if a `#!` line precedes it. A native program has neither.
    execve(path: Path, argv: Address, envp: Address) in Processes = Handled;
    /// Layers see a path in `/dev/fd`, unless the path is absolute or starts at the working directory.
    execveat(dirfd: DirFd, path: Path, argv: Address, envp: Address, flags: Flags(AT_FLAGS))
        = Converted(execve);

    // Signals

    /// A handler for a fault runs after the trap, so it can exit, but neither return nor `longjmp`.
    rt_sigaction(signum: Enum(SIGNALS), act: In(Sigaction), oldact: Out(Sigaction), sigsetsize: Size)
        in Signals = Handled;
    rt_sigprocmask(how: Enum(MASK_OPERATIONS), set: In(Sigset), oldset: Out(Sigset), sigsetsize: Size)
        in Signals = Handled;
    rt_sigpending(set: Out(Sigset), sigsetsize: Size) in Signals = Handled;
    /// `SS_AUTODISARM` is recorded, and has no effect.
    sigaltstack(ss: In(Stack), old_ss: Out(Stack)) in Signals = Handled;
    /// In a shared process a guest can signal only itself: other targets give `EPERM`, and a
    /// signal that would stop it `ENOSYS`.
    kill(pid: Int, sig: Enum(SIGNALS)) in Signals = Handled;
    /// As `kill`.
    tkill(tid: Int, sig: Enum(SIGNALS)) in Signals = Handled;
    /// As `kill`.
    tgkill(tgid: Int, tid: Int, sig: Enum(SIGNALS)) in Signals = Handled;
    /// As `kill`.
    rt_sigqueueinfo(tgid: Int, sig: Enum(SIGNALS), info: In(Siginfo)) in Signals = Handled;
    /// As `kill`.
    rt_tgsigqueueinfo(tgid: Int, tid: Int, sig: Enum(SIGNALS), info: In(Siginfo))
        in Signals = Handled;
    /// Looks the process's id up in procfs, and takes no flags. With `info`, layers see `rt_sigqueueinfo`.
    pidfd_send_signal(pidfd: Fd, sig: Enum(SIGNALS), info: In(Siginfo), flags: Int)
        = Converted(kill);
    rt_sigtimedwait(set: In(Sigset), info: Out(Siginfo), timeout: In(Timespec), sigsetsize: Size)
        in Signals = Handled;
    pause() = Alias(ppoll, &[ZERO, ZERO, ZERO, ZERO, Value(8)]);
    /// In a shared process it polls as readable while a signal of its mask is pending for any thread,
    /// and a guest can have 16.
    signalfd4(fd: Fd, mask: In(Sigset), sizemask: Size, flags: Flags(CREATION_FLAGS))
        in Signals = Handled;
    signalfd(fd: Fd, mask: In(Sigset), sizemask: Size)
        = Alias(signalfd4, &[Arg(0), Arg(1), Arg(2), ZERO]);
    rt_sigsuspend(mask: In(Sigset), sigsetsize: Size) in Signals = Handled;
    rt_sigreturn(unused: Long)
        in Signals = Refused(Errno::ENOSYS, "it would set the host's registers");

    // The other names that WALI knows

    [
        _sysctl afs_syscall create_module epoll_ctl_old epoll_wait_old get_kernel_syms getpmsg
        lookup_dcookie nfsservctl putpmsg query_module security tuxcall vserver
            = absent("Linux has removed it, or never had it");
        remap_file_pages sysfs uselib ustat = absent("it is obsolete");
        acct delete_module finit_module init_module kexec_file_load kexec_load quotactl quotactl_fd
        reboot swapoff swapon vhangup
            = absent("it administers the machine");
        fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree pivot_root setns
        umount2 unshare
            = absent("it would change the mounts or namespaces that isolation relies on");
        arch_prctl get_thread_area ioperm iopl modify_ldt pkey_alloc pkey_free pkey_mprotect rseq
        set_thread_area
            = absent("it acts on processor state that Wasm does not have");
        io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit io_uring_enter
        io_uring_register io_uring_setup
            = absent("Linux would use pointers and descriptors that nothing has checked");
        bpf perf_event_open process_madvise process_mrelease userfaultfd
            = absent("it would expose the host's memory");
        fanotify_init fanotify_mark kcmp pidfd_getfd
            = absent("it would expose the host's descriptors");
        name_to_handle_at open_by_handle_at
            = absent("a handle opens a file without a path that layers could check");
        add_key keyctl request_key = absent("it would expose the host's keyrings");
        landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp
            = absent("it would also restrict the host's code on the guest's thread");
        get_mempolicy mbind migrate_pages move_pages set_mempolicy set_mempolicy_home_node
            = absent("the host decides on which nodes memory lies");
        memfd_secret = absent("it would keep the machine from hibernating, and hide nothing from the host");
        restart_syscall = absent("only Linux itself has a use for it");
        clone clone3 = absent("it would start a thread or a process without an instance; use `fork` and `__wasm_thread_spawn`");
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn legacy_calls_have_a_modern_target_and_give_it_every_argument() {
        for &syscall in Syscall::ALL {
            let target = syscall.normalized();
            assert_eq!(target.normalized(), target, "{syscall}");
            let Alias(_, sources) = syscall.support() else { continue };
            assert_eq!(sources.len(), target.kinds().len(), "{syscall}");
            for (source, kind) in sources.iter().zip(target.kinds()) {
                if let Arg(index) | NonNull(index) = *source {
                    let own = core::mem::discriminant(&syscall.kinds()[index]);
                    assert_eq!(own, core::mem::discriminant(kind), "{syscall}");
                }
            }
        }
    }

    #[test]
    fn every_pointer_of_variable_size_has_its_length_beside_it() {
        let is_length = |kind: &Kind| matches!(kind, Kind::Size | Kind::Int | Kind::Long);
        for &syscall in Syscall::ALL {
            let kinds = syscall.kinds();
            for (index, kind) in kinds.iter().enumerate() {
                let found = match kind {
                    Kind::BufferIn
                    | Kind::BufferOut
                    | Kind::IovecsIn
                    | Kind::IovecsOut
                    | Kind::SizedIn(_)
                    | Kind::ArrayIn(_)
                    | Kind::ArrayOut(_)
                    | Kind::TaggedIn
                    | Kind::TaggedOut
                    | Kind::PollFds => is_length(&kinds[index + 1]),
                    Kind::CountedIn(_) | Kind::CountedOut(_) => is_length(&kinds[index - 1]),
                    Kind::FdSet => is_length(&kinds[0]),
                    Kind::SizedOut(_) => matches!(kinds[index + 1], Kind::InOut(Int)),
                    _ => continue,
                };
                assert!(found, "{syscall}, argument {index}");
            }
        }
    }
}
