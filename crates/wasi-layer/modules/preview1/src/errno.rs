//! From Linux's error numbers to WASI's.

use thinwall_abi::Errno;

/// The one error of WASI's that Linux lacks, under a number that Linux does not use.
pub(crate) const ENOTCAPABLE: Errno = Errno::new(255).unwrap();

/// Likewise WasmEdge's errors of `getaddrinfo`.
pub(crate) const EAI_BADFLAGS: Errno = Errno::new(254).unwrap();
pub(crate) const EAI_FAMILY: Errno = Errno::new(253).unwrap();
pub(crate) const EAI_MEMORY: Errno = Errno::new(252).unwrap();
pub(crate) const EAI_NONAME: Errno = Errno::new(251).unwrap();
pub(crate) const EAI_SERVICE: Errno = Errno::new(250).unwrap();
pub(crate) const EAI_SOCKTYPE: Errno = Errno::new(249).unwrap();

/// No error, but the way out of a call that is to be made again in a snapshot.
pub(crate) const PAUSE: Errno = Errno::new(248).unwrap();

/// WASI's errors, which it numbers from 1.
#[rustfmt::skip]
const IN_ORDER: [Errno; 76] = [
    Errno::E2BIG, Errno::EACCES, Errno::EADDRINUSE, Errno::EADDRNOTAVAIL, Errno::EAFNOSUPPORT,
    Errno::EAGAIN, Errno::EALREADY, Errno::EBADF, Errno::EBADMSG, Errno::EBUSY, Errno::ECANCELED,
    Errno::ECHILD, Errno::ECONNABORTED, Errno::ECONNREFUSED, Errno::ECONNRESET, Errno::EDEADLK,
    Errno::EDESTADDRREQ, Errno::EDOM, Errno::EDQUOT, Errno::EEXIST, Errno::EFAULT, Errno::EFBIG,
    Errno::EHOSTUNREACH, Errno::EIDRM, Errno::EILSEQ, Errno::EINPROGRESS, Errno::EINTR,
    Errno::EINVAL, Errno::EIO, Errno::EISCONN, Errno::EISDIR, Errno::ELOOP, Errno::EMFILE,
    Errno::EMLINK, Errno::EMSGSIZE, Errno::EMULTIHOP, Errno::ENAMETOOLONG, Errno::ENETDOWN,
    Errno::ENETRESET, Errno::ENETUNREACH, Errno::ENFILE, Errno::ENOBUFS, Errno::ENODEV,
    Errno::ENOENT, Errno::ENOEXEC, Errno::ENOLCK, Errno::ENOLINK, Errno::ENOMEM, Errno::ENOMSG,
    Errno::ENOPROTOOPT, Errno::ENOSPC, Errno::ENOSYS, Errno::ENOTCONN, Errno::ENOTDIR,
    Errno::ENOTEMPTY, Errno::ENOTRECOVERABLE, Errno::ENOTSOCK, Errno::EOPNOTSUPP, Errno::ENOTTY,
    Errno::ENXIO, Errno::EOVERFLOW, Errno::EOWNERDEAD, Errno::EPERM, Errno::EPIPE, Errno::EPROTO,
    Errno::EPROTONOSUPPORT, Errno::EPROTOTYPE, Errno::ERANGE, Errno::EROFS, Errno::ESPIPE,
    Errno::ESRCH, Errno::ESTALE, Errno::ETIMEDOUT, Errno::ETXTBSY, Errno::EXDEV, ENOTCAPABLE,
];

/// By Linux's number. An error that WASI has no name for is `EIO`.
static NUMBERS: [u8; 256] = {
    const EIO: u8 = 29;

    let (mut numbers, mut number) = ([EIO; _], 0_u8);
    while (number as usize) < IN_ORDER.len() {
        numbers[IN_ORDER[number as usize].number().unsigned_abs() as usize] = number + 1;
        number += 1;
    }
    numbers[EAI_BADFLAGS.number().unsigned_abs() as usize] = 79;
    numbers[EAI_FAMILY.number().unsigned_abs() as usize] = 81;
    numbers[EAI_MEMORY.number().unsigned_abs() as usize] = 82;
    numbers[EAI_NONAME.number().unsigned_abs() as usize] = 84;
    numbers[EAI_SERVICE.number().unsigned_abs() as usize] = 85;
    numbers[EAI_SOCKTYPE.number().unsigned_abs() as usize] = 86;
    numbers
};

pub(crate) fn to_wasi(errno: Errno) -> u16 {
    NUMBERS.get(errno.number().unsigned_abs() as usize).copied().unwrap_or(NUMBERS[0]).into()
}
