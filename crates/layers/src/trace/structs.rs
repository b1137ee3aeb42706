//! Prints the fields of a struct that matter most.

use std::net::{Ipv4Addr, Ipv6Addr};

use thinwall_kernel::abi::args::low;
use thinwall_kernel::abi::consts::{AF_INET, AF_INET6, AF_UNIX};
use thinwall_kernel::abi::layout::*;
use thinwall_kernel::abi::{Layout, Names};
use zerocopy::FromBytes;

use super::format::{excerpt, list, quote};

/// Reads the struct that `bytes` start with. There can be too few bytes, if the guest chose the
/// size.
fn read<T: FromBytes>(bytes: &[u8]) -> Option<T> {
    T::read_from_prefix(bytes).ok().map(|(value, _)| value)
}

/// Quotes a string up to its NUL.
fn string(bytes: &[u8]) -> String {
    quote(bytes.split(|byte| *byte == 0).next().unwrap_or_default())
}

fn timespec(Timespec { tv_sec, tv_nsec }: Timespec) -> String {
    format!("{{tv_sec={tv_sec}, tv_nsec={tv_nsec}}}")
}

/// Formats a struct, or quotes its bytes if they cannot be read as one.
pub(super) fn format(layout: Layout, bytes: &[u8]) -> String {
    fields(layout, bytes).unwrap_or_else(|| excerpt(bytes, bytes.len()))
}

fn fields(layout: Layout, bytes: &[u8]) -> Option<String> {
    Some(match layout {
        Layout::Int => format!("[{}]", read::<i32>(bytes)?),
        Layout::Byte => format!("[{}]", i32::read_from_bytes(bytes).ok()?),
        Layout::Int64 => format!("[{}]", read::<i64>(bytes)?),
        Layout::Sembuf => {
            let Sembuf { sem_num, sem_op, sem_flg } = read(bytes)?;
            format!("{{sem_num={sem_num}, sem_op={sem_op}, sem_flg={sem_flg:#x}}}")
        }
        Layout::MqAttr => {
            let MqAttr { mq_maxmsg: most, mq_msgsize: size, mq_curmsgs: count, .. } = read(bytes)?;
            format!("{{mq_maxmsg={most}, mq_msgsize={size}, mq_curmsgs={count}, ...}}")
        }
        Layout::FdPair => format!("{:?}", read::<FdPair>(bytes)?),
        Layout::ThreadName => string(bytes),
        Layout::Stat => {
            let Stat { st_mode, st_size, .. } = read(bytes)?;
            format!("{{st_mode={}, st_size={st_size}, ...}}", file_mode(st_mode))
        }
        Layout::Statx => {
            let Statx { stx_mode, stx_size, .. } = read(bytes)?;
            format!("{{stx_mode={}, stx_size={stx_size}, ...}}", file_mode(stx_mode.into()))
        }
        Layout::Flock => {
            let Flock { l_type, l_start, l_len, .. } = read(bytes)?;
            let kind = ["F_RDLCK", "F_WRLCK", "F_UNLCK"].get(usize::try_from(l_type).ok()?)?;
            format!("{{l_type={kind}, l_start={l_start}, l_len={l_len}}}")
        }
        Layout::OpenHow => {
            let OpenHow { flags, mode, resolve } = read(bytes)?;
            let flags = Names::OPEN_FLAGS.flags(low(flags.cast_signed()));
            format!("{{flags={flags}, mode=0{mode:02o}, resolve={resolve:#x}}}")
        }
        Layout::Timespec => timespec(read(bytes)?),
        Layout::Timeval => {
            let Timeval { tv_sec, tv_usec } = read(bytes)?;
            format!("{{tv_sec={tv_sec}, tv_usec={tv_usec}}}")
        }
        Layout::TimespecPair => list(", ", read::<TimespecPair>(bytes)?.into_iter().map(timespec)),
        Layout::Rlimit => {
            let Rlimit { rlim_cur, rlim_max } = read(bytes)?;
            format!("{{rlim_cur={}, rlim_max={}}}", limit(rlim_cur), limit(rlim_max))
        }
        Layout::Utsname => {
            let Utsname { sysname, nodename, .. } = read(bytes)?;
            format!("{{sysname={}, nodename={}, ...}}", string(&sysname), string(&nodename))
        }
        Layout::Winsize => {
            let Winsize { ws_row, ws_col, .. } = read(bytes)?;
            format!("{{ws_row={ws_row}, ws_col={ws_col}}}")
        }
        Layout::Sockaddr => socket_address(bytes)?,
        Layout::EpollEvent => {
            let EpollEvent { events, data } = read(bytes)?;
            format!("{{events={events:#x}, data={data:#x}}}")
        }
        Layout::Sigset => signal_set(read(bytes)?),
        Layout::Sigaction => {
            let Sigaction { sa_handler, sa_mask, sa_flags, .. } = read(bytes)?;
            let handler = match sa_handler {
                SIG_DFL => "SIG_DFL".into(),
                SIG_IGN => "SIG_IGN".into(),
                index => format!("{index:#x}"),
            };
            let mask = signal_set(sa_mask);
            format!("{{sa_handler={handler}, sa_mask={mask}, sa_flags={sa_flags:#x}}}")
        }
        _ => "{...}".into(),
    })
}

fn file_mode(mode: u32) -> String {
    let kind = match mode >> 12 {
        0o01 => "S_IFIFO|",
        0o02 => "S_IFCHR|",
        0o04 => "S_IFDIR|",
        0o06 => "S_IFBLK|",
        0o10 => "S_IFREG|",
        0o12 => "S_IFLNK|",
        0o14 => "S_IFSOCK|",
        _ => "",
    };
    format!("{kind}0{:02o}", mode & 0o7777)
}

fn limit(value: u64) -> String {
    if value == u64::MAX { "RLIM64_INFINITY".into() } else { value.to_string() }
}

fn socket_address(bytes: &[u8]) -> Option<String> {
    let port = || read(bytes.get(2..)?).map(u16::from_be_bytes);
    Some(match read::<u16>(bytes)?.into() {
        AF_INET => {
            let address = Ipv4Addr::from(read::<[u8; 4]>(bytes.get(4..)?)?);
            format!("{{sa_family=AF_INET, sin_port=htons({}), sin_addr=\"{address}\"}}", port()?)
        }
        AF_INET6 => {
            let address = Ipv6Addr::from(read::<[u8; 16]>(bytes.get(8..)?)?);
            format!("{{sa_family=AF_INET6, sin6_port=htons({}), sin6_addr=\"{address}\"}}", port()?)
        }
        AF_UNIX => match &bytes[2..] {
            [] => "{sa_family=AF_UNIX}".into(),
            [0, name @ ..] => format!("{{sa_family=AF_UNIX, sun_path=@{}}}", quote(name)),
            path => format!("{{sa_family=AF_UNIX, sun_path={}}}", string(path)),
        },
        family => format!("{{sa_family={family}, ...}}"),
    })
}

/// Formats a set of signals. A set that is mostly full is shown as `~` and its complement.
fn signal_set(set: Sigset) -> String {
    let (prefix, set) = if set.count_ones() > 32 { ("~", !set) } else { ("", set) };
    let name = |signal| match Names::SIGNALS.get(signal) {
        Some(name) => name.trim_start_matches("SIG").to_owned(),
        None => format!("RT_{}", signal - 32),
    };
    let members = (1..=64).filter(|signal| set >> (signal - 1) & 1 == 1);
    format!("{prefix}{}", list(" ", members.map(name)))
}

pub(super) fn fd_set(bytes: &[u8]) -> String {
    let members = (0..bytes.len() * 8).filter(|fd| bytes[fd / 8] >> (fd % 8) & 1 == 1);
    list(" ", members.map(|fd| fd.to_string()))
}

/// Formats an array of `pollfd`, with each `revents` if the call has `returned`.
pub(super) fn poll_fds(bytes: &[u8], returned: bool) -> String {
    let names = |events: i16| Names::POLL_EVENTS.flags(events.cast_unsigned().into());
    let entry = |&PollFd { fd, events, revents }| {
        let revents =
            if returned { format!(", revents={}", names(revents)) } else { String::new() };
        format!("{{fd={fd}, events={}{revents}}}", names(events))
    };
    list(", ", <[PollFd]>::ref_from_bytes(bytes).unwrap_or_default().iter().map(entry))
}
